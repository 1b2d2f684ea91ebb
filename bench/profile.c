/* A stencil of tasks that each spin for 20 us, to be run with a profile and without.
 * Usage: profile POINTS [graphs|kernels], where those two run it on the GPU. */
#include "support.h"

#include <stdlib.h>
#include <string.h>

enum { TASK_NS = 20000, TASKS = 20000, WARM_UP = 200, PIECE = 8, EXIT_SKIP = 77 };

static const char SOURCE[] =
    "#include <tsr_view.h>\n"
    "__device__ long long now() {\n"
    "    long long ns; asm volatile(\"mov.u64 %0, %globaltimer;\" : \"=l\"(ns)); return ns;\n"
    "}\n"
    "extern \"C\" __global__ void step(tsr_view from, tsr_view to, int ns) {\n"
    "    long long end = now() + ns;\n"
    "    for (long long i = to.lo[0]; i < to.hi[0]; i++)\n"
    "        TSR_AT(double, to, i) = TSR_AT(double, from, from.lo[0]) + 1;\n"
    "    while (now() < end) {}\n"
    "}\n";

static tsr_status step(tsr_call *call) {
    double end = seconds_now() + *(const int *)tsr_call_args(call) * 1e-9;
    tsr_view from = tsr_call_view(call, 0), to = tsr_call_view(call, 1);
    for (int64_t i = to.lo[0]; i < to.hi[0]; i++)
        TSR_AT(double, to, i) = TSR_AT(double, from, from.lo[0]) + 1;
    while (seconds_now() < end) {
    }
    return TSR_OK;
}

int main(int argc, char **argv) {
    int64_t points = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
    bool on_gpu = argc == 3 && (!strcmp(argv[2], "graphs") || !strcmp(argv[2], "kernels"));
    if (points < 1 || points > TASKS || argc != 2 + on_gpu) {
        fprintf(stderr, "Usage: profile POINTS [graphs|kernels]\n");
        return 2;
    }
    tsr_runtime *rt = tsr_init();
    if (on_gpu && !tsr_has_gpu(rt)) return tsr_finalize(rt) ? 1 : EXIT_SKIP;
    const tsr_code *code = TSR_CODE(.source = SOURCE, .grid = TSR_SHAPE(1), .block = TSR_SHAPE(1));
    tsr_variant variant = {.cpu = step};
    if (on_gpu) variant = (tsr_variant){.code = code, .never_replay = !strcmp(argv[2], "kernels")};
    tsr_task *task = tsr_task_create(rt, .name = "step", .variants = TSR_VARIANTS(variant));
    tsr_region *rows[2];
    tsr_access from[2], to[2];
    for (int r = 0; r < 2; r++) {
        rows[r] = tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(points * PIECE));
        from[r] = TSR_READ(
            tsr_partition_create(rows[r], .blocks = TSR_SHAPE(points), .halo = TSR_SHAPE(1)));
        to[r] = TSR_WRITE(tsr_partition_create(rows[r], .blocks = TSR_SHAPE(points)));
    }

    double start = 0;
    int64_t steps = WARM_UP + TASKS / points;
    for (int64_t s = 0; s < steps; s++) {
        if (s == WARM_UP && !tsr_wait(rt)) start = seconds_now();
        tsr_index_launch(rt, .task = task, .args = TSR_VALUE((int){TASK_NS}),
                         .access = TSR_ACCESS(from[s % 2], to[1 - s % 2]));
    }
    tsr_wait(rt);
    double end = seconds_now();
    double *last = calloc((size_t)points * PIECE, sizeof *last);
    bool is_right =
        last && !tsr_region_read(rows[steps % 2], last, (size_t)points * PIECE * sizeof *last) &&
        last[points * PIECE - 1] == (double)steps;
    free(last);
    int rank = tsr_rank(rt);
    if (tsr_finalize(rt) || !is_right) return 1;
    if (rank == 0)
        printf("ending took %.3f s, after the tasks in %.6f seconds\n", seconds_now() - end,
               end - start);
    return 0;
}
