/* The checks that need no setting: writes to read-only data, and attached buffers that overlap. */
#include "tests/programs/job.h"
#include "tests/support/setup.h"

#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>

enum { ROWS = 300, COLUMNS = 200 };

static tsr_runtime *rt;

static int start(void **state) {
    settings_reset();
    setenv("TSR_WORKERS", "3", 1);
    rt = tsr_init(.on_error = ignore_error);
    return !rt;
}

static int stop(void **state) {
    tsr_finalize(rt);
    return 0;
}

static tsr_region *matrix(const char *name, int64_t rows, int64_t columns) {
    return tsr_region_create(rt, .name = name, .dtype = TSR_F64, .shape = TSR_SHAPE(rows, columns));
}

static void expect_error(const char *message) {
    assert_int_not_equal(tsr_wait(rt), TSR_OK);
    assert_contains(tsr_error_message(rt), "test_defaults.c:");
    assert_contains(tsr_error_message(rt), message);
}

/* ---- Tasks ---- */

/* Adds 1 to a box of the first access. */
struct rectangle {
    int64_t row, column, rows, columns;
};

static tsr_status paint(tsr_call *call) {
    const struct rectangle *it = tsr_call_args(call);
    tsr_view view = tsr_call_view(call, 0);
    for (int64_t i = it->row; i < it->row + it->rows; i++)
        for (int64_t j = it->column; j < it->column + it->columns; j++)
            TSR_ELEMENT(double, view, i, j) += 1;
    return TSR_OK;
}

static tsr_task *painter(unsigned order) {
    tsr_variant variant = {.cpu = paint, .layouts = TSR_LAYOUTS({.access = 0, .orders = order})};
    return tsr_task_create(rt, .name = "paint", .variants = TSR_VARIANTS(variant));
}

static void any_element_of_a_small_piece(void **state) {
    for (unsigned order = TSR_ROW_MAJOR; order <= TSR_MORTON; order *= 2) {
        struct rectangle rectangle = {9, 13, 1, 1};
        tsr_launch(rt, .task = painter(order), .args = TSR_VALUE(rectangle),
                   .access = TSR_ACCESS(TSR_READ(matrix("in", 16, 16))));
        expect_error("task \"paint\" failed at point (0) on rank 0: element (9, 13) of region "
                     "\"in\" changed while it ran, but access 0 may only read it");
        stop(state);
        assert_int_equal(start(state), 0);
    }
}

static void a_few_rows_of_a_large_piece(void **state) {
    struct rectangle rectangle = {ROWS / 2, 0, 3, COLUMNS};
    tsr_launch(rt, .task = painter(TSR_ROW_MAJOR), .args = TSR_VALUE(rectangle),
               .access = TSR_ACCESS(TSR_READ(matrix("in", ROWS, COLUMNS))));
    expect_error("element (15");
}

static void a_wrong_launch_from_the_line_of_right_ones(void **state) {
    struct rectangle rectangle = {0, 0, 1, 1};
    tsr_region *x = matrix("x", 2, 2);
    tsr_region *y = matrix("y", 2, 2);
    tsr_task *task = tsr_task_create(rt, .name = "paint", .cpu = paint);
    for (int iteration = 0; iteration <= 1000; iteration++) {
        tsr_access first = iteration < 1000 ? TSR_READ_WRITE(x) : TSR_READ(x);
        tsr_launch(rt, .task = task, .args = TSR_VALUE(rectangle),
                   .access = TSR_ACCESS(first, TSR_READ(y)));
    }
    expect_error("access 0 may only read it");
}

static void a_wrong_launch_after_many_right_ones(void **state) {
    struct rectangle rectangle = {0, 0, 1, 1};
    tsr_region *x = matrix("x", 2, 2);
    tsr_task *task = tsr_task_create(rt, .name = "paint", .cpu = paint);
    for (int iteration = 0; iteration < 1000; iteration++)
        tsr_launch(rt, .task = task, .args = TSR_VALUE(rectangle),
                   .access = TSR_ACCESS(TSR_READ_WRITE(x)));
    assert_int_equal(tsr_wait(rt), TSR_OK);
    tsr_launch(rt, .task = task, .args = TSR_VALUE(rectangle), .access = TSR_ACCESS(TSR_READ(x)));
    expect_error("element (0, 0) of region \"x\" changed");
}

static void a_sparse_piece(void **state) {
    int32_t values[4 * 4] = {[5] = 1, [14] = 1};
    tsr_region *colours = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(4, 4));
    tsr_region_write(colours, values, sizeof values);
    tsr_partition *pieces = tsr_partition_by_colour(matrix("in", 4, 4), colours, 2);
    struct rectangle rectangle = {3, 2, 1, 1};
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = paint), .args = TSR_VALUE(rectangle),
               .access = TSR_ACCESS(TSR_READ(tsr_piece(pieces, TSR_POINT(1)))));
    expect_error("element (3, 2) of region \"in\" changed");
}

static tsr_status add_to_own(tsr_call *call) {
    tsr_view own = tsr_call_view(call, 0);
    for (int64_t i = own.lo[0]; i < own.hi[0]; i++)
        for (int64_t j = own.lo[1]; j < own.hi[1]; j++)
            TSR_AT(double, own, i, j) += 1;
    return TSR_OK;
}

