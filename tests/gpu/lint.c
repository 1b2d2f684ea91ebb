/* tsr-lint and its analysis, against the compiler, the toolkit's calculator and the driver.
 *
 * Usage: test-lint TSR_LINT TILES.CU INCLUDE_FOLDER NVCC   needs no GPU
 *        test-lint TSR_LINT TILES.CU                       compares with the driver */
#include <stdio.h>

#include "base/library.h"
#include "device/cuda/nvrtc.h"
#include "kernels/schedule.h"
#include "tests/gpu/support.h"

extern const tsr_include tile_sources[];
static char **arguments;

#define LINT(...) RUN(ARGS(arguments[1], __VA_ARGS__))

static void need_nvrtc(void) {
    if (nvrtc_compiler.load(0, &error)) skip();
}

/* The first number after `label`, which comes after `section`. */
static int figure(const char *text, const char *section, const char *label) {
    assert_contains(text, section);
    text = strstr(text, section);
    assert_contains(text, label);
    return (int)strtol(strstr(text, label) + strlen(label), NULL, 10);
}

static const char *const kernels[] = {"negate", "summarise", "hoard"};

static void it_agrees_with_nvcc(void **state) {
    need_nvrtc();
    if (!*arguments[4]) skip();
    struct outcome nvcc = RUN(ARGS(arguments[4], "-cubin", "-gencode=arch=compute_90a,code=sm_90a",
                                   "-Werror=all-warnings", "-Xptxas=-v", "-I", arguments[3], "-o",
                                   "/dev/null", arguments[2]));
    struct outcome lint = LINT(arguments[2], "--shared", "1000");
    assert_status(&nvcc, 0);
    assert_status(&lint, 1);
    for (size_t i = 0; i < COUNT_OF(kernels); i++) {
        assert_int_equal(figure(lint.out, kernels[i], "registers"),
                         figure(nvcc.err, kernels[i], "Used"));
        assert_int_equal(figure(lint.out, kernels[i], "spills"),
                         figure(nvcc.err, kernels[i], "stack frame,"));
    }
    assert_int_equal(figure(lint.out, "negate", "shared memory"), 32 * 32 * 4 + 1000);
    assert_true(figure(lint.out, "hoard", "spills") > 0);
    assert_int_equal(count_occurrences(lint.out, "registers spill"), 1);
    outcome_free(&nvcc);
    outcome_free(&lint);
}

#ifdef HAVE_OCCUPANCY
#include <cuda_occupancy.h>

static int calculated_blocks(const struct target *target, struct resources resources) {
    size_t most = (size_t)target_block_shared(target);
    cudaOccDeviceProp device = {.computeMajor = target->arch / 10,
                                .computeMinor = target->arch % 10,
                                .maxThreadsPerBlock = 1024,
                                .maxThreadsPerMultiprocessor = 32 * target->warps,
                                .regsPerBlock = 65536,
                                .regsPerMultiprocessor = 65536,
                                .warpSize = 32,
                                .sharedMemPerBlock = 48 << 10,
                                .sharedMemPerMultiprocessor = (size_t)target->shared,
                                .numSms = 1,
                                .sharedMemPerBlockOptin = most,
                                .reservedSharedMemPerBlock = target->shared - most};
    cudaOccFuncAttributes kernel = {.maxThreadsPerBlock = 1024,
                                    .numRegs = resources.registers,
                                    .shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN,
                                    .maxDynamicSharedSizeBytes = most,
                                    .numBlockBarriers = resources.barriers};
    cudaOccDeviceState settings = {.carveoutConfig = SHAREDMEM_CARVEOUT_MAX_SHARED};
    cudaOccResult result = {0};
    assert_int_equal(cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &settings,
                                                             resources.threads, resources.shared),
                     CUDA_OCC_SUCCESS);
    return result.activeBlocksPerMultiprocessor;
}
#else
static int calculated_blocks(const struct target *target, struct resources resources) {
    skip();
    return 0;
}
#endif

static void occupancy_agrees_with_the_calculator(void **state) {
    for (const struct target *target = targets; target->arch; target++)
        for (int i = 0; i < 5000; i++) {
            struct resources d = {1 + random_below(32 << i % 6), 1 + random_below(255 >> i % 4),
                                  random_below(target_block_shared(target) >> i % 7),
                                  random_below(17)};
            int ours = target_occupancy(target, d).blocks;
            if (ours != calculated_blocks(target, d))
                fail_msg(
                    "sm_%d, %d threads, %d registers, %d bytes, %d barriers: %d blocks, not %d",
                    target->arch, d.threads, d.registers, d.shared, d.barriers, ours,
                    calculated_blocks(target, d));
        }
}

