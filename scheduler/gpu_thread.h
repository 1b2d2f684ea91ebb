/* What the files of the GPU's thread share. A ready node passes through those up to dispatch.c:
 *   gpu_thread.c  takes ready nodes in order, and sleeps when there are none
 *   sequence.c    issues the members of a node that stands for many, as command graphs
 *   batch.c       collects other nodes that it has seen before into batches, to the same end
 *   capture.c     makes, keeps and updates command graphs
 *   branches.c    decides which commands of a command graph may run at once
 *   scratch.c     gives those commands their scratch memory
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
    bool is_small; /* as in struct gpu_node */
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

/* Between these two, the two above take the members of a sequence, which have no `on_gpu`. Their
 * work goes in order to the queue of command graphs, and counts as that of `node`. A profile
 * would not show them, so it does without sequences. */
void dispatcher_begin_members(struct dispatcher *dispatcher, struct node *node);
void dispatcher_end_members(struct dispatcher *dispatcher);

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

/* ---- branches.c ---- */

/* The commands of a command graph that is to be captured. A zeroed list is empty. */
struct command_list {
    VEC(struct graph_command) commands;
    VEC(struct node *) nodes;
    /* Each is, for every branch, how many commands of the list are known to have ended there. */
    VEC(struct clock { int ended[BRANCHES]; }) clocks;
    int lengths[BRANCHES];       /* 1 more than the index of each branch's last command, or 0 */
    size_t scratch_of[BRANCHES]; /* the most that one of a branch's commands takes */
};

/* `after` lists the nodes that this one follows, by numbers that give the list's first node the
 * number `first`. Those below that are passed over. */
void command_list_add(struct command_list *list, struct node *node, enum command_kind kind,
                      uint8_t scratch_class, const int *after, size_t after_count, int first);
void command_list_free(struct command_list *list);

/* ---- scratch.c ---- */

/* A node that takes more scratch memory than 2 to this power is not captured, since that memory
 * would be held for as long as the command graph. */
enum { MOST_SCRATCH_CLASS = 27 };

/* The least power of two that holds so many bytes of scratch memory; 0 for none. */
uint8_t scratch_class(uint64_t bytes);

/* The scratch memory of one command graph. It is all zeros if no command takes any. */
struct graph_scratch {
    struct scratch_block *block;
    size_t starts[BRANCHES + 1];
};

/* Finds memory of these sizes for the branches. `newest` is the block to share, which it may
 * replace. Returns false if there is no memory. */
bool graph_scratch_create(struct graph_scratch *scratch, struct dispatcher *dispatcher,
                          struct scratch_block **newest, const size_t sizes[BRANCHES]);
void graph_scratch_destroy(struct graph_scratch *scratch, struct dispatcher *dispatcher,
                           struct scratch_block **newest);
void graph_scratch_offer(const struct graph_scratch *scratch, struct dispatcher *dispatcher,
                         int branch); /* to the node that is about to be captured */

/* ---- capture.c ---- */

/* A command graph, and what is needed to update it. */
struct captured {
    struct command_graph *graph;
    struct graph_scratch scratch;
    struct captured_command {
        int branch;
        struct digest arguments; /* stands for those that it has in the graph; or zeros */
    } commands[];
};

struct capturer {
    struct dispatcher *dispatcher;
    const struct command_graph_ops *ops; /* NULL if the back end has none */
    struct cache graphs;
    struct scratch_block *scratch; /* the newest, if some command graph still has it */
    int64_t credit;
};

void capturer_open(struct capturer *capturer, struct dispatcher *dispatcher);
void capturer_close(struct capturer *capturer);

/* Returns whether there is credit to capture so many nodes, and if so spends it. */
bool capturer_pay(struct capturer *capturer, int count);

/* Puts a new command graph in the cache, and frees the list. If it returns NULL, `failed` is the
 * command that could not be captured, or -1. */
struct captured *capturer_capture(struct capturer *capturer, struct digest key,
                                  struct command_list *list, int *failed);

/* Gives a command the present arguments of its node, which is nodes[command]. */
bool capturer_update(struct capturer *capturer, const struct captured *captured,
                     struct node *const *nodes, int command);

/* Issues the nodes as their command graph, or with NULL one by one, and earns credit. */
void capturer_issue(struct capturer *capturer, const struct captured *captured,
                    struct node *const *nodes, int count);

/* ---- batch.c ---- */

enum capturability {
    UNSEEN,
    UNPROVEN, /* it may wait for its queue, which is probed only if it comes again */
    CAPTURABLE,
    UNCAPTURABLE
};

/* What has been learnt about a node by issuing it. */
struct observation {
    uint8_t state;         /* an enum capturability */
    uint8_t scratch_class; /* of the most that the node has taken */
};

/* A set-associative table of recently seen digests. It forgets entries, so only speed may depend on
 * it. A zeroed one is empty. */
enum { HISTORY_WAYS = 4 };

struct history {
    struct history_entry {
        uint64_t tag;
        uint32_t seen_at; /* on the caller's clock */
        struct observation seen;
        uint8_t count;
        bool is_anchor;
    } (*sets)[HISTORY_WAYS];
    size_t set_count; /* a power of two */
};

enum { MOST_BATCHED = 128 };
typedef unsigned __int128 batch_set; /* a bit for each node of a batch */

/* Nodes that have been taken and not yet issued, in order. */
struct batch {
    int count;
    struct node *nodes[MOST_BATCHED];
    struct signature signatures[MOST_BATCHED];
    batch_set after[MOST_BATCHED]; /* their predecessors among these */
    uint8_t scratch_classes[MOST_BATCHED];
};

struct batcher {
    struct dispatcher *dispatcher;
    struct capturer capturer;
    bool is_on;
    struct history nodes, slices;
    uint32_t slice_clock;
    uint64_t since_graph;           /* nodes taken since a command graph was last issued */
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

/* Issues a node by itself, and adds to what is known about it. The batch must be empty. */
void batcher_observe(struct batcher *batcher, struct node *node, const struct signature *signature,
                     struct observation *seen);

/* Counts that a list of nodes has come once more. The entry lasts until the next call. */
struct history_entry *batcher_count_occurrence(struct batcher *batcher, struct digest key);

/* ---- sequence.c: the others take only nodes for which the first is true ---- */

bool node_is_sequence(const struct node *node);
int sequence_open_length(struct node *node); /* or -1, if it will get no more members */
void sequence_issue(struct batcher *batcher, struct node *node); /* the batch must be empty */
struct node *const *sequence_members(const struct node *node, size_t *count); /* once issued */
