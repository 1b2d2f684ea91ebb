/* The GPU's thread may block in NCCL, or in a task with effects, until the other rank arrives. In
 * each of these jobs of two ranks, the other rank first needs work from that same thread. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device/cuda/private.h"
#include "tests/gpu/support.h"
#include "tests/programs/job.h"

enum { COUNT = 64, DELAY_US = 200000 };

static struct driver driver;
static tsr_runtime *rt;

/* ---- Tasks ---- */

static tsr_status do_nothing(tsr_call *call) {
    return TSR_OK;
}

static tsr_status set(tsr_call *call) {
    tsr_view view = tsr_call_view(call, 0);
    for (int i = 0; i < COUNT; i++)
        TSR_AT(int32_t, view, i) = *(const int32_t *)tsr_call_args(call);
    return TSR_OK;
}

static tsr_status set_late(tsr_call *call) {
    usleep(DELAY_US);
    return set(call);
}

static tsr_status copy(tsr_call *call) {
    REQUIRE(!driver.cuMemcpyAsync((uintptr_t)tsr_call_view(call, 0).data,
                                  (uintptr_t)tsr_call_view(call, 1).data, COUNT * sizeof(int32_t),
                                  tsr_call_cuda_stream(call)));
    return TSR_OK;
}

/* Returns when both ranks have called it. */
static tsr_status meet(tsr_call *call) {
    REQUIRE(!close(open("fifo", tsr_call_rank(call) ? O_RDONLY : O_WRONLY)));
    return TSR_OK;
}

/* ---- Launches ---- */

static tsr_region *new_region(void) {
    return tsr_region_create(rt, .name = "values", .dtype = TSR_I32, .shape = TSR_SHAPE(COUNT));
}

/* Each of these returns the region that its task writes. */

static tsr_region *launch(int rank, tsr_task *task, int32_t value) {
    tsr_region *region = new_region();
    tsr_launch(rt, .task = task, .args = TSR_VALUE(value), .access = TSR_ACCESS(TSR_WRITE(region)),
               .ranks = TSR_RANKS(rank));
    return region;
}

static tsr_region *set_on_cpu(int rank, int32_t value) {
    return launch(rank, tsr_task_create(rt, .name = "set", .cpu = set, .effects = true), value);
}

static tsr_region *set_late_on_cpu(int rank, int32_t value) {
    return launch(rank, tsr_task_create(rt, .name = "late", .cpu = set_late, .effects = true),
                  value);
}

static tsr_region *copy_to(tsr_region *to, int rank, tsr_region *from) {
    tsr_launch(rt, .task = tsr_task_create(rt, .name = "copy", .cuda = copy),
               .access = TSR_ACCESS(TSR_WRITE(to), TSR_READ(from)), .ranks = TSR_RANKS(rank));
    return to;
}

static tsr_region *copy_on_gpu(int rank, tsr_region *from) {
    return copy_to(new_region(), rank, from);
}

static void meet_on_gpus(void) {
    for (int rank = 0; rank < 2; rank++)
        launch(rank, tsr_task_create(rt, .name = "meet", .cuda = meet, .effects = true), 0);
}

static void require_value(tsr_region *region, int32_t value) {
    int32_t got[COUNT];
    REQUIRE(!tsr_region_read(region, got, sizeof got));
    for (int i = 0; i < COUNT; i++)
        REQUIRE(got[i] == value);
}

/* ---- Scenarios ---- */

/* A value on rank 1's GPU, which depends on the end of a late task on rank 0's. */
static tsr_region *pass_through_both_gpus(int32_t value) {
    set_late_on_cpu(0, 0);
    launch(0, tsr_task_create(rt, .name = "effect", .cuda = do_nothing, .effects = true), 0);
    return copy_on_gpu(1, set_on_cpu(0, value));
}

static void making_a_communicator(void) {
    require_value(copy_on_gpu(0, pass_through_both_gpus(11)), 11);
}

static void a_first_receive(void) {
    require_value(copy_on_gpu(1, copy_on_gpu(0, set_on_cpu(0, 12))), 12);
    require_value(copy_on_gpu(0, pass_through_both_gpus(13)), 13);
}

