/* Tasks that are destroyed, and handles that ranks dispose of at different times. */
#include "tests/programs/api/refusals.h"

#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MIB = 1 << 20 };

static int64_t heap_size(void) {
    struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
}

static tsr_region *new_vector(int64_t length) {
    return tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(length));
}

static int64_t first_of(tsr_region *region) {
    int64_t value = -1;
    tsr_region_read(tsr_subregion(region, TSR_POINT(0), TSR_POINT(1)), &value, sizeof value);
    return value;
}

/* ---- Destroying tasks ---- */

static atomic_bool is_open;
static int users_freed;

static tsr_status await_opening(tsr_call *call) {
    (void)call;
    while (!is_open)
        usleep(100);
    return TSR_OK;
}

static tsr_status add_user(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        TSR_AT(int64_t, x, i) += *(const int64_t *)tsr_call_user(call);
    return TSR_OK;
}

static void free_user(void *user) {
    *(volatile int64_t *)user = INT32_MIN;
    free(user);
    users_freed++;
}

static tsr_task *new_adder(const char *name, int64_t amount) {
    int64_t *user = malloc(sizeof *user);
    REQUIRE(user);
    *user = amount;
    return tsr_task_create(rt, .name = name, .cpu = add_user, .user = user,
                           .on_destroy = free_user);
}

static tsr_status launch_user(tsr_call *call) {
    return tsr_call_launch(call, .task = tsr_call_user(call), .inherit = true);
}

static int outlive_destruction(void) {
    rt = tsr_init();
    tsr_region *x = new_vector(12);
    tsr_partition *blocks = tsr_partition_create(x, .blocks = TSR_SHAPE(tsr_rank_count(rt)));
    tsr_list access = TSR_ACCESS(TSR_READ_WRITE(blocks));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = await_opening, .effects = true),
                     .access = access);
    tsr_task *adder = new_adder("adder", 7);
    tsr_index_launch(rt, .task = adder, .access = access);
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = launch_user, .user = adder),
                     .access = access);
    REQUIRE(tsr_task_destroy(adder) == TSR_OK && users_freed == 0);
    is_open = true;
    REQUIRE(tsr_wait(rt) == TSR_OK && users_freed == 1 && first_of(x) == 14);
    new_adder("kept", 0);
    REQUIRE(tsr_finalize(rt) == TSR_OK);
    return users_freed != 2;
}

static int launch_a_destroyed_child(void) {
    rt = tsr_init();
    tsr_task *adder = new_adder("adder", 7);
    tsr_task *parent = tsr_task_create(rt, .cpu = launch_user, .user = adder);
    tsr_task_destroy(adder);
    tsr_launch(rt, .task = parent, .access = TSR_ACCESS(TSR_READ_WRITE(new_vector(1))));
    return tsr_finalize(rt) != TSR_ERROR_TASK;
}

enum { TASKS = SANITIZED ? 2000 : 20000, LAUNCHES = 4 };

/* Each task is launched often enough to be recorded, and a later one gets its memory. */
static int churn_tasks(void) {
    rt = tsr_init();
    tsr_region *x = new_vector(12);
    tsr_partition *blocks = tsr_partition_create(x, .blocks = TSR_SHAPE(3));
    bool has_few_names = getenv("FEW_NAMES");
    int count = has_few_names ? 300 : TASKS;
    int64_t half_way = 0, sum = 0;
    for (int t = 0; t < count; t++) {
        char name[32];
        snprintf(name, sizeof name, "adder%d", has_few_names ? t % 2 : t);
        tsr_task *adder = new_adder(name, t);
        for (int l = 0; l < LAUNCHES; l++, sum += t)
            tsr_index_launch(rt, .task = adder, .access = TSR_ACCESS(TSR_READ_WRITE(blocks)));
        if (t % 3) tsr_task_destroy(adder);
        if (t % 3 == 0 && !tsr_allow_disposal(rt)) tsr_task_dispose(rt, adder);
        if (t == count / 2 && !tsr_wait(rt)) half_way = heap_size();
    }
    REQUIRE(tsr_wait(rt) == TSR_OK && users_freed == count && first_of(x) == sum);
    if (!SANITIZED && !has_few_names) REQUIRE(heap_size() < half_way + 2 * MIB);
    return tsr_finalize(rt);
}

