/* A host's agent: the process that starts the host's ranks, forwards their frames and standard
 * streams, and ends them. While it is connected to the head, it makes no decisions about the job.
 *
 * The agent is one libuv loop, with a link to the head and a link to each rank. Its phases are:
 *   RUNNING   until FRAME_STOP arrives or the head is lost
 *   STOPPING  processes have a second to exit by themselves; skipped after most failures
 *   SWEEPING  every child is killed, repeatedly, as orphans are reparented to the agent
 *   FINISHED  guarded files and shared memory are removed, and FRAME_DONE is sent */
#pragma once

#include "tools/launch/agent/processes.h"
#include "tools/launch/agent/spawn.h"
#include "tools/launch/agent/stalls.h"
#include "tools/launch/agent/streams.h"
#include "transport/job/guarded.h"

struct rank {
    struct link link;
    pid_t pid;             /* 0 once it has been reaped */
    struct wire_join join; /* the latest; its process may be behind a wrapper */
    bool joined;
    bool visible; /* the ids in `join` are valid here, which they are not for a container */
    bool crashed;
    bool outlives_wrapper; /* a stop request ended its wrapper, with `wrapper_status` */
    int wrapper_status;
    int silent_ticks;
    guarded_files guarded;
};

struct agent {
    uv_loop_t *loop;
    struct link head;
    struct spawner spawner; /* `spawner.setup` is NULL until FRAME_SETUP arrives */
    struct streams *streams;
    struct rank *ranks;
    int started;
    int guarded_list; /* a file of zero-terminated guarded paths, for the supervisor */
    uv_idle_t starter;
    uv_signal_t child_signal;

    uv_timer_t ticker;
    bool suspended;
    bool asked_to_stop;
    bool is_in_grace; /* the ranks have had SIGTERM */
    stall_list stalls;
    int ticks_since_scan; /* for stalled connections */

    enum { RUNNING, STOPPING, SWEEPING, FINISHED } phase;
    bool failed, interrupted, headless;
    uv_timer_t timeout;
    int sweeps, failed_sweeps;
    time_t start_time;
    uint64_t memory_kills; /* the kernel's count at `start_time` */
    pid_list processes;    /* the job's processes that have joined or been reaped */
};

/* agent.c. Serves the head over the descriptors `from` and `to`. Exits with 0 once no descendant is
 * left. */
_Noreturn void agent_run(int from, int to, int guarded_list);
int agent_rank_number(const struct agent *agent, const struct rank *rank);
/* Whether the process that joined is alive, and is not the one that was started. */
bool agent_rank_is_wrapped(const struct rank *rank);
void agent_signal_ranks(struct agent *agent, int number);
void agent_report(struct agent *agent, bool is_transient, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* heartbeat.c: heartbeats. */
void heartbeat_start(struct agent *agent);

/* shutdown.c */
void shutdown_reap(struct agent *agent);
void shutdown_check_wrapped_ranks(struct agent *agent);
void shutdown_start(struct agent *agent, const struct wire_stop *order);
/* Ends everything at once, and waits for no reader. */
void shutdown_without_head(struct agent *agent);
