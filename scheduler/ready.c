/* A core's ready tasks: the highest priority first, and among equals the oldest.
 *
 * Most tasks become ready in that order, and join a FIFO list. The others go to a pairing heap.
 * Both are linked through the nodes, so nothing is allocated. */
#include "scheduler/workers.h"

static bool goes_before(const struct node *a, const struct node *b) {
    if (a->priority != b->priority) return a->priority > b->priority;
    return (int32_t)(a->age - b->age) < 0;
}

static struct node *meld(struct node *a, struct node *b) {
    if (!a || !b) return a ? a : b;
    struct node *parent = goes_before(b, a) ? b : a;
    struct node *child = parent == a ? b : a;
    child->next = parent->child;
    parent->child = child;
    return parent;
}

/* Melds them in pairs, and then the pairs from the last. That keeps the amortised cost of a pop
 * logarithmic. */
static struct node *meld_siblings(struct node *first) {
    struct node *pairs = NULL;
    while (first) {
        struct node *second = first->next;
        struct node *rest = second ? second->next : NULL;
        struct node *pair = meld(first, second);
        pair->next = pairs;
        pairs = pair;
        first = rest;
    }
    struct node *heap = NULL;
    while (pairs) {
        struct node *rest = pairs->next;
        heap = meld(heap, pairs);
        pairs = rest;
    }
    return heap;
}

static struct node *first_of(const struct ready *ready) {
    struct node *head = ready->fifo.head;
    return !head || (ready->heap && goes_before(ready->heap, head)) ? ready->heap : head;
}

static void unlock(struct ready *ready) {
    const struct node *first = first_of(ready);
    if (first) atomic_store_explicit(&ready->top, first->priority, memory_order_relaxed);
    spin_unlock(&ready->locked);
}

void ready_push(struct ready *ready, struct node *node) {
    node->child = NULL;
    spin_lock(&ready->locked);
    if (ready->fifo.head && goes_before(node, ready->fifo.tail))
        ready->heap = meld(ready->heap, node);
    else
        node_queue_push(&ready->fifo, node);
    atomic_fetch_add(&ready->count, 1);
    unlock(ready);
}

struct node *ready_pop(struct ready *ready, bool only_brief) {
    spin_lock(&ready->locked);
    struct node *node = first_of(ready);
    if (node && only_brief && !node->brief) node = NULL;
    if (node) {
        if (node == ready->heap)
            ready->heap = meld_siblings(node->child);
        else
            node_queue_pop(&ready->fifo);
        int left = atomic_load_explicit(&ready->count, memory_order_relaxed) - 1;
        atomic_store_explicit(&ready->count, left, memory_order_relaxed);
    }
    unlock(ready);
    return node;
}
