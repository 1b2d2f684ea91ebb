/* Random kernels and random graphs as OpenCL C, on any device. Each runs alone and on three ranks,
 * with too little memory on the device for all of its tensors.
 *
 * Usage: test-opencl-generated RANDOM_KERNELS RANDOM_GRAPHS */
#include "tests/programs/job.h"

#include <stdbool.h>
#include <stdlib.h>

enum { SKIPPED = 77 };

static char *kernels, *graphs, cache[4096];

static void check_jobs(const char *const *argv, const char *budget) {
    for (int ranks = 0; ranks <= 3; ranks += 3) {
        struct job_result job =
            JOB(ranks, .argv = argv, .deadline_s = 140,
                .env = ARGS("TSR_GPU=opencl", "TILE_TEST_GPU=opencl", cache, budget));
        assert_status(&job.run, 0);
        assert_true(stats_count(job.stats, "gpu_tasks") > 0);
        assert_true(stats_count(job.stats, "evictions") > 0);
        job_result_free(&job);
    }
}

static void random_kernels_are_right(void **state) {
    (void)state;
    check_jobs(ARGS(kernels, "5", "2"), "TSR_GPU_MEMORY=300K");
}

static void random_graphs_are_right(void **state) {
    (void)state;
    check_jobs(ARGS(graphs, "1", "1"), "TSR_GPU_MEMORY=24K");
}

int main(int argc, char **argv) {
    if (argc != 3 || !(kernels = realpath(argv[1], NULL)) || !(graphs = realpath(argv[2], NULL)))
        return 2;
    snprintf(cache, sizeof cache, "TILE_TEST_CACHE=%s", getenv("XDG_CACHE_HOME"));
    struct outcome probe = RUN(ARGS(kernels, "0", "0"), .env = ARGS("TILE_TEST_GPU=opencl", cache));
    bool is_absent = probe.status == SKIPPED;
    outcome_free(&probe);
    if (is_absent) return SKIPPED;
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_kernels_are_right),
                                       cmocka_unit_test(random_graphs_are_right)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
