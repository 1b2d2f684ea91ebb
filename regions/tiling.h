/* The geometry of a partition, as numbered boxes. Either a box is cut into a grid of tiles, all by
 * arithmetic, or they are listed. A tiling is a value, which shares its box tree. */
#pragma once

#include "regions/box_tree.h"

struct tiling {
    struct digest key;
    struct box bounds;
    int tile_count;
    bool disjoint;
    bool complete; /* the tiles are sure to cover the bounds */
    struct box_tree *box_tree;

    int64_t halo[TSR_MAX_DIMS];  /* 0 wherever it would change nothing */
    int64_t count[TSR_MAX_DIMS]; /* tiles along each dimension; they are numbered row-major */
    enum wrapping {
        WRAP_NONE,  /* halos are clipped at the bounds */
        WRAP_HULLS, /* they wrap round, and a tile is the least box around a block and its halo */
        WRAP_PARTS  /* they wrap round, and each block has a tile for each of its possible parts */
    } wrapping;
    /* Each dimension is cut into blocks, and those again, by the cuts that name it, in order. */
    int cut_count;
    struct cut {
        int dim, blocks;
        int64_t size; /* of all blocks but the last; 0 for even ones */
    } cuts[TSR_MAX_AXES];
};

/* The product of the cuts is at most MAX_POINTS. `halo` may be NULL. */
struct tiling tiling_make(const struct box *bounds, const struct cut *cuts, int cut_count,
                          const int64_t *halo);
/* Even blocks along the first dimension that is long enough. */
struct tiling tiling_even(const struct box *bounds, int count);
struct tiling tiling_without_halo(const struct tiling *tiling);

/* Periodic halos, no wider than the bounds, on the blocks of a tiling that has none. The tiles of
 * WRAP_PARTS may be at most MAX_POINTS. */
struct tiling tiling_wrapped(const struct tiling *blocks, const int64_t halo[TSR_MAX_DIMS],
                             enum wrapping wrapping);
struct box tiling_wide_block(const struct tiling *tiling, int block); /* it may pass the bounds */

/* A block and its halo lie in the bounds, or in the copies of them on either side along each
 * dimension that has a halo. The first function counts those copies, with the bounds themselves,
 * and the second returns one of them. */
int tiling_part_count(const struct tiling *wrapped);
struct box tiling_part_bounds(const struct tiling *wrapped, int part);

struct tiling tiling_of_boxes(struct box *boxes, int count); /* takes over the array; count > 0 */
struct tiling tiling_retain(const struct tiling *tiling);
void tiling_release(struct tiling *tiling);

struct box tiling_tile(const struct tiling *tiling, int tile);

/* Visits the tiles that overlap a box:
 *     for (struct tile_walk walk = tiling_walk(tiling, &box); tile_walk_next(&walk);) */
struct tile_walk {
    const struct tiling *tiling; /* NULL if `box` is the only tile */
    struct box query;
    struct box range; /* of tile coordinates */
    int64_t next, end;
    int image; /* for WRAP_PARTS: the part that the range is for */
    int tile;
    struct box box;  /* the tile */
    struct box part; /* its overlap with the query */
};

struct tile_walk tiling_walk(const struct tiling *tiling, const struct box *query);
struct tile_walk tile_walk_of_one(const struct box *tile, const struct box *query);
bool tile_walk_next(struct tile_walk *walk);
