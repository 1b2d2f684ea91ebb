/* A file that is read: first its header, by every rank, and later its pieces, by tasks. */
#pragma once

#include "io/tensors/file_call.h"

/* Tells one state of a file from another, on one host. */
struct stamp {
    int64_t inode, size, seconds, nanoseconds;
};

/* The start of the task's arguments. */
struct source {
    struct stamp stamp;
    char path[PATH_MAX]; /* absolute, in case the program changes directory */
};

struct opened {
    struct source source;
    int fd;
    bool missing; /* its directory exists, and has no such file */
    char *header; /* cut short if the file is */
    size_t header_size;
};

/* Reads the header's bytes. Either way source_close must follow. */
tsr_status source_open(struct opened *file, const char *path, struct error *error);
void source_close(struct opened *file);

/* Launches the tasks that set the call's targets. They fail if the file has changed. */
tsr_status source_load(const struct source *source, const struct file_call *request,
                       const char *task_name);
