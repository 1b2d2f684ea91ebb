/* The loops of attention on CPUs. The products are those of the built-in GEMM. They have the
 * operands' type and f32 sums, so weights are rounded to that type, as they are in primitives. */
#include "compiler/operations/attention.h"

#include "base/vectors.h"
#include "compiler/library/invocation.h"
#include "kernels/product.h"

#include <math.h>

enum { ROW_BLOCK = 128, KEY_BLOCK = 256, LANES = 16 };

struct attention {
    struct attention_options options;
    tsr_view views[ATTENTION_OPERANDS];
    tsr_dtype dtype;
    int64_t start, key_count;
    bool adds; /* other points add to the gradients of the same keys and values */
};

/* Some queries of one head, or some heads of one query, that share their keys. */
struct block {
    int64_t batch, query, head, rows;
    bool is_across_heads;
};

/* ---- Rows of scores ---- */

/* exp(x), for an x that is not much above 0. A result that would be subnormal is 0. */
static inline __attribute__((always_inline)) float exponential(float x) {
    enum { LEAST = -87 };
    union {
        float real;
        uint32_t bits;
    } rounded = {x * (float)M_LOG2E + 0x1.8p23F}, result;
    float power = rounded.real - 0x1.8p23F;
    float r = (x - power * 0x1.62e4p-1F) - power * 0x1.7f7d1cp-20F, square = r * r;
    float high = (1 / 24.F + r * (1 / 120.F)) + square * (1 / 720.F + r * (1 / 5040.F));
    result.bits = (rounded.bits + 127) << 23;
    result.real *= 1 + (r + square * ((0.5F + r * (1 / 6.F)) + square * high));
    result.bits &= -(uint32_t) !(x < LEAST);
    return result.real;
}

/* These take whole groups of LANES scores. A NaN is not the largest, but its weight is NaN. */
FOR_EACH_WIDTH static float largest(const float *scores, int64_t count, float most) {
    float lanes[LANES];
    for (int l = 0; l < LANES; l++)
        lanes[l] = most;
    for (int64_t j = 0; j < count; j += LANES)
#pragma GCC unroll 1
        for (int l = 0; l < LANES; l++)
            lanes[l] = scores[j + l] > lanes[l] ? scores[j + l] : lanes[l];
    for (int l = 0; l < LANES; l++)
        most = lanes[l] > most ? lanes[l] : most;
    return most;
}

FOR_EACH_WIDTH static float exponentiate(float *scores, int64_t count, float shift) {
    float lanes[LANES] = {0}, total = 0;
    for (int64_t j = 0; j < count; j += LANES)
#pragma GCC unroll 1
        for (int l = 0; l < LANES; l++)
            lanes[l] += scores[j + l] = exponential(scores[j + l] - shift);
    for (int l = 0; l < LANES; l++)
        total += lanes[l];
    return total;
}

FOR_EACH_WIDTH static void scale_row(float *row, int64_t count, float factor) {
    for (int64_t j = 0; j < count; j++)
        row[j] *= factor;
}

/* Turns the gradient of a row of weights into that of its scores. */
FOR_EACH_WIDTH static void differentiate_softmax(float *restrict row, const float *weights,
                                                 int64_t count, float mean) {
    for (int64_t j = 0; j < count; j++)
        row[j] = weights[j] * (row[j] - mean);
}

/* ---- Blocks ---- */

static int64_t extent_of(const tsr_view *view, int dim) {
    return view->hi[dim] - view->lo[dim];
}

static char *element_at(const tsr_view *view, int64_t i, int64_t j, int64_t k) {
    return (char *)view->data + TSR_OFFSET3_(*view, i, j, k) * view->element_size;
}

/* The block's rows of an operand that has the shape of the queries. */
static struct matrix rows_of(const struct attention *a, const struct block *block, int operand) {
    const tsr_view *view = &a->views[operand];
    return (struct matrix){element_at(view, block->batch, block->query, block->head),
                           max64(view->stride[1 + block->is_across_heads], extent_of(view, 3)),
                           false};
}

/* The rows from `key` on, of an operand that has the shape of the keys. */
static struct matrix keys_of(const struct attention *a, const struct block *block, int operand,
                             int64_t key) {
    const tsr_view *view = &a->views[operand];
    return (struct matrix){element_at(view, block->batch, key, block->head / a->options.group_size),
                           max64(view->stride[1], extent_of(view, 3)), false};
}

