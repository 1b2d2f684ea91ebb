/* One fault: waiting for its moment, and signalling a rank of the job on a board. */
#pragma once

#include "tests/chaos/shared_state.h"

#include <stdbool.h>
#include <stdint.h>

struct fault {
    int rank;
    int signal; /* SIGKILL or SIGSTOP */
    /* It comes `delay_us` after the rank's `entry`-th entry to `phase`, or else after its last. */
    enum phase phase;
    int entry, delay_us;
};

struct injection {
    bool delivered;   /* the rank was alive, and has since ended */
    int restart;      /* of the job, in which it did */
    enum phase phase; /* that the rank was really in */
    double seconds;   /* until the job's next start */
};

/* Strikes the first start of the job, from `restart` on, that lasts until the fault's moment.
 * It gives up at the deadline. */
struct injection inject_fault(struct shared_state *shared, const char *state_path,
                              const struct fault *fault, int restart, int64_t deadline_ns);
