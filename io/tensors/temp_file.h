/* A file that is written beside its destination, and takes its place only once it is whole. */
#pragma once

#include "io/tensors/layout.h"
#include "transport/job/job.h"

#include <limits.h>
#include <sys/stat.h>

/* What a writer needs to know, on any rank. */
struct temp_file_address {
    bool may_map; /* as for piece_write */
    char path[PATH_MAX];
};

struct temp_file {
    struct temp_file_address address;
    struct job *job;
    int fd;
    bool named; /* the file is at `name` */
    bool replaces;
    struct stat old;            /* of the file that it replaces */
    char name[PATH_MAX];        /* a hidden one, in the destination's directory */
    char destination[PATH_MAX]; /* past any symbolic links */
};

/* The file that a draft for `path` would replace, by a name that outlasts a change of directory.
 * It fails if that file's directory does not exist. */
tsr_status resolve_destination(char destination[PATH_MAX], const char *path, struct error *error);

/* Makes a draft of `size` bytes, which one of the two calls below must end. If the job fails first,
 * the launcher removes it. Drafts that earlier jobs abandoned for the same path are removed. */
tsr_status temp_file_create(struct temp_file *temp, struct job *job, const char *path, int64_t size,
                            struct error *error);

/* Opens it for a writer on any rank. Returns the descriptor, or -1. */
int temp_file_open(const struct temp_file_address *address, struct job *job, struct error *error);

/* Sends what this host has written to the disk. The commit does that only for rank 0's host. A rank
 * that does not see the draft has written nothing, and succeeds. */
tsr_status temp_file_sync(const struct temp_file_address *address, struct error *error);

/* Puts it in place, with the old file's permissions. If that fails it is discarded. */
tsr_status temp_file_commit(struct temp_file *temp, struct error *error);
void temp_file_discard(struct temp_file *temp);
