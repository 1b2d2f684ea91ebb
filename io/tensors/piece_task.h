/* The body of a file call's tasks. Each field of the task's piece moves to or from one tensor. */
#pragma once

#include "io/tensors/layout.h"

/* The last part of the task's arguments. */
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

tsr_status piece_task_read(tsr_call *call, const struct piece_args *args, int fd,
                           struct error *error);

/* `may_map` is as for piece_write. */
tsr_status piece_task_write(tsr_call *call, const struct piece_args *args, int fd, bool may_map,
                            struct error *error);
