/* TSR_STATS counts what a job did, exactly. */
#include "tests/programs/job.h"

#include <string.h>
#include <tsr_runtime.h>

enum { RANKS = 3, ROWS = 12, COLS = 10, STEPS = 5, ROW_BYTES = COLS * sizeof(double) };

static const char odd_name[] = "step \"\\\n%s \xc3\xa9";

static tsr_status zero_the_first(tsr_call *call) {
    tsr_view out = tsr_call_view(call, 0);
    for (int64_t i = out.lo[0]; i < out.hi[0]; i++)
        for (int64_t j = out.lo[1]; j < out.hi[1]; j++)
            TSR_AT(double, out, i, j) = 0;
    return TSR_OK;
}

static tsr_status nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static tsr_region *make_matrix(tsr_runtime *rt) {
    return tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(ROWS, COLS));
}

/* Two blocks of rows to a rank. Each step's halos are read twice, but need move only once. */
static int stencil(void) {
    tsr_runtime *rt = tsr_init();
    tsr_partition *own[2], *near[2];
    for (int k = 0; k < 2; k++) {
        tsr_region *u = make_matrix(rt);
        own[k] = tsr_partition_create(u, .blocks = TSR_SHAPE(2 * RANKS, 1));
        near[k] = tsr_partition_create(u, .blocks = TSR_SHAPE(2 * RANKS, 1), .halo = {2, {1, 0}});
    }
    tsr_task *step = tsr_task_create(rt, .name = odd_name, .cpu = zero_the_first);
    tsr_task *look = tsr_task_create(rt, .name = "look", .cpu = nothing);
    tsr_index_launch(rt, .task = step, .access = TSR_ACCESS(TSR_WRITE(own[0])));
    for (int t = 0; t < STEPS; t++) {
        tsr_index_launch(rt, .task = step,
                         .access = TSR_ACCESS(TSR_WRITE(own[1 - t % 2]), TSR_READ(near[t % 2])));
        tsr_index_launch(rt, .task = look, .access = TSR_ACCESS(TSR_READ(near[t % 2])));
    }
    return tsr_finalize(rt) != TSR_OK;
}

/* Zeros, fills and host writes are known to every rank, and WRITE needs nothing old. */
static int stay_put(void) {
    static const double values[ROWS][COLS];
    tsr_runtime *rt = tsr_init();
    tsr_region *u = make_matrix(rt);
    tsr_partition *rows = tsr_partition_create(u, .blocks = TSR_SHAPE(RANKS, 1));
    tsr_partition *columns = tsr_partition_create(u, .blocks = TSR_SHAPE(1, RANKS));
    tsr_task *task = tsr_task_create(rt, .cpu = zero_the_first);
    tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(rows)));
    tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_WRITE(columns)));
    tsr_region_fill(u, TSR_VALUE(values[0][0]));
    tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(rows)));
    tsr_region_write(u, values, sizeof values);
    tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(columns)));
    return tsr_finalize(rt) != TSR_OK;
}

static int scatter_and_gather_sums(void) {
    tsr_runtime *rt = tsr_init();
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"tp", RANKS}));
    tsr_region *c = make_matrix(rt);
    tsr_partition *whole = tsr_shard(c, mesh, "*,*");
    tsr_partition *rows = tsr_shard(c, mesh, "tp,*");
    tsr_task *task = tsr_task_create(rt, .cpu = nothing);
    tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_REDUCE(whole, TSR_SUM)),
                     .axes = "tp");
    tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(rows)));
    tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ(whole)), .axes = "tp");
    return tsr_finalize(rt) != TSR_OK;
}

static const struct scenario scenarios[] = {
    {"stencil", stencil}, {"stay-put", stay_put}, {"sums", scatter_and_gather_sums}, {0}};

