/* An owner map gives each element of a field one rank that already holds it. Sparse pieces are
 * gathered from those ranks, and scattered back to them. */
#include "regions/directory.h"

const struct distribution *directory_last_owner_map(const struct directory *directory,
                                                    const struct box *bounds) {
    for (size_t i = directory->layers.count; i-- > 0;) {
        const struct distribution *distribution = &directory->layers.at[i].distribution;
        if (directory->layers.at[i].kind != LAYER_WRITTEN) continue;
        bool qualifies = distribution_disjoint(distribution) &&
                         distribution_complete(distribution) &&
                         box_contains(&distribution->bounds, bounds);
        return qualifies ? distribution : NULL;
    }
    return NULL;
}

static struct distribution distribution_of_rank_boxes(const rank_box_list *parts, int rank_count) {
    struct box *boxes = NEW_ARRAY(struct box, parts->count);
    int *ranks = NEW_ARRAY(int, parts->count);
    for (size_t i = 0; i < parts->count; i++) {
        boxes[i] = parts->at[i].box;
        ranks[i] = parts->at[i].rank;
    }
    return distribution_of_boxes(boxes, ranks, parts->count, rank_count);
}

/* Elements that have an owner keep it. Those that every rank holds are divided in even blocks. */
struct distribution directory_make_owner_map(struct directory *directory, int rank_count) {
    rank_box_list parts = {0};
    directory_sources(directory, &directory->bounds, NO_RANK, &parts);
    struct box nothing = box_emptied(&directory->bounds);
    struct distribution owned = parts.count ? distribution_of_rank_boxes(&parts, rank_count)
                                            : distribution_of_box(&nothing, 0, rank_count);

    struct tiling even = tiling_even(&directory->bounds, rank_count);
    box_list rest = {0};
    for (struct tile_walk walk = tiling_walk(&even, &even.bounds); tile_walk_next(&walk);) {
        rest.count = 0;
        distribution_subtract(&owned, &walk.box, EVERY_RANK, MAX_POINTS, &rest);
        VEC_EACH(box, &rest)
            VEC_PUSH(&parts, (struct rank_box){*box, walk.tile});
    }
    struct distribution owner_map = distribution_of_rank_boxes(&parts, rank_count);
    distribution_release(&owned);
    VEC_FREE(&rest);
    VEC_FREE(&parts);
    return owner_map;
}

struct distribution distribution_coalesce(const struct distribution *distribution) {
    rank_box_list parts = {0};
    for (struct tile_walk walk = distribution_walk(distribution, &distribution->bounds);
         tile_walk_next(&walk);) {
        VEC_PUSH(&parts, (struct rank_box){walk.box, distribution_owner(distribution, walk.tile)});
        /* Tiles mostly come in row-major order, so this joins them into rows, and the rows
         * in turn. */
        for (; parts.count > 1; parts.count--) {
            struct rank_box *last = &parts.at[parts.count - 1];
            if (last[-1].rank != last->rank || !box_absorb(&last[-1].box, &last->box)) break;
        }
    }
    struct distribution joined = distribution_of_rank_boxes(&parts, distribution->rank_count);
    VEC_FREE(&parts);
    return joined;
}
