/* Ragged partitions: the random programs, the example, their traffic and memory, and mistakes.
 *
 * Usage: test-ragged cpu|stand-in|gpu|none RAGGED_RANDOM PARTICLES */
#include "tests/programs/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { SKIPPED = 77, PARTICLE = 56 /* bytes */, PIECES = 4 };

static const char *random_programs, *particles;
static char checkpoint[] = "/tmp/tessera-ragged-XXXXXX";

/* ---- Scenarios ---- */

static tsr_runtime *rt;

static tsr_partition *start(void) {
    rt = tsr_init();
    return tsr_ragged_create(rt, .name = "cells", .grid = TSR_SHAPE(PIECES),
                             .fields = TSR_FIELDS(TSR_FIELD("a", TSR_I64), TSR_FIELD("b", TSR_U8)));
}

static tsr_status launch(tsr_task_fn function, tsr_list access) {
    return tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "careless", .cpu = function),
                            .access = access);
}

static tsr_status append_far(tsr_call *call) {
    *(int64_t *)tsr_call_append(call, 0, 2, 1) = 7;
    *(uint8_t *)tsr_call_field(call, 0, "b").data = (uint8_t)tsr_call_point_index(call);
    return TSR_OK;
}

static tsr_status scatter_outside(tsr_call *call) {
    tsr_call_scatter(call, 0, 2)[1] = PIECES;
    return TSR_OK;
}

static tsr_status grow(tsr_call *call) {
    return tsr_call_resize(call, 0, 1);
}

static int beyond_reach(void) {
    launch(append_far, TSR_ACCESS(TSR_APPEND_NEAR(start(), 1)));
    return tsr_finalize(rt) != TSR_OK;
}

static int no_such_piece(void) {
    launch(scatter_outside, TSR_ACCESS(TSR_APPEND(start())));
    return tsr_finalize(rt) != TSR_OK;
}

static int resize_of_a_read(void) {
    launch(grow, TSR_ACCESS(TSR_READ(start())));
    return tsr_finalize(rt) != TSR_OK;
}

static int resize_of_one_field(void) {
    launch(grow, TSR_ACCESS(TSR_READ_WRITE(tsr_fields(start(), "b"))));
    return tsr_finalize(rt) != TSR_OK;
}

static void require_refusal(const char *message) {
    if (!strstr(tsr_error_message(rt), message)) scenario_fail(message, __FILE__, __LINE__);
    REQUIRE(!tsr_error_clear(rt));
}

static tsr_status grow_but_fail_at_0(tsr_call *call) {
    tsr_status status = grow(call);
    return tsr_call_point_index(call) ? status : tsr_call_fail(call, "it stops halfway");
}

static tsr_status do_nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static tsr_partition *dense_blocks(void) {
    return tsr_partition_create(tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(PIECES)),
                                .blocks = TSR_SHAPE(PIECES));
}

/* With a GPU, the task runs there. It must not touch its views. */
static void launch_anywhere(tsr_task_fn function, tsr_list access) {
    tsr_task *task = getenv("ON_GPU") ? tsr_task_create(rt, .cuda = function)
                                      : tsr_task_create(rt, .cpu = function);
    REQUIRE(!tsr_index_launch(rt, .task = task, .access = access));
}

/* The pattern has an x for each piece that should be poisoned. */
static void require_poison(tsr_partition *cells, const char *pattern, const char *cause) {
    tsr_partition *results = dense_blocks();
    launch_anywhere(do_nothing, TSR_ACCESS(TSR_READ(cells), TSR_READ_WRITE(results)));
    for (int piece = 0; piece < PIECES; piece++) {
        int64_t value;
        bool refused = tsr_region_read(tsr_piece(results, TSR_POINT(piece)), &value, sizeof value);
        REQUIRE(refused == (pattern[piece] == 'x'));
        if (refused) require_refusal(cause);
    }
}

