/* What the random programs cannot reach of element types and changes of shape: complex products,
 * the checks of C types, and copies that are large enough to be split. With --gpu, the copies and
 * the reductions' routes are on GPUs. */
#define TSR_CHECK
#include "tests/programs/job.h"
#include "tests/support/setup.h"

#include <complex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>

static bool on_gpus;

static tsr_status do_nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

/* Spreads the region over the ranks, and over their GPUs if they have any. */
static void distribute(tsr_runtime *rt, tsr_region *region, tsr_coords blocks) {
    tsr_index_launch(
        rt, .task = tsr_task_create(rt, .name = "touch", .cpu = do_nothing, .cuda = do_nothing),
        .access = TSR_ACCESS(TSR_READ_WRITE(tsr_partition_create(region, .blocks = blocks))));
}

/* ---- Copies ---- */

enum { COUNT = 2 * 3 * 5 * 7 * 7 * 48 };

/* A subregion with a margin, so that its rows are not contiguous. */
static tsr_region *inner_region(tsr_runtime *rt, tsr_coords shape, int margin) {
    tsr_coords outer = shape, lo = shape, hi = shape;
    for (int d = 0; d < shape.count; d++) {
        lo.at[d] = margin;
        hi.at[d] = outer.at[d] = shape.at[d] + margin;
    }
    tsr_region *root = tsr_region_create(
        rt, .shape = outer,
        .fields = TSR_FIELDS(TSR_FIELD("n", TSR_U32), TSR_FIELD("z", TSR_COMPLEX128)));
    tsr_coords blocks = {shape.count, {1, 1, 1, 1}};
    blocks.at[shape.count - 1] = 2;
    distribute(rt, root, blocks);
    return tsr_subregion(root, lo, hi);
}

static int reshapes(void) {
    static const tsr_coords shapes[] = {
        {1, {COUNT}},         {2, {2, COUNT / 2}}, {2, {COUNT / 7, 7}}, {4, {5, 21, 14, 48}},
        {4, {2, 1, 49, 720}}, {3, {245, 9, 32}},   {4, {7, 6, 35, 48}}, {2, {1, COUNT}}};
    static uint32_t numbers[COUNT], got[COUNT];
    static double complex values[COUNT], got_values[COUNT];
    for (uint32_t i = 0; i < COUNT; i++) {
        numbers[i] = i;
        values[i] = i - 2.0 * i * I;
    }
    tsr_runtime *rt = tsr_init();
    tsr_region *from = inner_region(rt, shapes[0], 0);
    tsr_region_write(tsr_fields(from, "n"), numbers, sizeof numbers);
    tsr_region_write(tsr_fields(from, "z"), values, sizeof values);
    distribute(rt, from, TSR_SHAPE(3));
    for (int step = 1; step <= 12; step++) {
        tsr_region *to = inner_region(rt, shapes[(step * 3 + step / 8) % 8], step % 3 != 0);
        tsr_copy(to, from);
        from = to;
    }
    REQUIRE(tsr_region_read(tsr_fields(from, "n"), got, sizeof got) == TSR_OK);
    REQUIRE(tsr_region_read(tsr_fields(from, "z"), got_values, sizeof got_values) == TSR_OK);
    for (int i = 0; i < COUNT; i++)
        REQUIRE(got[i] == numbers[i] && got_values[i] == values[i]);
    return tsr_finalize(rt);
}

/* On three ranks, the blocks of every shape are the same thirds of the row-major indices. */
static int aligned_reshape(void) {
    enum { SIXTH = COUNT / 6 };
    tsr_runtime *rt = tsr_init();
    tsr_region *line = tsr_region_create(rt, .dtype = TSR_U64, .shape = TSR_SHAPE(COUNT));
    tsr_region *rows = tsr_region_create(rt, .dtype = TSR_U64, .shape = TSR_SHAPE(6, SIXTH));
    tsr_region *cube =
        tsr_region_create(rt, .dtype = TSR_U64, .shape = TSR_SHAPE(COUNT / 35, 5, 7));
    distribute(rt, line, TSR_SHAPE(3));
    tsr_copy(rows, line);
    tsr_copy(cube, rows);
    return tsr_finalize(rt);
}

