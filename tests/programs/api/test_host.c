/* Attached buffers and leases are used in place, scalars and asynchronous reads do not block the
 * program, and tasks with effects run once. An unnecessary wait makes a test hang, so no test
 * depends on timing. */
#include "tests/programs/job.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <tsr_mapper.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { PIECES = 6, ROWS = 5, COLS = 40, PITCH = 43, STEPS = 4, UNTOUCHED = -1 };

/* Each launch's points go to other ranks than the last one's. */
static int scatter(void *state, const tsr_place_query *query) {
    (void)state;
    return (int)((query->tag + 5 * (uint64_t)query->point_index) % (uint64_t)query->rank_count);
}

static const tsr_mapper scatter_mapper = TSR_MAPPER_INIT(.name = "scatter", .place = scatter);

static bool is_scattered(void) {
    return getenv("SCATTER") != NULL;
}

static tsr_runtime *start(void) {
    return tsr_init(.mapper = is_scattered() ? &scatter_mapper : NULL);
}

/* ---- Attached buffers ---- */

static int32_t buffers[PIECES][ROWS][PITCH];

static tsr_status double_in_place(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    if (!is_scattered())
        REQUIRE(x.data == buffers[tsr_call_point_index(call)] && x.stride[0] == PITCH);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        for (int64_t j = x.lo[1]; j < x.hi[1]; j++)
            TSR_AT(int32_t, x, i, j) *= 2;
    return TSR_OK;
}

static int32_t value_at(int p, int i, int j, int steps) {
    return j < COLS ? ((p * ROWS + i) * COLS + j) << steps : UNTOUCHED;
}

static tsr_attachment *attach_buffers(tsr_runtime *rt, tsr_partition *pieces, const int *owners) {
    tsr_buffer mine[PIECES];
    int count = 0;
    for (int p = 0; p < PIECES; p++) {
        if (owners[p] != tsr_rank(rt)) continue;
        mine[count++] = (tsr_buffer){p, buffers[p], PITCH};
        for (int k = 0; k < ROWS * PITCH; k++)
            buffers[p][k / PITCH][k % PITCH] = value_at(p, k / PITCH, k % PITCH, 0);
    }
    return tsr_attach(pieces, .buffers = TSR_ARRAY(mine, count));
}

enum ending { BY_DETACH, BY_DESTROY, BY_FINALIZE };

static int use_buffers(enum ending ending) {
    tsr_runtime *rt = start();
    int owners[PIECES], rank = tsr_rank(rt);
    for (int p = 0; p < PIECES; p++)
        owners[p] = (PIECES - 1 - p) % tsr_rank_count(rt);
    tsr_region *x =
        tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(PIECES * ROWS, COLS));
    tsr_partition *pieces =
        tsr_partition_create(x, .blocks = TSR_SHAPE(PIECES, 1), .ranks = TSR_ARRAY(owners, PIECES));
    tsr_attachment *attachment = attach_buffers(rt, pieces, owners);
    for (uint64_t step = 0; step < STEPS; step++)
        tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = double_in_place), .tag = step,
                         .access = TSR_ACCESS(TSR_READ_WRITE(pieces)));

    if (ending == BY_DETACH) REQUIRE(tsr_detach(attachment) == TSR_OK);
    if (ending == BY_DESTROY) REQUIRE(tsr_region_destroy(x) == TSR_OK);
    if (ending == BY_FINALIZE) REQUIRE(tsr_finalize(rt) == TSR_OK);
    for (int p = 0; p < PIECES; p++) {
        for (int k = 0; owners[p] == rank && k < ROWS * PITCH; k++) {
            int32_t *element = &buffers[p][k / PITCH][k % PITCH];
            REQUIRE(*element == value_at(p, k / PITCH, k % PITCH, STEPS));
            *element = 0;
        }
    }
    int32_t kept[PIECES * ROWS * COLS];
    if (ending == BY_DETACH) REQUIRE(tsr_region_read(x, kept, sizeof kept) == TSR_OK);
    for (int k = 0; ending == BY_DETACH && k < PIECES * ROWS * COLS; k++)
        REQUIRE(kept[k] == k << STEPS);
    return ending != BY_FINALIZE && tsr_finalize(rt) != TSR_OK;
}

static int detach_buffers(void) {
    return use_buffers(BY_DETACH);
}

static int destroy_under_buffers(void) {
    return use_buffers(BY_DESTROY);
}

static int finalize_under_buffers(void) {
    return use_buffers(BY_FINALIZE);
}

/* ---- Leases ---- */

