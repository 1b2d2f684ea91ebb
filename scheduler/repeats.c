/* Finding loops. A node whose signature has come before is held back, and what is held is cut into
 * runs in a way that depends only on the sequence, so that a loop gives the same runs each time.
 *
 * Runs start at anchors: signatures at which an earlier run was cut. After anything else has broken
 * in, the next anchor puts the runs back in step. Nothing here bears on results. */
#include "scheduler/streams.h"

/* A stray is much longer in coming again than the nodes round it. */
enum { STRAY_FACTOR = 4, STRAY_MARGIN = 8 };

enum { SPELL_NODES = 2048, LOOK_EVERY = 4 /* spells */ };

/* The pause doubles with each try, in case the function was only slow. */
enum { FIRST_PAUSE_NS = 32000, MOST_PAUSES = 6 };

enum state {
    UNSEEN,
    UNPROVEN, /* it may wait for its stream, which is looked into only if it comes again */
    FIT,
    UNFIT
};

void repeats_open(struct repeats *repeats, struct lanes *lanes) {
    repeats->lanes = lanes;
    repeats->is_on = lanes->graph->setup.capture && lanes->gpu->backend->command_graphs;
    replay_open(&repeats->replay, lanes);
}

void repeats_close(struct repeats *repeats) {
    replay_close(&repeats->replay);
    free(repeats->nodes.sets);
}

static struct note *note_of(struct repeats *repeats, const struct signature *signature) {
    return memo_find(&repeats->nodes, signature->work, repeats->clock);
}

void repeats_release(struct repeats *repeats) {
    struct held *held = &repeats->held;
    if (!held->count) return;
    step_set unfit = replay_issue(&repeats->replay, held);
    for (int n = 0; unfit && n < held->count; n++)
        if (unfit >> n & 1) note_of(repeats, &held->signatures[n])->state = UNFIT;
    held->count = 0;
    memset(repeats->awaited, 0, sizeof repeats->awaited);
}

/* A capture would make a wait fail, and the program's libraries may abort on that, or report it
 * later. So each function is watched closely once, and then each of its signatures more cheaply. */
static enum state issue_probed(struct repeats *repeats, struct node *node, const void *foreign) {
    struct digest key = digest_add(DIGEST_EMPTY, (uintptr_t)foreign);
    struct note *function = memo_find(&repeats->nodes, key, repeats->clock);
    function->seen_at = repeats->clock;
    if (function->state == UNFIT) {
        lanes_issue(repeats->lanes, node, NULL);
        return UNFIT;
    }
    struct probe probe = {.pause_ns =
                              function->state == FIT ? 0 : FIRST_PAUSE_NS << function->count};
    lanes_issue(repeats->lanes, node, &probe);
    if (probe.has_shown) return function->state = FIT;
    if (probe.pause_ns && ++function->count == MOST_PAUSES) function->state = UNFIT;
    return UNPROVEN;
}

/* A node that takes scratch memory cannot be captured. */
static void issue_and_watch(struct repeats *repeats, struct node *node, struct note *note,
                            const struct signature *signature) {
    struct device *gpu = repeats->lanes->gpu;
    uint64_t allocations = repeats->replay.ops->allocation_count(gpu);
    if (note->state == UNPROVEN) {
        note->state = (uint8_t)issue_probed(repeats, node, signature->foreign);
    } else {
        lanes_issue(repeats->lanes, node, NULL);
        if (note->state == UNSEEN) note->state = signature->foreign ? UNPROVEN : FIT;
    }
    if (repeats->replay.ops->allocation_count(gpu) != allocations) note->state = UNFIT;
}

static bool is_stray(struct repeats *repeats, uint32_t distance) {
    uint32_t usual = repeats->usual_distance;
    repeats->usual_distance = (uint32_t)max64(distance, usual - (usual + 7) / 8);
    return distance > (uint64_t)usual * STRAY_FACTOR + STRAY_MARGIN;
}

/* A graph starts only when all that it follows has ended. So what is held must not be kept waiting
 * for a transfer or a large kernel that only a later node needs. */
static bool would_delay(struct repeats *repeats, const struct node *node) {
    bool delays = false;
    for (const struct precedent *earlier = node->on_gpu->precedents; earlier;
         earlier = earlier->next) {
        const struct whereabouts *at = lanes_find(repeats->lanes, earlier->id);
        delays |= at && !at->is_small && at->ticket > repeats->awaited[at->lane];
    }
    return delays;
}

/* A run has as many whole trips as fit. `distance` is how long ago the signature last came. */
static bool starts_run(struct repeats *repeats, struct note *note,
                       const struct signature *signature, uint32_t distance) {
    const struct held *held = &repeats->held;
    bool is_full = held->count + (int64_t)distance > MOST_STEPS;
    if (note->is_anchor) return is_full || !repeats->is_anchored;
    note->is_anchor =
        held->count == MOST_STEPS ||
        (is_full && held->count && digest_equal(signature->work, held->signatures[0].work));
    return note->is_anchor;
}

static int first_of(step_set steps) {
    return (uint64_t)steps ? __builtin_ctzll((uint64_t)steps)
                           : 64 + __builtin_ctzll((uint64_t)(steps >> 64));
}

static void hold(struct repeats *repeats, struct node *node, const struct signature *signature) {
    struct held *held = &repeats->held;
    step_set after = 0;
    step_set indirect = 0;
    for (const struct precedent *earlier = node->on_gpu->precedents; earlier;
         earlier = earlier->next) {
        const struct whereabouts *at = lanes_find(repeats->lanes, earlier->id);
        if (at && at->lane == HELD) {
            after |= (step_set)1 << at->ticket;
            indirect |= held->after[at->ticket];
        } else if (at && !at->is_small && at->ticket > repeats->awaited[at->lane]) {
            repeats->awaited[at->lane] = at->ticket;
        }
    }
    for (step_set direct = after & ~indirect; direct; direct &= direct - 1)
        held->nodes[first_of(direct)]->on_gpu->held_followers++;
    if (!held->count) repeats->held_at = clock_ns();
    held->nodes[held->count] = node;
    held->signatures[held->count] = *signature;
    held->after[held->count] = after;
    lanes_note_held(repeats->lanes, node, held->count++);
}

/* Looking costs a tenth of a launch. So while it finds nothing, it is done only in spells. */
static bool is_looking(struct repeats *repeats) {
    uint64_t spells = repeats->replay.since_graph++ / SPELL_NODES;
    return repeats->is_on && (spells < 2 || spells % LOOK_EVERY == 0);
}

void repeats_take(struct repeats *repeats, struct node *node) {
    struct signature signature;
    if (!is_looking(repeats) || !node->on_gpu->sign || !node->on_gpu->sign(node, &signature)) {
        repeats_release(repeats);
        lanes_issue(repeats->lanes, node, NULL);
        return;
    }
    repeats->clock++;
    struct note *note = note_of(repeats, &signature);
    uint32_t distance = repeats->clock - note->seen_at;
    note->seen_at = repeats->clock;
    if (note->state != FIT || is_stray(repeats, distance)) {
        repeats_release(repeats);
        issue_and_watch(repeats, node, note, &signature);
        return;
    }
    bool starts = starts_run(repeats, note, &signature, distance);
    bool is_anchor = note->is_anchor;
    if (starts || would_delay(repeats, node)) repeats_release(repeats);
    if (!repeats->held.count) repeats->is_anchored = is_anchor;
    hold(repeats, node, &signature);
    if (atomic_load(&node->successors)) repeats_release(repeats); /* the host waits for it */
}
