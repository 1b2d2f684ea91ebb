/* What follows when a node ends: its successors are freed, each to where it runs. Any thread. */
#include "scheduler/private.h"

struct edge closed_list;

/* Its header, and as much of the work behind it as a task usually has. */
static void node_prefetch(const struct node *node) {
    for (int line = 0; line < 4; line++)
        __builtin_prefetch(&node[line]);
}

/* Puts the freed successors in front of `ready`. The edges are newest first, so that leaves them in
 * program order. The node's memory may be reused from the exchange on. */
static struct node *close_node(struct graph *graph, struct node *node, struct node *ready,
                               struct heir *heir) {
    struct edge *edge = atomic_exchange(&node->successors, &closed_list);
    while (edge) {
        struct node *successor = edge->successor;
        bool is_home = heir && edge->home != NO_HOME && edge->home == heir->home;
        edge = edge->next;
        if (is_home) {
            /* The oldest is held, so a newer one is let go after all. */
            struct node *newer = heir->held;
            heir->held = successor;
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

static void hand_over(struct graph *graph, struct node *node) {
    if (node->kind == NODE_TASK)
        workers_push(graph->workers, node);
    else if (node->kind == NODE_EFFECT)
        effects_push(graph->effects, node);
    else
        streams_push(graph->streams, node);
}

/* A worker does not wait for the task that it holds if it can have another at once. */
static void inherit(struct graph *graph, struct heir *heir, struct node *freed) {
    struct node *held = heir->held;
    heir->held = NULL;
    if (held && (node_has_one_blocker(held) || node_unblock(held, 1))) heir->ready = held;
    if (heir->ready)
        hand_over(graph, freed);
    else
        heir->ready = freed;
}

void node_end(struct node *node, struct heir *heir) {
    struct graph *graph = node->graph;
    for (struct node *ready = close_node(graph, node, NULL, heir); ready;) {
        node = ready;
        ready = node->next;
        if (node->kind == NODE_INLINE) {
            if (node->run(node, &host_queue)) ready = close_node(graph, node, ready, NULL);
        } else if (node->kind == NODE_TASK && heir) {
            inherit(graph, heir, node);
        } else {
            hand_over(graph, node);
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
        hand_over(node->graph, node);
    else if (node->run(node, &host_queue))
        node_finish(node);
}

void graph_fail(struct graph *graph, const struct error *error) {
    if (rehearsal_failed) {
        *rehearsal_failed = true;
        return;
    }
    struct error cause;
    if (!graph_failed(graph) && blame_kernel(&cause)) error = &cause;
    /* The owner hears first, so whoever sees the flag can ask it why. */
    graph->setup.on_failure(graph->setup.context, error);
    atomic_store(&graph->failed, true);
}

bool graph_failed(const struct graph *graph) {
    return atomic_load_explicit(&graph->failed, memory_order_acquire);
}
