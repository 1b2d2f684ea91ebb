/* Planning the end of a reduction, a contributed tile at a time. If its contributors all want all
 * of it, that is an all_reduce; if they want a part each, a reduce_scatter; if one rank wants it, a
 * reduce. Otherwise each contribution goes straight to the rank that wants it. */
#include "regions/plan.h"

struct reducing {
    struct plan *plan;
    const struct distribution *pending;
    int me;
    int_list givers, takers; /* of the tile in hand */
    rank_box_list parts;
    box_list boxes;
};

/* Whether every tile is wanted by exactly the ranks that contributed to it. */
static bool is_all_reduce(struct reducing *reducing, const struct distribution *wanted) {
    const struct distribution *pending = reducing->pending;
    if (!distribution_disjoint(pending)) return false;
    if (digest_equal(pending->key, wanted->key)) return true;

    for (struct tile_walk given = distribution_walk(pending, &pending->bounds);
         tile_walk_next(&given);) {
        distribution_ranks(pending, given.tile, &reducing->givers);
        for (struct tile_walk taken = distribution_walk(wanted, &given.box);
             tile_walk_next(&taken);) {
            distribution_ranks(wanted, taken.tile, &reducing->takers);
            if (reducing->takers.count != reducing->givers.count ||
                !ranks_within(&reducing->takers, &reducing->givers))
                return false;
        }
    }
    return true;
}

/* The target's tiles are disjoint, cover the contributions, and repeat only for an all_reduce. */
static struct distribution choose_target(struct reducing *reducing,
                                         const struct distribution *wanted) {
    const struct distribution *pending = reducing->pending;
    if (wanted && distribution_complete(wanted) &&
        box_contains(&wanted->bounds, &pending->bounds)) {
        struct distribution core = distribution_core(wanted);
        if (!distribution_repeats(&core) || is_all_reduce(reducing, &core)) return core;
        distribution_release(&core);
        if (distribution_tile_count(wanted) > distribution_tile_count(pending)) pending = wanted;
    }
    struct distribution core = distribution_core(pending);
    struct distribution owners = distribution_owners(&core);
    distribution_release(&core);
    return owners;
}

static tsr_collective collective_for(const struct reducing *reducing) {
    if (!distribution_disjoint(reducing->pending) || reducing->givers.count < 2) return 0;
    if (distribution_repeats(&reducing->plan->target)) return TSR_ALL_REDUCE;
    if (reducing->takers.count == 1) return TSR_REDUCE_TO_ONE;
    return ranks_within(&reducing->takers, &reducing->givers) ? TSR_REDUCE_SCATTER : 0;
}

static void plan_giver(struct reducing *reducing, int tile, int giver) {
    distribution_unique_part(reducing->pending, tile, giver, &reducing->boxes);
    VEC_EACH(box, &reducing->boxes) {
        VEC_EACH(part, &reducing->parts) {
            struct box both = box_intersection(box, &part->box);
            plan_add_direct(reducing->plan, &both, giver, part->rank, reducing->me);
        }
    }
}

static void plan_tile(struct reducing *reducing, int tile) {
    const struct distribution *target = &reducing->plan->target;
    struct box box = distribution_tile(reducing->pending, tile);
    reducing->parts.count = 0;
    for (struct tile_walk walk = distribution_walk(target, &box); tile_walk_next(&walk);)
        VEC_PUSH(&reducing->parts,
                 (struct rank_box){walk.part, distribution_owner(target, walk.tile)});
    ranks_of_boxes(&reducing->parts, &reducing->takers);
    distribution_ranks(reducing->pending, tile, &reducing->givers);

    tsr_collective kind = collective_for(reducing);
    if (kind) {
        plan_add_collective(reducing->plan, kind, &box, &reducing->givers, &reducing->parts,
                            reducing->me);
        return;
    }
    bool takes = index_list_find(&reducing->takers, reducing->me) >= 0;
    VEC_EACH(giver, &reducing->givers) {
        if (takes || *giver == reducing->me) plan_giver(reducing, tile, *giver);
    }
}

void plan_reduce(struct plan *plan, const struct distribution *pending,
                 const struct distribution *wanted, int me) {
    *plan = (struct plan){0};
    struct reducing reducing = {.plan = plan, .pending = pending, .me = me};
    plan->target = choose_target(&reducing, wanted);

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
        plan_tile(&reducing, *tile);
    plan_finish(plan);

    VEC_FREE(&tiles);
    VEC_FREE(&reducing.givers);
    VEC_FREE(&reducing.takers);
    VEC_FREE(&reducing.parts);
    VEC_FREE(&reducing.boxes);
}
