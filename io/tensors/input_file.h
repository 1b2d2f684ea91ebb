/* A file that is being loaded. Every rank reads its header during the call, and tasks read its
 * pieces later. */
#pragma once

#include "io/tensors/file_call.h"

/* Changes when the file is modified or replaced. It can be compared only on one host. */
struct file_version {
    int64_t inode, size, seconds, nanoseconds;
};

/* The first part of a load task's arguments. */
struct file_identity {
    struct file_version version;
    char path[PATH_MAX]; /* absolute, in case the program changes directory */
};

struct input_file {
    struct file_identity identity;
    int fd;
    bool missing; /* its directory exists, and has no such file */
    char *header; /* incomplete if the file is truncated */
    size_t header_size;
};

/* Opens the file and reads its header. input_file_close must follow, even after an error. */
tsr_status input_file_open(struct input_file *file, const char *path, struct error *error);
void input_file_close(struct input_file *file);

/* Launches the tasks that load the call's targets. They fail if the file has changed. */
tsr_status input_file_load(const struct file_identity *identity, const struct file_call *request,
                           const char *task_name);
