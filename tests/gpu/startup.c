/* What a job settles at start-up about its GPUs: the budget, whether it uses NCCL, and NCCL's
 * network. It runs against the stand-ins, and is linked so that it can supply Linux's meminfo. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/base.h"
#include "tests/gpu/stand_in/stand_in.h"
#include "tests/programs/job.h"
#include "transport/job/wire.h"

enum { MIB = 1 << 20 };

/* ---- The jobs ---- */

/* Node 7 has 500 MiB of clean page cache, and the host has 2 GiB. */
static const char node_memory[] = "Node 7 MemFree:          102400 kB\n"
                                  "Node 7 Active(anon):      51200 kB\n"
                                  "Node 7 Active(file):     204800 kB\n"
                                  "Node 7 Inactive(file):   337920 kB\n"
                                  "Node 7 Dirty:             20480 kB\n"
                                  "Node 7 Writeback:         10240 kB\n"
                                  "Node 7 FilePages:        593920 kB\n"
                                  "Node 7 WritebackTmp:       1024 kB\n";
static const char host_memory[] = "Active(file):    1048576 kB\nInactive(file):  1048576 kB\n";

// NOLINTBEGIN(bugprone-reserved-identifier): the linker gives these names
FILE *__real_fopen64(const char *path, const char *mode);

FILE *__wrap_fopen64(const char *path, const char *mode) {
    const char *text = !strcmp(path, "/sys/devices/system/node/node7/meminfo") ? node_memory
                       : !strcmp(path, "/proc/meminfo")                        ? host_memory
                                                                               : NULL;
    return text ? fmemopen((void *)text, strlen(text), "r") : __real_fopen64(path, mode);
}
// NOLINTEND(bugprone-reserved-identifier)

static tsr_status do_nothing(tsr_call *call) {
    return TSR_OK;
}

static void touch(tsr_runtime *rt, tsr_region *region, int rank) {
    tsr_launch(rt,
               .task = tsr_task_create(rt, .name = "touch", .cpu = do_nothing, .cuda = do_nothing),
               .access = TSR_ACCESS(TSR_READ_WRITE(region)), .ranks = TSR_RANKS(rank));
}

/* The failure says what the budget is. */
static int run_too_large(void) {
    tsr_runtime *rt = tsr_init();
    tsr_coords shape = TSR_SHAPE(STAND_IN_MEMORY);
    touch(rt, tsr_region_create(rt, .name = "large", .dtype = TSR_I32, .shape = shape), 0);
    return tsr_finalize(rt) != TSR_OK;
}

/* Passes a region from rank to rank. Those from 2 on have the setting in LATER_RANKS. */
static int run_relay(void) {
    const char *number = getenv(WIRE_RANK_VARIABLE);
    char *setting = getenv("LATER_RANKS");
    if (setting && number && strtol(number, NULL, 10) >= 2) putenv(setting);
    tsr_runtime *rt = tsr_init();
    tsr_region *region =
        tsr_region_create(rt, .name = "x", .dtype = TSR_I32, .shape = TSR_SHAPE(8));
    for (int rank = 0; rank < tsr_rank_count(rt); rank++)
        touch(rt, region, rank);
    REQUIRE(tsr_finalize(rt) == TSR_OK);
    if (stand_in_network.interface)
        printf("NCCL has %s and %s\n", stand_in_network.interface,
               stand_in_network.has_infiniband ? "InfiniBand" : "only sockets");
    return 0;
}

/* ---- The budget ---- */

static void expect_budget(int64_t bytes, const char *hardware, const char *setting) {
    struct job_result job =
        JOB(.scenario = "too large",
            .env = ARGS("TSR_GPU=on", "STAND_IN_FREE_MEMORY=104857600", hardware, setting));
    char room[64];
    snprintf(room, sizeof room, "has room for %" PRId64 " bytes", bytes);
    assert_status(&job.run, 1);
    assert_contains(job.run.err, room);
    job_result_free(&job);
}

static void clean_page_cache_counts_as_free(void **state) {
    expect_budget(90 * MIB, "STAND_IN_NUMA_NODE", NULL);
    expect_budget(540 * MIB, "STAND_IN_NUMA_NODE=7", NULL);
    expect_budget(90 * MIB, "STAND_IN_NUMA_NODE=99999", NULL);
    expect_budget(STAND_IN_MEMORY / 10 * 9, "STAND_IN_INTEGRATED=1", NULL);
}

