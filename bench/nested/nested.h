/* The cost of tasks that tasks launch. Each system adds 1 to cells of an array, in one pattern. */
#pragma once

#include <stdint.h>

enum pattern {
    TREE,   /* a task halves its cells between two children, and waits for them */
    LOOP,   /* one task launches a child for each cell */
    CHAINS, /* likewise, but child i uses cell i % CHAIN_COUNT, and so follows an earlier one */
    GRID,   /* one launch has a point for each cell */
    PATTERNS
};

enum { CHAIN_COUNT = 16 };

void system_start(int64_t *given, int64_t given_count); /* the cells, and their count */
void system_run(enum pattern pattern); /* adds `count` to the sum of the cells, and waits */
void system_stop(void);                /* after this, the cells may be read */