static int misuse_tasks(void) {
    refusals_begin();
    tsr_task *task = tsr_task_create(rt, .name = "twice", .cpu = canary_fn);
    REQUIRE(tsr_task_create(rt, .name = "twice", .cpu = canary_fn) == task);
    REQUIRE(tsr_task_destroy(task) == TSR_OK && tsr_task_compile(task) == TSR_OK);
    tsr_task_compile(task, .variant = "ptx");
    REFUSED("twice", "no variant \"ptx\"");
    tsr_task_compile(task, .parameters = TSR_DEFINES({"TILE", 8}));
    REFUSED("twice", ".parameters");
    tsr_task_compile(task, .defines = TSR_DEFINES({"no name", 8}));
    REFUSED("twice", "item 0 of .defines");
    REQUIRE(tsr_task_destroy(task) == TSR_OK);
    tsr_launch(rt, .task = task);
    REFUSED(".task", "destroyed at");
    tsr_task_destroy(task);
    REFUSED("task", "destroyed at");
    for (int t = 0; t < 5000; t++)
        tsr_task_destroy(new_adder("other", 0));
    tsr_index_launch(rt, .task = task, .grid = TSR_SHAPE(2));
    REFUSED(".task", "destroyed");
    return refusals_end();
}

/* ---- Disposal ---- */

static tsr_status dispose_of_user(tsr_call *call) {
    tsr_region_dispose(rt, tsr_call_user(call));
    return TSR_OK;
}

static void *dispose_on_thread(void *region) {
    tsr_region_dispose(rt, region);
    return NULL;
}

static void count_detach(void *count) {
    ++*(int *)count;
}

static bool lives(const tsr_region *region) {
    return tsr_region_count(region) > 0;
}

static int dispose_in_turn(void) {
    rt = tsr_init();
    REQUIRE(tsr_allow_disposal(rt) == TSR_OK);
    int rank = tsr_rank(rt), last = tsr_rank_count(rt) - 1, detached = 0;
    int64_t buffer[4] = {0};
    tsr_region *x = new_vector(4), *y = new_vector(4), *z = new_vector(4);
    tsr_partition *blocks = tsr_partition_create(y, .blocks = TSR_SHAPE(2));
    tsr_region *part = tsr_subregion(y, TSR_POINT(0), TSR_POINT(2));
    REQUIRE(tsr_subregion(y, TSR_POINT(0), TSR_POINT(2)) == part);
    tsr_attach(x, .ranks = TSR_RANKS(0), .on_detach = count_detach, .user = &detached,
               .buffers = rank ? (tsr_list){0} : TSR_BUFFERS({.data = buffer}));
    tsr_launch(rt, .task = new_adder("adder", 5), .access = TSR_ACCESS(TSR_READ_WRITE(x)));

    for (int turn = 0; turn <= last; turn++) {
        REQUIRE(lives(x) && tsr_partition_grid(blocks).count && !detached);
        pthread_t thread;
        if (rank == turn)
            REQUIRE(!pthread_create(&thread, NULL, dispose_on_thread, x) &&
                    !pthread_join(thread, NULL));
        if (rank == last - turn) tsr_partition_dispose(rt, blocks);
        if (rank == turn) tsr_region_dispose(rt, part);
        tsr_wait(rt);
    }
    REQUIRE(!lives(x) && !tsr_partition_grid(blocks).count && detached == 1);
    REQUIRE(rank || buffer[3] == 5);
    REQUIRE(lives(part));
    tsr_region_dispose(rt, part);
    tsr_region_dispose(rt, x); /* which is ignored */
    REQUIRE(tsr_wait(rt) == TSR_OK && !lives(part));

    /* A region outlives its lease. */
    tsr_lease *lease = tsr_acquire(rt, TSR_READ(y));
    tsr_region_dispose(rt, y);
    REQUIRE(tsr_wait(rt) == TSR_OK && tsr_region_is_acquired(y));
    tsr_lease_dispose(rt, lease);
    REQUIRE(tsr_wait(rt) == TSR_OK && !lives(y));

    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = dispose_of_user, .user = z),
               .replicated = true);
    tsr_wait(rt);
    REQUIRE(tsr_wait(rt) == TSR_OK && !lives(z));

    tsr_region *alone = new_vector(1);
    tsr_region_dispose(rt, alone);
    REQUIRE(new_vector(1) && lives(alone) == (last > 0));
    return tsr_finalize(rt);
}

static int dispose_unannounced(void) {
    rt = tsr_init();
    tsr_region_dispose(rt, new_vector(1));
    tsr_wait(rt);
    return tsr_finalize(rt) != TSR_ERROR_ARGUMENT;
}

static tsr_status increment(tsr_call *call) {
    tsr_view to = tsr_call_view(call, 0), from = tsr_call_view(call, 1);
    for (int64_t i = to.lo[0]; i < to.hi[0]; i++)
        TSR_AT(int64_t, to, i) = TSR_AT(int64_t, from, i) + 1;
    return TSR_OK;
}

