/* Starting a host's ranks, and forwarding frames between them and the head. All of a rank's frames
 * reach the head before the report of its exit. */
#include "tools/launch/agent/agent.h"

#include "tools/launch/agent/gpus.h"
#include "transport/job/stopping.h"

#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    SPAWN_BATCH = 16,          /* ranks started in one turn of the loop */
    SETUP_TIMEOUT_MS = 600000, /* the heartbeat's time is not known until the set-up comes */
};

int agent_rank_number(const struct agent *agent, const struct rank *rank) {
    return agent->spawner.setup->numbers.first_rank + (int)(rank - agent->ranks);
}

bool agent_rank_is_wrapped(const struct rank *rank) {
    if (!rank->visible || rank->join.pid == rank->pid) return false;
    return process_branch(rank->join.pid) && process_read(rank->join.pid, 0).state != 'Z';
}

/* On a remote host each rank leads a process group, and the whole group is signalled, as by a
 * terminal. A wrapper seldom forwards signals, so the program behind it is signalled separately. */
void agent_signal_ranks(struct agent *agent, int number) {
    for (const struct rank *rank = agent->ranks; rank < agent->ranks + agent->started; rank++) {
        pid_t pid = rank->pid;
        bool is_wrapped = agent_rank_is_wrapped(rank);
        bool to_group = pid && !agent->spawner.setup->numbers.group && !kill(-pid, number);
        if (pid && !to_group) kill(pid, number);
        if (is_wrapped && !(to_group && getpgid(rank->join.pid) == pid))
            kill(rank->join.pid, number);
    }
}

void agent_report(struct agent *agent, bool is_transient, const char *format, ...) {
    struct wire_failure failure = {.status = 1, .is_transient = is_transient};
    va_list args;
    va_start(args, format);
    vsnprintf(failure.text, sizeof failure.text, format, args);
    va_end(args);
    link_send(&agent->head, FRAME_FAILED, 0, &failure, sizeof failure);
}

/* ---- The ranks' frames ---- */

static void welcome(struct agent *agent, struct rank *rank, const char *payload) {
    memcpy(&rank->join, payload, sizeof rank->join);
    rank->joined = true;
    rank->visible = process_branch(rank->join.pid) != 0;
    if (rank->visible) VEC_PUSH(&agent->processes, rank->join.pid);

    const struct setup_numbers *job = &agent->spawner.setup->numbers;
    int local_rank = (int)(rank - agent->ranks);
    struct core_share share = spawner_share(&agent->spawner, local_rank);
    struct wire_welcome answer = {
        .rank = job->first_rank + local_rank,
        .rank_count = job->rank_count,
        .local_rank = local_rank,
        .local_count = job->local_count,
        .host = job->host,
        .host_count = job->host_count,
        .cores = share.workers,
        .oversubscribed = share.oversubscribed,
    };
    link_send(&rank->link, FRAME_WELCOME, 0, &answer, sizeof answer);
    if (agent->asked_to_stop) link_send(&rank->link, FRAME_STOP_ASKED, 0, NULL, 0);
}

static void guard(struct agent *agent, struct rank *rank, const char *path, size_t size) {
    guarded_update(&rank->guarded, path, size);
    if (ftruncate(agent->guarded_list, 0) || lseek(agent->guarded_list, 0, SEEK_SET)) return;
    for (int r = 0; r < agent->started; r++)
        VEC_EACH(guarded, &agent->ranks[r].guarded)
            dprintf(agent->guarded_list, "%s%c", *guarded, '\0');
}

static void on_rank_end(struct link *link, bool malformed) {
    struct agent *agent = link->owner;
    if (malformed)
        agent_report(agent, false,
                     "rank %d uses another version of Tessera than %s, or wrote to the channel "
                     "itself",
                     agent_rank_number(agent, (struct rank *)link), handshake_version().text);
}

static void on_rank_frame(struct link *link, const struct frame *frame, const char *payload) {
    struct agent *agent = link->owner;
    struct rank *rank = (struct rank *)link;
    if (frame->kind == FRAME_JOIN) welcome(agent, rank, payload);
    if (frame->kind == FRAME_LEAVE) {
        rank->joined = false;
        link_send(link, FRAME_LEFT, 0, NULL, 0);
    }
    if (frame->kind == FRAME_CRASH) {
        struct wire_crash crash;
        memcpy(&crash, payload, sizeof crash);
        rank->crashed |= crash.fatal != 0;
    }
    if (frame->kind == FRAME_GUARD)
        guard(agent, rank, payload, frame->size);
    else if (frame->kind <= FRAME_FAILED)
        link_send(&agent->head, frame->kind, agent_rank_number(agent, rank), payload, frame->size);
    else if (frame->kind != FRAME_HEARTBEAT)
        on_rank_end(link, true);
}

/* ---- Starting ---- */

static tsr_status start_rank(struct agent *agent, struct error *error) {
    struct spawned spawned;
    if (spawn_rank(&agent->spawner, agent->started, &spawned, error)) return error->status;

    struct rank *rank = &agent->ranks[agent->started++];
    rank->pid = spawned.pid;
    rank->link = (struct link){.on_frame = on_rank_frame,
                               .on_end = on_rank_end,
                               .owner = agent,
                               .max_bytes = WIRE_MAX_BYTES};
    link_open(&rank->link, agent->loop, spawned.channel, spawned.channel);
    streams_add(agent->streams, agent_rank_number(agent, rank), spawned.out, spawned.err);
    if (agent->is_in_grace) kill(rank->pid, SIGTERM);
    if (agent->suspended) kill(rank->pid, SIGSTOP);
    return TSR_OK;
}

