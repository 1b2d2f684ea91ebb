/* Looking at the graph from a thread that has no part in it. */
#include "scheduler/workers.h"

bool graph_is_awaited(const struct graph *graph) {
    return atomic_load(&graph->workers->awaited) != NULL;
}

/* For one that has been submitted. With no edges, it keeps the count that it was built with. */
static bool has_started(struct node *node) {
    int blockers = atomic_load(&node->blockers);
    return blockers == 0 || blockers == BUILDING;
}

/* Only the thread that launches changes the ring or frees a node, and it wakes under this lock. */
bool graph_inspect(struct graph *graph, void (*visit)(void *context, const struct node *node),
                   void *context) {
    struct workers *workers = graph->workers;
    pthread_mutex_lock(&workers->seat_lock);
    bool sleeps = workers->program_sleeps;
    if (sleeps) {
        visit(context, NULL);
        for (node_id id = graph->ids.oldest; id < graph->ids.next; id++) {
            struct node *node = slot_of(graph, id)->node;
            if (has_started(node) && !node_has_ended(node)) visit(context, node);
        }
    }
    pthread_mutex_unlock(&workers->seat_lock);
    return sleeps;
}

void graph_each_thread(const struct graph *graph, void (*visit)(void *context, pthread_t thread),
                       void *context) {
    for (int c = 0; c < graph->workers->count; c++)
        visit(context, graph->workers->cores[c].thread);
    const struct effects *effects = atomic_load(&graph->effects);
    if (effects) visit(context, effects_thread(effects));
    if (graph->streams) visit(context, streams_thread(graph->streams));
}