static int isolated_failure(void) {
    rt = tsr_init(.isolate_failures = true);
    tsr_partition *cells = tsr_ragged_create(rt, .dtype = TSR_I64, .grid = TSR_SHAPE(PIECES));
    tsr_partition *others = tsr_ragged_create(rt, .dtype = TSR_I64, .grid = TSR_SHAPE(PIECES));
    tsr_partition *dense = dense_blocks();
    launch_anywhere(grow_but_fail_at_0, TSR_ACCESS(TSR_WRITE(cells), TSR_READ_WRITE(dense)));
    launch_anywhere(do_nothing, TSR_ACCESS(TSR_READ_WRITE(cells), TSR_APPEND(cells)));
    require_poison(cells, "xxxx", "it stops halfway");
    launch_anywhere(grow_but_fail_at_0, TSR_ACCESS(TSR_WRITE(cells)));
    require_poison(cells, "x...", "it stops halfway");
    REQUIRE(!tsr_ragged_flatten(cells));
    require_refusal("it stops halfway");

    launch_anywhere(do_nothing, TSR_ACCESS(TSR_READ(dense), TSR_APPEND_NEAR(others, 1)));
    require_poison(others, "xx.x", "it stops halfway");
    launch_anywhere(grow, TSR_ACCESS(TSR_WRITE(others)));
    int64_t lengths[PIECES];
    REQUIRE(!tsr_ragged_lengths(others, lengths, PIECES) && lengths[0] == 1);

    launch(scatter_outside, TSR_ACCESS(TSR_APPEND_NEAR(others, 0)));
    require_poison(others, "xxxx", "which has 4 pieces");
    return tsr_finalize(rt) != TSR_OK;
}

static int refusals(void) {
    tsr_partition *cells = start();
    tsr_region *dense = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(PIECES));
    tsr_partition *blocks = tsr_partition_create(dense, .blocks = TSR_SHAPE(PIECES));
    int64_t values[PIECES];
    launch(grow, TSR_ACCESS(TSR_APPEND(blocks)));
    require_refusal("needs a partition from tsr_ragged_create");
    launch(grow, TSR_ACCESS(TSR_APPEND(tsr_fields(cells, "a"))));
    require_refusal("needs all its fields");
    launch(grow, TSR_ACCESS(TSR_REDUCE(cells, TSR_SUM)));
    require_refusal("neither reduced into nor packed");
    launch(grow, TSR_ACCESS(TSR_WRITE(cells), TSR_READ(cells)));
    require_refusal("access 1 may only append");
    launch(grow, TSR_ACCESS(TSR_READ(blocks), TSR_WRITE(tsr_piece(cells, TSR_POINT(0)))));
    require_refusal("its points conflict");
    tsr_region_read(tsr_fields(tsr_piece(cells, TSR_POINT(0)), "a"), values, sizeof *values);
    require_refusal("is ragged");
    tsr_copy(blocks, tsr_fields(cells, "a"));
    require_refusal("is ragged");
    tsr_save(cells, .path = "/dev/null");
    require_refusal("is ragged");
    tsr_checkpoint(rt, .path = "/dev/null",
                   .tensors = TSR_TENSORS(TSR_TENSOR("c", tsr_fields(cells, "a"))));
    require_refusal("takes all the fields");
    tsr_ragged_flatten(blocks);
    require_refusal("is not ragged");
    tsr_ragged_lengths(cells, values, PIECES - 1);
    require_refusal("takes 32 bytes");
    tsr_ragged_create(rt, .dtype = TSR_I64, .grid = TSR_SHAPE(0));
    require_refusal("needs a .grid");
    tsr_ragged_create(rt, .dtype = TSR_I64, .grid = TSR_SHAPE(2), .ranks = TSR_RANKS(0));
    require_refusal("needs one for each piece");
    return tsr_finalize(rt) != TSR_OK;
}

