/* Generates the circuit in blocks, and then partitions it by the nodes' colours and the wires'
 * ends. */
#include "circuit.h"

enum {
    NEAR = 32, /* a wire between neighbours spans up to this many nodes */
    FAR_ONE_IN = 50,
    NODES_PER_COLOUR = 500 /* nodes in a row that get one colour */
};

enum draw { CHARGE, CAPACITANCE, COLOUR, IS_FAR, SPAN, CONDUCTANCE, DRAWS };

/* A number below `bound` that looks random. */
static int64_t draw(const struct circuit *circuit, enum draw what, int64_t index, int64_t bound) {
    uint64_t bits = ((uint64_t)circuit->seed << 40) + (uint64_t)index * DRAWS + what + 1;
    for (int round = 0; round < 3; round++)
        bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15;
    return (int64_t)(bits >> 8) % bound;
}

struct node node_of(const struct circuit *circuit, int64_t n) {
    return (struct node){draw(circuit, CHARGE, n, 1 << 30),
                         1 + (double)draw(circuit, CAPACITANCE, n, 1024) / 1024};
}

/* A node's conductances add up to less than its capacitance, which keeps the steps stable. */
struct wire wire_of(const struct circuit *circuit, int64_t w) {
    int64_t from = w / WIRES_PER_NODE;
    int64_t span =
        1 + draw(circuit, SPAN, w, draw(circuit, IS_FAR, w, FAR_ONE_IN) ? NEAR : circuit->nodes);
    return (struct wire){(int32_t)from, (int32_t)((from + span) % circuit->nodes),
                         (double)(1 + draw(circuit, CONDUCTANCE, w, 32)) / 1024};
}

/* The colours stand in for those of a graph partitioner. */
static tsr_status make_nodes(tsr_call *call) {
    const struct circuit *circuit = tsr_call_args(call);
    tsr_view colour = tsr_call_field(call, 0, "colour"), charge = tsr_call_field(call, 0, "charge");
    tsr_view capacitance = tsr_call_field(call, 0, "capacitance");
    for (int64_t n = colour.lo[0]; n < colour.hi[0]; n++) {
        struct node node = node_of(circuit, n);
        TSR_AT(int32_t, colour, n) =
            (int32_t)draw(circuit, COLOUR, n / NODES_PER_COLOUR, circuit->pieces);
        TSR_AT(int64_t, charge, n) = node.charge;
        TSR_AT(double, capacitance, n) = node.capacitance;
    }
    return TSR_OK;
}

static tsr_status make_wires(tsr_call *call) {
    tsr_view from = tsr_call_field(call, 0, "from"), to = tsr_call_field(call, 0, "to");
    tsr_view conductance = tsr_call_field(call, 0, "conductance");
    for (int64_t w = from.lo[0]; w < from.hi[0]; w++) {
        struct wire wire = wire_of(tsr_call_args(call), w);
        TSR_AT(int32_t, from, w) = wire.from;
        TSR_AT(int32_t, to, w) = wire.to;
        TSR_AT(double, conductance, w) = wire.conductance;
    }
    return TSR_OK;
}

static tsr_partition *make(tsr_runtime *rt, const struct circuit *circuit, tsr_task *task,
                           tsr_region *region, const char *fields) {
    tsr_partition *blocks = tsr_partition_create(region, .blocks = TSR_SHAPE(circuit->pieces));
    tsr_index_launch(rt, .task = task, .args = TSR_VALUE(*circuit),
                     .access = TSR_ACCESS(TSR_WRITE(tsr_fields(blocks, fields))));
    return blocks;
}

/* A wire belongs to the piece of the node that it comes from. */
static void cut(struct graph *graph, tsr_partition *owned, tsr_region *wires,
                tsr_partition *blocks) {
    graph->wires = tsr_partition_preimage(wires, tsr_fields(blocks, "from"), owned);
    tsr_partition *arriving = tsr_partition_preimage(wires, tsr_fields(blocks, "to"), owned);
    tsr_partition *foreign = tsr_partition_difference(arriving, graph->wires);
    tsr_partition *reached = tsr_partition_image(graph->nodes, tsr_fields(graph->wires, "to"));

    graph->kinds[SHARED] = tsr_partition_image(graph->nodes, tsr_fields(foreign, "to"));
    graph->kinds[PRIVATE] = tsr_partition_difference(owned, graph->kinds[SHARED]);
    graph->kinds[GHOST] = tsr_partition_difference(reached, owned);

    tsr_partition_destroy(arriving);
    tsr_partition_destroy(foreign);
    tsr_partition_destroy(reached);
}

static void locate(const struct graph *graph, const char *positions, const char *end,
                   enum kind kind) {
    tsr_pack_indices(tsr_fields(graph->wires, positions), tsr_fields(graph->wires, end),
                     graph->kinds[kind]);
}

struct graph graph_create(tsr_runtime *rt, const struct circuit *circuit) {
    tsr_region *nodes = tsr_region_create(
        rt, .name = "nodes", .shape = TSR_SHAPE(circuit->nodes),
        .fields = TSR_FIELDS(TSR_FIELD("colour", TSR_I32), TSR_FIELD("charge", TSR_I64),
                             TSR_FIELD("capacitance", TSR_F64), TSR_FIELD("voltage", TSR_F64)));
    tsr_region *wires = tsr_region_create(
        rt, .name = "wires", .shape = TSR_SHAPE(WIRES_PER_NODE * circuit->nodes),
        .fields = TSR_FIELDS(TSR_FIELD("from", TSR_I32), TSR_FIELD("to", TSR_I32),
                             TSR_FIELD("conductance", TSR_F64), TSR_FIELD("current", TSR_I64),
                             TSR_FIELD("from_private", TSR_I32), TSR_FIELD("from_shared", TSR_I32),
                             TSR_FIELD("to_private", TSR_I32), TSR_FIELD("to_shared", TSR_I32),
                             TSR_FIELD("to_ghost", TSR_I32)));
    tsr_partition *node_blocks =
        make(rt, circuit, tsr_task_create(rt, .name = "make_nodes", .cpu = make_nodes), nodes,
             "colour,charge,capacitance");
    tsr_partition *wire_blocks =
        make(rt, circuit, tsr_task_create(rt, .name = "make_wires", .cpu = make_wires), wires,
             "from,to,conductance");

    struct graph graph = {.nodes = nodes};
    tsr_partition *owned =
        tsr_partition_by_colour(nodes, tsr_fields(node_blocks, "colour"), circuit->pieces);
    cut(&graph, owned, wires, wire_blocks);
    tsr_partition_destroy(owned);

    locate(&graph, "from_private", "from", PRIVATE);
    locate(&graph, "from_shared", "from", SHARED);
    locate(&graph, "to_private", "to", PRIVATE);
    locate(&graph, "to_shared", "to", SHARED);
    locate(&graph, "to_ghost", "to", GHOST);
    return graph;
}
