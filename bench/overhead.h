/* The work that bench/overhead times, in Tessera and in OpenMP alike. */
#pragma once

#include <stdint.h>
#include <time.h>

enum {
    WIDTH = 64,
    WARM_UP = 16 * 1024, /* tasks before the clock starts */
    TIMED = 256 * 1024
};

enum pattern {
    STENCIL, /* point p reads p - 1, p and p + 1 of one array, and writes p of the other */
    RANDOM,  /* a task reads two pieces of an array, and updates a third */
    PATTERNS
};

struct pieces {
    uint8_t in[2], out;
};

static inline double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Each submits and runs WARM_UP and then TIMED empty tasks, and returns the seconds that the latter
 * took, or a negative number. `pieces` has an entry for every task, for RANDOM. OpenMP waits
 * for its tasks after every `window` of them, which is a power of two. */
double time_tessera(enum pattern pattern, const struct pieces *pieces);
double time_openmp(enum pattern pattern, const struct pieces *pieces, int window);