/* Each run adds one element from each point to piece 2. */
static int resume(void) {
    tsr_partition *cells = start();
    const char *path = getenv("CHECKPOINT");
    int64_t runs = 0;
    bool found;
    REQUIRE(!tsr_restore(rt, .path = path, .tensors = TSR_TENSORS(TSR_TENSOR("c", cells)),
                         .state = &runs, .state_size = sizeof runs, .found = &found));
    REQUIRE(found == (runs > 0) && runs < 3);
    launch(append_far, TSR_ACCESS(TSR_APPEND(cells)));
    runs++;
    tsr_checkpoint(rt, .path = path, .tensors = TSR_TENSORS(TSR_TENSOR("c", cells)),
                   .state = TSR_VALUE(runs));
    uint8_t points[3 * PIECES];
    REQUIRE(!tsr_region_read(tsr_ragged_flatten(tsr_fields(cells, "b")), points, runs * PIECES));
    for (int i = 0; i < runs * PIECES; i++)
        REQUIRE(points[i] == i % PIECES);
    if (tsr_rank(rt) == 0) printf("run %d\n", (int)runs);
    return tsr_finalize(rt) != TSR_OK;
}

enum { DEALT = 1000 };

/* Single appends to all pieces in turn, with a scatter now and then, through reordered fields. */
static tsr_status deal(tsr_call *call) {
    for (int i = 0; i < DEALT; i++) {
        if (i % 37)
            *(uint8_t *)tsr_call_append(call, 0, i % PIECES, 1) = (uint8_t)i;
        else {
            *tsr_call_scatter(call, 0, 1) = i % PIECES;
            *(uint8_t *)tsr_call_view(call, 0).data = (uint8_t)i;
        }
        *(int64_t *)tsr_call_field(call, 0, "a").data = i;
    }
    return TSR_OK;
}

static int single_appends(void) {
    tsr_partition *cells = start();
    launch(deal, TSR_ACCESS(TSR_APPEND(tsr_fields(cells, "b,a"))));
    static int64_t a[PIECES][PIECES][DEALT / PIECES];
    static uint8_t b[PIECES][PIECES][DEALT / PIECES];
    tsr_region *flat = tsr_ragged_flatten(cells);
    tsr_region_read(tsr_fields(flat, "a"), a, sizeof a);
    tsr_region_read(tsr_fields(flat, "b"), b, sizeof b);
    for (int point = 0; point < PIECES; point++)
        for (int i = 0; i < DEALT; i++)
            REQUIRE(a[i % PIECES][point][i / PIECES] == i &&
                    b[i % PIECES][point][i / PIECES] == (uint8_t)i);
    return tsr_finalize(rt) != TSR_OK;
}

enum { TEMPORARIES = 40, TEMPORARY_LENGTH = 1 << 17 };

static tsr_status lengthen(tsr_call *call) {
    if (tsr_call_resize(call, 0, TEMPORARY_LENGTH)) return TSR_ERROR_TASK;
    memset(tsr_call_view(call, 0).data, 1, TEMPORARY_LENGTH * sizeof(int64_t));
    return TSR_OK;
}

static int temporaries(void) {
    rt = tsr_init();
    for (int step = 0; step < TEMPORARIES; step++) {
        tsr_partition *lists = tsr_ragged_create(rt, .grid = TSR_SHAPE(PIECES), .dtype = TSR_I64);
        launch(lengthen, TSR_ACCESS(TSR_WRITE(lists)));
        tsr_partition_destroy(lists);
    }
    return tsr_finalize(rt) != TSR_OK;
}

static tsr_status append_to_own(tsr_call *call) {
    void *added = tsr_call_append(call, 0, tsr_call_point_index(call), TEMPORARY_LENGTH);
    if (added) memset(added, 1, TEMPORARY_LENGTH * sizeof(int64_t));
    return TSR_OK;
}

