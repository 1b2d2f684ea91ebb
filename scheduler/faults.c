/* Finds the task whose kernel has faulted. The driver does not say which kernel it was, and events
 * can no longer be queried. So every issued node is a suspect, unless a fence or a marker shows
 * that it ended, or it follows a node that is known not to have ended. An isolated node that has
 * started and not ended is the cause. */
#include "scheduler/gpu_thread.h"

_Thread_local struct dispatcher *own_dispatcher;

/* What is known about one queue, in sequence numbers. */
struct progress {
    uint64_t ended;     /* up to here */
    uint64_t unended;   /* from here */
    uint64_t unstarted; /* from here */
};

typedef VEC(const struct node *) suspect_list;

#define EACH_RUNNING(node, sequence, queue)                                                        \
    for (const struct node *node = ((sequence) = (queue)->passed + 1, (queue)->running.head);      \
         node; node = node->next, (sequence)++)

static bool has_started_isolated(const struct dispatcher *dispatcher, const struct node *node) {
    return dispatcher->markers && node->on_gpu->is_isolated &&
           dispatcher->markers[ISOLATED_MARKER] == (uint32_t)node->on_gpu->id;
}

static struct progress read_markers(const struct dispatcher *dispatcher, int q) {
    const struct gpu_queue *queue = &dispatcher->queues[q];
    struct progress progress = {queue->passed, UINT64_MAX, UINT64_MAX};
    uint32_t ahead = dispatcher->markers ? dispatcher->markers[q] - (uint32_t)queue->passed : 0;
    if (ahead <= queue->issued - queue->passed) progress.ended += ahead;

    uint64_t sequence;
    EACH_RUNNING(node, sequence, queue) {
        if (sequence <= progress.ended || !node->on_gpu->is_traced) continue;
        progress.unended = sequence;
        progress.unstarted =
            sequence + (!node->on_gpu->is_isolated || has_started_isolated(dispatcher, node));
        break;
    }
    return progress;
}

static bool is_held_up(const struct dispatcher *dispatcher, const struct progress *progress,
                       const struct node *node) {
    for (const struct predecessor *each = node->on_gpu->predecessors; each; each = each->next) {
        const struct location *at = dispatcher_find(dispatcher, each->id);
        if (at && at->queue != BATCHED && at->sequence >= progress[at->queue].unended) return true;
    }
    return false;
}

/* A node whose predecessor has not ended has not started. Returns whether that was news. */
static bool follow_dependences(const struct dispatcher *dispatcher, struct progress *progress) {
    bool has_learnt = false;
    for (int q = 0; q < QUEUE_COUNT; q++) {
        uint64_t sequence;
        EACH_RUNNING(node, sequence, &dispatcher->queues[q]) {
            if (sequence >= progress[q].unstarted || !is_held_up(dispatcher, progress, node))
                continue;
            progress[q].unended = progress[q].unstarted = sequence;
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

static suspect_list list_suspects(const struct dispatcher *dispatcher) {
    struct progress progress[QUEUE_COUNT];
    for (int q = 0; q < QUEUE_COUNT; q++)
        progress[q] = read_markers(dispatcher, q);
    while (follow_dependences(dispatcher, progress)) {
    }

    suspect_list suspects = {0};
    bool any_unended = false;
    for (int q = 0; q < QUEUE_COUNT; q++) {
        uint64_t sequence;
        any_unended |= progress[q].unended != UINT64_MAX;
        EACH_RUNNING(node, sequence, &dispatcher->queues[q])
            if (sequence > progress[q].ended && sequence < progress[q].unstarted)
                VEC_PUSH(&suspects, node);
    }
    /* A fault takes a while to show, so the current node can be its cause only by having waited for
     * its own work. */
    if (dispatcher->current && !any_unended) VEC_PUSH(&suspects, dispatcher->current);
    return suspects;
}

/* Leaves the tasks among the suspects, in program order. */
static void narrow_down(const struct dispatcher *dispatcher, suspect_list *suspects) {
    suspect_list tasks = {0};
    if (suspects->count) qsort((void *)suspects->at, suspects->count, sizeof *suspects->at, by_age);
    VEC_EACH(each, suspects) {
        if (has_started_isolated(dispatcher, *each)) {
            tasks.count = 0;
            VEC_PUSH(&tasks, *each);
            break;
        }
        size_t count = 1;
        struct node *const *members =
            node_is_sequence(*each) ? sequence_members(*each, &count) : NULL;
        for (size_t m = 0; m < count; m++) {
            const struct node *node = members ? members[m] : *each;
            if (node->run == dispatcher->graph->setup.run_task) VEC_PUSH(&tasks, node);
        }
    }
    VEC_FREE(suspects);
    *suspects = tasks;
}

bool diagnose_fault(struct error *cause) {
    struct dispatcher *dispatcher = own_dispatcher;
    const struct fault_ops *faults = dispatcher ? dispatcher->gpu->backend->faults : NULL;
    if (!faults) return false;
    int q = 0;
    while (q < QUEUE_COUNT && !dispatcher->queues[q].base.native)
        q++;
    if (q == QUEUE_COUNT || !faults->has_faulted(&dispatcher->queues[q].base, cause)) return false;

    suspect_list suspects = list_suspects(dispatcher);
    narrow_down(dispatcher, &suspects);
    const struct graph_setup *setup = &dispatcher->graph->setup;
    setup->describe_fault(setup->context, suspects.at, suspects.count, cause);
    free((void *)suspects.at);
    return true;
}
