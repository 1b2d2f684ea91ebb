/* Transforms on a host without FFTW. Each lane of a vector holds another transform of the batch, so
 * the arithmetic needs no shuffles, and is the same for every width of vector.
 *
 * A transform works in place, by decimation in frequency, and depth first so that it stays in the
 * cache. That leaves the frequencies in the order of their reversed digits, which is undone as they
 * are stored. An inverse transform differs only in that order. An even number of reals is taken as
 * half as many complex numbers. A length with a large prime factor becomes a convolution, as
 * Bluestein showed, so any length takes O(n log n). */
#include <math.h>
#include <stdatomic.h>

#include "base/base.h"
#include "compiler/library/fft.h"

/* Only some processors could fuse a product and a sum, and the results must not depend on that. */
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF
#else
#pragma GCC optimize("fp-contract=off")
#endif

enum { MOST_RADIX = 31, LONGEST_KEPT = 4096 };

/* Its tables follow it in memory. Their numbers are pairs of floats or of doubles. */
struct plan {
    size_t length;        /* in complex numbers */
    size_t size;          /* of the transforms that are made, which is greater for a convolution */
    void *roots;          /* exp(-2 pi i k / size) */
    void *halves;         /* exp(-pi i k / length), for real numbers */
    void *chirp, *filter; /* of the convolution */
    size_t *reversed;     /* where a transform of `size` leaves each frequency */
    size_t *places[2];    /* the same for the whole of a forward and an inverse transform */
};

/* The radix of the first pass, or 0 if there is no small factor. Odd factors come last, where they
 * need fewer twiddle factors. */
static inline size_t radix_of(size_t size) {
    if (size % 2 == 0) return size % 8 == 0 && size % 32 != 16 ? 8 : size % 4 == 0 ? 4 : 2;
    for (size_t radix = 3; radix <= MOST_RADIX; radix += 2)
        if (size % radix == 0) return radix;
    return 0;
}

static bool has_small_factors(size_t length) {
    while (length > 1 && radix_of(length))
        length /= radix_of(length);
    return length == 1;
}

/* ---- The loops, for each type and number of lanes ---- */

struct loops {
    size_t lanes;
    void (*run)(const struct plan *plan, const struct fft_batch *batch, void *buffers);
    void (*make_filter)(const struct plan *plan, void *buffers);
};

#define UNROLLED _Pragma("GCC unroll 16")
#define JOIN(x, y) JOIN_TOKENS(x, y)
#define JOIN_TOKENS(x, y) x##y

/* The indices of shuffles. EACH_n(f, x) is f(0, x), f(1, x) and so on, for n lanes. */
#define EACH_2(f, x) f(0, x), f(1, x)
#define EACH_4(f, x) EACH_2(f, x), f(2, x), f(3, x)
#define EACH_8(f, x) EACH_4(f, x), f(4, x), f(5, x), f(6, x), f(7, x)
#define EACH_16(f, x)                                                                              \
    EACH_8(f, x), f(8, x), f(9, x), f(10, x), f(11, x), f(12, x), f(13, x), f(14, x), f(15, x)
#define INTERLEAVED(lane, half) ((lane) / 2 + (lane) % 2 * LANES + (half)*LANES / 2)
#define ALTERNATE(lane, first) (2 * (lane) + (first))
#ifdef __clang__
#define SHUFFLE(x, y, f, z) __builtin_shufflevector(x, y, JOIN(EACH_, LANES)(f, z))
#else
#define SHUFFLE(x, y, f, z) __builtin_shuffle(x, y, (NAMED(indices)){JOIN(EACH_, LANES)(f, z)})
#endif

#define TARGET
#define REAL float
#define LANES 4
#include "compiler/library/fft_loops.h"
#define REAL double
#define LANES 2
#include "compiler/library/fft_loops.h"
#undef TARGET

#ifdef __x86_64__
#define TARGET __attribute__((target("avx2")))
#define REAL float
#define LANES 8
#include "compiler/library/fft_loops.h"
#define REAL double
#define LANES 4
#include "compiler/library/fft_loops.h"
#undef TARGET

#define TARGET __attribute__((target("avx512f")))
#define REAL float
#define LANES 16
#include "compiler/library/fft_loops.h"
#define REAL double
#define LANES 8
#include "compiler/library/fft_loops.h"
#endif

/* The widest vectors that `count` transforms would fill more than half of. */
static const struct loops *loops_for(bool is_double, size_t count) {
    const struct loops *loops = is_double ? &loops_double2 : &loops_float4;
#ifdef __x86_64__
    if (count > loops->lanes && __builtin_cpu_supports("avx2"))
        loops = is_double ? &loops_double4 : &loops_float8;
    if (count > loops->lanes && __builtin_cpu_supports("avx512f"))
        loops = is_double ? &loops_double8 : &loops_float16;
#endif
    (void)count;
    return loops;
}

