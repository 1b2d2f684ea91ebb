/* Replicated launches, and reads on one rank alone. */
#include "tests/programs/job.h"

#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>

enum { RANKS = 3, REPLICAS = 6, LENGTH = 48, STEPS = 20 };

static tsr_runtime *rt;

#define EACH(i, view) for (int64_t i = (view).lo[0]; i < (view).hi[0]; i++)

static tsr_status add_gradient(tsr_call *call) {
    tsr_view weights = tsr_call_view(call, 0);
    tsr_view gradient = tsr_call_view(call, 1);
    EACH(i, weights)
    TSR_AT(int64_t, gradient, i) += (TSR_AT(int64_t, weights, i) + i) % 7;
    return TSR_OK;
}

static tsr_status update(tsr_call *call) {
    tsr_view weights = tsr_call_view(call, 0);
    tsr_view gradient = tsr_call_view(call, 1);
    EACH(i, weights)
    TSR_AT(int64_t, weights, i) += TSR_AT(int64_t, gradient, i) + tsr_call_point_index(call);
    return TSR_OK;
}

static bool serves_all(tsr_call *call) {
    (void)call;
    return true;
}

static tsr_region *vector(const char *name, int64_t length) {
    return tsr_region_create(rt, .name = name, .dtype = TSR_I64, .shape = TSR_SHAPE(length));
}

/* With `is_local`, only the last rank reads the result. */
static int train_with(tsr_variant variant, bool is_local) {
    rt = tsr_init();
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", REPLICAS}));
    tsr_region *w = vector("w", LENGTH);
    tsr_region *g = vector("g", LENGTH);
    tsr_partition *weights = tsr_shard(w, mesh, "*");
    tsr_partition *gradient = tsr_shard(g, mesh, "*");
    tsr_task *backward = tsr_task_create(rt, .name = "backward", .cpu = add_gradient);
    tsr_task *step = tsr_task_create(rt, .name = "update", .variants = TSR_ARRAY(&variant, 1));
    int64_t want[LENGTH] = {0};
    for (int s = 0; s < STEPS; s++) {
        tsr_region_fill(g, TSR_VALUE((int64_t){0}));
        tsr_index_launch(rt, .task = backward, .axes = "dp",
                         .access = TSR_ACCESS(TSR_READ(weights), TSR_REDUCE(gradient, TSR_SUM)));
        tsr_index_launch(rt, .task = step, .replicated = true,
                         .access = TSR_ACCESS(TSR_READ_WRITE(weights), TSR_READ(gradient)));
        for (int i = 0; i < LENGTH; i++)
            want[i] += REPLICAS * ((want[i] + i) % 7);
    }
    int64_t got[LENGTH];
    REQUIRE(tsr_region_is_replicated(w) == is_local);
    if (!is_local || tsr_rank(rt) == tsr_rank_count(rt) - 1) {
        REQUIRE(!(is_local ? tsr_region_read_local(w, got, sizeof got)
                           : tsr_region_read(w, got, sizeof got)));
        REQUIRE(!memcmp(got, want, sizeof got));
    }
    return tsr_finalize(rt) != TSR_OK;
}

static int train(void) {
    return train_with((tsr_variant){.name = "cpu", .cpu = update}, true);
}

static int train_with_serves(void) {
    return train_with((tsr_variant){.name = "cpu", .cpu = update, .serves = serves_all}, false);
}

static tsr_status write_rank(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    EACH(i, x)
    TSR_AT(int64_t, x, i) = i == 5 && tsr_call_rank(call) == 2;
    return TSR_OK;
}

static int differ(void) {
    rt = tsr_init();
    tsr_launch(rt, .task = tsr_task_create(rt, .name = "careless", .cpu = write_rank),
               .access = TSR_ACCESS(TSR_WRITE(vector("x", LENGTH))), .replicated = true);
    return tsr_finalize(rt) != TSR_OK;
}

