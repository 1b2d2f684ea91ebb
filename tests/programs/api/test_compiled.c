/* Loops that have been compiled: what a program must still be able to count on. */
#include "tests/programs/job.h"

#include <stdatomic.h>
#include <string.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { STEPS = 3000, POINTS = 2 };

struct loop {
    tsr_runtime *rt;
    tsr_task *task;
    tsr_region *totals[2];
};

static atomic_long points_run;

/* Checks the last step's sum, and adds to this step's. A negative step fails. */
static tsr_status add_one(tsr_call *call) {
    int64_t step = *(const int64_t *)tsr_call_args(call);
    if (step < 0) return tsr_call_fail(call, "the step is negative");
    if (step && *(const int64_t *)tsr_call_view(call, 0).data != POINTS)
        return tsr_call_fail(call, "the sum is wrong");
    ++*(int64_t *)tsr_call_view(call, 1).data;
    points_run++;
    return TSR_OK;
}

static struct loop loop_start(void) {
    struct loop loop = {tsr_init(), .task = NULL};
    loop.task = tsr_task_create(loop.rt, .name = "add_one", .cpu = add_one);
    for (int t = 0; t < 2; t++)
        loop.totals[t] = tsr_region_create(loop.rt, .dtype = TSR_I64, .shape = TSR_SHAPE(1));
    return loop;
}

/* Even and odd steps are at different lines. */
static void make_step(const struct loop *loop, int64_t step, int64_t args, int64_t first_value) {
    tsr_region_fill(loop->totals[step % 2], TSR_VALUE(first_value));
    (tsr_index_launch)(
        loop->rt,
        &(tsr_launch_desc){.header = {sizeof(tsr_launch_desc), {"loop.c", 10 + (int)(step % 2)}},
                           .task = loop->task,
                           .args = TSR_VALUE(args),
                           .grid = TSR_SHAPE(POINTS),
                           .access = TSR_ACCESS(TSR_READ(loop->totals[1 - step % 2]),
                                                TSR_REDUCE(loop->totals[step % 2], TSR_SUM))});
}

static void make_steps(const struct loop *loop, int64_t first, int64_t end) {
    for (int64_t step = first; step < end; step++)
        make_step(loop, step, step, 0);
}

/* The program stops making calls at each place in the period, and on the ranks in turn. */
static int goes_silent(void) {
    struct loop loop = loop_start();
    int ranks = tsr_rank_count(loop.rt);
    for (int64_t first = 0, end = STEPS; end < STEPS + 1000; first = end, end += 251) {
        make_steps(&loop, first, end);
        for (int ms = 0; points_run < end * POINTS / ranks; ms++) {
            REQUIRE(ms < 30000);
            usleep(1000);
        }
    }
    return tsr_finalize(loop.rt);
}

static int fails(void) {
    struct loop loop = loop_start();
    make_steps(&loop, 0, STEPS + 1);
    make_step(&loop, STEPS + 1, -1, 0);
    make_steps(&loop, STEPS + 2, STEPS + 50);
    return tsr_finalize(loop.rt) != TSR_OK;
}

static int diverge(int64_t more_args, int64_t first_value, bool skips) {
    struct loop loop = loop_start();
    int rank = tsr_rank(loop.rt);
    make_steps(&loop, 0, STEPS);
    if (!skips || !rank) make_step(&loop, STEPS, STEPS + rank * more_args, rank * first_value);
    make_steps(&loop, STEPS + 1, 2 * (int64_t)STEPS);
    return tsr_finalize(loop.rt) != TSR_OK;
}

static int other_args(void) {
    return diverge(1, 0, false);
}

static int other_fill(void) {
    return diverge(0, 1, false);
}

static int skipped_step(void) {
    return diverge(0, 0, true);
}

static int destroyed_region(void) {
    struct loop loop = loop_start();
    make_steps(&loop, 0, STEPS);
    tsr_region_destroy(loop.totals[1]);
    make_step(&loop, STEPS, STEPS, 0);
    REQUIRE(strstr(tsr_error_message(loop.rt), "destroyed"));
    tsr_error_clear(loop.rt);
    return tsr_finalize(loop.rt);
}

static const struct scenario scenarios[] = {
    SCENARIO(goes_silent), SCENARIO(fails),        SCENARIO(other_args),
    SCENARIO(other_fill),  SCENARIO(skipped_step), SCENARIO(destroyed_region),
    {NULL, NULL}};

static void test_launched_work_ends_with_no_further_call(void **state) {
    (void)state;
    struct job_result job = JOB(2, .scenario = "goes_silent", .env = ARGS("TSR_WORKERS=1"));
    assert_status(&job.run, 0);
    assert_true(stats_count(job.stats, "compiled_calls") > 0);
    job_result_free(&job);
}

static void test_a_failure_names_the_line_of_its_launch(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 2; ranks += 2) {
        struct job_result job = JOB(ranks, .scenario = "fails");
        assert_int_not_equal(job.run.status, 0);
        assert_non_null(strstr(job.run.err, "loop.c:11: task \"add_one\" failed"));
        assert_non_null(strstr(job.run.err, "negative"));
        job_result_free(&job);
    }
}

static void test_ranks_that_diverge_are_caught(void **state) {
    (void)state;
    const char *const cases[][2] = {{"other_args", ".args"},
                                    {"other_fill", "with the value 1"},
                                    {"skipped_step", "tsr_region_fill"}};
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        struct job_result job = JOB(2, .scenario = cases[c][0], .env = ARGS("TSR_WORKERS=1"));
        assert_int_not_equal(job.run.status, 0);
        assert_non_null(strstr(job.run.err, cases[c][1]));
        assert_null(strstr(job.run.err, "the sum is wrong"));
        job_result_free(&job);
    }
}

static void test_a_destroyed_handle_is_refused(void **state) {
    (void)state;
    struct job_result job = JOB(2, .scenario = "destroyed_region");
    assert_status(&job.run, 0);
    job_result_free(&job);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_launched_work_ends_with_no_further_call),
        cmocka_unit_test(test_a_failure_names_the_line_of_its_launch),
        cmocka_unit_test(test_ranks_that_diverge_are_caught),
        cmocka_unit_test(test_a_destroyed_handle_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
