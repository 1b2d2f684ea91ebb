/* The bottom of runtime/: the facts and services that all of its layers share.
 *
 * A tsr_runtime says which rank this is and how it was set up, and points to the services that the
 * lower folders provide. Each layer of runtime/ keeps its own state in a struct that its own header
 * defines, so a file can use only the state of the layers that it may include. From the bottom up:
 *   context/     this struct, failures, and the values and lists that programs pass
 *   handles/     regions, partitions, meshes and tasks, as objects
 *   divergence/  the check that all ranks make the same calls
 *   refusals/    refusing a call on all ranks, and the checks that public calls share
 *   call/        a task's function running at one point: tsr_call
 *   check/       finding a task's mistakes
 *   tuning/      choosing a call's variant and parameters, and compiling its kernels
 *   nested/      the launches that tasks make
 *   nodes/       the graph's nodes that run tasks
 *   launch/      analysing a launch, and making its nodes
 *   replay/      repeating a call, or a loop of calls, with no analysis
 *   profile/     TSR_PROFILE
 *   report/      TSR_STATS and TSR_EXPLAIN
 *   api/         the public calls
 *   partitions/  the public calls that make partitions
 *   lifecycle/   starting and ending a runtime */
#pragma once

#include "base/base.h"
#include "runtime/context/errors.h"

#include <tsr_mapper.h>

struct tsr_runtime {
    /* These do not change once the runtime has started. */
    int rank, rank_count;
    int workers;
    bool dry; /* this rank is simulated alone, with no data; see docs/mappers.md */
    struct settings settings;
    const tsr_machine *machine;
    /* The back end that all ranks' GPUs have, and their least architecture. Both are 0 if some rank
     * has no GPU, or one of another back end. */
    tsr_processor gpu_processor;
    int least_arch;
    bool reports, explains, profiles; /* rank 0 has TSR_STATS, TSR_EXPLAIN or TSR_PROFILE */
    tsr_call *const *program_call;    /* `current_call` of the thread that made the runtime */

    /* The services of lower folders. */
    struct job *job;
    struct network *network; /* NULL with one rank, and in a dry run */
    struct device *gpu;      /* or NULL */
    struct ccl *ccl;         /* or NULL */
    struct graph *graph;
    struct mapper *mapper;
    struct data *data;
    struct recorder *recorder;   /* NULL unless a profile or a tool wants records or NVTX ranges */
    struct explainer *explainer; /* NULL unless `explains` */

    /* The state of each layer. */
    struct objects *objects;
    struct call_log *call_log; /* NULL with one rank, and in a dry run */
    struct modules *modules;   /* NULL until some variant has code for this rank's GPU */
    struct launch_state *launches;
    struct replay_state *replay;
    struct profile *profile; /* NULL unless `profiles` */
    struct api_state *api;

    /* These change with every call, so they share no cache line with what workers read. */
    _Alignas(CACHE_LINE) tsr_site site; /* of the current public call */
    struct counters counters;
    struct errors errors;
};

/* Set on a thread while it is inside a task's function. */
extern _Thread_local tsr_call *current_call __attribute__((tls_model("initial-exec")));

/* The failure if there is one, or else the refusal, whose status may be TSR_OK. */
static inline const struct error *standing_error(const tsr_runtime *rt) {
    return atomic_load(&rt->errors.failed) ? &rt->errors.failure : &rt->errors.refusal;
}

/* Copies memory that another thread may be changing or freeing. The kernel does the reading, so a
 * bad address only makes these return false or NULL. */
bool peek(void *to, const void *from, size_t size);
const tsr_call *peek_call(tsr_call *const *slot); /* `slot` is a thread's `current_call` */

/* Whether the program's thread is waiting in a call, or running a task. Any thread may ask. */
bool program_is_inside_call(const tsr_runtime *rt);
