/* Plans the end of a reduction, one contributed tile at a time. If its contributors all want all
 * of it, that is an all_reduce; if they want a part each, a reduce_scatter; if one rank wants it, a
 * reduce. Otherwise each contribution goes straight to the rank that wants it. */
#include "regions/plan.h"

struct planner {
    struct plan *plan;
    const struct distribution *pending;
    int me;
    int_list contributors, receivers; /* of the current tile */
    rank_box_list parts;
    box_list boxes;
};

/* Whether every tile is wanted by exactly the ranks that contributed to it. */
static bool is_all_reduce(struct planner *planner, const struct distribution *wanted) {
    const struct distribution *pending = planner->pending;
    if (!distribution_disjoint(pending)) return false;
    if (digest_equal(pending->key, wanted->key)) return true;

    for (struct tile_walk from = distribution_walk(pending, &pending->bounds);
         tile_walk_next(&from);) {
        distribution_ranks(pending, from.tile, &planner->contributors);
        for (struct tile_walk to = distribution_walk(wanted, &from.box); tile_walk_next(&to);) {
            distribution_ranks(wanted, to.tile, &planner->receivers);
            if (planner->receivers.count != planner->contributors.count ||
                !ranks_within(&planner->receivers, &planner->contributors))
                return false;
        }
    }
    return true;
}

/* Listed tiles with gaps between them may still cover the contributions. */
static bool covers(const struct distribution *wanted, const struct distribution *pending) {
    if (!box_contains(&wanted->bounds, &pending->bounds)) return false;
    if (distribution_complete(wanted)) return true;
    if (!distribution_disjoint(wanted) || distribution_complete(pending)) return false;
    for (struct tile_walk from = distribution_walk(pending, &pending->bounds);
         tile_walk_next(&from);) {
        int64_t left = box_volume(&from.box);
        for (struct tile_walk to = distribution_walk(wanted, &from.box); tile_walk_next(&to);)
            left -= box_volume(&to.part);
        if (left) return false;
    }
    return true;
}

/* The target's tiles are disjoint, cover the contributions, and repeat only for an all_reduce. */
static struct distribution choose_target(struct planner *planner,
                                         const struct distribution *wanted) {
    const struct distribution *pending = planner->pending;
    if (wanted && covers(wanted, pending)) {
        struct distribution core = distribution_core(wanted);
        if (!distribution_repeats(&core) || is_all_reduce(planner, &core)) return core;
        distribution_release(&core);
        if (distribution_tile_count(wanted) > distribution_tile_count(pending)) pending = wanted;
    }
    struct distribution core = distribution_core(pending);
    struct distribution owners = distribution_owners(&core);
    distribution_release(&core);
    return owners;
}

static tsr_collective collective_for(const struct planner *planner) {
    if (!distribution_disjoint(planner->pending) || planner->contributors.count < 2) return 0;
    if (distribution_repeats(&planner->plan->target)) return TSR_ALL_REDUCE;
    if (planner->receivers.count == 1) return TSR_REDUCE_TO_ONE;
    return ranks_within(&planner->receivers, &planner->contributors) ? TSR_REDUCE_SCATTER : 0;
}

static void plan_contributor(struct planner *planner, int tile, int contributor) {
    distribution_unique_part(planner->pending, tile, contributor, &planner->boxes);
    VEC_EACH(box, &planner->boxes) {
        VEC_EACH(part, &planner->parts) {
            struct box both = box_intersection(box, &part->box);
            plan_add_direct(planner->plan, &both, contributor, part->rank, planner->me);
        }
    }
}

static void plan_tile(struct planner *planner, int tile) {
    const struct distribution *target = &planner->plan->target;
    struct box box = distribution_tile(planner->pending, tile);
    planner->parts.count = 0;
    for (struct tile_walk walk = distribution_walk(target, &box); tile_walk_next(&walk);)
        VEC_PUSH(&planner->parts,
                 (struct rank_box){walk.part, distribution_owner(target, walk.tile)});
    ranks_of_boxes(&planner->parts, &planner->receivers);
    distribution_ranks(planner->pending, tile, &planner->contributors);

    tsr_collective kind = collective_for(planner);
    if (kind) {
        plan_add_collective(planner->plan, kind, &box, &planner->contributors, &planner->parts,
                            planner->me);
        return;
    }
    bool receives = index_list_find(&planner->receivers, planner->me) >= 0;
    VEC_EACH(contributor, &planner->contributors) {
        if (receives || *contributor == planner->me) plan_contributor(planner, tile, *contributor);
    }
}

void plan_reduce(struct plan *plan, const struct distribution *pending,
                 const struct distribution *wanted, int me) {
    *plan = (struct plan){0};
    struct planner planner = {.plan = plan, .pending = pending, .me = me};
    plan->target = choose_target(&planner, wanted);
    if (!distribution_repeats(&plan->target) && distributions_cross(&plan->target, pending)) {
        struct distribution joined = distribution_coalesce(&plan->target);
        distribution_release(&plan->target);
        plan->target = joined;
    }

    int_list tiles = {0};
    distribution_tiles(&plan->target, me, &tiles);
    VEC_EACH(tile, &tiles) {
        struct box box = distribution_tile(&plan->target, *tile);
        box = box_intersection(&box, &pending->bounds);
        if (!box_empty(&box)) VEC_PUSH(&plan->destinations, box);
    }
    distribution_tiles(pending, me, &tiles);
    VEC_EACH(total, &plan->destinations)
        tiles_over(pending, total, &tiles);
    index_list_normalise(&tiles);
    VEC_EACH(tile, &tiles)
        plan_tile(&planner, *tile);
    plan_finish(plan);

    VEC_FREE(&tiles);
    VEC_FREE(&planner.contributors);
    VEC_FREE(&planner.receivers);
    VEC_FREE(&planner.parts);
    VEC_FREE(&planner.boxes);
}
