/* Binds a node's pieces to instances, and fetches the pieces that the node reads. */
#include "runtime/launch/launch.h"

#include <inttypes.h>

/* Operands that overlap, where one writes, must see each other's writes. They are put in groups,
 * and each is bound as the hull of its group. An operand's group is its first member, or NO_GROUP.
 */
enum { NO_GROUP = -1 };

static void find_aliases(const struct request *request, const struct work *work, int *group) {
    for (int j = 0; j < request->operand_count; j++) {
        group[j] = NO_GROUP;
        for (int i = 0; i < j; i++) {
            if (!work->stores[j] || work->stores[i] != work->stores[j]) continue;
            if (!operand_writes(&request->operands[i]) && !operand_writes(&request->operands[j]))
                continue;
            if (!box_overlaps(&work->boxes[i], &work->boxes[j])) continue;
            if (group[i] == NO_GROUP) group[i] = i;
            if (group[j] == NO_GROUP) group[j] = j;
            int first = (int)min64(group[i], group[j]);
            int second = (int)max64(group[i], group[j]);
            for (int k = second; first < second && k <= j; k++)
                if (group[k] == second) group[k] = first;
        }
    }
}

static struct instance *bind_group(const struct request *request, const struct work *work,
                                   const int *group, int leader, enum place place) {
    struct box hull = work->boxes[leader];
    for (int o = leader + 1; o < request->operand_count; o++)
        if (group[o] == leader) hull = box_hull(&hull, &work->boxes[o]);
    return store_bind(work->stores[leader], &hull, place).instance;
}

/* What a reduction's memory holds, or BASE_DATA if the task may not overwrite it anyway. A NaN that
 * a task stored in place of a minimum would stop the next task's comparisons. */
static enum fold_base base_to_overwrite(const struct operand_request *operand,
                                        const struct work *work, const struct span *span,
                                        bool aliased) {
    if (!work->variant->overwrites || aliased || work->batch.count > 1 || !span->instance ||
        !op_folds_anywhere(operand->op, operand->field->info->dtype))
        return BASE_DATA;
    enum fold_base base = store_fold_base(span->store, &span->box, operand->op);
    return base == BASE_ZERO && !span->instance->plain ? BASE_DATA : base;
}

/* Interleaved fields are bound together, with the first. */
static void bind_laid_out(const struct request *request, const struct work *work, int o,
                          const struct access_layout *stated, enum place place,
                          struct span *spans) {
    if (stated->interleaved && request->operands[o].first < o) return;
    int count = 1;
    while (stated->interleaved && o + count < request->operand_count &&
           request->operands[o + count].first == o)
        count++;
    struct layout layout = stated->layout;
    layout.orders = work->orders[o];
    spans_bind(spans + o, count, place, &layout);
}

/* Whether the task may overwrite the reduction that starts at this operand. It is told once for an
 * access, so all of the fields must agree. */
static bool overwrites_reduction(const struct request *request, const struct work *work, int first,
                                 const struct span *spans, const int *group, int_list *zeros) {
    size_t before = zeros->count;
    for (int o = first; o < request->operand_count && request->operands[o].first == first; o++) {
        enum fold_base base = base_to_overwrite(&request->operands[o], work, &spans[o],
                                                group && group[o] != NO_GROUP);
        if (base == BASE_ZERO) VEC_PUSH(zeros, o);
        if (base != BASE_DATA) continue;
        if (!(zeros->count = before)) VEC_FREE(zeros);
        return false;
    }
    return true;
}

