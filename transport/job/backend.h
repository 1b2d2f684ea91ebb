/* The interface between job.c and its back ends, which are the ways to join a job. A back end that
 * has state of its own keeps it in a struct that begins with a struct job. */
#pragma once

#include "transport/job/endpoint.h"

struct job {
    const struct job_backend *backend;
    struct endpoint *endpoint; /* NULL if the job has no coordinator */
    struct job_info info;
    int gpu_shift; /* its index among all the launcher's ranks on the host, minus local_rank */
    struct stopping stopping;
};

/* These implement the functions of job.h. Any may be NULL. */
struct job_backend {
    /* job.c frees the job itself afterwards. */
    void (*leave)(struct job *job);
    /* If NULL, every part is this rank's own. */
    struct job_part *(*all_gather)(struct job *job, const void *data, size_t size,
                                   struct error *error);
    /* The path is absolute. An empty path releases all guarded files. */
    void (*guard_file)(struct job *job, const char *path);
    /* Runs once a FRAME_ABORT has been sent, and returns if the coordinator may not have printed
     * it. If NULL, a message that was sent is sure to be printed. */
    void (*await_abort)(void);
};

/* job.c: prints a line to stderr without taking a lock. */
void job_print(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* job.c: a job of one rank, which has no coordinator. */
struct job *job_alone(const struct job_info *info);

/* channel.c: under tsr-launch. */
bool channel_is_offered(void);
struct job *channel_join(struct error *error);
void channel_note_permanent_error(bool is_permanent);

/* dry.c: under tsr-launch --dry-run. */
bool dry_run_is_offered(void);
struct job *dry_run_join(struct error *error);

/* launchers.c: under mpirun, srun or the like, with more than one rank. It uses pmix.c. */
bool launcher_is_offered(void);
struct job *launcher_join(struct error *error);
struct job *pmix_join(struct error *error);

/* These count all of that launcher's ranks on this host, in any group. If they are not known, the
 * rank is below 0 and the count is below 1. */
int launcher_local_rank(void);
int launcher_local_count(void);

/* group.c: through an all-gather; see group.h. `is_common` says that all ranks get the error. */
struct job *group_join(const struct job_group *group, bool *is_common, struct error *error);

/* client.c: removes all guarded files and exits, because the launcher has died. */
_Noreturn void clients_abandon(void);
