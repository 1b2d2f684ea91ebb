/* What the scheduler's files share. */
#pragma once

#include "scheduler/scheduler.h"

/* It lies in its successor's memory, so it is not touched once the successor may have been freed.
 */
struct edge {
    struct node *successor;
    struct edge *next;
};

/* Takes the place of a list whose edges have been followed. Exchanging it in (release) pairs with
 * the builder's load (acquire), so a node that skips the edge still sees its predecessor's work. */
extern struct edge closed_list;

static inline bool node_has_ended(struct node *node) {
    return atomic_load(&node->successors) == &closed_list;
}

/* Whether this was the node's last blocker. */
static inline bool node_unblock(struct node *node, int count) {
    return atomic_fetch_sub_explicit(&node->blockers, count, memory_order_acq_rel) == count;
}

struct node_queue {
    struct node *head, *tail;
};

static inline void queue_push(struct node_queue *queue, struct node *node) {
    node->next = NULL;
    *(queue->head ? &queue->tail->next : &queue->head) = node;
    queue->tail = node;
}

static inline struct node *queue_pop(struct node_queue *queue) {
    struct node *node = queue->head;
    if (node) queue->head = node->next;
    return node;
}

/* ---- workers.c ---- */

struct workers;
struct worker;

struct workers *workers_start(const struct graph_setup *setup, struct error *error);
void workers_stop(struct workers *workers);
void workers_free(struct workers *workers);

/* Queues a ready task. `self` is the calling worker, or NULL on any other thread. */
void workers_push(struct workers *workers, struct worker *self, struct node *node);

/* For the thread that launches: to work until a node ends, and to say that it is using its core. */
void workers_help(struct workers *workers, struct node *awaited);
void workers_take_seat(struct workers *workers);

/* Wakes that thread if it sleeps for this node, which is only compared. */
void workers_note_end(struct workers *workers, const struct node *node);

/* ---- effects.c ---- */

struct effects *effects_start(void); /* NULL if there is no thread to be had */
void effects_push(struct effects *effects, struct node *node);
void effects_stop(struct effects *effects);

/* ---- streams.c ---- */

enum { KERNEL_LANES = 4, LANE_COUNT = KERNEL_LANES + 3 };

struct gpu_node {
    _Atomic(struct edge *) followers; /* freed when it is issued */
    int lane;                         /* these two are set by then */
    uint64_t ticket;
    _Atomic uint64_t after[LANE_COUNT]; /* the last ticket of each lane that it must follow */
};

struct streams;

struct streams *streams_start(struct graph *graph, const struct graph_setup *setup,
                              struct error *error);
void streams_stop(struct streams *streams);
void streams_push(struct streams *streams, struct node *node);

/* Orders a node's work, on the device, after that of one that has been issued. */
void streams_order(const struct gpu_node *issued, struct gpu_node *follower);

/* ---- graph.c and release.c ---- */

struct graph {
    /* Read by every thread. */
    struct graph_setup setup;
    struct workers *workers;
    struct streams *streams;
    struct effects *effects; /* started for the first node that needs it */
    atomic_bool failed;

    /* The builder's alone. Nodes from `oldest` up to `next` are in the ring, by their ids. */
    _Alignas(CACHE_LINE) node_id oldest;
    node_id next;
    struct slot {
        struct node *node;
        node_id last_successor; /* so that no edge is made twice */
        int weight;
        uint8_t kind;
    } * ring;
    size_t ring_mask;
    int64_t weight;
    struct node *building;
    int edge_count;
    struct arena arena;
    node_id last_nccl;
    VEC(node_id) staging; /* uploads and downloads since then */
    VEC(struct deferred {
        node_id after;
        void (*release)(void *);
        void *object;
    }) deferred;
};

/* Starts a node that nothing blocks. */
void node_start(struct node *node);

/* Ends a node, and starts those that it frees. For a worker, one task may be returned instead, to
 * run next on the same core. */
struct node *node_end(struct node *node, struct worker *self);
