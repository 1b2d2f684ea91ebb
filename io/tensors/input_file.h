/* A file that is being loaded. Every rank reads its header during the call, and tasks read its
 * pieces later. */
#pragma once

#include "io/tensors/file_call.h"

struct input_file {
    struct file_identity identity;
    int fd;
    enum { INPUT_TENSORS, INPUT_NPZ, INPUT_INDEX } kind;
    bool missing; /* its directory exists, and has no such file */
    char *header; /* incomplete if the file is truncated; all of an index; the start of a .npz */
    size_t header_size;
};

/* Opens the file and reads its header. input_file_close must follow, even after an error. */
tsr_status input_file_open(struct input_file *file, const char *path, struct error *error);
void input_file_close(struct input_file *file);

/* Closes the descriptor but keeps the header, and opens the descriptor again if it was closed. */
void input_file_release_descriptor(struct input_file *file);
tsr_status input_file_reopen(struct input_file *file, struct error *error);

/* Launches the tasks that load the call's tensors, each from the file of its `identity`. They fail
 * if that file has changed. */
tsr_status input_file_load(const struct file_call *request, const char *task_name);
