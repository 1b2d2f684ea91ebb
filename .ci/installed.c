/* A user's first program, built against an installed Tessera as strict C11 and as C++. */
#include <tsr_kernels.h>
#include <tsr_mapper.h>
#include <tsr_runtime.h>

enum { N = 1000 };

static tsr_status count(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0), total = tsr_call_view(call, 1);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        TSR_AT(int64_t, total, 0) += i * TSR_AT(int64_t, x, i);
    return TSR_OK;
}

int main(void) {
    tsr_runtime *rt = tsr_init();
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 2}, {"tp", 3}));
    tsr_region *x = tsr_region_create(rt, .name = "x", .dtype = TSR_I64, .shape = TSR_SHAPE(N));
    tsr_region *total = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(1));
    int64_t two = 2, got = 0;

    tsr_region_fill(x, TSR_VALUE(two));
    tsr_index_launch(
        rt, .task = tsr_task_create(rt, .name = "count", .cpu = count),
        .access = TSR_ACCESS(TSR_READ(tsr_shard(x, mesh, "dp+tp")), TSR_REDUCE(total, TSR_SUM)));
    tsr_region_read(total, &got, sizeof got);
    return tsr_finalize(rt) != TSR_OK || got != N * (N - 1);
}
