/* Ending a node: its successors are unblocked, and passed to the threads that run them. Any thread
 * may call these functions. */
#include "scheduler/private.h"

struct edge closed_list;

/* Fetches the header, and as much of the struct behind it as a task usually has. */
static void node_prefetch(const struct node *node) {
    for (int line = 0; line < 4; line++)
        __builtin_prefetch(&node[line]);
}

/* Puts the unblocked successors in front of `ready`. The edges are newest first, so the successors
 * end up in program order. After the exchange, the node's memory may be reused. */
static struct node *close_node(struct graph *graph, struct node *node, struct node *ready,
                               struct continuation *continuation) {
    struct edge *edge = atomic_exchange(&node->successors, &closed_list);
    while (edge) {
        struct node *successor = edge->successor;
        bool is_own =
            continuation && edge->worker != NO_WORKER && edge->worker == continuation->worker;
        edge = edge->next;
        if (is_own) {
            /* Only the oldest is reserved, so a newer one is unblocked after all. */
            struct node *newer = continuation->reserved;
            continuation->reserved = successor;
            node_prefetch(successor);
            successor = newer;
        }
        if (!successor || !node_unblock(successor, 1)) continue;
        successor->next = ready;
        ready = successor;
    }
    workers_note_end(graph->workers, node);
    return ready;
}

static void enqueue_ready(struct graph *graph, struct node *node) {
    if (node->kind == NODE_TASK)
        workers_push(graph->workers, node);
    else if (node->kind == NODE_EFFECT)
        effects_push(graph->effects, node);
    else
        gpu_thread_push(graph->gpu_thread, node);
}

/* A worker gives up its reserved task if it can run another at once. */
static void offer_continuation(struct graph *graph, struct continuation *continuation,
                               struct node *freed) {
    struct node *reserved = continuation->reserved;
    continuation->reserved = NULL;
    if (reserved && (node_has_one_blocker(reserved) || node_unblock(reserved, 1)))
        continuation->ready = reserved;
    if (continuation->ready)
        enqueue_ready(graph, freed);
    else
        continuation->ready = freed;
}

void node_end(struct node *node, struct continuation *continuation) {
    struct graph *graph = node->graph;
    for (struct node *ready = close_node(graph, node, NULL, continuation); ready;) {
        node = ready;
        ready = node->next;
        if (node->kind == NODE_INLINE) {
            if (node->run(node, &host_queue)) ready = close_node(graph, node, ready, NULL);
        } else if (node->kind == NODE_TASK && continuation) {
            offer_continuation(graph, continuation, node);
        } else {
            enqueue_ready(graph, node);
        }
    }
}

void node_offer(struct node *node) {
    workers_push(node->graph->workers, node);
}

bool graph_has_idle_worker(const struct graph *graph) {
    return workers_any_idle(graph->workers);
}

void node_finish(struct node *node) {
    node_end(node, NULL);
}

void node_start(struct node *node) {
    if (node->kind != NODE_INLINE)
        enqueue_ready(node->graph, node);
    else if (node->run(node, &host_queue))
        node_finish(node);
}

void graph_fail(struct graph *graph, const struct error *error) {
    if (capture_failed) {
        *capture_failed = true;
        return;
    }
    struct error cause;
    if (!graph_failed(graph) && diagnose_fault(&cause)) error = &cause;
    /* The callback comes first, so that a thread that sees the flag can find the cause. */
    graph->setup.on_failure(graph->setup.context, error);
    graph_count_trouble(graph, 1); /* first, since another thread may see only the flag */
    atomic_store(&graph->failed, true);
}

void graph_count_trouble(struct graph *graph, int change) {
    atomic_fetch_add(&graph->troubles, change);
}

bool graph_is_troubled(const struct graph *graph) {
    return atomic_load_explicit(&graph->troubles, memory_order_acquire) != 0;
}

bool graph_is_capturing(void) {
    return capture_failed != NULL;
}

bool graph_failed(const struct graph *graph) {
    return atomic_load_explicit(&graph->failed, memory_order_acquire);
}
