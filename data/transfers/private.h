/* What the files of data/transfers/ share, besides the channel interface. */
#pragma once

#include "data/transfers/channel.h"

static inline int64_t collective_bytes(const struct collective *collective,
                                       const struct store *store) {
    return box_volume(&collective->whole) * store->info->size;
}

static inline void store_fill_identity(struct store *store, const struct box *box, tsr_op op) {
    store_fill(store, box, operator_identity(store->memory, op, store->info->dtype));
}

/* ---- agreement.c ---- */

/* Asks the mapper how a collective is to run, and counts the collective. */
tsr_collective_choice collective_choose(struct exchange *exchange, const struct transfer *transfer,
                                        const struct collective *collective);

/* ---- schedule.c ---- */

/* Each replaces the exchange's schedule: with a plan's sends and receives, or with the steps of one
 * collective. The second returns whether it has divided the data into chunks. */
void transfer_schedule_direct(struct exchange *exchange, const struct transfer *transfer,
                              const struct plan *plan);
bool transfer_schedule_collective(struct exchange *exchange, const struct transfer *transfer,
                                  const struct collective *collective,
                                  tsr_collective_choice choice);

static inline void transfer_schedule_clear(struct transfer_schedule *schedule) {
    schedule->steps.count = schedule->spans.count = schedule->bindings.count = 0;
}

void transfer_schedule_free(struct transfer_schedule *schedule);

/* ---- runner.c ---- */

/* Submits the nodes of the exchange's schedule. */
void transfer_schedule_run(struct exchange *exchange, const struct transfer *transfer);

/* ---- fusion.c ---- */

/* These defer work until exchange_flush. The first two take steps out of the exchange's schedule:
 * the small steps of a read that no rank forwards, or all the steps of a collective. */
void fusion_defer_direct(struct exchange *exchange, const struct transfer *transfer);
void fusion_defer_collective(struct exchange *exchange, const struct transfer *transfer,
                             const struct collective *collective, tsr_algorithm algorithm);
void fusion_defer_native(struct exchange *exchange, const struct transfer *transfer,
                         const struct native_collective *native, tsr_algorithm algorithm);
void fusion_close(struct exchange *exchange);

/* ---- channel_host.c ---- */

/* A message of the runtime's own, on the host. The data must last until its node has ended. */
struct control_message {
    enum step_action action;
    int peer;
    void *data;
    size_t size;
    bool is_reply; /* to the last message that went the other way */
    node_id after; /* a node that it waits for, or 0 */
};
node_id control_post(struct exchange *exchange, const struct control_message *control);
node_id control_post_bytes(struct exchange *exchange, enum step_action action, int peer, void *data,
                           size_t size);

/* ---- channel_ccl.c ---- */

struct communicator {
    struct ccl_id id;
    struct ccl_comm *group; /* set by the node that creates it */
    int me, size;
};

struct communicator *communicator_for(struct exchange *exchange, const int_list *ranks);
void communicators_destroy(struct exchange *exchange);

/* ---- ccl_collectives.c ---- */

void ccl_post_collectives(struct exchange *exchange, const struct native_collective *natives,
                          size_t count, tsr_op op, tsr_algorithm algorithm);

/* Each is exchange_describe for one kind of node, and returns NULL for any other kind. */
struct label *ccl_describe_collectives(const struct node *node, struct record *record);
struct label *ccl_describe_round(const struct node *node, struct record *record);
