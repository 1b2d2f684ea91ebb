/* Regions on a GPU: eviction under a cap, a task that can never fit, the program's own device
 * buffers, and more than 2^32 elements. The tasks only copy and set bytes, through the driver, so
 * no toolkit is needed. */
#include "tests/programs/job.h"
#include "tests/support/setup.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>

enum { MIB = 1 << 20, CAP = 4 * MIB, ROWS = 256, COLS = 64 * 1024, PIECES = 16, EXIT_SKIP = 77 };

static struct {
    int (*cuDeviceGetCount)(int *count);
    int (*cuDevicePrimaryCtxRetain)(void **context, int device);
    int (*cuCtxSetCurrent)(void *context);
    int (*cuCtxSynchronize)(void);
    int (*cuMemAlloc_v2)(uint8_t **data, size_t size);
    int (*cuMemFree_v2)(uint8_t *data);
    int (*cuMemcpy)(void *to, const void *from, size_t size);
    int (*cuMemcpyAsync)(void *to, const void *from, size_t size, struct CUstream_st *stream);
    int (*cuMemsetD8Async)(void *to, unsigned char value, size_t size, struct CUstream_st *stream);
} driver;

#define LOAD(library, name) REQUIRE((*(void **)&driver.name = dlsym(library, #name)) != NULL)

/* Also makes the rank's GPU current on this thread. */
static tsr_runtime *start(void) {
    tsr_runtime *rt = tsr_init();
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    REQUIRE(tsr_has_gpu(rt) && library);
    LOAD(library, cuDeviceGetCount);
    LOAD(library, cuDevicePrimaryCtxRetain);
    LOAD(library, cuCtxSetCurrent);
    LOAD(library, cuCtxSynchronize);
    LOAD(library, cuMemAlloc_v2);
    LOAD(library, cuMemFree_v2);
    LOAD(library, cuMemcpy);
    LOAD(library, cuMemcpyAsync);
    LOAD(library, cuMemsetD8Async);

    int count;
    void *context;
    REQUIRE(!driver.cuDeviceGetCount(&count));
    REQUIRE(!driver.cuDevicePrimaryCtxRetain(&context, tsr_rank(rt) % count));
    REQUIRE(!driver.cuCtxSetCurrent(context));
    return rt;
}

static uint8_t pattern(int64_t i) {
    return (uint8_t)((uint64_t)i * 0x9e3779b97f4a7c15 >> 56);
}

static tsr_status copy_rows(tsr_call *call) {
    tsr_view to = tsr_call_view(call, 0), from = tsr_call_view(call, 1);
    size_t width = (size_t)(to.hi[1] - to.lo[1]);
    for (int64_t i = to.lo[0]; i < to.hi[0]; i++)
        REQUIRE(!driver.cuMemcpyAsync(&TSR_AT(uint8_t, to, i, to.lo[1]),
                                      &TSR_AT(uint8_t, from, i, to.lo[1]), width,
                                      tsr_call_cuda_stream(call)));
    return TSR_OK;
}

struct stamp {
    int64_t column; /* in a region of one dimension, the element */
    uint8_t value;
};

/* Sets one column, and keeps the rest. */
static tsr_status stamp_column(tsr_call *call) {
    const struct stamp *stamp = tsr_call_args(call);
    struct CUstream_st *stream = tsr_call_cuda_stream(call);
    tsr_view x = tsr_call_view(call, 0);
    int last = x.dims - 1;
    if (stamp->column < x.lo[last] || stamp->column >= x.hi[last]) return TSR_OK;
    for (int64_t row = 0; row < (last ? x.hi[0] - x.lo[0] : 1); row++) {
        uint8_t *at = (uint8_t *)x.data + row * x.stride[0] + (stamp->column - x.lo[last]);
        if (stream)
            REQUIRE(!driver.cuMemsetD8Async(at, stamp->value, 1, stream));
        else
            *at = stamp->value;
    }
    return TSR_OK;
}

static tsr_task *stamper(tsr_runtime *rt, bool on_gpu) {
    return on_gpu ? tsr_task_create(rt, .name = "stamp", .cuda = stamp_column)
                  : tsr_task_create(rt, .name = "stamp_on_host", .cpu = stamp_column);
}

/* Copies back and forth between two regions of four times the memory limit, with a different
 * partition each time. */
