/* The main header of scheduler/: this rank's dependence graph, and the threads that run it.
 *
 * The runtime turns each call of the program into nodes: tasks, copies, messages and so on. A node
 * may run once its predecessors have ended. The scheduler knows nothing of what nodes do.
 *
 * The program's thread builds the graph one node at a time, in program order. For example:
 *
 *     struct my_node *b = NODE_NEW(graph, struct my_node, NODE_TASK, run_b);
 *     node_depend(graph, a_id);
 *     node_id b_id = node_submit(graph);
 *
 * Each node has a list of edges to its successors, and a count of the predecessors that block it.
 * Whichever thread ends node a lowers the count of b, and if that reaches zero, passes b to the
 * thread that runs its kind. Work on a GPU is the exception: a successor on the GPU is issued as
 * soon as its predecessor has been issued, and the GPU's queues and events keep the two in order.
 *
 * After submission a node is known by its id, which stays safe to use for ever. "Graph" alone
 * always means the dependence graph; a piece of captured GPU work is a "command graph". Unless a
 * comment says otherwise, only the program's thread calls these functions. */
#pragma once

#include "base/user_code.h"
#include "device/device.h"
#include "transport/transport.h"
#include <stdatomic.h>

struct graph;
struct node;

typedef uint64_t node_id; /* 0 is none */
typedef VEC(node_id) node_list;

/* The first member of a graph. Nodes from `oldest` up to `next` are in flight. */
struct graph_ids {
    node_id oldest, next;
    node_id last_followed; /* the last predecessor given to the node that is being built */
    node_id fence;         /* the last run of a compiled step, which every later node follows */
};

enum node_kind {
    NODE_TASK,   /* on a CPU worker */
    NODE_EFFECT, /* on a thread of its own, since it may block */
    NODE_INLINE, /* at once, on the thread that unblocks it; it never waits for a worker */
    /* The GPU's thread runs these. They enqueue work on the GPU, and end when that work has
     * ended. */
    NODE_KERNEL,
    NODE_UPLOAD,
    NODE_DOWNLOAD,
    NODE_CCL /* a call of the collective library; see node_may_await_peers */
};

/* Does the node's work on `queue`, which is host_queue unless the node is on the GPU. An inline
 * node that returns false has only begun, and must arrange for a call of node_finish. For tasks,
 * see node_offer. Nodes still run after a failure, so that they can free what they hold. */
typedef bool node_fn(struct node *node, struct queue *queue);

/* Some inline nodes have a second function, which a thread that spins may try again and again. */
enum try_result {
    TRY_ENDED,
    TRY_AGAIN,   /* it waits for a peer; the try has polled */
    TRY_MUST_RUN /* only the node's own function can go on */
};

/* The first member of the struct for each kind of work. */
struct node {
    _Atomic(struct edge *) successors; /* unblocked when it ends */
    atomic_int blockers;
    uint8_t kind;
    /* The node's creator may set `brief`, `worker` and `priority` before it adds dependences. */
    bool brief; /* known to be short, so the program's thread may run it while it waits */
    union {
        uint16_t worker;        /* of a task: the worker that should run it, counted from 0 */
        uint16_t peer_plus_one; /* of an inline node: see node_set_peer */
    };
    int priority; /* among ready tasks, the highest runs first */
    uint32_t age; /* the low bits of its id */
    node_fn *run;
    struct graph *graph;
    struct node *next, *child; /* in whichever queue it is in */
    struct gpu_node *on_gpu;
};

/* Records, for graph_inspect, the rank with which an inline node exchanges a message. */
static inline void node_set_peer(struct node *node, int peer) {
    node->peer_plus_one = peer < UINT16_MAX ? (uint16_t)(peer + 1) : 0;
}

static inline int node_peer(const struct node *node) { /* or -1 */
    return node->kind == NODE_INLINE ? node->peer_plus_one - 1 : -1;
}

enum { BRIEF_NS = 50000 };

