/* Runs a task node. Its points share the node because they were expected to be short. If they prove
 * long while other workers idle, those join in, and all take one point at a time. */
#include "runtime/check/sample.h"
#include "runtime/nodes/node.h"

/* The clock is read after about this much work, and after at most this many points. */
enum { LOOK_NS = 256, MOST_UNSEEN = 8 };

static void call_while_short(void *argument) {
    tsr_call *call = argument;
    const struct task_node *node = call->node;
    const struct graph *graph = node->variant->task->handle.rt->graph;
    int64_t cost =
        atomic_load_explicit(&cost_of(node->variant, node->point_bytes)->ns, memory_order_relaxed);
    int step = cost * MOST_UNSEEN < LOOK_NS ? MOST_UNSEEN : cost * 2 < LOOK_NS ? 2 : 1;
    int64_t since = 0;
    for (int end = 1; call->at < node->count; end += step) {
        if (graph_has_idle_worker(graph)) {
            int64_t now = clock_ns();
            if (!since) since = now;
            if (now - since > BRIEF_NS && call->at + 1 < node->count) return;
        }
        if (!call_until(call, (int)min64(end, node->count))) return;
    }
}

struct record task_node_record(const struct task_node *node, int first, int end) {
    return (struct record){.kind = RECORD_TASK,
                           .node = node->node.age,
                           .point = node->points ? (uint32_t)node->points[first] : 0,
                           .points = (uint32_t)(end - first),
                           .bytes =
                               (int64_t)((uint64_t)node->point_bytes * (uint64_t)(end - first))};
}

/* Runs the points from `first` on, in a graph that has failed or has poison. */
__attribute__((cold)) static int run_warily(const struct task_node *node, struct queue *queue,
                                            int first) {
    const struct graph *graph = node->variant->task->handle.rt->graph;
    for (int at = first; at < node->count && !graph_failed(graph); at++)
        if (call_passes_poison(node, at)) call_points(node, queue, at, at + 1, call_until_end);
    return node->count;
}

/* Poison elsewhere leaves a node to run as usual. */
__attribute__((cold)) static bool is_in_trouble(const struct task_node *node,
                                                const struct graph *graph) {
    bool has_poison = false;
    for (int o = 0; o < node->operand_count; o++)
        has_poison |= node->operands[o].instance && node->operands[o].instance->poison;
    for (int a = 0; node->ragged && a < node->access_count; a++)
        has_poison |= ragged_use_find_poison(&node->ragged[a]) != NULL;
    return has_poison || graph_failed(graph);
}

static inline int run_timed(const struct task_node *node) {
    int64_t start = node->timed ? clock_ns() : 0;
    int done = call_points(node, &host_queue, 0, node->count,
                           node->divisible ? call_while_short : call_until_end);
    if (done < 0) return run_warily(node, &host_queue, ~done);
    if (node->timed || done < node->count)
        cost_note(node->variant, node->point_bytes, done,
                  node->timed ? clock_ns() - start : BRIEF_NS);
    return done;
}

__attribute__((noinline)) static int run_recorded(const struct task_node *node) {
    struct interval interval = interval_begin(node->label, task_node_record(node, 0, node->count));
    int done = run_timed(node);
    if (interval.record && done < node->count) {
        interval.record->points = (uint32_t)done;
        interval.record->bytes = task_node_record(node, 0, done).bytes;
    }
    interval_end(node->label, interval);
    return done;
}

static inline int run_on_host(const struct task_node *node) {
    return node->label ? run_recorded(node) : run_timed(node);
}

/* The sample is no part of the time that is measured. */
__attribute__((noinline)) static int run_sampled(const struct task_node *node) {
    struct sample sample = sample_before_task(node, &host_queue);
    int done = run_on_host(node);
    sample_after_task(&sample, node);
    return done;
}

int task_node_run_here(const struct task_node *node, const struct graph *graph) {
    if (graph_is_troubled(graph) && is_in_trouble(node, graph))
        return run_warily(node, &host_queue, 0);
    return node->sampled ? run_sampled(node) : run_on_host(node);
}

static void run_on_gpu(const struct task_node *node, struct queue *queue) {
    if (graph_is_troubled(node->node.graph) && is_in_trouble(node, node->node.graph)) {
        run_warily(node, queue, 0);
        return;
    }
    struct sample sample;
    if (node->sampled) sample = sample_before_task(node, queue);
    int done = call_points(node, queue, 0, node->count, call_until_end);
    if (done < 0) run_warily(node, queue, ~done);
    if (node->sampled) sample_after_task(&sample, node);
}

static void run_point(const struct task_node *node, int at) {
    if (graph_is_troubled(node->node.graph) && !call_passes_poison(node, at)) return;
    struct interval interval = node->label
                                   ? interval_begin(node->label, task_node_record(node, at, at + 1))
                                   : (struct interval){0};
    call_points(node, &host_queue, at, at + 1, call_until_end);
    if (node->label) interval_end(node->label, interval);
}

/* Runs points one at a time, alongside other workers. The caller is already counted in
 * `sharers`. Each sharer offers the node to one more worker, if points remain. Returns true for
 * the last to finish. */
static bool run_shared(struct task_node *node) {
    bool offered = false;
    for (int at; (at = atomic_fetch_add(&node->next_point, 1)) < node->count;) {
        if (!offered && at + 1 < node->count) {
            offered = true;
            atomic_fetch_add(&node->sharers, 1);
            node_offer(&node->node);
        }
        if (graph_failed(node->node.graph)) break;
        run_point(node, at);
    }
    return atomic_fetch_sub(&node->sharers, 1) == 1;
}

bool task_node_run(struct node *header, struct queue *queue) {
    struct task_node *node = (struct task_node *)header;
    if (atomic_load_explicit(&node->sharers, memory_order_relaxed)) return run_shared(node);
    if (!queue_is_host(queue)) {
        run_on_gpu(node, queue);
        return true;
    }
    int done = task_node_run_here(node, header->graph);
    if (done == node->count) return true;
    header->brief = false;
    atomic_store(&node->next_point, done);
    atomic_store(&node->sharers, 1);
    return run_shared(node);
}
