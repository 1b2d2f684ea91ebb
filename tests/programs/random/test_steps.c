/* The programs of steps.c agree with their model, and their counts do not depend on replay.
 *
 * Usage: test-random-steps RANDOM_STEPS */
#include "tests/programs/job.h"

#include <stdlib.h>

static char *random_steps;

static struct job_result run_seeds(int ranks, const char *first, const char *last,
                                   const char *workers, const char *setting) {
    struct job_result job = JOB(ranks, .argv = ARGS(random_steps, first, last),
                                .env = ARGS(workers, setting), .deadline_s = 240);
    assert_status(&job.run, 0);
    return job;
}

/* Whether a loop is compiled depends on its tasks' times, but among so many some are. */
static void test_programs_agree_with_the_model(void **state) {
    (void)state;
    static const struct {
        int ranks;
        const char *workers, *first, *last;
    } runs[] = {{1, "TSR_WORKERS=1", "1", "8"},
                {1, "TSR_WORKERS=2", "9", "16"},
                {1, "TSR_WORKERS=16", "17", "22"},
                {2, "TSR_WORKERS=1", "23", "30"},
                {3, "TSR_WORKERS=2", "32", "35"}};
    int64_t compiled[2] = {0, 0};
    for (size_t r = 0; r < sizeof runs / sizeof *runs; r++) {
        struct job_result job =
            run_seeds(runs[r].ranks, runs[r].first, runs[r].last, runs[r].workers, NULL);
        compiled[runs[r].ranks > 1] += stats_count(job.stats, "compiled_calls");
        job_result_free(&job);
    }
    assert_true(compiled[0] > 0 && compiled[1] > 0);
}

static void test_counts_are_those_of_analysed_calls(void **state) {
    (void)state;
    struct job_result on = run_seeds(2, "40", "42", "TSR_WORKERS=1", NULL);
    struct job_result off = run_seeds(2, "40", "42", "TSR_WORKERS=1", "TSR_REUSE=off");
    assert_int_equal(stats_count(off.stats, "compiled_calls"), 0);
    for (const char *const *key = ARGS("tasks", "messages", "bytes_sent"); *key; key++)
        assert_int_equal(stats_count(on.stats, *key), stats_count(off.stats, *key));
    for (const char *const *key = ARGS("by_task", "collectives"); *key; key++)
        assert_true(json_equal(json_object_get(on.stats, *key), json_object_get(off.stats, *key)));
    job_result_free(&on);
    job_result_free(&off);
}

/* Each rank decides alone whether to replay a call. */
static void test_a_rank_that_never_replays_agrees_with_the_others(void **state) {
    (void)state;
    const char *script = "[ $TESSERA_RANK != 1 ] || export TSR_REUSE=off; exec \"$0\" 43 46 2";
    struct job_result job = JOB(3, .argv = ARGS("sh", "-c", script, random_steps),
                                .env = ARGS("TSR_WORKERS=1"), .deadline_s = 240);
    assert_status(&job.run, 0);
    assert_true(stats_count(stats_rank(job.stats, 0), "replays") > 0);
    assert_int_equal(stats_count(stats_rank(job.stats, 1), "replays"), 0);
    job_result_free(&job);
}

int main(int argc, char **argv) {
    if (argc != 2 || !(random_steps = realpath(argv[1], NULL))) return 2;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_programs_agree_with_the_model),
        cmocka_unit_test(test_counts_are_those_of_analysed_calls),
        cmocka_unit_test(test_a_rank_that_never_replays_agrees_with_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
