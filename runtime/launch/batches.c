/* Puts a plan's points in batches. */
#include "runtime/launch/launch.h"

/* A batch's pieces share an instance, which is not worth copying much for. */
enum { MOST_BATCH_BYTES = 1 << 20 };

/* Adds a point to the last batch, if each of its pieces leaves the batch's a box. */
static bool extend_batch(struct launch_plan *plan, int point) {
    struct batch *batch = &plan->batches.at[plan->batches.count - 1];
    if (batch->count == plan->batch_limit || plan->variants[point] != plan->variants[batch->first])
        return false;
    size_t first = plan->batch_boxes.count - (size_t)plan->use_count;
    struct box grown[TSR_MAX_ACCESSES];
    int64_t growth = 0;
    for (int u = 0; u < plan->use_count; u++) {
        grown[u] = plan->batch_boxes.at[first + (size_t)u];
        if (!box_absorb(&grown[u], &plan->boxes[plan_at(plan, point, u)])) return false;
        growth = max64(growth, box_volume(&grown[u]) -
                                   box_volume(&plan->boxes[plan_at(plan, batch->first, u)]));
    }
    if (growth > MOST_BATCH_BYTES / 8) return false;
    for (int u = 0; u < plan->use_count; u++)
        plan->batch_boxes.at[first + (size_t)u] = grown[u];
    batch->count++;
    return true;
}

void batches_make(struct launch_plan *plan, int limit) {
    if (plan->batch_limit == limit) return;

    plan->batch_limit = limit;
    plan->batches.count = plan->batch_boxes.count = 0;
    for (int p = 0; p < plan->point_count; p++) {
        if (p && extend_batch(plan, p)) continue;
        VEC_PUSH(&plan->batches, (struct batch){p, 1});
        for (int u = 0; u < plan->use_count; u++)
            VEC_PUSH(&plan->batch_boxes, plan->boxes[plan_at(plan, p, u)]);
    }
}
