/* Loops over rows on a CPU, which convert between f32 and 16-bit floats, and compute
 * products of few rows. The time of such a product is that of reading B, so B is read once, in its
 * own type, and is widened in registers.
 *
 * Each loop is written once, with a parameter for the function that loads or stores a vector. It is
 * then compiled for each type, and on x86 again for processors with AVX2 and AVX-512. */
#include "kernels/product.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum {
    LANES = 8,
    GROUP = 4,    /* vectors of B that are read together */
    CHUNK = 8192, /* elements of each row of A that are widened at once */
    A_PITCH = CHUNK + 16,
    SHORT_ROW = 128, /* elements, as in a head of attention */
    SHORT_ROWS_AT_ONCE = 32,
    AHEAD = 4096, /* the bytes by which prefetching leads */
};

typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t integers __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint16_t halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));

#define INLINE static inline __attribute__((always_inline))

/* ---- Vectors ---- */

typedef void load_fn(void *to, const void *from); /* fills a vector of f32 */
typedef void store_fn(void *to, const floats *from);

static inline void load_f32(void *to, const void *from) {
    *(floats *)to = *(const floats *)from;
}

static inline void load_bf16(void *to, const void *from) {
    *(floats *)to = (floats)(__builtin_convertvector(*(const halves *)from, words) << 16);
}

/* The exponent's bias grows by 112, or by twice that for infinities and NaNs. */
static inline void load_f16(void *to, const void *from) {
    words bits = __builtin_convertvector(*(const halves *)from, words);
    integers size = (integers)bits & 0x7fff, is_subnormal = size < 0x400;
    integers normal = (size << 13) + (112 << 23) + ((size >= 0x7c00) & (112 << 23));
    integers subnormal = (integers)(__builtin_convertvector(size, floats) * 0x1p-24F);
    *(floats *)to =
        (floats)((words)((subnormal & is_subnormal) | (normal & ~is_subnormal)) | bits >> 15 << 31);
}

static inline void store_bf16(void *to, const floats *from) {
    words bits = (words)*from, is_nan = (words)((integers)(bits & 0x7fffffff) > 0x7f800000);
    words rounded = ((bits + 0x7fff + (bits >> 16 & 1)) & ~is_nan) | ((bits | 0x400000) & is_nan);
    *(halves *)to = __builtin_convertvector(rounded >> 16, halves);
}

static inline void store_f16(void *to, const floats *from) {
    for (int l = 0; l < LANES; l++)
        ((uint16_t *)to)[l] = tsr_f16_from_float((*from)[l]);
}

INLINE float element_at(const void *row, tsr_dtype dtype, int64_t at) {
    if (dtype == TSR_F32) return ((const float *)row)[at];
    return (dtype == TSR_F16 ? tsr_f16_to_float : tsr_bf16_to_float)(((const uint16_t *)row)[at]);
}

/* ---- Loops ---- */

/* Interleaves the low or the high halves of each four lanes. */
#define ZIP(x, y, i)                                                                               \
    (floats) {                                                                                     \
        (x)[i], (y)[i], (x)[(i) + 1], (y)[(i) + 1], (x)[(i) + 4], (y)[(i) + 4], (x)[(i) + 5],      \
            (y)[(i) + 5]                                                                           \
    }
#define JOIN(x, y, i)                                                                              \
    (floats) {                                                                                     \
        (x)[i], (x)[(i) + 1], (x)[(i) + 2], (x)[(i) + 3], (y)[i], (y)[(i) + 1], (y)[(i) + 2],      \
            (y)[(i) + 3]                                                                           \
    }

/* Widens and transposes LANES x LANES elements. `from_pitch` is in bytes. */
INLINE void turn_with(load_fn *load, float *to, int64_t pitch, const char *from,
                      int64_t from_pitch) {
    floats x[LANES], y[LANES];
#pragma GCC unroll 8
    for (int r = 0; r < LANES; r++)
        load(&x[r], from + r * from_pitch);
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        int r = i / 2 * 4 + i % 2;
        y[2 * i] = ZIP(x[r], x[r + 2], 0), y[2 * i + 1] = ZIP(x[r], x[r + 2], 2);
    }
#pragma GCC unroll 4
    for (int i = 0; i < 4; i++) {
        int r = i / 2 * 4 + i % 2;
        x[2 * i] = ZIP(y[r], y[r + 2], 0), x[2 * i + 1] = ZIP(y[r], y[r + 2], 2);
    }
