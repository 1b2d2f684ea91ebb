/* The operations that are not elementwise, and whole kernels, on the CPU against plain C. */
#include "tests/tile/arrays.h"

#include <math.h>

#define EACH_INDEX(i, count) for (int64_t i = 0; i < (count); i++)
#define WHOLE(tensor, ...) OP("load", OF(tensor, INT(0), INT(0)), .shape = TSR_SHAPE(__VA_ARGS__))
#define FLAT(x) OP("reshape", OF(x), .shape = TSR_SHAPE(-1))

/* ---- Memory ---- */

static void what_is_outside_is_masked(void **state) {
    (void)state;
    tsr_tile_kernel *k = tsr_tile_create("window");
    val x = INPUT("x", TSR_I32, "M, N"), y = OUTPUT("y", TSR_I32, "M, N"),
        seen = OUTPUT("seen", TSR_I32, "4, 5");
    val i = tsr_tile_scalar(k, "i", TSR_I64), j = tsr_tile_scalar(k, "j", TSR_I64);
    val tile = OP("load", OF(x, i, j), .shape = TSR_SHAPE(4, 5), .outside = INT(-7));
    DO("store", seen, INT(0), INT(0), tile);
    OP("store", OF(y, i, j, tile), .mask = DO("greater", tile, INT(50)), .combine = TSR_SUM);
    tsr_task *task = task_of(k);
    const int64_t shapes[][2] = {{7, 9}, {1, 3}, {0, 4}, {3, 0}};
    const int64_t starts[] = {INT64_MIN, -5, -2, 0, 2, 6, 9, INT64_MAX};
    EACH_INDEX(s, 4)
        EACH_INDEX(place, 64) {
            int64_t m = shapes[s][0], n = shapes[s][1], top = starts[place / 8],
                    left = starts[place % 8];
            struct array *in = RANDOM(TSR_I32, 0, 99, m, n), *out = RANDOM(TSR_I32, 1, 1, m, n),
                         *got = ZEROS(TSR_I32, 4, 5);
            LAUNCH(task, TSR_TILE_ARGS({top}, {left}), in, out, got);
            EACH_INDEX(r, 4)
                EACH_INDEX(c, 5) {
                    bool is_inside = top >= -r && top < m - r && left >= -c && left < n - c;
                    SAME(got->at[r * 5 + c], is_inside ? in->at[(top + r) * n + left + c] : -7);
                }
            EACH_INDEX(r, m)
                EACH_INDEX(c, n) {
                    bool is_added = top <= r && top > r - 4 && left <= c && left > c - 5 &&
                                    in->at[r * n + c] > 50;
                    SAME(out->at[r * n + c], 1 + (is_added ? in->at[r * n + c] : 0));
                }
        }
}

static void a_load_keeps_the_values_that_it_saw(void **state) {
    (void)state;
    tsr_tile_kernel *k = tsr_tile_create("in_place");
    val x = OUTPUT("x", TSR_F64, "33, 33");
    val before = WHOLE(x, 33, 33);
    DO("store", x, INT(0), INT(0), DO("transpose", before));
    OP("store",
       OF(x, INT(0), INT(2),
          OP("load", OF(x, INT(0), INT(1)), .shape = TSR_SHAPE(40), .axes = TSR_POINT(0))),
       .axes = TSR_POINT(0));
    OP("store", OF(x, INT(0), INT(0), before), .combine = TSR_SUM);
    struct array *a = RANDOM(TSR_F64, 0, 1, 33, 33);
    double old[33][33];
    memcpy(old, a->at, sizeof old);
    LAUNCH(task_of(k), NO_ARGS, a);
    EACH_INDEX(r, 33)
        EACH_INDEX(c, 33)
            SAME(a->at[r * 33 + c], old[c == 2 ? 1 : c][r] + old[r][c]);
}

