/* cuBLASLt, called directly. It is column-major, so B comes first. */
#include <cublasLt.h>

#include "gemm.h"

enum { CHOICES = 8, WORKSPACE = 32 << 20, ROW_UNIT = 128 };

struct matrix {
    char *data;
    size_t row_bytes, pitch;
    cublasLtMatrixLayout_t layout;
};

struct direct {
    cublasLtMatmulDesc_t operation;
    cublasLtMatmulHeuristicResult_t choices[CHOICES];
    int choice_count;
    struct matrix a, b, c, bias;
};

static cublasLtHandle_t handle;
static cudaStream_t stream;
static void *workspace;

static struct matrix matrix_create(tsr_dtype dtype, int64_t rows, int64_t columns,
                                   const void *values) {
    size_t size = tsr_dtype_size(dtype);
    struct matrix x = {.row_bytes = (size_t)columns * size};
    x.pitch = (x.row_bytes + ROW_UNIT - 1) / ROW_UNIT * ROW_UNIT;
    MUST(cudaMalloc((void **)&x.data, (size_t)rows * x.pitch));
    if (values)
        MUST(cudaMemcpy2D(x.data, x.pitch, values, x.row_bytes, x.row_bytes, (size_t)rows,
                          cudaMemcpyHostToDevice));
    MUST(cublasLtMatrixLayoutCreate(&x.layout, dtype == TSR_F32 ? CUDA_R_32F : CUDA_R_16BF,
                                    (uint64_t)columns, (uint64_t)rows, (int64_t)(x.pitch / size)));
    return x;
}

#define SET(d, attribute, value)                                                                   \
    MUST(cublasLtMatmulDescSetAttribute((d)->operation, attribute, &(value), sizeof(value)))

struct direct *direct_create(const struct gemm_case *what, const uint16_t *a, const uint16_t *b,
                             const void *bias) {
    if (!handle) {
        MUST(cublasLtCreate(&handle));
        MUST(cudaStreamCreate(&stream));
        MUST(cudaMalloc(&workspace, WORKSPACE));
    }
    struct direct *d = calloc(1, sizeof *d);
    MUST(!d);
    d->a = matrix_create(TSR_BF16, what->m, what->k, a);
    d->b = what->transpose_b ? matrix_create(TSR_BF16, what->n, what->k, b)
                             : matrix_create(TSR_BF16, what->k, what->n, b);
    d->c = matrix_create(what->output, what->m, what->n, NULL);
    d->bias = matrix_create(what->output, 1, what->n, bias);

    cublasOperation_t form = what->transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
    cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_GELU_BIAS;
    MUST(cublasLtMatmulDescCreate(&d->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    SET(d, CUBLASLT_MATMUL_DESC_TRANSA, form);
    if (what->fused) SET(d, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    if (what->fused) SET(d, CUBLASLT_MATMUL_DESC_BIAS_POINTER, d->bias.data);

    cublasLtMatmulPreference_t preference;
    uint64_t room = WORKSPACE;
    MUST(cublasLtMatmulPreferenceCreate(&preference));
    MUST(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                              &room, sizeof room));
    MUST(cublasLtMatmulAlgoGetHeuristic(handle, d->operation, d->b.layout, d->a.layout, d->c.layout,
                                        d->c.layout, preference, CHOICES, d->choices,
                                        &d->choice_count));
    MUST(cublasLtMatmulPreferenceDestroy(preference));
    MUST(d->choice_count == 0);
    return d;
}

void direct_destroy(struct direct *d) {
    struct matrix *all[] = {&d->a, &d->b, &d->c, &d->bias};
    for (int i = 0; i < 4; i++) {
        MUST(cudaFree(all[i]->data));
        MUST(cublasLtMatrixLayoutDestroy(all[i]->layout));
    }
    MUST(cublasLtMatmulDescDestroy(d->operation));
    free(d);
}

int direct_choice_count(const struct direct *d) {
    return d->choice_count;
}

static void enqueue(const struct direct *d, int choice, int iterations) {
    float one = 1;
    float zero = 0;
    for (int iteration = 0; iteration < iterations; iteration++)
        MUST(cublasLtMatmul(handle, d->operation, &one, d->b.data, d->b.layout, d->a.data,
                            d->a.layout, &zero, d->c.data, d->c.layout, d->c.data, d->c.layout,
                            &d->choices[choice].algo, workspace, WORKSPACE, stream));
}

static cudaGraphExec_t capture(const struct direct *d, int choice, int iterations) {
    cudaGraph_t graph;
    cudaGraphExec_t ready;
    MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    enqueue(d, choice, iterations);
    MUST(cudaStreamEndCapture(stream, &graph));
    MUST(cudaGraphInstantiate(&ready, graph, 0));
    MUST(cudaGraphDestroy(graph));
    MUST(cudaGraphUpload(ready, stream));
    return ready;
}

void direct_run(const struct direct *d, int choice, bool as_graph, int iterations,
                const cudaEvent_t events[2]) {
    cudaGraphExec_t graph = as_graph ? capture(d, choice, iterations) : NULL;
    enqueue(d, choice, warm_up_count(iterations));
    MUST(cudaEventRecord(events[0], stream));
    if (graph)
        MUST(cudaGraphLaunch(graph, stream));
    else
        enqueue(d, choice, iterations);
    MUST(cudaEventRecord(events[1], stream));
    MUST(cudaStreamSynchronize(stream));
    if (graph) MUST(cudaGraphExecDestroy(graph));
}

void direct_read_row(const struct direct *d, int64_t row, void *to) {
    MUST(cudaMemcpy(to, d->c.data + (size_t)row * d->c.pitch, d->c.row_bytes,
                    cudaMemcpyDeviceToHost));
}
