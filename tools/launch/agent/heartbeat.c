/* Detecting ranks that are stopped or frozen, and links that are cut.
 *
 * A rank that has joined must answer heartbeats. Before it joins and after it leaves, it only must
 * not be stopped. A tick counts against a rank only while the head's heartbeats arrive, because the
 * head is in the ranks' process group and is stopped whenever the whole job is. */
#include "tools/launch/agent/agent.h"

enum { TICKS_BEFORE_GONE = 2, SCANS_PER_HEARTBEAT = 8 };

static enum silence check_joined_rank(struct rank *rank) {

    link_send_heartbeat(&rank->link);
    if (!link_tick(&rank->link) || rank->crashed) return SILENCE_NONE;
    if (!rank->visible) return SILENCE_FROZEN;

    /* The listener may be waiting for a core on a loaded host, or be held by a debugger. */
    char state = process_read(rank->join.pid, rank->join.thread).state;
    if (state == 'R' || state == 't') return SILENCE_NONE;
    if (state == 'T') return SILENCE_STOPPED;
    char whole = process_read(rank->join.pid, 0).state;
    return !whole && rank->pid != rank->join.pid ? SILENCE_GONE : SILENCE_FROZEN;
}

static void check_ranks(struct agent *agent, int max_ticks) {
    bool all_joined = true;
    for (int r = 0; r < agent->started; r++)
        all_joined &= agent->ranks[r].joined || !agent->ranks[r].pid;
    pid_list stopped = all_joined ? (pid_list){0} : process_stopped_branches();

    for (struct rank *rank = agent->ranks; rank < agent->ranks + agent->started; rank++) {
        if (!rank->pid) continue;
        int32_t silence = pid_list_holds(&stopped, rank->pid) ? SILENCE_STOPPED : SILENCE_NONE;
        if (rank->joined) silence = (int32_t)check_joined_rank(rank);
        rank->silent_ticks = silence ? rank->silent_ticks + 1 : 0;
        if (rank->silent_ticks >= (silence == SILENCE_GONE ? TICKS_BEFORE_GONE : max_ticks))
            link_send(&agent->head, FRAME_SILENT, agent_rank_number(agent, rank), &silence,
                      sizeof silence);
    }
    VEC_FREE(&stopped);
}

/* A stall is reported one scan later than a missed heartbeat, so that a host which is wholly cut
 * off is reported as such. */
static void check_stalls(struct agent *agent, int max_ticks) {
    int ticks_per_scan = max_ticks / SCANS_PER_HEARTBEAT;
    if (++agent->ticks_since_scan < ticks_per_scan) return;
    agent->ticks_since_scan = 0;
    stalls_scan(&agent->stalls);
    VEC_EACH(stall, &agent->stalls) {
        if ((stall->scans - 2) * ticks_per_scan < max_ticks || stall->tries == stall->first_tries)
            continue;
        stall->scans = 1;
        for (struct rank *rank = agent->ranks; rank < agent->ranks + agent->started; rank++)
            if (rank->joined && rank->visible && stall_belongs_to(stall, rank->join.pid))
                link_send(&agent->head, FRAME_STALLED, agent_rank_number(agent, rank), &stall->peer,
                          sizeof stall->peer);
    }
}

static void on_tick(uv_timer_t *timer) {
    struct agent *agent = timer->data;
    const struct setup_numbers *job = &agent->spawner.setup->numbers;
    if (agent->suspended) return;
    shutdown_check_wrapped_ranks(agent);
    if (agent->phase != FINISHED) link_send_heartbeat(&agent->head);
    int head_silent_ticks = link_tick(&agent->head);
    if (!job->heartbeat_ms) return;

    /* The head and the agent tick at the same rate, so a heartbeat is sometimes one tick late. */
    int max_ticks = heartbeat_ticks(job->heartbeat_ms);
    bool counts = agent->phase == RUNNING && head_silent_ticks <= 1;
    if (counts) check_ranks(agent, max_ticks);
    if (counts && job->host_count > 1) check_stalls(agent, max_ticks);

    /* On its own host the head cannot be cut off, and its death ends the link. */
    if (job->is_local || head_silent_ticks != max_ticks) return;
    agent_report(agent, true, "nothing came from the launcher for %g s; it was cut off or stopped",
                 job->heartbeat_ms / 1000.0);
    shutdown_without_head(agent);
}

void heartbeat_start(struct agent *agent) {
    const struct setup_numbers *job = &agent->spawner.setup->numbers;
    if (job->host_count > 1) {
        address_list ours = addresses_list();
        link_send(&agent->head, FRAME_ADDRESSES, job->first_rank, ours.at,
                  ours.count * sizeof *ours.at);
        VEC_FREE(&ours);
    }
    uint64_t tick_ms = (uint64_t)heartbeat_tick_ms(job->heartbeat_ms);
    uv_timer_start(&agent->ticker, on_tick, tick_ms, tick_ms);
}
