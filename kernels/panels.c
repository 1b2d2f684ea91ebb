/* The product on a CPU by Tessera's own loops, for inputs of 16 bits or f32, and with AVX-512 of
 * f64. Panels are measured in floats, of which a double takes two.
 *
 * A fast product copies its operands into panels that fit the caches, so widening them costs
 * nothing more. A block of B stays in the L2 cache, as panels of a few vectors' width. A few rows
 * of A stay in L1, and meet each panel in turn, with their part of C in registers. Each element of
 * C is summed in the same order however C is divided.
 *
 * Where the processor multiplies pairs of bf16 twice as fast, they are not widened. An element of a
 * panel is then two neighbours along K. */
#include "kernels/product.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum {
    ROWS = 6,              /* of C in registers */
    MOST_WIDTH = 64,       /* of a panel */
    BLOCK_ROWS = 8 * ROWS, /* of A, which are widened at once */
    BLOCK_DEPTH = 256,
    BLOCK_COLUMNS = 512,
    A_PITCH = BLOCK_DEPTH + 16, /* spreads the rows over the sets of the cache */
    LINE_FLOATS = 16,
    SQUARE = 16, /* pairs are copied in squares of this side */
};

/* c = alpha ab + beta c, for up to ROWS rows of whole vectors. With a beta of 0, c is not read. */
struct step {
    const float *a, *b;
    float *c;
    int64_t depth, c_pitch;
    double alpha, beta;
};

struct multiplier {
    void (*run)(const struct step *step, int rows, int vectors);
    int lanes, vectors; /* across a whole panel */
    /* If this is given, elements are pairs. It copies `lines` rows of A, or columns of B up to a
     * panel's width, and adds zeros up to whole squares. */
    void (*pack_pairs)(float *to, struct matrix from, int64_t lines, int64_t depth, bool is_a);
};

#define UNROLL _Pragma("GCC unroll 6")

#define INLINE static inline __attribute__((always_inline))

#define MULTIPLY_ADD(sum, a, b) ((sum) + *(a) * (b))

