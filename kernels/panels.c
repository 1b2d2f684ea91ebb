/* The product on a CPU by Tessera's own loops, for inputs of 16 bits or f32.
 *
 * A fast product copies its operands into panels that fit the caches, so widening them costs
 * nothing more. A block of B stays in the L2 cache, as panels of a few vectors' width. A few rows
 * of A stay in L1, and meet each panel in turn, with their part of C in registers. Each element of
 * C is summed in the same order however C is divided. */
#include "kernels/product.h"

enum {
    ROWS = 6,              /* of C in registers */
    MOST_WIDTH = 64,       /* of a panel */
    BLOCK_ROWS = 4 * ROWS, /* of A, which are widened at once */
    BLOCK_DEPTH = 256,
    BLOCK_COLUMNS = 512,
    A_PITCH = BLOCK_DEPTH + 16, /* spreads the rows over the sets of the cache */
    LINE_FLOATS = 16,
};

/* c = alpha ab + beta c, for up to ROWS rows of whole vectors. With a beta of 0, c is not read. */
struct step {
    const float *a, *b;
    float *c;
    int64_t depth, c_pitch;
    float alpha, beta;
};

struct multiplier {
    void (*run)(const struct step *step, int rows, int vectors);
    int lanes, vectors; /* across a whole panel */
};

#define UNROLL _Pragma("GCC unroll 6")

#define INLINE static inline __attribute__((always_inline))

/* The step is compiled for each even number of rows, and each number of vectors. */
#define DEFINE_MULTIPLIER(name, target, LANES, VECTORS)                                            \
    target INLINE void name##_step(const struct step *s, int rows, int vectors) {                  \
        typedef float vector __attribute__((vector_size(4 * (LANES)), aligned(4), may_alias));     \
        vector sums[ROWS][VECTORS];                                                                \
        const float *a = s->a, *b = s->b;                                                          \
        UNROLL for (int i = 0; i < rows; i++) UNROLL for (int v = 0; v < vectors; v++) {           \
            sums[i][v] = (vector){0};                                                              \
            __builtin_prefetch(s->c + i * s->c_pitch + v * (LANES), 1);                            \
        }                                                                                          \
        for (int64_t l = s->depth; l; l--, a++, b += (LANES) * (VECTORS))                          \
            UNROLL for (int i = 0; i < rows; i++) UNROLL for (int v = 0; v < vectors; v++)         \
                sums[i][v] += a[i * A_PITCH] * ((const vector *)b)[v];                             \
        const struct step given = *s;                                                              \
        UNROLL for (int i = 0; i < rows; i++) UNROLL for (int v = 0; v < vectors; v++) {           \
            vector *c = (vector *)(given.c + i * given.c_pitch) + v, old = {0};                    \
            if (given.beta != 0) old = given.beta * *c;                                            \
            *c = given.alpha * sums[i][v] + old;                                                   \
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
    static const struct multiplier name = {name##_run, LANES, VECTORS};

#ifdef __x86_64__
DEFINE_MULTIPLIER(portable, , 4, 2)
DEFINE_MULTIPLIER(avx2, __attribute__((target("avx2,fma"))), 8, 2)
DEFINE_MULTIPLIER(avx512, __attribute__((target("avx512f"))), 16, 4)
#else
DEFINE_MULTIPLIER(portable, , 4, 4)
#endif

static const struct multiplier *best_multiplier(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) return &avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &avx2;
#endif
    return &portable;
}

bool panels_suit_f32(void) {
    return best_multiplier()->lanes == LINE_FLOATS;
}

size_t panels_scratch_floats(const struct product *p) {
    size_t columns = round_up((size_t)min64(p->n, BLOCK_COLUMNS), MOST_WIDTH);
    return LINE_FLOATS + BLOCK_ROWS * A_PITCH + (size_t)min64(p->k, BLOCK_DEPTH) * columns;
}

/* A B that is not transposed is read a few rows at a time, so that the reads stay sequential. */
static void pack_b(const struct product *block, int64_t width, float *panels) {
    int64_t rows = block->b.transposed ? block->k : 8;
    if (block->n % width)
        memset(panels + block->n / width * width * block->k, 0,
               (size_t)(width * block->k) * sizeof *panels);
    for (int64_t l = 0; l < block->k; l += rows)
        for (int64_t j = 0; j < block->n; j += width)
            matrix_widen(panels + j * block->k + l * width, width,
                         matrix_at(block->b, block->input, l, j), block->input,
                         min64(rows, block->k - l), min64(width, block->n - j));
}

/* At C's edges, the step works on a copy. */
static void run_step(const struct multiplier *by, struct step step, int64_t rows, int64_t columns) {
    int vectors = (int)(columns - 1) / by->lanes + 1;
    if (rows % 2 == 0 && columns == (int64_t)vectors * by->lanes) {
        by->run(&step, (int)rows, vectors);
        return;
    }
    float copy[ROWS][MOST_WIDTH];
    struct step inner = step;
    size_t bytes = (size_t)columns * sizeof(float);
    inner.c = *copy, inner.c_pitch = MOST_WIDTH;
    if (step.beta != 0) memset(copy, 0, sizeof copy);
    for (int64_t i = 0; step.beta != 0 && i < rows; i++)
        memcpy(copy[i], step.c + i * step.c_pitch, bytes);
    by->run(&inner, (int)(rows + rows % 2), vectors);
    for (int64_t i = 0; i < rows; i++)
        memcpy(step.c + i * step.c_pitch, copy[i], bytes);
}

static void multiply_block(const struct product *block, float *a, float *panels) {
    const struct multiplier *by = best_multiplier();
    int64_t width = (int64_t)by->lanes * by->vectors;
    pack_b(block, width, panels);
    for (int64_t top = 0; top < block->m; top += BLOCK_ROWS) {
        int64_t rows = min64(BLOCK_ROWS, block->m - top);
        matrix_widen(a, A_PITCH, matrix_at(block->a, block->input, top, 0), block->input, rows,
                     block->k);
        if (rows % 2) memset(a + rows * A_PITCH, 0, (size_t)block->k * sizeof *a);
        for (int64_t i = 0; i < rows; i += ROWS)
            for (int64_t j = 0; j < block->n; j += width) {
                float *c = (float *)(void *)block->c.data + (top + i) * block->c.pitch + j;
                run_step(by,
                         (struct step){a + i * A_PITCH, panels + j * block->k, c, block->k,
                                       block->c.pitch, (float)block->alpha, (float)block->beta},
                         min64(ROWS, rows - i), min64(width, block->n - j));
            }
    }
}

void panels_multiply(const struct product *p, float *scratch) {
    float *a = scratch + -(uintptr_t)scratch / sizeof(float) % LINE_FLOATS;
    struct product block = *p;
    for (int64_t j = 0; j < p->n; j += BLOCK_COLUMNS)
        for (int64_t l = 0; l < p->k; l += BLOCK_DEPTH) {
            block.n = min64(BLOCK_COLUMNS, p->n - j);
            block.k = min64(BLOCK_DEPTH, p->k - l);
            block.a = matrix_at(p->a, p->input, 0, l);
            block.b = matrix_at(p->b, p->input, l, j);
            block.c = matrix_at(p->c, TSR_F32, 0, j);
            block.beta = l ? 1 : p->beta;
            multiply_block(&block, a, a + BLOCK_ROWS * A_PITCH);
        }
}
