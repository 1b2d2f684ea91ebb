/* What single tasks and index launches do alike: claim their data, and find its stores. Nothing
 * changes until a launch is known not to be refused. */
#include "runtime/launch/launch.h"

tsr_status launch_stake(struct launch *launch, const struct spread *spreads, const int *lanes) {
    const struct request *request = &launch->request;
    launch->claim_count = 0;
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        /* With one rank and one lane there is nothing to add up later. */
        bool in_place = request->rt->rank_count == 1 && lanes[u] == 1 && !use->sets;
        bool in_order = use->op && request->rt->settings.reproducible;
        launch->claims[u] = (struct claim){.field = use->field,
                                           .spread = &spreads[u],
                                           .privilege = use->privilege,
                                           .op = use->op,
                                           .packed = use->packed,
                                           .in_place = in_place && !in_order,
                                           .in_order = in_order};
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

void launch_grant(struct launch *launch, int64_t points) {
    const struct request *request = &launch->request;
    const tsr_task *task = request->task;
    struct purpose purpose = {task->name, request->desc.tag, task->on_gpu, false};
    if (request->rt->drawing)
        drawing_add(request->rt->drawing, task->name, points, request->site, launch->claims,
                    launch->claim_count);
    claims_grant(launch->claims, launch->claim_count, &purpose);
}

void work_begin(struct launch *launch, const struct launch_plan *plan, int64_t point_bytes) {
    const tsr_value *args = &launch->request.desc.args;
    launch->work.plan = plan;
    launch->work.point_bytes = point_bytes;
    launch->work.shared_args = NULL;
    launch->work.common = NULL;
    if (args->size > ARGS_IN_NODE) launch->work.shared_args = memory_clone(args->data, args->size);
}

void work_end(const struct launch *launch) {
    if (launch->work.shared_args)
        graph_defer(launch->request.rt->graph, free, (void *)launch->work.shared_args);
}

void work_find_store(struct launch *launch, int u, int point, size_t lane) {
    const struct claim *claim = &launch->claims[u];
    struct work *work = &launch->work;
    work->runs[u] = NULL;
    work->stores[u] = u < launch->claim_count ? claim->field->store : NULL;
    if (claim->reduction) work->stores[u] = reduction_lane(claim->field, claim->reduction, lane);
    if (claim->in_order) work->stores[u] = contribution_store(claim, point);

    const struct footprint *footprint = launch->footprints[u];
    if (!footprint) return;
    int slot = index_list_find(&footprint->tiles, spread_tile_of_point(&footprint->spread, point));
    if (slot >= 0) work->runs[u] = footprint->runs[slot];
    if (claim->footprint && !claim->in_order)
        work->stores[u] = slot >= 0 && claim->shadow ? claim->shadow->slots[slot] : NULL;
}

tsr_status launch_finish(struct launch *launch) {
    claims_finish(launch->claims, launch->claim_count);
    return call_end(launch->request.rt);
}

tsr_status launch_own(tsr_runtime *rt, tsr_site site, tsr_task_desc task, tsr_value args,
                      const tsr_access *accesses, size_t count) {
    task.header = (tsr_header){sizeof task, site};
    args.padding_ = TSR_PADDING_UNKNOWN_; /* they may be this rank's own, and are not compared */
    tsr_launch_desc desc = {.header = {sizeof desc, site},
                            .task = (tsr_task_create)(rt, &task),
                            .args = args,
                            .access = TSR_ARRAY(accesses, count)};
    return accesses->target.partition ? (tsr_index_launch)(rt, &desc) : (tsr_launch)(rt, &desc);
}
