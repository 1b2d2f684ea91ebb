/* The product on a GPU, by cuBLASLt, with the algorithm that its heuristic ranks first.
 *
 * cuBLASLt is column-major, so it is given the transposed problem, C' = B'A', on the same bytes.
 * A process drives one GPU, so one handle and one cache of plans serve all its runtimes. */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#include "kernels/lt_abi.h"
#include "kernels/product.h"

enum { MOST_WORKSPACE = 32 << 20, MOST_ALIGNMENT = 256, PLANS_KEPT = 256 };
enum { FIRST, SECOND, RESULT, OPERANDS };

/* All that a plan depends on. It is hashed as bytes, so it has no padding. */
struct problem {
    struct operand {
        int64_t rows, columns, pitch;
        int32_t type;
        uint32_t alignment;
    } operands[OPERANDS];
};

struct plan {
    void *operation;
    void *layouts[OPERANDS];
    struct lt_choice choice;
};

static void drop_plan(void *context, void *value);

static struct {
    pthread_once_t once;
    bool loaded;
    struct lt_calls calls;
    struct lt_driver_calls driver;

    pthread_mutex_t lock; /* of the rest */
    void *handle;
    struct cache plans;
} lt = {
    .once = PTHREAD_ONCE_INIT,
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .plans = {.limit = PLANS_KEPT, .drop = drop_plan},
};

/* Release 13 loads under a driver for 12, and then fails, so the driver says which to try. */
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

static struct operand transposed(struct matrix matrix, tsr_dtype dtype, int64_t rows,
                                 int64_t columns) {
    uintptr_t address = (uintptr_t)matrix.data | MOST_ALIGNMENT;
    return (struct operand){columns, rows, matrix.pitch, lt_types[dtype],
                            (uint32_t)(address & -address)};
}

static struct problem problem_of(const struct product *p) {
    return (struct problem){{
        [FIRST] = transposed(p->b, p->input, p->k, p->n),
        [SECOND] = transposed(p->a, p->input, p->m, p->k),
        [RESULT] = transposed(p->c, p->output, p->m, p->n),
    }};
}

/* For f32, only the pedantic kind is proof against settings that let cuBLASLt round its inputs. */
static int compute_kind(tsr_dtype input) {
    if (input == TSR_F64) return LT_COMPUTE_F64;
    return input == TSR_F32 ? LT_COMPUTE_F32_PEDANTIC : LT_COMPUTE_F32;
}

static int describe(struct plan *plan, const struct problem *problem, tsr_dtype input) {
    int result = lt.calls.cublasLtMatmulDescCreate(&plan->operation, compute_kind(input),
                                                   problem->operands[RESULT].type);
    for (int i = 0; !result && i < OPERANDS; i++) {
        const struct operand *x = &problem->operands[i];
        result = lt.calls.cublasLtMatrixLayoutCreate(&plan->layouts[i], x->type, (uint64_t)x->rows,
                                                     (uint64_t)x->columns, x->pitch);
    }
    return result;
}

static int choose(struct plan *plan, const struct problem *problem, int *found) {
    void *preference;
    int result = lt.calls.cublasLtMatmulPreferenceCreate(&preference);
    if (result) return result;

    uint64_t workspace = MOST_WORKSPACE;
    result = lt.calls.cublasLtMatmulPreferenceSetAttribute(preference, LT_PREFER_WORKSPACE,
                                                           &workspace, sizeof workspace);
    /* There is one more than there are operands, as the result is both read and written. */
    for (int i = 0; !result && i <= OPERANDS; i++)
        result = lt.calls.cublasLtMatmulPreferenceSetAttribute(
            preference, LT_PREFER_ALIGNMENT + i, &problem->operands[min64(i, RESULT)].alignment,
            sizeof(uint32_t));
    if (!result)
        result = lt.calls.cublasLtMatmulAlgoGetHeuristic(
            lt.handle, plan->operation, plan->layouts[FIRST], plan->layouts[SECOND],
            plan->layouts[RESULT], plan->layouts[RESULT], preference, 1, &plan->choice, found);
    lt.calls.cublasLtMatmulPreferenceDestroy(preference);
    return result;
}

static void drop_plan(void *context, void *value) {
    (void)context;
    struct plan *plan = value;
    for (int i = 0; i < OPERANDS; i++)
        if (plan->layouts[i]) lt.calls.cublasLtMatrixLayoutDestroy(plan->layouts[i]);
    if (plan->operation) lt.calls.cublasLtMatmulDescDestroy(plan->operation);
    free(plan);
}

static const struct plan *plan_for(const struct product *product, struct error *error) {
    struct problem problem = problem_of(product);
    struct digest key = digest_bytes(DIGEST_EMPTY, &problem, sizeof problem);
    struct plan *plan = cache_find(&lt.plans, key);
    if (plan) return plan;
    if (!lt.handle && check(lt.calls.cublasLtCreate(&lt.handle), "start", error)) return NULL;

    plan = NEW(struct plan);
    int found = 0;
    int result = describe(plan, &problem, product->input);
    if (!result) result = choose(plan, &problem, &found);
    if (result || !found) {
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

static tsr_status enqueue(const struct plan *plan, const struct product *p, tsr_call *call,
                          struct error *error) {
    size_t size = plan->choice.workspace;
    void *workspace = size ? tsr_call_scratch(call, size) : NULL;
    if (size && !workspace)
        return error_set(error, TSR_ERROR_MEMORY, "there is no room for cuBLASLt's workspace");

    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    bool wide = p->output == TSR_F64;
    const void *alpha = wide ? (const void *)&doubles[1] : &floats[1];
    const void *beta = wide ? (const void *)&doubles[!p->overwrite] : &floats[!p->overwrite];
    int result = lt.calls.cublasLtMatmul(
        lt.handle, plan->operation, alpha, p->b.data, plan->layouts[FIRST], p->a.data,
        plan->layouts[SECOND], beta, p->c.data, plan->layouts[RESULT], p->c.data,
        plan->layouts[RESULT], plan->choice.algorithm, workspace, size, tsr_call_cuda_stream(call));
    return check(result, "multiply", error);
}

static tsr_status clear(const struct product *p, tsr_call *call, struct error *error) {
    size_t size = tsr_dtype_size(p->output);
    int result = lt.driver.cuMemsetD2D32Async((uintptr_t)p->c.data, (size_t)p->c.pitch * size, 0,
                                              (size_t)p->n * size / sizeof(uint32_t), (size_t)p->m,
                                              tsr_call_cuda_stream(call));
    if (!result) return TSR_OK;
    return error_set(error, TSR_ERROR_GPU, "the CUDA driver cannot clear C (error %d)", result);
}

tsr_status lt_multiply(const struct product *product, tsr_call *call, struct error *error) {
    if (product->k == 0) return product->overwrite ? clear(product, call, error) : TSR_OK;

    int64_t pitch = max64(product->a.pitch, max64(product->b.pitch, product->c.pitch));
    if (max64(product->m, pitch) > INT32_MAX)
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "on a GPU a matrix may have at most 2^31 - 1 rows or columns");

    pthread_mutex_lock(&lt.lock);
    const struct plan *plan = plan_for(product, error);
    tsr_status status = plan ? enqueue(plan, product, call, error) : error->status;
    pthread_mutex_unlock(&lt.lock);
    return status;
}