static int conflict(void) {
    rt = tsr_init();
    tsr_partition *blocks = tsr_partition_create(vector("g", LENGTH), .blocks = TSR_SHAPE(2));
    REQUIRE(tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = update), .replicated = true,
                             .access = TSR_ACCESS(TSR_READ_WRITE(vector("w", LENGTH)),
                                                  TSR_READ(blocks))) == TSR_ERROR_CONFLICT);
    REQUIRE(strstr(tsr_error_message(rt), "they are not replicas"));
    tsr_error_clear(rt);
    return tsr_finalize(rt) != TSR_OK;
}

/* Each half is listed once for each rank. */
static int repeated_boxes(void) {
    rt = tsr_init();
    tsr_box boxes[2 * RANKS];
    for (int64_t b = 0; b < 2 * RANKS; b++)
        boxes[b] = (tsr_box){TSR_POINT(b % 2 * LENGTH / 2), TSR_POINT((b % 2 + 1) * LENGTH / 2)};
    tsr_region *w = vector("w", LENGTH);
    tsr_region *g = vector("g", LENGTH);
    tsr_partition *weights = tsr_partition_create(w, .boxes = TSR_ARRAY(boxes, 2 * RANKS));
    tsr_partition *gradient = tsr_partition_create(g, .like = weights, .halo = TSR_SHAPE(1));
    tsr_region_fill(g, TSR_VALUE((int64_t){10}));
    tsr_task *step = tsr_task_create(rt, .cpu = update);
    for (int s = 0; s < STEPS; s++)
        REQUIRE(
            !tsr_index_launch(rt, .task = step, .replicated = true,
                              .access = TSR_ACCESS(TSR_READ_WRITE(weights), TSR_READ(gradient))));
    int64_t got[LENGTH];
    REQUIRE(!tsr_region_read_local(w, got, sizeof got));
    for (int64_t i = 0; i < LENGTH; i++)
        REQUIRE(got[i] == STEPS * (10 + i / (LENGTH / 2)));
    return tsr_finalize(rt) != TSR_OK;
}

static tsr_status add_one(tsr_call *call) {
    tsr_view sum = tsr_call_view(call, 0);
    TSR_AT(int64_t, sum, 0) += 1;
    return TSR_OK;
}

static void add_one_at_each_point(tsr_region *sum) {
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = add_one), .grid = TSR_SHAPE(REPLICAS),
                     .access = TSR_ACCESS(TSR_REDUCE(sum, TSR_SUM)));
}

/* Ranks take turns to read, between collectives that all ranks must still fuse alike. */
static int log_in_turn(void) {
    rt = tsr_init();
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", REPLICAS}));
    tsr_region *sums[] = {vector("loss", 1), vector("a", 1), vector("b", 1)};
    for (int step = 1; step <= STEPS; step++) {
        for (int s = 0; s < 3; s++)
            add_one_at_each_point(sums[s]);
        tsr_region_replicate(sums[0]);
        tsr_all_reduce(tsr_shard(sums[1], mesh, "*"), "dp");
        int64_t loss;
        if (tsr_rank(rt) == step % tsr_rank_count(rt))
            REQUIRE(!tsr_region_read_local(sums[0], &loss, sizeof loss) &&
                    loss == (int64_t)step * REPLICAS);
        tsr_all_reduce(tsr_shard(sums[2], mesh, "*"), "dp");
    }
    return tsr_finalize(rt) != TSR_OK;
}

static int read_alone(bool is_local) {
    rt = tsr_init();
    tsr_region *loss = vector("loss", 1);
    add_one_at_each_point(loss);
    int64_t value;
    if (tsr_rank(rt) == 0 && is_local) tsr_region_read_local(loss, &value, sizeof value);
    if (tsr_rank(rt) == 0 && !is_local) tsr_region_read(loss, &value, sizeof value);
    return tsr_finalize(rt) != TSR_OK;
}

static int read_pending_sum(void) {
    return read_alone(true);
}

static int read_without_the_others(void) {
    return read_alone(false);
}