static void every_path_compiles_without_spills(void **state) {
    need_nvrtc();
    struct outcome runs[] = {
        LINT("--path=wgmma", "--fuse=gelu", "--out=bf16", "--shape=8192x8192x911"),
        LINT("--path=mma", "--arch=100", "--tile=64x64x64", "--swizzle=0", "--shape=1x4096x4096"),
        LINT("--path=wmma", "--arch=75", "--dtype=f16", "--tile=32x32x64", "--transpose=b"),
        LINT("--path=wgmma"), LINT("--path=wgmma", "--tile=128x128x64", "--split=2")};
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        assert_status(&runs[i], i == 1);
        assert_contains(runs[i].out, "0 bytes stored and 0 loaded, with a stack of 0");
    }
    assert_contains(runs[0].out, "1 block of 384 threads");
    assert_contains(runs[0].out, "745.2 FLOP a byte");
    assert_contains(runs[0].out, "bound by arithmetic: at most 989.0 TFLOP/s");
    assert_contains(runs[1].out, "8-way to read");
    assert_contains(runs[1].out, "with --swizzle 128 they do not");
    assert_contains(runs[1].out, "bound by memory: at most 8.0 TFLOP/s");
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        outcome_free(&runs[i]);
}

static void the_tuner_gets_only_what_fits_and_may_win(void **state) {
    struct product p = {8192, 8192, 911, .input = TSR_BF16, .output = TSR_F32};
    tsr_gpu_info hopper = {90, 132, 227 << 10};
    tsr_gpu_info turing = {75, 40, 64 << 10};
    assert_int_equal(schedule_choose(PATH_WGMMA, 0, &p, &hopper)->teams, 2);
    assert_non_null(schedule_choose(PATH_WGMMA, 1, &p, &hopper));
    assert_null(schedule_choose(PATH_WGMMA, schedule_count(PATH_WGMMA), &p, &hopper));
    assert_true(schedule_beats_library(&p, &hopper));
    assert_null(schedule_choose(PATH_WMMA, 0, &p, &turing));
    p.input = TSR_F16;
    assert_int_equal(schedule_choose(PATH_WMMA, 0, &p, &turing)->tile_k, 32);
    assert_null(schedule_choose(PATH_WMMA, 1, &p, &turing));
    p.m = 16;
    p.k = 912;
    assert_false(schedule_beats_library(&p, &hopper));
}

static void k_is_split_and_strips_fill_the_last_round(void **state) {
    tsr_gpu_info hopper = {90, 132, 227 << 10};
    struct product p = {32, 4096, 11008, .input = TSR_BF16, .output = TSR_BF16};
    assert_int_equal(schedule_choose(PATH_WGMMA, 0, &p, &hopper)->split, 2);

    const struct schedule *widest = schedule_at(PATH_WGMMA, 0);
    p.m = p.k = 4096;
    assert_null(schedule_strip(widest, &p, &hopper).schedule);
    p.n = 11008;
    struct strip strip = schedule_strip(widest, &p, &hopper);
    assert_int_equal(strip.columns, 512);
    assert_int_equal(strip.schedule->tile_n, 128);
}

static void a_source_may_come_from_windows(void **state) {
    need_nvrtc();
    struct outcome run = RUN(ARGS(arguments[1], "/dev/stdin", "-DV=2"),
                             .input = "\xef\xbb\xbf__global__ void k(int *x) {\r\n*x = V; }\r\n");
    assert_status(&run, 0);
    assert_contains(run.out, "8 blocks of 256 threads");
    outcome_free(&run);
}

static void spills_in_a_called_function_count(void **state) {
    need_nvrtc();
    struct outcome run =
        RUN(ARGS(arguments[1], "/dev/stdin"),
            .input = "__device__ __noinline__ void hoard(float *x) { float a[80];\n"
                     "#pragma unroll\n"
                     "for (int i = 0; i < 80; i++) a[i] = x[i * threadIdx.x]; __syncthreads();\n"
                     "#pragma unroll\n"
                     "for (int i = 0; i < 80; i++) x[i] = a[i] * a[79 - i]; }\n"
                     "__global__ void before() {}\n"
                     "__global__ void __launch_bounds__(1024, 2) outer(float *x) { hoard(x); }\n"
                     "__global__ void after() {}\n");
    assert_status(&run, 1);
    assert_true(figure(run.out, "outer", "spills") > 0);
    assert_int_equal(count_occurrences(run.out, "warning"), 1);
    outcome_free(&run);
}

static void ptx_is_refused_by_name(void **state) {
    need_nvrtc();
    struct outcome run =
        RUN(ARGS(arguments[1], "/dev/stdin"), .input = ".version 7.0\n.target sm_70\n");
    assert_status(&run, 2);
    assert_contains(run.err, "it is PTX");
    outcome_free(&run);
}

static void headers_may_be_in_another_folder(void **state) {
    need_nvrtc();
    struct outcome run = RUN(ARGS(arguments[1], "/dev/stdin", "-I", arguments[3]),
                             .input = "#include <../include/tsr_view.h>\n__global__ void k() {}");
    assert_status(&run, 0);
    outcome_free(&run);
}