static void start_some_ranks(uv_idle_t *starter) {
    struct agent *agent = starter->data;
    int count = agent->spawner.setup->numbers.local_count;
    struct error error;
    tsr_status status = TSR_OK;
    for (int n = 0; n < SPAWN_BATCH && agent->started < count && !status; n++)
        status = start_rank(agent, &error);
    if (status) agent_report(agent, true, "%s", error.text);
    if (status || agent->started == count) uv_idle_stop(starter);
}

static void on_gpus_located(void *owner, const int *nodes) {
    struct agent *agent = owner;
    agent->spawner.gpu_nodes = nodes;
    if (agent->phase == RUNNING) uv_idle_start(&agent->starter, start_some_ranks);
}

static void set_up(struct agent *agent, const char *payload, size_t size) {
    struct spawner *spawner = &agent->spawner;
    if (spawner->setup || !(spawner->setup = setup_decode(payload, size))) {
        shutdown_without_head(agent);
        return;
    }
    const struct setup_numbers *job = &spawner->setup->numbers;
    agent->ranks = NEW_ARRAY(struct rank, (size_t)job->local_count);
    agent->streams = streams_create(agent->loop, &agent->head, job->rank_count > 1);
    heartbeat_start(agent);

    struct error error;
    if (spawner_prepare(spawner, &error) ||
        (job->relays_input && streams_open_input(agent->streams, &spawner->input, &error)))
        agent_report(agent, false, "%s", error.text);
    else if (job->bind && topology_describe(spawner->topology)->node_count > 1)
        gpus_locate(agent->loop, job->local_count, on_gpus_located, agent);
    else
        on_gpus_located(agent, NULL);
}

/* ---- The head's frames ---- */

static void broadcast(struct agent *agent, const struct frame *frame, const char *payload) {
    struct packet *packet = packet_create(frame->kind, 0, payload, frame->size);
    for (int r = 0; r < agent->started; r++)
        if (agent->ranks[r].joined) link_send_packet(&agent->ranks[r].link, packet);
    packet_release(packet);
}

/* A request to stop is also sent as a frame, which reaches a rank that does not yet catch the
 * signal or is in a container. */
static void pass_on_signal(struct agent *agent, const char *payload) {
    int32_t number;
    memcpy(&number, payload, sizeof number);
    if (number != SIGUSR1) {
        agent->asked_to_stop = true;
        broadcast(agent, &(struct frame){.kind = FRAME_STOP_ASKED}, NULL);
    }
    agent->is_in_grace |= number == SIGTERM;
    agent_signal_ranks(agent, number);
}

static void on_head_frame(struct link *link, const struct frame *frame, const char *payload) {
    struct agent *agent = link->owner;
    if (frame->kind == FRAME_SETUP) set_up(agent, payload, frame->size);
    if (!agent->streams) return;

    if (frame->kind == FRAME_GATHERED || frame->kind == FRAME_GET_STATE ||
        stopping_has_kind(frame->kind))
        broadcast(agent, frame, payload);
    if (frame->kind == FRAME_SIGNAL) pass_on_signal(agent, payload);
    if (frame->kind == FRAME_INPUT) streams_feed(agent->streams, payload, frame->size);
    if (frame->kind == FRAME_OUTPUT_TAKEN) {
        uint64_t size;
        memcpy(&size, payload, sizeof size);
        streams_make_room(agent->streams, size);
    }
    if (frame->kind == FRAME_SUSPEND || frame->kind == FRAME_RESUME) {
        agent->suspended = frame->kind == FRAME_SUSPEND;
        agent_signal_ranks(agent, agent->suspended ? SIGSTOP : SIGCONT);
    }
    if (frame->kind == FRAME_STOP) {
        struct wire_stop order;
        shutdown_start(agent, memcpy(&order, payload, sizeof order));
    }
}

static void on_head_end(struct link *link, bool malformed) {
    if (malformed) fputs("the agent cannot read what the launcher sent\n", stderr);
    shutdown_without_head(link->owner);
}

static void on_no_setup(uv_timer_t *timer) {
    shutdown_without_head(timer->data);
}

static void on_child_signal(uv_signal_t *handle, int number) {
    (void)number;
    shutdown_reap(handle->data);
}

void agent_run(int from, int to, int guarded_list) {
    prctl(PR_SET_NAME, "tsr-agent");
    children_adopt_orphans();
    struct agent agent = {
        .loop = uv_default_loop(),
        .head = {.on_frame = on_head_frame, .on_end = on_head_end, .max_bytes = UINT64_MAX},
        .spawner = {.input = -1},
        .guarded_list = guarded_list,
        .start_time = time(NULL),
        .memory_kills = process_memory_kills(),
    };
    if (!agent.loop) _exit(1);
    agent.head.owner = agent.starter.data = agent.child_signal.data = &agent;
    agent.timeout.data = agent.ticker.data = &agent;
    link_open(&agent.head, agent.loop, from, to);
    uv_timer_init(agent.loop, &agent.timeout);
    uv_timer_init(agent.loop, &agent.ticker);
    uv_timer_start(&agent.ticker, on_no_setup, SETUP_TIMEOUT_MS, 0);
    uv_idle_init(agent.loop, &agent.starter);
    uv_signal_init(agent.loop, &agent.child_signal);
    uv_signal_start(&agent.child_signal, on_child_signal, SIGCHLD);

    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    sigprocmask(SIG_UNBLOCK, &child, NULL);
    while (agent.phase != FINISHED || !(agent.headless || link_is_flushed(&agent.head)))
        uv_run(agent.loop, UV_RUN_ONCE);
    _exit(0);
}
