/* Generated HIP with products on AMD's matrix cores, in the model of wavefronts.h. */
#include "kernels/tiled.h"
#include "tests/tile/arrays.h"
#include "tests/tile/wavefronts.h"

static bool run_in_model(void *context, tsr_tile_kernel *kernel, const tsr_view views[3],
                         tsr_tile_error *error) {
    (void)context, (void)error;
    tsr_access accesses[3];
    size_t bytes = 0;
    tsr_region *region = NULL;
    for (int t = 0; t < 3; t++) {
        region = tsr_region_create(rt, .dtype = views[t].dtype,
                                   .shape = TSR_SHAPE(views[t].hi[0], views[t].hi[1]));
        bytes = (size_t)tsr_region_count(region) * tsr_dtype_size(views[t].dtype);
        REQUIRE(!tsr_region_write(region, views[t].data, bytes));
        accesses[t] = TSR_READ_WRITE(region);
    }
    long before = wavefronts_mfma_count;
    REQUIRE(!tsr_launch(rt, .task = tsr_tile_task(rt, .kernels = TSR_KERNELS(kernel)),
                        .access = TSR_ARRAY(accesses, 3)));
    REQUIRE(!tsr_region_read(region, views[2].data, bytes));
    assert_int_equal(wavefronts_mfma_count > before, views[0].dtype != TSR_I32);
    return true;
}

/* Those kernels have each instruction, with operands from registers and from shared memory. */
static void the_model_passes_the_check_at_start_up(void **state) {
    (void)state;
    tsr_gpu_info gpu = gpu_described(TSR_PROCESSOR_HIP, 0x942);
    tsr_tile_error error = {0};
    if (!gpu_check_kernels(&gpu, run_in_model, NULL, &error)) fail_msg("%s", error.message);
}

static bool do_nothing(void *context, tsr_tile_kernel *kernel, const tsr_view views[3],
                       tsr_tile_error *error) {
    (void)context, (void)kernel, (void)views, (void)error;
    return true;
}

static void a_wrong_result_fails_that_check(void **state) {
    (void)state;
    tsr_gpu_info gpu = gpu_described(TSR_PROCESSOR_HIP, 0x942);
    tsr_tile_error error = {0};
    assert_false(gpu_check_kernels(&gpu, do_nothing, NULL, &error));
    assert_contains(error.message,
                    "a generated kernel on i32 gives 0 at [0, 0], where the CPU gives");
}

/* The extents cut the large schedule's tiles. */
static void check_gemm(bool is_transposed) {
    enum { M = 150, N = 136, K = 200 };
    struct product p = {.m = 4096,
                        .n = 4096,
                        .k = K,
                        .input = TSR_BF16,
                        .output = TSR_F32,
                        .a.transposed = is_transposed,
                        .b.transposed = is_transposed};
    struct schedule schedule = schedule_portable(&p, TSR_PROCESSOR_HIP);
    struct array *a = RANDOM(p.input, -1, 1, is_transposed ? K : M, is_transposed ? M : K);
    struct array *b = RANDOM(p.input, -1, 1, is_transposed ? N : K, is_transposed ? K : N);
    struct array *c = ZEROS(p.output, M, N);
    const int64_t bits_of_one = 0x3f800000;
    wavefronts_worst_conflict = 0;
    LAUNCH(task_of(tiled_gemm(&schedule, &p)), TSR_TILE_ARGS({bits_of_one}, {0}), a, b, c);
    for (int64_t i = 0; i < M; i++)
        for (int64_t j = 0; j < N; j++) {
            double wanted = 0;
            for (int64_t e = 0; e < K; e++)
                wanted += is_transposed ? a->at[e * M + i] * b->at[j * K + e]
                                        : a->at[i * K + e] * b->at[e * N + j];
            NEAR(c->at[i * N + j], wanted, 1e-3);
        }
    assert_int_equal(wavefronts_worst_conflict, 1);
}

static void the_gemm_is_right_and_has_no_bank_conflicts(void **state) {
    (void)state;
    check_gemm(false);
    check_gemm(true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_model_passes_the_check_at_start_up),
        cmocka_unit_test(a_wrong_result_fails_that_check),
        cmocka_unit_test(the_gemm_is_right_and_has_no_bank_conflicts),
    };
    return cmocka_run_group_tests(tests, runtime_start, runtime_end);
}
