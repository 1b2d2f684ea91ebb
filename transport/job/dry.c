/* The back end for a dry run, in which a rank runs alone. The launcher describes the rank and the
 * machine in environment variables. */
#include "transport/job/backend.h"
#include "transport/job/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

struct dry_job {
    struct job job;
    struct described_machine described;
    char *reports; /* the file's path */
};

static int number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : -1;
}

static void leave(struct job *job) {
    struct dry_job *dry = (struct dry_job *)job;
    described_free(&dry->described);
    free(dry->reports);
}

static const struct job_backend DRY = {.leave = leave};

bool dry_run_is_offered(void) {
    const char *reports = getenv(WIRE_DRY_RUN_VARIABLE);
    return reports && *reports;
}

struct job *dry_run_join(struct error *error) {
    int rank = number_in(WIRE_RANK_VARIABLE);
    int rank_count = number_in(WIRE_RANK_COUNT_VARIABLE);
    const char *machine = getenv(WIRE_MACHINE_VARIABLE);
    struct dry_job *dry = NEW(struct dry_job);
    dry->job.backend = &DRY;
    if (rank < 0 || rank >= rank_count || !machine ||
        described_parse(&dry->described, machine, error) ||
        rank_count > described_room(&dry->described)) {
        error_format(error, TSR_ERROR_SYSTEM,
                     WIRE_DRY_RUN_VARIABLE " is set, but not as this version's tsr-launch sets it");
        job_leave(&dry->job);
        return NULL;
    }
    struct rank_position position = described_position(&dry->described, rank, rank_count);
    dry->reports = memory_string(getenv(WIRE_DRY_RUN_VARIABLE));
    dry->job.info = (struct job_info){
        .rank = rank,
        .rank_count = rank_count,
        .local_rank = position.local_rank,
        .local_count = position.local_count,
        .host = position.host,
        .host_count = described_host_count(&dry->described, rank_count),
        .cores = position.cores,
        .oversubscribed = true,
        .described = &dry->described,
    };
    return &dry->job;
}

tsr_status job_report(struct job *job, const char *line, struct error *error) {
    hold_standard_descriptors();
    int fd = open(((struct dry_job *)job)->reports, O_WRONLY | O_APPEND | O_CLOEXEC);
    tsr_status status = TSR_OK;
    if (fd < 0 || dprintf(fd, "%s\n", line) <= 0)
        status = error_set(error, TSR_ERROR_SYSTEM, "lost the channel to tsr-launch: %s",
                           strerror(errno));
    if (fd >= 0) close(fd);
    return status;
}
