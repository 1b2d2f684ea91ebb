/* The part of a plan that is private to a rank: its own points, with their variants, their pieces,
 * their buffers of each reduction, and the clusters of pieces that are to share an instance. */
#include "data/instances/move_list.h"
#include "runtime/launch/launch.h"

static enum place place_of(const struct request *request, const struct launch_plan *plan,
                           int point) {
    return variant_place(&request->task->variants[plan->variants[point]]);
}

struct box operand_box(const struct operand_request *operand,
                       const struct distribution *distribution, int tile) {
    const struct sets *sets = operand->has_margins ? operand->partition->sets : operand->sets;
    if (!sets) return distribution_tile(distribution, tile);
    return sets_view(sets, distribution_piece(distribution, operand->piece, tile), operand->packed)
        .box;
}

static void list_pieces(const struct request *request, struct launch_plan *plan) {
    plan->boxes = NEW_ARRAY(struct box, plan_at(plan, plan->point_count, 0));
    for (int p = 0; p < plan->point_count; p++) {
        int64_t bytes = 0;
        for (int o = 0; o < plan->operand_count; o++) {
            const struct distribution *distribution = &plan->domain.distributions[o];
            struct box *box = &plan->boxes[plan_at(plan, p, o)];
            *box = operand_box(&request->operands[o], distribution,
                               distribution_tile_of_point(distribution, plan->domain.points[p]));
            bytes += box_volume(box) * request->operands[o].field->info->size;
            bytes = min64(bytes, INT64_MAX / 2);
        }
        plan->point_bytes = max64(plan->point_bytes, bytes);
        plan->any_on_gpu |= place_of(request, plan, p) == PLACE_GPU;
    }
}

/* Each buffer of a reduction costs its memory again, so there are only as many as keep the workers
 * busy. On a GPU the points take turns, unless they all share a few elements, as of a dot product.
 */
static void assign_reduction_buffers(const struct request *request, struct launch_plan *plan,
                                     int o) {
    const struct distribution *distribution = &plan->domain.distributions[o];
    int workers = request->rt->workers;
    plan->buffer_counts[o] = 1;
    const struct operand_request *operand = &request->operands[o];
    if (!operand->op || operand->sets) return;
    if (plan->any_on_gpu) {
        if (distribution_tile_count(distribution) > 1 ||
            !buffers_fold_together(operand->field->store, &distribution->bounds, operand->op))
            return;
        workers = BRANCHES;
    }
    if (plan->any_on_gpu || !distribution_disjoint(distribution)) {
        plan->buffer_counts[o] = (int)min64(workers, max64(plan->point_count, 1));
        for (int p = 0; p < plan->point_count; p++)
            plan->turns[plan_at(plan, p, o)] = p;
        return;
    }

    int_list tiles = {0};
    distribution_tiles(distribution, request->rt->rank, &tiles);
    int *seen = NEW_ARRAY(int, tiles.count);
    for (int p = 0; p < plan->point_count; p++) {
        int tile = index_list_find(
            &tiles, distribution_tile_of_point(distribution, plan->domain.points[p]));
        if (tile < 0) continue;
        plan->turns[plan_at(plan, p, o)] = seen[tile]++;
        int useful = (workers + (int)tiles.count - 1) / (int)tiles.count;
        plan->buffer_counts[o] = (int)max64(plan->buffer_counts[o], min64(seen[tile], useful));
    }
    free(seen);
    VEC_FREE(&tiles);
}

/* Uneven or unordered pieces leave many clusters, which are merged where that takes no memory.
 * Listed pieces with halos may waste a quarter, since each border between two instances would cost
 * copies on every step. */
static void merge_clusters(struct launch_plan *plan, size_t first, bool may_waste) {
    size_t count = plan->clusters.count - first;
    if (count < 2) return;
    const struct cluster *clusters = plan->clusters.at + first;
    for (size_t c = 1; c < count; c++)
        if (clusters[c].place != clusters->place) return;
    struct box *boxes = NEW_ARRAY(struct box, count);
    for (size_t c = 0; c < count; c++)
        boxes[c] = clusters[c].box;
    struct box_tree *tree = box_tree_create(boxes, (int)count);
    box_list hulls = {0};
    box_tree_group(tree, may_waste ? 0.75 : 1, &hulls);
    for (size_t h = 0; h < hulls.count; h++)
        plan->clusters.at[first + h].box = hulls.at[h];
    plan->clusters.count = first + hulls.count;
    VEC_FREE(&hulls);
    box_tree_release(tree);
}

/* Pieces that overlap get one instance, so that a stencil within a rank copies nothing. So do many
 * small ones, whose instances would cost more than their data. Points come in row-major order, so
 * joining each to the last makes rows, and then joins the rows. */
