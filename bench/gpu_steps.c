/* The host time of a step of 50 kernels, each followed by an all-reduce, on two ranks or more.
 *
 * Usage: gpu_steps recorded|loop ELEMENTS
 *
 * The step is a tsr_step, or a loop of plain calls. Its kernels write 50 different regions, and the
 * first gets a new scalar each time. The program's thread launches a burst of steps while the GPU's
 * thread is held, so each thread's time is measured alone. The GPU's thread is timed from its
 * release until it reaches a task after the burst, which includes all its calls of the driver. */
#include "support.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { PAIRS = 50, WARM_UP = 18, BURST = 8, BURSTS = 3, EXIT_SKIP = 77 };

static const char SOURCE[] =
    "extern \"C\" __global__ void share(const float *in, float *out, int count, int ranks,\n"
    "                                   float addend, bool overwrites) {\n"
    "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    if (i < count) out[i] = (overwrites ? 0 : out[i]) + in[i] / ranks + addend;\n"
    "}\n";

static tsr_runtime *rt;
static int ranks, count;
static tsr_task *sharer, *marker;
static tsr_region *regions[PAIRS];
static tsr_partition *wholes[PAIRS], *marked;
static float addends; /* the sum of all so far */

static atomic_bool is_held;
static double marks[2];

static tsr_status share(tsr_call *call) {
    void *in = tsr_call_view(call, 0).data, *out = tsr_call_view(call, 1).data;
    float addend = *(const float *)tsr_call_args(call);
    bool overwrites = tsr_call_overwrites(call, 1);
    return tsr_call_kernel(call, .args = TSR_KERNEL_ARGS(TSR_VALUE(in), TSR_VALUE(out),
                                                         TSR_VALUE(count), TSR_VALUE(ranks),
                                                         TSR_VALUE(addend), TSR_VALUE(overwrites)));
}

static tsr_status mark(tsr_call *call) {
    while (atomic_load(&is_held)) {
    }
    marks[*(const int *)tsr_call_args(call)] = seconds_now();
    return TSR_OK;
}

/* The GPU's thread takes tasks in program order, so this one need not use the steps' data. */
static void launch_marker(int which) {
    tsr_index_launch(rt, .task = marker, .args = TSR_VALUE(which), .axes = "ranks",
                     .access = TSR_ACCESS(TSR_READ_WRITE(marked)));
}

/* Makes the step's calls, or adds them to a tsr_step. */
static void make_calls(tsr_step *step, tsr_value first_addend) {
    for (int pair = 0; pair < PAIRS; pair++) {
        int to = (pair + 1) % PAIRS;
        tsr_launch_desc launch = {
            {sizeof launch, TSR_SITE},
            .task = sharer,
            .axes = "ranks",
            .args = pair ? TSR_VALUE((float){0}) : first_addend,
            .access = TSR_ACCESS(TSR_READ(wholes[pair]), TSR_REDUCE(wholes[to], TSR_SUM))};
        if (step) {
            tsr_step_add_fill(step, regions[to], TSR_VALUE((float){0}));
            (tsr_step_add_index_launch)(step, &launch);
        } else {
            tsr_region_fill(regions[to], TSR_VALUE((float){0}));
            (tsr_index_launch)(rt, &launch);
        }
    }
}

static void run_steps(tsr_step *step, int steps) {
    for (int s = 0; s < steps; s++) {
        float addend = (float)s;
        addends += addend;
        if (step)
            tsr_step_run(step, .args = TSR_VALUE(addend));
        else
            make_calls(NULL, TSR_VALUE(addend));
    }
}

/* Gives the microseconds that a step takes on each thread. */
static void run_burst(tsr_step *step, double *launching, double *issuing) {
    tsr_wait(rt);
    atomic_store(&is_held, true);
    launch_marker(0);
    double start = seconds_now();
    run_steps(step, BURST);
    double seconds = seconds_now() - start;
    launch_marker(1);
    atomic_store(&is_held, false);
    tsr_wait(rt);
    *launching = 1e6 * seconds / BURST;
    *issuing = 1e6 * (marks[1] - marks[0]) / BURST;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values) {
    qsort(values, BURSTS, sizeof *values, ascending);
    return values[BURSTS / 2];
}

static bool is_right(void) {
    float *values = calloc((size_t)count, sizeof *values);
    bool right = values && !tsr_region_read(regions[0], values, (size_t)count * sizeof *values);
    for (int i = 0; right && i < count; i++)
        right = values[i] == addends * (float)ranks;
    free(values);
    return right;
}

static void set_up(void) {
    sharer = tsr_task_create(
        rt, .name = "share",
        .variants =
            TSR_VARIANTS({.cuda = share, .code = TSR_CODE(.source = SOURCE), .overwrites = true}));
    marker = tsr_task_create(rt, .name = "mark",
                             .variants = TSR_VARIANTS({.cuda = mark, .never_replay = true}));
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"ranks", ranks}));
    marked = tsr_shard(tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(ranks)), mesh,
                       "ranks");
    for (int r = 0; r < PAIRS; r++) {
        regions[r] = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(count));
        wholes[r] = tsr_shard(regions[r], mesh, "*");
    }
}

int main(int argc, char **argv) {
    bool is_recorded = argc == 3 && !strcmp(argv[1], "recorded");
    count = argc == 3 ? (int)strtol(argv[2], NULL, 10) : 0;
    if (count < 1 || !(is_recorded || !strcmp(argv[1], "loop"))) {
        fputs("usage: gpu_steps recorded|loop ELEMENTS\n", stderr);
        return 2;
    }
    rt = tsr_init();
    ranks = tsr_rank_count(rt);
    if (!tsr_has_gpu(rt) || ranks < 2) return tsr_finalize(rt) ? 1 : EXIT_SKIP;
    set_up();
    tsr_step *step = is_recorded ? tsr_step_create(rt, .args_size = sizeof(float)) : NULL;
    if (step) make_calls(step, tsr_step_args(step, 0, sizeof(float)));

    double launching[BURSTS], issuing[BURSTS];
    run_steps(step, WARM_UP);
    tsr_wait(rt);
    run_steps(step, 2);
    for (int burst = 0; burst < BURSTS; burst++)
        run_burst(step, &launching[burst], &issuing[burst]);
    bool right = is_right();
    if (!right) complain(rt, "the result is wrong");
    if (right && tsr_rank(rt) == 0)
        printf("%-8s %7d floats: %6.1f us to launch + %6.1f us to issue = %6.1f us a step\n",
               argv[1], count, median(launching), median(issuing),
               median(launching) + median(issuing));
    return tsr_finalize(rt) || !right;
}
