/* The programs that the tests here play, and run for real. The first argument names one. */
#include "tests/programs/job.h"

#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>

static tsr_runtime *rt;

/* Writes ones. It is also every CUDA variant, which only a dry run is given. */
static tsr_status work(tsr_call *call) {
    REQUIRE(!tsr_is_dry_run(rt));
    for (int a = 0; a < tsr_call_access_count(call); a++) {
        tsr_view view = tsr_call_view(call, a);
        if (tsr_call_privilege(call, a) == TSR_PRIVILEGE_READ) continue;
        for (int64_t i = view.lo[0]; i < view.hi[0]; i++)
            for (int64_t j = view.lo[1]; j < view.hi[1]; j++)
                TSR_AT(float, view, i, j) = 1;
    }
    return TSR_OK;
}

static tsr_task *task(const char *name) {
    return tsr_task_create(rt, .name = name, .cpu = work);
}

static tsr_region *matrix(const char *name, int64_t rows, int64_t columns) {
    return tsr_region_create(rt, .name = name, .dtype = TSR_F32, .shape = TSR_SHAPE(rows, columns));
}

static int finish(void) {
    return tsr_finalize(rt) != TSR_OK;
}

static void multiply(tsr_task *gemm, tsr_task *relu, tsr_mesh *mesh, int64_t size) {
    tsr_region *a = matrix("A", size, size);
    tsr_region *b = matrix("B", size, size);
    tsr_region *c = matrix("C", size, size);
    tsr_index_launch(rt, .task = relu, .access = TSR_ACCESS(TSR_WRITE(tsr_shard(b, mesh, "tp,*"))));
    for (int trip = 0; trip < 2; trip++) {
        tsr_index_launch(rt, .task = gemm,
                         .access = TSR_ACCESS(TSR_READ(tsr_shard(a, mesh, "dp,tp")),
                                              TSR_READ(tsr_shard(b, mesh, "tp,*")),
                                              TSR_REDUCE(tsr_shard(c, mesh, "dp,*"), TSR_SUM)));
        tsr_index_launch(rt, .task = relu,
                         .access = TSR_ACCESS(TSR_READ_WRITE(tsr_shard(c, mesh, "dp,tp"))));
        tsr_index_launch(rt, .task = gemm,
                         .access = TSR_ACCESS(TSR_READ(tsr_shard(c, mesh, "dp,*")),
                                              TSR_WRITE(tsr_shard(a, mesh, "dp,tp"))));
    }
}

/* Halos, collectives, single tasks, a copy and host reads. */
static int run_mixed(void) {
    tsr_region *u = matrix("u", 60, 50);
    tsr_region *v = matrix("v", 60, 50);
    tsr_region *sum = matrix("sum", 1, 1);
    tsr_partition *own = tsr_partition_create(v, .blocks = TSR_SHAPE(4, 3));
    tsr_partition *rows = tsr_partition_create(u, .blocks = TSR_SHAPE(7, 1));
    for (int periodic = 0; periodic < 2; periodic++) {
        tsr_partition *near = tsr_partition_create(u, .blocks = TSR_SHAPE(4, 3),
                                                   .halo = TSR_SHAPE(1, 1), .periodic = periodic);
        tsr_index_launch(rt, .task = task("rows"), .access = TSR_ACCESS(TSR_WRITE(rows)));
        tsr_launch(rt, .task = task("one"),
                   .access = TSR_ACCESS(TSR_READ_WRITE(tsr_piece(rows, TSR_POINT(5, 0))),
                                        TSR_READ(tsr_piece(own, TSR_POINT(0, 1)))));
        tsr_index_launch(rt, .task = task("step"),
                         .access =
                             TSR_ACCESS(TSR_READ(near), TSR_WRITE(own), TSR_REDUCE(sum, TSR_SUM)));
        float total;
        tsr_region_read(sum, &total, sizeof total);
    }
    static float all[60][50];
    tsr_copy(u, v);
    tsr_region_read(u, all, sizeof all, .ranks = TSR_RANKS(1));
    multiply(task("gemm"), task("relu"),
             tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 2}, {"tp", 3})), 400);
    return finish();
}

/* A block for each rank, all of which are in use at the end. */
static int run_blocks(void) {
    int64_t ranks = tsr_rank_count(rt);
    int64_t rows = tsr_is_dry_run(rt) && ranks > 8 ? INT64_C(1) << 28 : 16;
    tsr_region *u = matrix("u", ranks * rows, 1024);
    tsr_index_launch(
        rt, .task = task("fill"),
        .access = TSR_ACCESS(TSR_WRITE(tsr_partition_create(u, .blocks = TSR_SHAPE(ranks, 1)))));
    return finish();
}

