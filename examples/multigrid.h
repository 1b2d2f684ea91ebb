/* The arithmetic of multigrid, for the CPU and the GPU alike.
 *
 * On a periodic cube of n^3 cells, it solves 6 u - (the sum of u's six neighbours) = f. The
 * solution is a sum of two waves, each of which that stencil only scales, so it is known exactly.
 * Each coarser level has half as many cells along a side. */
#pragma once

#include "support.h"

#include <math.h>

enum { COARSEST = 2, MOST_LEVELS = 12 };

/* Each takes a pointer to a cell, and the strides of its view. */
// clang-format off
SHARED_WITH_GPU(MULTIGRID_CELLS,
    CELL double residual(const double *u, int64_t plane, int64_t row, double f) {
        return f + (u[-plane] + u[plane]) + (u[-row] + u[row]) + (u[-1] + u[1]) - 6 * *u;
    }

    /* A step of Jacobi's method, with the damping 6/7. */
    CELL double relaxed(const double *u, int64_t plane, int64_t row, double f) {
        return *u + residual(u, plane, row, f) * (1.0 / 7);
    }

    CELL double two_residuals(const double *u, int64_t plane, int64_t row, const double *f) {
        return residual(u, plane, row, f[0]) + residual(u + 1, plane, row, f[1]);
    }

    /* The mean residual of 2 x 2 x 2 cells, times 4 for the square of the coarser spacing. */
    CELL double restricted(const double *u, int64_t plane, int64_t row, const double *f,
                           int64_t f_plane, int64_t f_row) {
        return (two_residuals(u, plane, row, f) + two_residuals(u + row, plane, row, f + f_row) +
                two_residuals(u + plane, plane, row, f + f_plane) +
                two_residuals(u + plane + row, plane, row, f + f_plane + f_row)) / 2;
    }

    CELL double bilinear(const double *c, int64_t a, int64_t b) {
        return 9 * c[0] + 3 * (c[a] + c[b]) + c[a + b];
    }

    /* The value of a fine cell that lies off a coarse one's centre, towards the given neighbours. */
    CELL double trilinear(const double *c, int64_t a, int64_t b, int64_t along) {
        return (3 * bilinear(c, a, b) + bilinear(c + along, a, b)) * (1.0 / 64);
    }
)
// clang-format on

#define EACH_ROW(i, j, view)                                                                       \
    for (int64_t i = (view).lo[0]; (view).data && i < (view).hi[0]; i++)                           \
        for (int64_t j = (view).lo[1]; j < (view).hi[1]; j++)

/* The loops below are for views with whole rows, which start at cell 0. */
static inline double *row_of(const tsr_view *view, int64_t i, int64_t j) {
    return &TSR_AT(double, *view, i, j, 0);
}

static inline void relax_row(double *restrict out, const double *u, const double *f,
                             const int64_t *stride, int64_t n) {
    for (int64_t k = 0; k < n; k++)
        out[k] = relaxed(u + k, stride[0], stride[1], f[k]);
}

static inline void relax_block(tsr_view out, tsr_view u, tsr_view f) {
    EACH_ROW(i, j, out)
    relax_row(row_of(&out, i, j), row_of(&u, i, j), row_of(&f, i, j), u.stride, out.hi[2]);
}

/* It also makes the coarse level's first step from zero, which needs no neighbours. */
static inline void restrict_block(tsr_view coarse_f, tsr_view coarse_u, tsr_view u, tsr_view f) {
    EACH_ROW(i, j, coarse_f) {
        double *restrict to_f = row_of(&coarse_f, i, j), *restrict to_u = row_of(&coarse_u, i, j);
        const double *from_u = row_of(&u, 2 * i, 2 * j), *from_f = row_of(&f, 2 * i, 2 * j);
        for (int64_t k = 0; k < coarse_f.hi[2]; k++)
            to_f[k] = restricted(from_u + 2 * k, u.stride[0], u.stride[1], from_f + 2 * k,
                                 f.stride[0], f.stride[1]);
        for (int64_t k = 0; k < coarse_f.hi[2]; k++)
            to_u[k] = to_f[k] * (1.0 / 7);
    }
}

static inline void correct_row(double *restrict u, const double *c, int64_t a, int64_t b,
                               int64_t count) {
    for (int64_t k = 0; k < count; k++) {
        u[2 * k] += trilinear(c + k, a, b, -1);
        u[2 * k + 1] += trilinear(c + k, a, b, 1);
    }
}

static inline void correct_block(tsr_view u, tsr_view coarse) {
    EACH_ROW(i, j, u)
    correct_row(row_of(&u, i, j), row_of(&coarse, i / 2, j / 2),
                i % 2 ? coarse.stride[0] : -coarse.stride[0],
                j % 2 ? coarse.stride[1] : -coarse.stride[1], u.hi[2] / 2);
}

/* ---- The problem ---- */

/* The solution at a cell; or with `applied`, the stencil's result there. */
static inline double waves_at(int64_t n, int64_t i, int64_t j, int64_t k, bool applied) {
    static const int periods[2][3] = {{1, 0, 1}, {1, 3, 2}};
    double step = 2 * M_PI / (double)n, sum = 0;
    for (int w = 0; w < 2; w++) {
        const int *p = periods[w];
        double scale = 6 - 2 * (cos(step * p[0]) + cos(step * p[1]) + cos(step * p[2]));
        sum += (applied ? scale : 1) * sin(step * (double)(p[0] * i + p[1] * j + p[2] * k) + 1);
    }
    return sum;
}

static inline void pose_block(tsr_view f) {
    EACH_ROW(i, j, f)
    for (int64_t k = 0; k < f.hi[2]; k++)
        row_of(&f, i, j)[k] = waves_at(f.hi[2], i, j, k, true);
}

static inline double error_in_block(tsr_view u) {
    double worst = 0;
    EACH_ROW(i, j, u)
    for (int64_t k = 0; k < u.hi[2]; k++) {
        double error = fabs(row_of(&u, i, j)[k] - waves_at(u.hi[2], i, j, k, false));
        worst = fmax(worst, isnan(error) ? INFINITY : error);
    }
    return worst;
}

/* Prints the outcome, and returns whether each cycle has cut the error to a third. The time leaves
 * out the first cycle, in which a program may touch its memory for the first time. */
static inline bool multigrid_report(int64_t n, int64_t cycles, double seconds, double error,
                                    bool print) {
    bool right = error <= 2 * pow(1.0 / 3, (double)cycles) + 1e-15 * (double)(n * n);
    if (print)
        printf("%lld cycles, all but the first in %.6f seconds\nthe result is %s: error %.9e\n",
               (long long)cycles, seconds, right ? "right" : "WRONG", error);
    return right;
}
