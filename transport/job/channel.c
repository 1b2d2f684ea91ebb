/* A rank's end of the control channel.
 *
 * The socket passes through wrappers such as sh and valgrind, and belongs to the first process that
 * loads this library. Programs which that one starts are jobs of their own. It stays open after
 * job_leave, for the next job_join.
 *
 * From joining to leaving, one thread does all the reading. It answers the launcher whatever the
 * rank's other threads do, so a slow task is never taken for a frozen rank. */
#include "device/topology.h"
#include "transport/job/backend.h"
#include "transport/job/build.h"
#include "transport/job/crash.h"
#include "transport/job/parts.h"
#include "transport/job/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { STATE_TEXT = 16384, CRASH_TIMEOUT_MS = 200 };

static struct {
    bool offered; /* by a launcher, to this process */
    int fd;
    ino_t inode;
    pid_t user; /* the process that has joined before, so that its forks do not */
    atomic_bool joined;
    pthread_mutex_t sending; /* keeps frames whole */

    pthread_t listener;
    struct wire_join join;
    size_t rank_count;
    sem_t answered; /* hands over the next two, or else the listener has ended */
    struct wire_welcome welcome;
    _Atomic(struct job_part *) parts;
    atomic_int lost; /* the errno with which the listener ended */

    pthread_mutex_t asking; /* over `witness`, but for a crash, which goes by `has_inspector` */
    struct job_inspector inspector;
    atomic_bool has_inspector;
} channel = {.sending = PTHREAD_MUTEX_INITIALIZER, .asking = PTHREAD_MUTEX_INITIALIZER};

/* Runs before main, when the environment is still safe to change and no child has been started. */
__attribute__((constructor)) static void take_channel(void) {
    const char *text = getenv(WIRE_CHANNEL_VARIABLE);
    if (!text || !*text) return;

    char self[16];
    snprintf(self, sizeof self, "%d", getpid());
    const char *owner = getenv(WIRE_OWNER_VARIABLE);
    if (owner && strcmp(owner, self) != 0) return;

    char *rest;
    channel.offered = true;
    channel.fd = (int)strtol(text, &rest, 10);
    channel.inode = *rest == ':' ? strtoull(rest + 1, NULL, 10) : 0;
    setenv(WIRE_OWNER_VARIABLE, self, 1);
}

static bool channel_is_open(void) {
    struct stat file;
    return !fstat(channel.fd, &file) && S_ISSOCK(file.st_mode) && file.st_ino == channel.inode;
}

static bool channel_send(enum frame_kind kind, const void *data, size_t size) {
    pthread_mutex_lock(&channel.sending);
    bool sent = wire_send(channel.fd, kind, data, size);
    pthread_mutex_unlock(&channel.sending);
    return sent;
}

/* ---- The listener ---- */

static bool receive_parts(size_t size) {
    struct job_part *parts = parts_receive(channel.fd, channel.rank_count, size);
    if (!parts) return false;
    atomic_store(&channel.parts, parts);
    return !sem_post(&channel.answered);
}

static bool receive_welcome(void) {
    if (!wire_receive(channel.fd, &channel.welcome, sizeof channel.welcome)) return false;
    channel.rank_count = (size_t)channel.welcome.rank_count;
    return !sem_post(&channel.answered);
}

static bool send_state(void) {
    char text[STATE_TEXT] = "";
    pthread_mutex_lock(&channel.asking);
    if (channel.inspector.describe)
        channel.inspector.describe(channel.inspector.context, text, sizeof text);
    pthread_mutex_unlock(&channel.asking);
    return channel_send(FRAME_STATE, text, strnlen(text, sizeof text));
}

static bool hear_of_stopping(struct job *job, const struct frame *frame) {
    uint64_t calls = 0;
    errno = EPROTO;
    if (frame->size > sizeof calls || !wire_receive(channel.fd, &calls, frame->size)) return false;
    stopping_handle_frame(job, frame->kind, calls);
    return true;
}

static bool serve(struct job *job, const struct frame *frame) {
    if (stopping_has_kind(frame->kind)) return hear_of_stopping(job, frame);
    if (frame->kind == FRAME_HEARTBEAT) return channel_send(FRAME_HEARTBEAT, NULL, 0);
    if (frame->kind == FRAME_GET_STATE) return send_state();
    if (frame->kind == FRAME_WELCOME) return receive_welcome();
    if (frame->kind == FRAME_GATHERED && channel.rank_count) return receive_parts(frame->size);
    errno = EPROTO;
    return false;
}

/* The launcher checks the version, and never answers a stranger. */
static void *listen_to_launcher(void *job) {
    channel.join.thread = gettid();
    bool good = channel_send(FRAME_JOIN, &channel.join, sizeof channel.join);
    for (struct frame frame; good && wire_receive(channel.fd, &frame, sizeof frame);) {
        if (frame.kind == FRAME_LEFT) return NULL;
        good = serve(job, &frame);
    }
    /* Nobody is left to end this rank, if a wrapper stands between it and its dead agent. */
    if (errno == ECONNRESET || errno == EPIPE) kill(getpid(), SIGKILL);
    atomic_store(&channel.lost, errno);
    sem_post(&channel.answered);
    return NULL;
}

static tsr_status lost_launcher(int code, struct error *error) {
    return error_set(error, TSR_ERROR_SYSTEM, "lost the channel to tsr-launch: %s", strerror(code));
}

