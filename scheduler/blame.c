/* The driver says that some kernel has faulted, but not which, and no event can be asked any more.
 * So every node that has been issued is a suspect, unless a fence or a mark shows that it ended, or
 * it follows one that is known not to have. One that has started alone and not ended is
 * the cause. */
#include "scheduler/streams.h"

_Thread_local struct lanes *own_lanes;

/* In tickets of one lane. */
struct progress {
    uint64_t ended;     /* up to here */
    uint64_t unended;   /* from here */
    uint64_t unstarted; /* from here */
};

typedef VEC(const struct node *) suspect_list;

#define EACH_RUNNING(node, ticket, lane)                                                           \
    for (const struct node *node = ((ticket) = (lane)->passed + 1, (lane)->running.head); node;    \
         node = node->next, (ticket)++)

static bool has_started_alone(const struct lanes *lanes, const struct node *node) {
    return lanes->marks && node->on_gpu->is_alone &&
           lanes->marks[LONER_MARK] == (uint32_t)node->on_gpu->id;
}

static struct progress read_marks(const struct lanes *lanes, int l) {
    const struct lane *lane = &lanes->lane[l];
    struct progress progress = {lane->passed, UINT64_MAX, UINT64_MAX};
    uint32_t ahead = lanes->marks ? lanes->marks[l] - (uint32_t)lane->passed : 0;
    if (ahead <= lane->issued - lane->passed) progress.ended += ahead;

    uint64_t ticket;
    EACH_RUNNING(node, ticket, lane) {
        if (ticket <= progress.ended || !node->on_gpu->is_traced) continue;
        progress.unended = ticket;
        progress.unstarted = ticket + (!node->on_gpu->is_alone || has_started_alone(lanes, node));
        break;
    }
    return progress;
}

static bool is_held_up(const struct lanes *lanes, const struct progress *progress,
                       const struct node *node) {
    for (const struct precedent *each = node->on_gpu->precedents; each; each = each->next) {
        const struct whereabouts *at = lanes_find(lanes, each->id);
        if (at && at->lane != HELD && at->ticket >= progress[at->lane].unended) return true;
    }
    return false;
}

/* Returns whether it has learnt anything. */
static bool follow_dependences(const struct lanes *lanes, struct progress *progress) {
    bool has_learnt = false;
    for (int l = 0; l < LANE_COUNT; l++) {
        uint64_t ticket;
        EACH_RUNNING(node, ticket, &lanes->lane[l]) {
            if (ticket >= progress[l].unstarted || !is_held_up(lanes, progress, node)) continue;
            progress[l].unended = progress[l].unstarted = ticket;
            has_learnt = true;
        }
    }
    return has_learnt;
}

static int by_age(const void *a, const void *b) {
    node_id first = (*(const struct node *const *)a)->on_gpu->id;
    node_id second = (*(const struct node *const *)b)->on_gpu->id;
    return (first > second) - (first < second);
}

static suspect_list list_suspects(const struct lanes *lanes) {
    struct progress progress[LANE_COUNT];
    for (int l = 0; l < LANE_COUNT; l++)
        progress[l] = read_marks(lanes, l);
    while (follow_dependences(lanes, progress)) {
    }

    suspect_list suspects = {0};
    bool any_unended = false;
    for (int l = 0; l < LANE_COUNT; l++) {
        uint64_t ticket;
        any_unended |= progress[l].unended != UINT64_MAX;
        EACH_RUNNING(node, ticket, &lanes->lane[l])
            if (ticket > progress[l].ended && ticket < progress[l].unstarted)
                VEC_PUSH(&suspects, node);
    }
    /* A fault takes a while to show, so it is this node's only if that has waited for its work. */
    if (lanes->in_hand && !any_unended) VEC_PUSH(&suspects, lanes->in_hand);
    return suspects;
}

static void narrow_down(const struct lanes *lanes, suspect_list *suspects) {
    size_t kept = 0;
    VEC_EACH(each, suspects) {
        if (has_started_alone(lanes, *each)) {
            *suspects->at = *each;
            kept = 1;
            break;
        }
        if ((*each)->run == lanes->graph->setup.run_task) suspects->at[kept++] = *each;
    }
    suspects->count = kept;
    if (kept) qsort((void *)suspects->at, kept, sizeof *suspects->at, by_age);
}

bool blame_kernel(struct error *cause) {
    struct lanes *lanes = own_lanes;
    const struct fault_ops *faults = lanes ? lanes->gpu->backend->faults : NULL;
    if (!faults) return false;
    int l = 0;
    while (l < LANE_COUNT && !lanes->lane[l].base.native)
        l++;
    if (l == LANE_COUNT || !faults->has_faulted(&lanes->lane[l].base, cause)) return false;

    suspect_list suspects = list_suspects(lanes);
    narrow_down(lanes, &suspects);
    const struct graph_setup *setup = &lanes->graph->setup;
    setup->describe_fault(setup->context, suspects.at, suspects.count, cause);
    free((void *)suspects.at);
    return true;
}
