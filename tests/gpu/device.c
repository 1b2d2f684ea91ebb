/* The CUDA back end on a real GPU, at sizes that fill it: its pool, its limits and long work.
 * backend.c has the checks that every back end must pass. */
#include "device/cuda/private.h"
#include "tests/gpu/support.h"

/* Every `pitch`th byte, as a column. */
static struct move column(char *device, int64_t pitch, uint8_t *host, int64_t count) {
    return (struct move){
        .to = {(char *)host, {0, 0, 1, 1}},
        .from = {device, {0, 0, pitch, 1}},
        .extent = {1, 1, count, 1},
        .dtype = TSR_U8,
    };
}

static void extents_and_strides_may_pass_32_bits(void **state) {
    const int64_t pitch = (1LL << 32) + 5;
    char *data;
    if (gpu->info.memory < 3 * (size_t)pitch) skip();
    assert_ok(queue_allocate(queue, 2 * (pitch + 1), (void **)&data, &error));

    /* One long row of threes, and then one of fours that is added to it. */
    struct move run = {{data, {0, 0, 0, 1}}, {"\3", {0, 0, 0, 1}}, {1, 1, 1, pitch + 1}, TSR_U8};
    assert_ok(queue_fill(queue, &run, &error));
    run.to.data = data + pitch + 1;
    run.from.data = "\4";
    assert_ok(queue_fill(queue, &run, &error));
    run.from.data = run.to.data;
    run.to.data = data;
    assert_ok(queue_fold(queue, &run, TSR_SUM, &error));

    /* Its first and last bytes, times their neighbours: a seven, and the first four. */
    struct move ends = {
        {data, {0, 0, pitch, 1}}, {data + 1, {0, 0, pitch, 1}}, {1, 1, 2, 1}, TSR_U8};
    assert_ok(queue_fold(queue, &ends, TSR_PROD, &error));

    uint8_t got[3] = {0};
    struct move back = column(data, pitch, got, 3);
    assert_ok(queue_download(queue, &back, &error));
    assert_ok(queue_release(queue, data, 0, &error));
    device_wait();
    assert_memory_equal(got, ((uint8_t[]){49, 28, 4}), sizeof got);
}

static void a_lack_of_memory_is_named_and_harmless(void **state) {
    void *data;
    for (size_t factor = 1; factor <= 2; factor++) {
        size_t size = factor * gpu->info.memory;
        assert_int_equal(queue_allocate(queue, size, &data, &error), TSR_ERROR_MEMORY);
        assert_contains(error.text, "has no room for");
    }
    for (size_t size = 0; size < 1000; size += 333) {
        assert_ok(queue_allocate(queue, size, &data, &error));
        assert_true(data && (uintptr_t)data % 256 == 0);
    }
}

static void a_queue_waits_for_long_work(void **state) {
    enum { SIZE = 1 << 28, ROUNDS = 100 };
    struct queue other;
    struct device_event *event;
    char *data;
    assert_ok(queue_create(gpu, &other, &error));
    assert_ok(device_create_event(gpu, false, &event, &error));
    assert_ok(queue_allocate(&other, SIZE, (void **)&data, &error));
    for (int round = 1; round <= ROUNDS; round++) {
        char value = (char)round;
        struct move fill = {{data, {0, 0, 0, 1}}, {&value, {0}}, {1, 1, 1, SIZE}, TSR_U8};
        assert_ok(queue_fill(&other, &fill, &error));
    }
    assert_ok(queue_record(&other, event, &error));
    assert_ok(queue_wait(queue, event, &error));

    char first = 0;
    device_take(&first, data, 1);
    assert_int_equal(first, ROUNDS);
    device_destroy_event(gpu, event);
    queue_destroy(&other);
}

static void it_knows_its_own_memory(void **state) {
    enum { SIZE = 1 << 20 };
    static char host[SIZE];
    char *data = device_clone(host, SIZE);
    device_wait();
    assert_true(device_owns(gpu, data, SIZE));
    assert_true(device_owns(gpu, data + 5, SIZE - 5));
    assert_false(device_owns(gpu, data, (size_t)1 << 40));
    assert_false(device_owns(gpu, host, SIZE));
    assert_false(device_owns(gpu, NULL, 1));
    assert_ok(queue_release(queue, data, 0, &error));
}

static uint64_t pool_bytes(void) {
    uint64_t bytes = 0;
    assert_int_equal(cuda_of(gpu)->driver.cuMemPoolGetAttribute(cuda_of(gpu)->pool,
                                                                DRIVER_POOL_RESERVED, &bytes),
                     0);
    return bytes;
}

/* It runs before any test that releases much, so the pool has been quiet. */
static void a_surplus_goes_back_unless_a_loop_needs_it(void **state) {
    const size_t size = 1 << 30;
    for (int iteration = 0; iteration < 3; iteration++) {
        void *data;
        assert_ok(queue_allocate(queue, size, &data, &error));
        assert_ok(queue_release(queue, data, 0, &error));
        device_wait();
        assert_int_equal(pool_bytes() >= size, iteration > 0);
    }
    size_t free_bytes = 0;
    assert_ok(device_free_memory(gpu, &free_bytes, &error));
    assert_in_range(free_bytes, 1, gpu->info.memory - size);
}

static void the_gpu_describes_itself(void **state) {
    const struct device_info *info = &gpu->info;
    print_message("%s, capability %d, driver %d\n", info->name, info->arch, info->driver_version);
    assert_true(*info->name && info->arch >= 60 && info->driver_version >= 11040);

    struct device *again = gpu->backend->open(info->count, &error);
    assert_non_null(again);
    assert_memory_equal(&again->info, info, sizeof *info);
    device_close(again);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_gpu_describes_itself),
        cmocka_unit_test(a_surplus_goes_back_unless_a_loop_needs_it),
        cmocka_unit_test(it_knows_its_own_memory),

        cmocka_unit_test(extents_and_strides_may_pass_32_bits),
        cmocka_unit_test(a_queue_waits_for_long_work),
        cmocka_unit_test(a_lack_of_memory_is_named_and_harmless),
    };
    if (!device_start(0)) return status_without(error.text);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    device_stop();
    return failed != 0;
}
