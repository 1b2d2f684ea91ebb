/* Running an example from a test, on CPUs or on a GPU. */
#pragma once

#include "tests/programs/job.h"

#include <stdbool.h>

extern const bool sanitized;
extern bool on_gpu;

/* Makes later runs use the GPU. If there is none, or the example has no CUDA variants, it ends the
 * test as skipped, unless TSR_GPU is on. */
void use_gpu(const char *example);

/* The numbers of ranks for a test's case, ending with 0. Under a sanitizer, where a job is slow to
 * start, each case gets only one of them. */
const int *rank_counts(int case_number);

/* Checks that a GPU ran tasks if it should have. */
struct job_result run_example(int ranks, const char *const *argv);

/* The number that follows the first `label`, which must be there. */
double number_after(const char *text, const char *label);
