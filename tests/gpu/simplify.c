/* device/cuda/simplify.h, on graphs that a small model of the driver keeps. It needs no GPU. */
#include "device/cuda/simplify.h"
#include "tests/gpu/support.h"

enum { MOST_NODES = 400, NO_EDGE = 0, FULL = 1, EARLY = 2 };

static struct CUgraphNode_st {
    int type;
    bool is_destroyed;
    uintptr_t event;
    struct driver_host_node call;
} nodes[MOST_NODES];
static int count;
static uint8_t edges[MOST_NODES][MOST_NODES];
static VEC(void *) owned;

static int get_nodes(struct CUgraph_st *graph, struct CUgraphNode_st **all, size_t *size) {
    for (int n = 0; all && n < count; n++)
        all[n] = &nodes[n];
    *size = (size_t)count;
    return 0;
}

static int get_edges(struct CUgraph_st *graph, struct CUgraphNode_st **from,
                     struct CUgraphNode_st **to, void *data, size_t *size) {
    *size = 0;
    for (int a = 0; a < count; a++)
        for (int b = 0; b < count; b++) {
            if (edges[a][b] && from) {
                from[*size] = &nodes[a];
                to[*size] = &nodes[b];
                ((uint64_t *)data)[*size] = edges[a][b] - FULL;
            }
            *size += edges[a][b] != NO_EDGE;
        }
    return 0;
}

static int add_edges(struct CUgraph_st *graph, struct CUgraphNode_st *const *from,
                     struct CUgraphNode_st *const *to, const void *data, size_t size) {
    for (size_t e = 0; e < size; e++) {
        uint8_t *edge = &edges[from[e] - nodes][to[e] - nodes];
        assert_false(*edge || from[e]->is_destroyed || to[e]->is_destroyed);
        *edge = (uint8_t)(FULL + ((const uint64_t *)data)[e]);
    }
    return 0;
}

static int remove_edges(struct CUgraph_st *graph, struct CUgraphNode_st *const *from,
                        struct CUgraphNode_st *const *to, const void *data, size_t size) {
    for (size_t e = 0; e < size; e++)
        edges[from[e] - nodes][to[e] - nodes] = NO_EDGE;
    return 0;
}

// clang-format off
static int get_type(struct CUgraphNode_st *node, int *type) { return *type = node->type, 0; }
static int get_event(struct CUgraphNode_st *node, struct CUevent_st **event) { return *event = (void *)node->event, 0; }
static int get_call(struct CUgraphNode_st *node, struct driver_host_node *call) { return *call = node->call, 0; }
static int set_call(struct CUgraphNode_st *node, const struct driver_host_node *call) { return node->call = *call, 0; }
static int destroy(struct CUgraphNode_st *node) { return node->is_destroyed = true, 0; }
static int retain(struct CUgraph_st *graph, struct CUuserObject_st *object, unsigned references, unsigned flags) { return 0; }
// clang-format on

static int own(struct CUuserObject_st **object, void *data, void (*release)(void *),
               unsigned references, unsigned flags) {
    VEC_PUSH(&owned, data);
    return 0;
}

static void simplify(void) {
    static const struct recent_driver driver = {.cuGraphGetNodes = get_nodes,
                                                .cuGraphNodeGetType = get_type,
                                                .cuGraphGetEdges_v2 = get_edges,
                                                .cuGraphAddDependencies_v2 = add_edges,
                                                .cuGraphRemoveDependencies_v2 = remove_edges,
                                                .cuGraphEventRecordNodeGetEvent = get_event,
                                                .cuGraphHostNodeGetParams = get_call,
                                                .cuGraphHostNodeSetParams = set_call,
                                                .cuGraphDestroyNode = destroy,
                                                .cuUserObjectCreate = own,
                                                .cuGraphRetainUserObject = retain};
    assert_true(cuda_simplify_graph(&driver, NULL));
}

/* ---- Making graphs, and looking at them ---- */

/* The node in which each original node's work is done, and for host nodes in which turn. */
static int done_in[MOST_NODES], turn_of[MOST_NODES], running, turns;

static void note_call(void *node) {
    int n = (int)((struct CUgraphNode_st *)node - nodes);
    assert_int_equal(done_in[n], -1);
    done_in[n] = running;
    turn_of[n] = turns++;
}

static void run_host_nodes(void) {
    for (int n = 0; n < count; n++)
        done_in[n] = nodes[n].type == DRIVER_NODE_HOST || nodes[n].is_destroyed ? -1 : n;
    for (running = 0; running < count; running++)
        if (nodes[running].type == DRIVER_NODE_HOST && !nodes[running].is_destroyed)
            nodes[running].call.function(nodes[running].call.argument);
    VEC_EACH(data, &owned)
        free(*data);
    VEC_FREE(&owned);
}

