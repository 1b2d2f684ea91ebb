/* Makes each allocation of a program fail in turn. Each failure must give one error and leak
 * nothing. */
#include "tests/faults/allocator.h"
#include "tests/programs/job.h"

#include <dirent.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { CELLS = 24, LARGE = 1 << 19 };

static tsr_status number_cells(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    if (!tsr_call_scratch(call, 100)) return TSR_ERROR_MEMORY;
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        TSR_AT(int64_t, x, i) = i % 3;
    return TSR_OK;
}

static tsr_status add_up(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        TSR_AT(int64_t, tsr_call_view(call, 1), 0) += TSR_AT(int64_t, x, i);
    return TSR_OK;
}

static tsr_region *vector(tsr_runtime *rt, int64_t length) {
    return tsr_region_create(rt, .name = "x", .dtype = TSR_I64, .shape = TSR_SHAPE(length));
}

static tsr_partition *numbered_blocks(tsr_runtime *rt, tsr_region *x) {
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"p", 3}));
    tsr_partition *blocks = tsr_shard(x, mesh, "p");
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "number", .cpu = number_cells),
                     .access = TSR_ACCESS(TSR_WRITE(blocks)));
    return blocks;
}

/* Each of these returns whether its result is right. */

static bool sums_to(tsr_runtime *rt, tsr_partition *pieces, int iterations, int64_t expected) {
    tsr_region *sum = vector(rt, 1);
    tsr_task *task = tsr_task_create(rt, .name = "add", .cpu = add_up, .effects = iterations == 1);
    for (int iteration = 0; iteration < iterations; iteration++)
        tsr_index_launch(
            rt, .task = task,
            .access = TSR_ACCESS(TSR_READ(pieces, .packed = true), TSR_REDUCE(sum, TSR_SUM)));
    int64_t value = 0;
    tsr_future_wait(tsr_region_read_async(sum, &value, sizeof value));
    tsr_region_destroy(sum);
    return value == iterations * expected;
}

static bool launches(tsr_runtime *rt) {
    tsr_region *x = vector(rt, CELLS);
    numbered_blocks(rt, x);
    tsr_region *large = vector(rt, LARGE);
    tsr_copy(tsr_subregion(large, TSR_POINT(0), TSR_POINT(CELLS)), x);
    tsr_release(tsr_acquire(rt, TSR_WRITE(large)));
    return sums_to(rt, tsr_partition_create(x, .blocks = TSR_SHAPE(2), .halo = TSR_SHAPE(3)), 5,
                   CELLS + 6);
}

static bool sparse_pieces(tsr_runtime *rt) {
    static int64_t buffer[CELLS];
    tsr_region *x = vector(rt, CELLS);
    tsr_attachment *attachment =
        tsr_attach(x, .ranks = TSR_RANKS(0), .buffers = TSR_BUFFERS({.data = buffer}));
    tsr_partition *colours = tsr_partition_by_colour(x, numbered_blocks(rt, x), 3);
    tsr_detach(attachment);
    return sums_to(rt, tsr_partition_union(colours, tsr_partition_image(x, colours)), 1, CELLS);
}

static bool files(tsr_runtime *rt) {
    tsr_region *x = vector(rt, CELLS);
    tsr_region *y = vector(rt, CELLS);
    tsr_save(numbered_blocks(rt, x), .path = "x.safetensors", .tensor = "x");
    tsr_load(y, .path = "x.safetensors");
    tsr_checkpoint(rt, .path = "x.safetensors", .tensors = TSR_TENSORS(TSR_TENSOR("y", y)),
                   .state = TSR_VALUE((int){7}));
    int state = 0;
    tsr_restore(rt, .path = "x.safetensors", .tensors = TSR_TENSORS(TSR_TENSOR("y", x)),
                .state = &state, .state_size = sizeof state);
    return sums_to(rt, tsr_partition_create(x, .blocks = TSR_SHAPE(1)), 1, CELLS) && state == 7;
}

struct reports {
    atomic_int count;
    char first[2048];
};

static void on_error(void *user, tsr_status status, const char *message) {
    (void)status;
    struct reports *reports = user;
    if (!reports->count++) snprintf(reports->first, sizeof reports->first, "%s", message);
}

static int count_entries(const char *path) {
    DIR *directory = opendir(path);
    int count = 0;
    while (readdir(directory))
        count++;
    closedir(directory);
    return count - 2;
}

