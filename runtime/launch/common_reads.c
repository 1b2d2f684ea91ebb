/* Regions that all of a launch's points read whole. If p points each followed its p writers, that
 * would be p^2 edges. So one node before them follows the writers, and one after them stands for
 * their reads. This is for the host only, whose instances stay put during a launch. */
#include "runtime/launch/launch.h"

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
        const struct distribution *distribution = &plan->distributions[u];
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
    common->readers = &request->rt->common_readers;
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
