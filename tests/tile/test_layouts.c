/* Kernels whose types, alignment and tile shapes take the fast paths of GPUs: vectors, clusters,
 * tensor cores and pipelines. Each is checked against plain C, at extents that cut its tiles. */
#include "tests/tile/arrays.h"
#include "tests/tile/gpu_samples.h"

#include <math.h>

#define EACH_INDEX(i, count) for (int64_t i = 0; i < (count); i++)

static void check_product(tsr_task *task, struct product_options o, int64_t m, int64_t n,
                          int64_t depth) {
    struct array *a =
        o.transposes_a ? RANDOM(o.in, -1, 1, depth, m) : RANDOM(o.in, -1, 1, m, depth);
    struct array *b =
        o.transposes_b ? RANDOM(o.in, -1, 1, n, depth) : RANDOM(o.in, -1, 1, depth, n);
    struct array *c = RANDOM(o.out, 1, 1, m, n);
    LAUNCH(task, NO_ARGS, a, b, c);
    EACH_INDEX(i, m)
        EACH_INDEX(j, n) {
            double wanted = o.out == TSR_F32;
            EACH_INDEX(e, depth)
                wanted += a->at[o.transposes_a ? e * m + i : i * depth + e] *
                          b->at[o.transposes_b ? j * depth + e : e * n + j];
            NEAR(c->at[i * n + j], wanted, 1e-3 + (o.out != TSR_F32) * fabs(wanted) / 256);
        }
}

/* On Hopper the first four use WGMMA and TMA, the next WGMMA alone, and the rest mma.sync. */
static void products_on_tensor_cores(void **state) {
    (void)state;
    const struct product_options cases[] = {{TSR_BF16, TSR_F32, 128, 256, 64, 4, false, false},
                                            {TSR_F16, TSR_F16, 256, 128, 64, 3, true, true},
                                            {TSR_BF16, TSR_BF16, 64, 64, 128, 2, false, true},
                                            {TSR_F16, TSR_F32, 64, 192, 64, 1, true, false},
                                            {TSR_F16, TSR_F32, 128, 64, 32, 3, false, false},
                                            {TSR_BF16, TSR_F32, 96, 64, 32, 3, false, true},
                                            {TSR_F16, TSR_BF16, 32, 48, 16, 1, true, false}};
    EACH_INDEX(c, (int)COUNT_OF(cases)) {
        tsr_task *task = task_of(sample_product(cases[c]));
        check_product(task, cases[c], 264, 328, 456);
        if (c % 5) continue;
        check_product(task, cases[c], 8, 8, 0);
        check_product(task, cases[c], 4400, 1032, 8);
        check_product(task, cases[c], 131, 67, 77);
    }
}

/* The first candidate's operands do not fit in any GPU's shared memory. */
static void candidates_that_cannot_fit_are_left_out(void **state) {
    (void)state;
    struct product_options large = {TSR_F16, TSR_F32, 1024, 1024, 64, 2, false, false};
    struct product_options small = {TSR_F16, TSR_F32, 64, 64, 64, 2, false, false};
    tsr_tile_kernel *kernels[] = {sample_product(large), sample_product(small)};
    check_product(tsr_tile_task(rt, .kernels = TSR_ARRAY(kernels, 2)), small, 72, 80, 88);
    tsr_tile_destroy(kernels[0]);
    tsr_tile_destroy(kernels[1]);
}

static void check_attention(struct attention_options o, int64_t heads, int64_t length) {
    struct array *q = RANDOM(o.dtype, -2, 2, heads, length, o.head);
    struct array *keys = RANDOM(o.dtype, -2, 2, heads, length, o.head);
    struct array *v = RANDOM(o.dtype, -1, 1, heads, length, o.head);
    struct array *out = ZEROS(o.dtype, heads, length, o.head);
    LAUNCH(task_of(sample_fast_attention(o)), NO_ARGS, q, keys, v, out);
    EACH_INDEX(row, heads * length) {
        double total = 0, sums[128] = {0};
        EACH_INDEX(age, min64(o.window ? o.window : length, row % length + 1)) {
            double score = 0;
            EACH_INDEX(d, o.head)
                score += q->at[row * o.head + d] * keys->at[(row - age) * o.head + d];
            score /= sqrt(o.head);
            double weight = exp(o.cap ? o.cap * tanh(score / o.cap) : score);
            total += weight;
            EACH_INDEX(d, o.head)
                sums[d] += weight * v->at[(row - age) * o.head + d];
        }
        EACH_INDEX(d, o.head)
            NEAR(out->at[row * o.head + d], sums[d] / total, o.dtype == TSR_F16 ? 2e-3 : 1e-2);
    }
}