/* Identifies a kernel node's work. Nodes with equal signatures enqueue the same work. */
struct signature {
    struct digest work;
    struct digest arguments; /* zeros, unless all its work goes through queue_launch */
    uint64_t foreign;        /* identifies the program's function, if that enqueues by itself */
};

/* Called on the GPU's thread before the node runs. Returns false if the node must not be
 * captured. */
typedef bool sign_fn(const struct node *node, struct signature *signature);

struct graph_setup {
    int workers;
    int window;          /* the weight of nodes that may be in flight; most weigh 1 */
    bool spin;           /* idle threads have cores of their own */
    bool peers_are_near; /* a message arrives sooner than a lone worker could build nodes to wait
                            for it */
    bool dry;            /* every node is inline, and skips its work */
    const struct topology *topology; /* or NULL */
    struct network *network;         /* or NULL */
    struct device *gpu;              /* or NULL */
    bool capture;                    /* repeated kernel nodes become command graphs */
    bool capture_ccl;                /* so may calls of the collective library, in sequences */
    struct counters *counters;
    struct recorder *recorder; /* or NULL */
    /* Fills in the recorder's record of a node on the GPU. Returns NULL if the node has none. */
    struct label *(*describe)(const struct node *node, struct record *record);
    /* Called with each failure, on any thread. */
    void (*on_failure)(void *context, const struct error *error);
    /* Or NULL. It is asked regularly in waits that may be interrupted, and in all if there is a
     * network. Only the first kind heeds the answer. */
    bool (*is_interrupted)(void *context);
    node_fn *run_task; /* the function of those kernel nodes that may fault */
    /* Called when a kernel has faulted, with the reason in `error`. The kernel belongs to one of
     * these task nodes, which are in program order. It rewrites the error to name them. */
    void (*describe_fault)(void *context, const struct node *const *suspects, size_t count,
                           struct error *error);
    void *context;
};

struct graph *graph_open(const struct graph_setup *setup, struct error *error);

/* Waits for all nodes, and ends the threads. The network is closed between this and graph_free,
 * because the network's thread may still be returning from the last node. */
void graph_stop(struct graph *graph);
void graph_free(struct graph *graph);

/* Only the header is initialised. The memory lasts until the node has ended. */
void *node_create(struct graph *graph, enum node_kind kind, node_fn *run, size_t size);
#define NODE_NEW(graph, type, kind, run) ((type *)node_create(graph, kind, run, sizeof(type)))

/* These concern the node that is being built. */
static inline node_id node_current(const struct graph *graph) {
    return ((const struct graph_ids *)graph)->next;
}

void node_depend_on_live(struct graph *graph, node_id earlier);
static inline void node_depend(struct graph *graph, node_id earlier) {
    const struct graph_ids *ids = (const struct graph_ids *)graph;
    if (earlier >= ids->oldest && earlier != ids->last_followed)
        node_depend_on_live(graph, earlier);
}
void node_await(struct graph *graph, node_id earlier); /* until it has ended, even on the GPU */
bool node_blocked(const struct graph *graph); /* if not, an inline node runs within node_submit */
void node_weigh(struct graph *graph, size_t bytes); /* memory that it holds until it ends */
void node_set_tiny(struct graph *graph, bool tiny); /* see graph_catch_up */
/* Says that a node on the GPU may wait for other ranks, as every NODE_CCL does. Such nodes are
 * issued in program order, and only once other ranks need no earlier work from the GPU's thread. */
void node_may_await_peers(struct graph *graph);
/* Lets a kernel node become part of a command graph. Its function may then be called any number of
 * times, on a queue that only captures, or not at all. It works on about so many bytes. */
void node_allow_capture(struct graph *graph, sign_fn *sign, size_t bytes);
/* Adds a marker to a task's kernel node, at a cost of a microsecond or two, so that after a fault
 * it is known whether the node had ended. A fault stops all kernels, so only a node that ran
 * `isolated` from other tasks can be known to be the cause. */
void node_trace(struct graph *graph, bool isolated);
node_id node_submit(struct graph *graph);

