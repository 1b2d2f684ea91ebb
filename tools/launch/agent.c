/* The agent is a process apart from the head, in a group of its own, so that it is still there to
 * clean up when the head is killed. Every frame of a rank reaches the head before news of its exit.
 */
#include "tools/launch/agent.h"

#include "tools/launch/children.h"
#include "tools/launch/link.h"
#include "tools/launch/output.h"
#include "tools/launch/segments.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    SPAWN_BATCH = 16,   /* ranks started in one turn of the loop */
    PATIENCE_MS = 1000, /* for processes to end by themselves, and after a signal for output */
};

struct rank {
    struct link link;
    pid_t pid; /* 0 once it has been waited for */
    VEC(char *) guarded;
};

struct agent {
    uv_loop_t *loop;
    struct spawner spawner;
    struct link head;
    struct output *output;
    struct rank *ranks;
    int started;
    time_t start_time;
    pid_list processes; /* of the job: those that joined, and those that we waited for */
    enum { RUNNING, STOPPING, FLUSHING } phase;
    bool failed, interrupted;
    uv_idle_t starter;
    uv_signal_t child_signal;
    uv_timer_t patience;
    uv_shutdown_t farewell;
};

static void report_failure(struct agent *agent, int status, const struct error *error) {
    struct wire_failure failure = {.status = status};
    memcpy(failure.text, error->text, strnlen(error->text, sizeof failure.text - 1));
    link_send(&agent->head, FRAME_FAILED, 0, &failure, sizeof failure);
}

/* Ending. */

static void signal_ranks(struct agent *agent, int number) {
    for (int r = 0; r < agent->started; r++)
        if (agent->ranks[r].pid) kill(agent->ranks[r].pid, number);
}

static void clean_up(struct agent *agent) {
    agent->phase = FLUSHING;
    signal_ranks(agent, SIGKILL);
    children_kill(&(pid_list){0}, &agent->processes);
    for (int r = 0; r < agent->started; r++) {
        struct rank *rank = &agent->ranks[r];
        rank->pid = 0;
        link_drain(&rank->link);
        if (!agent->failed) continue;
        VEC_EACH(path, &rank->guarded)
            unlink(*path);
    }
    segments_remove_directory();
    if (agent->failed) segments_remove_orphans(&agent->processes, agent->start_time);
}

static void on_farewell(uv_shutdown_t *request, int status) {
    (void)request, (void)status;
    _exit(0);
}

static void on_output_finished(void *owner) {
    struct agent *agent = owner;
    if (uv_shutdown(&agent->farewell, (uv_stream_t *)&agent->head.pipe, on_farewell)) _exit(0);
}

static void on_output_error(void *owner, int fd, int code) {
    struct error error = {0}; /* a reader that has seen enough is no cause for a message */
    if (code != EPIPE)
        error_format(&error, TSR_ERROR_SYSTEM, "cannot write to standard %s: %s",
                     fd == STDOUT_FILENO ? "output" : "error", strerror(code));
    report_failure(owner, code == EPIPE ? 128 + SIGPIPE : 1, &error);
}

static void on_patience_ended(uv_timer_t *timer);

/* Output waits for its reader as long as it takes, unless the user has asked for the end. */
static void finish(struct agent *agent) {
    clean_up(agent);
    uv_timer_stop(&agent->patience);
    if (agent->interrupted) uv_timer_start(&agent->patience, on_patience_ended, PATIENCE_MS, 0);
    output_finish(agent->output);
}

static void on_patience_ended(uv_timer_t *timer) {
    struct agent *agent = timer->data;
    if (agent->phase == FLUSHING) _exit(0);
    finish(agent);
}

static void report_exit(struct agent *agent, pid_t pid, int status) {
    for (int r = 0; r < agent->started; r++) {
        struct rank *rank = &agent->ranks[r];
        if (rank->pid != pid) continue;
        rank->pid = 0;
        link_drain(&rank->link);
        struct wire_exit news = {.status = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
                                 .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0};
        link_send(&agent->head, FRAME_EXITED, r, &news, sizeof news);
        return;
    }
}

static void reap(struct agent *agent) {
    int status;
    pid_t pid;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        VEC_PUSH(&agent->processes, pid);
        report_exit(agent, pid, status);
    }
    if (pid < 0 && agent->phase == STOPPING) finish(agent);
}

static void on_child_signal(uv_signal_t *handle, int number) {
    (void)number;
    reap(handle->data);
}

/* After a success the wait is for what ranks left behind, such as a filter on their output. */
static void stop(struct agent *agent, const struct wire_stop *order) {
    uv_idle_stop(&agent->starter);
    agent->failed |= order->failed != 0;
    agent->interrupted |= order->signal != 0;
    if (!uv_is_active((uv_handle_t *)&agent->patience) && (order->signal || !order->failed))
        uv_timer_start(&agent->patience, on_patience_ended, PATIENCE_MS, 0);
    if (agent->phase != RUNNING) return;

    agent->phase = STOPPING;
    if (order->signal) signal_ranks(agent, order->signal);
    if (order->failed && !order->signal)
        finish(agent);
    else
        reap(agent);
}

/* The head's frames. */

static void broadcast(struct agent *agent, const struct frame *frame, const char *payload) {
    struct packet *packet = packet_create(frame->kind, 0, payload, frame->size);
    for (int r = 0; r < agent->started; r++)
        link_send_packet(&agent->ranks[r].link, packet);
    packet_release(packet);
}

