/* The empty tasks that bench/overhead.sh times. Each system is a program of its own. */
#pragma once

#include "support.h"

enum { WIDTH = 64 };

enum pattern {
    STENCIL, /* point p reads p - 1, p and p + 1 of one array, and writes p of the other */
    RANDOM   /* a task reads two pieces of an array, and updates a third */
};

struct pieces {
    uint8_t in[2], out;
};

struct batch {
    enum pattern pattern;
    int count;                   /* of tasks; an even number of the stencil's steps */
    const struct pieces *pieces; /* for each task, in RANDOM */
    int window;                  /* tasks between OpenMP's taskwaits; a power of two */
};

/* Each system defines these functions. system_start and system_finish return whether they
 * succeeded. system_run returns the seconds that it took to submit and run the tasks. */
bool system_start(void);
double system_run(const struct batch *batch);
bool system_finish(void);
