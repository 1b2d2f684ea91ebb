/* Mappers from end to end: how they are found, what each callback changes, and their errors. */
#include "tests/programs/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_mapper.h>
#include <tsr_runtime.h>

#define PLUGINS BUILD_DIR "/tests/mapper"

/* ---- The job: three points say where and how they ran, and then gather what all said ---- */

enum { RANKS = 3, LENGTH = RANKS * 16 * 1024, TAG = 42 };

static tsr_status sign(tsr_call *call, int variant) {
    tsr_view log = tsr_call_view(call, 0);
    for (int64_t i = log.lo[0]; i < log.hi[0]; i++)
        TSR_AT(int32_t, log, i) = 10 * tsr_call_rank(call) + variant;
    return TSR_OK;
}

static tsr_status sign_a(tsr_call *call) {
    return sign(call, 0);
}

static tsr_status sign_b(tsr_call *call) {
    return sign(call, 1);
}

/* Prints each point's rank and variant, as in "ran 0a 1a 2a". */
static tsr_status show(tsr_call *call) {
    tsr_view log = tsr_call_view(call, 0);
    char line[32] = "ran";
    for (int p = 0; p < RANKS; p++) {
        int32_t entry = TSR_AT(int32_t, log, p * LENGTH / RANKS);
        snprintf(line + strlen(line), 8, " %d%c", entry / 10 % 10, 'a' + entry % 10);
    }
    puts(line);
    return TSR_OK;
}

static int run_under(const tsr_mapper *mapper) {
    tsr_runtime *rt = tsr_init(.mapper = mapper);
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 1}, {"tp", RANKS}));
    tsr_region *log =
        tsr_region_create(rt, .name = "log", .dtype = TSR_I32, .shape = TSR_SHAPE(LENGTH));
    tsr_task *task = tsr_task_create(rt, .name = "sign",
                                     .variants = TSR_VARIANTS({.name = "a", .cpu = sign_a},
                                                              {.name = "b", .cpu = sign_b},
                                                              {.name = "on_gpu", .cuda = sign_a}));
    tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_WRITE(tsr_shard(log, mesh, "tp"))),
                     .tag = TAG);
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "show", .cpu = show, .effects = true),
                     .access = TSR_ACCESS(TSR_READ(tsr_shard(log, mesh, "*"))), .axes = "tp");
    return tsr_finalize(rt) != TSR_OK;
}

static int run_plain(void) {
    return run_under(NULL);
}

/* ---- A mapper in the program, which checks its queries. The environment gives its answers. ----
 */

struct answers {
    int shift, variant, algorithm;
    bool started, stopped;
};

static int number_from(const char *name) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : 0;
}

static tsr_status start(void **state, const tsr_start_query *query) {
    const tsr_machine *machine = query->machine;
    REQUIRE(machine->rank_count == RANKS && machine->host_count == 1);
    REQUIRE(machine->ranks[RANKS - 1]->workers > 0 && machine->ranks[RANKS - 1]->gpu_arch == 0);
    struct answers *answers = *state;
    REQUIRE(!answers->started);
    *answers = (struct answers){number_from("SHIFT"), number_from("VARIANT"),
                                number_from("ALGORITHM"), .started = true};
    return TSR_OK;
}

static void stop(void *state) {
    ((struct answers *)state)->stopped = true;
}

static void check_launch(const tsr_launch_info *launch) {
    REQUIRE(launch->grid.count == 1 && launch->grid.at[0] == RANKS);
    REQUIRE(!strcmp(launch->axis_names[0], "tp"));
    REQUIRE(launch->mesh_shape.count == 2 && !strcmp(launch->mesh_axis_names[0], "dp"));
    REQUIRE(!launch->mesh_ranks && launch->access_count == 1);

    const tsr_access_info *access = launch->accesses[0];
    REQUIRE(!strcmp(access->region_name, "log") && access->privilege == TSR_PRIVILEGE_WRITE);
    REQUIRE(access->dtype == TSR_I32 && access->bytes == 4 * LENGTH / RANKS);
    REQUIRE(access->split_axes == 1);
}

static int place(void *state, const tsr_place_query *query) {
    if (strcmp(query->task_name, "sign")) return query->default_rank;
    check_launch(query->launch);
    REQUIRE(query->tag == TAG && query->point_count == RANKS && query->rank_count == RANKS);
    REQUIRE(query->point.at[0] == query->point_index && query->default_rank == query->point_index);
    REQUIRE(query->mesh_point.at[0] == 0 && query->mesh_point.at[1] == query->point_index);

    int shift = ((const struct answers *)state)->shift;
    return abs(shift) < RANKS ? (query->default_rank + shift) % RANKS : shift;
}

