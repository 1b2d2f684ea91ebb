/* A file that is read: first its header, by every rank, and later its pieces, by tasks. */
#pragma once

#include "io/tensors/file_call.h"

/* Tells one state of a file from another, on one host. */
struct file_version {
    int64_t inode, size, seconds, nanoseconds;
};

/* The start of the task's arguments. */
struct file_identity {
    struct file_version version;
    char path[PATH_MAX]; /* absolute, in case the program changes directory */
};

struct input_file {
    struct file_identity identity;
    int fd;
    bool missing; /* its directory exists, and has no such file */
    char *header; /* cut short if the file is */
    size_t header_size;
};

/* Reads the header's bytes. Either way input_file_close must follow. */
tsr_status input_file_open(struct input_file *file, const char *path, struct error *error);
void input_file_close(struct input_file *file);

/* Launches the tasks that set the call's targets. They fail if the file has changed. */
tsr_status input_file_load(const struct file_identity *identity, const struct file_call *request,
                           const char *task_name);
