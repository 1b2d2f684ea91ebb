/* Estimates a variant's running time from its recent points. The estimate decides how many
 * points share a node, and which thread may run the node. It is private to the rank, and affects
 * only speed. */
#include "runtime/nodes/node.h"

enum {
    BATCH_NS = 8000, /* points are batched until a node lasts this long, far above its overhead */
    TINY_NS = 120,   /* handing a point to another core would take this long */
    TINY_LAUNCH_NS = 600,
    ALONE_TINY_NS = 5000, /* with one worker, tiny work only has to avoid delaying messages */
    SURPRISE_NS = 20 * BRIEF_NS,
    STEADY_RUNS = 8, /* measured, before work is trusted to be tiny */
};

/* The expected time of one point, in nanoseconds; or 0 if it is not known. */
static int64_t expected(struct variant *variant, int64_t point_bytes) {
    if (variant->task->effects || variant->info.processor != TSR_PROCESSOR_CPU ||
        point_bytes / 2 > atomic_load_explicit(&variant->cost_bytes, memory_order_relaxed))
        return 0;
    return atomic_load_explicit(&variant->cost_ns, memory_order_relaxed);
}

static bool is_tiny(const tsr_runtime *rt, struct variant *variant, int64_t cost, int points) {
    if (atomic_load_explicit(&variant->steady_runs, memory_order_relaxed) < STEADY_RUNS)
        return false;
    if (rt->workers == 1) return cost * points < ALONE_TINY_NS;
    return cost < TINY_NS && cost * points < TINY_LAUNCH_NS;
}

/* A batch is either an equal share for each worker, or, if that would last too long, a power of
 * two, so that its size seldom changes. */
struct pacing cost_pace(struct variant *variant, int64_t point_bytes, int points) {
    const tsr_runtime *rt = variant->task->handle.rt;
    int64_t cost = expected(variant, point_bytes);
    if (!cost || cost >= BRIEF_NS) return (struct pacing){1, LENGTH_LONG};
    if (is_tiny(rt, variant, cost, points)) return (struct pacing){points, LENGTH_TINY};
    if (points <= rt->workers || cost > BATCH_NS / 2) return (struct pacing){1, LENGTH_BRIEF};
    int share = (points - 1) / rt->workers + 1;
    if (cost * share > BATCH_NS) share = 1 << (31 - __builtin_clz((unsigned)(BATCH_NS / cost)));
    return (struct pacing){share, LENGTH_BRIEF};
}

/* One slow run, as when the thread was descheduled, raises the estimate at most fourfold, unless
 * the run was very slow. Only real changes are stored, so that the cache line stays shared. */
void cost_note(struct variant *variant, int64_t point_bytes, int points, int64_t elapsed_ns) {
    int64_t before = atomic_load_explicit(&variant->cost_ns, memory_order_relaxed);
    int64_t bytes = atomic_load_explicit(&variant->cost_bytes, memory_order_relaxed);
    int steady = atomic_load_explicit(&variant->steady_runs, memory_order_relaxed);
    int64_t cost = elapsed_ns / points + 1;
    if (before && cost > 4 * before && elapsed_ns < SURPRISE_NS) cost = 4 * before;
    if (cost > before + before / 2 || cost < before - before / 4)
        atomic_store_explicit(&variant->cost_ns, cost, memory_order_relaxed);
    if (bytes != point_bytes)
        atomic_store_explicit(&variant->cost_bytes, point_bytes, memory_order_relaxed);

    int now = elapsed_ns >= BRIEF_NS ? 0 : steady + (steady < STEADY_RUNS);
    if (now != steady) atomic_store_explicit(&variant->steady_runs, now, memory_order_relaxed);
}
