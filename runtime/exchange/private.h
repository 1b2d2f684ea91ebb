/* What the files of exchange/ share. */
#pragma once

#include "runtime/exchange/exchange.h"
#include "runtime/memory/patch.h"

/* ---- itinerary.c ---- */

/* One parcel of an itinerary, or one call of NCCL's own collective. */
struct hop {
    struct parcel parcel;
    size_t by_nccl; /* 1 more than that collective's position in the plan, or 0 */
    bool ends_round;
    uint64_t version; /* of the store, for which its spans are bound and its patches kept */
    void *in_a_row;   /* as spans_in_a_row */
};

/* A plan, with its collectives broken into steps, for one store. */
struct itinerary {
    VEC(struct hop) hops;
    size_t direct_hops;            /* they come first, and are no collective's */
    VEC(tsr_algorithm) algorithms; /* of the plan's collectives */
    VEC(struct span) spans;
    box_list homes; /* for each span: the box by which it is bound */
    VEC(struct patch *) patches;
    uint64_t landed; /* the store's version when the plan's landings were last bound */
    bool repeats;
};

void itinerary_make(struct itinerary *itinerary, struct exchange *exchange,
                    const struct transfer *transfer, const struct plan *plan);

/* ---- host.c ---- */

/* `spans` are the parcel's own. The second is for those that have patches. */
void host_emit_parcel(struct exchange *exchange, const struct parcel *parcel,
                      const struct span *spans, tsr_op op);
void host_emit_again(struct exchange *exchange, const struct parcel *parcel,
                     const struct span *spans, struct patch *const *patches, void *in_a_row,
                     tsr_op op);

void count_parcel(struct exchange *exchange, const struct parcel *parcel);

/* A message of the runtime's own. The data must last until the node has ended. */
node_id host_emit_bytes(struct exchange *exchange, enum step_action action, int peer, void *data,
                        size_t size);

/* ---- device.c ---- */

/* Every rank calls it at the same point, before any of the next two. */
void device_join_world(struct exchange *exchange);

/* One node takes all of the round's parcels. */
void device_add_parcel(struct exchange *exchange, const struct parcel *parcel,
                       const struct span *spans);
void device_emit_round(struct exchange *exchange, tsr_op op);

/* One call of NCCL's own collective. */
void device_emit_collective(struct exchange *exchange, const struct transfer *transfer,
                            const struct collective *collective);
void device_close(struct exchange *exchange);
