/* TSR_CHECK on the host: other types and pieces, arguments across ranks, and misspelt settings. */
#include "tests/programs/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <tsr_runtime.h>

enum { COUNT = 1 << 16 };

static const char *how = "";

static bool is(const char *name) {
    return !strcmp(how, name);
}

static tsr_region *line_of(tsr_runtime *rt, tsr_dtype dtype) {
    return tsr_region_create(rt, .name = "x", .dtype = dtype, .shape = TSR_SHAPE(COUNT));
}

static void expect(int ranks, const char *scenario, const char *setting, const char *const *parts) {
    struct job_result job =
        JOB(.ranks = ranks, .scenario = scenario, .env = ARGS("TSR_CHECK=1", setting));
    print_message("%s", job.run.err);
    assert_int_equal(job.run.status != 0, parts != NULL);
    assert_int_equal(count_occurrences(job.run.err, "\n"), parts != NULL);
    for (; parts && *parts; parts++)
        assert_contains(job.run.err, *parts);
    job_result_free(&job);
}

/* ---- Written bytes that happen to equal the marker of unwritten ones ---- */

static int calls;

static tsr_status scramble(tsr_call *call) {
    uint8_t *x = tsr_call_view(call, 0).data;
    calls++;
    for (uint64_t at = 0; at < COUNT; at++)
        if (!(is("one") && at == 77) && !(is("effects, many") && at >= 80 && at < 96))
            x[at] = (uint8_t)(at * 0x9e3779b97f4a7c15 >> 56);
    return TSR_OK;
}

static int run_bytes(void) {
    tsr_runtime *rt = tsr_init();
    bool effects = strstr(how, "effects");
    tsr_launch(rt,
               .task = tsr_task_create(rt, .name = "scramble", .cpu = scramble, .effects = effects),
               .access = TSR_ACCESS(TSR_WRITE(line_of(rt, TSR_U8))));
    tsr_status status = tsr_finalize(rt);
    REQUIRE(!effects || calls == 1);
    return status != TSR_OK;
}

static void chance_is_no_mistake(void **state) {
    expect(0, "bytes", "HOW=right", NULL);
    expect(0, "bytes", "HOW=effects", NULL);
    expect(0, "bytes", "HOW=one", ARGS("leaves 1 element of region \"x\" unwritten, from (77)"));
    expect(0, "bytes", "HOW=effects, many", ARGS("\"scramble\"", "leaves at least", "from (80)"));
}

/* ---- Fields, sparse pieces and crashes ---- */

static tsr_status stray(tsr_call *call) {
    tsr_view view = tsr_call_view(call, 0);
    if (is("field")) TSR_AT(int32_t, tsr_call_field(call, 0, "mass"), 3) = 1;
    if (is("sparse")) TSR_AT(int32_t, view, view.lo[0] + 4) = 1;
    if (is("crash")) *(volatile int *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0) = 1;
    return TSR_OK;
}

static int run_stray(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *bodies = tsr_region_create(
        rt, .name = "bodies", .shape = TSR_SHAPE(16),
        .fields = TSR_FIELDS(TSR_FIELD("id", TSR_I32), TSR_FIELD("mass", TSR_I32)));
    tsr_partition *cyclic_pieces =
        tsr_partition_create(bodies, .tile = TSR_SHAPE(4), .cyclic = TSR_SHAPE(2));
    tsr_launch(rt, .task = tsr_task_create(rt, .name = "stray", .cpu = stray),
               .access = TSR_ACCESS(is("field")
                                        ? TSR_READ(bodies)
                                        : TSR_READ_WRITE(tsr_piece(cyclic_pieces, TSR_POINT(0)))));
    return tsr_finalize(rt) != TSR_OK;
}

static void fields_and_sparse_pieces_are_named(void **state) {
    expect(0, "stray", "HOW=field", ARGS("element (3) of field \"mass\" of region \"bodies\""));
    expect(0, "stray", "HOW=sparse", ARGS("outside its sparse piece", "element (4)"));
}

static void a_crash_is_still_a_crash(void **state) {
    if (SANITIZED) skip();
    expect(2, "stray", "HOW=crash", ARGS("SIGSEGV", "task \"stray\""));
}

/* ---- Arguments ---- */

static tsr_status idle(tsr_call *call) {
    return TSR_OK;
}

static int run_arguments(void) {
    tsr_runtime *rt = tsr_init();
    tsr_task *task = tsr_task_create(rt, .name = "idle", .cpu = idle);
    struct {
        char kind;
        double rate;
    } padded;
    for (int iteration = 0; iteration < 20; iteration++) {
        int odd = iteration == 15 && tsr_rank(rt) == 1;
        memset(&padded, tsr_rank(rt), sizeof padded);
        padded.kind = 'a';
        padded.rate = is("struct") ? odd : 0;
        double numbers[] = {1, is("array") ? odd : 0};
        int number = is("number") ? odd : 0;
        tsr_launch(rt, .task = task, .args = TSR_VALUE(padded));
        tsr_launch(rt, .task = task, .args = TSR_BYTES(numbers, sizeof numbers));
        tsr_index_launch(rt, .task = task, .args = TSR_VALUE(number), .grid = TSR_SHAPE(2));
    }
    return tsr_finalize(rt) != TSR_OK;
}

static void arguments_are_compared_but_for_padding(void **state) {
    expect(2, "arguments", "HOW=padding", NULL);
    expect(2, "arguments", "HOW=number",
           ARGS("diverge", "rank 1 calls tsr_index_launch of task \"idle\"", ".args", __FILE__));
    expect(3, "arguments", "HOW=array", ARGS("diverge", "tsr_launch of task \"idle\"", ".args"));
#ifdef TSR_FINDS_PADDING_
    expect(2, "arguments", "HOW=struct", ARGS("diverge", "tsr_launch of task \"idle\"", ".args"));
#endif
}

/* ---- Settings ---- */

static void expect_warning(const char *setting, const char *warning) {
    struct job_result job =
        JOB(.ranks = 2, .scenario = "arguments", .env = ARGS("HOW=padding", "TSR_CHECK", setting));
    assert_status(&job.run, 0);
    assert_int_equal(count_occurrences(job.run.err, warning), 1);
    job_result_free(&job);
}

static void a_misspelt_setting_is_named_once(void **state) {
    expect_warning("TSR_CHEKC=1",
                   "TSR_CHEKC is no setting, and is ignored; did you mean TSR_CHECK?");
    expect_warning("tsr_workers=1", "did you mean TSR_WORKERS?");
    expect_warning("TSR_NUM_WORKERS=1", "did you mean TSR_WORKERS?");
    expect_warning("TSR_GPU_MEM=1G", "did you mean TSR_GPU_MEMORY?");
    expect_warning("TSR_BANANA=1", "TSR_BANANA is no setting, and is ignored; tsr-info lists them");
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"bytes", run_bytes}, {"stray", run_stray}, {"arguments", run_arguments}, {0}};
    how = getenv("HOW") ?: how;
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chance_is_no_mistake),
        cmocka_unit_test(fields_and_sparse_pieces_are_named),
        cmocka_unit_test(a_crash_is_still_a_crash),
        cmocka_unit_test(arguments_are_compared_but_for_padding),
        cmocka_unit_test(a_misspelt_setting_is_named_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
