/* The operations that are not generated from primitives: Fourier transforms, factorizations,
 * convolutions and sorting.
 *
 * Each is a kind of call (see graph.h), with a task that has a variant for each kind of processor,
 * a function for folding on the host, and a gradient that is made of such calls. Its index maps say
 * which dimensions may be split. A transform along the rows of a matrix is (i, all) -> (i, all), so
 * each rank transforms its own rows, and a matrix that is split by columns is transposed first.
 *
 *                  on CPUs                    on GPUs
 *   fft.c          FFTW, or else fft_lanes.c  cuFFT
 *   sort.c         vector_ or radix_sort.c    sort.cu
 *   matrices.c     LAPACK (lapack.c)          cuSOLVER (cusolver.c)
 *   convolution.c  kernels/cpu.c              cuDNN (cudnn.c)
 *
 * Every library is loaded at its first use. invocation.h has what these files share. */
#pragma once

#include "compiler/graph/graph.h"

/* ---- fft.c ---- */

enum transform { FFT_FORWARD, FFT_INVERSE, FFT_FROM_REAL, FFT_TO_REAL };

/* A transform of `length` points along an axis, which is not scaled. x is made of f32 or f64, and
 * is complex unless the transform is from real numbers. The complex side of a real transform has
 * length / 2 + 1 elements. */
expr expr_fft(struct expr_builder *b, expr x, enum transform transform, int axis, int64_t length);

/* ---- sort.c ---- */

/* x sorted along its last dimension, and the indices that sort it. Equal elements keep their order,
 * in either direction. The two zeros are equal, and NaNs are greater than all else. x is not
 * complex. */
expr expr_sorted(struct expr_builder *b, expr x, bool descends);
expr expr_argsort(struct expr_builder *b, expr x, bool descends);

/* ---- matrices.c ----
 *
 * The last two dimensions of an operand are a matrix, and the others a batch. In the
 * factorizations and solvers, all operands have one batch and one type, made of f32 or f64. */

expr matrix_transposed(struct expr_builder *b, expr x);
expr matrix_adjoint(struct expr_builder *b, expr x);
expr matrix_product(struct expr_builder *b, expr x, expr y);
expr matrix_identity(struct expr_builder *b, tsr_dtype dtype, tsr_coords shape);

/* A vector as a matrix of one row, so that it scales the columns of what it multiplies. */
expr matrix_row(struct expr_builder *b, expr vector);

/* These read only the lower triangle. `vectors` may be NULL. */
expr matrix_cholesky(struct expr_builder *b, expr a);
expr matrix_eigenvalues(struct expr_builder *b, expr a, expr *vectors);

expr matrix_solve(struct expr_builder *b, expr a, expr right);
expr matrix_solve_triangular(struct expr_builder *b, expr a, expr right, bool is_lower,
                             bool has_unit_diagonal);

/* The results are the determinant, its sign, and the logarithm of its magnitude. */
void matrix_determinant(struct expr_builder *b, expr a, expr *results);

/* The results are Q and R; and U, the singular values and the adjoint of V. */
void matrix_qr(struct expr_builder *b, expr a, bool is_complete, expr *results);
void matrix_svd(struct expr_builder *b, expr a, bool is_complete, expr *results);
expr matrix_singular_values(struct expr_builder *b, expr a);

/* ---- convolution.c ---- */

enum { SPACE_DIMS = 3 };

/* A convolution of fewer dimensions uses the last ones, and has extents of 1 in the others. */
struct window {
    int64_t image[SPACE_DIMS], kernel[SPACE_DIMS], result[SPACE_DIMS];
    int64_t stride[SPACE_DIMS], dilation[SPACE_DIMS], padding[SPACE_DIMS]; /* at each end */
};

/* The cross-correlation of x, which is (batch, channels, space...), with weights of the shape
 * (filters, channels / groups, kernel...). Both have one type, of f16, bf16, f32 or f64. */
expr expr_convolve(struct expr_builder *b, expr x, expr weights, const struct window *window,
                   int64_t groups);
