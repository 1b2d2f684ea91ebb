/* Planning a read, a wanted tile at a time. A tile that several ranks want, and only its owners
 * hold, is a broadcast or an all_gather. All else goes straight from its owner. */
#include "regions/plan.h"

/* A tile gets memory ahead of what arrives for it, to save a copy, unless that is under this part
 * of it. The rest may never be used, as under a few sparse elements of a vast region. */
enum { TRIFLE = 1 << 12 };

struct reading {
    struct plan *plan;
    struct directory *directory;
    const struct distribution *distribution;
    int me;
    struct reading_room *room;
};

/* The tiles that this rank wants, or may have to serve. */
static void find_tiles(struct reading *reading, int_list *tiles) {
    const struct distribution *distribution = reading->distribution;
    if (!distribution->point_map) {
        VEC_PUSH(tiles, 0);
        return;
    }
    distribution_tiles(distribution, reading->me, tiles);
    directory_owned(reading->directory, &distribution->bounds, reading->me, &reading->room->boxes);
    VEC_EACH(owned, &reading->room->boxes)
        tiles_over(distribution, owned, tiles);
    index_list_normalise(tiles);
}

static tsr_collective collective_for(const struct reading *reading) {
    if (!distribution_disjoint(reading->distribution) || reading->room->readers.count < 2) return 0;
    if (reading->room->owners.count == 1) return TSR_BROADCAST;
    return ranks_within(&reading->room->owners, &reading->room->readers) ? TSR_ALL_GATHER : 0;
}

static void plan_reader(struct reading *reading, int tile, int reader) {
    distribution_unique_part(reading->distribution, tile, reader, &reading->room->boxes);
    VEC_EACH(box, &reading->room->boxes) {
        directory_sources(reading->directory, box, reader, &reading->room->sources);
        VEC_EACH(source, &reading->room->sources)
            plan_add_direct(reading->plan, &source->box, source->rank, reader, reading->me);
    }
}

static void plan_tile(struct reading *reading, int tile) {
    struct box box = distribution_tile(reading->distribution, tile);
    bool alone = directory_sources(reading->directory, &box, NO_RANK, &reading->room->sources);
    ranks_of_boxes(&reading->room->sources, &reading->room->owners);
    distribution_ranks(reading->distribution, tile, &reading->room->readers);

    tsr_collective kind = alone ? collective_for(reading) : 0;
    if (kind) {
        plan_add_collective(reading->plan, kind, &box, &reading->room->readers,
                            &reading->room->sources, reading->me);
        return;
    }
    bool serves = index_list_find(&reading->room->owners, reading->me) >= 0;
    size_t receives = reading->plan->receives.count;
    VEC_EACH(reader, &reading->room->readers) {
        if (serves || *reader == reading->me) plan_reader(reading, tile, *reader);
    }
    int64_t arriving = 0;
    for (; receives < reading->plan->receives.count; receives++)
        arriving += box_volume(&reading->plan->receives.at[receives].box);
    if (arriving > box_volume(&box) / TRIFLE) VEC_PUSH(&reading->plan->destinations, box);
}

/* Names a change from one disjoint tiling to another. */
static tsr_collective pattern_of(const struct directory *directory, const struct distribution *to) {
    if (!directory->layers.count || !distribution_disjoint(to) || distribution_repeats(to))
        return 0;
    const struct layer *top = &directory->layers.at[directory->layers.count - 1];
    const struct distribution *from = &top->distribution;
    if (top->kind != LAYER_WRITTEN || !box_contains(&from->bounds, &to->bounds)) return 0;
    if (distribution_tile_count(from) == 1)
        return distribution_tile_count(to) > 1 ? TSR_SCATTER : 0;
    if (distribution_tile_count(to) == 1)
        return box_contains(&to->bounds, &from->bounds) ? TSR_GATHER : 0;

    /* Listed tiles, as of a projection, have no count along each dimension. */
    if (from->point_map->tiling.box_tree || to->point_map->tiling.box_tree) return 0;
    bool finer = false;
    bool coarser = false;
    EACH_DIM(d) {
        finer |= to->point_map->tiling.count[d] > from->point_map->tiling.count[d];
        coarser |= to->point_map->tiling.count[d] < from->point_map->tiling.count[d];
    }
    if (finer && coarser) return TSR_ALL_TO_ALL;
    return finer ? TSR_SCATTER : coarser ? TSR_GATHER : 0; /* in several groups at once */
}

void plan_read(struct plan *plan, struct directory *directory,
               const struct distribution *distribution, int me) {
    struct reading reading = {plan, directory, distribution, me, &directory->room};
    int_list *tiles = &directory->room.tiles;
    tiles->count = 0;
    plan_empty(plan);
    find_tiles(&reading, tiles);
    VEC_EACH(tile, tiles)
        plan_tile(&reading, *tile);
    plan_finish(plan);
    if (plan->sends.count || plan->receives.count)
        plan->pattern = pattern_of(directory, distribution);
}
