/* Empty tasks in Tessera: the public API, with default settings. */
#include "empty_tasks.h"

#include <tsr_runtime.h>

static tsr_runtime *rt;
static tsr_task *task;
static tsr_partition *own[2], *near[2];
static tsr_region *piece[WIDTH];

static tsr_status nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static void run_stencil(int count) {
    for (int step = 0; step < count / WIDTH; step++)
        tsr_index_launch(rt, .task = task,
                         .access =
                             TSR_ACCESS(TSR_READ(near[step % 2]), TSR_WRITE(own[(step + 1) % 2])));
}

static void run_random(const struct pieces *pieces, int count) {
    for (const struct pieces *use = pieces; use < pieces + count; use++)
        tsr_launch(rt, .task = task,
                   .access = TSR_ACCESS(TSR_READ(piece[use->in[0]]), TSR_READ(piece[use->in[1]]),
                                        TSR_READ_WRITE(piece[use->out])));
}

bool system_start(void) {
    rt = tsr_init();
    task = tsr_task_create(rt, .name = "nothing", .cpu = nothing);
    for (int k = 0; k < 2; k++) {
        tsr_region *array = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(WIDTH));
        own[k] = tsr_partition_create(array, .blocks = TSR_SHAPE(WIDTH));
        near[k] = tsr_partition_create(array, .blocks = TSR_SHAPE(WIDTH), .halo = TSR_SHAPE(1));
    }
    for (int p = 0; p < WIDTH; p++)
        piece[p] = tsr_piece(own[0], TSR_POINT(p));
    return tsr_error(rt) == TSR_OK;
}

double system_run(const struct batch *batch) {
    double start = seconds_now();
    if (batch->pattern == STENCIL)
        run_stencil(batch->count);
    else
        run_random(batch->pieces, batch->count);
    tsr_wait(rt);
    return seconds_now() - start;
}

bool system_finish(void) {
    return tsr_finalize(rt) == TSR_OK;
}