static void gathers_and_scatters(void **state) {
    (void)state;
    tsr_tile_kernel *k = tsr_tile_create("embed");
    val table = INPUT("table", TSR_F16, "V, 3"), ids = INPUT("ids", TSR_I32, "N");
    val rows = OUTPUT("rows", TSR_F16, "N, 3"), counts = OUTPUT("counts", TSR_I64, "V");
    val i = ARGUMENT(OP("grid", OF(EXTENT(ids, 0)), .steps = TSR_SHAPE(16)), 0);
    val some = OP("load", OF(ids, i), .shape = TSR_SHAPE(16), .outside = INT(-1));
    val column = OP("reshape", OF(some), .shape = TSR_SHAPE(16, 1)),
        across = OP("arange", .shape = TSR_SHAPE(3));
    DO("store", rows, i, INT(0),
       OP("gather", OF(table, column, across), .outside = REAL(9),
          .mask = DO("less", across, INT(2))));
    OP("scatter", OF(counts, some, INT(2)), .combine = TSR_SUM,
       .mask = DO("not_equal", some, INT(4)));
    OP("yield");
    tsr_task *task = task_of(k);
    for (int64_t n = 101; n >= 0; n -= 101) {
        struct array *t = RANDOM(TSR_F16, 0, 1, 11, 3), *id = RANDOM(TSR_I32, -2, 13, n);
        struct array *out = ZEROS(TSR_F16, n, 3), *histogram = ZEROS(TSR_I64, 11);
        LAUNCH(task, NO_ARGS, t, id, out, histogram);
        double wanted[11] = {0};
        EACH_INDEX(e, n) {
            int64_t row = (int64_t)id->at[e];
            bool exists = row >= 0 && row < 11;
            EACH_INDEX(c, 3)
                SAME(out->at[e * 3 + c], exists && c < 2 ? t->at[row * 3 + c] : 9);
            if (exists && row != 4) wanted[row] += 2;
        }
        EACH_INDEX(row, 11)
            SAME(histogram->at[row], wanted[row]);
    }
}

static void shared_buffers_start_as_zeros_in_each_block(void **state) {
    (void)state;
    tsr_tile_kernel *k = tsr_tile_create("buffers");
    val out = OUTPUT("out", TSR_F32, "5, 5"),
        buffer = OP("shared", .dtype = TSR_BF16, .shape = TSR_SHAPE(5));
    val i = ARGUMENT(DO("grid", INT(5)), 0);
    DO("store", buffer, i, REAL(257));
    DO("store", out, i, INT(0),
       DO("gather", DO("add", buffer, INT(2)),
          DO("subtract", INT(4), OP("arange", .shape = TSR_SHAPE(5)))));
    OP("yield");
    struct array *got = ZEROS(TSR_F32, 5, 5);
    LAUNCH(task_of(k), NO_ARGS, got);
    EACH_INDEX(r, 5)
        EACH_INDEX(c, 5)
            SAME(got->at[r * 5 + c], r + c == 4 ? 258 : 2);
}

/* The tensor is [2, 3, n, 1, 2, 1, 2, ?] in a region of four dimensions. */
static void tensors_of_eight_dimensions_and_of_none(void **state) {
    (void)state;
    tsr_tile_kernel *k = tsr_tile_create("folded");
    val x = tsr_tile_tensor(k, "x", TSR_I32, "?, 3, n, 1, 2, ?, 2, ?", TSR_PRIVILEGE_READ,
                            .folded = 0x56);
    val total = OUTPUT("total", TSR_I64, "");
    tsr_tile_scalar(k, "n", TSR_I64);
    val grid =
        DO("grid", EXTENT(x, 0), DO("floor_divide", DO("add", EXTENT(x, 7), INT(1)), INT(2)));
    val one = INT(1), zero = INT(0), last = DO("multiply", ARGUMENT(grid, 1), INT(2));
    val part = OP("load", OF(x, ARGUMENT(grid, 0), one, zero, zero, one, zero, one, last),
                  .shape = TSR_SHAPE(9), .axes = TSR_POINT(2));
    OP("store", OF(total, DO("sum", part)), .combine = TSR_SUM);
    OP("yield");
    struct array *in = RANDOM(TSR_I32, 0, 999, 2 * 3 * 5, 2, 2, 7), *got = ZEROS(TSR_I64, 1);
    LAUNCH(task_of(k), TSR_TILE_ARGS({5}), in, got);
    double wanted = 0;
    EACH_INDEX(a, 2)
        EACH_INDEX(c, 5)
            EACH_INDEX(h, 4)
                wanted += in->at[((((a * 3 + 1) * 5 + c) * 2 + 1) * 2 + 1) * 7 + 2 * h];
    SAME(got->at[0], wanted);
}

/* ---- Shapes, reductions and scans ---- */

