/* The nodes in flight: retiring them in program order, waiting for them, and limiting their number.
 * All of it runs on the program's thread. */
#include "scheduler/private.h"

/* With more brief nodes in flight than this, they would not stay in the cache. */
enum { FEW_ALONE = 48, FEW_A_WORKER = 128 };

/* The calls that are left move to the front only when they are the fewer, so that a long list costs
 * no more for each call than a short one. */
static void run_deferred(struct graph *graph) {
    __auto_type list = &graph->deferred;
    size_t done = graph->deferred_done;
    for (; done < list->count && list->at[done].after <= graph->ids.oldest; done++)
        list->at[done].release(list->at[done].object);
    if (2 * done >= list->count) {
        list->count -= done;
        memmove(list->at, list->at + done, list->count * sizeof *list->at);
        done = 0;
    }
    graph->deferred_done = done;
}

void graph_retire(struct graph *graph) {
    while (graph->ids.oldest < graph->ids.next &&
           node_has_ended(slot_of(graph, graph->ids.oldest)->node))
        graph->weight -= slot_of(graph, graph->ids.oldest++)->weight;
    arena_release(&graph->arena, graph->ids.oldest);
    if (graph->ids.oldest == graph->ids.next) arena_rewind(&graph->arena);
    if (graph->deferred.count) run_deferred(graph);
}

node_id graph_last_long_task(const struct graph *graph) {
    return graph->last_long_task;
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

/* Records that the program's thread is stalled until the end of the scope. */
struct stall {
    const struct label *label; /* NULL unless that is recorded */
    struct interval interval;
};

static struct stall stall_begin(const struct graph *graph, const char *why) {
    if (!graph->setup.recorder) return (struct stall){0};
    const struct label *label = recorder_label(graph->setup.recorder, why);
    return (struct stall){label, interval_begin_wait(label)};
}

static void stall_end(const struct stall *stall) {
    if (stall->label) interval_end(stall->label, stall->interval);
}

#define STALL_SCOPE(graph, why)                                                                    \
    __attribute__((cleanup(stall_end), unused)) struct stall stall = stall_begin(graph, why)

static node_id in_flight(const struct graph *graph) {
    return graph->ids.next - graph->ids.oldest;
}

static void help_until_ended(struct graph *graph, node_id id) {
    struct node *node = slot_of(graph, id)->node;
    workers_help(graph->workers, node, node, SPIN_THEN_SLEEP);
}

void graph_wait(struct graph *graph, node_id id) {
    if (node_ended(graph, id)) return;
    STALL_SCOPE(graph, "wait");
    help_until_ended(graph, id);
}

/* Waiting for the newest first saves being woken for each of the others. */
void graph_wait_all(struct graph *graph) {
    graph_retire(graph);
    if (!in_flight(graph)) return;
    STALL_SCOPE(graph, "wait");
    help_until_ended(graph, graph->ids.next - 1);
    for (graph_retire(graph); in_flight(graph) && graph->interrupt != INTERRUPT_MADE;
         graph_retire(graph))
        help_until_ended(graph, graph->ids.oldest);
}

bool graph_try_wait(struct graph *graph, node_id id) {
    interruptible_begin(graph);
    graph_wait(graph, id);
    return interruptible_end(graph);
}

bool graph_try_wait_all(struct graph *graph) {
    interruptible_begin(graph);
    graph_wait_all(graph);
    return interruptible_end(graph);
}

/* Launching in bursts lets the other workers run undisturbed. A lone worker does better to launch
 * whenever it has nothing to run, as while a message is on its way. */
static void make_room(struct graph *graph, node_id last, enum spin_limit spin_limit) {
    struct node *awaited = slot_of(graph, last)->node;
    struct node *oldest = slot_of(graph, graph->ids.oldest)->node;
    bool in_bursts = graph->setup.workers > 1;
    if (!node_has_ended(awaited))
        workers_help(graph->workers, in_bursts ? awaited : oldest, awaited, spin_limit);
    if (!node_has_ended(oldest)) workers_help(graph->workers, oldest, oldest, spin_limit);
    graph_retire(graph);
}

/* Runs tasks until only `few` nodes are in flight, as long as nodes keep ending. If they stop, a
 * later node may well be ready, so it is better to go on launching. */
static void reduce_in_flight(struct graph *graph, node_id few) {
    if (in_flight(graph) <= few) return;
    STALL_SCOPE(graph, "window");
    while (in_flight(graph) > few) {
        node_id oldest = graph->ids.oldest;
        make_room(graph, oldest + few / 2, graph->stuck == oldest ? SPIN_ONCE : SPIN_BRIEFLY);
        if (graph->ids.oldest != oldest) continue;
        graph->stuck = oldest;
        return;
    }
}

bool graph_empty_at_once(struct graph *graph) {
    graph_retire(graph);
    reduce_in_flight(graph, 0);
    return !in_flight(graph);
}

bool graph_is_serial(const struct graph *graph) {
    return graph->setup.workers == 1 && !graph->setup.network && !graph->setup.gpu;
}

/* A serial graph loses nothing by running brief nodes early. */
static bool has_only_short_nodes(const struct graph *graph) {
    node_id last = graph_is_serial(graph) ? graph->last_long_task : graph->last_not_tiny;
    return last < graph->ids.oldest;
}

bool graph_catch_up(struct graph *graph) {
    if (!in_flight(graph)) return true;
    graph_retire(graph);
    if (graph->setup.peers_are_near || graph_is_fenced(graph))
        reduce_in_flight(graph, 0);
    else if (has_only_short_nodes(graph))
        graph_wait_all(graph);
    return !in_flight(graph);
}

static bool window_full(const struct graph *graph) {
    size_t deferred = graph->deferred.count - graph->deferred_done;
    return graph->weight + (int64_t)deferred >= graph->setup.window;
}

__attribute__((noinline)) static void keep_few_in_flight(struct graph *graph) {
    node_id workers = (node_id)graph->setup.workers;
    if (graph->last_brief + 1 == graph->ids.next)
        reduce_in_flight(graph, workers == 1 ? FEW_ALONE : workers * FEW_A_WORKER);
    if (!window_full(graph)) return;
    STALL_SCOPE(graph, "window");
    interruptible_begin(graph);
    for (graph_retire(graph); window_full(graph) && graph->interrupt != INTERRUPT_MADE;)
        make_room(graph, graph->ids.oldest + in_flight(graph) / 8, SPIN_THEN_SLEEP);
    interruptible_end(graph);
}

/* A tiny task never enters the graph, nor does a call of a compiled step. After either, this costs
 * only the test. */
void graph_pace(struct graph *graph) {
    if (in_flight(graph) > (graph->open_run != NULL) || graph->deferred.count)
        keep_few_in_flight(graph);
}
