/* The autotuner and the tuning cache. A candidate is made slow by sleeping for milliseconds. Each
 * candidate writes its own number into a region, so a job can print which one really ran.
 *
 * Usage: test-tuning [gpu] */
#include "tests/programs/job.h"
#include "tests/support/setup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_mapper.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { SIDE = 48, LAUNCHES = 3, PAUSE_US = 5000 };

/* Its second access reads what the first writes, and the third gets its number. */
static tsr_status step(tsr_call *call, int number, bool is_slow) {
    tsr_view x = tsr_call_view(call, 0);
    tsr_view again = tsr_call_view(call, 1);
    int launch = *(const int *)tsr_call_args(call);
    if (is_slow) usleep(PAUSE_US);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        for (int64_t j = x.lo[1]; j < x.hi[1]; j++)
            REQUIRE(TSR_AT(int, x, i, j)++ == launch && TSR_AT(int, again, i, j) == launch + 1);
    *(int *)tsr_call_view(call, 2).data = number;
    return TSR_OK;
}

static tsr_status slow(tsr_call *call) {
    return step(call, 1, true);
}

static tsr_status fast(tsr_call *call) {
    return step(call, 2, false);
}

static tsr_status never(tsr_call *call) {
    return tsr_call_fail(call, "it was not to be run");
}

static bool declines(tsr_call *call) {
    (void)call;
    return false;
}

static int number_of(tsr_call *call) {
    return tsr_call_parameter(call, "TENS") + tsr_call_parameter(call, "ONES");
}

static tsr_status fast_at_25(tsr_call *call) {
    return step(call, number_of(call), number_of(call) != 25);
}

static bool is_not_14(tsr_call *call) {
    return number_of(call) != 14;
}

static uint64_t launch_number(tsr_call *call) {
    return (uint64_t) * (const int *)tsr_call_args(call);
}

static int run_steps(tsr_runtime *rt, tsr_task *task, int launches) {
    int ranks = tsr_rank_count(rt);
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(ranks * SIDE, SIDE));
    tsr_region *numbers = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(ranks, 4));
    tsr_partition *rows = tsr_partition_create(x, .blocks = TSR_SHAPE(ranks, 1));
    tsr_partition *each = tsr_partition_create(numbers, .blocks = TSR_SHAPE(ranks, 1));
    for (int launch = 0; launch < launches; launch++)
        tsr_index_launch(rt, .task = task, .args = TSR_VALUE(launch),
                         .access =
                             TSR_ACCESS(TSR_READ_WRITE(rows), TSR_READ(rows), TSR_WRITE(each)));
    int *values = calloc((size_t)ranks * SIDE * SIDE, sizeof *values);
    REQUIRE(!tsr_region_read(x, values, (size_t)ranks * SIDE * SIDE * sizeof *values));
    for (int i = 0; i < ranks * SIDE * SIDE; i++)
        REQUIRE(values[i] == launches);
    REQUIRE(!tsr_region_read(numbers, values, (size_t)ranks * 4 * sizeof *values));
    printf("ran %d\n", values[4 * tsr_rank(rt)]);
    free(values);
    return tsr_finalize(rt);
}

#define SLOW_AND_FAST                                                                              \
    TSR_VARIANTS({.name = "slow", .cpu = slow}, {.cpu = never, .serves = declines},                \
                 {.name = "fast", .cpu = fast}, {.name = "slower", .cpu = slow})

static int variants(void) {
    tsr_runtime *rt = tsr_init();
    return run_steps(
        rt, tsr_task_create(rt, .name = "step", .variants = SLOW_AND_FAST, .tune = true), LAUNCHES);
}

static int unasked(void) {
    tsr_runtime *rt = tsr_init();
    return run_steps(rt, tsr_task_create(rt, .variants = SLOW_AND_FAST), LAUNCHES);
}

static int keyed(void) {
    tsr_runtime *rt = tsr_init();
    tsr_task *task =
        tsr_task_create(rt, .variants = SLOW_AND_FAST, .tune = true, .tuning_key = launch_number);
    return run_steps(rt, task, LAUNCHES);
}

static int last_variant(void *state, const tsr_variant_query *query) {
    (void)state;
    return query->variant_count - 1;
}

