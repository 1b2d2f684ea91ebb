/* When tasks run: after the launch has returned, in parallel, without a further API call, and in
 * order if they have effects. Tasks wait for each other, so a bug makes a test hang, and no test
 * depends on timing. */
#include "tests/programs/job.h"

#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <time.h>
#include <tsr_runtime.h>
#include <unistd.h>

static atomic_int counter;

static void await_count(int count) {
    while (counter < count)
        usleep(200);
}

static tsr_status count_one(tsr_call *call) {
    (void)call;
    counter++;
    return TSR_OK;
}

static tsr_status await_the_program(tsr_call *call) {
    await_count(1);
    return count_one(call);
}

/* A barrier for two calls: it returns only once a second call has started. */
static tsr_status meet(tsr_call *call) {
    (void)call;
    await_count(counter++ / 2 * 2 + 2);
    return TSR_OK;
}

static tsr_region *make_array(tsr_runtime *rt, int64_t length) {
    return tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(length));
}

static int launches_return_at_once(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x = make_array(rt, 4);
    tsr_partition *cells = tsr_partition_create(x, .blocks = TSR_SHAPE(4));
    tsr_task *task = tsr_task_create(rt, .cpu = await_the_program);
    int32_t values[4] = {0};
    for (int iteration = 0; iteration < 20; iteration++) {
        tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(x)));
        tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(cells)));
        tsr_region_fill(x, TSR_VALUE(values[0]));
        tsr_region_write(x, values, sizeof values);
    }
    tsr_region_destroy(x);
    REQUIRE(counter++ == 0);
    REQUIRE(tsr_finalize(rt) == TSR_OK && counter == 1 + 20 * 5);
    return 0;
}

static void meet_singly(tsr_runtime *rt, tsr_access first, tsr_access second) {
    tsr_task *task = tsr_task_create(rt, .name = "meet", .cpu = meet);
    tsr_launch(rt, .task = task, .access = TSR_ACCESS(first));
    tsr_launch(rt, .task = task, .access = TSR_ACCESS(second));
    REQUIRE(tsr_wait(rt) == TSR_OK);
}

static void meet_as_points(tsr_runtime *rt, tsr_access access) {
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "meet", .cpu = meet),
                     .access = TSR_ACCESS(access), .grid = TSR_SHAPE(2));
    REQUIRE(tsr_wait(rt) == TSR_OK);
}

static int independent_tasks_meet(void) {
    tsr_runtime *rt = tsr_init();
    REQUIRE(tsr_worker_count(rt) == 2);
    tsr_region *x = make_array(rt, 8);
    tsr_partition *own = tsr_partition_create(x, .blocks = TSR_SHAPE(2));
    tsr_partition *near = tsr_partition_create(x, .blocks = TSR_SHAPE(2), .halo = TSR_SHAPE(1));

    meet_singly(rt, TSR_READ_WRITE(x), TSR_READ_WRITE(make_array(rt, 8)));
    meet_singly(rt, TSR_READ(x), TSR_READ(x));
    meet_singly(rt, TSR_READ_WRITE(tsr_piece(own, TSR_POINT(0))),
                TSR_READ_WRITE(tsr_piece(own, TSR_POINT(1))));
    meet_as_points(rt, TSR_READ_WRITE(own));
    meet_as_points(rt, TSR_READ(near));
    meet_as_points(rt, TSR_REDUCE(own, TSR_SUM));
    meet_as_points(rt, TSR_REDUCE(near, TSR_MAX));
    meet_as_points(rt, TSR_REDUCE(x, TSR_SUM));
    REQUIRE(tsr_finalize(rt) == TSR_OK && counter == 16);
    return 0;
}

static void keep_to_one_core(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    REQUIRE(sched_setaffinity(0, sizeof one, &one) == 0);
}

/* A stencil, so that on several ranks the messages too must move by themselves. The later rounds
 * are of a task that the runtime knows to be short. */
static int work_ends_unattended(void) {
    enum { POINTS = 12, STEPS = 10 };
    tsr_runtime *rt = tsr_init();
    tsr_region *arrays[2] = {make_array(rt, POINTS), make_array(rt, POINTS)};
    tsr_task *task = tsr_task_create(rt, .cpu = count_one);
    for (int step = 1; step <= 5 * STEPS; step++) {
        tsr_partition *in =
            tsr_partition_create(arrays[step % 2], .blocks = {1, {POINTS}}, .halo = {1, {1}});
        tsr_partition *out = tsr_partition_create(arrays[1 - step % 2], .blocks = {1, {POINTS}});
        tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ(in), TSR_READ_WRITE(out)));
        if (step % STEPS == 0) await_count(step * POINTS / tsr_rank_count(rt));
    }

    int before = counter;
    tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ(arrays[0])), .ranks = TSR_RANKS(0));
    if (tsr_rank(rt) == 0) await_count(before + 1);
    return tsr_finalize(rt) != TSR_OK;
}

