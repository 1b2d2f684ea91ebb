/* Loops that make and destroy regions, whose storage the runtime reuses. */
#include "tests/programs/job.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { ITERATIONS = 600, LENGTH = 24, PIECES = 6, MIB = 1 << 20 };

static tsr_region *make(tsr_runtime *rt, int number, int64_t length) {
    char name[16];
    snprintf(name, sizeof name, "t%d", number);
    return tsr_region_create(rt, .name = name, .dtype = TSR_I64, .shape = TSR_SHAPE(length));
}

static tsr_partition *blocks(tsr_region *region, int halo) {
    return tsr_partition_create(region, .blocks = TSR_SHAPE(PIECES), .halo = TSR_SHAPE(halo));
}

/* It adds to its output, and so shows whether that started as zeros. */
static tsr_status add_shifted(tsr_call *call) {
    tsr_view in = tsr_call_view(call, 0), out = tsr_call_view(call, 1);
    for (int64_t i = out.lo[0]; i < out.hi[0]; i++)
        TSR_AT(uint64_t, out, i) +=
            3 * TSR_AT(uint64_t, in, i ? i - 1 : 0) + *(uint64_t *)tsr_call_view(call, 2).data + 1;
    return TSR_OK;
}

static tsr_status add_up(tsr_call *call) {
    tsr_view in = tsr_call_view(call, 0);
    for (int64_t i = in.lo[0]; i < in.hi[0]; i++)
        *(uint64_t *)tsr_call_view(call, 1).data += TSR_AT(uint64_t, in, i);
    return TSR_OK;
}

/* Each iteration has three launches. One of its sums is destroyed before it is added up. */
static int chain(void) {
    tsr_runtime *rt = tsr_init();
    tsr_task *shift = tsr_task_create(rt, .name = "add_shifted", .cpu = add_shifted);
    tsr_task *sum = tsr_task_create(rt, .name = "add_up", .cpu = add_up);
    uint64_t model[LENGTH] = {0}, found[LENGTH];
    tsr_region *x = make(rt, 0, LENGTH);
    for (int iteration = 1; iteration <= ITERATIONS; iteration++) {
        tsr_region *y = make(rt, iteration, LENGTH), *unread = make(rt, -iteration, 1);
        tsr_partition *own = blocks(x, 0);
        tsr_index_launch(rt, .task = sum,
                         .access = TSR_ACCESS(TSR_READ(own), TSR_REDUCE(unread, TSR_SUM)));
        tsr_region_destroy(unread);
        tsr_region *total = make(rt, -iteration, 1);
        tsr_index_launch(rt, .task = sum,
                         .access = TSR_ACCESS(TSR_READ(own), TSR_REDUCE(total, TSR_SUM)));
        tsr_index_launch(rt, .task = shift,
                         .access = TSR_ACCESS(TSR_READ(blocks(x, 1)), TSR_READ_WRITE(blocks(y, 0)),
                                              TSR_READ(total)));
        tsr_region_destroy(x), tsr_region_destroy(total);
        x = y;

        uint64_t model_total = 0;
        for (int i = 0; i < LENGTH; i++)
            model_total += model[i];
        for (int i = LENGTH - 1; i >= 0; i--)
            model[i] = 3 * model[i ? i - 1 : 0] + model_total + 1;
    }
    REQUIRE(tsr_region_read(x, found, sizeof found) == TSR_OK &&
            !memcmp(found, model, sizeof found));
    return tsr_finalize(rt) != TSR_OK;
}

static tsr_status ask_for_a_wrong_field(tsr_call *call) {
    if (!*(const bool *)tsr_call_args(call)) return TSR_OK;
    usleep(50000); /* while later regions take over the storage */
    tsr_call_field(call, 0, "wrong");
    return TSR_OK;
}

static int fails_in_the_middle(void) {
    tsr_runtime *rt = tsr_init();
    tsr_task *task = tsr_task_create(rt, .cpu = ask_for_a_wrong_field);
    for (int iteration = 0; iteration < 100 && !tsr_error(rt); iteration++) {
        bool fails = iteration == 77;
        tsr_region *x = make(rt, iteration, LENGTH);
        tsr_index_launch(rt, .task = task, .args = TSR_VALUE(fails),
                         .access = TSR_ACCESS(TSR_WRITE(blocks(x, 0))));
        tsr_region_destroy(x);
    }
    return tsr_finalize(rt) != TSR_OK;
}

enum { PATCHES = 96, PITCH = 5, PATCH = 4 };

/* The sum of each element's neighbours, plus one. */
static tsr_status add_neighbours(tsr_call *call) {
    tsr_view in = tsr_call_view(call, 0), out = tsr_call_view(call, 1);
    for (int64_t i = out.lo[0]; i < out.hi[0]; i++)
        TSR_AT(uint64_t, out, i) =
            (i ? TSR_AT(uint64_t, in, i - 1) : 0) + TSR_AT(uint64_t, in, i + 1) + 1;
    return TSR_OK;
}