static int mapped(void) {
    tsr_runtime *rt =
        tsr_init(.mapper = &(tsr_mapper)TSR_MAPPER_INIT(.choose_variant = last_variant));
    return run_steps(rt, tsr_task_create(rt, .variants = SLOW_AND_FAST, .tune = true), LAUNCHES);
}

static int parameters(void) {
    tsr_runtime *rt = tsr_init();
    tsr_variant variant = {.cpu = fast_at_25,
                           .serves = is_not_14,
                           .parameters = TSR_PARAMETERS({"TENS", TSR_CHOICES(10, 20)},
                                                        {"ONES", TSR_CHOICES(4, 5, 6)})};
    return run_steps(rt, tsr_task_create(rt, .variants = TSR_ARRAY(&variant, 1)), LAUNCHES);
}

static int failing(void) {
    tsr_runtime *rt = tsr_init();
    tsr_variant variant = {.cpu = never, .parameters = TSR_PARAMETERS({"TILE", TSR_CHOICES(8, 4)})};
    tsr_launch(rt,
               .task = tsr_task_create(rt, .name = "frail", .variants = TSR_ARRAY(&variant, 1)));
    return tsr_finalize(rt) != TSR_ERROR_TASK;
}

static tsr_status count_up(tsr_call *call) {
    tsr_view tiled = tsr_call_view(call, 0);
    tsr_view a = tsr_call_field(call, 1, "a");
    tsr_view b = tsr_call_field(call, 1, "b");
    REQUIRE(tiled.order == TSR_BLOCKED && (uintptr_t)tiled.data % 1024 == 0);
    REQUIRE((char *)b.data == (char *)a.data + sizeof(int));
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < SIDE; j++)
            REQUIRE(TSR_ELEMENT(int, tiled, i, j)++ == TSR_AT(int, a, i, j)++ &&
                    TSR_AT(int, a, i, j) == ++TSR_AT(int, b, i, j));
    return TSR_OK;
}

/* The autotuner's private copies keep the operands' layouts. A variant that needs another layout is
 * not a candidate. */
static int laid_out(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(SIDE, SIDE));
    tsr_region *y =
        tsr_region_create(rt, .shape = TSR_SHAPE(SIDE, SIDE),
                          .fields = TSR_FIELDS(TSR_FIELD("a", TSR_I32), TSR_FIELD("b", TSR_I32)));
    tsr_list layouts = TSR_LAYOUTS({.access = 0, .orders = TSR_BLOCKED, .alignment = 1024},
                                   {.access = 1, .interleaved = true});
    tsr_task *task = tsr_task_create(
        rt, .tune = true,
        .variants = TSR_VARIANTS({.cpu = count_up, .layouts = layouts}, {.cpu = never},
                                 {.cpu = count_up, .layouts = layouts}));
    for (int launch = 0; launch < LAUNCHES; launch++)
        tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ_WRITE(x), TSR_READ_WRITE(y)));
    int values[SIDE * SIDE];
    REQUIRE(!tsr_region_read(x, values, sizeof values));
    printf("ran %d\n", values[SIDE * SIDE - 1]);
    return tsr_finalize(rt);
}

static const char STEP[] =
    "#include <tsr_view.h>\n"
    "extern \"C\" __global__ void step(tsr_view x, tsr_view again, tsr_view number, int launch) {\n"
    "    for (long start = clock64(); PAUSE && clock64() - start < 5000000;) {}\n"
    "    for (long i = x.lo[0]; i < x.hi[0]; i++)\n"
    "        for (long j = threadIdx.x; j < x.hi[1]; j += THREADS)\n"
    "            if (TSR_AT(int, x, i, j)++ != launch || TSR_AT(int, again, i, j) != launch + 1)\n"
    "                __trap();\n"
    "    *(int *)number.data = THREADS + PAUSE;\n"
    "}\n";

static tsr_status step_on_gpu(tsr_call *call) {
    return tsr_call_kernel(call, .grid = TSR_SHAPE(1),
                           .block = TSR_SHAPE(tsr_call_parameter(call, "THREADS")));
}