/* A copy of the node that is being built, without its edges, from which more can be made. */
struct node_model {
    size_t size;
    bool tiny, is_small;
    sign_fn *sign;
    _Alignas(max_align_t) struct node node[];
};
size_t node_model_size(const struct graph *graph);
void node_model(const struct graph *graph, struct node_model *model);
struct node *node_copy(struct graph *graph, const struct node_model *model); /* as node_create */

/* Any thread may call these. */
const struct fp_env *graph_fp_env(const struct graph *graph); /* as it was in graph_open */
void node_finish(struct node *node);
void graph_fail(struct graph *graph, const struct error *error);
bool graph_failed(const struct graph *graph); /* nodes must then skip their work; always, if dry */

/* A graph is troubled if it has failed, or while its count of troubles is not zero. Nodes must then
 * look before they work, so none is issued in a command graph. */
void graph_count_trouble(struct graph *graph, int change);
bool graph_is_troubled(const struct graph *graph);

/* Whether this thread is capturing a node. A failure then only keeps the node out of the capture.
 */
bool graph_is_capturing(void);

/* Queues a running task once more, so that another worker joins in. The task may be in a queue only
 * once at a time. Its function must return true only to the last of its workers. */
void node_offer(struct node *node);
bool graph_has_idle_worker(const struct graph *graph);
/* For a node on the GPU's thread: blocks until all issued work has ended. Loading code while a
 * collective runs could lock the library's own threads out of the driver, and so deadlock. */
void graph_drain_gpu(struct graph *graph);
/* For a task on the host, whose node has had node_may_await_peers if there are other ranks. Blocks
 * while the GPU's thread calls `work`, with a queue that no node uses. `age` is that node's. */
void graph_run_on_gpu(struct graph *graph, uint32_t age, void (*work)(void *, struct queue *),
                      void *argument);

node_id graph_last_long_task(const struct graph *graph); /* on the host, and not brief; or 0 */
/* For a node on the GPU's thread: memory for the work that it enqueues next. `size` is not 0.
 * Unless the node is being captured, it must release the memory on its queue. */
tsr_status graph_take_scratch(struct queue *queue, size_t size, void **data, struct error *error);

bool node_ended(const struct graph *graph, node_id id);
/* A cheaper test: every node with a lower id has ended. */
static inline node_id graph_oldest(const struct graph *graph) {
    return ((const struct graph_ids *)graph)->oldest;
}

/* While this is true, work is in flight that no use of data knows of; see step_schedule.h. */
static inline bool graph_is_fenced(const struct graph *graph) {
    return ((const struct graph_ids *)graph)->fence >= graph_oldest(graph);
}

/* Returns whether all nodes have ended. If only tiny nodes remain, it first runs them. With
 * `peers_are_near`, it also waits a moment for messages. */
bool graph_catch_up(struct graph *graph);
bool graph_is_serial(const struct graph *graph); /* it has one worker, no messages and no GPU */

/* Calls `release` once all nodes so far have ended. Deferred calls are made in order. */
void graph_defer(struct graph *graph, void (*release)(void *), void *object);

/* These three are for another thread, which reports what this rank is doing. */
bool graph_is_awaited(const struct graph *graph); /* the program's thread sleeps for a node */

/* Returns whether the program's thread is asleep. If it is, it is kept asleep while `visit` is
 * called, first with NULL, and then with each node that has started and not ended, oldest first. */
bool graph_inspect(struct graph *graph, void (*visit)(void *context, const struct node *node),
                   void *context);

/* Visits each thread that may run tasks, except the program's. */
void graph_each_thread(const struct graph *graph, void (*visit)(void *context, pthread_t thread),
                       void *context);

/* These may block, and run brief nodes meanwhile. They are called only between the program's calls,
 * when every message that this rank owes for earlier calls is in the graph. */
void graph_wait(struct graph *graph, node_id id);
void graph_wait_all(struct graph *graph);
void graph_pace(struct graph *graph); /* waits if the window is full, and may be interrupted */

/* These two may be interrupted, and then return false. */
bool graph_try_wait(struct graph *graph, node_id id);
bool graph_try_wait_all(struct graph *graph);
