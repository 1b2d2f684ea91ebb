/* Loops of GPU tasks whose data must not pass through the host: sparse pieces, reductions with an
 * operator of the program's, and sums that the program reads. It runs on any number of ranks. The
 * tasks use the queue's own folds, so they run on a real GPU and on the stand-in alike. */
#include "device/cuda/private.h"
#include "runtime/call/call.h"
#include "runtime/context/context.h"
#include "tests/gpu/support.h"

enum { ROWS = 40, WIDTH = 30, COUNT = ROWS * WIDTH, PIECES = 6, WARM_UP = 3, ITERATIONS = 7 };

static tsr_runtime *rt;
static atomic_int host_copies;

static tsr_status count_upload(struct queue *on, const struct move *move, struct error *failure) {
    host_copies++;
    return cuda_upload(on, move, failure);
}

static tsr_status count_download(struct queue *on, const struct move *move, struct error *failure) {
    host_copies++;
    return cuda_download(on, move, failure);
}

static void end_warm_up(int iteration) {
    if (iteration != WARM_UP) return;
    assert_int_equal(tsr_wait(rt), TSR_OK);
    host_copies = 0;
}

/* Without NCCL or IPC, what goes between ranks has to pass through the host. */
static void expect_no_host_copies(void) {
    assert_int_equal(tsr_wait(rt), TSR_OK);
    if (rt->settings.nccl != NCCL_OFF) assert_int_equal(host_copies, 0);
}

/* Folds access 0 into access 1, which has as many elements, with the operator in its arguments. */
static tsr_status fold_task(tsr_call *call) {
    tsr_view from = tsr_call_view(call, 0), to = tsr_call_view(call, 1);
    if (to.data) mover_fold(call_mover(call), &to, &from, *(const tsr_op *)tsr_call_args(call));
    return TSR_OK;
}

static void launch_fold(tsr_op op, tsr_access from, tsr_access to) {
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "fold", .cuda = fold_task),
                     .args = TSR_VALUE(op), .access = TSR_ACCESS(from, to));
}

static void xor_words(void *to, const void *from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        ((uint64_t *)to)[i] ^= ((const uint64_t *)from)[i];
}

static tsr_op xor_operator(void) {
    if (rt->gpu->backend->compiler->load(rt->gpu->info.driver_version, &error)) skip();
    return tsr_op_create(rt, .name = "xor", .identity = TSR_VALUE((uint64_t){0}), .fold = xor_words,
                         .source = "__device__ void fold(void *to, const void *from, int64_t n) {\n"
                                   "    for (int64_t i = 0; i < n; i++)\n"
                                   "        ((int64_t *)to)[i] ^= ((const int64_t *)from)[i];\n"
                                   "}\n");
}

static uint64_t folded(tsr_op op, uint64_t a, uint64_t b) {
    return op == TSR_SUM ? a + b : a ^ b;
}

struct array {
    tsr_region *region;
    tsr_partition *blocks;
    uint64_t model[COUNT];
};

static void array_start(struct array *array, tsr_coords shape, tsr_coords blocks) {
    array->region = tsr_region_create(rt, .dtype = TSR_U64, .shape = shape);
    array->blocks = tsr_partition_create(array->region, .blocks = blocks);
    for (int i = 0; i < COUNT; i++)
        array->model[i] = random_bits();
    tsr_region_write(array->region, array->model, sizeof array->model);
}

static void array_finish(struct array *array) {
    static uint64_t got[COUNT];
    assert_int_equal(tsr_region_read(array->region, got, sizeof got), TSR_OK);
    assert_memory_equal(got, array->model, sizeof got);
    tsr_region_destroy(array->region);
}

/* ---- Sparse pieces ---- */

enum { CHOSEN = 150 };

struct choice_of_elements {
    tsr_partition *pieces;
    int64_t indices[PIECES][CHOSEN]; /* ascending in each piece */
};

/* Piece p takes one element from each stretch of the region. Pieces overlap unless `disjoint`. */
static void choose_elements(struct choice_of_elements *choice, tsr_region *region, bool disjoint) {
    enum { STRETCH = COUNT / CHOSEN };
    for (int i = 0; i < CHOSEN; i++) {
        int64_t turn = random_below(STRETCH);
        for (int p = 0; p < PIECES; p++)
            choice->indices[p][i] =
                (int64_t)i * STRETCH + (disjoint ? (turn + p) % STRETCH : random_below(3));
    }
    tsr_region *list = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(PIECES * CHOSEN));
    tsr_region_write(list, choice->indices, sizeof choice->indices);
    choice->pieces =
        tsr_partition_image(region, tsr_partition_create(list, .blocks = TSR_SHAPE(PIECES)));
}

/* Each iteration gathers from x, reduces into y, reads and writes other elements of y, and then
 * changes all of x. */
