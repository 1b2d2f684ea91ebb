/* What the runtime adds to a large GEMM on one GPU: the built-in task, launched as tp_gemm launches
 * it, against cuBLASLt called directly on the same random bf16 data.
 *
 * Usage: gemm_runtime [SIZE]
 *
 * A GPU at its power limit changes its clock many times a second, so turns are long, and the
 * contenders take them in every order. Each turn is timed on the host, from an idle GPU to an idle
 * GPU. The results are compared at the end. */
#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <tsr_kernels.h>

enum { TRIPS = 100, REPEATS = 24, CANDIDATES = 8, WORKSPACE = 32 << 20, LARGEST = 32768 };
enum { RUNTIME, FIRST_CHOICE, FASTEST_CHOICE, CONTENDERS };

#define MUST(call) must((int)(call), #call)

static void must(int result, const char *call) {
    if (!result) return;
    fprintf(stderr, "gemm_runtime: %s gave error %d\n", call, result);
    exit(1);
}

static void *host_array(size_t bytes) {
    void *data = malloc(bytes);
    MUST(data == NULL);
    return data;
}

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

/* ---- Through the runtime ---- */

struct program {
    tsr_runtime *rt;
    tsr_mesh *mesh;
    tsr_region *a, *b, *c;
};

static tsr_region *square(tsr_runtime *rt, const char *name, tsr_dtype dtype, int64_t n) {
    return tsr_region_create(rt, .name = name, .dtype = dtype, .shape = TSR_SHAPE(n, n));
}

static struct program program_create(tsr_runtime *rt, int64_t n, const uint16_t *inputs) {
    struct program p = {.rt = rt};
    p.mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 1}, {"tp", 1}));
    p.a = square(rt, "A", TSR_BF16, n);
    p.b = square(rt, "B", TSR_BF16, n);
    p.c = square(rt, "C", TSR_F32, n);
    tsr_region_write(p.a, inputs, 2 * n * n);
    tsr_region_write(p.b, inputs + n * n, 2 * n * n);
    return p;
}

static double time_program(const struct program *p) {
    float zero = 0;
    double start = now_ms();
    for (int trip = 0; trip < TRIPS; trip++) {
        tsr_region_fill(p->c, TSR_VALUE(zero));
        tsr_index_launch(p->rt, .task = tsr_gemm_task(p->rt),
                         .access =
                             TSR_ACCESS(TSR_READ(tsr_shard(p->a, p->mesh, "dp,tp")),
                                        TSR_READ(tsr_shard(p->b, p->mesh, "tp,*")),
                                        TSR_REDUCE(tsr_shard(p->c, p->mesh, "dp,*"), TSR_SUM)));
    }
    MUST(tsr_wait(p->rt));
    return (now_ms() - start) / TRIPS;
}

/* ---- Directly ---- */

struct direct {
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t input, output;
    cublasLtMatmulHeuristicResult_t choices[CANDIDATES];
    int choice_count;
    cudaStream_t stream;
    void *a, *b, *c, *workspace;
};

static void *device_array(const void *host, size_t bytes) {
    void *data;
    MUST(cudaMalloc(&data, bytes));
    if (host) MUST(cudaMemcpy(data, host, bytes, cudaMemcpyHostToDevice));
    return data;
}

