/* The programs of tests/programs/random/steps.c agree with their model on GPUs, where their steps
 * become CUDA graphs.
 *
 * Usage: test-random-steps-gpu RANDOM_STEPS real|stand-in */
#include "tests/gpu/support.h"
#include "tests/programs/job.h"

struct run {
    const char *name;
    int ranks;
    const char *first, *last, *divisor, *setting;
    bool evicts; /* so often that no step need be replayed */
};

/* Ranks that take turns on a GPU need milliseconds for each call of NCCL. */
static const struct run real_runs[] = {
    {"1 rank", 1, "1", "24", "1", NULL},
    {"1 rank, crowded", 1, "25", "31", "2", "TSR_GPU_MEMORY=3000", true},
    {"2 ranks through NCCL", 2, "1", "4", "6", "TSR_NCCL=shared"},
    {"3 ranks through NCCL", 3, "5", "5", "8", "TSR_NCCL=shared"},
    {"2 ranks through the host", 2, "6", "7", "6", "TSR_NCCL=off"},
};

static const struct run stand_in_runs[] = {
    {"1 rank", 1, "1", "7", "2", NULL},
    {"1 rank, crowded", 1, "26", "26", "4", "TSR_GPU_MEMORY=3000", true},
    {"2 ranks through NCCL", 2, "1", "4", "6", "TSR_NCCL=shared"},
    {"3 ranks through NCCL", 3, "5", "5", "8", "TSR_NCCL=shared"},
    {"2 ranks through CUDA IPC", 2, "6", "7", "8", "TSR_NCCL=auto"},
};

static char *random_steps;

static void test_run(void **state) {
    const struct run *run = *state;
    struct job_result job =
        JOB(run->ranks, .argv = ARGS(random_steps, run->first, run->last, run->divisor),
            .env = ARGS("TSR_GPU=on", run->setting), .deadline_s = 240);
    assert_status(&job.run, 0);
    int64_t replayed = stats_count(job.stats, "graph_hits");
    print_message("%ld operations ran in graphs, and %ld did not\n", replayed,
                  stats_count(job.stats, "graph_misses"));
    assert_true((run->evicts ? stats_count(job.stats, "evictions") : replayed) > 0);
    job_result_free(&job);
}

int main(int argc, char **argv) {
    if (argc != 3 || !(random_steps = realpath(argv[1], NULL))) return 2;
    if (!device_start(0)) return status_without(error.text);
    device_stop();
    const struct run *runs = strcmp(argv[2], "real") ? stand_in_runs : real_runs;
    _Static_assert(sizeof real_runs == sizeof stand_in_runs, "");
    struct CMUnitTest tests[COUNT_OF(real_runs)];
    for (size_t r = 0; r < COUNT_OF(tests); r++)
        tests[r] = (struct CMUnitTest){runs[r].name, test_run, .initial_state = (void *)&runs[r]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
