/* Asks the mapper how points are to run: with which priority, as which variant, and in which of the
 * orders that its layouts allow. */
#include "runtime/launch/launch.h"

tsr_status choose_priority(struct request *request, bool is_index) {
    struct shape shape;
    tsr_status status = is_index ? shape_find(request, &shape) : TSR_OK;
    if (!status) {
        tsr_launch_info description;
        launch_describe(request, is_index ? &shape : NULL, &description);
        tsr_priority_query query = {request->rt->machine, request->task->name, request->desc.tag,
                                    &description, request->desc.priority};
        request->desc.priority = mapper_choose_priority(request->rt->mapper, &query);
    }
    if (is_index) shape_free(&shape);
    return status;
}

static tsr_status ask_variants(const struct request *request, const struct shape *shape,
                               const int *points, int count, int rank, uint8_t *variants,
                               struct error *error) {
    const tsr_task *task = request->task;
    tsr_launch_info description;
    launch_describe(request, shape, &description);
    tsr_variant_query query = {
        .machine = request->rt->machine,
        .task_name = task->name,
        .tag = request->desc.tag,
        .launch = &description,
        .point_count = grid_size(&description.grid),
        .rank = rank,
        .variant_count = task->variant_count,
        .variants = task->infos,
        .default_variant = task->default_variant,
    };
    for (int p = 0; p < count; p++) {
        int variant;
        query.point_index = points[p];
        query.point = grid_point(&description.grid, points[p]);
        if (mapper_choose_variant(request->rt->mapper, &query, &variant, error))
            return error->status;
        variants[p] = (uint8_t)variant;
    }
    return TSR_OK;
}

bool choose_variants(const struct request *request, const struct shape *shape, const int *points,
                     int count, int rank, uint8_t *variants) {
    tsr_runtime *rt = request->rt;
    const tsr_task *task = request->task;
    struct error error;
    if (!count) return true;
    if (task->default_variant < 0) {
        error_format(
            &error, TSR_ERROR_GPU,
            "task \"%s\" is placed on rank %d, which has no GPU that can run it, and it has "
            "no CPU variant",
            task->name, rt->rank);
    } else if (!mapper_chooses_variants(rt->mapper)) {
        for (int p = 0; p < count; p++)
            variants[p] = (uint8_t)task->default_variant;
        return true;
    } else if (!ask_variants(request, shape, points, count, rank, variants, &error)) {
        return true;
    }
    fail_at(rt, request->site, &error);
    return false;
}

bool choose_orders(const struct request *request, const struct shape *shape,
                   const struct variant *variant, uint8_t *orders) {
    tsr_launch_info description;
    launch_describe(request, shape, &description);
    tsr_layout_query query = {request->rt->machine, request->task->name, request->desc.tag,
                              &description,         &variant->info,      .access = 0};
    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        const struct access_layout *stated = variant_layout(variant, operand->access);
        unsigned chosen = stated ? stated->layout.orders : 0;
        struct error error;
        query.access = operand->access;
        query.orders = query.default_orders = chosen;
        if (operand->first < o) {
            chosen = orders[operand->first];
        } else if (request->desc.replicated) {
            chosen &= -chosen; /* replicas must not take whichever order their rank's data is in */
        } else if (chosen & (chosen - 1) && operand->access < TSR_MAX_ACCESSES &&
                   mapper_choose_layout(request->rt->mapper, &query, &chosen, &error)) {
            fail_at(request->rt, request->site, &error);
            return false;
        }
        orders[o] = (uint8_t)chosen;
    }
    return true;
}