static struct direct direct_create(int64_t n, const uint16_t *inputs) {
    size_t side = (size_t)n;
    struct direct d = {
        .a = device_array(inputs, 2 * side * side),
        .b = device_array(inputs + n * n, 2 * side * side),
        .c = device_array(NULL, 4 * side * side),
        .workspace = device_array(NULL, WORKSPACE),
    };
    MUST(cudaStreamCreate(&d.stream));
    MUST(cublasLtCreate(&d.handle));
    MUST(cublasLtMatmulDescCreate(&d.operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    MUST(cublasLtMatrixLayoutCreate(&d.input, CUDA_R_16BF, side, side, n));
    MUST(cublasLtMatrixLayoutCreate(&d.output, CUDA_R_32F, side, side, n));

    cublasLtMatmulPreference_t preference;
    uint64_t room = WORKSPACE;
    MUST(cublasLtMatmulPreferenceCreate(&preference));
    MUST(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                              &room, sizeof room));
    MUST(cublasLtMatmulAlgoGetHeuristic(d.handle, d.operation, d.input, d.input, d.output, d.output,
                                        preference, CANDIDATES, d.choices, &d.choice_count));
    MUST(cublasLtMatmulPreferenceDestroy(preference));
    MUST(d.choice_count == 0);
    return d;
}

/* cuBLASLt is column-major, so B comes first. */
static double time_direct(const struct direct *d, int choice) {
    float one = 1;
    float zero = 0;
    double start = now_ms();
    for (int trip = 0; trip < TRIPS; trip++)
        MUST(cublasLtMatmul(d->handle, d->operation, &one, d->b, d->input, d->a, d->input, &zero,
                            d->c, d->output, d->c, d->output, &d->choices[choice].algo,
                            d->workspace, WORKSPACE, d->stream));
    MUST(cudaStreamSynchronize(d->stream));
    return (now_ms() - start) / TRIPS;
}

/* The first round only warms the GPU, which is faster while it is cold. */
static int fastest_choice(const struct direct *d) {
    double total[CANDIDATES] = {0};
    for (int round = 0; round < 4; round++)
        for (int choice = 0; choice < d->choice_count; choice++)
            total[choice] += (round > 0) * time_direct(d, choice);

    int fastest = 0;
    for (int choice = 1; choice < d->choice_count; choice++)
        if (total[choice] < total[fastest]) fastest = choice;
    return fastest;
}

/* ---- The comparison ---- */

static int by_value(const void *x, const void *y) {
    return (*(const double *)x > *(const double *)y) - (*(const double *)x < *(const double *)y);
}

static void race(const struct program *program, const struct direct *direct, int64_t n) {
    static const char *const names[] = {"through the runtime", "cuBLASLt, first heuristic",
                                        "cuBLASLt, fastest heuristic"};
    double ms[CONTENDERS][REPEATS];
    time_program(program); /* moves the data to the GPU */
    int fastest = fastest_choice(direct);
    for (int repeat = 0; repeat < REPEATS; repeat++)
        for (int turn = 0; turn < CONTENDERS; turn++) {
            int who = (repeat + (repeat % 2 ? CONTENDERS - turn : turn)) % CONTENDERS;
            ms[who][repeat] = who == RUNTIME
                                  ? time_program(program)
                                  : time_direct(direct, who == FIRST_CHOICE ? 0 : fastest);
        }

    printf("bf16 %lld^3, %d repeats of %d products\n", (long long)n, REPEATS, TRIPS);
    printf("of %d heuristics, number %d was the fastest\n", direct->choice_count, fastest + 1);
    printf("%-28s %9s %19s %8s %13s\n", "", "median ms", "quartiles", "TFLOP/s", "runtime/this");
    for (int who = 0; who < CONTENDERS; who++) {
        qsort(ms[who], REPEATS, sizeof(double), by_value);
        double median = ms[who][REPEATS / 2];
        printf("%-28s %9.4f %9.4f %9.4f %8.1f %13.3f\n", names[who], median, ms[who][REPEATS / 4],
               ms[who][3 * REPEATS / 4], 2e-9 * pow((double)n, 3) / median,
               ms[RUNTIME][REPEATS / 2] / median);
    }
}

static bool results_agree(const struct program *program, const struct direct *direct, int64_t n) {
    size_t bytes = (size_t)(n * n) * sizeof(float);
    float *ours = host_array(bytes);
    float *theirs = host_array(bytes);
    MUST(tsr_region_read(program->c, ours, bytes));
    MUST(cudaMemcpy(theirs, direct->c, bytes, cudaMemcpyDeviceToHost));

    double difference = 0;
    double size = 0;
    for (int64_t i = 0; i < n * n; i++) {
        difference += pow(ours[i] - theirs[i], 2);
        size += pow(theirs[i], 2);
    }
    free(ours);
    free(theirs);
    printf("the results differ by %.1e of their norm\n", sqrt(difference / size));
    return sqrt(difference / size) < 1e-4;
}

int main(int argc, char **argv) {
    char *end = NULL;
    int64_t n = argc > 1 ? strtoll(argv[1], &end, 10) : 8192;
    if (argc > 2 || (end && *end) || n < 1 || n > LARGEST) {
        fprintf(stderr, "usage: gemm_runtime [SIZE], with a size from 1 to %d\n", LARGEST);
        return 2;
    }
    tsr_runtime *rt = tsr_init();
    if (!tsr_has_gpu(rt) || tsr_rank_count(rt) != 1) {
        fprintf(stderr, "gemm_runtime: it runs on one rank with a GPU; see tsr-info\n");
        tsr_finalize(rt);
        return 1;
    }

    uint16_t *inputs = host_array((size_t)(2 * n * n) * sizeof *inputs);
    unsigned short seed[3] = {1, 2, 3};
    for (int64_t i = 0; i < 2 * n * n; i++)
        inputs[i] = tsr_bf16_from_float((float)(2 * erand48(seed) - 1));
    struct program program = program_create(rt, n, inputs);
    struct direct direct = direct_create(n, inputs);
    free(inputs);

    race(&program, &direct, n);
    bool agree = results_agree(&program, &direct, n);
    return tsr_finalize(rt) != TSR_OK || !agree;
}
