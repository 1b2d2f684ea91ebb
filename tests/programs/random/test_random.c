/* Random programs agree with the serial model, on several numbers of ranks and under two mappers.
 *
 * Usage: test-random RANDOM_PROGRAMS cpu|gpu|stand-in|opencl|hip
 * A failure names a seed. To see that program alone: random-programs [--scatter] [--crowded]
 * --print SEED */
#include "program.h"

#include "tests/programs/job.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SEEDS = SANITIZED ? 20 : 500 };
enum { ENOUGH_FOR_ALL_KINDS = 50, SKIPPED = 77 };

#define REPRODUCIBLE "TSR_REPRODUCIBLE=1"

struct run {
    const char *name;
    int ranks;
    bool scatter;
    int seeds;
    const char *setting;
    bool crowded; /* its programs have more data than TSR_GPU_MEMORY */
};

static const struct run cpu_runs[] = {
    {"1 rank", 1, false, SEEDS, NULL, false},
    {"1 rank, 1 worker", 1, false, SEEDS / 2, "TSR_WORKERS=1", false},
    {"2 ranks", 2, false, SEEDS, NULL, false},
    {"3 ranks", 3, false, SEEDS, NULL, false},
    {"7 ranks", 7, false, SEEDS, NULL, false},
    {"1 rank, scattered, 4 workers", 1, true, SEEDS, "TSR_WORKERS=4", false},
    {"2 ranks, scattered, 2 workers", 2, true, SEEDS, "TSR_WORKERS=2", false},
    {"3 ranks, scattered", 3, true, SEEDS, NULL, false},
    {"7 ranks, scattered", 7, true, SEEDS, NULL, false},
    {"3 ranks, scattered, a window of 1", 3, true, SEEDS / 10, "TSR_WINDOW=1", false},
    {"3 ranks, scattered, few copies kept", 3, true, SEEDS / 5, "TSR_COPY_MEMORY=256", false},
    {"1 rank, no reuse", 1, false, SEEDS / 5, "TSR_REUSE=off", false},
    {"3 ranks, scattered, no reuse", 3, true, SEEDS / 5, "TSR_REUSE=off", false},
    {"2 ranks, crowded", 2, false, 2, NULL, true},
    {"1 rank, reproducible", 1, false, SEEDS / 5, REPRODUCIBLE, false},
    {"3 ranks, scattered, reproducible", 3, true, SEEDS / 5, REPRODUCIBLE, false},
};

/* Ranks that share a GPU take turns on it, so they get fewer programs. On 7 ranks the default
 * mapper would have NCCL make a communicator for each of dozens of groups. */
static const struct run gpu_runs[] = {
    {"1 rank", 1, false, 500, NULL, false},
    {"1 rank, scattered", 1, true, 500, NULL, false},
    {"2 ranks through NCCL", 2, false, 500, "TSR_NCCL=shared", false},
    {"2 ranks through NCCL, scattered", 2, true, 200, "TSR_NCCL=shared", false},
    {"3 ranks through NCCL, scattered", 3, true, 150, "TSR_NCCL=shared", false},
    {"7 ranks through NCCL, scattered", 7, true, 30, "TSR_NCCL=shared", false},
    {"3 ranks without NCCL, scattered", 3, true, 100, "TSR_NCCL=off", false},
    {"3 ranks through CUDA IPC, scattered", 3, true, 100, "TSR_NCCL=auto", false},
    {"1 rank, reproducible", 1, false, 100, REPRODUCIBLE, false},
    {"3 ranks, scattered, reproducible", 3, true, 50, REPRODUCIBLE, false},
    {"1 rank, crowded", 1, false, 30, NULL, true},
    {"2 ranks through NCCL, scattered, crowded", 2, true, 8, "TSR_NCCL=shared", true},
};

/* With the stand-ins for the driver and for NCCL, each rank may have a GPU of its own. */
#define OWN_GPUS "STAND_IN_GPUS=8"
enum { STAND_IN_SEEDS = SANITIZED ? 20 : 60 };
static const struct run stand_in_runs[] = {
    {"1 rank, scattered", 1, true, STAND_IN_SEEDS, NULL, false},
    {"2 ranks through NCCL", 2, false, STAND_IN_SEEDS, OWN_GPUS, false},
    {"3 ranks through NCCL", 3, false, STAND_IN_SEEDS, OWN_GPUS, false},
    {"3 ranks through NCCL, scattered", 3, true, STAND_IN_SEEDS, "TSR_NCCL=shared", false},
    {"7 ranks through NCCL", 7, false, STAND_IN_SEEDS, OWN_GPUS, false},
    {"7 ranks through NCCL, scattered", 7, true, STAND_IN_SEEDS, OWN_GPUS, false},
    {"3 ranks, scattered, few copies kept", 3, true, STAND_IN_SEEDS, "TSR_COPY_MEMORY=256", false},
    {"3 ranks without NCCL, scattered", 3, true, STAND_IN_SEEDS, "TSR_NCCL=off", false},
    {"3 ranks through CUDA IPC, scattered", 3, true, STAND_IN_SEEDS, "TSR_NCCL=auto", false},
    {"2 ranks through NCCL, scattered, crowded", 2, true, 2, OWN_GPUS, true},
};

/* One work-item does all of a point's work. */
static const struct run opencl_runs[] = {
    {"1 rank", 1, false, 30, NULL, false},
    {"1 rank, scattered", 1, true, 30, NULL, false},
    {"3 ranks", 3, false, 20, NULL, false},
    {"3 ranks, scattered", 3, true, 20, NULL, false},
    {"1 rank, crowded", 1, false, 2, NULL, true},
    {"3 ranks, scattered, crowded", 3, true, 2, NULL, true},
};

