/* Issues batches of nodes as command graphs. A command graph's key is the digest of its nodes'
 * signatures and of the dependences among them, so it is used only for the same work on the same
 * memory. If its instances move, it is never found again, and the cache evicts it in time. */
#include "scheduler/gpu_thread.h"

/* A slice is captured once it has come this many times, and with this many nodes in all. */
enum { LEAST_OCCURRENCES = 3, LEAST_NODES_SEEN = 64 };

/* Capturing a node costs as much as two or three launches. Captures are paid for with credit, so
 * that work which only seems to repeat loses little. A node earns a little credit when it is
 * launched by itself, and more within a command graph. */
enum {
    CAPTURE_COST = 64,
    LAUNCH_EARNS = 1,
    GRAPH_LAUNCH_EARNS = 16,
    MOST_CREDIT = 8192 * CAPTURE_COST
};

enum { NODES_KEPT = 16384, LEAST_PART = 4 };

struct captured {
    struct command_graph *graph;
    struct graph_scratch scratch;
    struct digest arguments[]; /* that each step has in the graph; zeros if not known */
};

/* Consecutive nodes of a batch. */
struct slice {
    const struct batch *batch;
    int first, count;
};

/* What capture_step is given. */
struct steps {
    struct dispatcher *dispatcher;
    struct node *const *nodes;
    const struct graph_scratch *scratch;
};

_Thread_local bool *capture_failed;

/* With a set for each digest and three to spare, one digest in 7,000 finds its set full. */
enum { LEAST_SETS = 1 << 13, MOST_SETS = 1 << 19, SETS_A_DIGEST = 4 };

static struct history_entry *set_of(const struct history *history, uint64_t tag) {
    return history->sets[(tag >> 1) & (history->set_count - 1)];
}

void history_reserve(struct history *history, size_t count) {
    struct history old = *history;
    if (!history->set_count) history->set_count = LEAST_SETS;
    while (history->set_count < count * SETS_A_DIGEST && history->set_count < MOST_SETS)
        history->set_count *= 2;
    if (history->set_count == old.set_count) return;
    history->sets = memory_zeroed(history->set_count, sizeof *history->sets);
    for (size_t s = 0; s < old.set_count; s++)
        for (int way = 0; way < HISTORY_WAYS; way++)
            if (old.sets[s][way].tag) set_of(history, old.sets[s][way].tag)[way] = old.sets[s][way];
    free(old.sets);
}

struct history_entry *history_find(struct history *history, struct digest key, uint32_t now) {
    if (!history->sets) history_reserve(history, 0);
    uint64_t tag = digest_add(key, key.b).a | 1;
    struct history_entry *set = set_of(history, tag);
    struct history_entry *oldest = set;
    for (struct history_entry *entry = set; entry < set + HISTORY_WAYS; entry++) {
        if (entry->tag == tag) return entry;
        if (!entry->tag || (oldest->tag && now - entry->seen_at > now - oldest->seen_at))
            oldest = entry;
    }
    *oldest = (struct history_entry){.tag = tag};
    return oldest;
}

static void drop_captured(void *context, void *object) {
    struct capturer *capturer = context;
    struct captured *captured = object;
    capturer->ops->destroy(capturer->dispatcher->gpu, captured->graph);
    graph_scratch_destroy(&captured->scratch, capturer->dispatcher, &capturer->scratch);
    free(captured);
}

void capturer_open(struct capturer *capturer, struct dispatcher *dispatcher) {
    capturer->dispatcher = dispatcher;
    capturer->ops = dispatcher->gpu->backend->command_graphs;
    capturer->graphs =
        (struct cache){.limit = NODES_KEPT, .drop = drop_captured, .context = capturer};
    capturer->credit = MOST_CREDIT;
}

void capturer_close(struct capturer *capturer) {
    cache_clear(&capturer->graphs);
    free(capturer->slices.sets);
}

static struct digest slice_key(const struct slice *slice) {
    struct digest key = DIGEST_EMPTY;
    for (int n = slice->first; n < slice->first + slice->count; n++) {
        step_set after = slice->batch->after[n] >> slice->first;
        key = digest_add(digest_join(key, slice->batch->signatures[n].work), (uint64_t)after);
        if (n - slice->first >= 64) key = digest_add(key, (uint64_t)(after >> 64));
    }
    return key;
}

/* A failure is not reported here. A real one comes again when the node is issued by itself. */
static bool capture_step(void *context, int step, struct queue *queue) {
    const struct steps *steps = context;
    struct node *node = steps->nodes[step];
    graph_scratch_offer(steps->scratch, steps->dispatcher, step);
    bool failed = false;
    capture_failed = &failed;
    node->run(node, queue);
    capture_failed = NULL;
    return !failed;
}

