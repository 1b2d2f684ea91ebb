/* What a GPU task costs, against the same kernels launched through the driver by hand.
 *
 * Usage: gpu_overhead [TASKS]
 *
 * Each turn is timed on the host, from an idle GPU to an idle GPU, and the two sides alternate. The
 * peer's graphs are built before the clock starts. Tessera finds its own during its first turn,
 * which is the slow end of its range. Every kernel counts its run, and the counts are checked. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <tsr_runtime.h>

enum { REPEATS = 7, WIDTH = 4, PIECES = 64, GRAPH_NODES = 1000, EXIT_SKIP = 77 };

/* The kernel gets a view of its counter, and then idles for the time that it is given. */
static const char PTX[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n"
    ".visible .entry work(.param .align 8 .b8 view[152], .param .align 8 .b8 args[16]) {\n"
    ".reg .u64 %at, %now, %end; .reg .pred %p;\n"
    "ld.param.u64 %at, [view]; red.global.add.u64 [%at], 1;\n"
    "ld.param.u64 %end, [args]; setp.eq.u64 %p, %end, 0; @%p ret;\n"
    "mov.u64 %now, %globaltimer; add.u64 %end, %end, %now;\n"
    "again: mov.u64 %now, %globaltimer; setp.lt.u64 %p, %now, %end; @%p bra again; ret; }\n";

struct args {
    int64_t ns, step;
};

#define MUST(call) must((int)(call), #call)

static void must(int result, const char *call) {
    if (!result) return;
    fprintf(stderr, "gpu_overhead: %s gave error %d\n", call, result);
    exit(1);
}

// clang-format off
#define CALLS(X) \
    X(cuDevicePrimaryCtxRetain) X(cuCtxSetCurrent) X(cuModuleLoadData) X(cuModuleGetFunction) \
    X(cuMemAlloc) X(cuStreamCreate) X(cuStreamSynchronize) X(cuLaunchKernel) X(cuGraphCreate) \
    X(cuGraphAddKernelNode) X(cuGraphInstantiate) X(cuGraphUpload) X(cuGraphLaunch) \
    X(cuGraphExecKernelNodeSetParams) X(cuGraphExecDestroy) X(cuGraphDestroy)
// clang-format on
#define TEXT(name) #name
#define FIELD(name) __typeof__(name) *name;
#define LOAD(name) MUST(!(*(void **)&cu.name = dlsym(library, TEXT(name))));

static struct { CALLS(FIELD) } cu;

static CUfunction kernel;
static CUstream streams[WIDTH];
static CUdeviceptr peer_counts;

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static void start_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    CALLS(LOAD)
    CUcontext context;
    CUmodule module;
    MUST(cu.cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cu.cuCtxSetCurrent(context));
    MUST(cu.cuModuleLoadData(&module, PTX));
    MUST(cu.cuModuleGetFunction(&kernel, module, "work"));
    MUST(cu.cuMemAlloc(&peer_counts, WIDTH * sizeof(int64_t)));
    for (int s = 0; s < WIDTH; s++)
        MUST(cu.cuStreamCreate(&streams[s], CU_STREAM_NON_BLOCKING));
}

static const struct row {
    const char *name;
    bool is_ptx, has_new_args, has_new_views, has_new_regions, is_loop;
    int width;       /* of independent chains */
    int extra_every; /* on average */
    int64_t ns;
} rows[] = {
    {"never repeats: stream variant, new arguments", .has_new_args = true, .width = 1},
    {"never repeats: PTX, random pieces", .is_ptx = true, .has_new_views = true, .width = 1},
    {"loop: stream variant", .is_loop = true, .width = 1},
    {"loop: PTX", .is_ptx = true, .is_loop = true, .width = 1},
    {"loop: PTX, a new region on each step", .is_ptx = true, .has_new_regions = true,
     .is_loop = true, .width = 1},
    {"loop: PTX, 4 pieces", .is_ptx = true, .is_loop = true, .width = WIDTH},
    {"loop: PTX, 4 pieces of a new region", .is_ptx = true, .has_new_regions = true,
     .is_loop = true, .width = WIDTH},
    {"loop: PTX, new arguments", .is_ptx = true, .has_new_args = true, .is_loop = true, .width = 1},
    {"loop: an extra launch in 200", .is_loop = true, .width = 1, .extra_every = 200},
    {"loop: 4 chains", .is_loop = true, .width = WIDTH},
    {"loop: 4 chains of 2 us kernels", .is_loop = true, .width = WIDTH, .ns = 2000},
    {"loop: 4 chains of 200 us kernels", .is_loop = true, .width = WIDTH, .ns = 200000},
};

/* ---- By hand ---- */

static CUresult launch(tsr_view view, struct args args, CUstream stream) {
    return cu.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&view, &args}, NULL);
}

static tsr_view peer_view(int chain) {
    return (tsr_view){.data = (int64_t *)peer_counts + chain};
}

