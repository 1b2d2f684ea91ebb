/* The matrix of examples/cholesky, already on the GPU, factorised by one call of cuSOLVER. Its
 * workspace is allocated before the clock starts. */
#include "cholesky.h"
extern "C" {
#include "options.h"
}

#include <cublas_v2.h>
#include <cusolverDn.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 256 };

static const cublasFillMode_t lower = CUBLAS_FILL_MODE_LOWER;

static void require(int status, const char *call) {
    if (!status) return;
    fprintf(stderr, "cholesky_cusolver: status %d from %s\n", status, call);
    exit(1);
}

#define REQUIRE(call) require(call, #call)

/* A block for each column. */
static __global__ void fill(double *a, double *x, int n) {
    int64_t j = blockIdx.x;
    for (int i = threadIdx.x; i < n; i += THREADS)
        a[j * n + i] = matrix_entry(i, j, n);
    if (threadIdx.x == 0) x[j] = probe_entry(j);
}

static double *allocate(size_t bytes) {
    double *data;
    REQUIRE(cudaMalloc(&data, bytes));
    return data;
}

static void time_potrf(double *a, double *x, int n, int64_t repeats) {
    cusolverDnHandle_t solver;
    size_t device_size, host_size;
    REQUIRE(cusolverDnCreate(&solver));
    REQUIRE(cusolverDnXpotrf_bufferSize(solver, NULL, lower, n, CUDA_R_64F, a, n, CUDA_R_64F,
                                        &device_size, &host_size));
    double *device_work = allocate(device_size);
    void *host_work = malloc(host_size + 1);
    int *info = reinterpret_cast<int *>(allocate(sizeof(int)));
    REQUIRE(!host_work);

    for (int64_t r = 0; r < repeats; r++) {
        fill<<<n, THREADS>>>(a, x, n);
        REQUIRE(cudaDeviceSynchronize());
        double begun = seconds_now();
        REQUIRE(cusolverDnXpotrf(solver, NULL, lower, n, CUDA_R_64F, a, n, CUDA_R_64F, device_work,
                                 device_size, host_work, host_size, info));
        REQUIRE(cudaDeviceSynchronize());
        printf("factorised in %.6f seconds\n", seconds_now() - begun);
    }
    free(host_work);
}

/* Compares A x with L L'x, which shows a failed factorisation too. */
static bool run(int n, int64_t repeats) {
    const double one = 1, zero = 0, minus_one = -1;
    double *a = allocate(sizeof(double) * n * n);
    double *x = allocate(sizeof(double) * n);
    double *before = allocate(sizeof(double) * n);
    cublasHandle_t blas;
    REQUIRE(cublasCreate(&blas));
    fill<<<n, THREADS>>>(a, x, n);
    REQUIRE(cublasDsymv(blas, lower, n, &one, a, n, x, 1, &zero, before, 1));

    time_potrf(a, x, n, repeats);

    double norm, distance;
    REQUIRE(cublasDtrmv(blas, lower, CUBLAS_OP_T, CUBLAS_DIAG_NON_UNIT, n, a, n, x, 1));
    REQUIRE(cublasDtrmv(blas, lower, CUBLAS_OP_N, CUBLAS_DIAG_NON_UNIT, n, a, n, x, 1));
    REQUIRE(cublasDaxpy(blas, n, &minus_one, before, 1, x, 1));
    REQUIRE(cublasDnrm2(blas, n, before, 1, &norm));
    REQUIRE(cublasDnrm2(blas, n, x, 1, &distance));
    bool right = distance / norm <= probe_tolerance(n);
    printf("the result is %s: residual %.1e\n", right ? "right" : "WRONG", distance / norm);
    return right;
}

int main(int argc, char **argv) {
    int64_t size = 2048, repeats = 1;
    const struct number_option options[] = {
        {"--size", &size, 1, 1 << 20}, {"--repeat", &repeats, 1, INT32_MAX}, {}};
    int status = options_parse(argc, argv, options,
                               "Usage: cholesky_cusolver [--size N] [--repeat N]\n", true);
    return status < 0 ? !run(size, repeats) : status;
}
