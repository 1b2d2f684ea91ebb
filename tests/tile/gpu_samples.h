/* Kernels that are written for the speed of GPUs. The tests and tile_kernels.c share them. */
#pragma once

#include "tests/tile/samples.h"

struct product_options {
    tsr_dtype in, out; /* C is added to if it is f32, and otherwise replaced */
    int rows, columns, depth, stages;
    bool transposes_a, transposes_b;
};

/* C += A B, or C = A B, through shared buffers. */
tsr_tile_kernel *sample_product(struct product_options options);

/* Y = softmax(X), by rows that each fit in one tile. */
tsr_tile_kernel *sample_row_softmax(tsr_dtype dtype, int columns);

struct attention_options {
    tsr_dtype dtype;
    int head, rows, keys, warps;
    int window; /* 0 for none */
    double cap; /* 0 for none */
};

/* Causal attention on Q, K, V and O, each of [heads, length, head]. */
tsr_tile_kernel *sample_fast_attention(struct attention_options options);
