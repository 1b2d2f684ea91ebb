/* The body of a file call's tasks. Each field of the task's piece moves to or from one tensor. */
#pragma once

#include "io/tensors/layout.h"

#include <limits.h>

/* Changes when the file is modified or replaced. It can be compared only on one host. */
struct file_version {
    int64_t inode, size, seconds, nanoseconds;
};

/* The file that a load task reads. */
struct file_identity {
    struct file_version version;
    int private_copy;    /* if not 0, the descriptor of an unpacked copy, to read instead */
    char path[PATH_MAX]; /* absolute, in case the program changes directory */
};

/* The last part of the task's arguments. In a load, a file_identity for each field follows it. */
struct piece_args {
    tsr_coords origin; /* the coordinates of the tensors' first element */
    bool by_runs;      /* the piece is packed, but its elements are scattered in the tensors */
    int field_count;
    struct field_args {
        struct file_layout layout;
        int number; /* of its tensor, among all of the call's */
        char name[TSR_MAX_NAME + 1];
    } fields[];
};

bool piece_task_is_empty(tsr_call *call);

/* Returns the buffer for the two functions below, or NULL if there is no memory. */
char *piece_task_buffer(tsr_call *call, struct error *error);

/* Reads field number `f`. Each field may come from a different file. */
tsr_status piece_task_read(tsr_call *call, const struct piece_args *args, int f, int fd,
                           char *buffer, struct error *error);

/* `may_map` is as for piece_write. */
tsr_status piece_task_write(tsr_call *call, const struct piece_args *args, int fd, bool may_map,
                            char *buffer, struct error *error);
