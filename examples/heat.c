/* Heat spreads over a square plate: a 2-D stencil with halos.
 *
 *     tsr-launch -n 4 heat --size 4096 --steps 500
 *
 * Every rank runs all of this. It names no message: a step reads blocks with a halo and writes
 * blocks without, and the runtime sends the difference. */
#include "heat.h"
#include "options.h"

#include <inttypes.h>
#include <stdio.h>

static const char usage[] = "Usage: heat [--size N] [--steps N] [--down N] [--across N]\n"
                            "  --size    cells along a side of the plate; 1024 by default\n"
                            "  --steps   100 by default\n"
                            "  --down    blocks from top to bottom; by default 8 for each rank\n"
                            "  --across  blocks from left to right; 1 by default\n";

static tsr_status start(tsr_call *call) {
    const struct plate *plate = tsr_call_args(call);
    tsr_view u = tsr_call_view(call, 0);
    for (int64_t i = u.lo[0]; i < u.hi[0]; i++)
        for (int64_t j = u.lo[1]; j < u.hi[1]; j++)
            TSR_AT(double, u, i, j) = plate_at(*plate, i, j);
    return TSR_OK;
}

/* Halos are clipped, so the inside of `in` is this block without the plate's edge. */
static tsr_status step(tsr_call *call) {
    tsr_view in = tsr_call_view(call, 0);
    tsr_view out = tsr_call_view(call, 1);
    int64_t j = in.lo[1] + 1;
    int64_t width = in.hi[1] - 1 - j;
    for (int64_t i = in.lo[0] + 1; width > 0 && i < in.hi[0] - 1; i++)
        diffuse_row(&TSR_AT(double, out, i, j), &TSR_AT(double, in, i, j), in.stride[0], width);
    return TSR_OK;
}

static tsr_status check(tsr_call *call) {
    const struct plate *plate = tsr_call_args(call);
    tsr_view u = tsr_call_view(call, 0);
    double *worst = tsr_call_view(call, 1).data;
    for (int64_t i = u.lo[0]; i < u.hi[0]; i++)
        for (int64_t j = u.lo[1]; j < u.hi[1]; j++) {
            double error = fabs(TSR_AT(double, u, i, j) - plate_at(*plate, i, j));
            *worst = fmax(*worst, isnan(error) ? INFINITY : error);
        }
    return TSR_OK;
}

static double largest_error(tsr_runtime *rt, tsr_partition *blocks, struct plate exact) {
    tsr_region *worst =
        tsr_region_create(rt, .name = "worst", .dtype = TSR_F64, .shape = TSR_SHAPE(1));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "check", .cpu = check),
                     .args = TSR_VALUE(exact),
                     .access = TSR_ACCESS(TSR_READ(blocks), TSR_REDUCE(worst, TSR_MAX)));
    double error = INFINITY;
    tsr_region_read(worst, &error, sizeof error);
    return error;
}

/* Returns whether the result is right. */
static bool simulate(tsr_runtime *rt, int64_t n, int64_t steps, tsr_coords blocks) {
    tsr_task *starter =
        tsr_task_create(rt, .name = "start", .cpu = start, .cuda = IF_CUDA(start_cuda));
    tsr_task *stepper =
        tsr_task_create(rt, .name = "step", .cpu = step, .cuda = IF_CUDA(step_cuda));

    struct plate first = plate_after(n, 0);
    tsr_partition *own[2], *near[2];
    for (int k = 0; k < 2; k++) {
        tsr_region *u = tsr_region_create(rt, .name = k ? "odd" : "even", .dtype = TSR_F64,
                                          .shape = TSR_SHAPE(n, n));
        own[k] = tsr_partition_create(u, .blocks = blocks);
        near[k] = tsr_partition_create(u, .blocks = blocks, .halo = TSR_SHAPE(1, 1));
        tsr_index_launch(rt, .task = starter, .args = TSR_VALUE(first),
                         .access = TSR_ACCESS(TSR_WRITE(own[k])));
    }

    tsr_wait(rt); /* only for the clock, as is the next */
    double begun = seconds_now();
    for (int64_t t = 0; t < steps; t++)
        tsr_index_launch(rt, .task = stepper,
                         .access =
                             TSR_ACCESS(TSR_READ(near[t % 2]), TSR_READ_WRITE(own[(t + 1) % 2])));
    tsr_wait(rt);
    double seconds = seconds_now() - begun;

    double error = largest_error(rt, own[steps % 2], plate_after(n, steps));
    bool right = error <= plate_tolerance(steps);
    if (tsr_rank(rt) == 0 && tsr_error(rt) == TSR_OK && !tsr_is_dry_run(rt)) {
        printf("%" PRId64 " steps in %.6f seconds\n", steps, seconds);
        printf("the result is %s: error %.1e\n", right ? "right" : "WRONG", error);
    }
    return right;
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    if (!rt) return 1;

    int64_t size = 1024, steps = 100, down = 8 * (int64_t)tsr_rank_count(rt), across = 1;
    const struct number_option options[] = {{"--size", &size, 3, 1 << 24},
                                            {"--steps", &steps, 0, INT32_MAX},
                                            {"--down", &down, 1, 1 << 15},
                                            {"--across", &across, 1, 1 << 10},
                                            {0}};
    int status = options_parse(argc, argv, options, usage, tsr_rank(rt) == 0);
    if (status < 0) status = !simulate(rt, size, steps, TSR_SHAPE(down, across));
    return tsr_finalize(rt) == TSR_OK ? status : 1;
}
