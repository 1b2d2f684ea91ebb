/* A program with more thread-local data than a thread's usual stack, and a task that needs both. */
#include <tsr_runtime.h>

static _Thread_local volatile char table[12 << 20];

static tsr_status use_both(tsr_call *call) {
    volatile char locals[6 << 20];
    for (size_t at = sizeof locals; at > 0; at -= 4096)
        locals[at - 1] = table[at]++;
    tsr_view x = tsr_call_view(call, 0);
    TSR_AT(double, x, x.lo[0]) = 1;
    return TSR_OK;
}

int main(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(2));
    tsr_partition *halves = tsr_partition_create(x, .blocks = TSR_SHAPE(2));
    for (int effects = 0; effects < 2; effects++)
        tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = use_both, .effects = effects),
                         .access = TSR_ACCESS(TSR_WRITE(halves)));
    double values[2] = {0};
    tsr_region_read(x, values, sizeof values);
    return tsr_finalize(rt) != TSR_OK || values[0] + values[1] != 2;
}
