/* Atomic replacement of a file. A temporary file is written in the destination's directory, and is
 * renamed to the destination only once it is complete. */
#pragma once

#include "io/tensors/layout.h"
#include "transport/job/job.h"

#include <limits.h>
#include <sys/stat.h>

/* What any rank needs in order to write to the temporary file. */
struct temp_file_address {
    bool may_map; /* as for piece_write */
    char path[PATH_MAX];
};

struct temp_file {
    struct temp_file_address address;
    struct job *job;
    int fd;
    bool named; /* the file has been linked at `name` */
    bool replaces;
    struct stat old;            /* of the file that it replaces */
    char name[PATH_MAX];        /* a hidden name in the destination's directory */
    char destination[PATH_MAX]; /* with symbolic links resolved */
};

/* Finds the absolute path of the file that a save to `path` would replace. It fails if that file's
 * directory does not exist. */
tsr_status resolve_destination(char destination[PATH_MAX], const char *path, struct error *error);

/* Creates a temporary file of `size` bytes, which the caller must commit or discard. If the job
 * fails first, the launcher removes the file. Temporary files that earlier jobs abandoned for the
 * same destination are removed. */
tsr_status temp_file_create(struct temp_file *temp, struct job *job, const char *path, int64_t size,
                            struct error *error);

/* Opens the file for writing, on any rank. Returns the descriptor, or -1. */
int temp_file_open(const struct temp_file_address *address, struct job *job, struct error *error);

/* Flushes this host's writes to the disk. The commit flushes only rank 0's host. A rank that cannot
 * see the file has written nothing, and succeeds. */
tsr_status temp_file_sync(const struct temp_file_address *address, struct error *error);

/* Renames the file to its destination, with the old file's permissions. If that fails, the
 * temporary file is discarded. */
tsr_status temp_file_commit(struct temp_file *temp, struct error *error);
void temp_file_discard(struct temp_file *temp);
