/* What a way to join a job gives to job.c. Each way has a file, and a struct that begins with a
 * struct job. */
#pragma once

#include "transport/job/job.h"

struct job {
    const struct job_way *way;
    struct job_info info;
};

/* As the functions of job.h. Any may be NULL. */
struct job_way {
    /* job.c frees the job itself afterwards. */
    void (*leave)(struct job *job);
    /* If NULL, every part is this rank's own. */
    struct job_part *(*all_gather)(struct job *job, const void *data, size_t size,
                                   struct error *error);
    /* The path is absolute, or empty to forget those so far. */
    void (*guard_file)(struct job *job, const char *path);
    void (*set_witness)(struct job *job, const struct job_witness *witness);
    /* Returns whether the message will be shown. The process exits next. */
    bool (*abort)(struct job *job, const char *message);
};

/* channel.c: under tsr-launch. */
bool channel_is_offered(void);
struct job *channel_join(struct error *error);

/* dry.c: under tsr-launch --dry-run. */
bool dry_run_is_offered(void);
struct job *dry_run_join(struct error *error);
