/* The product on a GPU, by cuBLASLt, with one of the algorithms that its heuristic offers.
 *
 * cuBLASLt is column-major, so it is given the transposed problem, C' = B'A', on the same bytes.
 * A process drives one GPU, so one handle and one cache of plans serve all its runtimes. */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#include "kernels/lt_abi.h"
#include "kernels/product.h"

enum { MOST_WORKSPACE = 32 << 20, MOST_ALIGNMENT = 256, BIAS_ALIGNMENT = 16, PLANS_KEPT = 256 };
enum { FIRST, SECOND, RESULT, OPERANDS };

/* Everything that a plan depends on. It is hashed as bytes, so it must have no padding. */
struct lt_problem {
    struct lt_operand {
        int64_t rows, columns, pitch, batch_stride;
        int32_t type;
        uint32_t alignment;
    } operands[OPERANDS];
    int32_t transposed[RESULT], compute, epilogue;
    int64_t batch_count;
};

struct lt_plan {
    void *operation;
    void *layouts[OPERANDS];
    struct lt_choice choices[LT_CHOICES];
    int choice_count;
};

/* Workspaces are never freed, since allocating one costs as much as a small product. A workspace
 * belongs to a stream, except that the first few small ones each belong to a result matrix. */
enum { MOST_FOR_A_RESULT = 1 << 20, MOST_WORKSPACES = 64 };
struct workspace {
    const void *owner;
    uint64_t address;
    size_t size;
};

static void drop_plan(void *context, void *value);

static struct {
    pthread_once_t once;
    bool loaded;
    struct lt_calls calls;
    struct lt_driver_calls driver;

    pthread_mutex_t lock; /* protects the fields below */
    void *handle;
    struct cache plans;
    VEC(struct workspace) workspaces;
} lt = {
    .once = PTHREAD_ONCE_INIT,
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .plans = {.limit = PLANS_KEPT, .drop = drop_plan},
};

/* cuBLASLt 13 loads under a driver for CUDA 12 and fails later, so the driver's version decides
 * which release to try. */
static tsr_status load_libraries(struct error *error) {
    static const char *const driver_names[] = {LT_DRIVER_CALLS(LIBRARY_NAME) NULL};
    static const char *const names[] = {LT_CALLS(LIBRARY_NAME) NULL};
    tsr_status status = library_load("libcuda.so.1", driver_names, &lt.driver, error);
    if (status) return status;

    int version = 0;
    lt.driver.cuDriverGetVersion(&version);
    if (version < 13000) return library_load("libcublasLt.so.12", names, &lt.calls, error);

    struct error newer;
    if (!library_load("libcublasLt.so.13", names, &lt.calls, &newer)) return TSR_OK;
    if (!library_load("libcublasLt.so.12", names, &lt.calls, error)) return TSR_OK;
    return error_prefix(error, "%s; ", newer.text);
}

static void load(void) {
    struct error error;
    lt.loaded = !load_libraries(&error);
    if (!lt.loaded)
        fprintf(stderr,
                "tessera: gemm runs on CPUs, as cuBLASLt cannot be loaded (%s): install cuBLAS 12 "
                "or 13, add its folder to LD_LIBRARY_PATH, or set TSR_GPU=off\n",
                error.text);
}

bool lt_available(void) {
    pthread_once(&lt.once, load);
    return lt.loaded;
}

static tsr_status check(int result, const char *what, struct error *error) {
    if (!result) return TSR_OK;
    return error_set(error, TSR_ERROR_GPU, "cuBLASLt cannot %s: %s", what,
                     lt.calls.cublasLtGetStatusString(result));
}

/* The alignment is that of every matrix of the batch. */
static struct lt_operand operand_of(struct matrix matrix, tsr_dtype dtype, int64_t rows,
                                    int64_t columns, int64_t outer_stride, int64_t stride) {
    uintptr_t address = (uintptr_t)matrix.data | MOST_ALIGNMENT |
                        (uintptr_t)(outer_stride | stride) * tsr_dtype_size(dtype);
    return (struct lt_operand){matrix.transposed ? rows : columns,
                               matrix.transposed ? columns : rows,
                               matrix.pitch,
                               stride,
                               lt_types[dtype],
                               (uint32_t)(address & -address)};
}

