/* Lookups from ranks to tiles and back. */
#include "regions/distribution.h"

bool distribution_disjoint(const struct distribution *distribution) {
    return !distribution->point_map || distribution->point_map->tiling.disjoint;
}

bool distribution_complete(const struct distribution *distribution) {
    return !distribution->point_map || distribution->point_map->tiling.complete;
}

bool distribution_repeats(const struct distribution *distribution) {
    return distribution->point_map ? distribution->point_map->repeats > 1
                                   : distribution->rank == EVERY_RANK;
}

int distribution_tile_count(const struct distribution *distribution) {
    return distribution->point_map ? distribution->point_map->tiling.tile_count : 1;
}

int distribution_tile_of_point(const struct distribution *distribution, int point) {
    const struct point_map *point_map = distribution->point_map;
    if (point_map && point_map->table) return point_map->table->tile_of[point];
    return point_map ? (int)grid_project(&point_map->placement->grid, point_map->stride, point) : 0;
}

struct box distribution_tile(const struct distribution *distribution, int tile) {
    return distribution->point_map ? tiling_tile(&distribution->point_map->tiling, tile)
                                   : distribution->bounds;
}

struct tile_walk distribution_walk(const struct distribution *distribution,
                                   const struct box *query) {
    if (distribution->point_map) return tiling_walk(&distribution->point_map->tiling, query);
    return tile_walk_of_one(&distribution->bounds, query);
}

int point_map_repeats(const struct point_map *point_map, int tile) {
    if (!point_map->table || point_map->owners_only) return point_map->repeats;
    return point_map->table->first[tile + 1] - point_map->table->first[tile];
}

int point_map_point(const struct point_map *point_map, int tile, int repeat) {
    if (point_map->table) return point_map->table->points[point_map->table->first[tile] + repeat];
    const tsr_coords *grid = &point_map->placement->grid;
    int64_t point = 0;
    int64_t step = 1;
    int64_t rest = repeat;
    for (int a = grid->count - 1; a >= 0; a--) {
        point += step * ((point_map->stride[a] ? tile / point_map->stride[a] : rest) % grid->at[a]);
        if (!point_map->stride[a]) rest /= grid->at[a];
        step *= grid->at[a];
    }
    return (int)point;
}

static int rank_of_repeat(const struct point_map *point_map, int tile, int repeat) {
    return placement_rank(point_map->placement, point_map_point(point_map, tile, repeat));
}

int distribution_owner(const struct distribution *distribution, int tile) {
    if (distribution->point_map) return rank_of_repeat(distribution->point_map, tile, 0);
    return distribution->rank == EVERY_RANK ? 0 : distribution->rank;
}

bool distribution_holds(const struct distribution *distribution, int tile, int rank) {
    const struct point_map *point_map = distribution->point_map;
    if (!point_map) return distribution->rank == rank || distribution->rank == EVERY_RANK;
    int repeats = point_map_repeats(point_map, tile);
    if (repeats == 1) return rank_of_repeat(point_map, tile, 0) == rank;

    /* Search whichever is shorter: the rank's points, or the tile's. */
    struct point_range range = placement_points(point_map->placement, rank);
    if (range.end - range.first < repeats) {
        for (int i = range.first; i < range.end; i++)
            if (distribution_tile_of_point(distribution,
                                           placement_point(point_map->placement, i)) == tile)
                return true;
        return false;
    }
    for (int repeat = 0; repeat < repeats; repeat++)
        if (rank_of_repeat(point_map, tile, repeat) == rank) return true;
    return false;
}

void distribution_ranks(const struct distribution *distribution, int tile, int_list *ranks) {
    ranks->count = 0;
    if (distribution->point_map) {
        for (int repeat = 0; repeat < point_map_repeats(distribution->point_map, tile); repeat++)
            VEC_PUSH(ranks, rank_of_repeat(distribution->point_map, tile, repeat));
        index_list_normalise(ranks);
    } else if (distribution->rank == EVERY_RANK) {
        for (int rank = 0; rank < distribution->rank_count; rank++)
            VEC_PUSH(ranks, rank);
    } else {
        VEC_PUSH(ranks, distribution->rank);
    }
}