static void run_sparse_loop(tsr_op op, tsr_coords shape, tsr_coords blocks) {
    static struct array x, y;
    static struct choice_of_elements read, reduced, written;
    array_start(&x, shape, blocks);
    array_start(&y, shape, blocks);
    choose_elements(&read, x.region, false);
    choose_elements(&reduced, y.region, false);
    choose_elements(&written, y.region, true);
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        end_warm_up(iteration);
        tsr_access ghosts = TSR_READ(read.pieces, .packed = true);
        launch_fold(op, ghosts, TSR_REDUCE(reduced.pieces, op, .packed = true));
        launch_fold(TSR_SUM, ghosts, TSR_READ_WRITE(written.pieces, .packed = true));
        launch_fold(TSR_SUM, TSR_READ(y.blocks), TSR_READ_WRITE(x.blocks));

        for (int n = 0; n < PIECES * CHOSEN; n++) {
            uint64_t *to = &y.model[reduced.indices[n / CHOSEN][n % CHOSEN]];
            *to = folded(op, *to, x.model[read.indices[n / CHOSEN][n % CHOSEN]]);
        }
        for (int n = 0; n < PIECES * CHOSEN; n++)
            y.model[written.indices[n / CHOSEN][n % CHOSEN]] +=
                x.model[read.indices[n / CHOSEN][n % CHOSEN]];
        for (int i = 0; i < COUNT; i++)
            x.model[i] += y.model[i];
    }
    expect_no_host_copies();
    array_finish(&x);
    array_finish(&y);
}

static void sparse_pieces_stay(void **state) {
    run_sparse_loop(TSR_SUM, TSR_SHAPE(COUNT), TSR_SHAPE(PIECES));
    run_sparse_loop(TSR_SUM, TSR_SHAPE(ROWS, WIDTH), TSR_SHAPE(2, 3));
}

static void sparse_pieces_stay_with_an_operator(void **state) {
    run_sparse_loop(xor_operator(), TSR_SHAPE(ROWS, WIDTH), TSR_SHAPE(3, 2));
}

/* ---- Dense reductions ---- */

/* The blocks of x are folded into one, which is then added to each. The program reads the total. */
static void run_dense_loop(tsr_op op, int pieces) {
    static struct array x;
    static uint64_t want[ITERATIONS][COUNT], got[ITERATIONS][COUNT];
    tsr_future *reads[ITERATIONS];
    int length = COUNT / pieces;
    size_t size = (size_t)length * sizeof(uint64_t);
    bool is_read = size <= 512; /* a larger read is a download */
    array_start(&x, TSR_SHAPE(COUNT), TSR_SHAPE(pieces));
    tsr_region *total = tsr_region_create(rt, .dtype = TSR_U64, .shape = TSR_SHAPE(length));
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        end_warm_up(iteration);
        tsr_region_fill(total, TSR_VALUE((uint64_t){iteration % 2}));
        launch_fold(op, TSR_READ(x.blocks), TSR_REDUCE(total, op));
        launch_fold(TSR_SUM, TSR_READ(total), TSR_READ_WRITE(x.blocks));
        if (is_read) reads[iteration] = tsr_region_read_async(total, got[iteration], size);

        uint64_t *sum = want[iteration];
        for (int i = 0; i < COUNT; i++)
            sum[i % length] =
                folded(op, i < length ? (uint64_t)iteration % 2 : sum[i % length], x.model[i]);
        for (int i = 0; i < COUNT; i++)
            x.model[i] += sum[i % length];
    }
    expect_no_host_copies();
    for (int iteration = 0; is_read && iteration < ITERATIONS; iteration++) {
        assert_int_equal(tsr_future_wait(reads[iteration]), TSR_OK);
        assert_memory_equal(got[iteration], want[iteration], size);
    }
    array_finish(&x);
    tsr_region_destroy(total);
}

static void a_small_sum_is_read_with_no_download(void **state) {
    run_dense_loop(TSR_SUM, 20);
}

static void reductions_stay_with_an_operator(void **state) {
    run_dense_loop(xor_operator(), 20);
    run_dense_loop(xor_operator(), 6);
    run_dense_loop(xor_operator(), 2);
}

static void say_nothing(void *user, tsr_status status, const char *message) {
}

static void a_mistake_in_an_operator_is_refused_with_its_line(void **state) {
    xor_operator();
    if (tsr_rank_count(rt) > 1) return; /* a refusal would end the job */
    assert_int_equal(tsr_op_create(rt, .name = "typo", .identity = TSR_VALUE((uint64_t){0}),
                                   .fold = xor_words, .source = "\n__device__ voyd fold();"),
                     0);
    assert_contains(tsr_error_message(rt), "the .source of operator \"typo\"");
    assert_contains(tsr_error_message(rt), "typo(2)");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sparse_pieces_stay),
        cmocka_unit_test(sparse_pieces_stay_with_an_operator),
        cmocka_unit_test(a_small_sum_is_read_with_no_download),
        cmocka_unit_test(reductions_stay_with_an_operator),
        cmocka_unit_test(a_mistake_in_an_operator_is_refused_with_its_line),
    };
    setenv("CMOCKA_TEST_ABORT", "1", true); /* or the other ranks would wait */
    if (!(rt = tsr_init(.on_error = say_nothing))) return EXIT_FAILURE;
    if (!tsr_has_gpu(rt))
        return tsr_finalize(rt) ? EXIT_FAILURE : status_without("there is no GPU");
    cuda_of(rt->gpu)->table.upload = count_upload;
    cuda_of(rt->gpu)->table.download = count_download;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    tsr_finalize(rt);
    return failed != 0;
}