/* ---- Plans ---- */

/* Sets one number of a table to exp(-2 pi i numerator / denominator). Whole quarter turns are
 * exact. */
static void set_root(void *table, bool is_double, size_t at, size_t numerator, size_t denominator) {
    size_t quarters = (4 * numerator + denominator / 2) / denominator;
    double angle =
        M_PI_2 * ((double)(4 * numerator) - (double)(quarters * denominator)) / (double)denominator;
    double parts[] = {cos(angle), -sin(angle), -cos(angle), sin(angle)};
    for (size_t part = 0; part < 2; part++)
        if (is_double)
            ((double *)table)[2 * at + part] = parts[(quarters + part) % 4];
        else
            ((float *)table)[2 * at + part] = (float)parts[(quarters + part) % 4];
}

static void reverse_digits(size_t *places, size_t step, size_t size, size_t first) {
    *places = first;
    for (size_t radix = size > 1 ? radix_of(size) : 0, k = 0; k < radix; k++)
        reverse_digits(places + k * step, step * radix, size / radix, first + k * (size / radix));
}

/* Two buffers of size + 1 complex vectors. */
static void *allocate_buffers(const struct plan *plan, const struct loops *loops, bool is_double) {
    size_t bytes =
        4 * (plan->size + 1) * loops->lanes * (is_double ? sizeof(double) : sizeof(float));
    return aligned_alloc(CACHE_LINE, round_up(bytes, CACHE_LINE));
}

static struct plan *make_plan(size_t length, bool is_double) {
    size_t size = length, number = 2 * (is_double ? sizeof(double) : sizeof(float));
    if (!has_small_factors(length))
        for (size = 1; size < 2 * length - 1;)
            size *= 2;
    size_t halves = length / 2 + 1, numbers = size + halves + (size > length ? length + size : 0);
    struct plan *plan =
        malloc(sizeof *plan + (size + 2 * length) * sizeof(size_t) + numbers * number);
    if (!plan) return NULL;
    size_t *places = (size_t *)(plan + 1);
    char *roots = (char *)(places + size + 2 * length);
    *plan = (struct plan){length,
                          size,
                          roots,
                          roots + size * number,
                          .reversed = places,
                          .places = {places + size, places + size + length}};
    reverse_digits(plan->reversed, 1, size, 0);
    for (size_t k = 0; k < size; k++)
        set_root(plan->roots, is_double, k, k, size);
    for (size_t k = 0; k < halves; k++)
        set_root(plan->halves, is_double, k, k, 2 * length);
    for (size_t k = 0; k < length; k++)
        plan->places[0][k] = plan->places[1][k ? length - k : 0] = size > length ? k : places[k];
    if (size == length) return plan;

    plan->chirp = (char *)plan->halves + halves * number;
    plan->filter = (char *)plan->chirp + length * number;
    for (size_t k = 0, square = 0; k < length; k++) {
        set_root(plan->chirp, is_double, k, square, 2 * length);
        square = (square + 2 * k + 1) % (2 * length);
    }
    const struct loops *loops = loops_for(is_double, 1);
    void *buffers = allocate_buffers(plan, loops, is_double);
    if (!buffers) return free(plan), NULL;
    loops->make_filter(plan, buffers);
    free(buffers);
    return plan;
}

/* The plans of short lengths with small factors are kept for good. All of them together would take
 * about 100 MB. */
static struct plan *_Atomic kept_plans[2][LONGEST_KEPT + 1];

bool fft_by_lanes(const struct fft_batch *batch) {
    size_t length = batch->length / (batch->is_real && batch->length % 2 == 0 ? 2 : 1);
    struct plan *_Atomic *kept = length <= LONGEST_KEPT && has_small_factors(length)
                                     ? &kept_plans[batch->is_double][length]
                                     : NULL;
    struct plan *found = kept ? *kept : NULL, *plan = found ?: make_plan(length, batch->is_double);
    if (!plan) return false;
    bool is_kept = found || (kept && atomic_compare_exchange_strong(kept, &found, plan));
    const struct loops *loops = loops_for(batch->is_double, batch->count);
    void *buffers = allocate_buffers(plan, loops, batch->is_double);
    bool has_room = buffers;
    if (has_room) loops->run(plan, batch, buffers);
    free(buffers);
    if (!is_kept) free(plan);
    return has_room;
}
