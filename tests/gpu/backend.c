/* The checks that every back end's table must pass. Whole arrays are compared, so a write outside a
 * block shows too. The check of an optional part is skipped if the table lacks that part.
 *
 * Usage: test-backend host|minimal|NAME [large]
 * NAME is that of a GPU back end. With "large", it also works on more rows than a grid has. */
#include <math.h>
#include <strings.h>

#include "scheduler/sequence.h"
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

/* ---- Lists of moves, and operators of the program's ---- */

#define XOR_OP ((tsr_op)20)
enum { XOR_SIZE = 6, LIST_ELEMENTS = 900 /* in each array of a list */ };

static void xor_elements(void *to, const void *from, int64_t count) {
    for (int64_t b = 0; b < count * XOR_SIZE; b++)
        ((char *)to)[b] ^= ((const char *)from)[b];
}

static void move_element(const struct move_list *list, char *to, const char *from) {
    if (!list->op)
        memcpy(to, from, (size_t)list->size);
    else
        (list->op == XOR_OP ? xor_elements : op_fold(list->op, list->dtype))(to, from, 1);
}

/* Arrays of LIST_ELEMENTS, one after another, on the host and on the device. */
struct arrays {
    char *host, *device;
    size_t each, size;
};

static struct arrays arrays_for(const struct move_list *list, int count) {
    struct arrays arrays = {.each = (size_t)list->size * LIST_ELEMENTS};
    arrays.host = memory_zeroed(arrays.size = arrays.each * (size_t)count, 1);
    tsr_dtype dtype = dtype_is_number(list->dtype) ? list->dtype : TSR_U8;
    scatter_values(arrays.host, dtype, (int64_t)(arrays.size / tsr_dtype_size(dtype)));
    arrays.device = device_clone(arrays.host, arrays.size);
    return arrays;
}

static void expect_arrays(const struct move_list *list, struct arrays arrays) {
    char *got = memory_zeroed(arrays.size, 1);
    assert_ok(queue_move_list(queue, list, &error));
    device_take(got, arrays.device, arrays.size);
    if (memcmp(got, arrays.host, arrays.size) != 0)
        fail_msg("operator %d on %s of %d bytes is wrong", list->op, tsr_dtype_name(list->dtype),
                 list->size);
    free(got);
    free(arrays.host);
}

/* Each move takes random runs of array 0 to an array of its own. In a fold, targets repeat. */
static void compare_indexed(struct move_list list) {
    enum { MOST_RUNS = 300 };
    static struct offset_pair pairs[MOST_LISTED_MOVES][MOST_RUNS];
    list.count = random_below(2) ? MOST_LISTED_MOVES : 1 + random_below(3);
    struct arrays arrays = arrays_for(&list, 1 + (int)list.count);
    for (int m = 0; m < list.count; m++) {
        int64_t length = 1 + random_below(3) * random_below(20), target = 0, r = 0;
        for (; r < MOST_RUNS && target + length <= LIST_ELEMENTS; r++) {
            struct offset_pair pair = pairs[m][r] = (struct offset_pair){
                target * list.size, random_below(LIST_ELEMENTS - length) * list.size};
            for (int64_t at = 0; at < length * list.size; at += list.size)
                move_element(&list, arrays.host + (m + 1) * arrays.each + pair.to + at,
                             arrays.host + pair.from + at);
            target += (random_below(3) + !list.op) * length;
        }
        list.moves[m] = (struct listed_move){arrays.device + (m + 1) * arrays.each, arrays.device,
                                             NULL, r, length * list.size};
    }
    struct offset_pair(*on_device)[MOST_RUNS] = (void *)device_clone(pairs, sizeof pairs);
    for (int m = 0; m < list.count; m++)
        list.moves[m].pairs = on_device[m];
    expect_arrays(&list, arrays);
    assert_ok(queue_release(queue, on_device, sizeof pairs, &error));
}

