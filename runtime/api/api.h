/* The public calls. This header has what each of them does first and last.
 *
 * A call begins by testing that it may go ahead, and by launching any collectives that were
 * deferred. It then checks its arguments, notes itself in the call log, and has the lower layers do
 * the work. If it may have made nodes, it ends by letting data/ tidy up, and by waiting if too much
 * work is in flight. */
#pragma once

#include "runtime/api/client.h"
#include "runtime/context/context.h"
#include "runtime/divergence/call_log.h"
#include "runtime/refusals/handle_checks.h"
#include "runtime/replay/replay.h"

/* Consecutive small calls such as tsr_all_reduce. They are fused into one launch, which is made
 * at the next call other than tsr_shard. */
struct deferred_collectives {
    bool is_due;
    tsr_collective kind;
    bool on_gpu;
    char axes[TSR_MAX_AXES * (TSR_MAX_NAME + 1)]; /* of the launch, if the kind takes any */
    tsr_site site;
    int count, field_count;
    int64_t bytes; /* of their largest pieces */
    tsr_partition *shards[TSR_MAX_ACCESSES];
};

/* How tsr_stop_requested keeps launched work short; see stop.c. */
struct backlog {
    node_id older_mark, newer_mark;
    int64_t marked_at, stride, calls;
};

/* What the public calls keep from one to the next. */
struct api_state {
    /* The next call may have collectives to launch, or disposals to take. Any thread may set it. */
    atomic_bool has_due_work;
    struct deferred_collectives collectives;
    _Atomic(struct disposal *) disposals; /* that have not been taken, newest first */
    struct collector *collector;          /* NULL until tsr_allow_disposal */
    struct library_state *libraries;      /* newest first */
    struct backlog backlog;
    struct table futures, leases, steps;
    VEC(tsr_attachment *) attachments;
    struct background_work *background; /* or NULL */
};

/* ---- entry.c and collectives.c ---- */

/* Returns the status of a call that may not go ahead. If the program keeps making such calls, it
 * ends the job. */
tsr_status api_refused(tsr_runtime *rt, tsr_site site);

/* Resets the count of such calls, once this thread's error has been cleared. */
void ignored_calls_reset(void);

tsr_status collectives_flush(tsr_runtime *rt, tsr_site next_call);
tsr_status api_do_due_work(tsr_runtime *rt, tsr_site site);

/* Whether a call may go ahead: there is a runtime, no error stands, and this is not a task. */
static inline bool api_is_open(const tsr_runtime *rt) {
    return rt && !current_call && !rt->errors.refusal.status &&
           !atomic_load_explicit(&rt->errors.failed, memory_order_relaxed);
}

/* Comes before anything else looks at a field, or at the counters; see replay/loop.h. */
static inline void api_note_call(tsr_runtime *rt) {
    loops_interrupt(&rt->replay->loops, &rt->counters);
}

/* Refuses a call that may not go ahead. This form leaves the deferred collectives alone. */
static inline tsr_status api_begin_deferring(tsr_runtime *rt, tsr_site site) {
    if (!rt || !api_is_open(rt)) return api_refused(rt, site);
    api_note_call(rt);
    rt->site = site;
    return TSR_OK;
}

/* Most calls begin with this, which also launches the deferred collectives and takes the
 * disposals. */
static inline tsr_status api_begin(tsr_runtime *rt, tsr_site site) {
    tsr_status status = api_begin_deferring(rt, site);
    return !status && rt && atomic_load_explicit(&rt->api->has_due_work, memory_order_relaxed)
               ? api_do_due_work(rt, site)
               : status;
}

/* Likewise for a call that may be the next of a loop, and so is offered to replay/ first. */
static inline tsr_status api_begin_replayable(tsr_runtime *rt, tsr_site site) {
    if (!rt || !api_is_open(rt) ||
        atomic_load_explicit(&rt->api->has_due_work, memory_order_relaxed))
        return api_begin(rt, site);
    rt->site = site;
    return TSR_OK;
}

/* For a call that goes ahead even after an error. Launches the deferred collectives, or drops
 * them if there is an error. */
static inline void collectives_flush_or_drop(tsr_runtime *rt, tsr_site site) {
    api_note_call(rt);
    if (rt->api->collectives.is_due && !api_begin_deferring(rt, site)) collectives_flush(rt, site);
    rt->api->collectives.is_due = false;
}

