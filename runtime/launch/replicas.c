/* Launches with `.replicated`. Points that have the same piece in every access are replicas of each
 * other, and the launch means what it would if only the first of them ran.
 *
 * Where replicas are sure to get the same bits, each rank that has one runs the first point in its
 * place, once. The distributions of the written pieces then repeat, so the coherence directory
 * records a valid copy on each of those ranks. Otherwise the later replicas lose their pieces and
 * do not run, and their ranks receive the result when they read it.
 *
 * Which of the two happens decides messages, so every rank must choose alike. */
#include "runtime/launch/launch.h"
#include "runtime/tuning/tuning.h"

static bool may_run(const tsr_runtime *rt, const tsr_task *task, int variant) {
    return task->variants[variant].info.usable &&
           (variant == task->default_variant || mapper_chooses_variants(rt->mapper));
}

/* All that is private to this rank and bears on the bits that a task computes. */
static struct digest local_conditions(const tsr_runtime *rt, const tsr_task *task) {
    struct digest key = digest_add(DIGEST_EMPTY, (uint64_t)task->default_variant);
    for (int v = 0; v < task->variant_count; v++) {
        const struct variant *variant = &task->variants[v];
        if (!may_run(rt, task, v) || rt->dry) continue;
        key = processor_digest(digest_add(key, (uint64_t)v),
                               variant_place(variant) == PLACE_GPU ? rt->gpu : NULL);
    }
    return key;
}

/* A `serves` function sees strides and alignments, which are private to a rank. Ranks that are
 * alike may run the same variants, so they agree on this. */
static bool may_decline(const tsr_runtime *rt, const tsr_task *task) {
    for (int v = 0; v < task->variant_count; v++)
        if (task->variants[v].serves && may_run(rt, task, v)) return true;
    return false;
}

static bool task_runs_alike(tsr_runtime *rt, const tsr_task *task) {
    if (task->effects || task->launches_on_gpu || task->able.count) return false;
    struct task_family *family = task->family;
    if (!family->ranks_are_compared)
        family->ranks_are_alike =
            exchange_all_equal(&rt->data->exchange, local_conditions(rt, task).a);
    family->ranks_are_compared = true;
    return family->ranks_are_alike && !may_decline(rt, task);
}

bool replicas_all_compute(const struct request *request) {
    if (request->reduces || request->is_ragged) return false;
    const struct operand_request *end = request->operands + request->operand_count;
    for (const struct operand_request *sparse = request->operands; sparse < end; sparse++)
        for (const struct operand_request *other = request->operands; sparse->sets && other < end;
             other++)
            if (other->field == sparse->field && operand_writes(other)) return false;
    return request->rt->rank_count > 1 && task_runs_alike(request->rt, request->task);
}

void replicas_check_variants(const struct request *request, const struct shape *shape,
                             struct digest ranks, const uint8_t *variants, int count) {
    if (!mapper_chooses_variants(request->rt->mapper)) return;
    struct place_context context;
    place_context_init(&context, request, shape);
    struct answer answer = {
        digest_add(digest_join(question_key(&context), ranks), request->task->serial),
        digest_bytes(DIGEST_EMPTY, variants, (size_t)count), "the variant of replicated task",
        request->task->name};
    agreement_check(&request->rt->data->exchange, NULL, &answer);
}

/* The number of a point's tile in the tiling that its distribution was made from. */
static int original_tile(const struct distribution *distribution, int point) {
    const struct point_table *table = distribution->point_map->table;
    int tile = distribution_tile_of_point(distribution, point);
    return table ? table->origin[tile] : tile;
}

/* A list may repeat a box, so its pieces are known by their boxes. Halos are not clipped for this,
 * since that could make different pieces look alike. Empty pieces are known by their numbers. */
static struct digest piece_key(const struct operand_request *operand,
                               const struct distribution *distribution, int point) {
    const tsr_partition *partition = operand->partition;
    int tile = distribution_tile_of_point(distribution, point);
    struct box box = distribution_tile(distribution, tile);
    bool is_listed =
        partition && partition->tiling.box_tree && (!partition->sets || partition->sets->wrapped);
    if (!is_listed || box_empty(&box)) return digest_add(DIGEST_EMPTY, (uint64_t)tile);
    box = tiling_wide_block(&partition->tiling, original_tile(distribution, point));
    return digest_bytes(DIGEST_EMPTY, &box, sizeof box);
}

/* Returns each point's first replica, or NULL if no two points are replicas. */
static int *find_first_replicas(const struct request *request, const struct launch_plan *plan,
                                int point_count) {
    int *firsts = NEW_ARRAY(int, (size_t)point_count);
    struct table by_tiles = {0};
    for (int point = 0; point < point_count; point++) {
        struct digest key = DIGEST_EMPTY;
        for (int o = 0; o < plan->operand_count; o++)
            key = digest_join(
                key, piece_key(&request->operands[o], &plan->domain.distributions[o], point));
        const int *first = table_find(&by_tiles, key);
        if (!first) table_insert(&by_tiles, key, &firsts[point]);
        firsts[point] = first ? *first : point;
    }
    bool repeats = by_tiles.count < (size_t)point_count;
    table_clear(&by_tiles, NULL, NULL);
    if (repeats) return firsts;
    free(firsts);
    return NULL;
}