static int exceed_the_cap(void) {
    static uint8_t expected[ROWS][COLS], found[ROWS][COLS];
    const tsr_coords cuts[] = {TSR_SHAPE(PIECES, 1), TSR_SHAPE(1, PIECES), TSR_SHAPE(5, 7)};
    tsr_runtime *rt = start();
    tsr_task *copy = tsr_task_create(rt, .name = "copy", .cuda = copy_rows);
    tsr_region *u[2];
    for (int k = 0; k < 2; k++)
        u[k] = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(ROWS, COLS));
    for (int i = 0; i < ROWS * COLS; i++)
        expected[i / COLS][i % COLS] = pattern(i);
    tsr_region_write(u[0], expected, sizeof expected);

    for (int t = 0; t < 8; t++) {
        tsr_partition *to = tsr_partition_create(u[1 - t % 2], .blocks = cuts[t % 3]);
        tsr_partition *from =
            tsr_partition_create(u[t % 2], .blocks = cuts[t % 3], .halo = TSR_SHAPE(t / 4, t / 4));
        struct stamp stamp = {t * 8191, (uint8_t)(t + 1)};
        tsr_index_launch(rt, .task = copy, .access = TSR_ACCESS(TSR_WRITE(to), TSR_READ(from)));
        tsr_index_launch(rt, .task = stamper(rt, t != 3), .args = TSR_VALUE(stamp),
                         .access = TSR_ACCESS(TSR_READ_WRITE(to)));
        for (int i = 0; i < ROWS; i++)
            expected[i][stamp.column] = stamp.value;
    }
    REQUIRE(tsr_region_read(u[0], found, sizeof found) == TSR_OK);
    REQUIRE(!memcmp(found, expected, sizeof found));
    return tsr_finalize(rt) != TSR_OK;
}

/* Two of these regions fit on the GPU, but three do not. */
static int destroy_as_it_goes(void) {
    tsr_runtime *rt = start();
    for (int t = 0; t < 200; t++) {
        tsr_region *x = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(CAP / 2));
        struct stamp stamp = {t, 1};
        tsr_launch(rt, .task = stamper(rt, true), .args = TSR_VALUE(stamp),
                   .access = TSR_ACCESS(TSR_READ_WRITE(x)));
        tsr_region_destroy(x);
    }
    return tsr_finalize(rt) != TSR_OK;
}

static int never_fit(void) {
    tsr_runtime *rt = start();
    tsr_region *left =
        tsr_region_create(rt, .name = "left", .dtype = TSR_U8, .shape = TSR_SHAPE(2, MIB));
    tsr_region *right =
        tsr_region_create(rt, .name = "right", .dtype = TSR_U8, .shape = TSR_SHAPE(3, MIB));
    tsr_launch(rt, .task = tsr_task_create(rt, .name = "greedy", .cuda = copy_rows),
               .access = TSR_ACCESS(TSR_WRITE(left), TSR_READ(right)));
    return tsr_finalize(rt) == TSR_ERROR_MEMORY ? 1 : 0;
}

static uint8_t *device_buffer;

static tsr_status stamp_in_place(tsr_call *call) {
    REQUIRE(tsr_call_view(call, 0).data == device_buffer);
    return stamp_column(call);
}

/* Each rank's buffer is larger than the cap, which is only for the runtime's own memory. */
static int attach_device_buffers(void) {
    enum { SIZE = 2 * CAP };
    static uint8_t host[SIZE];
    tsr_runtime *rt = start();
    int rank = tsr_rank(rt), ranks = tsr_rank_count(rt);
    for (int i = 0; i < SIZE; i++)
        host[i] = pattern(i + rank);
    REQUIRE(!driver.cuMemAlloc_v2(&device_buffer, SIZE));
    REQUIRE(!driver.cuMemcpy(device_buffer, host, SIZE) && !driver.cuCtxSynchronize());

    tsr_region *x =
        tsr_region_create(rt, .name = "x", .dtype = TSR_U8, .shape = TSR_SHAPE(ranks, SIZE));
    tsr_partition *rows = tsr_partition_create(x, .blocks = TSR_SHAPE(ranks, 1));
    REQUIRE(!tsr_attach(rows, .buffers = TSR_BUFFERS({.piece = rank, .data = device_buffer})));
    REQUIRE(strstr(tsr_error_message(rt), ".on_gpu") && !tsr_error_clear(rt));
    REQUIRE(
        !tsr_attach(rows, .buffers = TSR_BUFFERS({.piece = rank, .data = host}), .on_gpu = true));
    REQUIRE(strstr(tsr_error_message(rt), "GPU") && !tsr_error_clear(rt));

    tsr_attachment *attachment = tsr_attach(
        rows, .buffers = TSR_BUFFERS({.piece = rank, .data = device_buffer}), .on_gpu = true);
    tsr_task *in_place = tsr_task_create(rt, .name = "in_place", .cuda = stamp_in_place);
    for (int t = 0; t < 4; t++) {
        struct stamp stamp = {t, (uint8_t)(100 + t)};
        tsr_index_launch(rt, .task = t % 2 ? stamper(rt, false) : in_place,
                         .args = TSR_VALUE(stamp), .access = TSR_ACCESS(TSR_READ_WRITE(rows)));
    }
    REQUIRE(tsr_detach(attachment) == TSR_OK);
    REQUIRE(!driver.cuMemcpy(host, device_buffer, SIZE) && !driver.cuMemFree_v2(device_buffer));
    for (int i = 0; i < SIZE; i++)
        REQUIRE(host[i] == (i < 4 ? 100 + i : pattern(i + rank)));

    REQUIRE(tsr_region_read(tsr_piece(rows, TSR_POINT(0, 0)), host, SIZE) == TSR_OK);
    REQUIRE(host[3] == 103 && host[SIZE - 1] == pattern(SIZE - 1));
    return tsr_finalize(rt) != TSR_OK;
}

