/* What the Tessera and MPI versions of bench/sums share. */
#pragma once

#include "support.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { SUMS = 4, WARM_UP = 2500, STEPS = 20000 };

static inline double sum_term(int64_t step) {
    return (double)(step + 1);
}

/* Whether this is what the step before should have made. */
static inline bool sum_is_right(double sum, int64_t step, int ranks) {
    return sum == sum_term(step - 1) * ranks;
}

static inline void sums_print(double seconds) {
    printf("a step of %d sums in %.9f seconds\n", SUMS, seconds / STEPS);
}
