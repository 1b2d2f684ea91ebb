/* Only broadcasts and all_gathers are written out. Reversing their steps, and turning each copy
 * into a fold in the other direction, gives reduces and reduce_scatters. An all_reduce is a
 * reversed collective followed by a forward one, except that a small one by halving uses swaps. */
#include "transport/collectives/schedule.h"

#include <assert.h>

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

/* The `count` members are in a list, or with NULL are all of them. `me` and `root`
 * are positions. */
static void broadcast_by_tree(const int *members, int count, int me, int root, int parts, int round,
                              step_list *steps) {
    if (count < 2) return;
    int from_root = (me - root + count) % count;
    int span = span_of(from_root, count);
    int parent = (me - span % count + count) % count;
    if (from_root) add(steps, round, STEP_RECEIVE, members ? members[parent] : parent, 0, parts);
    for (int gap = span / 2; gap > 0; gap /= 2) {
        int child = (me + gap) % count;
        if (from_root + gap < count)
            add(steps, round + 1, STEP_SEND, members ? members[child] : child, 0, parts);
    }
}

/* ---- Two levels ---- */

/* The members in order of host. Host h has those from starts[h] up to starts[h + 1]. */
struct levels {
    VEC(int) members, starts;
    int host_count;
    int my_host, my_local_index; /* a local index is a position among a host's members */
};

static struct levels levels_of(struct membership group, int first) {
    struct levels levels = {0};
    bool *listed = NEW_ARRAY(bool, (size_t)group.size);
    for (int i = 0; i < group.size; i++) {
        int leader = (first + i) % group.size;
        if (listed[leader]) continue;
        VEC_PUSH(&levels.starts, (int)levels.members.count);
        for (int j = i, local_index = 0; j < group.size; j++) {
            int member = (first + j) % group.size;
            if (group.hosts[member] != group.hosts[leader]) continue;
            if (member == group.me) {
                levels.my_host = levels.host_count;
                levels.my_local_index = local_index;
            }
            listed[member] = true;
            VEC_PUSH(&levels.members, member);
            local_index++;
        }
        levels.host_count++;
    }
    VEC_PUSH(&levels.starts, group.size);
    free(listed);
    assert(levels.members.at && levels.host_count > 0);
    return levels;
}

static void levels_free(struct levels *levels) {
    VEC_FREE(&levels->members);
    VEC_FREE(&levels->starts);
}

static int size_of_host(const struct levels *levels, int host) {
    return levels->starts.at[host + 1] - levels->starts.at[host];
}

/* A local index past the host's last member wraps round. */
static int member_at(const struct levels *levels, int host, int local_index) {
    return levels->members.at[levels->starts.at[host] + local_index % size_of_host(levels, host)];
}

/* A tree over the hosts' first members, and then one within each host. */
static void broadcast_in_two_levels(struct membership group, int round, step_list *steps) {
    struct levels levels = levels_of(group, group.root);
    int *leaders = NEW_ARRAY(int, (size_t)group.size);
    for (int host = 0; host < levels.host_count; host++)
        leaders[host] = member_at(&levels, host, 0);
    if (!levels.my_local_index)
        broadcast_by_tree(leaders, levels.host_count, levels.my_host, 0, group.size, round, steps);
    broadcast_by_tree(levels.members.at + levels.starts.at[levels.my_host],
                      size_of_host(&levels, levels.my_host), levels.my_local_index, 0, group.size,
                      round + 2, steps);
    free(leaders);
    levels_free(&levels);
}

/* Adds a step with `peer` for each part that this host gets through the member at a local index:
 * that member's own part, and parts of other hosts. If `peer` is NULL, adds only the other hosts'
 * parts, each as a step with its owner. */
static void add_parts_via(const struct levels *levels, int local_index, int round,
                          enum step_action action, const int *peer, step_list *steps) {
    int stride = size_of_host(levels, levels->my_host);
    for (int host = 0; host < levels->host_count; host++) {
        if (!peer && host == levels->my_host) continue;
        for (int theirs = local_index; theirs < size_of_host(levels, host); theirs += stride) {
            int owner = member_at(levels, host, theirs);
            add(steps, round, action, peer ? *peer : owner, owner, owner + 1);
        }
    }
}

/* A part crosses once to each other host, to the member with its owner's local index, which then
 * forwards it within that host. */
static void all_gather_in_two_levels(struct membership group, int round, step_list *steps) {
    struct levels levels = levels_of(group, 0);
    for (int gap = 1; gap < levels.host_count; gap++) {
        int peer =
            member_at(&levels, (levels.my_host + gap) % levels.host_count, levels.my_local_index);
        add(steps, round, STEP_SEND, peer, group.me, group.me + 1);
    }
    add_parts_via(&levels, levels.my_local_index, round, STEP_RECEIVE, NULL, steps);

    int host_size = size_of_host(&levels, levels.my_host);
    for (int gap = 1; gap < host_size; gap++) {
        int local_index = (levels.my_local_index + gap) % host_size;
        int neighbour = member_at(&levels, levels.my_host, local_index);
        add_parts_via(&levels, levels.my_local_index, round + 1, STEP_SEND, &neighbour, steps);
        add_parts_via(&levels, local_index, round + 1, STEP_RECEIVE, &neighbour, steps);
    }
    levels_free(&levels);
}

