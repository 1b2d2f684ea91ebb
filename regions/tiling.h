/* The geometry of a partition, as numbered boxes that are called tiles.
 *
 * Each tile is a block, which a halo may widen. A regular tiling cuts a box into a grid of blocks,
 * all by arithmetic, so its cost does not depend on their number. A listed tiling has its blocks in
 * a box tree. A tiling is a value, which shares that tree by counting references.
 *
 * For example, [0:8] in two blocks is [0:4] and [4:8]. With a halo of 1, the wide blocks are [-1:5]
 * and [3:9]. A clipped tiling has the tiles [0:5] and [3:8]. A periodic one wraps the first wide
 * block into the parts [7:8] and [0:5], whose hull is [0:8]. */
#pragma once

#include "regions/box_tree.h"

struct tiling {
    struct digest key;
    struct box bounds; /* halos are clipped to these, or wrap round them */
    int tile_count;
    bool disjoint;
    bool complete;             /* the tiles are sure to cover the bounds */
    struct box_tree *box_tree; /* NULL if it is regular */

    int64_t halo[TSR_MAX_DIMS];
    enum wrapping {
        WRAP_NONE,  /* halos are clipped at the bounds */
        WRAP_HULLS, /* they wrap round, and a tile is the least box around a wide block's parts */
        WRAP_PARTS  /* they wrap round, and each block has a tile for each of its possible parts */
    } wrapping;

    /* The rest is for a regular tiling. Each dimension is cut into blocks, and those again, by the
     * cuts that name it, in order. */
    int64_t count[TSR_MAX_DIMS]; /* blocks along each dimension; they are numbered row-major */
    int cut_count;
    struct cut {
        int dim, blocks;
        int64_t size; /* of all blocks but the last; 0 for even ones */
        /* Even blocks start at multiples of this, which is the same for all cuts of a dimension.
         * 0 stands for 1. */
        int64_t granule;
    } cuts[TSR_MAX_AXES];
};

/* Along a dimension of this length. A field has that much room on either side of its elements. */
static inline int64_t widest_periodic_halo(int64_t length) {
    return max64(length, 1024);
}

/* The product of the cuts is at most MAX_POINTS. `halo` may be NULL. */
struct tiling tiling_make(const struct box *bounds, const struct cut *cuts, int cut_count,
                          const int64_t *halo);
/* Even blocks along the first dimension that is long enough. */
struct tiling tiling_even(const struct box *bounds, int count);
struct tiling tiling_of_boxes(struct box *boxes, int count); /* takes over the array; count > 0 */
struct tiling tiling_retain(const struct tiling *tiling);
void tiling_release(struct tiling *tiling);

/* ---- Tilings made from others ----
 *
 * These use only a tiling's blocks, and ignore its halo. The first two borrow its box tree, and the
 * results of the last two must be released. */

struct tiling tiling_without_halo(const struct tiling *tiling);

/* Halos that wrap round a box, or are clipped to it. The blocks lie within the box. If they are
 * regular, it is their bounds. Only regular blocks may have WRAP_PARTS, which gives at most
 * MAX_POINTS tiles. */
struct tiling tiling_with_halo(const struct tiling *blocks, const struct box *bounds,
                               const int64_t halo[TSR_MAX_DIMS], enum wrapping wrapping);

/* The blocks' overlaps with a box. The result is regular only if that box is its bounds. */
struct tiling tiling_clipped(const struct tiling *blocks, const struct box *bounds);

/* Multiplies coordinates by `times` and divides them by `over`, rounding each block outwards, and
 * then clips likewise. The products must not overflow. */
struct tiling tiling_scaled(const struct tiling *blocks, const struct box *bounds,
                            const int64_t times[TSR_MAX_DIMS], const int64_t over[TSR_MAX_DIMS]);

/* ---- Tiles ---- */

struct box tiling_tile(const struct tiling *tiling, int tile);
struct box tiling_wide_block(const struct tiling *tiling, int block); /* it may pass the bounds */
bool tiling_blocks_cover_bounds(const struct tiling *tiling); /* false means "perhaps not" */

/* How many tiles each block has under WRAP_PARTS. */
int tiling_part_count(const struct tiling *parts);

/* Visits the tiles that overlap a box:
 *     for (struct tile_walk walk = tiling_walk(tiling, &box); tile_walk_next(&walk);) */
struct tile_walk {
    const struct tiling *tiling; /* NULL if `box` is the only tile */
    struct box query;
    struct box range; /* of tile coordinates; or if they are listed, what their blocks must meet */
    int64_t next, end;
    int image; /* for WRAP_PARTS: the part that the range is for */
    int tile;
    struct box box;  /* the tile */
    struct box part; /* its overlap with the query */
};

struct tile_walk tiling_walk(const struct tiling *tiling, const struct box *query);
struct tile_walk tile_walk_of_one(const struct box *tile, const struct box *query);
bool tile_walk_next(struct tile_walk *walk);
