/* Random kernels and random graphs as OpenCL C, on any device. Each runs alone and on three ranks,
 * with too little memory on the device for all of its tensors.
 *
 * Usage: test-opencl-generated RANDOM_KERNELS RANDOM_GRAPHS */
#include "tests/programs/job.h"
#include "tests/support/setup.h"
#include "tests/tile/samples.h"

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

/* Doubles the first elements of an array, in one tile. */
static int run_one_tile(int64_t size) {
    tsr_runtime *rt = tsr_init();
    tsr_tile_kernel *k = tsr_tile_create("twice");
    val y = OUTPUT("y", TSR_F32, "N"), x = OP("load", OF(y, INT(0)), .shape = TSR_SHAPE(size));
    DO("store", y, INT(0), DO("add", x, x));
    float values[] = {3, 5};
    tsr_region *region = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(2));
    tsr_region_write(region, values, sizeof values);
    tsr_launch(rt, .task = tsr_tile_task(rt, .kernels = TSR_KERNELS(k)),
               .access = TSR_ACCESS(TSR_READ_WRITE(region)));
    tsr_region_read(region, values, sizeof values);
    tsr_tile_destroy(k);
    int status = tsr_gpu(rt)->is_cpu ? 0 : SKIPPED;
    return tsr_finalize(rt) || values[0] != 6 || values[1] != 10 ? 1 : status;
}

/* A device that is a CPU has no room for a tile of 4 MiB. */
static void the_cpu_runs_what_does_not_fit(void **state) {
    (void)state;
    struct job_result job =
        JOB(.argv = ARGS(test_program_path(), "1048576"), .env = ARGS("TSR_GPU=opencl"));
    if (job.run.status == SKIPPED) skip();
    assert_status(&job.run, 0);
    assert_int_equal(stats_count(job.stats, "gpu_tasks"), 0);
    job_result_free(&job);
}

int main(int argc, char **argv) {
    if (argc == 2) return run_one_tile(strtol(argv[1], NULL, 10));
    if (argc != 3 || !(kernels = realpath(argv[1], NULL)) || !(graphs = realpath(argv[2], NULL)))
        return 2;
    snprintf(cache, sizeof cache, "TILE_TEST_CACHE=%s", getenv("XDG_CACHE_HOME"));
    struct outcome probe = RUN(ARGS(kernels, "0", "0"), .env = ARGS("TILE_TEST_GPU=opencl", cache));
    bool is_absent = probe.status == SKIPPED;
    outcome_free(&probe);
    if (is_absent) return SKIPPED;
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_kernels_are_right),
                                       cmocka_unit_test(random_graphs_are_right),
                                       cmocka_unit_test(the_cpu_runs_what_does_not_fit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
