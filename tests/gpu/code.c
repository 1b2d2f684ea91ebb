/* Variants that are source, PTX or a cubin, on a GPU. Each test has a runtime of its own. */
#include <stdio.h>
#include <tsr_runtime.h>

#include "device/cuda/nvrtc.h"
#include "tests/gpu/support.h"

enum { N = 1000 };

#define KERNEL(...) "#include <tsr_view.h>\nextern \"C\" __global__ " #__VA_ARGS__ "\n"

static const char ADD[] = KERNEL(void add(tsr_view x, int amount) {
    int64_t i = x.lo[0] + blockIdx.x * blockDim.x + threadIdx.x;
    if (i < x.hi[0]) TSR_AT(int, x, i) += amount * (int)i;
});

/* The same, for a whole region and one block for each element. */
/* It starts as some editors would save it. */
static const char ADD_PTX[] = "\xef\xbb\xbf.version 7.0\r\n.target sm_70\r\n.address_size 64\r\n"
                              ".visible .entry add(.param .align 8 .b8 x[152], .param .u32 n) {\n"
                              ".reg .u64 %at; .reg .u32 %i, %amount, %value;\n"
                              "ld.param.u64 %at, [x]; ld.param.u32 %amount, [n];\n"
                              "mov.u32 %i, %ctaid.x; mad.wide.u32 %at, %i, 4, %at;\n"
                              "ld.u32 %value, [%at]; mad.lo.u32 %value, %amount, %i, %value;\n"
                              "st.u32 [%at], %value; ret; }\n";

static tsr_runtime *rt;
static tsr_region *x;

static void say_nothing(void *user, tsr_status status, const char *message) {
}

static int start(void **state) {
    rt = tsr_init(.on_error = say_nothing);
    x = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(N));
    return !x;
}

static int stop(void **state) {
    tsr_finalize(rt);
    return 0;
}

#define TASK(...) tsr_task_create(rt, .name = "add", .variants = TSR_VARIANTS(__VA_ARGS__))

static void add(tsr_task *task, tsr_region *region, int amount) {
    tsr_launch(rt, .task = task, .args = TSR_VALUE(amount),
               .access = TSR_ACCESS(TSR_READ_WRITE(region)));
}

static void read_all(tsr_region *region, int *values, size_t count) {
    if (tsr_region_read(region, values, count * sizeof *values))
        fail_msg("%s", tsr_error_message(rt));
}

static void assert_added(int amount) {
    int values[N];
    read_all(x, values, N);
    for (int i = 0; i < N; i++)
        assert_int_equal(values[i], amount * i);
}

static void test_source_ptx_and_cubin(void **state) {
    tsr_partition *blocks = tsr_partition_create(x, .blocks = TSR_SHAPE(N + 5));
    int one = 1;
    tsr_index_launch(rt, .task = TASK({.code = TSR_CODE(.source = ADD)}), .args = TSR_VALUE(one),
                     .access = TSR_ACCESS(TSR_READ_WRITE(blocks)));
    assert_added(1);
    add(TASK({.code = TSR_CODE(.ptx = ADD_PTX, .grid = TSR_SHAPE(N), .block = TSR_SHAPE(1))}), x,
        2);
    assert_added(3);

    struct blob cubin;
    struct jit_source source = {.name = "add", .text = ADD, .arch = gpu->info.arch};
    assert_ok(nvrtc_compiler.compile(&source, &cubin, NULL, &error));
    tsr_task *task = TASK({.code = TSR_CODE(.cubin = TSR_BYTES(cubin.data, cubin.size))});
    assert_null(TASK({.code = TSR_CODE(.cubin = TSR_BYTES(cubin.data, cubin.size - 1))}));
    assert_contains(tsr_error_message(rt), "cut short");
    tsr_error_clear(rt);
    free(cubin.data);
    add(task, x, 4);
    assert_added(7);
}

static bool is_even(tsr_call *call) {
    return *(const int *)tsr_call_args(call) % 2 == 0;
}

static void test_architectures_and_declining(void **state) {
    const tsr_code *negated = TSR_CODE(.source = KERNEL(void add(tsr_view x, int amount) {
                                           TSR_AT(int, x, threadIdx.x) -= amount * threadIdx.x;
                                       }),
                                       .block = TSR_SHAPE(N));
    int arch = gpu->info.arch;
    tsr_task *task =
        TASK({.code = negated, .min_arch = arch + 1}, {.code = negated, .max_arch = arch - 1},
             {.code = negated, .serves = is_even, .min_arch = arch, .max_arch = arch},
             {.code = TSR_CODE(.source = ADD)});
    add(task, x, 101);
    add(task, x, 2);
    assert_added(99);
}

static const char PERSISTENT[] = KERNEL(void run(int *x, int count) {
    extern __shared__ int staged[];
    unsigned cluster;
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(cluster));
    for (int i = blockIdx.x; i < count && !threadIdx.x; i += gridDim.x) {
        staged[50000] = gridDim.x < count ? cluster * STEP * SIGN : 0;
        x[i] += *(volatile int *)&staged[50000] * i;
    }
});

static tsr_status run_persistent(tsr_call *call) {
    void *data = tsr_call_view(call, 0).data;
    int count = N;
    int amount = *(const int *)tsr_call_args(call);
    for (int twice = 0; twice < 2; twice++)
        tsr_call_kernel(call, .entry = "run", .grid = TSR_SHAPE(N), .cluster = TSR_SHAPE(2),
                        .shared = (size_t)tsr_call_gpu(call)->shared, .persistent = true,
                        .defines = TSR_DEFINES({"SIGN", amount}),
                        .args = TSR_KERNEL_ARGS(TSR_VALUE(data), TSR_VALUE(count)));
    return TSR_OK;
}