enum { STEPS = 400, TEMPORARY_BYTES = MIB, LONGEST_LAG = 3 };

/* Each rank lags by its own number of steps, and rank 0 keeps small regions for ever. */
static int loop_on_temporaries(void) {
    rt = tsr_init();
    tsr_allow_disposal(rt);
    tsr_task *task = tsr_task_create(rt, .cpu = increment);
    int lag = 1 + tsr_rank(rt) % LONGEST_LAG;
    static tsr_region *regions[STEPS + 1];
    tsr_partition *from = NULL;
    for (int step = 0; step <= STEPS; step++) {
        regions[step] = new_vector(TEMPORARY_BYTES / sizeof(int64_t));
        tsr_partition *to =
            tsr_partition_create(regions[step], .blocks = TSR_SHAPE(tsr_rank_count(rt)));
        if (from)
            tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_WRITE(to), TSR_READ(from)));
        from = to;
        if (step >= lag) tsr_region_dispose(rt, regions[step - lag]);
        tsr_region *logged = new_vector(1);
        if (tsr_rank(rt)) tsr_region_dispose(rt, logged);
        REQUIRE(lives(logged));
    }
    REQUIRE(first_of(regions[STEPS]) == STEPS);
    return tsr_finalize(rt);
}

static const struct scenario scenarios[] = {
    SCENARIO(outlive_destruction), SCENARIO(launch_a_destroyed_child),
    SCENARIO(churn_tasks),         SCENARIO(misuse_tasks),
    SCENARIO(dispose_in_turn),     SCENARIO(dispose_unannounced),
    SCENARIO(loop_on_temporaries), {NULL, NULL}};

static void assert_runs(const char *scenario, int ranks, const char *setting, const char *message) {
    struct job_result job = JOB(.ranks = ranks, .scenario = scenario, .env = ARGS(setting));
    assert_status(&job.run, 0);
    if (message) assert_non_null(strstr(job.run.err, message));
    job_result_free(&job);
}

static void test_launched_work_outlives_its_task(void **state) {
    (void)state;
    assert_runs("outlive_destruction", 0, NULL, NULL);
    assert_runs("outlive_destruction", 3, NULL, NULL);
}

static void test_destroyed_tasks_are_refused(void **state) {
    (void)state;
    assert_each_is_reported_once("misuse_tasks", 5);
    assert_runs("launch_a_destroyed_child", 0, NULL, "a task that has been destroyed");
}

static void test_destroyed_tasks_take_no_memory(void **state) {
    (void)state;
    assert_runs("churn_tasks", 0, "TSR_STATS", NULL);
    assert_runs("churn_tasks", 2, "TSR_STATS", NULL);
}

static void test_destroyed_tasks_are_counted(void **state) {
    (void)state;
    struct job_result job = JOB(.ranks = 2, .scenario = "churn_tasks", .env = ARGS("FEW_NAMES=1"));
    assert_status(&job.run, 0);
    assert_int_equal(stats_named(job.stats, "by_task", "adder0"), 150 * LAUNCHES * 3);
    assert_int_equal(stats_named(job.stats, "by_task", "adder1"), 150 * LAUNCHES * 3);
    job_result_free(&job);
}

/* Seven ranks make a tree of three levels. */
static void test_a_handle_lasts_until_the_last_rank_disposes_of_it(void **state) {
    (void)state;
    assert_runs("dispose_in_turn", 0, NULL, NULL);
    assert_runs("dispose_in_turn", 7, NULL, NULL);
    assert_runs("dispose_unannounced", 0, NULL, "without tsr_allow_disposal");
}

static void test_disposed_temporaries_hold_flat_memory_and_replay(void **state) {
    (void)state;
    for (int ranks = 1; ranks <= 3; ranks += 2) {
        struct job_result job = JOB(.ranks = ranks, .scenario = "loop_on_temporaries");
        assert_status(&job.run, 0);
        assert_in_range(stats_count(job.stats, "peak_memory"), 0, (ranks > 1 ? 48 : 12) * MIB);
        assert_in_range(stats_count(job.stats, "replays"), ranks * STEPS / 4, ranks * STEPS);
        job_result_free(&job);
    }
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_launched_work_outlives_its_task),
        cmocka_unit_test(test_destroyed_tasks_are_refused),
        cmocka_unit_test(test_destroyed_tasks_take_no_memory),
        cmocka_unit_test(test_destroyed_tasks_are_counted),
        cmocka_unit_test(test_a_handle_lasts_until_the_last_rank_disposes_of_it),
        cmocka_unit_test(test_disposed_temporaries_hold_flat_memory_and_replay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
