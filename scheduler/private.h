/* What the scheduler's files share. */
#pragma once

#include "scheduler/scheduler.h"

/* An edge lies in its successor's memory, so it must not be touched once the successor may have
 * been unblocked. */
struct edge {
    struct node *successor;
    struct edge *next;
    int worker; /* the core that may reserve the successor, a brief task; or NO_WORKER */
};

enum { NO_WORKER = -1 };

/* Replaces a list whose edges have been followed. The exchange that stores it (release) pairs with
 * the builder's load (acquire), so a node that adds no edge still sees its predecessor's work. */
extern struct edge closed_list;

static inline bool node_has_ended(struct node *node) {
    return atomic_load(&node->successors) == &closed_list;
}

enum { BUILDING = 1 << 30 }; /* blocks a node until it is submitted, whatever ends meanwhile */

/* Only for a node that has an edge. If it is submitted, the caller sees all that its builder
 * wrote. */
static inline bool node_is_submitted(struct node *node) {
    return atomic_load_explicit(&node->blockers, memory_order_acquire) < BUILDING / 2;
}

/* Whether this was the node's last blocker. */
static inline bool node_unblock(struct node *node, int count) {
    return atomic_fetch_sub_explicit(&node->blockers, count, memory_order_acq_rel) == count;
}

static inline bool node_has_one_blocker(struct node *node) {
    return atomic_load_explicit(&node->blockers, memory_order_acquire) == 1;
}

struct node_queue {
    struct node *head, *tail;
};

static inline void node_queue_push(struct node_queue *queue, struct node *node) {
    node->next = NULL;
    *(queue->head ? &queue->tail->next : &queue->head) = node;
    queue->tail = node;
}

static inline struct node *node_queue_pop(struct node_queue *queue) {
    struct node *node = queue->head;
    if (node) queue->head = node->next;
    return node;
}

/* ---- workers.c and standby.c ---- */

struct workers *workers_create(const struct graph_setup *setup);
tsr_status workers_start(struct workers *workers, struct error *error);
void workers_stop(struct workers *workers); /* those that did start */
void workers_free(struct workers *workers);

void workers_push(struct workers *workers, struct node *node); /* a ready task, from any thread */
void workers_enable_priorities(struct workers *workers);
bool workers_any_idle(struct workers *workers);

/* How many turns to spin for work before giving up. */
enum spin_limit { SPIN_ONCE = 1, SPIN_BRIEFLY = 256, SPIN_THEN_SLEEP = 0 };

/* For the program's thread. The first runs brief tasks until `awaited` ends, or until `enough` has
 * ended and nothing is ready. The second tells the standby worker that core 0 is in use. */
void workers_help(struct workers *workers, struct node *enough, struct node *awaited,
                  enum spin_limit spin_limit);
void workers_note_program_active(struct workers *workers);

/* Wakes the program's thread if it sleeps for this node. The pointer is only compared. */
void workers_note_end(struct workers *workers, const struct node *node);

/* ---- step_run.c ---- */

struct step_schedule;

void step_run_close(struct graph *graph); /* it has an `open_run` */

/* Visits the nodes of a run that have started and not ended. */
void step_run_inspect(const struct step_schedule *schedule,
                      void (*visit)(void *context, const struct node *node), void *context);

/* ---- children.c ---- */

void deques_create(struct graph *graph); /* they are one allocation */
/* Gives the calling thread a worker's deque, or with NO_WORKER that of the effects' thread. */
void deque_adopt(int worker);

/* ---- effects.c ---- */

struct effects *effects_start(void); /* NULL if the thread cannot be started */
void effects_push(struct effects *effects, struct node *node);
void effects_stop(struct effects *effects);
pthread_t effects_thread(const struct effects *effects);

/* ---- The GPU's thread: see gpu_thread.h ---- */

struct gpu_node {
    _Atomic(struct edge *) followers; /* unblocked when the GPU's thread has taken it */
    node_id id;
    struct predecessor {
        node_id id;
        const struct predecessor *next;
    } const *predecessors; /* that it follows on the GPU */
    sign_fn *sign;         /* or NULL */
    int batched_followers; /* its direct successors in the same batch */
    bool is_small;         /* it has `sign`, and is worth a command graph of its own */
    bool is_traced;        /* a marker follows it */
    bool is_isolated;      /* a marker also precedes it, and no other task runs beside it */
};