/* Random moves and fills among three arrays. */
static void compare_in_order(struct move_list list) {
    struct arrays arrays = arrays_for(&list, 3);
    list.in_order = true;
    for (; list.count < MOST_LISTED_MOVES; list.count++) {
        size_t to = random_below(3) * arrays.each;
        size_t from = (to + (1 + random_below(2)) * arrays.each) % arrays.size;
        bool fills = !random_below(4);
        struct listed_move *move = &list.moves[list.count];
        *move = (struct listed_move){arrays.device + to, fills ? NULL : arrays.device + from, NULL,
                                     1, random_below(LIST_ELEMENTS) * list.size};
        memcpy(move->value, arrays.host + from, (size_t)list.size);
        for (int64_t at = 0; at < move->run_bytes; at += list.size)
            if (fills)
                memcpy(arrays.host + to + at, move->value, (size_t)list.size);
            else
                move_element(&list, arrays.host + to + at, arrays.host + from + at);
    }
    expect_arrays(&list, arrays);
}

static void lists_match_their_definition(void **state) {
    EACH_NUMBER_DTYPE(dtype)
        for (int op = 0; op <= TSR_MAX; op++) {
            struct move_list list = {(tsr_op)op, dtype, (int)tsr_dtype_size(dtype)};
            if (op && !op_fold(list.op, dtype)) continue;
            compare_indexed(list);
            if (!dtype_is_complex(dtype)) compare_in_order(list);
        }
    for (int size = 3; size < 50; size += 9)
        compare_indexed((struct move_list){0, TSR_OPAQUE, size});
}

/* Rows of 7 elements, of which 5 are in the view. */
static tsr_view padded_view(char *data, int size, int64_t rows) {
    return (tsr_view){data,
                      {4, 1},
                      {4 + rows, 6, 1, 1},
                      {7, 1, 1, 1},
                      .element_size = size,
                      .dims = 2,
                      .dtype = TSR_OPAQUE,
                      .order = TSR_ROW_MAJOR};
}

static void a_view_is_filled_with_an_element_of_any_size(void **state) {
    static const int sizes[] = {1, 6, 12, 45, 168, TSR_MAX_ELEMENT};
    for (size_t s = 0; s < COUNT_OF(sizes); s++) {
        size_t size = (size_t)sizes[s], bytes = 3 * 7 * size;
        char *want = memory_zeroed(bytes, 1), *got = memory_zeroed(bytes, 1);
        char value[TSR_MAX_ELEMENT];
        scatter_values(value, TSR_U8, sizeof value);
        tsr_view view = padded_view(device_clone(want, bytes), sizes[s], 3);
        assert_ok(queue_fill_view(queue, &view, value, &error));
        device_take(got, view.data, bytes);
        for (size_t e = 0; e < 3 * 7; e++)
            if (e % 7 < 5) memcpy(want + e * size, value, size);
        assert_memory_equal(got, want, bytes);
        free(want);
        free(got);
    }
}

