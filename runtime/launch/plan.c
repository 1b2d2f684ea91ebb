/* Plans of index launches, remembered by their structure. Making one may look at every point of the
 * job; using one looks only at this rank's. */
#include "runtime/launch/key.h"
#include "runtime/launch/launch.h"

#include <stdio.h>

static void launch_plan_free(void *object) {
    struct launch_plan *plan = object;
    for (int o = 0; o < plan->operand_count; o++)
        distribution_release(&plan->domain.distributions[o]);
    margins_free(plan);
    free(plan->domain.distributions);
    free(plan->domain.points);
    free(plan->variants);
    free(plan->orders);
    free(plan->boxes);
    free(plan->turns);
    free(plan->buffer_counts);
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

static struct distribution distribution_of_operand(const struct request *request,
                                                   const struct shape *shape,
                                                   struct placement *placement, int o) {
    if (shape->picks[o])
        return distribution_of_projection(request->operands[o].partition, shape->picks[o],
                                          placement);
    char axes[TSR_MAX_AXES * (TSR_MAX_NAME + 1)] = "";
    for (int a = 0, used = 0; shape->mesh && a < shape->grid.count; a++)
        if (!(shape->split_axes[o] & 1U << a))
            used += snprintf(axes + used, sizeof axes - (size_t)used, "%s%s", used ? "," : "",
                             shape->names[a]);

    const struct operand_request *operand = &request->operands[o];
    struct tiling tiling = operand->partition ? operand->partition->tiling
                                              : tiling_make(&operand->region->box, NULL, 0, NULL);
    return distribution_of_point_map(&tiling, placement, shape->stride[o], axes);
}

static void list_points(const struct placement *placement, int rank, struct launch_plan *plan) {
    struct point_range range = placement_points(placement, rank);
    plan->point_count = range.end - range.first;
    plan->domain.points = NEW_ARRAY(int, (size_t)plan->point_count);
    plan->variants = NEW_ARRAY(uint8_t, (size_t)plan->point_count);
    for (int p = 0; p < plan->point_count; p++)
        plan->domain.points[p] = placement_point(placement, range.first + p);
}

bool plan_distinct_points(const struct request *request, const struct shape *shape,
                          struct launch_plan *plan) {
    return !conflicts_check(request, plan->domain.distributions) &&
           choose_variants(request, shape, plan->domain.points, plan->point_count,
                           request->rt->rank, plan->variants);
}

static struct launch_plan *launch_plan_make(const struct request *request,
                                            const struct shape *shape, size_t *weight) {
    struct placement *placement = place_points(request, shape);
    if (!placement) return NULL;

    struct launch_plan *plan = NEW(struct launch_plan);
    plan->references = 1;
    plan->domain.grid = shape->grid;
    plan->operand_count = request->operand_count;
    plan->domain.distributions = NEW_ARRAY(struct distribution, (size_t)plan->operand_count);
    for (int o = 0; o < plan->operand_count; o++) {
        int first = request->operands[o].first;
        plan->domain.distributions[o] =
            first < o ? distribution_retain(&plan->domain.distributions[first])
                      : distribution_of_operand(request, shape, placement, o);
    }
    list_points(placement, request->rt->rank, plan);
    bool made = (request->desc.replicated ? replicas_plan(request, shape, placement, plan)
                                          : plan_distinct_points(request, shape, plan)) &&
                points_plan(request, shape, plan);
    if (made) margins_plan(request, plan);

    size_t size = 16 * (size_t)(plan->operand_count + 1) + plan_at(plan, plan->point_count, 0) +
                  (placement->rank_of ? (size_t)placement->point_count / 8 : 0);
    for (int o = 0; o < plan->operand_count; o++)
        if (plan->domain.distributions[o].point_map->tiling.box_tree)
            size += 2 * (size_t)distribution_tile_count(&plan->domain.distributions[o]);
    *weight = size;
    placement_release(placement);
    if (made) return plan;
    launch_plan_free(plan);
    return NULL;
}

/* A plan also depends on which accesses share a field, on the halos that its instances make room
 * for, and on who holds the inputs if the mapper has asked that. */
struct digest launch_plan_key(const struct request *request) {
    struct digest key;
    launch_key(request->rt, &request->desc, KEY_OF_PLAN, &key);
    if (request->task->follows_data) key = digest_join(key, inputs_key(request));
    for (const struct operand_request *operand = request->operands;
         operand < request->operands + request->operand_count; operand++) {
        uint64_t first_of_field =
            request->shares_fields ? 0 : (uint64_t)(operand - request->operands);
        while (request->operands[first_of_field].field != operand->field)
            first_of_field++;
        key = digest_add(key, first_of_field);
        const tsr_partition *wide = operand_with_halo(operand);
        if (wide) key = digest_join(key, wide->tiling.key);
    }
    return key;
}

/* However large they are, the plans of a short loop fit, once each has been made a second time.
 * Large plans that never come again, as in a tiled LU, are kept only a few at a time. */
static size_t weight_in_cache(struct launch_state *launches, struct digest key, size_t weight) {
    size_t in_a_loop = launches->plans.limit / 32;
    if (weight <= in_a_loop) return weight;
    for (size_t i = 0; i < COUNT_OF(launches->large_plans); i++)
        if (launches->large_plans[i] == key.a) return in_a_loop;
    launches->large_plans[launches->large_plan_count++ % COUNT_OF(launches->large_plans)] = key.a;
    return (size_t)min64((int64_t)weight, (int64_t)launches->plans.limit / 2);
}

struct launch_plan *launch_plan_get(const struct request *request) {
    struct cache *cache = &request->rt->launches->plans;
    struct digest key = launch_plan_key(request);
    struct launch_plan *plan = plan_find(request->rt->data, cache, &key);

    if (plan || layouts_check(request)) return plan;

    struct shape shape;
    size_t weight;
    bool followed_data = request->task->follows_data;
    if (!shape_find(request, &shape) && !grid_is_empty(&shape.grid) &&
        (plan = launch_plan_make(request, &shape, &weight))) {
        /* The mapper may only now have asked who holds the inputs, which then belong in the key. */
        if (request->task->follows_data != followed_data) key = launch_plan_key(request);
        cache_insert(cache, key, plan, weight_in_cache(request->rt->launches, key, weight));
        task_note_cached(request->task, cache, key);
    }
    shape_free(&shape);
    return plan;
}

void launches_open(tsr_runtime *rt) {
    rt->launches->plans =
        (struct cache){.limit = PLAN_CACHE_WEIGHT, .drop = launch_plan_drop, .context = rt->graph};
    rt->launches->workspace = memory_resize(NULL, 1, sizeof *rt->launches->workspace);
    rt->launches->asks_priority = mapper_chooses_priorities(rt->mapper);
}

void launches_close(tsr_runtime *rt) {
    cache_clear(&rt->launches->plans);
    free(rt->launches->workspace);
}
