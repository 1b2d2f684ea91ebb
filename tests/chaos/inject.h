/* Injecting one fault: waiting for its moment, and signalling a rank of the job. */
#pragma once

#include "tests/chaos/shared_state.h"

#include <stdbool.h>
#include <stdint.h>

struct fault {
    int rank;
    int signal; /* SIGKILL or SIGSTOP */
    /* The fault comes `delay_us` after the rank enters `phase` for the `entry`-th time, or after
     * the rank has finalized if it never does. */
    enum phase phase;
    int entry, delay_us;
};

struct injection {
    bool delivered;   /* the rank was alive, and has since ended */
    int restart;      /* the job's restart count at the time */
    enum phase phase; /* that the rank was really in */
    double seconds;   /* until the job's next start */
};

/* Injects the fault into the first attempt, from `restart` on, that lasts until the fault's moment.
 * Gives up at the deadline. */
struct injection inject_fault(struct shared_state *shared, const char *state_path,
                              const struct fault *fault, int restart, int64_t deadline_ns);
