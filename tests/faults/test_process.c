/* A program may fork, close its standard descriptors and change its directory without harming the
 * job. A program that loops while ignoring an error is ended. */
#include "tests/programs/job.h"
#include "tests/support/setup.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <tsr_runtime.h>
#include <unistd.h>

static tsr_runtime *rt;

static tsr_region *number(double value) {
    tsr_region *x = tsr_region_create(rt, .name = "x", .dtype = TSR_F64, .shape = TSR_SHAPE(1));
    tsr_region_fill(x, TSR_VALUE(value));
    return x;
}

static bool is(const char *how) {
    return !strcmp(getenv("HOW") ?: "", how);
}

static tsr_status halve(tsr_call *call) {
    TSR_AT(double, tsr_call_view(call, 0), 0) /= 2;
    return is("failure") ? tsr_call_fail(call, "the pivot is zero") : TSR_OK;
}

static tsr_status launch_halve(tsr_region *x) {
    return tsr_launch(rt, .task = tsr_task_create(rt, .name = "halve", .cpu = halve),
                      .access = TSR_ACCESS(TSR_READ_WRITE(x)));
}

/* ---- Forks ---- */

static void finalize_at_exit(void) {
    REQUIRE(tsr_finalize(rt) == TSR_OK);
}

static _Noreturn void be_child(tsr_region *x, tsr_future *future, tsr_lease *lease) {
    double value = 666;
    REQUIRE(tsr_region_write(x, &value, sizeof value, .ranks = TSR_RANKS(0)) != TSR_OK);
    REQUIRE(launch_halve(x) != TSR_OK);
    REQUIRE(tsr_region_read(x, &value, sizeof value) != TSR_OK);
    REQUIRE(tsr_future_wait(future) != TSR_OK && tsr_release(lease) != TSR_OK);
    REQUIRE(tsr_region_destroy(x) != TSR_OK && tsr_wait(rt) != TSR_OK);
    REQUIRE(tsr_error_clear(rt) != TSR_OK && strstr(tsr_error_message(rt), "forked"));

    /* The child may start a runtime of its own. */
    tsr_runtime *inherited = rt;
    rt = tsr_init();
    REQUIRE(tsr_region_read(number(5), &value, sizeof value) == TSR_OK && value == 5);
    REQUIRE(tsr_rank_count(rt) == 1 && tsr_finalize(rt) == TSR_OK);
    rt = inherited;
    exit(0);
}

static int run_fork(void) {
    rt = tsr_init();
    atexit(finalize_at_exit);
    tsr_region *x = number(8);
    double before, after;
    tsr_future *future = tsr_region_read_async(x, &before, sizeof before);
    tsr_lease *lease = tsr_acquire(rt, TSR_READ(number(1)));
    pid_t child = tsr_rank(rt) == 0 ? fork() : -1;
    if (!child) be_child(x, future, lease);
    int status = 0;
    REQUIRE(child < 0 || (waitpid(child, &status, 0) == child && status == 0));

    launch_halve(x);
    REQUIRE(tsr_future_wait(future) == TSR_OK && before == 8);
    REQUIRE(tsr_region_read(x, &after, sizeof after) == TSR_OK && after == 4);
    return 0;
}

static void test_a_child_cannot_reach_the_job(void **state) {
    for (int ranks = 0; ranks <= 2; ranks += 2) {
        struct job_result job = JOB(.ranks = ranks, .scenario = "fork");
        assert_status(&job.run, 0);
        assert_int_equal(count_occurrences(job.run.err, "forked from a rank"), 1);
        assert_contains(job.run.err, __FILE__);
        job_result_free(&job);
    }
}

/* ---- Errors that are ignored ---- */

static int run_ignoring(void) {
    rt = tsr_init();
    tsr_region *x = number(1);
    if (is("null")) x = tsr_subregion(x, TSR_POINT(0), TSR_POINT(2));
    if (is("refusal") || is("finite")) tsr_region_fill(x, TSR_VALUE((float){1}));
    double residual = 1;
    for (int step = 0; residual > 1e-9 && (!is("finite") || step < 10000); step++) {
        if (!is("null")) launch_halve(x);
        tsr_region_read(x, &residual, sizeof residual);
    }
    return tsr_finalize(rt) == TSR_OK ? 0 : 7;
}