/* For f32, only the pedantic compute type ignores settings that let cuBLASLt round its inputs. */
static int compute_kind(tsr_dtype input) {
    if (input == TSR_F64) return LT_COMPUTE_F64;
    return input == TSR_F32 ? LT_COMPUTE_F32_PEDANTIC : LT_COMPUTE_F32;
}

/* cuBLASLt takes the innermost dimension of a batch. */
static struct batch inner_batch(const struct product *p) {
    return p->batch_dims ? p->batches[p->batch_dims - 1] : (struct batch){.count = 1};
}

static struct lt_problem problem_of(const struct product *p) {
    struct batch inner = inner_batch(p), outer = p->batch_dims ? p->batches[0] : inner;
    static const int activations[] = {[TSR_RELU] = LT_EPILOGUE_RELU, [TSR_GELU] = LT_EPILOGUE_GELU};
    int epilogue = activations[p->activation] | (p->bias ? LT_EPILOGUE_BIAS : 0);
    return (struct lt_problem){
        .operands = {[FIRST] = operand_of(p->b, p->input, p->k, p->n, outer.b, inner.b),
                     [SECOND] = operand_of(p->a, p->input, p->m, p->k, outer.a, inner.a),
                     [RESULT] = operand_of(p->c, p->output, p->m, p->n, outer.c, inner.c)},
        .transposed = {[FIRST] = p->b.transposed, [SECOND] = p->a.transposed},
        .compute = compute_kind(p->input),
        .epilogue = epilogue ? epilogue : LT_EPILOGUE_NONE,
        .batch_count = inner.count,
    };
}

#define SET(plan, attribute, value)                                                                \
    lt.calls.cublasLtMatmulDescSetAttribute((plan)->operation, attribute, &(value), sizeof(value))

static int describe(struct lt_plan *plan, const struct lt_problem *problem) {
    int scale = lt_types[problem->compute == LT_COMPUTE_F64 ? TSR_F64 : TSR_F32];
    int result = lt.calls.cublasLtMatmulDescCreate(&plan->operation, problem->compute, scale);
    if (!result) result = SET(plan, LT_SET_EPILOGUE, problem->epilogue);
    /* The heuristic depends on the bias's alignment, so it gets the least that any bias will
     * have. */
    uintptr_t bias = BIAS_ALIGNMENT;
    if (!result && problem->epilogue & LT_EPILOGUE_BIAS) result = SET(plan, LT_SET_BIAS, bias);
    for (int i = 0; !result && i < RESULT; i++)
        result = SET(plan, LT_SET_TRANSPOSE + i, problem->transposed[i]);
    for (int i = 0; !result && i < OPERANDS; i++) {
        const struct lt_operand *x = &problem->operands[i];
        result = lt.calls.cublasLtMatrixLayoutCreate(&plan->layouts[i], x->type, (uint64_t)x->rows,
                                                     (uint64_t)x->columns, x->pitch);
        int32_t count = (int32_t)problem->batch_count;
        if (!result)
            result = lt.calls.cublasLtMatrixLayoutSetAttribute(
                plan->layouts[i], LT_LAYOUT_BATCH_COUNT, &count, sizeof count);
        if (!result)
            result = lt.calls.cublasLtMatrixLayoutSetAttribute(
                plan->layouts[i], LT_LAYOUT_BATCH_STRIDE, &x->batch_stride, sizeof x->batch_stride);
    }
    return result;
}