static struct matrix transposed(struct matrix matrix) {
    matrix.transposed = true;
    return matrix;
}

static float *row_at(struct matrix matrix, int64_t row) {
    return (float *)(void *)matrix.data + row * matrix.pitch;
}

static int64_t query_of(const struct block *block, int64_t row) {
    return block->query + (block->is_across_heads ? 0 : row);
}

static int64_t visible_keys(const struct attention *a, int64_t query) {
    int64_t end = a->start + (a->options.is_causal ? query + 1 : a->options.queries);
    return min64(max64(end, 0), a->key_count);
}

/* A single query's heads go together, so that they read their keys once. */
static int64_t blocks_per_group(const struct attention *a) {
    int64_t queries = extent_of(&a->views[ATTENTION_QUERIES], 1), heads = a->options.group_size;
    return queries == 1 ? (heads - 1) / ROW_BLOCK + 1 : heads * ((queries - 1) / ROW_BLOCK + 1);
}

/* Blocks are numbered by their member of the batch, then their group, and then within that. */
static struct block block_at(const struct attention *a, int64_t number) {
    const tsr_view *q = &a->views[ATTENTION_QUERIES];
    int64_t heads = a->options.group_size, groups = extent_of(q, 2) / heads;
    int64_t group = number / blocks_per_group(a), within = number % blocks_per_group(a);
    struct block block = {q->lo[0] + group / groups, q->lo[1], q->lo[2] + group % groups * heads,
                          .is_across_heads = extent_of(q, 1) == 1};
    block.head += block.is_across_heads ? within * ROW_BLOCK : within % heads;
    block.query += block.is_across_heads ? 0 : within / heads * ROW_BLOCK;
    block.rows = min64(ROW_BLOCK,
                       block.is_across_heads ? heads - within * ROW_BLOCK : q->hi[1] - block.query);
    return block;
}

/* ---- One thread's work ---- */

struct worker {
    const struct attention *a;
    struct block block;
    int64_t key, keys; /* those in hand */
    struct matrix scores, d_scores, sums;
    char *rounded, *for_products;
};

/* C = alpha AB + beta C. */
static void multiply(const struct worker *w, struct product product, double alpha, double beta) {
    product.input = w->a->dtype, product.output = TSR_F32;
    product.alpha = alpha, product.beta = beta;
    cpu_multiply_by_loops(&product, w->for_products);
}

/* A block of f32 in the operands' type. It lasts until the next call. */
static struct matrix rounded(const struct worker *w, struct matrix wide) {
    if (w->a->dtype == TSR_F32) return wide;
    struct matrix narrow = {w->rounded, KEY_BLOCK, false};
    for (int64_t r = 0; r < w->block.rows; r++)
        row_narrow(matrix_at(narrow, w->a->dtype, r, 0).data, row_at(wide, r), w->a->dtype,
                   w->keys);
    return narrow;
}

/* Moves on to the next keys, if the block sees any, and computes their scores. Each row is -inf
 * where it may not see, and also up to a multiple of LANES. */
static bool score_next_keys(struct worker *w) {
    const struct attention *a = w->a;
    const struct block *block = &w->block;
    const tsr_view *mask = &a->views[ATTENTION_MASK];
    w->key += w->keys;
    w->keys = min64(KEY_BLOCK, visible_keys(a, query_of(block, block->rows - 1)) - w->key);
    if (!w->keys) return false;
    multiply(w,
             (struct product){
                 block->rows, w->keys, a->options.width, rows_of(a, block, ATTENTION_QUERIES),
                 transposed(keys_of(a, block, ATTENTION_KEYS, w->key)), .c = w->scores},
             a->options.scale, 0);
    for (int64_t r = 0; r < block->rows; r++) {
        float *row = row_at(w->scores, r);
        int64_t query = query_of(block, r), end = (int64_t)round_up((size_t)w->keys, LANES);
        for (int64_t j = max64(visible_keys(a, query) - w->key, 0); j < end; j++)
            row[j] = -INFINITY;
        if (!mask->data) continue;
        const char *sees =
            element_at(mask, block->batch, block->head + r * block->is_across_heads, query);
        for (int64_t j = 0; j < w->keys; j++)
            row[j] = sees[(w->key + j) * mask->stride[3]] ? row[j] : -INFINITY;
    }
    return true;
}

static float finite_or_zero(float x) {
    return isinf(x) ? 0 : x;
}

