#include "tests/gpu/trial.h"

#include <math.h>

tsr_runtime *rt;
bool may_round_early;

const struct kind fused_kinds[FUSED_KINDS] = {
    {TSR_BF16, TSR_F32, TSR_PRIVILEGE_READ_WRITE, false, {-0.75, 1}},
    {TSR_BF16, TSR_BF16, TSR_PRIVILEGE_WRITE, true, {0.5, 0, .activation = TSR_GELU}},
    {TSR_F16, TSR_F16, TSR_PRIVILEGE_READ_WRITE, true, {1, 1, true, false, .activation = TSR_RELU}},
    {TSR_F16,
     TSR_F32,
     TSR_PRIVILEGE_READ_WRITE,
     false,
     {2, -0.5, false, true, .activation = TSR_GELU}},
    {TSR_BF16, TSR_F32, TSR_PRIVILEGE_READ_WRITE, true, {1, 1, true, true}},
    {TSR_BF16, TSR_BF16, TSR_PRIVILEGE_READ_WRITE, false, {1, 0.25, false, true}},
};

struct kind plain_kind(tsr_dtype input, tsr_privilege privilege) {
    return (struct kind){input, input == TSR_F64 ? TSR_F64 : TSR_F32, privilege};
}

static void operand_write(struct operand *x, bool transposed) {
    tsr_dtype dtype = tsr_region_dtype(x->region);
    size_t bytes = x->rows * x->columns * tsr_dtype_size(dtype);
    void *elements = memory_zeroed(bytes, 1);
    for (int64_t e = 0; e < x->rows * x->columns; e++) {
        int64_t at = transposed ? e % x->columns * x->rows + e / x->columns : e;
        element_set(elements, dtype, at, x->values[e]);
        x->values[e] = element_get(elements, dtype, at);
    }
    tsr_region_write(x->region, elements, bytes);
    free(elements);
}

static struct operand operand_create(tsr_dtype dtype, tsr_coords shape, bool transposed) {
    struct operand x = {.rows = shape.count == 2 ? shape.at[0] : 1,
                        .columns = shape.at[shape.count - 1]};
    x.values = NEW_ARRAY(double, x.rows *x.columns);
    for (int64_t e = 0; e < x.rows * x.columns; e++)
        x.values[e] = (double)(int64_t)random_bits() * 0x1p-63;
    x.region = tsr_region_create(rt, .dtype = dtype,
                                 .shape = transposed ? TSR_SHAPE(x.columns, x.rows) : shape);
    operand_write(&x, transposed);
    return x;
}

/* A C that is to be overwritten starts as NaNs, which any use of it would spread. */
struct trial trial_create(struct kind kind, struct shape size, struct shape margin) {
    struct shape hi = {margin.m + size.m, margin.n + size.n, margin.k + size.k};
    struct shape all = {hi.m + margin.m, hi.n + margin.n, hi.k + margin.k};
    struct trial t = {.kind = kind, .lo = margin, .hi = hi};
    t.a = operand_create(kind.input, TSR_SHAPE(all.m, all.k), kind.args.transpose_a);
    t.b = operand_create(kind.input, TSR_SHAPE(all.k, all.n), kind.args.transpose_b);
    t.c = operand_create(kind.output, TSR_SHAPE(all.m, all.n), false);
    t.bias = operand_create(kind.output, TSR_SHAPE(all.n), false);
    if (kind.privilege != TSR_PRIVILEGE_WRITE) return t;

    for (int64_t e = 0; e < all.m * all.n; e++)
        t.c.values[e] = NAN;
    operand_write(&t.c, false);
    return t;
}

/* The tolerance is relative to the sum of the terms' sizes. TF32 would miss it on short sums by a
 * factor of hundreds. To that come one rounding to 16 bits, and a GPU's tanh, which has 11 bits. */
static long double expect(const struct trial *t, int64_t i, int64_t j, long double *tolerance) {
    const struct kind *kind = &t->kind;
    double alpha = kind->args.alpha ? kind->args.alpha : 1;
    double beta = kind->args.alpha ? kind->args.beta : kind->privilege != TSR_PRIVILEGE_WRITE;
    long double sum = beta ? beta * t->c.values[i * t->c.columns + j] : 0;
    long double scale = fabsl(sum) + (kind->bias ? fabs(t->bias.values[j]) : 0);
    if (kind->bias) sum += t->bias.values[j];
    for (int64_t l = t->lo.k; l < t->hi.k; l++) {
        long double term = (long double)alpha * t->a.values[i * t->a.columns + l] *
                           t->b.values[l * t->b.columns + j];
        sum += term;
        scale += fabsl(term);
    }
    *tolerance = scale * (kind->output == TSR_F64 ? 4e-15 : 2e-6);
    double rounding = kind->output == TSR_BF16 ? 0x1p-8 : kind->output == TSR_F16 ? 0x1p-11 : 0;
    if (may_round_early && (kind->bias || kind->args.activation))
        *tolerance += 1.13 * rounding * (2 * fabsl(sum) + fabs(t->bias.values[j]));
    if (kind->args.activation == TSR_RELU) sum = fmaxl(sum, 0);
    if (kind->args.activation == TSR_GELU) {
        if (tsr_has_gpu(rt)) *tolerance += fabsl(sum) * 0x1p-12;
        sum *= (1 + tanh(sqrt(2 / M_PI) * (double)(sum + 0.044715 * sum * sum * sum))) / 2;
    }
    *tolerance += fabsl(sum) * rounding + (kind->output == TSR_F16) * 0x1p-25;
    return sum;
}

