/* A home for a field: one rank for each element, which has it already. Sparse pieces are gathered
 * from there, and scattered back. */
#include "regions/directory.h"

const struct spread *holders_last_home(const struct holders *holders, const struct box *bounds) {
    for (size_t i = holders->layers.count; i-- > 0;) {
        const struct spread *spread = &holders->layers.at[i].spread;
        if (holders->layers.at[i].kind != LAYER_WRITTEN) continue;
        bool will_do = spread_disjoint(spread) && spread_complete(spread) &&
                       box_contains(&spread->bounds, bounds);
        return will_do ? spread : NULL;
    }
    return NULL;
}

static struct spread spread_of_legs(const leg_list *legs, int rank_count) {
    struct box *boxes = NEW_ARRAY(struct box, legs->count);
    int *ranks = NEW_ARRAY(int, legs->count);
    for (size_t i = 0; i < legs->count; i++) {
        boxes[i] = legs->at[i].box;
        ranks[i] = legs->at[i].rank;
    }
    return spread_of_boxes(boxes, ranks, legs->count, rank_count);
}

/* What has an owner stays with it. What every rank holds goes in even blocks. */
struct spread holders_make_home(struct holders *holders, int rank_count) {
    leg_list legs = {0};
    holders_sources(holders, &holders->bounds, NO_RANK, &legs);
    struct box nothing = box_emptied(&holders->bounds);
    struct spread owned =
        legs.count ? spread_of_legs(&legs, rank_count) : spread_of_box(&nothing, 0, rank_count);

    struct tiling even = tiling_even(&holders->bounds, rank_count);
    box_list rest = {0};
    for (struct tile_walk walk = tiling_walk(&even, &even.bounds); tile_walk_next(&walk);) {
        rest.count = 0;
        spread_subtract(&owned, &walk.box, EVERY_RANK, MAX_POINTS, &rest);
        VEC_EACH(box, &rest)
            VEC_PUSH(&legs, (struct leg){*box, walk.tile});
    }
    struct spread home = spread_of_legs(&legs, rank_count);
    spread_release(&owned);
    VEC_FREE(&rest);
    VEC_FREE(&legs);
    return home;
}

struct spread home_joined(const struct spread *home) {
    leg_list legs = {0};
    for (struct tile_walk walk = spread_walk(home, &home->bounds); tile_walk_next(&walk);) {
        VEC_PUSH(&legs, (struct leg){walk.box, spread_owner(home, walk.tile)});
        /* Tiles mostly come in row-major order, so this joins them into rows, and the rows
         * in turn. */
        for (; legs.count > 1; legs.count--) {
            struct leg *last = &legs.at[legs.count - 1];
            if (last[-1].rank != last->rank || !box_absorb(&last[-1].box, &last->box)) break;
        }
    }
    struct spread joined = spread_of_legs(&legs, home->rank_count);
    VEC_FREE(&legs);
    return joined;
}
