/* Lookups from ranks to tiles and back. */
#include "regions/distribution.h"

bool spread_disjoint(const struct spread *spread) {
    return !spread->deal || spread->deal->tiling.disjoint;
}

bool spread_complete(const struct spread *spread) {
    return !spread->deal || spread->deal->tiling.complete;
}

bool spread_repeats(const struct spread *spread) {
    return spread->deal ? spread->deal->repeats > 1 : spread->rank == EVERY_RANK;
}

int spread_tile_count(const struct spread *spread) {
    return spread->deal ? spread->deal->tiling.tile_count : 1;
}

int spread_tile_of_point(const struct spread *spread, int point) {
    const struct deal *deal = spread->deal;
    if (deal && deal->table) return deal->table->tile_of[point];
    return deal ? (int)grid_project(&deal->placement->grid, deal->stride, point) : 0;
}

struct box spread_tile(const struct spread *spread, int tile) {
    return spread->deal ? tiling_tile(&spread->deal->tiling, tile) : spread->bounds;
}

struct tile_walk spread_walk(const struct spread *spread, const struct box *query) {
    if (spread->deal) return tiling_walk(&spread->deal->tiling, query);
    return tile_walk_of_one(&spread->bounds, query);
}

int deal_repeats(const struct deal *deal, int tile) {
    if (!deal->table || deal->owners_only) return deal->repeats;
    return deal->table->first[tile + 1] - deal->table->first[tile];
}

int deal_point(const struct deal *deal, int tile, int repeat) {
    if (deal->table) return deal->table->points[deal->table->first[tile] + repeat];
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
    int repeats = deal_repeats(deal, tile);
    if (repeats == 1) return rank_of_repeat(deal, tile, 0) == rank;

    /* Search whichever is shorter: the rank's points, or the tile's. */
    struct point_range range = placement_points(deal->placement, rank);
    if (range.end - range.first < repeats) {
        for (int i = range.first; i < range.end; i++)
            if (spread_tile_of_point(spread, placement_point(deal->placement, i)) == tile)
                return true;
        return false;
    }
    for (int repeat = 0; repeat < repeats; repeat++)
        if (rank_of_repeat(deal, tile, repeat) == rank) return true;
    return false;
}

void spread_ranks(const struct spread *spread, int tile, index_list *ranks) {
    ranks->count = 0;
    if (spread->deal) {
        for (int repeat = 0; repeat < deal_repeats(spread->deal, tile); repeat++)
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

/* Taking n holes out of a box one by one may cost n^2, so a box with many is first halved. */
void spread_subtract(const struct spread *spread, const struct box *box, int rank, int end,
                     box_list *rest) {
    struct box holes[16];
    size_t count = 0;
    for (struct tile_walk walk = spread_walk(spread, box); tile_walk_next(&walk);) {
        if (walk.tile >= end || (rank != EVERY_RANK && !spread_holds(spread, walk.tile, rank)))
            continue;
        if (box_contains(&walk.box, box)) return;
        if (count < COUNT_OF(holes)) {
            holes[count++] = walk.box;
            continue;
        }
        int dim = 0;
        EACH_DIM(d)
            if (box->hi[d] - box->lo[d] > box->hi[dim] - box->lo[dim]) dim = d;
        struct box lower = *box;
        struct box upper = *box;
        lower.hi[dim] = upper.lo[dim] = box->lo[dim] + (box->hi[dim] - box->lo[dim]) / 2;
        spread_subtract(spread, &lower, rank, end, rest);
        spread_subtract(spread, &upper, rank, end, rest);
        return;
    }
    size_t first = rest->count;
    VEC_PUSH(rest, *box);
    for (size_t h = 0; h < count; h++)
        box_list_subtract(rest, first, &holes[h]);
}

void spread_share(const struct spread *spread, int tile, int rank, box_list *share) {
    struct box box = spread_tile(spread, tile);
    share->count = 0;
    if (spread_disjoint(spread))
        VEC_PUSH(share, box);
    else
        spread_subtract(spread, &box, rank, tile, share);
}