/* No GPU has room for the larger block. The CPU's variant is no candidate. */
static int on_gpu(void) {
    tsr_runtime *rt = tsr_init();
    tsr_variant variant = {.cuda = step_on_gpu,
                           .code = TSR_CODE(.source = STEP),
                           .parameters = TSR_PARAMETERS({"THREADS", TSR_CHOICES(32, 2048)},
                                                        {"PAUSE", TSR_CHOICES(1, 0, 2)})};
    tsr_task *task = tsr_task_create(rt, .name = "step", .cpu = never,
                                     .variants = TSR_ARRAY(&variant, 1), .tune = true);
    return run_steps(rt, task, getenv("TSR_REPRODUCIBLE") ? LAUNCHES : 5000);
}

static tsr_status ask_for_number(tsr_call *call) {
    return number_of(call) ? TSR_OK : TSR_ERROR_TASK;
}

static int mistakes(void) {
    tsr_runtime *rt = tsr_init();
    int many[100] = {0};
    const tsr_variant wrong[] = {
        {.cpu = fast, .parameters = TSR_PARAMETERS({"2D", TSR_CHOICES(1)})},
        {.cpu = fast, .parameters = TSR_PARAMETERS({.name = "A"})},
        {.cpu = fast, .parameters = TSR_PARAMETERS({"A", TSR_CHOICES(1)}, {"A", TSR_CHOICES(1)})},
        {.cpu = fast,
         .parameters = TSR_PARAMETERS({"A", TSR_ARRAY(many, 100)}, {"B", TSR_ARRAY(many, 41)})},
        {.cpu = fast, .code = TSR_CODE(.source = "")},
        {.code = TSR_CODE(.source = "", .ptx = "")},
        {.code = TSR_CODE(.ptx = "", .options = "-O3")},
        {.code = TSR_CODE(.cubin = TSR_VALUE(many))},
        {.code = TSR_CODE(.source = "", .includes = TSR_INCLUDES({"a.h", NULL}))},
    };
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        REQUIRE(!tsr_task_create(rt, .name = "wrong", .variants = TSR_ARRAY(&wrong[i], 1)));
        tsr_error_clear(rt);
    }
    REQUIRE(!tsr_task_create(rt, .cpu = fast, .effects = true, .tune = true));
    tsr_error_clear(rt);
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = ask_for_number));
    return tsr_finalize(rt) != TSR_ERROR_TASK;
}

static const struct scenario scenarios[] = {
    {"variants", variants},     {"unasked", unasked},   {"keyed", keyed},   {"mapped", mapped},
    {"parameters", parameters}, {"laid_out", laid_out}, {"on_gpu", on_gpu}, {"mistakes", mistakes},
    {"failing", failing},       {NULL, NULL},
};

static int new_cache(void **state) {
    return test_directory_create(state) || setenv("XDG_CACHE_HOME", test_directory, 1) ||
           unsetenv("TSR_TUNE") || unsetenv("TSR_REPRODUCIBLE");
}

struct expected {
    int number, tunings, compilations;
    const char *report;
};

static void expect(struct job_result job, struct expected expected) {
    char line[32];
    snprintf(line, sizeof line, "ran %d\n", expected.number);
    assert_status(&job.run, 0);
    assert_contains(job.run.out, line);
    assert_int_equal(count_occurrences(job.run.out, line), count_occurrences(job.run.out, "ran"));
    assert_int_equal(stats_count(job.stats, "tunings"), expected.tunings);
    assert_int_equal(stats_count(job.stats, "compilations"), expected.compilations);
    assert_int_equal(count_occurrences(job.run.err, "is the fastest"), expected.tunings);
    if (expected.report) assert_contains(job.run.err, expected.report);
    job_result_free(&job);
}

#define EXPECT(job, ...) expect(job, (struct expected){.number = __VA_ARGS__})

static void damage_cache(void) {
    struct outcome run =
        RUN(ARGS("find", test_directory, "-type", "f", "-exec", "truncate", "-s", "-1", "{}", "+"));
    assert_status(&run, 0);
    outcome_free(&run);
}

