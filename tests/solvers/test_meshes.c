/* The examples multigrid and amr, run as their users run them. Each checks its own result, which on
 * CPUs must also be the same however it is cut. */
#include "tests/programs/job.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SKIPPED = 77 };

static const char *multigrid, *amr;

struct solution {
    double error;
    int64_t count; /* the job's total of one count */
    int64_t live_bytes;
};

static struct solution solve(int ranks, const char *const *argv, const char *const *env,
                             const char *key) {
    static const char right[] = "the result is right: error ", patches[] = " patches and ";
    struct job_result job = JOB(.ranks = ranks, .argv = argv, .env = env);
    assert_status(&job.run, 0);
    assert_int_equal(count_occurrences(job.run.out, right), 1);
    const char *live = strstr(job.run.out, patches);
    struct solution solution = {strtod(strstr(job.run.out, right) + strlen(right), NULL),
                                stats_count(job.stats, key),
                                live ? strtoll(live + strlen(patches), NULL, 10) : 0};
    job_result_free(&job);
    return solution;
}

/* The disc of patches crosses the square's edges. */
#define SMALL_AMR ARGS(amr, "--size=256", "--patch=16", "--steps=200", "--every=7")
#define SMALL_MULTIGRID ARGS(multigrid, "--size=32", "--cycles=6", "--whole=4")

static void test_any_number_of_ranks(void **state) {
    (void)state;
    const char *const *const commands[] = {SMALL_MULTIGRID, SMALL_AMR};
    for (int c = 0; c < 2; c++) {
        struct solution alone = solve(1, commands[c], NULL, "bytes_sent");
        struct solution three = solve(3, commands[c], NULL, "bytes_sent");
        assert_true(alone.error > 0 && alone.error == three.error);
        assert_true(alone.count == 0 && three.count > 0);
    }
}

static void test_cycles_are_replayed(void **state) {
    (void)state;
    enum { LAUNCHES = 50 * (6 + 5 + 5 + 3) }; /* on levels of 16, 8, 4 and 2 cells a side */
    for (int ranks = 1; ranks <= 3; ranks += 2)
        assert_in_range(
            solve(ranks, ARGS(multigrid, "--size=16", "--cycles=50", "--whole=4"), NULL, "replays")
                .count,
            ranks * LAUNCHES / 2, ranks * LAUNCHES);
}

/* The only tile is a patch at first, and no longer once the disc has left its centre. */
static void test_a_level_may_have_no_patches(void **state) {
    (void)state;
    solve(3, ARGS(amr, "--size=64", "--patch=64", "--steps=300", "--every=10"), NULL, "tasks");
}

/* In the first job the disc's bounds move twice. In the second it moves by more than its radius,
 * and is so small that the room left around it counts for more. */
static void test_memory_follows_the_patches(void **state) {
    (void)state;
    const char *const *env = ARGS("TSR_WORKERS=1");
    struct solution large = solve(1, ARGS(amr, "--steps=210"), env, "peak_memory");
    assert_in_range(large.count, large.live_bytes, large.live_bytes * 3 / 2);
    struct solution small = solve(1, ARGS(amr, "--size=768", "--steps=1000"), env, "peak_memory");
    assert_in_range(small.count, small.live_bytes, 2 * small.live_bytes);
}

static void test_on_gpus(void **state) {
    (void)state;
    const char *const *const commands[] = {SMALL_MULTIGRID, SMALL_AMR};
    for (int c = 0; c < 2; c++) {
        double expected = solve(1, commands[c], NULL, "tasks").error;
        for (int ranks = 1; ranks <= 3; ranks += 2) {
            struct solution found =
                solve(ranks, commands[c], ARGS("TSR_GPU=on", "TSR_NCCL=shared"), "gpu_tasks");
            assert_true(found.count > 0);
            assert_float_equal(found.error / expected, 1, 1e-6);
        }
    }
}

static bool gpu_is_expected(void) {
    const char *setting = getenv("TSR_GPU");
    if (setting && !strcmp(setting, "on")) return true;
    struct outcome probe = RUN(ARGS(amr, "--help"), .env = ARGS("TSR_GPU=on"));
    bool found = probe.status == 0;
    outcome_free(&probe);
    return found;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    multigrid = argv[1];
    amr = argv[2];
    const struct CMUnitTest on_cpus[] = {
        cmocka_unit_test(test_any_number_of_ranks),
        cmocka_unit_test(test_cycles_are_replayed),
        cmocka_unit_test(test_a_level_may_have_no_patches),
        cmocka_unit_test(test_memory_follows_the_patches),
    };
    const struct CMUnitTest on_gpu[] = {cmocka_unit_test(test_on_gpus)};
    if (!strcmp(argv[3], "cpu")) return cmocka_run_group_tests(on_cpus, NULL, NULL);
    if (gpu_is_expected()) return cmocka_run_group_tests(on_gpu, NULL, NULL);
    puts("skipped: there is no GPU");
    return SKIPPED;
}
