/* Sorting unsigned integers of 4 or 8 bytes with AVX-512. It is a quicksort that partitions a
 * vector at a time, down to pieces that a bitonic network sorts in registers.
 *
 * The inline functions take the size of an item, which is a constant wherever they are used. */
#include "compiler/library/invocation.h"

#ifdef __x86_64__
#include <immintrin.h>

#define TARGET __attribute__((target("avx512f,popcnt")))
#define INLINE TARGET static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define LANES (VECTOR_BYTES / size)

/* Calls an intrinsic for lanes of the size. A mask is held as an integer, and fits either's type.
 */
#pragma GCC diagnostic ignored "-Wconversion"
#define BY_SIZE(name, ...)                                                                         \
    (size == 4 ? _mm512_##name##32(__VA_ARGS__) : _mm512_##name##64(__VA_ARGS__))

enum {
    VECTOR_BYTES = 64,
    MOST_VECTORS = 16 /* of a network */,
    MOST_READ = 8 /* vectors */,
    SAMPLES = 16
};

typedef __m512i vector;

bool vector_sort_suits(size_t size) {
    return size <= 8 && __builtin_cpu_supports("avx512f");
}

INLINE vector each_lane(int size, uint64_t x) {
    return size == 4 ? _mm512_set1_epi32((int)x) : _mm512_set1_epi64((long long)x);
}

INLINE vector lane_numbers(int size) {
    return size == 4 ? _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0)
                     : _mm512_set_epi64(7, 6, 5, 4, 3, 2, 1, 0);
}

INLINE unsigned first_lanes(int size, int64_t count) {
    return (1U << min64(max64(count, 0), LANES)) - 1;
}

INLINE uint64_t item_at(int size, const void *items, size_t i) {
    return size == 4 ? ((const uint32_t *)items)[i] : ((const uint64_t *)items)[i];
}

/* ---- Networks ----
 *
 * Item number lane * count + v is in vector v. So most steps compare whole vectors. */

/* Orders each pair of items whose numbers differ in just the bits of `flipped`. */
INLINE void exchange(int size, vector *x, int count, int flipped) {
    int across = flipped % count, along = flipped / count;
    unsigned upper = 0;
    UNROLLED for (int lane = 0; lane < LANES; lane++) upper |= (unsigned)((lane ^ along) < lane)
                                                               << lane;
    vector y[MOST_VECTORS], partners = lane_numbers(size) ^ each_lane(size, (uint64_t)along);
    UNROLLED for (int v = 0; v < count; v++) {
        vector other = along ? BY_SIZE(permutexvar_epi, partners, x[v ^ across]) : x[v ^ across];
        y[v] = along ? BY_SIZE(mask_max_epu, BY_SIZE(min_epu, x[v], other), upper, x[v], other)
               : (v ^ across) < v ? BY_SIZE(max_epu, x[v], other)
                                  : BY_SIZE(min_epu, x[v], other);
    }
    UNROLLED for (int v = 0; v < count; v++) x[v] = y[v];
}

/* Sorts up to `count` vectors of items. Rounds of interleaving put them in the order of memory. */
INLINE void run_network(int size, char *items, int64_t length, int count) {
    vector x[MOST_VECTORS], y[MOST_VECTORS];
    UNROLLED for (int v = 0; v < count; v++) x[v] =
        BY_SIZE(mask_loadu_epi, each_lane(size, UINT64_MAX), first_lanes(size, length - v * LANES),
                items + v * VECTOR_BYTES);
    UNROLLED for (int level = 1; level <= __builtin_ctz((unsigned)(count * LANES)); level++) {
        exchange(size, x, count, (1 << level) - 1);
        UNROLLED for (int bit = level - 2; bit >= 0; bit--) exchange(size, x, count, 1 << bit);
    }
    vector lower = size == 4
                       ? _mm512_set_epi32(23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0)
                       : _mm512_set_epi64(11, 3, 10, 2, 9, 1, 8, 0);
    vector halves[] = {lower, lower | each_lane(size, (uint64_t)LANES / 2)};
    UNROLLED for (int round = 0; round < __builtin_ctz((unsigned)count); round++) {
        UNROLLED for (int v = 0; v < count; v++) y[v] =
            BY_SIZE(permutex2var_epi, x[v / 2], halves[v % 2], x[v / 2 + count / 2]);
        UNROLLED for (int v = 0; v < count; v++) x[v] = y[v];
    }
    UNROLLED for (int v = 0; v < count; v++) BY_SIZE(mask_storeu_epi, items + v * VECTOR_BYTES,
                                                     first_lanes(size, length - v * LANES), x[v]);
}

INLINE void sort_few(int size, char *items, int64_t length) {
    if (length <= LANES)
        run_network(size, items, length, 1);
    else if (length <= 2 * LANES)
        run_network(size, items, length, 2);
    else if (length <= 4 * LANES)
        run_network(size, items, length, 4);
    else if (length <= 8 * LANES)
        run_network(size, items, length, 8);
    else
        run_network(size, items, length, MOST_VECTORS);
}

/* ---- Partitioning ---- */

INLINE void store_chosen(int size, void *to, unsigned lanes, vector x) {
    BY_SIZE(mask_storeu_epi, to, (1U << __builtin_popcount(lanes)) - 1,
            BY_SIZE(maskz_compress_epi, lanes, x));
}

INLINE unsigned lanes_above(int size, vector x, vector bound) {
    return size == 4 ? _mm512_cmpgt_epu32_mask(x, bound) : _mm512_cmpgt_epu64_mask(x, bound);
}