static const struct scenario scenarios[] = {SCENARIO(train),
                                            SCENARIO(train_with_serves),
                                            SCENARIO(differ),
                                            SCENARIO(conflict),
                                            SCENARIO(repeated_boxes),
                                            SCENARIO(log_in_turn),
                                            SCENARIO(read_pending_sum),
                                            SCENARIO(read_without_the_others),
                                            {0}};

static struct job_result run_well(int ranks, const char *scenario, const char *setting) {
    struct job_result job = JOB(.ranks = ranks, .scenario = scenario, .env = ARGS(setting));
    if (job.run.status) fail_msg("%s: %s", scenario, job.run.err);
    return job;
}

static void expect_success(int ranks, const char *scenario, const char *setting) {
    struct job_result job = run_well(ranks, scenario, setting);
    job_result_free(&job);
}

static void expect_failure(const char *scenario, const char *setting, const char *message) {
    struct job_result job = JOB(.ranks = RANKS, .scenario = scenario, .env = ARGS(setting));
    assert_int_not_equal(job.run.status, 0);
    if (!strstr(job.run.err, message) || !strstr(job.run.err, "test_replicas.c:"))
        fail_msg("%s: %s", scenario, job.run.err);
    job_result_free(&job);
}

static void test_a_data_parallel_step_is_one_all_reduce(void **state) {
    (void)state;
    struct job_result job = run_well(RANKS, "train", NULL);
    for (int rank = 0; rank < RANKS; rank++) {
        const json_t *stats = stats_rank(job.stats, rank);
        assert_int_equal(stats_named(stats, "collectives", "all_reduce"), STEPS);
        assert_int_equal(stats_count(stats, "bytes_sent"),
                         stats_named(stats, "collective_bytes", "all_reduce"));
        assert_int_equal(stats_count(stats, "tasks"), STEPS * (REPLICAS / RANKS + 1));
        assert_true(stats_count(stats, "replays") > STEPS);
    }
    job_result_free(&job);
    expect_success(1, "train", NULL);
    expect_success(RANKS, "train", "TSR_REPRODUCIBLE=1");
}

static void test_one_rank_computes_what_might_differ(void **state) {
    (void)state;
    struct job_result job = run_well(RANKS, "train_with_serves", NULL);
    assert_int_equal(stats_count(job.stats, "tasks"), STEPS * (REPLICAS + 1));
    job_result_free(&job);
}

static void test_checking_finds_replicas_that_differ(void **state) {
    (void)state;
    expect_success(RANKS, "train", "TSR_CHECK=1");
    expect_failure("differ", "TSR_CHECK=1",
                   "task \"careless\" on ranks 1 and 2 wrote different bits to element (5) of "
                   "region \"x\"");
}

static void test_points_with_other_inputs_conflict(void **state) {
    (void)state;
    expect_success(RANKS, "conflict", NULL);
}

static void test_a_box_that_a_list_repeats_is_one_piece(void **state) {
    (void)state;
    expect_success(1, "repeated_boxes", NULL);
    expect_success(RANKS, "repeated_boxes", "TSR_CHECK=1");
}

static void test_any_rank_reads_a_replicated_region_alone(void **state) {
    (void)state;
    expect_success(RANKS, "log_in_turn", NULL);
    expect_success(1, "read_pending_sum", NULL);
}

static void test_a_read_that_needs_other_ranks_says_what_to_write(void **state) {
    (void)state;
    expect_failure("read_pending_sum", NULL, "call tsr_region_replicate on every rank first");
    expect_failure("read_without_the_others", NULL, "tsr_region_read_local");
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_data_parallel_step_is_one_all_reduce),
        cmocka_unit_test(test_one_rank_computes_what_might_differ),
        cmocka_unit_test(test_checking_finds_replicas_that_differ),
        cmocka_unit_test(test_points_with_other_inputs_conflict),
        cmocka_unit_test(test_a_box_that_a_list_repeats_is_one_piece),
        cmocka_unit_test(test_any_rank_reads_a_replicated_region_alone),
        cmocka_unit_test(test_a_read_that_needs_other_ranks_says_what_to_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