static void on_head_frame(struct link *link, const struct frame *frame, const char *payload) {
    if (frame->kind == FRAME_GATHERED) broadcast(link->owner, frame, payload);
    if (frame->kind == FRAME_STOP) {
        struct wire_stop order;
        memcpy(&order, payload, sizeof order);
        stop(link->owner, &order);
    }
}

static void on_head_end(struct link *link, bool garbled) {
    (void)garbled;
    struct agent *agent = link->owner;
    agent->failed = true;
    if (agent->phase != FLUSHING) clean_up(agent);
    _exit(0);
}

/* The ranks' frames. */

static int number_of(const struct link *link) {
    const struct agent *agent = link->owner;
    return (int)((const struct rank *)link - agent->ranks);
}

static void welcome(struct agent *agent, int r, const char *payload) {
    struct wire_join join;
    memcpy(&join, payload, sizeof join);
    VEC_PUSH(&agent->processes, join.pid);

    int count = agent->spawner.options.rank_count;
    struct core_share share = topology_share(agent->spawner.topology, r, count);
    struct wire_welcome answer = {
        .rank = r,
        .rank_count = count,
        .local_rank = r,
        .local_count = count,
        .host_count = 1,
        .cores = share.workers,
        .oversubscribed = share.oversubscribed,
    };
    link_send(&agent->ranks[r].link, FRAME_WELCOME, r, &answer, sizeof answer);
}

static void guard(struct rank *rank, const char *path, size_t size) {
    if (size) {
        VEC_PUSH(&rank->guarded, memcpy(NEW_ARRAY(char, size + 1), path, size));
        return;
    }
    VEC_EACH(guarded, &rank->guarded)
        free(*guarded);
    VEC_FREE(&rank->guarded);
}

static void on_rank_frame(struct link *link, const struct frame *frame, const char *payload) {
    struct agent *agent = link->owner;
    int r = number_of(link);
    if (frame->kind == FRAME_JOIN && frame->size == sizeof(struct wire_join))
        welcome(agent, r, payload);
    if (frame->kind == FRAME_GUARD)
        guard(&agent->ranks[r], payload, frame->size);
    else
        link_send(&agent->head, frame->kind, r, payload, frame->size);
}

static void on_rank_end(struct link *link, bool garbled) {
    if (!garbled) return;
    struct error error;
    error_format(&error, TSR_ERROR_SYSTEM,
                 "rank %d uses another version of Tessera than %s, or wrote to the channel itself",
                 number_of(link), TESSERA_VERSION);
    report_failure(link->owner, 1, &error);
}

/* Starting. */

static tsr_status start_rank(struct agent *agent, struct error *error) {
    struct spawned spawned;
    if (spawn_rank(&agent->spawner, agent->started, &spawned, error)) return error->status;

    struct rank *rank = &agent->ranks[agent->started++];
    rank->pid = spawned.pid;
    rank->link = (struct link){.on_frame = on_rank_frame,
                               .on_end = on_rank_end,
                               .owner = agent,
                               .most_bytes = WIRE_MOST_BYTES};
    link_open(&rank->link, agent->loop, spawned.channel);
    output_add(agent->output, spawned.out, STDOUT_FILENO);
    output_add(agent->output, spawned.err, STDERR_FILENO);
    return TSR_OK;
}

static void start_some_ranks(uv_idle_t *starter) {
    struct agent *agent = starter->data;
    int count = agent->spawner.options.rank_count;
    struct error error;
    tsr_status status = TSR_OK;
    for (int n = 0; n < SPAWN_BATCH && agent->started < count && !status; n++)
        status = start_rank(agent, &error);
    if (status) report_failure(agent, 1, &error);
    if (status || agent->started == count) uv_idle_stop(starter);
}

/* Signals that are meant for the job are the head's to act on. */
static void stand_apart(void) {
    prctl(PR_SET_NAME, "tsr-agent");
    setpgid(0, 0);
    children_adopt_orphans();
    sigset_t blocked;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGCHLD);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
}

void agent_run(const struct options *options, const struct heritage *heritage, int head_fd) {
    stand_apart();
    struct agent agent = {
        .loop = uv_default_loop(),
        .spawner = {.options = *options, .heritage = *heritage},
        .head = {.on_frame = on_head_frame, .on_end = on_head_end, .most_bytes = UINT64_MAX},
        .ranks = NEW_ARRAY(struct rank, (size_t)options->rank_count),
        .start_time = time(NULL),
    };
    if (!agent.loop) _exit(1);
    agent.head.owner = agent.starter.data = agent.child_signal.data = agent.patience.data = &agent;
    link_open(&agent.head, agent.loop, head_fd);
    agent.output = output_create(&(struct output_setup){
        agent.loop, options->rank_count > 1, on_output_error, on_output_finished, &agent});
    uv_timer_init(agent.loop, &agent.patience);
    uv_idle_init(agent.loop, &agent.starter);
    uv_signal_init(agent.loop, &agent.child_signal);
    uv_signal_start(&agent.child_signal, on_child_signal, SIGCHLD);

    struct error error;
    if (spawner_prepare(&agent.spawner, &error))
        report_failure(&agent, 1, &error);
    else
        uv_idle_start(&agent.starter, start_some_ranks);
    uv_run(agent.loop, UV_RUN_DEFAULT);
    _exit(1);
}
