/* What follows when a node ends: its successors are freed, each to where it runs. Any thread. */
#include "scheduler/private.h"

struct edge closed_list;

/* Puts the freed successors in front of `ready`. The edges are newest first, so that leaves them in
 * program order. The node's memory may be reused from the exchange on. */
static struct node *close_node(struct graph *graph, struct node *node, struct node *ready) {
    struct edge *edge = atomic_exchange(&node->successors, &closed_list);
    while (edge) {
        struct node *successor = edge->successor;
        edge = edge->next;
        if (!node_unblock(successor, 1)) continue;
        successor->next = ready;
        ready = successor;
    }
    workers_note_end(graph->workers, node);
    return ready;
}

static void hand_over(struct graph *graph, struct node *node, struct worker *self) {
    if (node->kind == NODE_TASK)
        workers_push(graph->workers, self, node);
    else if (node->kind == NODE_EFFECT)
        effects_push(graph->effects, node);
    else
        streams_push(graph->streams, node);
}

struct node *node_end(struct node *node, struct worker *self) {
    struct graph *graph = node->graph;
    struct node *kept = NULL;
    for (struct node *ready = close_node(graph, node, NULL); ready;) {
        node = ready;
        ready = node->next;
        if (node->kind == NODE_INLINE) {
            if (node->run(node, NULL)) ready = close_node(graph, node, ready);
        } else if (node->kind == NODE_TASK && self && !kept) {
            kept = node;
        } else {
            hand_over(graph, node, self);
        }
    }
    return kept;
}

void node_finish(struct node *node) {
    node_end(node, NULL);
}

void node_start(struct node *node) {
    if (node->kind != NODE_INLINE)
        hand_over(node->graph, node, NULL);
    else if (node->run(node, NULL))
        node_finish(node);
}

void graph_fail(struct graph *graph, const struct error *error) {
    /* The owner hears first, so whoever sees the flag can ask it why. */
    graph->setup.on_failure(graph->setup.context, error);
    atomic_store(&graph->failed, true);
}

bool graph_failed(const struct graph *graph) {
    return atomic_load_explicit(&graph->failed, memory_order_acquire);
}
