/* What the files of the GPU's thread share:
 *   streams.c    takes ready nodes in order, and sleeps when there are none
 *   repeats.c    holds back those that it has seen before, and cuts them into runs
 *   replay.c     issues a run as a CUDA graph, if that has come often enough
 *   lanes.c      issues nodes to streams, orders them with events, and ends them as those pass
 *   blame.c      finds the nodes to which a kernel's fault may belong
 *   stopwatch.c  times them, for a profile */
#pragma once

#include "scheduler/private.h"

/* ---- lanes.c ---- */

enum {
    KERNEL_QUEUES = 4,
    GRAPH_QUEUE = KERNEL_QUEUES, /* then one each for uploads, downloads and NCCL */
    QUEUE_COUNT = GRAPH_QUEUE + 4,
    BATCHED = QUEUE_COUNT, /* in no lane yet */
    ISOLATED_MARKER = QUEUE_COUNT
};

/* Where a node went. The ticket of one that is held is its place among those. */
struct location {
    node_id id;
    uint64_t sequence;
    int queue;
    bool is_small; /* it could have been replayed */
};

struct dispatcher {
    struct graph *graph;
    struct device *gpu;
    struct gpu_queue {
        struct queue base;                         /* zeros until its first use */
        uint64_t issued, fenced, passed, notified; /* tickets */
        uint64_t waited[QUEUE_COUNT]; /* how much of each other lane it already follows */
        uint64_t waited_at;           /* the last of its own tickets before which it waited */
        struct node_queue running;
        struct fence *oldest, *newest;
    } queues[QUEUE_COUNT];
    struct fence *spare;
    struct device_event *after_pause;
    /* For each lane its last traced ticket to end, and then at ISOLATED_MARKER the id of the last
     * node to start alone. It may be NULL. */
    uint32_t *markers;
    struct location isolated;   /* the last node to be issued alone */
    const struct node *current; /* that is being run, or NULL */
    struct timing *timing;      /* or NULL */
    int turn;
    struct location *ring; /* by id, of at least the nodes that have not ended */
    size_t ring_mask;
    int64_t hits, misses; /* not yet counted */
    struct error error;
};

extern _Thread_local struct dispatcher *own_dispatcher; /* set on the GPU's thread */

void dispatcher_open(struct dispatcher *dispatcher, struct graph *graph);
void dispatcher_close(struct dispatcher *dispatcher);

/* Reports a failure that is in `error`. Nodes still pass through, so nothing waits for ever. */
bool dispatcher_ok(struct dispatcher *dispatcher, tsr_status status);

void dispatcher_note_batched(struct dispatcher *dispatcher, const struct node *node, int place);

/* Of a node that has been held or issued; NULL if it has ended. */
static inline const struct location *dispatcher_find(const struct dispatcher *dispatcher,
                                                     node_id id) {
    const struct location *at = &dispatcher->ring[id & dispatcher->ring_mask];
    return at->id == id &&
                   (at->queue == BATCHED || at->sequence > dispatcher->queues[at->queue].passed)
               ? at
               : NULL;
}

/* Shows that a node's function has not waited for its stream: not at all, if a pause that was put
 * before it has outlasted it; and with no pause, not at its end, if the stream is still busy. */
struct probe {
    int64_t pause_ns;
    bool did_not_wait;
};

/* No predecessor of these may be held, except among a graph's own nodes. `probe` may be NULL. */
void dispatcher_issue(struct dispatcher *dispatcher, struct node *node, struct probe *probe);
void dispatcher_issue_graph(struct dispatcher *dispatcher, const struct command_graph *graph,
                            struct node *const *nodes, int count);

/* Ends the nodes whose fences have passed. With `drained`, no more are about to be issued. */
void dispatcher_reap(struct dispatcher *dispatcher, bool drained);
bool dispatcher_has_graphs_queued(
    const struct dispatcher *dispatcher); /* behind the one that may be running */

/* Has a thread of the driver's call `ring` as each lane comes to the end of its present work. */
void dispatcher_request_wakeups(struct dispatcher *dispatcher, void (*wake)(void *), void *context);
int64_t dispatcher_busiest(
    const struct dispatcher *dispatcher); /* the most nodes that one has yet to end */

/* ---- stopwatch.c ---- */

struct timing *timing_open(struct dispatcher *dispatcher);
void timing_close(struct timing *watch);

/* Around the issuing of one node, or of a graph of several, which have entered the lane by
 * the end. */
void timing_begin(struct timing *watch, int queue, struct node *const *nodes, int count);
void timing_end(struct timing *watch, int queue);
void timing_end_interval(struct timing *watch, int queue); /* before a fence, or a wait */
void timing_read(struct timing *watch, int queue, uint64_t sequence); /* which has passed */

/* ---- replay.c ---- */

/* A few bits about each of the digests that came lately. It forgets, and may rarely confuse two, so
 * only speed may depend on it. */
enum { HISTORY_SETS = 1 << 13, HISTORY_WAYS = 4 };

struct history {
    struct history_entry {
        uint32_t tag;
        uint32_t seen_at; /* on the caller's clock */
        uint8_t state, count;
        bool is_anchor;
    } (*sets)[HISTORY_WAYS];
};

/* A new note is all zeros but its tag, and takes the place of the one seen longest ago. */
struct history_entry *history_find(struct history *history, struct digest key, uint32_t now);

/* Nodes that are held back, in order. */
struct batch {
    int count;
    struct node *nodes[MOST_STEPS];
    struct signature signatures[MOST_STEPS];
    step_set after[MOST_STEPS]; /* their predecessors among these */
};

struct capturer {
    struct dispatcher *dispatcher;
    const struct command_graph_ops *ops; /* NULL if the back end has none */
    struct history slices;
    uint32_t clock;
    struct cache graphs;
    int64_t credit;
    uint64_t since_graph; /* nodes taken since one was last issued */
};

void capturer_open(struct capturer *capturer, struct dispatcher *dispatcher);
void capturer_close(struct capturer *capturer);

/* Issues them all. Returns those that have proved impossible to capture. */
step_set capturer_issue(struct capturer *capturer, const struct batch *batch);

/* ---- repeats.c ---- */

struct batcher {
    struct dispatcher *dispatcher;
    struct capturer capturer;
    bool is_on;
    struct history nodes;
    uint32_t clock, usual_distance; /* in nodes */
    struct batch batch;
    bool is_anchored;              /* the first that is held is an anchor */
    uint64_t awaited[QUEUE_COUNT]; /* the last large node of each lane that those follow */
    int64_t started_at;
};

void batcher_open(struct batcher *batcher, struct dispatcher *dispatcher);
void batcher_close(struct batcher *batcher);
void batcher_take(struct batcher *batcher, struct node *node); /* to hold or to issue */
void batcher_flush(struct batcher *batcher);                   /* all that is held */
