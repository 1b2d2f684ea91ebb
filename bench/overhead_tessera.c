/* Tessera's side of bench/overhead: the public API, with default settings. */
#include "overhead.h"

#include <tsr_runtime.h>

struct program {
    tsr_runtime *rt;
    tsr_task *task;
    tsr_partition *own[2], *near[2];
    tsr_region *piece[WIDTH];
};

static tsr_status nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static void run_stencil(const struct program *program, int count) {
    for (int step = 0; step < count / WIDTH; step++)
        tsr_index_launch(program->rt, .task = program->task,
                         .access = TSR_ACCESS(TSR_READ(program->near[step % 2]),
                                              TSR_WRITE(program->own[(step + 1) % 2])));
}

static void run_random(const struct program *program, const struct pieces *pieces, int count) {
    for (const struct pieces *use = pieces; use < pieces + count; use++)
        tsr_launch(program->rt, .task = program->task,
                   .access = TSR_ACCESS(TSR_READ(program->piece[use->in[0]]),
                                        TSR_READ(program->piece[use->in[1]]),
                                        TSR_READ_WRITE(program->piece[use->out])));
}

static double run(const struct program *program, enum pattern pattern, const struct pieces *pieces,
                  int count) {
    double start = seconds_now();
    if (pattern == STENCIL)
        run_stencil(program, count);
    else
        run_random(program, pieces, count);
    tsr_wait(program->rt);
    return seconds_now() - start;
}

double time_tessera(enum pattern pattern, const struct pieces *pieces) {
    tsr_runtime *rt = tsr_init();
    struct program program = {rt, .task = tsr_task_create(rt, .name = "nothing", .cpu = nothing)};
    for (int k = 0; k < 2; k++) {
        tsr_region *array = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(WIDTH));
        program.own[k] = tsr_partition_create(array, .blocks = TSR_SHAPE(WIDTH));
        program.near[k] =
            tsr_partition_create(array, .blocks = TSR_SHAPE(WIDTH), .halo = TSR_SHAPE(1));
    }
    for (int p = 0; p < WIDTH; p++)
        program.piece[p] = tsr_piece(program.own[0], TSR_POINT(p));

    run(&program, pattern, pieces, WARM_UP);
    double seconds = run(&program, pattern, pieces + WARM_UP, TIMED);
    return tsr_finalize(rt) == TSR_OK ? seconds : -1;
}
