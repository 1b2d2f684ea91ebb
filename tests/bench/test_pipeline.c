/* Under the default mapper, a pipeline's stages keep their tasks and their weights.
 *
 * Usage: test-pipeline PIPELINE */
#include "tests/programs/job.h"

#include <stdio.h>

/* As in bench/pipeline.c, which takes two steps in each of three orders. */
enum { STAGES = 4, PASSES = 2 * 3 * 16, VALUE_BYTES = 8 * 256 * 4, WEIGHT_BYTES = 4096 * 256 * 4 };

static const char *pipeline;

static void check_rank(const json_t *stats, int own, int ranks_of_stage) {
    for (int stage = 0; stage < STAGES; stage++) {
        for (const char *const *job = ARGS("forward", "backward"); *job; job++) {
            char name[32];
            snprintf(name, sizeof name, "%s %d", *job, stage);
            assert_int_equal(stats_named(stats, "by_task", name), stage == own ? PASSES : 0);
        }
    }
    int neighbours = (own > 0) + (own < STAGES - 1);
    assert_int_equal(stats_count(stats, "bytes_sent"),
                     neighbours * PASSES * VALUE_BYTES / ranks_of_stage);
    int share = WEIGHT_BYTES / ranks_of_stage;
    assert_in_range(stats_count(stats, "peak_memory"), share, 2 * share - 1);
}

static void only_activations_travel(void **state) {
    (void)state;
    for (int ranks_of_stage = 1; ranks_of_stage <= 2; ranks_of_stage++) {
        struct job_result job =
            JOB(STAGES * ranks_of_stage, .argv = ARGS(pipeline, "--forward", "200", "--steps", "2"),
                .env = ARGS("TSR_WORKERS=1"));
        assert_status(&job.run, 0);
        for (int rank = 0; rank < STAGES * ranks_of_stage; rank++)
            check_rank(stats_rank(job.stats, rank), rank / ranks_of_stage, ranks_of_stage);
        job_result_free(&job);
    }
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    pipeline = argv[1];
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_activations_travel)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
