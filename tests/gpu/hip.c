/* Opening a HIP device, and compiling for one.
 *
 * Usage: test-hip rocm        with ROCm's own libraries, on a host with no AMD GPU
 *        test-hip stand-in    with those of hip_on_cuda/ and stand_in/ in LD_LIBRARY_PATH */
#include "device/hip/hip.h"
#include "device/hip/code_object.h"
#include "device/portable/arguments.h"
#include "device/portable/portable.h"
#include "tests/gpu/support.h"
#include "tests/programs/job.h"
#include "transport/job/wire.h"

/* ---- With ROCm ---- */

static void the_runtime_loads_and_sees_no_gpu(void **state) {
    if (!access("/dev/kfd", F_OK)) skip();
    struct outcome info = RUN(ARGS(TSR_INFO), .env = ARGS("TSR_GPU=hip"));
    assert_status(&info, 0);
    assert_contains(info.out, "GPUs through HIP\n  not in use     HIP's runtime sees no GPU\n");
    assert_contains(info.out, "TSR_GPU is hip, so tsr_init will fail");
    outcome_free(&info);
}

static struct blob compile(struct jit_source source) {
    struct blob image;
    source.options = hiprtc_compiler.no_contraction;
    assert_ok(hiprtc_compiler.compile(&source, &image, NULL, &error));
    assert_int_equal(code_object_size(image.data), image.size);
    return image;
}

/* The kernel takes some addresses, and then a struct of this size. */
static void expect_kernel(struct blob image, const char *name, size_t addresses, size_t size) {
    struct code_object_kernel kernel;
    assert_true(code_object_find(image.data, name, &kernel));
    assert_int_equal(kernel.arg_count, addresses + 1);
    for (size_t a = 0; a <= addresses; a++)
        assert_int_equal(kernel.arg_sizes[a], a < addresses ? sizeof(void *) : size);
    assert_int_equal(kernel.warp, 64);
    assert_int_equal(kernel.vgpr_spills, 0);
    assert_in_range(kernel.vgprs, 1, 128);
    assert_true(kernel.most_threads >= 1 << TSR_BLOCK_BITS_);
}

static void the_runtimes_kernels_compile(void **state) {
    for (const int *arch = (const int[]){0x90a, 0x942, 0}; *arch; arch++) {
        struct blob image = compile(portable_source(*arch, NULL));
        expect_kernel(image, "tsr_portable_rows", 3, sizeof(struct tsr_rows_));
        expect_kernel(image, "tsr_portable_convert", 2, sizeof(struct tsr_conversion_));
        expect_kernel(image, "tsr_pause", 0, sizeof(int64_t));
        assert_false(code_object_find(image.data, "tsr_portable", &(struct code_object_kernel){0}));
        free(image.data);
    }
}

static void an_operator_and_a_variant_compile(void **state) {
    char *text = portable_operator_source(
        "__device__ void fold(void *to, const void *from, int64_t count) {\n"
        "    for (int64_t i = 0; i < count; i++) ((int *)to)[i] ^= ((const int *)from)[i];\n"
        "}\n"
        "#include <tsr_view.h>\n"
        "extern \"C\" __global__ void negate(tsr_view x) { TSR_ELEMENT(float, x, threadIdx.x) *= "
        "-1; }",
        sizeof(int));
    struct blob image = compile((struct jit_source){"xor", text, .arch = 0x942});
    expect_kernel(image, "tsr_portable_rows", 3, sizeof(struct tsr_rows_));
    expect_kernel(image, "negate", 0, sizeof(tsr_view));
    free(image.data);
    free(text);
}

static void a_mistake_is_named_with_its_line(void **state) {
    struct jit_source source = {"typo", "\nint x = y;", .arch = 0x90a};
    assert_int_equal(hiprtc_compiler.compile(&source, &(struct blob){0}, NULL, &error),
                     TSR_ERROR_ARGUMENT);
    assert_contains(error.text, "it does not compile for gfx90a");
    assert_contains(error.text, "typo:2:9: error: use of undeclared identifier 'y'");
}

/* ---- On the stand-ins ---- */

static int run_start(void) {
    tsr_runtime *rt = tsr_init();
    if (!rt) return 1;
    const tsr_gpu_info *info = tsr_gpu(rt);
    printf("processor %d, arch %x, warp %d, CUDA %d\n", info->processor, info->arch, info->warp,
           tsr_has_gpu(rt));
    return tsr_finalize(rt) != TSR_OK;
}

static bool refuse(tsr_probe *probe, char *message, size_t size) {
    snprintf(message, size, "gfx%x is not to my liking", tsr_probe_gpu(probe)->arch);
    return false;
}

static int run_refusing(void) {
    tsr_gpu_check_add(refuse);
    return run_start();
}

static tsr_status check_processor(tsr_call *call) {
    tsr_processor wanted = tsr_call_rank(call) ? TSR_PROCESSOR_HIP : TSR_PROCESSOR_CUDA;
    return tsr_call_processor(call) == wanted ? TSR_OK : TSR_ERROR_TASK;
}

