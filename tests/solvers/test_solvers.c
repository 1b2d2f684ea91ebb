/* The examples heat and cholesky, run as their users run them. Each checks its own result. */
#include "tests/programs/job.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SKIPPED = 77 };

static const char *heat, *cholesky;

/* Returns the job's total of one count. */
static int64_t solve(int ranks, const char *const *argv, const char *const *env, const char *key) {
    struct job_result job = JOB(.ranks = ranks, .argv = argv, .env = env);
    assert_status(&job.run, 0);
    assert_int_equal(count_occurrences(job.run.out, "the result is right"), 1);
    int64_t count = stats_count(job.stats, key);
    job_result_free(&job);
    return count;
}

static void refuse(int ranks, const char *const *argv, const char *const *env, int status,
                   const char *message) {
    struct job_result job = JOB(.ranks = ranks, .argv = argv, .env = env);
    assert_status(&job.run, status);
    assert_contains(job.run.err, message);
    assert_int_equal(count_occurrences(job.run.err, message), 1);
    assert_string_equal(job.run.out, "");
    job_result_free(&job);
}

static void test_any_number_of_ranks(void **state) {
    (void)state;
    static const int counts[] = {1, 2, 3, 7};
    for (size_t c = 0; c < sizeof counts / sizeof *counts; c++) {
        int ranks = counts[c];
        int64_t sent =
            solve(ranks, ARGS(heat, "--size=101", "--steps=21", "--across=3"), NULL, "bytes_sent");
        assert_int_equal(sent > 0, ranks > 1);
        sent = solve(ranks, ARGS(cholesky, "--size=203", "--tile=24"), NULL, "bytes_sent");
        assert_int_equal(sent > 0, ranks > 1);
    }
}

static void test_odd_sizes(void **state) {
    (void)state;
    solve(0, ARGS(heat, "--size", "3", "--across", "5"), NULL, "tasks");
    solve(0, ARGS(cholesky, "--size", "1"), NULL, "tasks");
    solve(3, ARGS(cholesky, "--size", "129", "--repeat", "2"), NULL, "tasks");
    solve(0, ARGS(cholesky, "--size", "20", "--tile", "1"), ARGS("TSR_WORKERS=4"), "tasks");
}

/* The bytes of one step, as the difference that ten more of them make. */
static int64_t bytes_a_step(int ranks, const char *down, const char *across) {
    int64_t few = solve(ranks, ARGS(heat, "--size=60", "--steps=0", down, across), 0, "bytes_sent");
    int64_t more =
        solve(ranks, ARGS(heat, "--size=60", "--steps=10", down, across), 0, "bytes_sent");
    assert_int_equal((more - few) % 10, 0);
    return (more - few) / 10;
}

static void test_a_step_sends_its_halos(void **state) {
    (void)state;
    /* A row each way over two borders between ranks, and nothing between a rank's own blocks. */
    assert_int_equal(bytes_a_step(3, "--down=6", "--across=1"), sizeof(double) * 2 * 2 * 60);
    /* Each quarter gets two sides and a corner. */
    assert_int_equal(bytes_a_step(4, "--down=2", "--across=2"), sizeof(double) * 4 * (30 + 30 + 1));
}

/* Of 4 x 4 tiles on two ranks, which have alternate rows, all but the last row go to the other rank
 * once. The check moves only vectors, which come to less than a tile. */
static void test_tiles_move_once(void **state) {
    (void)state;
    int64_t sent = solve(2, ARGS(cholesky, "--size=512", "--tile=128"), NULL, "bytes_sent");
    assert_int_equal(sent / (sizeof(double) * 128 * 128), 1 + 2 + 3);
}

/* By its eigenvalues, this is the first minor that is not positive. It ends in a later tile. */
static void refuse_indefinite(int ranks, const char *const *env) {
    refuse(ranks, ARGS(cholesky, "--size=200", "--tile=16", "--diagonal=4"), env, 1,
           "cholesky: the leading minor of order 51 is not positive");
}

static void test_mistakes(void **state) {
    (void)state;
    refuse_indefinite(2, NULL);
    refuse(2, ARGS(heat, "--size", "2"), NULL, 2, "heat: --size takes a number from 3 to");
    refuse(0, ARGS(heat, "--steps=1e3"), NULL, 2, "not \"1e3\"");
    refuse(0, ARGS(heat, "--steps"), NULL, 2, "--steps takes a number");
    refuse(0, ARGS(heat, "--step", "1"), NULL, 2, "there is no option \"--step\"");
    refuse(0, ARGS(cholesky, "--size=2000", "--tile=1"), NULL, 2, "at most 1024 times --tile");
}

/* Ten steps on 16 x 2 blocks, and 10 x 10 tiles of which the last are short. */
#define LARGE_HEAT ARGS(heat, "--size=1500", "--steps=10", "--down=16", "--across=2")
#define LARGE_CHOLESKY ARGS(cholesky, "--size=2500", "--tile=256")

static void test_one_gpu(void **state) {
    (void)state;
    const char *const *env = ARGS("TSR_GPU=on");
    /* Two starts and the steps; then the fill and four products, and the factorisation. */
    assert_int_equal(solve(1, LARGE_HEAT, env, "gpu_tasks"), 32 * (2 + 10));
    assert_int_equal(solve(1, LARGE_CHOLESKY, env, "gpu_tasks"), 5 * 55 + 10 * 11 * 12 / 6);
    refuse_indefinite(1, env);
}

static void test_two_ranks_through_nccl(void **state) {
    (void)state;
    const char *const *env = ARGS("TSR_GPU=on", "TSR_NCCL=shared");
    assert_true(solve(2, LARGE_HEAT, env, "nccl_calls") > 0);
    assert_true(solve(2, LARGE_CHOLESKY, env, "nccl_calls") > 0);
}

/* They work on 36 and 28 MB. */
static void test_small_gpu(void **state) {
    (void)state;
    const char *const *env = ARGS("TSR_GPU=on", "TSR_GPU_MEMORY=8M");
    assert_true(solve(1, LARGE_HEAT, env, "evictions") > 0);
    assert_true(solve(1, LARGE_CHOLESKY, env, "evictions") > 0);
}

static bool gpu_is_expected(void) {
    const char *setting = getenv("TSR_GPU");
    if (setting && !strcmp(setting, "on")) return true;
    struct outcome probe = RUN(ARGS(heat, "--help"), .env = ARGS("TSR_GPU=on"));
    bool found = probe.status == 0;
    outcome_free(&probe);
    return found && HAVE_CUDA;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    heat = argv[1];
    cholesky = argv[2];
    const struct CMUnitTest on_cpus[] = {
        cmocka_unit_test(test_any_number_of_ranks),
        cmocka_unit_test(test_odd_sizes),
        cmocka_unit_test(test_a_step_sends_its_halos),
        cmocka_unit_test(test_tiles_move_once),
        cmocka_unit_test(test_mistakes),
    };
    const struct CMUnitTest on_gpu[] = {
        cmocka_unit_test(test_one_gpu),
        cmocka_unit_test(test_two_ranks_through_nccl),
        cmocka_unit_test(test_small_gpu),
    };
    if (!strcmp(argv[3], "cpu")) return cmocka_run_group_tests(on_cpus, NULL, NULL);
    if (gpu_is_expected()) return cmocka_run_group_tests(on_gpu, NULL, NULL);
    puts("skipped: there is no GPU, or nvcc or cuSOLVER was not found");
    return SKIPPED;
}
