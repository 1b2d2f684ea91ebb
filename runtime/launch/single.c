/* tsr_launch. A single task has no plan: it costs every rank a constant. */
#include "runtime/launch/launch.h"

struct single {
    struct launch launch;
    struct variant *variant;
    struct distribution distributions[TSR_MAX_ACCESSES];
    struct box boxes[TSR_MAX_ACCESSES];
    int lanes[TSR_MAX_ACCESSES];
    uint8_t orders[TSR_MAX_ACCESSES];
};

/* For shortcut.c. A patch of a store that this launch has changed would not stand for long. */
static void keep_patches(const struct request *request, const struct span *spans, uint64_t serial) {
    if (request->is_sparse || request->reduces || request->rt->memory.serial != serial ||
        !single_has_shortcut(request->rt, request->task))
        return;
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        tsr_region *region = (tsr_region *)use->region;
        if (!spans[u].instance) continue;
        if (!region->patches)
            region->patches = NEW_ARRAY(struct patch *, (size_t)region->fields->count);
        patch_keep(&region->patches[u - use->first], &spans[u]);
    }
}

static void emit_single(struct single *single) {
    struct launch *launch = &single->launch;
    const struct request *request = &launch->request;
    struct work *work = &launch->work;
    uint64_t bytes = 0;
    uint64_t written = 0;
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        single->boxes[u] =
            use->sets ? use_box(use, &single->distributions[u], 0) : use->region->box;
        bytes += (uint64_t)(use->sets ? box_volume(&single->boxes[u]) : use->region->volume) *
                 (uint64_t)use->field->info->size;
        if (use_writes(use)) written = use->region->distribution.key.b;
        struct reduction *reduction = launch->requirements[u].reduction;
        work_find_store(launch, u, 0,
                        reduction ? reduction->turn++ % (unsigned)single->lanes[u] : 0);
    }

    work_begin(launch, NULL, (int64_t)(bytes % INT64_MAX));
    work->batch = (struct batch){0, 1};
    work->variant = single->variant;
    work->orders = single->orders;
    work->boxes = single->boxes;
    work->length = cost_pace(work->variant, work->point_bytes, 1).length;
    work->home = worker_for_key(request->rt, written);
    struct span spans[TSR_MAX_ACCESSES];
    uint64_t serial = request->rt->memory.serial;
    emit_work(request, work, spans);
    if (!graph_failed(request->rt->graph)) keep_patches(request, spans, serial);
    work_end(launch);
}

/* Returns false after a failure. On other ranks the answer means nothing. */
static bool choose_variant(struct single *single, bool here) {
    const struct request *request = &single->launch.request;
    uint8_t chosen = 0;
    if (here && !choose_variants(request, NULL, &(int){0}, 1, &chosen)) return false;
    single->variant = &request->task->variants[chosen];
    return !here || !single->variant->layout_count ||
           choose_orders(request, NULL, single->variant, single->orders);
}

static tsr_status prepare(struct single *single, int rank) {
    const struct request *request = &single->launch.request;
    bool on_cpu = single->variant->info.processor == TSR_PROCESSOR_CPU;
    for (int u = 0; u < request->use_count; u++) {
        single->distributions[u] = distribution_moved(&request->uses[u].region->distribution, rank);
        single->lanes[u] = on_cpu ? request->rt->workers : 1;
    }
    tsr_status status = TSR_OK;
    if ((request->reduces || request->task->has_layouts) && request->shares_fields)
        status = conflicts_check(request, single->distributions);
    if (!status) status = launch_prepare(&single->launch, single->distributions, single->lanes);
    return status;
}

__attribute__((noinline)) static tsr_status analyse(tsr_runtime *rt, const tsr_launch_desc *desc) {
    struct single single;
    struct launch *launch = &single.launch;
    const struct request *request = &launch->request;
    tsr_status status = request_read(&launch->request, rt, desc, false);
    if (!status && request->task->has_layouts) status = layouts_check(request);
    if (status) return status;
    int rank = place_single(request);
    if (rank < 0 || !choose_variant(&single, rank == rt->rank)) return tsr_error(rt);

    if ((status = prepare(&single, rank))) return status;
    if (rt->explainer) explain_single(request, rank, single.variant);
    launch_acquire(launch, 1);
    if (rank == rt->rank) emit_single(&single);
    return launch_finish(launch);
}

static tsr_status make(tsr_runtime *rt, const tsr_launch_desc *desc) {
    if (launch_may_be_quick(rt, desc) && single_shortcut(rt, desc)) return call_end(rt);
    return analyse(rt, desc);
}

tsr_status(tsr_launch)(tsr_runtime *rt, const tsr_launch_desc *desc) {
    return launch_enter(rt, desc, make);
}