static int disposed_temporaries(void) {
    rt = tsr_init();
    tsr_allow_disposal(rt);
    for (int step = 0; step < TEMPORARIES; step++) {
        tsr_partition *lists = tsr_ragged_create(rt, .grid = TSR_SHAPE(PIECES), .dtype = TSR_I64);
        launch(append_to_own, TSR_ACCESS(TSR_APPEND_NEAR(lists, 0)));
        tsr_partition_dispose(rt, lists);
    }
    return tsr_finalize(rt) != TSR_OK;
}

enum { MANY_PIECES = 8000, STRIDE = 1024 };

static tsr_status append_to_six(tsr_call *call) {
    for (int64_t i = 0; i < 6; i++) {
        int64_t piece = (tsr_call_point_index(call) + i * STRIDE) % MANY_PIECES;
        *(int64_t *)tsr_call_append(call, 0, piece, 1) = i;
    }
    return TSR_OK;
}

/* A table of all pieces for each point would take 250 MiB. */
static int many_pieces(void) {
    static int64_t lengths[MANY_PIECES];
    struct rusage before, after;
    rt = tsr_init();
    tsr_partition *lists = tsr_ragged_create(rt, .grid = TSR_SHAPE(MANY_PIECES), .dtype = TSR_I64);
    getrusage(RUSAGE_SELF, &before);
    launch(append_to_six, TSR_ACCESS(TSR_APPEND(lists)));
    REQUIRE(tsr_ragged_lengths(lists, lengths, MANY_PIECES) == TSR_OK);
    for (int p = 0; p < MANY_PIECES; p++)
        REQUIRE(lengths[p] == 6);
    getrusage(RUSAGE_SELF, &after);
    REQUIRE(SANITIZED || after.ru_maxrss - before.ru_maxrss < 100 << 10);
    return tsr_finalize(rt) != TSR_OK;
}

static const struct scenario scenarios[] = {
    SCENARIO(many_pieces),    SCENARIO(disposed_temporaries), SCENARIO(beyond_reach),
    SCENARIO(no_such_piece),  SCENARIO(resize_of_a_read),     SCENARIO(resize_of_one_field),
    SCENARIO(refusals),       SCENARIO(isolated_failure),     SCENARIO(resume),
    SCENARIO(single_appends), SCENARIO(temporaries),          {0}};

/* ---- Tests ---- */

/* Returns the job's total of one count. */
static int64_t count_of(int ranks, const char *const *argv, const char *const *env,
                        const char *key) {
    struct job_result job = JOB(.ranks = ranks, .argv = argv, .env = env);
    assert_status(&job.run, 0);
    if (argv[0] == particles) assert_contains(job.run.out, "the result is right");
    int64_t count = stats_count(job.stats, key);
    job_result_free(&job);
    return count;
}

static void run_seeds(int ranks, const char *first, const char *last, const char *const *env,
                      const char *key) {
    assert_true(count_of(ranks, ARGS(random_programs, first, last, checkpoint), env, key) > 0);
}

static void test_random_programs(void **state) {
    (void)state;
    run_seeds(1, "1", "15", ARGS("TSR_WORKERS=3"), "tasks");
    run_seeds(3, "1", "25", NULL, "bytes_sent");
    run_seeds(2, "26", "32", ARGS("TSR_WORKERS=2", "TSR_WINDOW=1"), "bytes_sent");
    run_seeds(5, "33", "38", ARGS("TSR_CHECK=1", "TSR_REUSE=off"), "bytes_sent");
}

static void test_random_programs_on_stand_ins(void **state) {
    (void)state;
    run_seeds(1, "1", "10", ARGS("TSR_GPU=on"), "gpu_tasks");
    run_seeds(3, "11", "20", ARGS("TSR_GPU=on", "STAND_IN_GPUS=3"), "gpu_tasks");
}

static void test_single_appends_keep_their_order(void **state) {
    (void)state;
    struct job_result job = JOB(.ranks = 3, .scenario = "single_appends");
    assert_status(&job.run, 0);
    job_result_free(&job);
}