/* Points share one piece, read what they also write, and write between each other's rows. */
static void right_tasks_raise_no_alarm(void **state) {
    tsr_region *x = matrix("x", 24, 24);
    tsr_region *left = tsr_subregion(x, TSR_POINT(0, 0), TSR_POINT(24, 3));
    tsr_region *right = tsr_subregion(x, TSR_POINT(0, 3), TSR_POINT(24, 24));
    tsr_partition *columns = tsr_partition_create(right, .blocks = TSR_SHAPE(1, 7));
    tsr_task *task = tsr_task_create(rt, .cpu = add_to_own);
    tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(x), TSR_READ(left)));
    for (int iteration = 0; iteration < 4; iteration++)
        tsr_index_launch(
            rt, .task = task,
            .access = TSR_ACCESS(TSR_READ_WRITE(columns), TSR_READ(columns), TSR_READ(left)));
    assert_int_equal(tsr_wait(rt), TSR_OK);
}

/* ---- Leases ---- */

static tsr_lease *written_read_lease(void) {
    tsr_partition *halves = tsr_partition_create(matrix("x", 8, 8), .blocks = TSR_SHAPE(2, 1));
    tsr_lease *lease = tsr_acquire(rt, TSR_READ_WRITE(halves));
    tsr_view view = tsr_lease_view(lease, 1);
    TSR_AT(double, view, 5, 3) = 1;
    tsr_release(lease);
    assert_int_equal(tsr_release(tsr_acquire(rt, TSR_READ(halves))), TSR_OK);
    lease = tsr_acquire(rt, TSR_READ(halves));
    view = tsr_lease_view(lease, 1);
    TSR_AT(double, view, 5, 3) = 2;
    return lease;
}

static void a_write_through_a_lease(void **state) {
    assert_int_not_equal(tsr_release(written_read_lease()), TSR_OK);
    expect_error("rank 0 acquired region \"x\" with TSR_READ, but changed its element (5, 3)");
}

static void a_lease_that_is_never_released(void **state) {
    written_read_lease();
    assert_int_not_equal(tsr_finalize(rt), TSR_OK);
    rt = NULL;
}

/* ---- Attached buffers ---- */

struct buffer {
    int start, rows, columns, pitch;
};

static tsr_attachment *attach(const char *name, double *memory, struct buffer it) {
    return tsr_attach(matrix(name, it.rows, it.columns),
                      .buffers = TSR_BUFFERS({0, memory + it.start, it.pitch}));
}

static struct buffer random_buffer(unsigned *seed) {
    struct buffer it = {rand_r(seed) % 16, 1 + rand_r(seed) % 9, 1 + rand_r(seed) % 3, 0};
    it.pitch = it.columns + rand_r(seed) % 8;
    return it;
}

static void buffers_are_refused_just_if_they_share_an_element(void **state) {
    enum { SIZE = 128, TRIALS = 2000 };
    static double memory[SIZE];
    unsigned seed = 1;
    int refused = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        struct buffer both[] = {random_buffer(&seed), random_buffer(&seed)};
        int users[SIZE] = {0};
        bool overlap = false;
        for (const struct buffer *it = both; it < both + 2; it++)
            for (int at = 0; at < it->rows * it->columns; at++)
                overlap |= users[it->start + at / it->columns * it->pitch + at % it->columns]++;

        tsr_attachment *first = attach("first", memory, both[0]);
        assert_non_null(first);
        tsr_attachment *second = attach("second", memory, both[1]);
        assert_int_equal(second == NULL, overlap);
        if (overlap)
            expect_error("overlaps that for piece 0 of region \"first\", which was attached at");
        refused += overlap;
        tsr_error_clear(rt);
        if (second) tsr_detach(second);
        assert_int_equal(tsr_detach(first), TSR_OK);
    }
    assert_in_range(refused, TRIALS / 4, TRIALS * 3 / 4);
}

/* Only rank 1's buffers overlap. Then it gives the columns of one array, which do not. */
static int overlap_on_one_rank(void) {
    double memory[2][4];
    rt = tsr_init(.on_error = ignore_error);
    tsr_partition *columns = tsr_partition_create(matrix("x", 2, 4), .blocks = TSR_SHAPE(1, 2));
    tsr_list none = {0};
    tsr_list wrong = TSR_BUFFERS({0, &memory[0][0], 4}, {1, &memory[0][1], 4});
    tsr_list right = TSR_BUFFERS({0, &memory[0][0], 4}, {1, &memory[0][2], 4});
    REQUIRE(!tsr_attach(columns, .ranks = TSR_RANKS(1, 1), .buffers = tsr_rank(rt) ? wrong : none));
    REQUIRE(strstr(tsr_error_message(rt),
                   "on rank 1: the buffer for piece 0 overlaps that for piece 1"));
    tsr_error_clear(rt);
    REQUIRE(tsr_attach(columns, .ranks = TSR_RANKS(1, 1), .buffers = tsr_rank(rt) ? right : none));
    return tsr_finalize(rt) != TSR_OK;
}

static void one_ranks_overlap_is_every_ranks_refusal(void **state) {
    struct job_result job = JOB(.ranks = 2, .scenario = "overlap-on-one-rank");
    assert_status(&job.run, 0);
    job_result_free(&job);
}

#define WITH_RUNTIME(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {{"overlap-on-one-rank", overlap_on_one_rank},
                                                {NULL, NULL}};
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        WITH_RUNTIME(any_element_of_a_small_piece),
        WITH_RUNTIME(a_few_rows_of_a_large_piece),
        WITH_RUNTIME(a_wrong_launch_after_many_right_ones),
        WITH_RUNTIME(a_wrong_launch_from_the_line_of_right_ones),
        WITH_RUNTIME(a_sparse_piece),
        WITH_RUNTIME(right_tasks_raise_no_alarm),
        WITH_RUNTIME(a_write_through_a_lease),
        WITH_RUNTIME(a_lease_that_is_never_released),
        WITH_RUNTIME(buffers_are_refused_just_if_they_share_an_element),
        cmocka_unit_test(one_ranks_overlap_is_every_ranks_refusal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