/* The step is compiled for each even number of rows, and each number of vectors. */
#define DEFINE_MULTIPLIER(name, target, T, LANES, VECTORS, multiply_add, pack)                     \
    target INLINE void name##_step(const struct step *s, int rows, int vectors) {                  \
        typedef T vector __attribute__((vector_size(sizeof(T) * (LANES)), aligned(4), may_alias)); \
        vector sums[ROWS][VECTORS];                                                                \
        const T *a = (const T *)s->a, *b = (const T *)s->b;                                        \
        UNROLL for (int i = 0; i < rows; i++) UNROLL for (int v = 0; v < vectors; v++) {           \
            sums[i][v] = (vector){0};                                                              \
            __builtin_prefetch((T *)s->c + i * s->c_pitch + v * (LANES), 1);                       \
        }                                                                                          \
        for (int64_t l = s->depth; l; l--, a++, b += (LANES) * (VECTORS))                          \
            UNROLL for (int i = 0; i < rows; i++) UNROLL for (int v = 0; v < vectors; v++)         \
                sums[i][v] =                                                                       \
                    multiply_add(sums[i][v], a + i * (int)(A_PITCH * sizeof(float) / sizeof(T)),   \
                                 ((const vector *)b)[v]);                                          \
        const struct step given = *s;                                                              \
        UNROLL for (int i = 0; i < rows; i++) UNROLL for (int v = 0; v < vectors; v++) {           \
            vector *c = (vector *)((T *)given.c + i * given.c_pitch) + v, old = {0};               \
            if (given.beta != 0) old = (T)given.beta * *c;                                         \
            *c = (T)given.alpha * sums[i][v] + old;                                                \
        }                                                                                          \
    }                                                                                              \
    target INLINE void name##_rows(const struct step *s, int rows, int vectors) {                  \
        if (vectors == 1) name##_step(s, rows, 1);                                                 \
        if (vectors == 2) name##_step(s, rows, 2);                                                 \
        if ((VECTORS) == 4 && vectors == 3) name##_step(s, rows, (VECTORS)-1);                     \
        if ((VECTORS) == 4 && vectors == 4) name##_step(s, rows, VECTORS);                         \
    }                                                                                              \
    target static void name##_run(const struct step *s, int rows, int vectors) {                   \
        if (rows == 2) name##_rows(s, 2, vectors);                                                 \
        if (rows == 4) name##_rows(s, 4, vectors);                                                 \
        if (rows == ROWS) name##_rows(s, ROWS, vectors);                                           \
    }                                                                                              \
    static const struct multiplier name = {name##_run, LANES, VECTORS, pack};

#ifdef __x86_64__
#define AVX512 __attribute__((target("avx512f")))
#define AVX512_BF16 __attribute__((target("avx512f,avx512bw,avx512vl,avx512bf16")))

#define MULTIPLY_PAIRS(sum, a, b)                                                                  \
    _mm512_dpbf16_ps(sum, (__m512bh)_mm512_set1_ps(*(a)), (__m512bh)(b))

AVX512 INLINE void transpose_square(__m512 *x) {
    const int pairs = SQUARE / 2;
    __m512 y[SQUARE];
#define EACH_PAIR(to, from, distance, low, high)                                                   \
    _Pragma("GCC unroll 8") for (int n = 0; n < pairs; n++) {                                      \
        int r = n / (distance)*2 * (distance) + n % (distance);                                    \
        __m512 p = (from)[r], q = (from)[r + (distance)];                                          \
        (to)[r] = low, (to)[r + (distance)] = high;                                                \
    }
    EACH_PAIR(y, x, 1, _mm512_mask_moveldup_ps(p, 0xaaaa, q), _mm512_mask_movehdup_ps(q, 0x5555, p))
    EACH_PAIR(x, y, 2, _mm512_shuffle_ps(p, q, 0x44), _mm512_shuffle_ps(p, q, 0xee))
    EACH_PAIR(y, x, 4, _mm512_shuffle_f32x4(p, q, 0x88), _mm512_shuffle_f32x4(p, q, 0xdd))
    EACH_PAIR(x, y, 8, _mm512_shuffle_f32x4(p, q, 0x88), _mm512_shuffle_f32x4(p, q, 0xdd))
}

/* Transposes 8 rows of 8 doubles from x into y, and spoils x. */
AVX512 INLINE void transpose_doubles(__m512 *x, __m512 *y) {
    const int pairs = 4;
    EACH_PAIR(y, x, 1, _mm512_shuffle_ps(p, q, 0x44), _mm512_shuffle_ps(p, q, 0xee))
    EACH_PAIR(x, y, 2, _mm512_shuffle_f32x4(p, q, 0x88), _mm512_shuffle_f32x4(p, q, 0xdd))
    EACH_PAIR(y, x, 4, _mm512_shuffle_f32x4(p, q, 0x88), _mm512_shuffle_f32x4(p, q, 0xdd))
}

static inline uint32_t first_bits(int64_t count) {
    return (uint32_t)((UINT64_C(1) << min64(max64(count, 0), 32)) - 1);
}

/* Row `r` of a square of pairs, whose rows run as those of the matrix do. That has `rows` x
 * `length` numbers from `from` on, and zeros stand for any others. */
AVX512_BF16 INLINE __m512 load_pairs(const char *from, int64_t pitch, int64_t rows, int64_t length,
                                     int r, bool is_along_k) {
    uint32_t all = first_bits(length);
    if (is_along_k) return (__m512)_mm512_maskz_loadu_epi16(r < rows ? all : 0, from + r * pitch);
    __m512i halves[2];
    for (int h = 0; h < 2; h++)
        halves[h] = _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(
            2 * r + h < rows ? (__mmask16)all : 0, from + (2 * r + h) * pitch));
    return (__m512)(halves[0] | _mm512_slli_epi32(halves[1], 16));
}

/* `is_along_k` says whether the rows of the matrix, as it is stored, run along K. */
AVX512_BF16 INLINE void pack_squares(float *to, struct matrix from, int64_t lines, int64_t depth,
                                     bool is_a, bool is_along_k) {
    int64_t pitch = 2 * from.pitch, to_pitch = is_a ? A_PITCH : MOST_WIDTH;
    int64_t rows = is_along_k ? lines : depth, length = is_along_k ? depth : lines;
    for (int64_t i = 0; i < rows; i += SQUARE << !is_along_k)
        for (int64_t j = 0; j < length; j += SQUARE << is_along_k) {
            __m512 x[SQUARE];
#pragma GCC unroll 16
            for (int r = 0; r < SQUARE; r++)
                x[r] = load_pairs(from.data + i * pitch + 2 * j, pitch, rows - i, length - j, r,
                                  is_along_k);
            if (is_along_k != is_a) transpose_square(x);
            int64_t line = is_along_k ? i : j, l = (is_along_k ? j : i) / 2;
            float *square = to + (is_a ? line * A_PITCH + l : l * MOST_WIDTH + line);
#pragma GCC unroll 16
            for (int r = 0; r < SQUARE; r++)
                _mm512_store_ps(square + r * to_pitch, x[r]);
        }
}

