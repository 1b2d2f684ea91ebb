/* Ending a host's part of the job. Nothing here blocks, so heartbeats continue while a rank with
 * much memory is slow to die. */
#include "tools/launch/agent/agent.h"
#include "tools/launch/agent/segments.h"

#include <sys/wait.h>
#include <unistd.h>

enum {
    TIMEOUT_MS = 1000, /* for processes to end by themselves */
    SWEEP_MS = 10,
    SWEEPS_BEFORE_A_DUMP = 25, /* time for a crashed rank to begin its core file */
    MAX_FAILED_SWEEPS = 3000,  /* after which a process is taken to be stuck in the kernel */
};

static void remove_guarded(struct agent *agent) {
    for (int r = 0; agent->failed && r < agent->started; r++) {
        link_drain(&agent->ranks[r].link);
        guarded_unlink(&agent->ranks[r].guarded);
    }
}

static void finish(struct agent *agent) {
    agent->phase = FINISHED;
    uv_timer_stop(&agent->timeout);
    remove_guarded(agent);
    if (agent->failed) segments_remove_orphans(&agent->processes, agent->start_time);
    if (agent->streams) streams_finish(agent->streams);
    link_send(&agent->head, FRAME_DONE, 0, NULL, 0);
    uv_stop(agent->loop);
}

static void report_exit(struct agent *agent, struct rank *rank, int status) {
    link_drain(&rank->link);
    struct wire_exit info = {.status = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
                             .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0};
    info.memory_ran_out = agent->phase == RUNNING &&
                          (info.signal == SIGKILL || info.status == 128 + SIGKILL) &&
                          process_memory_kills() > agent->memory_kills;
    link_send(&agent->head, FRAME_EXITED, agent_rank_number(agent, rank), &info, sizeof info);
}

/* SIGTERM ends a wrapper such as sh at once, while the program behind it is still saving. */
static void note_exit(struct agent *agent, pid_t pid, int status) {
    bool was_asked = agent->is_in_grace || (WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
    for (struct rank *rank = agent->ranks; rank && rank < agent->ranks + agent->started; rank++) {
        if (rank->pid != pid) continue;
        rank->outlives_wrapper = was_asked && agent_rank_is_wrapped(rank);
        rank->wrapper_status = status;
        rank->pid = 0;
        if (!rank->outlives_wrapper) report_exit(agent, rank, status);
        return;
    }
}

void shutdown_check_wrapped_ranks(struct agent *agent) {
    for (struct rank *rank = agent->ranks; rank && rank < agent->ranks + agent->started; rank++) {
        if (!rank->outlives_wrapper || agent_rank_is_wrapped(rank)) continue;
        rank->outlives_wrapper = false;
        report_exit(agent, rank, rank->wrapper_status);
    }
}

void shutdown_reap(struct agent *agent) {
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        VEC_PUSH(&agent->processes, pid);
        note_exit(agent, pid, status);
    }
    shutdown_check_wrapped_ranks(agent);
    if (pid < 0 && (agent->phase == STOPPING || agent->phase == SWEEPING)) finish(agent);
}

/* SIGKILL would cut a core file short. */
static pid_list list_dumping(const struct agent *agent) {
    pid_list dumping = {0};
    for (int r = 0; r < agent->started && !agent->interrupted && !agent->headless; r++) {
        const struct rank *rank = &agent->ranks[r];
        if (rank->crashed && rank->visible &&
            (agent->sweeps < SWEEPS_BEFORE_A_DUMP || process_is_dumping(rank->join.pid)))
            VEC_PUSH(&dumping, rank->join.pid);
    }
    return dumping;
}

/* Kills the current children. Their own children are reparented to the agent for the next sweep. */
static void on_sweep(uv_timer_t *timer) {
    struct agent *agent = timer->data;
    pid_list spared = list_dumping(agent);
    pid_list killed = {0};
    bool spares_some = children_signal(&spared, &killed);
    agent->sweeps++;
    agent->failed_sweeps += !spares_some;

    /* The supervisor may kill this agent before the last process has died. */
    if (agent->headless && agent->sweeps == SWEEPS_BEFORE_A_DUMP) remove_guarded(agent);
    if (killed.count && agent->failed_sweeps > MAX_FAILED_SWEEPS)
        agent_report(agent, false, "process %d does not end, even by SIGKILL", killed.at[0]);
    if (agent->failed_sweeps > MAX_FAILED_SWEEPS || (!killed.count && !spares_some)) finish(agent);
    VEC_FREE(&spared);
    VEC_FREE(&killed);
}

static void sweep(struct agent *agent) {
    if (agent->phase >= SWEEPING) return;
    agent->phase = SWEEPING;
    uv_idle_stop(&agent->starter);
    uv_timer_start(&agent->timeout, on_sweep, 0, SWEEP_MS);
}

static void on_timeout(uv_timer_t *timer) {
    sweep(timer->data);
}

/* After a success, the wait is for what the ranks left running, such as a filter on their
 * output. */
void shutdown_start(struct agent *agent, const struct wire_stop *order) {
    agent->failed |= order->failed != 0;
    agent->interrupted |= order->signal != 0;
    if (agent->phase != RUNNING) return;
    bool has_ranks = false;
    for (int r = 0; r < agent->started; r++)
        has_ranks |= agent->ranks[r].pid || agent->ranks[r].outlives_wrapper;
    if (agent->is_in_grace ? has_ranks : order->failed && !order->signal) {
        sweep(agent);
        return;
    }
    agent->phase = STOPPING;
    uv_idle_stop(&agent->starter);
    uv_timer_start(&agent->timeout, on_timeout, TIMEOUT_MS, 0);
    if (order->signal && !agent->is_in_grace) agent_signal_ranks(agent, order->signal);
    shutdown_reap(agent);
}

void shutdown_without_head(struct agent *agent) {
    agent->headless = true;
    agent->failed |= agent->phase != FINISHED;
    sweep(agent);
    uv_stop(agent->loop);
}
