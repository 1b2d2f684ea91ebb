/* Charge spreading through an unstructured circuit, in pieces with private, shared and ghost nodes.
 *
 *     tsr-launch -n 4 circuit --nodes 100000 --steps 50
 *
 * Every rank runs all of this. Rank 0 then checks each node against a serial run. */
#include "circuit.h"
#include "options.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "Usage: circuit [--nodes N] [--steps N] [--pieces N] [--seed N]\n"
    "Lets charge spread through a synthetic circuit, and checks the result against a serial run.\n"
    "By default there are 20000 nodes, 20 steps, and two pieces for each rank.\n";

/* ---- Tasks ---- */

static tsr_status voltages(tsr_call *call) {
    struct nodes nodes = nodes_of(call);
    for (int64_t n = 0; n < nodes.count; n++)
        find_voltage(&nodes, n);
    return TSR_OK;
}

static tsr_status currents(tsr_call *call) {
    struct wires wires = wires_of(call);
    for (int64_t w = 0; w < wires.count; w++)
        find_current(&wires, w);
    return TSR_OK;
}

static tsr_status charges(tsr_call *call) {
    struct wires wires = wires_of(call);
    for (int64_t w = 0; w < wires.count; w++)
        move_charge(&wires, w);
    return TSR_OK;
}

/* ---- The simulation ---- */

#define READ(partition, fields) TSR_READ(tsr_fields(partition, fields), .packed = true)
#define WRITE(partition, fields) TSR_WRITE(tsr_fields(partition, fields), .packed = true)

static void simulate(tsr_runtime *rt, const struct graph *graph, int64_t steps) {
    tsr_task *find_voltages =
        tsr_task_create(rt, .name = "voltages", .cpu = voltages, .cuda = IF_CUDA(voltages_cuda));
    tsr_task *find_currents =
        tsr_task_create(rt, .name = "currents", .cpu = currents, .cuda = IF_CUDA(currents_cuda));
    tsr_task *move_charges =
        tsr_task_create(rt, .name = "charges", .cpu = charges, .cuda = IF_CUDA(charges_cuda));
    tsr_partition *const *nodes = graph->kinds;

    for (int64_t t = 0; t < steps; t++) {
        for (enum kind kind = PRIVATE; kind <= SHARED; kind++)
            tsr_index_launch(rt, .task = find_voltages,
                             .access = TSR_ACCESS(READ(nodes[kind], "charge,capacitance"),
                                                  WRITE(nodes[kind], "voltage")));

        tsr_index_launch(
            rt, .task = find_currents,
            .access = TSR_ACCESS(READ(nodes[PRIVATE], "voltage"), READ(nodes[SHARED], "voltage"),
                                 READ(nodes[GHOST], "voltage"), READ(graph->wires, WIRE_FIELDS),
                                 WRITE(graph->wires, "current")));

        /* One piece's ghosts are another's shared nodes, so both add to them by a reduction. */
        tsr_index_launch(
            rt, .task = move_charges,
            .access =
                TSR_ACCESS(TSR_READ_WRITE(tsr_fields(nodes[PRIVATE], "charge"), .packed = true),
                           TSR_REDUCE(tsr_fields(nodes[SHARED], "charge"), TSR_SUM, .packed = true),
                           TSR_REDUCE(tsr_fields(nodes[GHOST], "charge"), TSR_SUM, .packed = true),
                           READ(graph->wires, WIRE_FIELDS), READ(graph->wires, "current")));
    }
}

/* ---- The check ---- */

static void simulate_serially(const struct circuit *circuit, int64_t steps, int64_t *charge,
                              double *voltage) {
    for (int64_t n = 0; n < circuit->nodes; n++)
        charge[n] = node_of(circuit, n).charge;
    for (int64_t t = 0; t < steps; t++) {
        for (int64_t n = 0; n < circuit->nodes; n++)
            voltage[n] = voltage_of(charge[n], node_of(circuit, n).capacitance);
        for (int64_t w = 0; w < WIRES_PER_NODE * circuit->nodes; w++) {
            struct wire wire = wire_of(circuit, w);
            int64_t current = current_of(voltage[wire.from], voltage[wire.to], wire.conductance);
            charge[wire.from] -= current;
            charge[wire.to] += current;
        }
    }
}

static bool compare(const int64_t *got, const int64_t *wanted, int64_t count) {
    int64_t wrong = 0;
    uint64_t checksum = 0;
    for (int64_t n = 0; n < count; n++) {
        wrong += got[n] != wanted[n];
        checksum = checksum * 1000003 + (uint64_t)got[n];
    }
    printf("the result is %s: %" PRId64 " nodes differ from a serial run, checksum %016" PRIx64
           "\n",
           wrong ? "WRONG" : "right", wrong, checksum);
    return !wrong;
}

/* Only rank 0 gets the charges, and so only it can find them wrong. */
static bool check(tsr_runtime *rt, const struct circuit *circuit, const struct graph *graph,
                  int64_t steps) {
    size_t count = (size_t)circuit->nodes;
    int64_t *got =
        tsr_rank(rt) == 0 ? calloc(count, sizeof *got + sizeof *got + sizeof(double)) : NULL;
    if (tsr_rank(rt) == 0 && !got) {
        fputs("circuit: out of memory\n", stderr);
        _Exit(1);
    }
    bool right = tsr_region_read(tsr_fields(graph->nodes, "charge"), got, count * sizeof *got,
                                 .ranks = TSR_RANKS(0)) == TSR_OK;
    if (right && got) {
        simulate_serially(circuit, steps, got + count, (double *)(got + 2 * count));
        right = compare(got, got + count, circuit->nodes);
    }
    free(got);
    return right;
}

static int64_t count_all(tsr_partition *partition) {
    int64_t count = 0;
    for (int64_t p = 0; p < tsr_partition_grid(partition).at[0]; p++)
        count += tsr_region_count(tsr_piece(partition, TSR_POINT(p)));
    return count;
}

static bool run(tsr_runtime *rt, const struct circuit *circuit, int64_t steps) {
    struct graph graph = graph_create(rt, circuit);
    int64_t counts[KINDS];
    for (enum kind kind = PRIVATE; kind < KINDS; kind++)
        counts[kind] = count_all(graph.kinds[kind]);
    if (tsr_rank(rt) == 0 && tsr_error(rt) == TSR_OK)
        printf("%" PRId64 " private, %" PRId64 " shared and %" PRId64 " ghost nodes\n",
               counts[PRIVATE], counts[SHARED], counts[GHOST]);

    simulate(rt, &graph, steps);
    return check(rt, circuit, &graph, steps);
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    if (!rt) return 1;

    int64_t steps = 20;
    struct circuit circuit = {.nodes = 20000, .seed = 1, .pieces = 2 * (int64_t)tsr_rank_count(rt)};
    const struct number_option options[] = {{"--nodes", &circuit.nodes, 1, INT32_MAX},
                                            {"--steps", &steps, 0, INT32_MAX},
                                            {"--pieces", &circuit.pieces, 1, 1 << 20},
                                            {"--seed", &circuit.seed, 0, 1 << 20},
                                            {0}};
    int status = options_parse(argc, argv, options, usage, tsr_rank(rt) == 0);
    if (status < 0) status = !run(rt, &circuit, steps);
    return tsr_finalize(rt) == TSR_OK ? status : 1;
}