/* api_begin and HANDLE_ACCEPT in one, for a call whose runtime is the handle's. */
#define HANDLE_BEGIN(variable, site, what)                                                         \
    handle_begin((variable) = handle_from_program(variable), site, what)
tsr_status handle_begin(const void *object, tsr_site site, const char *what);

/* Likewise for the few calls that take a ragged partition, or a piece of one. */
#define HANDLE_BEGIN_EVEN_RAGGED(variable, site, what)                                             \
    handle_begin_even_ragged((variable) = handle_from_program(variable), site, what)
static inline tsr_status handle_begin_even_ragged(const void *object, tsr_site site,
                                                  const char *what) {
    tsr_runtime *rt = runtime_of(object);
    return handle_usable(rt, object) ? api_begin(rt, site) : handle_begin(object, site, what);
}

/* Likewise for a call that gives memory back to the program, which goes ahead even if an error
 * stands: the program may free that memory next, without looking. */
#define HANDLE_BEGIN_RETURN(variable, site, what)                                                  \
    handle_begin_return((variable) = handle_from_program(variable), site, what)
tsr_status handle_begin_return(const void *object, tsr_site site, const char *what);

/* Ends a call that may have made nodes, and returns its status. */
static inline tsr_status api_end(tsr_runtime *rt) {
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): api_begin has refused a NULL runtime
    if (rt->data->memory.needs_consolidation) {
        bool has_changed = rt->data->memory.to_consolidate.count;
        data_end_call(rt->data);
        if (has_changed) root_pool_make_room(rt, 0);
    }
    graph_pace(rt->graph);
    return standing_error(rt)->status;
}

/* ---- read_write.c ---- */

/* The two halves of tsr_region_fill, for steps. The first checks and logs the call, and copies its
 * value. The second is part of a call that has begun, and checks only that nothing is lent. */
tsr_status fill_prepare(tsr_region *region, const tsr_write_desc *desc, void *value);
tsr_status fill_within_call(tsr_region *region, const void *value);

/* ---- launches.c ---- */

/* A launch that is part of a call that has begun. The descriptor is of this version. */
tsr_status launch_within_call(tsr_runtime *rt, const tsr_launch_desc *desc, bool is_index);

/* Launches a task of the runtime's own, from the program's line: over a grid if its first target
 * has one. */
tsr_status launch_own(tsr_runtime *rt, tsr_site site, tsr_task_desc task, tsr_value args,
                      const tsr_access *accesses, size_t count);

/* ---- disposal.c ---- */

/* Takes what has been disposed of since the last call. With one rank, that destroys it. */
void disposal_take(tsr_runtime *rt);

/* Every rank calls these at the same places, where any handle that the call does not use may be
 * destroyed. The first counts a new handle, and now and then destroys what all ranks had disposed
 * of a little earlier. The second blocks, and destroys all that they have disposed of by now. */
void disposal_note_handle(tsr_runtime *rt, int64_t bytes);
enum { DISPOSAL_UNKNOWN_BYTES = 1 << 30 }; /* for a size that tasks decide; it ends a period */
void disposal_settle(tsr_runtime *rt);

/* After a lease has ended: destroys the handles whose disposal had to wait for that. */
void disposal_retry(tsr_runtime *rt);

/* In tsr_finalize, while calls can still be made. */
void libraries_end(tsr_runtime *rt);

/* In tsr_finalize: the first before the last barrier, and the second when no callback is left. */
void disposal_stop(tsr_runtime *rt);
void disposal_close(tsr_runtime *rt);

/* ---- tasks.c ---- */

/* The two halves of tsr_task_destroy. Only the second must be the same on every rank. */
void task_unreference(tsr_task *task, tsr_site site);
void task_family_unreference(tsr_runtime *rt, struct task_family *family);

/* ---- regions.c ---- */

/* What tsr_region_destroy and tsr_partition_destroy do after their checks. */
void region_unreference(tsr_region *region, tsr_site site);
void partition_destroy(tsr_partition *partition, tsr_site site);

/* As partition_new, and then asks the mapper where the pieces live. */
tsr_partition *partition_create(tsr_region *region, const tsr_partition *draft);

/* A block of a dense region for each rank, for the runtime's own launches. */
tsr_partition *partition_evenly(tsr_region *region);

/* ---- client.c ---- */

bool node_awaits_checkpoint(const struct node *node); /* a node of client_sleep */
