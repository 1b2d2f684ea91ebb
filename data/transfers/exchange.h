/* Moves a field's data between ranks.
 *
 * regions/ makes a plan, which says which boxes this rank sends and receives, and in which
 * collectives it takes part. This folder turns the plan into graph nodes, in four stages:
 *
 *   schedule.c   lists this rank's messages as a transfer schedule, with one step for each message.
 *   fusion.c     defers small steps, so that several fields can share one message.
 *   runner.c     finds the memory of each step's boxes, and posts the message on a channel.
 *   channel_*.c  make the nodes that move the bytes, on the host or by NCCL or IPC (see channel.h).
 *
 * For example, rank 1 of 3 reads its rows of a grid with a halo. The plan has two sends and two
 * receives of one row each, so the schedule has four steps. A row is contiguous, so the host
 * channel makes four nodes that use the instance's own memory. The sends depend on the task that
 * wrote the rows, and the next task depends on the receives. A halo of columns would be packed in
 * buffers. */
#pragma once

#include "data/explain/explain.h"
#include "data/instances/store.h"
#include "mapper/mapper.h"

/* A collective of fewer bytes may be fused with others, and is `small` in struct method. */
enum { SMALL_COLLECTIVE = 64 << 10 };

/* The store that a plan is applied to, and how its data travels. */
struct transfer {
    struct store *store;
    tsr_op op;            /* folds what arrives; 0 for a read */
    struct store *result; /* of a reduction: the totals are folded into this */
    bool in_order;        /* fold even where the store holds only the identity */

    /* These are the same on every rank. The first two select the channel. */
    enum place place;    /* PLACE_GPU for NCCL */
    bool by_ipc_ring;    /* CUDA IPC to the ranks that share this GPU; else the host */
    bool may_wait;       /* small messages may be deferred until exchange_flush */
    bool result_is_zero; /* the result holds only zeros, on every rank */

    /* For the mapper. */
    const char *task_name, *axes;
    uint64_t tag;
};

/* One message to or from one peer. It carries a range of the schedule's spans. */
struct transfer_step {
    enum step_action action;
    int peer;
    size_t first_span, span_count;
    size_t size;
    int round;      /* no step sends what another step of its round changes */
    int fusion_key; /* deferred steps with the same key become one message */
};

/* How to find the memory of one span of a schedule. */
struct span_binding {
    struct box bounds;    /* the span lies in an instance that covers this box */
    struct store *result; /* or NULL; a reduction's result that holds no data in the span yet */
    struct box result_bounds;
    bool adds_to_zero;   /* the result holds +0: see BASE_ZERO */
    bool peers_add_zero; /* so do all peers' results, so totals arrive with +0 already added */
};

/* This rank's messages for a plan's sends and receives, or for one collective. */
struct transfer_schedule {
    VEC(struct transfer_step) steps;
    VEC(struct span) spans;            /* they get their instances when the schedule is run */
    VEC(struct span_binding) bindings; /* one for each span */
    tsr_collective kind;               /* what the messages amount to, or 0 */
};

/* A message whose spans are bound in the channel's place, and are valid if it reads them. */
struct bound_message {
    enum step_action action;
    int peer;
    size_t size;
    const struct span *spans; /* they last until the end of the round */
    size_t span_count;
    bool is_contiguous; /* the spans lie densely, one after another */
    /* Folds what arrives into the spans. For STEP_RECEIVE it is 0 or OP_ADD_TO_ZERO. */
    tsr_op op;
    /* If not NULL, a fold of one contiguous span is written here, and leaves the span undefined. */
    const struct span *total;
    tsr_collective kind; /* the collective that the message is part of, or 0 */
};

/* A collective that the channel runs itself, without a schedule. */
struct native_collective {
    struct collective collective;
    struct store *store, *result;
    int64_t sent;  /* the bytes that this rank would send if the members formed a ring */
    int next_rank; /* in that ring */
};

/* Deferred transfers that will share their messages. */
struct transfer_batch {
    struct digest key;
    struct transfer transfer; /* any one of them */
    tsr_algorithm algorithm;
    struct transfer_schedule schedule;
    VEC(struct native_collective) natives;
};

/* One rank's state for all its transfers. */
struct exchange {
    struct memory *memory; /* it also has the rank, the site and the counters */
    struct network *network;
    bool between_gpus;           /* data may travel through NCCL, which every rank has */
    bool captures_ccl;           /* every rank can put its calls of NCCL in command graphs */
    bool shares_gpus;            /* without NCCL, some ranks can map each other's GPU memory */
    struct ccl *ccl;             /* NULL without `between_gpus`, and in a dry run */
    struct ipc_ring *ipc_ring;   /* NULL unless some ranks share a GPU, and have no NCCL to use */
    struct explainer *explainer; /* or NULL */
    const struct mapper *mapper;
    const tsr_machine *machine;
    int rank_count;

    struct table by_group;                    /* the communicators, by their ranks */
    VEC(struct communicator *) communicators; /* in order of creation */
    struct communicator *world;

