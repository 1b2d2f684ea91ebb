/* Finds loops in the GPU's work. A node whose signature has come before is added to a batch. Where
 * a batch ends depends only on the sequence of nodes, so a loop gives the same batches each time.
 *
 * Batches start at anchors, which are the signatures at which an earlier batch was cut. After other
 * work has interrupted a loop, the next anchor restores the same cuts. Nothing here affects
 * results. */
#include "scheduler/gpu_thread.h"

/* An outlier is a node that recurs at a much greater distance than the nodes around it. */
enum { OUTLIER_FACTOR = 4, OUTLIER_MARGIN = 8 };

enum { PERIOD_NODES = 2048, LOOK_EVERY = 4 /* periods */ };

/* This many nodes in a row that recur at one distance show a loop of that length. Its first command
 * graphs take a few iterations to come. */
enum { LOOP_STREAK = 32, ITERATIONS_LOOKED_AT = 4 };

/* A probe's pause doubles with each try, in case the function was only slow. */
enum { FIRST_PAUSE_NS = 32000, MOST_PAUSES = 6 };

enum state {
    UNSEEN,
    UNPROVEN, /* it may wait for its queue, which is probed only if it comes again */
    CAPTURABLE,
    UNCAPTURABLE
};

void batcher_open(struct batcher *batcher, struct dispatcher *dispatcher) {
    batcher->dispatcher = dispatcher;
    batcher->is_on = dispatcher->graph->setup.capture && dispatcher->gpu->backend->command_graphs;
    capturer_open(&batcher->capturer, dispatcher);
}

void batcher_close(struct batcher *batcher) {
    capturer_close(&batcher->capturer);
    free(batcher->nodes.sets);
}

static struct history_entry *entry_of(struct batcher *batcher, const struct signature *signature) {
    return history_find(&batcher->nodes, signature->work, batcher->clock);
}

void batcher_flush(struct batcher *batcher) {
    struct batch *batch = &batcher->batch;
    if (!batch->count) return;
    step_set uncapturable = capturer_issue(&batcher->capturer, batch);
    for (int n = 0; uncapturable && n < batch->count; n++)
        if (uncapturable >> n & 1) entry_of(batcher, &batch->signatures[n])->state = UNCAPTURABLE;
    batch->count = 0;
    memset(batcher->awaited, 0, sizeof batcher->awaited);
}

/* A wait fails during a capture, and the program's libraries may then abort, or report it later. So
 * each function is probed once with a pause, and then each of its signatures without one. */
static enum state issue_probed(struct batcher *batcher, struct node *node, uint64_t foreign) {
    struct digest key = digest_add(DIGEST_EMPTY, foreign);
    struct history_entry *function = history_find(&batcher->nodes, key, batcher->clock);
    function->seen_at = batcher->clock;
    if (function->state == UNCAPTURABLE) {
        dispatcher_issue(batcher->dispatcher, node, NULL);
        return UNCAPTURABLE;
    }
    struct probe probe = {
        .pause_ns = function->state == CAPTURABLE ? 0 : FIRST_PAUSE_NS << function->count};
    dispatcher_issue(batcher->dispatcher, node, &probe);
    if (probe.did_not_wait) return function->state = CAPTURABLE;
    if (probe.pause_ns && ++function->count == MOST_PAUSES) function->state = UNCAPTURABLE;
    return UNPROVEN;
}

/* Notes how much scratch memory the node takes. It cannot be captured if it allocates any other. */
static void issue_and_watch(struct batcher *batcher, struct node *node, struct history_entry *entry,
                            const struct signature *signature) {
    struct device *gpu = batcher->dispatcher->gpu;
    uint64_t allocations = batcher->capturer.ops->allocation_count(gpu);
    const struct scratch_use *scratch = &batcher->dispatcher->scratch;
    struct scratch_use before = *scratch;
    if (entry->state == UNPROVEN) {
        entry->state = (uint8_t)issue_probed(batcher, node, signature->foreign);
    } else {
        dispatcher_issue(batcher->dispatcher, node, NULL);
        if (entry->state == UNSEEN) entry->state = signature->foreign ? UNPROVEN : CAPTURABLE;
    }
    allocations += scratch->allocations - before.allocations;
    entry->scratch_class =
        (uint8_t)max64(entry->scratch_class, scratch_class(scratch->bytes - before.bytes));
    if (batcher->capturer.ops->allocation_count(gpu) != allocations ||
        entry->scratch_class > MOST_SCRATCH_CLASS)
        entry->state = UNCAPTURABLE;
}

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
    bool is_full = batch->count + (int64_t)distance > MOST_STEPS;
    if (entry->is_anchor) return is_full || !batcher->is_anchored;
    entry->is_anchor =
        batch->count == MOST_STEPS ||
        (is_full && batch->count && digest_equal(signature->work, batch->signatures[0].work));
    return entry->is_anchor;
}

static int first_of(step_set steps) {
    return (uint64_t)steps ? __builtin_ctzll((uint64_t)steps)
                           : 64 + __builtin_ctzll((uint64_t)(steps >> 64));
}

static void add_to_batch(struct batcher *batcher, struct node *node,
                         const struct signature *signature) {
    struct batch *batch = &batcher->batch;
    step_set after = 0;
    step_set indirect = 0;
    for (const struct predecessor *earlier = node->on_gpu->predecessors; earlier;
         earlier = earlier->next) {
        const struct location *at = dispatcher_find(batcher->dispatcher, earlier->id);
        if (at && at->queue == BATCHED) {
            after |= (step_set)1 << at->sequence;
            indirect |= batch->after[at->sequence];
        } else if (at && !at->is_small && at->sequence > batcher->awaited[at->queue]) {
            batcher->awaited[at->queue] = at->sequence;
        }
    }
    for (step_set direct = after & ~indirect; direct; direct &= direct - 1)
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
    uint64_t periods = batcher->capturer.since_graph++ / PERIOD_NODES;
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
    bool goes_on = entry->state != UNSEEN && entry->state != UNCAPTURABLE &&
                   distance == batcher->last_distance && distance > PERIOD_NODES / LOOK_EVERY;
    batcher->streak = goes_on ? batcher->streak + 1 : 0;
    batcher->last_distance = distance;
}

void batcher_take(struct batcher *batcher, struct node *node) {
    struct signature signature;
    if (!is_looking(batcher) || !node->on_gpu->sign || !node->on_gpu->sign(node, &signature)) {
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
    if (entry->state != CAPTURABLE || is_outlier(batcher, distance)) {
        batcher_flush(batcher);
        issue_and_watch(batcher, node, entry, &signature);
        return;
    }
    bool starts = starts_batch(batcher, entry, &signature, distance);
    bool is_anchor = entry->is_anchor;
    uint8_t scratch = entry->scratch_class;
    if (starts || would_delay(batcher, node)) batcher_flush(batcher);
    if (!batcher->batch.count) batcher->is_anchored = is_anchor;
    batcher->batch.scratch_classes[batcher->batch.count] = scratch;
    add_to_batch(batcher, node, &signature);
    if (atomic_load(&node->successors)) batcher_flush(batcher); /* the host waits for it */
}
