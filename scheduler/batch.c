/* Finds loops in the GPU's work. A node whose signature has come before is added to a batch. Where
 * a batch ends depends only on the sequence of nodes, so a loop gives the same batches each time.
 *
 * Batches start at anchors, which are the signatures at which an earlier batch was cut. After other
 * work has interrupted a loop, the next anchor restores the same cuts.
 *
 * A batch's command graph has the digest of the nodes' signatures and dependences as its key, so it
 * is used only for the same work on the same memory. */
#include "scheduler/gpu_thread.h"

/* An outlier is a node that recurs at a much greater distance than the nodes around it. */
enum { OUTLIER_FACTOR = 4, OUTLIER_MARGIN = 8 };

enum { PERIOD_NODES = 2048, LOOK_EVERY = 4 /* periods */ };

/* This many nodes in a row that recur at one distance show a loop of that length. Its first command
 * graphs take a few iterations to come. */
enum { LOOP_STREAK = 32, ITERATIONS_LOOKED_AT = 4 };

/* A probe's pause doubles with each try, in case the function was only slow. */
enum { FIRST_PAUSE_NS = 32000, MOST_PAUSES = 6 };

/* A slice is captured once it has come this many times, and with this many nodes in all. */
enum { LEAST_OCCURRENCES = 3, LEAST_NODES_SEEN = 64, LEAST_PART = 4 };

/* ---- Histories ---- */

/* With a set for each digest and three to spare, one digest in 7,000 finds its set full. */
enum { LEAST_SETS = 1 << 13, MOST_SETS = 1 << 19, SETS_A_DIGEST = 4 };

static struct history_entry *set_of(const struct history *history, uint64_t tag) {
    return history->sets[(tag >> 1) & (history->set_count - 1)];
}

/* Grows the table, within a limit, until it rarely forgets one of this many digests. That moves its
 * entries. */
