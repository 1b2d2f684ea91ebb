/* Which ready task runs next, and on which worker. Tasks wait for each other, so no test depends on
 * timing. */
#include "tests/programs/job.h"

#include <stdatomic.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { TASKS = 200, POINTS = 192 };

static atomic_int opened, started, joined;
static int order[TASKS];

static tsr_status gate(tsr_call *call) {
    (void)call;
    while (!opened)
        usleep(100);
    return TSR_OK;
}

/* Sleeps so that it never counts as short. With one worker, all calls then run on the same
 * thread. */
static tsr_status note_turn(tsr_call *call) {
    order[started++] = *(const int *)tsr_call_args(call);
    usleep(100);
    return TSR_OK;
}

static int priority_of(int task) {
    return task * 7 % 11 - 5;
}

static int highest_first(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(1));
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = gate), .access = TSR_ACCESS(TSR_WRITE(x)));
    for (int t = 0; t < TASKS; t++)
        tsr_launch(rt, .task = tsr_task_create(rt, .cpu = note_turn), .args = TSR_VALUE(t),
                   .access = TSR_ACCESS(TSR_READ(x)), .priority = priority_of(t));
    opened = true;
    REQUIRE(tsr_finalize(rt) == TSR_OK && started == TASKS);
    for (int t = 1; t < TASKS; t++) {
        int before = priority_of(order[t - 1]), now = priority_of(order[t]);
        REQUIRE(before > now || (before == now && order[t - 1] < order[t]));
    }
    return 0;
}

/* Each task of one chain makes the next one ready, while the other chain's first task has been
 * ready from the start. */
static int two_chains(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(2));
    tsr_partition *cells = tsr_partition_create(x, .blocks = TSR_SHAPE(2));
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = gate), .access = TSR_ACCESS(TSR_WRITE(x)));
    for (int t = 0; t < TASKS; t++)
        tsr_launch(rt, .task = tsr_task_create(rt, .cpu = note_turn), .args = TSR_VALUE(t),
                   .access = TSR_ACCESS(TSR_READ_WRITE(tsr_piece(cells, TSR_POINT(t % 2)))));
    opened = true;
    REQUIRE(tsr_finalize(rt) == TSR_OK && started == TASKS);
    for (int t = 0; t < TASKS; t++)
        REQUIRE(t - order[t] <= 32);
    return 0;
}

static _Thread_local bool has_joined;

/* Its argument is how many naps of 100 us each of the first third of the points may take, until a
 * second thread has run one of them. With 0 it does nothing. */
static tsr_status turn_long(tsr_call *call) {
    int most_naps = *(const int *)tsr_call_args(call);
    if (!most_naps) return TSR_OK;
    started++;
    if (tsr_call_point_index(call) >= POINTS / 3) return TSR_OK;
    joined += !has_joined;
    has_joined = true;
    for (int naps = 0; naps < most_naps && joined < 2; naps++)
        usleep(100);
    return TSR_OK;
}

/* 1000 short launches are followed by some long ones. */
static int is_shared(int launches_a_wait, int long_launches, int naps) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(POINTS));
    tsr_partition *cells = tsr_partition_create(x, .blocks = TSR_SHAPE(POINTS));
    tsr_task *task = tsr_task_create(rt, .cpu = turn_long);
    for (int iteration = 0; iteration < 1000 + long_launches; iteration++) {
        int most_naps = iteration < 1000 ? 0 : naps;
        tsr_index_launch(rt, .task = task, .args = TSR_VALUE(most_naps),
                         .access = TSR_ACCESS(TSR_READ_WRITE(cells)));
        if (iteration % launches_a_wait == 0) tsr_wait(rt);
    }
    REQUIRE(tsr_finalize(rt) == TSR_OK && started == long_launches * POINTS && joined > 1);
    return 0;
}

/* A loop that waits this often is only replayed, and its first long launch is shared. */
static int a_batch_is_shared(void) {
    return is_shared(2, 1, 1000);
}

/* In a compiled loop the workers have fixed points, until a timing shows that those are long. */
static int a_compiled_batch_is_shared_soon(void) {
    return is_shared(10000, 150, 1);
}

static tsr_status nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static int fields_share_a_message(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x =
        tsr_region_create(rt, .shape = TSR_SHAPE(8),
                          .fields = TSR_FIELDS(TSR_FIELD("a", TSR_I8), TSR_FIELD("b", TSR_F64),
                                               TSR_FIELD("c", TSR_I32)));
    tsr_task *task = tsr_task_create(rt, .cpu = nothing);
    tsr_index_launch(
        rt, .task = task,
        .access = TSR_ACCESS(TSR_READ_WRITE(tsr_partition_create(x, .blocks = TSR_SHAPE(2)))));
    tsr_index_launch(rt, .task = task,
                     .access = TSR_ACCESS(TSR_READ(
                         tsr_partition_create(x, .blocks = TSR_SHAPE(2), .halo = TSR_SHAPE(1)))));
    return tsr_finalize(rt) != TSR_OK;
}

static const struct scenario scenarios[] = {
    {"priorities", highest_first},      {"chains", two_chains},
    {"batch", a_batch_is_shared},       {"compiled", a_compiled_batch_is_shared_soon},
    {"fields", fields_share_a_message}, {NULL, NULL}};

static void expect_success(const char *scenario, const char *const *env) {
    struct job_result job = JOB(0, .scenario = scenario, .env = env);
    assert_status(&job.run, 0);
    job_result_free(&job);
}

static void test_priority_and_then_age_decide(void **state) {
    (void)state;
    expect_success("priorities", ARGS("TSR_WORKERS=1"));
}

static void test_a_chain_does_not_starve_older_tasks(void **state) {
    (void)state;
    expect_success("chains", ARGS("TSR_WORKERS=1"));
}

static void test_points_that_turn_long_leave_their_batch(void **state) {
    (void)state;
    expect_success("batch", ARGS("TSR_WORKERS=2"));
    expect_success("batch", ARGS("TSR_WORKERS=3"));
    expect_success("compiled", ARGS("TSR_WORKERS=2"));
}

static void test_workers_steal_across_numa_nodes(void **state) {
    (void)state;
    expect_success("batch", ARGS("TSR_WORKERS=3", "HWLOC_SYNTHETIC=pack:3 numa:1 pu:2"));
    expect_success("batch", ARGS("TSR_WORKERS=144", "HWLOC_SYNTHETIC=pack:2 numa:1 pu:72"));
}

static void test_a_launch_sends_a_peer_one_message(void **state) {
    (void)state;
    struct job_result job = JOB(2, .scenario = "fields");
    assert_status(&job.run, 0);
    assert_int_equal(stats_count(job.stats, "messages"), 2);
    assert_int_equal(stats_count(job.stats, "bytes_sent"), 2 * (1 + 8 + 4));
    job_result_free(&job);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_priority_and_then_age_decide),
        cmocka_unit_test(test_a_chain_does_not_starve_older_tasks),
        cmocka_unit_test(test_points_that_turn_long_leave_their_batch),
        cmocka_unit_test(test_workers_steal_across_numa_nodes),
        cmocka_unit_test(test_a_launch_sends_a_peer_one_message),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