static int work_ends_on_one_core(void) {
    keep_to_one_core();
    return work_ends_unattended();
}

/* Its argument is how many calls this rank must have made before this launch. */
static tsr_status take_turn(tsr_call *call) {
    int turn = *(const int *)tsr_call_args(call) + (int)(tsr_call_point_index(call) % 2);
    if (turn % 16 == 0) usleep(2000); /* lets a later call overtake, if it can */
    if (counter++ != turn) return tsr_call_fail(call, "turn %d came out of order", turn);
    return TSR_OK;
}

static int effects_keep_their_order(void) {
    tsr_runtime *rt = tsr_init();
    tsr_task *tasks[2] = {tsr_task_create(rt, .name = "even", .cpu = take_turn, .effects = true),
                          tsr_task_create(rt, .name = "odd", .cpu = take_turn, .effects = true)};
    for (int turn = 0; turn < 200; turn += 2)
        tsr_index_launch(rt, .task = tasks[turn / 2 % 2], .args = TSR_VALUE(turn),
                         .grid = TSR_SHAPE(2 * tsr_rank_count(rt)));
    REQUIRE(tsr_finalize(rt) == TSR_OK && counter == 200);
    return 0;
}

/* Two calls at once fill their scratch memory, which must stay their own. */
static tsr_status meet_with_scratch(tsr_call *call) {
    enum { SIZE = 1000 };
    char mark = (char)(1 + tsr_call_point_index(call));
    char *blocks[2] = {tsr_call_scratch(call, SIZE), tsr_call_scratch(call, SIZE)};
    for (int b = 0; b < 2; b++) {
        REQUIRE(blocks[b] && (uintptr_t)blocks[b] % 256 == 0);
        memset(blocks[b], mark + 2 * b, SIZE);
    }
    meet(call);
    for (int i = 0; i < SIZE; i++)
        REQUIRE(blocks[0][i] == mark && blocks[1][i] == mark + 2);
    return TSR_OK;
}

static int scratch_is_private(void) {
    tsr_runtime *rt = tsr_init();
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = meet_with_scratch),
                     .grid = TSR_SHAPE(2));
    REQUIRE(tsr_finalize(rt) == TSR_OK && counter == 2);
    return 0;
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* Sleeps so that the runtime never batches it with another point. */
static tsr_status meet_slowly(tsr_call *call) {
    usleep(60);
    return meet(call);
}

/* Each pair is pushed at about the time when the idle workers give up spinning. */
static int tasks_meet_often(void) {
    tsr_runtime *rt = tsr_init();
    tsr_task *task = tsr_task_create(rt, .cpu = meet_slowly, .name = "meet");
    for (int iteration = 0; iteration < 3000; iteration++) {
        for (int64_t until = now_ns() + iteration * 37 % 60000; now_ns() < until;) {
        }
        tsr_index_launch(rt, .task = task, .grid = TSR_SHAPE(2));
        tsr_wait(rt);
    }
    return tsr_finalize(rt) != TSR_OK;
}

/* Rank 0 only sends, and must not end its loop before rank 1 has begun. They share a clock. */
static int sender_is_held_back(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(1));
    tsr_task *task = tsr_task_create(rt, .cpu = count_one);
    if (tsr_rank(rt) == 1) usleep(500000);
    int64_t begun = now_ns();
    for (int iteration = 0; iteration < 5000; iteration++) {
        tsr_region_write(x, &begun, sizeof begun, .ranks = TSR_RANKS(0));
        tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ(x)), .ranks = TSR_RANKS(1));
    }
    int64_t ended = now_ns();
    tsr_region_write(x, &begun, sizeof begun, .ranks = TSR_RANKS(1));
    tsr_region_read(x, &begun, sizeof begun);
    REQUIRE(tsr_finalize(rt) == TSR_OK && begun < ended);
    return 0;
}

static int a_blocked_effect_holds_no_worker(void) {
    tsr_runtime *rt = tsr_init();
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = await_the_program, .effects = true));
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = count_one));
    REQUIRE(tsr_finalize(rt) == TSR_OK && counter == 2);
    return 0;
}