static int choose_variant(void *state, const tsr_variant_query *query) {
    if (strcmp(query->task_name, "sign")) return query->default_variant;
    check_launch(query->launch);
    REQUIRE(query->tag == TAG && query->variant_count == 3 && query->default_variant == 0);
    REQUIRE(!strcmp(query->variants[1]->name, "b") && query->variants[1]->usable);
    REQUIRE(query->variants[2]->processor == TSR_PROCESSOR_CUDA && !query->variants[2]->usable);
    return query->point_index == 1 ? ((const struct answers *)state)->variant : 0;
}

static void choose_collective(void *state, const tsr_collective_query *query,
                              tsr_collective_choice *choice) {
    REQUIRE(!strcmp(query->task_name, "show") && !strcmp(query->region_name, "log"));
    REQUIRE(query->kind == TSR_ALL_GATHER && query->bytes == 4 * LENGTH && !query->on_gpu);
    REQUIRE(query->group_size == RANKS && query->group[RANKS - 1] == RANKS - 1);
    REQUIRE(!strcmp(query->axes, "tp"));
    int algorithm = ((const struct answers *)state)->algorithm;
    if (algorithm) choice->algorithm = (tsr_algorithm)algorithm;
}

static int run_own(void) {
    struct answers answers = {0};
    tsr_mapper own =
        TSR_MAPPER_INIT(.name = "own", .place = place, .choose_variant = choose_variant,
                        .choose_collective = choose_collective, .start = start, .stop = stop,
                        .state = &answers);
    int status = run_under(&own);
    REQUIRE(answers.stopped == answers.started);
    return status;
}

static const struct scenario scenarios[] = {{"plain", run_plain}, {"own", run_own}, {0}};

/* ---- What runs ---- */

#define expect_run(ran, algorithm, ...) check_run(ran, algorithm, JOB(.ranks = RANKS, __VA_ARGS__))

static void check_run(const char *ran, const char *algorithm, struct job_result job) {
    assert_status(&job.run, 0);
    assert_contains(job.run.out, ran);
    assert_int_equal(count_occurrences(job.run.out, ran), RANKS);
    for (const char *const *name = ARGS("direct", "ring", "tree", "nccl"); *name; name++)
        assert_int_equal(stats_named(job.stats, "algorithms", *name) > 0,
                         !strcmp(*name, algorithm));
    job_result_free(&job);
}

static void test_each_callback_changes_what_runs(void **state) {
    (void)state;
    expect_run("ran 0a 1a 2a", "ring", .scenario = "plain");
    expect_run("ran 0a 1a 2a", "ring", .scenario = "own");
    expect_run("ran 1a 2a 0a", "ring", .scenario = "own", .env = ARGS("SHIFT=1"));
    expect_run("ran 0a 1b 2a", "ring", .scenario = "own", .env = ARGS("VARIANT=1"));
    expect_run("ran 0a 1a 2a", "direct", .scenario = "own", .env = ARGS("ALGORITHM=1"));
    expect_run("ran 0a 1a 2a", "tree", .scenario = "own", .env = ARGS("ALGORITHM=3"));
}

static void test_installed_plugin_by_name(void **state) {
    (void)state;
    expect_run("ran 0a 1a 2a", "direct", .scenario = "plain", .env = ARGS("TSR_MAPPER=nvl72.so"),
               .directory = "/");
    expect_run("ran 0a 1a 2a", "direct", .scenario = "plain", .env = ARGS("TSR_MAPPER=nvl72"));
}

static void test_plugin_by_path_or_in_the_current_directory(void **state) {
    (void)state;
    const char *by_path = "TSR_MAPPER=" PLUGINS "/last.so";
    const char *const *settings =
        ARGS(by_path, "TSR_MAPPER=../mapper/last.so", "TSR_MAPPER=last.so", "TSR_MAPPER=last");
    /* The setting overrides the program's own mapper, which would shift the points. */
    for (; *settings; settings++)
        expect_run("ran 2b 2b 2b", "none", .scenario = "own", .env = ARGS(*settings, "SHIFT=1"),
                   .directory = PLUGINS);
}

/* ---- Files in a directory of the test's own ---- */

