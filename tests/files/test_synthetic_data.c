/* tp_gemm's check of synthetic data accepts the right product, and rejects one that is slightly
 * wrong. */
#include "examples/tp_gemm_data.h"
#include "tests/support/command.h"

#include <math.h>
#include <string.h>
#include <tsr_kernels.h>

enum { M = 20, K = 500, N = 30 };

static tsr_runtime *rt;
static tsr_region *a, *b, *c;

static tsr_partition *blocks(tsr_region *region) {
    return tsr_partition_create(region, .blocks = TSR_SHAPE(3, 4));
}

static bool product_passes(void) {
    double error = product_error(rt, blocks(c), TSR_F32, K);
    assert_int_equal(tsr_error(rt), TSR_OK);
    return error <= product_tolerance(TSR_F32);
}

static void multiply(void) {
    tsr_launch(rt, .task = tsr_gemm_task(rt),
               .access = TSR_ACCESS(TSR_READ(a), TSR_READ(b), TSR_WRITE(c)));
}

static int start(void **state) {
    (void)state;
    rt = tsr_init();
    a = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(M, K));
    b = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(K, N));
    c = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(M, N));
    generate_inputs(rt, blocks(a), blocks(b));
    multiply();
    return !product_passes();
}

static int stop(void **state) {
    (void)state;
    return tsr_finalize(rt) != TSR_OK;
}

static void test_any_wrong_element_fails(void **state) {
    (void)state;
    static float right[M * N], wrong[M * N];
    tsr_region_read(c, right, sizeof right);
    for (int i = 0; i < M * N; i++) {
        memcpy(wrong, right, sizeof wrong);
        wrong[i] += i % 7 ? 0.002F : NAN;
        tsr_region_write(c, wrong, sizeof wrong);
        assert_false(product_passes());
    }
}

static void test_tf32_fails(void **state) {
    (void)state;
    static uint32_t bits[M * K];
    tsr_region_read(a, bits, sizeof bits);
    for (int i = 0; i < M * K; i++)
        bits[i] = (bits[i] + 0x1000) & ~0x1fffU;
    tsr_region_write(a, (void *)bits, sizeof bits); /* untyped, since A holds floats */
    multiply();
    assert_false(product_passes());
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_any_wrong_element_fails, start, stop),
        cmocka_unit_test_setup_teardown(test_tf32_fails, start, stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
