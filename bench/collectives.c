/* A chain of steps, each of which needs a collective of the previous step's output. The program
 * names no collective, so the runtime has to find them. With two regions a step is one launch, and
 * with one region it is two. */
#include "collectives.h"

#include <tsr_runtime.h>

struct turn {
    int64_t step;
    int addends;
};

static inline tsr_status check(tsr_call *call) {
    const struct turn *turn = tsr_call_args(call);
    tsr_view result = tsr_call_view(call, 0);
    return step_check(result.data, result.hi[0] - result.lo[0], turn->step, turn->addends)
               ? TSR_OK
               : tsr_call_fail(call, "the result is wrong");
}

static inline tsr_status write_input(tsr_call *call, int access) {
    const struct turn *turn = tsr_call_args(call);
    tsr_view input = tsr_call_view(call, access);
    int64_t count = input.hi[0] - input.lo[0];
    if (!tsr_call_op(call, access) || tsr_call_overwrites(call, access)) {
        step_write(input.data, count, turn->step);
        return TSR_OK;
    }
    for (int64_t i = 0; i < count; i++)
        ((double *)input.data)[i] += (double)(turn->step + 1);
    return TSR_OK;
}

static tsr_status step(tsr_call *call) {
    tsr_status status = check(call);
    return status ? status : write_input(call, 1);
}

static tsr_status produce(tsr_call *call) {
    return write_input(call, 0);
}

static tsr_task *task_of(tsr_runtime *rt, const char *name, tsr_task_fn cpu) {
    return tsr_task_create(rt, .name = name,
                           .variants = TSR_VARIANTS({.cpu = cpu, .overwrites = true}));
}

static double run(tsr_runtime *rt, enum kind kind, tsr_region *regions[2], int64_t first,
                  int64_t steps) {
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"ranks", tsr_rank_count(rt)}));
    tsr_task *task = task_of(rt, "step", step), *checker = task_of(rt, "check", check),
             *producer = task_of(rt, "produce", produce);
    bool in_place = regions[0] == regions[1];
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
        if (in_place)
            tsr_index_launch(rt, .task = checker, .args = TSR_VALUE(turn), .axes = "ranks",
                             .access = TSR_ACCESS(results[now]));
        if (kind != ALL_GATHER) tsr_region_fill(regions[now], TSR_VALUE((double){0}));
        if (in_place)
            tsr_index_launch(rt, .task = producer, .args = TSR_VALUE(turn), .axes = "ranks",
                             .access = TSR_ACCESS(inputs[now]));
        else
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
        regions[r] = r && series.in_place ? regions[0]
                                          : tsr_region_create(rt, .dtype = TSR_F64,
                                                              .shape = TSR_SHAPE(series.count));
    run(rt, series.kind, regions, 0, series.warm_up);
    double seconds = run(rt, series.kind, regions, series.warm_up, series.steps);
    if (tsr_finalize(rt)) return 1;
    if (rank == 0) series_print(&series, seconds);
    return 0;
}
