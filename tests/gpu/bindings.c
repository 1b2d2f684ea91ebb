/* What a language binding needs of the GPU: leases and buffers that are ordered by its own stream,
 * compiling ahead, and destroying tasks that have code.
 *
 * Usage: test-bindings [STAND_IN_FOR_THE_DRIVER] */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/context/context.h"
#include "tests/gpu/mix.h"
#include "tests/gpu/support.h"

enum { LENGTH = 256, BYTES = LENGTH * sizeof(uint32_t), PAUSE_NS = 2000000 };

static tsr_runtime *rt;

static int start(void **state) {
    return !(rt = tsr_init());
}

static int stop(void **state) {
    unsetenv("TSR_GPU_MEMORY");
    return (int)tsr_finalize(rt);
}

static tsr_region *new_vector(uint32_t value) {
    tsr_region *region = tsr_region_create(rt, .dtype = TSR_U32, .shape = TSR_SHAPE(LENGTH));
    tsr_region_fill(region, TSR_VALUE(value));
    return region;
}

static tsr_status run_mix(tsr_call *call) {
    const uint32_t *in = tsr_call_view(call, 1).data;
    struct mix args = {tsr_call_view(call, 0).data, in + LENGTH - 1,
                       (uint32_t)(uintptr_t)tsr_call_user(call)};
    return tsr_call_kernel(call, .entry = "mix", .grid = TSR_SHAPE(1), .block = TSR_SHAPE(LENGTH),
                           .args = TSR_KERNEL_ARGS(TSR_VALUE(args)));
}

static tsr_task *mixer(const char *ptx, uintptr_t salt) {
    return tsr_task_create(rt, .user = (void *)salt, // NOLINT(performance-no-int-to-ptr)
                           .variants =
                               TSR_VARIANTS({.cuda = run_mix, .code = TSR_CODE(.ptx = ptx)}));
}

static void mix(tsr_task *task, tsr_region *to, tsr_region *from) {
    tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(to), TSR_READ(from)));
}

static void assert_holds(tsr_region *region, uint32_t value) {
    uint32_t values[LENGTH];
    if (tsr_region_read(region, values, sizeof values)) fail_msg("%s", tsr_error_message(rt));
    for (int i = 0; i < LENGTH; i++)
        assert_int_equal(values[i], value);
}

/* The program's own work, on its own stream, which it does not wait for. */
static void copy_slowly(void *to, void *from) {
    struct move move = {.extent = {1, 1, 1, LENGTH}, .dtype = TSR_U32};
    move.to = block_dense(to, move.extent, sizeof(uint32_t));
    move.from = block_dense(from, move.extent, sizeof(uint32_t));
    assert_ok(queue_delay(queue, PAUSE_NS, &error) || queue_copy(queue, &move, &error));
}

static char *device_vector(uint32_t value) {
    uint32_t values[LENGTH];
    for (int i = 0; i < LENGTH; i++)
        values[i] = value;
    char *data = device_clone(values, BYTES);
    device_wait();
    return data;
}

static uint32_t take_last(char *data) {
    uint32_t values[LENGTH];
    device_take(values, data, BYTES);
    return values[LENGTH - 1];
}

static void test_a_lease_is_ordered_with_a_stream(void **state) {
    tsr_task *task = mixer(MIX_PTX, 1);
    tsr_region *x = new_vector(0), *y = new_vector(8);
    uint32_t value = 0;
    for (int round = 0; round < 20; round++) {
        char *seen = device_vector(0);
        for (int step = 0; step < 40; step++, value = mixed(value, 8, 1))
            mix(task, x, y);
        tsr_lease *lease =
            tsr_acquire(rt, TSR_READ(x), .on_gpu = true, .cuda_stream = queue->native);
        copy_slowly(seen, tsr_lease_view(lease, 0).data);
        tsr_release(lease);
        mix(task, x, y);
        assert_holds(x, mixed(value, 8, 1));
        assert_int_equal(take_last(seen), value);

        char *given = device_vector(value = (uint32_t)round);
        lease = tsr_acquire(rt, TSR_WRITE(x), .on_gpu = true, .cuda_stream = queue->native);
        copy_slowly(tsr_lease_view(lease, 0).data, given);
        tsr_release(lease);
        assert_holds(x, value);
        take_last(given);
    }
}

