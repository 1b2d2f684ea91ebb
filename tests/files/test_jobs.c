/* Usage: test_jobs TEST_CALLS TEST_TENSORS FAILING_SAVE
 * Runs those programs as jobs, each in a new directory, and looks at what they leave there. */
#include "tests/files/fixtures.h"
#include "tests/support/setup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *test_calls, *test_tensors, *failing_save;

static void assert_prints(const char *const *argv, const char *text) {
    struct outcome run = RUN(argv, .directory = test_directory);
    assert_status(&run, 0);
    assert_string_equal(run.out, text);
    outcome_free(&run);
}

/* With no launcher if `ranks` is NULL. */
static struct outcome run_job(const char *ranks, const char *program, const char *argument) {
    const char *argv[] = {TSR_LAUNCH, "-n", ranks, program, argument, NULL};
    struct outcome run = RUN(ranks ? argv : argv + 3, .directory = test_directory);
    assert_prints(ARGS("find", ".", "-name", ".?*"), "");
    return run;
}

static void assert_passes(const char *ranks, const char *program) {
    struct outcome run = run_job(ranks, program, NULL);
    assert_status(&run, 0);
    assert_contains(run.err, "PASSED");
    outcome_free(&run);
}

static void test_calls_on(void **state) {
    assert_passes(*state, test_calls);
}

static void test_tensors_on(void **state) {
    assert_passes(*state, test_tensors);
}

static void test_failing_saves_on(void **state) {
    static const char *const cases[][2] = {{"task", "out of luck"},
                                           {"write", "cannot save out.npy: File too large"},
                                           {"input", "in.npy: it changed before the load"},
                                           {"kill", NULL}};
    char out[128];
    snprintf(out, sizeof out, "%s/out.npy", test_directory);
    write_file(out, "old", 3);
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        struct outcome run = run_job(*state, failing_save, cases[c][0]);
        assert_status(&run, cases[c][1] ? 1 : 137);
        if (cases[c][1]) {
            assert_contains(run.err, cases[c][1]);
            assert_int_equal(count_occurrences(run.err, cases[c][1]), 1);
            assert_contains(run.err, "failing_save.c:");
        }
        assert_prints(ARGS("cat", "out.npy"), "old");
        outcome_free(&run);
    }
}

#define ON(test, ranks)                                                                            \
    { #test " " #ranks, test, test_directory_create, test_directory_remove, ranks }

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    test_calls = argv[1];
    test_tensors = argv[2];
    failing_save = argv[3];
    const struct CMUnitTest tests[] = {
        ON(test_calls_on, NULL),        ON(test_calls_on, "2"),   ON(test_calls_on, "5"),
        ON(test_tensors_on, NULL),      ON(test_tensors_on, "3"), ON(test_failing_saves_on, NULL),
        ON(test_failing_saves_on, "3"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