static const int64_t VAST = (INT64_C(1) << 32) + 4096;

static int go_past_32_bits(void) {
    const int64_t marks[] = {4, INT64_C(1) << 31, INT64_C(1) << 32, VAST - 4};
    const uint8_t filler = 7, written[2] = {8, 9};
    tsr_runtime *rt = start();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(VAST));
    tsr_region_fill(x, TSR_VALUE(filler));
    for (int m = 0; m < 4; m++) {
        struct stamp stamp = {marks[m] + 1, (uint8_t)(100 + m)};
        tsr_region_write(tsr_subregion(x, TSR_POINT(marks[m] - 1), TSR_POINT(marks[m] + 1)),
                         written, sizeof written);
        tsr_launch(rt, .task = stamper(rt, true), .args = TSR_VALUE(stamp),
                   .access = TSR_ACCESS(TSR_READ_WRITE(x)));
    }
    for (int m = 0; m < 4; m++) {
        uint8_t found[8], expected[8] = {7, 7, 7, 8, 9, (uint8_t)(100 + m), 7, 7};
        tsr_region *around = tsr_subregion(x, TSR_POINT(marks[m] - 4), TSR_POINT(marks[m] + 4));
        REQUIRE(tsr_region_read(around, found, sizeof found) == TSR_OK);
        REQUIRE(!memcmp(found, expected, sizeof found));
    }
    return tsr_finalize(rt) != TSR_OK;
}

static const struct scenario scenarios[] = {{"exceed", exceed_the_cap},
                                            {"destroy", destroy_as_it_goes},
                                            {"never-fit", never_fit},
                                            {"attach", attach_device_buffers},
                                            {"vast", go_past_32_bits},
                                            {"look", probe_gpu},
                                            {0}};

static struct job_result run_capped(int ranks, const char *scenario) {
    return JOB(.ranks = ranks, .scenario = scenario,
               .env = ARGS("TSR_GPU=on", "TSR_GPU_MEMORY=4M"));
}

static void test_a_working_set_above_the_cap_is_evicted(void **state) {
    (void)state;
    for (int ranks = 1; ranks <= 2; ranks++) {
        struct job_result job = run_capped(ranks, "exceed");
        assert_status(&job.run, 0);
        for (int r = 0; r < ranks; r++) {
            const json_t *rank = stats_rank(job.stats, r);
            assert_true(stats_count(rank, "evictions") > 0);
            assert_in_range(stats_count(rank, "peak_gpu_memory"), CAP / 2, CAP);
        }
        job_result_free(&job);
    }
}

static void test_destroyed_regions_make_room(void **state) {
    (void)state;
    struct job_result job = run_capped(0, "destroy");
    assert_status(&job.run, 0);
    assert_int_equal(stats_count(job.stats, "evictions"), 0);
    assert_in_range(stats_count(job.stats, "peak_gpu_memory"), CAP / 2, CAP);
    job_result_free(&job);
}

static void test_a_task_that_can_never_fit_is_named(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 2; ranks += 2) {
        struct job_result job = run_capped(ranks, "never-fit");
        assert_int_not_equal(job.run.status, 0);
        for (const char *const *word =
                 ARGS(__FILE__, "greedy", "2097152 of region \"left\"",
                      "3145728 of region \"right\"", "4194304", "TSR_GPU_MEMORY");
             *word; word++)
            assert_contains(job.run.err, *word);
        job_result_free(&job);
    }
}

static void test_device_buffers_are_used_in_place(void **state) {
    (void)state;
    for (int ranks = 1; ranks <= 2; ranks++) {
        struct job_result job = run_capped(ranks, "attach");
        assert_status(&job.run, 0);
        assert_int_equal(stats_count(job.stats, "gpu_tasks"), 2 * ranks);
        assert_int_equal(stats_count(job.stats, "peak_gpu_memory"), 0);
        job_result_free(&job);
    }
}

static void test_more_than_2_to_the_32_elements(void **state) {
    (void)state;
    struct job_result job = JOB(.scenario = "vast", .env = ARGS("TSR_GPU=on"));
    assert_status(&job.run, 0);
    assert_in_range(stats_count(job.stats, "peak_gpu_memory"), VAST, VAST + MIB);
    assert_in_range(stats_count(job.stats, "peak_memory"), 0, MIB);
    job_result_free(&job);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    /* Under TSR_GPU=on the runtime does not start without one, which is a failure. */
    struct outcome look = RUN(ARGS(argv[0], "look"));
    fputs(look.status == EXIT_SKIP ? "skipped: there is no GPU\n" : look.err, stderr);
    int status = look.status;
    outcome_free(&look);
    if (status) return status;

    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_working_set_above_the_cap_is_evicted),
        cmocka_unit_test(test_destroyed_regions_make_room),
        cmocka_unit_test(test_a_task_that_can_never_fit_is_named),
        cmocka_unit_test(test_device_buffers_are_used_in_place),
        cmocka_unit_test(test_more_than_2_to_the_32_elements),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
