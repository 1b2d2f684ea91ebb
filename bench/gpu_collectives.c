/* The host time that the runtime adds to a collective between GPUs.
 *
 * A chain of GPU tasks, each one kernel, has a collective between each two. The runtime finds it;
 * or for the peer, each task calls NCCL by hand on data of its own. The program's thread launches a
 * burst of steps while the GPU's thread is held in the first, so each thread's time is measured
 * alone. */
#include "support.h"

#include <cuda.h>
#include <dlfcn.h>
#include <nccl.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { BURST = 24, BURSTS = 15, WARM_UP = 3, COUNT = 72 << 10, EXIT_SKIP = 77 };

#define MUST(call) must((int)(call), #call)

static void must(int result, const char *call) {
    if (!result) return;
    fprintf(stderr, "gpu_collectives: %s gave error %d\n", call, result);
    exit(1);
}

/* Each thread writes a 1. */
static const char PTX[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n"
    ".visible .entry work(.param .u64 data) {\n"
    ".reg .u32 %block, %thread; .reg .u64 %at;\n"
    "mov.u32 %block, %ctaid.x; mov.u32 %thread, %tid.x; mad.lo.u32 %thread, %block, 256, %thread;\n"
    "ld.param.u64 %at, [data]; mad.wide.u32 %at, %thread, 4, %at;\n"
    "st.global.f32 [%at], 0f3F800000; ret; }\n";

// clang-format off
#define CALLS(X) \
    X(cuDevicePrimaryCtxRetain) X(cuCtxSetCurrent) X(cuDeviceGetCount) X(cuModuleLoadData) \
    X(cuModuleGetFunction) X(cuLaunchKernel) \
    X(ncclGetUniqueId) X(ncclCommInitRank) X(ncclAllReduce) X(ncclReduceScatter) X(ncclAllGather)
// clang-format on
#define FIELD(name) __typeof__(name) *name;
#define LOAD(name) MUST(!(*(void **)&api.name = dlsym(RTLD_DEFAULT, #name)));

static struct { CALLS(FIELD) } api;

static CUfunction kernel;
static tsr_runtime *rt;
static int rank, ranks;
static ncclUniqueId id;
static ncclComm_t comm;

static atomic_bool is_held;
static double began[BURST];

struct turn {
    int step;
    tsr_collective by_hand; /* or 0 */
};

static tsr_status step(tsr_call *call) {
    const struct turn *turn = tsr_call_args(call);
    while (atomic_load(&is_held)) {
    }
    began[turn->step] = seconds_now();
    cudaStream_t stream = tsr_call_cuda_stream(call);
    tsr_view input = tsr_call_view(call, 1);
    MUST(api.cuLaunchKernel(kernel, (unsigned)(input.hi[0] - input.lo[0]) / 256, 1, 1, 256, 1, 1, 0,
                            stream, (void *[]){&input.data}, NULL));
    if (!turn->by_hand) return TSR_OK;

    if (!comm) MUST(api.ncclCommInitRank(&comm, ranks, id, rank));
    size_t share = COUNT / (size_t)ranks;
    float *all = input.data, *own = all + (size_t)rank * share;
    if (turn->by_hand == TSR_ALL_REDUCE)
        MUST(api.ncclAllReduce(all, all, COUNT, ncclFloat, ncclSum, comm, stream));
    else if (turn->by_hand == TSR_REDUCE_SCATTER)
        MUST(api.ncclReduceScatter(all, own, share, ncclFloat, ncclSum, comm, stream));
    else
        MUST(api.ncclAllGather(own, all, share, ncclFloat, comm, stream));
    return TSR_OK;
}

struct chain {
    tsr_collective kind;
    bool by_hand;
    tsr_region *regions[2];
    tsr_access results[2], inputs[2];
    double launching[BURSTS], issuing[BURSTS]; /* seconds a step */
};

static void chain_make(struct chain *chain) {
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"ranks", ranks}));
    for (int r = 0; r < 2; r++) {
        tsr_region *x = chain->regions[r] = tsr_region_create(
            rt, .dtype = TSR_F32, .shape = TSR_SHAPE(chain->by_hand ? COUNT * ranks : COUNT));
        tsr_partition *whole = tsr_shard(x, mesh, "*"), *shares = tsr_shard(x, mesh, "ranks");
        bool scatters = chain->by_hand || chain->kind == TSR_REDUCE_SCATTER;
        bool gathers = chain->by_hand || chain->kind == TSR_ALL_GATHER;
        chain->results[r] = TSR_READ(scatters ? shares : whole);
        chain->inputs[r] = gathers ? TSR_WRITE(shares) : TSR_REDUCE(whole, TSR_SUM);
    }
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

