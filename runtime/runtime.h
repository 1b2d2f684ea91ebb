/* The runtime's state, and what every public call does first and last. */
#pragma once

#include "data/transfers/exchange.h"
#include "runtime/client.h"
#include "runtime/divergence/call_log.h"
#include "runtime/handles/handles.h"
#include "runtime/report/drawing.h"

/* Small collectives by name that came one after another. They become one launch, and so are fused,
 * when any other call than tsr_shard comes. */
struct named {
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

struct tsr_runtime {
    int rank, rank_count;
    struct settings settings;
    char *paths[3]; /* to which the settings that name files point */
    bool dry;       /* it plays this rank alone, with no data; see docs/dry-runs.md */
    tsr_site site;  /* of the call in hand */

    /* A refusal belongs to the program's thread. A failure may come from any, and outranks it. */
    struct error refusal;
    pthread_mutex_t failure_lock;
    struct error failure; /* never changes once `failed` is set */
    atomic_bool failed;
    void (*on_error)(void *user, tsr_status status, const char *message);
    void *user;
    struct memory_listener memory_listener;
    tsr_runtime *next_in_process;
    bool is_inherited;             /* this process is a fork of the one that made it */
    bool has_told_child;           /* why its calls are refused */
    tsr_call *const *program_call; /* `current_call` of the thread that made the runtime */

    struct job *job;
    struct topology *topology; /* NULL with one worker */
    struct network *network;   /* NULL with one rank, and in a dry run */
    struct call_log *call_log; /* likewise */
    struct device *gpu;
    struct ccl *ccl;
    struct graph *graph;
    struct mapper *mapper;
    bool asks_priority; /* of the mapper, for each launch */
    struct machine_table *machine_table;
    const tsr_machine *machine;
    int workers;
    int least_arch; /* of all ranks' GPUs; 0 if some rank has none */
    int64_t least_gpu_budget;
    bool reports;                /* whether TSR_STATS is set on rank 0 */
    struct explainer *explainer; /* NULL unless TSR_EXPLAIN is on there */
    bool explains, profiles;
    struct recorder
        *recorder; /* NULL unless there is a profile, or a tool that wants NVTX ranges */
    struct profile *profile;
    struct drawing *drawing; /* NULL but on rank 0, under TSR_GRAPH */

    struct memory memory;
    struct exchange exchange;
    struct cache transfer_plans, launch_plans, routines, homes;
    struct plan passing_plan; /* one that is not worth keeping */
    struct objects objects;
    struct counters counters;
    bool is_quick, singles_are_quick; /* launches may be replayed, and take the shortcut */
    uint32_t launches_seen[1024];     /* marks of recent ones, by their keys */
    unsigned brief_nodes;
    int64_t spent_bytes; /* that reductions keep from one trip of a loop to the next */
    node_id last_effect;
    struct flight *flight;    /* see checkpoint/ */
    node_list common_readers; /* scratch */
    struct named named;
    struct backlog backlog;
};

/* Set on a thread while it is inside a task's function. */
extern _Thread_local tsr_call *current_call __attribute__((tls_model("initial-exec")));

/* Returns the status of a call that may not go ahead. If the program keeps making such calls, it
 * ends the job. */
tsr_status call_refused(tsr_runtime *rt, tsr_site site);

/* Starts that count again, once this thread's error no longer stands. */
void ignored_calls_reset(void);

tsr_status named_launch(tsr_runtime *rt, tsr_site next_call);

/* Whether a call may go ahead: there is a runtime, no error stands, and this is not a task. */
static inline tsr_status call_begin(tsr_runtime *rt, tsr_site site) {
    if (rt && !current_call && !rt->refusal.status &&
        !atomic_load_explicit(&rt->failed, memory_order_relaxed)) {
        rt->site = site;
        return rt->named.is_due ? named_launch(rt, site) : TSR_OK;
    }
    return call_refused(rt, site);
}

/* For a call that goes ahead even if an error stands: launches them, or else forgets them. */
static inline void named_end(tsr_runtime *rt, tsr_site site) {
    if (rt->named.is_due) call_begin(rt, site);
    rt->named.is_due = false;
}

/* As call_begin, for a call before which the named collectives need not be launched. */
tsr_status call_begin_between_named(tsr_runtime *rt, tsr_site site);

/* Looks in a cache of plans, and counts. With TSR_REUSE off it changes the key to a new one. */
static inline void *plan_find(tsr_runtime *rt, struct cache *cache, struct digest *key) {
    if (!rt->settings.reuse) *key = digest_add(*key, (uint64_t)rt->counters.plan_misses);
    void *plan = cache_find(cache, *key);
    ++*(plan ? &rt->counters.plan_hits : &rt->counters.plan_misses);
    return plan;
}

/* Ends a call that may have made nodes, and returns its status. */
tsr_status call_end(tsr_runtime *rt);

/* ---- machine_table.c: the table of all ranks' hardware ---- */

tsr_status machine_table_take(tsr_runtime *rt, const tsr_init_desc *desc, struct error *error);
void machine_table_free(struct machine_table *machine_table);

/* ---- exhaustion.c: between these, a lack of memory for records is a failure ---- */

void exhaustion_heed(tsr_runtime *rt);
void exhaustion_forget(tsr_runtime *rt);

/* ---- forks.c: between these, a forked child's calls are refused ---- */

void forks_watch(tsr_runtime *rt);
void forks_unwatch(tsr_runtime *rt);

/* ---- activity.c: what this rank is doing, for SIGUSR1, a crash or a warning ---- */

void activity_open(tsr_runtime *rt);

/* Whether the program's thread is waiting in a call, or running a task. Any thread may ask. */
bool activity_is_inside_call(tsr_runtime *rt);

/* ---- stats.c ---- */

/* Whether the files that are due at the end can be written. */
tsr_status stats_check(const struct settings *settings, struct error *error);

/* Reports whatever was asked for: TSR_STATS, TSR_EXPLAIN, a dry run. Every rank calls it. */
tsr_status stats_finish(tsr_runtime *rt, struct error *error);
