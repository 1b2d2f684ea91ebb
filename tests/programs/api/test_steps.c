/* Steps that the program records, run on other regions and scalars, against plain arrays. */
#include "tests/programs/api/refusals.h"

#include <string.h>

enum { WIDTH = 24, PIECES = 6, RUNS = 300, KEPT = 5 };

struct scalars {
    uint64_t scale, offset;
};

static tsr_status add_up(tsr_call *call) {
    tsr_view in = tsr_call_view(call, 0), total = tsr_call_view(call, 1);
    for (int64_t i = in.lo[0]; i < in.hi[0]; i++)
        *(uint64_t *)total.data += TSR_AT(uint64_t, in, i);
    return TSR_OK;
}

static tsr_status blur(tsr_call *call) {
    uint64_t scale = *(const uint64_t *)tsr_call_args(call);
    tsr_view in = tsr_call_view(call, 0), total = tsr_call_view(call, 1);
    tsr_view out = tsr_call_view(call, 2);
    if (scale == UINT64_MAX) return tsr_call_fail(call, "the scale is too large");
    for (int64_t i = out.lo[0]; i < out.hi[0]; i++)
        TSR_AT(uint64_t, out, i) = scale * TSR_AT(uint64_t, in, i ? i - 1 : i) +
                                   TSR_AT(uint64_t, in, i + 1 < WIDTH ? i + 1 : i) +
                                   *(const uint64_t *)total.data;
    return TSR_OK;
}

static tsr_status shift(tsr_call *call) {
    tsr_view view = tsr_call_view(call, 0);
    for (int64_t i = view.lo[0]; i < view.hi[0]; i++)
        TSR_AT(uint64_t, view, i) += *(const uint64_t *)tsr_call_args(call);
    return TSR_OK;
}

static tsr_region *array(const char *name) {
    return tsr_region_create(rt, .name = name, .shape = TSR_SHAPE(WIDTH),
                             .fields =
                                 TSR_FIELDS(TSR_FIELD("a", TSR_U64), TSR_FIELD("b", TSR_U64)));
}

static tsr_partition *blocks(tsr_region *region, int halo) {
    return tsr_fields(
        tsr_partition_create(region, .blocks = TSR_SHAPE(PIECES), .halo = TSR_SHAPE(halo)), "b");
}

static tsr_step *record(bool has_single_task) {
    tsr_region *x = array("x"), *y = array("y");
    tsr_region *total = tsr_region_create(rt, .dtype = TSR_U64, .shape = TSR_SHAPE(1));
    tsr_task *shifts = tsr_task_create(rt, .name = "shift", .cpu = shift);
    tsr_step *step = tsr_step_create(rt, .name = "f", .parameters = TSR_REGIONS(x, y),
                                     .args_size = sizeof(struct scalars));
    tsr_step_add_fill(step, total, TSR_VALUE((uint64_t){7}));
    tsr_step_add_index_launch(step, .task = tsr_task_create(rt, .name = "add_up", .cpu = add_up),
                              .access =
                                  TSR_ACCESS(TSR_READ(blocks(x, 0)), TSR_REDUCE(total, TSR_SUM)));
    (tsr_step_add_index_launch)(
        step, &(tsr_launch_desc){
                  .header = {sizeof(tsr_launch_desc), {"model.c", 12}},
                  .task = tsr_task_create(rt, .name = "blur", .cpu = blur),
                  .args = tsr_step_args(step, offsetof(struct scalars, scale), sizeof(uint64_t)),
                  .access = TSR_ACCESS(TSR_READ(blocks(x, 1)), TSR_READ(total),
                                       TSR_WRITE(blocks(y, 0)))});
    tsr_step_add_index_launch(step, .task = shifts, .args = TSR_VALUE((uint64_t){3}),
                              .access = TSR_ACCESS(TSR_READ_WRITE(blocks(y, 0))));
    tsr_value offset = tsr_step_args(step, offsetof(struct scalars, offset), sizeof(uint64_t));
    if (has_single_task)
        tsr_step_add_launch(step, .task = shifts, .args = offset,
                            .access = TSR_ACCESS(TSR_READ_WRITE(
                                tsr_subregion(tsr_fields(y, "b"), TSR_POINT(2), TSR_POINT(9)))));
    return step;
}

struct value {
    tsr_region *region;
    uint64_t model[WIDTH];
};

