/* A checkpoint on its way to the disk, on one rank. There is at most one at a time.
 *
 * Tasks hand it their pieces. It copies them, so that later tasks may overwrite the regions at
 * once, and a thread of its own writes the copies. A rank joins the tally only when all of its
 * earlier work has ended well and its pieces are written, and only then does rank 0 commit. */
#pragma once

#include "io/checkpoints/checksum_tree.h"
#include "io/tensors/piece_io.h"
#include "io/tensors/temp_file.h"
#include "runtime/api/client.h"

#include <pthread.h>

/* A piece of one tensor, with its own dense elements. */
struct staged_piece {
    struct file_layout layout;
    tsr_coords origin;
    tsr_view view;
    int number;
    size_t size;
};

struct checkpoint_writer {
    struct background_work background;

    /* The call sets these. The pointers are the flight's to free. */
    tsr_runtime *rt;
    tsr_site site;
    char *path; /* as it was given */
    char destination[PATH_MAX];
    char *header; /* with blanks */
    size_t header_size;
    int64_t file_size;
    tsr_range *extents; /* of each tensor in the file; the last is the state */
    size_t tensor_count;
    void *state;    /* on rank 0 */
    bool owns_temp; /* rank 0 does */
    struct temp_file temp;
    struct temp_file_address address;

    int fd;
    bool running;
    pthread_t thread;
    uint64_t fence;
    bool reads_back; /* before the commit, since its writers are on several hosts */
    struct checksum_tree written, read_back;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t has_work;
    VEC(struct staged_piece) staged;
    int64_t room; /* for more of them */
    uint32_t *sums;
    bool complete;        /* no more pieces will come */
    bool abandoned;       /* so it is not to be committed */
    bool finished;        /* its thread has nothing more to do */
    struct node *sleeper; /* that waits for that */
};

struct checkpoint_writer *writer_new(void);

/* Opens the draft and starts the thread. */
tsr_status writer_start(struct checkpoint_writer *writer, struct error *error);

/* For a task. With no room for a copy, it writes the piece itself. */
tsr_status writer_add_piece(struct checkpoint_writer *writer, const struct piece_io *piece,
                            int number, struct error *error);

/* Says that its tasks are all launched, or that the call is refused. Ranks agree on which. */
void writer_end_input(struct checkpoint_writer *writer, bool refused);

/* Blocks until its thread has ended. A draft that was not committed is removed. */
void writer_free(struct checkpoint_writer *writer);