AVX512_BF16 static void pack_bf16(float *to, struct matrix from, int64_t lines, int64_t depth,
                                  bool is_a) {
    if (from.transposed != is_a)
        pack_squares(to, from, lines, depth, is_a, true);
    else
        pack_squares(to, from, lines, depth, is_a, false);
}

/* It goes by squares of 8, and fills the last vector of each row with zeros. */
AVX512 static void pack_doubles(double *to, int64_t pitch, struct matrix from, int64_t rows,
                                int64_t columns) {
    enum { ROWS_AHEAD = 16 };
    int64_t lines = from.transposed ? columns : rows, length = from.transposed ? rows : columns;
    for (int64_t i = 0; i < lines; i += 8)
        for (int64_t j = 0; j < length; j += 8) {
            const double *square = (const double *)(const void *)from.data + i * from.pitch + j;
            __m512 x[8], y[8] = {0};
#pragma GCC unroll 8
            for (int r = 0; r < 8; r++) {
                __builtin_prefetch(square + (r + ROWS_AHEAD) * from.pitch);
                x[r] = (__m512)_mm512_maskz_loadu_pd(
                    i + r < lines ? (__mmask8)first_bits(length - j) : 0, square + r * from.pitch);
            }
            if (from.transposed) transpose_doubles(x, y);
            int64_t top = from.transposed ? j : i, left = from.transposed ? i : j;
#pragma GCC unroll 8
            for (int r = 0; r < 8; r++)
                if (top + r < rows)
                    _mm512_storeu_ps(to + (top + r) * pitch + left, from.transposed ? y[r] : x[r]);
        }
}

DEFINE_MULTIPLIER(portable, , float, 4, 2, MULTIPLY_ADD, NULL)
DEFINE_MULTIPLIER(avx2, __attribute__((target("avx2,fma"))), float, 8, 2, MULTIPLY_ADD, NULL)
DEFINE_MULTIPLIER(avx512, AVX512, float, 16, 4, MULTIPLY_ADD, NULL)
DEFINE_MULTIPLIER(doubles, AVX512, double, 8, 4, MULTIPLY_ADD, NULL)
DEFINE_MULTIPLIER(pairs, AVX512_BF16, float, 16, 4, MULTIPLY_PAIRS, pack_bf16)
#else
DEFINE_MULTIPLIER(portable, , float, 4, 4, MULTIPLY_ADD, NULL)
#endif

