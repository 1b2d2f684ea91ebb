/* Both transforms on the host, against the definition. */
#include "compiler/library/fft.h"
#include "tests/support/command.h"

#include <complex.h>
#include <math.h>

enum { OUTER = 2, PITCH = 3, LONGEST = 97, ROOM = 2 * OUTER * LONGEST * PITCH };

typedef bool transform_fn(const struct fft_batch *batch);

static double complex element(const double *data, bool is_real, size_t count, size_t row,
                              size_t i) {
    size_t at = (row / PITCH * count + i) * PITCH + row % PITCH;
    return is_real ? data[at] : __builtin_complex(data[2 * at], data[2 * at + 1]);
}

/* The last column is outside the batch, and must stay zero. */
static void check(transform_fn *transform, struct fft_batch batch) {
    double from[ROOM], to[ROOM] = {0};
    float narrow_from[ROOM], narrow_to[ROOM] = {0};
    for (int i = 0; i < ROOM; i++)
        from[i] = narrow_from[i] = sinf((float)(i * i % 101));
    batch.from = batch.is_double ? (void *)from : narrow_from;
    batch.to = batch.is_double ? (void *)to : narrow_to;
    assert_true(transform(&batch));
    for (int i = 0; !batch.is_double && i < ROOM; i++)
        to[i] = narrow_to[i];

    size_t n = batch.length, half = batch.is_real ? n / 2 + 1 : n;
    size_t given = batch.is_inverse ? half : n, made = batch.is_inverse ? n : half;
    bool gives_reals = batch.is_real && batch.is_inverse;
    for (size_t row = 0; row < OUTER * PITCH; row++)
        for (size_t k = 0; k < made; k++) {
            double complex sum = 0;
            for (size_t j = 0; j < n && row % PITCH < batch.inner; j++) {
                double complex x =
                    element(from, batch.is_real && !gives_reals, given, row, j < given ? j : n - j);
                double turns = (batch.is_inverse ? 1.0 : -1.0) * (double)(j * k % n) / (double)n;
                sum += (j < given ? x : conj(x)) * cexp(2 * M_PI * I * turns);
            }
            double complex miss = element(to, gives_reals, made, row, k) - sum;
            assert_true((gives_reals ? fabs(creal(miss)) : cabs(miss)) <
                        (batch.is_double ? 1e-12 : 1e-4));
        }
}

static void check_all(transform_fn *transform) {
    for (const size_t *length = (const size_t[]){1, 2, 3, 8, 12, 64, LONGEST, 0}; *length; length++)
        for (int kind = 0; kind < 8; kind++)
            check(transform, (struct fft_batch){kind & 1, kind & 2, kind & 4, OUTER, *length,
                                                PITCH - 1, .pitch = PITCH});
}

static void test_radix_2(void **state) {
    check_all(fft_by_radix_2);
}

static void test_fftw(void **state) {
    if (!fft_by_fftw(
            &(struct fft_batch){true, true, false, 1, 1, 1, 1, &(double){0}, (double[2]){0}}))
        skip();
    check_all(fft_by_fftw);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_radix_2), cmocka_unit_test(test_fftw)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
