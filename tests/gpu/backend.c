/* The checks that every back end's table must pass. Whole arrays are compared, so a write outside a
 * block shows too. The check of an optional part is skipped if the table lacks that part.
 *
 * Usage: test-backend host|minimal|NAME [large]
 * NAME is that of a GPU back end. With "large", it also works on more rows than a grid has. */
#include <math.h>
#include <strings.h>

#include "scheduler/scheduler.h"
#include "tests/gpu/support.h"

/* An action is one of these, or an operator to fold with. */
enum { COPY = -1, FILL = -2, UPLOAD = -3, DOWNLOAD = -4 };
enum { LAST = TSR_MAX_DIMS - 1, MARGIN = 16 /* elements after an array */ };

/* ---- Copies, fills, folds and conversions ---- */

/* A block inside a larger array of the host. */
struct array {
    char *data;
    size_t size;
    struct block block;
};

/* Random bits, which rarely make the values that folds treat apart, so those are mixed in. */
static void scatter_values(void *data, tsr_dtype dtype, int64_t count) {
    static const double special[] = {0, -0.0, 1, -1, 0.3, INFINITY, -INFINITY, NAN, -NAN, 65504};
    if (dtype_is_complex(dtype)) count *= 2;
    dtype = dtype_table[dtype].part;
    size_t size = tsr_dtype_size(dtype);
    for (int64_t i = 0; i < count; i++) {
        uint64_t bits = random_bits();
        memcpy((char *)data + (size_t)i * size, &bits, size);
        if (dtype_is_real(dtype) && random_below(4) == 0)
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
    count += lead + MARGIN;

    size_t size = tsr_dtype_size(dtype);
    struct array array = {memory_zeroed(count, size), count * size, {0}};
    scatter_values(array.data, dtype, count);
    array.block = block_dense(array.data + lead * size, outer, size);
    return array;
}

static char *element_at(const struct block *block, const int64_t *extent, int64_t index) {
    char *at = block->data;
    for (int d = LAST; d >= 0; index /= extent[d--])
        at += index % extent[d] * block->stride[d];
    return at;
}

static void run_by_definition(int action, const struct move *move) {
    const int64_t *extent = move->extent;
    for (int64_t i = 0; i < extent[0] * extent[1] * extent[2] * extent[3]; i++) {
        char *to = element_at(&move->to, extent, i);
        const char *from = action == FILL ? move->from.data : element_at(&move->from, extent, i);
        if (action < 0)
            memcpy(to, from, tsr_dtype_size(move->dtype));
        else
            op_fold((tsr_op)action, move->dtype)(to, from, 1);
    }
}

static tsr_status enqueue(int action, const struct move *move) {
    if (action == UPLOAD) return queue_upload(queue, move, &error);
    if (action == DOWNLOAD) return queue_download(queue, move, &error);
    if (action == COPY) return queue_copy(queue, move, &error);
    if (action == FILL) return queue_fill(queue, move, &error);
    return queue_fold(queue, move, (tsr_op)action, &error);
}

/* Returns what becomes of `to`, which itself stays as it is. */
static char *run_on_device(int action, struct move move, struct array to, struct array from) {
    char *result = memory_clone(to.data, to.size);
    bool from_host = action == UPLOAD || action == FILL;
    char *target = action == DOWNLOAD ? result : device_clone(to.data, to.size);
    char *source = from_host ? from.data : device_clone(from.data, from.size);
    move.to.data = target + (to.block.data - to.data);
    move.from.data = source + (from.block.data - from.data);

    assert_ok(enqueue(action, &move));
    if (!from_host) assert_ok(queue_release(queue, source, from.size, &error));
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
    run_by_definition(action, &move);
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
    EACH_NUMBER_DTYPE(dtype) {
        if (action > 0 && !op_fold((tsr_op)action, dtype)) continue;
        for (size_t s = 0; s < 3 * COUNT_OF(shapes); s++)
            compare(action, dtype, shapes[s / 3], s % 3);
        for (int trial = 0; trial < 30; trial++) {
            int64_t extent[] = {1 + random_below(3), 1 + random_below(4), 1 + random_below(6),
                                1 + random_below(70)};
            compare(action, dtype, extent, true);
        }
    }
}

static void copies_match_their_definition(void **state) {
    compare_shapes(COPY);
    compare_shapes(UPLOAD);
    compare_shapes(DOWNLOAD);
}

static void fills_match_their_definition(void **state) {
    compare_shapes(FILL);
}

static void folds_match_their_definition(void **state) {
    for (tsr_op op = TSR_SUM; op <= OP_ADD_TO_ZERO; op++)
        compare_shapes(op);
}

static void rows_may_outnumber_the_grid(void **state) {
    for (int trial = 0; trial < 2; trial++)
        compare(TSR_SUM, TSR_I64, (int64_t[]){1, 1, 66000, 260}, true);
}

static void a_conversion_transposes(void **state) {
    int32_t rows[2][3] = {{1, 2, 3}, {4, 5, 6}}, columns[3][2] = {{0}};
    tsr_view view = {.hi = {2, 3, 1, 1},
                     .stride = {3, 1, 1, 1},
                     .element_size = sizeof(int32_t),
                     .dims = 2,
                     .dtype = TSR_I32,
                     .order = TSR_ROW_MAJOR};
    struct conversion conversion = {view, view, .hi = {2, 3, 1, 1}};
    conversion.from.data = device_clone(rows, sizeof rows);
    conversion.to.data = device_clone(columns, sizeof columns);
    conversion.to.order = TSR_COLUMN_MAJOR;
    conversion.to.stride[0] = 1;
    conversion.to.stride[1] = 2;
    assert_ok(queue_convert(queue, &conversion, &error));
    assert_ok(queue_release(queue, conversion.from.data, sizeof rows, &error));
    device_take(columns, conversion.to.data, sizeof columns);
    assert_memory_equal(columns, ((int32_t[]){1, 4, 2, 5, 3, 6}), sizeof columns);
}

/* ---- Memory, queues and events ---- */

enum { WORDS = 1 << 14 };

static struct move move_of_words(void *to, const void *from) {
    struct move move = {.extent = {1, 1, 1, WORDS}, .dtype = TSR_I32};
    move.to = block_dense(to, move.extent, sizeof(int32_t));
    move.from = block_dense((void *)from, move.extent, sizeof(int32_t));
    return move;
}

static tsr_status fill_words(struct queue *on, void *words, int32_t value) {
    struct move move = move_of_words(words, &value);
    return queue_fill(on, &move, &error);
}

static tsr_status add_words(struct queue *on, void *to, const void *from) {
    struct move move = move_of_words(to, from);
    return queue_fold(on, &move, TSR_SUM, &error);
}

/* A device array, which any queue may use at once. */
static char *new_words(int32_t value) {
    void *words;
    assert_ok(queue_allocate(queue, WORDS * sizeof value, &words, &error));
    assert_ok(fill_words(queue, words, value));
    assert_ok(queue_finish(queue, &error));
    return words;
}

/* It also releases the array. */
static void expect_words(char *words, int32_t value) {
    static int32_t got[WORDS];
    device_take(got, words, sizeof got);
    for (int w = 0; w < WORDS; w++)
        assert_int_equal(got[w], value);
}

static void memory_is_aligned_and_its_lack_is_harmless(void **state) {
    void *data = &data;
    /* A sanitizer would end the process at such a request to the host's allocator. */
    if (!queue_is_host(queue)) {
        assert_int_equal(queue_allocate(queue, 2 * gpu->info.memory, &data, &error),
                         TSR_ERROR_MEMORY);
        assert_null(data);
    }
    size_t alignment = queue_is_host(queue) ? _Alignof(max_align_t) : GPU_MEMORY_ALIGNMENT;
    for (size_t size = 0; size < 1000; size += 333) {
        assert_ok(queue_allocate(queue, size, &data, &error));
        assert_true(data && (uintptr_t)data % alignment == 0);
        assert_ok(queue_release(queue, data, size, &error));
    }
    size_t free_bytes = 0;
    assert_ok(device_free_memory(gpu, &free_bytes, &error));
    assert_true(free_bytes > 0);
}

static void a_queue_waits_for_an_event_of_another(void **state) {
    char *first = new_words(0), *second = new_words(1);
    struct queue other;
    struct device_event *event;
    assert_ok(queue_create(gpu, &other, &error));
    assert_ok(device_create_event(gpu, false, &event, &error));
    for (int round = 0; round < 3; round++) {
        assert_ok(queue_delay(&other, 1000000, &error));
        assert_ok(add_words(&other, first, second));
        assert_ok(queue_record(&other, event, &error));
        assert_ok(queue_wait(queue, event, &error));
        assert_ok(add_words(queue, second, first));
        assert_ok(queue_finish(queue, &error));
        bool happened = false;
        assert_ok(device_query_event(gpu, event, &happened, &error));
        assert_true(happened);
    }
    expect_words(first, 8);
    expect_words(second, 13);
    device_destroy_event(gpu, event);
    queue_destroy(&other);
}

static void count_call(void *calls) {
    atomic_fetch_add((atomic_int *)calls, 1);
}

static void a_finished_queue_has_notified_and_is_idle(void **state) {
    static atomic_int calls;
    assert_ok(queue_delay(queue, 1000000, &error));
    assert_ok(queue_notify(queue, count_call, &calls, &error));
    assert_ok(queue_finish(queue, &error));
    assert_int_equal(calls, 1);
    assert_false(queue_is_busy(queue));
}

static void a_timer_measures_work(void **state) {
    char *words = new_words(0);
    struct timer timer = {.queue = queue};
    for (int32_t round = 1; round <= 2; round++) {
        int64_t ns = 0;
        assert_ok(timer_start(&timer, 10000, &error));
        assert_ok(fill_words(queue, words, round));
        assert_ok(timer_stop(&timer, &ns, &error));
        assert_true(ns > 0);
    }
    timer_destroy(&timer);
    expect_words(words, 2);
}

/* ---- Optional parts ---- */

static void pinned_memory_is_copied(void **state) {
    if (!gpu->backend->pin) skip();
    const size_t size = WORDS * sizeof(int32_t);
    int32_t *host = aligned_alloc(size, size);
    for (int w = 0; w < WORDS; w++)
        host[w] = 7;
    assert_true(device_pin(gpu, host, size));
    expect_words(device_clone(host, size), 7);
    device_unpin(gpu, host, size);
    free(host);
}

static void a_queue_writes_markers(void **state) {
    const struct fault_ops *faults = gpu->backend->faults;
    uint32_t *markers = faults ? faults->create_markers(gpu, 2) : NULL;
    if (!markers) {
        skip();
        return;
    }
    assert_true(faults->write_marker(queue, &markers[1], 5));
    assert_ok(queue_finish(queue, &error));
    assert_memory_equal(markers, ((uint32_t[]){0, 5}), 2 * sizeof *markers);
    assert_false(faults->has_faulted(queue, &error));
    faults->destroy_markers(gpu, markers);
}

static void shared_memory_is_device_memory(void **state) {
    if (!gpu->backend->ipc) skip();
    char *shared = device_ipc_allocate(gpu, WORDS * sizeof(int32_t), &(struct ipc_handle){0});
    assert_non_null(shared);
    char *words = new_words(1);
    assert_ok(fill_words(queue, shared, 2));
    assert_ok(add_words(queue, words, shared));
    expect_words(words, 3);
    device_ipc_release(gpu, shared);
}

/* Steps 0 and 1 add array 2 to arrays 0 and 1, and step 2 adds array 0 to array 1. */
static bool add_step(void *context, int step, struct queue *on) {
    char **arrays = context;
    return device_is_capturing(gpu) && !add_words(on, arrays[step > 0], arrays[step == 2 ? 0 : 2]);
}

static bool allocate_in_step_1(void *context, int step, struct queue *on) {
    return step != 1 ? add_step(context, step, on)
                     : !queue_allocate(on, 1, &(void *){NULL}, &error);
}

static void a_command_graph_runs_only_when_launched(void **state) {
    const struct command_graph_ops *graphs = gpu->backend->command_graphs;
    if (!graphs) {
        skip();
        return;
    }
    char *arrays[] = {new_words(0), new_words(0), new_words(1)};
    const step_set after[] = {0, 0, 1 << 0 | 1 << 1};
    int failed_step;
    assert_null(graphs->capture(gpu, after, 3, allocate_in_step_1, (void *)arrays, &failed_step));
    assert_int_equal(failed_step, 1);

    struct command_graph *graph =
        graphs->capture(gpu, after, 3, add_step, (void *)arrays, &failed_step);
    assert_non_null(graph);
    assert_false(device_is_capturing(gpu));
    for (int launch = 0; launch < 2; launch++)
        assert_ok(graphs->launch(queue, graph, &error));
    graphs->destroy(gpu, graph);
    expect_words(arrays[0], 2);
    expect_words(arrays[1], 5);
    expect_words(arrays[2], 1);
}

/* ---- Under the scheduler ---- */

struct add_node {
    struct node node;
    char *to, *from;
};

static bool run_add(struct node *node, struct queue *on) {
    const struct add_node *self = (const struct add_node *)node;
    if (add_words(on, self->to, self->from)) graph_fail(node->graph, &error);
    return true;
}

static bool sign_add(const struct node *node, struct signature *signature) {
    uintptr_t to = (uintptr_t)((const struct add_node *)node)->to;
    *signature = (struct signature){.work = digest_add(DIGEST_EMPTY, to)};
    return true;
}

static void print_failure(void *context, const struct error *failure) {
    print_error("%s\n", failure->text);
}

/* The loop asks for command graphs and markers, which the scheduler must do without if need be. */
static void the_scheduler_runs_a_loop(void **state) {
    enum { ITERATIONS = 300 };
    static struct counters counters;
    char *sums[] = {new_words(0), new_words(0)}, *ones = new_words(1);
    struct graph_setup setup = {.workers = 1,
                                .window = 1024,
                                .gpu = gpu,
                                .capture = true,
                                .counters = &counters,
                                .on_failure = print_failure};
    struct graph *graph = graph_open(&setup, &error);
    assert_non_null(graph);
    node_id last = 0;
    for (int n = 0; n < 2 * ITERATIONS; n++) {
        struct add_node *node = NODE_NEW(graph, struct add_node, NODE_KERNEL, run_add);
        node->to = sums[n % 2];
        node->from = n % 2 ? sums[0] : ones;
        node_allow_capture(graph, sign_add);
        if (n < 2) node_trace(graph, n == 0);
        node_depend(graph, last);
        last = node_submit(graph);
    }
    graph_stop(graph);
    assert_false(graph_failed(graph));
    graph_free(graph);
    assert_int_equal(counters.graph_hits + counters.graph_misses, 2 * ITERATIONS);
    expect_words(sums[0], ITERATIONS);
    expect_words(sums[1], ITERATIONS * (ITERATIONS + 1) / 2);
    expect_words(ones, 1);
}

static const struct backend *backend_named(const char *name) {
    if (!strcmp(name, "host")) return &host_backend;
    if (!strcmp(name, "minimal")) return &minimal_backend;
    const struct backend *const *backend = gpu_backends;
    while (*backend && strcasecmp((*backend)->name, name) != 0)
        backend++;
    return *backend;
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_match_their_definition),
        cmocka_unit_test(fills_match_their_definition),
        cmocka_unit_test(folds_match_their_definition),
        cmocka_unit_test(a_conversion_transposes),
        cmocka_unit_test(memory_is_aligned_and_its_lack_is_harmless),
        cmocka_unit_test(a_queue_waits_for_an_event_of_another),
        cmocka_unit_test(a_finished_queue_has_notified_and_is_idle),
        cmocka_unit_test(a_timer_measures_work),
        cmocka_unit_test(pinned_memory_is_copied),
        cmocka_unit_test(a_queue_writes_markers),
        cmocka_unit_test(shared_memory_is_device_memory),
        cmocka_unit_test(a_command_graph_runs_only_when_launched),
        cmocka_unit_test(the_scheduler_runs_a_loop),
    };
    const struct CMUnitTest large[] = {cmocka_unit_test(rows_may_outnumber_the_grid)};
    const struct backend *backend = argc > 1 ? backend_named(argv[1]) : NULL;
    if (!backend) {
        print_error("Usage: test-backend host|minimal|NAME [large]\n");
        return EXIT_FAILURE;
    }
    if (!device_start_with(backend)) return status_without(error.text);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    if (argc > 2) failed += cmocka_run_group_tests(large, NULL, NULL);
    device_stop();
    return failed != 0;
}
