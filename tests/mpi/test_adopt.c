/* On a real GPU: tsr_init adopts the program's GPU, on a communicator of the program's own, and
 * tasks work on the program's device buffers. It needs neither MPI nor a toolkit. */
#include "tests/mpi/forks.h"
#include "tests/programs/job.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>

enum { RANKS = 2, PIECE = 1 << 16 };

static struct {
    int (*cuInit)(unsigned flags);
    int (*cuDeviceGetCount)(int *count);
    int (*cuDevicePrimaryCtxRetain)(void **context, int device);
    int (*cuCtxSetCurrent)(void *context);
    int (*cuCtxGetCurrent)(void **context);
    int (*cuCtxSynchronize)(void);
    int (*cuMemAlloc_v2)(uint8_t **data, size_t size);
    int (*cuMemsetD8_v2)(void *to, unsigned char value, size_t size);
    int (*cuMemcpy)(void *to, const void *from, size_t size);
    int (*cuMemcpyAsync)(void *to, const void *from, size_t size, struct CUstream_st *stream);
} driver;

static void *own_context;

#define LOAD(library, name) REQUIRE((*(void **)&driver.name = dlsym(library, #name)) != NULL)

/* Where there are several, it is not the one that the rank would be given. */
static void choose_gpu(int rank) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    REQUIRE(library);
    LOAD(library, cuInit);
    LOAD(library, cuDeviceGetCount);
    LOAD(library, cuDevicePrimaryCtxRetain);
    LOAD(library, cuCtxSetCurrent);
    LOAD(library, cuCtxGetCurrent);
    LOAD(library, cuCtxSynchronize);
    LOAD(library, cuMemAlloc_v2);
    LOAD(library, cuMemsetD8_v2);
    LOAD(library, cuMemcpy);
    LOAD(library, cuMemcpyAsync);
    int count;
    REQUIRE(!driver.cuInit(0) && !driver.cuDeviceGetCount(&count));
    REQUIRE(!driver.cuDevicePrimaryCtxRetain(&own_context, (rank + 1) % count));
    REQUIRE(!driver.cuCtxSetCurrent(own_context));
}

static void require_own_context(void) {
    void *context;
    REQUIRE(!driver.cuCtxGetCurrent(&context) && context == own_context);
}

static tsr_status copy(tsr_call *call) {
    require_own_context();
    REQUIRE(!driver.cuMemcpyAsync(tsr_call_view(call, 0).data, tsr_call_view(call, 1).data, PIECE,
                                  tsr_call_cuda_stream(call)));
    return TSR_OK;
}

static uint8_t *device_bytes(int value) {
    uint8_t *data;
    REQUIRE(!driver.cuMemAlloc_v2(&data, PIECE));
    REQUIRE(!driver.cuMemsetD8_v2(data, (unsigned char)value, PIECE) && !driver.cuCtxSynchronize());
    return data;
}

static tsr_partition *attach(tsr_runtime *rt, uint8_t *data) {
    tsr_region *region = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(RANKS * PIECE));
    tsr_partition *pieces = tsr_partition_create(region, .blocks = TSR_SHAPE(RANKS));
    REQUIRE(tsr_attach(pieces, .buffers = TSR_BUFFERS({tsr_rank(rt), data, 0}), .on_gpu = true));
    return pieces;
}

static tsr_runtime *start(struct forks *forks, int rank) {
    return tsr_init(.rank = rank, .rank_count = RANKS, .all_gather = forks_all_gather,
                    .communicator = forks, .adopt_gpu = true);
}

/* Each rank gets the next one's bytes, in buffers that are older than the runtime and outlive it.
 */
static int trade_buffers(struct forks *forks, int rank) {
    choose_gpu(rank);
    uint8_t *from = device_bytes(10 + rank), *to = device_bytes(0);
    tsr_runtime *rt = start(forks, rank);
    REQUIRE(tsr_has_gpu(rt));
    require_own_context();

    tsr_partition *sources = attach(rt, from);
    tsr_partition *targets = attach(rt, to);
    tsr_index_launch(
        rt, .task = tsr_task_create(rt, .name = "copy", .cuda = copy),
        .access = TSR_ACCESS(TSR_WRITE(targets),
                             TSR_READ(sources, TSR_PROJECT(.shift = TSR_POINT(1), .wrap = true))));
    REQUIRE(tsr_finalize(rt) == TSR_OK);

    static uint8_t found[PIECE];
    require_own_context();
    REQUIRE(!driver.cuMemcpy(found, to, PIECE));
    for (int at = 0; at < PIECE; at++)
        REQUIRE(found[at] == 10 + (rank + 1) % RANKS);
    return 0;
}

static int forget_on_rank_1(struct forks *forks, int rank) {
    if (rank != 1) choose_gpu(rank);
    return !start(forks, rank);
}

static int run_trade(void) {
    return forks_run(RANKS, trade_buffers);
}

static int run_forget(void) {
    return forks_run(RANKS, forget_on_rank_1);
}

static void tasks_run_on_the_programs_gpu(void **state) {
    for (const char *const *route = ARGS("TSR_NCCL=auto", "TSR_NCCL=shared"); *route; route++) {
        struct job_result job = JOB(.scenario = "trade", .env = ARGS("TSR_GPU=auto", *route));
        assert_status(&job.run, 0);
        job_result_free(&job);
    }
}

static void a_rank_with_no_current_gpu_is_named(void **state) {
    struct job_result job = JOB(.scenario = "forget", .env = ARGS("TSR_GPU=auto"));
    assert_status(&job.run, 1);
    assert_int_equal(count_occurrences(job.run.err, "\n"), 1);
    assert_contains(job.run.err, "rank 1 has no GPU to adopt: none is current");
    job_result_free(&job);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {{"trade", run_trade}, {"forget", run_forget}, {0}};
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    tsr_runtime *rt = tsr_init();
    bool has_gpu = tsr_has_gpu(rt);
    REQUIRE(tsr_finalize(rt) == TSR_OK);
    if (!has_gpu) return 77;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tasks_run_on_the_programs_gpu),
        cmocka_unit_test(a_rank_with_no_current_gpu_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
