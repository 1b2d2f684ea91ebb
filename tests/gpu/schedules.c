/* Every built-in schedule of the GEMM on a GPU, whether or not anything would choose it.
 *
 * Usage: test-schedules             all, each in its own process, since compiling takes longest
 *        test-schedules PATH INDEX  one, by numbers
 *        test-schedules PATH INDEX TESTS   only those that match, as "small*" for compute-sanitizer
 */
#include <stdio.h>

#include "kernels/schedule.h"
#include "runtime/context/context.h"
#include "tests/gpu/trial.h"

static const struct schedule *schedule;
static tsr_task *task;
static bool refused;
static int strips;

static tsr_status run(tsr_call *call) {
    struct product product;
    struct error failure;
    if (product_read(call, &product, &failure)) return tsr_call_fail(call, "%s", failure.text);
    strips += schedule_strip(schedule, &product, tsr_call_gpu(call)).schedule != NULL;
    return schedule_launch(schedule, &product, call);
}

static void small_shapes(void **state) {
    static const struct shape shapes[] = {{1, 1, 1},      {130, 77, 911}, {128, 256, 64},
                                          {257, 515, 65}, {3, 8, 256},    {300, 5, 200},
                                          {24, 40, 520}};
    for (int i = 0; i < FUSED_KINDS; i++) {
        for (size_t s = 0; s < COUNT_OF(shapes); s++)
            check_product(task, fused_kinds[i], shapes[s], (struct shape){0});
        check_product(task, fused_kinds[i], (struct shape){72, 131, 33}, (struct shape){8, 8, 8});
        check_product(task, fused_kinds[i], (struct shape){40, 3, 17}, (struct shape){1, 3, 1});
        struct shape random = {1 + random_below(400), 1 + random_below(400), 1 + random_below(400)};
        check_product(task, fused_kinds[i], random, (struct shape){0});
    }
}

/* Each block of WGMMA has several tiles, with fewer steps than stages and with more. */
static void large_shapes(void **state) {
    for (int i = 0; i < 4; i++)
        check_product(task, fused_kinds[i % 2], (struct shape){3300, 2777, i < 2 ? 330 : 100},
                      (struct shape){0});
}

/* The widest tiles would need a second round for the last few columns. */
static void a_strip_has_the_last_columns(void **state) {
    if (schedule->tile_n < 256) skip();
    int before = strips;
    for (int i = 0; i < 5; i += 1 + (i == 1))
        check_product(task, fused_kinds[i], (struct shape){1000, 4099 + 60 * i, 500},
                      (struct shape){0});
    assert_int_equal(strips - before, 4);
}

/* X is spread over the columns of Y, and gathered again one column further on, which is exact. */
enum { ROWS = 1000, NARROW = 504, WIDE = 4336, TRIPS = 300, CHAINS = 2 };

static tsr_region *matrix(int64_t rows, int64_t columns, const uint16_t *elements) {
    tsr_region *region =
        tsr_region_create(rt, .dtype = TSR_BF16, .shape = TSR_SHAPE(rows, columns));
    if (elements) tsr_region_write(region, elements, rows * columns * sizeof *elements);
    return region;
}

static tsr_region *column_mover(bool gathers) {
    uint16_t *elements = NEW_ARRAY(uint16_t, (size_t)NARROW * WIDE);
    for (int i = 0; i < NARROW; i++) {
        int far = i * (WIDE - 1) / (NARROW - 1);
        elements[gathers ? far * NARROW + (i + 1) % NARROW : i * WIDE + far] =
            tsr_bf16_from_float(1);
    }
    tsr_region *region = gathers ? matrix(WIDE, NARROW, elements) : matrix(NARROW, WIDE, elements);
    free(elements);
    return region;
}

static void multiply(tsr_region *a, tsr_region *b, tsr_region *c) {
    tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ(a), TSR_READ(b), TSR_WRITE(c)));
}

/* Kernels start before those ahead of them have ended, in a stream and in a graph, while another
 * chain takes multiprocessors from them. */
