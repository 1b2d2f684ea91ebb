/* Described machines, and what --explain shows of jobs on them. */
#include "tests/launcher/jobs.h"
#include "tests/programs/job.h"

#include <stdio.h>
#include <string.h>

#define PLAN(machine, ranks_, play, ...)                                                           \
    JOB(.ranks = ranks_, .argv = ARGS(PROGRAMS, "gpu_mesh"), .env = ARGS("TSR_GPU", __VA_ARGS__),  \
        .options = ARGS("--dry-run", "--explain", "--machine", machine, "--play", play))

static void write_machine(const char *text) {
    FILE *file = fopen("machine.json", "we");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

/* Of the transfers that have `part` in their description. */
static int64_t bytes_on(const json_t *stats, const char *part, const char *link) {
    int64_t bytes = 0;
    const char *where;
    json_t *launch;
    json_object_foreach(json_object_get(stats, "launches"), where, launch) {
        const char *what;
        json_t *transfer;
        json_object_foreach(json_object_get(launch, "transfers"), what, transfer) {
            const json_t *counts = json_object_get(json_object_get(transfer, "links"), link);
            if (counts && strstr(what, part)) bytes += stats_count(counts, "bytes");
        }
    }
    return bytes;
}

/* Each placement is the whole job's, so a few ranks of each rack show it. */
static const char SOME[] = "0-8,71,72,150,287";
static const char FAR[] = "network between cliques";

TEST(tensor_parallel_bytes_stay_in_their_rack) {
    for (const char *const *mesh = ARGS("MESH=tp=9,dp=32", "MESH=dp=32,tp=9"); *mesh; mesh++) {
        struct job_result job = PLAN("nvl72x4", 288, SOME, *mesh, "TSR_MAPPER=nvl72.so");
        assert_status(&job.run, 0);
        assert_contains(job.run.out, "on 288 ranks, at most 1 point on each, by mapper \"nvl72\"");
        assert_null(strstr(job.run.out, "tp across cliques"));
        assert_contains(job.run.out, "\"blackwell\" on the GPU, by mapper \"nvl72\"");
        assert_contains(job.run.out, "estimate: ");
        assert_true(bytes_on(job.stats, "along tp", "NVLink") > 0);
        assert_int_equal(bytes_on(job.stats, "along tp", FAR), 0);
        assert_true(bytes_on(job.stats, "along dp", FAR) > 0);
        assert_int_equal(stats_count(job.stats, "gpu_tasks"), stats_count(job.stats, "tasks"));
        job_result_free(&job);
    }

    struct job_result plain = PLAN("nvl72x4", 288, SOME, "MESH=tp=9,dp=32");
    assert_contains(plain.run.out, "tp across cliques");
    assert_contains(plain.run.out, "\"any\" on the GPU, by default");
    assert_true(bytes_on(plain.stats, "along tp", FAR) > 0);
    job_result_free(&plain);
}

static void expect_choice(struct job_result job, const char *algorithm, const char *note) {
    char line[96];
    snprintf(line, sizeof line, ", by %s\n", algorithm);
    assert_status(&job.run, 0);
    const char *scatter = strstr(job.run.out, "reduce_scatter of \"C\" along tp");
    assert_non_null(scatter);
    assert_ptr_equal(strstr(scatter, line), strstr(scatter, ", by "));
    assert_true(stats_named(job.stats, "algorithms", algorithm) > 0);
    assert_int_equal(count_occurrences(job.run.err, "falling back"), note != NULL);
    if (note) assert_contains(job.run.err, note);
    if (note) assert_contains(job.run.out, note);
    job_result_free(&job);
}

#define NVL72(machine, ranks, mesh, args)                                                          \
    PLAN(machine, ranks, "0,1", mesh, "TSR_MAPPER=nvl72", ("TSR_MAPPER_ARGS=" args))

TEST(nvl72_chooses_sharp_where_the_group_has_it) {
    const char *rack = "MESH=dp=8,tp=9";
    const char *wide = "MESH=dp=1,tp=144";
    expect_choice(NVL72("nvl72", 72, rack, ""), "nvls", NULL);
    expect_choice(NVL72("nvl72", 72, rack, "algorithm=sharp_ring"), "nvls", NULL);
    expect_choice(NVL72("nvl72", 72, rack, "algorithm=ring"), "ring", NULL);
    expect_choice(NVL72("nvl72", 72, rack, "algorithm=nccl"), "nccl", NULL);
    expect_choice(NVL72("nvl72x2", 144, wide, ""), "nccl", NULL);
    expect_choice(NVL72("nvl72x2", 144, wide, "sharp_ring"), "ring",
                  "spans several NVLink cliques");

    const char *host = "MESH=dp=1,tp=8";
    write_machine("{\"tessera_machine\": 1, \"hosts\": [{\"gpus\": 8, \"gpu_arch\": 80, "
                  "\"gpu_gigabytes\": 80}]}");
    expect_choice(NVL72("machine.json", 8, host, ""), "nccl", NULL);
    expect_choice(NVL72("machine.json", 8, host, "sharp_ring"), "ring", "compute capability 9.0");

    struct job_result wrong = NVL72("nvl72", 72, rack, "algorithm=sharp");
    assert_status(&wrong.run, 1);
    assert_contains(wrong.run.err, "\"sharp\", not one of auto, sharp_ring");
    job_result_free(&wrong);
}

TEST(every_byte_is_on_some_link) {
    write_machine("{\"tessera_machine\": 1, \"hosts\": [{\"count\": 3, \"per_clique\": 2, "
                  "\"gpus\": 2, \"gpu_arch\": 90, \"gpu_gigabytes\": 80}]}");
    for (const char *const *nccl = ARGS("TSR_NCCL=auto", "TSR_NCCL=off"); *nccl; nccl++) {
        struct job_result job = PLAN("machine.json", 6, "all", "MESH=dp=2,tp=3", *nccl);
        int64_t by_nvlink = bytes_on(job.stats, "", "NVLink");
        int64_t by_hosts = bytes_on(job.stats, "", "memory of a host") +
                           bytes_on(job.stats, "", "network within a clique");
        assert_int_equal(by_nvlink + by_hosts + bytes_on(job.stats, "", FAR),
                         stats_count(job.stats, "bytes_sent"));
        assert_int_equal(strstr(*nccl, "off") ? by_nvlink : by_hosts, 0);
        assert_true(by_nvlink + by_hosts > 0);
        job_result_free(&job);
    }
}

TEST(amd_hosts_have_xgmi_within_them) {
    write_machine("{\"tessera_machine\": 2, \"hosts\": [{\"count\": 2, \"gpus\": 8, "
                  "\"gpu_arch\": \"gfx942\", \"gpu_gigabytes\": 192}], "
                  "\"links\": {\"xgmi\": {\"gigabytes_per_second\": 300}}}");
    for (const char *const *machine = ARGS("mi300xx2", "machine.json"); *machine; machine++) {
        struct job_result job = PLAN(*machine, 16, "0,7,8", "MESH=dp=2,tp=8");
        assert_status(&job.run, 0);
        assert_contains(job.run.out, "\"cdna3\" on the GPU");
        assert_true(bytes_on(job.stats, "along tp", "XGMI") > 0);
        assert_int_equal(bytes_on(job.stats, "along tp", FAR), 0);
        assert_int_equal(bytes_on(job.stats, "along dp", "XGMI"), 0);
        assert_true(bytes_on(job.stats, "along dp", FAR) > 0);
        job_result_free(&job);
    }
}

TEST(a_file_from_tsr_info_is_a_machine) {
    struct outcome info = RUN(ARGS(TSR_INFO, "--machine"),
                              .env = ARGS("HWLOC_SYNTHETIC=package:2 numa:1 core:3 pu:2"));
    assert_status(&info, 0);
    assert_contains(info.out, "\"tessera_machine\": 1");
    assert_contains(info.out, "\"numa_nodes\": 2");
    write_machine(info.out);
    outcome_free(&info);

    struct job_result job =
        JOB(.ranks = 5, .argv = ARGS(PROGRAMS, "mixed"),
            .options = ARGS("--dry-run", "--explain", "--machine=machine.json"));
    assert_status(&job.run, 0);
    assert_int_equal(bytes_on(job.stats, "", "memory of a host"),
                     stats_count(job.stats, "bytes_sent"));
    job_result_free(&job);
}

static void expect_bad(const char *machine, const char *ranks, const char *words) {
    expect_failure(RUN(ARGS(TSR_LAUNCH, "--dry-run", "--machine", machine, "-n", ranks, "true")), 2,
                   ARGS(machine, words));
}

#define HOSTS(text) "{\"tessera_machine\": 1, \"hosts\": [" text "]}"

TEST(bad_machines_are_refused) {
    static const char *const cases[][2] = {
        {"", "not JSON"},
        {"[]", "no \"tessera_machine\" version"},
        {"{\"tessera_machine\": 3}", "format version 3"},
        {HOSTS(""), "\"hosts\" must be a list"},
        {HOSTS("{}, 4"), "item 1 of \"hosts\""},
        {HOSTS("{\"core\": 4}"), "no such key as \"core\""},
        {HOSTS("{\"count\": 0}"), "\"count\" must be a number from 1"},
        {HOSTS("{\"cores\": \"4\"}"), "\"cores\" must be a number"},
        {HOSTS("{\"cores\": 2.5}"), "whole number"},
        {HOSTS("{\"gpus\": 4}"), "\"gpu_arch\""},
        {HOSTS("{\"gpus\": 4, \"gpu_arch\": 9.0, \"gpu_gigabytes\": 80}"), "90 for 9.0"},
        {HOSTS("{\"gpus\": 4, \"gpu_arch\": \"gfx\", \"gpu_gigabytes\": 80}"), "as \"gfx942\""},
        {HOSTS("{}], \"links\": ["), "\"links\" must be an object"},
        {"{\"tessera_machine\": 1, \"hosts\": [{}], \"links\": {\"nvlink\": "
         "{\"gigabytes_per_second\": 0}}}",
         "link \"nvlink\""},
        {HOSTS("{\"count\": 2}"), "room for 2 ranks"},
    };
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        write_machine(cases[c][0]);
        expect_bad("machine.json", "3", cases[c][1]);
    }
    expect_bad("nvl72", "73", "room for 72 ranks");
    expect_bad("mi300xx2", "17", "room for 16 ranks");
    expect_bad("nvl72x0", "1", "nor a file");
    expect_bad("/", "1", "cannot read");
}

TEST(a_projection_is_no_collective_and_a_stage_has_a_rank) {
    struct job_result job = JOB(.ranks = 4, .argv = ARGS(PROGRAMS, "transpose"),
                                .options = ARGS("--dry-run", "--explain"));
    assert_status(&job.run, 0);
    assert_contains(job.run.out, "pieces of \"u\"");
    assert_contains(job.run.out, "one point on rank 3, by default");
    job_result_free(&job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(tensor_parallel_bytes_stay_in_their_rack),
        TEST_IN_SCRATCH(nvl72_chooses_sharp_where_the_group_has_it),
        TEST_IN_SCRATCH(every_byte_is_on_some_link),
        TEST_IN_SCRATCH(amd_hosts_have_xgmi_within_them),
        TEST_IN_SCRATCH(a_projection_is_no_collective_and_a_stage_has_a_rank),
        TEST_IN_SCRATCH(a_file_from_tsr_info_is_a_machine),
        TEST_IN_SCRATCH(bad_machines_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
