/* The jobs of test_collectives.c. */
#pragma once

#include "tests/programs/job.h"

extern const struct scenario scenarios[];

/* On the GPU, each algorithm has one all_reduce of this many 32-bit words, plus its own number. */
enum { MARKED_WORDS = 5000 };

/* The shape of the product in the scenario "gemm", on a mesh of DP by TP. */
enum { DP = 8, TP = 9, ROWS = 50, COLUMNS = 40 };
