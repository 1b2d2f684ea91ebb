/* A home for a field: one rank for each element, which has it already. Sparse pieces are gathered
 * from there, and scattered back. */
#include "regions/directory.h"

const struct distribution *directory_last_home(const struct directory *directory,
                                               const struct box *bounds) {
    for (size_t i = directory->layers.count; i-- > 0;) {
        const struct distribution *distribution = &directory->layers.at[i].distribution;
        if (directory->layers.at[i].kind != LAYER_WRITTEN) continue;
        bool will_do = distribution_disjoint(distribution) && distribution_complete(distribution) &&
                       box_contains(&distribution->bounds, bounds);
        return will_do ? distribution : NULL;
    }
    return NULL;
}

static struct distribution distribution_of_legs(const leg_list *legs, int rank_count) {
    struct box *boxes = NEW_ARRAY(struct box, legs->count);
    int *ranks = NEW_ARRAY(int, legs->count);
    for (size_t i = 0; i < legs->count; i++) {
        boxes[i] = legs->at[i].box;
        ranks[i] = legs->at[i].rank;
    }
    return distribution_of_boxes(boxes, ranks, legs->count, rank_count);
}

/* What has an owner stays with it. What every rank holds goes in even blocks. */
struct distribution directory_make_home(struct directory *directory, int rank_count) {
    leg_list legs = {0};
    directory_sources(directory, &directory->bounds, NO_RANK, &legs);
    struct box nothing = box_emptied(&directory->bounds);
    struct distribution owned = legs.count ? distribution_of_legs(&legs, rank_count)
                                           : distribution_of_box(&nothing, 0, rank_count);

    struct tiling even = tiling_even(&directory->bounds, rank_count);
    box_list rest = {0};
    for (struct tile_walk walk = tiling_walk(&even, &even.bounds); tile_walk_next(&walk);) {
        rest.count = 0;
        distribution_subtract(&owned, &walk.box, EVERY_RANK, MAX_POINTS, &rest);
        VEC_EACH(box, &rest)
            VEC_PUSH(&legs, (struct leg){*box, walk.tile});
    }
    struct distribution home = distribution_of_legs(&legs, rank_count);
    distribution_release(&owned);
    VEC_FREE(&rest);
    VEC_FREE(&legs);
    return home;
}

struct distribution home_joined(const struct distribution *home) {
    leg_list legs = {0};
    for (struct tile_walk walk = distribution_walk(home, &home->bounds); tile_walk_next(&walk);) {
        VEC_PUSH(&legs, (struct leg){walk.box, distribution_owner(home, walk.tile)});
        /* Tiles mostly come in row-major order, so this joins them into rows, and the rows
         * in turn. */
        for (; legs.count > 1; legs.count--) {
            struct leg *last = &legs.at[legs.count - 1];
            if (last[-1].rank != last->rank || !box_absorb(&last[-1].box, &last->box)) break;
        }
    }
    struct distribution joined = distribution_of_legs(&legs, home->rank_count);
    VEC_FREE(&legs);
    return joined;
}
