/* Synthetic inputs for tp_gemm, and the check of their product. */
#pragma once

#include <tsr_runtime.h>

/* Fills A and B with numbers in [-1, 1) that use all the digits of their type. */
void generate_inputs(tsr_runtime *rt, tsr_partition *a, tsr_partition *b);

/* How far C is from their product, as a fraction of a typical element of |A| |B|, in the worst row
 * of any piece. `inputs` is the type of A and B. Blocks; infinite if the runtime has an error. */
double product_error(tsr_runtime *rt, tsr_partition *c, tsr_dtype inputs, int64_t k);

/* The largest error that rounding explains. Inputs of f32 that were cut to TF32 exceed it. */
double product_tolerance(tsr_dtype inputs);