static struct value apply(tsr_step *step, bool has_single_task, const struct value *x,
                          struct scalars scalars, const char *name) {
    struct value y = {array(name), {0}};
    REQUIRE(!tsr_step_run(step, .regions = TSR_REGIONS(x->region, y.region),
                          .args = TSR_VALUE(scalars)));
    uint64_t total = 7;
    for (int i = 0; i < WIDTH; i++)
        total += x->model[i];
    for (int i = 0; i < WIDTH; i++)
        y.model[i] = scalars.scale * x->model[i ? i - 1 : i] + x->model[i + 1 < WIDTH ? i + 1 : i] +
                     total + 3 + (has_single_task && i >= 2 && i < 9 ? scalars.offset : 0);
    return y;
}

static void check(const struct value *value) {
    uint64_t got[WIDTH];
    REQUIRE(!tsr_region_read(tsr_fields(value->region, "b"), got, sizeof got));
    REQUIRE(!memcmp(got, value->model, sizeof got));
}

/* Each result is a new region, and the input of the next run. A few are kept to the end. */
static int run_chain(bool has_single_task) {
    rt = tsr_init();
    tsr_step *step = record(has_single_task);
    struct value x = {array("first"), {0}}, kept[KEPT];
    for (uint64_t run = 0; run < RUNS; run++) {
        struct value y = apply(step, has_single_task, &x, (struct scalars){run % 5, run}, "result");
        if (run % (RUNS / KEPT) == 1)
            kept[run / (RUNS / KEPT)] = x;
        else
            tsr_region_destroy(x.region);
        x = y;
        if (run % 97 == 0) check(&x);
    }
    if (tsr_rank(rt) == 0) tsr_step_destroy(step);
    check(&x);
    for (int k = 0; k < KEPT; k++)
        check(&kept[k]);
    return tsr_finalize(rt);
}

static int chain(void) {
    return run_chain(false);
}

static int chain_with_single_task(void) {
    return run_chain(true);
}

static int run_until(struct scalars last) {
    tsr_step *step = record(false);
    struct value x = {array("first"), {0}};
    for (uint64_t run = 0; run <= RUNS; run++) {
        struct value y = {array("result"), {0}};
        struct scalars scalars = run < RUNS ? (struct scalars){1, run} : last;
        tsr_step_run(step, .regions = TSR_REGIONS(x.region, y.region), .args = TSR_VALUE(scalars));
        tsr_region_destroy(x.region);
        x = y;
    }
    return tsr_finalize(rt) != TSR_OK;
}

static int fails(void) {
    rt = tsr_init();
    return run_until((struct scalars){UINT64_MAX, 0});
}

static int diverges(void) {
    rt = tsr_init();
    return run_until((struct scalars){(uint64_t)tsr_rank(rt), 0});
}

static int diverges_in_adding(void) {
    rt = tsr_init();
    tsr_region *x = array("x");
    tsr_step *step = tsr_step_create(rt, .parameters = TSR_REGIONS(x));
    tsr_task *task = tsr_task_create(rt, .cpu = shift);
    tsr_partition *pieces = blocks(x, 0);
    if (tsr_rank(rt) == 0)
        tsr_step_add_fill(step, tsr_fields(x, "a"), TSR_VALUE((uint64_t){1}));
    else
        tsr_step_add_index_launch(step, .task = task, .access = TSR_ACCESS(TSR_WRITE(pieces)));
    return tsr_finalize(rt) != TSR_OK;
}

