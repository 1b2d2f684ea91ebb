/* tsr_index_launch and tsr_launch. Nothing changes until a launch is known not to be refused. */
#include "runtime/launch/launch.h"

struct launch {
    struct request request;
    struct purpose purpose;
    int claim_count; /* an outline, which only the runtime asks for, comes last and claims nothing
                      */
    struct claim claims[TSR_MAX_ACCESSES];
    const struct footprint
        *footprints[TSR_MAX_ACCESSES]; /* also of claims that have become dense */
    struct work work;
    struct common_reads common;
};

static tsr_status stake_claims(struct launch *launch, const struct spread *spreads,
                               const int *lanes) {
    const struct request *request = &launch->request;
    launch->purpose =
        (struct purpose){request->task->name, request->desc.tag, request->task->on_gpu};
    launch->claim_count = 0;
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        /* With one rank and one lane there is nothing to add up later. */
        bool in_place = request->rt->rank_count == 1 && lanes[u] == 1 && !use->sets;
        launch->claims[u] =
            (struct claim){use->field, &spreads[u], NULL, use->privilege, use->op, use->packed,
                           in_place,   NULL,        NULL};
        launch->claim_count += use->privilege != PRIVILEGE_OUTLINE;
        launch->footprints[u] = NULL;
        if (use->sets) sets_trim(use->sets);
    }
    if (!request->is_sparse) return TSR_OK;
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        if (use->sets)
            launch->footprints[u] = launch->claims[u].footprint =
                footprint_get(use->sets, &spreads[u], use->piece);
    }
    return conflicts_check_sparse(request, launch->claims);
}

static void begin_work(struct launch *launch, const struct launch_plan *plan, int64_t point_bytes) {
    const tsr_value *args = &launch->request.desc.args;
    launch->work.plan = plan;
    launch->work.point_bytes = point_bytes;
    launch->work.shared_args = NULL;
    launch->work.common = NULL;
    if (args->size > ARGS_IN_NODE) launch->work.shared_args = memory_clone(args->data, args->size);
}

static void end_work(const struct launch *launch) {
    if (launch->work.shared_args)
        graph_defer(launch->request.rt->graph, free, (void *)launch->work.shared_args);
}

/* Finds where a use's data is for the point in hand: in the field, a reduction's lane or a shadow.
 */
static void find_store(struct launch *launch, int u, int point, size_t lane) {
    const struct claim *claim = &launch->claims[u];
    struct work *work = &launch->work;
    work->runs[u] = NULL;
    work->stores[u] = u < launch->claim_count ? claim->field->store : NULL;
    if (claim->reduction) work->stores[u] = reduction_lane(claim->field, claim->reduction, lane);
    const struct footprint *footprint = launch->footprints[u];
    if (!footprint) return;
    int slot = index_list_find(&footprint->tiles, spread_tile_of_point(&footprint->spread, point));
    if (slot >= 0) work->runs[u] = footprint->runs[slot];
    if (claim->footprint)
        work->stores[u] = slot >= 0 && claim->shadow ? claim->shadow->slots[slot] : NULL;
}

/* A batch's pieces share plain instances, so those that need their own run alone. */
static int batch_limit(const struct request *request, const struct launch_plan *plan) {
    if (plan->point_count == 1 || plan->any_on_gpu || request->is_sparse || request->is_attached ||
        request->task->has_layouts)
        return 1;
    return cost_batch_limit(request->rt, &request->task->variants[plan->variants[0]],
                            plan->point_bytes, plan->point_count);
}

static void emit_points(struct launch *launch, struct launch_plan *plan) {
    const struct request *request = &launch->request;
    struct work *work = &launch->work;
    size_t uses = (size_t)plan->use_count;
    launch_plan_batch(plan, batch_limit(request, plan));
    begin_work(launch, plan, plan->point_bytes);
    common_reads_open(&launch->common, request, plan);
    if (launch->common.count) work->common = &launch->common;
    for (size_t b = 0; b < plan->batches.count; b++) {
        size_t first = (size_t)plan->batches.at[b].first;
        work->batch = plan->batches.at[b];
        work->variant = &request->task->variants[plan->variants[first]];
        work->home =
            b ? (int)(first * (size_t)request->rt->workers / (size_t)plan->point_count) : 0;
        work->length = cost_length(request->rt, work->variant, plan->point_bytes, work->batch.count,
                                   plan->point_count);
        work->orders = plan->orders + plan->variants[first] * uses;
        work->boxes = uses ? plan->batch_boxes.at + b * uses : NULL;
        for (size_t u = 0; u < uses; u++) {
            int lanes = plan->lanes[u];
            int lane = lanes == 1 ? 0 : plan->turns[first * uses + u] / plan->batch_limit % lanes;
            find_store(launch, (int)u, plan->points[first], (size_t)lane);
        }
        emit_work(request, work);
    }
    common_reads_close(&launch->common, request->rt->graph);
    end_work(launch);
}

/* Before anything is fetched, so that halos arrive in the instances that will use them. On the GPU,
 * only what can stay there is joined. */
static void bind_clusters(const struct request *request, const struct launch_plan *plan) {
    struct memory *memory = &request->rt->memory;
    VEC_EACH(cluster, &plan->clusters) {
        const struct field *field = request->uses[cluster->use].field;
        bool too_large =
            cluster->place == PLACE_GPU && box_volume(&cluster->box) * field->info->size >
                                               memory->gpu_budget / 2 / plan->use_count;
        memory_unpin(memory);
        if (!too_large && !field->attachments)
            store_bind(field->store, &cluster->box, cluster->place);
    }
}

