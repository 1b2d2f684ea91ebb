/* What the Tessera and MPI versions share. A step checks the previous step's result, and writes
 * this rank's whole input for the next step. One collective of doubles follows each step. */
#pragma once

#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum kind { ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, KINDS };
static const char *const kind_names[KINDS] = {"all_reduce", "all_gather", "reduce_scatter"};

struct series {
    enum kind kind;
    int64_t count; /* of the whole data; where it is shared out, a multiple of the ranks */
    int64_t warm_up, steps;
    bool in_place; /* one array serves all steps; otherwise two take turns */
};

static inline bool series_parse(struct series *series, int argc, char **argv, int ranks) {
    int64_t bytes = argc == 3 || argc == 4 ? strtoll(argv[2], NULL, 10) : 0;
    int kind = 0;
    while (bytes && kind < KINDS && strcmp(argv[1], kind_names[kind]) != 0)
        kind++;
    int64_t arrays = argc == 4 ? strtoll(argv[3], NULL, 10) : 2;
    if (arrays < 1 || arrays > 2 || bytes < 8 || bytes > 1 << 30 || kind == KINDS) {
        fprintf(
            stderr,
            "usage: %s all_reduce|all_gather|reduce_scatter BYTES (8 to 2^30) [ARRAYS (1 or 2)]\n",
            *argv);
        return false;
    }
    int64_t unit = kind == ALL_REDUCE ? 1 : ranks;
    int64_t steps = 4 + (bytes < 1 << 20 ? 200000000 : 1000000000) / (bytes + 10000);
    *series = (struct series){(enum kind)kind, (bytes / 8 + unit - 1) / unit * unit, 8 + steps / 8,
                              steps, arrays == 1};
    return true;
}

static inline void step_write(double *input, int64_t count, int64_t step) {
    for (int64_t i = 0; i < count; i++)
        input[i] = (double)(step + 1);
}

/* Whether both ends of a result are what the step before this one should have made. */
static inline bool step_check(const double *result, int64_t count, int64_t step, int addends) {
    return result[0] == (double)(step * addends) && result[count - 1] == result[0];
}

static inline void series_print(const struct series *series, double seconds) {
    printf("one %s of %lld bytes in %.9f seconds\n", kind_names[series->kind],
           (long long)series->count * 8, seconds / (double)series->steps);
}