static double time_launches(int tasks) {
    double start = seconds(CLOCK_MONOTONIC);
    for (int t = 0; t < tasks; t++)
        MUST(launch(peer_view(0), (struct args){0, t}, streams[0]));
    MUST(cu.cuStreamSynchronize(streams[0]));
    return seconds(CLOCK_MONOTONIC) - start;
}

/* The peer is one long graph, because that replays fastest. It omits the extra launches. */
static double time_graph(const struct row *row, int tasks) {
    CUgraph graph;
    CUgraphExec executable;
    CUgraphNode nodes[GRAPH_NODES];
    tsr_view view;
    struct args args = {row->ns, 0};
    CUDA_KERNEL_NODE_PARAMS node = {kernel, 1, 1, 1,
                                    1,      1, 1, .kernelParams = (void *[]){&view, &args}};
    MUST(cu.cuGraphCreate(&graph, 0));
    for (int n = 0; n < GRAPH_NODES; n++) {
        bool follows = n >= row->width;
        view = peer_view(n % row->width);
        MUST(cu.cuGraphAddKernelNode(&nodes[n], graph, follows ? &nodes[n - row->width] : NULL,
                                     follows, &node));
    }
    MUST(cu.cuGraphInstantiate(&executable, graph, 0));
    MUST(cu.cuGraphUpload(executable, streams[0]));
    MUST(cu.cuStreamSynchronize(streams[0]));

    double start = seconds(CLOCK_MONOTONIC);
    for (; args.step < tasks / GRAPH_NODES; args.step++) {
        for (int n = 0; row->has_new_args && n < GRAPH_NODES; n++)
            MUST(cu.cuGraphExecKernelNodeSetParams(executable, nodes[n], &node));
        MUST(cu.cuGraphLaunch(executable, streams[0]));
    }
    MUST(cu.cuStreamSynchronize(streams[0]));
    double elapsed = seconds(CLOCK_MONOTONIC) - start;
    MUST(cu.cuGraphExecDestroy(executable));
    MUST(cu.cuGraphDestroy(graph));
    return elapsed;
}

/* ---- Through the runtime ---- */

static tsr_status on_stream(tsr_call *call) {
    const struct args *args = tsr_call_args(call);
    return launch(tsr_call_view(call, 0), *args, tsr_call_cuda_stream(call)) ? TSR_ERROR_GPU
                                                                             : TSR_OK;
}

static tsr_status as_ptx(tsr_call *call) {
    tsr_view view = tsr_call_view(call, 0);
    tsr_value args = TSR_BYTES(tsr_call_args(call), sizeof(struct args));
    return tsr_call_kernel(call, .args = TSR_KERNEL_ARGS(TSR_VALUE(view), args));
}

struct program {
    tsr_runtime *rt;
    tsr_task *task;
    tsr_region *buffers[2], *others;
    tsr_partition *chains[2], *pieces;
    int64_t steps, tasks;
    uint64_t random;
};

static void make_buffer(struct program *p, const struct row *row, int b) {
    p->buffers[b] = tsr_region_create(p->rt, .dtype = TSR_I64, .shape = TSR_SHAPE(row->width));
    if (row->width > 1)
        p->chains[b] = tsr_partition_create(p->buffers[b], .blocks = TSR_SHAPE(row->width));
}

static struct program program_for(tsr_runtime *rt, const struct row *row) {
    struct program p = {.rt = rt, .random = 1};
    tsr_variant ptx = {.cuda = as_ptx, .code = TSR_CODE(.ptx = PTX, .block = TSR_SHAPE(1))};
    p.task = tsr_task_create(
        rt, .name = "work",
        .variants = TSR_VARIANTS(row->is_ptx ? ptx : (tsr_variant){.cuda = on_stream}));
    for (int b = 0; b < 2; b++)
        make_buffer(&p, row, b);
    p.others = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(PIECES));
    p.pieces = tsr_partition_create(p.others, .blocks = TSR_SHAPE(PIECES));
    return p;
}

static int random_below(struct program *p, int limit) {
    p->random = p->random * 6364136223846793005U + 1442695040888963407U;
    return (int)(p->random >> 33) % limit;
}

/* The step counts its run in the first buffer. It is also given the second to write, which it
 * destroys and makes anew. */
static void take_step_on_new_region(struct program *p, const struct row *row, struct args args) {
    tsr_region_destroy(p->buffers[1]);
    make_buffer(p, row, 1);
    if (row->width == 1)
        tsr_launch(p->rt, .task = p->task, .args = TSR_VALUE(args),
                   .access = TSR_ACCESS(TSR_READ_WRITE(p->buffers[0]), TSR_WRITE(p->buffers[1])));
    else
        tsr_index_launch(p->rt, .task = p->task, .args = TSR_VALUE(args),
                         .access =
                             TSR_ACCESS(TSR_READ_WRITE(p->chains[0]), TSR_WRITE(p->chains[1])));
}

