/* Writes one rank's part of a checkpoint in the background. A rank has at most one writer at a
 * time.
 *
 * Tasks give their pieces to the writer, which copies them so that later tasks may overwrite the
 * regions at once. The writer's thread then writes the copies. A rank sends its checksums only when
 * all of its earlier work has succeeded and its pieces are written. Rank 0 commits the file only
 * when it has every rank's checksums. */
#pragma once

#include "io/checkpoints/checksum_tree.h"
#include "io/tensors/piece_io.h"
#include "io/tensors/temp_file.h"
#include "runtime/api/client.h"

#include <pthread.h>

/* A dense copy of one piece of one tensor, waiting to be written. */
struct staged_piece {
    struct file_layout layout;
    tsr_coords origin;
    tsr_view view;
    int number;
    size_t size;
};

struct checkpoint_writer {
    struct background_work background;

    /* The call sets these fields. The writer frees what they point to. */
    tsr_runtime *rt;
    tsr_site site;
    char *path; /* as it was given */
    char destination[PATH_MAX];
    char *header; /* with placeholders for the checksums */
    size_t header_size;
    int64_t file_size;
    tsr_range *extents; /* of each tensor in the file; the last is the state */
    size_t tensor_count;
    void *state;    /* on rank 0 */
    bool owns_temp; /* true on rank 0, until the commit */
    struct temp_file temp;
    struct temp_file_address address;

    int fd;
    bool running;
    pthread_t thread;
    uint64_t fence;
    bool reads_back; /* verify before the commit, because several hosts write */
    struct checksum_tree written, read_back;

    pthread_mutex_t lock; /* protects the fields below */
    pthread_cond_t has_work;
    VEC(struct staged_piece) staged;
    int64_t room; /* bytes left for staged pieces */
    uint32_t *sums;
    bool complete;        /* no more pieces will come */
    bool abandoned;       /* the file must not be committed */
    bool finished;        /* the thread has nothing more to do */
    struct node *sleeper; /* the node that waits for `finished` */
};

struct checkpoint_writer *writer_new(void);

/* Opens the temporary file and starts the thread. */
tsr_status writer_start(struct checkpoint_writer *writer, struct error *error);

/* Called by a task. If there is no room for a copy, it writes the piece before it returns. */
tsr_status writer_add_piece(struct checkpoint_writer *writer, const struct piece_io *piece,
                            int number, struct error *error);

/* Tells the writer that all of its tasks are launched, or that the call was refused. All ranks must
 * pass the same `refused`. */
void writer_end_input(struct checkpoint_writer *writer, bool refused);

/* Blocks until the thread has ended. A temporary file that was not committed is removed. */
void writer_free(struct checkpoint_writer *writer);
