/* The one header of scheduler/: this rank's dependence graph, and the threads that run it.
 *
 * One thread builds the graph, a node at a time and in program order: create, depend, submit. Nodes
 * are known afterwards by their ids, which stay safe to use for ever. Unless a comment says
 * otherwise, only that thread calls these functions. */
#pragma once

#include "base/user_code.h"
#include "device/device.h"
#include "transport/transport.h"
#include <stdatomic.h>

struct graph;
struct node;

typedef uint64_t node_id; /* 0 is none */
typedef VEC(node_id) node_list;

/* A graph's first member. Nodes from `oldest` up to `next` are in flight. */
struct graph_ids {
    node_id oldest, next;
    node_id last_followed; /* by the node that is being built */
};

enum node_kind {
    NODE_TASK,   /* on a CPU worker */
    NODE_EFFECT, /* on a thread of its own, since it may block */
    NODE_INLINE, /* at once, on whichever thread frees it; it never waits for a worker */
    /* These enqueue on a stream, from the GPU's thread, and end when that work has. */
    NODE_KERNEL,
    NODE_UPLOAD,
    NODE_DOWNLOAD,
    NODE_CCL /* see node_may_await_peers */
};

/* Does the node's work. An inline node that returns false has only begun, and sees to it that
 * node_finish is called. For tasks, see node_offer. `stream` is NULL on the CPU. Nodes are still
 * run after a failure, so that they can free what they hold. */
typedef bool node_fn(struct node *node, struct queue *queue);

/* The first member of each kind of work's own struct. */
struct node {
    _Atomic(struct edge *) successors; /* freed when it ends */
    atomic_int blockers;
    uint8_t kind;
    /* Its maker may set these three, before its dependences. */
    bool brief; /* known to be short, so the thread that launches may run it while it waits */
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

/* Says whom an inline node exchanges a message with, for graph_inspect. It has no other home. */
static inline void node_set_peer(struct node *node, int peer) {
    node->peer_plus_one = peer < UINT16_MAX ? (uint16_t)(peer + 1) : 0;
}

static inline int node_peer(const struct node *node) { /* or -1 */
    return node->kind == NODE_INLINE ? node->peer_plus_one - 1 : -1;
}

enum { BRIEF_NS = 50000 };

/* All that a kernel node's work depends on. Nodes with equal signatures enqueue the same. */
struct signature {
    struct digest work;
    struct digest arguments; /* zeros, unless all its work goes through gpu_launch */
    const void *foreign;     /* stands for the program's function, if that is given the stream */
};

/* Called on the GPU's thread, before the node is run. Returns false if it must really be run. */
typedef bool sign_fn(const struct node *node, struct signature *signature);

/* On more bytes than this, a kernel outlasts its launch, and is better left to overlap freely. */
enum { MOST_CAPTURED_BYTES = 48 << 20 };

struct graph_setup {
    int workers;
    int window;          /* the weight of nodes that may be in flight; most weigh 1 */
    bool spin;           /* idle threads have cores of their own */
    bool peers_are_near; /* a lone worker gets a message sooner than it could make nodes to wait for
                            it */
    bool dry;            /* every node is inline, and skips its work */
    const struct topology *topology; /* or NULL */
    struct network *network;         /* or NULL */
    struct device *gpu;              /* or NULL */
    bool capture;                    /* repeated kernel nodes become CUDA graphs */
    struct counters *counters;
    struct recorder *recorder; /* or NULL */
    /* For that, fills in the record of a node on the GPU. Returns NULL if it is to have none. */
    struct label *(*describe)(const struct node *node, struct record *record);
    /* Called with each failure, on any thread. */
    void (*on_failure)(void *context, const struct error *error);
    node_fn *run_task; /* of the kernel nodes that may fault */
    /* A kernel has faulted, for the reason in `error`, and it belongs to one of these tasks' nodes,
     * which are in program order. This rewords the error. */
    void (*describe_fault)(void *context, const struct node *const *suspects, size_t count,
                           struct error *error);
    void *context;
};

struct graph *graph_open(const struct graph_setup *setup, struct error *error);

/* Waits for all nodes, and ends the threads. The network is closed between this and graph_free,
 * since its thread may still be leaving the last node. */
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
/* Says that a node on the GPU may wait for other ranks, as all of NCCL's do. Such nodes are issued
 * in program order, and only when those ranks need nothing earlier from the GPU's thread. */
void node_may_await_peers(struct graph *graph);
/* A kernel node may then be run any number of times, with its stream only recording, or never. */
void node_allow_capture(struct graph *graph, sign_fn *sign);
/* Spends a microsecond or two on a task's kernel node, so that after a fault it is known to have
 * ended or not. A fault stops all kernels, so only one that ran `alone` is known to be
 * the cause. */
void node_trace(struct graph *graph, bool isolated);
node_id node_submit(struct graph *graph);

/* The node that is being built, but for its edges. */
struct node_model {
    size_t size;
    bool tiny;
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

/* Queues a task that is running once more, so that another worker joins in. It may be in a queue
 * only once at a time. Its function returns true to just one of its workers, the last. */
void node_offer(struct node *node);
bool graph_has_idle_worker(const struct graph *graph);
/* For a node on the GPU's thread: blocks until all that has been issued has ended. Loading code
 * behind a NCCL call could keep NCCL's own threads from the driver, and so wait for ever. */
void graph_drain_gpu(struct graph *graph);

bool node_ended(const struct graph *graph, node_id id);
/* Cheaper: all below this have ended. */
static inline node_id graph_oldest(const struct graph *graph) {
    return ((const struct graph_ids *)graph)->oldest;
}

/* Returns whether all nodes have ended. If only tiny ones have not, it first runs them; and with
 * near peers it gives messages a moment. */
bool graph_catch_up(struct graph *graph);

/* Calls `release` once all nodes so far have ended, and after what was deferred before. */
void graph_defer(struct graph *graph, void (*release)(void *), void *object);

/* These three are for another thread, which wants to say what this rank is doing. */
bool graph_is_awaited(const struct graph *graph); /* by the thread that launches, asleep */

/* If so, that thread is kept asleep while `visit` gets NULL, and then each node that has started
 * and not ended, oldest first. Returns whether it was. */
bool graph_inspect(struct graph *graph, void (*visit)(void *context, const struct node *node),
                   void *context);

/* Gives each thread that may run tasks, but for the one that launches. */
void graph_each_thread(const struct graph *graph, void (*visit)(void *context, pthread_t thread),
                       void *context);

/* Each of these may block, and runs brief nodes meanwhile. They are called only between the
 * program's calls, when every message that this rank owes for those is in the graph. */
void graph_wait(struct graph *graph, node_id id);
void graph_wait_all(struct graph *graph);
void graph_pace(struct graph *graph); /* waits if the window is full */