static tsr_status await_answer(struct error *error) {
    while (!atomic_load(&channel.lost) && sem_wait(&channel.answered)) {
    }
    int code = atomic_load(&channel.lost);
    return code ? lost_launcher(code, error) : TSR_OK;
}

/* ---- A crash ---- */

/* Runs in a signal handler. */
static void report_crash(int number, bool fatal) {
    if (getpid() != channel.user) return;
    struct wire_crash crash = {.signal = number, .fatal = fatal};
    if (atomic_load(&channel.has_inspector) && channel.inspector.name_task)
        channel.inspector.name_task(channel.inspector.context, crash.task, sizeof crash.task);

    if (!crash_lock(&channel.sending, CRASH_TIMEOUT_MS)) return;
    wire_send(channel.fd, FRAME_CRASH, &crash, sizeof crash);
    pthread_mutex_unlock(&channel.sending);
}

/* ---- The way ---- */

static tsr_status start_listener(struct job *job, struct error *error) {
    channel.join = (struct wire_join){
        .pid = channel.user, .library = build_of_library(), .program = build_of_program()};
    channel.rank_count = 0;
    atomic_store(&channel.lost, 0);
    sem_init(&channel.answered, 0, 0);
    int code = thread_start(&channel.listener, "tsr-channel", listen_to_launcher, job);
    if (code)
        return error_set(error, TSR_ERROR_SYSTEM, "cannot start a thread: %s", strerror(code));

    tsr_status status = await_answer(error);
    if (status) pthread_join(channel.listener, NULL);
    return status;
}

static tsr_status join_launcher(struct job *job, struct error *error) {
    if (!channel_is_open())
        return error_set(error, TSR_ERROR_SYSTEM,
                         "descriptor %d, the channel to tsr-launch, was closed by this program or "
                         "by a wrapper; to run alone, unset " WIRE_CHANNEL_VARIABLE,
                         channel.fd);
    fcntl(channel.fd, F_SETFD, FD_CLOEXEC);
    channel.user = getpid();
    if (start_listener(job, error)) return error->status;

    struct wire_welcome welcome = channel.welcome;
    job->info = (struct job_info){
        .rank = welcome.rank,
        .rank_count = welcome.rank_count,
        .local_rank = welcome.local_rank,
        .local_count = welcome.local_count,
        .host = welcome.host,
        .host_count = welcome.host_count,
        /* A wrapper such as taskset may have narrowed the share. */
        .cores = (int)min64(welcome.cores, topology_usable_cores()),
        .oversubscribed = welcome.oversubscribed,
        .launched = true,
    };
    return TSR_OK;
}

static void set_inspector(struct job *job, const struct job_inspector *inspector) {
    (void)job;
    pthread_mutex_lock(&channel.asking);
    atomic_store(&channel.has_inspector, false);
    channel.inspector = inspector ? *inspector : (struct job_inspector){0};
    atomic_store(&channel.has_inspector, inspector != NULL);
    pthread_mutex_unlock(&channel.asking);
}

static void leave(struct job *job) {
    set_inspector(job, NULL);
    crash_unwatch();
    /* The listener uses the job, so it must end first. */
    if (!channel_send(FRAME_LEAVE, NULL, 0)) pthread_cancel(channel.listener);
    pthread_join(channel.listener, NULL);
    atomic_store(&channel.joined, false);
}

static struct job_part *all_gather(struct job *job, const void *data, size_t size,
                                   struct error *error) {
    (void)job;
    if (channel_send(FRAME_GATHER, data, size))
        return await_answer(error) ? NULL : atomic_load(&channel.parts);
    lost_launcher(errno, error);
    return NULL;
}

static void guard_file(struct job *job, const char *path) {
    (void)job;
    channel_send(FRAME_GUARD, path, strlen(path));
}

static void notify(struct job *job, enum frame_kind kind, const void *data, size_t size) {
    (void)job;
    channel_send(kind, data, size);
}

static bool abort_job(struct job *job, const char *message) {
    (void)job;
    return channel_send(FRAME_ABORT, message, strnlen(message, ERROR_TEXT));
}

static const struct job_backend CHANNEL_BACKEND = {
    .leave = leave,
    .all_gather = all_gather,
    .guard_file = guard_file,
    .set_inspector = set_inspector,
    .notify = notify,
    .abort = abort_job,
};

bool channel_is_offered(void) {
    return channel.offered && (!channel.user || channel.user == getpid());
}

struct job *channel_join(struct error *error) {
    if (atomic_exchange(&channel.joined, true)) {
        error_format(
            error, TSR_ERROR_ARGUMENT,
            "under tsr-launch a process has one runtime at a time: call tsr_finalize first");
        return NULL;
    }
    struct job *job = NEW(struct job);
    *job = (struct job){.backend = &CHANNEL_BACKEND, .stopping = STOPPING_INITIALIZER};
    if (join_launcher(job, error)) {
        free(job);
        atomic_store(&channel.joined, false);
        return NULL;
    }
    crash_watch(report_crash);
    return job;
}

void channel_note_permanent_error(bool is_permanent) {
    if (channel_is_open())
        channel_send(FRAME_PERMANENT_ERROR, &(int32_t){is_permanent}, sizeof(int32_t));
}
