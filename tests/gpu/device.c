/* The device layer against the host's copies, fills and folds. Whole arrays are compared, so a
 * write outside a block shows too. */
#include <math.h>

#include "device/cuda/private.h"
#include "tests/gpu/support.h"

enum { UPLOAD = KERNEL_ACTIONS, DOWNLOAD, LAST = TSR_MAX_DIMS - 1 };

#define EACH_DTYPE(dtype) for (tsr_dtype dtype = TSR_F16; dtype <= TSR_I64; dtype++)

/* A block inside a larger array of the host. */
struct array {
    char *data;
    size_t size;
    struct block block;
};

/* Random bits, which rarely make the values that folds treat apart, so those are mixed in. */
static void scatter_values(void *data, tsr_dtype dtype, int64_t count) {
    static const double special[] = {0, -0.0, 1, -1, 0.3, INFINITY, -INFINITY, NAN, -NAN, 65504};
    size_t size = tsr_dtype_size(dtype);
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = random_bits();
        memcpy((char *)data + (size_t)i * size, &bits, size);
        if (dtype <= TSR_F64 && random_below(4) == 0)
            element_set(data, dtype, i, special[random_below(COUNT_OF(special))]);
    }
}

static struct array array_around(const int64_t extent[TSR_MAX_DIMS], tsr_dtype dtype, bool padded) {
    int64_t outer[TSR_MAX_DIMS];
    int64_t count = 1;
    for (int d = 0; d < TSR_MAX_DIMS; d++) {
        bool pads = padded && (d == LAST || extent[d] > 1) && random_below(2);
        outer[d] = extent[d] + (pads ? random_below(d == LAST ? 20 : 3) : 0);
        count *= outer[d];
    }
    int64_t lead = padded ? random_below(2) * random_below(17) : 0;
    count += lead + KERNEL_CHUNK;

    size_t size = tsr_dtype_size(dtype);
    struct array array = {memory_zeroed(count, size), count * size, {0}};
    scatter_values(array.data, dtype, count);
    array.block = block_dense(array.data + lead * size, outer, size);
    return array;
}

static void run_on_host(int action, const struct move *move) {
    if (action == KERNEL_FILL)
        host_fill(move);
    else if (op_name((tsr_op)action) || (action == OP_ADD_TO_ZERO && dtype_is_real(move->dtype)))
        host_fold(move, op_fold((tsr_op)action, move->dtype), 1);
    else
        host_copy(move);
}

static tsr_status enqueue(int action, const struct move *move) {
    if (action == UPLOAD) return queue_upload(queue, move, &error);
    if (action == DOWNLOAD) return queue_download(queue, move, &error);
    if (action == KERNEL_COPY) return queue_copy(queue, move, &error);
    if (action == KERNEL_FILL) return queue_fill(queue, move, &error);
    return queue_fold(queue, move, (tsr_op)action, &error);
}

/* Returns what becomes of `to`, which itself stays as it is. */
static char *run_on_device(int action, struct move move, struct array to, struct array from) {
    char *result = memory_clone(to.data, to.size);
    bool from_host = action == UPLOAD || action == KERNEL_FILL;
    char *target = action == DOWNLOAD ? result : device_clone(to.data, to.size);
    char *source = from_host ? from.data : device_clone(from.data, from.size);
    move.to.data = target + (to.block.data - to.data);
    move.from.data = source + (from.block.data - from.data);

    assert_ok(enqueue(action, &move));
    if (!from_host) assert_ok(queue_release(queue, source, 0, &error));
    if (target != result) device_take(result, target, to.size);
    device_wait();
    return result;
}

static void compare(int action, tsr_dtype dtype, const int64_t extent[TSR_MAX_DIMS], bool padded) {
    struct array to = array_around(extent, dtype, padded);
    struct array from = array_around(extent, dtype, padded);
    struct move move = {.to = to.block, .from = from.block, .dtype = dtype};
    memcpy(move.extent, extent, sizeof move.extent);

    char *got = run_on_device(action, move, to, from);
    run_on_host(action, &move);
    for (size_t at = 0; at < to.size; at++)
        if (got[at] != to.data[at])
            fail_msg("action %d on %s, %ld x %ld x %ld x %ld: byte %zu is %#hhx, not %#hhx", action,
                     tsr_dtype_name(dtype), extent[0], extent[1], extent[2], extent[3], at, got[at],
                     to.data[at]);
    free(got);
    free(to.data);
    free(from.data);
}

static void compare_shapes(int action) {
    static const int64_t shapes[][TSR_MAX_DIMS] = {
        {1, 1, 1, 1},    {1, 1, 1, 0},    {1, 0, 3, 5},    {1, 1, 1, 70001},
        {1, 1, 9, 5000}, {1, 1, 1000, 1}, {1, 1, 64, 128}, {300, 2, 2, 3},
    };
    EACH_DTYPE(dtype) {
        for (size_t s = 0; s < 3 * COUNT_OF(shapes); s++)
            compare(action, dtype, shapes[s / 3], s % 3);
        for (int trial = 0; trial < 30; trial++) {
            int64_t extent[] = {1 + random_below(3), 1 + random_below(4), 1 + random_below(6),
                                1 + random_below(70)};
            compare(action, dtype, extent, true);
        }
    }
}

static void copies_match_the_host(void **state) {
    compare_shapes(KERNEL_COPY);
    compare_shapes(UPLOAD);
    compare_shapes(DOWNLOAD);
}

static void fills_match_the_host(void **state) {
    compare_shapes(KERNEL_FILL);
}

static void folds_match_the_host(void **state) {
    for (tsr_op op = TSR_SUM; op <= OP_ADD_TO_ZERO; op++)
        compare_shapes(op);
}

static void rows_may_outnumber_the_grid(void **state) {
    for (int trial = 0; trial < 2; trial++)
        compare(TSR_SUM, TSR_I64, (int64_t[]){1, 1, 66000, 260}, true);
}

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

static void a_stream_waits_for_an_event(void **state) {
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

    struct device *again = device_open_gpu(info->count, &error);
    assert_non_null(again);
    assert_memory_equal(&again->info, info, sizeof *info);
    device_close(again);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_gpu_describes_itself),
        cmocka_unit_test(a_surplus_goes_back_unless_a_loop_needs_it),
        cmocka_unit_test(it_knows_its_own_memory),
        cmocka_unit_test(copies_match_the_host),
        cmocka_unit_test(fills_match_the_host),
        cmocka_unit_test(folds_match_the_host),
        cmocka_unit_test(rows_may_outnumber_the_grid),
        cmocka_unit_test(extents_and_strides_may_pass_32_bits),
        cmocka_unit_test(a_stream_waits_for_an_event),
        cmocka_unit_test(a_lack_of_memory_is_named_and_harmless),
    };
    if (!device_start(0)) return status_without(error.text);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    device_stop();
    return failed != 0;
}