/* Rank 0 has CUDA, and the other HIP. A number goes back and forth between their GPUs. */
static int run_mixed(void) {
    const char *rank = getenv(WIRE_RANK_VARIABLE);
    setenv("TSR_GPU", rank && strcmp(rank, "0") != 0 ? "hip" : "cuda", true);
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(1));
    tsr_task *task = tsr_task_create(rt, .cuda = check_processor, .hip = check_processor);
    int32_t value = 42, got = 0;
    tsr_region_write(x, &value, sizeof value);
    for (int turn = 0; turn < 5; turn++)
        tsr_launch(rt, .task = task, .ranks = TSR_RANKS(turn % 2),
                   .access = TSR_ACCESS(TSR_READ_WRITE(x)));
    REQUIRE(!tsr_region_read(x, &got, sizeof got) && got == value);
    return tsr_finalize(rt) != TSR_OK;
}

static void expect_job(struct job_result job, int status, const char *words) {
    assert_status(&job.run, status);
    assert_contains(status ? job.run.err : job.run.out, words);
    job_result_free(&job);
}

static void the_setting_chooses_the_back_end(void **state) {
    expect_job(JOB(.scenario = "start", .env = ARGS("TSR_GPU=hip")), 0,
               "processor 3, arch 1030, warp 32, CUDA 0");
    for (const char *const *mode = ARGS("TSR_GPU=auto", "TSR_GPU=cuda"); *mode; mode++)
        expect_job(JOB(.scenario = "refusing", .env = ARGS(*mode)), 0, "processor 2, ");
    expect_job(JOB(.scenario = "start", .env = ARGS("TSR_GPU=hip", "STAND_IN_GPUS=0")), 1,
               "TSR_GPU is hip, but rank 0 has no GPU: HIP's runtime sees no GPU");
}

static void a_gpu_that_fails_a_check_is_refused(void **state) {
    expect_job(JOB(.scenario = "start", .env = ARGS("TSR_GPU=hip", "STAND_IN_LOSES_THREAD=1")), 1,
               "HIP refuses stand-in, which fails its checks: the runtime's copy of f16 differs");
    expect_job(JOB(.scenario = "refusing", .env = ARGS("TSR_GPU=hip")), 1,
               "which fails its checks: gfx1030 is not to my liking");
}

static void ranks_with_different_back_ends_go_through_the_host(void **state) {
    struct job_result job = JOB(2, .scenario = "mixed", .env = ARGS("STAND_IN_GPUS=2"));
    assert_status(&job.run, 0);
    assert_contains(job.run.err, "has another kind of GPU than some rank");
    assert_int_equal(stats_count(job.stats, "gpu_tasks"), 5);
    assert_int_equal(stats_count(job.stats, "nccl_calls"), 0);
    assert_int_equal(stats_count(job.stats, "ipc_messages"), 0);
    job_result_free(&job);
}

static void tsr_info_shows_the_gpu_and_its_links(void **state) {
    struct outcome info = RUN(ARGS(TSR_INFO), .env = ARGS("TSR_GPU=auto", "STAND_IN_GPUS=4"));
    assert_status(&info, 0);
    assert_contains(info.out, "GPUs through HIP\n  not in use     CUDA comes first");
    assert_contains(info.out, "gfx1030");
    assert_contains(info.out, "192 GB/s to the other GPUs");
    outcome_free(&info);

    info = RUN(ARGS(TSR_INFO), .env = ARGS("TSR_GPU=hip", "STAND_IN_NCCL_VERSION=21000"));
    assert_contains(info.out, "\nRCCL\n  not in use     RCCL's version is 21000");
    outcome_free(&info);

    info = RUN(ARGS(TSR_INFO, "--machine"), .env = ARGS("TSR_GPU=hip"));
    assert_contains(info.out, "\"tessera_machine\": 2");
    assert_contains(info.out, "\"gpu_arch\": \"gfx1030\"");
    assert_contains(info.out, "\"xgmi\"");
    outcome_free(&info);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"start", run_start}, {"refusing", run_refusing}, {"mixed", run_mixed}, {0}};
    const struct CMUnitTest with_rocm[] = {
        cmocka_unit_test(the_runtime_loads_and_sees_no_gpu),
        cmocka_unit_test(the_runtimes_kernels_compile),
        cmocka_unit_test(an_operator_and_a_variant_compile),
        cmocka_unit_test(a_mistake_is_named_with_its_line),
    };
    const struct CMUnitTest on_stand_ins[] = {
        cmocka_unit_test(the_setting_chooses_the_back_end),
        cmocka_unit_test(a_gpu_that_fails_a_check_is_refused),
        cmocka_unit_test(ranks_with_different_back_ends_go_through_the_host),
        cmocka_unit_test(tsr_info_shows_the_gpu_and_its_links),
    };
    if (argc != 2) return 2;
    bool is_rocm = !strcmp(argv[1], "rocm");
    if (!is_rocm && strcmp(argv[1], "stand-in") != 0) return scenario_run(scenarios, argv[1]);
    if (hiprtc_compiler.load(0, &error)) return status_without(error.text);
    return (is_rocm ? cmocka_run_group_tests(with_rocm, NULL, NULL)
                    : cmocka_run_group_tests(on_stand_ins, NULL, NULL)) != 0;
}
