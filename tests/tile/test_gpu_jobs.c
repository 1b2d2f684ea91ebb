/* What only whole jobs on a GPU show: failed asserts, code that was compiled ahead, and graphs. */
#include "tests/tile/arrays.h"

/* Adds the square of each element's index, which must be below 5000. */
static tsr_tile_kernel *squares(bool asserts) {
    tsr_tile_kernel *k = tsr_tile_create("squares");
    val y = OUTPUT("y", TSR_I32, "N");
    val i = ARGUMENT(OP("grid", OF(EXTENT(y, 0)), .steps = TSR_SHAPE(256)), 0);
    val index =
        OP("convert", OF(DO("add", i, OP("arange", .shape = TSR_SHAPE(256)))), .dtype = TSR_I32);
    if (asserts) OP("assert", OF(DO("less", index, INT(5000))), .text = "100%s \"too\" long");
    val square = OP("inline_ptx", OF(index), .dtype = TSR_I32, .text = "mul.lo.s32 %0, %1, %1;");
    OP("store", OF(y, i, square), .combine = TSR_SUM);
    OP("yield");
    return k;
}

static int has_gpu(void) {
    rt = tsr_init();
    bool has = tsr_has_gpu(rt);
    return tsr_finalize(rt) ? 1 : has ? 0 : 77;
}

static int repeat(void) {
    rt = tsr_init();
    tsr_task *task = task_of(squares(false));
    struct array *y = ZEROS(TSR_I32, 1500);
    for (int call = 0; call < 900; call++)
        tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(y->region)));
    array_read(y);
    for (int i = 0; i < 1500; i++)
        REQUIRE(y->at[i] == 900.0 * i * i);
    return tsr_finalize(rt);
}

static tsr_status compile_for_own_gpu(tsr_call *call) {
    tsr_tile_kernel *k = squares(false);
    tsr_view view = {.dtype = TSR_I32, .dims = 1, .hi = {1500}, .stride = {1}};
    tsr_tile_error error;
    REQUIRE(!tsr_tile_finish(k));
    REQUIRE(!tsr_tile_compile(k, &view, 1, NO_ARGS, tsr_call_gpu(call)->arch, &error));
    tsr_tile_destroy(k);
    return TSR_OK;
}

static int compile_ahead(void) {
    rt = tsr_init();
    tsr_launch(rt, .task = tsr_task_create(rt, .name = "compile", .cpu = compile_for_own_gpu,
                                           .effects = true));
    return tsr_finalize(rt);
}

static int too_long(void) {
    rt = tsr_init();
    LAUNCH(task_of(squares(true)), NO_ARGS, ZEROS(TSR_I32, 5001));
    return tsr_finalize(rt);
}

static struct job_result run_job(const char *scenario) {
    return JOB(.scenario = scenario, .env = ARGS("TSR_GPU=auto"), .deadline_s = 60);
}

static void code_from_the_cache_runs_in_graphs(void **state) {
    (void)state;
    struct job_result result = run_job("compile_ahead");
    assert_status(&result.run, 0);
    job_result_free(&result);
    result = run_job("repeat");
    assert_status(&result.run, 0);
    assert_int_equal(stats_count(result.stats, "compilations"), 0);
    assert_true(stats_count(result.stats, "graph_hits") > 0);
    job_result_free(&result);
}

static void a_failed_assert_says_why_and_where(void **state) {
    (void)state;
    struct job_result result = run_job("too_long");
    assert_int_not_equal(result.run.status, 0);
    assert_contains(result.run.err, "100%s \"too\" long");
    assert_contains(result.run.err, "test_gpu_jobs.c:");
    job_result_free(&result);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        SCENARIO(has_gpu), SCENARIO(repeat), SCENARIO(compile_ahead), SCENARIO(too_long), {0}};
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    struct job_result probe = run_job("has_gpu");
    bool skips = probe.run.status == 77;
    job_result_free(&probe);
    const struct CMUnitTest tests[] = {cmocka_unit_test(code_from_the_cache_runs_in_graphs),
                                       cmocka_unit_test(a_failed_assert_says_why_and_where)};
    return skips ? 77 : cmocka_run_group_tests(tests, cache_create, cache_remove);
}