static void chains_of_products_keep_their_order(void **state) {
    static uint16_t first[ROWS][NARROW];
    static uint16_t last[ROWS][NARROW];
    for (int e = 0; e < ROWS * NARROW; e++)
        first[e / NARROW][e % NARROW] = tsr_bf16_from_float((float)(1 + random_below(256)));
    tsr_region *spread = column_mover(false);
    tsr_region *gather = column_mover(true);
    tsr_region *x[CHAINS];
    tsr_region *y[CHAINS];
    for (int c = 0; c < CHAINS; c++) {
        x[c] = matrix(ROWS, NARROW, *first);
        y[c] = matrix(ROWS, WIDE, NULL);
    }
    int before = strips;
    for (int turn = 0; turn < TRIPS * CHAINS; turn++) {
        multiply(x[turn % CHAINS], spread, y[turn % CHAINS]);
        multiply(y[turn % CHAINS], gather, x[turn % CHAINS]);
    }
    for (int c = 0; c < CHAINS; c++) {
        assert_int_equal(tsr_region_read(x[c], last, sizeof last), TSR_OK);
        for (int e = 0; e < ROWS * NARROW; e++)
            assert_int_equal(last[e / NARROW][(e + TRIPS) % NARROW], first[e / NARROW][e % NARROW]);
    }
    assert_true(schedule->tile_n < 256 || strips > before);
    assert_true(rt->counters.graph_hits > 0);
}

static tsr_status inspect(tsr_call *call) {
    const tsr_gpu_info *info = tsr_call_gpu(call);
    struct product product = {.input = TSR_BF16, .output = TSR_F32};
    refused = schedule_why_invalid(schedule, &product, info->arch) ||
              schedule_resources(schedule, &product).shared > info->shared;
    return TSR_OK;
}

static int run_one(void) {
    tsr_launch(rt, .task = tsr_task_create(rt, .name = "inspect", .cuda = inspect));
    if (tsr_wait(rt)) return 1;
    if (refused) return EXIT_SKIP;

    task = tsr_task_create(
        rt, .name = "gemm",
        .variants = TSR_VARIANTS({.cuda = run,
                                  .code = &ptx_variant_code,
                                  .overwrites = true,
                                  .layouts = TSR_LAYOUTS({0, .alignment = 16}, {1, .alignment = 16},
                                                         {2, .alignment = 16})}));
    const struct CMUnitTest tests[] = {cmocka_unit_test(small_shapes),
                                       cmocka_unit_test(large_shapes),
                                       cmocka_unit_test(a_strip_has_the_last_columns),
                                       cmocka_unit_test(chains_of_products_keep_their_order)};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}

static int run_all(const char *program) {
    struct running *jobs[PATHS][MOST_SCHEDULES] = {0};
    for (enum path path = 0; path < PATHS; path++)
        for (int i = 0; i < schedule_count(path); i++)
            jobs[path][i] = START(
                ARGS(program, (char[]){'0' + path, 0}, (char[]){'0' + i / 10, '0' + i % 10, 0}),
                .deadline_s = 500);
    int failed = 0;
    for (enum path path = 0; path < PATHS; path++)
        for (int i = 0; i < schedule_count(path); i++) {
            struct outcome run = command_finish(jobs[path][i]);
            bool skipped = run.status == EXIT_SKIP;
            printf("%s %d: %s\n%s", path_names[path], i,
                   skipped      ? "skipped, as this GPU cannot run it"
                   : run.status ? "FAILED"
                                : "passed",
                   run.status ? run.err : "");
            failed += run.status && !skipped;
            outcome_free(&run);
        }
    return failed != 0;
}

int main(int argc, char **argv) {
    rt = tsr_init();
    int status;
    if (!tsr_has_gpu(rt)) {
        status = status_without("there is no GPU");
    } else if (argc >= 3) {
        if (argc > 3) cmocka_set_test_filter(argv[3]);
        schedule = schedule_at(*argv[1] - '0', (int)strtol(argv[2], NULL, 10));
        status = run_one();
    } else {
        status = run_all(argv[0]);
    }
    return tsr_finalize(rt) ? 1 : status;
}