/* The same distribution, but that later replicas have their first one's tile, or else nothing. */
static struct distribution with_first_tiles(const struct operand_request *operand,
                                            const struct distribution *distribution,
                                            const int *firsts, bool repeats) {
    const struct point_map *point_map = distribution->point_map;
    int *picks = NEW_ARRAY(int, (size_t)point_map->placement->point_count);
    for (int point = 0; point < point_map->placement->point_count; point++)
        picks[point] =
            repeats || firsts[point] == point ? original_tile(distribution, firsts[point]) : -1;
    struct distribution result =
        distribution_of_picks(point_map->table ? &operand->partition->tiling : &point_map->tiling,
                              point_map->placement, picks);
    free(picks);
    return result;
}

/* Makes replicas share one tile where a list has given each its own copy of a box. */
static void merge_repeated_tiles(const struct operand_request *operand,
                                 struct distribution *distribution, const int *firsts) {
    for (int point = 0; point < distribution->point_map->placement->point_count; point++) {
        if (original_tile(distribution, point) == original_tile(distribution, firsts[point]))
            continue;
        struct distribution merged = with_first_tiles(operand, distribution, firsts, true);
        distribution_release(distribution);
        *distribution = merged;
        return;
    }
}

/* Each first replica gets the variant that it would have on its own rank. */
static bool choose_shared_variants(const struct request *request, const struct shape *shape,
                                   const struct placement *placement, const int *firsts,
                                   struct launch_plan *plan) {
    uint8_t *variants = NEW_ARRAY(uint8_t, (size_t)placement->point_count);
    bool chosen = true;
    for (int point = 0; chosen && point < placement->point_count; point++)
        if (firsts[point] == point)
            chosen = choose_variants(request, shape, &point, 1, placement_rank(placement, point),
                                     &variants[point]);
    for (int p = 0; p < plan->point_count; p++)
        plan->variants[p] = variants[plan->domain.points[p]];
    if (chosen)
        replicas_check_variants(request, shape, placement->key, variants, placement->point_count);
    free(variants);
    return chosen;
}

static void keep_first_replicas(struct launch_plan *plan, const int *firsts, bool all_compute) {
    int_list points = {plan->domain.points, 0, (size_t)plan->point_count};
    for (int p = 0; p < plan->point_count; p++) {
        int point = plan->domain.points[p];
        if (all_compute || firsts[point] == point) points.at[points.count++] = firsts[point];
    }
    index_list_normalise(&points);
    plan->point_count = (int)points.count;
}

static tsr_status check_first_replicas(const struct request *request, struct launch_plan *plan,
                                       const int *firsts, bool all_compute) {
    struct distribution *all = plan->domain.distributions;
    struct distribution *first = NEW_ARRAY(struct distribution, (size_t)plan->operand_count);
    for (int o = 0; o < plan->operand_count; o++)
        first[o] = with_first_tiles(&request->operands[o], &all[o], firsts, false);
    tsr_status status = conflicts_check(request, first);
    for (int o = 0; o < plan->operand_count; o++) {
        /* On one rank the later replicas' pieces cost nothing, unless they would be added up. */
        bool is_needless = request->rt->rank_count == 1 && !request->reduces && !request->is_sparse;
        if (all_compute || is_needless) {
            distribution_release(&first[o]);
        } else {
            distribution_release(&all[o]);
            all[o] = first[o];
        }
    }
    free(first);
    return status;
}

bool replicas_plan(const struct request *request, const struct shape *shape,
                   const struct placement *placement, struct launch_plan *plan) {
    int *firsts = find_first_replicas(request, plan, placement->point_count);
    if (!firsts) return plan_distinct_points(request, shape, plan);
    for (int o = 0; o < plan->operand_count; o++)
        merge_repeated_tiles(&request->operands[o], &plan->domain.distributions[o], firsts);
    bool all_compute = replicas_all_compute(request);
    keep_first_replicas(plan, firsts, all_compute);
    bool planned =
        !check_first_replicas(request, plan, firsts, all_compute) &&
        (all_compute ? choose_shared_variants(request, shape, placement, firsts, plan)
                     : choose_variants(request, shape, plan->domain.points, plan->point_count,
                                       request->rt->rank, plan->variants));
    free(firsts);
    return planned;
}

void replicas_compare(const struct launch *launch) {
    const struct request *request = &launch->request;
    for (int o = 0; o < launch->requirement_count; o++) {
        const struct requirement *requirement = &launch->requirements[o];
        const struct operand_request *operand = &request->operands[o];
        if (operand_writes(operand) && !operand->op && !operand->sets)
            exchange_compare_replicas(&request->rt->data->exchange, requirement->field->store,
                                      requirement->distribution, request->task->name,
                                      field_label(operand->region, operand->field).text);
    }
}
