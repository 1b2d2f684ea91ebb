/* One system's version of Task Bench passes its input check on every pattern, and fails it when the
 * dependences are dropped. */
#include "tests/support/command.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { SKIPPED = 77 };

static const char *program;
static const char *launcher; /* what goes before it on a shell's command line */

static struct outcome run(const char *pattern, const char *options) {
    char line[1024];
    snprintf(line, sizeof line, "%s \"$0\" %s --iterations 200 --steps 10 --window 10 %s", launcher,
             pattern, options);
    struct running *running =
        START(ARGS("bash", "-c", line, program), .env = ARGS("TSR_GPU=off", "OMP_NUM_THREADS=2"));

    /* LLVM's OpenMP leaves this behind when a failed check ends the process. */
    snprintf(line, sizeof line, "/dev/shm/__KMP_REGISTERED_LIB_%d_%u", command_pid(running),
             getuid());
    struct outcome outcome = command_finish(running);
    unlink(line);
    return outcome;
}

static void test_every_pattern(void **state) {
    (void)state;
    const char *const *patterns =
        ARGS("trivial", "stencil", "periodic", "sweep", "tree", "fft", "all", "random");
    for (; *patterns; patterns++) {
        struct outcome outcome = run(*patterns, "--width 11");
        assert_status(&outcome, 0);
        assert_int_equal(count_occurrences(outcome.out, "every input was right"), 1);
        outcome_free(&outcome);
    }
}

static void test_dropped_dependences(void **state) {
    (void)state;
    struct outcome outcome = run("stencil", "--width 2 --drop 1");
    assert_status(&outcome, 1);
    assert_contains(outcome.err, "wrong input");
    assert_null(strstr(outcome.out, "every input was right"));
    outcome_free(&outcome);
}

static bool launcher_skips(void) {
    if (!strstr(launcher, "need_mpi")) return false;
    struct outcome outcome = run("--help", "");
    bool skips = outcome.status == SKIPPED;
    outcome_free(&outcome);
    return skips;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    program = argv[1];
    launcher = argv[2];
    if (!*program || launcher_skips()) {
        puts("skipped: this peer is missing, cannot run here, or would run under a sanitizer");
        return SKIPPED;
    }

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_pattern),
        cmocka_unit_test(test_dropped_dependences),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
