/* What the GEMM's kernels share. */
#pragma once

#include <tsr_device.h>

#include "problem.h"

#define INLINE __device__ __forceinline__

enum { NONE, RELU, GELU }; /* as tsr_activation */

template <int Dtype> struct element_of { using type = float; };
template <> struct element_of<TSR_F16> { using type = tsr_f16; };
template <> struct element_of<TSR_BF16> { using type = tsr_bf16; };

using input = element_of<INPUT_DTYPE>::type;
using output = element_of<OUTPUT_DTYPE>::type;

/* A swizzle is at most as wide as the rows. */
template <int ROWS, int COLUMNS>
using operand_tile =
    tsr_tile<input, ROWS, COLUMNS, (SWIZZLE < 2 * COLUMNS ? SWIZZLE : 2 * COLUMNS), PADDING>;

/* The operands for one step along K, laid out as their matrices are. */
struct stage {
    operand_tile<TRANSPOSE_A ? TILE_K : TILE_M, TRANSPOSE_A ? TILE_M : TILE_K> a;
    operand_tile<TRANSPOSE_B ? TILE_N : TILE_K, TRANSPOSE_B ? TILE_K : TILE_N> b;
};

INLINE int divide_up(int x, int unit) {
    return ((unsigned)x + unit - 1) / unit;
}

/* Tiles are numbered column by column within bands of BAND rows of tiles, so that tiles that are
 * computed at the same time share operands in L2. Every other band runs backwards, and so starts
 * with the operands that the previous band left in L2. */
INLINE int2 tile_at(unsigned number, unsigned rows, unsigned columns) {
    unsigned band = number / (BAND * columns), within = number % (BAND * columns);
    unsigned height = min(rows - band * BAND, (unsigned)BAND), column = within / height;
    return {int(band * BAND + within % height), int(band % 2 ? columns - 1 - column : column)};
}

/* The activation's input is first scaled by this, together with alpha, which saves GELU a
 * multiplication. */
constexpr float PRESCALE = ACTIVATION == GELU ? 0.5f : 1;

/* Returns GELU(2 * half), in GPT-2's tanh form. The hardware's tanh has 11 bits, which is too few
 * for an f32 result. */
INLINE float gelu(float half) {
    constexpr float linear = 2 * 0.7978845608f, cubic = 4 * 0.044715f * linear;
    constexpr float to_exp2 = -2.8853900818f;
    float y;
    if constexpr (sizeof(output) == 2 && __CUDA_ARCH__ >= 750) {
        asm("tanh.approx.f32 %0, %1;" : "=f"(y) : "f"(half * (linear + cubic * (half * half))));
        return fmaf(half, y, half);
    } else {
        asm("ex2.approx.ftz.f32 %0, %1;"
            : "=f"(y)
            : "f"(half * (to_exp2 * linear + to_exp2 * cubic * (half * half))));
        asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(fmaf(0.5f, y, 0.5f)));
        return half * y;
    }
}

INLINE float activate(float prescaled) {
    if (ACTIVATION == RELU) return prescaled < 0 ? 0 : prescaled;
    return ACTIVATION == GELU ? gelu(prescaled) : prescaled;
}

INLINE float bias_at(const problem &p, int column) {
    return tsr_to_float(((const output *)p.bias)[column]);
}

INLINE output *result_at(const problem &p, int row, int column) {
    return (output *)p.c.data + row * p.c.stride[0] + column;
}
