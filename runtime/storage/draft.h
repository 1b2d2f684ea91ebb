/* A file that is written beside its destination, and takes its place only once it is whole. */
#pragma once

#include "runtime/storage/layout.h"
#include "transport/job/job.h"

#include <limits.h>
#include <sys/stat.h>

/* What a writer needs to know, on any rank. */
struct draft_address {
    bool reserved; /* its space is taken already, so no write can find the disk full */
    char path[PATH_MAX];
};

struct draft {
    struct draft_address address;
    struct job *job;
    int fd;
    bool named; /* the file is at `name` */
    bool replaces;
    struct stat old;            /* of the file that it replaces */
    char name[PATH_MAX];        /* a hidden one, in the destination's directory */
    char destination[PATH_MAX]; /* past any symbolic links */
};

/* Makes a draft of `size` bytes, which one of the two calls below must end. If the job fails first,
 * the launcher removes it. */
tsr_status draft_create(struct draft *draft, struct job *job, const char *path, int64_t size,
                        struct error *error);

/* Puts it in place, with the old file's permissions. If that fails it is discarded. */
tsr_status draft_commit(struct draft *draft, struct error *error);
void draft_discard(struct draft *draft);