static void the_setting_may_raise_the_budget_to_the_gpus_size(void **state) {
    expect_budget(10 * MIB, "STAND_IN_NUMA_NODE=7", "TSR_GPU_MEMORY=10M");
    expect_budget(800 * MIB, "STAND_IN_NUMA_NODE", "TSR_GPU_MEMORY=800M");
    expect_budget(STAND_IN_MEMORY, "STAND_IN_NUMA_NODE", "TSR_GPU_MEMORY=8G");
}

/* ---- Doing without NCCL ---- */

/* With no `rank`, the job must say nothing. */
static void expect_no_nccl(const char *gpus, const char *setting, const char *rank,
                           const char *reason) {
    struct job_result job = JOB(4, .scenario = "relay", .env = ARGS("TSR_GPU=auto", gpus, setting));
    assert_status(&job.run, 0);
    assert_int_equal(stats_count(job.stats, "nccl_calls"), 0);
    assert_int_equal(count_occurrences(job.run.err, "without NCCL"), rank != NULL);
    if (rank) assert_contains(job.run.err, rank);
    if (rank) assert_contains(job.run.err, reason);
    job_result_free(&job);
}

static void the_first_rank_that_keeps_the_job_from_nccl_says_why(void **state) {
    const char *gpus = "STAND_IN_GPUS=4";
    expect_no_nccl(gpus, "LATER_RANKS=STAND_IN_GPUS=0", "rank 2 on ",
                   "has no GPU: the CUDA driver cannot start");
    expect_no_nccl(gpus, "LATER_RANKS=TSR_GPU=off", "rank 2 on ", "has no GPU: TSR_GPU is off");
    expect_no_nccl(gpus, "LATER_RANKS=STAND_IN_NCCL_VERSION=21000", "rank 2 on ",
                   "cannot use it: NCCL's version is 21000");
    expect_no_nccl(gpus, "LATER_RANKS=TSR_NCCL=off", "rank 2 on ", "TSR_NCCL is off");
    expect_no_nccl(gpus, "STAND_IN_NCCL_VERSION=21000", "rank 0 on ", "NCCL's version is 21000");
    expect_no_nccl("STAND_IN_GPUS=3", NULL, "rank 0 on ", "shares its GPU with another rank\n");
}

static void a_job_that_loses_nothing_says_nothing(void **state) {
    expect_no_nccl("STAND_IN_GPUS=0", NULL, NULL, NULL);
    expect_no_nccl("STAND_IN_GPUS=4", "TSR_NCCL=off", NULL, NULL);
    expect_no_nccl("STAND_IN_GPUS=1", "STAND_IN_NCCL_VERSION=21000", NULL, NULL);
}

/* ---- NCCL's network ---- */

/* What the ranks print is what the program's own communicators would get. */
static void expect_network(const char *gpus, const char *setting, const char *network) {
    struct job_result job = JOB(2, .scenario = "relay",
                                .env = ARGS("TSR_GPU=on", "NCCL_SOCKET_IFNAME", "NCCL_IB_DISABLE",
                                            "NCCL_CONF_FILE", gpus, setting));
    assert_status(&job.run, 0);
    assert_true(stats_count(job.stats, "nccl_calls") > 0);
    assert_int_equal(count_occurrences(job.run.err, "without NCCL"), 0);
    assert_int_equal(count_occurrences(job.run.out, network), 2);
    job_result_free(&job);
}

static void a_job_on_one_host_leaves_the_network_to_the_site(void **state) {
    expect_network("STAND_IN_GPUS=2", NULL, "NCCL has any and InfiniBand");
    expect_network("STAND_IN_GPUS=2", "NCCL_NET=IB", "NCCL has any and InfiniBand");
    expect_network("TSR_NCCL=shared", "NCCL_NET=IB", "NCCL has lo and InfiniBand");

    char setting[] = "NCCL_CONF_FILE=/tmp/tessera-nccl-conf-XXXXXX";
    char *path = strchr(setting, '/');
    int fd = mkstemp(path);
    assert_true(dprintf(fd, "NCCL_NET=IB\nNCCL_SOCKET_IFNAME=ib0\n") > 0);
    close(fd);
    expect_network("STAND_IN_GPUS=2", setting, "NCCL has ib0 and InfiniBand");
    unlink(path);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"too large", run_too_large}, {"relay", run_relay}, {0}};
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(clean_page_cache_counts_as_free),
        cmocka_unit_test(the_setting_may_raise_the_budget_to_the_gpus_size),
        cmocka_unit_test(the_first_rank_that_keeps_the_job_from_nccl_says_why),
        cmocka_unit_test(a_job_that_loses_nothing_says_nothing),
        cmocka_unit_test(a_job_on_one_host_leaves_the_network_to_the_site),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
