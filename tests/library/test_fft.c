/* Both transforms on the host, against the definition. */
#include "compiler/library/fft.h"
#include "tests/support/command.h"

#include <complex.h>
#include <math.h>

enum { MOST_ROWS = 40, LONGEST = 384, ROOM = 2 * MOST_ROWS * LONGEST };

typedef bool transform_fn(const struct fft_batch *batch);

static double complex element(const double *data, bool is_real, struct fft_array x, size_t row,
                              size_t i) {
    size_t at = row * x.across + i * x.along;
    return is_real ? data[at] : __builtin_complex(data[2 * at], data[2 * at + 1]);
}

/* The arrays have room for one more transform. */
static void run(transform_fn *transform, struct fft_batch batch, double *from, double *to) {
    static float narrow_from[ROOM], narrow_to[ROOM];
    int count = (int)(2 * (batch.count + 2) * (batch.length + 2));
    for (int i = 0; i < count; i++) {
        from[i] = narrow_from[i] = (float)(i * i % 101 - 50) / 64;
        to[i] = narrow_to[i] = 0;
    }
    batch.from.data = batch.is_double ? (void *)from : narrow_from;
    batch.to.data = batch.is_double ? (void *)to : narrow_to;
    assert_true(transform(&batch));
    for (int i = 0; !batch.is_double && i < count; i++)
        to[i] = narrow_to[i];
}

/* The transform after the last must stay zero. */
static void check(transform_fn *transform, struct fft_batch batch) {
    static double from[ROOM], to[ROOM];
    run(transform, batch, from, to);
    size_t n = batch.length, half = batch.is_real ? n / 2 + 1 : n;
    size_t given = batch.is_inverse ? half : n, made = batch.is_inverse ? n : half;
    bool gives_reals = batch.is_real && batch.is_inverse;
    double complex roots[LONGEST], x[LONGEST];
    for (size_t j = 0; j < n; j++)
        roots[j] = cexp((batch.is_inverse ? 2 : -2) * M_PI * I * (double)j / (double)n);
    for (size_t row = 0; row <= batch.count; row++) {
        for (size_t j = 0; j < n; j++)
            x[j] = j < given ? element(from, batch.is_real && !gives_reals, batch.from, row, j)
                             : conj(x[n - j]);
        for (size_t k = 0; k < made; k++) {
            double complex sum = 0;
            for (size_t j = 0; j < n && row < batch.count; j++)
                sum += x[j] * roots[j * k % n];
            double complex miss = element(to, gives_reals, batch.to, row, k) - sum;
            assert_true((gives_reals ? fabs(creal(miss)) : cabs(miss)) <
                        (batch.is_double ? 1e-12 : 1e-4));
        }
    }
}

static struct fft_batch rows_of(int kind, size_t count, size_t length) {
    return (struct fft_batch){
        kind & 1, kind & 2, kind & 4, count, length, {NULL, 1, length + 1}, {NULL, 1, length + 2}};
}

/* The counts choose each width of vector, and leave some lanes over. */
static void check_all(transform_fn *transform) {
    static const size_t lengths[] = {1, 2, 3, 8, 12, 31, 64, 70, 74, 97, 135, LONGEST};
    static const size_t counts[] = {1, 3, 7, 19};
    for (size_t l = 0; l < sizeof lengths / sizeof *lengths; l++)
        for (int kind = 0; kind < 32; kind++) {
            size_t count = counts[kind / 8];
            struct fft_batch batch = rows_of(kind, count, lengths[l]);
            check(transform, batch);
            batch.from = (struct fft_array){NULL, count + 1, 1};
            batch.to = (struct fft_array){NULL, count + 2, 1};
            if (!batch.is_real) check(transform, batch);
        }
}

static void test_lanes(void **state) {
    check_all(fft_by_lanes);
}

static void bits_do_not_depend_on_the_batch(void **state) {
    static double from[ROOM], alone[ROOM], together[ROOM];
    for (int kind = 0; kind < 8; kind++) {
        struct fft_batch batch = rows_of(kind, 1, 360);
        run(fft_by_lanes, batch, from, alone);
        batch.count = MOST_ROWS - 2;
        run(fft_by_lanes, batch, from, together);
        assert_memory_equal(alone, together, batch.length * sizeof *alone);
    }
}

static void test_fftw(void **state) {
    if (!fft_by_fftw(&(struct fft_batch){
            true, true, false, 1, 1, {&(double){0}, 1, 1}, {(double[2]){0}, 1, 1}}))
        skip();
    check_all(fft_by_fftw);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_lanes),
                                       cmocka_unit_test(bits_do_not_depend_on_the_batch),
                                       cmocka_unit_test(test_fftw)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
