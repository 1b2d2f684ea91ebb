/* Plans of index launches, remembered by their structure. Making one may look at every point of the
 * job; using one looks only at this rank's. */
#include "runtime/launch/launch.h"

#include <stdio.h>

static void launch_plan_free(void *object) {
    struct launch_plan *plan = object;
    for (int u = 0; u < plan->use_count; u++) {
        distribution_release(&plan->distributions[u]);
        distribution_release(&plan->sources[u]);
    }

    free(plan->sources);
    free(plan->distributions);
    free(plan->points);
    free(plan->variants);
    free(plan->orders);
    free(plan->boxes);
    free(plan->turns);
    free(plan->lanes);
    VEC_FREE(&plan->clusters);
    VEC_FREE(&plan->batches);
    VEC_FREE(&plan->batch_boxes);
    free(plan);
}

void launch_plan_drop(void *graph, void *plan) {
    if (!--((struct launch_plan *)plan)->references) graph_defer(graph, launch_plan_free, plan);
}

static struct distribution distribution_of_projection(const tsr_partition *partition,
                                                      const int *picks,
                                                      struct placement *placement) {
    int *tiles = NEW_ARRAY(int, (size_t)placement->point_count);
    for (int p = 0; p < placement->point_count; p++)
        tiles[p] =
            picks[p] < 0 ? -1 : (int)grid_project(&partition->grid, partition->stride, picks[p]);
    struct distribution distribution = distribution_of_picks(&partition->tiling, placement, tiles);
    free(tiles);
    return distribution;
}

static struct distribution distribution_of_use(const struct request *request,
                                               const struct shape *shape,
                                               struct placement *placement, int u) {
    if (shape->picks[u])
        return distribution_of_projection(request->uses[u].partition, shape->picks[u], placement);
    char axes[TSR_MAX_AXES * (TSR_MAX_NAME + 1)] = "";
    for (int a = 0, used = 0; shape->mesh && a < shape->grid.count; a++)
        if (!(shape->split_axes[u] & 1U << a))
            used += snprintf(axes + used, sizeof axes - (size_t)used, "%s%s", used ? "," : "",
                             shape->names[a]);

    const struct use *use = &request->uses[u];
    struct tiling tiling =
        use->partition ? use->partition->tiling : tiling_make(&use->region->box, NULL, 0, NULL);
    return distribution_of_point_map(&tiling, placement, shape->stride[u], axes);
}

static struct launch_plan *launch_plan_make(const struct request *request,
                                            const struct shape *shape, size_t *weight) {
    struct placement *placement = place_points(request, shape);
    if (!placement) return NULL;

    struct launch_plan *plan = NEW(struct launch_plan);
    plan->references = 1;
    plan->grid = shape->grid;
    plan->use_count = request->use_count;
    plan->sources = NEW_ARRAY(struct distribution, (size_t)plan->use_count);
    plan->distributions = NEW_ARRAY(struct distribution, (size_t)plan->use_count);
    for (int u = 0; u < plan->use_count; u++) {
        int first = request->uses[u].first;
        plan->distributions[u] = first < u ? distribution_retain(&plan->distributions[first])
                                           : distribution_of_use(request, shape, placement, u);
        if (use_has_margins(&request->uses[u]))
            plan->sources[u] = margins_sources(&request->uses[u], &plan->distributions[u]);
    }
    bool made = !conflicts_check(request, plan->distributions) &&
                points_plan(request, shape, placement, plan);

    /* However large they are, the plans of a short loop fit. */
    size_t size = 16 * (size_t)(plan->use_count + 1) + plan_at(plan, plan->point_count, 0) +
                  (placement->rank_of ? (size_t)placement->point_count / 8 : 0);
    for (int u = 0; u < plan->use_count; u++)
        if (plan->distributions[u].point_map->tiling.listing)
            size += 2 * (size_t)distribution_tile_count(&plan->distributions[u]);
    *weight = (size_t)min64((int64_t)size, (int64_t)request->rt->launch_plans.limit / 32);
    placement_release(placement);
    if (made) return plan;
    launch_plan_free(plan);
    return NULL;
}

static inline struct digest add_coords(struct digest key, const tsr_coords *coords) {
    for (int a = 0; a < coords->count; a++)
        key = digest_add(key, (uint64_t)coords->at[a]);
    return key;
}

struct digest projection_digest(struct digest key, const tsr_projection *projection) {
    key = digest_add(key, (uint64_t)projection->shift.count << 16 |
                              (uint64_t)projection->axes.count << 8 | projection->wrap);
    key = add_coords(add_coords(key, &projection->shift), &projection->axes);
    if (!projection->function) return key;
    key = digest_add(key, (uintptr_t)projection->function);
    return digest_bytes(key, projection->args.data, projection->args.size);
}

struct digest launch_key(const struct request *request) {
    const tsr_launch_desc *desc = &request->desc;
    uint64_t given = (uint64_t)request->use_count << 3 | (uint64_t)(desc->axes != NULL) << 2 |
                     (uint64_t)(desc->ranks.count > 0) << 1 | (desc->grid.count > 0);
    struct digest key = digest_add(digest_add(request->task->key, desc->tag), given);
    if (request->task->follows_data) key = digest_join(key, inputs_key(request));
    if (desc->axes) key = digest_string(key, desc->axes);
    if (desc->ranks.count)
        key = digest_bytes(key, desc->ranks.items, desc->ranks.count * sizeof(int));
    if (desc->grid.count) key = grid_digest(key, &desc->grid);

    for (const struct use *use = request->uses; use < request->uses + request->use_count; use++) {
        uint64_t first_of_field = 0;
        while (request->uses[first_of_field].field != use->field)
            first_of_field++;
        const tsr_partition *wide = use_with_halo(use);
        key = digest_join(key, use->partition ? use->partition->key : use->region->key);
        key = digest_add(key, first_of_field << 24 | (uint64_t)(use->projection != NULL) << 17 |
                                  (uint64_t)use->packed << 16 | use->privilege << 8 | use->op);
        if (use->projection) key = projection_digest(key, use->projection);
        if (wide) key = digest_join(key, wide->sets ? wide->sets->key : wide->tiling.key);
    }
    return key;
}

struct launch_plan *launch_plan_get(const struct request *request) {
    struct cache *cache = &request->rt->launch_plans;
    struct digest key = launch_key(request);
    struct launch_plan *plan = plan_find(request->rt, cache, &key);

    if (plan || layouts_check(request)) return plan;

    struct shape shape;
    size_t weight;
    bool followed_data = request->task->follows_data;
    if (!shape_find(request, &shape) && (plan = launch_plan_make(request, &shape, &weight))) {
        /* The mapper may only now have asked who holds the inputs, which then belong in the key. */
        if (request->task->follows_data != followed_data) key = launch_key(request);
        cache_insert(cache, key, plan, weight);
    }
    shape_free(&shape);
    return plan;
}