struct gpu_thread;

struct gpu_thread *gpu_thread_start(struct graph *graph, struct error *error);
void gpu_thread_stop(struct gpu_thread *gpu_thread);
void gpu_thread_free(
    struct gpu_thread *gpu_thread); /* once no thread can still be leaving gpu_thread_push */
pthread_t gpu_thread_thread(const struct gpu_thread *gpu_thread);
void gpu_thread_push(struct gpu_thread *gpu_thread, struct node *node);

void sequence_close(struct node *node); /* if it is a submission of a sequence; see sequence.h */

/* Set on the GPU's thread while a node is being captured. The node's failure is then stored here,
 * and not reported. */
extern _Thread_local bool *capture_failed;

/* After a kernel's fault, the first call to fail on the GPU's thread may have nothing to do with
 * it. In that case this gives the real cause, and returns true. See faults.c. */
bool diagnose_fault(struct error *cause);

/* ---- graph.c, window.c and release.c ---- */

struct graph {
    /* Only the program's thread uses these. The ring holds the nodes in flight, by their ids. */
    struct graph_ids ids;
    struct slot {
        struct node *node;
        node_id last_successor; /* so that no edge is made twice */
        int weight;
        uint8_t kind;
        bool tiny, is_awaited_by_host;
    } * ring;
    size_t ring_mask;
    int64_t weight;
    struct node *building;
    size_t building_size;
    int edge_count;
    node_id last_not_tiny; /* the last node that was not tiny */
    node_id last_brief;    /* and the last that was brief */
    node_id stuck;         /* a node that was the oldest, and did not end within a short wait */
    node_id last_long_task;
    struct step_schedule *open_run; /* or NULL */
    struct step_schedule *last_run; /* valid while the graph is fenced */
    enum { INTERRUPT_OFF, INTERRUPT_ALLOWED, INTERRUPT_MADE } interrupt; /* of the present wait */
    int64_t ask_at; /* when `is_interrupted` is next due */
    struct arena arena;
    uint64_t sequences_made;
    node_id last_to_await_peers;
    node_list awaited_by_host; /* GPU nodes with a host successor, since last_to_await_peers */
    VEC(struct deferred {
        node_id after;
        void (*release)(void *);
        void *object;
    }) deferred;
    size_t deferred_done; /* the first so many have been called */

    /* Read by every thread. */
    _Alignas(CACHE_LINE) struct graph_setup setup;
    struct fp_env fp_env;
    struct workers *workers;
    struct deque *deques; /* see children.h */
    struct gpu_thread *gpu_thread;
    _Atomic(struct effects *) effects; /* started for the first node that needs it */
    atomic_bool failed;
    atomic_int troubles; /* each failure counts as one */
};

/* Between these two, workers_help may return early, and always does once it has. The second returns
 * whether the wait went uninterrupted. */
static inline void interruptible_begin(struct graph *graph) {
    graph->interrupt = INTERRUPT_ALLOWED;
}

static inline bool interruptible_end(struct graph *graph) {
    bool is_whole = graph->interrupt != INTERRUPT_MADE;
    graph->interrupt = INTERRUPT_OFF;
    return is_whole;
}

static inline struct slot *slot_of(const struct graph *graph, node_id id) {
    return &graph->ring[id & graph->ring_mask];
}

/* Frees the oldest nodes, as far as they have ended. */
void graph_retire(struct graph *graph);

/* Runs nodes for as long as they keep ending. Returns whether none is left. */
bool graph_empty_at_once(struct graph *graph);

/* Starts a node that nothing blocks. */
void node_start(struct node *node);

/* The successor that a worker keeps for itself when it ends a task. At most one of the two nodes is
 * set. */
struct continuation {
    int worker;            /* the worker's core, or NO_WORKER if it may not reserve a task */
    struct node *ready;    /* to run next on the same core */
    struct node *reserved; /* it is not ready, and still counts the ended node among its blockers */
};

/* Ends a node, and starts those that it unblocks. `continuation` is NULL except on a worker. */
void node_end(struct node *node, struct continuation *continuation);
