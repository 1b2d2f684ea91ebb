/* Claims a launch's data from coherence/, for single tasks and index launches alike. Nothing
 * changes until a launch is known not to be refused. */
#include "runtime/launch/launch.h"

tsr_status launch_prepare(struct launch *launch, const struct distribution *distributions,
                          const int *lanes) {
    const struct request *request = &launch->request;
    launch->requirement_count = 0;
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        /* With one rank and one lane there is nothing to add up later. */
        bool in_place = request->rt->rank_count == 1 && lanes[u] == 1 && !use->sets &&
                        op_folds_anywhere(use->op, use->field->info->dtype);
        bool in_order = use->op && request->rt->settings.reproducible;
        launch->requirements[u] = (struct requirement){.field = use->field,
                                                       .distribution = &distributions[u],
                                                       .privilege = use->privilege,
                                                       .op = use->op,
                                                       .packed = use->packed,
                                                       .in_place = in_place && !in_order,
                                                       .in_order = in_order};
        launch->requirement_count += use->privilege != PRIVILEGE_OUTLINE;
        launch->footprints[u] = NULL;
        if (use->sets) sets_trim(use->sets);
    }
    if (!request->is_sparse) return TSR_OK;
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        if (use->sets)
            launch->footprints[u] = launch->requirements[u].footprint =
                footprint_get(use->sets, &distributions[u], use->piece);
    }
    return conflicts_check_sparse(request, launch->requirements);
}

void launch_acquire(struct launch *launch, int64_t points) {
    const struct request *request = &launch->request;
    const tsr_task *task = request->task;
    struct purpose purpose = {task->name, request->desc.tag, task->on_gpu, false};
    if (request->rt->drawing)
        drawing_add(request->rt->drawing, task->name, points, request->site, launch->requirements,
                    launch->requirement_count);
    requirements_acquire(launch->requirements, launch->requirement_count, &purpose);
}

tsr_status launch_finish(struct launch *launch) {
    requirements_finish(launch->requirements, launch->requirement_count);
    return call_end(launch->request.rt);
}