/* ---- Halving and doubling ---- */

/* Each half of the members from `lo` up to `hi` runs the collective by itself, and then the
 * halves pair off. If the lower half has an extra member, the upper half's last sends to it too.
 * With `swaps` this is a whole
 * all_reduce, and else an all_gather. Returns the next round. */
// NOLINTNEXTLINE(misc-no-recursion)
static int join_halves(struct membership group, int lo, int hi, bool swaps, int round,
                       step_list *steps) {
    if (hi - lo < 2) return round;
    int middle = hi - (hi - lo) / 2;
    bool lower = group.me < middle;
    int first = lower ? lo : middle;
    int end = lower ? middle : hi;
    round = join_halves(group, first, end, swaps, round, steps);

    int partner = lower ? group.me + (middle - lo) : group.me - (middle - lo);
    bool serves_two = (hi - lo) % 2 && group.me == hi - 1;
    if (swaps) {
        if (serves_two) add(steps, round, STEP_SEND, middle - 1, 0, group.size);
        add(steps, round + 1, partner < hi ? STEP_SWAP : STEP_FOLD, (int)min64(partner, hi - 1), 0,
            group.size);
        return round + 2;
    }
    if (partner < hi) add(steps, round, STEP_SEND, partner, first, end);
    if (serves_two) add(steps, round, STEP_SEND, middle - 1, first, end);
    add(steps, round, STEP_RECEIVE, (int)min64(partner, hi - 1), lower ? middle : lo,
        lower ? hi : middle);
    return round + 1;
}

/* ---- The two that are written out ---- */

static void broadcast(tsr_algorithm algorithm, struct membership group, int round,
                      step_list *steps) {
    int size = group.size;
    int me = (group.me - group.root + size) % size; /* counted from the root */
    if (algorithm == TSR_ALGORITHM_DIRECT) {
        if (me) add(steps, round, STEP_RECEIVE, group.root, 0, size);
        for (int child = 1; me == 0 && child < size; child++)
            add(steps, round + 1, STEP_SEND, (child + group.root) % size, 0, size);
    } else if (algorithm == TSR_ALGORITHM_RING) {
        if (me) add(steps, round, STEP_RECEIVE, (group.me - 1 + size) % size, 0, size);
        if (me + 1 < size) add(steps, round + 1, STEP_SEND, (group.me + 1) % size, 0, size);
    } else if (algorithm == TSR_ALGORITHM_TWO_LEVEL) {
        broadcast_in_two_levels(group, round, steps);
    } else {
        broadcast_by_tree(NULL, size, group.me, group.root, size, round, steps);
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

static void all_gather_by_gaps(bool direct, int size, int me, int round, step_list *steps) {
    for (int gap = 1; gap < size; gap++) {
        int behind = (me - gap + size) % size;
        if (direct) {
            add(steps, round, STEP_SEND, (me + gap) % size, me, me + 1);
            add(steps, round, STEP_RECEIVE, behind, behind, behind + 1);
        } else {
            int newest = (behind + 1) % size;
            add(steps, round + gap, STEP_SEND, (me + 1) % size, newest, newest + 1);
            add(steps, round + gap, STEP_RECEIVE, (me - 1 + size) % size, behind, behind + 1);
        }
    }
}

static void all_gather(tsr_algorithm algorithm, struct membership group, int round,
                       step_list *steps) {
    if (algorithm == TSR_ALGORITHM_TREE)
        all_gather_by_tree(group.size, group.me, round, steps);
    else if (algorithm == TSR_ALGORITHM_HALVING)
        join_halves(group, 0, group.size, false, round, steps);
    else if (algorithm == TSR_ALGORITHM_TWO_LEVEL)
        all_gather_in_two_levels(group, round, steps);
    else
        all_gather_by_gaps(algorithm == TSR_ALGORITHM_DIRECT, group.size, group.me, round, steps);
}

/* Negates the rounds, so that a forward collective from round 1 can follow. */
static void reverse_steps(step_list *steps) {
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

bool schedule_divides(struct method method) {
    if (method.kind != TSR_ALL_REDUCE)
        return method.kind == TSR_ALL_GATHER || method.kind == TSR_REDUCE_SCATTER;
    if (method.algorithm == TSR_ALGORITHM_HALVING || method.algorithm == TSR_ALGORITHM_TWO_LEVEL)
        return !method.small;
    return method.algorithm != TSR_ALGORITHM_TREE;
}

void schedule_make(struct method method, struct membership group, step_list *steps) {
    bool divides = schedule_divides(method);
    steps->count = 0;
    if (method.kind == TSR_ALL_REDUCE && method.algorithm == TSR_ALGORITHM_HALVING && !divides) {
        join_halves(group, 0, group.size, true, 0, steps);
        return;
    }
    __auto_type copying = divides ? all_gather : broadcast;
    copying(method.algorithm, group, 0, steps);
    if (method.kind == TSR_ALL_GATHER || method.kind == TSR_BROADCAST) return;
    reverse_steps(steps);
    if (method.kind == TSR_ALL_REDUCE) copying(method.algorithm, group, 1, steps);
}
