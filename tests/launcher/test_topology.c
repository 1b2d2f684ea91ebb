/* Shares of described machines, and quotas of described cgroups. */
#include "tests/launcher/jobs.h"

#include "device/topology.h"

static struct topology *described(const char *machine) {
    setenv("HWLOC_SYNTHETIC", machine, 1);
    struct error error;
    struct topology *topology = topology_open(&error);
    unsetenv("HWLOC_SYNTHETIC");
    assert_non_null(topology);
    return topology;
}

TEST(shares_are_even_and_disjoint) {
    struct topology *topology = described("package:2 numa:1 core:6 pu:2");
    for (int count = 1; count <= 24; count++) {
        int unit = count <= 12 ? 2 : 1; /* whole physical cores while there are enough */
        int next = 0;
        for (int r = 0; r < count; r++) {
            struct core_share share = topology_share(topology, r, count);
            assert_int_equal(share.first, next);
            assert_int_equal(share.count % unit, 0);
            assert_in_range(share.count / unit, 24 / unit / count, (24 / unit + count - 1) / count);
            assert_int_equal(share.workers, share.count);
            assert_false(share.oversubscribed);
            next += share.count;
        }
        assert_int_equal(next, 24);
    }
    topology_close(topology);
}

TEST(shares_are_near_the_gpus) {
    struct topology *topology = described("package:2 numa:1 core:6 pu:2");
    const int nodes[] = {1, 0, 1, 1};
    const int expected[][2] = {{12, 4}, {0, 12}, {16, 4}, {20, 4}};
    for (int r = 0; r < 4; r++) {
        struct core_share share = topology_share_near(topology, nodes, r, 4);
        assert_int_equal(share.first, expected[r][0]);
        assert_int_equal(share.count, expected[r][1]);
        assert_int_equal(share.workers, share.count);
    }
    const int unknown[] = {1, -1};
    const int crowded[8] = {0};
    assert_int_equal(topology_share_near(topology, unknown, 0, 2).first, 0);
    assert_int_equal(topology_share_near(topology, crowded, 7, 8).first, 20);
    topology_close(topology);
}

/* This host's first two cores play two NUMA nodes, and a fake driver the GPUs. */
TEST(ranks_are_bound_near_their_gpus) {
    struct outcome both =
        RUN(ARGS("taskset", "-c", "0,1", "env", "-u", "OMP_NUM_THREADS", "nproc"));
    bool has_both = !strcmp(both.out, "2\n");
    outcome_free(&both);
    if (!has_both) skip();
    const char *script = "taskset -c 0,1 \"$0\" -n 2 --tag-output grep Cpus_allowed_list "
                         "/proc/self/status | sort | cut -f2";
    const char *const cases[][3] = {{"GPU_NODES=1001", "TSR_GPU", "1\n0\n"},
                                    {"GPU_NODES=1001", "TSR_GPU=off", "0\n1\n"},
                                    {"GPU_NODES=1", "TSR_GPU", "0\n1\n"},
                                    {"GPU_NODES", "TSR_GPU", "0\n1\n"}};
    const char *fake = "LD_LIBRARY_PATH=" FAKE_DRIVER_DIR;
    for (size_t c = 0; c < COUNT_OF(cases); c++)
        expect_output(
            RUN(SCRIPT(script), .env = ARGS("HWLOC_SYNTHETIC=package:2 numa:1 core:1 pu:1",
                                            "HWLOC_THISSYSTEM=1", fake, cases[c][0], cases[c][1])),
            cases[c][2]);
}

TEST(too_many_ranks_share_numa_nodes) {
    struct topology *topology = described("package:2 numa:1 core:6 pu:2");
    for (int r = 0; r < 72; r++) {
        struct core_share share = topology_share(topology, r, 72);
        assert_int_equal(share.first, r < 36 ? 0 : 12);
        assert_int_equal(share.count, 12);
        assert_int_equal(share.workers, 1);
        assert_true(share.oversubscribed);
    }
    topology_close(topology);
}

TEST(a_machine_with_no_physical_cores_listed) {
    struct topology *topology = described("pu:4");
    struct core_share share = topology_share(topology, 1, 2);
    assert_int_equal(share.first, 2);
    assert_int_equal(share.count, 2);
    topology_close(topology);
}

static void put(const char *path, const char *text) {
    expect_output(RUN(ARGS("install", "-D", "/dev/stdin", path), .input = text), "");
}

TEST(quotas_of_version_2) {
    assert_int_equal(topology_quota("."), 0);
    put("proc/self/cgroup", "0::/jobs/mine\n");
    put("proc/self/mountinfo", "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                               "30 20 0:26 / /groups rw shared:4 - cgroup2 cgroup2 rw\n");
    put("groups/jobs/mine/cpu.max", "max 100000\n");
    assert_int_equal(topology_quota("."), 0);
    put("groups/jobs/mine/cpu.max", "450000 100000\n");
    assert_int_equal(topology_quota("."), 5);
    put("groups/jobs/cpu.max", "300000 100000\n");
    assert_int_equal(topology_quota("."), 3);
    put("groups/cpu.max", "1000 100000\n");
    assert_int_equal(topology_quota("."), 1);
}

TEST(quotas_of_version_1_in_a_container) {
    put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/\n");
    put("proc/self/mountinfo", "31 20 0:27 / /sets rw - cgroup cgroup rw,cpuset\n"
                               "32 20 0:28 /docker/abc /cpu rw - cgroup cgroup rw,cpu,cpuacct\n");
    put("cpu/cpu.cfs_period_us", "50000\n");
    put("cpu/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(topology_quota("."), 0);
    put("cpu/cpu.cfs_quota_us", "100000\n");
    assert_int_equal(topology_quota("."), 2);
}

TEST(spare_memory_is_the_least_that_is_left) {
    assert_int_equal(topology_spare_memory("."), 0);
    put("proc/meminfo", "MemTotal: 900 kB\nMemFree: 1 kB\nMemAvailable:    800 kB\n");
    put("proc/self/cgroup", "3:memory:/\n0::/job\n");
    put("proc/self/mountinfo", "30 20 0:26 / /new rw - cgroup2 cgroup2 rw\n"
                               "31 20 0:27 / /old rw - cgroup cgroup rw,memory\n");
    put("new/job/memory.max", "max\n");
    assert_int_equal(topology_spare_memory("."), 800 * 1024);
    put("new/job/memory.max", "500000\n");
    put("new/job/memory.stat", "anon 100000\nfile 400000\n");
    assert_int_equal(topology_spare_memory("."), 400000);
    put("old/memory.limit_in_bytes", "300000\n");
    put("old/memory.stat", "rss 1\ntotal_rss 50000\n");
    assert_int_equal(topology_spare_memory("."), 250000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(shares_are_even_and_disjoint),
        TEST_IN_SCRATCH(shares_are_near_the_gpus),
        TEST_IN_SCRATCH(ranks_are_bound_near_their_gpus),
        TEST_IN_SCRATCH(too_many_ranks_share_numa_nodes),
        TEST_IN_SCRATCH(a_machine_with_no_physical_cores_listed),
        TEST_IN_SCRATCH(quotas_of_version_2),
        TEST_IN_SCRATCH(quotas_of_version_1_in_a_container),
        TEST_IN_SCRATCH(spare_memory_is_the_least_that_is_left),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
