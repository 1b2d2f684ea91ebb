/* The GEMM's loops on CPUs, and how it uses OpenBLAS: its threads, concurrent callers, and pitches
 * past 32 bits. */
#include <dlfcn.h>
#include <glob.h>
#include <math.h>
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
    if (!blas_load(&failure)) blas_multiply(&product);
    *(double *)number = c[CELLS - 1] / N;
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

static void multiply_by_panels(const struct product *p) {
    float *scratch = NEW_ARRAY(float, panels_scratch_floats(p));
    panels_multiply(p, scratch);
    free(scratch);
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
        assert_ok(blas_load(&error));
        (input == TSR_F32 ? blas_multiply : multiply_by_panels)(&p);
        assert_memory_equal(p.c.data, ((float[]){19, 22}), 2 * sizeof(float));
        assert_memory_equal((float *)p.c.data + pitch, ((float[]){43, 50}), 2 * sizeof(float));
    }
    munmap(data, size);
}

/* Small whole numbers make every sum exact. */
static void check_exact(tsr_dtype input, int m, int n, int k, bool a_turned, bool b_turned) {
    struct product p = {
        m,
        n,
        k,
        {memory_zeroed((size_t)(m + 1) * (size_t)(k + 1), 8), (a_turned ? m : k) + 1, a_turned},
        {memory_zeroed((size_t)(k + 1) * (size_t)(n + 1), 8), (b_turned ? k : n) + 1, b_turned},
        {memory_zeroed((size_t)m * (size_t)(n + 1), 8), n + 1, false},
        input,
        input == TSR_F64 ? TSR_F64 : TSR_F32,
        .alpha = 2,
        .beta = m > FEW_ROWS ? 3 : 1};
    for (int l = 0; l < k; l++) {
        for (int i = 0; i < m; i++)
            element_set(p.a.data, input, a_turned ? l * p.a.pitch + i : i * p.a.pitch + l,
                        (i + l) % 7 - 2);
        for (int j = 0; j < n; j++)
            element_set(p.b.data, input, b_turned ? j * p.b.pitch + l : l * p.b.pitch + j,
                        (3 * j + l) % 11 - 4);
    }
    for (int at = 0; at < m * (n + 1); at++)
        element_set(p.c.data, p.output, at, 1);
    (m > FEW_ROWS ? multiply_by_panels : rows_accumulate)(&p);
    for (int at = 0; at < m * (n + 1); at++) {
        int i = at / (n + 1), j = at % (n + 1), sum = 0;
        for (int l = 0; l < k; l++)
            sum += ((i + l) % 7 - 2) * ((3 * j + l) % 11 - 4);
        assert_int_equal((int)element_get(p.c.data, p.output, at),
                         j < n ? 2 * sum + (int)p.beta : 1);
    }
    free(p.a.data);
    free(p.b.data);
    free(p.c.data);
}

/* The sizes pass a chunk of rows.c, and each kind of block of panels.c. */
static void own_loops_are_exact(void **state) {
    for (tsr_dtype input = TSR_F16; input <= (panels_beat_blas() ? TSR_F64 : TSR_F32); input++)
        for (int turned = 0; turned < 4; turned++) {
            if (input != TSR_F64) check_exact(input, 1, 19, 4096 + 11, turned & 1, turned & 2);
            if (input != TSR_F64) check_exact(input, FEW_ROWS, 8, 5, turned & 1, turned & 2);
            for (int m = 1; input != TSR_F64 && m <= FEW_ROWS; m++)
                check_exact(input, m, 64 * m + 16 + 7, m % 2 ? 80 : 39, turned & 1, turned & 2);
            check_exact(input, FEW_ROWS + 1, 21, 30, turned & 1, turned & 2);
            check_exact(input, 31, 512 + 40, 256 + 9, turned & 1, turned & 2);
            check_exact(input, 7 + turned, 64 + 8 * input + 16 * turned, 16, turned & 1,
                        turned & 2);
        }
}

static void rows_convert_as_single_elements_do(void **state) {
    enum { COUNT = 1 << 16 };
    static uint16_t bits[COUNT], narrowed[COUNT];
    static float wide[COUNT];
    for (tsr_dtype dtype = TSR_F16; dtype <= TSR_BF16; dtype++) {
        float (*widen)(uint16_t) = dtype == TSR_F16 ? tsr_f16_to_float : tsr_bf16_to_float;
        uint16_t (*narrow)(float) = dtype == TSR_F16 ? tsr_f16_from_float : tsr_bf16_from_float;
        for (int b = 0; b < COUNT; b++)
            bits[b] = (uint16_t)b;
        matrix_widen(wide, COUNT, (struct matrix){(char *)bits, COUNT, false}, dtype, 1, COUNT);
        for (int b = 0; b < COUNT; b++) {
            assert_true(isnan(wide[b]) ? isnan(widen(bits[b]))
                                       : narrow(wide[b]) == b && wide[b] == widen(bits[b]));
            wide[b] = wide[b] / 2 + widen((uint16_t)(b + 1)) / 2; /* a tie */
        }
        row_narrow(narrowed, wide, dtype, COUNT);
        for (int b = 0; b < COUNT; b++)
            assert_true(isnan(wide[b]) ? isnan(widen(narrowed[b]))
                                       : narrowed[b] == narrow(wide[b]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_loads_at_first_use_and_starts_no_thread),
        cmocka_unit_test(many_threads_may_multiply_at_once),
        cmocka_unit_test(pitches_may_pass_32_bits),
        cmocka_unit_test(own_loops_are_exact),
        cmocka_unit_test(rows_convert_as_single_elements_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