/* The patches shift now and then, so that the gaps lie where an earlier region had values. */
static int patches_with_gaps(void) {
    enum { ALL = PATCHES * PITCH + 2 };
    tsr_runtime *rt = tsr_init();
    tsr_task *task = tsr_task_create(rt, .cpu = add_neighbours);
    uint64_t model[ALL] = {0}, found[ALL];
    tsr_region *x = make(rt, 0, ALL);
    for (int step = 1; step <= 60; step++) {
        tsr_box boxes[PATCHES];
        uint64_t next[ALL] = {0};
        for (int64_t p = 0; p < PATCHES; p++) {
            int64_t lo = p * PITCH + step / 13 % 2;
            boxes[p] = (tsr_box){TSR_POINT(lo), TSR_POINT(lo + PATCH)};
            for (int64_t i = lo; i < lo + PATCH; i++)
                next[i] = (i ? model[i - 1] : 0) + model[i + 1] + 1;
        }
        memcpy(model, next, sizeof model);
        tsr_region *y = make(rt, step, ALL);
        tsr_partition *wide =
            tsr_partition_create(x, .boxes = TSR_ARRAY(boxes, PATCHES), .halo = TSR_SHAPE(1));
        tsr_partition *own = tsr_partition_create(y, .boxes = TSR_ARRAY(boxes, PATCHES));
        /* In the second half, a region's halos are known before it is written. */
        if (step > 30) tsr_partition_create(y, .like = own, .halo = TSR_SHAPE(1));
        tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ(wide), TSR_WRITE(own)));
        tsr_region_destroy(x);
        x = y;
    }
    REQUIRE(!tsr_region_read(x, found, sizeof found) && !memcmp(found, model, sizeof model));
    return tsr_finalize(rt) != TSR_OK;
}

static tsr_status set_ones(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        TSR_AT(int64_t, x, i) = 1;
    return TSR_OK;
}

static tsr_region *make_ones(tsr_runtime *rt, int number, int64_t bytes) {
    tsr_region *x = make(rt, number, bytes / 8);
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = set_ones),
                     .access = TSR_ACCESS(TSR_WRITE(blocks(x, 0))));
    return x;
}

/* Each shape comes four times, and never again. */
static int changing_shapes(void) {
    tsr_runtime *rt = tsr_init();
    for (int iteration = 0; iteration < 400; iteration++)
        tsr_region_destroy(make_ones(rt, iteration, 2 * MIB + 64 * (iteration / 4)));
    return tsr_finalize(rt) != TSR_OK;
}

/* Two shapes take turns, with a wait after each. Then lasting regions need as much memory. */
static int gives_way(void) {
    tsr_runtime *rt = tsr_init();
    for (int iteration = 0; iteration < 40; iteration++) {
        tsr_region_destroy(make_ones(rt, iteration, 8 * MIB + 64 * (iteration % 2)));
        tsr_wait(rt);
    }
    for (int r = 0; r < 32; r++)
        make_ones(rt, r, MIB);
    return tsr_finalize(rt) != TSR_OK;
}

/* Rank 0 computes all of a temporary. A lasting region of its shape, which is sharded, comes
 * next. */
static int replicated_then_sharded(void) {
    tsr_runtime *rt = tsr_init();
    tsr_task *task = tsr_task_create(rt, .cpu = set_ones);
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"x", tsr_rank_count(rt)}));
    for (int iteration = 0; iteration < 16; iteration++) {
        tsr_region *whole = make(rt, iteration, MIB / 8);
        if (iteration % 2)
            tsr_launch(rt, .task = task, .ranks = TSR_RANKS(0),
                       .access = TSR_ACCESS(TSR_WRITE(whole)));
        else
            tsr_index_launch(rt, .task = task, .replicated = true,
                             .access = TSR_ACCESS(TSR_WRITE(tsr_shard(whole, mesh, "*"))));
        tsr_region_destroy(whole);
        tsr_index_launch(
            rt, .task = task,
            .access = TSR_ACCESS(TSR_WRITE(tsr_shard(make(rt, -iteration, MIB / 8), mesh, "x"))));
    }
    return tsr_finalize(rt) != TSR_OK;
}

static atomic_int arrived;

static tsr_status meet_another(tsr_call *call) {
    (void)call;
    usleep(1000); /* so that it is never brief */
    for (int pair_ends = (arrived++ | 1) + 1; arrived < pair_ends;)
        usleep(100);
    return TSR_OK;
}

/* It hangs if a region waits for the task of the one before. */
static int independent_iterations(void) {
    tsr_runtime *rt = tsr_init();
    tsr_task *task = tsr_task_create(rt, .cpu = meet_another);
    for (int iteration = 0; iteration < 8; iteration++) {
        tsr_region *x = make(rt, iteration, INT64_C(4) * LENGTH);
        tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_WRITE(x)));
        tsr_region_destroy(x);
        if (iteration % 4 == 3) tsr_wait(rt);
    }
    return tsr_finalize(rt) != TSR_OK;
}

enum { LONG_STEP = 6000, LONG_STEPS = 10 };