static int make_directory(void **state) {
    *state = strdup("/tmp/tessera test-XXXXXX");
    return !mkdtemp(*state);
}

static void shell(const char *directory, const char *script) {
    struct outcome run =
        RUN(ARGS("sh", "-ec", script), .directory = directory, .env = ARGS("B=" BUILD_DIR));
    assert_status(&run, 0);
    outcome_free(&run);
}

static int remove_directory(void **state) {
    struct outcome run = RUN(ARGS("rm", "-r", *state));
    int status = run.status;
    outcome_free(&run);
    free(*state);
    return status;
}

static void test_plugins_follow_a_moved_library(void **state) {
    shell(*state, "mkdir -p lib/tessera; cp \"$B\"/libtessera.so.0 lib;"
                  "cp \"$B\"/tests/mapper/last.so lib/tessera/moved.so;"
                  "cp \"$B\"/tests/mapper/future.so moved.so");
    /* The installed plugin wins over the one of its name in the current directory. */
    expect_run("ran 2b 2b 2b", "none", .scenario = "plain", .directory = *state,
               .env = ARGS("LD_LIBRARY_PATH=lib", "TSR_MAPPER=moved.so"));
}

/* ---- Errors ---- */

#define expect_error(words, ...) check_error(words, JOB(__VA_ARGS__))

static void check_error(const char *const *words, struct job_result job) {
    assert_in_range(job.run.status, 1, 98);
    for (const char *const *word = words; *word; word++)
        assert_contains(job.run.err, *word);
    assert_int_equal(count_occurrences(job.run.err, words[0]), 1);
    assert_null(strstr(job.run.out, "ran"));
    job_result_free(&job);
}

static void test_unusable_plugins(void **state) {
    shell(*state,
          "cp \"$B\"/tests/mapper/*.so .; echo text >text.so; head -c 2000 last.so >cut.so");
    const char *const *cases[] = {
        ARGS("TSR_MAPPER=absent.so", "mapper \"absent.so\"", "no such file", "/plugins", *state),
        ARGS("TSR_MAPPER=./nvl72.so", "mapper \"./nvl72.so\"", "no such file"),
        ARGS("TSR_MAPPER=text.so", "mapper \"text.so\"", "cannot be loaded"),
        ARGS("TSR_MAPPER=cut.so", "mapper \"cut.so\"", "cut short"),
        ARGS("TSR_MAPPER=other.so", "mapper \"other.so\"", "not a mapper"),
        ARGS("TSR_MAPPER=future.so", "mapper \"future.so\"", "ABI version 99"),
        ARGS("TSR_MAPPER=unwilling.so", "mapper \"unwilling\"", "start failed"),
    };
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++)
        for (int ranks = 0; ranks <= RANKS; ranks += RANKS)
            expect_error(cases[c] + 1, .ranks = ranks, .scenario = "plain",
                         .env = ARGS(cases[c][0]), .directory = *state);
}

static void test_impossible_answers(void **state) {
    (void)state;
    const char *const *cases[] = {
        ARGS("SHIFT=3", "mapper \"own\"", "point (0) of task \"sign\"", "on rank 3"),
        ARGS("SHIFT=-5", "mapper \"own\"", "on rank -5", "test_mappers.c:"),
        ARGS("VARIANT=3", "mapper \"own\"", "variant 3 for point (1) of task \"sign\""),
        ARGS("VARIANT=-1", "mapper \"own\"", "variant -1"),
        ARGS("VARIANT=2", "mapper \"own\"", "variant \"on_gpu\"", "rank 1 cannot run it"),
        ARGS("ALGORITHM=9", "mapper \"own\"", "algorithm 9", "all_gather of region \"log\""),
        ARGS("ALGORITHM=6", "mapper \"own\"", "chose NCCL"),
        ARGS("ALGORITHM=7", "mapper \"own\"", "chose NVLS"),
    };
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++)
        expect_error(cases[c] + 1, .ranks = RANKS, .scenario = "own", .env = ARGS(cases[c][0]));
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_callback_changes_what_runs),
        cmocka_unit_test(test_installed_plugin_by_name),
        cmocka_unit_test(test_plugin_by_path_or_in_the_current_directory),
        cmocka_unit_test(test_plugins_follow_a_moved_library),
        cmocka_unit_test(test_unusable_plugins),
        cmocka_unit_test(test_impossible_answers),
    };
    return cmocka_run_group_tests(tests, make_directory, remove_directory);
}
