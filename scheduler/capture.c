/* Makes, keeps and updates command graphs, for batches and for sequences. Each is kept under a key
 * of its maker's. One that is never asked for again is evicted in time. */
#include "scheduler/gpu_thread.h"

/* Capturing a node costs as much as two or three launches. Captures are paid for with credit, so
 * that work which only seems to repeat loses little. A node earns a little credit when it is
 * launched by itself, and more within a command graph. */
enum {
    CAPTURE_COST = 64,
    LAUNCH_EARNS = 1,
    GRAPH_LAUNCH_EARNS = 16,
    MOST_CREDIT = 8192 * CAPTURE_COST
};

enum { NODES_KEPT = 16384 };

_Thread_local bool *capture_failed;

static void drop_captured(void *context, void *object) {
    struct capturer *capturer = context;
    struct captured *captured = object;
    if (captured->graph) capturer->ops->destroy(capturer->dispatcher->gpu, captured->graph);
    graph_scratch_destroy(&captured->scratch, capturer->dispatcher, &capturer->scratch);
    free(captured);
}

void capturer_open(struct capturer *capturer, struct dispatcher *dispatcher) {
    capturer->dispatcher = dispatcher;
    capturer->ops = dispatcher->gpu->backend->command_graphs;
    capturer->graphs =
        (struct cache){.limit = NODES_KEPT, .drop = drop_captured, .context = capturer};
    capturer->credit = MOST_CREDIT;
}

void capturer_close(struct capturer *capturer) {
    cache_clear(&capturer->graphs);
}

bool capturer_pay(struct capturer *capturer, int count) {
    int64_t cost = min64((int64_t)count * CAPTURE_COST, MOST_CREDIT);
    if (capturer->credit < cost) return false;
    capturer->credit -= cost;
    return true;
}

/* What run_command is given. */
struct capture_context {
    struct dispatcher *dispatcher;
    const struct captured *captured;
    struct node *const *nodes;
};

/* A failure is not reported here. A real one comes again when the node is issued by itself. */
static bool run_command(void *argument, int command, struct queue *queue) {
    const struct capture_context *context = argument;
    const struct captured *captured = context->captured;
    struct node *node = context->nodes[command];
    graph_scratch_offer(&captured->scratch, context->dispatcher,
                        captured->commands[command].branch);
    bool failed = false;
    capture_failed = &failed;
    node->run(node, queue);
    capture_failed = NULL;
    return !failed;
}

struct captured *capturer_capture(struct capturer *capturer, struct digest key,
                                  struct command_list *list, int *failed) {
    struct dispatcher *dispatcher = capturer->dispatcher;
    size_t count = list->commands.count;
    struct captured *captured =
        memory_zeroed(1, sizeof *captured + count * sizeof *captured->commands);
    for (size_t c = 0; c < count; c++)
        captured->commands[c].branch = list->commands.at[c].branch;
    struct capture_context context = {dispatcher, captured, list->nodes.at};
    *failed = -1;
    if (graph_scratch_create(&captured->scratch, dispatcher, &capturer->scratch, list->scratch_of))
        captured->graph = capturer->ops->capture(dispatcher->gpu, list->commands.at, (int)count,
                                                 run_command, &context, failed);
    command_list_free(list);
    if (!captured->graph) {
        drop_captured(capturer, captured);
        return NULL;
    }
    cache_insert(&capturer->graphs, key, captured, count);
    counter_add(&dispatcher->graph->setup.counters->graphs, 1);
    return captured;
}

bool capturer_update(struct capturer *capturer, const struct captured *captured,
                     struct node *const *nodes, int command) {
    struct capture_context context = {capturer->dispatcher, captured, nodes};
    return capturer->ops->update(capturer->dispatcher->gpu, captured->graph, command, run_command,
                                 &context);
}

/* After a failure nodes skip their work, so what has just been captured may be wrong. */
void capturer_issue(struct capturer *capturer, const struct captured *captured,
                    struct node *const *nodes, int count) {
    bool as_graph = captured && !graph_failed(capturer->dispatcher->graph);
    if (as_graph) dispatcher_issue_graph(capturer->dispatcher, captured->graph, nodes, count);
    for (int n = 0; !as_graph && n < count; n++)
        dispatcher_issue(capturer->dispatcher, nodes[n], NULL);
    int64_t earned = (int64_t)count * (as_graph ? GRAPH_LAUNCH_EARNS : LAUNCH_EARNS);
    capturer->credit = min64(capturer->credit + earned, MOST_CREDIT);
}