/* Pairs have been measured only on AMD's processors. */
static const struct multiplier *best_multiplier(tsr_dtype dtype) {
    (void)dtype;
#ifdef __x86_64__
    if (dtype == TSR_F64) return &doubles;
    if (dtype == TSR_BF16 && __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16"))
        return &pairs;
    if (__builtin_cpu_supports("avx512f")) return &avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &avx2;
#endif
    return &portable;
}

bool panels_beat_blas(void) {
    return best_multiplier(TSR_F32)->lanes == LINE_FLOATS;
}

static int64_t floats_of(const struct product *p) {
    return p->input == TSR_F64 ? 2 : 1;
}

size_t panels_scratch_floats(const struct product *p) {
    size_t columns = round_up((size_t)min64(p->n, BLOCK_COLUMNS), MOST_WIDTH);
    return LINE_FLOATS + BLOCK_ROWS * A_PITCH +
           round_up((size_t)min64(p->k * floats_of(p), BLOCK_DEPTH), SQUARE) * columns;
}

/* The floats from one panel to the next, for each of its columns. */
static int64_t panel_pitch(const struct multiplier *by, const struct product *p, int64_t k) {
    return by->pack_pairs ? (int64_t)round_up((size_t)k, 2 * SQUARE) / 2 : k * floats_of(p);
}

/* Like matrix_widen, but it also takes doubles. */
static void pack(float *to, int64_t pitch, struct matrix from, tsr_dtype dtype, int64_t rows,
                 int64_t columns) {
#ifdef __x86_64__
    if (dtype == TSR_F64) {
        pack_doubles((double *)to, pitch / 2, from, rows, columns);
        return;
    }
#endif
    matrix_widen(to, pitch, from, dtype, rows, columns);
}

/* A B that is not transposed is read a few rows at a time, so that the reads stay sequential. */
static void pack_b(const struct multiplier *by, const struct product *block, float *panels) {
    int64_t width = (int64_t)by->lanes * by->vectors, pitch = panel_pitch(by, block, block->k);
    int64_t rows = block->b.transposed ? block->k : by->pack_pairs ? 2 * SQUARE : 8;
    if (block->n % width && !by->pack_pairs)
        memset(panels + block->n / width * width * pitch, 0,
               (size_t)(width * pitch) * sizeof *panels);
    for (int64_t l = 0; l < block->k; l += rows)
        for (int64_t j = 0; j < block->n; j += width) {
            float *to = panels + j * pitch + panel_pitch(by, block, l) * width;
            struct matrix from = matrix_at(block->b, block->input, l, j);
            int64_t depth = min64(rows, block->k - l), columns = min64(width, block->n - j);
            if (by->pack_pairs)
                by->pack_pairs(to, from, columns, depth, false);
            else
                pack(to, width * floats_of(block), from, block->input, depth, columns);
        }
}

/* An odd number of rows is followed by one of zeros. */
static void pack_a(const struct multiplier *by, const struct product *block, int64_t top,
                   int64_t rows, float *a) {
    struct matrix from = matrix_at(block->a, block->input, top, 0);
    if (by->pack_pairs) {
        by->pack_pairs(a, from, rows, block->k, true);
        return;
    }
    pack(a, A_PITCH, from, block->input, rows, block->k);
    if (rows % 2) memset(a + rows * A_PITCH, 0, (size_t)(block->k * floats_of(block)) * sizeof *a);
}

/* At C's edges, the step works on a copy. */
static void run_step(const struct multiplier *by, struct step step, int64_t rows, int64_t columns,
                     int64_t floats) {
    int vectors = (int)(columns - 1) / by->lanes + 1;
    if (rows % 2 == 0 && columns == (int64_t)vectors * by->lanes) {
        by->run(&step, (int)rows, vectors);
        return;
    }
    float copy[ROWS][MOST_WIDTH];
    struct step inner = step;
    size_t bytes = (size_t)(columns * floats) * sizeof(float);
    inner.c = *copy, inner.c_pitch = MOST_WIDTH / floats;
    if (step.beta != 0) memset(copy, 0, sizeof copy);
    for (int64_t i = 0; step.beta != 0 && i < rows; i++)
        memcpy(copy[i], step.c + i * step.c_pitch * floats, bytes);
    by->run(&inner, (int)(rows + rows % 2), vectors);
    for (int64_t i = 0; i < rows; i++)
        memcpy(step.c + i * step.c_pitch * floats, copy[i], bytes);
}

static void multiply_block(const struct multiplier *by, const struct product *block, float *a,
                           float *panels) {
    int64_t width = (int64_t)by->lanes * by->vectors, pitch = panel_pitch(by, block, block->k);
    int64_t depth = by->pack_pairs ? (block->k + 1) / 2 : block->k;
    pack_b(by, block, panels);
    for (int64_t top = 0; top < block->m; top += BLOCK_ROWS) {
        int64_t rows = min64(BLOCK_ROWS, block->m - top);
        pack_a(by, block, top, rows, a);
        for (int64_t i = 0; i < rows; i += ROWS)
            for (int64_t j = 0; j < block->n; j += width) {
                float *c = (float *)(void *)block->c.data +
                           ((top + i) * block->c.pitch + j) * floats_of(block);
                run_step(by,
                         (struct step){a + i * A_PITCH, panels + j * pitch, c, depth,
                                       block->c.pitch, block->alpha, block->beta},
                         min64(ROWS, rows - i), min64(width, block->n - j), floats_of(block));
            }
    }
}

void panels_multiply(const struct product *p, float *scratch) {
    float *a = scratch + -(uintptr_t)scratch / sizeof(float) % LINE_FLOATS;
    struct product block = *p;
    const struct multiplier *by = best_multiplier(p->input);
    int64_t depth = by->pack_pairs ? 2 * BLOCK_DEPTH : BLOCK_DEPTH / floats_of(p);
    for (int64_t j = 0; j < p->n; j += BLOCK_COLUMNS)
        for (int64_t l = 0; l < p->k; l += depth) {
            block.n = min64(BLOCK_COLUMNS, p->n - j);
            block.k = min64(depth, p->k - l);
            block.a = matrix_at(p->a, p->input, 0, l);
            block.b = matrix_at(p->b, p->input, l, j);
            block.c = matrix_at(p->c, p->input == TSR_F64 ? TSR_F64 : TSR_F32, 0, j);
            block.beta = l ? 1 : p->beta;
            multiply_block(by, &block, a, a + BLOCK_ROWS * A_PITCH);
        }
}