static bool is_due(struct capturer *capturer, struct digest key, int count) {
    struct history_entry *entry = history_find(&capturer->slices, key, ++capturer->clock);
    entry->seen_at = capturer->clock;
    if (entry->count < UINT8_MAX) entry->count++;
    if (entry->count < LEAST_OCCURRENCES || entry->count * count < LEAST_NODES_SEEN ||
        capturer->credit < count * CAPTURE_COST)
        return false;
    entry->count = 0;
    capturer->credit -= count * CAPTURE_COST;
    return true;
}

static struct captured *capture_slice(struct capturer *capturer, struct slice *slice,
                                      struct digest key, step_set *uncapturable) {
    step_set after[MOST_STEPS];
    for (int n = 0; n < slice->count; n++)
        after[n] = slice->batch->after[slice->first + n] >> slice->first;
    struct graph_scratch scratch;
    if (!graph_scratch_create(&scratch, capturer->dispatcher, &capturer->scratch,
                              slice->batch->scratch_classes + slice->first, after, slice->count))
        return NULL;
    struct steps steps = {capturer->dispatcher, slice->batch->nodes + slice->first, &scratch};
    int failed_step;
    struct command_graph *graph = capturer->ops->capture(
        capturer->dispatcher->gpu, after, slice->count, capture_step, &steps, &failed_step);
    if (failed_step >= 0) *uncapturable |= (step_set)1 << (slice->first + failed_step);
    if (!graph) {
        graph_scratch_destroy(&scratch, capturer->dispatcher, &capturer->scratch);
        return NULL;
    }

    struct captured *captured =
        memory_zeroed(1, sizeof *captured + (size_t)slice->count * sizeof *captured->arguments);
    captured->graph = graph;
    captured->scratch = scratch;
    for (int n = 0; n < slice->count; n++)
        captured->arguments[n] = slice->batch->signatures[slice->first + n].arguments;
    cache_insert(&capturer->graphs, key, captured, (size_t)slice->count);
    counter_add(&capturer->dispatcher->graph->setup.counters->graphs, 1);
    return captured;
}

static bool update_arguments(struct capturer *capturer, struct slice *slice,
                             struct captured *captured) {
    struct steps steps = {capturer->dispatcher, slice->batch->nodes + slice->first,
                          &captured->scratch};
    for (int n = 0; n < slice->count; n++) {
        struct digest arguments = slice->batch->signatures[slice->first + n].arguments;
        if (digest_equal(captured->arguments[n], arguments)) continue;
        captured->arguments[n] = DIGEST_EMPTY;
        if (!capturer->ops->update(capturer->dispatcher->gpu, captured->graph, n, capture_step,
                                   &steps))
            return false;
        captured->arguments[n] = arguments;
    }
    return true;
}

static void earn(struct capturer *capturer, int amount) {
    capturer->credit = min64(capturer->credit + amount, MOST_CREDIT);
}

static bool issue_as_graph(struct capturer *capturer, struct slice slice, step_set *uncapturable) {
    if (slice.count < 2 || *uncapturable || graph_is_troubled(capturer->dispatcher->graph))
        return false;
    struct digest key = slice_key(&slice);
    struct captured *captured = cache_find(&capturer->graphs, key);
    if (!captured && is_due(capturer, key, slice.count))
        captured = capture_slice(capturer, &slice, key, uncapturable);
    /* After a failure nodes skip their work, so what has just been captured may be wrong. */
    if (!captured || !update_arguments(capturer, &slice, captured) ||
        graph_failed(capturer->dispatcher->graph))
        return false;
    dispatcher_issue_graph(capturer->dispatcher, captured->graph, slice.batch->nodes + slice.first,
                           slice.count);
    earn(capturer, slice.count * GRAPH_LAUNCH_EARNS);
    capturer->since_graph = 0;
    return true;
}

/* A loop may be interrupted anywhere, which leaves a batch of any length. So a batch with no
 * command graph is cut into slices whose lengths are powers of two, since those recur far
 * sooner. */
step_set capturer_issue(struct capturer *capturer, const struct batch *batch) {
    step_set uncapturable = 0;
    for (int first = 0, part; first < batch->count; first += part) {
        int left = batch->count - first;
        if (issue_as_graph(capturer, (struct slice){batch, first, left}, &uncapturable)) break;
        part = left < LEAST_PART ? left : 1 << (31 - __builtin_clz((unsigned)left));
        if (part < left &&
            issue_as_graph(capturer, (struct slice){batch, first, part}, &uncapturable))
            continue;
        for (int n = first; n < first + part; n++)
            dispatcher_issue(capturer->dispatcher, batch->nodes[n], NULL);
        earn(capturer, part * LAUNCH_EARNS);
    }
    return uncapturable;
}