static int choose(struct lt_plan *plan, const struct lt_problem *problem) {
    void *preference;
    int result = lt.calls.cublasLtMatmulPreferenceCreate(&preference);
    if (result) return result;

    uint64_t workspace = MOST_WORKSPACE;
    result = lt.calls.cublasLtMatmulPreferenceSetAttribute(preference, LT_PREFER_WORKSPACE,
                                                           &workspace, sizeof workspace);
    /* Otherwise, cuBLASLt could add the partial sums of a split K in 16 bits. */
    uint32_t reductions = LT_REDUCE_IN_COMPUTE_TYPE;
    int type = problem->operands[RESULT].type;
    if (!result && (type == lt_types[TSR_F16] || type == lt_types[TSR_BF16]))
        result = lt.calls.cublasLtMatmulPreferenceSetAttribute(preference, LT_PREFER_REDUCTIONS,
                                                               &reductions, sizeof reductions);
    /* There is one more alignment than there are operands, since the result is both read and
     * written. */
    for (int i = 0; !result && i <= OPERANDS; i++)
        result = lt.calls.cublasLtMatmulPreferenceSetAttribute(
            preference, LT_PREFER_ALIGNMENT + i, &problem->operands[min64(i, RESULT)].alignment,
            sizeof(uint32_t));
    if (!result)
        result = lt.calls.cublasLtMatmulAlgoGetHeuristic(
            lt.handle, plan->operation, plan->layouts[FIRST], plan->layouts[SECOND],
            plan->layouts[RESULT], plan->layouts[RESULT], preference, LT_CHOICES, plan->choices,
            &plan->choice_count);
    lt.calls.cublasLtMatmulPreferenceDestroy(preference);
    return result;
}

static void drop_plan(void *context, void *value) {
    (void)context;
    struct lt_plan *plan = value;
    for (int i = 0; i < OPERANDS; i++)
        if (plan->layouts[i]) lt.calls.cublasLtMatrixLayoutDestroy(plan->layouts[i]);
    if (plan->operation) lt.calls.cublasLtMatmulDescDestroy(plan->operation);
    free(plan);
}

static const struct lt_plan *plan_for(const struct product *product, struct error *error) {
    int64_t pitch = max64(product->a.pitch, max64(product->b.pitch, product->c.pitch));
    if (max64(max64(product->m, product->k), max64(pitch, product_count(product))) > INT32_MAX) {
        error_format(error, TSR_ERROR_ARGUMENT,
                     "on a GPU there may be at most 2^31 - 1 rows, columns or matrices");
        return NULL;
    }
    struct lt_problem problem = problem_of(product);
    struct digest key = digest_bytes(DIGEST_EMPTY, &problem, sizeof problem);
    struct lt_plan *plan = cache_find(&lt.plans, key);
    if (plan) return plan;
    if (!lt.handle) hold_standard_descriptors();
    if (!lt.handle && check(lt.calls.cublasLtCreate(&lt.handle), "start", error)) return NULL;

    plan = NEW(struct lt_plan);
    int result = describe(plan, &problem);
    if (!result) result = choose(plan, &problem);
    if (result || !plan->choice_count) {
        error_format(error, TSR_ERROR_GPU,
                     "cuBLASLt cannot multiply %s with M = %" PRId64 ", N = %" PRId64
                     " and K = %" PRId64 ": %s",
                     tsr_dtype_name(product->input), product->m, product->n, product->k,
                     result ? lt.calls.cublasLtGetStatusString(result) : "it has no algorithm");
        drop_plan(NULL, plan);
        return NULL;
    }
    cache_insert(&lt.plans, key, plan, 1);
    return plan;
}

int lt_choice_count(const struct product *product) {
    if (product->k == 0) return 1;
    struct error ignored;
    pthread_mutex_lock(&lt.lock);
    const struct lt_plan *plan = plan_for(product, &ignored);
    int count = plan ? plan->choice_count : 0;
    pthread_mutex_unlock(&lt.lock);
    return count;
}

static struct workspace *workspace_of(const void *owner) {
    VEC_EACH(kept, &lt.workspaces)
        if (kept->owner == owner) return kept;
    return NULL;
}

/* A CUDA graph may run at the same time as its stream's later work, so it cannot use the stream's
 * workspace. It can use its result's workspace, which is never reallocated, since products into one
 * result never run together. If there is no such workspace, the capture fails, and the runtime runs
 * the task without a graph. */
