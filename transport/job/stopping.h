/* How ranks agree on the call of job_stop_requested at which they stop.
 *
 * Until some rank is asked to stop, a call only increments a counter, and sends nothing. Then:
 *   1. That rank, in its next call, sends FRAME_CALLS with the number of its earlier calls.
 *   2. The coordinator sends FRAME_COUNT_CALLS to every rank.
 *   3. The others send their numbers from the listener thread, whatever the program is doing.
 *   4. The coordinator sends the largest in FRAME_STOP_AT. That many calls return false on every
 *      rank, and all later ones true.
 * A rank's next call blocks from the time it sends its number until step 4, so that no rank runs
 * past the agreed call.
 *
 * For example, ranks that have made 7, 9 and 8 calls all get true from their tenth. */
#pragma once

#include "transport/job/wire.h"

#include <pthread.h>

struct job;

/* A rank's state in that protocol. */
struct stopping {
    pthread_mutex_t lock;
    pthread_cond_t decided;
    enum { STOP_UNASKED, STOP_ASKED, STOP_COUNTED, STOP_DECIDED } phase;
    uint64_t calls, stop_at;
    bool watches_signals;
    unsigned signals_before; /* how many the process had caught before watching began */
};

#define STOPPING_INITIALIZER                                                                       \
    { .lock = PTHREAD_MUTEX_INITIALIZER, .decided = PTHREAD_COND_INITIALIZER }

static inline bool stopping_has_kind(enum frame_kind kind) {
    return kind == FRAME_STOP_ASKED || kind == FRAME_COUNT_CALLS || kind == FRAME_STOP_AT;
}

/* Handles a frame of those kinds, on the listener thread. */
void stopping_handle_frame(struct job *job, enum frame_kind kind, uint64_t stop_at);
void stopping_end(struct job *job);