static void test_a_point_pays_only_for_the_pieces_that_it_names(void **state) {
    (void)state;
    struct job_result job = JOB(.scenario = "many_pieces");
    assert_status(&job.run, 0);
    job_result_free(&job);
}

static void test_particles(void **state) {
    (void)state;
    const char *const *argv = ARGS(particles, "--count=20000", "--steps=150");
    assert_int_equal(count_of(1, argv, NULL, "bytes_sent"), 0);
    assert_true(count_of(3, argv, NULL, "bytes_sent") > 0);
    count_of(3, ARGS(particles, "--count=2", "--slabs=2"), NULL, "tasks");
    count_of(0, ARGS(particles, "--count=0", "--slabs=1"), NULL, "tasks");
}

/* What 100 more steps add to a count, on 6 ranks with a slab of 10,000 particles each. */
static int64_t added_by_steps(const char *key) {
    return count_of(6, ARGS(particles, "--count=60000", "--slabs=6", "--steps=110"), NULL, key) -
           count_of(6, ARGS(particles, "--count=60000", "--slabs=6", "--steps=10"), NULL, key);
}

static void test_only_migrants_travel_and_only_to_neighbours(void **state) {
    (void)state;
    assert_int_equal(added_by_steps("messages"), 100 * 6 * 2);
    assert_in_range(added_by_steps("bytes_sent"), 100 * 570 * PARTICLE, 100 * 630 * PARTICLE);
    assert_int_equal(added_by_steps("plan_misses"), 0);
}

static void test_memory_follows_the_particles(void **state) {
    (void)state;
    int64_t peak =
        count_of(1, ARGS(particles, "--count=100000", "--steps=300"), NULL, "peak_memory");
    assert_in_range(peak, 100000 * PARTICLE, 150000 * PARTICLE);
}

/* A step has a quarter more than its pieces, and as much again in its outboxes. */
static void expect_few_temporaries(int ranks, const char *scenario, int steps) {
    const int64_t piece = TEMPORARY_LENGTH * (int64_t)sizeof(int64_t);
    struct job_result job = JOB(.ranks = ranks, .scenario = scenario, .env = ARGS("TSR_WORKERS=2"));
    assert_status(&job.run, 0);
    assert_in_range(stats_count(job.stats, "peak_memory"), piece, piece * PIECES * 3 * steps);
    job_result_free(&job);
}

static void test_destroyed_partitions_do_not_pile_up(void **state) {
    (void)state;
    expect_few_temporaries(1, "temporaries", 1);
    expect_few_temporaries(1, "disposed_temporaries", 2);
    expect_few_temporaries(2, "disposed_temporaries", 4);
}

static void test_a_dry_run_plays_the_messages(void **state) {
    (void)state;
    struct job_result job =
        JOB(.ranks = 4, .options = ARGS("--dry-run"), .argv = ARGS(particles, "--steps=3"));
    assert_status(&job.run, 0);
    job_result_free(&job);
}

static void test_a_checkpoint_resumes_on_other_ranks(void **state) {
    (void)state;
    char setting[64];
    snprintf(setting, sizeof setting, "CHECKPOINT=%s", checkpoint);
    unlink(checkpoint);
    for (int run = 0; run < 3; run++) {
        struct job_result job =
            JOB(.ranks = (int[]){3, 1, 2}[run], .scenario = "resume", .env = ARGS(setting));
        assert_status(&job.run, 0);
        assert_contains(job.run.out, ((const char *[]){"run 1", "run 2", "run 3"})[run]);
        job_result_free(&job);
    }
}

static void expect_failure(int ranks, const char *scenario, const char *message) {
    struct job_result job = JOB(.ranks = ranks, .scenario = scenario);
    assert_status(&job.run, 1);
    assert_contains(job.run.err, message);
    assert_contains(job.run.err, "test_ragged.c:");
    job_result_free(&job);
}

