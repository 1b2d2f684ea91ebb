/* What the files of exchange/ share. */
#pragma once

#include "runtime/exchange/exchange.h"
#include "runtime/memory/tape.h"

static inline bool parcel_is_sent(const struct parcel *parcel) {
    return parcel->action == STEP_SEND || parcel->action == STEP_SWAP;
}

/* ---- itinerary.c ---- */

/* Makes the exchange's itinerary, and counts the plan's collectives. */
struct itinerary *itinerary_make(struct exchange *exchange, const struct transfer *transfer,
                                 const struct plan *plan);

/* ---- host.c ---- */

/* `spans` are the parcel's own. */
void host_emit_parcel(struct exchange *exchange, const struct parcel *parcel,
                      const struct span *spans, tsr_op op);

void count_parcel(struct exchange *exchange, const struct parcel *parcel);

/* A message of the runtime's own. The data must last until the node has ended. */
node_id host_emit_bytes(struct exchange *exchange, enum step_action action, int peer, void *data,
                        size_t size);

/* ---- swap.c ---- */

/* For a parcel of one span. */
void host_emit_swap(struct exchange *exchange, const struct parcel *parcel, const struct span *span,
                    tsr_op op);

/* ---- device.c ---- */

/* Every rank calls it at the same point, before any of the next two. */
void device_join_world(struct exchange *exchange);

/* One node takes all of the round's parcels. */
void device_add_parcel(struct exchange *exchange, const struct parcel *parcel,
                       const struct span *spans);
void device_emit_round(struct exchange *exchange, tsr_op op);

/* One call of NCCL's own collective. */
void device_emit_collective(struct exchange *exchange, const struct transfer *transfer,
                            const struct collective *collective, tsr_algorithm algorithm);
void device_close(struct exchange *exchange);