static void mistakes_are_named(void **state) {
    static const char *const cases[][3] = {
        {"--path=wgmma", "--arch=100", "WGMMA exists only on sm_90"},
        {"--path=wmma", "--swizzle=64", "WMMA cannot read swizzled tiles"},
        {"--path=wmma", "--arch=75", "bf16 needs sm_80 or later: use f16"},
        {"-Imissing", "mine.cu", "-I missing: No such file"},
        {"--path=mma", "--tile=64x64", "--tile takes MxNxK"},
        {"--path=mma", "--warps=16x1", "a multiple of 16"},
        {"--path=wgmma", "--split=3", "--split takes a number from 1 to 2"},
        {"--path=mma", "--split=2", "only WGMMA has teams, clusters and splits"},
        {"--path=mma", "--arch=91", "among those that it knows: 75 80"},
        {"--path=simt", "--stages=2", "--path takes wmma, mma or wgmma"},
        {"--stages=2", "--arch=90", "give a CUDA source, or a schedule's --path"},
        {"--stages=2", "mine.cu", "--stages is for a schedule"},
        {"--arch=90", "missing.cu", "missing.cu: it cannot be read: No such file"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct outcome run = LINT(cases[i][0], cases[i][1]);
        assert_status(&run, 2);
        assert_contains(run.err, cases[i][2]);
        outcome_free(&run);
    }
    struct outcome run = LINT("--path=mma", "--stages=8");
    assert_status(&run, 1);
    assert_contains(run.out, "it cannot run: one block needs more shared memory");
    outcome_free(&run);
}

// clang-format off
#define CALLS(X) \
    X(int, cuModuleLoadData, (void **module, const void *image)) \
    X(int, cuModuleGetFunction, (void **function, void *module, const char *name)) \
    X(int, cuFuncGetAttribute, (int *value, int attribute, void *function)) \
    X(int, cuOccupancyMaxActiveBlocksPerMultiprocessor, \
      (int *blocks, void *function, int threads, size_t shared))
// clang-format on

static void it_agrees_with_the_driver(void **state) {
    enum { REGISTERS = 4 }; /* CU_FUNC_ATTRIBUTE_NUM_REGS */
    static const char *const names[] = {CALLS(LIBRARY_NAME) NULL};
    struct {
        CALLS(LIBRARY_FIELD)
    } cu;
    if (library_load("libcuda.so.1", names, &cu, &error)) {
        fail_msg("%s", error.text);
        return;
    }
    struct jit_source source = {"tiles.cu", tile_sources->text, .arch = gpu->info.arch};
    struct blob cubin;
    assert_ok(nvrtc_compiler.compile(&source, &cubin, NULL, &error));
    void *module;
    assert_int_equal(cu.cuModuleLoadData(&module, cubin.data), 0);
    free(cubin.data);

    static const int launches[][2] = {{32, 0}, {96, 0}, {128, 20000}, {416, 0}, {1024, 40000}};
    for (size_t l = 0; l < COUNT_OF(launches); l++) {
        char words[3][32];
        sprintf(words[0], "--arch=%d", source.arch);
        sprintf(words[1], "--threads=%d", launches[l][0]);
        sprintf(words[2], "--shared=%d", launches[l][1]);
        struct outcome lint = LINT(arguments[2], words[0], words[1], words[2]);
        for (size_t i = 0; i < COUNT_OF(kernels); i++) {
            void *function;
            int registers, blocks;
            assert_false(cu.cuModuleGetFunction(&function, module, kernels[i]));
            assert_false(cu.cuFuncGetAttribute(&registers, REGISTERS, function));
            assert_false(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &blocks, function, launches[l][0], launches[l][1]));
            assert_int_equal(figure(lint.out, kernels[i], "registers"), registers);
            assert_int_equal(figure(lint.out, kernels[i], "occupancy"), blocks);
        }
        outcome_free(&lint);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(it_agrees_with_nvcc),
        cmocka_unit_test(occupancy_agrees_with_the_calculator),
        cmocka_unit_test(every_path_compiles_without_spills),
        cmocka_unit_test(the_tuner_gets_only_what_fits_and_may_win),
        cmocka_unit_test(k_is_split_and_strips_fill_the_last_round),
        cmocka_unit_test(a_source_may_come_from_windows),
        cmocka_unit_test(spills_in_a_called_function_count),
        cmocka_unit_test(ptx_is_refused_by_name),
        cmocka_unit_test(headers_may_be_in_another_folder),
        cmocka_unit_test(mistakes_are_named),
    };
    const struct CMUnitTest on_gpu[] = {cmocka_unit_test(it_agrees_with_the_driver)};
    arguments = argv;
    if (argc == 5) return cmocka_run_group_tests(anywhere, NULL, NULL) != 0;
    if (!device_start(0)) return status_without(error.text);
    int failed = cmocka_run_group_tests(on_gpu, NULL, NULL);
    device_stop();
    return failed != 0;
}