/* Puts the `valid` items at the two ends of the gap, which shrinks. */
INLINE void put(int size, vector x, unsigned valid, vector pivot, char **low, char **high) {
    unsigned above = lanes_above(size, x, pivot) & valid;
    int count = __builtin_popcount(above);
    if (__builtin_constant_p(valid))
        _mm512_storeu_si512(*low, BY_SIZE(maskz_compress_epi, ~above, x));
    else
        store_chosen(size, *low, valid & ~above, x);
    *low += (__builtin_popcount(valid) - count) * size;
    *high -= count * size;
    store_chosen(size, *high, above, x);
}

/* Moves the items above the pivot to the end, and returns how many others there are. Items from
 * both ends are set aside first. Reading then goes on at the end that has less room to write. */
INLINE size_t partition(int size, char *items, size_t length, uint64_t pivot, int vectors) {
    const int step = vectors * VECTOR_BYTES;
    size_t bytes = length * (size_t)size, aside_bytes = 2 * (size_t)step + bytes % (size_t)step;
    char *low = items, *high = items + bytes, *first = low + aside_bytes - step, *end = high - step;
    vector aside[3 * MOST_READ], pivots = each_lane(size, pivot);
    memcpy(aside, end, (size_t)step);
    memcpy(aside + vectors, items, 2 * (size_t)step);
    while (first < end) {
        bool is_low = first - low <= high - end;
        const char *from = is_low ? first : end - step;
        first += is_low * step, end -= !is_low * step;
        __builtin_prefetch(is_low ? from + 4 * step : from - 4 * step);
        vector x[MOST_READ];
        UNROLLED for (int v = 0; v < vectors; v++) x[v] =
            _mm512_loadu_si512(from + v * VECTOR_BYTES);
        UNROLLED for (int v = 0; v < vectors; v++)
            put(size, x[v], first_lanes(size, LANES), pivots, &low, &high);
    }
    for (const vector *x = aside; low < high; x++)
        put(size, *x, first_lanes(size, (high - low) / size), pivots, &low, &high);
    return (size_t)(low - items) / (size_t)size;
}

INLINE uint64_t median_of_samples(int size, const char *items, size_t length) {
    char samples[SAMPLES * sizeof(uint64_t)];
    UNROLLED for (size_t s = 0; s < SAMPLES; s++) memcpy(
        samples + s * (size_t)size, items + s * (length / SAMPLES) * (size_t)size, (size_t)size);
    run_network(size, samples, SAMPLES, SAMPLES / LANES);
    uint64_t median = 0;
    memcpy(&median, samples + SAMPLES / 2 * size, (size_t)size);
    return median;
}

typedef void sort_fn(char *items, size_t length, uint64_t least, uint64_t most);

/* The items are from `least` to `most`. If the samples divide them badly, that range is halved
 * next, which bounds the time for any input. */
INLINE void quicksort(int size, sort_fn *recurse, char *items, size_t length, uint64_t least,
                      uint64_t most) {
    for (bool halves = false; least < most;) {
        if (length <= MOST_VECTORS * (size_t)LANES) {
            sort_few(size, items, (int64_t)length);
            return;
        }
        uint64_t pivot =
            halves ? least + (most - least) / 2 : median_of_samples(size, items, length);
        pivot -= pivot == most;
        bool is_long = length > 8 * MOST_READ * (size_t)LANES;
        size_t low = is_long ? partition(size, items, length, pivot, MOST_READ)
                             : partition(size, items, length, pivot, MOST_READ / 2);
        size_t high = length - low;
        halves = !halves && (low < length / 16 || high < length / 16);
        if (low < high) {
            recurse(items, low, least, pivot);
            items += low * (size_t)size, length = high, least = pivot + 1;
        } else {
            recurse(items + low * (size_t)size, high, pivot + 1, most);
            length = low, most = pivot;
        }
    }
}

TARGET static void sort_4(char *items, size_t length, uint64_t least, uint64_t most) {
    quicksort(4, sort_4, items, length, least, most);
}

TARGET static void sort_8(char *items, size_t length, uint64_t least, uint64_t most) {
    quicksort(8, sort_8, items, length, least, most);
}

void vector_sort(void *items, size_t size, size_t length) {
    (size == 4 ? sort_4 : sort_8)(items, length, 0, size == 4 ? UINT32_MAX : UINT64_MAX);
}

/* ---- Distributing ---- */

INLINE void distribute(int size, const char *items, int count, const void *splitters, int buckets,
                       int64_t *places, char *to) {
    for (int b = 0; b < buckets; b++) {
        vector low = each_lane(size, b ? item_at(size, splitters, (size_t)b - 1) : 0);
        vector high =
            each_lane(size, b < buckets - 1 ? item_at(size, splitters, (size_t)b) : UINT64_MAX);
        int64_t place = places[b];
        for (int i = 0; i < count; i += LANES) {
            unsigned lanes = first_lanes(size, count - i);
            vector x = BY_SIZE(maskz_loadu_epi, lanes, items + i * size);
            lanes &= (b ? lanes_above(size, x, low) : ~0U) & ~lanes_above(size, x, high);
            store_chosen(size, to + place * size, lanes, x);
            place += __builtin_popcount(lanes);
        }
        places[b] = place;
    }
}

TARGET void vector_distribute(const void *items, size_t size, int count, const void *splitters,
                              int buckets, int64_t *places, void *to) {
    if (size == 4)
        distribute(4, items, count, splitters, buckets, places, to);
    else
        distribute(8, items, count, splitters, buckets, places, to);
}
#endif