static int long_step(void) {
    static tsr_partition *buffers[LONG_STEP];
    tsr_runtime *rt = tsr_init();
    tsr_task *task = tsr_task_create(rt, .cpu = set_ones);
    for (int b = 0; b < LONG_STEP; b++)
        buffers[b] = tsr_partition_create(make(rt, b, 2), .blocks = TSR_SHAPE(2));
    for (uint64_t launch = 0; launch < (uint64_t)LONG_STEPS * LONG_STEP; launch++)
        tsr_index_launch(rt, .task = task, .tag = launch % LONG_STEP,
                         .access = TSR_ACCESS(TSR_WRITE(buffers[launch % LONG_STEP])));
    return tsr_finalize(rt) != TSR_OK;
}

static const struct scenario scenarios[] = {SCENARIO(chain),
                                            SCENARIO(patches_with_gaps),
                                            SCENARIO(fails_in_the_middle),
                                            SCENARIO(changing_shapes),
                                            SCENARIO(gives_way),
                                            SCENARIO(replicated_then_sharded),
                                            SCENARIO(independent_iterations),
                                            SCENARIO(long_step),
                                            {NULL, NULL}};

static void test_a_loop_of_new_regions_is_replayed(void **state) {
    (void)state;
    for (int ranks = 1; ranks <= 3; ranks++) {
        struct job_result on = JOB(ranks, .scenario = "chain", .env = ARGS("TSR_WORKERS=1"));
        struct job_result off = JOB(ranks, .scenario = "chain", .env = ARGS("TSR_REUSE=off"));
        assert_status(&on.run, 0);
        assert_status(&off.run, 0);
        assert_true(stats_count(on.stats, "replays") > ranks * 3 * ITERATIONS * 8 / 10);
        assert_int_equal(stats_count(on.stats, "bytes_sent"), stats_count(off.stats, "bytes_sent"));
        job_result_free(&on);
        job_result_free(&off);
    }
}

static void test_a_task_names_its_own_region(void **state) {
    (void)state;
    for (const char *const *setting = ARGS("TSR_WORKERS=1", "TSR_WORKERS=2"); *setting; setting++) {
        struct job_result job = JOB(0, .scenario = "fails_in_the_middle", .env = ARGS(*setting));
        assert_status(&job.run, 1);
        assert_non_null(strstr(job.run.err, "\"t77\""));
        job_result_free(&job);
    }
}

static void test_changing_shapes_take_little_memory(void **state) {
    (void)state;
    struct job_result job = JOB(0, .scenario = "changing_shapes", .env = ARGS("TSR_WORKERS=1"));
    assert_status(&job.run, 0);
    assert_in_range(stats_count(job.stats, "peak_memory"), 2 * MIB, 48 * MIB);
    job_result_free(&job);
}

static void test_unused_storage_outlasts_waits_and_gives_way(void **state) {
    (void)state;
    struct job_result job = JOB(0, .scenario = "gives_way", .env = ARGS("TSR_WORKERS=1"));
    assert_status(&job.run, 0);
    assert_true(stats_count(job.stats, "replays") > 15);
    assert_in_range(stats_count(job.stats, "peak_memory"), 32 * MIB, 42 * MIB);
    job_result_free(&job);
}

static void test_a_shard_does_not_take_over_a_whole_array(void **state) {
    (void)state;
    struct job_result job =
        JOB(4, .scenario = "replicated_then_sharded", .env = ARGS("TSR_WORKERS=1"));
    assert_status(&job.run, 0);
    assert_in_range(stats_count(stats_rank(job.stats, 0), "peak_memory"), 4 * MIB, 11 * MIB);
    job_result_free(&job);
}

static void test_independent_iterations_run_side_by_side(void **state) {
    (void)state;
    struct job_result job =
        JOB(0, .scenario = "independent_iterations", .env = ARGS("TSR_WORKERS=3"));
    assert_status(&job.run, 0);
    job_result_free(&job);
}

static void test_a_long_step_is_replayed(void **state) {
    (void)state;
    struct job_result job = JOB(0, .scenario = "long_step", .env = ARGS("TSR_WORKERS=1"));
    assert_status(&job.run, 0);
    assert_true(stats_count(job.stats, "replays") > (LONG_STEPS - 6) * LONG_STEP);
    assert_true(stats_count(job.stats, "plan_misses") < 3 * LONG_STEP);
    job_result_free(&job);
}

static void test_the_gaps_of_a_new_region_are_zero(void **state) {
    (void)state;
    for (int ranks = 1; ranks <= 3; ranks += 2) {
        struct job_result job = JOB(ranks, .scenario = "patches_with_gaps");
        assert_status(&job.run, 0);
        job_result_free(&job);
    }
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_loop_of_new_regions_is_replayed),
        cmocka_unit_test(test_a_task_names_its_own_region),
        cmocka_unit_test(test_changing_shapes_take_little_memory),
        cmocka_unit_test(test_unused_storage_outlasts_waits_and_gives_way),
        cmocka_unit_test(test_a_shard_does_not_take_over_a_whole_array),
        cmocka_unit_test(test_independent_iterations_run_side_by_side),
        cmocka_unit_test(test_a_long_step_is_replayed),
        cmocka_unit_test(test_the_gaps_of_a_new_region_are_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
