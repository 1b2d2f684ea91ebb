/* Makes the node for a batch of points: binds its pieces to instances, and orders it after their
 * other users. */
#include "runtime/launch/launch.h"

#include <inttypes.h>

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
            if (!work->stores[j] || work->stores[i] != work->stores[j]) continue;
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
    struct element identity =
        operator_identity(&use->field->rt->memory, use->op, use->field->info->dtype);
    return store_is_blank(span->store, &span->box, identity);
}

/* Interleaved fields are bound together, with the first. */
static void bind_laid_out(const struct request *request, const struct work *work, int u,
                          const struct access_layout *stated, enum place place,
                          struct span *spans) {
    if (stated->interleaved && request->uses[u].first < u) return;
    int count = 1;
    while (stated->interleaved && u + count < request->use_count &&
           request->uses[u + count].first == u)
        count++;
    struct layout layout = stated->layout;
    layout.orders = work->orders[u];
    spans_bind(spans + u, count, place, &layout);
}

static bool is_common(const struct work *work, int use) {
    return work->common && work->common->uses >> use & 1;
}

static void bind_uses(const struct request *request, const struct work *work, enum place place,
                      struct span *spans, struct operand *operands) {
    int group[TSR_MAX_ACCESSES];
    uint64_t aliased = request->shares_fields ? find_aliases(request, work, group) : 0;
    for (int u = 0; u < request->use_count; u++)
        spans[u] = (struct span){work->stores[u], NULL, work->boxes[u], NULL};

    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        const struct access_layout *stated =
            work->variant->layout_count ? layout_of(work->variant, use) : NULL;
        struct span *span = &spans[u];
        bool has_data = span->store && !box_empty(&span->box) && !is_common(work, u);
        if (has_data && stated)
            bind_laid_out(request, work, u, stated, place, spans);
        else if (aliased >> u & 1)
            span->instance = group[u] < u ? spans[group[u]].instance
                                          : bind_group(request, work, group, u, place);
        else if (has_data)
            span->instance = store_bind(span->store, &span->box, place).instance;
    }
    /* A task is told once for an access, so all of its fields must agree. */
    uint64_t kept = 0;
    for (int u = 0; u < request->use_count; u++)
        if (!overwrites(&request->uses[u], work, &spans[u], aliased >> u & 1))
            kept |= UINT64_C(1) << request->uses[u].access;

    /* Only now, since binding may evict, and so may fetching, but nothing that is pinned. */
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        operands[u] = (struct operand){spans[u].instance,
                                       use->field->info,
                                       work->runs[u],
                                       (uint8_t)use->access,
                                       (uint8_t)use->privilege,
                                       (uint8_t)use->op,
                                       !(kept >> use->access & 1),
                                       use->packed};
        if (is_common(work, u)) operands[u].instance = common_read_instance(work->common, u);
        if (operands[u].instance && !operands[u].instance->had_task)
            operands[u].instance->had_task = true;
        if (spans[u].instance && !operands[u].overwrites) span_fetch(&spans[u]);
    }
}

static int64_t use_bytes(const struct request *request, const struct work *work, int u) {
    for (int earlier = 0; earlier < u; earlier++)
        if (work->stores[earlier] == work->stores[u] &&
            box_contains(&work->boxes[earlier], &work->boxes[u]))
            return 0;
    return work->stores[u] ? box_volume(&work->boxes[u]) * request->uses[u].field->info->size : 0;
}

static void fail_to_fit(const struct request *request, const struct work *work, int64_t needed) {
    tsr_runtime *rt = request->rt;
    struct error error;
    error_format(&error, TSR_ERROR_MEMORY, "use smaller pieces%s",
                 rt->settings.gpu_memory ? ", or raise TSR_GPU_MEMORY" : "");
    for (int u = request->use_count - 1; u >= 0; u--)
        error_prefix(&error, "%" PRId64 " of %s; ", use_bytes(request, work, u),
                     field_label(request->uses[u].region, request->uses[u].field).text);
    error_prefix(&error,
                 "task \"%s\" can never fit on the GPU of rank %d, which has room for %" PRId64
                 " bytes. One point needs %" PRId64 ": ",
                 request->task->name, rt->rank, rt->memory.gpu_budget, needed);
    fail_at(rt, request->site, &error);
}

/* A piece may lie in a larger instance. If together those would overdraw the budget, they go. */
static bool make_fit(const struct request *request, const struct work *work) {
    int64_t budget = request->rt->memory.gpu_budget;
    int64_t needed = 0;
    int64_t spare = 0;
    for (int evicting = 0; evicting < 2; evicting++) {
        for (int u = 0; u < request->use_count; u++) {
            int64_t bytes = use_bytes(request, work, u);
            struct instance *found =
                bytes ? store_find(work->stores[u], &work->boxes[u], PLACE_GPU) : NULL;
            if (found && found->allocation->attached) continue;
            int64_t extra = found ? (int64_t)found->allocation->size - bytes : 0;
            if (evicting && extra > bytes / 8) instance_evict(found);
            needed = min64(needed + bytes * !evicting, INT64_MAX / 4);
            spare += extra;
        }
        if (needed > budget) fail_to_fit(request, work, needed);
        if (needed > budget || needed + spare <= budget) break;
    }
    return needed <= budget;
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
    node->use_count = (uint8_t)count;
    node->access_count = (uint8_t)request->desc.access.count;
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
    memory_unpin(&rt->memory);
    if (on_gpu && !make_fit(request, work)) return;
    bind_uses(request, work, on_gpu ? PLACE_GPU : PLACE_HOST, spans, operands);

    enum node_kind kind = on_gpu ? NODE_KERNEL : request->task->effects ? NODE_EFFECT : NODE_TASK;
    struct task_node *node = task_node_new(request, work, kind, operands);
    int64_t cost = expected_cost(work->variant, work->point_bytes);
    node->node.brief = cost && cost < BRIEF_NS / work->batch.count;
    node->timed = !on_gpu && (!node->node.brief || ++rt->task_nodes % TIME_EVERY == 0);
    if (work->shared_args && !work->batch.first) node_weigh(rt->graph, node->args_size);

    for (int u = 0; u < request->use_count; u++)
        if (spans[u].instance) (use_writes(&request->uses[u]) ? span_write : span_read)(&spans[u]);
    if (work->common) {
        node_depend(rt->graph, work->common->gate);
        VEC_PUSH(&work->common->readers, node_current(rt->graph));
    }
    if (request->task->effects) {
        node_depend(rt->graph, rt->last_effect);
        rt->last_effect = node_current(rt->graph);
    }
    node_submit(rt->graph);

    request->task->points += work->batch.count;
    rt->counters.tasks += work->batch.count;
    rt->counters.gpu_tasks += on_gpu ? work->batch.count : 0;
}
