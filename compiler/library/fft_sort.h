/* The interface of fft_sort.so, a module that wraps two C++ libraries. It is loaded at first use,
 * so that Tessera's own library needs no C++ runtime. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Transforms along the middle dimension of row-major arrays of (outer, length, pitch) elements, of
 * whose last dimension only the first `inner` are used. */
struct fft_batch {
    bool is_double, is_real, is_inverse;
    size_t outer, length, inner, pitch;
    const void *from;
    void *to;
};

/* The first returns false if memory ran out. The second sorts `rows` rows of unsigned integers of
 * 4, 8 or 16 bytes. */
#define FFT_SORT_CALLS(X)                                                                          \
    X(bool, tessera_fft, (const struct fft_batch *batch))                                          \
    X(void, tessera_sort, (void *items, size_t size, size_t length, size_t rows))

#define FFT_SORT_FIELD(result, name, parameters) result(*name) parameters;
struct fft_sort_calls {
    FFT_SORT_CALLS(FFT_SORT_FIELD)
};