static void find_clusters(const struct request *request, struct launch_plan *plan, int o) {
    const struct operand_request *operand = &request->operands[o];
    const tsr_partition *wide =
        plan->domain.distributions[o].point_map->table ? NULL : operand_with_halo(operand);
    bool many_and_small = plan->point_count >= MANY_PIECES && !plan->any_on_gpu &&
                          plan->point_bytes < SMALL_PIECE * (int64_t)sizeof(double);
    if ((distribution_disjoint(&plan->domain.distributions[o]) && !wide && !many_and_small &&
         !operand->has_margins) ||
        operand->op || operand->sets || operand->region->root->ragged ||
        operand->privilege == PRIVILEGE_OUTLINE)
        return;
    size_t first = plan->clusters.count;
    for (int p = 0; p < plan->point_count; p++) {
        struct box box = plan->boxes[plan_at(plan, p, o)];
        if (box_empty(&box) ||
            variant_layout(&request->task->variants[plan->variants[p]], operand->access))
            continue;
        int tile =
            distribution_tile_of_point(&plan->domain.distributions[o], plan->domain.points[p]);
        if (wide) box = (wide->sets ? tiling_wide_block : tiling_tile)(&wide->tiling, tile);
        VEC_PUSH(&plan->clusters, (struct cluster){o, place_of(request, plan, p), box});
        for (; plan->clusters.count > first + 1; plan->clusters.count--) {
            struct cluster *last = &plan->clusters.at[plan->clusters.count - 1];
            if (last[-1].place != last->place || !box_absorb(&last[-1].box, &last->box)) break;
        }
    }
    const struct tiling *tiling = &plan->domain.distributions[o].point_map->tiling;
    bool has_halos =
        wide || (tiling->box_tree && !digest_equal(tiling->key, tiling->box_tree->key));
    merge_clusters(plan, first, tiling->box_tree && has_halos);
}

bool points_plan(const struct request *request, const struct shape *shape,
                 struct launch_plan *plan) {
    uint64_t asked = 0;
    plan->orders = NEW_ARRAY(uint8_t, plan_at(plan, request->task->variant_count, 0));
    for (int p = 0; p < plan->point_count; p++) {
        int v = plan->variants[p];
        const struct variant *variant = &request->task->variants[v];
        if (asked >> v & 1 || !variant->layout_count) continue;
        if (!choose_orders(request, shape, variant, plan->orders + plan_at(plan, v, 0)))
            return false;
        asked |= UINT64_C(1) << v;
    }

    list_pieces(request, plan);
    plan->turns = NEW_ARRAY(int, plan_at(plan, plan->point_count, 0));
    plan->buffer_counts = NEW_ARRAY(int, (size_t)plan->operand_count);
    for (int o = 0; o < plan->operand_count; o++) {
        assign_reduction_buffers(request, plan, o);
        find_clusters(request, plan, o);
    }
    return true;
}

/* ---- Batches ----
 *
 * Puts a plan's points in batches. */

/* A batch's pieces share an instance, which is not worth copying much for. */
enum { MOST_BATCH_BYTES = 1 << 20 };

/* Joins the last two batches, if they may be. */
static bool join_batches(const struct launch_plan *plan, const struct batching *how,
                         batch_list *batches, box_list *boxes) {
    struct batch *last = &batches->at[batches->count - 1];
    struct batch *before = last - 1;
    if (before->count + last->count > how->most_points ||
        plan->variants[before->first] != plan->variants[last->first])
        return false;
    if (how->are_shares && before->first / how->most_points != last->first / how->most_points)
        return false;
    size_t count = (size_t)how->operand_count;
    size_t at = boxes->count - 2 * count;
    const struct box *first = &plan->boxes[plan_at(plan, before->first, how->first_operand)];
    for (size_t o = 0; o < count; o++) {
        struct box grown = boxes->at[at + o];
        if (!box_absorb(&grown, &boxes->at[at + count + o]) ||
            box_volume(&grown) - box_volume(&first[o]) > how->most_growth)
            return false;
    }
    for (size_t o = 0; o < count; o++)
        box_absorb(&boxes->at[at + o], &boxes->at[at + count + o]);
    boxes->count -= count;
    before->count += last->count;
    batches->count--;
    return true;
}

/* Points come in row-major order, so this joins them into rows, and the rows in turn. */
void batches_find(const struct launch_plan *plan, struct batching how, batch_list *batches,
                  box_list *boxes) {
    batches->count = boxes->count = 0;
    for (int p = 0; p < plan->point_count; p++) {
        VEC_PUSH(batches, (struct batch){p, 1});
        for (int o = 0; o < how.operand_count; o++)
            VEC_PUSH(boxes, plan->boxes[plan_at(plan, p, how.first_operand + o)]);
        while (batches->count > 1 && join_batches(plan, &how, batches, boxes)) {
        }
    }
}

void batches_make(struct launch_plan *plan, int limit, int workers) {
    if (plan->batch_limit == limit) return;
    plan->batch_limit = limit;
    bool are_shares = (int64_t)limit * workers >= plan->point_count;
    batches_find(plan,
                 (struct batching){0, plan->operand_count, limit, MOST_BATCH_BYTES / 8, are_shares},
                 &plan->batches, &plan->batch_boxes);
}
