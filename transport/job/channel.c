/* A rank's end of the control channel.
 *
 * The socket passes through wrappers such as sh and valgrind, and belongs to the first process that
 * loads this library. Programs which that one starts are jobs of their own. It stays open after
 * job_leave, for the next job_join. */
#include "machine/topology.h"
#include "transport/job/way.h"
#include "transport/job/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static struct {
    bool offered; /* by a launcher, to this process */
    int fd;
    ino_t inode;
    pid_t user; /* the process that has joined before, so that its forks do not */
    atomic_bool joined;
    pthread_mutex_t sending; /* keeps frames whole */
} channel = {.sending = PTHREAD_MUTEX_INITIALIZER};

/* Runs before main, when the environment is still safe to change and no child has been started. */
__attribute__((constructor)) static void claim_channel(void) {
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

static tsr_status lost_launcher(struct error *error) {
    return error_set(error, TSR_ERROR_SYSTEM, "lost the channel to tsr-launch: %s",
                     strerror(errno));
}

/* Sends a frame, and receives the header of its answer. */
static tsr_status channel_ask(enum frame_kind kind, const void *data, size_t size,
                              struct frame *answer, struct error *error) {
    if (!channel_send(kind, data, size) || !wire_receive(channel.fd, answer, sizeof *answer))
        return lost_launcher(error);
    return TSR_OK;
}

static tsr_status greet_launcher(struct job_info *info, struct error *error) {
    if (!channel_is_open())
        return error_set(error, TSR_ERROR_SYSTEM,
                         "descriptor %d, the channel to tsr-launch, was closed by this program or "
                         "by a wrapper; to run alone, unset " WIRE_CHANNEL_VARIABLE,
                         channel.fd);
    fcntl(channel.fd, F_SETFD, FD_CLOEXEC);
    channel.user = getpid();

    /* The launcher checks the version, and never answers a stranger. */
    struct wire_join join = {channel.user};
    struct frame answer;
    struct wire_welcome welcome;
    if (channel_ask(FRAME_JOIN, &join, sizeof join, &answer, error)) return error->status;
    if (!wire_receive(channel.fd, &welcome, sizeof welcome)) return lost_launcher(error);
    *info = (struct job_info){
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
    (void)job;
    channel_send(FRAME_LEAVE, NULL, 0);
    atomic_store(&channel.joined, false);
}

static struct job_part *all_gather(struct job *job, const void *data, size_t size,
                                   struct error *error) {
    size_t count = (size_t)job->info.rank_count;
    struct frame answer;
    if (channel_ask(FRAME_GATHER, data, size, &answer, error)) return NULL;
    struct job_part *parts = memory_zeroed(1, count * sizeof *parts + answer.size);
    uint64_t *sizes = (uint64_t *)(parts + count);
    if (!wire_receive(channel.fd, sizes, answer.size)) {
        lost_launcher(error);
        free(parts);
        return NULL;
    }

    const char *next = (const char *)(sizes + count);
    for (size_t r = 0; r < count; r++) {
        parts[r] = (struct job_part){next, sizes[r]};
        next += round_up(sizes[r], WIRE_ALIGN);
    }
    return parts;
}

static void guard_file(struct job *job, const char *path) {
    (void)job;
    channel_send(FRAME_GUARD, path, strlen(path));
}

static bool abort_job(struct job *job, const char *message) {
    (void)job;
    return channel_send(FRAME_ABORT, message, strnlen(message, ERROR_TEXT));
}

static const struct job_way BY_CHANNEL = {
    .leave = leave, .all_gather = all_gather, .guard_file = guard_file, .abort = abort_job};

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
    struct job job = {.way = &BY_CHANNEL};
    if (greet_launcher(&job.info, error)) {
        atomic_store(&channel.joined, false);
        return NULL;
    }
    /* Output is a pipe here, so stdio would hold lines back, and lose them if the job is killed. */
    fflush(stdout);
    setvbuf(stdout, NULL, _IOLBF, 0);
    return memory_clone(&job, sizeof job);
}
