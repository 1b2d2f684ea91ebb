/* Fourier transforms in host memory. They are not normalised. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Transforms along the middle dimension of row-major arrays of (outer, length, pitch) elements, of
 * whose last dimension only the first `inner` are used. The spectrum of real numbers has only
 * length / 2 + 1 elements, and their pitch is 1. */
struct fft_batch {
    bool is_double, is_real, is_inverse;
    size_t outer, length, inner, pitch;
    const void *from;
    void *to;
};

/* By FFTW. It returns false if that is not installed. FFTW's licence is the GPL, so Tessera never
 * links it or needs it. */
bool fft_by_fftw(const struct fft_batch *batch);

/* With no library. It returns false if memory ran out. */
bool fft_by_lanes(const struct fft_batch *batch);

/* fft_by_lanes is the faster for a batch of the usual lengths. */
enum { FFT_LONGEST_USUAL = 4096 };
bool fft_has_small_factors(size_t length);

static inline bool fft_is_usual(size_t length) {
    return length <= FFT_LONGEST_USUAL && fft_has_small_factors(length);
}
