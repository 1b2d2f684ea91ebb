/* The values and handles that a program passes: their types, structs on several ranks, user
 * pointers, and handles that were destroyed long ago. */
#include "tests/programs/job.h"
#include "tests/support/setup.h"

#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>

static tsr_runtime *rt;

static int start(void **state) {
    settings_reset();
    return !(rt = tsr_init(.on_error = ignore_error));
}

static int finish(void **state) {
    return tsr_finalize(rt);
}

static tsr_region *vector(tsr_dtype dtype, int64_t length) {
    return tsr_region_create(rt, .name = "x", .dtype = dtype, .shape = TSR_SHAPE(length));
}

#define assert_refused(call, words)                                                                \
    do {                                                                                           \
        (void)(call);                                                                              \
        assert_contains(tsr_error_message(rt), words);                                             \
        assert_contains(tsr_error_message(rt), __FILE__);                                          \
        tsr_error_clear(rt);                                                                       \
    } while (0)

static void test_numbers_of_another_type_are_refused(void **state) {
    tsr_region *reals = vector(TSR_F64, 2);
    tsr_region *counts = vector(TSR_I32, 2);
    int64_t integers[2] = {1, 2};
    float narrow[4] = {1};
    assert_refused(tsr_region_fill(reals, TSR_VALUE(integers[0])), "is a 64-bit integer");
    assert_refused(tsr_region_fill(reals, TSR_VALUE((size_t){1})), "its elements are f64");
    assert_refused(tsr_region_fill(counts, TSR_VALUE(narrow[0])), "is float");
    assert_refused(tsr_region_write(reals, integers, sizeof integers), "cannot write");
    assert_refused(tsr_region_write(reals, (size_t[2]){0}, sizeof integers), "cannot write");
    assert_refused(tsr_region_read(reals, narrow, sizeof narrow), "cannot read");

    uint64_t bits[2];
    assert_int_equal(tsr_region_fill(reals, TSR_VALUE((int64_t){0})), TSR_OK);
    assert_int_equal(tsr_region_fill(counts, TSR_VALUE((unsigned){1})), TSR_OK);
    assert_int_equal(tsr_region_fill(vector(TSR_BF16, 1), TSR_VALUE((uint16_t){1})), TSR_OK);
    assert_int_equal(tsr_region_write(reals, (void *)integers, sizeof integers), TSR_OK);
    assert_int_equal(tsr_region_read(reals, bits, sizeof bits), TSR_OK);
    assert_memory_equal(bits, integers, sizeof bits);
}

static tsr_status idle(tsr_call *call) {
    return TSR_OK;
}

/* More than the runtime remembers, so that the memory of the first ones is in use again. */
static void replace_many_handles(void) {
    double value;
    for (int turn = 0; turn < 3000; turn++) {
        tsr_region *x = vector(TSR_F64, 1);
        tsr_partition_create(x, .blocks = TSR_SHAPE(1));
        tsr_release(tsr_acquire(rt, TSR_READ(x)));
        tsr_detach(tsr_attach(x, .buffers = TSR_BUFFERS({.data = &value})));
        tsr_future_wait(tsr_region_read_async(x, &value, sizeof value));
        if (turn < 1000) tsr_region_destroy(x);
    }
}

