/* A conversion in the form that the host and the GPU both work from.
 *
 * In every layout an element's place is two sums with a term for each dimension: of where its tile
 * is, and of where it is in the tile. A swizzle then changes the second sum. So a term is worked
 * out once for a whole row or column. */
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
    int64_t swizzle; /* the bits of a byte's place in its tile that take those three higher */
    struct addressing_axis axis[TSR_MAX_DIMS];
};

/* Axis 0 is the one along which `to` is densest, and axis 1 is, of the rest, that for `from`. */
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
