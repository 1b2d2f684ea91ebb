/* What the files of the GPU's thread share. A ready node passes through the first five in turn:
 *   gpu_thread.c  takes ready nodes in order, and sleeps when there are none
 *   batch.c       collects nodes that it has seen before into batches
 *   capture.c     issues a batch as a command graph, once the batch has come often enough
 *   scratch.c     gives the nodes of command graphs their scratch memory
 *   dispatch.c    issues nodes to queues, orders them with events, and ends them as events happen
 *   faults.c      finds the nodes to which a kernel's fault may belong
 *   timing.c      times nodes, for a profile */
#pragma once

#include "scheduler/private.h"

/* ---- dispatch.c ---- */

enum {
    KERNEL_QUEUES = 4,
    GRAPH_QUEUE = KERNEL_QUEUES, /* then one each for uploads, downloads and collectives */
    QUEUE_COUNT = GRAPH_QUEUE + 4,
    BATCHED = QUEUE_COUNT, /* in no queue yet */
    ISOLATED_MARKER = QUEUE_COUNT
};

/* Where a node is. For a batched node, the sequence number is its index in the batch. */
struct location {
    node_id id;
    uint64_t sequence;
    int queue;
    bool is_small; /* it is small enough for a command graph */
};

struct dispatcher {
    struct graph *graph;
    struct device *gpu;
    struct gpu_queue {
        struct queue base;                         /* zeros until its first use */
        uint64_t issued, fenced, passed, notified; /* sequence numbers */
        uint64_t waited[QUEUE_COUNT]; /* how much of each other queue it already follows */
        uint64_t waited_at;           /* the last of its own nodes before which it waited */
        struct node_queue running;
        struct fence *oldest, *newest;
    } queues[QUEUE_COUNT];
    struct fence *spare;
    struct device_event *after_pause;
    /* For each queue, the sequence number of the last traced node to end. Then, at ISOLATED_MARKER,
     * the id of the last isolated node to start. NULL if the back end has no markers. */
    uint32_t *markers;
    struct location isolated;   /* the last isolated node to be issued */
    const struct node *current; /* the node whose function is running, or NULL */
    struct timing *timing;      /* or NULL */
    int turn;
    struct location *ring; /* by id; it holds at least the nodes that have not ended */
    size_t ring_mask;
    int64_t hits, misses; /* nodes issued in and outside command graphs, not yet counted */
    struct error error;
    struct scratch_use {
        uint64_t allocations, bytes; /* that nodes outside command graphs have taken so far */
        char *next;                  /* what is left for the node that is being captured */
        size_t room;
    } scratch;
};

extern _Thread_local struct dispatcher *own_dispatcher; /* set on the GPU's thread */

void dispatcher_open(struct dispatcher *dispatcher, struct graph *graph);
void dispatcher_close(struct dispatcher *dispatcher);

/* Returns whether the status is TSR_OK, and otherwise reports `error`. After a failure, nodes still
 * pass through the queues, so that nothing waits for ever. */
bool dispatcher_ok(struct dispatcher *dispatcher, tsr_status status);

void dispatcher_note_batched(struct dispatcher *dispatcher, const struct node *node, int place);

/* For a node that has been batched or issued. Returns NULL if it has ended. */
static inline const struct location *dispatcher_find(const struct dispatcher *dispatcher,
                                                     node_id id) {
    const struct location *at = &dispatcher->ring[id & dispatcher->ring_mask];
    return at->id == id &&
                   (at->queue == BATCHED || at->sequence > dispatcher->queues[at->queue].passed)
               ? at
               : NULL;
}

/* Tests whether a node's function waits for its queue. With a pause enqueued before the function,
 * it did not wait at all if the pause outlasts it. With no pause, it did not wait at its end if the
 * queue is still busy afterwards. */
struct probe {
    int64_t pause_ns;
    bool did_not_wait;
};

/* No predecessor may still be batched, except among the command graph's own nodes. `probe` may be
 * NULL. */
void dispatcher_issue(struct dispatcher *dispatcher, struct node *node, struct probe *probe);
void dispatcher_issue_graph(struct dispatcher *dispatcher, const struct command_graph *graph,
                            struct node *const *nodes, int count);

/* All command graphs are launched on this queue. */
struct queue *dispatcher_graph_queue(struct dispatcher *dispatcher);

/* Ends the nodes whose fences have passed. `drained` says that no more are about to be issued. */
void dispatcher_reap(struct dispatcher *dispatcher, bool drained);
/* Whether a command graph is waiting behind the one that may be running. */
bool dispatcher_has_graphs_queued(const struct dispatcher *dispatcher);