static tsr_status add_all(tsr_call *call) {
    tsr_view all = tsr_call_view(call, 0), own = tsr_call_view(call, 1);
    int32_t sum = (int32_t)own.lo[0];
    for (int64_t i = all.lo[0]; i < all.hi[0]; i++)
        sum = (sum + TSR_AT(int32_t, all, i)) % 1009;
    TSR_AT(int32_t, own, own.lo[0]) = sum;
    return TSR_OK;
}

/* Enough points and iterations for reads to be shared, and for cells to be joined and split. */
static int many_points_read_many_pieces(void) {
    enum { POINTS = 600, ITERATIONS = 300 };
    tsr_runtime *rt = tsr_init();
    tsr_region *x[2] = {make_array(rt, POINTS), make_array(rt, POINTS)};
    tsr_partition *cells[2];
    for (int k = 0; k < 2; k++)
        cells[k] = tsr_partition_create(x[k], .blocks = TSR_SHAPE(POINTS));
    int32_t want[POINTS] = {0}, got[POINTS];
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        tsr_index_launch(
            rt, .task = tsr_task_create(rt, .cpu = add_all),
            .access = TSR_ACCESS(TSR_READ(x[iteration % 2]), TSR_WRITE(cells[1 - iteration % 2])));
        int32_t sum = 0;
        for (int i = 0; i < POINTS; i++)
            sum += want[i];
        for (int i = 0; i < POINTS; i++)
            want[i] = (sum + i) % 1009;
    }
    tsr_region_read(x[ITERATIONS % 2], got, sizeof got);
    REQUIRE(tsr_finalize(rt) == TSR_OK && !memcmp(got, want, sizeof got));
    return 0;
}

static const struct scenario scenarios[] = {
    {"blocked-effect", a_blocked_effect_holds_no_worker},
    {"all-read-all", many_points_read_many_pieces},
    {"at-once", launches_return_at_once},
    {"meet", independent_tasks_meet},
    {"unattended", work_ends_unattended},
    {"one-core", work_ends_on_one_core},
    {"effects", effects_keep_their_order},
    {"scratch", scratch_is_private},
    {"meet-often", tasks_meet_often},
    {"held-back", sender_is_held_back},
    {0},
};

static void expect_success(int ranks, const char *scenario, const char *setting) {
    struct job_result job =
        JOB(.ranks = ranks, .scenario = scenario, .env = ARGS(setting), .deadline_s = 20);
    assert_status(&job.run, 0);
    job_result_free(&job);
}

static void test_launches_return_at_once(void **state) {
    (void)state;
    expect_success(0, "at-once", "TSR_WORKERS=1");
    expect_success(0, "at-once", "TSR_WORKERS=2");
}

static void test_independent_tasks_run_in_parallel(void **state) {
    (void)state;
    expect_success(0, "meet", "TSR_WORKERS=2");
    expect_success(0, "scratch", "TSR_WORKERS=2");
}

static void test_work_ends_with_no_further_call(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 3; ranks += 3) {
        expect_success(ranks, "unattended", NULL);
        expect_success(ranks, "one-core", NULL);
    }
}

static void test_effects_keep_their_order(void **state) {
    (void)state;
    expect_success(0, "effects", "TSR_WORKERS=4");
    expect_success(2, "effects", "TSR_WORKERS=2");
}

static void test_no_wake_up_is_lost(void **state) {
    (void)state;
    expect_success(0, "meet-often", "TSR_WORKERS=2");
}

static void test_a_sender_cannot_run_far_ahead(void **state) {
    (void)state;
    expect_success(2, "held-back", "TSR_WINDOW=64");
}

static void test_a_blocked_effect_holds_no_worker(void **state) {
    (void)state;
    expect_success(0, "blocked-effect", "TSR_WORKERS=1");
}

static void test_shared_reads_keep_their_order(void **state) {
    (void)state;
    expect_success(0, "all-read-all", "TSR_WORKERS=3");
    expect_success(2, "all-read-all", "TSR_WORKERS=2");
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_launches_return_at_once),
        cmocka_unit_test(test_independent_tasks_run_in_parallel),
        cmocka_unit_test(test_work_ends_with_no_further_call),
        cmocka_unit_test(test_effects_keep_their_order),
        cmocka_unit_test(test_a_blocked_effect_holds_no_worker),
        cmocka_unit_test(test_shared_reads_keep_their_order),
        cmocka_unit_test(test_no_wake_up_is_lost),
        cmocka_unit_test(test_a_sender_cannot_run_far_ahead),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