static void history_reserve(struct history *history, size_t count) {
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

/* A new entry is all zeros but for its tag, and replaces the least recently seen one. */
static struct history_entry *history_find(struct history *history, struct digest key,
                                          uint32_t now) {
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

void batcher_open(struct batcher *batcher, struct dispatcher *dispatcher) {
    batcher->dispatcher = dispatcher;
    batcher->is_on = dispatcher->graph->setup.capture && dispatcher->gpu->backend->command_graphs;
    capturer_open(&batcher->capturer, dispatcher);
}

void batcher_close(struct batcher *batcher) {
    capturer_close(&batcher->capturer);
    free(batcher->nodes.sets);
    free(batcher->slices.sets);
}

static struct history_entry *entry_of(struct batcher *batcher, const struct signature *signature) {
    return history_find(&batcher->nodes, signature->work, batcher->clock);
}

/* ---- Issuing a batch ---- */

/* Consecutive nodes of the batch. */
struct slice {
    int first, count;
};

static int first_of(batch_set nodes) {
    return (uint64_t)nodes ? __builtin_ctzll((uint64_t)nodes)
                           : 64 + __builtin_ctzll((uint64_t)(nodes >> 64));
}

static struct digest slice_key(const struct batch *batch, struct slice slice) {
    struct digest key = DIGEST_EMPTY;
    for (int n = slice.first; n < slice.first + slice.count; n++) {
        batch_set after = batch->after[n] >> slice.first;
        key = digest_add(digest_join(key, batch->signatures[n].work), (uint64_t)after);
        if (n - slice.first >= 64) key = digest_add(key, (uint64_t)(after >> 64));
    }
    return key;
}

struct history_entry *batcher_count_occurrence(struct batcher *batcher, struct digest key) {
    struct history_entry *entry = history_find(&batcher->slices, key, ++batcher->slice_clock);
    entry->seen_at = batcher->slice_clock;
    if (entry->count < UINT8_MAX) entry->count++;
    return entry;
}

static bool is_due(struct batcher *batcher, struct digest key, int count) {
    struct history_entry *entry = batcher_count_occurrence(batcher, key);
    if (entry->count < LEAST_OCCURRENCES || entry->count * count < LEAST_NODES_SEEN ||
        !capturer_pay(&batcher->capturer, count))
        return false;
    entry->count = 0;
    return true;
}

static struct captured *capture_slice(struct batcher *batcher, struct slice slice,
                                      struct digest key, int *failed) {
    const struct batch *batch = &batcher->batch;
    struct command_list list = {0};
    for (int n = slice.first; n < slice.first + slice.count; n++) {
        int after[MOST_BATCHED];
        size_t count = 0;
        for (batch_set left = batch->after[n]; left; left &= left - 1)
            after[count++] = first_of(left);
        command_list_add(&list, batch->nodes[n],
                         batch->signatures[n].foreign ? COMMAND_FOREIGN : COMMAND_OWN,
                         batch->scratch_classes[n], after, count, slice.first);
    }
    struct captured *captured = capturer_capture(&batcher->capturer, key, &list, failed);
    for (int n = 0; captured && n < slice.count; n++)
        captured->commands[n].arguments = batch->signatures[slice.first + n].arguments;
    if (*failed >= 0)
        entry_of(batcher, &batch->signatures[slice.first + *failed])->seen.state = UNCAPTURABLE;
    return captured;
}

static bool update_arguments(struct batcher *batcher, struct slice slice,
                             struct captured *captured) {
    const struct batch *batch = &batcher->batch;
    for (int n = 0; n < slice.count; n++) {
        struct digest arguments = batch->signatures[slice.first + n].arguments;
        if (digest_equal(captured->commands[n].arguments, arguments)) continue;
        captured->commands[n].arguments = DIGEST_EMPTY;
        if (!capturer_update(&batcher->capturer, captured, batch->nodes + slice.first, n))
            return false;
        captured->commands[n].arguments = arguments;
    }
    return true;
}

/* The slice's command graph, ready to be launched; or NULL. Once a capture has set `failed`, no
 * other is tried. */
static const struct captured *graph_for(struct batcher *batcher, struct slice slice, int *failed) {
    if (slice.count < 2 || *failed >= 0 || graph_is_troubled(batcher->dispatcher->graph))
        return NULL;
    struct digest key = slice_key(&batcher->batch, slice);
    struct captured *captured = cache_find(&batcher->capturer.graphs, key);
    if (!captured && is_due(batcher, key, slice.count))
        captured = capture_slice(batcher, slice, key, failed);
    return captured && update_arguments(batcher, slice, captured) ? captured : NULL;
}

/* A loop may be interrupted anywhere, which leaves a batch of any length. So a batch with no
 * command graph is cut into slices whose lengths are powers of two, since those recur far
 * sooner. */
void batcher_flush(struct batcher *batcher) {
    struct batch *batch = &batcher->batch;
    if (!batch->count) return;
    int failed = -1;
    for (struct slice slice = {0}; slice.first < batch->count; slice.first += slice.count) {
        int left = slice.count = batch->count - slice.first;
        const struct captured *captured = graph_for(batcher, slice, &failed);
        if (!captured && left >= LEAST_PART)
            slice.count = 1 << (31 - __builtin_clz((unsigned)left));
        if (slice.count < left) captured = graph_for(batcher, slice, &failed);
        capturer_issue(&batcher->capturer, captured, batch->nodes + slice.first, slice.count);
        if (captured) batcher->since_graph = 0;
    }
    batch->count = 0;
    memset(batcher->awaited, 0, sizeof batcher->awaited);
}

/* ---- Finding out what can be captured ---- */

/* A wait fails during a capture, and the program's libraries may then abort, or report it later. So
 * each function is probed once with a pause, and then each of its signatures without one. */
static enum capturability issue_probed(struct batcher *batcher, struct node *node,
                                       uint64_t foreign) {
    struct digest key = digest_add(DIGEST_EMPTY, foreign);
    struct history_entry *function = history_find(&batcher->nodes, key, batcher->clock);
    function->seen_at = batcher->clock;
    if (function->seen.state == UNCAPTURABLE) {
        dispatcher_issue(batcher->dispatcher, node, NULL);
        return UNCAPTURABLE;
    }
    struct probe probe = {
        .pause_ns = function->seen.state == CAPTURABLE ? 0 : FIRST_PAUSE_NS << function->count};
    dispatcher_issue(batcher->dispatcher, node, &probe);
    if (probe.did_not_wait) return function->seen.state = CAPTURABLE;
    if (probe.pause_ns && ++function->count == MOST_PAUSES) function->seen.state = UNCAPTURABLE;
    return UNPROVEN;
}

/* Notes how much scratch memory the node takes. It cannot be captured if it allocates any other. */
void batcher_observe(struct batcher *batcher, struct node *node, const struct signature *signature,
                     struct observation *seen) {
    struct device *gpu = batcher->dispatcher->gpu;
    uint64_t allocations = batcher->capturer.ops->allocation_count(gpu);
    const struct scratch_use *scratch = &batcher->dispatcher->scratch;
    struct scratch_use before = *scratch;
    if (seen->state == UNPROVEN) {
        seen->state = (uint8_t)issue_probed(batcher, node, signature->foreign);
    } else {
        dispatcher_issue(batcher->dispatcher, node, NULL);
        if (seen->state == UNSEEN) seen->state = signature->foreign ? UNPROVEN : CAPTURABLE;
    }
    allocations += scratch->allocations - before.allocations;
    seen->scratch_class =
        (uint8_t)max64(seen->scratch_class, scratch_class(scratch->bytes - before.bytes));
    if (batcher->capturer.ops->allocation_count(gpu) != allocations ||
        seen->scratch_class > MOST_SCRATCH_CLASS)
        seen->state = UNCAPTURABLE;
}

/* ---- Collecting a batch ---- */

static bool is_outlier(struct batcher *batcher, uint32_t distance) {
    uint32_t usual = batcher->usual_distance;
    batcher->usual_distance = (uint32_t)max64(distance, usual - (usual + 7) / 8);
    return distance > (uint64_t)usual * OUTLIER_FACTOR + OUTLIER_MARGIN;
}

/* A command graph starts only when all its predecessors have ended. So the batch must not be made
 * to wait for a transfer or a large kernel that only this later node needs. */
static bool would_delay(struct batcher *batcher, const struct node *node) {
    bool delays = false;
    for (const struct predecessor *earlier = node->on_gpu->predecessors; earlier;
         earlier = earlier->next) {
        const struct location *at = dispatcher_find(batcher->dispatcher, earlier->id);
        delays |= at && !at->is_small && at->sequence > batcher->awaited[at->queue];
    }
    return delays;
}

/* A batch has as many whole iterations as fit. The signature last came `distance` nodes ago. */
static bool starts_batch(struct batcher *batcher, struct history_entry *entry,
                         const struct signature *signature, uint32_t distance) {
    const struct batch *batch = &batcher->batch;
    bool is_full = batch->count + (int64_t)distance > MOST_BATCHED;
    if (entry->is_anchor) return is_full || !batcher->is_anchored;
    entry->is_anchor =
        batch->count == MOST_BATCHED ||
        (is_full && batch->count && digest_equal(signature->work, batch->signatures[0].work));
    return entry->is_anchor;
}

static void add_to_batch(struct batcher *batcher, struct node *node,
                         const struct signature *signature) {
    struct batch *batch = &batcher->batch;
    batch_set after = 0;
    batch_set indirect = 0;
    for (const struct predecessor *earlier = node->on_gpu->predecessors; earlier;
         earlier = earlier->next) {
        const struct location *at = dispatcher_find(batcher->dispatcher, earlier->id);
        if (at && at->queue == BATCHED) {
            after |= (batch_set)1 << at->sequence;
            indirect |= batch->after[at->sequence];
        } else if (at && !at->is_small && at->sequence > batcher->awaited[at->queue]) {
            batcher->awaited[at->queue] = at->sequence;
        }
    }
    for (batch_set direct = after & ~indirect; direct; direct &= direct - 1)
        batch->nodes[first_of(direct)]->on_gpu->batched_followers++;
    if (!batch->count) batcher->started_at = clock_ns();
    batch->nodes[batch->count] = node;
    batch->signatures[batch->count] = *signature;
    batch->after[batch->count] = after;
    dispatcher_note_batched(batcher->dispatcher, node, batch->count++);
}

/* Looking for loops costs a tenth of a launch. While it finds none, it is done in only one period
 * of every LOOK_EVERY. */
static bool is_looking(struct batcher *batcher) {
    uint64_t periods = batcher->since_graph++ / PERIOD_NODES;
    if (batcher->looks_left) {
        batcher->looks_left--;
        return true;
    }
    if (batcher->is_on && (periods < 2 || periods % LOOK_EVERY == 0)) return true;
    batcher->clock++; /* so that distances count the nodes that were passed over */
    return false;
}

/* A loop that is not much shorter than a period is first seen only in parts. The search then makes
 * room for all of the loop, and looks at all of it. */
static void fit_long_loop(struct batcher *batcher) {
    if (batcher->streak < LOOP_STREAK) return;
    batcher->streak = 0;
    batcher->looks_left = (uint64_t)batcher->last_distance * ITERATIONS_LOOKED_AT;
    history_reserve(&batcher->nodes, batcher->last_distance);
}

static void note_distance(struct batcher *batcher, const struct history_entry *entry,
                          uint32_t distance) {
    bool goes_on = entry->seen.state != UNSEEN && entry->seen.state != UNCAPTURABLE &&
                   distance == batcher->last_distance && distance > PERIOD_NODES / LOOK_EVERY;
    batcher->streak = goes_on ? batcher->streak + 1 : 0;
    batcher->last_distance = distance;
}

void batcher_take(struct batcher *batcher, struct node *node) {
    struct signature signature;
    if (!is_looking(batcher) || !node->on_gpu->is_small || !node->on_gpu->sign(node, &signature)) {
        batcher_flush(batcher);
        dispatcher_issue(batcher->dispatcher, node, NULL);
        return;
    }
    batcher->clock++;
    fit_long_loop(batcher);
    struct history_entry *entry = entry_of(batcher, &signature);
    uint32_t distance = batcher->clock - entry->seen_at;
    entry->seen_at = batcher->clock;
    note_distance(batcher, entry, distance);
    if (entry->seen.state != CAPTURABLE || is_outlier(batcher, distance)) {
        batcher_flush(batcher);
        batcher_observe(batcher, node, &signature, &entry->seen);
        return;
    }
    bool starts = starts_batch(batcher, entry, &signature, distance);
    bool is_anchor = entry->is_anchor;
    uint8_t scratch = entry->seen.scratch_class;
    if (starts || would_delay(batcher, node)) batcher_flush(batcher);
    if (!batcher->batch.count) batcher->is_anchored = is_anchor;
    batcher->batch.scratch_classes[batcher->batch.count] = scratch;
    add_to_batch(batcher, node, &signature);
    if (atomic_load(&node->successors)) batcher_flush(batcher); /* the host waits for it */
}
