/* Compiling for AMD's GPUs with the real hiprtc, and tsr-lint's report on the code. */
#include "compiler/backends/gpu/grid.h"
#include "tests/tile/arrays.h"
#include "tests/tile/gpu_samples.h"

static void check_lint(const char *const *argv, const char *input, int status,
                       const char *const *wanted) {
    struct outcome run = RUN(argv, .input = input);
    assert_status(&run, status);
    for (; *wanted; wanted++)
        assert_contains(status == 2 ? run.err : run.out, *wanted);
    outcome_free(&run);
}

/* A step has 128 x 128 x 64 terms, which 8 warps add up in instructions of 16 x 16 x 16. The
 * compiler may repeat the code of a step. */
static void check_gemm(const char *const *argv) {
    struct outcome run = RUN(argv);
    assert_status(&run, 0);
    assert_contains(run.out, " 0 vector registers, with a stack of 0 bytes");
    assert_contains(run.out, " 32768 bytes, of at most 65536");
    long count = strtol(strstr(run.out, "matrix cores") + strlen("matrix cores"), NULL, 10);
    assert_true(count && count % 32 == 0);
    outcome_free(&run);
}

static void the_gemm_has_mfma_and_no_spills(void **state) {
    (void)state;
    check_gemm(ARGS(LINT, "--arch=gfx90a", "--path=mfma", "--dtype=f16"));
    check_gemm(ARGS(LINT, "--arch=gfx942", "--path=mfma", "--fuse=gelu", "--transpose=b"));
}

static void lint_reads_each_kernel_of_a_source(void **state) {
    (void)state;
    const char *source =
        "__shared__ float s[SIZE];\n"
        "extern \"C\" __global__ void first(float *x) { *x = 1; }\n"
        "extern \"C\" __global__ void second(float *x) {\n"
        "    s[threadIdx.x] = *x; __syncthreads(); x[threadIdx.x] = s[*(int *)x]; }\n";
    check_lint(ARGS(LINT, "--arch=gfx942", "-DSIZE=5000", "--shared=1000", "--shape=64x64x64",
                    "/dev/stdin"),
               source, 0,
               ARGS("first for gfx942", "8 blocks of 256 threads, 32 of 32 warps",
                    "second for gfx942", " 21000 bytes",
                    "3 blocks of 256 threads, 12 of 32 warps, limited by shared memory", " 0 MFMA",
                    "on the MI300X"));
}

static void lint_names_mistakes(void **state) {
    (void)state;
    check_lint(ARGS(LINT, "--arch=gfx906", "--path=mfma"), NULL, 2, ARGS("gfx90a or gfx942"));
    check_lint(ARGS(LINT, "--path=mfma"), NULL, 2, ARGS("is for --arch gfx90a"));
    check_lint(ARGS(LINT, "--arch=gfx942", "--path=mfma", "--teams=2"), NULL, 2,
               ARGS("--teams is not for"));
    check_lint(ARGS(LINT, "--arch=gfx942", "/dev/stdin"), "mistake", 2, ARGS("mistake"));
}

static void check_compiles(tsr_tile_kernel *kernel, int arch) {
    tsr_gpu_info gpu = gpu_described(TSR_PROCESSOR_HIP, arch);
    tsr_tile_error error = {0};
    assert_int_equal(tsr_tile_finish(kernel), TSR_OK);
    if (!gpu_precompile(kernel, &(struct specialization){.aligned = UINT64_MAX}, &gpu, &error))
        fail_msg("%s", error.message);
    tsr_tile_destroy(kernel);
}

/* gfx1030 has warps of 32, and no matrix cores. */
static void samples_compile(void **state) {
    (void)state;
    check_compiles(
        sample_fast_attention((struct attention_options){TSR_BF16, 64, 64, 64, 0, 100, 30}), 0x942);
    check_compiles(sample_row_softmax(TSR_F16, 1000), 0x1030);
}

int main(void) {
    if (!can_compile(TSR_PROCESSOR_HIP)) return 77;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_gemm_has_mfma_and_no_spills),
        cmocka_unit_test(lint_reads_each_kernel_of_a_source),
        cmocka_unit_test(lint_names_mistakes),
        cmocka_unit_test(samples_compile),
    };
    return cmocka_run_group_tests(tests, cache_create, cache_remove);
}