static void views_compose(void **state) {
    (void)state;
    tsr_tile_kernel *k = tsr_tile_create("views");
    val x = INPUT("x", TSR_F32, "6, 35"), y = OUTPUT("y", TSR_F32, "?");
    val cube = OP("reshape", OF(DO("negative", WHOLE(x, 6, 35))), .shape = TSR_SHAPE(3, 10, 7));
    val turned = OP("transpose", OF(cube), .axes = TSR_POINT(-1, 0, 1));
    val part = OP("slice", OF(turned), .shape = TSR_SHAPE(3, 1, 5), .offsets = TSR_POINT(6, 2, 1),
                  .steps = TSR_POINT(-3, 1, 2));
    DO("store", y, INT(0), FLAT(OP("broadcast", OF(part), .shape = TSR_SHAPE(2, 3, 4, 5))));
    struct array *in = RANDOM(TSR_F32, 0, 1, 6, 35), *out = ZEROS(TSR_F32, 120);
    LAUNCH(task_of(k), NO_ARGS, in, out);
    EACH_INDEX(e, 120)
        SAME(out->at[e], -in->at[(2 * 10 + 1 + 2 * (e % 5)) * 7 + 6 - 3 * (e / 20 % 3)]);
}

static const char *const folds[] = {"sum",
                                    "prod",
                                    "max",
                                    "min",
                                    "any",
                                    "all",
                                    "mean",
                                    "argmax",
                                    "argmin",
                                    "cumulative_sum",
                                    "cumulative_prod",
                                    "cumulative_max",
                                    "cumulative_min"};
enum { FIRST_SCAN = 9 };

static double fold(int which, const double *x, int64_t count, int64_t stride) {
    double sum = 0, product = 1, zeros = 0;
    int64_t most = 0, least = 0;
    EACH_INDEX(e, count) {
        double value = x[e * stride];
        sum += value, product *= value, zeros += value == 0;
        if (!(value <= x[most * stride]) && !isnan(x[most * stride])) most = e;
        if (!(value >= x[least * stride]) && !isnan(x[least * stride])) least = e;
    }
    double results[] = {sum,           product, x[most * stride], x[least * stride],
                        zeros < count, !zeros,  sum / count,      most,
                        least};
    return results[which % FIRST_SCAN];
}

static void check_folds(struct array *in, int64_t rows, int64_t columns) {
    tsr_tile_kernel *k = tsr_tile_create("folds");
    val x = INPUT("x", in->dtype, "M, N"), y = OUTPUT("y", TSR_F64, "?, 3, ?"),
        tile = WHOLE(x, rows, columns);
    EACH_INDEX(f, (int)COUNT_OF(folds))
        EACH_INDEX(axis, f < FIRST_SCAN ? 3 : 2)
            DO("store", y, INT(f), INT(axis), INT(0),
               FLAT(OP(folds[f], OF(tile), .axes = {axis < 2, {axis}})));
    struct array *out = ZEROS(TSR_F64, COUNT_OF(folds), 3, in->count);
    LAUNCH(task_of(k), NO_ARGS, in, out);
    EACH_INDEX(f, (int)COUNT_OF(folds))
        EACH_INDEX(r, rows)
            EACH_INDEX(c, columns) {
                const double *got = out->at + f * 3 * in->count;
                bool scans = f >= FIRST_SCAN;
                NEAR(got[scans ? r * columns + c : c],
                     fold(f, in->at + c, scans ? r + 1 : rows, columns), 1e-6);
                NEAR(got[in->count + (scans ? r * columns + c : r)],
                     fold(f, in->at + r * columns, scans ? c + 1 : columns, 1), 1e-6);
                if (!scans && !r && !c)
                    NEAR(got[2 * in->count], fold(f, in->at, in->count, 1), 1e-6);
            }
}

static void reductions_and_scans(void **state) {
    (void)state;
    struct array *reals = RANDOM(TSR_F32, -1, 1, 5, 301);
    EACH_INDEX(e, reals->count)
        reals->at[e] = e == 777 ? NAN : rint(reals->at[e] * 4) / 4;
    array_write(reals);
    check_folds(reals, 5, 301);
    check_folds(RANDOM(TSR_I8, -2, 1, 3, 19), 3, 19);
}

static void masks_are_stored_and_reduced(void **state) {
    (void)state;
    tsr_tile_kernel *k = tsr_tile_create("masks");
    val x = INPUT("x", TSR_BOOL, "?, ?"), y = OUTPUT("y", TSR_BOOL, "?"), tile = WHOLE(x, 40, 3);
    val some = OP("max", OF(DO("bitwise_invert", tile)), .axes = TSR_POINT(1));
    OP("store", OF(y, INT(0), some), .combine = TSR_SUM);
    struct array *in = RANDOM(TSR_BOOL, 0.3, 1, 37, 3), *out = RANDOM(TSR_BOOL, 0, 0.6, 37);
    double old[37];
    memcpy(old, out->at, sizeof old);
    LAUNCH(task_of(k), NO_ARGS, in, out);
    EACH_INDEX(r, 37)
        SAME(out->at[r], old[r] || fold(0, in->at + 3 * r, 3, 1) < 3);
}

