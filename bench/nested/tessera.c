/* The patterns as nested launches. */
#include "nested.h"

#include <stdlib.h>
#include <tsr_runtime.h>

static tsr_runtime *rt;
static tsr_region *region;
static int64_t *cells, count;

static tsr_status halve(tsr_call *call) {
    tsr_view view = tsr_call_view(call, 0);
    if (view.hi[0] - view.lo[0] == 1) {
        ++*(int64_t *)view.data;
        return TSR_OK;
    }
    int64_t middle = (view.lo[0] + view.hi[0]) / 2;
    tsr_call_launch(call, .access = TSR_PARTS(TSR_READ_WRITE_PART(0, .hi = TSR_POINT(middle))));
    tsr_call_launch(call, .access = TSR_PARTS(TSR_READ_WRITE_PART(0, .lo = TSR_POINT(middle))));
    return tsr_call_wait(call);
}

static tsr_status add_at_point(tsr_call *call) {
    (*(int64_t *const *)tsr_call_args(call))[tsr_call_point_index(call)]++;
    return TSR_OK;
}

static tsr_status start(tsr_call *call) {
    enum pattern pattern = *(const enum pattern *)tsr_call_args(call);
    void *data = tsr_call_view(call, 0).data;
    if (pattern == GRID)
        return tsr_call_launch(call, .function = add_at_point, .args = TSR_VALUE(data),
                               .grid = TSR_SHAPE(count), .inherit = true);
    for (int64_t i = 0; i < count; i++) {
        int64_t at = pattern == LOOP ? i : i % CHAIN_COUNT;
        tsr_call_launch(call, .function = halve,
                        .access = TSR_PARTS(
                            TSR_READ_WRITE_PART(0, .lo = TSR_POINT(at), .hi = TSR_POINT(at + 1))));
    }
    return TSR_OK;
}

void system_start(int64_t *given, int64_t given_count) {
    cells = given;
    count = given_count;
    rt = tsr_init();
    region = tsr_region_create(rt, .name = "cells", .dtype = TSR_I64, .shape = TSR_SHAPE(count));
}

void system_run(enum pattern pattern) {
    tsr_launch(rt,
               .task = tsr_task_create(rt, .name = "add", .cpu = pattern == TREE ? halve : start),
               .args = TSR_VALUE(pattern), .access = TSR_ACCESS(TSR_READ_WRITE(region)));
    tsr_wait(rt);
}

void system_stop(void) {
    tsr_region_read(region, cells, (size_t)count * sizeof *cells);
    if (tsr_finalize(rt)) exit(1);
}
