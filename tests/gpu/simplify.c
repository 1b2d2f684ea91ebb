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
static struct surroundings surroundings;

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
static int destroy(struct CUgraphNode_st *node) { return node->is_destroyed = true, 0; }
static int retain(struct CUgraph_st *graph, struct CUuserObject_st *object, unsigned references, unsigned flags) { return 0; }
// clang-format on

static int own(struct CUuserObject_st **object, void *data, void (*release)(void *),
               unsigned references, unsigned flags) {
    return 0;
}

/* For each host node, in which turn its call was made; or 0. */
static int turn_of[MOST_NODES], turns;

static void note_call(void *node) {
    int *turn = &turn_of[(struct CUgraphNode_st *)node - nodes];
    assert_int_equal(*turn, 0);
    *turn = ++turns;
}

/* It also makes the calls. */
static void simplify(void) {
    static const struct recent_driver driver = {.cuGraphGetNodes = get_nodes,
                                                .cuGraphNodeGetType = get_type,
                                                .cuGraphGetEdges_v2 = get_edges,
                                                .cuGraphAddDependencies_v2 = add_edges,
                                                .cuGraphRemoveDependencies_v2 = remove_edges,
                                                .cuGraphEventRecordNodeGetEvent = get_event,
                                                .cuGraphHostNodeGetParams = get_call,
                                                .cuGraphEventWaitNodeGetEvent = get_event,
                                                .cuGraphDestroyNode = destroy,
                                                .cuUserObjectCreate = own,
                                                .cuGraphRetainUserObject = retain};
    assert_true(cuda_simplify_graph(&driver, NULL, &surroundings));
    if (surroundings.calls) cuda_make_calls(surroundings.calls);
}

/* ---- Making graphs, and looking at them ---- */

static void start_graph(void) {
    count = turns = 0;
    memset(edges, 0, sizeof edges);
    memset(turn_of, 0, sizeof turn_of);
    free(surroundings.calls);
    surroundings_free(&surroundings);
    surroundings.calls = NULL;
}

/* It follows up to two nodes; -1 is none. */
static int add(int type, uintptr_t event, int first, int second) {
    nodes[count] = (struct CUgraphNode_st){type, false, event, {note_call, &nodes[count]}};
    if (first >= 0) edges[first][count] = FULL;
    if (second >= 0) edges[second][count] = FULL;
    return count++;
}

static bool is_listed(const struct event_lists *lists, const struct CUgraphNode_st *node) {
    VEC_EACH(event, node->type == DRIVER_NODE_WAIT ? &lists->awaited : &lists->recorded)
        if ((uintptr_t)*event == node->event) return true;
    return false;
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
    enum { COLLECTIVES = 70 };
    start_graph();
    int posted = add(DRIVER_NODE_WAIT, 1, -1, -1), ran = add(DRIVER_NODE_WAIT, 2, -1, -1);
    for (int c = 0, collective = -1; c < COLLECTIVES; c++) {
        int kernel = add(DRIVER_NODE_KERNEL, 0, collective, -1);
        int host = add(DRIVER_NODE_HOST, 0, posted, -1);
        posted = add(DRIVER_NODE_RECORD, 1, host, -1);
        collective = add(DRIVER_NODE_KERNEL, 0, kernel, host);
        edges[ran][collective] = FULL;
        ran = add(DRIVER_NODE_RECORD, 2, collective, -1);
    }
    simplify();
    size_t edge_count;
    get_edges(NULL, NULL, NULL, NULL, &edge_count);
    assert_int_equal(edge_count, 2 * COLLECTIVES - 1);
    assert_int_equal(turns, COLLECTIVES);
    const struct event_lists *lists[] = {&surroundings.of_calls, &surroundings.of_launch};
    for (uintptr_t l = 0; l < 2; l++) {
        assert_true(lists[l]->awaited.count == 1 && (uintptr_t)*lists[l]->awaited.at == l + 1);
        assert_true(lists[l]->recorded.count == 1 && (uintptr_t)*lists[l]->recorded.at == l + 1);
    }
}

/* Every node has an event of its own. In most graphs, no host node or wait follows a kernel. */
static void make_random_graph(void) {
    static const int types[] = {DRIVER_NODE_KERNEL, DRIVER_NODE_KERNEL, DRIVER_NODE_RECORD,
                                DRIVER_NODE_HOST, DRIVER_NODE_WAIT};
    bool follows_kernel[MOST_NODES] = {0};
    start_graph();
    for (int length = 2 + (int)random_below(40); count < length;) {
        int first = count - 1 - (int)random_below(4);
        int second = (int)random_below(2 * count + 1) - count - 1;
        int type = types[random_below(COUNT_OF(types))];
        bool is_root = (type == DRIVER_NODE_HOST || type == DRIVER_NODE_WAIT) && random_below(50);
        if (is_root && first >= 0 && follows_kernel[first]) first = -1;
        if (is_root && second >= 0 && follows_kernel[second]) second = -1;
        int n = add(type, (uintptr_t)count + 1, first, second);
        follows_kernel[n] = type == DRIVER_NODE_KERNEL || (first >= 0 && follows_kernel[first]) ||
                            (second >= 0 && follows_kernel[second]);
        if (first >= 0 && type == DRIVER_NODE_KERNEL && nodes[first].type == type &&
            random_below(2))
            edges[first][n] = EARLY;
    }
}

/* The parts of a launch, in an order that it keeps. */
enum stage { CALLS_WAIT, CALLS, CALLS_RECORD, LAUNCH_WAIT, GRAPH, LAUNCH_RECORD };

static enum stage stage_of(int n) {
    if (!nodes[n].is_destroyed) return GRAPH;
    if (turn_of[n]) return CALLS;
    bool waits = nodes[n].type == DRIVER_NODE_WAIT;
    if (is_listed(&surroundings.of_calls, &nodes[n])) {
        assert_non_null(surroundings.calls);
        return waits ? CALLS_WAIT : CALLS_RECORD;
    }
    assert_true(is_listed(&surroundings.of_launch, &nodes[n]));
    return waits ? LAUNCH_WAIT : LAUNCH_RECORD;
}

/* Only an order that leads from a wait or from work, to work or to a record, can be observed. */
static void no_order_is_lost(void **state) {
    static bool before[MOST_NODES][MOST_NODES], after[MOST_NODES][MOST_NODES];
    static uint8_t old_edges[MOST_NODES][MOST_NODES];
    int simplified = 0;
    for (int trial = 0; trial < 500; trial++) {
        make_random_graph();
        memcpy(old_edges, edges, sizeof edges);
        find_order(before);
        simplify();
        find_order(after);
        simplified += surroundings.calls != NULL;
        for (int a = 0; a < count; a++)
            for (int b = a + 1; b < count; b++) {
                enum stage x = stage_of(a), y = stage_of(b);
                if (old_edges[a][b] == EARLY) assert_true(edges[a][b] == EARLY || after[a][b]);
                if (!before[a][b] || nodes[a].type == DRIVER_NODE_RECORD ||
                    nodes[b].type == DRIVER_NODE_WAIT)
                    continue;
                assert_true(x < y ||
                            (x == y && (x == GRAPH ? after[a][b] : turn_of[a] < turn_of[b])));
            }
    }
    assert_in_range(simplified, 250, 490);
    start_graph();
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_chain_of_collectives_becomes_a_line),
                                       cmocka_unit_test(no_order_is_lost)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
