/* What a way to join a job gives to job.c. Each way has a file, and a struct that begins with a
 * struct job. */
#pragma once

#include "transport/job/endpoint.h"

struct job {
    const struct job_backend *backend;
    struct endpoint *endpoint; /* NULL if the job has no coordinator */
    struct job_info info;
    int gpu_shift; /* from its local rank to its place among all the launcher's ranks on the host */
    struct stopping stopping;
};

/* As the functions of job.h. Any may be NULL. */
struct job_backend {
    /* job.c frees the job itself afterwards. */
    void (*leave)(struct job *job);
    /* If NULL, every part is this rank's own. */
    struct job_part *(*all_gather)(struct job *job, const void *data, size_t size,
                                   struct error *error);
    /* The path is absolute, or empty to forget those so far. */
    void (*guard_file)(struct job *job, const char *path);
    /* Runs once a FRAME_ABORT has been sent, and returns if the coordinator may not have printed
     * it. If NULL, a message that was sent is sure to be printed. */
    void (*await_abort)(void);
};

/* job.c: a line on stderr that takes no lock. */
void job_print(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* alone.c: a job of one rank, with no launcher that follows it. */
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

/* Among that launcher's ranks on this host, whatever their groups. Below 0 and 1 if not known. */
int launcher_local_rank(void);
int launcher_local_count(void);

/* group.c: through an all-gather; see group.h. `is_common` says that all ranks get the error. */
struct job *group_join(const struct job_group *group, bool *is_common, struct error *error);

/* client.c: ends this process, whose launcher has died, and removes what its groups guard. */
_Noreturn void clients_abandon(void);
