/* A chain of steps, each of which needs a collective of the previous step's output. The program
 * names no collective, so the runtime has to find them. */
#include "collectives.h"

#include <tsr_runtime.h>

struct turn {
    int64_t step;
    int addends;
};

static tsr_status step(tsr_call *call) {
    const struct turn *turn = tsr_call_args(call);
    tsr_view result = tsr_call_view(call, 0), input = tsr_call_view(call, 1);
    if (!step_check(result.data, result.hi[0] - result.lo[0], turn->step, turn->addends))
        return tsr_call_fail(call, "the result is wrong");
    int64_t count = input.hi[0] - input.lo[0];
    if (!tsr_call_op(call, 1) || tsr_call_overwrites(call, 1)) {
        step_write(input.data, count, turn->step);
        return TSR_OK;
    }
    for (int64_t i = 0; i < count; i++)
        ((double *)input.data)[i] += (double)(turn->step + 1);
    return TSR_OK;
}

static double run(tsr_runtime *rt, enum kind kind, tsr_region *regions[2], int64_t first,
                  int64_t steps) {
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"ranks", tsr_rank_count(rt)}));
    tsr_task *task = tsr_task_create(rt, .name = "step",
                                     .variants = TSR_VARIANTS({.cpu = step, .overwrites = true}));
    tsr_access results[2], inputs[2];
    for (int r = 0; r < 2; r++) {
        tsr_partition *whole = tsr_shard(regions[r], mesh, "*");
        tsr_partition *shares = tsr_shard(regions[r], mesh, "ranks");
        results[r] = TSR_READ(kind == REDUCE_SCATTER ? shares : whole);
        inputs[r] = kind == ALL_GATHER ? TSR_WRITE(shares) : TSR_REDUCE(whole, TSR_SUM);
    }
    double start = seconds_now();
    struct turn turn = {first, kind == ALL_GATHER ? 1 : tsr_rank_count(rt)};
    for (; turn.step < first + steps; turn.step++) {
        int now = (int)(turn.step % 2);
        if (kind != ALL_GATHER) tsr_region_fill(regions[now], TSR_VALUE((double){0}));
        tsr_index_launch(rt, .task = task, .args = TSR_VALUE(turn), .axes = "ranks",
                         .access = TSR_ACCESS(results[!now], inputs[now]));
    }
    tsr_wait(rt);
    return seconds_now() - start;
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    int rank = tsr_rank(rt);
    struct series series;
    if (!series_parse(&series, argc, argv, tsr_rank_count(rt))) return tsr_finalize(rt) ? 1 : 2;

    tsr_region *regions[2];
    for (int r = 0; r < 2; r++)
        regions[r] = tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(series.count));
    run(rt, series.kind, regions, 0, series.warm_up);
    double seconds = run(rt, series.kind, regions, series.warm_up, series.steps);
    if (tsr_finalize(rt)) return 1;
    if (rank == 0) series_print(&series, seconds);
    return 0;
}
