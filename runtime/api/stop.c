/* tsr_stop_requested. The job's ranks agree on the answer; see transport/job/stopping.h.
 *
 * A program may launch hundreds of steps before the first has ended, and a checkpoint would have to
 * wait for them all, long past any grace period. So the call also keeps the backlog short. Every
 * `stride` calls it marks the work so far, and waits for the work up to two marks earlier. The
 * stride adapts so that marks are about MARK_NS apart, or one step if steps are longer. */
#include "runtime/api/api.h"

enum { MARK_NS = 200000000, LONGEST_STRIDE = 4096 };

static void adapt_stride(struct backlog *backlog) {
    int64_t now = clock_ns();
    int64_t elapsed = max64(1, now - backlog->marked_at);
    int64_t fitting = backlog->calls * MARK_NS / elapsed;
    backlog->stride = min64(min64(fitting, 2 * backlog->calls), LONGEST_STRIDE);
    backlog->marked_at = now;
}

/* The stride adapts only once there are two marks. Before that nothing is waited for, so the
 * elapsed time says nothing about the length of a step. */
static void limit_backlog(struct graph *graph, struct backlog *backlog) {
    node_id next = node_current(graph);
    if (++backlog->calls < backlog->stride || next == backlog->newer_mark) return;
    /* Waiting for the newest first saves being woken for each of the others. */
    for (node_id id = backlog->older_mark; id > graph_oldest(graph); id--)
        if (!graph_try_wait(graph, id - 1)) return;
    if (backlog->older_mark) adapt_stride(backlog);
    backlog->older_mark = backlog->newer_mark;
    backlog->newer_mark = next;
    backlog->calls = 0;
}

bool(tsr_stop_requested)(tsr_runtime *rt, tsr_site site) {
    if (api_begin(rt, site) || rt->dry) return false;
    call_log_call(rt, "tsr_stop_requested", NULL, 0);
    limit_backlog(rt->graph, &rt->api->backlog);
    return job_stop_requested(rt->job);
}
