/* Finding ranks that are stopped or frozen, and links that are cut.
 *
 * A rank that has joined must answer beats. Before and after, it only must not be stopped. A tick
 * counts against a rank only while the head is heard, since the head is in the ranks' process group
 * and is stopped whenever the whole job is. */
#include "tools/launch/agent/agent.h"
#include "tools/launch/agent/process.h"

enum { TICKS_BEFORE_GONE = 2, LOOKS_IN_A_HEARTBEAT = 8 };

static enum silence listen_to_joined(struct rank *rank) {
    bool heard = rank->link.heard;
    rank->link.heard = false;
    link_beat(&rank->link);
    if (heard || rank->crashed) return SILENCE_NONE;
    if (!rank->visible) return SILENCE_FROZEN;

    /* It may be waiting for a core on a loaded host, or be held by a debugger. */
    char state = process_read(rank->join.pid, rank->join.thread).state;
    if (state == 'R' || state == 't') return SILENCE_NONE;
    if (state == 'T') return SILENCE_STOPPED;
    char whole = process_read(rank->join.pid, 0).state;
    return !whole && rank->pid != rank->join.pid ? SILENCE_GONE : SILENCE_FROZEN;
}

static void listen_to_ranks(struct agent *agent, int most_ticks) {
    bool all_joined = true;
    for (int r = 0; r < agent->started; r++)
        all_joined &= agent->ranks[r].joined || !agent->ranks[r].pid;
    pid_list stopped = all_joined ? (pid_list){0} : process_stopped_branches();

    for (struct rank *rank = agent->ranks; rank < agent->ranks + agent->started; rank++) {
        if (!rank->pid) continue;
        int32_t silence = pid_list_holds(&stopped, rank->pid) ? SILENCE_STOPPED : SILENCE_NONE;
        if (rank->joined) silence = (int32_t)listen_to_joined(rank);
        rank->silent_ticks = silence ? rank->silent_ticks + 1 : 0;
        if (rank->silent_ticks >= (silence == SILENCE_GONE ? TICKS_BEFORE_GONE : most_ticks))
            link_send(&agent->head, FRAME_SILENT, agent_rank_number(agent, rank), &silence,
                      sizeof silence);
    }
    VEC_FREE(&stopped);
}

/* This takes a look longer than a heartbeat, so a host that is wholly cut off is named as such. */
static void look_for_stalls(struct agent *agent, int most_ticks) {
    int ticks_per_look = most_ticks / LOOKS_IN_A_HEARTBEAT;
    if (++agent->ticks_since_look < ticks_per_look) return;
    agent->ticks_since_look = 0;
    stalls_look(&agent->stalls);
    VEC_EACH(stall, &agent->stalls) {
        if ((stall->looks - 2) * ticks_per_look < most_ticks || stall->tries == stall->first_tries)
            continue;
        stall->looks = 1;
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
    ending_look_behind_wrappers(agent);
    if (agent->phase != FINISHED) link_beat(&agent->head);
    agent->silent_ticks = agent->head.heard ? 0 : agent->silent_ticks + 1;
    agent->head.heard = false;
    if (!job->heartbeat_ms) return;

    /* The two tick at the same pace, so now and then a beat comes just too late. */
    int most_ticks = heartbeat_ticks(job->heartbeat_ms);
    bool counts = agent->phase == RUNNING && agent->silent_ticks <= 1;
    if (counts) listen_to_ranks(agent, most_ticks);
    if (counts && job->host_count > 1) look_for_stalls(agent, most_ticks);

    /* On its own host the head cannot be cut off, and its death ends the link. */
    if (job->is_local || agent->silent_ticks != most_ticks) return;
    agent_report(agent, true, "nothing came from the launcher for %g s; it was cut off or stopped",
                 job->heartbeat_ms / 1000.0);
    ending_without_head(agent);
}

void pulse_start(struct agent *agent) {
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