static void narrow_sums_are_made_in_f32(void **state) {
    (void)state;
    tsr_tile_kernel *k = tsr_tile_create("many_ones");
    DO("store", OUTPUT("y", TSR_BF16, ""), DO("sum", FULL(1, TSR_BF16, 4096, 8)));
    struct array *out = ZEROS(TSR_BF16, 1);
    LAUNCH(task_of(k), NO_ARGS, out);
    SAME(out->at[0], 32768);
}

/* ---- Control ---- */

static void loops_carry_values_and_branches_join_them(void **state) {
    (void)state;
    tsr_tile_kernel *k = tsr_tile_create("control");
    val y = OUTPUT("y", TSR_F64, "3, 3"), start = tsr_tile_scalar(k, "start", TSR_I32);
    val stop = tsr_tile_scalar(k, "stop", TSR_I32), step = tsr_tile_scalar(k, "step", TSR_I32);
    DO("for", start, stop, step, REAL(1));
    tsr_tile_cancel(k);
    val loop = DO("for", start, stop, step, OP("arange", .shape = TSR_SHAPE(3), .dtype = TSR_F64),
                  FULL(1, TSR_F64, 3), INT(0));
    val i = ARGUMENT(loop, 0), a = ARGUMENT(loop, 1), b = ARGUMENT(loop, 2);
    val branch = DO("if", DO("remainder", i, INT(2)));
    DO("yield", i);
    DO("yield", DO("add", a, b));
    DO("yield", b, DO("add", a, RESULT(branch, 0)), DO("add", ARGUMENT(loop, 3), INT(1)));
    EACH_INDEX(r, 3)
        OP("store", OF(y, INT(r), INT(0), RESULT(loop, r)), .shape = TSR_SHAPE(3));
    tsr_task *task = task_of(k);
    const int64_t ranges[][3] = {{0, 7, 1}, {9, -4, -3}, {5, 5, 1}, {3, 0, 2}, {0, 9, 0}};
    EACH_INDEX(n, 5) {
        const int64_t *range = ranges[n];
        struct array *out = ZEROS(TSR_F64, 3, 3);
        LAUNCH(task, TSR_TILE_ARGS({range[0]}, {range[1]}, {range[2]}), out);
        EACH_INDEX(c, 3) {
            double first = c, second = 1;
            int trips = 0;
            for (int64_t at = range[0]; (range[1] - at) * range[2] > 0; at += range[2], trips++) {
                double next = first + (at % 2 ? at : first + second);
                first = second, second = next;
            }
            SAME(out->at[c], first);
            SAME(out->at[3 + c], second);
            SAME(out->at[6 + c], trips);
        }
    }
}

static void grids_follow_each_other(void **state) {
    (void)state;
    tsr_tile_kernel *k = tsr_tile_create("normalise");
    val x = OUTPUT("x", TSR_F64, "N"), top = OUTPUT("top", TSR_F64, ""), n = EXTENT(x, 0);
    val i = ARGUMENT(OP("grid", OF(n), .steps = TSR_SHAPE(8)), 0);
    OP("store", OF(top, DO("max", OP("load", OF(x, i), .shape = TSR_SHAPE(8)))),
       .combine = TSR_MAX);
    OP("yield");
    i = ARGUMENT(DO("grid", n), 0);
    val ratio = DO("divide", DO("load", x, i), top);
    for (int chain = 0; chain < 200; chain++)
        ratio = DO("negative", OP("reshape", OF(ratio), .shape = {1 + chain / 150, {1, 1}}));
    DO("store", x, i, FLAT(ratio));
    OP("yield");
    struct array *a = RANDOM(TSR_F64, 0, 1, 37), *most = ZEROS(TSR_F64, 1);
    double old[37];
    memcpy(old, a->at, sizeof old);
    LAUNCH(task_of(k), NO_ARGS, a, most);
    EACH_INDEX(e, 37)
        SAME(a->at[e], old[e] / fold(2, old, 37, 1));
}

/* ---- Products, and whole kernels ---- */

static void check_product(tsr_task *task, tsr_dtype in, tsr_dtype out, int64_t m, int64_t n,
                          int64_t depth) {
    struct array *a = RANDOM(in, -9, 9, m, depth), *b = RANDOM(in, -9, 9, depth, n),
                 *c = RANDOM(out, 1, 1, m, n);
    LAUNCH(task, NO_ARGS, a, b, c);
    EACH_INDEX(i, m)
        EACH_INDEX(j, n) {
            double wanted = 1;
            EACH_INDEX(e, depth)
                wanted += a->at[i * depth + e] * b->at[e * n + j];
            NEAR(c->at[i * n + j], wanted, out == TSR_F32 ? 2e-3 : 1e-10);
        }
}