static void test_mistakes(void **state) {
    (void)state;
    expect_failure(2, "beyond_reach",
                   "point 0 of task \"careless\" appends to piece 2 of \"cells\", which is beyond");
    expect_failure(0, "no_such_piece", "piece 4 of \"cells\", which has 4 pieces");
    expect_failure(0, "resize_of_a_read", "is neither a WRITE nor a READ_WRITE");
    expect_failure(0, "resize_of_one_field", "lacks some of the fields");
    struct job_result job = JOB(.ranks = 2, .scenario = "refusals");
    assert_status(&job.run, 0);
    job_result_free(&job);
}

static void isolate_failures(const char *const *env) {
    struct job_result job = JOB(.ranks = 1, .scenario = "isolated_failure", .env = env);
    assert_status(&job.run, 0);
    job_result_free(&job);
}

static void test_a_failure_poisons_only_what_depends_on_it(void **state) {
    (void)state;
    isolate_failures(ARGS("TSR_WORKERS=2"));
}

static void test_poison_follows_copies_on_the_gpu(void **state) {
    (void)state;
    isolate_failures(ARGS("TSR_GPU=on", "ON_GPU=1"));
}

static void test_particles_on_the_gpu(void **state) {
    (void)state;
    const char *const *argv = ARGS(particles, "--count=200000", "--steps=30", "--slabs=6");
    assert_int_equal(count_of(1, argv, ARGS("TSR_GPU=on"), "gpu_tasks"), 6 * 30);
    assert_int_equal(count_of(3, argv, ARGS("TSR_GPU=on"), "gpu_tasks"), 6 * 30);
}

static bool has_gpu(void) {
    struct outcome probe = RUN(ARGS(particles, "--help"), .env = ARGS("TSR_GPU=on"));
    bool found = probe.status == 0;
    outcome_free(&probe);
    return found;
}

static int run_group(const char *group) {
    const struct CMUnitTest on_cpus[] = {
        cmocka_unit_test(test_random_programs),
        cmocka_unit_test(test_single_appends_keep_their_order),
        cmocka_unit_test(test_a_point_pays_only_for_the_pieces_that_it_names),
        cmocka_unit_test(test_particles),
        cmocka_unit_test(test_only_migrants_travel_and_only_to_neighbours),
        cmocka_unit_test(test_memory_follows_the_particles),
        cmocka_unit_test(test_destroyed_partitions_do_not_pile_up),
        cmocka_unit_test(test_a_dry_run_plays_the_messages),
        cmocka_unit_test(test_a_checkpoint_resumes_on_other_ranks),
        cmocka_unit_test(test_mistakes),
        cmocka_unit_test(test_a_failure_poisons_only_what_depends_on_it),
    };
    const struct CMUnitTest on_stand_ins[] = {
        cmocka_unit_test(test_random_programs_on_stand_ins),
        cmocka_unit_test(test_poison_follows_copies_on_the_gpu)};
    const struct CMUnitTest on_gpu[] = {cmocka_unit_test(test_particles_on_the_gpu),
                                        cmocka_unit_test(test_poison_follows_copies_on_the_gpu)};
    if (!strcmp(group, "cpu")) return cmocka_run_group_tests(on_cpus, NULL, NULL);
    if (!strcmp(group, "stand-in")) return cmocka_run_group_tests(on_stand_ins, NULL, NULL);
    if (!strcmp(group, "gpu") && has_gpu()) return cmocka_run_group_tests(on_gpu, NULL, NULL);
    puts("skipped: there is no GPU, or nvcc was not found");
    return SKIPPED;
}

int main(int argc, char **argv) {
    if (argc == 2) return scenario_run(scenarios, argv[1]);
    int file = argc == 4 ? mkstemp(checkpoint) : -1;
    if (file < 0) return 2;
    close(file);
    random_programs = argv[2];
    particles = argv[3];
    int status = run_group(argv[1]);
    unlink(checkpoint);
    return status;
}