/* Each row's sums are relative to its largest score so far, and shrink when that grows. */
static void attend(struct worker *w) {
    const struct attention *a = w->a;
    const struct block *block = &w->block;
    float peaks[ROW_BLOCK], totals[ROW_BLOCK];
    for (int64_t r = 0; r < block->rows; r++)
        peaks[r] = -INFINITY, totals[r] = 0;
    memset(w->sums.data, 0, (size_t)(block->rows * w->sums.pitch) * sizeof(float));
    while (score_next_keys(w)) {
        for (int64_t r = 0; r < block->rows; r++) {
            float peak = largest(row_at(w->scores, r), w->keys, peaks[r]);
            float factor = exponential(peaks[r] - finite_or_zero(peak));
            if (w->key) scale_row(row_at(w->sums, r), a->options.value_width, factor);
            totals[r] = totals[r] * factor +
                        exponentiate(row_at(w->scores, r), w->keys, finite_or_zero(peak));
            peaks[r] = peak;
        }
        multiply(w,
                 (struct product){block->rows, a->options.value_width, w->keys,
                                  rounded(w, w->scores),
                                  keys_of(a, block, ATTENTION_VALUES, w->key), .c = w->sums},
                 1, 1);
    }
    struct matrix output = rows_of(a, block, ATTENTION_OUTPUT);
    for (int64_t r = 0; r < block->rows; r++) {
        float total = totals[r] == 0 ? 1 : totals[r], *row = row_at(w->sums, r);
        *row_at(rows_of(a, block, ATTENTION_LOG_TOTALS), r) =
            finite_or_zero(peaks[r]) + logf(total);
        scale_row(row, a->options.value_width, 1 / total);
        if (a->dtype == TSR_F32)
            memcpy(row_at(output, r), row, (size_t)a->options.value_width * sizeof *row);
        else
            row_narrow(matrix_at(output, a->dtype, r, 0).data, row, a->dtype,
                       a->options.value_width);
    }
}

static void clear(struct matrix matrix, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++)
        memset(row_at(matrix, r), 0, (size_t)columns * sizeof(float));
}

/* The weighted mean of the gradient of a row's weights is its output times that output's gradient.
 */
static float mean_gradient(const struct worker *w, int64_t row) {
    const struct attention *a = w->a;
    float mean;
    struct matrix output = rows_of(a, &w->block, ATTENTION_OUTPUT);
    struct matrix d_output = rows_of(a, &w->block, ATTENTION_D_OUTPUT);
    multiply(w,
             (struct product){1, 1, a->options.value_width, matrix_at(output, a->dtype, row, 0),
                              transposed(matrix_at(d_output, a->dtype, row, 0)),
                              .c = {(char *)&mean, 1, false}},
             1, 0);
    return mean;
}

/* Sets the gradient of the block's queries, and adds to those of its keys and values. */
static void differentiate(struct worker *w) {
    const struct attention *a = w->a;
    const struct block *block = &w->block;
    int64_t rows = block->rows;
    struct matrix d_output = rows_of(a, block, ATTENTION_D_OUTPUT);
    struct matrix d_queries = rows_of(a, block, ATTENTION_D_QUERIES);
    float means[ROW_BLOCK];
    for (int64_t r = 0; r < rows; r++)
        means[r] = mean_gradient(w, r);
    clear(d_queries, rows, a->options.width);
    while (score_next_keys(w)) {
        multiply(w,
                 (struct product){rows, w->keys, a->options.value_width, d_output,
                                  transposed(keys_of(a, block, ATTENTION_VALUES, w->key)),
                                  .c = w->d_scores},
                 1, 0);
        for (int64_t r = 0; r < rows; r++) {
            float *weights = row_at(w->scores, r);
            exponentiate(weights, w->keys, *row_at(rows_of(a, block, ATTENTION_LOG_TOTALS), r));
            differentiate_softmax(row_at(w->d_scores, r), weights, w->keys, means[r]);
        }
        multiply(w,
                 (struct product){w->keys, a->options.value_width, rows,
                                  transposed(rounded(w, w->scores)), d_output,
                                  .c = keys_of(a, block, ATTENTION_D_VALUES, w->key)},
                 1, 1);
        struct matrix d_scores = rounded(w, w->d_scores);
        multiply(w,
                 (struct product){rows, a->options.width, w->keys, d_scores,
                                  keys_of(a, block, ATTENTION_KEYS, w->key), .c = d_queries},
                 a->options.scale, 1);
        multiply(w,
                 (struct product){w->keys, a->options.width, rows, transposed(d_scores),
                                  rows_of(a, block, ATTENTION_QUERIES),
                                  .c = keys_of(a, block, ATTENTION_D_KEYS, w->key)},
                 a->options.scale, 1);
    }
}

