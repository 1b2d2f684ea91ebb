/* Choosing a job's back end, and what all back ends have in common. */
#include "device/topology.h"
#include "transport/job/backend.h"
#include "transport/job/mpi_use.h"
#include "transport/job/termination.h"
#include "transport/job/wire.h"

#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <unistd.h>

void job_print(const char *format, ...) {
    char text[ERROR_TEXT + 256];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    dprintf(STDERR_FILENO, "tessera: %s\n", text);
}

/* Under a launcher output is a pipe, so stdio would hold lines back, and lose them at a failure. */
static struct job *with_line_buffering(struct job *job) {
    /* MPICH makes it unbuffered. It would then keep its buffer of one byte, and split lines. */
    if (!job || !job->endpoint || __fbufsize(stdout) == 1) return job;
    fflush(stdout);
    setvbuf(stdout, NULL, _IOLBF, 0);
    return job;
}

/* ---- A job of one rank. Nothing else would notice if it exited with unfinished work. ---- */

static atomic_int unfinalized;
static _Atomic pid_t owner; /* so that a forked child does not warn */

/* A program that exits with a nonzero status claims no success, and needs no warning. */
__attribute__((destructor)) static void warn_at_exit(void) {
    if (owner == getpid() && unfinalized > 0 && exit_status_get() == 0)
        job_print("warning: the program exits without calling tsr_finalize, so launched work and "
                  "checkpoints may be unfinished");
}

static void leave_alone(struct job *job) {
    (void)job;
    unfinalized--;
}

struct job *job_alone(const struct job_info *info) {
    static const struct job_backend ALONE = {.leave = leave_alone};
    struct job *job = memory_clone(
        &(struct job){.backend = &ALONE, .info = *info, .stopping = STOPPING_INITIALIZER},
        sizeof *job);
    exit_status_watch();
    if (atomic_exchange(&owner, getpid()) != getpid()) unfinalized = 0;
    unfinalized++;
    return job;
}

/* ---- MPI under tsr-launch ---- */

static pid_t launched_rank_0; /* this process, if it has been rank 0 of several under tsr-launch */

static void forbid_mpi(struct job *job) {
    struct error error;
    if (!job->info.launched || job->info.rank_count == 1 || !mpi_check_process(&error)) return;
    job_note_permanent_error(true);
    job_abort(job, error.text);
}

/* A library may start MPI even after tsr_finalize. */
static void forbid_mpi_at_exit(void) {
    struct error error;
    if (launched_rank_0 != getpid() || !mpi_check_process(&error)) return;
    fflush(NULL);
    job_print("%s", error.text);
    job_note_permanent_error(true);
    _exit(1);
}

static struct job *join_launched(struct error *error) {
    struct job *job = channel_join(error);
    if (!job) return NULL;
    forbid_mpi(job);
    if (job->info.rank == 0 && job->info.rank_count > 1 && !launched_rank_0) {
        launched_rank_0 = getpid();
        atexit(forbid_mpi_at_exit);
    }
    return job;
}

static struct job *join_dry(struct error *error) {
    struct job *job = dry_run_join(error);
    if (!job || job->info.rank_count == 1 || !mpi_check_process(error)) return job;
    error_format(error, TSR_ERROR_ARGUMENT,
                 "the program uses MPI, whose other ranks a dry run cannot play");
    job_leave(job);
    return NULL;
}

/* ---- Any back end ---- */

struct job *job_join(struct error *error) {
    /* Whatever a dry run starts is dry too, so that nothing under it writes a file. */
    if (dry_run_is_offered()) return join_dry(error);
    if (channel_is_offered()) return with_line_buffering(join_launched(error));
    if (launcher_is_offered()) return with_line_buffering(launcher_join(error));
    return job_alone(&(struct job_info){
        .rank_count = 1, .local_count = 1, .host_count = 1, .cores = topology_usable_cores()});
}

struct job *job_join_group(const struct job_group *group, bool *rank_0_prints,
                           struct error *error) {
    *rank_0_prints = false;
    if (dry_run_is_offered() || (channel_is_offered() && mpi_check_process(error)))
        return job_join(error);
    bool is_common;
    struct job *job = group_join(group, &is_common, error);
    /* If this rank aborted at once, its launcher might kill rank 0 before that has printed. */
    *rank_0_prints = !job && is_common && group->rank > 0;
    if (*rank_0_prints) sleep(1);
    return with_line_buffering(job);
}

int job_gpu_number(const struct job *job) {
    return job->info.local_rank + job->gpu_shift;
}

void job_leave(struct job *job) {
    forbid_mpi(job);
    stopping_end(job);
    if (job->backend->leave) job->backend->leave(job);
    free(job);
}

const struct job_info *job_describe(const struct job *job) {
    return &job->info;
}

static struct job_part *gather_alone(size_t count, const void *data, size_t size) {
    struct job_part *parts = memory_zeroed(1, count * sizeof *parts + size);
    for (size_t r = 0; r < count; r++)
        parts[r] = (struct job_part){parts + count, size};
    if (size) memcpy(parts + count, data, size);
    return parts;
}

struct job_part *job_all_gather(struct job *job, const void *data, size_t size,
                                struct error *error) {
    if (size > WIRE_MAX_BYTES) {
        error_format(error, TSR_ERROR_ARGUMENT,
                     "%zu bytes are too many for the control channel, which takes %d", size,
                     WIRE_MAX_BYTES);
        return NULL;
    }
    if (job->backend->all_gather) return job->backend->all_gather(job, data, size, error);
    return gather_alone((size_t)job->info.rank_count, data, size);
}

void job_guard_file(struct job *job, const char *path) {
    if (!job->backend->guard_file) return;

    /* The rank may have changed its directory since the launcher started it. */
    char directory[PATH_MAX] = "";
    char absolute[2 * PATH_MAX] = "";
    if (path && path[0] != '/' && !getcwd(directory, sizeof directory)) return;
    if (path) snprintf(absolute, sizeof absolute, "%s/%s", directory, path);
    job->backend->guard_file(job, absolute);
}

void job_note_error_printed(struct job *job, bool is_pending) {
    if (job->endpoint)
        endpoint_send(job->endpoint, FRAME_ERROR_PRINTED, &(int32_t){is_pending}, sizeof(int32_t));
}

void job_note_permanent_error(bool is_permanent) {
    if (channel_is_offered()) channel_note_permanent_error(is_permanent);
}

void job_note_memory_request(struct job *job, const char *text) {
    if (job->info.launched) endpoint_send(job->endpoint, FRAME_MEMORY_REQUEST, text, strlen(text));
}

void job_set_inspector(struct job *job, const struct job_inspector *inspector) {
    if (job->endpoint) endpoint_set_inspector(job->endpoint, inspector);
}

void job_abort(struct job *job, const char *message) {
    bool sent = job->endpoint &&
                endpoint_send(job->endpoint, FRAME_ABORT, message, strnlen(message, ERROR_TEXT));
    if (job->backend->await_abort) job->backend->await_abort();
    if (!sent || job->backend->await_abort) job_print("%s", message);
    _exit(1);
}
