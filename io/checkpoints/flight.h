/* A checkpoint on its way to the disk, on one rank. There is at most one at a time.
 *
 * Tasks hand it their pieces. It copies them, so that later tasks may overwrite the regions at
 * once, and a thread of its own writes the copies. A rank joins the tally only when all of its
 * earlier work has ended well and its pieces are written, and only then does rank 0 commit. */
#pragma once

#include "io/checkpoints/tally.h"
#include "io/tensors/draft.h"
#include "io/tensors/piece.h"
#include "runtime/api/client.h"

#include <pthread.h>

/* A piece of one tensor, with its own dense elements. */
struct copy {
    struct file_layout layout;
    tsr_coords origin;
    tsr_view view;
    int number;
    size_t size;
};

struct flight {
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
    void *state;     /* on rank 0 */
    bool owns_draft; /* rank 0 does */
    struct draft draft;
    struct draft_address address;

    int fd;
    bool running;
    pthread_t thread;
    uint64_t fence;
    bool reads_back; /* before the commit, since its writers are on several hosts */
    struct tally written, read_back;

    pthread_mutex_t lock; /* over the rest */
    pthread_cond_t bell;
    VEC(struct copy) copies;
    int64_t room; /* for more of them */
    uint32_t *sums;
    bool complete;        /* no more pieces will come */
    bool abandoned;       /* so it is not to be committed */
    bool over;            /* its thread has nothing more to do */
    struct node *sleeper; /* that waits for that */
};

struct flight *flight_new(void);

/* Opens the draft and starts the thread. */
tsr_status flight_start(struct flight *flight, struct error *error);

/* For a task. With no room for a copy, it writes the piece itself. */
tsr_status flight_take(struct flight *flight, const struct piece *piece, int number,
                       struct error *error);

/* Says that its tasks are all launched, or that the call is refused. Ranks agree on which. */
void flight_let_go(struct flight *flight, bool refused);

/* Blocks until its thread has ended. A draft that was not committed is removed. */
void flight_free(struct flight *flight);
