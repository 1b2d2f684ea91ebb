/* A chain of steps, each of which makes four independent sums of one number over the ranks, and
 * needs the four of the step before. They are made by one launch, each by its own, or each by
 * its own launch of a tsr_step. */
#include "sums.h"

#include <string.h>
#include <tsr_runtime.h>

static tsr_status add(tsr_call *call) {
    int64_t step = *(const int64_t *)tsr_call_args(call);
    const int *ranks = tsr_call_user(call);
    for (int a = 0, count = tsr_call_access_count(call); a < count; a += 2) {
        if (!sum_is_right(*(const double *)tsr_call_view(call, a).data, step, *ranks))
            return tsr_call_fail(call, "a sum is wrong");
        double *next = tsr_call_view(call, a + 1).data;
        *next = (tsr_call_overwrites(call, a + 1) ? 0 : *next) + sum_term(step);
    }
    return TSR_OK;
}

static double run(tsr_runtime *rt, tsr_task *task, tsr_region *sums[2][SUMS], int a_launch,
                  int64_t first, int64_t end) {
    tsr_access accesses[2][2 * SUMS];
    for (int now = 0; now < 2; now++)
        for (size_t s = 0; s < SUMS; s++) {
            accesses[now][2 * s] = TSR_READ(sums[!now][s]);
            accesses[now][2 * s + 1] = TSR_REDUCE(sums[now][s], TSR_SUM);
        }
    tsr_coords grid = TSR_SHAPE(tsr_rank_count(rt));
    double start = seconds_now();
    for (int64_t step = first; step < end; step++) {
        for (int s = 0; s < SUMS; s++)
            tsr_region_fill(sums[step % 2][s], TSR_VALUE((double){0}));
        for (int s = 0; s < 2 * SUMS; s += 2 * a_launch)
            tsr_index_launch(rt, .task = task, .args = TSR_VALUE(step), .grid = grid,
                             .access = TSR_ARRAY(&accesses[step % 2][s], 2 * a_launch));
    }
    tsr_wait(rt);
    return seconds_now() - start;
}

static double run_recorded(tsr_runtime *rt, tsr_task *task, tsr_region *sums[2][SUMS],
                           int64_t first, int64_t end) {
    static tsr_step *steps[2];
    for (int now = 0; !first && now < 2; now++) {
        steps[now] = tsr_step_create(rt, .args_size = sizeof first);
        for (int s = 0; s < SUMS; s++) {
            tsr_step_add_fill(steps[now], sums[now][s], TSR_VALUE((double){0}));
            tsr_step_add_index_launch(
                steps[now], .task = task, .args = tsr_step_args(steps[now], 0, sizeof first),
                .grid = TSR_SHAPE(tsr_rank_count(rt)),
                .access = TSR_ACCESS(TSR_READ(sums[!now][s]), TSR_REDUCE(sums[now][s], TSR_SUM)));
        }
    }
    double start = seconds_now();
    for (int64_t step = first; step < end; step++)
        tsr_step_run(steps[step % 2], .args = TSR_VALUE(step));
    tsr_wait(rt);
    return seconds_now() - start;
}

int main(int argc, char **argv) {
    bool apart = argc == 2 && !strcmp(argv[1], "apart");
    bool is_recorded = argc == 2 && !strcmp(argv[1], "recorded");
    if (argc != 2 || (!apart && !is_recorded && strcmp(argv[1], "together") != 0)) {
        fputs("usage: sums together|apart|recorded\n", stderr);
        return 2;
    }
    tsr_runtime *rt = tsr_init();
    int rank = tsr_rank(rt), ranks = tsr_rank_count(rt);
    tsr_task *task = tsr_task_create(rt, .name = "add", .user = &ranks,
                                     .variants = TSR_VARIANTS({.cpu = add, .overwrites = true}));
    tsr_region *sums[2][SUMS];
    for (int s = 0; s < 2 * SUMS; s++)
        sums[s % 2][s / 2] = tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(1));
    double seconds = 0;
    for (int64_t first = 0, end = WARM_UP; first <= WARM_UP; first = end, end += STEPS)
        seconds = is_recorded ? run_recorded(rt, task, sums, first, end)
                              : run(rt, task, sums, apart ? 1 : SUMS, first, end);
    if (tsr_finalize(rt)) return 1;
    if (rank == 0) sums_print(seconds);
    return 0;
}