static void bind_operands(const struct request *request, const struct work *work, enum place place,
                          struct span *spans, struct operand *operands, int_list *zeros) {
    int *group = request->shares_fields ? request->rt->launches->workspace->alias_groups : NULL;
    if (group) find_aliases(request, work, group);
    for (int o = 0; o < request->operand_count; o++)
        spans[o] = (struct span){work->stores[o], NULL, work->boxes[o], NULL};

    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        const struct access_layout *stated =
            work->variant->layout_count ? variant_layout(work->variant, operand->access) : NULL;
        struct span *span = &spans[o];
        bool has_data = span->store && !box_empty(&span->box);
        if (has_data && stated)
            bind_laid_out(request, work, o, stated, place, spans);
        else if (group && group[o] != NO_GROUP)
            span->instance = group[o] < o ? spans[group[o]].instance
                                          : bind_group(request, work, group, o, place);
        else if (has_data)
            span->instance = store_bind(span->store, &span->box, place).instance;
    }
    for (int o = 0; request->reduces && o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        if (!operand->op) continue;
        operands[o].overwrites = operand->first < o
                                     ? operands[operand->first].overwrites
                                     : overwrites_reduction(request, work, o, spans, group, zeros);
    }

    /* Fetch only after everything is bound. Binding and fetching may both evict, but never an
     * instance that is already bound, and so protected. */
    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        struct instance *instance = spans[o].instance;
        if (instance && !instance->had_task) instance->had_task = true;
        bool overwrites =
            operand->op ? operands[o].overwrites : operand->privilege == TSR_PRIVILEGE_WRITE;
        bool is_periodic = operand->sets && operand->sets->wrapped;
        operands[o] = (struct operand){.instance = instance,
                                       .info = operand->field->info,
                                       .runs = work->runs[o],
                                       .access = (uint16_t)operand->access,
                                       .privilege = (uint8_t)operand->privilege,
                                       .op = (uint8_t)operand->op,
                                       .overwrites = overwrites,
                                       .packed = operand->packed,
                                       .flags = is_periodic ? OPERAND_PERIODIC : 0};
        if (operand->has_margins) {
            operands[o].flags = OPERAND_PERIODIC | OPERAND_HAS_PERIOD;
            operands[o].period =
                work->plan ? margins_period(work->plan, o) : &operand->region->sets->tiling.bounds;
        }
        if (spans[o].instance && !operands[o].overwrites) span_fetch(&spans[o]);
    }
}

static int64_t operand_bytes(const struct request *request, const struct work *work, int o) {
    for (int earlier = 0; request->shares_fields && earlier < o; earlier++)
        if (work->stores[earlier] == work->stores[o] &&
            box_contains(&work->boxes[earlier], &work->boxes[o]))
            return 0;
    return work->stores[o] ? box_volume(&work->boxes[o]) * request->operands[o].field->info->size
                           : 0;
}

static void fail_to_fit(const struct request *request, const struct work *work, int64_t needed) {
    tsr_runtime *rt = request->rt;
    struct error error;
    error_format(&error, TSR_ERROR_MEMORY, "use smaller pieces%s",
                 rt->settings.gpu_memory ? ", or raise TSR_GPU_MEMORY" : "");
    for (int o = request->operand_count - 1; o >= 0; o--)
        error_prefix(&error, "%" PRId64 " of %s; ", operand_bytes(request, work, o),
                     field_label(request->operands[o].region, request->operands[o].field).text);
    error_prefix(&error,
                 "task \"%s\" can never fit on the GPU of rank %d, which has room for %" PRId64
                 " bytes. One point needs %" PRId64 ": ",
                 request->task->name, rt->rank, rt->data->memory.gpu_budget, needed);
    fail_at(rt, request->site, &error);
}

/* By how much the instance that an operand would get exceeds its piece; -1 if it takes no budget.
 */
static int64_t excess(const struct request *request, const struct work *work, int o,
                      struct instance **found) {
    int64_t bytes = operand_bytes(request, work, o);
    *found = bytes ? store_find(work->stores[o], &work->boxes[o], PLACE_GPU) : NULL;
    if (!*found) return 0;
    if ((*found)->allocation->attached) return -1;
    return (*found)->allocation->leased ? 0 : (int64_t)(*found)->allocation->size - bytes;
}

/* A piece may lie in a larger instance. If those instances together would exceed the budget,
 * they are evicted. */
static bool make_fit(const struct request *request, const struct work *work) {
    int64_t budget = request->rt->data->memory.gpu_budget;
    int64_t needed = 0;
    int64_t spare = 0;
    struct instance *found;
    for (int o = 0; o < request->operand_count; o++) {
        int64_t extra = excess(request, work, o, &found);
        if (extra < 0) continue;
        needed = min64(needed + operand_bytes(request, work, o), INT64_MAX / 4);
        spare += extra;
    }
    if (needed > budget) {
        fail_to_fit(request, work, needed);
        return false;
    }
    for (int o = 0; needed + spare > budget && o < request->operand_count; o++)
        if (excess(request, work, o, &found) > operand_bytes(request, work, o) / 8)
            instance_evict(found);
    return true;
}

bool operands_bind(const struct request *request, const struct work *work, enum place place,
                   struct span *spans, struct operand *operands, int_list *zeros) {
    if (place == PLACE_GPU && !make_fit(request, work)) return false;
    bind_operands(request, work, place, spans, operands, zeros);
    return true;
}
