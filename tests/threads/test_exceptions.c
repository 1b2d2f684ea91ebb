/* A C++ exception is the failure of the task or operator that threw it, on any thread.
 * Usage: test-exceptions [THROWER] */
#include "tests/programs/job.h"

static const char *thrower;

static void expect(int ranks, const char *where, const char *what, const char *setting,
                   const char *who, const char *message) {
    struct job_result job =
        JOB(.ranks = ranks, .argv = ARGS(thrower, where, what), .env = ARGS(setting));
    assert_status(&job.run, 1);
    assert_int_equal(count_occurrences(job.run.err, "\n"), 1);
    assert_contains(job.run.err, who);
    assert_contains(job.run.err, message);
    if (ranks < 2) assert_string_equal(job.run.out, "read 0, unwound 1, in flight 0\n");
    job_result_free(&job);
}

static const char TASK[] = ": task \"step\" failed at point (0) on rank ";
static const char STANDARD[] = "it threw an exception of type std::runtime_error: no pivot";

static void on_any_thread(void **state) {
    for (const char *const *where = ARGS("worker", "program", "effect", "serves"); *where; where++)
        expect(0, *where, "standard", "TSR_WORKERS=2", TASK, STANDARD);
    expect(2, "worker", "standard", "TSR_WORKERS=1", "thrower.cc:", STANDARD);
    expect(0, "worker", "standard", "TSR_CHECK=1", TASK, STANDARD);
}

static void of_any_type(void **state) {
    expect(0, "program", "int", "TSR_WORKERS=1", TASK, "an exception of type int\n");
    expect(0, "program", "derived", "TSR_WORKERS=1", TASK, "of type bad_cell: cell 7\n");
    expect(0, "program", "rethrown", "TSR_WORKERS=1", TASK, "of type bad_cell: cell 7\n");
}

static void from_an_operator(void **state) {
    for (int ranks = 0; ranks <= 2; ranks += 2)
        expect(ranks, "fold", "standard", ranks ? "TSR_WORKERS=1" : "TSR_REPRODUCIBLE=1",
               "operator \"mix\" failed on rank ", STANDARD);
}

static void a_task_may_catch_its_own(void **state) {
    struct job_result job = JOB(.argv = ARGS(thrower, "within", "standard"));
    assert_status(&job.run, 0);
    assert_string_equal(job.run.err, "");
    assert_string_equal(job.run.out, "read 1, unwound 1, in flight 0\n");
    job_result_free(&job);
}

int main(int argc, char **argv) {
    if (argc < 2) return 77;
    thrower = argv[1];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(on_any_thread),
        cmocka_unit_test(of_any_type),
        cmocka_unit_test(from_an_operator),
        cmocka_unit_test(a_task_may_catch_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
