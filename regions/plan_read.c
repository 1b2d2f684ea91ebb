/* Planning a read, a wanted tile at a time. A tile that several ranks want, and only its owners
 * hold, is a broadcast or an all_gather. All else goes straight from its owner. */
#include "regions/plan.h"

/* A tile gets memory ahead of what arrives for it, to save a copy, unless that is under this part
 * of it. The rest may never be used, as under a few sparse elements of a vast region. */
enum { TRIFLE = 1 << 12 };

struct reading {
    struct plan *plan;
    struct holders *holders;
    const struct spread *spread;
    int me;
    struct reading_room *room;
};

/* The tiles that this rank wants, or may have to serve. */
static void find_tiles(struct reading *reading, index_list *tiles) {
    const struct spread *spread = reading->spread;
    if (!spread->deal) {
        VEC_PUSH(tiles, 0);
        return;
    }
    spread_tiles(spread, reading->me, tiles);
    holders_owned(reading->holders, &spread->bounds, reading->me, &reading->room->share);
    VEC_EACH(owned, &reading->room->share)
        tiles_over(spread, owned, tiles);
    index_list_normalise(tiles);
}

static tsr_collective collective_for(const struct reading *reading) {
    if (!spread_disjoint(reading->spread) || reading->room->readers.count < 2) return 0;
    if (reading->room->owners.count == 1) return TSR_BROADCAST;
    return ranks_within(&reading->room->owners, &reading->room->readers) ? TSR_ALL_GATHER : 0;
}

static void plan_reader(struct reading *reading, int tile, int reader) {
    spread_share(reading->spread, tile, reader, &reading->room->share);
    VEC_EACH(box, &reading->room->share) {
        holders_sources(reading->holders, box, reader, &reading->room->sources);
        VEC_EACH(source, &reading->room->sources)
            plan_add_leg(reading->plan, &source->box, source->rank, reader, reading->me);
    }
}

static void plan_tile(struct reading *reading, int tile) {
    struct box box = spread_tile(reading->spread, tile);
    bool alone = holders_sources(reading->holders, &box, NO_RANK, &reading->room->sources);
    legs_ranks(&reading->room->sources, &reading->room->owners);
    spread_ranks(reading->spread, tile, &reading->room->readers);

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
    if (arriving > box_volume(&box) / TRIFLE) VEC_PUSH(&reading->plan->landings, box);
}

/* Names a change from one disjoint tiling to another. */
static tsr_collective pattern_of(const struct holders *holders, const struct spread *to) {
    if (!holders->layers.count || !spread_disjoint(to) || spread_repeats(to)) return 0;
    const struct layer *top = &holders->layers.at[holders->layers.count - 1];
    const struct spread *from = &top->spread;
    if (top->kind != LAYER_WRITTEN || !box_contains(&from->bounds, &to->bounds)) return 0;
    if (spread_tile_count(from) == 1) return spread_tile_count(to) > 1 ? TSR_SCATTER : 0;
    if (spread_tile_count(to) == 1)
        return box_contains(&to->bounds, &from->bounds) ? TSR_GATHER : 0;

    /* Listed tiles, as of a projection, have no count along each dimension. */
    if (from->deal->tiling.listing || to->deal->tiling.listing) return 0;
    bool finer = false;
    bool coarser = false;
    EACH_DIM(d) {
        finer |= to->deal->tiling.count[d] > from->deal->tiling.count[d];
        coarser |= to->deal->tiling.count[d] < from->deal->tiling.count[d];
    }
    if (finer && coarser) return TSR_ALL_TO_ALL;
    return finer ? TSR_SCATTER : coarser ? TSR_GATHER : 0; /* in several groups at once */
}

void plan_read(struct plan *plan, struct holders *holders, const struct spread *spread, int me) {
    struct reading reading = {plan, holders, spread, me, &holders->room};
    index_list *tiles = &holders->room.tiles;
    tiles->count = 0;
    plan_empty(plan);
    find_tiles(&reading, tiles);
    VEC_EACH(tile, tiles)
        plan_tile(&reading, *tile);
    plan_finish(plan);
    if (plan->sends.count || plan->receives.count) plan->pattern = pattern_of(holders, spread);
}