static void a_first_collective(void) {
    require_value(copy_on_gpu(1, copy_on_gpu(0, set_on_cpu(0, 14))), 14);
    tsr_partition *parts = tsr_partition_create(
        tsr_region_create(rt, .name = "parts", .dtype = TSR_I32, .shape = TSR_SHAPE(2 * COUNT)),
        .blocks = TSR_SHAPE(2));
    copy_to(tsr_piece(parts, TSR_POINT(0)), 0, set_on_cpu(0, 20));
    copy_to(tsr_piece(parts, TSR_POINT(1)), 1, pass_through_both_gpus(3));
    tsr_region *sum = new_region();
    tsr_task *add = tsr_task_create(rt, .name = "add",
                                    .variants = TSR_VARIANTS({.cuda = copy, .overwrites = true}));
    tsr_index_launch(rt, .task = add,
                     .access = TSR_ACCESS(TSR_REDUCE(sum, TSR_SUM), TSR_READ(parts)));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "read", .cuda = do_nothing),
                     .grid = TSR_SHAPE(2), .access = TSR_ACCESS(TSR_READ(sum)));
    require_value(sum, 23);
}

static void effects_that_meet_before_nccl(void) {
    tsr_region *sent = copy_on_gpu(1, set_on_cpu(1, 15));
    set_late_on_cpu(0, 0);
    meet_on_gpus();
    require_value(copy_on_gpu(0, sent), 15);
}

static void effects_that_meet_after_nccl(void) {
    require_value(copy_on_gpu(1, copy_on_gpu(0, set_on_cpu(0, 16))), 16);
    tsr_task *late = tsr_task_create(rt, .name = "late_without_effects", .cpu = set_late);
    tsr_region *received = copy_on_gpu(0, copy_on_gpu(1, launch(1, late, 17)));
    meet_on_gpus();
    require_value(received, 17);
}

/* Rank 1's effects wait for data that rank 0 has yet to copy from its GPU. */
static void effects_that_meet_after_a_download(void) {
    require_value(copy_on_gpu(1, copy_on_gpu(0, set_on_cpu(0, 18))), 18);
    tsr_task *late = tsr_task_create(rt, .name = "late_without_effects", .cpu = set_late);
    tsr_region *sent = copy_on_gpu(0, launch(0, late, 19));
    tsr_launch(rt, .task = tsr_task_create(rt, .name = "look", .cpu = do_nothing, .effects = true),
               .access = TSR_ACCESS(TSR_READ(sent)), .ranks = TSR_RANKS(1));
    meet_on_gpus();
    require_value(sent, 19);
}

static const struct {
    const char *name;
    void (*run)(void);
} scenarios[] = {
    SCENARIO(making_a_communicator),        SCENARIO(a_first_receive),
    SCENARIO(a_first_collective),           SCENARIO(effects_that_meet_before_nccl),
    SCENARIO(effects_that_meet_after_nccl), SCENARIO(effects_that_meet_after_a_download),
};

static int run_scenario(const char *name) {
    static const char *const names[] = {DRIVER_CALLS(LIBRARY_NAME) NULL};
    REQUIRE(!library_load("libcuda.so.1", names, &driver, &error));
    rt = tsr_init();
    for (size_t s = 0; s < COUNT_OF(scenarios); s++)
        if (!strcmp(scenarios[s].name, name)) scenarios[s].run();
    return tsr_finalize(rt) != TSR_OK;
}

static void it_ends(void **state) {
    char directory[] = "/tmp/tessera-blocking-XXXXXX";
    assert_non_null(mkdtemp(directory));
    char fifo[64];
    snprintf(fifo, sizeof fifo, "%s/fifo", directory);
    assert_return_code(mkfifo(fifo, 0600), 0);
    struct job_result job = JOB(2, .scenario = *state, .directory = directory, .deadline_s = 40,
                                .env = ARGS("TSR_GPU=on", "TSR_NCCL=shared"));
    unlink(fifo);
    rmdir(directory);
    assert_status(&job.run, 0);
    assert_true(stats_count(job.stats, "nccl_calls") > 0);
    assert_int_equal(stats_named(job.stats, "collectives", "all_reduce") > 0,
                     !strcmp(*state, "a_first_collective"));
    job_result_free(&job);
}

int main(int argc, char **argv) {
    if (argc > 1) return run_scenario(argv[1]);
    struct ccl *nccl = NULL;
    if (!device_start(0) || !(nccl = ccl_open(&cuda_backend, &(struct ccl_setup){0}, &error)))
        return status_without(error.text);
    ccl_close(nccl);
    device_stop();

    struct CMUnitTest tests[COUNT_OF(scenarios)];
    for (size_t s = 0; s < COUNT_OF(scenarios); s++)
        tests[s] = (struct CMUnitTest){scenarios[s].name, it_ends,
                                       .initial_state = (void *)scenarios[s].name};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