#pragma GCC unroll 4
    for (int r = 0; r < 4; r++) {
        *(floats *)(to + r * pitch) = JOIN(x[r], x[r + 4], 0);
        *(floats *)(to + (r + 4) * pitch) = JOIN(x[r], x[r + 4], 4);
    }
}

/* What matrix_widen is given, with the rows and their length as they are stored. */
struct block {
    float *to;
    struct matrix from;
    int64_t pitch, rows, length;
};

INLINE void widen_with(load_fn *load, struct block b, tsr_dtype dtype) {
    int64_t size = dtype == TSR_F32 ? 4 : 2, from_pitch = b.from.pitch * size;
    int64_t whole = b.length - b.length % LANES;
    for (int64_t r = 0; !b.from.transposed && r < b.rows; r++) {
        for (int64_t j = 0; j < whole; j += LANES)
            load((floats *)(b.to + r * b.pitch + j), b.from.data + r * from_pitch + j * size);
        for (int64_t j = whole; j < b.length; j++)
            b.to[r * b.pitch + j] = element_at(b.from.data + r * from_pitch, dtype, j);
    }
    for (int64_t r = 0; b.from.transposed && r < b.rows; r++) {
        const char *row = b.from.data + r * from_pitch;
        bool is_in_square = r < b.rows - b.rows % LANES;
        for (int64_t j = 0; is_in_square && r % LANES == 0 && j < whole; j += LANES)
            turn_with(load, b.to + j * b.pitch + r, b.pitch, row + j * size, from_pitch);
        for (int64_t j = is_in_square ? whole : 0; j < b.length; j++)
            b.to[j * b.pitch + r] = element_at(row, dtype, j);
    }
}

INLINE void narrow_with(store_fn *store, uint16_t *to, const float *from, tsr_dtype dtype,
                        int64_t count) {
    int64_t j = 0;
    for (; j + LANES <= count; j += LANES)
        store(to + j, (const floats *)(from + j));
    for (; j < count; j++)
        to[j] = (dtype == TSR_F16 ? tsr_f16_from_float : tsr_bf16_from_float)(from[j]);
}

/* Some rows of B as it is stored, and what they meet of the widened rows of A and of C. */
struct strip {
    const float *a;
    const char *b;
    float *c;
    int64_t count, length, pitch; /* of B's rows; the pitch is in bytes */
    int64_t c_pitch;
    float alpha;
    int64_t lead; /* the bytes from an element of B to the one that is prefetched */
};

typedef void strip_fn(load_fn *load, struct strip s, tsr_dtype dtype, int rows);

#define UNROLL _Pragma("GCC unroll 4")

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

INLINE quad fold_to_quad(const floats *vectors, int count) {
    floats x = vectors[0];
    if (count > 1) x += vectors[1];
    return (quad){x[0], x[1], x[2], x[3]} + (quad){x[4], x[5], x[6], x[7]};
}

INLINE float sum_of_lanes(const floats *vectors, int count) {
    quad y = fold_to_quad(vectors, count);
    y += (quad){y[2], y[3], y[2], y[3]};
    return y[0] + y[1];
}

/* The sums of neighbouring lanes. */
INLINE quad add_pairs(quad x, quad y) {
    return (quad){x[0], x[2], y[0], y[2]} + (quad){x[1], x[3], y[1], y[3]};
}

/* `load` fills a vector of WIDTH floats. Each function serves `rows` of C.
 *
 * combine does c[i] += alpha (a[i][0] b[0] + a[i][1] b[1] + ...). It keeps some `vectors` of each
 * row of C in registers, and adds `terms` rows of B at a time.
 *
 * dot does c[i][r] += alpha (a[i] . b[r]), for a B that is transposed. It reads B strictly in
 * order, since memory is slower for several streams than for one. Short rows go in groups, which
 * share the work of adding up lanes. */