static void start_graph(void) {
    count = 0;
    memset(edges, 0, sizeof edges);
}

/* It follows up to two nodes; -1 is none. */
static int add(int type, uintptr_t event, int first, int second) {
    nodes[count] = (struct CUgraphNode_st){type, false, event, {note_call, &nodes[count]}};
    if (first >= 0) edges[first][count] = FULL;
    if (second >= 0) edges[second][count] = FULL;
    return count++;
}

static int count_of(int type) {
    int found = 0;
    for (int n = 0; n < count; n++)
        found += nodes[n].type == type && !nodes[n].is_destroyed;
    return found;
}

static void find_order(bool ends_before[][MOST_NODES]) {
    for (int a = 0; a < count; a++)
        for (int c = a + 1; c < count; c++) {
            ends_before[a][c] = edges[a][c] == FULL;
            for (int b = a + 1; b < c; b++)
                ends_before[a][c] |= ends_before[a][b] && edges[b][c] == FULL;
        }
}

/* ---- Tests ---- */

/* This is how NCCL 2.28 captures calls that cross a network, with a kernel before each. */
static void a_chain_of_collectives_becomes_a_line(void **state) {
    enum { CALLS = 70 };
    start_graph();
    int posted = add(DRIVER_NODE_WAIT, 1, -1, -1), ran = add(DRIVER_NODE_WAIT, 2, -1, -1);
    for (int c = 0, collective = -1; c < CALLS; c++) {
        int kernel = add(DRIVER_NODE_KERNEL, 0, collective, -1);
        int host = add(DRIVER_NODE_HOST, 0, posted, -1);
        posted = add(DRIVER_NODE_RECORD, 1, host, -1);
        collective = add(DRIVER_NODE_KERNEL, 0, kernel, host);
        edges[ran][collective] = FULL;
        ran = add(DRIVER_NODE_RECORD, 2, collective, -1);
    }
    simplify();
    run_host_nodes();
    assert_int_equal(count_of(DRIVER_NODE_KERNEL), 2 * CALLS);
    assert_int_equal(count_of(DRIVER_NODE_HOST), 2);
    assert_int_equal(count_of(DRIVER_NODE_RECORD), 2);
    size_t edge_count;
    get_edges(NULL, NULL, NULL, NULL, &edge_count);
    assert_int_equal(edge_count, 2 * CALLS - 1 + 7);
}

static void make_random_graph(void) {
    static const int types[] = {DRIVER_NODE_KERNEL, DRIVER_NODE_KERNEL, DRIVER_NODE_KERNEL,
                                DRIVER_NODE_HOST,   DRIVER_NODE_HOST,   DRIVER_NODE_RECORD,
                                DRIVER_NODE_RECORD, DRIVER_NODE_WAIT};
    start_graph();
    while (count < 40) {
        int first = count - 1 - (int)random_below(3), type = types[random_below(COUNT_OF(types))];
        int n = add(type, (uintptr_t)random_below(2), first,
                    (int)random_below(2 * count + 1) - count - 1);
        if (first >= 0 && type == DRIVER_NODE_KERNEL && nodes[first].type == type &&
            random_below(2))
            edges[first][n] = EARLY;
    }
}

static bool is_overwritten(int record) {
    for (int n = record + 1; n < count && nodes[n].type != DRIVER_NODE_WAIT; n++)
        if (nodes[n].type == DRIVER_NODE_RECORD && nodes[n].event == nodes[record].event)
            return true;
    return false;
}

static void no_order_is_lost(void **state) {
    static bool before[MOST_NODES][MOST_NODES], after[MOST_NODES][MOST_NODES];
    static uint8_t old_edges[MOST_NODES][MOST_NODES];
    for (int trial = 0; trial < 500; trial++) {
        make_random_graph();
        memcpy(old_edges, edges, sizeof edges);
        find_order(before);
        simplify();
        run_host_nodes();
        find_order(after);
        for (int a = 0; a < count; a++) {
            int x = done_in[a];
            assert_int_equal(x < 0, nodes[a].type == DRIVER_NODE_RECORD && is_overwritten(a));
            for (int b = a + 1; x >= 0 && b < count; b++) {
                int y = done_in[b];
                if (y >= 0 && before[a][b])
                    assert_true(x == y ? turn_of[a] < turn_of[b] : x < y && after[x][y]);
                if (old_edges[a][b] == EARLY) assert_true(edges[a][b] == EARLY || after[a][b]);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_chain_of_collectives_becomes_a_line),
                                       cmocka_unit_test(no_order_is_lost)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
