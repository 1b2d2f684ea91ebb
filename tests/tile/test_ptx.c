/* Compiling kernels for GPUs that are not present. The tests that need NVRTC skip without it. */
#include "tests/tile/arrays.h"
#include "tests/tile/cache.h"
#include "tests/tile/gpu_samples.h"

#include <glob.h>
#include <stdio.h>

static void skip_without_nvrtc(void) {
    char message[256];
    tsr_source *source = tsr_source_create("__global__ void nothing() {}");
    tsr_status status = tsr_source_compile(source, 80, message, sizeof message);
    tsr_source_destroy(source);
    if (status && strstr(message, "cannot be loaded")) skip();
    assert_int_equal(status, TSR_OK);
}

/* Compiles a kernel of one grid, checks that its function has `wanted`, and destroys it. */
static void check_compiles(tsr_tile_kernel *k, int arch, const char *wanted) {
    tsr_tile_error error;
    assert_int_equal(tsr_tile_finish(k), TSR_OK);
    char *text = tsr_tile_code(k, "cuda", arch, &error);
    const char *function = text ? strstr(text, "tile_kernel(") : NULL;
    if (!text) fail_msg("%s", error.message);
    assert_true(function && strstr(function, wanted));
    tsr_source *source = tsr_source_create(text);
    if (tsr_source_compile(source, arch, error.message, sizeof error.message))
        fail_msg("%s", error.message);
    tsr_source_destroy(source);
    free(text);
    tsr_tile_destroy(k);
}

static void samples_compile_for_each_architecture(void **state) {
    (void)state;
    skip_without_nvrtc();
    struct attention_options attention = {TSR_BF16, 64, 64, 64, 0, 100, 30};
    check_compiles(sample_of_everything(), 80, "update_atomically");
    check_compiles(sample_gemm(TSR_F32, 12, 16, 4), 80, "[k]");
    check_compiles(sample_gemm(TSR_F16, 64, 32, 32), 80, "copy_async");
    check_compiles(sample_gemm(TSR_BF16, 128, 64, 64), 90, "sum_by_warpgroups");
    check_compiles(sample_fast_attention(attention), 90, "await_products");
    check_compiles(sample_fast_attention(attention), 100, "multiply_by_warps");
    check_compiles(sample_row_softmax(TSR_BF16, 32768), 90, "fold_cluster");
}

static void a_call_is_compiled_into_the_cache_once(void **state) {
    (void)state;
    skip_without_nvrtc();
    tsr_tile_kernel *k = sample_row_softmax(TSR_F32, 64);
    tsr_view view = {.dtype = TSR_F32, .dims = 2, .hi = {5, 64}, .stride = {64, 1}};
    tsr_view views[] = {view, view};
    tsr_tile_error error;
    size_t before = cache_entries();
    assert_int_equal(tsr_tile_finish(k), TSR_OK);
    assert_int_equal(tsr_tile_compile(k, views, 2, NO_ARGS, 90, &error), TSR_OK);
    size_t after = cache_entries();
    assert_in_range(after - before, 1, 3); /* with tileiras, the variant tile_ir adds two */
    assert_int_equal(tsr_tile_compile(k, views, 2, NO_ARGS, 90, &error), TSR_OK);
    assert_int_equal(cache_entries(), after);
    assert_int_not_equal(tsr_tile_compile(k, views, 1, NO_ARGS, 90, &error), TSR_OK);
    assert_contains(error.message, "takes 2 tensors");
    tsr_tile_destroy(k);
}

static void lint_reports_each_grid(void **state) {
    (void)state;
    skip_without_nvrtc();
    tsr_tile_kernel *k = sample_gemm(TSR_BF16, 128, 64, 64);
    assert_int_equal(tsr_tile_finish(k), TSR_OK);
    char *text = tsr_tile_print(k), *path = memory_format("%s/k.mlir", getenv("XDG_CACHE_HOME"));
    for (size_t is_cut = 0; is_cut < 2; is_cut++) {
        FILE *file = fopen(path, "w");
        assert_true(file && fwrite(text, strlen(text) >> is_cut, 1, file) && !fclose(file));
        struct job_result result = JOB(.argv = ARGS(LINT, path), .deadline_s = 60);
        if (is_cut) {
            assert_status(&result.run, 2);
            assert_contains(result.run.err, "k.mlir:");
        } else {
            assert_contains(result.run.out, "tile_gemm, grid 0, for sm_90");
            assert_contains(result.run.out, "of 384 threads");
        }
        job_result_free(&result);
    }
    free(text);
    free(path);
    tsr_tile_destroy(k);
}

static void what_cannot_fit_is_refused(void **state) {
    (void)state;
    tsr_tile_kernel *k = sample_gemm(TSR_F16, 256, 256, 128);
    tsr_tile_error error;
    assert_int_equal(tsr_tile_finish(k), TSR_OK);
    assert_null(tsr_tile_code(k, "cuda", 86, &error));
    assert_contains(error.message, "131072 bytes of shared memory, but sm_86 has 101376");
    assert_null(tsr_tile_code(k, "cuda", 75, &error));
    assert_contains(error.message, "needs sm_80 or later");
    tsr_tile_destroy(k);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(samples_compile_for_each_architecture),
        cmocka_unit_test(a_call_is_compiled_into_the_cache_once),
        cmocka_unit_test(lint_reports_each_grid),
        cmocka_unit_test(what_cannot_fit_is_refused),
    };
    return cmocka_run_group_tests(tests, cache_create, cache_remove);
}