#define DEFINE_STRIPS(WIDTH)                                                                       \
    typedef float floats_##WIDTH __attribute__((vector_size(4 * (WIDTH)), aligned(4), may_alias)); \
    INLINE void combine_vectors_##WIDTH(load_fn *load, struct strip s, int64_t size, int rows,     \
                                        int vectors, int terms) {                                  \
        bool prefetches = size == 2 || s.count > GROUP; /* it slows long rows of f32 */            \
        floats_##WIDTH c[FEW_ROWS][GROUP], b;                                                      \
        UNROLL for (int i = 0; i < rows; i++) UNROLL for (int u = 0; u < vectors; u++) c[i][u] =   \
            ((floats_##WIDTH *)(s.c + i * s.c_pitch))[u];                                          \
        for (int64_t l = 0; l < s.count; l += terms)                                               \
            UNROLL for (int u = 0; u < vectors; u++) {                                             \
                floats_##WIDTH sums[FEW_ROWS] = {0};                                               \
                UNROLL for (int r = 0; r < terms; r++) {                                           \
                    const char *from = s.b + (l + r) * s.pitch + u * (WIDTH)*size;                 \
                    if (prefetches && u * (WIDTH)*size % CACHE_LINE == 0)                          \
                        __builtin_prefetch(from + s.lead);                                         \
                    load(&b, from);                                                                \
                    UNROLL for (int i = 0; i < rows; i++) sums[i] += s.a[i * A_PITCH + l + r] * b; \
                }                                                                                  \
                UNROLL for (int i = 0; i < rows; i++) c[i][u] += s.alpha * sums[i];                \
            }                                                                                      \
        UNROLL for (int i = 0; i < rows; i++)                                                      \
            UNROLL for (int u = 0; u < vectors; u++)((floats_##WIDTH *)(s.c + i * s.c_pitch))[u] = \
                c[i][u];                                                                           \
    }                                                                                              \
    INLINE void combine_##WIDTH(load_fn *load, struct strip s, tsr_dtype dtype, int rows) {        \
        int64_t size = dtype == TSR_F32 ? 4 : 2;                                                   \
        for (int64_t step; s.length >= (WIDTH);                                                    \
             s.length -= step, s.b += step * size, s.c += step) {                                  \
            step = s.count >= GROUP && s.length >= GROUP * (WIDTH) ? GROUP * (WIDTH) : (WIDTH);    \
            if (step > (WIDTH))                                                                    \
                combine_vectors_##WIDTH(load, s, size, rows, GROUP, GROUP);                        \
            else if (s.count >= GROUP)                                                             \
                combine_vectors_##WIDTH(load, s, size, rows, 1, GROUP);                            \
            else                                                                                   \
                combine_vectors_##WIDTH(load, s, size, rows, 1, 1);                                \
        }                                                                                          \
        for (int64_t j = 0; j < s.length; j++)                                                     \
            for (int i = 0; i < rows; i++)                                                         \
                for (int64_t r = 0; r < s.count; r++)                                              \
                    s.c[i * s.c_pitch + j] += s.alpha * (s.a[i * A_PITCH + r] *                    \
                                                         element_at(s.b + r * s.pitch, dtype, j)); \
    }                                                                                              \
    INLINE void dot_group_##WIDTH(load_fn *load, struct strip s, int64_t size, int rows) {         \
        floats_##WIDTH sums[FEW_ROWS][GROUP] = {0}, b;                                             \
        for (int64_t l = 0; l < s.length; l += (WIDTH))                                            \
            UNROLL for (int r = 0; r < GROUP; r++) {                                               \
                __builtin_prefetch(s.b + r * s.pitch + l * size + s.lead);                         \
                load(&b, s.b + r * s.pitch + l * size);                                            \
                UNROLL for (int i = 0; i < rows; i++) sums[i][r] +=                                \
                    *(const floats_##WIDTH *)(s.a + i * A_PITCH + l) * b;                          \
            }                                                                                      \
        UNROLL for (int i = 0; i < rows; i++) {                                                    \
            quad y[GROUP];                                                                         \
            UNROLL for (int r = 0; r < GROUP; r++) {                                               \
                b = sums[i][r];                                                                    \
                y[r] = fold_to_quad((const floats *)&b, (WIDTH) / LANES);                          \
            }                                                                                      \
            *(quad *)(s.c + i * s.c_pitch) +=                                                      \
                s.alpha * add_pairs(add_pairs(y[0], y[1]), add_pairs(y[2], y[3]));                 \
        }                                                                                          \
    }                                                                                              \
    INLINE void dot_##WIDTH(load_fn *load, struct strip s, tsr_dtype dtype, int rows) {            \
        int64_t size = dtype == TSR_F32 ? 4 : 2;                                                   \
        for (; s.length <= SHORT_ROW && s.length % (WIDTH) == 0 && s.count >= GROUP;               \
             s.count -= GROUP, s.b += GROUP * s.pitch, s.c += GROUP)                               \
            dot_group_##WIDTH(load, s, size, rows);                                                \
        for (int64_t r = 0, l = 0; r < s.count; r++, s.b += s.pitch, l = 0) {                      \
            floats_##WIDTH sums[FEW_ROWS][GROUP] = {0}, b;                                         \
            for (; l + GROUP * (WIDTH) <= s.length; l += GROUP * (WIDTH))                          \
                UNROLL for (int u = 0; u < GROUP; u++) {                                           \
                    const char *from = s.b + (l + u * (WIDTH)) * size;                             \
                    if (u * (WIDTH)*size % CACHE_LINE == 0) __builtin_prefetch(from + s.lead);     \
                    load(&b, from);                                                                \
                    UNROLL for (int i = 0; i < rows; i++) sums[i][u] +=                            \
                        ((const floats_##WIDTH *)(s.a + i * A_PITCH + l))[u] * b;                  \
                }                                                                                  \
            for (; l + (WIDTH) <= s.length; l += (WIDTH)) {                                        \
                load(&b, s.b + l * size);                                                          \
                UNROLL for (int i = 0; i < rows; i++) sums[i][0] +=                                \
                    *(const floats_##WIDTH *)(s.a + i * A_PITCH + l) * b;                          \
            }                                                                                      \
            UNROLL for (int i = 0; i < rows; i++) {                                                \
                b = (sums[i][0] + sums[i][1]) + (sums[i][2] + sums[i][3]);                         \
                float sum = sum_of_lanes((const floats *)&b, (WIDTH) / LANES);                     \
                for (int64_t rest = l; rest < s.length; rest++)                                    \
                    sum += s.a[i * A_PITCH + rest] * element_at(s.b, dtype, rest);                 \
                s.c[i * s.c_pitch + r] += s.alpha * sum;                                           \
            }                                                                                      \
        }                                                                                          \
    }

DEFINE_STRIPS(8)

/* Adds the product of `depth` widened elements of each row of A, and B from its row `first` on. */
INLINE void rows_with(strip_fn *combine, strip_fn *dot, load_fn *load, const struct product *p,
                      const float *a, int64_t first, int64_t depth, tsr_dtype dtype) {
    int64_t size = dtype == TSR_F32 ? 4 : 2;
    struct strip s = {a,
                      matrix_at(p->b, dtype, first, 0).data,
                      (float *)(void *)p->c.data,
                      .pitch = p->b.pitch * size,
                      p->c.pitch,
                      (float)p->alpha};
    s.length = p->b.transposed ? depth : p->n;
    int64_t rows_ahead = AHEAD / (s.length * size); /* Short rows may have gaps between them. */
    if (p->b.transposed) {
        s.count = p->n, s.lead = rows_ahead ? (rows_ahead + 1) * s.pitch : AHEAD;
        UNROLL for (int rows = 1; rows <= FEW_ROWS; rows++) {
            if (p->m == rows) dot(load, s, dtype, rows);
        }
        return;
    }
    /* Long rows are read a few at a time, to keep the streams few. The bits are the same. */
    int64_t most = s.length <= SHORT_ROW ? SHORT_ROWS_AT_ONCE : GROUP;
    s.lead = max64(rows_ahead, GROUP) * s.pitch;
    for (int64_t left = depth; left; left -= s.count, s.a += s.count, s.b += s.count * s.pitch) {
        s.count = left < GROUP ? left : min64(left - left % GROUP, most);
        UNROLL for (int rows = 1; rows <= FEW_ROWS; rows++) {
            if (p->m == rows) combine(load, s, dtype, rows);
        }
    }
}

/* ---- The loops for each kind of processor ---- */

struct loops {
    void (*widen)(const struct block *b, tsr_dtype dtype);
    void (*narrow)(uint16_t *to, const float *from, tsr_dtype dtype, int64_t count);
    void (*rows)(const struct product *p, const float *a, int64_t first, int64_t depth);
};

#define DEFINE_ROWS(name, target, WIDTH, from_f16, from_bf16, from_f32)                            \
    target static void name##_rows(const struct product *p, const float *a, int64_t first,         \
                                   int64_t depth) {                                                \
        if (p->input == TSR_F16)                                                                   \
            rows_with(combine_##WIDTH, dot_##WIDTH, from_f16, p, a, first, depth, TSR_F16);        \
        if (p->input == TSR_BF16)                                                                  \
            rows_with(combine_##WIDTH, dot_##WIDTH, from_bf16, p, a, first, depth, TSR_BF16);      \
        if (p->input == TSR_F32)                                                                   \
            rows_with(combine_##WIDTH, dot_##WIDTH, from_f32, p, a, first, depth, TSR_F32);        \
    }

#define DEFINE_LOOPS(name, target, from_f16, from_bf16, to_f16)                                    \
    target static void name##_widen(const struct block *b, tsr_dtype dtype) {                      \
        if (dtype == TSR_F16) widen_with(from_f16, *b, TSR_F16);                                   \
        if (dtype == TSR_BF16) widen_with(from_bf16, *b, TSR_BF16);                                \
        if (dtype == TSR_F32) widen_with(load_f32, *b, TSR_F32);                                   \
    }                                                                                              \
    target static void name##_narrow(uint16_t *to, const float *from, tsr_dtype dtype,             \
                                     int64_t count) {                                              \
        if (dtype == TSR_F16) narrow_with(to_f16, to, from, TSR_F16, count);                       \
        if (dtype == TSR_BF16) narrow_with(store_bf16, to, from, TSR_BF16, count);                 \
    }                                                                                              \
    DEFINE_ROWS(name, target, 8, from_f16, from_bf16, load_f32)                                    \
    static const struct loops name = {name##_widen, name##_narrow, name##_rows};

DEFINE_LOOPS(portable, , load_f16, load_bf16, store_f16)

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,fma,f16c")))

AVX2 static inline void load_f16_avx2(void *to, const void *from) {
    *(floats *)to = _mm256_cvtph_ps(_mm_loadu_si128(from));
}

AVX2 static inline void load_bf16_avx2(void *to, const void *from) {
    *(floats *)to = (floats)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(from)), 16);
}

AVX2 static inline void store_f16_avx2(void *to, const floats *from) {
    _mm_storeu_si128(to, _mm256_cvtps_ph(*from, _MM_FROUND_TO_NEAREST_INT));
}

DEFINE_LOOPS(avx2, AVX2, load_f16_avx2, load_bf16_avx2, store_f16_avx2)

/* Wider loads keep more of B in flight from memory. */
#define AVX512 __attribute__((target("avx512f,avx2,fma,f16c")))
DEFINE_STRIPS(16)

AVX512 static inline void load_f16_avx512(void *to, const void *from) {
    *(floats_16 *)to = _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

AVX512 static inline void load_bf16_avx512(void *to, const void *from) {
    *(floats_16 *)to =
        (floats_16)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)), 16);
}

AVX512 static inline void load_f32_avx512(void *to, const void *from) {
    *(floats_16 *)to = *(const floats_16 *)from;
}

DEFINE_ROWS(avx512, AVX512, 16, load_f16_avx512, load_bf16_avx512, load_f32_avx512)
static const struct loops avx512 = {avx2_widen, avx2_narrow, avx512_rows};
#endif

/* Every processor with AVX2 and FMA has F16C too. */
static const struct loops *best_loops(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) return &avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &avx2;
#endif
    return &portable;
}

void matrix_widen(float *to, int64_t pitch, struct matrix from, tsr_dtype dtype, int64_t rows,
                  int64_t columns) {
    best_loops()->widen(&(struct block){to, from, pitch, from.transposed ? columns : rows,
                                        from.transposed ? rows : columns},
                        dtype);
}

void row_narrow(void *to, const float *from, tsr_dtype dtype, int64_t count) {
    best_loops()->narrow(to, from, dtype, count);
}

void rows_accumulate(const struct product *p) {
    _Alignas(64) float a[FEW_ROWS][A_PITCH];
    for (int64_t first = 0; first < p->k; first += CHUNK) {
        int64_t depth = min64(CHUNK, p->k - first);
        matrix_widen(*a, A_PITCH, matrix_at(p->a, p->input, 0, first), p->input, p->m, depth);
        best_loops()->rows(p, *a, first, depth);
    }
}
