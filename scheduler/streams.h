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
    KERNEL_LANES = 4,
    GRAPH_LANE = KERNEL_LANES, /* then one each for uploads, downloads and NCCL */
    LANE_COUNT = GRAPH_LANE + 4,
    HELD = LANE_COUNT, /* in no lane yet */
    LONER_MARK = LANE_COUNT
};

/* Where a node went. The ticket of one that is held is its place among those. */
struct whereabouts {
    node_id id;
    uint64_t ticket;
    int lane;
    bool is_small; /* it could have been replayed */
};

struct lanes {
    struct graph *graph;
    struct device *gpu;
    struct lane {
        struct queue base;                        /* zeros until its first use */
        uint64_t issued, fenced, passed, alarmed; /* tickets */
        uint64_t waited[LANE_COUNT]; /* how much of each other lane it already follows */
        uint64_t waited_at;          /* the last of its own tickets before which it waited */
        struct node_queue running;
        struct fence *oldest, *newest;
    } lane[LANE_COUNT];
    struct fence *spare;
    struct device_event *after_pause;
    /* For each lane its last traced ticket to end, and then at LONER_MARK the id of the last node
     * to start alone. It may be NULL. */
    uint32_t *marks;
    struct whereabouts loner;    /* the last node to be issued alone */
    const struct node *in_hand;  /* that is being run, or NULL */
    struct stopwatch *stopwatch; /* or NULL */
    int turn;
    struct whereabouts *ring; /* by id, of at least the nodes that have not ended */
    size_t ring_mask;
    int64_t hits, misses; /* not yet counted */
    struct error error;
};

extern _Thread_local struct lanes *own_lanes; /* set on the GPU's thread */

void lanes_open(struct lanes *lanes, struct graph *graph);
void lanes_close(struct lanes *lanes);

/* Reports a failure that is in `error`. Nodes still pass through, so nothing waits for ever. */
bool lanes_ok(struct lanes *lanes, tsr_status status);

void lanes_note_held(struct lanes *lanes, const struct node *node, int place);

/* Of a node that has been held or issued; NULL if it has ended. */
static inline const struct whereabouts *lanes_find(const struct lanes *lanes, node_id id) {
    const struct whereabouts *at = &lanes->ring[id & lanes->ring_mask];
    return at->id == id && (at->lane == HELD || at->ticket > lanes->lane[at->lane].passed) ? at
                                                                                           : NULL;
}

/* Shows that a node's function has not waited for its stream: not at all, if a pause that was put
 * before it has outlasted it; and with no pause, not at its end, if the stream is still busy. */
struct probe {
    int64_t pause_ns;
    bool has_shown;
};

/* No predecessor of these may be held, except among a graph's own nodes. `probe` may be NULL. */
void lanes_issue(struct lanes *lanes, struct node *node, struct probe *probe);
void lanes_issue_graph(struct lanes *lanes, const struct command_graph *graph,
                       struct node *const *nodes, int count);

/* Ends the nodes whose fences have passed. With `drained`, no more are about to be issued. */
void lanes_reap(struct lanes *lanes, bool drained);
bool lanes_have_graphs_queued(const struct lanes *lanes); /* behind the one that may be running */

/* Has a thread of the driver's call `ring` as each lane comes to the end of its present work. */
void lanes_set_alarms(struct lanes *lanes, void (*ring)(void *), void *context);
int64_t lanes_busiest(const struct lanes *lanes); /* the most nodes that one has yet to end */

/* ---- stopwatch.c ---- */

struct stopwatch *stopwatch_open(struct lanes *lanes);
void stopwatch_close(struct stopwatch *watch);

/* Around the issuing of one node, or of a graph of several, which have entered the lane by
 * the end. */
void stopwatch_begin(struct stopwatch *watch, int lane, struct node *const *nodes, int count);
void stopwatch_end(struct stopwatch *watch, int lane);
void stopwatch_end_lap(struct stopwatch *watch, int lane); /* before a fence, or a wait */
void stopwatch_read(struct stopwatch *watch, int lane, uint64_t ticket); /* which has passed */

/* ---- replay.c ---- */

/* A few bits about each of the digests that came lately. It forgets, and may rarely confuse two, so
 * only speed may depend on it. */
enum { MEMO_SETS = 1 << 13, MEMO_WAYS = 4 };

struct memo {
    struct note {
        uint32_t tag;
        uint32_t seen_at; /* on the caller's clock */
        uint8_t state, count;
        bool is_anchor;
    } (*sets)[MEMO_WAYS];
};

/* A new note is all zeros but its tag, and takes the place of the one seen longest ago. */
struct note *memo_find(struct memo *memo, struct digest key, uint32_t now);

/* Nodes that are held back, in order. */
struct held {
    int count;
    struct node *nodes[MOST_STEPS];
    struct signature signatures[MOST_STEPS];
    step_set after[MOST_STEPS]; /* their predecessors among these */
};

struct replay {
    struct lanes *lanes;
    const struct command_graph_ops *ops; /* NULL if the back end has none */
    struct memo runs;
    uint32_t clock;
    struct cache graphs;
    int64_t credit;
    uint64_t since_graph; /* nodes taken since one was last issued */
};

void replay_open(struct replay *replay, struct lanes *lanes);
void replay_close(struct replay *replay);

/* Issues them all. Returns those that have proved impossible to capture. */
step_set replay_issue(struct replay *replay, const struct held *held);

/* ---- repeats.c ---- */

struct repeats {
    struct lanes *lanes;
    struct replay replay;
    bool is_on;
    struct memo nodes;
    uint32_t clock, usual_distance; /* in nodes */
    struct held held;
    bool is_anchored;             /* the first that is held is an anchor */
    uint64_t awaited[LANE_COUNT]; /* the last large node of each lane that those follow */
    int64_t held_at;
};

void repeats_open(struct repeats *repeats, struct lanes *lanes);
void repeats_close(struct repeats *repeats);
void repeats_take(struct repeats *repeats, struct node *node); /* to hold or to issue */
void repeats_release(struct repeats *repeats);                 /* all that is held */
