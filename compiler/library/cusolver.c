/* Factorizations and solvers on a GPU, by cuSOLVER and cuBLAS. */
#include "compiler/library/gpu_abi.h"
#include "compiler/library/matrices.h"

#define FOUR_FIELDS(real, complex, parameters) int(*real[4]) parameters;
#define FOUR_NAMES(real, complex, parameters)                                                      \
    "cusolverDnS" #real, "cusolverDnD" #real, "cusolverDnC" #complex, "cusolverDnZ" #complex,

static struct {
    SOLVER_CALLS(LIBRARY_FIELD)
    SOLVER_TYPED_CALLS(FOUR_FIELDS)
} calls;

static struct {
    int(*trsm[4]) CUBLAS_TRSM;
    CUBLAS_CALLS(LIBRARY_FIELD)
} blas_calls;

static struct gpu_library cusolver = {
    "cuSOLVER",
    {"libcusolver.so.11", "libcusolver.so.12"},
    (const char *const[]){SOLVER_CALLS(LIBRARY_NAME) SOLVER_TYPED_CALLS(FOUR_NAMES) NULL},
    .calls = &calls};

static struct gpu_library cublas = {"cuBLAS",
                                    {"libcublas.so.12", "libcublas.so.13"},
                                    (const char *const[]){"cublasStrsm_v2", "cublasDtrsm_v2",
                                                          "cublasCtrsm_v2", "cublasZtrsm_v2",
                                                          CUBLAS_CALLS(LIBRARY_NAME) NULL},
                                    .calls = &blas_calls};

/* Each task waits for its work, so no two streams use a handle at once. */
static void *handle, *blas_handle;

bool cusolver_available(void) {
    return gpu_library_load(&cublas, "factorizations") &&
           gpu_library_load(&cusolver, "factorizations");
}

tsr_status cusolver_start(struct invocation *v) {
    struct CUstream_st *stream = tsr_call_cuda_stream(v->call);
    int result = blas_handle ? 0 : blas_calls.cublasCreate_v2(&blas_handle);
    if (!result) result = blas_calls.cublasSetMathMode(blas_handle, SOLVER_PEDANTIC_MATH);
    if (gpu_check(v, result ?: blas_calls.cublasSetStream_v2(blas_handle, stream), &cublas,
                  "start"))
        return v->error->status;
    result = handle ? 0 : calls.cusolverDnCreate(&handle);
    return gpu_check(v, result ?: calls.cusolverDnSetStream(handle, stream), &cusolver, "start");
}

/* Room for `count` elements, once the function that gave the count has returned `result`. */
static char *workspace(struct invocation *v, const struct matrix_problem *p, int result,
                       int64_t count) {
    if (gpu_check(v, result, &cusolver, "size its workspace")) return NULL;
    return invocation_workspace(v, (size_t)count * p->element_size);
}

static tsr_status check(struct invocation *v, int result) {
    return gpu_check(v, result, &cusolver, "factor the matrix");
}

static tsr_status cholesky(struct invocation *v, const struct matrix_problem *p) {
    int count = 0, n = p->n;
    int result = calls.potrf_bufferSize[p->type](handle, SOLVER_LOWER, n, p->a, n, &count);
    void *work = workspace(v, p, result, count);
    if (!work) return v->error->status;
    return check(v, calls.potrf[p->type](handle, SOLVER_LOWER, n, p->a, n, work, count, p->info));
}

static tsr_status lu(struct invocation *v, const struct matrix_problem *p) {
    int count = 0, n = p->n;
    int result = calls.getrf_bufferSize[p->type](handle, n, n, p->a, n, &count);
    void *work = workspace(v, p, result, count);
    if (!work) return v->error->status;
    return check(v, calls.getrf[p->type](handle, n, n, p->a, n, work, p->others[0], p->info));
}

static tsr_status solve(struct invocation *v, const struct matrix_problem *p) {
    int adjoint = p->type < 2 ? SOLVER_TRANSPOSED : SOLVER_ADJOINT;
    int result =
        calls.getrs[p->type](handle, p->flags & MATRIX_ADJOINT ? adjoint : SOLVER_AS_IS, p->m, p->n,
                             p->others[1], p->m, p->others[2], p->a, p->m, p->info);
    return gpu_check(v, result, &cusolver, "solve");
}

static tsr_status solve_triangular(struct invocation *v, const struct matrix_problem *p) {
    int result = blas_calls.trsm[p->type](blas_handle, SOLVER_LEFT,
                                          p->flags & MATRIX_LOWER ? SOLVER_LOWER : SOLVER_UPPER,
                                          SOLVER_AS_IS, (p->flags & MATRIX_UNIT) != 0, p->m, p->n,
                                          matrix_one(p->type), p->others[0], p->m, p->a, p->m);
    return gpu_check(v, result, &cublas, "solve");
}

static tsr_status eigen(struct invocation *v, const struct matrix_problem *p) {
    int count = 0, n = p->n, has_vectors = (p->flags & MATRIX_VECTORS) != 0;
    int result = calls.syevd_bufferSize[p->type](handle, has_vectors, SOLVER_LOWER, n, p->a, n,
                                                 p->others[0], &count);
    void *work = workspace(v, p, result, count);
    if (!work) return v->error->status;
    return check(v, calls.syevd[p->type](handle, has_vectors, SOLVER_LOWER, n, p->a, n,
                                         p->others[0], work, count, p->info));
}

/* The reflections' scales follow the workspace. */
static tsr_status qr(struct invocation *v, const struct matrix_problem *p) {
    int counts[2] = {0}, m = p->m, n = p->n;
    void *q = p->others[0];
    int result =
        calls.geqrf_bufferSize[p->type](handle, m, n, p->a, m, &counts[0])
            ?: calls.orgqr_bufferSize[p->type](handle, m, p->columns, n, q, m, q, &counts[1]);
    int count = (int)max64(counts[0], counts[1]);
    char *work = workspace(v, p, result, (int64_t)count + n);
    if (!work) return v->error->status;
    void *scales = work + (size_t)count * p->element_size;
    tsr_strided from = {p->a, v->operands[0].dtype, .shape = TSR_SHAPE((int64_t)m * n)}, to = from;
    to.data = q;
    if (check(v, calls.geqrf[p->type](handle, m, n, p->a, m, scales, work, count, p->info)) ||
        gpu_copy(v, &to, &from))
        return v->error->status;
    return check(
        v, calls.orgqr[p->type](handle, m, p->columns, n, q, m, scales, work, count, p->info));
}

static tsr_status svd(struct invocation *v, const struct matrix_problem *p) {
    int count = 0, m = p->m, n = p->n;
    signed char job = !(p->flags & MATRIX_VECTORS) ? 'N' : p->columns > n ? 'A' : 'S';
    int result = calls.gesvd_bufferSize[p->type](handle, m, n, &count);
    char *work = workspace(v, p, result, (int64_t)count + 5 * (int64_t)n);
    if (!work) return v->error->status;
    return check(v, calls.gesvd[p->type](handle, job, job, m, n, p->a, m, p->others[0],
                                         p->others[1], m, p->others[2], n, work, count,
                                         work + (size_t)count * p->element_size, p->info));
}

matrix_fn *const cusolver_functions[] = {cholesky, lu, solve, solve_triangular, eigen, qr, svd};
