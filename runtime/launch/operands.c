/* Binds a node's pieces to instances, and makes those valid that it reads. */
#include "runtime/launch/launch.h"

#include <inttypes.h>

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

/* What a reduction's memory holds, or BASE_DATA if the task may not overwrite it anyway. A NaN that
 * a task stored in place of a minimum would stop the next task's comparisons. */
static enum fold_base base_to_overwrite(const struct use *use, const struct work *work,
                                        const struct span *span, bool aliased) {
    if (!work->variant->overwrites || aliased || work->batch.count > 1 || !span->instance ||
        !op_folds_anywhere(use->op, use->field->info->dtype))
        return BASE_DATA;
    enum fold_base base = store_fold_base(span->store, &span->box, use->op);
    return base == BASE_ZERO && !span->instance->plain ? BASE_DATA : base;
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

static uint64_t bind_uses(const struct request *request, const struct work *work, enum place place,
                          struct span *spans, struct operand *operands) {
    int group[TSR_MAX_ACCESSES];
    uint64_t aliased = request->shares_fields ? find_aliases(request, work, group) : 0;
    for (int u = 0; u < request->use_count; u++)
        spans[u] = (struct span){work->stores[u], NULL, work->boxes[u], NULL};

    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        const struct access_layout *stated =
            work->variant->layout_count ? variant_layout(work->variant, use->access) : NULL;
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
    uint64_t zeros = 0;
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        if (use->privilege == TSR_PRIVILEGE_WRITE) continue;
        enum fold_base base =
            use->op ? base_to_overwrite(use, work, &spans[u], aliased >> u & 1) : BASE_DATA;
        if (base == BASE_DATA) kept |= UINT64_C(1) << use->access;
        if (base == BASE_ZERO) zeros |= UINT64_C(1) << u;
    }

    /* Only now, since binding may evict, and so may fetching, but nothing that is pinned. */
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        struct instance *instance =
            is_common(work, u) ? common_read_instance(work->common, u) : spans[u].instance;
        if (instance && !instance->had_task) instance->had_task = true;
        operands[u] = (struct operand){.instance = instance,
                                       .info = use->field->info,
                                       .runs = work->runs[u],
                                       .access = (uint8_t)use->access,
                                       .privilege = (uint8_t)use->privilege,
                                       .op = (uint8_t)use->op,
                                       .overwrites = !(kept >> use->access & 1),
                                       .packed = use->packed,
                                       .is_periodic = use->sets && use->sets->wrapped};
        if (spans[u].instance && !operands[u].overwrites) span_fetch(&spans[u]);
        if (!operands[u].overwrites) zeros &= ~(UINT64_C(1) << u);
    }
    return zeros;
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
                 request->task->name, rt->rank, rt->data->memory.gpu_budget, needed);
    fail_at(rt, request->site, &error);
}

/* By how much the instance that a use would get exceeds its piece; -1 if it takes no budget. */
static int64_t excess(const struct request *request, const struct work *work, int u,
                      struct instance **found) {
    int64_t bytes = use_bytes(request, work, u);
    *found = bytes ? store_find(work->stores[u], &work->boxes[u], PLACE_GPU) : NULL;
    if (!*found) return 0;
    return (*found)->allocation->attached ? -1 : (int64_t)(*found)->allocation->size - bytes;
}

/* A piece may lie in a larger instance. If together those would overdraw the budget, they go. */
static bool make_fit(const struct request *request, const struct work *work) {
    int64_t budget = request->rt->data->memory.gpu_budget;
    int64_t needed = 0;
    int64_t spare = 0;
    struct instance *found;
    for (int u = 0; u < request->use_count; u++) {
        int64_t extra = excess(request, work, u, &found);
        if (extra < 0) continue;
        needed = min64(needed + use_bytes(request, work, u), INT64_MAX / 4);
        spare += extra;
    }
    if (needed > budget) {
        fail_to_fit(request, work, needed);
        return false;
    }
    for (int u = 0; needed + spare > budget && u < request->use_count; u++)
        if (excess(request, work, u, &found) > use_bytes(request, work, u) / 8)
            instance_evict(found);
    return true;
}

bool operands_bind(const struct request *request, const struct work *work, enum place place,
                   struct span *spans, struct operand *operands, uint64_t *zeros) {
    if (place == PLACE_GPU && !make_fit(request, work)) return false;
    *zeros = bind_uses(request, work, place, spans, operands);
    return true;
}

/* ---- Common reads ----
 *
 * Regions that all of a launch's points read whole. If p points each followed its p writers, that
 * would be p^2 edges. So one node before them follows the writers, and one after them stands for
 * their reads. This is for the host only, whose instances stay put during a launch. */

enum { FROM_NODES = 8, FROM_CELLS = 16 };

void common_reads_open(struct common_reads *common, const struct request *request,
                       const struct launch_plan *plan) {
    common->count = 0;
    common->uses = 0;
    if (plan->batches.count < FROM_NODES || plan->any_on_gpu || request->shares_fields ||
        request->task->has_layouts)
        return;
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        const struct distribution *distribution = &plan->domain.distributions[u];
        struct store *store = use->field->store;
        if (use->privilege != TSR_PRIVILEGE_READ || use->sets ||
            distribution_tile_count(distribution) > 1 || box_empty(&distribution->bounds) ||
            store->map.cell_count < FROM_CELLS)
            continue;
        struct span *span = &common->spans[common->count++];
        *span = store_bind(store, &distribution->bounds, PLACE_HOST);
        span_fetch(span);
        common->uses |= UINT64_C(1) << u;
    }
    if (!common->count) return;
    common->gate = spans_mark(request->rt->graph, common->spans, common->count, false, NULL, 0);
    common->readers = &request->rt->launches->common_readers;
    common->readers->count = 0;
}

struct instance *common_read_instance(const struct common_reads *common, int use) {
    return common->spans[__builtin_popcountll(common->uses & ((UINT64_C(1) << use) - 1))].instance;
}

void common_reads_close(struct common_reads *common, struct graph *graph) {
    if (!common->count) return;
    spans_mark(graph, common->spans, common->count, false, common->readers->at,
               common->readers->count);
}
