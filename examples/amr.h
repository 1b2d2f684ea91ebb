/* The arithmetic of amr, and the choice of its patches.
 *
 * A wave drifts and diffuses over a periodic square. A coarse grid covers all of it. A grid that is
 * RATIO times finer exists only in square patches, which cover a disc that drifts with the wave. A
 * step multiplies the wave by a known complex number, so every cell's value is known at every step,
 * to within the coarse grid's error. */
#pragma once

#include "options.h"
#include "support.h"

#include <complex.h>
#include <math.h>
#include <stdlib.h>

enum { RATIO = 4 };

/* Of a step: how many cells the wave moves along each dimension, and how fast it diffuses. */
struct rates {
    double drift, diffusion;
};

static const struct rates FINE_RATES = {0.25, 0.1};
static const struct rates COARSE_RATES = {0.25 / RATIO, 0.1 / RATIO / RATIO};

/* Each takes a pointer to a cell, and its view's stride. RATIO is 4 in them. */
// clang-format off
SHARED_WITH_GPU(AMR_CELLS,
    CELL double advanced(const double *u, int64_t row, double drift, double diffusion) {
        return (1 - 4 * diffusion) * *u + (diffusion + drift / 2) * (u[-row] + u[-1]) +
               (diffusion - drift / 2) * (u[row] + u[1]);
    }

    /* The value of fine cell (i, j), from the coarse cell under it and three of its neighbours. */
    CELL double interpolated(const double *c, int64_t row, int64_t i, int64_t j) {
        double y = (double)(i & 3) / 4 - 0.375, x = (double)(j & 3) / 4 - 0.375;
        int64_t a = y < 0 ? -row : row, b = x < 0 ? -1 : 1;
        return c[0] + fabs(y) * (c[a] - c[0]) + fabs(x) * (c[b] - c[0]) +
               fabs(x * y) * (c[0] - c[a] - c[b] + c[a + b]);
    }

    CELL double column_sum(const double *u, int64_t row) {
        return (u[0] + u[row]) + (u[2 * row] + u[3 * row]);
    }

    CELL double averaged(const double *u, int64_t row) {
        return ((column_sum(u, row) + column_sum(u + 2, row)) +
                (column_sum(u + 1, row) + column_sum(u + 3, row))) / 16;
    }
)
// clang-format on

static inline void advance_row(double *restrict out, const double *u, int64_t row, int64_t count,
                               struct rates rates) {
    for (int64_t j = 0; j < count; j++)
        out[j] = advanced(u + j, row, rates.drift, rates.diffusion);
}

static inline void advance_box(tsr_view out, tsr_view u, struct rates rates) {
    for (int64_t i = out.lo[0], j = out.lo[1]; i < out.hi[0]; i++)
        advance_row(&TSR_AT(double, out, i, j), &TSR_AT(double, u, i, j), u.stride[0],
                    out.hi[1] - j, rates);
}

static inline void interpolate_box(tsr_view fine, tsr_view coarse) {
    for (int64_t i = fine.lo[0]; i < fine.hi[0]; i++)
        for (int64_t j = fine.lo[1]; j < fine.hi[1]; j++)
            TSR_AT(double, fine, i, j) =
                interpolated(&TSR_AT(double, coarse, i / RATIO, j / RATIO), coarse.stride[0], i, j);
}

static inline void average_row(double *restrict out, const double *u, int64_t row, int64_t count) {
    for (int64_t j = 0; j < count; j++)
        out[j] = averaged(u + RATIO * j, row);
}

static inline void average_box(tsr_view coarse, tsr_view fine) {
    for (int64_t i = coarse.lo[0], j = coarse.lo[1]; i < coarse.hi[0]; i++)
        average_row(&TSR_AT(double, coarse, i, j), &TSR_AT(double, fine, RATIO *i, RATIO *j),
                    fine.stride[0], coarse.hi[1] - j);
}

/* ---- The problem ---- */

struct run {
    int64_t size, patch; /* in fine cells along a side */
    int64_t steps, every;
};

/* The wave after some steps, on a grid of n x n cells. */
struct wave {
    int64_t n;
    double height, phase;
};

static inline struct wave wave_after(struct run run, int64_t n, int64_t steps) {
    double k = 2 * M_PI / (double)run.size;
    double complex gain =
        1 - 4 * FINE_RATES.diffusion * (1 - cos(k)) - 2 * FINE_RATES.drift * sin(k) * I;
    return (struct wave){n, pow(cabs(gain), (double)steps), carg(gain) * (double)steps};
}

static inline double wave_at(struct wave wave, int64_t i, int64_t j) {
    return wave.height * cos(2 * M_PI * (double)(i + j + 1) / (double)wave.n + wave.phase);
}

static inline void start_box(tsr_view u, struct wave wave) {
    for (int64_t i = u.lo[0]; i < u.hi[0]; i++)
        for (int64_t j = u.lo[1]; j < u.hi[1]; j++)
            TSR_AT(double, u, i, j) = wave_at(wave, i, j);
}

static inline double error_in_box(tsr_view u, struct wave wave) {
    double worst = 0;
    for (int64_t i = u.lo[0]; i < u.hi[0]; i++)
        for (int64_t j = u.lo[1]; j < u.hi[1]; j++) {
            double error = fabs(TSR_AT(double, u, i, j) - wave_at(wave, i, j));
            worst = fmax(worst, isnan(error) ? INFINITY : error);
        }
    return worst;
}

