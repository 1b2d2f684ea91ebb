/* Estimates a variant's running time from its recent points. The estimate decides how many
 * points share a node, and which thread may run the node. It is private to the rank, and affects
 * only speed. */
#include "runtime/nodes/node.h"

#include <limits.h>

enum {
    BATCH_NS = 8000, /* points are batched until a node lasts this long, far above its overhead */
    /* Batches grow beyond that while each worker still gets this many. They then cost less to
     * analyse, and share fewer edges. */
    AMPLE_BATCHES = 8,
    SMALL_BYTES = 32 << 10, /* points that have not been timed are batched only up to this size */
    UNTIMED_BATCH = 32,
    DOUBTED_NS = 4 * BRIEF_NS, /* small points may seem this long if their thread was descheduled */
    TINY_NS = 120,             /* handing a point to another core would take this long */
    TINY_LAUNCH_NS = 600,
    ALONE_TINY_NS = 5000, /* with one worker, tiny work only has to avoid delaying messages */
    SURPRISE_NS = 20 * BRIEF_NS,
    STEADY_RUNS = 8, /* measured, before work is trusted to be tiny */
};

static bool is_tiny(const tsr_runtime *rt, struct cost *estimate, int64_t cost, int points) {
    if (atomic_load_explicit(&estimate->steady_runs, memory_order_relaxed) < STEADY_RUNS)
        return false;
    /* With no messages to delay and no GPU to feed, the number of points does not matter. */
    bool is_isolated = rt->rank_count == 1 && !rt->data->memory.gpu;
    if (rt->workers == 1) return cost * (is_isolated ? 1 : points) < ALONE_TINY_NS;
    return cost < TINY_NS && cost * points < TINY_LAUNCH_NS;
}

static int power_of_two_below(int64_t n) {
    return n > 1 ? 1 << (63 - __builtin_clzll((uint64_t)n)) : 1;
}

/* The program may launch many steps before the first has run, so this cannot wait for a timing.
 * Each worker gets enough batches to balance points of any length. */
static int untimed_batch(const tsr_runtime *rt, int64_t point_bytes, int points) {
    if (point_bytes > SMALL_BYTES || points < 8 * AMPLE_BATCHES * rt->workers) return 1;
    return power_of_two_below(min64(points / (AMPLE_BATCHES * rt->workers), UNTIMED_BATCH));
}

/* A batch is either an equal share for each worker, or, if that would last too long, a power of
 * two, so that its size seldom changes. */
struct pacing cost_pace(struct variant *variant, int64_t point_bytes, int points) {
    const tsr_runtime *rt = variant->task->handle.rt;
    struct cost *estimate = cost_of(variant, point_bytes);
    int64_t cost = atomic_load_explicit(&estimate->ns, memory_order_relaxed);
    if (variant->task->never_inline || variant->info.processor != TSR_PROCESSOR_CPU)
        return (struct pacing){1, LENGTH_LONG};
    if (!cost || cost >= BRIEF_NS)
        return (struct pacing){cost < DOUBTED_NS ? untimed_batch(rt, point_bytes, points) : 1,
                               LENGTH_LONG};
    if (is_tiny(rt, estimate, cost, points)) return (struct pacing){points, LENGTH_TINY};
    if (points <= rt->workers) return (struct pacing){1, LENGTH_BRIEF};
    int share = (points - 1) / rt->workers + 1;
    if (cost * share <= BATCH_NS) return (struct pacing){share, LENGTH_BRIEF};
    int64_t length = min64(max64(cost * share / AMPLE_BATCHES, BATCH_NS), BRIEF_NS);
    return (struct pacing){power_of_two_below(length / cost), LENGTH_BRIEF};
}

/* One slow run, as when the thread was descheduled, raises the estimate at most fourfold, unless
 * the run was very slow. Only real changes are stored, so that the cache line stays shared. */
void cost_note(struct variant *variant, int64_t point_bytes, int points, int64_t elapsed_ns) {
    struct cost *estimate = cost_of(variant, point_bytes);
    int64_t before = atomic_load_explicit(&estimate->ns, memory_order_relaxed);
    int steady = atomic_load_explicit(&estimate->steady_runs, memory_order_relaxed);
    int64_t cost = min64(elapsed_ns / points + 1, INT_MAX);
    if (before && cost > 4 * before && elapsed_ns < SURPRISE_NS) cost = 4 * before;
    if (cost > before + before / 2 || cost < before - before / 4)
        atomic_store_explicit(&estimate->ns, (int)cost, memory_order_relaxed);

    int now = elapsed_ns >= BRIEF_NS ? 0 : steady + (steady < STEADY_RUNS);
    if (now != steady) atomic_store_explicit(&estimate->steady_runs, now, memory_order_relaxed);
}
