/* Builds a function on random inputs, runs it as a program, and compares each result with what the
 * precompiled loops of Graph IR give. A mistake or a difference ends the process. */
#pragma once

#include "compiler/schedule/program.h"
#include "tests/programs/job.h"

enum { MOST_INPUTS = 64, MOST_RESULTS = 32 };

struct trial {
    tsr_runtime *rt;
    struct compiler *compiler;
    struct expr_builder *b;
    uint64_t random;
    int number; /* for the function that builds it */

    double tolerance; /* relative to the larger of 1 and the expected value */
    int runs;         /* by default 1 */
    bool is_unchecked;

    int input_count, result_count;
    expr inputs[MOST_INPUTS], results[MOST_RESULTS];
    struct program_parameter parameters[MOST_INPUTS];
    void *data[MOST_INPUTS];

    /* After trial_run. */
    char *explanation, *schedule;
    struct digest bits; /* of the results */
    int reused_count;   /* of results whose buffer was an argument */
};

struct trial trial_start(void);    /* it starts the runtime */
int trial_finish(struct trial *t); /* returns an exit status */

int64_t trial_below(struct trial *t, int64_t count);

/* A parameter of whole numbers from `least` to `most`. The second has -3 to 3, and a layout unless
 * `mesh` is NULL. */
expr trial_numbers(struct trial *t, tsr_dtype dtype, tsr_coords shape,
                   const struct sharding *sharding, int64_t least, int64_t most);
expr trial_input(struct trial *t, tsr_dtype dtype, tsr_coords shape, tsr_mesh *mesh,
                 const char *spec);

expr trial_shard(struct trial *t, expr x, tsr_mesh *mesh, const char *spec);
void trial_result(struct trial *t, expr x);

void trial_run(struct trial *t, void (*build)(struct trial *t, struct expr_builder *b));
