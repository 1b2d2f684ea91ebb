/* Runs a task node. Its points share the node because they were expected to be short. If they prove
 * long while other workers idle, those join in, and all take one point at a time. */
#include "runtime/launch/node.h"

/* The clock is read after about this much work, and after at most this many points. */
enum { LOOK_NS = 256, MOST_UNSEEN = 8 };

static int run_watched(const struct task_node *node, const struct graph *graph) {
    int64_t cost = atomic_load_explicit(&node->variant->cost_ns, memory_order_relaxed);
    int step = cost * MOST_UNSEEN < LOOK_NS ? MOST_UNSEEN : cost * 2 < LOOK_NS ? 2 : 1;
    int64_t since = 0;
    for (int at = 0, end = 1; at < node->count; at = end, end += step) {
        if (graph_has_idle_worker(graph)) {
            int64_t now = clock_ns();
            if (!since) since = now;
            if (now - since > BRIEF_NS && at + 1 < node->count) return at;
        }
        if (end > node->count) end = node->count;
        if (!call_points(node, NULL, at, end)) break;
    }
    return node->count;
}

int task_node_run_here(const struct task_node *node, const struct graph *graph) {
    if (graph_failed(graph)) return node->count;
    int64_t start = node->timed ? clock_ns() : 0;
    int done = node->count;
    if (node->divisible)
        done = run_watched(node, graph);
    else
        call_points(node, NULL, 0, node->count);
    if (node->timed || done < node->count)
        cost_note(node->variant, node->point_bytes, done,
                  node->timed ? clock_ns() - start : BRIEF_NS);
    return done;
}

/* The caller is counted among the sharers. Each calls in one more, while there is work for it. */
static bool run_shared(struct task_node *node) {
    bool offered = false;
    for (int at; (at = atomic_fetch_add(&node->next_point, 1)) < node->count;) {
        if (!offered && at + 1 < node->count) {
            offered = true;
            atomic_fetch_add(&node->sharers, 1);
            node_offer(&node->node);
        }
        if (graph_failed(node->node.graph) || !call_points(node, NULL, at, at + 1)) break;
    }
    return atomic_fetch_sub(&node->sharers, 1) == 1;
}

bool task_node_run(struct node *header, gpu_stream stream) {
    struct task_node *node = (struct task_node *)header;
    if (atomic_load_explicit(&node->sharers, memory_order_relaxed)) return run_shared(node);
    if (stream) {
        if (!graph_failed(header->graph)) call_points(node, stream, 0, node->count);
        return true;
    }
    int done = task_node_run_here(node, header->graph);
    if (done == node->count) return true;
    header->brief = false;
    atomic_store(&node->next_point, done);
    atomic_store(&node->sharers, 1);
    return run_shared(node);
}
