/* Definitions that the host and the GEMM's kernels share. This file is both C and CUDA C++. */
#pragma once

#include <stdbool.h>
#include <tsr_view.h>

enum path { PATH_WMMA, PATH_MMA, PATH_WGMMA, PATHS };

/* For WGMMA. The boxes of its tensor maps have rows of 128 bytes, and up to this many of them. */
enum { LOAD_SIDE = 64, STORE_ROWS = 16 };
enum { LOADER_REGISTERS = 24, MULTIPLIER_REGISTERS = 240 };

struct problem {
    tsr_view a, b, c;
    const void *bias;
    int m, n, k;
    float alpha, beta;
    int stage_bytes; /* that TMA loads; fewer if A or B is thinner than a box */
    bool is_strip;   /* the preceding kernel computes the rest of the product */
};
