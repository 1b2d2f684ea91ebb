/* tsr_index_launch and tsr_launch. Nothing changes until a launch is known not to be refused. */
#include "runtime/launch/launch.h"

/* Points are batched until a node lasts about this long, which dwarfs what a node costs. */
enum { BATCH_NS = 8000 };

struct launch {
    struct request request;
    struct reduction *reductions[TSR_MAX_ACCESSES]; /* NULL for a use of the field itself */
    struct store *stores[TSR_MAX_ACCESSES];
    struct work work;
};

/* With one rank and one lane there is nothing to add up later: the points fold into the field. */
static bool reduces_apart(const struct request *request, int u, const int *lanes) {
    return request->uses[u].op && (request->rt->rank_count > 1 || lanes[u] > 1);
}

static void clear_ways(const struct request *request, const struct spread *spreads,
                       const int *lanes, const struct purpose *purpose, bool for_writes) {
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        if (!use->field->pending.count || (use->privilege == TSR_PRIVILEGE_WRITE) != for_writes)
            continue;
        tsr_op op = reduces_apart(request, u, lanes) ? use->op : 0;
        field_clear_way(use->field, &spreads[u], use->privilege, op, purpose);
    }
}

/* All that is read is on its way before anything is noted as written. */
static void bring_data(struct launch *launch, const struct spread *spreads, const int *lanes) {
    const struct request *request = &launch->request;
    struct purpose purpose = {request->task->name, request->desc.tag, request->task->on_gpu};
    clear_ways(request, spreads, lanes, &purpose, false);
    clear_ways(request, spreads, lanes, &purpose, true);
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        if (use->privilege == TSR_PRIVILEGE_READ || use->privilege == TSR_PRIVILEGE_READ_WRITE)
            field_fetch(use->field, &spreads[u], &purpose, !use_writes(use));
    }

    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        launch->stores[u] = use->field->store;
        launch->reductions[u] = NULL;
        if (!use_writes(use) || box_empty(&spreads[u].bounds)) continue;
        if (reduces_apart(request, u, lanes))
            launch->reductions[u] =
                field_reduction(use->field, &spreads[u], use->op, purpose.on_gpu);
        else
            field_note_write(use->field, &spreads[u], purpose.on_gpu);
    }
}

static void begin_work(struct launch *launch, const struct launch_plan *plan, int64_t point_bytes) {
    const tsr_value *args = &launch->request.desc.args;
    launch->work =
        (struct work){.plan = plan, .stores = launch->stores, .point_bytes = point_bytes};
    if (args->size <= ARGS_IN_NODE) return;
    struct mover mover = {.graph = launch->request.rt->graph};
    void *copy = mover_allocate(&mover, args->size, "a launch's arguments");
    launch->work.shared_args = copy ? memcpy(copy, args->data, args->size) : NULL;
}

static void end_work(const struct launch *launch) {
    if (launch->work.shared_args)
        graph_defer(launch->request.rt->graph, free, (void *)launch->work.shared_args);
}

/* A power of two, so that it seldom changes; and small enough that every worker gets a batch. */
static int batch_limit(const struct request *request, const struct launch_plan *plan) {
    int64_t cost = expected_cost(&request->task->variants[plan->variants[0]], plan->point_bytes);
    if (!cost || plan->any_on_gpu) return 1;
    int64_t most = min64(BATCH_NS / cost, plan->point_count / request->rt->workers);
    return most < 2 ? 1 : 1 << (63 - __builtin_clzll((uint64_t)most));
}

static void emit_points(struct launch *launch, struct launch_plan *plan) {
    const struct request *request = &launch->request;
    struct work *work = &launch->work;
    launch_plan_batch(plan, batch_limit(request, plan));
    begin_work(launch, plan, plan->point_bytes);
    for (size_t b = 0; b < plan->batches.count; b++) {
        work->batch = plan->batches.at[b];
        work->variant = &request->task->variants[plan->variants[work->batch.first]];
        work->boxes = plan->use_count ? plan->batch_boxes.at + b * (size_t)plan->use_count : NULL;
        for (int u = 0; u < plan->use_count; u++) {
            if (!launch->reductions[u]) continue;
            int turn = plan->turns[(size_t)work->batch.first * (size_t)plan->use_count + (size_t)u];
            launch->stores[u] = reduction_lane(request->uses[u].field, launch->reductions[u],
                                               (size_t)(turn / plan->batch_limit % plan->lanes[u]));
        }
        emit_work(request, work);
    }
    end_work(launch);
}

tsr_status(tsr_index_launch)(tsr_runtime *rt, const tsr_launch_desc *desc) {
    struct launch launch;
    const struct request *request = &launch.request;
    tsr_status status = request_read(&launch.request, rt, desc, true);
    if (status) return status;
    struct launch_plan *plan = launch_plan_get(request);
    if (!plan) return tsr_error(rt);

    /* First, so that halos arrive in the instances that will use them. */
    VEC_EACH(cluster, &plan->clusters)
        store_bind(request->uses[cluster->use].field->store, &cluster->box, cluster->place);
    bring_data(&launch, plan->spreads, plan->lanes);
    if (plan->point_count) emit_points(&launch, plan);
    return call_end(rt);
}

static void emit_single(struct launch *launch, struct variant *variant, const int *lanes) {
    const struct request *request = &launch->request;
    struct box boxes[TSR_MAX_ACCESSES];
    int64_t bytes = 0;
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        struct reduction *reduction = launch->reductions[u];
        boxes[u] = use->region->box;
        bytes += box_volume(&boxes[u]) * (int64_t)tsr_dtype_size(use->field->dtype);
        bytes = min64(bytes, INT64_MAX / 2);
        if (reduction)
            launch->stores[u] =
                reduction_lane(use->field, reduction, reduction->turn++ % (unsigned)lanes[u]);
    }
    begin_work(launch, NULL, bytes);
    launch->work.batch.count = 1;
    launch->work.variant = variant;
    launch->work.boxes = boxes;
    emit_work(request, &launch->work);
    end_work(launch);
}

tsr_status(tsr_launch)(tsr_runtime *rt, const tsr_launch_desc *desc) {
    struct launch launch;
    const struct request *request = &launch.request;
    tsr_status status = request_read(&launch.request, rt, desc, false);
    if (status) return status;
    int rank = place_single(request);
    if (rank < 0) return tsr_error(rt);

    struct spread spreads[TSR_MAX_ACCESSES];
    bool reduces = false;
    for (int u = 0; u < request->use_count; u++) {
        spreads[u] = spread_moved(&request->uses[u].region->spread, rank);
        reduces |= request->uses[u].op != 0;
    }
    if (reduces && request->shares_fields && (status = conflicts_check(request, spreads)))
        return status;

    uint8_t chosen = 0;
    if (rank == rt->rank && !choose_variants(request, NULL, &(int){0}, 1, &chosen))
        return tsr_error(rt);
    struct variant *variant = &request->task->variants[chosen];
    int lanes[TSR_MAX_ACCESSES];
    for (int u = 0; u < request->use_count; u++)
        lanes[u] = variant->info.processor == TSR_PROCESSOR_CPU ? rt->workers : 1;

    bring_data(&launch, spreads, lanes);
    if (rank == rt->rank) emit_single(&launch, variant, lanes);
    return call_end(rt);
}
