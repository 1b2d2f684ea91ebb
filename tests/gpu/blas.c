/* How the GEMM uses OpenBLAS: its threads, concurrent callers, and pitches past 32 bits. */
#include <dlfcn.h>
#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

#include "kernels/product.h"
#include "tests/gpu/support.h"

static size_t thread_count(void) {
    glob_t found;
    assert_int_equal(glob("/proc/self/task/*", 0, NULL, &found), 0);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

/* Squares a matrix whose elements are all one number, and replaces that with the result's last. */
static void *square(void *number) {
    enum { N = 160, CELLS = N * N }; /* enough that OpenBLAS would use its threads */
    double *a = NEW_ARRAY(double, CELLS);
    double *c = NEW_ARRAY(double, CELLS);
    for (int i = 0; i < CELLS; i++)
        a[i] = *(double *)number;

    struct matrix input = {(char *)a, N, false};
    struct product product = {N,       N,       N,         input, input, {(char *)c, N, false},
                              TSR_F64, TSR_F64, .alpha = 1};
    struct error failure;
    *(double *)number = blas_multiply(&product, NULL, &failure) ? -1 : c[CELLS - 1] / N;
    free(a);
    free(c);
    return NULL;
}

static void it_loads_at_first_use_and_starts_no_thread(void **state) {
    cpu_set_t before;
    cpu_set_t after;
    sched_getaffinity(0, sizeof before, &before);
    size_t threads = thread_count();
    assert_null(dlopen("libopenblas.so.0", RTLD_LAZY | RTLD_NOLOAD));

    double number = 3;
    square(&number);
    assert_true(number == 9);
    assert_int_equal(thread_count(), threads);
    sched_getaffinity(0, sizeof after, &after);
    assert_true(CPU_EQUAL(&before, &after));
}

static void many_threads_may_multiply_at_once(void **state) {
    enum { THREADS = 24 };
    pthread_t threads[THREADS];
    double numbers[THREADS];
    for (int t = 0; t < THREADS; t++) {
        numbers[t] = t;
        assert_int_equal(pthread_create(&threads[t], NULL, square, &numbers[t]), 0);
    }
    for (int t = 0; t < THREADS; t++)
        pthread_join(threads[t], NULL);
    for (int t = 0; t < THREADS; t++)
        assert_true(numbers[t] == t * t);
}

/* Three 2 x 2 matrices side by side, in two rows that only take memory where they are touched. */
static void pitches_may_pass_32_bits(void **state) {
    const int64_t pitch = (1LL << 31) + 3;
    const size_t size = (pitch + 64) * sizeof(float);
    char *data = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) skip();

    for (tsr_dtype input = TSR_F16; input <= TSR_F32; input++) {
        struct product p = {2,
                            2,
                            2,
                            {data, pitch, false},
                            {data + 32, pitch, false},
                            {data + 64, pitch, false},
                            input,
                            TSR_F32,
                            .alpha = 1};
        for (int i = 0; i < 4; i++) {
            element_set(p.a.data, input, i / 2 * pitch + i % 2, 1 + i);
            element_set(p.b.data, input, i / 2 * pitch + i % 2, 5 + i);
            element_set(p.c.data, TSR_F32, i / 2 * pitch + i % 2, -1);
        }
        void *scratch = memory_zeroed(blas_scratch_size(&p), 1);
        assert_ok(blas_multiply(&p, scratch, &error));
        free(scratch);
        assert_memory_equal(p.c.data, ((float[]){19, 22}), 2 * sizeof(float));
        assert_memory_equal((float *)p.c.data + pitch, ((float[]){43, 50}), 2 * sizeof(float));
    }
    munmap(data, size);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_loads_at_first_use_and_starts_no_thread),
        cmocka_unit_test(many_threads_may_multiply_at_once),
        cmocka_unit_test(pitches_may_pass_32_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
