/* Lookups from ranks to tiles and back. */
#include "regions/spread.h"

struct spread spread_of_box(const struct box *box, int rank, int rank_count) {
    struct digest key = digest_bytes(DIGEST_EMPTY, box, sizeof *box);
    return spread_moved(&(struct spread){key, *box, NULL, 0, rank_count}, rank);
}

static struct spread make(const struct tiling *tiling, struct placement *placement,
                          const int64_t stride[TSR_MAX_AXES], const char *repeat_axes,
                          bool owners_only) {
    struct deal *deal = NEW(struct deal);
    deal->references = 1;
    deal->tiling = *tiling;
    deal->placement = placement_retain(placement);
    deal->repeat_axes = memory_string(repeat_axes);
    for (int a = 0; a < placement->grid.count; a++)
        deal->stride[a] = placement->grid.at[a] > 1 ? stride[a] : 0;
    deal->repeats = placement->point_count / tiling->tile_count;
    deal->owners_only = owners_only && deal->repeats > 1;
    if (owners_only) deal->repeats = 1;

    struct digest key = digest_add(digest_join(tiling->key, placement->key), deal->owners_only);
    key = digest_bytes(key, deal->stride, sizeof deal->stride);
    return (struct spread){key, tiling->bounds, deal, 0, placement->rank_count};
}

struct spread spread_of_deal(const struct tiling *tiling, struct placement *placement,
                             const int64_t stride[TSR_MAX_AXES], const char *repeat_axes) {
    return make(tiling, placement, stride, repeat_axes, false);
}

struct spread spread_core(const struct spread *spread, bool owners_only) {
    if (spread_disjoint(spread) && !(owners_only && spread_repeats(spread)))
        return spread_retain(spread);
    const struct deal *deal = spread->deal;
    if (!deal) return spread_of_box(&spread->bounds, 0, spread->rank_count);

    const struct tiling *wide = &deal->tiling;
    struct tiling core = tiling_make(&wide->bounds, wide->cuts, wide->cut_count, NULL);
    return make(&core, deal->placement, deal->stride, deal->repeat_axes, owners_only);
}

struct spread spread_retain(const struct spread *spread) {
    if (spread->deal) spread->deal->references++;
    return *spread;
}

void spread_release(struct spread *spread) {
    struct deal *deal = spread->deal;
    spread->deal = NULL;
    if (!deal || --deal->references) return;
    placement_release(deal->placement);
    free(deal->repeat_axes);
    free(deal);
}

bool spread_disjoint(const struct spread *spread) {
    return !spread->deal || tiling_disjoint(&spread->deal->tiling);
}

bool spread_repeats(const struct spread *spread) {
    return spread->deal ? spread->deal->repeats > 1 : spread->rank == EVERY_RANK;
}

int spread_tile_count(const struct spread *spread) {
    return spread->deal ? spread->deal->tiling.tile_count : 1;
}

int spread_tile_of_point(const struct spread *spread, int point) {
    const struct deal *deal = spread->deal;
    return deal ? (int)grid_project(&deal->placement->grid, deal->stride, point) : 0;
}

struct box spread_tile(const struct spread *spread, int tile) {
    return spread->deal ? tiling_tile(&spread->deal->tiling, tile) : spread->bounds;
}

struct tile_walk spread_walk(const struct spread *spread, const struct box *query) {
    if (spread->deal) return tiling_walk(&spread->deal->tiling, query);
    return tile_walk_of_one(&spread->bounds, query);
}

int deal_point(const struct deal *deal, int tile, int repeat) {
    const tsr_coords *grid = &deal->placement->grid;
    int64_t point = 0;
    int64_t step = 1;
    int64_t rest = repeat;
    for (int a = grid->count - 1; a >= 0; a--) {
        point += step * ((deal->stride[a] ? tile / deal->stride[a] : rest) % grid->at[a]);
        if (!deal->stride[a]) rest /= grid->at[a];
        step *= grid->at[a];
    }
    return (int)point;
}

static int rank_of_repeat(const struct deal *deal, int tile, int repeat) {
    return placement_rank(deal->placement, deal_point(deal, tile, repeat));
}

int spread_owner(const struct spread *spread, int tile) {
    if (spread->deal) return rank_of_repeat(spread->deal, tile, 0);
    return spread->rank == EVERY_RANK ? 0 : spread->rank;
}

bool spread_holds(const struct spread *spread, int tile, int rank) {
    const struct deal *deal = spread->deal;
    if (!deal) return spread->rank == rank || spread->rank == EVERY_RANK;
    if (deal->repeats == 1) return rank_of_repeat(deal, tile, 0) == rank;

    /* Search whichever is shorter: the rank's points, or the tile's. */
    struct point_range range = placement_points(deal->placement, rank);
    if (range.end - range.first < deal->repeats) {
        for (int i = range.first; i < range.end; i++)
            if (spread_tile_of_point(spread, placement_point(deal->placement, i)) == tile)
                return true;
        return false;
    }
    for (int repeat = 0; repeat < deal->repeats; repeat++)
        if (rank_of_repeat(deal, tile, repeat) == rank) return true;
    return false;
}

void spread_ranks(const struct spread *spread, int tile, index_list *ranks) {
    ranks->count = 0;
    if (spread->deal) {
        for (int repeat = 0; repeat < spread->deal->repeats; repeat++)
            VEC_PUSH(ranks, rank_of_repeat(spread->deal, tile, repeat));
        index_list_normalise(ranks);
    } else if (spread->rank == EVERY_RANK) {
        for (int rank = 0; rank < spread->rank_count; rank++)
            VEC_PUSH(ranks, rank);
    } else {
        VEC_PUSH(ranks, spread->rank);
    }
}

void spread_tiles(const struct spread *spread, int rank, index_list *tiles) {
    const struct deal *deal = spread->deal;
    tiles->count = 0;
    if (!deal) {
        if (spread_holds(spread, 0, rank) && !box_empty(&spread->bounds)) VEC_PUSH(tiles, 0);
        return;
    }
    struct point_range range = placement_points(deal->placement, rank);
    for (int i = range.first; i < range.end; i++) {
        int tile = spread_tile_of_point(spread, placement_point(deal->placement, i));
        struct box box = spread_tile(spread, tile);
        if (box_empty(&box) || (deal->owners_only && spread_owner(spread, tile) != rank)) continue;
        VEC_PUSH(tiles, tile);
    }
    index_list_normalise(tiles);
}

void spread_share(const struct spread *spread, int tile, int rank, box_list *share) {
    struct box box = spread_tile(spread, tile);
    share->count = 0;
    VEC_PUSH(share, box);
    if (spread_disjoint(spread)) return;
    struct tile_walk walk = spread_walk(spread, &box);
    while (share->count && tile_walk_next(&walk) && walk.tile < tile)
        if (spread_holds(spread, walk.tile, rank)) box_list_subtract(share, &walk.box);
}