static void test_a_buffer_is_ordered_with_a_stream(void **state) {
    char *buffer = device_vector(0), *given = device_vector(5);
    tsr_region *x = new_vector(0);
    copy_slowly(buffer, given);
    tsr_buffer reversed = {.data = buffer + BYTES - sizeof(uint32_t)};
    tsr_attachment *attachment =
        tsr_attach(x, .buffers = TSR_ARRAY(&reversed, 1), .on_gpu = true,
                   .strides = TSR_STRIDES(TSR_SHAPE(-1)), .cuda_stream = queue->native);
    mix(mixer(MIX_PTX, 1), x, new_vector(8));
    assert_int_equal(tsr_detach(attachment), TSR_OK);
    assert_int_equal(take_last(buffer), mixed(5, 8, 1));
    take_last(given);
}

static int start_crowded(void **state) {
    setenv("TSR_GPU_MEMORY", "4096", 1);
    return start(state);
}

static void test_leased_memory_is_not_evicted(void **state) {
    tsr_region *x = new_vector(9);
    tsr_lease *lease = tsr_acquire(rt, TSR_READ(x), .on_gpu = true);
    for (uint32_t r = 0; r < 12; r++)
        mix(mixer(MIX_PTX, 1), new_vector(r), r % 6 ? new_vector(r) : x);
    assert_int_equal(tsr_wait(rt), TSR_OK);
    assert_true(rt->counters.evictions > 0);
    char *seen = device_vector(0);
    copy_slowly(seen, tsr_lease_view(lease, 0).data);
    assert_int_equal(take_last(seen), 9);
}

/* Each task differs from the last in its code and its salt, and runs in CUDA graphs. */
static void test_destroyed_tasks_leave_no_graph_and_few_modules(void **state) {
    tsr_region *x = new_vector(0), *y = new_vector(8);
    uint32_t value = 0;
    for (uint32_t salt = 1; salt <= 100; salt++) {
        char *ptx = memory_format("%s// %u\n", MIX_PTX, salt);
        tsr_task *task = mixer(ptx, salt);
        free(ptx);
        for (int step = 0; step < (salt < 8 ? 1000 : 1); step++, value = mixed(value, 8, salt))
            mix(task, x, y);
        tsr_task_destroy(task);
        tsr_wait(rt);
    }
    assert_holds(x, value);
    assert_in_range(rt->gpu->modules.count, 1, 40);
}

static void test_compiling_ahead(void **state) {
    char *source =
        memory_format("// No cache has this: %d %lld\n"
                      "struct args { unsigned *out; const unsigned *mirrored; unsigned salt; };\n"
                      "extern \"C\" __global__ void mix(args a) {\n"
                      "    a.out[threadIdx.x] = a.out[threadIdx.x] * 3 + (*(a.mirrored - "
                      "threadIdx.x) ^ a.salt);\n"
                      "}\n",
                      getpid(), (long long)clock_ns());
    tsr_variant variant = {.cuda = run_mix,
                           .code = TSR_CODE(.source = source),
                           .parameters =
                               TSR_PARAMETERS({"A", TSR_CHOICES(1, 2)}, {"B", TSR_CHOICES(1, 2)})};
    tsr_task *task = tsr_task_create(rt, .variants = TSR_ARRAY(&variant, 1));
    free(source);
    if (gpu->backend->compiler->load(gpu->info.driver_version, &error)) skip();
    tsr_task_compile(task, .parameters = TSR_DEFINES({"B", 2}), .wait = true);
    assert_int_equal(rt->counters.compilations, 2);
    tsr_task_compile(task);
    tsr_region *x = new_vector(2);
    mix(task, x, new_vector(8));
    assert_holds(x, mixed(2, 8, 0));
    assert_int_equal(rt->counters.compilations, 4);
    tsr_task_compile(task, .defines = TSR_DEFINES({"CANCELLED", 1}));
    assert_int_equal(tsr_task_destroy(task), TSR_OK);
}

int main(int argc, char **argv) {
    if (argc > 1 && !dlopen(argv[1], RTLD_NOW)) return 2;
    if (!device_start(0)) return status_without(error.text);
    setenv("TSR_CACHE_SIZE", "0", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_lease_is_ordered_with_a_stream, start, stop),
        cmocka_unit_test_setup_teardown(test_a_buffer_is_ordered_with_a_stream, start, stop),
        cmocka_unit_test_setup_teardown(test_leased_memory_is_not_evicted, start_crowded, stop),
        cmocka_unit_test_setup_teardown(test_destroyed_tasks_leave_no_graph_and_few_modules, start,
                                        stop),
        cmocka_unit_test_setup_teardown(test_compiling_ahead, start, stop),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    device_stop();
    return failures != 0;
}
