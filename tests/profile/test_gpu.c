/* On a real GPU: a profile has the device's own times, also through graphs and NCCL. */
#include "tests/profile/trace.h"

#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>

enum { SHORT_US = 30, LONG_US = 90, ITERATIONS = 200, COUNT = 1 << 18, SKIPPED = 77 };

static const char SOURCE[] =
    "#include <tsr_view.h>\n"
    "__device__ long long now() {\n"
    "    long long ns; asm volatile(\"mov.u64 %0, %globaltimer;\" : \"=l\"(ns)); return ns;\n"
    "}\n"
    "extern \"C\" __global__ void spin(tsr_view x, int us) {\n"
    "    for (long long end = now() + 1000LL * us; now() < end;) {}\n"
    "}\n";

static tsr_task *spinner(tsr_runtime *rt, const char *name) {
    const tsr_code *code =
        TSR_CODE(.source = SOURCE, .entry = "spin", .grid = TSR_SHAPE(1), .block = TSR_SHAPE(1));
    return tsr_task_create(
        rt, .name = name,
        .variants = TSR_VARIANTS({.code = code, .never_replay = getenv("NO_GRAPHS") != NULL}));
}

static int run_chain(void) {
    static float values[COUNT];
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .name = "x", .dtype = TSR_F32, .shape = TSR_SHAPE(COUNT));
    tsr_task *brief = spinner(rt, "short"), *lasting = spinner(rt, "long");
    tsr_list access = TSR_ACCESS(TSR_READ_WRITE(x));
    tsr_region_write(x, values, sizeof values);
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        tsr_launch(rt, .task = brief, .args = TSR_VALUE((int){SHORT_US}), .access = access);
        tsr_launch(rt, .task = lasting, .args = TSR_VALUE((int){LONG_US}), .access = access);
    }
    tsr_region_read(x, values, sizeof values);
    return tsr_finalize(rt) != TSR_OK;
}

static int run_sums(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .name = "x", .dtype = TSR_F32, .shape = TSR_SHAPE(COUNT));
    tsr_task *task = spinner(rt, "short");
    tsr_value args = TSR_VALUE((int){SHORT_US});
    tsr_access accesses[] = {TSR_REDUCE(x, TSR_SUM), TSR_READ(x)};
    for (int step = 0; step < 20; step++)
        tsr_index_launch(rt, .task = task, .args = args, .grid = TSR_SHAPE(2),
                         .access = TSR_ACCESS(accesses[step % 2]));
    return tsr_finalize(rt) != TSR_OK;
}

/* A kernel cannot have taken less than it spun for, nor begun before its launch. The host's clock
 * would give a few microseconds for each. */
static void expect_chain(const char *reuse, bool shares) {
    struct job_result job =
        JOB(0, .scenario = "chain", .env = ARGS(trace_setting(), "TSR_GPU=on", reuse));
    assert_status(&job.run, 0);
    json_t *events = trace_load();
    assert_string_not_equal(event_text(events_rank(events, 0), "gpu"), "");
    assert_int_equal(events_count(events, "task", NULL), 2 * ITERATIONS);
    assert_int_equal(events_sum(events, "task", NULL, "estimated") > 0, shares);

    double launched[2 * ITERATIONS + 1] = {0}, last_end = 0, download = 0;
    int near = 0;
    EACH_EVENT(event, events) {
        int launch = (int)event_number(event, "launch");
        if (event_is(event, "launch", NULL)) launched[launch] = event_number(event, "ts");
        if (!strcmp(event_text(event, "what"), "download")) download = event_number(event, "ts");
        if (!event_is(event, "task", NULL)) continue;
        assert_string_equal(event_text(events_track(events, event), "kind"), "stream");
        assert_true(event_number(event, "ts") >= launched[launch]);
        double share = event_number(event, "dur") / (launch % 2 ? SHORT_US : LONG_US);
        near += share > 0.9 && share < 1.3;
        last_end = event_end(event);
    }
    print_message("%d of %d near; means %.1f and %.1f us; the download began %.1f us after\n", near,
                  2 * ITERATIONS, events_sum(events, "task", "short", "dur") / ITERATIONS,
                  events_sum(events, "task", "long", "dur") / ITERATIONS, download - last_end);
    assert_in_range(near, 2 * ITERATIONS * 8 / 10, 2 * ITERATIONS);
    assert_true(download >= last_end - 20);
    json_decref(events);
    job_result_free(&job);
}

static void test_kernels_have_the_devices_times(void **state) {
    (void)state;
    expect_chain("TSR_REUSE=off", false);
}

static void test_a_timed_batch_is_divided_among_its_kernels(void **state) {
    (void)state;
    expect_chain("TSR_REUSE=on", true);
    expect_chain("NO_GRAPHS=1", true);
}

static void test_nccl_has_a_track(void **state) {
    (void)state;
    struct job_result job =
        JOB(2, .scenario = "sums", .env = ARGS(trace_setting(), "TSR_GPU=on", "TSR_NCCL=shared"));
    assert_status(&job.run, 0);
    json_t *events = trace_load();
    assert_int_equal(events_count(events, "nccl", "x"), stats_count(job.stats, "nccl_calls"));
    assert_true(events_sum(events, "nccl", "x", "bytes") ==
                (double)stats_count(job.stats, "bytes_sent"));
    assert_true(events_count(events, "nccl", "x") >= 20);
    EACH_EVENT(event, events) {
        if (!event_is(event, "nccl", NULL)) continue;
        assert_string_equal(event_text(event, "collective"), "all_reduce");
        assert_true(event_number(event, "dur") > 0 && !event_number(event, "unfinished"));
    }
    json_decref(events);
    job_result_free(&job);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {{"chain", run_chain}, {"sums", run_sums}, {0}};
    if (argc == 2) return scenario_run(scenarios, argv[1]);
    tsr_runtime *rt = tsr_init();
    bool has_gpu = tsr_has_gpu(rt);
    if (tsr_finalize(rt)) return 1;
    if (!has_gpu) return SKIPPED;
    const struct CMUnitTest tests[] = {
        TRACE_TEST(test_kernels_have_the_devices_times),
        TRACE_TEST(test_a_timed_batch_is_divided_among_its_kernels),
        TRACE_TEST(test_nccl_has_a_track),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
