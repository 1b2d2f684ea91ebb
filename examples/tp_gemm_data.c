/* An element of A or B is a hash of its coordinates, so any rank can make any of them.
 *
 * The check is Freivalds's: for a vector x of random signs, C x must equal A (B x). Each piece of C
 * is checked where it lies, against inputs that are made anew. That covers every element, costs no
 * more than making those inputs, and trusts nothing that the runtime has moved. */
#include "tp_gemm_data.h"

#include <math.h>

enum operand { OPERAND_A, OPERAND_B, OPERAND_X };

struct product {
    tsr_dtype inputs;
    int64_t k;
};

/* Coordinates are below 2^31. The constants are those of SplitMix64. */
static uint64_t hash(enum operand operand, int64_t i, int64_t j) {
    uint64_t x = ((uint64_t)operand << 62 | (uint64_t)i << 31 | (uint64_t)j) + 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

/* Returns a value that `dtype` holds exactly. */
static double element(enum operand operand, tsr_dtype dtype, int64_t i, int64_t j) {
    static const int digits[] = {[TSR_F16] = 11, [TSR_BF16] = 8, [TSR_F32] = 24, [TSR_F64] = 53};
    uint64_t kept = ~UINT64_C(0) << (63 - digits[dtype]);
    return (double)(int64_t)(hash(operand, i, j) & kept) * 0x1p-63;
}

static void store(tsr_view view, int64_t i, int64_t j, double value) {
    if (view.dtype == TSR_F16) TSR_AT(uint16_t, view, i, j) = tsr_f16_from_float((float)value);
    if (view.dtype == TSR_BF16) TSR_AT(uint16_t, view, i, j) = tsr_bf16_from_float((float)value);
    if (view.dtype == TSR_F32) TSR_AT(float, view, i, j) = (float)value;
    if (view.dtype == TSR_F64) TSR_AT(double, view, i, j) = value;
}

static tsr_status generate(tsr_call *call) {
    enum operand operand = *(const enum operand *)tsr_call_args(call);
    tsr_view view = tsr_call_view(call, 0);
    for (int64_t i = view.lo[0]; i < view.hi[0]; i++)
        for (int64_t j = view.lo[1]; j < view.hi[1]; j++)
            store(view, i, j, element(operand, view.dtype, i, j));
    return TSR_OK;
}

void generate_inputs(tsr_runtime *rt, tsr_partition *a, tsr_partition *b) {
    tsr_task *task = tsr_task_create(rt, .name = "make_up", .cpu = generate);
    enum operand first = OPERAND_A, second = OPERAND_B;
    tsr_index_launch(rt, .task = task, .args = TSR_VALUE(first),
                     .access = TSR_ACCESS(TSR_WRITE(a)));
    tsr_index_launch(rt, .task = task, .args = TSR_VALUE(second),
                     .access = TSR_ACCESS(TSR_WRITE(b)));
}

/* Row i of C x - A (B x), over the columns of a piece. */
static double residual(const struct product *product, tsr_view c, int64_t i, const double *x,
                       const double *bx) {
    double sum = 0;
    for (int64_t j = c.lo[1]; j < c.hi[1]; j++)
        sum += x[j - c.lo[1]] *
               (c.dtype == TSR_F64 ? TSR_AT(double, c, i, j) : TSR_AT(float, c, i, j));
    for (int64_t k = 0; k < product->k; k++)
        sum -= element(OPERAND_A, product->inputs, i, k) * bx[k];
    return isnan(sum) ? INFINITY : fabs(sum); /* a maximum would pass over a NaN */
}

static tsr_status check(tsr_call *call) {
    const struct product *product = tsr_call_args(call);
    tsr_view c = tsr_call_view(call, 0), worst = tsr_call_view(call, 1);
    if (!c.data) return TSR_OK;
    int64_t columns = c.hi[1] - c.lo[1];
    double *x = tsr_call_scratch(call, (size_t)(columns + product->k) * sizeof *x);
    if (!x) return TSR_ERROR_MEMORY;
    double *bx = x + columns;

    for (int64_t j = 0; j < columns; j++)
        x[j] = hash(OPERAND_X, 0, c.lo[1] + j) & 1 ? 1 : -1;
    for (int64_t k = 0; k < product->k; k++) {
        bx[k] = 0;
        for (int64_t j = 0; j < columns; j++)
            bx[k] += element(OPERAND_B, product->inputs, k, c.lo[1] + j) * x[j];
    }

    /* An element of |A| |B| is about k / 4, and errors of random sign add up as a square root. */
    double scale = fmax((double)product->k, 1) / 4 * sqrt((double)columns);
    double *error = &TSR_AT(double, worst, 0);
    for (int64_t i = c.lo[0]; i < c.hi[0]; i++)
        *error = fmax(*error, residual(product, c, i, x, bx) / scale);
    return TSR_OK;
}

double product_error(tsr_runtime *rt, tsr_partition *c, tsr_dtype inputs, int64_t k) {
    struct product product = {inputs, k};
    tsr_region *worst =
        tsr_region_create(rt, .name = "error", .dtype = TSR_F64, .shape = TSR_SHAPE(1));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "check", .cpu = check),
                     .args = TSR_VALUE(product),
                     .access = TSR_ACCESS(TSR_READ(c), TSR_REDUCE(worst, TSR_MAX)));
    double error;
    return tsr_region_read(worst, &error, sizeof error) == TSR_OK ? error : INFINITY;
}

double product_tolerance(tsr_dtype inputs) {
    if (inputs == TSR_F64) return 1e-12;
    return inputs == TSR_F32 ? 2e-6 : 2e-5; /* tensor cores truncate as they add */
}