static void products(void **state) {
    (void)state;
    tsr_task *gemm = task_of(sample_gemm(TSR_F16, 64, 128, 32));
    const int64_t shapes[][3] = {{131, 257, 67}, {1, 1, 1}, {0, 5, 3}, {5, 3, 0}};
    EACH_INDEX(s, 4)
        check_product(gemm, TSR_F16, TSR_F32, shapes[s][0], shapes[s][1], shapes[s][2]);

    const tsr_dtype types[][2] = {{TSR_F64, TSR_F64}, {TSR_I8, TSR_I32}, {TSR_F32, TSR_F32}};
    EACH_INDEX(t, 3) {
        int64_t m = t == 2 ? 1 : 13;
        tsr_tile_kernel *k = tsr_tile_create("product");
        val a = INPUT("a", types[t][0], "?, ?"), b = INPUT("b", types[t][0], "?, ?"),
            c = OUTPUT("c", types[t][1], "?, ?");
        DO("store", c, INT(0), INT(0), DO("mma", WHOLE(a, m, 7), WHOLE(b, 7, 91), WHOLE(c, m, 91)));
        check_product(task_of(k), types[t][0], types[t][1], m, 91, 7);
    }
}

static void check_softmax(tsr_task *task, int64_t m, int64_t n) {
    struct array *x = RANDOM(TSR_F32, -20, 20, m, n), *y = ZEROS(TSR_F32, m, n);
    LAUNCH(task, TSR_TILE_ARGS({.real = 0.5}), x, y);
    EACH_INDEX(i, m) {
        double total = 0;
        EACH_INDEX(j, n)
            total += exp(0.5 * x->at[i * n + j]);
        EACH_INDEX(j, n)
            NEAR(y->at[i * n + j] * total / exp(0.5 * x->at[i * n + j]), 1, 2e-5);
    }
}

static void softmax(void **state) {
    (void)state;
    check_softmax(task_of(sample_softmax(4, 512)), 37, 1300);
    check_softmax(task_of(sample_softmax(4, 131072)), 5, 131072);
}

static void attention_with_a_window_and_a_cap(void **state) {
    (void)state;
    enum { HEADS = 2, LENGTH = 151, HEAD = 64, WINDOW = 70, CAP = 2 };
    struct array *q = RANDOM(TSR_F16, -2, 2, HEADS, LENGTH, HEAD),
                 *keys = RANDOM(TSR_F16, -2, 2, HEADS, LENGTH, HEAD);
    struct array *v = RANDOM(TSR_F16, -1, 1, HEADS, LENGTH, HEAD),
                 *o = ZEROS(TSR_F16, HEADS, LENGTH, HEAD);
    LAUNCH(task_of(sample_attention(TSR_F16, HEAD)), TSR_TILE_ARGS({WINDOW}, {.real = CAP}), q,
           keys, v, o);
    EACH_INDEX(row, HEADS * LENGTH) {
        double total = 0, sums[HEAD] = {0};
        EACH_INDEX(age, min64(WINDOW, row % LENGTH + 1)) {
            double score = 0;
            EACH_INDEX(d, HEAD)
                score += q->at[row * HEAD + d] * keys->at[(row - age) * HEAD + d];
            double weight = exp(CAP * tanh(score / sqrt(HEAD) / CAP));
            total += weight;
            EACH_INDEX(d, HEAD)
                sums[d] += weight * v->at[(row - age) * HEAD + d];
        }
        EACH_INDEX(d, HEAD)
            NEAR(o->at[row * HEAD + d], sums[d] / total, 1e-3);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_outside_is_masked),
        cmocka_unit_test(a_load_keeps_the_values_that_it_saw),
        cmocka_unit_test(gathers_and_scatters),
        cmocka_unit_test(shared_buffers_start_as_zeros_in_each_block),
        cmocka_unit_test(tensors_of_eight_dimensions_and_of_none),
        cmocka_unit_test(views_compose),
        cmocka_unit_test(reductions_and_scans),
        cmocka_unit_test(masks_are_stored_and_reduced),
        cmocka_unit_test(narrow_sums_are_made_in_f32),
        cmocka_unit_test(loops_carry_values_and_branches_join_them),
        cmocka_unit_test(grids_follow_each_other),
        cmocka_unit_test(products),
        cmocka_unit_test(softmax),
        cmocka_unit_test(attention_with_a_window_and_a_cap),
    };
    return cmocka_run_group_tests(tests, runtime_start, runtime_end);
}
