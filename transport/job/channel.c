/* A rank's end of the control channel to tsr-launch.
 *
 * The socket is inherited through wrappers such as sh and valgrind, and belongs to the first
 * process that loads this library. Programs that this process starts are separate jobs. The socket
 * stays open after job_leave, for the next job_join.
 *
 * From joining to leaving, the listener thread does all the reading. It answers the launcher
 * whatever the other threads are doing, so a slow task is never mistaken for a frozen rank. */
#include "device/topology.h"
#include "transport/job/backend.h"
#include "transport/job/build.h"
#include "transport/job/termination.h"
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

enum { CRASH_TIMEOUT_MS = 200 };

static struct {
    bool offered; /* by a launcher, to this process */
    struct endpoint endpoint;
    ino_t inode;
    pid_t user; /* the process that has joined, so that its forked children do not */
    atomic_bool joined;

    struct wire_join join;
    /* The listener also posts `endpoint.answered` when it has set either of these. */
    struct wire_welcome welcome;
    atomic_int lost; /* the errno with which the listener ended */
} channel = {.endpoint = ENDPOINT_INITIALIZER};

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
    channel.endpoint.fd = (int)strtol(text, &rest, 10);
    channel.inode = *rest == ':' ? strtoull(rest + 1, NULL, 10) : 0;
    setenv(WIRE_OWNER_VARIABLE, self, 1);
}

static bool channel_is_open(void) {
    struct stat file;
    return !fstat(channel.endpoint.fd, &file) && S_ISSOCK(file.st_mode) &&
           file.st_ino == channel.inode;
}

/* ---- The listener ---- */

static bool receive_welcome(void) {
    if (!wire_receive(channel.endpoint.fd, &channel.welcome, sizeof channel.welcome)) return false;
    channel.endpoint.rank_count = (size_t)channel.welcome.rank_count;
    return !sem_post(&channel.endpoint.answered);
}

static bool serve(struct job *job, const struct frame *frame) {
    if (endpoint_serves_kind(frame->kind)) return endpoint_serve(&channel.endpoint, job, frame);
    if (frame->kind == FRAME_WELCOME) return receive_welcome();
    errno = EPROTO;
    return false;
}

/* The launcher checks the protocol's version, and does not reply to a rank that has another. */
static void *listen_to_launcher(void *job) {
    channel.join.thread = gettid();
    bool good = endpoint_send(&channel.endpoint, FRAME_JOIN, &channel.join, sizeof channel.join);
    for (struct frame frame; good && wire_receive(channel.endpoint.fd, &frame, sizeof frame);) {
        if (frame.kind == FRAME_LEFT) return NULL;
        good = serve(job, &frame);
    }
    /* The agent has died. Behind a wrapper, this rank would not get the parent-death signal. */
    if (errno == ECONNRESET || errno == EPIPE) kill(getpid(), SIGKILL);
    atomic_store(&channel.lost, errno);
    sem_post(&channel.endpoint.answered);
    return NULL;
}

static tsr_status lost_launcher(int code, struct error *error) {
    return error_set(error, TSR_ERROR_SYSTEM, "lost the channel to tsr-launch: %s", strerror(code));
}

static tsr_status await_answer(struct error *error) {
    while (!atomic_load(&channel.lost) && sem_wait(&channel.endpoint.answered)) {
    }
    int code = atomic_load(&channel.lost);
    return code ? lost_launcher(code, error) : TSR_OK;
}

/* ---- A crash ---- */

/* Runs in a signal handler. */
static void report_crash(int number, bool fatal) {
    if (getpid() != channel.user) return;
    struct wire_crash crash = {.signal = number, .fatal = fatal};
    endpoint_name_task(&channel.endpoint, &crash);
    endpoint_send_crash(&channel.endpoint, &crash, CRASH_TIMEOUT_MS);
}

/* ---- The back end ---- */

static tsr_status start_listener(struct job *job, struct error *error) {
    channel.join = (struct wire_join){
        .pid = channel.user, .library = build_of_library(), .program = build_of_program()};
    channel.endpoint.rank_count = 0;
    atomic_store(&channel.lost, 0);
    sem_init(&channel.endpoint.answered, 0, 0);
    int code = thread_start(&channel.endpoint.listener, "tsr-channel", listen_to_launcher, job);
    if (code)
        return error_set(error, TSR_ERROR_SYSTEM, "cannot start a thread: %s", strerror(code));

    tsr_status status = await_answer(error);
    if (status) pthread_join(channel.endpoint.listener, NULL);
    return status;
}

static tsr_status join_launcher(struct job *job, struct error *error) {
    if (!channel_is_open())
        return error_set(error, TSR_ERROR_SYSTEM,
                         "descriptor %d, the channel to tsr-launch, was closed by this program or "
                         "by a wrapper; to run alone, unset " WIRE_CHANNEL_VARIABLE,
                         channel.endpoint.fd);
    fcntl(channel.endpoint.fd, F_SETFD, FD_CLOEXEC);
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

static void leave(struct job *job) {
    endpoint_set_inspector(job->endpoint, NULL);
    crash_unwatch();
    /* The listener uses the job, so it must end first. */
    if (!endpoint_send(&channel.endpoint, FRAME_LEAVE, NULL, 0))
        pthread_cancel(channel.endpoint.listener);
    pthread_join(channel.endpoint.listener, NULL);
    atomic_store(&channel.joined, false);
}

static struct job_part *all_gather(struct job *job, const void *data, size_t size,
                                   struct error *error) {
    (void)job;
    if (endpoint_send(&channel.endpoint, FRAME_GATHER, data, size))
        return await_answer(error) ? NULL : atomic_load(&channel.endpoint.parts);
    lost_launcher(errno, error);
    return NULL;
}

static void guard_file(struct job *job, const char *path) {
    (void)job;
    endpoint_send(&channel.endpoint, FRAME_GUARD, path, strlen(path));
}

static const struct job_backend CHANNEL_BACKEND = {
    .leave = leave,
    .all_gather = all_gather,
    .guard_file = guard_file,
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
    *job = (struct job){.backend = &CHANNEL_BACKEND,
                        .endpoint = &channel.endpoint,
                        .stopping = STOPPING_INITIALIZER};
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
        endpoint_send(&channel.endpoint, FRAME_PERMANENT_ERROR, &(int32_t){is_permanent},
                      sizeof(int32_t));
}
