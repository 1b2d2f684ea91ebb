/* The cost of calling a recorded step as a function: each call makes a region for its result, runs
 * the step on the last result, and destroys that one.
 *
 * Usage: step_call LAUNCHES [CALLS] */
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <tsr_runtime.h>

enum { WIDTH = 16 };

static tsr_status add(tsr_call *call) {
    tsr_view in = tsr_call_view(call, 0), out = tsr_call_view(call, 1);
    for (int64_t i = out.lo[0]; i < out.hi[0]; i++)
        TSR_AT(double, out, i) = TSR_AT(double, in, i) + *(const double *)tsr_call_args(call);
    return TSR_OK;
}

static tsr_region *vector(tsr_runtime *rt) {
    return tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(WIDTH));
}

/* Its launches pass the values on through two temporaries. */
static tsr_step *record(tsr_runtime *rt, long launches) {
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"ranks", tsr_rank_count(rt)}));
    tsr_task *task = tsr_task_create(rt, .name = "add", .cpu = add);
    tsr_region *from = vector(rt), *result = vector(rt), *temporaries[2] = {vector(rt), vector(rt)};
    tsr_step *step =
        tsr_step_create(rt, .parameters = TSR_REGIONS(from, result), .args_size = sizeof(double));
    for (long l = 0; l < launches; l++) {
        tsr_region *to = l + 1 < launches ? temporaries[l % 2] : result;
        tsr_step_add_index_launch(step, .task = task,
                                  .args = tsr_step_args(step, 0, sizeof(double)),
                                  .access = TSR_ACCESS(TSR_READ(tsr_shard(from, mesh, "ranks")),
                                                       TSR_WRITE(tsr_shard(to, mesh, "ranks"))));
        from = to;
    }
    return step;
}

int main(int argc, char **argv) {
    long launches = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
    long calls = argc > 2 ? strtol(argv[2], NULL, 10) : 20000;
    if (argc > 3 || launches < 1 || calls < 8) {
        fputs("usage: step_call LAUNCHES [CALLS]\n", stderr);
        return 2;
    }
    tsr_runtime *rt = tsr_init();
    int rank = tsr_rank(rt);
    tsr_step *step = record(rt, launches);
    tsr_region *x = vector(rt);
    double start = 0, sum = 0, values[WIDTH];
    for (long call = -calls / 8; call < calls; call++) {
        if (call == 0) start = seconds_now();
        tsr_region *y = vector(rt);
        double term = (double)(call & 7);
        tsr_step_run(step, .regions = TSR_REGIONS(x, y), .args = TSR_VALUE(term));
        tsr_region_destroy(x);
        x = y;
        sum += term * (double)launches;
    }
    tsr_region_read(x, values, sizeof values);
    double seconds = seconds_now() - start;
    if (tsr_finalize(rt) || values[WIDTH - 1] != sum) return 1;
    if (rank == 0)
        printf("a call of %ld launches in %.9f seconds\n", launches, seconds / (double)calls);
    return 0;
}