/* Has some thread call `wake` as each queue reaches the end of its present work. */
void dispatcher_request_wakeups(struct dispatcher *dispatcher, void (*wake)(void *), void *context);
int64_t dispatcher_busiest(const struct dispatcher *dispatcher); /* most unended nodes in a queue */

/* ---- timing.c ---- */

struct timing *timing_open(struct dispatcher *dispatcher);
void timing_close(struct timing *timing);

/* Called before and after issuing a node or a command graph. By the second call, the nodes have
 * their sequence numbers. */
void timing_begin(struct timing *timing, int queue, struct node *const *nodes, int count);
void timing_end(struct timing *timing, int queue);
void timing_end_measurement(struct timing *timing, int queue); /* before a fence, or a wait */
void timing_read(struct timing *timing, int queue, uint64_t sequence); /* which has passed */

/* ---- scratch.c ---- */

/* A node that takes more scratch memory than 2 to this power is not captured, since that memory
 * would be held for as long as the command graph. */
enum { MOST_SCRATCH_CLASS = 27 };

/* The least power of two that holds so many bytes of scratch memory; 0 for none. */
uint8_t scratch_class(uint64_t bytes);

/* The scratch memory of one command graph. It is all zeros if no step takes any. */
struct graph_scratch {
    struct scratch_block *block;
    struct scratch_range {
        size_t offset, size;
    } * steps;
};

/* Finds memory for steps of these classes, and may add to their dependences. `newest` is the block
 * to share, which it may replace. Returns false if there is no memory. */
bool graph_scratch_create(struct graph_scratch *scratch, struct dispatcher *dispatcher,
                          struct scratch_block **newest, const uint8_t *classes, step_set *after,
                          int count);
void graph_scratch_destroy(struct graph_scratch *scratch, struct dispatcher *dispatcher,
                           struct scratch_block **newest);
void graph_scratch_offer(const struct graph_scratch *scratch, struct dispatcher *dispatcher,
                         int step); /* to the node that is about to be captured */

/* ---- capture.c ---- */

/* A set-associative table of recently seen digests. It forgets entries, so only speed may depend on
 * it. A zeroed one is empty. */
enum { HISTORY_WAYS = 4 };

struct history {
    struct history_entry {
        uint64_t tag;
        uint32_t seen_at; /* on the caller's clock */
        uint8_t state, count;
        bool is_anchor;
        uint8_t scratch_class; /* of the most that the node has taken */
    } (*sets)[HISTORY_WAYS];
    size_t set_count; /* a power of two */
};

/* A new entry is all zeros but for its tag, and replaces the least recently seen one. */
struct history_entry *history_find(struct history *history, struct digest key, uint32_t now);

/* Grows the table, within a limit, until it rarely forgets one of this many digests. That moves its
 * entries. */
void history_reserve(struct history *history, size_t count);

/* Nodes that have been taken and not yet issued, in order. */
struct batch {
    int count;
    struct node *nodes[MOST_STEPS];
    struct signature signatures[MOST_STEPS];
    step_set after[MOST_STEPS]; /* their predecessors among these */
    uint8_t scratch_classes[MOST_STEPS];
};

struct capturer {
    struct dispatcher *dispatcher;
    const struct command_graph_ops *ops; /* NULL if the back end has none */
    struct history slices;
    uint32_t clock;
    struct cache graphs;
    struct scratch_block *scratch; /* the newest, if some command graph still has it */
    int64_t credit;
    uint64_t since_graph; /* nodes taken since a command graph was last issued */
};

void capturer_open(struct capturer *capturer, struct dispatcher *dispatcher);
void capturer_close(struct capturer *capturer);

/* Issues the whole batch. Returns the nodes that have proved impossible to capture. */
step_set capturer_issue(struct capturer *capturer, const struct batch *batch);

/* ---- batch.c ---- */

struct batcher {
    struct dispatcher *dispatcher;
    struct capturer capturer;
    bool is_on;
    struct history nodes;
    uint32_t clock, usual_distance; /* in nodes */
    uint32_t last_distance, streak; /* how many nodes in a row have recurred at that distance */
    uint64_t looks_left;            /* nodes to look at, even if no command graph comes of them */
    struct batch batch;
    bool is_anchored;              /* the batch starts with an anchor */
    uint64_t awaited[QUEUE_COUNT]; /* the last large node of each queue that the batch follows */
    int64_t started_at;
};

void batcher_open(struct batcher *batcher, struct dispatcher *dispatcher);
void batcher_close(struct batcher *batcher);
/* Adds the node to the batch, or issues it. */
void batcher_take(struct batcher *batcher, struct node *node);
void batcher_flush(struct batcher *batcher); /* issues the batch */