/* With the libraries that forward HIP's calls to CUDA. */
static const struct run hip_runs[] = {
    {"1 rank, scattered", 1, true, 20, NULL, false},
    {"3 ranks through RCCL, scattered", 3, true, 20, "TSR_NCCL=shared", false},
    {"3 ranks through IPC, scattered", 3, true, 20, "TSR_NCCL=auto", false},
    {"1 rank, crowded", 1, false, 1, NULL, true},
};

static char *random_programs;
static const char *gpu_setting = "TSR_GPU=on";

static long long number_before(const char *text, const char *word) {
    const char *at = strstr(text, word);
    assert_non_null(at);
    while (at > text && at[-1] != ' ')
        at--;
    return strtoll(at, NULL, 10);
}

/* Counts the points of the programs' tasks, without their children or the runtime's own tasks.
 * Replicated launches are left out too, since how many of their points run depends on the ranks. */
static int64_t count_own_points(const json_t *stats) {
    int64_t points = -stats_count(stats, "child_tasks");
    const char *name;
    json_t *count;
    json_object_foreach(json_object_get(stats, "by_task"), name, count) {
        if (strncmp(name, "tsr_", 4) != 0 && strncmp(name, "replicated_", 11) != 0)
            points += json_integer_value(count);
    }
    return points;
}

static struct job_result run_programs(const struct run *run, const char *gpu) {
    char seeds[32];
    snprintf(seeds, sizeof seeds, "1-%d", run->seeds);
    const char *argv[5] = {random_programs};
    int argc = 1;
    if (run->scatter) argv[argc++] = "--scatter";
    if (run->crowded) argv[argc++] = "--crowded";
    argv[argc] = seeds;

    char cap[32];
    snprintf(cap, sizeof cap, "TSR_GPU_MEMORY=%d", run->crowded ? CROWDED_GPU : 0);
    char directory[] = "/tmp/tessera-random-XXXXXX";
    assert_non_null(mkdtemp(directory));
    struct job_result job = JOB(run->ranks, .argv = argv, .env = ARGS(gpu, cap, run->setting),
                                .directory = directory, .deadline_s = 240);
    int removed = rmdir(directory);
    assert_status(&job.run, 0);
    assert_int_equal(removed, 0);
    assert_int_equal(number_before(job.run.out, " programs agree"), run->seeds);
    assert_int_equal(number_before(job.run.out, " points"), count_own_points(job.stats));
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
    bool reuses = !run->setting || strcmp(run->setting, "TSR_REUSE=off") != 0;
    if (!run->crowded && run->seeds >= SEEDS / 2)
        assert_int_equal(stats_count(job.stats, "replays") > 0, reuses);
    bool reproducible = run->setting && !strcmp(run->setting, REPRODUCIBLE);
    if (run->ranks >= 3 && run->seeds >= ENOUGH_FOR_ALL_KINDS && !reproducible) {
        assert_all_ran(job.stats, "collectives",
                       ARGS("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast",
                            "reduce", "scatter", "gather"));
        if (run->scatter)
            assert_all_ran(job.stats, "algorithms",
                           ARGS("direct", "ring", "tree", "halving", "two_level"));
    }
    job_result_free(&job);
}

static void test_on_gpu(void **state) {
    const struct run *run = *state;
    struct job_result job = run_programs(run, gpu_setting);
    assert_in_range(stats_count(job.stats, "gpu_tasks"), 1, stats_count(job.stats, "tasks") - 1);
    bool nccl = run->setting &&
                (!strcmp(run->setting, "TSR_NCCL=shared") || !strcmp(run->setting, OWN_GPUS));
    assert_int_equal(stats_count(job.stats, "nccl_calls") > 0, nccl);
    if (run->ranks <= 3 && !run->crowded)
        assert_int_equal(stats_named(job.stats, "algorithms", "nccl") > 0, nccl);
    for (int r = 0; run->crowded && r < run->ranks; r++) {
        const json_t *rank = stats_rank(job.stats, r);
        assert_true(stats_count(rank, "evictions") > 0);
        assert_in_range(stats_count(rank, "peak_gpu_memory"), CROWDED_GPU * 3 / 4,
                        CROWDED_GPU * 5 / 4);
    }
    job_result_free(&job);
}

static bool gpu_is_expected(void) {
    const char *setting = getenv("TSR_GPU");
    if (setting && !strcmp(setting, "on")) return true;
    struct outcome probe = RUN(ARGS(random_programs, "--has-gpu"), .env = ARGS(gpu_setting));
    bool absent = probe.status == SKIPPED;
    if (absent) printf("skipped: there is no such GPU, or no kernel for it. %s\n", probe.err);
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
    if (argc != 3 || !(random_programs = realpath(argv[1], NULL))) return 2;
    if (!strcmp(argv[2], "cpu")) return RUN_ALL(cpu_runs, test_on_cpus);
    if (!strcmp(argv[2], "stand-in")) return RUN_ALL(stand_in_runs, test_on_gpu);
    if (!strcmp(argv[2], "opencl")) gpu_setting = "TSR_GPU=opencl";
    if (!strcmp(argv[2], "hip")) gpu_setting = "TSR_GPU=hip";
    if (!gpu_is_expected()) return SKIPPED;
    if (!strcmp(argv[2], "opencl")) return RUN_ALL(opencl_runs, test_on_gpu);
    if (!strcmp(argv[2], "hip")) return RUN_ALL(hip_runs, test_on_gpu);
    return RUN_ALL(gpu_runs, test_on_gpu);
}
