/* What the parts of cholesky share. The matrix is symmetric, and only the tiles on and below its
 * diagonal are ever used, so only they take memory. */
#pragma once

#include "support.h"

#include <float.h>

struct matrix {
    tsr_runtime *rt;
    int64_t n, tile;
    int64_t side; /* in tiles */
    tsr_partition *tiles;
};

/* ---- A launch over a triangle of tiles ---- */

/* Its points go down each column of tiles in turn, so that those needed soonest come first. */
struct triangle {
    int64_t row, column; /* of its top tile */
    int64_t side;
    int64_t k;
};

static inline tsr_coords triangle_grid(struct triangle triangle) {
    return TSR_SHAPE(triangle.side * (triangle.side + 1) / 2);
}

/* Projections, for the point whose tile is (i, j). */
tsr_coords tile_ij(tsr_coords point, const void *triangle);
tsr_coords tile_ik(tsr_coords point, const void *triangle);
tsr_coords tile_jk(tsr_coords point, const void *triangle);

#define PICK(tile, triangle) TSR_PROJECT(.function = (tile), .args = TSR_VALUE(triangle))

/* ---- The matrix, and the check ---- */

struct matrix matrix_create(tsr_runtime *rt, int64_t n, int64_t tile);

/* A task that gets its first `tiles` accesses, at most three, column-major as LAPACK has them. */
tsr_task *tile_task(tsr_runtime *rt, const char *name, int tiles, tsr_task_fn cpu,
                    tsr_task_fn cuda);

void matrix_fill(const struct matrix *a, double diagonal);

/* The product with a fixed vector x: A x before the factorisation, and L L'x after it. */
tsr_region *probe_matrix(const struct matrix *a);
tsr_region *probe_factor(const struct matrix *l);

/* The 2-norm of `before` - `after`, relative to that of `before`. */
double probes_differ(const struct matrix *a, tsr_region *before, tsr_region *after);

static inline double probe_tolerance(int64_t n) {
    return (double)(n + 16) * DBL_EPSILON;
}

/* Noise from -0.5 to 0.5. With a `diagonal` of n, the matrix is positive definite. */
HOST_DEVICE double matrix_entry(int64_t i, int64_t j, double diagonal) {
    if (i == j) return diagonal;
    uint64_t bits = ((uint64_t)(i + j) << 32 | (uint64_t)(i < j ? i : j)) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 32) * 0x9e3779b97f4a7c15U;
    return (double)(bits >> 11) * 0x1p-53 - 0.5;
}

HOST_DEVICE double probe_entry(int64_t i) {
    return matrix_entry(i + 1, 0, 0);
}

enum part { LOWER, LOWER_TRANSPOSED, ABOVE_DIAGONAL };

/* What a tile adds to element i of the product of a part of the matrix with x. */
HOST_DEVICE double tile_product(tsr_view a, enum part part, tsr_view x, int64_t i) {
    double sum = 0;
    for (int64_t j = x.lo[0]; j < x.hi[0]; j++) {
        if (part == LOWER ? j > i : j < i + (part == ABOVE_DIAGONAL)) continue;
        double entry = part == LOWER ? TSR_AT(double, a, i, j) : TSR_AT(double, a, j, i);
        sum += entry * TSR_AT(double, x, j, 0);
    }
    return sum;
}

/* ---- A tile as BLAS takes it ---- */

struct tile {
    double *data;
    int rows, columns, pitch;
};

static inline struct tile tile_of(tsr_call *call, int access) {
    tsr_view view = tsr_call_view(call, access);
    struct tile tile = {(double *)view.data, (int)(view.hi[0] - view.lo[0]),
                        (int)(view.hi[1] - view.lo[1]), (int)view.stride[1]};
    return tile;
}

EXTERN_C tsr_status fill_cuda(tsr_call *call);
EXTERN_C tsr_status multiply_cuda(tsr_call *call);
EXTERN_C tsr_status potrf_cuda(tsr_call *call);
EXTERN_C tsr_status trsm_cuda(tsr_call *call);
EXTERN_C tsr_status syrk_cuda(tsr_call *call);
EXTERN_C tsr_status gemm_cuda(tsr_call *call);
