/* A task's failure is reported with its name, fails all that depends on the task, cannot be
 * cleared, and ends every rank. */
#include "tests/programs/job.h"
#include "tests/support/setup.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <tsr_runtime.h>

enum { POINTS = 6 };

static tsr_status fail_at_the_last(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    TSR_AT(int32_t, x, x.lo[0], x.lo[1]) = 1;
    if (tsr_call_point_index(call) < POINTS - 1) return TSR_OK;
    return tsr_call_fail(call, "pivot %d is zero", 17);
}

static tsr_status return_an_error(tsr_call *call) {
    return tsr_call_point_index(call) < POINTS - 1 ? TSR_OK : TSR_ERROR_ARGUMENT;
}

static tsr_status misuse_the_call(tsr_call *call) {
    if (tsr_call_point_index(call) == POINTS - 1) tsr_call_view(call, 9);
    return TSR_OK;
}

static tsr_status call_the_runtime(tsr_call *call) {
    if (tsr_call_point_index(call) == POINTS - 1)
        tsr_wait(*(tsr_runtime *const *)tsr_call_args(call));
    return TSR_OK;
}

static tsr_status say_it_ran(tsr_call *call) {
    (void)call;
    puts("a successor ran");
    return TSR_OK;
}

struct attempt {
    tsr_runtime *rt;
    tsr_region *x;
    char site[128];
};

static void attempt_launch(struct attempt *attempt, tsr_task_fn function) {
    tsr_runtime *rt = attempt->rt;
    attempt->x = tsr_region_create(rt, .name = "x", .dtype = TSR_I32, .shape = TSR_SHAPE(2, 3));
    tsr_access cells = TSR_WRITE(tsr_partition_create(attempt->x, .blocks = TSR_SHAPE(2, 3)));
    tsr_task *task = tsr_task_create(rt, .name = "factor", .cpu = function);
    snprintf(attempt->site, sizeof attempt->site, "%s:%d", __FILE__, __LINE__ + 1);
    tsr_index_launch(rt, .task = task, .args = TSR_VALUE(rt), .access = TSR_ACCESS(cells));
}

static int fail_in_a_job(void) {
    struct attempt attempt = {.rt = tsr_init()};
    attempt_launch(&attempt, fail_at_the_last);
    tsr_launch(attempt.rt, .task = tsr_task_create(attempt.rt, .cpu = say_it_ran, .effects = true),
               .access = TSR_ACCESS(TSR_READ(attempt.x)));
    int32_t values[POINTS];
    if (tsr_region_read(attempt.x, values, sizeof values) == TSR_OK) puts("the read succeeded");
    if (tsr_finalize(attempt.rt) != TSR_OK) return 1;
    puts("finalize succeeded");
    return 0;
}

static const struct scenario scenarios[] = {{"fail", fail_in_a_job}, {0}};

static void test_a_failure_ends_the_job_with_one_message(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 3; ranks++) {
        struct job_result job = JOB(.ranks = ranks, .scenario = "fail");
        assert_int_not_equal(job.run.status, 0);
        assert_string_equal(job.run.out, "");
        for (const char *const *word = ARGS("factor", "(1, 2)", __FILE__); *word; word++)
            assert_contains(job.run.err, *word);
        assert_int_equal(count_occurrences(job.run.err, "pivot 17 is zero"), 1);
        job_result_free(&job);
    }
}

static void count_report(void *user, tsr_status status, const char *message) {
    if (status == TSR_ERROR_TASK && strstr(message, "factor")) ++*(atomic_int *)user;
}

static void check_failure(tsr_task_fn function, bool by_reading, const char *reason) {
    atomic_int reports = 0;
    struct attempt attempt = {.rt = tsr_init(.on_error = count_report, .user = &reports)};
    tsr_runtime *rt = attempt.rt;
    attempt_launch(&attempt, function);

    int32_t values[POINTS];
    assert_int_equal(by_reading ? tsr_region_read(attempt.x, values, sizeof values) : tsr_wait(rt),
                     TSR_ERROR_TASK);
    for (const char *const *word = ARGS("factor", "(1, 2)", attempt.site, reason); *word; word++)
        assert_contains(tsr_error_message(rt), *word);

    assert_int_equal(tsr_error_clear(rt), TSR_ERROR_TASK);
    assert_int_equal(tsr_error(rt), TSR_ERROR_TASK);
    assert_int_equal(tsr_region_read(attempt.x, values, sizeof values), TSR_ERROR_TASK);
    assert_int_equal(tsr_wait(rt), TSR_ERROR_TASK);
    assert_int_equal(tsr_finalize(rt), TSR_ERROR_TASK);
    assert_int_equal(reports, 1);
}

static void test_a_failure_is_named_and_cannot_be_cleared(void **state) {
    (void)state;
    check_failure(fail_at_the_last, true, "pivot 17 is zero");
    check_failure(return_an_error, false, "status 1");
    check_failure(misuse_the_call, false, "access 9");
    check_failure(call_the_runtime, false, "calls the runtime");
}

static void test_finalize_alone_finds_a_failure(void **state) {
    (void)state;
    atomic_int reports = 0;
    struct attempt attempt = {.rt = tsr_init(.on_error = count_report, .user = &reports)};
    attempt_launch(&attempt, fail_at_the_last);
    assert_int_equal(tsr_finalize(attempt.rt), TSR_ERROR_TASK);
    assert_int_equal(reports, 1);
}

static void test_a_task_with_no_usable_variant_is_an_error(void **state) {
    (void)state;
    tsr_runtime *rt = tsr_init(.on_error = ignore_error);
    tsr_launch(rt, .task = tsr_task_create(rt, .name = "gpu_only", .cuda = say_it_ran));
    assert_int_not_equal(tsr_wait(rt), TSR_OK);
    assert_contains(tsr_error_message(rt), "gpu_only");
    assert_contains(tsr_error_message(rt), "GPU");
    assert_int_not_equal(tsr_finalize(rt), TSR_OK);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    settings_reset();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_failure_ends_the_job_with_one_message),
        cmocka_unit_test(test_a_failure_is_named_and_cannot_be_cleared),
        cmocka_unit_test(test_finalize_alone_finds_a_failure),
        cmocka_unit_test(test_a_task_with_no_usable_variant_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
