/* What TSR_GRAPH draws. */
#include "tests/profile/trace.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>

static tsr_status nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static int run_calls(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .name = "x", .dtype = TSR_F64, .shape = TSR_SHAPE(8));
    tsr_region *sum = tsr_region_create(rt, .name = "\"a\" &lt; \\N \xff", .dtype = TSR_F64,
                                        .shape = TSR_SHAPE(1));
    tsr_partition *halves = tsr_partition_create(x, .blocks = TSR_SHAPE(2));
    tsr_region *left = tsr_piece(halves, TSR_POINT(0)), *right = tsr_piece(halves, TSR_POINT(1));
    tsr_task *task = tsr_task_create(rt, .name = "work", .cpu = nothing);
    double value = 0;

    tsr_region_fill(x, TSR_VALUE(value));                                     /* 1 */
    tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(left))); /* 2 */
    tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ(right)));      /* 3 */
    for (int iteration = 0; iteration < 2; iteration++)                       /* 4 and 5 */
        tsr_index_launch(rt, .task = task,
                         .access = TSR_ACCESS(TSR_READ(halves), TSR_REDUCE(sum, TSR_SUM)));
    tsr_region_read(sum, &value, sizeof value);                               /* 6 */
    tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(left))); /* 7 */
    for (int extra = 0; getenv("MORE") && extra < 1500; extra++)
        tsr_launch(rt, .task = task);
    if (getenv("MORE")) _Exit(3);
    return tsr_finalize(rt) != TSR_OK;
}

/* The caller frees it. */
static char *draw(int ranks, const char *also, int status) {
    char setting[128];
    snprintf(setting, sizeof setting, "TSR_GRAPH=%s", trace_path);
    struct job_result job = JOB(ranks, .scenario = "calls", .env = ARGS(setting, also));
    assert_status(&job.run, status);
    job_result_free(&job);
    struct outcome file = RUN(ARGS("cat", trace_path));
    free(file.err);
    return file.out;
}

static void test_edges_have_their_reasons(void **state) {
    (void)state;
    const char *const *edges =
        ARGS("1 -> 2 [label=\"x\\nWRITE, READ_WRITE\"]", "1 -> 3 [label=\"x\\nWRITE, READ\"]",
             "1 -> 4 [", "2 -> 4 [label=\"x\\nREAD_WRITE, READ\"]", "1 -> 5 [", "2 -> 5 [",
             "4 -> 6 [label=\"\\\"a\\\" &amp;lt; \\\\N ?\\nREDUCE, READ\"]", "5 -> 6 [", "2 -> 7 [",
             "4 -> 7 [label=\"x\\nREAD, READ_WRITE\" color=gray", "5 -> 7 [");
    char *alone = draw(0, NULL, 0), *shared = draw(3, NULL, 0);
    int count = 0;
    for (; edges[count]; count++)
        assert_contains(alone, edges[count]);
    assert_int_equal(count_occurrences(alone, " -> "), count);
    assert_contains(alone, "4 [label=\"work, 2 points\\n");
    assert_contains(alone, "test_graph.c:");
    assert_string_equal(alone, shared);
    free(alone);
    free(shared);
}

static void test_a_long_job_that_dies_leaves_its_start(void **state) {
    (void)state;
    char *text = draw(0, "MORE=1", 3);
    assert_int_equal(count_occurrences(text, " [label=\"work"), 998);
    assert_contains(text, "label=\"the first 1000 calls\";\n}\n");
    assert_int_equal(count_occurrences(text, "}"), 1);
    free(text);
}

static void test_graphviz_shows_names_as_they_are(void **state) {
    (void)state;
    free(draw(0, NULL, 0));
    struct outcome dot = RUN(ARGS("env", "dot", "-Tsvg", trace_path));
    if (dot.status == 127) {
        outcome_free(&dot);
        skip();
    }
    assert_status(&dot, 0);
    assert_string_equal(dot.err, "");
    assert_contains(dot.out, ">&quot;a&quot; &amp;lt; \\N ?<");
    outcome_free(&dot);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {{"calls", run_calls}, {0}};
    if (argc == 2) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        TRACE_TEST(test_edges_have_their_reasons),
        TRACE_TEST(test_a_long_job_that_dies_leaves_its_start),
        TRACE_TEST(test_graphviz_shows_names_as_they_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
