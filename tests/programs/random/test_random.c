/* Random programs agree with the serial model, on several numbers of ranks and under two mappers.
 *
 * Usage: test-random RANDOM_PROGRAMS cpu|gpu
 * A failure names a seed. To see that program alone: random-programs [--scatter] --print SEED */
#include "tests/programs/job.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SEEDS = SANITIZED ? 50 : 500, ENOUGH_FOR_ALL_KINDS = 50, SKIPPED = 77 };

struct run {
    const char *name;
    int ranks;
    bool scatter;
    int seeds;
    const char *setting;
};

static const struct run cpu_runs[] = {
    {"1 rank", 1, false, SEEDS, NULL},
    {"2 ranks", 2, false, SEEDS, NULL},
    {"3 ranks", 3, false, SEEDS, NULL},
    {"7 ranks", 7, false, SEEDS, NULL},
    {"1 rank, scattered, 4 workers", 1, true, SEEDS, "TSR_WORKERS=4"},
    {"2 ranks, scattered, 2 workers", 2, true, SEEDS, "TSR_WORKERS=2"},
    {"3 ranks, scattered", 3, true, SEEDS, NULL},
    {"7 ranks, scattered", 7, true, SEEDS, NULL},
    {"3 ranks, scattered, a window of 1", 3, true, SEEDS / 10, "TSR_WINDOW=1"},
};

/* Ranks that share a GPU take turns on it, so they get fewer programs. On 7 ranks the default
 * mapper would have NCCL make a communicator for each of dozens of groups. */
static const struct run gpu_runs[] = {
    {"1 rank", 1, false, 500, NULL},
    {"1 rank, scattered", 1, true, 500, NULL},
    {"2 ranks through NCCL", 2, false, 50, "TSR_NCCL=shared"},
    {"2 ranks through NCCL, scattered", 2, true, 50, "TSR_NCCL=shared"},
    {"3 ranks through NCCL, scattered", 3, true, 30, "TSR_NCCL=shared"},
    {"7 ranks through NCCL, scattered", 7, true, 10, "TSR_NCCL=shared"},
    {"3 ranks without NCCL, scattered", 3, true, 30, "TSR_NCCL=off"},
};

static const char *random_programs;

static long long number_before(const char *text, const char *word) {
    const char *at = strstr(text, word);
    assert_non_null(at);
    while (at > text && at[-1] != ' ')
        at--;
    return strtoll(at, NULL, 10);
}

static struct job_result run_programs(const struct run *run, const char *gpu) {
    char seeds[32];
    snprintf(seeds, sizeof seeds, "1-%d", run->seeds);
    struct job_result job = JOB(run->ranks, .env = ARGS(gpu, run->setting), .deadline_s = 240,
                                .argv = run->scatter ? ARGS(random_programs, "--scatter", seeds)
                                                     : ARGS(random_programs, seeds));
    assert_status(&job.run, 0);
    assert_int_equal(number_before(job.run.out, " programs agree"), run->seeds);
    assert_int_equal(number_before(job.run.out, " points"), stats_count(job.stats, "tasks"));
    assert_true(number_before(job.run.out, " overwrites") > 0);
    for (int r = 0; r < run->ranks; r++)
        assert_true(stats_count(stats_rank(job.stats, r), "tasks") > 0);
    assert_int_equal(stats_count(job.stats, "bytes_sent") > 0, run->ranks > 1);
    return job;
}

static void assert_all_ran(const json_t *stats, const char *key, const char *const *names) {
    for (; *names; names++)
        if (!stats_named(stats, key, *names)) fail_msg("none of the %s was %s", key, *names);
}

static void test_on_cpus(void **state) {
    const struct run *run = *state;
    struct job_result job = run_programs(run, "TSR_GPU=off");
    assert_int_equal(stats_count(job.stats, "gpu_tasks"), 0);
    if (run->ranks >= 3 && run->seeds >= ENOUGH_FOR_ALL_KINDS) {
        assert_all_ran(job.stats, "collectives",
                       ARGS("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast",
                            "reduce", "scatter", "gather"));
        if (run->scatter) assert_all_ran(job.stats, "algorithms", ARGS("direct", "ring", "tree"));
    }
    job_result_free(&job);
}

static void test_on_gpu(void **state) {
    const struct run *run = *state;
    struct job_result job = run_programs(run, "TSR_GPU=on");
    assert_in_range(stats_count(job.stats, "gpu_tasks"), 1, stats_count(job.stats, "tasks") - 1);
    bool nccl = run->setting && !strcmp(run->setting, "TSR_NCCL=shared");
    assert_int_equal(stats_count(job.stats, "nccl_calls") > 0, nccl);
    if (run->ranks <= 3) assert_int_equal(stats_named(job.stats, "algorithms", "nccl") > 0, nccl);
    job_result_free(&job);
}

static bool gpu_is_expected(void) {
    const char *setting = getenv("TSR_GPU");
    if (setting && !strcmp(setting, "on")) return true;
    struct outcome probe = RUN(ARGS(random_programs, "--has-gpu"));
    bool absent = probe.status == SKIPPED;
    outcome_free(&probe);
    return !absent;
}

#define RUN_ALL(runs, test) run_all(runs, sizeof runs / sizeof *runs, test)

static int run_all(const struct run *runs, size_t count, CMUnitTestFunction test) {
    struct CMUnitTest tests[16];
    for (size_t r = 0; r < count; r++)
        tests[r] = (struct CMUnitTest){runs[r].name, test, .initial_state = (void *)&runs[r]};
    return _cmocka_run_group_tests("random programs", tests, count, NULL, NULL);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    random_programs = argv[1];
    if (!strcmp(argv[2], "cpu")) return RUN_ALL(cpu_runs, test_on_cpus);
    if (gpu_is_expected()) return RUN_ALL(gpu_runs, test_on_gpu);
    puts("skipped: there is no GPU, or nvcc was not found");
    return SKIPPED;
}
