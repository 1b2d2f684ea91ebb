/* Running an example from a test. */
#include "tests/sparse/jobs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const bool sanitized = SANITIZED;
bool on_gpu;

void use_gpu(const char *example) {
    const char *setting = getenv("TSR_GPU");
    struct outcome probe = RUN(ARGS(example, "--help"), .env = ARGS("TSR_GPU=on"));
    on_gpu = (HAVE_CUDA && probe.status == 0) || (setting && !strcmp(setting, "on"));
    outcome_free(&probe);
    if (on_gpu) return;
    puts("skipped: there is no GPU, or nvcc was not found");
    exit(77);
}

const int *rank_counts(int case_number) {
    static const int all[] = {1, 2, 3, 7, 0};
    static const int one[][2] = {{1}, {2}, {3}, {7}};
    static const int gpu[] = {1, 2, 0};
    if (on_gpu) return gpu;
    return sanitized ? one[case_number % 4] : all;
}

struct job_result run_example(int ranks, const char *const *argv) {
    struct job_result result = JOB(.ranks = ranks, .argv = argv,
                                   .env = on_gpu ? ARGS("TSR_GPU=on", "TSR_NCCL=shared") : NULL);
    if (on_gpu && result.run.status == 0) assert_true(stats_count(result.stats, "gpu_tasks") > 0);
    return result;
}

double number_after(const char *text, const char *label) {
    assert_contains(text, label);
    return strtod(strstr(text, label) + strlen(label), NULL);
}
