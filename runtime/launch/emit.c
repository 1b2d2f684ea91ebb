/* Makes task nodes. After a node come its operands, a single task's boxes, and small arguments. */
#include "runtime/launch/launch.h"

#include "runtime/memory/tape.h"

enum { TRACED_POINTS = 256 };

/* Most faults come in a task's first runs, and most of those in its first launch. */
static void trace_if_new(const struct task_node *node, const tsr_task *task) {
    const tsr_runtime *rt = task->handle.rt;
    bool is_new = task->points < TRACED_POINTS;
    bool is_first_launch = task->points == (node->plan ? node->points - node->plan->points : 0);
    if (is_new || rt->settings.check) node_trace(rt->graph, is_new && is_first_launch);
}

struct task_node *task_node_create(const struct task_node *draft, const tsr_launch_desc *desc,
                                   enum length length, int home) {
    const tsr_task *task = draft->variant->task;
    struct graph *graph = task->handle.rt->graph;
    bool on_gpu = draft->variant->info.processor == TSR_PROCESSOR_CUDA;
    size_t box_bytes = draft->plan ? 0 : draft->use_count * sizeof(struct box);
    size_t args_at = draft->args_at + box_bytes;
    struct task_node *node = node_create(
        graph,
        on_gpu          ? NODE_KERNEL
        : task->effects ? NODE_EFFECT
                        : NODE_TASK,
        task_node_run, args_at + (desc->args.size <= ARGS_IN_NODE ? desc->args.size : 0));
    memcpy(&node->node + 1, &draft->node + 1, draft->args_at - sizeof node->node);
    if (box_bytes) node->boxes = memcpy((char *)node + draft->args_at, draft->boxes, box_bytes);
    node->args_at = (uint16_t)args_at;
    node->node.brief = length != LENGTH_LONG;
    node->node.home = (uint16_t)home;
    node->node.priority = desc->priority;
    task_node_renew(node, desc);
    if (length == LENGTH_TINY && desc->priority >= 0) node_is_tiny(graph);
    if (on_gpu && !task->effects && node->count == 1 && node->point_bytes <= MOST_REPLAYED_BYTES)
        node_may_replay(graph, task_node_sign);
    if (on_gpu) trace_if_new(node, task);
    return node;
}

void task_node_skip(struct task_node *node, int points) {
    node->node.brief = false;
    node_is_lasting(node->node.graph);
    node->points += points;
    node->boxes += (size_t)points * node->use_count;
    node->count -= points;
}

static void describe(struct task_node *draft, const struct request *request,
                     const struct work *work) {
    const struct launch_plan *plan = work->plan;
    task_node_describe(draft, work->variant, request->use_count, &request->desc, work->point_bytes,
                       work->boxes);
    draft->args = work->shared_args;
    if (!plan) return;
    draft->plan = plan;
    draft->count = work->batch.count;
    draft->points = plan->points + work->batch.first;
    draft->boxes = plan->boxes + plan_at(plan, work->batch.first, 0);
    draft->divisible = draft->count > 2 && !request->reduces && request->rt->workers > 1;
}

void emit_work(const struct request *request, const struct work *work, struct span *spans) {
    tsr_runtime *rt = request->rt;
    enum place place = work->variant->info.processor == TSR_PROCESSOR_CUDA ? PLACE_GPU : PLACE_HOST;
    union task_draft draft;
    memory_unpin(&rt->memory);
    if (!operands_bind(request, work, place, spans, draft.node.operands)) return;

    describe(&draft.node, request, work);
    task_node_create(&draft.node, &request->desc, work->length, work->home);
    if (work->shared_args && !work->batch.first) node_weigh(rt->graph, request->desc.args.size);
    for (int u = 0; u < request->use_count; u++)
        if (spans[u].instance) (use_writes(&request->uses[u]) ? span_write : span_read)(&spans[u]);
    if (work->common) {
        node_depend(rt->graph, work->common->gate);
        VEC_PUSH(work->common->readers, node_current(rt->graph));
    }
    if (request->task->effects) {
        node_depend(rt->graph, rt->last_effect);
        rt->last_effect = node_current(rt->graph);
    }
    memory_submit(&rt->memory, NULL);

    request->task->points += work->batch.count;
    rt->counters.tasks += work->batch.count;
    rt->counters.gpu_tasks += place == PLACE_GPU ? work->batch.count : 0;
}