/* Each step writes one of two buffers, and reads the other. */
static void take_step(struct program *p, const struct row *row) {
    int to = (int)(p->steps++ % 2);
    bool is_extra = row->extra_every && !random_below(p, row->extra_every);
    struct args args = {row->ns, row->has_new_args || is_extra ? p->steps : 0};
    if (row->has_new_regions)
        take_step_on_new_region(p, row, args);
    else if (row->has_new_views)
        tsr_launch(p->rt, .task = p->task, .args = TSR_VALUE(args),
                   .access = TSR_ACCESS(
                       TSR_READ_WRITE(p->buffers[0]),
                       TSR_READ(tsr_piece(p->pieces, TSR_POINT(random_below(p, PIECES))))));
    else if (row->width == 1)
        tsr_launch(p->rt, .task = p->task, .args = TSR_VALUE(args),
                   .access = TSR_ACCESS(TSR_READ_WRITE(p->buffers[to]), TSR_READ(p->buffers[!to])));
    else
        tsr_index_launch(p->rt, .task = p->task, .args = TSR_VALUE(args),
                         .access =
                             TSR_ACCESS(TSR_READ_WRITE(p->chains[to]), TSR_READ(p->chains[!to])));
    p->tasks += row->width;
}

static double time_tasks(struct program *p, const struct row *row, int tasks) {
    double start = seconds(CLOCK_MONOTONIC);
    for (int t = 0; t < tasks; t += row->width)
        take_step(p, row);
    MUST(tsr_wait(p->rt));
    return seconds(CLOCK_MONOTONIC) - start;
}

static void check_counts(const struct program *p, const struct row *row) {
    int64_t counts[WIDTH];
    int64_t missing = p->tasks;
    for (int b = 0; b < (row->has_new_regions ? 1 : 2); b++) {
        MUST(tsr_region_read(p->buffers[b], counts, (size_t)row->width * sizeof *counts));
        for (int c = 0; c < row->width; c++)
            missing -= counts[c];
    }
    MUST(missing != 0);
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double print_times(double *times, int tasks) {
    qsort(times, REPEATS, sizeof *times, ascending);
    double scale = 1e6 / tasks;
    printf(" %7.2f (%6.2f to %6.2f)", times[REPEATS / 2] * scale, times[0] * scale,
           times[REPEATS - 1] * scale);
    return times[REPEATS / 2];
}

static void race(tsr_runtime *rt, const struct row *row, int tasks) {
    if (row->ns > 10000) tasks = GRAPH_NODES;
    struct program program = program_for(rt, row);
    double ours[REPEATS];
    double theirs[REPEATS];
    for (int r = 0; r < REPEATS; r++) {
        ours[r] = time_tasks(&program, row, tasks);
        theirs[r] = row->is_loop ? time_graph(row, tasks) : time_launches(tasks);
    }
    check_counts(&program, row);
    printf("%-45s", row->name);
    double median = print_times(ours, tasks);
    printf(" %6.2f\n", median / print_times(theirs, tasks));
}

static void wait_for_long_kernels(tsr_runtime *rt, int count, int64_t ns) {
    struct row row = {.width = 1};
    struct program program = program_for(rt, &row);
    time_tasks(&program, &row, 2);
    row.ns = ns;
    double before = seconds(CLOCK_PROCESS_CPUTIME_ID);
    double elapsed = time_tasks(&program, &row, count);
    double busy = seconds(CLOCK_PROCESS_CPUTIME_ID) - before;
    check_counts(&program, &row);
    printf("waiting for %d of %.0f ms: %.2f%% of a core; woken %.2f ms after the end\n", count,
           (double)ns * 1e-6, 100 * busy / elapsed, 1e3 * elapsed - count * (double)ns * 1e-6);
}

int main(int argc, char **argv) {
    char *end = NULL;
    long tasks = argc > 1 ? strtol(argv[1], &end, 10) : 30000;
    if (argc > 2 || (end && *end) || tasks < GRAPH_NODES || tasks > 100000000) {
        fputs("Usage: gpu_overhead [TASKS], from 1000 to 100000000\n", stderr);
        return 2;
    }
    tsr_runtime *rt = tsr_init();
    if (!tsr_has_gpu(rt)) {
        puts("skipped: there is no GPU");
        return tsr_finalize(rt) ? 1 : EXIT_SKIP;
    }
    start_driver();
    printf("%-45s %-26s %-26s %6s\n", "us a task", "   Tessera", "   by hand", "ratio");
    for (size_t r = 0; r < sizeof rows / sizeof *rows; r++)
        race(rt, &rows[r], (int)tasks / GRAPH_NODES * GRAPH_NODES);
    wait_for_long_kernels(rt, 1, 1000000000);
    wait_for_long_kernels(rt, 100, 10000000);
    return tsr_finalize(rt) != TSR_OK;
}