static void expect_end(int ranks, const char *how, const char *original) {
    struct job_result job = JOB(.ranks = ranks, .scenario = "ignoring", .env = ARGS(how));
    assert_status(&job.run, 1);
    const char *second_line = strchr(job.run.err, '\n');
    assert_non_null(second_line);
    assert_contains(second_line, original);
    assert_int_equal(count_occurrences(job.run.err, "without handling this error"), 1);
    job_result_free(&job);
}

static void test_a_loop_that_ignores_an_error_is_ended(void **state) {
    expect_end(3, "HOW=refusal", "to fill region \"x\"");
    expect_end(0, "HOW=failure", "the pivot is zero");
    expect_end(0, "HOW=null", "NULL");

    struct job_result job = JOB(.ranks = 2, .scenario = "ignoring", .env = ARGS("HOW=finite"));
    assert_status(&job.run, 7);
    job_result_free(&job);
}

/* ---- Descriptors and directories ---- */

static void close_standard_descriptors(void) {
    for (int descriptor = 0; descriptor <= 2; descriptor++)
        close(descriptor);
}

static bool standard_descriptors_act_as_closed(void) {
    for (int descriptor = 0; descriptor <= 2; descriptor++)
        if (write(descriptor, "text", 4) >= 0 || errno != EBADF ||
            read(descriptor, &(char){0}, 0) >= 0 || errno != EBADF)
            return false;
    return true;
}

static int run_closed(void) {
    if (is("before")) close_standard_descriptors();
    rt = tsr_init();
    if (is("after")) close_standard_descriptors();
    tsr_region *x = number(3);
    tsr_list all = TSR_TENSORS(TSR_TENSOR("x", x));
    for (int step = 0; step < 3; step++) {
        tsr_checkpoint(rt, .path = "x.safetensors", .tensors = all);
        if (!standard_descriptors_act_as_closed()) return 2;
        launch_halve(x);
    }
    double value = 0;
    tsr_restore(rt, .path = "x.safetensors", .tensors = all);
    tsr_region_read(x, &value, sizeof value);
    return tsr_finalize(rt) != TSR_OK || value != 0.75;
}

static void test_closed_descriptors_are_not_reused(void **state) {
    for (const char *const *how = ARGS("HOW=before", "HOW=after"); *how; how++)
        for (int ranks = 0; ranks <= 2; ranks += 2) {
            struct job_result job =
                JOB(.ranks = ranks, .scenario = "closed", .directory = test_directory,
                    .env = ARGS(*how, "TSR_PROFILE=trace.json"));
            assert_status(&job.run, 0);
            job_result_free(&job);
        }
}

static int run_moving(void) {
    mkdir("first", 0700);
    REQUIRE(!chdir("first"));
    setenv("TSR_GRAPH", "own.dot", 1);
    rt = tsr_init();
    REQUIRE(!chdir("/"));
    launch_halve(number(1));
    return tsr_finalize(rt) != TSR_OK;
}

static void test_paths_in_settings_do_not_move(void **state) {
    struct job_result job = JOB(.ranks = 2, .scenario = "moving", .directory = test_directory,
                                .env = ARGS("TSR_STATS=stats.json", "TSR_PROFILE=trace.json"));
    assert_status(&job.run, 0);
    job_result_free(&job);
    struct outcome run =
        RUN(ARGS("ls", "stats.json", "trace.json", "first/own.dot"), .directory = test_directory);
    assert_status(&run, 0);
    outcome_free(&run);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {{"fork", run_fork},
                                                {"ignoring", run_ignoring},
                                                {"closed", run_closed},
                                                {"moving", run_moving},
                                                {0}};
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_child_cannot_reach_the_job),
        cmocka_unit_test(test_a_loop_that_ignores_an_error_is_ended),
        TEST_IN_DIRECTORY(test_closed_descriptors_are_not_reused),
        TEST_IN_DIRECTORY(test_paths_in_settings_do_not_move),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