static int refused(void) {
    refusals_begin();
    tsr_region *x = array("x"), *other = array("other");
    tsr_step_create(rt, .parameters = TSR_REGIONS(x, x));
    REFUSED("\"x\" twice");
    tsr_step_create(rt, .parameters = TSR_REGIONS(tsr_fields(x, "a")));
    REFUSED("whole regions", "\"x\"");
    tsr_step_create(rt, .args_size = 2 << 20);
    REFUSED("1 MiB");
    tsr_step *step = tsr_step_create(rt, .name = "g", .parameters = TSR_REGIONS(x), .args_size = 8);
    tsr_step_add_launch(step, .task = canary, .args = tsr_step_args(step, 4, 8));
    REFUSED("past the 8 bytes", "\"g\"");
    tsr_step_add_launch(step, .task = canary, .args = tsr_step_args(step, 1 << 30, 1));
    REFUSED("past the 8 bytes");
    tsr_step *larger = tsr_step_create(rt, .args_size = 16);
    tsr_step_add_launch(step, .task = canary, .args = tsr_step_args(larger, 8, 8));
    REFUSED("past the 8 bytes");
    tsr_launch(rt, .task = canary, .args = tsr_step_args(step, 0, 8));
    REFUSED("tsr_step_args", "added to a step");
    tsr_step_run(step, .regions = TSR_REGIONS(x), .args = tsr_step_args(step, 0, 8));
    REFUSED("real .args");
    tsr_region_fill(tsr_fields(x, "a"), tsr_step_args(step, 0, 8));
    REFUSED("NULL");
    tsr_step_add_index_launch(step, .task = canary, .access = TSR_ACCESS(TSR_WRITE(near)));
    CONFLICT("heat");
    tsr_step_add_fill(step, tsr_fields(x, "a"), tsr_step_args(step, 0, 8));
    REFUSED("constant value");
    tsr_step_add_fill(step, x, TSR_VALUE((uint64_t){0}));
    REFUSED("field");
    REQUIRE(!tsr_step_add_launch(step, .task = canary, .access = TSR_ACCESS(TSR_READ(other))));
    tsr_value args = TSR_VALUE((uint64_t){0});
    tsr_step_run(step, .args = args);
    REFUSED("takes 1 regions, not 0");
    tsr_step_run(step, .regions = TSR_REGIONS(x));
    REFUSED("8 bytes of .args, not 0");
    tsr_step_run(step, .regions = TSR_REGIONS(heat), .args = args);
    REFUSED("\"heat\"", "shape and fields of parameter 0");
    tsr_region_destroy(other);
    tsr_step_run(step, .regions = TSR_REGIONS(x), .args = args);
    REFUSED("step's region", "destroyed");
    tsr_step_destroy(step);
    tsr_step_run(step, .regions = TSR_REGIONS(x), .args = args);
    REFUSED("step", "destroyed");
    return refusals_end();
}

static const struct scenario scenarios[] = {
    SCENARIO(chain),    SCENARIO(chain_with_single_task), SCENARIO(fails),
    SCENARIO(diverges), SCENARIO(diverges_in_adding),     SCENARIO(refused),
    {NULL, NULL}};

static void test_runs_agree_with_the_model(void **state) {
    (void)state;
    for (const char *const *name = ARGS("chain", "chain_with_single_task"); *name; name++) {
        for (int ranks = 0; ranks <= 3; ranks += 3) {
            struct job_result job = JOB(ranks, .scenario = *name);
            assert_status(&job.run, 0);
            assert_true(stats_count(job.stats, "replays") > (ranks ? 0 : 2 * RUNS));
            job_result_free(&job);
        }
    }
}

static void test_a_failure_names_the_line_that_added_the_launch(void **state) {
    (void)state;
    struct job_result job = JOB(0, .scenario = "fails");
    assert_status(&job.run, 1);
    assert_non_null(strstr(job.run.err, "model.c:12: task \"blur\" failed"));
    job_result_free(&job);
}

static void test_ranks_that_give_other_scalars_are_caught(void **state) {
    (void)state;
    struct job_result job = JOB(2, .scenario = "diverges");
    assert_int_not_equal(job.run.status, 0);
    assert_non_null(strstr(job.run.err, "tsr_step_run"));
    assert_non_null(strstr(job.run.err, ".args"));
    job_result_free(&job);
}

static void test_ranks_that_add_other_calls_are_told_which(void **state) {
    (void)state;
    struct job_result job = JOB(2, .scenario = "diverges_in_adding");
    assert_int_not_equal(job.run.status, 0);
    assert_non_null(strstr(job.run.err, "tsr_step_add_fill"));
    assert_non_null(strstr(job.run.err, "tsr_step_add_index_launch"));
    job_result_free(&job);
}

static void test_mistakes_are_refused(void **state) {
    (void)state;
    assert_each_is_reported_once("refused", 16);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_runs_agree_with_the_model),
        cmocka_unit_test(test_a_failure_names_the_line_that_added_the_launch),
        cmocka_unit_test(test_ranks_that_give_other_scalars_are_caught),
        cmocka_unit_test(test_ranks_that_add_other_calls_are_told_which),
        cmocka_unit_test(test_mistakes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
