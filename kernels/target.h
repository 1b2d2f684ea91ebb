/* What each architecture of GPU can hold and do. */
#pragma once

#include <stdint.h>

enum { MOST_THREADS = 1024, MOST_REGISTERS = 255 };

struct target {
    int arch;
    int warps, blocks, shared; /* the most that a multiprocessor holds; the last in bytes */
    const char *card;          /* a typical one, whose data sheet gives these: */
    int multiprocessors;
    double tflops, terabytes; /* a second: of dense 16-bit products with f32 sums, and of memory */
};

/* In ascending order, up to one whose `arch` is 0. */
extern const struct target targets[];

/* The newest that is not newer than `arch`, or else the oldest. */
const struct target *target_near(int arch);

/* The most shared memory that one block may have. */
int target_block_shared(const struct target *target);

/* What one block takes. */
struct resources {
    int threads, registers /* of each */, shared, barriers;
};

struct occupancy {
    int blocks;        /* on a multiprocessor at once; 0 if it cannot run */
    const char *limit; /* what there is too little of for one more */
};

struct occupancy target_occupancy(const struct target *target, struct resources resources);
