/* Only broadcasts and all_gathers are written out. Played backwards, with each copy become a fold
 * the other way, they are reduces and reduce_scatters; and an all_reduce is one of each. */
#include "transport/collectives/schedule.h"

static void add(step_list *steps, int round, enum step_action action, int peer, int first,
                int end) {
    VEC_PUSH(steps, (struct step){round, action, peer, first, end});
}

/* In the binomial tree, a member's subtree is the next `span` members, and its parent is `span`
 * before it. The root's span is the power of two that covers the group. */
static int span_of(int member, int size) {
    int span = 1;
    while (span < size && !(member & span))
        span *= 2;
    return span;
}

static void broadcast(tsr_algorithm algorithm, struct membership group, int round,
                      step_list *steps) {
    int size = group.size;
    int me = (group.me - group.root + size) % size; /* counted from the root */
    int span = span_of(me, size);

    int parent = algorithm == TSR_ALGORITHM_DIRECT ? 0 : me - span;
    if (algorithm == TSR_ALGORITHM_RING) parent = me - 1;
    if (me) add(steps, round, STEP_RECEIVE, (parent + group.root) % size, 0, size);

    if (algorithm == TSR_ALGORITHM_DIRECT) {
        for (int child = 1; me == 0 && child < size; child++)
            add(steps, round + 1, STEP_SEND, (child + group.root) % size, 0, size);
    } else if (algorithm == TSR_ALGORITHM_RING) {
        if (me + 1 < size) add(steps, round + 1, STEP_SEND, (group.me + 1) % size, 0, size);
    } else {
        for (int gap = span / 2; gap > 0; gap /= 2)
            if (me + gap < size) add(steps, round + 1, STEP_SEND, (group.me + gap) % size, 0, size);
    }
}

/* Subtrees' parts go up to member 0, and then each subtree gets the parts outside it. */
static void all_gather_by_tree(int size, int me, int round, step_list *steps) {
    int span = span_of(me, size);
    int end = (int)min64(me + span, size);
    for (int gap = 1; gap < span && me + gap < size; gap *= 2)
        add(steps, round, STEP_RECEIVE, me + gap, me + gap, (int)min64(me + 2 * gap, size));
    if (me) {
        add(steps, round + 1, STEP_SEND, me - span, me, end);
        add(steps, round + 2, STEP_RECEIVE, me - span, 0, me);
        add(steps, round + 2, STEP_RECEIVE, me - span, end, size);
    }
    for (int gap = span / 2; gap > 0; gap /= 2) {
        if (me + gap >= size) continue;
        add(steps, round + 3, STEP_SEND, me + gap, 0, me + gap);
        add(steps, round + 3, STEP_SEND, me + gap, (int)min64(me + 2 * gap, size), size);
    }
}

static void all_gather(tsr_algorithm algorithm, struct membership group, int round,
                       step_list *steps) {
    int size = group.size;
    int me = group.me;
    if (algorithm == TSR_ALGORITHM_TREE) {
        all_gather_by_tree(size, me, round, steps);
        return;
    }
    for (int gap = 1; gap < size; gap++) {
        int behind = (me - gap + size) % size;
        if (algorithm == TSR_ALGORITHM_DIRECT) {
            add(steps, round, STEP_SEND, (me + gap) % size, me, me + 1);
            add(steps, round, STEP_RECEIVE, behind, behind, behind + 1);
        } else {
            int newest = (behind + 1) % size;
            add(steps, round + gap, STEP_SEND, (me + 1) % size, newest, newest + 1);
            add(steps, round + gap, STEP_RECEIVE, (me - 1 + size) % size, behind, behind + 1);
        }
    }
}

/* Leaves the rounds at or below 0. */
static void play_backwards(step_list *steps) {
    for (size_t i = 0; i < steps->count / 2; i++) {
        struct step early = steps->at[i];
        steps->at[i] = steps->at[steps->count - 1 - i];
        steps->at[steps->count - 1 - i] = early;
    }
    VEC_EACH(step, steps) {
        step->round = -step->round;
        step->action = step->action == STEP_SEND ? STEP_FOLD : STEP_SEND;
    }
}

bool schedule_divides(tsr_collective kind, tsr_algorithm algorithm) {
    if (kind != TSR_ALL_REDUCE) return kind == TSR_ALL_GATHER || kind == TSR_REDUCE_SCATTER;
    return algorithm == TSR_ALGORITHM_DIRECT || algorithm == TSR_ALGORITHM_RING;
}

void schedule_make(tsr_collective kind, tsr_algorithm algorithm, struct membership group,
                   step_list *steps) {
    __auto_type copying = schedule_divides(kind, algorithm) ? all_gather : broadcast;
    steps->count = 0;
    copying(algorithm, group, 0, steps);
    if (kind == TSR_ALL_GATHER || kind == TSR_BROADCAST) return;
    play_backwards(steps);
    if (kind == TSR_ALL_REDUCE) copying(algorithm, group, 1, steps);
}