static bool steps_by_five(tsr_call *call) {
    return tsr_call_parameter(call, "STEP") == 5;
}

static void test_clusters_shared_memory_and_macros(void **state) {
    if (gpu->info.arch != 90) skip();
    tsr_task *task = TASK({.cuda = run_persistent,
                           .code = TSR_CODE(.source = PERSISTENT),
                           .parameters = TSR_PARAMETERS({"STEP", TSR_CHOICES(3, 5, 7)}),
                           .serves = steps_by_five});
    add(task, x, 3);
    add(task, x, -1);
    assert_added(2 * 2 * 5 * (3 - 1));
}

enum { ROWS = 5, COLUMNS = 12, BOX_ROWS = 8, BOX_COLUMNS = 16 };

static const char BOX[] = KERNEL(void add(const __grid_constant__ tsr_tensor_map map, int *out) {
    __shared__ alignas(128) int box[128];
    __shared__ uint64_t barrier;
    unsigned to = __cvta_generic_to_shared(box), flag = __cvta_generic_to_shared(&barrier);
    asm volatile("mbarrier.init.shared.b64 [%1], 1; fence.proxy.async;"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%1], 512;"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%2, {0, 0}], [%1];"
                 "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%1], 0;"
                 "@!done bra again; }" ::"r"(to),
                 "r"(flag), "l"(&map)
                 : "memory");
    for (int i = 0; i < 128; i++)
        out[i] = box[i];
});

static tsr_status copy_box(tsr_call *call) {
    tsr_view from = tsr_call_view(call, 0);
    void *out = tsr_call_view(call, 1).data;
    tsr_tensor_map map;
    if (tsr_call_tensor_map(call, &map, .view = &from, .box = TSR_SHAPE(BOX_ROWS, BOX_COLUMNS)))
        return TSR_ERROR_TASK;
    return tsr_call_kernel(call, .grid = TSR_SHAPE(1), .block = TSR_SHAPE(1),
                           .args = TSR_KERNEL_ARGS(TSR_VALUE(map), TSR_VALUE(out)));
}

static void test_a_tensor_map_fills_edges_with_zeros(void **state) {
    if (gpu->info.arch < 90) skip();
    int values[N];
    for (int i = 0; i < N; i++)
        values[i] = i + 1;
    tsr_region *matrix = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(N / 20, 20));
    tsr_region_write(matrix, values, sizeof values);
    tsr_region *part = tsr_subregion(matrix, TSR_POINT(2, 4), TSR_POINT(2 + ROWS, 4 + COLUMNS));
    tsr_task *task = TASK({.cuda = copy_box,
                           .code = TSR_CODE(.source = BOX),
                           .layouts = TSR_LAYOUTS({.access = 0, .alignment = 16})});
    tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ(part), TSR_READ_WRITE(x)));
    read_all(x, values, N);
    for (int i = 0; i < BOX_ROWS; i++)
        for (int j = 0; j < BOX_COLUMNS; j++)
            assert_int_equal(values[i * BOX_COLUMNS + j],
                             i < ROWS && j < COLUMNS ? (2 + i) * 20 + 4 + j + 1 : 0);
}

static tsr_status ask_for_stream(tsr_call *call) {
    return tsr_call_cuda_stream(call) ? TSR_OK : TSR_ERROR_GPU;
}

static void test_mistakes_are_named(void **state) {
    const struct {
        tsr_variant variant;
        const char *message;
    } mistakes[] = {
        {{.code = TSR_CODE(.source = "\nint x = y;")}, "add(2): error: identifier \"y\""},
        {{.code = TSR_CODE(.ptx = ".version 7.0\n.target sm_70\nnonsense")}, "line 3"},
        {{.code = TSR_CODE(.source = ADD, .entry = "sub")}, "has no kernel \"sub\""},
        {{.code = TSR_CODE(.source = KERNEL(void add(tsr_view, long){}))},
         "argument 1 has 8 bytes, and is given 4"},
        {{.code = TSR_CODE(.source = KERNEL(void add(tsr_view, int, int){}))},
         "takes 3 arguments, and is given 2"},
        {{.code = TSR_CODE(.source = ADD, .block = TSR_SHAPE(64, 64))}, "has 4096 threads"},
        {{.code = TSR_CODE(.source = ADD, .shared = 1 << 20)}, "1048576 bytes of shared memory"},
        {{.code = TSR_CODE(.source = ADD, .grid = TSR_SHAPE(-1))}, "its .grid needs"},
        {{.code = TSR_CODE(.source = ADD), .serves = is_even}, "declines the call"},
        {{.code = TSR_CODE(.source = ADD), .cuda = ask_for_stream}, "has no stream"},
        {{.code = TSR_CODE(.source = ADD), .cuda = copy_box}, "its launch has 1"},
        {{.cuda = run_persistent}, "has no .code"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        add(TASK(mistakes[i].variant), x, 1);
        assert_int_equal(tsr_wait(rt), TSR_ERROR_TASK);
        assert_contains(tsr_error_message(rt), "task \"add\" failed");
        assert_contains(tsr_error_message(rt), mistakes[i].message);
        stop(state);
        start(state);
    }
}

#define WITH_RUNTIME(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void) {
    if (!device_start(0) || nvrtc_compiler.load(gpu->info.driver_version, &error))
        return status_without(error.text);
    const struct CMUnitTest tests[] = {
        WITH_RUNTIME(test_source_ptx_and_cubin),
        WITH_RUNTIME(test_architectures_and_declining),
        WITH_RUNTIME(test_clusters_shared_memory_and_macros),
        WITH_RUNTIME(test_a_tensor_map_fills_edges_with_zeros),
        WITH_RUNTIME(test_mistakes_are_named),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    device_stop();
    return failures != 0;
}
