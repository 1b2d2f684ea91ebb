/* examples/mlp_train learns, and under TSR_REPRODUCIBLE does so alike on any number of ranks.
 *
 * Usage: test-training MLP_TRAIN */
#include "tests/programs/job.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *mlp_train;

static struct job_result train(int ranks, const char *steps, const char *setting) {
    struct job_result job = JOB(ranks, .argv = ARGS(mlp_train, "--steps", steps),
                                .env = ARGS(setting), .deadline_s = 200);
    assert_status(&job.run, 0);
    return job;
}

static double loss_after(const struct job_result *job, const char *words) {
    assert_contains(job->run.out, words);
    return strtod(strstr(job->run.out, words) + strlen(words), NULL);
}

static void the_loss_falls_in_both_modes(void **state) {
    (void)state;
    struct job_result usual = train(4, "100", "TSR_REPRODUCIBLE=0");
    struct job_result ordered = train(1, "100", "TSR_REPRODUCIBLE=1");
    double last = loss_after(&usual, "step 100 loss ");
    assert_true(last < loss_after(&usual, "step 1 loss ") / 4);
    assert_true(fabs(loss_after(&ordered, "step 100 loss ") - last) < last / 1000);
    assert_string_not_equal(usual.run.out, ordered.run.out);
    job_result_free(&usual);
    job_result_free(&ordered);
}

static void the_loss_has_the_same_bits_on_1_4_and_72_ranks(void **state) {
    (void)state;
    struct job_result alone = train(1, "10", "TSR_REPRODUCIBLE=1");
    assert_true(loss_after(&alone, "step 10 loss ") > 0);
    for (const int *ranks = (const int[]){4, 72, 0}; *ranks; ranks++) {
        struct job_result job = train(*ranks, "10", "TSR_REPRODUCIBLE=1");
        assert_string_equal(job.run.out, alone.run.out);
        assert_true(stats_count(stats_rank(job.stats, *ranks - 1), "tasks") > 0);
        job_result_free(&job);
    }
    job_result_free(&alone);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    mlp_train = argv[1];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_loss_falls_in_both_modes),
        cmocka_unit_test(the_loss_has_the_same_bits_on_1_4_and_72_ranks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
