/* Planning the end of a reduction, a contributed tile at a time. If its contributors all want all
 * of it, that is an all_reduce; if they want a part each, a reduce_scatter; if one rank wants it, a
 * reduce. Otherwise each contribution goes straight to the rank that wants it. */
#include "regions/plan.h"

struct reducing {
    struct plan *plan;
    const struct spread *pending;
    int me;
    index_list givers, takers; /* of the tile in hand */
    leg_list parts;
    box_list share;
};

/* Whether every tile is wanted by exactly the ranks that contributed to it. */
static bool is_all_reduce(struct reducing *reducing, const struct spread *wanted) {
    const struct spread *pending = reducing->pending;
    if (!spread_disjoint(pending)) return false;
    if (digest_equal(pending->key, wanted->key)) return true;

    for (struct tile_walk given = spread_walk(pending, &pending->bounds); tile_walk_next(&given);) {
        spread_ranks(pending, given.tile, &reducing->givers);
        for (struct tile_walk taken = spread_walk(wanted, &given.box); tile_walk_next(&taken);) {
            spread_ranks(wanted, taken.tile, &reducing->takers);
            if (reducing->takers.count != reducing->givers.count ||
                !ranks_within(&reducing->takers, &reducing->givers))
                return false;
        }
    }
    return true;
}

/* The target's tiles are disjoint, cover the contributions, and repeat only for an all_reduce. */
static struct spread choose_target(struct reducing *reducing, const struct spread *wanted) {
    const struct spread *pending = reducing->pending;
    if (wanted && spread_complete(wanted) && box_contains(&wanted->bounds, &pending->bounds)) {
        struct spread core = spread_core(wanted);
        if (!spread_repeats(&core) || is_all_reduce(reducing, &core)) return core;
        spread_release(&core);
        if (spread_tile_count(wanted) > spread_tile_count(pending)) pending = wanted;
    }
    struct spread core = spread_core(pending);
    struct spread owners = spread_owners(&core);
    spread_release(&core);
    return owners;
}

static tsr_collective collective_for(const struct reducing *reducing) {
    if (!spread_disjoint(reducing->pending) || reducing->givers.count < 2) return 0;
    if (spread_repeats(&reducing->plan->target)) return TSR_ALL_REDUCE;
    if (reducing->takers.count == 1) return TSR_REDUCE_TO_ONE;
    return ranks_within(&reducing->takers, &reducing->givers) ? TSR_REDUCE_SCATTER : 0;
}

static void plan_giver(struct reducing *reducing, int tile, int giver) {
    spread_share(reducing->pending, tile, giver, &reducing->share);
    VEC_EACH(box, &reducing->share) {
        VEC_EACH(part, &reducing->parts) {
            struct box both = box_intersection(box, &part->box);
            plan_add_leg(reducing->plan, &both, giver, part->rank, reducing->me);
        }
    }
}

static void plan_tile(struct reducing *reducing, int tile) {
    const struct spread *target = &reducing->plan->target;
    struct box box = spread_tile(reducing->pending, tile);
    reducing->parts.count = 0;
    for (struct tile_walk walk = spread_walk(target, &box); tile_walk_next(&walk);)
        VEC_PUSH(&reducing->parts, (struct leg){walk.part, spread_owner(target, walk.tile)});
    legs_ranks(&reducing->parts, &reducing->takers);
    spread_ranks(reducing->pending, tile, &reducing->givers);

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

void plan_reduce(struct plan *plan, const struct spread *pending, const struct spread *wanted,
                 int me) {
    *plan = (struct plan){0};
    struct reducing reducing = {.plan = plan, .pending = pending, .me = me};
    plan->target = choose_target(&reducing, wanted);

    index_list tiles = {0};
    spread_tiles(&plan->target, me, &tiles);
    VEC_EACH(tile, &tiles) {
        struct box box = spread_tile(&plan->target, *tile);
        box = box_intersection(&box, &pending->bounds);
        if (!box_empty(&box)) VEC_PUSH(&plan->landings, box);
    }
    spread_tiles(pending, me, &tiles);
    VEC_EACH(total, &plan->landings)
        tiles_over(pending, total, &tiles);
    index_list_normalise(&tiles);
    VEC_EACH(tile, &tiles)
        plan_tile(&reducing, *tile);
    plan_finish(plan);

    VEC_FREE(&tiles);
    VEC_FREE(&reducing.givers);
    VEC_FREE(&reducing.takers);
    VEC_FREE(&reducing.parts);
    VEC_FREE(&reducing.share);
}
