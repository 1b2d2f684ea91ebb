/* What a plan keeps for its repeats: its points in batches, and those batches' patches. */
#include "runtime/launch/launch.h"

enum {
    MOST_BATCH_BYTES = 1 << 20, /* its pieces share an instance, which is not worth much copying */
    MOST_BINDINGS = 256,
    MOST_PATCHES = 1 << 18 /* in all of a plan's bindings */
};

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
    bindings_drop(plan);
    plan->batch_limit = limit;
    plan->batches.count = plan->batch_boxes.count = 0;
    for (int p = 0; p < plan->point_count; p++) {
        if (p && extend_batch(plan, p)) continue;
        VEC_PUSH(&plan->batches, (struct batch){p, 1});
        for (int u = 0; u < plan->use_count; u++)
            VEC_PUSH(&plan->batch_boxes, plan->boxes[plan_at(plan, p, u)]);
    }
}

static void binding_drop(void *plan, void *object) {
    struct binding *binding = object;
    for (size_t p = 0; p < ((struct launch_plan *)plan)->batch_boxes.count; p++)
        free(binding->patches[p]);
    free(binding);
}

void bindings_drop(struct launch_plan *plan) {
    table_clear(&plan->bindings, binding_drop, plan);
}

struct binding *binding_get(const struct request *request, struct launch_plan *plan) {
    if (!plan->repeats || !plan->point_count) return NULL;
    /* A weak digest will do, since a patch of another store never stands. */
    struct digest key = DIGEST_EMPTY;
    for (int u = 0; u < request->use_count; u++)
        key.b = (key.b + request->uses[u].field->store->serial) * 0x9e3779b97f4a7c15U;
    key.a = key.b >> 32;
    struct binding *binding = table_find(&plan->bindings, key);
    if (binding) return binding;

    size_t patches = plan->batch_boxes.count;
    if (plan->bindings.count == MOST_BINDINGS ||
        (plan->bindings.count > 3 && plan->bindings.count * patches > MOST_PATCHES))
        bindings_drop(plan);
    binding = memory_zeroed(1, sizeof *binding + patches * sizeof(struct patch *));
    table_insert(&plan->bindings, key, binding);
    return binding;
}
