/* The product on CPUs: which loops compute it, its epilogue, and its division among the workers.
 *
 * Sums are made in f32 or f64, by rows.c if C has few rows or columns, and otherwise by panels.c or
 * OpenBLAS. A 16-bit C is summed a tile at a time in scratch memory, and rounded once. */
#include <math.h>

#include "kernels/product.h"

enum { TILE_M = 1024, TILE_N = 512 }; /* of a 16-bit C */
enum { COLUMN_CHUNK = 1024 };         /* rows of a C with few columns that are summed at once */

static bool is_16_bit(tsr_dtype dtype) {
    return dtype_table[dtype].size < sizeof(float);
}

static bool is_thin(const struct product *p) {
    return p->input != TSR_F64 && (p->m <= FEW_ROWS || p->n <= FEW_ROWS);
}

static bool uses_blas(const struct product *p) {
    if (p->input == TSR_F64 && min64(p->m, p->n) <= FEW_ROWS) return true;
    return !is_16_bit(p->input) && !is_thin(p) && !panels_beat_blas();
}

/* The product for `rows` x `columns` of C, from (i, j). */
static struct product part_of(const struct product *p, int64_t i, int64_t j, int64_t rows,
                              int64_t columns) {
    struct product part = *p;
    part.m = min64(rows, p->m - i);
    part.n = min64(columns, p->n - j);
    if (p->k) part.a = matrix_at(p->a, p->input, i, 0);
    if (p->k) part.b = matrix_at(p->b, p->input, 0, j);
    part.c = matrix_at(p->c, p->output, i, j);
    if (p->bias) part.bias += j * (int64_t)tsr_dtype_size(p->output);
    return part;
}

/* ---- One thread's product ---- */

/* Multiplies C by beta. */
static void scale(const struct product *p) {
    for (int64_t i = 0; i < p->m; i++) {
        void *row = matrix_at(p->c, p->output, i, 0).data;
        if (p->beta == 0) memset(row, 0, (size_t)p->n * tsr_dtype_size(p->output));
        for (int64_t j = 0; p->beta != 0 && p->beta != 1 && j < p->n; j++)
            if (p->output == TSR_F64)
                ((double *)row)[j] *= p->beta;
            else
                ((float *)row)[j] *= (float)p->beta;
    }
}

/* C += alpha AB, by way of C's transpose, which has few rows. */
static void accumulate_columns(const struct product *p) {
    float sums[FEW_ROWS][COLUMN_CHUNK], *c = (float *)(void *)p->c.data;
    for (int64_t top = 0; top < p->m; top += COLUMN_CHUNK) {
        struct product part = part_of(p, top, 0, COLUMN_CHUNK, p->n), turned = part;
        turned.m = part.n, turned.n = part.m;
        turned.a = part.b, turned.b = part.a;
        turned.a.transposed ^= true, turned.b.transposed ^= true;
        turned.c = (struct matrix){(char *)sums, COLUMN_CHUNK, false};
        for (int64_t j = 0; j < part.n; j++)
            memset(sums[j], 0, (size_t)part.m * sizeof(float));
        rows_accumulate(&turned);
        for (int64_t i = 0; i < part.m; i++)
            for (int64_t j = 0; j < part.n; j++)
                c[(top + i) * p->c.pitch + j] += sums[j][i];
    }
}

/* These compute alpha AB + beta C, for a C of f32 or f64. The loops are those for the `whole`
 * product, so that the result does not depend on its division. */
static void accumulate_by_loops(const struct product *p, const struct product *whole,
                                float *scratch) {
    if (!p->k || is_thin(whole)) scale(p);
    if (!p->k) return;
    if (!is_thin(whole))
        panels_multiply(p, scratch);
    else if (whole->m <= FEW_ROWS)
        rows_accumulate(p);
    else
        accumulate_columns(p);
}

static void accumulate(const struct product *p, const struct product *whole, float *scratch) {
    if (p->k && uses_blas(whole))
        blas_multiply(p);
    else
        accumulate_by_loops(p, whole, scratch);
}

void cpu_multiply_by_loops(const struct product *product, void *scratch) {
    accumulate_by_loops(product, product, scratch);
}

static float bias_at(const struct product *p, int64_t column) {
    if (p->output == TSR_F32) return ((const float *)(const void *)p->bias)[column];
    uint16_t bits = ((const uint16_t *)(const void *)p->bias)[column];
    return p->output == TSR_F16 ? tsr_f16_to_float(bits) : tsr_bf16_to_float(bits);
}

/* x (1 + tanh u) / 2 is x / (1 + exp(-2u)), which does not cancel. */
static float activate(tsr_activation activation, float x) {
    if (activation == TSR_GELU) return x / (1 + expf(-1.5957691216f * x * (1 + 0.044715f * x * x)));
    return activation == TSR_RELU && x < 0 ? 0 : x;
}

/* Applies the bias and the activation to f32 sums, and stores them in C. `sums` may be C itself. */
static void finish(const struct product *p, struct matrix sums) {
    for (int64_t i = 0; i < p->m; i++) {
        float *row = (void *)matrix_at(sums, TSR_F32, i, 0).data;
        for (int64_t j = 0; (p->bias || p->activation) && j < p->n; j++)
            row[j] = activate(p->activation, p->bias ? row[j] + bias_at(p, j) : row[j]);
        if (is_16_bit(p->output))
            row_narrow(matrix_at(p->c, p->output, i, 0).data, row, p->output, p->n);
    }
}

