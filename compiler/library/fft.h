/* Fourier transforms in host memory. They are not normalised. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Strides count elements, from one to the next of a transform and from one transform to the next.
 * Either both arrays have 1 `along`, or both are complex and have 1 `across`. */
struct fft_array {
    void *data;
    size_t along, across;
};

/* The spectrum of real numbers has only length / 2 + 1 elements. */
struct fft_batch {
    bool is_double, is_real, is_inverse;
    size_t count, length;
    struct fft_array from, to;
};

/* By FFTW. It returns false if that is not installed. FFTW's licence is the GPL, so Tessera never
 * links it or needs it. */
bool fft_by_fftw(const struct fft_batch *batch);

/* With no library. It returns false if memory ran out. */
bool fft_by_lanes(const struct fft_batch *batch);
