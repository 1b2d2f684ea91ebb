/* Carries out plans: turns their legs and collectives into nodes that send and receive.
 * A plan travels between hosts, over UCX, or between GPUs, over NCCL or by CUDA IPC. */
#pragma once

#include "data/instances/store.h"
#include "mapper/mapper.h"
#include "runtime/report/explain.h"

/* A collective of fewer bytes may be fused with others; and see `small` in schedule.h. */
enum { SMALL_COLLECTIVE = 64 << 10 };

/* What goes to or comes from one peer, as one message: some of the round's spans. */
struct peer_message {
    enum step_action action;
    int peer;
    size_t first, count;
    size_t size;
};

struct transfer {
    struct store *store;
    tsr_op op;            /* folds what arrives; 0 for a read */
    struct store *result; /* of a reduction: the totals are folded into this */
    bool in_order;        /* it folds even into the identity */

    /* These are the same on every rank. */
    enum place place;
    bool by_ipc_ring;    /* to the ranks that share this one's GPU, and else on the host */
    bool may_wait;       /* for exchange_flush */
    bool result_is_zero; /* it is known to hold only zeros, on every rank */

    /* For the mapper. */
    const char *task_name, *axes;
    uint64_t tag;
};

/* A plan's legs, or a collective's steps, as this rank's messages. */
struct transfer_schedule {
    VEC(struct transfer_step {
        struct peer_message peer_message;
        int round;
        int step; /* hops of collectives that are fused become one if this is the same */
    }) transfer_steps;
    VEC(struct span) spans;
    VEC(struct stop {
        struct box home;      /* by which it is bound */
        struct store *result; /* to which it may go at once, since that holds no data */
        struct box result_home;
        bool adds_to_zero; /* the result holds +0: see BASE_ZERO */
        bool peers_add;    /* so does every peer's, so totals come already added to it */
    }) stops;              /* one for each span */
};

/* A collective that NCCL does by itself. */
struct nccl_call {
    struct collective collective;
    struct store *store, *result;
    int64_t sent; /* by this rank, as if round a ring */
};

/* Transfers that wait to travel together. */
struct bundle {
    struct digest key;
    struct transfer transfer; /* the first */
    tsr_collective kind;      /* or 0 */
    tsr_algorithm algorithm;
    struct transfer_schedule held;
    VEC(struct nccl_call) nccl_calls;
};

struct exchange {
    struct memory *memory;
    struct network *network;
    bool between_gpus;           /* data may travel through NCCL, which every rank has */
    bool shares_gpus;            /* if not, some ranks may still reach each other's GPU memory */
    struct ccl *nccl;            /* NULL if not, and in a dry run, like the network */
    struct ipc_ring *ipc_ring;   /* NULL unless some ranks share a GPU, and have no NCCL to use */
    struct explainer *explainer; /* or NULL */
    const tsr_site *site;        /* of the call in hand */
    const struct mapper *mapper;
    const tsr_machine *machine;
    struct counters *counters;
    int rank, rank_count;

    struct table by_group;                    /* the communicators */
    VEC(struct communicator *) communicators; /* in the order of their making */
    struct communicator *world;

    struct table answers; /* the mapper's, for each group; see agreement.c */
    node_id last_comparison;
    struct table notes;    /* of the mapper's, that have been printed */
    struct cache overlaps; /* between sparse pieces; the same on every rank */

    struct transfer_schedule transfer_schedule; /* the one in hand */
    tsr_collective kind;                        /* of which that is part, or 0 */
    leg_list divided, legs;                     /* scratch */

    /* What waits for exchange_flush. The first bundle has the reads that go straight to a peer. */
    VEC(struct bundle) bundles;
    size_t bundle_count; /* the others are kept for their memory */
    VEC(struct landing {
        struct store *result;
        struct store *sum;
        struct box box;
        tsr_op op;
    }) landings;

    /* Scratch. */
    VEC(struct peer_message) round; /* that is being gathered on the device */
    VEC(struct span) spans;
    step_list steps;
};

/* Every rank calls it, even with an empty plan. */
void exchange_run(struct exchange *exchange, const struct transfer *transfer,
                  const struct plan *plan);

/* Carries out what has waited, with small transfers that are alike sharing their messages. It comes
 * before anything else uses those stores. */
void exchange_flush(struct exchange *exchange);

/* One message, outside any plan. Every rank must have run a plan in that place before. */
void exchange_box(struct exchange *exchange, const struct transfer *transfer,
                  enum step_action action, int peer, const struct box *box);

/* One message on the host, of spans that the caller has bound and fetched. */
void exchange_spans(struct exchange *exchange, enum step_action action, int peer,
                    const struct span *spans, size_t count, tsr_op op);

/* The runtime's own bookkeeping, for the set-up of sparse pieces. */
typedef VEC(int64_t) peer_buffer;
peer_buffer *peer_buffers_new(const struct exchange *exchange); /* an empty one for each rank */
void peer_buffers_free(const struct exchange *exchange, peer_buffer *peer_buffers);
void peer_buffer_append(peer_buffer *to, const void *record, size_t size);

/* Each blocks until every rank has called it, and returns a letter from each. The first frees the
 * letters that it is given. */
peer_buffer *exchange_all_to_all(struct exchange *exchange, peer_buffer *to_each);
peer_buffer *exchange_all_gather(struct exchange *exchange, const peer_buffer *to_all);

/* What the mapper said to a question on which ranks must agree. */
struct answer {
    struct digest question, digest;
    const char *topic, *name; /* as in: the placement of task "step" */
};

/* Fails the job if the ranks of the group, or with NULL all ranks, have different answers. Each of
 * them calls it for a new question, before it acts on the answer. It does not block. */
void agreement_check(struct exchange *exchange, const int_list *group, const struct answer *answer);
void agreement_check_collective(struct exchange *exchange, const int_list *group,
                                const tsr_collective_query *query, struct digest choice);
void agreement_close(struct exchange *exchange);

/* Every rank calls these, in this order: the first blocks, and may leave the mailbox NULL; the
 * second comes when the graph has stopped; the third once every rank has made the second. */
tsr_status ipc_ring_open(struct exchange *exchange, struct job *job, struct device *gpu,
                         struct error *error);
void ipc_ring_let_go(struct ipc_ring *ipc_ring);
void ipc_ring_close(struct ipc_ring *ipc_ring);

/* One message of the runtime's own. It blocks until that has ended. */
void exchange_bytes(struct exchange *exchange, enum step_action action, int peer, void *data,
                    size_t size);

/* As graph_setup's `describe`, for the nodes that call NCCL. */
struct label *exchange_describe(const struct node *node, struct record *record);

/* Blocks until every rank has called it. */
void exchange_barrier(struct exchange *exchange);

/* After the graph has stopped. */
void exchange_destroy(struct exchange *exchange);