/* ---- The task ---- */

/* Backwards, a group's blocks add to the same gradients, so they are one item of work. */
static int64_t blocks_per_item(const struct attention *a) {
    return a->options.is_backward ? blocks_per_group(a) : 1;
}

static tsr_status run_items(struct invocation *v, const void *context, int64_t first, int64_t end) {
    const struct attention *a = context;
    _Alignas(64) float small[8192];
    int64_t rows = block_at(a, 0).rows,
            side = max64(KEY_BLOCK, max64(a->options.width, a->options.value_width));
    size_t tile = (size_t)(rows * side), floats = 3 * tile;
    if (rows > FEW_ROWS || a->options.is_backward)
        floats += panels_scratch_floats(&(struct product){side, side, side, .input = a->dtype});
    float *memory = floats > COUNT_OF(small) ? invocation_workspace(v, floats * 4) : small;
    if (!memory) return v->error->status;
    struct worker w = {a,
                       .scores = {(char *)memory, KEY_BLOCK, false},
                       .d_scores = {(char *)(memory + tile), KEY_BLOCK, false},
                       .sums = {(char *)(memory + tile), a->options.value_width, false},
                       .rounded = (char *)(memory + 2 * tile),
                       .for_products = (char *)(memory + 3 * tile)};
    for (int64_t n = first * blocks_per_item(a); n < end * blocks_per_item(a); n++) {
        w.block = block_at(a, n), w.key = w.keys = 0;
        if (a->options.is_backward && !a->adds && n % blocks_per_group(a) == 0) {
            clear(keys_of(a, &w.block, ATTENTION_D_KEYS, 0), a->key_count, a->options.width);
            clear(keys_of(a, &w.block, ATTENTION_D_VALUES, 0), a->key_count,
                  a->options.value_width);
        }
        (a->options.is_backward ? differentiate : attend)(&w);
    }
    return TSR_OK;
}

static void separate_heads(tsr_view *view, int64_t width) {
    view->lo[2] /= width, view->hi[2] /= width, view->stride[2] = width;
    view->lo[3] = 0, view->hi[3] = width, view->stride[3] = 1;
}

static tsr_status run(tsr_call *call) {
    struct attention a = {.options = attention_options_of(tsr_call_args(call))};
    int count = tsr_call_access_count(call);
    for (int o = 0; o < count; o++) {
        int role = attention_role(&a.options, o);
        a.views[role] = tsr_call_view(call, o);
        if (a.views[role].dims == 3)
            separate_heads(&a.views[role], attention_width(&a.options, role));
    }
    const tsr_view *q = &a.views[ATTENTION_QUERIES], *values = &a.views[ATTENTION_VALUES];
    if (!q->data) return TSR_OK;
    for (int d = 0; d < TSR_MAX_DIMS; d++)
        if (extent_of(&a.views[ATTENTION_MASK], d) == 1) a.views[ATTENTION_MASK].stride[d] = 0;
    a.dtype = q->dtype, a.key_count = extent_of(values, 1);
    a.start = min64(*(const int64_t *)a.views[ATTENTION_START].data, a.key_count);
    a.adds = tsr_call_privilege(call, count - 1) == TSR_PRIVILEGE_REDUCE;

    struct error error;
    error.status = TSR_OK;
    int64_t groups = extent_of(q, 0) * extent_of(values, 2);
    int64_t pairs = max64(block_at(&a, 0).rows, 8) * visible_keys(&a, q->hi[1] - 1);
    double nanoseconds = (double)(pairs * blocks_per_item(&a)) * (double)a.options.width / 16;
    tsr_status status = invocation_parallel(&(struct invocation){call, .error = &error},
                                            groups * blocks_per_group(&a) / blocks_per_item(&a),
                                            nanoseconds, run_items, &a);
    return status && error.status ? tsr_call_fail(call, "%s", error.text) : status;
}

tsr_task *attention_task(tsr_runtime *rt, const struct expr *call, tsr_value *args) {
    size_t size = sizeof(struct attention_options);
    *args = (tsr_value){.data = memory_clone(call->call->options, size), .size = size};
    return tsr_task_create(rt, .name = call->call->kind->name, .cpu = run);
}