/* Of a large product, the margin, the edges, and some of each box of 16 x 32. */
static void check_element(const struct trial *t, double got, int64_t i, int64_t j) {
    bool inside = i >= t->lo.m && i < t->hi.m && j >= t->lo.n && j < t->hi.n;
    bool large = t->hi.m * t->hi.n * t->hi.k > 1 << 26;
    if (inside && large && i < t->hi.m - 1 && j < t->hi.n - 8 && (i * 32 + j) % 101) return;

    long double tolerance = 0;
    long double want = inside ? expect(t, i, j, &tolerance) : t->c.values[i * t->c.columns + j];
    if ((isnan(want) && isnan(got)) || fabsl(got - want) <= tolerance) return;
    const tsr_gemm_args *args = &t->kind.args;
    fail_msg("%s to %s, %ld x %ld x %ld, privilege %d, beta %g, transposes %d %d, bias %d, "
             "activation %d: C(%ld, %ld) is %.17g, not %.17Lg",
             tsr_dtype_name(t->kind.input), tsr_dtype_name(t->kind.output), t->hi.m - t->lo.m,
             t->hi.n - t->lo.n, t->hi.k - t->lo.k, t->kind.privilege, args->beta, args->transpose_a,
             args->transpose_b, t->kind.bias, args->activation, i, j, got, want);
}

void trial_finish(struct trial *t) {
    size_t bytes = t->c.rows * t->c.columns * tsr_dtype_size(t->kind.output);
    void *got = memory_zeroed(bytes, 1);
    assert_int_equal(tsr_region_read(t->c.region, got, bytes), TSR_OK);
    for (int64_t i = 0; i < t->c.rows; i++)
        for (int64_t j = 0; j < t->c.columns; j++)
            check_element(t, element_get(got, t->kind.output, i * t->c.columns + j), i, j);
    free(got);

    struct operand *all[] = {&t->a, &t->b, &t->c, &t->bias};
    for (size_t x = 0; x < COUNT_OF(all); x++) {
        tsr_region_destroy(all[x]->region);
        free(all[x]->values);
    }
}

static tsr_region *piece(const struct operand *x, bool transposed, tsr_range rows,
                         tsr_range columns) {
    tsr_range first = transposed ? columns : rows;
    tsr_range second = transposed ? rows : columns;
    return tsr_subregion(x->region, TSR_POINT(first.lo, second.lo), TSR_POINT(first.hi, second.hi));
}

static void launch(tsr_task *task, const struct trial *t, struct shape lo, struct shape hi) {
    const tsr_gemm_args *args = &t->kind.args;
    tsr_range m = {lo.m, hi.m};
    tsr_range n = {lo.n, hi.n};
    tsr_range k = {lo.k, hi.k};
    tsr_access access[] = {
        TSR_READ(piece(&t->a, args->transpose_a, m, k)),
        TSR_READ(piece(&t->b, args->transpose_b, k, n)),
        {TSR_TARGET(piece(&t->c, false, m, n)), t->kind.privilege, .op = TSR_SUM},
        TSR_READ(tsr_subregion(t->bias.region, TSR_POINT(n.lo), TSR_POINT(n.hi))),
    };
    tsr_launch(rt, .task = task, .args = TSR_BYTES(args, args->alpha ? sizeof *args : 0),
               .access = TSR_ARRAY(access, 3 + t->kind.bias));
}

void check_product(tsr_task *task, struct kind kind, struct shape size, struct shape margin) {
    struct trial t = trial_create(kind, size, margin);
    /* The whole matrices get instances first, so that the pieces start inside those. */
    if (margin.m) {
        launch(task, &t, (struct shape){0}, (struct shape){t.c.rows, t.c.columns, t.a.columns});
        operand_write(&t.c, false);
    }
    launch(task, &t, t.lo, t.hi);
    trial_finish(&t);
}
