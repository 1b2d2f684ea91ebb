/* A host's agent: the process that starts the host's ranks, carries their frames and streams, and
 * ends them. It decides nothing about the job while it hears from the head. */
#pragma once

#include "tools/launch/agent/processes.h"
#include "tools/launch/agent/spawn.h"
#include "tools/launch/agent/stalls.h"
#include "tools/launch/agent/streams.h"
#include "transport/job/guarded.h"

struct rank {
    struct link link;
    pid_t pid;             /* 0 once it has been waited for */
    struct wire_join join; /* the latest; its process may be behind a wrapper */
    bool joined;
    bool visible; /* the ids of the join mean the same here, which in a container they do not */
    bool crashed;
    bool outlives_wrapper; /* which was ended by a request to stop, and has this status: */
    int wrapper_status;
    int silent_ticks;
    guarded_files guarded;
};

struct agent {
    uv_loop_t *loop;
    struct link head;
    struct spawner spawner; /* its set-up is NULL until that comes */
    struct streams *streams;
    struct rank *ranks;
    int started;
    int guarded_list; /* a file of all guarded paths, each with a zero, for the keeper */
    uv_idle_t starter;
    uv_signal_t child_signal;

    uv_timer_t ticker;
    bool suspended;
    bool asked_to_stop;
    bool is_in_grace; /* the ranks have had SIGTERM */
    stall_list stalls;
    int ticks_since_scan; /* for stalls */

    enum { RUNNING, STOPPING, SWEEPING, FINISHED } phase;
    bool failed, interrupted, headless;
    uv_timer_t timeout;
    int sweeps, failed_sweeps;
    time_t start_time;
    uint64_t memory_kills; /* by then */
    pid_list processes;    /* of the job: those that joined, and those that we waited for */
};

/* agent.c. Serves the head at the other end of these. Exits with 0 once no descendant is left. */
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