static void test_the_fastest_is_cached(void **state) {
    (void)state;
    EXPECT(JOB(.scenario = "variants"), 2, .tunings = 1,
           .report =
               "tuned \"step\" on i32 48x48, i32 48x48, i32 1x4: \"fast\" is the fastest of 3");
    EXPECT(JOB(.scenario = "variants"), 2);
    EXPECT(JOB(.scenario = "variants", .env = ARGS("TSR_REPRODUCIBLE=1")), 1);
    EXPECT(JOB(.scenario = "variants", .env = ARGS("TSR_TUNE=off")), 1);
    damage_cache();
    EXPECT(JOB(.scenario = "variants"), 2, .tunings = 1);
    EXPECT(JOB(.scenario = "variants"), 2);
}

static void test_what_is_tuned(void **state) {
    (void)state;
    EXPECT(JOB(.scenario = "unasked"), 1);
    EXPECT(JOB(.scenario = "unasked", .env = ARGS("TSR_TUNE=on")), 2, .tunings = 1);
    EXPECT(JOB(.scenario = "mapped"), 1);
    EXPECT(JOB(.scenario = "keyed"), 2, .tunings = LAUNCHES);
    EXPECT(JOB(.scenario = "parameters"), 25, .tunings = 1,
           .report = "TENS=20 ONES=5 is the fastest of 5");
    EXPECT(JOB(.scenario = "parameters", .env = ARGS("TSR_TUNE=off")), 15);
    EXPECT(JOB(.scenario = "laid_out"), LAUNCHES, .tunings = 1, .report = "fastest of 2");
}

static void test_ranks_share_the_work(void **state) {
    (void)state;
    EXPECT(JOB(4, .scenario = "variants"), 2, .tunings = 1);
}

static void test_mistakes_are_named(void **state) {
    (void)state;
    struct job_result job = JOB(.scenario = "mistakes");
    assert_status(&job.run, 0);
    for (const char *const *part = ARGS(
             "a name that a macro could have", "needs values", "an earlier one's name",
             "more than 4096 combinations", "either .cpu or .cuda or .code", "needs one of .source",
             "which are for a .source", "cut short", "no name or no text", "cannot be tuned",
             "parameter \"TENS\", which its variant does not have");
         *part; part++)
        assert_contains(job.run.err, *part);
    job_result_free(&job);
}

static void test_a_failing_candidate_is_named(void **state) {
    (void)state;
    struct job_result job = JOB(.scenario = "failing");
    assert_status(&job.run, 0);
    assert_contains(job.run.err, "tuning \"frail\": \"cpu\" TILE=8 fails");
    assert_contains(job.run.err, "it was not to be run");
    job_result_free(&job);
}

static void test_on_a_gpu(void **state) {
    (void)state;
    const char *const *env = ARGS("TSR_GPU=on", "TSR_NCCL=shared");
    EXPECT(JOB(3, .scenario = "on_gpu", .env = env), 32, .tunings = 1, .compilations = 6,
           .report = "THREADS=32 PAUSE=0 is the fastest of 6");
    struct job_result warm = JOB(.scenario = "on_gpu", .env = env);
    assert_status(&warm.run, 0);
    assert_true(stats_count(warm.stats, "graph_hits") > 0);
    EXPECT(warm, 32);
    damage_cache();
    EXPECT(JOB(.scenario = "on_gpu", .env = ARGS("TSR_GPU=on", "TSR_REPRODUCIBLE=1")), 33,
           .compilations = 1);
}

#define WITH_CACHE(test) cmocka_unit_test_setup_teardown(test, new_cache, test_directory_remove)

int main(int argc, char **argv) {
    const struct CMUnitTest on_cpus[] = {
        WITH_CACHE(test_the_fastest_is_cached),        WITH_CACHE(test_what_is_tuned),
        WITH_CACHE(test_ranks_share_the_work),         WITH_CACHE(test_mistakes_are_named),
        WITH_CACHE(test_a_failing_candidate_is_named),
    };
    const struct CMUnitTest on_gpus[] = {WITH_CACHE(test_on_a_gpu)};
    if (argc < 2) return cmocka_run_group_tests(on_cpus, NULL, NULL);
    if (strcmp(argv[1], "gpu") != 0) return scenario_run(scenarios, argv[1]);
    int status = probe_gpu();
    return status ? status : cmocka_run_group_tests(on_gpus, NULL, NULL);
}