static void *_Atomic addresses[PIECES];

static tsr_status note_address(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    addresses[tsr_call_point_index(call)] = x.data;
    TSR_AT(int32_t, x, x.lo[0]) += 1;
    return TSR_OK;
}

static int lease_pieces(void) {
    tsr_runtime *rt = start();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(PIECES));
    tsr_partition *cells = tsr_partition_create(x, .blocks = TSR_SHAPE(PIECES));
    for (int step = 0; step < STEPS; step++) {
        tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = note_address),
                         .access = TSR_ACCESS(TSR_READ_WRITE(cells)));
        tsr_lease *lease = tsr_acquire(rt, TSR_READ_WRITE(cells));
        REQUIRE(tsr_lease_count(lease) == PIECES / tsr_rank_count(rt));
        for (int64_t i = 0; i < tsr_lease_count(lease); i++) {
            int32_t *data = tsr_lease_view(lease, i).data;
            REQUIRE(data == addresses[tsr_lease_piece(lease, i)] && *data == 11 * step + 1);
            *data += 10;
        }
        tsr_release(lease);
    }
    return tsr_finalize(rt) != TSR_OK;
}

/* ---- Values with no wait ---- */

static atomic_bool gate_is_open;

static tsr_status add_one_at_the_gate(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    while (!gate_is_open)
        usleep(200);
    TSR_AT(int64_t, x, x.lo[0]) += 1;
    return TSR_OK;
}

static tsr_status add_the_scalar(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0), scalar = tsr_call_view(call, 1);
    TSR_AT(int64_t, x, x.lo[0]) += TSR_AT(int64_t, scalar, 0);
    return TSR_OK;
}

/* No task can end until the program has made all of its calls. */
static int read_ahead(void) {
    tsr_runtime *rt = start();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(PIECES));
    tsr_region *total = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(1));
    tsr_partition *cells = tsr_partition_create(x, .blocks = TSR_SHAPE(PIECES));
    tsr_task *count = tsr_task_create(rt, .name = "count", .cpu = add_one_at_the_gate);
    tsr_task *add = tsr_task_create(rt, .name = "add", .cpu = add_the_scalar);
    int64_t totals[STEPS], values[STEPS][PIECES], zero = 0;
    tsr_future *futures[STEPS][2];
    for (int step = 0; step < STEPS; step++) {
        tsr_index_launch(rt, .task = count, .grid = TSR_SHAPE(PIECES), .tag = (uint64_t)step,
                         .access = TSR_ACCESS(TSR_REDUCE(total, TSR_SUM)));
        tsr_index_launch(rt, .task = add,
                         .access = TSR_ACCESS(TSR_READ_WRITE(cells), TSR_READ(total)));
        futures[step][0] = tsr_region_read_async(total, &totals[step], sizeof *totals);
        futures[step][1] = tsr_region_read_async(x, values[step], sizeof *values);
    }
    tsr_region_fill(x, TSR_VALUE(zero));
    tsr_region_write(total, &zero, sizeof zero);
    tsr_region_destroy(x);

    gate_is_open = true;
    for (int step = STEPS - 1; step >= 0; step--) {
        REQUIRE(!tsr_future_wait(futures[step][0]) && !tsr_future_wait(futures[step][1]));
        REQUIRE(totals[step] == PIECES * (step + 1));
        for (int p = 0; p < PIECES; p++)
            REQUIRE(values[step][p] == PIECES * (step + 1) * (step + 2) / 2);
    }
    return tsr_finalize(rt) != TSR_OK;
}

/* A barrier for two calls: it returns only once a second call has started. */
static tsr_status meet(tsr_call *call) {
    static atomic_int arrivals;
    (void)call;
    for (int wanted = arrivals++ / 2 * 2 + 2; arrivals < wanted;)
        usleep(200);
    return TSR_OK;
}

static int meet_on_different_fields(void) {
    tsr_runtime *rt = start();
    tsr_task *task = tsr_task_create(rt, .cpu = meet);
    int ranks = tsr_rank_count(rt);
    tsr_region *x =
        tsr_region_create(rt, .shape = TSR_SHAPE(COLS),
                          .fields = TSR_FIELDS(TSR_FIELD("a", TSR_F64), TSR_FIELD("b", TSR_U8),
                                               TSR_FIELD("c", TSR_I32)));
    tsr_partition *cuts[] = {
        tsr_partition_create(x, .blocks = TSR_SHAPE(ranks)),
        tsr_partition_create(x, .tile = TSR_SHAPE(3), .cyclic = TSR_SHAPE(ranks)),
    };
    for (int c = 0; c < 2; c++) {
        for (const char *const *name = ARGS("a", "b"); *name; name++)
            tsr_index_launch(rt, .task = task,
                             .access = TSR_ACCESS(TSR_READ_WRITE(tsr_fields(cuts[c], *name)),
                                                  TSR_READ(tsr_fields(cuts[c], "c"))));
        REQUIRE(tsr_wait(rt) == TSR_OK);
    }
    return tsr_finalize(rt) != TSR_OK;
}