static void test_a_handle_stays_destroyed(void **state) {
    double value = 1;
    tsr_task *task = tsr_task_create(rt, .cpu = idle);
    tsr_region *old = vector(TSR_F64, 1);
    tsr_partition *parts = tsr_partition_create(old, .blocks = TSR_SHAPE(1));
    tsr_region *piece = tsr_piece(parts, TSR_POINT(0));
    tsr_future *future = tsr_region_read_async(old, &value, sizeof value);
    tsr_future_wait(future);
    tsr_lease *lease = tsr_acquire(rt, TSR_READ(old));
    tsr_release(lease);
    tsr_attachment *attachment = tsr_attach(old, .buffers = TSR_BUFFERS({.data = &value}));
    tsr_region_destroy(old);
    assert_refused(tsr_region_fill(old, TSR_VALUE(value)), "was destroyed at");

    replace_many_handles();
    tsr_region *fresh = vector(TSR_F64, 1);
    const char *words = "destroyed";
    assert_refused(tsr_region_fill(old, TSR_VALUE(value)), words);
    assert_refused(tsr_region_destroy(old), words);
    assert_refused(tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_WRITE(piece))), words);
    assert_refused(tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_WRITE(parts))),
                   words);
    assert_refused(tsr_partition_create(fresh, .like = parts), words);
    assert_refused(tsr_copy(fresh, old), words);
    assert_refused(tsr_save(parts, .path = "never.npy"), words);
    assert_refused(tsr_acquire(rt, TSR_READ(old)), words);
    assert_refused(tsr_future_wait(future), words);
    assert_refused(tsr_release(lease), words);
    assert_refused(tsr_detach(attachment), words);
    assert_int_equal(tsr_region_count(old), 0);
    assert_int_equal(tsr_partition_grid(parts).count, 0);
    assert_int_equal(tsr_lease_count(lease), 0);
}

struct cell {
    char kind;
    double value;
};

enum { CELLS = 6 };

static double common_value(tsr_region *cells) {
    struct cell seen[CELLS];
    REQUIRE(tsr_region_read(cells, seen, sizeof seen) == TSR_OK);
    for (int c = 1; c < CELLS; c++)
        REQUIRE(seen[c].value == seen[0].value);
    return seen[0].value;
}

static int run_structs(void) {
    rt = tsr_init();
    tsr_region *cells = tsr_region_create(rt, .shape = TSR_SHAPE(CELLS),
                                          .fields = TSR_FIELDS(TSR_STRUCT("cell", struct cell)));
    struct cell own[CELLS];
    for (int c = 0; c < CELLS; c++)
        own[c] = (struct cell){'x', 10 + tsr_rank(rt)};
    tsr_region_write(cells, own, sizeof own);
    REQUIRE(common_value(cells) == 10);
    own->value += 10;
    tsr_region_fill(cells, TSR_BYTES(own, sizeof *own));
    REQUIRE(common_value(cells) == 20);
    return tsr_finalize(rt) != TSR_OK;
}

static tsr_status count_call(tsr_call *call) {
    ++*(int *)tsr_call_user(call);
    return TSR_OK;
}

/* The two pointers are equal on rank 0 alone. */
static int run_user(void) {
    rt = tsr_init();
    int calls[3] = {0};
    int *second = &calls[tsr_rank(rt) ? 1 : 0];
    tsr_task *tasks[] = {
        tsr_task_create(rt, .name = "count", .cpu = count_call, .user = &calls[0], .effects = true),
        tsr_task_create(rt, .name = "count", .cpu = count_call, .user = second, .effects = true),
        tsr_task_create(rt, .name = "other", .user = &calls[0],
                        .variants = TSR_VARIANTS({.cpu = count_call, .user = &calls[2]}))};
    for (int t = 0; t < 3; t++)
        tsr_index_launch(rt, .task = tasks[t], .grid = TSR_SHAPE(2));
    REQUIRE(tsr_wait(rt) == TSR_OK);
    REQUIRE(!memcmp(calls, tsr_rank(rt) ? (int[]){1, 1, 1} : (int[]){2, 0, 1}, sizeof calls));
    return tsr_finalize(rt) != TSR_OK;
}

static void test_structs_end_up_the_same_on_every_rank(void **state) {
    struct job_result job = JOB(.ranks = 4, .scenario = "structs");
    assert_status(&job.run, 0);
    job_result_free(&job);
}

static void test_user_pointers_are_each_ranks_own(void **state) {
    struct job_result job = JOB(.ranks = 2, .scenario = "user");
    assert_status(&job.run, 0);
    assert_int_equal(stats_named(job.stats, "by_task", "count"), 4);
    job_result_free(&job);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {{"structs", run_structs}, {"user", run_user}, {0}};
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_numbers_of_another_type_are_refused, start, finish),
        cmocka_unit_test_setup_teardown(test_a_handle_stays_destroyed, start, finish),
        cmocka_unit_test(test_structs_end_up_the_same_on_every_rank),
        cmocka_unit_test(test_user_pointers_are_each_ranks_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
