/* The limits and peak rates of each GPU architecture. */
#pragma once

#include <stdint.h>

enum { MOST_THREADS = 1024, MOST_REGISTERS = 255 };

struct target {
    int arch;
    int warps, blocks, shared; /* the most on a multiprocessor; `shared` is in bytes */
    const char *card;          /* a typical card, whose data sheet gives the fields below */
    int multiprocessors;
    double tflops, terabytes; /* per second: 16-bit products with f32 sums, and memory traffic */
    double other_tflops;      /* of f32, without tensor cores */
};

/* Sorted by `arch`. The last entry's `arch` is 0. */
extern const struct target targets[];

/* Returns the newest target that is not newer than `arch`, or else the oldest target. */
const struct target *target_near(int arch);

/* The most shared memory that one block may have. */
int target_block_shared(const struct target *target);

/* The resources that one block needs. */
struct resources {
    int threads, registers /* of each */, shared, barriers;
};

struct occupancy {
    int blocks;        /* on a multiprocessor at once; 0 if it cannot run */
    const char *limit; /* the resource that prevents one more block */
};

struct occupancy target_occupancy(const struct target *target, struct resources resources);
