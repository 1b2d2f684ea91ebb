/* What route.c makes, and shuffle.c follows. */
#pragma once

#include "data/sparse/sparse.h"

/* What one shelf has of one of the home's tiles, up to a wide gap. If its two ends are on one rank,
 * they have runs of the same lengths. */
struct segment {
    int peer, tile, packed_buffer;
    size_t serial; /* in the order of their making */
    struct box
        box; /* of the shelf; or at home, the hull of the tile's segments between wide gaps */
    struct index_list index_list;
    int source; /* the footprint's tile with which the shelf begins */
};
typedef VEC(struct segment) segment_list;
typedef VEC(struct span) span_list;

struct route {
    struct memory *memory;
    /* Both by peer, then by tile, then by shelf; or for a shuffle in order, by source. */
    segment_list near;                               /* on this rank's shelves */
    segment_list far;                                /* in its tiles of the home */
    span_list packed_buffers, near_spans, far_spans; /* scratch */
};

static inline bool owners_are_local(const struct distribution *owners) {
    return !owners->point_map && owners->rank == EVERY_RANK;
}

/* Unless the home is local, every rank calls it, and the first time it blocks. */
struct route *route_for(const struct shuffle *shuffle);