void distribution_tiles(const struct distribution *distribution, int rank, int_list *tiles) {
    const struct point_map *point_map = distribution->point_map;
    tiles->count = 0;
    if (!point_map) {
        if (distribution_holds(distribution, 0, rank) && !box_empty(&distribution->bounds))
            VEC_PUSH(tiles, 0);
        return;
    }
    struct point_range range = placement_points(point_map->placement, rank);
    for (int i = range.first; i < range.end; i++) {
        int tile =
            distribution_tile_of_point(distribution, placement_point(point_map->placement, i));
        struct box box = distribution_tile(distribution, tile);
        if (box_empty(&box) ||
            (point_map->owners_only && distribution_owner(distribution, tile) != rank))
            continue;
        VEC_PUSH(tiles, tile);
    }
    index_list_normalise(tiles);
}

/* The dimension along which the holes are shortest for the box's size. A cut across it divides
 * them, where one across long holes would leave them all on both sides. */
static int dimension_to_halve(const struct box *box, const struct box *holes, size_t count) {
    int best = 0;
    double least = 0;
    EACH_DIM(d) {
        double share = 0;
        for (size_t h = 0; h < count; h++)
            share +=
                (double)(min64(holes[h].hi[d], box->hi[d]) - max64(holes[h].lo[d], box->lo[d]));
        share /= (double)(box->hi[d] - box->lo[d]);
        if (box->hi[d] - box->lo[d] < 2 || (least > 0 && share >= least)) continue;
        best = d;
        least = share;
    }
    return best;
}

/* Taking n holes out of a box one by one may cost n^2, so a box with many is first halved. */
void distribution_subtract(const struct distribution *distribution, const struct box *box, int rank,
                           int end, box_list *rest) {
    struct box holes[16];
    size_t count = 0;
    for (struct tile_walk walk = distribution_walk(distribution, box); tile_walk_next(&walk);) {
        if (walk.tile >= end ||
            (rank != EVERY_RANK && !distribution_holds(distribution, walk.tile, rank)))
            continue;
        if (box_contains(&walk.box, box)) return;
        if (count < COUNT_OF(holes)) {
            holes[count++] = walk.box;
            continue;
        }
        int dim = dimension_to_halve(box, holes, count);
        struct box lower = *box;
        struct box upper = *box;
        lower.hi[dim] = upper.lo[dim] = box->lo[dim] + (box->hi[dim] - box->lo[dim]) / 2;
        distribution_subtract(distribution, &lower, rank, end, rest);
        distribution_subtract(distribution, &upper, rank, end, rest);
        return;
    }
    size_t first = rest->count;
    VEC_PUSH(rest, *box);
    for (size_t h = 0; h < count; h++)
        box_list_subtract(rest, first, &holes[h]);
}

/* Counts the tiles that lie across a box, up to CROSSING_FROM, and keeps the last of them. */
static int count_crossing(const struct distribution *distribution, const struct box *box,
                          struct box *last) {
    int count = 0;
    for (struct tile_walk walk = distribution_walk(distribution, box);
         count < CROSSING_FROM && tile_walk_next(&walk);) {
        if (!box_lies_across(&walk.box, box)) continue;
        *last = walk.box;
        count++;
    }
    return count;
}

/* Of a periodic block's parts, it is the largest, since most are empty. */
static struct box middle_tile(const struct distribution *distribution) {
    const struct tiling *tiling = &distribution->point_map->tiling;
    int parts = tiling->wrapping == WRAP_PARTS ? tiling_part_count(tiling) : 1;
    int first = tiling->tile_count / parts / 2 * parts;
    struct box largest = distribution_tile(distribution, first);
    for (int part = 1; part < parts; part++) {
        struct box box = distribution_tile(distribution, first + part);
        if (box_volume(&box) > box_volume(&largest)) largest = box;
    }
    return largest;
}

bool distributions_cross(const struct distribution *a, const struct distribution *b) {
    if (distribution_tile_count(a) < CROSSING_FROM || distribution_tile_count(b) < CROSSING_FROM)
        return false;
    struct box sample = middle_tile(a);
    struct box other;
    return count_crossing(b, &sample, &other) == CROSSING_FROM &&
           count_crossing(a, &other, &sample) == CROSSING_FROM;
}

void distribution_unique_part(const struct distribution *distribution, int tile, int rank,
                              box_list *boxes) {
    struct box box = distribution_tile(distribution, tile);
    boxes->count = 0;
    if (distribution_disjoint(distribution))
        VEC_PUSH(boxes, box);
    else
        distribution_subtract(distribution, &box, rank, tile, boxes);
}
