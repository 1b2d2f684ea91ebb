/* Makes the node for a batch of points: binds its pieces to instances, and orders it after their
 * other users. */
#include "runtime/launch/launch.h"

/* Brief tasks are timed only now and then, since the clock costs as much as they do. */
enum { TIME_EVERY = 16 };

int64_t expected_cost(struct variant *variant, int64_t point_bytes) {
    if (variant->task->effects) return 0;
    if (point_bytes / 2 > atomic_load_explicit(&variant->cost_bytes, memory_order_relaxed))
        return 0;
    return atomic_load_explicit(&variant->cost_ns, memory_order_relaxed);
}

/* Uses that overlap, where one writes, must see each other's writes. They are put in groups, and
 * each is bound as the hull of its group. Returns the uses that are in one, as a mask. */
static uint64_t find_aliases(const struct request *request, const struct work *work,
                             int group[TSR_MAX_ACCESSES]) {
    uint64_t aliased = 0;
    for (int j = 0; j < request->use_count; j++) {
        group[j] = j;
        for (int i = 0; i < j; i++) {
            if (work->stores[i] != work->stores[j]) continue;
            if (!use_writes(&request->uses[i]) && !use_writes(&request->uses[j])) continue;
            if (!box_overlaps(&work->boxes[i], &work->boxes[j])) continue;
            aliased |= UINT64_C(1) << i | UINT64_C(1) << j;
            int first = (int)min64(group[i], group[j]);
            int second = (int)max64(group[i], group[j]);
            for (int k = 0; k <= j; k++)
                if (group[k] == second) group[k] = first;
        }
    }
    return aliased;
}

static struct instance *bind_group(const struct request *request, const struct work *work,
                                   const int *group, int leader, enum place place) {
    struct box hull = work->boxes[leader];
    for (int u = leader + 1; u < request->use_count; u++)
        if (group[u] == leader) hull = box_hull(&hull, &work->boxes[u]);
    return store_bind(work->stores[leader], &hull, place).instance;
}

static bool overwrites(const struct use *use, const struct work *work, const struct span *span,
                       bool aliased) {
    if (!use->op) return use->privilege == TSR_PRIVILEGE_WRITE;
    if (!work->variant->overwrites || aliased || work->batch.count > 1 || !span->instance)
        return false;
    return store_is_blank(span->store, &span->box, op_identity(use->op, use->field->dtype));
}

static void bind_uses(const struct request *request, const struct work *work, enum place place,
                      struct span *spans, struct operand *operands) {
    int group[TSR_MAX_ACCESSES];
    uint64_t aliased = request->shares_fields ? find_aliases(request, work, group) : 0;
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        struct span *span = &spans[u];
        bool is_aliased = aliased >> u & 1;
        *span = (struct span){work->stores[u], NULL, work->boxes[u]};
        if (is_aliased)
            span->instance = group[u] < u ? spans[group[u]].instance
                                          : bind_group(request, work, group, u, place);
        else if (!box_empty(&span->box))
            span->instance = store_bind(span->store, &span->box, place).instance;

        operands[u] = (struct operand){span->instance,
                                       (uint8_t)use->privilege,
                                       (uint8_t)use->op,
                                       (uint8_t)use->field->dtype,
                                       (uint8_t)use->field->dims,
                                       overwrites(use, work, span, is_aliased)};
        if (span->instance && !operands[u].overwrites) span_fetch(span);
    }
}

/* After the node come its operands, a single task's boxes, and small arguments. */
static struct task_node *task_node_new(const struct request *request, const struct work *work,
                                       enum node_kind kind, const struct operand *operands) {
    const struct launch_plan *plan = work->plan;
    const tsr_value *args = &request->desc.args;
    size_t count = (size_t)request->use_count;
    size_t boxes_at = sizeof(struct task_node) + count * sizeof *operands;
    size_t args_at =
        round_up(boxes_at + (plan ? 0 : count * sizeof(struct box)), _Alignof(max_align_t));
    size_t own_args = args->size <= ARGS_IN_NODE ? args->size : 0;

    struct task_node *node =
        node_create(request->rt->graph, kind, task_node_run, args_at + own_args);
    node->variant = work->variant;
    node->count = work->batch.count;
    node->access_count = (uint8_t)count;
    node->plan = plan;
    node->points = plan ? plan->points + work->batch.first : NULL;
    struct box *own_boxes = (struct box *)((char *)node + boxes_at);
    node->boxes = plan ? plan->boxes + (size_t)work->batch.first * count : own_boxes;
    node->args =
        own_args ? memcpy((char *)node + args_at, args->data, own_args) : work->shared_args;
    node->args_size = args->size;
    node->point_bytes = work->point_bytes;
    node->site = request->site;
    for (size_t u = 0; u < count; u++) {
        node->operands[u] = operands[u];
        if (!plan) own_boxes[u] = work->boxes[u];
    }
    return node;
}

void emit_work(const struct request *request, const struct work *work) {
    tsr_runtime *rt = request->rt;
    bool on_gpu = work->variant->info.processor == TSR_PROCESSOR_CUDA;
    struct span spans[TSR_MAX_ACCESSES];
    struct operand operands[TSR_MAX_ACCESSES];
    bind_uses(request, work, on_gpu ? PLACE_GPU : PLACE_HOST, spans, operands);

    struct task_node *node =
        task_node_new(request, work, on_gpu ? NODE_KERNEL : NODE_TASK, operands);
    int64_t cost = expected_cost(work->variant, work->point_bytes);
    node->node.brief = cost && cost < BRIEF_NS / work->batch.count;
    node->timed = !on_gpu && (!node->node.brief || ++rt->task_nodes % TIME_EVERY == 0);
    if (work->shared_args && !work->batch.first) node_weigh(rt->graph, node->args_size);

    for (int u = 0; u < request->use_count; u++)
        if (spans[u].instance) (use_writes(&request->uses[u]) ? span_write : span_read)(&spans[u]);
    if (request->task->effects) {
        node_depend(rt->graph, rt->last_effect);
        rt->last_effect = node_current(rt->graph);
    }
    node_submit(rt->graph);

    request->task->points += work->batch.count;
    rt->counters.tasks += work->batch.count;
    rt->counters.gpu_tasks += on_gpu ? work->batch.count : 0;
}
