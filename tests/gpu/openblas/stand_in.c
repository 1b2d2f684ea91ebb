/* A stand-in for one KIND of OpenBLAS build. Its dgemm waits for a second caller, and then stores
 * the kind and the most callers that were inside at once. */
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "kernels/blas_abi.h"

#define DECLARE(result, name, parameters)                                                          \
    __attribute__((visibility("default"))) result name parameters;
BLAS_CALLS(DECLARE)

static bool is_serial(void) {
    int kind = KIND;
    return kind == BLAS_SERIAL;
}

const char *openblas_get_config(void) {
    return is_serial() ? "OpenBLAS 0.3.28 DYNAMIC_ARCH Haswell SINGLE_THREADED"
                       : "OpenBLAS 0.3.28 DYNAMIC_ARCH Haswell MAX_THREADS=128";
}

int openblas_get_parallel(void) {
    return KIND;
}

int openblas_get_num_threads(void) {
    return 1;
}

void openblas_set_num_threads(int count) {
    if (count != 1) abort();
}

void cblas_sgemm BLAS_GEMM(float) {
    abort();
}

void cblas_dgemm BLAS_GEMM(double) {
    static atomic_int inside;
    static atomic_bool met;
    if (++inside > 1) met = true;
    for (int ms = is_serial() ? 300 : 10000; ms > 0 && !met; ms--)
        usleep(1000);
    ((double *)c)[0] = KIND;
    ((double *)c)[1] = met ? 2 : 1;
    inside--;
}