/* ---- Effects ---- */

static tsr_status load(tsr_call *call) {
    printf("<%d.%d>\n", *(const int *)tsr_call_args(call), (int)tsr_call_point_index(call));
    return TSR_OK;
}

/* The tasks must run although their output is never read, and is overwritten and destroyed at
 * once. */
static int load_for_nobody(void) {
    tsr_runtime *rt = start();
    tsr_task *task = tsr_task_create(rt, .cpu = load, .effects = true);
    for (int step = 0; step < STEPS; step++) {
        tsr_region *x = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(step));
        tsr_partition *cells = tsr_partition_create(x, .blocks = TSR_SHAPE(PIECES));
        tsr_index_launch(rt, .task = task, .args = TSR_VALUE(step), .tag = (uint64_t)step,
                         .access = TSR_ACCESS(TSR_WRITE(cells)));
        tsr_region_fill(x, TSR_BYTES("", 1));
        tsr_region_destroy(x);
    }
    return tsr_finalize(rt) != TSR_OK;
}

static const struct scenario scenarios[] = {{"detach", detach_buffers},
                                            {"destroy", destroy_under_buffers},
                                            {"finalize", finalize_under_buffers},
                                            {"lease", lease_pieces},
                                            {"read-ahead", read_ahead},
                                            {"meet", meet_on_different_fields},
                                            {"load", load_for_nobody},
                                            {0}};

static void assert_runs(const char *scenario, const char *setting) {
    for (int ranks = 0; ranks <= 3; ranks += 3) {
        struct job_result job = JOB(.ranks = ranks, .scenario = scenario, .env = ARGS(setting));
        assert_status(&job.run, 0);
        job_result_free(&job);
    }
}

static void test_buffers_are_used_in_place(void **state) {
    (void)state;
    assert_runs("detach", "SCATTER");
    for (const char *const *ending = ARGS("destroy", "finalize"); *ending; ending++) {
        for (int ranks = 0; ranks <= 3; ranks += 3) {
            struct job_result job = JOB(.ranks = ranks, .scenario = *ending);
            assert_status(&job.run, 0);
            assert_int_equal(stats_count(job.stats, "peak_memory"), 0);
            assert_int_equal(stats_count(job.stats, "bytes_sent"), 0);
            job_result_free(&job);
        }
    }
}

static void test_buffers_get_the_final_values_under_any_mapper(void **state) {
    (void)state;
    for (const char *const *ending = ARGS("detach", "destroy", "finalize"); *ending; ending++)
        assert_runs(*ending, "SCATTER=1");
}

static void test_a_lease_is_the_memory_that_tasks_use(void **state) {
    (void)state;
    assert_runs("lease", "SCATTER");
}

static void test_scalars_and_async_reads_do_not_wait(void **state) {
    (void)state;
    assert_runs("read-ahead", "SCATTER");
    assert_runs("read-ahead", "SCATTER=1");
}

static void test_tasks_on_different_fields_run_side_by_side(void **state) {
    (void)state;
    assert_runs("meet", "TSR_WORKERS=2");
}

static void test_effects_happen_exactly_once(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 3; ranks += 3) {
        struct job_result job = JOB(.ranks = ranks, .scenario = "load", .env = ARGS("SCATTER=1"));
        assert_status(&job.run, 0);
        for (int call = 0; call < STEPS * PIECES; call++) {
            char line[32];
            snprintf(line, sizeof line, "<%d.%d>", call / PIECES, call % PIECES);
            assert_int_equal(count_occurrences(job.run.out, line), 1);
        }
        job_result_free(&job);
    }
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_buffers_are_used_in_place),
        cmocka_unit_test(test_buffers_get_the_final_values_under_any_mapper),
        cmocka_unit_test(test_a_lease_is_the_memory_that_tasks_use),
        cmocka_unit_test(test_scalars_and_async_reads_do_not_wait),
        cmocka_unit_test(test_tasks_on_different_fields_run_side_by_side),
        cmocka_unit_test(test_effects_happen_exactly_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
