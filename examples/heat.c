/* Heat spreads over a square plate: a 2-D stencil with halos.
 *
 *     tsr-launch -n 4 heat --size 4096 --steps 500
 *     tsr-launch -n 4 --restarts 3 heat --steps 50000 --checkpoint heat.safetensors
 *
 * Every rank runs all of this. It names no message: a step reads blocks with a halo and writes
 * blocks without, and the runtime sends the difference. */
#include "heat.h"
#include "options.h"

#include <inttypes.h>
#include <stdio.h>
#include <sysexits.h>

static const char usage[] =
    "Usage: heat [--size N] [--steps N] [--down N] [--across N] [--checkpoint FILE] [--every N]\n"
    "  --size        cells along a side of the plate; 1024 by default\n"
    "  --steps       100 by default\n"
    "  --down        blocks from top to bottom; by default 8 for each rank\n"
    "  --across      blocks from left to right; 1 by default\n"
    "  --checkpoint  a file to resume from, if it is there, and to save the plate in;\n"
    "                SIGTERM or SIGUSR2 then makes it save and stop\n"
    "  --every       steps between checkpoints; by default a tenth of them all\n";

struct run {
    int64_t size, steps, down, across, every;
    const char *checkpoint; /* or NULL */
};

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

/* Returns the steps that an earlier run has made, on however many ranks and blocks. */
static int64_t resume(tsr_runtime *rt, const char *path, tsr_partition *u) {
    int64_t done = 0;
    bool found;
    tsr_restore(rt, .path = path, .tensors = TSR_TENSORS(TSR_TENSOR("u", u)), .state = &done,
                .state_size = sizeof done, .found = &found);
    if (found && tsr_rank(rt) == 0) printf("resuming after step %" PRId64 "\n", done);
    return done;
}

/* Returns the exit status: 0 if the result is right, and EX_TEMPFAIL if the run is not finished. */
static int simulate(tsr_runtime *rt, struct run run) {
    tsr_task *starter =
        tsr_task_create(rt, .name = "start", .cpu = start, .cuda = IF_CUDA(start_cuda));
    tsr_task *stepper =
        tsr_task_create(rt, .name = "step", .cpu = step, .cuda = IF_CUDA(step_cuda));

    struct plate first = plate_after(run.size, 0);
    tsr_coords blocks = TSR_SHAPE(run.down, run.across);
    tsr_partition *own[2], *near[2];
    for (int k = 0; k < 2; k++) {
        tsr_region *u = tsr_region_create(rt, .name = k ? "odd" : "even", .dtype = TSR_F64,
                                          .shape = TSR_SHAPE(run.size, run.size));
        own[k] = tsr_partition_create(u, .blocks = blocks);
        near[k] = tsr_partition_create(u, .blocks = blocks, .halo = TSR_SHAPE(1, 1));
        tsr_index_launch(rt, .task = starter, .args = TSR_VALUE(first),
                         .access = TSR_ACCESS(TSR_WRITE(own[k])));
    }
    int64_t done = run.checkpoint ? resume(rt, run.checkpoint, own[0]) : 0;
    if (done > run.steps) return !REFUSE(rt, "%s is past step %" PRId64, run.checkpoint, run.steps);

    tsr_wait(rt); /* this wait and the next are only for timing */
    double begun = seconds_now();
    int now = 0;
    for (int64_t t = done + 1; t <= run.steps; t++) {
        tsr_index_launch(rt, .task = stepper,
                         .access = TSR_ACCESS(TSR_READ(near[now]), TSR_READ_WRITE(own[!now])));
        now = !now;
        bool stops = run.checkpoint && t < run.steps && tsr_stop_requested(rt);
        if (run.checkpoint && (stops || t % run.every == 0 || t == run.steps))
            tsr_checkpoint(rt, .path = run.checkpoint,
                           .tensors = TSR_TENSORS(TSR_TENSOR("u", own[now])),
                           .state = TSR_VALUE(t));
        if (!stops) continue;
        if (tsr_wait(rt) == TSR_OK && tsr_rank(rt) == 0)
            printf("stopped after step %" PRId64 ", which is saved in %s\n", t, run.checkpoint);
        return EX_TEMPFAIL;
    }
    tsr_wait(rt);
    double seconds = seconds_now() - begun;

    double error = largest_error(rt, own[now], plate_after(run.size, run.steps));
    bool right = error <= plate_tolerance(run.steps);
    if (tsr_rank(rt) == 0 && tsr_error(rt) == TSR_OK && !tsr_is_dry_run(rt)) {
        printf("%" PRId64 " steps in %.6f seconds\n", run.steps - done, seconds);
        printf("the result is %s: error %.1e\n", right ? "right" : "WRONG", error);
    }
    return !right;
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    if (!rt) return 1;

    struct run run = {
        .size = 1024, .steps = 100, .down = 8 * (int64_t)tsr_rank_count(rt), .across = 1};
    const struct number_option options[] = {
        {"--size", &run.size, 3, 1 << 24},     {"--steps", &run.steps, 0, INT32_MAX},
        {"--down", &run.down, 1, 1 << 15},     {"--across", &run.across, 1, 1 << 10},
        {"--every", &run.every, 1, INT32_MAX}, {0}};
    run.checkpoint = options_take_text(&argc, argv, "--checkpoint");
    int status = options_parse(argc, argv, options, usage, tsr_rank(rt) == 0);
    if (!run.every) run.every = (run.steps + 9) / 10;
    if (status < 0) status = simulate(rt, run);
    return tsr_finalize(rt) == TSR_OK ? status : 1;
}
