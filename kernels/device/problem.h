/* What the host and the GEMM's kernels agree on. It is both C and CUDA C++. */
#pragma once

#include <tsr_view.h>

enum path { PATH_WMMA, PATH_MMA, PATH_WGMMA, PATHS };

/* For WGMMA. The boxes of its tensor maps have rows of 128 bytes, and this many of them. */
enum { LOAD_SIDE = 64, STORE_ROWS = 16 };
enum { LOADER_REGISTERS = 24, MULTIPLIER_REGISTERS = 240 };

struct problem {
    tsr_view a, b, c;
    const void *bias;
    int m, n, k;
    float alpha, beta;
};