/* Prints the outcome, and returns whether the error is no more than the coarse grid explains. */
static inline bool amr_report(struct run run, double seconds, double error, int64_t patches,
                              bool print) {
    double k = 2 * M_PI / (double)run.size;
    bool right =
        error <= 2 * k * RATIO * k * RATIO * (1 + k * FINE_RATES.drift * (double)run.steps);
    int64_t live = 2 * (patches * run.patch * run.patch + run.size * run.size / RATIO / RATIO);
    if (print)
        printf("%lld steps in %.6f seconds, with up to %lld patches and %lld bytes of live data\n"
               "the result is %s: error %.9e\n",
               (long long)run.steps, seconds, (long long)patches,
               (long long)live * (long long)sizeof(double), right ? "right" : "WRONG", error);
    return right;
}

/* ---- Patches ----
 *
 * The square is cut into tiles, and some of those are patches. A real code would choose them from
 * its solution, with a read of a small array of flags. */

struct boxes {
    tsr_box *at;
    size_t count, capacity;
};

static inline void add_box(struct boxes *boxes, int64_t i, int64_t j, int64_t rows,
                           int64_t columns) {
    if (boxes->count == boxes->capacity) {
        boxes->capacity = 2 * boxes->capacity + 64;
        tsr_box *grown = realloc(boxes->at, boxes->capacity * sizeof *grown);
        if (!grown) abort();
        boxes->at = grown;
    }
    boxes->at[boxes->count++] = (tsr_box){TSR_POINT(i, j), TSR_POINT(i + rows, j + columns)};
}

/* The centre of the disc, which moves along the diagonal. */
static inline int64_t disc_centre(struct run run, int64_t step) {
    return (run.size * 5 / 8 + (int64_t)(FINE_RATES.drift * (double)step)) % run.size;
}

/* Of the tile whose corner is (i, j), which may be just outside the square. */
static inline bool is_patch(struct run run, int64_t centre, int64_t i, int64_t j) {
    int64_t y = llabs(i + run.patch / 2 - centre), x = llabs(j + run.patch / 2 - centre);
    if (y > run.size / 2) y -= run.size;
    if (x > run.size / 2) x -= run.size;
    return 16 * (y * y + x * x) < run.size * run.size;
}

struct layout {
    struct boxes patches;
    struct boxes rim;     /* the cells next to patches, in strips that do not overlap */
    struct boxes added;   /* patches that the last layout lacked */
    struct boxes dropped; /* tiles with cells that only the last layout needed */
};

/* For a tile that is no patch: a bit for each side on which it has one. */
enum { TOP = 1, BOTTOM = 2, LEFT = 4, RIGHT = 8 };
static inline int sides_of(struct run run, int64_t centre, int64_t i, int64_t j) {
    int64_t p = run.patch;
    return TOP * is_patch(run, centre, i - p, j) + BOTTOM * is_patch(run, centre, i + p, j) +
           LEFT * is_patch(run, centre, i, j - p) + RIGHT * is_patch(run, centre, i, j + p);
}

static inline void add_rim(struct boxes *rim, int sides, int64_t i, int64_t j, int64_t p) {
    bool top = sides & TOP, bottom = sides & BOTTOM;
    if (top) add_box(rim, i, j, 1, p);
    if (bottom) add_box(rim, i + p - 1, j, 1, p);
    if (sides & LEFT) add_box(rim, i + top, j, p - top - bottom, 1);
    if (sides & RIGHT) add_box(rim, i + top, j + p - 1, p - top - bottom, 1);
}

static inline void lay_out(struct layout *layout, struct run run, int64_t step) {
    layout->patches.count = layout->added.count = layout->dropped.count = layout->rim.count = 0;
    int64_t centre = disc_centre(run, step), p = run.patch;
    int64_t before = disc_centre(run, step ? step - run.every : 0);
    for (int64_t i = 0; i < run.size; i += p)
        for (int64_t j = 0; j < run.size; j += p) {
            bool was_patch = step && is_patch(run, before, i, j);
            if (is_patch(run, centre, i, j)) {
                add_box(&layout->patches, i, j, p, p);
                if (!was_patch) add_box(&layout->added, i, j, p, p);
                continue;
            }
            int sides = sides_of(run, centre, i, j);
            add_rim(&layout->rim, sides, i, j, p);
            if (was_patch || sides_of(run, before, i, j) & ~sides)
                add_box(&layout->dropped, i, j, p, p);
        }
}

static inline void layout_free(struct layout *layout) {
    free(layout->patches.at);
    free(layout->added.at);
    free(layout->dropped.at);
    free(layout->rim.at);
}

/* Reads the command line, and returns as options_parse does. */
static inline int amr_options(int argc, char **argv, struct run *run, bool print) {
    static const char usage[] =
        "Usage: amr [--size N] [--patch N] [--steps N] [--every N]\n"
        "  --size   fine cells along a side of the square; 2048 by default\n"
        "  --patch  fine cells along a side of a patch; 32 by default\n"
        "  --steps  256 by default\n"
        "  --every  steps between choices of patches; 16 by default\n";
    *run = (struct run){.size = 2048, .patch = 32, .steps = 256, .every = 16};
    const struct number_option options[] = {{"--size", &run->size, 64, 1 << 20},
                                            {"--patch", &run->patch, RATIO, 1 << 20},
                                            {"--steps", &run->steps, 1, INT32_MAX},
                                            {"--every", &run->every, 1, INT32_MAX},
                                            {0}};
    int status = options_parse(argc, argv, options, usage, print);
    if (status >= 0 || (run->size % run->patch == 0 && run->patch % RATIO == 0)) return status;
    if (print) fprintf(stderr, "amr: --patch must divide --size, and be a multiple of %d\n", RATIO);
    return 2;
}