/* All before any point, since neighbours share the corners of their margins. */
static void fill_margins(const struct request *request, const struct launch_plan *plan) {
    for (int u = 0; u < plan->use_count; u++)
        for (int p = 0; plan->sources[u].deal && p < plan->point_count; p++)
            margins_fill(&request->uses[u],
                         &plan->boxes[(size_t)p * (size_t)plan->use_count + (size_t)u],
                         plan->any_on_gpu ? PLACE_GPU : PLACE_HOST);
}

tsr_status(tsr_index_launch)(tsr_runtime *rt, const tsr_launch_desc *desc) {
    struct launch launch;
    const struct request *request = &launch.request;
    tsr_status status = request_read(&launch.request, rt, desc, true);
    if (status) return status;
    struct launch_plan *plan = launch_plan_get(request);
    if (!plan) return tsr_error(rt);
    if ((status = stake_claims(&launch, plan->spreads, plan->lanes))) return status;
    if (rt->explainer) explain_index_launch(request, plan);

    for (int u = 0; request->is_sparse && u < plan->use_count; u++) {
        if (!plan->sources[u].deal) continue;
        launch.claims[u].spread = &plan->sources[u];
        launch.claims[u].footprint = NULL;
    }

    bind_clusters(request, plan);
    claims_grant(launch.claims, launch.claim_count, &launch.purpose);
    if (request->is_sparse) fill_margins(request, plan);
    if (plan->point_count) emit_points(&launch, plan);
    claims_finish(launch.claims, launch.claim_count);
    return call_end(rt);
}

struct single {
    struct launch launch;
    struct spread spreads[TSR_MAX_ACCESSES];
    struct box boxes[TSR_MAX_ACCESSES];
    int lanes[TSR_MAX_ACCESSES];
    uint8_t orders[TSR_MAX_ACCESSES];
};

/* Tasks that write the same piece keep to one core. */
static int home_of_single(const struct request *request) {
    uint64_t hash = 0;
    for (const struct use *use = request->uses; use < request->uses + request->use_count; use++)
        if (use_writes(use)) hash = use->region->spread.key.b >> 32;
    return (int)(hash * (uint64_t)request->rt->workers >> 32);
}

static void emit_single(struct single *single, struct variant *variant) {
    struct launch *launch = &single->launch;
    const struct request *request = &launch->request;
    int64_t bytes = 0;
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        struct reduction *reduction = launch->claims[u].reduction;
        single->boxes[u] = use->sets ? use_box(use, &single->spreads[u], 0) : use->region->box;
        bytes =
            min64(bytes + box_volume(&single->boxes[u]) * use->field->info->size, INT64_MAX / 2);
        find_store(launch, u, 0, reduction ? reduction->turn++ % (unsigned)single->lanes[u] : 0);
    }
    begin_work(launch, NULL, bytes);
    launch->work.batch = (struct batch){0, 1};
    launch->work.home = home_of_single(request);
    launch->work.length = cost_length(request->rt, variant, bytes, 1, 1);
    launch->work.variant = variant;
    launch->work.orders = single->orders;
    launch->work.boxes = single->boxes;
    emit_work(request, &launch->work);
    end_work(launch);
}

/* Returns NULL after a failure. On other ranks the answer means nothing. */
static struct variant *choose_for_single(struct single *single, int rank) {
    const struct request *request = &single->launch.request;
    bool here = rank == request->rt->rank;
    uint8_t chosen = 0;
    if (here && !choose_variants(request, NULL, &(int){0}, 1, &chosen)) return NULL;
    struct variant *variant = &request->task->variants[chosen];
    if (here && variant->layout_count && !choose_orders(request, NULL, variant, single->orders))
        return NULL;
    for (int u = 0; u < request->use_count; u++)
        single->lanes[u] = variant->info.processor == TSR_PROCESSOR_CPU ? request->rt->workers : 1;
    return variant;
}

tsr_status(tsr_launch)(tsr_runtime *rt, const tsr_launch_desc *desc) {
    struct single single;
    struct launch *launch = &single.launch;
    const struct request *request = &launch->request;
    tsr_status status = request_read(&launch->request, rt, desc, false);
    if (!status && request->task->has_layouts) status = layouts_check(request);
    if (status) return status;
    int rank = place_single(request);
    if (rank < 0) return tsr_error(rt);

    for (int u = 0; u < request->use_count; u++)
        single.spreads[u] = spread_moved(&request->uses[u].region->spread, rank);
    if ((request->reduces || request->task->has_layouts) && request->shares_fields &&
        (status = conflicts_check(request, single.spreads)))
        return status;
    struct variant *variant = choose_for_single(&single, rank);
    if (!variant) return tsr_error(rt);
    if ((status = stake_claims(launch, single.spreads, single.lanes))) return status;
    if (rt->explainer) explain_single(request, rank, variant);

    claims_grant(launch->claims, launch->claim_count, &launch->purpose);
    if (rank == rt->rank) emit_single(&single, variant);
    claims_finish(launch->claims, launch->claim_count);
    return call_end(rt);
}

tsr_status launch_own(tsr_runtime *rt, tsr_site site, tsr_task_desc task, tsr_value args,
                      const tsr_access *accesses, size_t count) {
    task.header = (tsr_header){sizeof task, site};
    tsr_launch_desc desc = {.header = {sizeof desc, site},
                            .task = (tsr_task_create)(rt, &task),
                            .args = args,
                            .access = TSR_ARRAY(accesses, count)};
    return accesses->target.partition ? (tsr_index_launch)(rt, &desc) : (tsr_launch)(rt, &desc);
}
