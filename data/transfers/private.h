/* What the files of exchange/ share. */
#pragma once

#include "data/instances/tape.h"
#include "data/transfers/exchange.h"

static inline bool peer_message_is_sent(const struct peer_message *peer_message) {
    return peer_message->action == STEP_SEND || peer_message->action == STEP_SWAP;
}

static inline bool transfer_is_on_host(const struct transfer *transfer) {
    return transfer->place == PLACE_HOST && !transfer->by_ipc_ring;
}

static inline int64_t collective_bytes(const struct collective *collective,
                                       const struct store *store) {
    return box_volume(&collective->whole) * store->info->size;
}

/* ---- choice.c ---- */

/* Asks the mapper how it is to run, and counts it. */
tsr_collective_choice collective_choose(struct exchange *exchange, const struct transfer *transfer,
                                        const struct collective *collective);

/* ---- schedule.c ---- */

/* Each replaces the exchange's itinerary. The second returns whether it is in chunks. */
void transfer_schedule_of_legs(struct exchange *exchange, const struct transfer *transfer,
                               const struct plan *plan);
bool transfer_schedule_of_steps(struct exchange *exchange, const struct transfer *transfer,
                                const struct collective *collective, tsr_collective_choice choice);

void transfer_schedule_empty(struct transfer_schedule *transfer_schedule);
void transfer_schedule_free(struct transfer_schedule *transfer_schedule);

/* ---- steps.c ---- */

/* Makes the nodes of the exchange's itinerary. */
void transfer_schedule_follow(struct exchange *exchange, const struct transfer *transfer);

/* ---- fusion.c ---- */

/* Each keeps something for exchange_flush. The first two take hops out of the exchange's itinerary:
 * the small ones of a read that no rank passes on, or all those of a collective. */
void fusion_hold_direct(struct exchange *exchange, const struct transfer *transfer);
void fusion_hold_steps(struct exchange *exchange, const struct transfer *transfer,
                       const struct collective *collective, tsr_algorithm algorithm);
void fusion_hold_nccl_call(struct exchange *exchange, const struct transfer *transfer,
                           const struct nccl_call *nccl_call, tsr_algorithm algorithm);
void fusion_close(struct exchange *exchange);

/* ---- host.c ---- */

enum { BUFFER_IN_NODE = 256 }; /* bytes, up to which a message's buffer lies in its node */

/* `spans` are the parcel's own. A plain receive heeds no operator but OP_ADD_TO_ZERO. */
void host_emit_peer_message(struct exchange *exchange, const struct peer_message *peer_message,
                            const struct span *spans, tsr_op op);

void count_peer_message(struct exchange *exchange, const struct peer_message *peer_message);

/* A message of the runtime's own. The data must last until the node has ended. */
node_id host_emit_bytes(struct exchange *exchange, enum step_action action, int peer, void *data,
                        size_t size);

/* The same, with more to say. */
struct signal {
    enum step_action action;
    int peer;
    void *data;
    size_t size;
    bool is_reply; /* to the last message that went the other way */
    node_id after;
};
node_id host_emit_signal(struct exchange *exchange, const struct signal *signal);

/* What a node's messages are for, in a profile. */
struct cargo {
    struct label *label; /* NULL unless they are recorded */
    tsr_collective kind;
};

struct stretch message_stretch(const struct node *node, const struct cargo *cargo,
                               const struct message *message); /* which begins now */

/* ---- ipc_ring.c ---- */

bool ipc_ring_reaches(const struct ipc_ring *ipc_ring, int peer);
void ipc_ring_emit_peer_message(struct exchange *exchange, const struct peer_message *peer_message,
                                const struct span *spans, tsr_op op);

/* ---- sum.c ---- */

/* For a parcel that is swapped, or a dense one that is folded. Unless `total` is NULL, the parcel
 * is one dense span, which is left undefined, and the sum goes there instead. */
void host_emit_sum(struct exchange *exchange, const struct peer_message *peer_message,
                   const struct span *spans, const struct span *total, tsr_op op);

/* ---- device.c ---- */

/* Every rank calls it at the same point, before any of the next two. */
void device_join_world(struct exchange *exchange);

/* One node takes all of the round's parcels, whose spans are the itinerary's. */
void device_add_peer_message(struct exchange *exchange, const struct peer_message *peer_message);
void device_emit_round(struct exchange *exchange, tsr_op op);

void device_close_communicators(struct exchange *exchange);
struct label *device_describe(const struct node *node, struct record *record);

struct communicator {
    struct ccl_id id;
    struct ccl_comm *group; /* set by its node */
    int me, size;
};

struct communicator *communicator_for(struct exchange *exchange, const int_list *ranks);

/* ---- nccl_calls.c ---- */

void nccl_call_count(struct exchange *exchange, struct nccl_call *nccl_call); /* sets `sent` */
struct label *nccl_calls_describe(const struct node *node, struct record *record);

/* One call of NCCL's, for collectives on one group. */
void nccl_calls_emit(struct exchange *exchange, const struct nccl_call *nccl_calls, size_t count,
                     tsr_op op, tsr_algorithm algorithm);
