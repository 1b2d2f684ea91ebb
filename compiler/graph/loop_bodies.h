/* The folds, scans and products among the precompiled loops, for the source that print_loops.c
 * prints. T is an element's type, and `combine` is a function of two elements. */
#pragma once

/* A long row is folded by halves, and each part in LANES interleaved runs. */
#define LANES 16
#define DEFINE_ROW(name, T, attribute, combine, term)                                              \
    attribute static T name##_long(const T *x, const T *y, T identity, long length) {              \
        if (length > 32 * LANES) {                                                                 \
            long half = length / (2 * LANES) * LANES;                                              \
            return combine(name##_long(x, y, identity, half),                                      \
                           name##_long(x + half, y + half, identity, length - half));              \
        }                                                                                          \
        T lanes[LANES];                                                                            \
        long i = 0;                                                                                \
        for (int l = 0; l < LANES; l++)                                                            \
            lanes[l] = identity;                                                                   \
        for (; i + LANES <= length; i += LANES) {                                                  \
            SIMD for (int l = 0; l < LANES; l++) lanes[l] = combine(lanes[l], term(i + l));        \
        }                                                                                          \
        UNROLL for (int width = LANES / 2; width; width /= 2) {                                    \
            UNROLL for (int l = 0; l < width; l++) lanes[l] = combine(lanes[l], lanes[l + width]); \
        }                                                                                          \
        T total = lanes[0];                                                                        \
        for (; i < length; i++)                                                                    \
            total = combine(total, term(i));                                                       \
        return total;                                                                              \
    }                                                                                              \
    INLINE T name(const T *x, const T *y, T total, long length) {                                  \
        if (length >= LANES) return name##_long(x, y, total, length);                              \
        for (long i = 0; i < length; i++)                                                          \
            total = combine(total, term(i));                                                       \
        return total;                                                                              \
    }

#define ELEMENT(i) x[i]
#define DEFINE_FOLDS(combine, T, attribute)                                                        \
    DEFINE_ROW(combine##_row, T, attribute, combine, ELEMENT)                                      \
    static void combine##_fold(void *to, const void *from, const void *identity, long length,      \
                               long rows, long stride) {                                           \
        for (long r = 0; r < rows; r++) {                                                          \
            const T *row = (const T *)((const char *)from + r * stride);                           \
            ((T *)to)[r] = combine##_row(row, row, *(const T *)identity, length);                  \
        }                                                                                          \
    }                                                                                              \
    static void combine##_scan(void *data, long outer, long length, long inner) {                  \
        for (T *at = data; outer--; at += length * inner) {                                        \
            T total = *at;                                                                         \
            for (long i = 1; inner == 1 && i < length; i++)                                        \
                at[i] = total = combine(total, at[i]);                                             \
            for (long i = inner; inner > 1 && i < length * inner; i++)                             \
                at[i] = combine(at[i - inner], at[i]);                                             \
        }                                                                                          \
    }

/* Computes the result's columns from j on, `width` at a time, in `height` rows. */
#define PRODUCT_TILES(T, height, width)                                                            \
    for (; j + (width) <= n; j += (width)) {                                                       \
        T sums[height][width] = {0};                                                               \
        for (long p = 0; p < k; p++) {                                                             \
            UNROLL for (int r = 0; r < (height); r++) {                                            \
                SIMD for (int c = 0; c < (width); c++) sums[r][c] +=                               \
                    x[(i + r) * k + p] * y[p * n + j + c];                                         \
            }                                                                                      \
        }                                                                                          \
        UNROLL for (int r = 0; r < (height); r++)                                                  \
            __builtin_memcpy((T *)to + (i + r) * n + j, sums[r], sizeof sums[r]);                  \
    }
#define PRODUCT_ROWS(T, height)                                                                    \
    for (long j = 0; i + (height) <= m; i += (height), j = 0) {                                    \
        PRODUCT_TILES(T, height, 8) PRODUCT_TILES(T, height, 4) PRODUCT_TILES(T, height, 1)        \
    }

#define TERM(i) (x[i] * y[i])
#define DEFINE_DOTS(T, attribute)                                                                  \
    DEFINE_ROW(dot_##T, T, attribute, add_of_##T, TERM)                                            \
    static void dots_##T(void *to, const void *x, const void *y, long m, long n, long k) {         \
        for (long i = 0; i < m; i++)                                                               \
            for (long j = 0; j < n; j++)                                                           \
                ((T *)to)[i * n + j] = dot_##T((const T *)x + i * k, (const T *)y + j * k, 0, k);  \
    }
#define DEFINE_PRODUCT(T)                                                                          \
    FOR_EACH_WIDTH static void product_##T(void *to, const void *left, const void *right, long m,  \
                                           long n, long k) {                                       \
        const T *x = left, *y = right;                                                             \
        long i = 0;                                                                                \
        PRODUCT_ROWS(T, 4) PRODUCT_ROWS(T, 1)                                                      \
    }