    struct table answers; /* the mapper's, for each group; see agreement.c */
    node_id last_comparison;
    struct table notes;    /* the mapper's notes that have been printed */
    struct cache overlaps; /* between sparse pieces; the same on every rank */
    /* Raised whenever one of the caches of data/sparse/ gains or loses an entry. Until then, to
     * look the same things up again changes nothing, so a rank that replays a launch may leave that
     * out. */
    uint64_t sparse_version;

    struct transfer_schedule schedule; /* the one that is being built or run */

    /* What waits for exchange_flush. The first batch has the reads that go straight to a peer. */
    VEC(struct transfer_batch) batches;
    size_t batch_count; /* in use; the others are kept for their memory */
    VEC(struct deferred_fold {
        struct store *result;
        struct store *sum;
        struct box box;
        tsr_op op;
    }) deferred_folds;

    /* Scratch. */
    step_list collective_steps;
    rank_box_list even_parts, step_parts;
    VEC(struct bound_message) ccl_round;
    VEC(struct span) slot_spans;
};

/* Submits the nodes that carry out a plan. Every rank calls it, even with an empty plan. */
void exchange_run(struct exchange *exchange, const struct transfer *transfer,
                  const struct plan *plan);

/* Submits the deferred transfers. Call it before anything else uses their stores. */
void exchange_flush(struct exchange *exchange);

/* Posts one message outside any plan. Every rank must have run a plan on its channel before. */
void exchange_box(struct exchange *exchange, const struct transfer *transfer,
                  enum step_action action, int peer, const struct box *box);

/* Posts one message on the host, of spans that the caller has bound and fetched. */
void exchange_spans(struct exchange *exchange, enum step_action action, int peer,
                    const struct span *spans, size_t count, tsr_op op);

/* The bytes of a message whose size is not known until it is sent. They are from mover_allocate. */
struct sized_buffer {
    char *data;
    size_t size;
};

/* Posts such a message on the host, after another node. A send reads the buffer when it runs, and a
 * receive allocates it. The caller frees it once the node that is returned has ended. */
node_id exchange_sized(struct exchange *exchange, enum step_action action, int peer,
                       struct sized_buffer *buffer, const char *region_name, node_id after);

/* Records for one peer in an all-to-all of the runtime's own, which sets up sparse pieces. */
typedef VEC(int64_t) peer_buffer;
peer_buffer *peer_buffers_new(const struct exchange *exchange); /* an empty one for each rank */
void peer_buffers_free(const struct exchange *exchange, peer_buffer *peer_buffers);
void peer_buffer_append(peer_buffer *to, const void *record, size_t size);

/* Each blocks until every rank has called it, and returns a buffer from each rank. The first frees
 * the buffers that it is given. */
peer_buffer *exchange_all_to_all(struct exchange *exchange, peer_buffer *to_each);
peer_buffer *exchange_all_gather(struct exchange *exchange, const peer_buffer *to_all);

/* Blocks until every rank has called it, and returns whether all gave the same value. */
bool exchange_all_equal(struct exchange *exchange, uint64_t value);

/* Fails the job if the ranks that have a tile hold different bits of it. It does not block. `label`
 * names the field in the message. */
void exchange_compare_replicas(struct exchange *exchange, struct store *store,
                               const struct distribution *distribution, const char *task,
                               const char *label);

/* What the mapper said to a question on which ranks must agree. */
struct answer {
    struct digest question, digest;
    const char *topic, *name; /* as in: the placement of task "step" */
};

/* Fails the job if the ranks of the group, or with NULL all ranks, have different answers. Each of
 * those ranks calls this before it acts on the answer. It does not block. */
void agreement_check(struct exchange *exchange, const int_list *group, const struct answer *answer);
void agreement_close(struct exchange *exchange);

/* Every rank calls these, in this order. The first blocks, and may leave `ipc_ring` NULL. The
 * second is called when the graph has stopped, and the third once every rank has called the second.
 */
tsr_status ipc_ring_open(struct exchange *exchange, struct job *job, struct device *gpu,
                         struct error *error);
void ipc_ring_unmap_peers(struct ipc_ring *ipc_ring);
void ipc_ring_close(struct ipc_ring *ipc_ring);

/* Sends or receives one message of the runtime's own, and blocks until the message has ended. */
void exchange_bytes(struct exchange *exchange, enum step_action action, int peer, void *data,
                    size_t size);

/* A node that sends, receives or folds on the host is direct if all its messages are. A copy of it
 * that has been numbered again can then be tried, outside the graph, in place of being run. */
bool exchange_node_is_direct(const struct node *node);

/* Does as much of a direct node's work as needs no waiting, and never calls node_finish. Until it
 * has ended, the node's own function may be called instead, and goes on from there. */
enum try_result exchange_node_try(struct node *node);

/* The rank that a direct node sends to, or -1. */
int exchange_node_recipient(const struct node *node);

/* Makes the sends of some direct nodes together, if it can. All may run, and none has been tried.
 * Each must still be tried or run. */
enum { MOST_SENT_TOGETHER = 8 };
void exchange_nodes_send(struct node *const *nodes, int count);

/* As graph_setup's `describe`, for the nodes that call NCCL. */
struct label *exchange_describe(const struct node *node, struct record *record);

/* Blocks until every rank has called it. */
void exchange_barrier(struct exchange *exchange);

/* Call it after the graph has stopped. */
void exchange_destroy(struct exchange *exchange);