static void *workspace_for(struct CUstream_st *stream, const void *result, size_t size) {
    bool is_small = size <= MOST_FOR_A_RESULT;
    struct workspace *kept = is_small ? workspace_of(result) : NULL;
    if (kept && kept->size) return (void *)(uintptr_t)kept->address;
    int capturing = 0;
    if (lt.driver.cuStreamIsCapturing(stream, &capturing) || capturing) return NULL;

    const void *owner = is_small && lt.workspaces.count < MOST_WORKSPACES ? result : stream;
    if (owner == result) size = MOST_FOR_A_RESULT;
    if (!workspace_of(owner)) VEC_PUSH(&lt.workspaces, (struct workspace){.owner = owner});
    kept = workspace_of(owner);
    if (kept->size < size) {
        if (kept->size) lt.driver.cuMemFreeAsync(kept->address, stream);
        kept->size = lt.driver.cuMemAllocAsync(&kept->address, size, stream) ? 0 : size;
    }
    return kept->size ? (void *)(uintptr_t)kept->address : NULL;
}

static tsr_status enqueue(const struct lt_plan *plan, const struct lt_choice *choice,
                          const struct product *p, tsr_call *call, struct error *error) {
    size_t size = choice->workspace;
    void *workspace = size ? workspace_for(tsr_call_cuda_stream(call), p->c.data, size) : NULL;
    if (size && !workspace)
        return error_set(error, TSR_ERROR_MEMORY, "there is no room for cuBLASLt's workspace");

    const float floats[] = {(float)p->alpha, (float)p->beta};
    bool wide = p->output == TSR_F64;
    const void *alpha = wide ? (const void *)&p->alpha : &floats[0];
    const void *beta = wide ? (const void *)&p->beta : &floats[1];
    int result = p->bias ? SET(plan, LT_SET_BIAS, p->bias) : 0;
    if (!result)
        result = lt.calls.cublasLtMatmul(
            lt.handle, plan->operation, alpha, p->b.data, plan->layouts[FIRST], p->a.data,
            plan->layouts[SECOND], beta, p->c.data, plan->layouts[RESULT], p->c.data,
            plan->layouts[RESULT], choice->algorithm, workspace, size, tsr_call_cuda_stream(call));
    return check(result, "multiply", error);
}

/* Returns scratch memory that holds a copy of `from`, or zeros if `from` is NULL. */
static char *prepare(tsr_call *call, const char *from, size_t size, struct error *error) {
    char *to = tsr_call_scratch(call, size);
    struct CUstream_st *stream = tsr_call_cuda_stream(call);
    if (to && !(from ? lt.driver.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, size, stream)
                     : lt.driver.cuMemsetD8Async((uintptr_t)to, 0, size, stream)))
        return to;
    error_format(error, TSR_ERROR_GPU, "it cannot prepare %zu bytes for cuBLASLt", size);
    return NULL;
}

tsr_status lt_multiply(const struct product *product, int choice, tsr_call *call,
                       struct error *error) {
    struct product p = *product;
    if ((uintptr_t)p.bias % BIAS_ALIGNMENT) {
        p.bias = prepare(call, p.bias, (size_t)p.n * tsr_dtype_size(p.output), error);
        if (!p.bias) return error->status;
    }
    /* A product with k = 0 is computed as one with k = 1 and operands of zeros. */
    if (p.k == 0) {
        char *zeros = prepare(call, NULL, (size_t)max64(p.m, p.n) * tsr_dtype_size(p.input), error);
        if (!zeros) return error->status;
        p.k = 1;
        p.a = (struct matrix){zeros, 1, false};
        p.b = (struct matrix){zeros, p.n, false};
    }
    pthread_mutex_lock(&lt.lock);
    const struct lt_plan *plan = plan_for(&p, error);
    tsr_status status = plan ? TSR_OK : error->status;
    for (int64_t index = 0; plan && !status && index < product_count(&p) / inner_batch(&p).count;
         index++) {
        struct product part = product_at(&p, p.batch_dims > 1, index);
        status = enqueue(plan, &plan->choices[choice], &part, call, error);
    }
    pthread_mutex_unlock(&lt.lock);
    return status;
}
