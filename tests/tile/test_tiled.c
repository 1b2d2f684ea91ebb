/* Products that tiled_build makes with prologues and epilogues of the test's own, against plain C.
 *
 * Usage: test-tile-tiled [SCHEDULE]   by default the last, which is the quickest to compile */
#include "kernels/tiled.h"
#include "tests/tile/arrays.h"

#include <math.h>

/* On Hopper these share loads, have two teams, split K, and use mma.sync. */
static const struct schedule schedules[] = {{PATH_WGMMA, 128, 256, 64, 4, 8, 1, 128, 0, 1, 2, 1},
                                            {PATH_WGMMA, 128, 128, 64, 5, 4, 1, 128, 0, 2, 1, 1},
                                            {PATH_WGMMA, 64, 128, 64, 4, 4, 1, 128, 0, 1, 1, 2},
                                            {PATH_MMA, 32, 64, 32, 3, 2, 2, 128, 0, 1, 1, 1}};
static const struct schedule *schedule = &schedules[COUNT_OF(schedules) - 1];

enum kind { RESIDUAL, TWO_STORES, ROW_SUMS, COLUMN_SUMS, PROLOGUE };

struct fusion {
    enum kind kind;
    val a, b, c, other, scales;
};

static val operand(void *context, const struct tiled_block *block, int which) {
    const struct fusion *f = context;
    tsr_tile_kernel *k = block->kernel;
    val tile = tiled_load(block, which, which ? f->b : f->a, which);
    return f->kind == PROLOGUE && !which ? DO("abs", tile) : tile;
}

static void epilogue(void *context, const struct tiled_block *block, val x) {
    const struct fusion *f = context;
    tsr_tile_kernel *k = block->kernel;
    if (f->kind == RESIDUAL) {
        val scales = OP("load", OF(f->scales, block->row), .shape = TSR_SHAPE(schedule->tile_m));
        x = DO("multiply", x, OP("reshape", OF(scales), .shape = TSR_SHAPE(-1, 1)));
        x = DO("tanh", DO("add", x, tiled_load(block, TILED_C, f->other, false)));
    }
    if (f->kind == TWO_STORES) tiled_store(block, f->other, DO("negative", x), 0);
    if (f->kind == ROW_SUMS || f->kind == COLUMN_SUMS)
        x = DO("add", x,
               OP("sum", OF(x), .axes = TSR_POINT(f->kind == ROW_SUMS), .keepdims = true));
    tiled_store(block, f->c, x, 0);
}

static tsr_task *fused_task(enum kind kind) {
    tsr_tile_kernel *k = tsr_tile_create("fused");
    struct fusion f = {.kind = kind, .a = INPUT("A", TSR_F16, "H, M, K")};
    f.b = INPUT("B", TSR_F16, "N, K");
    f.c = OUTPUT("C", TSR_F16, "H, M, N");
    f.other = OUTPUT("other", TSR_F32, "H, M, N");
    f.scales = INPUT("scales", TSR_F32, "M");
    tiled_build(k, schedule,
                &(struct tiled_product){EXTENT(f.c, 1),
                                        EXTENT(f.c, 2),
                                        EXTENT(f.a, 2),
                                        1,
                                        {EXTENT(f.c, 0)},
                                        operand,
                                        epilogue,
                                        .context = &f});
    return task_of(k);
}

/* The sum of the products in one element's row or column of its tile. */
static double tile_sum(const double *sums, int64_t at, int64_t extent, int64_t step,
                       int64_t stride) {
    double total = 0;
    for (int64_t e = at / step * step; e < min64(extent, (at / step + 1) * step); e++)
        total += sums[(e - at) * stride];
    return total;
}

static void check(enum kind kind, int64_t m, int64_t n, int64_t depth) {
    enum { HEADS = 2 };
    struct array *a = RANDOM(TSR_F16, -1, 1, HEADS, m, depth),
                 *b = RANDOM(TSR_F16, -1, 1, n, depth);
    struct array *c = ZEROS(TSR_F16, HEADS, m, n), *other = RANDOM(TSR_F32, -1, 1, HEADS, m, n);
    struct array *scales = RANDOM(TSR_F32, -0.5, 0.5, m);
    LAUNCH(fused_task(kind), NO_ARGS, a, b, c, other, scales);
    double *sums = NEW_ARRAY(double, (size_t)c->count);
    for (int64_t e = 0; e < c->count; e++)
        for (int64_t l = 0; l < depth; l++) {
            double left = a->at[e / n * depth + l];
            sums[e] += (kind == PROLOGUE ? fabs(left) : left) * b->at[e % n * depth + l];
        }
    for (int64_t e = 0; e < c->count; e++) {
        double wanted = sums[e];
        if (kind == RESIDUAL) wanted = tanh(wanted * scales->at[e / n % m] + other->at[e]);
        if (kind == TWO_STORES) NEAR(other->at[e], -wanted, 1e-3);
        if (kind == ROW_SUMS) wanted += tile_sum(sums + e, e % n, n, schedule->tile_n, 1);
        if (kind == COLUMN_SUMS) wanted += tile_sum(sums + e, e / n % m, m, schedule->tile_m, n);
        NEAR(c->at[e], wanted, 2e-3 + fabs(wanted) / 1024);
    }
    free(sums);
}

/* On a GPU, each thread block has several blocks. */
static void an_epilogue_may_load_tiles(void **state) {
    (void)state;
    check(RESIDUAL, 300, tsr_has_gpu(rt) ? 6003 : 131, 72);
}

static void an_epilogue_may_store_twice(void **state) {
    (void)state;
    check(TWO_STORES, 37, 520, 333);
}

static void an_epilogue_may_reduce(void **state) {
    (void)state;
    check(ROW_SUMS, 140, 300, 200);
    check(COLUMN_SUMS, 37, 300, 200);
}

static void a_prologue_may_change_an_operand(void **state) {
    (void)state;
    check(PROLOGUE, 140, 77, 130);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_epilogue_may_load_tiles),
        cmocka_unit_test(an_epilogue_may_store_twice),
        cmocka_unit_test(an_epilogue_may_reduce),
        cmocka_unit_test(a_prologue_may_change_an_operand),
    };
    if (argc > 1) schedule = &schedules[strtoul(argv[1], NULL, 10) % COUNT_OF(schedules)];
    return cmocka_run_group_tests(tests, runtime_start, runtime_end);
}