/* ---- Complex numbers ---- */

enum { POINTS = 7, LENGTH = 5000 };

static double complex factor(int64_t point, int64_t i) {
    return (double)((point + i) % 3) + (double)(1 + (point * i) % 2) * I;
}

static tsr_status multiply(tsr_call *call) {
    tsr_view narrow = tsr_call_field(call, 0, "narrow"), wide = tsr_call_field(call, 0, "wide");
    for (int64_t i = 0; i < LENGTH; i++) {
        TSR_AT(float complex, narrow, i) *= (float complex)factor(tsr_call_point(call).at[0], i);
        TSR_AT(double complex, wide, i) *= factor(tsr_call_point(call).at[0], i);
    }
    return TSR_OK;
}

static int complex_products(void) {
    static float complex narrow[LENGTH];
    static double complex wide[LENGTH];
    tsr_runtime *rt = tsr_init();
    tsr_region *z = tsr_region_create(rt, .shape = TSR_SHAPE(LENGTH),
                                      .fields = TSR_FIELDS(TSR_FIELD("narrow", TSR_COMPLEX64),
                                                           TSR_FIELD("wide", TSR_COMPLEX128)));
    tsr_region_fill(tsr_fields(z, "narrow"), TSR_VALUE((float complex){2 - I}));
    tsr_region_fill(tsr_fields(z, "wide"), TSR_VALUE((double complex){2 - I}));
    tsr_task *nothing =
        tsr_task_create(rt, .name = "nothing", .cpu = do_nothing, .cuda = do_nothing);
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "multiply", .cpu = multiply),
                     .grid = TSR_SHAPE(POINTS), .access = TSR_ACCESS(TSR_REDUCE(z, TSR_PROD)));
    /* These contribute only the identity. On GPUs, the totals that follow are made there. */
    tsr_index_launch(rt, .task = nothing, .grid = TSR_SHAPE(POINTS),
                     .access = TSR_ACCESS(TSR_REDUCE(z, TSR_PROD)));
    tsr_index_launch(rt, .task = nothing, .grid = TSR_SHAPE(POINTS),
                     .access = TSR_ACCESS(TSR_READ(z)));

    REQUIRE(tsr_region_read(tsr_fields(z, "narrow"), narrow, sizeof narrow) == TSR_OK);
    REQUIRE(tsr_region_read(tsr_fields(z, "wide"), wide, sizeof wide) == TSR_OK);
    for (int64_t i = 0; i < LENGTH; i++) {
        double complex product = 2 - I;
        for (int point = 0; point < POINTS; point++)
            product *= factor(point, i);
        REQUIRE(narrow[i] == product && wide[i] == product);
    }
    return tsr_finalize(rt);
}

static int takes_doubles_for_complex(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *z = tsr_region_create(
        rt, .shape = TSR_SHAPE(LENGTH),
        .fields = TSR_FIELDS(TSR_FIELD("narrow", TSR_F64), TSR_FIELD("wide", TSR_COMPLEX128)));
    tsr_launch(rt, .task = tsr_task_create(rt, .name = "multiply", .cpu = multiply),
               .access = TSR_ACCESS(TSR_READ_WRITE(z)));
    return tsr_finalize(rt) != TSR_OK;
}

static int look_for_a_gpu(void) {
    tsr_runtime *rt = tsr_init();
    bool found = tsr_has_gpu(rt);
    return tsr_finalize(rt) ? 1 : found ? 0 : 77;
}

/* ---- Tests ---- */

static struct job_result run(const char *scenario, int ranks, const char *setting) {
    struct job_result job =
        JOB(.ranks = ranks, .scenario = scenario,
            .env = on_gpus ? ARGS("TSR_GPU=on", "TSR_NCCL=shared", setting) : ARGS(setting));
    assert_status(&job.run, 0);
    return job;
}