static void run_burst(struct chain *chain, int burst) {
    tsr_task *task = tsr_task_create(
        rt, .name = "step",
        .variants = TSR_VARIANTS({.cuda = step, .overwrites = true, .never_replay = true}));
    atomic_store(&is_held, true);
    double start = seconds_now();
    for (struct turn turn = {0, chain->by_hand ? chain->kind : 0}; turn.step < BURST; turn.step++) {
        int now = turn.step % 2;
        if (chain->inputs[now].privilege == TSR_PRIVILEGE_REDUCE)
            tsr_region_fill(chain->regions[now], TSR_VALUE((float){0}));
        tsr_index_launch(rt, .task = task, .args = TSR_VALUE(turn), .axes = "ranks",
                         .access = TSR_ACCESS(chain->results[!now], chain->inputs[now]));
    }
    double launching = (seconds_now() - start) / BURST;
    atomic_store(&is_held, false);
    MUST(tsr_wait(rt));
    if (burst < 0) return;
    chain->launching[burst] = launching;
    chain->issuing[burst] = (began[BURST - 1] - began[1]) / (BURST - 2);
}

static void compare(tsr_collective kind, const char *name) {
    struct chain ours = {.kind = kind}, peer = {.kind = kind, .by_hand = true};
    chain_make(&ours);
    chain_make(&peer);
    for (int burst = -WARM_UP; burst < BURSTS; burst++) {
        run_burst(&ours, burst);
        run_burst(&peer, burst);
    }
    static float last[COUNT];
    MUST(tsr_region_read(ours.regions[(BURST - 1) % 2], last, sizeof last));
    MUST(last[0] != (float)(kind == TSR_ALL_GATHER ? 1 : ranks) || last[COUNT - 1] != last[0]);

    double us[] = {1e6 * median(ours.launching, BURSTS), 1e6 * median(ours.issuing, BURSTS),
                   1e6 * median(peer.launching, BURSTS), 1e6 * median(peer.issuing, BURSTS)};
    if (rank == 0)
        printf("%-15s %9.2f %9.2f %11.2f %9.2f %9.2f\n", name, us[0], us[1], us[2], us[3],
               us[0] + us[1] - us[2] - us[3]);
}

static void load_kernel(void) {
    MUST(!dlopen("libcuda.so.1", RTLD_NOW | RTLD_GLOBAL));
    CALLS(LOAD)
    int gpus;
    CUcontext context;
    CUmodule module;
    MUST(api.cuDeviceGetCount(&gpus));
    MUST(api.cuDevicePrimaryCtxRetain(&context, rank % gpus));
    MUST(api.cuCtxSetCurrent(context));
    MUST(api.cuModuleLoadData(&module, PTX));
    MUST(api.cuModuleGetFunction(&kernel, module, "work"));
}

int main(void) {
    rt = tsr_init();
    rank = tsr_rank(rt);
    ranks = tsr_rank_count(rt);
    if (!tsr_has_gpu(rt) || ranks != 2 || !dlopen("libnccl.so.2", RTLD_NOW | RTLD_GLOBAL))
        return tsr_finalize(rt) ? 1 : EXIT_SKIP;
    load_kernel();
    tsr_region *shared = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(sizeof id));
    if (rank == 0) MUST(api.ncclGetUniqueId(&id));
    tsr_region_write(shared, &id, sizeof id, .ranks = TSR_RANKS(0));
    MUST(tsr_region_read(shared, &id, sizeof id));

    if (rank == 0) printf("us a step       launching   issuing     by hand   issuing     added\n");
    compare(TSR_ALL_REDUCE, "all_reduce");
    compare(TSR_REDUCE_SCATTER, "reduce_scatter");
    compare(TSR_ALL_GATHER, "all_gather");
    return tsr_finalize(rt) != TSR_OK;
}