static void an_operator_is_compiled_and_folds(void **state) {
    const struct backend *backend = gpu->backend;
    if (!backend->kernels || !backend->kernels->load_operator ||
        backend->compiler->load(gpu->info.driver_version, &error)) {
        skip();
        return;
    }
    char *text = backend->kernels->operator_source(
        backend->processor == TSR_PROCESSOR_OPENCL
            ? "void fold(__global void *to, __global const void *from, long count) {\n"
              "    for (long b = 0; b < 6 * count; b++)\n"
              "        ((__global char *)to)[b] ^= ((__global const char *)from)[b];\n"
              "}"
            : "__device__ void fold(void *to, const void *from, int64_t count) {\n"
              "    for (int64_t b = 0; b < 6 * count; b++)\n"
              "        ((char *)to)[b] ^= ((const char *)from)[b];\n"
              "}",
        XOR_SIZE);
    struct blob image;
    struct jit_source source = {"xor", text, .arch = gpu->info.arch, .device = gpu};
    assert_ok(backend->compiler->compile(&source, &image, NULL, &error));
    assert_ok(backend->kernels->load_operator(gpu, XOR_OP, XOR_SIZE, image.data, &error));
    free(image.data);
    free(text);

    struct move_list list = {XOR_OP, TSR_OPAQUE, XOR_SIZE};
    compare_indexed(list);
    compare_in_order(list);
    struct arrays arrays = arrays_for(&list, 2);
    struct move move = {.extent = {2, 3, 4, 5 * XOR_SIZE}, .dtype = TSR_U8};
    move.to = block_dense(arrays.host, (int64_t[]){2, 4, 5, 7 * XOR_SIZE}, 1);
    move.from = block_dense(arrays.host + arrays.each, move.extent, 1);
    host_fold(&move, xor_elements, XOR_SIZE);
    move.to.data = arrays.device;
    move.from.data = arrays.device + arrays.each;
    assert_ok(queue_fold(queue, &move, XOR_OP, &error));
    expect_arrays(&list, arrays);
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
    if (gpu->backend->is_busy) assert_false(queue_is_busy(queue));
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
    uint32_t *markers = faults ? device_allocate_mapped(gpu, 2 * sizeof *markers) : NULL;
    if (!markers) {
        skip();
        return;
    }
    assert_true(faults->write_marker(queue, &markers[1], 5));
    assert_ok(queue_finish(queue, &error));
    assert_memory_equal(markers, ((uint32_t[]){0, 5}), 2 * sizeof *markers);
    assert_false(faults->has_faulted(queue, &error));
    device_release_mapped(gpu, markers);
}

