/* A conversion, in the form from which every back end works.
 *
 * In every layout, an element's offset is made of two sums: the offset of its tile, and its offset
 * within the tile. Each sum has a term for each dimension, and a swizzle then changes the second
 * sum. So a term is computed only once for a whole row or column. */
#pragma once

#include "device/block.h"

struct addressing_axis {
    int64_t start;  /* of the box, counted from the view's `lo` */
    int64_t tile;   /* 1 in a strided view */
    int64_t stride; /* in bytes, between tiles */
    int64_t step;   /* in bytes, within a tile */
};

struct addressing_side {
    char *data;
    int64_t spread;  /* bit n of a coordinate within a tile counts as bit n * spread */
    int64_t swizzle; /* the bits of an offset in a tile that are XORed with those 3 places higher */
    struct addressing_axis axis[TSR_MAX_DIMS];
};

/* Axis 0 is the one along which `to` is densest. Of the rest, axis 1 is where `from` is densest. */
struct addressing {
    struct addressing_side to, from;
    int64_t extent[TSR_MAX_DIMS];
    int64_t size; /* of an element */
    int64_t word; /* the largest power of two up to 16 that divides every address and `size` */
};

struct addressing addressing_of(const struct conversion *conversion);

bool addressing_is_strided(const struct addressing *addressing);

/* Whether both sides are strided with dense rows. If so, `move` copies the same bytes. */
bool addressing_as_move(const struct addressing *addressing, struct move *move);