/* A C of few rows has long tiles, so that B's rows are read in long runs. */
static int64_t tile_columns(const struct product *p) {
    return min64(p->n, p->m <= FEW_ROWS ? 64 * TILE_N : TILE_N);
}

static size_t tile_floats(const struct product *p) {
    return is_16_bit(p->output) ? (size_t)(min64(p->m, TILE_M) * tile_columns(p)) : 0;
}

static void multiply(const struct product *p, const struct product *whole, float *scratch) {
    if (!is_16_bit(p->output)) {
        accumulate(p, whole, scratch);
        if (p->bias || p->activation) finish(p, p->c);
        return;
    }
    for (int64_t i = 0; i < p->m; i += TILE_M)
        for (int64_t j = 0; j < p->n; j += tile_columns(p)) {
            struct product tile = part_of(p, i, j, TILE_M, tile_columns(p)), wide = tile;
            wide.output = TSR_F32;
            wide.c = (struct matrix){(char *)scratch, tile.n, false};
            if (p->beta != 0) matrix_widen(scratch, tile.n, tile.c, p->output, tile.m, tile.n);
            accumulate(&wide, whole, scratch + tile_floats(p));
            finish(&tile, wide.c);
        }
}

static size_t scratch_floats(const struct product *p, const struct product *whole) {
    return tile_floats(p) + (uses_blas(whole) || is_thin(whole) ? 0 : panels_scratch_floats(p));
}

size_t cpu_scratch_size(const struct product *product) {
    return scratch_floats(product, product) * sizeof(float);
}

tsr_status cpu_multiply_here(const struct product *product, void *scratch, struct error *error) {
    if (uses_blas(product) && blas_load(error)) return error->status;
    multiply(product, product, scratch);
    return TSR_OK;
}

/* ---- Dividing it ---- */

/* The multiplications that are worth two tasks. OpenBLAS copies its operands again for each. */
static const double least_to_divide = 0x1p21, least_for_blas = 0x1p28;

enum { PART_UNIT = 64 }; /* parts start at multiples of this many columns */

/* Each part has `matrices` of the batch, and `rows` x `columns` of each. */
struct division {
    const struct product *product;
    int64_t matrices, rows, columns;
    tsr_coords grid;
};

/* Halves the batch, or else the longer side. OpenBLAS's rounding may depend on the parts, so their
 * number then depends only on the shape. */
static struct division divide(const struct product *p, int workers) {
    int64_t count = product_count(p);
    struct division d = {p, count, p->m, p->n, {0}};
    double most =
        uses_blas(p) ? 4 + (double)count * (double)p->m * (double)p->n * 0x1p-19 : 2 * workers - 1;
    /* Reading an element of a thin product takes as long as several multiplications. */
    double work = (double)count * (double)max64(p->m, 8) * (double)max64(p->n, 8) * (double)p->k;
    double least = uses_blas(p) ? least_for_blas : least_to_divide;
    for (int parts = 1; 2 * parts <= most && work >= parts * least; parts *= 2) {
        int64_t *side = d.rows > d.columns ? &d.rows : &d.columns;
        if (d.matrices > 1)
            d.matrices = (d.matrices + 1) / 2;
        else if (*side > PART_UNIT)
            *side = (int64_t)round_up((size_t)(*side + 1) / 2, PART_UNIT);
    }
    d.grid = TSR_SHAPE((count - 1) / d.matrices + 1, (p->m - 1) / d.rows + 1,
                       (p->n - 1) / d.columns + 1);
    return d;
}

static tsr_status multiply_part(tsr_call *call, const struct division *d, const int64_t *at) {
    const struct product *p = d->product;
    struct product part = part_of(p, at[1] * d->rows, at[2] * d->columns, d->rows, d->columns);
    size_t floats = scratch_floats(&part, p);
    float small[1024];
    float *scratch =
        floats > COUNT_OF(small) ? tsr_call_scratch(call, floats * sizeof(float)) : small;
    if (!scratch) return tsr_call_fail(call, "there is no room to widen its inputs");
    int64_t first = at[0] * d->matrices, end = min64(first + d->matrices, product_count(p));
    for (int64_t index = first; index < end; index++) {
        struct product one = product_at(&part, p->batch_dims, index);
        multiply(&one, p, scratch);
    }
    return TSR_OK;
}

static tsr_status run_part(tsr_call *call) {
    return multiply_part(call, *(const struct division *const *)tsr_call_args(call),
                         tsr_call_point(call).at);
}

tsr_status cpu_multiply(const struct product *product, int workers, tsr_call *call) {
    struct error error;
    if (uses_blas(product) && blas_load(&error)) return tsr_call_fail(call, "%s", error.text);
    struct division division = divide(product, workers);
    const struct division *address = &division;
    const int64_t *parts = division.grid.at;
    if (parts[0] * parts[1] * parts[2] == 1) return multiply_part(call, address, (int64_t[3]){0});
    tsr_call_launch(call, .function = run_part, .args = TSR_BYTES(&address, sizeof address),
                    .grid = division.grid);
    return tsr_call_wait(call);
}