static void assert_totals_are_sums(const json_t *stats, int ranks) {
    assert_int_equal(json_array_size(json_object_get(stats, "ranks")), ranks);
    for (const char *const *key =
             ARGS("tasks", "gpu_tasks", "messages", "bytes_sent", "nccl_calls");
         *key; key++) {
        int64_t sum = 0;
        for (int r = 0; r < ranks; r++)
            sum += stats_count(stats_rank(stats, r), *key);
        assert_int_equal(stats_count(stats, *key), sum);
    }
    for (const char *const *key = ARGS("collectives", "algorithms", "by_task"); *key; key++) {
        json_t *totals = json_object_get(stats, *key);
        assert_true(json_is_object(totals));
        const char *name;
        json_t *total;
        json_object_foreach(totals, name, total) {
            int64_t sum = 0;
            for (int r = 0; r < ranks; r++)
                sum += stats_named(stats_rank(stats, r), *key, name);
            assert_int_equal(json_integer_value(total), sum);
        }
    }
}

static struct job_result run_counted(int ranks, const char *scenario) {
    struct job_result job = JOB(.ranks = ranks, .scenario = scenario);
    assert_status(&job.run, 0);
    assert_totals_are_sums(job.stats, ranks ? ranks : 1);
    return job;
}

static void test_only_halos_move(void **state) {
    (void)state;
    struct job_result job = run_counted(RANKS, "stencil");
    for (int r = 0; r < RANKS; r++) {
        const json_t *rank = stats_rank(job.stats, r);
        int neighbours = r == 0 || r == RANKS - 1 ? 1 : 2;
        assert_int_equal(stats_count(rank, "messages"), STEPS * neighbours);
        assert_int_equal(stats_count(rank, "bytes_sent"), STEPS * neighbours * ROW_BYTES);
        assert_int_equal(stats_count(rank, "tasks"), 2 * (2 * STEPS + 1));
        assert_int_equal(stats_named(rank, "by_task", odd_name), 2 * (STEPS + 1));
        assert_int_equal(stats_named(rank, "by_task", "look"), 2 * STEPS);
    }
    job_result_free(&job);
}

static void test_a_program_alone_sends_nothing(void **state) {
    (void)state;
    struct job_result job = run_counted(0, "stencil");
    assert_int_equal(stats_count(job.stats, "tasks"), 2 * RANKS * (2 * STEPS + 1));
    assert_int_equal(stats_count(job.stats, "messages"), 0);
    job_result_free(&job);
}

static void test_what_every_rank_knows_does_not_move(void **state) {
    (void)state;
    struct job_result job = run_counted(RANKS, "stay-put");
    assert_int_equal(stats_count(job.stats, "tasks"), 4 * RANKS);
    assert_int_equal(stats_count(job.stats, "bytes_sent"), 0);
    job_result_free(&job);
}

static void test_collectives_by_kind(void **state) {
    (void)state;
    struct job_result job = run_counted(RANKS, "sums");
    for (int r = 0; r < RANKS; r++) {
        const json_t *rank = stats_rank(job.stats, r);
        assert_int_equal(stats_named(rank, "collectives", "reduce_scatter"), 1);
        assert_int_equal(stats_named(rank, "collectives", "all_gather"), 1);
        assert_int_equal(stats_named(rank, "collectives", "all_reduce"), 0);
        assert_int_equal(stats_count(rank, "bytes_sent"),
                         2 * (RANKS - 1) * ROWS / RANKS * ROW_BYTES);
    }
    job_result_free(&job);
}

static void test_a_path_that_cannot_be_written(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= RANKS; ranks += RANKS) {
        struct job_result job =
            JOB(.ranks = ranks, .scenario = "sums", .env = ARGS("TSR_STATS=/dev/null/stats.json"));
        assert_int_not_equal(job.run.status, 0);
        assert_int_equal(count_occurrences(job.run.err, "/dev/null/stats.json"), 1);
        job_result_free(&job);
    }
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_halos_move),
        cmocka_unit_test(test_a_program_alone_sends_nothing),
        cmocka_unit_test(test_what_every_rank_knows_does_not_move),
        cmocka_unit_test(test_collectives_by_kind),
        cmocka_unit_test(test_a_path_that_cannot_be_written),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