static void run_on_several_counts(void **state) {
    for (int ranks = 0; ranks <= 5; ranks += ranks ? 2 : 3) {
        struct job_result job = run(*state, ranks, ranks == 3 ? "TSR_CHECK=1" : NULL);
        if (on_gpus) assert_true(stats_count(job.stats, "gpu_tasks") > 0);
        job_result_free(&job);
    }
}

static void an_aligned_reshape_sends_nothing(void **state) {
    struct job_result job = run("aligned_reshape", 3, NULL);
    assert_int_equal(stats_count(job.stats, "bytes_sent"), 0);
    if (on_gpus) assert_int_equal(stats_count(job.stats, "gpu_tasks"), 9);
    job_result_free(&job);
}

static void views_tell_complex_from_real(void **state) {
    struct job_result job = JOB(.scenario = "takes_doubles_for_complex");
    assert_status(&job.run, 1);
    assert_contains(job.run.err, "a complex type of 8 bytes, but its elements are f64");
    job_result_free(&job);
}

#define assert_refused(call, reason)                                                               \
    do {                                                                                           \
        assert_int_equal(call, TSR_ERROR_ARGUMENT);                                                \
        assert_contains(tsr_error_message(rt), reason);                                            \
        tsr_error_clear(rt);                                                                       \
    } while (0)

static void mistakes_are_refused(void **state) {
    settings_reset();
    tsr_runtime *rt = tsr_init(.on_error = ignore_error);
    tsr_region *z = tsr_region_create(rt, .dtype = TSR_COMPLEX64, .shape = TSR_SHAPE(2));
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(2));
    tsr_region *mask = tsr_region_create(rt, .dtype = TSR_BOOL, .shape = TSR_SHAPE(2));
    tsr_task *task = tsr_task_create(rt, .name = "nothing", .cpu = do_nothing);
    assert_refused(tsr_region_fill(z, TSR_VALUE((double){1})), "given is double");
    assert_refused(tsr_region_fill(x, TSR_VALUE((float complex){1})), "given is float complex");
    assert_refused(tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_REDUCE(z, TSR_MAX))),
                   "no minimum or maximum");
    assert_refused(tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_REDUCE(mask, TSR_SUM))),
                   "use TSR_MAX");
    assert_refused(tsr_copy(tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(1, 3)), x),
                   "cannot copy (2) elements");

    float parts[4];
    tsr_region_fill(z, TSR_VALUE((float complex){3 + 4 * I}));
    assert_int_equal(tsr_region_read(z, parts, sizeof parts), TSR_OK);
    assert_memory_equal(parts, ((float[]){3, 4, 3, 4}), sizeof parts);
    tsr_region_fill(mask, TSR_VALUE((bool){true}));
    assert_int_equal(tsr_region_count(tsr_piece(tsr_partition_by_colour(x, mask, 2), TSR_POINT(1))),
                     2);
    assert_int_equal(tsr_finalize(rt), TSR_OK);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        SCENARIO(reshapes),         SCENARIO(aligned_reshape),
        SCENARIO(complex_products), SCENARIO(takes_doubles_for_complex),
        SCENARIO(look_for_a_gpu),   {NULL, NULL}};
    on_gpus = argc > 1 && !strcmp(argv[1], "--gpu");
    if (argc > 1 && !on_gpus) return scenario_run(scenarios, argv[1]);
    const char *setting = getenv("TSR_GPU");
    if (on_gpus && !(setting && !strcmp(setting, "on"))) {
        struct job_result job = JOB(.scenario = "look_for_a_gpu", .env = ARGS("TSR_GPU=auto"));
        int status = job.run.status;
        job_result_free(&job);
        if (status == 77) puts("skipped: there is no GPU");
        if (status) return status;
    }
    const struct CMUnitTest tests[] = {
        {"reshapes", run_on_several_counts, NULL, NULL, "reshapes"},
        {"complex_products", run_on_several_counts, NULL, NULL, "complex_products"},
        cmocka_unit_test(an_aligned_reshape_sends_nothing),
        cmocka_unit_test(views_tell_complex_from_real),
        cmocka_unit_test(mistakes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
