/* Programs made of the kernel of mix.h, run on the runtime and on a serial model at once. */
#pragma once

#include "tests/gpu/support.h"

#include <stdatomic.h>

enum { REGIONS = 6, LENGTH = 240, BAD_SALT = 999999 /* fails the task */ };

/* The ways to run the kernel. Those from WAITS_AT_END on cannot be captured. */
enum mixer {
    BY_CODE,
    BY_STREAM,
    BY_CODE_IN_PARTS, /* one kernel or two, by its salt */
    SCRATCH,
    WAITS_AT_END,
    WAITS_FIRST,
    WAITS_IF_ODD, /* waits if its salt is odd */
    COPIES_FROM_HOST,
    NEVER_REPLAYED,
    WITH_EFFECTS,
    ON_CPU,
    MIXERS
};

extern tsr_runtime *rt;
extern atomic_int function_calls;

void mixers_start(void);
void mixers_stop(void);

/* An index launch in 1 to 8 pieces; with 0, a single task. */
void mix(enum mixer mixer, int to, int from, uint32_t salt, int pieces);
void fill(int region, uint32_t value);
void copy(int to, int from);
void remake(int region); /* destroys it, and starts again from zeros */
void check(int region);

/* No launch between these two calls starts, so the GPU's thread then gets them all with no
 * pause. */
void gate_close(void);
void gate_open(void);

/* Launches a GPU task that reads the region, and does nothing but call `note` with its priority. */
void read_with_priority(int region, int priority, void (*note)(int));

/* Returns once a task that reads the region has run, with no further call of the runtime. */
void await_by_polling(int region);
