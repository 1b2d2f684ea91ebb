/* Times the built-in GEMM on CPUs, for bench/gemm_cpu.py, which compares it with NumPy.
 *
 * Usage: gemm_cpu f16|bf16|f32 M N K TRANSPOSE_B SECONDS
 *
 * It prints the seconds for each product of a run that lasts about SECONDS. Every product writes
 * the same C, so they run one after another, as NumPy's do. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <tsr_kernels.h>

static tsr_runtime *rt;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static tsr_region *random_matrix(tsr_dtype dtype, int64_t rows, int64_t columns) {
    static unsigned short seed[3];
    size_t count = (size_t)(rows * columns);
    void *elements = malloc(count * sizeof(float));
    if (!elements) exit(1);
    for (size_t e = 0; e < count; e++) {
        float x = (float)(2 * erand48(seed) - 1);
        if (dtype == TSR_F32)
            ((float *)elements)[e] = x;
        else
            ((uint16_t *)elements)[e] =
                dtype == TSR_F16 ? tsr_f16_from_float(x) : tsr_bf16_from_float(x);
    }
    tsr_region *region = tsr_region_create(rt, .dtype = dtype, .shape = TSR_SHAPE(rows, columns));
    tsr_region_write(region, elements, count * tsr_dtype_size(dtype));
    free(elements);
    return region;
}

int main(int argc, char **argv) {
    if (argc != 7) {
        fputs("usage: gemm_cpu f16|bf16|f32 M N K TRANSPOSE_B SECONDS\n", stderr);
        return 2;
    }
    tsr_dtype dtype = !strcmp(argv[1], "f16")    ? TSR_F16
                      : !strcmp(argv[1], "bf16") ? TSR_BF16
                                                 : TSR_F32;
    int64_t m = strtol(argv[2], NULL, 10), n = strtol(argv[3], NULL, 10),
            k = strtol(argv[4], NULL, 10);
    bool transposed = *argv[5] == '1';
    rt = tsr_init();
    tsr_task *gemm = tsr_gemm_task(rt);
    tsr_region *a = random_matrix(dtype, m, k);
    tsr_region *b = random_matrix(dtype, transposed ? n : k, transposed ? k : n);
    tsr_region *c = tsr_region_create(rt, .dtype = dtype, .shape = TSR_SHAPE(m, n));
    for (int64_t count = 1;; count *= 2) {
        double start = now();
        for (int64_t i = 0; i < count; i++)
            tsr_launch(rt, .task = gemm, .args = TSR_GEMM(1, 0, .transpose_b = transposed),
                       .access = TSR_ACCESS(TSR_READ(a), TSR_READ(b), TSR_WRITE(c)));
        if (tsr_wait(rt)) break;
        double seconds = now() - start;
        if (count == 1 || seconds < strtod(argv[6], NULL)) continue;
        printf("%g\n", seconds / (double)count);
        break;
    }
    return tsr_finalize(rt) != TSR_OK;
}
