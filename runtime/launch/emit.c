/* Makes the node for a batch of points, and orders it after the other users of its pieces. Tiny
 * work that has nothing to wait for needs no node: it runs here and now. */
#include "runtime/launch/launch.h"

/* After the node come its operands, a single task's boxes, and small arguments. */
struct node_layout {
    size_t boxes_at, args_at, size;
};

enum {
    LARGEST_NODE = sizeof(struct task_node) + _Alignof(max_align_t) + ARGS_IN_NODE +
                   TSR_MAX_ACCESSES * (sizeof(struct operand) + sizeof(struct box))
};

static struct node_layout lay_out(const struct request *request, bool with_boxes) {
    size_t count = (size_t)request->use_count;
    size_t args = request->desc.args.size;
    struct node_layout at = {.boxes_at = sizeof(struct task_node) + count * sizeof(struct operand)};
    at.args_at = round_up(at.boxes_at + (with_boxes ? count * sizeof(struct box) : 0),
                          _Alignof(max_align_t));
    at.size = at.args_at + (args <= ARGS_IN_NODE ? args : 0);
    return at;
}

/* All but its header and operands. It is for the batch's points from `skipped` on. */
static void describe(struct task_node *node, const struct request *request, const struct work *work,
                     size_t args_at, int skipped) {
    const struct launch_plan *plan = work->plan;
    const tsr_value *args = &request->desc.args;
    size_t first = (size_t)work->batch.first + (size_t)skipped;
    node->variant = work->variant;
    node->count = work->batch.count - skipped;
    node->use_count = (uint8_t)request->use_count;
    node->access_count = (uint8_t)request->desc.access.count;
    node->timed = cost_is_due(request->task, work->length);
    node->divisible = node->count > 2 && !request->reduces && request->rt->workers > 1;
    atomic_init(&node->sharers, 0);
    node->plan = plan;
    node->points = plan ? plan->points + first : NULL;
    node->boxes = plan ? plan->boxes + first * (size_t)request->use_count : work->boxes;
    node->args = work->shared_args;
    if (args->size && !node->args)
        node->args = memcpy((char *)node + args_at, args->data, args->size);
    node->args_size = args->size;
    node->point_bytes = work->point_bytes;
    node->site = request->site;
}

static bool may_run_now(const struct request *request, const struct work *work,
                        const struct patch **patches) {
    struct graph *graph = request->rt->graph;
    if (work->length != LENGTH_TINY || work->common || request->desc.priority < 0) return false;
    if (graph_catch_up(graph)) return !graph_failed(graph);
    for (int u = 0; u < request->use_count; u++)
        if (patches[u] && !patch_is_free(patches[u], graph, use_writes(&request->uses[u])))
            return false;
    return !graph_failed(graph);
}

/* Returns how many points it has run. */
static int run_now(const struct request *request, const struct work *work, struct task_node *draft,
                   const struct patch **patches) {
    for (int u = 0; u < request->use_count; u++)
        if (patches[u] && use_writes(&request->uses[u])) patch_written(patches[u]);
    describe(draft, request, work, lay_out(request, false).args_at, 0);
    return task_node_run_while_short(draft, request->rt->graph);
}

static void begin_node(const struct request *request, const struct work *work,
                       const struct operand *operands, int skipped) {
    tsr_runtime *rt = request->rt;
    bool on_gpu = work->variant->info.processor == TSR_PROCESSOR_CUDA;
    enum node_kind kind = on_gpu ? NODE_KERNEL : request->task->effects ? NODE_EFFECT : NODE_TASK;
    struct node_layout at = lay_out(request, !work->plan);
    struct task_node *node = node_create(rt->graph, kind, task_node_run, at.size);
    node->node.brief = work->length != LENGTH_LONG && !skipped;
    node->node.home = (uint16_t)work->home;
    node->node.priority = request->desc.priority;
    describe(node, request, work, at.args_at, skipped);

    struct box *own_boxes = (struct box *)((char *)node + at.boxes_at);
    if (!work->plan) node->boxes = own_boxes;
    for (int u = 0; u < request->use_count; u++) {
        node->operands[u] = operands[u];
        if (!work->plan) own_boxes[u] = work->boxes[u];
    }
    if (work->length == LENGTH_TINY && !skipped) node_is_tiny(rt->graph);
    if (on_gpu && !request->task->effects && node->count == 1 &&
        work->point_bytes <= MOST_REPLAYED_BYTES)
        node_may_replay(rt->graph, task_node_sign);
    if (work->shared_args && !work->batch.first) node_weigh(rt->graph, node->args_size);
}

static void end_node(const struct request *request, const struct work *work) {
    tsr_runtime *rt = request->rt;
    if (work->common) {
        node_depend(rt->graph, work->common->gate);
        VEC_PUSH(work->common->readers, node_current(rt->graph));
    }
    if (request->task->effects) {
        node_depend(rt->graph, rt->last_effect);
        rt->last_effect = node_current(rt->graph);
    }
    node_submit(rt->graph);
}

static bool emit_recalled(const struct request *request, const struct work *work,
                          enum place place) {
    union {
        struct task_node node;
        _Alignas(max_align_t) char room[LARGEST_NODE];
    } draft;
    const struct patch *patches[TSR_MAX_ACCESSES];
    if (!operands_recall(request, work, place, patches, draft.node.operands)) return false;

    int done =
        may_run_now(request, work, patches) ? run_now(request, work, &draft.node, patches) : 0;
    if (done == work->batch.count) return true;
    begin_node(request, work, draft.node.operands, done);
    for (int u = 0; u < request->use_count; u++)
        if (patches[u])
            (use_writes(&request->uses[u]) ? patch_write : patch_read)(patches[u],
                                                                       request->rt->graph);
    end_node(request, work);
    return true;
}

static void emit_afresh(const struct request *request, const struct work *work, enum place place) {
    struct span spans[TSR_MAX_ACCESSES];
    struct operand operands[TSR_MAX_ACCESSES];
    if (!operands_bind(request, work, place, spans, operands)) return;
    begin_node(request, work, operands, 0);
    for (int u = 0; u < request->use_count; u++)
        if (spans[u].instance) (use_writes(&request->uses[u]) ? span_write : span_read)(&spans[u]);
    end_node(request, work);
}

void emit_work(const struct request *request, const struct work *work) {
    tsr_runtime *rt = request->rt;
    enum place place = work->variant->info.processor == TSR_PROCESSOR_CUDA ? PLACE_GPU : PLACE_HOST;
    memory_unpin(&rt->memory);
    if (!emit_recalled(request, work, place)) emit_afresh(request, work, place);

    request->task->points += work->batch.count;
    rt->counters.tasks += work->batch.count;
    rt->counters.gpu_tasks += place == PLACE_GPU ? work->batch.count : 0;
}
