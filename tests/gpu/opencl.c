/* Variants in OpenCL C, on any OpenCL device. The kernels share one source, which is slow to
 * compile. The random programs test memory and transfers, and test-backend the runtime's kernels.
 */
#include "device/opencl/private.h"
#include "tests/gpu/support.h"
#include "tests/programs/job.h"

enum { N = 1000, GROUP = 8 };

#define TEXT(...) #__VA_ARGS__ "\n"

static const char SOURCE[] = "#include <tsr_view.h>\n" TEXT(
    __kernel void add(TSR_VIEW_PARAMETER(given), int amount) {
        tsr_view x = TSR_VIEW(given);
        int64_t i = x.lo[0] + get_global_id(0);
        if (i < x.hi[0]) TSR_AT(int, x, i) += amount * (int)i;
    }

    __kernel void mirror(__global int *buffer, long offset, __local int *staged,
                         __global uint *tsr_failure, __constant int *factors, int count) {
        __global int *x = buffer + offset / sizeof(int);
        size_t me = get_local_id(0), size = get_local_size(0);
        for (size_t first = get_group_id(0) * size; first < count; first += get_global_size(0)) {
            staged[me] = x[first + me] * factors[me];
            barrier(CLK_LOCAL_MEM_FENCE);
            x[first + me] = staged[size - 1 - me];
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        if (factors[0] || get_global_id(0)) return;
        for (int c = 0; c < 14; c++)
            ((__global char *)(tsr_failure + 1))[c] = "a factor is 0"[c];
        *tsr_failure = 1;
    }

    __kernel void no_offset(__global int *x, int amount){});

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

static void launch(tsr_task *task, tsr_region *region, int amount) {
    tsr_launch(rt, .task = task, .args = TSR_VALUE(amount),
               .access = TSR_ACCESS(TSR_READ_WRITE(region)));
}

static const int *read_x(void) {
    static int values[N];
    if (tsr_region_read(x, values, sizeof values)) fail_msg("%s", tsr_error_message(rt));
    return values;
}

static tsr_status fail_if_run(tsr_call *call) {
    return tsr_call_fail(call, "it is for another processor");
}

static void a_kernel_takes_views_and_arguments(void **state) {
    assert_int_equal(tsr_gpu(rt)->processor, TSR_PROCESSOR_OPENCL);
    assert_false(tsr_has_gpu(rt));
    tsr_task *task = TASK({.cpu = fail_if_run}, {.cuda = fail_if_run, .hip = fail_if_run},
                          {.code = TSR_CODE(.source = "not OpenCL", .opencl = SOURCE)});
    int two = 2;
    launch(task, x, 5);
    tsr_index_launch(
        rt, .task = task, .args = TSR_VALUE(two),
        .access = TSR_ACCESS(TSR_READ_WRITE(tsr_partition_create(x, .blocks = TSR_SHAPE(7)))));
    const int *values = read_x();
    for (int i = 0; i < N; i++)
        assert_int_equal(values[i], 7 * i);
}

/* Multiplies, and then reverses each group of elements. */
static tsr_status mirror(tsr_call *call) {
    tsr_view view = tsr_call_view(call, 0);
    int factors[GROUP], count = (int)(view.hi[0] - view.lo[0]);
    for (int f = 0; f < GROUP; f++)
        factors[f] = *(const int *)tsr_call_args(call) + f;
    return tsr_call_kernel(
        call, .entry = "mirror", .grid = TSR_SHAPE(count / GROUP), .block = TSR_SHAPE(GROUP),
        .shared = sizeof factors, .persistent = true,
        .args = TSR_KERNEL_ARGS(TSR_VALUE(view.data), TSR_VALUE(factors), TSR_VALUE(count)));
}

static void a_kernel_takes_addresses_constants_and_local_memory(void **state) {
    launch(TASK({.code = TSR_CODE(.opencl = SOURCE)}), x, 1);
    launch(TASK({.opencl = mirror, .code = TSR_CODE(.opencl = SOURCE)}),
           tsr_subregion(x, TSR_POINT(GROUP), TSR_POINT(N)), 3);
    const int *values = read_x();
    for (int i = 0; i < N; i++) {
        int from = i ^ (GROUP - 1);
        assert_int_equal(values[i], i < GROUP ? i : from * (3 + from % GROUP));
    }
}

static void a_kernel_may_fail(void **state) {
    launch(TASK({.opencl = mirror, .code = TSR_CODE(.opencl = SOURCE)}), x, 0);
    assert_int_equal(tsr_wait(rt), TSR_ERROR_GPU);
    assert_contains(tsr_error_message(rt), "a kernel failed: a factor is 0");
}

/* Copies its first element to its last, as a library would. */
static tsr_status copy_by_queue(tsr_call *call) {
    tsr_view view = tsr_call_view(call, 0);
    size_t from, to;
    struct _cl_mem *buffer = tsr_call_opencl_buffer(call, view.data, &from);
    tsr_call_opencl_buffer(call, &TSR_AT(int, view, view.hi[0] - 1), &to);
    int result = ocl.clEnqueueCopyBuffer(tsr_call_opencl_queue(call), buffer, buffer, from, to,
                                         sizeof(int), 0, NULL, NULL);
    return result || tsr_call_cuda_stream(call) ? TSR_ERROR_GPU : TSR_OK;
}

static void a_function_gets_the_queue_and_buffers(void **state) {
    launch(TASK({.code = TSR_CODE(.opencl = SOURCE)}), x, 1);
    launch(TASK({.opencl = copy_by_queue}), tsr_subregion(x, TSR_POINT(17), TSR_POINT(500)), 0);
    const int *values = read_x();
    for (int i = 0; i < N; i++)
        assert_int_equal(values[i], i == 499 ? 17 : i);
}

static tsr_status add_in_blocks(tsr_call *call) {
    return tsr_call_kernel(call, .block = TSR_SHAPE(tsr_call_parameter(call, "THREADS")));
}

static void a_block_that_is_too_large_loses_the_tuning(void **state) {
    launch(TASK({.opencl = add_in_blocks,
                 .code = TSR_CODE(.opencl = SOURCE),
                 .parameters = TSR_PARAMETERS({"THREADS", TSR_CHOICES(1 << 20, 32)})}),
           x, 4);
    assert_int_equal(read_x()[N - 1], 4 * (N - 1));
}

static tsr_status pass_host_memory(tsr_call *call) {
    tsr_view view = {&rt};
    return tsr_call_kernel(call, .args = TSR_KERNEL_ARGS(TSR_VALUE(view)));
}

static void mistakes_are_named(void **state) {
    const struct {
        tsr_variant variant;
        const char *message;
    } mistakes[] = {
        {{.code = TSR_CODE(.opencl = "#include <tsr_view.h>\n__constant int x = y;")}, "add:2:"},
        {{.code = TSR_CODE(.opencl = SOURCE, .entry = "ad")}, "has no kernel \"ad\""},
        {{.code = TSR_CODE(.opencl = SOURCE, .entry = "no_offset")},
         "must be a long for its offset"},
        {{.code = TSR_CODE(.opencl = SOURCE, .entry = "mirror")}, "argument 0 has 8 bytes"},
        {{.code = TSR_CODE(.opencl = SOURCE, .block = TSR_SHAPE(1024, 1024))}, "1048576 threads"},
        {{.code = TSR_CODE(.opencl = SOURCE, .cluster = TSR_SHAPE(2))}, "OpenCL has no clusters"},
        {{.code = TSR_CODE(.opencl = SOURCE), .opencl = pass_host_memory},
         "not in the device's memory"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        launch(TASK(mistakes[i].variant), x, 1);
        assert_int_equal(tsr_wait(rt), TSR_ERROR_TASK);
        assert_contains(tsr_error_message(rt), mistakes[i].message);
        stop(state);
        start(state);
    }
}

/* ---- Choosing and checking the device ---- */

static bool report_sum(tsr_probe *probe, char *message, size_t size) {
    int values[GROUP] = {0}, amount = 6;
    tsr_view view = {tsr_probe_buffer(probe, values, sizeof values), .hi = {GROUP}, .stride = {1}};
    tsr_source *source = tsr_source_create_for(TSR_PROCESSOR_OPENCL, SOURCE);
    tsr_probe_kernel(probe, .source = source, .entry = "add", .block = TSR_SHAPE(GROUP),
                     .args = TSR_KERNEL_ARGS(TSR_VALUE(view), TSR_VALUE(amount)));
    tsr_source_destroy(source);
    snprintf(message, size, "the last is %d", values[GROUP - 1]);
    return false;
}

static int run_checked(void) {
    tsr_gpu_check_add(report_sum);
    return !(rt = tsr_init()) || tsr_finalize(rt);
}

static void a_device_is_checked_on_request(void **state) {
    struct job_result job = JOB(.scenario = "checked", .env = ARGS("TSR_GPU=opencl"));
    assert_status(&job.run, 0);
    job_result_free(&job);
    job = JOB(.scenario = "checked", .env = ARGS("TSR_GPU=opencl", "TSR_CHECK=1"));
    assert_status(&job.run, 1);
    assert_contains(job.run.err, "which fails its checks: the last is 42");
    job_result_free(&job);
}

static void only_a_gpu_is_taken_unasked(void **state) {
    if (!tsr_gpu(rt)->is_cpu) skip();
    struct outcome info = RUN(ARGS(TSR_INFO), .env = ARGS("TSR_GPU=auto"));
    assert_contains(info.out,
                    "OpenCL has no GPU, and takes other devices only with TSR_GPU=opencl");
    outcome_free(&info);
    info = RUN(ARGS(TSR_INFO));
    assert_contains(info.out, "GPUs through OpenCL\n  in use ");
    assert_contains(info.out, ", which is no GPU");
    outcome_free(&info);
}

#define WITH_RUNTIME(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {{"checked", run_checked}, {0}};
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    if (!device_start_with(backend_of(TSR_PROCESSOR_OPENCL))) return status_without(error.text);
    setenv("TSR_GPU", "opencl", true);
    const struct CMUnitTest tests[] = {
        WITH_RUNTIME(a_kernel_takes_views_and_arguments),
        WITH_RUNTIME(a_kernel_takes_addresses_constants_and_local_memory),
        WITH_RUNTIME(a_kernel_may_fail),
        WITH_RUNTIME(a_function_gets_the_queue_and_buffers),
        WITH_RUNTIME(a_block_that_is_too_large_loses_the_tuning),
        WITH_RUNTIME(mistakes_are_named),
        WITH_RUNTIME(only_a_gpu_is_taken_unasked),
        cmocka_unit_test(a_device_is_checked_on_request),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    device_stop();
    return failures != 0;
}
