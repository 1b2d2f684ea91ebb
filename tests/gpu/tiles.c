/* The device header on a GPU, through the kernels of tiles.cu. */
#include "tests/gpu/trial.h"

extern const tsr_include tile_sources[];

static tsr_region *matrix(int64_t rows, int64_t columns, const float *values) {
    tsr_region *region = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(rows, columns));
    if (values) tsr_region_write(region, values, rows * columns * sizeof *values);
    return region;
}

static void tiles_load_and_store_in_every_order(void **state) {
    enum { ROWS = 45, COLUMNS = 70 };
    static float values[ROWS * COLUMNS], got[ROWS * COLUMNS];
    for (int e = 0; e < ROWS * COLUMNS; e++)
        values[e] = 1 + e;
    for (unsigned order = TSR_ROW_MAJOR; order <= TSR_SWIZZLED; order *= 2) {
        unsigned other = order == TSR_SWIZZLED ? TSR_ROW_MAJOR : 2 * order;
        tsr_task *task = tsr_task_create(
            rt, .name = "negate",
            .variants = TSR_VARIANTS(
                {.code = TSR_CODE(.source = tile_sources->text, .grid = TSR_SHAPE(2, 3)),
                 .layouts = TSR_LAYOUTS({0, .orders = order}, {1, .orders = other})}));
        tsr_region *all[] = {matrix(ROWS, COLUMNS, values), matrix(ROWS, COLUMNS, NULL)};
        for (int i = 0; i < 2; i++)
            all[i] = tsr_subregion(all[i], TSR_POINT(3, 0), TSR_POINT(ROWS, COLUMNS));
        tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ(all[0]), TSR_WRITE(all[1])));
        assert_int_equal(tsr_region_read(all[1], got, (ROWS - 3) * COLUMNS * sizeof *got), TSR_OK);
        for (int e = 3 * COLUMNS; e < ROWS * COLUMNS; e++)
            assert_true(got[e - 3 * COLUMNS] == -values[e]);
    }
}

static void warps_reduce(void **state) {
    float values[8][32];
    float got[8][3];
    for (int i = 0; i < 8; i++)
        for (int j = 0; j < 32; j++)
            values[i][j] = (j * 5 + i) % 32 - i;
    tsr_region *results = matrix(8, 3, NULL);
    tsr_task *task =
        tsr_task_create(rt, .name = "summarise",
                        .variants = TSR_VARIANTS({.code = TSR_CODE(.source = tile_sources->text)}));
    tsr_launch(rt, .task = task,
               .access = TSR_ACCESS(TSR_READ(matrix(8, 32, *values)), TSR_WRITE(results)));
    assert_int_equal(tsr_region_read(results, got, sizeof got), TSR_OK);
    for (int i = 0; i < 8; i++)
        assert_true(got[i][0] == 496 - 32 * i && got[i][1] == -i && got[i][2] == 31 - i);
}

static int arch;

static tsr_status note_arch(tsr_call *call) {
    arch = tsr_call_gpu(call)->arch;
    return TSR_OK;
}

static void wgmma_takes_tiles_that_threads_loaded(void **state) {
    tsr_launch(rt, .task = tsr_task_create(rt, .name = "note_arch", .cuda = note_arch));
    assert_int_equal(tsr_wait(rt), TSR_OK);
    if (arch != 90) skip();
    tsr_task *task =
        tsr_task_create(rt, .name = "multiply",
                        .variants = TSR_VARIANTS(
                            {.code = TSR_CODE(.source = tile_sources->text, .grid = TSR_SHAPE(1),
                                              .block = TSR_SHAPE(128))}));
    check_product(task, plain_kind(TSR_F16, TSR_PRIVILEGE_WRITE), (struct shape){61, 63, 125},
                  (struct shape){0});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tiles_load_and_store_in_every_order),
        cmocka_unit_test(warps_reduce),
        cmocka_unit_test(wgmma_takes_tiles_that_threads_loaded),
    };
    rt = tsr_init();
    int status = tsr_has_gpu(rt) ? cmocka_run_group_tests(tests, NULL, NULL) != 0
                                 : status_without("there is no GPU");
    return tsr_finalize(rt) ? 1 : status;
}
