/* Transforms on a host without FFTW, since no C library with a permissive licence that is widely
 * packaged takes doubles. They are computed in double, a row at a time. A length that is no power
 * of two becomes a convolution, as Bluestein showed, so any length takes O(n log n). */
#include <complex.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/library/fft.h"

typedef double complex number;

struct plan {
    size_t length, size; /* the size is a power of two */
    number *roots, *chirp, *filter, *row, *spare;
};

/* C's own product would test for infinities. */
static number times(number x, number y) {
    return __builtin_complex(creal(x) * creal(y) - cimag(x) * cimag(y),
                             creal(x) * cimag(y) + cimag(x) * creal(y));
}

static number root(size_t numerator, size_t denominator) {
    double angle = -2 * M_PI * (double)numerator / (double)denominator;
    return __builtin_complex(cos(angle), sin(angle));
}

/* Stockham's form of the forward transform, of `size` numbers. */
static void transform(const struct plan *plan, number *data) {
    number *from = data, *to = plan->spare;
    for (size_t run = 1, half = plan->size / 2; run < plan->size; run *= 2) {
        for (size_t start = 0; start < half; start += run)
            for (size_t i = start; i < start + run; i++) {
                to[start + i] = from[i] + from[i + half];
                to[start + i + run] = times(from[i] - from[i + half], plan->roots[start]);
            }
        number *done = to;
        to = from;
        from = done;
    }
    if (from != data) memcpy(data, from, plan->size * sizeof *data);
}

static void prepare(const struct plan *plan) {
    for (size_t i = 0; i < plan->size / 2; i++)
        plan->roots[i] = root(i, plan->size);
    if (plan->size == plan->length) return;
    for (size_t i = 0, square = 0; i < plan->length; i++) {
        plan->chirp[i] = root(square, 2 * plan->length);
        plan->filter[i] = conj(plan->chirp[i]) / (double)plan->size;
        plan->filter[(plan->size - i) % plan->size] = plan->filter[i];
        square = (square + 2 * i + 1) % (2 * plan->length);
    }
    transform(plan, plan->filter);
}

/* An inverse transform is a forward one between two conjugations. */
static void transform_row(const struct plan *plan) {
    number *row = plan->row;
    if (plan->size != plan->length) {
        for (size_t i = 0; i < plan->size; i++)
            row[i] = i < plan->length ? times(row[i], plan->chirp[i]) : 0;
        transform(plan, row);
        for (size_t i = 0; i < plan->size; i++)
            row[i] = conj(times(row[i], plan->filter[i]));
    }
    transform(plan, row);
    for (size_t i = 0; plan->size != plan->length && i < plan->length; i++)
        row[i] = times(conj(row[i]), plan->chirp[i]);
}

static double get(const struct fft_batch *batch, size_t at) {
    return batch->is_double ? ((const double *)batch->from)[at] : ((const float *)batch->from)[at];
}

static void set(const struct fft_batch *batch, size_t at, double value) {
    if (batch->is_double)
        ((double *)batch->to)[at] = value;
    else
        ((float *)batch->to)[at] = (float)value;
}

static void run_row(const struct plan *plan, const struct fft_batch *batch, size_t outer,
                    size_t inner) {
    size_t length = batch->length, spectrum = batch->is_real ? length / 2 + 1 : length;
    size_t given = batch->is_inverse ? spectrum : length;
    size_t made = batch->is_inverse ? length : spectrum;
    double sign = batch->is_inverse ? -1 : 1;
    for (size_t i = 0; i < length; i++) {
        size_t at = (outer * given + i) * batch->pitch + inner;
        plan->row[i] = i >= given ? conj(plan->row[length - i])
                       : batch->is_real && !batch->is_inverse
                           ? get(batch, at)
                           : __builtin_complex(get(batch, 2 * at), sign * get(batch, 2 * at + 1));
    }
    transform_row(plan);
    for (size_t i = 0; i < made; i++) {
        size_t at = (outer * made + i) * batch->pitch + inner;
        bool is_real = batch->is_real && batch->is_inverse;
        set(batch, is_real ? at : 2 * at, creal(plan->row[i]));
        if (!is_real) set(batch, 2 * at + 1, sign * cimag(plan->row[i]));
    }
}

bool fft_by_radix_2(const struct fft_batch *batch) {
    size_t length = batch->length, size = 1;
    while (size < (length & (length - 1) ? 2 * length - 1 : length))
        size *= 2;
    number *memory = calloc(5 * size, sizeof *memory);
    if (!memory) return false;
    struct plan plan = {
        length,           size, memory, memory + size, memory + 2 * size, memory + 3 * size,
        memory + 4 * size};
    prepare(&plan);
    for (size_t outer = 0; outer < batch->outer; outer++)
        for (size_t inner = 0; inner < batch->inner; inner++)
            run_row(&plan, batch, outer, inner);
    free(memory);
    return true;
}
