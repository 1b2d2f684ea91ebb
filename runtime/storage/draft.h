/* A file that is written beside its destination, and takes its place only once it is whole. */
#pragma once

#include "runtime/storage/layout.h"
#include "transport/job/job.h"

#include <limits.h>
#include <sys/stat.h>

/* What a writer needs to know, on any rank. */
struct draft_address {
    bool may_map; /* as for piece_write */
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

/* The file that a draft for `path` would replace, by a name that outlasts a change of directory. */
tsr_status draft_resolve(char destination[PATH_MAX], const char *path, struct error *error);

/* Makes a draft of `size` bytes, which one of the two calls below must end. If the job fails first,
 * the launcher removes it. */
tsr_status draft_create(struct draft *draft, struct job *job, const char *path, int64_t size,
                        struct error *error);

/* Opens it for a writer on any rank. Returns the descriptor, or -1. */
int draft_open(const struct draft_address *address, struct job *job, struct error *error);

/* Removes the drafts for the same destination that no process holds any more: those of a job that
 * ended with nobody to clean up. Call it first, so that their space can be used. */
void drafts_sweep(const char *path);

/* Puts it in place, with the old file's permissions. If that fails it is discarded. */
tsr_status draft_commit(struct draft *draft, struct error *error);
void draft_discard(struct draft *draft);
