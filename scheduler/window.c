/* The nodes in flight: retiring them in program order, waiting for them, and keeping them few. All
 * on the thread that launches. */
#include "scheduler/private.h"

/* Brief nodes in flight, beyond which they would not stay in the cache. */
enum { FEW_ALONE = 48, FEW_A_WORKER = 128 };

static void run_deferred(struct graph *graph) {
    size_t kept = 0;
    VEC_EACH(item, &graph->deferred) {
        if (item->after <= graph->ids.oldest)
            item->release(item->object);
        else
            graph->deferred.at[kept++] = *item;
    }
    graph->deferred.count = kept;
}

void graph_retire(struct graph *graph) {
    while (graph->ids.oldest < graph->ids.next &&
           node_has_ended(slot_of(graph, graph->ids.oldest)->node))
        graph->weight -= slot_of(graph, graph->ids.oldest++)->weight;
    arena_release(&graph->arena, graph->ids.oldest);
    if (graph->ids.oldest == graph->ids.next) arena_rewind(&graph->arena);
    if (graph->deferred.count && graph->deferred.at[0].after <= graph->ids.oldest)
        run_deferred(graph);
}

bool node_ended(const struct graph *graph, node_id id) {
    return id < graph->ids.oldest ||
           (id < graph->ids.next && node_has_ended(slot_of(graph, id)->node));
}

void graph_defer(struct graph *graph, void (*release)(void *), void *object) {
    if (graph->ids.oldest == graph->ids.next && !graph->deferred.count)
        release(object);
    else
        VEC_PUSH(&graph->deferred, (struct deferred){graph->ids.next, release, object});
}

/* The program's thread is held up until the end of the scope. */
struct hold_up {
    const struct label *label; /* NULL unless that is recorded */
    struct interval interval;
};

static struct hold_up hold_up_begin(const struct graph *graph, const char *why) {
    if (!graph->setup.recorder) return (struct hold_up){0};
    const struct label *label = recorder_label(graph->setup.recorder, why);
    return (struct hold_up){label, interval_begin_wait(label)};
}

static void hold_up_end(const struct hold_up *hold_up) {
    if (hold_up->label) interval_end(hold_up->label, hold_up->interval);
}

#define HELD_UP(graph, why)                                                                        \
    __attribute__((cleanup(hold_up_end), unused)) struct hold_up held_up = hold_up_begin(graph, why)

static node_id in_flight(const struct graph *graph) {
    return graph->ids.next - graph->ids.oldest;
}

static void help_until_ended(struct graph *graph, node_id id) {
    struct node *node = slot_of(graph, id)->node;
    workers_help(graph->workers, node, node, FOR_EVER);
}

void graph_wait(struct graph *graph, node_id id) {
    if (node_ended(graph, id)) return;
    HELD_UP(graph, "wait");
    help_until_ended(graph, id);
}

/* Waiting for the newest first saves being woken for each of the others. */
void graph_wait_all(struct graph *graph) {
    graph_retire(graph);
    if (!in_flight(graph)) return;
    HELD_UP(graph, "wait");
    help_until_ended(graph, graph->ids.next - 1);
    for (graph_retire(graph); in_flight(graph); graph_retire(graph))
        help_until_ended(graph, graph->ids.oldest);
}

/* Launching in bursts lets the other workers run undisturbed. A lone worker does better to launch
 * whenever it has nothing to run, as while a message is on its way. */
static void make_way(struct graph *graph, node_id last, enum patience patience) {
    struct node *awaited = slot_of(graph, last)->node;
    struct node *oldest = slot_of(graph, graph->ids.oldest)->node;
    bool in_bursts = graph->setup.workers > 1;
    if (!node_has_ended(awaited))
        workers_help(graph->workers, in_bursts ? awaited : oldest, awaited, patience);
    if (!node_has_ended(oldest)) workers_help(graph->workers, oldest, oldest, patience);
    graph_retire(graph);
}

/* Works until only `few` nodes are in flight, for as long as they keep ending. When they do not,
 * something later may well be ready, so it is better to go on launching. */
static void thin_out(struct graph *graph, node_id few) {
    if (in_flight(graph) <= few) return;
    HELD_UP(graph, "window");
    while (in_flight(graph) > few) {
        node_id oldest = graph->ids.oldest;
        make_way(graph, oldest + few / 2, graph->stuck == oldest ? FOR_A_GLANCE : FOR_A_MOMENT);
        if (graph->ids.oldest != oldest) continue;
        graph->stuck = oldest;
        return;
    }
}

bool graph_catch_up(struct graph *graph) {
    if (!in_flight(graph)) return true;
    graph_retire(graph);
    if (graph->setup.peers_are_near)
        thin_out(graph, 0);
    else if (graph->last_lasting < graph->ids.oldest)
        graph_wait_all(graph);
    return !in_flight(graph);
}

static bool window_full(const struct graph *graph) {
    return graph->weight + (int64_t)graph->deferred.count >= graph->setup.window;
}

__attribute__((noinline)) static void keep_few_in_flight(struct graph *graph) {
    node_id workers = (node_id)graph->setup.workers;
    if (graph->last_brief + 1 == graph->ids.next)
        thin_out(graph, workers == 1 ? FEW_ALONE : workers * FEW_A_WORKER);
    if (!window_full(graph)) return;
    HELD_UP(graph, "window");
    for (graph_retire(graph); window_full(graph);)
        make_way(graph, graph->ids.oldest + in_flight(graph) / 8, FOR_EVER);
}

/* After a tiny task, which never enters the graph, this is only the test. */
void graph_pace(struct graph *graph) {
    if (in_flight(graph) || graph->deferred.count) keep_few_in_flight(graph);
}