static void one_product_feeds_another(void **state) {
    (void)state;
    check_attention((struct attention_options){TSR_BF16, 128, 128, 128, 0, 0, 0}, 2, 531);
    check_attention((struct attention_options){TSR_F16, 64, 128, 128, 0, 70, 2}, 70, 270);
    check_attention((struct attention_options){TSR_F16, 64, 256, 64, 16, 0, 0}, 1, 300);
    check_attention((struct attention_options){TSR_F16, 32, 64, 32, 0, 0, 0}, 3, 99);
}

static void long_rows_are_reduced(void **state) {
    (void)state;
    const int shapes[][2] = {{131072, 131072}, {65536, 50257}, {8192, 8000}, {1000, 1000}};
    EACH_INDEX(s, 4) {
        int64_t n = shapes[s][1];
        tsr_dtype dtype = s % 2 ? TSR_F32 : TSR_BF16;
        struct array *x = RANDOM(dtype, -9, 9, 3, n), *y = ZEROS(dtype, 3, n);
        LAUNCH(task_of(sample_row_softmax(dtype, shapes[s][0])), NO_ARGS, x, y);
        EACH_INDEX(i, 3) {
            double total = 0;
            EACH_INDEX(j, n)
                total += exp(x->at[i * n + j]);
            EACH_INDEX(j, n)
                NEAR(y->at[i * n + j] * total / exp(x->at[i * n + j]), 1, s % 2 ? 2e-5 : 4e-3);
        }
    }
}

/* The sums do not fit in a GPU's shared memory, and there are more blocks than run at once. */
static void large_tiles_are_scanned(void **state) {
    (void)state;
    enum { LENGTH = 40000, BLOCKS = 300 };
    tsr_tile_kernel *k = tsr_tile_create("large");
    val y = OUTPUT("y", TSR_F64, "N, 2"), i = ARGUMENT(DO("grid", EXTENT(y, 0)), 0);
    val sums = DO("cumulative_sum", DO("add", OP("arange", .shape = TSR_SHAPE(LENGTH)), i));
    DO("store", y, i, INT(0),
       OP("slice", OF(sums), .shape = TSR_SHAPE(2), .offsets = TSR_POINT(0),
          .steps = TSR_POINT(LENGTH - 1)));
    OP("yield");
    struct array *out = ZEROS(TSR_F64, BLOCKS, 2);
    LAUNCH(task_of(k), NO_ARGS, out);
    EACH_INDEX(b, BLOCKS) {
        SAME(out->at[2 * b], b);
        SAME(out->at[2 * b + 1], LENGTH * (b + (LENGTH - 1) / 2.0));
    }
}

/* Each call reads what the call before wrote, and they are enough to be replayed. */
static void repeated_calls_take_new_scalars(void **state) {
    (void)state;
    tsr_tile_kernel *k = tsr_tile_create("axpy");
    val x = INPUT("x", TSR_I16, "N"), y = OUTPUT("y", TSR_I32, "N");
    val a = tsr_tile_scalar(k, "a", TSR_I32);
    val i = ARGUMENT(OP("grid", OF(EXTENT(x, 0)), .steps = TSR_SHAPE(1024)), 0);
    OP("store", OF(y, i, DO("multiply", a, OP("load", OF(x, i), .shape = TSR_SHAPE(1024)))),
       .combine = TSR_SUM);
    OP("yield");
    tsr_task *task = task_of(k);
    struct array *in = RANDOM(TSR_I16, -99, 99, 5000), *out = ZEROS(TSR_I32, 5000);
    EACH_INDEX(call, 400)
        tsr_launch(rt, .task = task, .args = TSR_TILE_ARGS({call < 300 ? 1 : call % 2}),
                   .access = TSR_ACCESS(TSR_READ(in->region), TSR_READ_WRITE(out->region)));
    array_read(out);
    EACH_INDEX(e, 5000)
        SAME(out->at[e], 350 * in->at[e]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(long_rows_are_reduced),
        cmocka_unit_test(large_tiles_are_scanned),
        cmocka_unit_test(repeated_calls_take_new_scalars),
        cmocka_unit_test(products_on_tensor_cores),
        cmocka_unit_test(candidates_that_cannot_fit_are_left_out),
        cmocka_unit_test(one_product_feeds_another),
    };
    return cmocka_run_group_tests(tests, runtime_start, runtime_end);
}
