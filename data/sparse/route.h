/* A route lists the messages of a gather or scatter. route.c builds it. shuffle.c runs it on the
 * host, and gpu_shuffle.c on the GPU. */
#pragma once

#include "data/sparse/sparse.h"

/* The elements that one packed buffer takes from one of the owners' tiles, up to a wide gap. If
 * the buffer and the tile are on one rank, both ends have runs of the same lengths. */
struct segment {
    int peer, tile, packed_buffer;
    size_t serial;  /* in order of creation */
    struct box box; /* the packed buffer's; on the owner, the hull of the tile's segments between
                       wide gaps */
    struct index_list index_list;
    int64_t position; /* on the owner: how many elements the segments before it have */
    int hull;         /* on the owner: which of the route's hulls `box` is */
    int source;       /* the footprint's tile with which the packed buffer begins */
};
typedef VEC(struct segment) segment_list;
typedef VEC(struct span) span_list;

struct route {
    struct memory *memory;
    /* Both lists are sorted by peer, tile and packed buffer; or by source, for an ordered
     * shuffle. */
    segment_list packed_side; /* in this rank's packed buffers */
    segment_list owner_side;  /* in the tiles that this rank owns */
    box_list hulls;           /* the boxes of `owner_side`, each once */
    VEC(const struct index_list *) owner_side_lists;
    double picking_cost;                                           /* so far; see choose_pick */
    span_list packed_buffers, packed_side_spans, owner_side_spans; /* scratch */
    struct gpu_route *on_gpu; /* NULL until it is first meant to run there */
};

static inline bool owners_are_local(const struct distribution *owners) {
    return !owners->point_map && owners->rank == EVERY_RANK;
}

/* Finds or builds the route. Unless the owners are local, every rank must call this, and the
 * first call blocks. */
struct route *route_for(const struct shuffle *shuffle);

/* Runs a shuffle on the GPUs and returns true, or on every rank returns false. The first call for
 * a route may block like route_for. */
bool gpu_shuffle(const struct shuffle *shuffle, bool gathers, tsr_op op);
void gpu_route_destroy(struct gpu_route *gpu_route); /* or NULL */