static void mapped_memory_is_device_memory(void **state) {
    int32_t *mapped = device_allocate_mapped(gpu, WORDS * sizeof *mapped);
    if (!mapped) {
        skip();
        return;
    }
    char *words = new_words(3);
    assert_ok(add_words(queue, mapped, words));
    expect_words(words, 3);
    assert_int_equal(mapped[WORDS - 1], 3);
    device_release_mapped(gpu, mapped);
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

/* Commands 0 and 1 add array 2 to arrays 0 and 1, and command 2 adds array 0 to array 1. */
static bool add_command(void *context, int command, struct queue *on) {
    char **arrays = context;
    return device_is_capturing(gpu) &&
           !add_words(on, arrays[command > 0], arrays[command == 2 ? 0 : 2]);
}

static bool allocate_in_command_1(void *context, int command, struct queue *on) {
    return command != 1 ? add_command(context, command, on)
                        : !queue_allocate(on, 1, &(void *){NULL}, &error);
}

static void check_command_graph(const struct command_graph_ops *graphs, enum command_kind kind) {
    char *arrays[] = {new_words(0), new_words(0), new_words(1)}, *ones = arrays[2];
    struct graph_command commands[] = {{kind, 0}, {kind, 1}, {kind, 0}};
    for (int c = 0; c < 3; c++)
        memset(commands[c].after, -1, sizeof commands[c].after);
    commands[2].after[1] = 1;
    int failed;
    assert_null(graphs->capture(gpu, commands, 3, allocate_in_command_1, (void *)arrays, &failed));
    assert_int_equal(failed, 1);

    struct command_graph *graph =
        graphs->capture(gpu, commands, 3, add_command, (void *)arrays, &failed);
    assert_non_null(graph);
    assert_false(device_is_capturing(gpu));
    arrays[2] = new_words(10);
    assert_ok(queue_delay(queue, 1000000, &error)); /* the first launch must not see the update */
    assert_ok(graphs->launch(queue, graph, &error));
    bool updates = kind != COMMAND_FOREIGN;
    assert_int_equal(graphs->update(gpu, graph, 1, add_command, (void *)arrays), updates);
    assert_ok(graphs->launch(queue, graph, &error));
    graphs->destroy(gpu, graph);
    expect_words(arrays[0], 2);
    expect_words(arrays[1], updates ? 14 : 5);
    expect_words(arrays[2], 10);
    expect_words(ones, 1);
}

static void a_command_graph_runs_only_when_launched(void **state) {
    if (!gpu->backend->command_graphs) {
        skip();
        return;
    }
    for (enum command_kind kind = COMMAND_OWN; kind <= COMMAND_REPLACEABLE; kind++)
        check_command_graph(gpu->backend->command_graphs, kind);
}

/* ---- Under the scheduler ---- */

struct add_node {
    struct node node;
    char *to, *from;
    uint64_t foreign; /* as in its signature */
    bool refuses;     /* to be captured */
};

static bool run_add(struct node *node, struct queue *on) {
    const struct add_node *self = (const struct add_node *)node;
    if (add_words(on, self->to, self->from)) graph_fail(node->graph, &error);
    return true;
}

static bool sign_add(const struct node *node, struct signature *signature) {
    const struct add_node *self = (const struct add_node *)node;
    *signature = (struct signature){digest_add(DIGEST_EMPTY, (uintptr_t)self->to),
                                    digest_add(DIGEST_EMPTY, (uintptr_t)self->from),
                                    .foreign = self->foreign};
    return !self->refuses;
}

static void print_failure(void *context, const struct error *failure) {
    print_error("%s\n", failure->text);
}

static struct counters counters;

static struct graph *open_graph(void) {
    memset(&counters, 0, sizeof counters);
    struct graph_setup setup = {.workers = 1,
                                .window = 1024,
                                .gpu = gpu,
                                .capture = true,
                                .counters = &counters,
                                .on_failure = print_failure};
    struct graph *graph = graph_open(&setup, &error);
    assert_non_null(graph);
    return graph;
}

static void close_graph(struct graph *graph) {
    graph_stop(graph);
    assert_false(graph_failed(graph));
    graph_free(graph);
}

/* The loop asks for command graphs and markers, which the scheduler must do without if need be. */
static void the_scheduler_runs_a_loop(void **state) {
    enum { ITERATIONS = 300 };
    char *sums[] = {new_words(0), new_words(0)}, *ones = new_words(1);
    struct graph *graph = open_graph();
    node_id last = 0;
    for (int n = 0; n < 2 * ITERATIONS; n++) {
        struct add_node *node = NODE_NEW(graph, struct add_node, NODE_KERNEL, run_add);
        node->to = sums[n % 2];
        node->from = n % 2 ? sums[0] : ones;
        node->foreign = node->refuses = false;
        node_allow_capture(graph, sign_add, 0);
        if (n < 2) node_trace(graph, n == 0);
        node_depend(graph, last);
        last = node_submit(graph);
    }
    close_graph(graph);
    assert_int_equal(counters.graph_hits + counters.graph_misses, 2 * ITERATIONS);
    expect_words(sums[0], ITERATIONS);
    expect_words(sums[1], ITERATIONS * (ITERATIONS + 1) / 2);
    expect_words(ones, 1);
}

enum { ARRAYS = 14, WRITTEN = ARRAYS - 2, MEMBERS = 150, ROUNDS = 30 };

/* Random sums among more arrays than there are branches. The last two arrays are only read. */
struct sums {
    char *arrays[ARRAYS];
    uint32_t want[ARRAYS];
    int to[MEMBERS], from[MEMBERS];
};

static void add_sums(struct gpu_sequence *sequence, const struct sums *sums, bool has_foreign,
                     bool has_refusal) {
    struct node_model *model = memory_zeroed(1, sizeof *model + sizeof(struct add_node));
    model->size = sizeof(struct add_node);
    model->sign = sign_add;
    const int *to = sums->to, *from = sums->from;
    for (int m = 0; m < MEMBERS; m++) {
        int distances[MEMBERS];
        size_t count = 0;
        for (int distance = 1; distance < MEMBERS; distance++) {
            int e = (m + MEMBERS - distance) % MEMBERS;
            if (to[e] == to[m] || to[e] == from[m] || from[e] == to[m])
                distances[count++] = distance;
        }
        struct add_node node = {{.kind = NODE_KERNEL, .run = run_add},
                                sums->arrays[to[m]],
                                NULL,
                                has_foreign && m % 4 == 0,
                                has_refusal && m == MEMBERS / 2};
        memcpy(model->node, &node, sizeof node);
        gpu_sequence_add(sequence,
                         &(struct gpu_member){model, distances, count, m * sizeof node.from,
                                              offsetof(struct add_node, from), sizeof node.from});
    }
    free(model);
}

/* Each submission goes round from a member in the middle. A member that reads one of the last two
 * arrays changes to the other now and then. */
static void check_sequence(bool has_foreign, bool has_refusal) {
    struct sums sums;
    for (int a = 0; a < ARRAYS; a++)
        sums.arrays[a] = new_words((int32_t)(sums.want[a] = (uint32_t)random_bits()));
    for (int m = 0; m < MEMBERS; m++) {
        int to = sums.to[m] = (int)random_below(WRITTEN);
        sums.from[m] =
            random_below(2) ? WRITTEN : (to + 1 + (int)random_below(WRITTEN - 1)) % WRITTEN;
    }
    struct graph *graph = open_graph();
    struct gpu_sequence *sequence = gpu_sequence_create(graph);
    add_sums(sequence, &sums, has_foreign, has_refusal);
    for (int round = 0; round < ROUNDS; round++) {
        gpu_sequence_open(sequence, MEMBERS / 3);
        char **args = (char **)gpu_sequence_arguments(sequence);
        for (int n = 0, m = MEMBERS / 3; n < MEMBERS; n++, m = (m + 1) % MEMBERS) {
            if (sums.from[m] >= WRITTEN && (m / 4 + round) % 2) sums.from[m] ^= 1;
            args[m] = sums.arrays[sums.from[m]];
            sums.want[sums.to[m]] += sums.want[sums.from[m]];
        }
        assert_true(gpu_sequence_extend(sequence, MEMBERS, true));
        assert_false(gpu_sequence_extend(sequence, 1, false));
        node_submit(graph);
    }
    gpu_sequence_destroy(sequence);
    close_graph(graph);
    for (int a = 0; a < ARRAYS; a++)
        expect_words(sums.arrays[a], (int32_t)sums.want[a]);
    assert_in_range(counters.graphs, 1 + has_refusal, (1 + has_refusal) * (1 + has_foreign));
    assert_true(counters.graph_hits >= (MEMBERS - 1) * (ROUNDS - 9));
}

static void a_sequence_is_one_graph_whatever_its_arguments(void **state) {
    if (!gpu->backend->command_graphs) skip();
    for (int kind = 0; kind < 4; kind++)
        check_sequence(kind % 2, kind / 2);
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
        cmocka_unit_test(lists_match_their_definition),
        cmocka_unit_test(a_view_is_filled_with_an_element_of_any_size),
        cmocka_unit_test(an_operator_is_compiled_and_folds),
        cmocka_unit_test(memory_is_aligned_and_its_lack_is_harmless),
        cmocka_unit_test(a_queue_waits_for_an_event_of_another),
        cmocka_unit_test(a_finished_queue_has_notified_and_is_idle),
        cmocka_unit_test(a_timer_measures_work),
        cmocka_unit_test(pinned_memory_is_copied),
        cmocka_unit_test(a_queue_writes_markers),
        cmocka_unit_test(mapped_memory_is_device_memory),
        cmocka_unit_test(shared_memory_is_device_memory),
        cmocka_unit_test(a_command_graph_runs_only_when_launched),
        cmocka_unit_test(the_scheduler_runs_a_loop),
        cmocka_unit_test(a_sequence_is_one_graph_whatever_its_arguments),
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