/* Fails allocation `number`. Returns false if the program made fewer allocations than that. */
static bool fail_one(bool (*program)(tsr_runtime *), long number, int *errors) {
    struct reports reports = {0};
    int descriptors = count_entries("/proc/self/fd");
    allocator_start(number, false);
    tsr_runtime *rt = tsr_init(.on_error = on_error, .user = &reports);
    bool is_right = program(rt);
    tsr_status status = tsr_finalize(rt);
    struct allocator_stats stats = allocator_stop();
    unlink("x.safetensors");
    unlink("stats.json");

    if (stats.blocks || stats.page_bytes || count_entries(".") ||
        count_entries("/proc/self/fd") != descriptors)
        fail_msg("allocation %ld leaks %ld blocks, %ld bytes of pages, or a file: %s", number,
                 stats.blocks, stats.page_bytes, reports.first);
    /* A few failures give no error, because the memory is optional or the results are already
     * complete. */
    if (status == TSR_OK && !is_right) fail_msg("allocation %ld gives a wrong result", number);
    if (reports.count != (status != TSR_OK) || (status != TSR_OK && !stats.refused))
        fail_msg("allocation %ld is reported %d times: %s", number, reports.count, reports.first);
    if (status != TSR_OK && (!strstr(reports.first, "memory") || !strstr(reports.first, " bytes")))
        fail_msg("allocation %ld is reported as: %s", number, reports.first);
    *errors += status != TSR_OK;
    return stats.refused != 0;
}

static void fail_each(bool (*program)(tsr_runtime *)) {
    int errors = 0;
    long number = 1;
    while (fail_one(program, number, &errors))
        number++;
    print_message("%d errors from %ld allocations\n", errors, number - 1);
    assert_true(number > 100 && errors > number * 9 / 10);
}

static void test_launches(void **state) {
    (void)state;
    setenv("TSR_STATS", "stats.json", 1);
    fail_each(launches);
    unsetenv("TSR_STATS");
}

static void test_sparse_pieces(void **state) {
    (void)state;
    fail_each(sparse_pieces);
}

static void test_files(void **state) {
    (void)state;
    fail_each(files);
}

/* ---- In processes of their own ---- */

static int run_out_of_memory(bool permanently) {
    tsr_runtime *rt = tsr_init();
    const char *failing = getenv("FAILING");
    if (failing && tsr_rank(rt) == tsr_rank_count(rt) - 1)
        allocator_start(strtol(failing, NULL, 10), permanently);
    bool is_right = launches(rt);
    return tsr_finalize(rt) == TSR_OK && is_right ? 0 : 2;
}

static int run_out_of_memory_once(void) {
    return run_out_of_memory(false);
}

static int run_out_of_memory_permanently(void) {
    return run_out_of_memory(true);
}

static void expect_one_message(struct job_result job, const char *rank) {
    assert_status(&job.run, 1);
    assert_int_equal(count_occurrences(job.run.err, "\n"), 1);
    for (const char *const *word = ARGS(rank, " bytes ", "memory"); *word; word++)
        assert_contains(job.run.err, *word);
    job_result_free(&job);
}

static void test_a_job_ends_with_one_message(void **state) {
    (void)state;
    for (const char *const *failing = ARGS("FAILING=1", "FAILING=60", "FAILING=170"); *failing;
         failing++) {
        expect_one_message(JOB(.ranks = 3, .scenario = "once", .env = ARGS(*failing)), "rank 2");
        expect_one_message(JOB(.ranks = 2, .scenario = "permanent", .env = ARGS(*failing)),
                           "rank 1");
        expect_one_message(JOB(.scenario = "permanent", .env = ARGS(*failing)), "rank 0");
    }
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"once", run_out_of_memory_once}, {"permanent", run_out_of_memory_permanently}, {0}};
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    settings_reset();
    setenv("TSR_WORKERS", "1", 1);
    char directory[] = "/tmp/tessera-test-XXXXXX";
    if (!mkdtemp(directory) || chdir(directory)) return 2;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_launches),
        cmocka_unit_test(test_sparse_pieces),
        cmocka_unit_test(test_files),
        cmocka_unit_test(test_a_job_ends_with_one_message),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return rmdir(directory) || failures;
}