/* A dry run's own view of things. It needs in.npy, and saves over it. */
static int run_host(void) {
    float values[4][4];
    float mine[2][4] = {{7}};
    tsr_region *u = matrix("u", 4, 4);
    tsr_partition *halves = tsr_partition_create(u, .blocks = TSR_SHAPE(2, 1));
    REQUIRE(tsr_is_dry_run(rt) && !tsr_has_gpu(rt));
    tsr_load(halves, .path = "in.npy");
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "loud", .cpu = work, .effects = true),
                     .access = TSR_ACCESS(TSR_READ_WRITE(halves)));

    memset(values, 0x7f, sizeof values);
    tsr_region_write(u, values, sizeof values);
    tsr_future_wait(tsr_region_read_async(u, values, sizeof values));
    REQUIRE(values[0][0] == 0 && values[3][3] == 0);

    for (int turn = 0; turn < 2; turn++) {
        tsr_lease *lease = tsr_acquire(rt, TSR_READ_WRITE(halves));
        tsr_view view = tsr_lease_view(lease, 0);
        REQUIRE(tsr_lease_count(lease) == 1 && TSR_AT(float, view, view.lo[0] + 1, 3) == 0);
        TSR_AT(float, view, view.lo[0] + 1, 3) = 5;
        tsr_release(lease);
    }

    tsr_attachment *attachment =
        tsr_attach(halves, .buffers = TSR_BUFFERS({tsr_rank(rt), .data = mine}));
    tsr_index_launch(rt, .task = task("quiet"), .access = TSR_ACCESS(TSR_WRITE(halves)));
    tsr_detach(attachment);
    REQUIRE(mine[0][0] == 7);
    tsr_save(halves, .path = "in.npy");
    tsr_save(u, .path = "new.npy");
    return finish();
}

static int run_save(void) {
    tsr_region *u = matrix("u", 4, 4);
    tsr_launch(rt, .task = task("fill"), .access = TSR_ACCESS(TSR_WRITE(u)));
    tsr_save(u, .path = "in.npy");
    return finish();
}

static int run_coloured(void) {
    tsr_region *colours =
        tsr_region_create(rt, .name = "colours", .dtype = TSR_I32, .shape = TSR_SHAPE(8, 8));
    REQUIRE(!tsr_partition_by_colour(matrix("u", 8, 8), colours, 2));
    return finish();
}

static int run_cyclic(void) {
    tsr_partition_create(matrix("u", 8, 8), .tile = TSR_SHAPE(1, 8), .cyclic = TSR_SHAPE(2, 1));
    return finish();
}

static int run_checked(void) {
    float value;
    tsr_region *u = matrix("u", 1, 1);
    tsr_launch(rt, .task = task("fill"), .access = TSR_ACCESS(TSR_WRITE(u)));
    tsr_region_read(u, &value, sizeof value);
    return finish() || value != 1 ? 3 : 0;
}

static int run_usage(void) {
    return finish() + 2;
}

static int run_unfinished(void) {
    _Exit(0);
}

/* MESH is as "tp=9,dp=32". */
static int run_gpu_mesh(void) {
    const char *text = getenv("MESH");
    REQUIRE(text && strchr(text, ','));
    const char *second = strchr(text, ',') + 1;
    tsr_axis axes[] = {{*text == 't' ? "tp" : "dp", strtol(text + 3, NULL, 10)},
                       {*second == 't' ? "tp" : "dp", strtol(second + 3, NULL, 10)}};
    tsr_task *gemm = tsr_task_create(
        rt, .name = "gemm",
        .variants = TSR_VARIANTS({.name = "any", .cuda = work},
                                 {.name = "hopper", .cuda = work, .min_arch = 90},
                                 {.name = "blackwell", .cuda = work, .min_arch = 100},
                                 {.name = "rdna", .hip = work, .min_arch = 0x1000},
                                 {.name = "cdna3", .hip = work, .min_arch = 0x940}));
    multiply(gemm, tsr_task_create(rt, .name = "relu", .cuda = work, .hip = work),
             tsr_mesh_create(rt, .axes = TSR_ARRAY(axes, 2)), 9216);
    return finish();
}

/* Tiles change places, and then a stage of a pipeline with no other axis reads one. */
static int run_transpose(void) {
    tsr_partition *from = tsr_partition_create(matrix("u", 8, 8), .blocks = TSR_SHAPE(2, 2));
    tsr_partition *to = tsr_partition_create(matrix("v", 8, 8), .blocks = TSR_SHAPE(2, 2));
    tsr_index_launch(rt, .task = task("fill"), .access = TSR_ACCESS(TSR_WRITE(from)));
    tsr_index_launch(
        rt, .task = task("turn"),
        .access = TSR_ACCESS(TSR_READ(from, TSR_PROJECT(.axes = TSR_POINT(1, 0))), TSR_WRITE(to)));
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"pp", 4}));
    tsr_mesh *stage = tsr_mesh_slice(mesh, "pp", 3);
    REQUIRE(stage == tsr_mesh_slice(mesh, "pp", 3));
    tsr_index_launch(rt, .task = task("stage"),
                     .access = TSR_ACCESS(TSR_READ(tsr_piece(to, TSR_POINT(0, 0))),
                                          TSR_WRITE(tsr_shard(matrix("w", 4, 4), stage, "*,*"))));
    return finish();
}

static const struct scenario scenarios[] = {
    {"mixed", run_mixed},       {"blocks", run_blocks},       {"host", run_host},
    {"save", run_save},         {"cyclic", run_cyclic},       {"coloured", run_coloured},
    {"checked", run_checked},   {"usage", run_usage},         {"unfinished", run_unfinished},
    {"gpu_mesh", run_gpu_mesh}, {"transpose", run_transpose}, {0}};

int main(int argc, char **argv) {
    rt = tsr_init();
    return rt && argc == 2 ? scenario_run(scenarios, argv[1]) : 1;
}
