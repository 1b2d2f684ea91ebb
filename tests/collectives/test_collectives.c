/* Every collective, by every algorithm, in real jobs. With "nccl RANKS", on the GPU. */
#include "cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_mapper.h>

static void assert_all_ran(const json_t *stats, const char *key, const char *const *names) {
    for (; *names; names++)
        if (!stats_named(stats, key, *names)) fail_msg("none of the %s was %s", key, *names);
}

static void assert_complete(const struct job_result *job, int ranks) {
    assert_status(&job->run, 0);
    if (ranks < 3) return;
    assert_all_ran(job->stats, "collectives",
                   ARGS("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast",
                        "reduce", "scatter", "gather"));
    assert_all_ran(job->stats, "algorithms",
                   ARGS("direct", "ring", "tree", "halving", "two_level"));
}

static void test_on_one_to_nine_ranks(void **state) {
    (void)state;
    for (int ranks = 1; ranks <= 9; ranks++) {
        struct job_result job = JOB(ranks, .scenario = "hosts");
        assert_complete(&job, ranks);
        job_result_free(&job);
    }
}

static void test_on_uneven_hosts(void **state) {
    (void)state;
    struct job_result job = JOB(7, ARGS("--hosts", "a:3,b:1,c:3", "--rsh", LOCAL_RSH),
                                .scenario = "hosts", .env = ARGS("UCX_NET_DEVICES=lo"));
    assert_complete(&job, 7);
    job_result_free(&job);
}

static void test_on_72_ranks(void **state) {
    (void)state;
    struct job_result job = JOB(DP * TP, .scenario = "rack", .deadline_s = 200);
    assert_complete(&job, DP * TP);
    job_result_free(&job);
}

static void test_the_named_call_moves_all_that_a_reader_needs(void **state) {
    (void)state;
    struct job_result read = JOB(3, .scenario = "hosts");
    struct job_result unread = JOB(3, .scenario = "hosts", .env = ARGS("UNCHECKED=1"));
    assert_complete(&unread, 3);
    assert_int_equal(stats_count(unread.stats, "bytes_sent"),
                     stats_count(read.stats, "bytes_sent"));
    job_result_free(&read);
    job_result_free(&unread);
}

static void test_a_layer_on_72_ranks_sends_the_least(void **state) {
    (void)state;
    struct job_result job = JOB(DP * TP, .scenario = "gemm", .deadline_s = 200);
    assert_status(&job.run, 0);
    for (const char *const *kind = ARGS("reduce_scatter", "all_gather"); *kind; kind++) {
        assert_int_equal(stats_named(job.stats, "collectives", *kind), DP * TP);
        assert_int_equal(stats_named(job.stats, "collective_bytes", *kind),
                         (TP - 1) * ROWS * COLUMNS * sizeof(float));
    }
    job_result_free(&job);
}

static void test_all_members_get_the_same_bits(void **state) {
    (void)state;
    struct job_result job = JOB(7, .scenario = "bits");
    assert_status(&job.run, 0);
    assert_int_equal(stats_named(job.stats, "algorithms", "halving"), 2 * 7);
    char *first = strndup(job.run.out, strcspn(job.run.out, "\n") + 1);
    assert_int_equal(count_occurrences(job.run.out, first), 7);
    free(first);
    job_result_free(&job);
}

static void test_a_launchs_small_gathers_share_messages(void **state) {
    (void)state;
    struct job_result job = JOB(3, .scenario = "fields");
    assert_status(&job.run, 0);
    assert_int_equal(stats_named(job.stats, "collectives", "all_gather"), 2 * 3);
    assert_int_equal(stats_count(job.stats, "messages"), 3 * 2);
    job_result_free(&job);
}

static void test_neighbours_are_fused(void **state) {
    (void)state;
    struct job_result one = JOB(5, .scenario = "neighbours");
    for (const char *const *how = ARGS("READER=1", "READER"); *how; how++) {
        struct job_result many = JOB(5, .scenario = "neighbours", .env = ARGS("REGIONS=9", *how));
        assert_status(&many.run, 0);
        assert_int_equal(stats_named(many.stats, "collectives", "all_reduce"), 9 * 5);
        assert_int_equal(stats_count(many.stats, "bytes_sent"),
                         9 * stats_count(one.stats, "bytes_sent"));
        assert_int_equal(stats_count(many.stats, "messages"), stats_count(one.stats, "messages"));
        job_result_free(&many);
    }
    job_result_free(&one);
}

static void test_neighbours_keep_their_own_homes(void **state) {
    (void)state;
    struct job_result job = JOB(3, .scenario = "home");
    assert_status(&job.run, 0);
    assert_int_equal(stats_count(job.stats, "bytes_sent"), 0);
    job_result_free(&job);
}

/* All that the programs' own tasks need fits. */
static void test_calls_by_name_keep_to_the_gpus_budget(void **state) {
    (void)state;
    for (const char *const *scenario = ARGS("neighbours", "lopsided"); *scenario; scenario++) {
        struct job_result job =
            JOB(72, ARGS("--dry-run", "--machine", "nvl72"), .scenario = *scenario,
                .env = ARGS("TSR_GPU=auto", "TSR_GPU_MEMORY=4000", "REGIONS=9"));
        assert_status(&job.run, 0);
        assert_true(stats_count(job.stats, "gpu_tasks") > 0);
        job_result_free(&job);
    }
}

static void test_mistakes_are_refused(void **state) {
    (void)state;
    struct job_result job = JOB(.scenario = "mistakes");
    assert_status(&job.run, 0);
    job_result_free(&job);
}

static void assert_nccl_ran(const char *log, tsr_algorithm chosen, const char *name) {
    char line[64];
    snprintf(line, sizeof line, "AllReduce: %d Bytes -> Algo %s ", 4 * (MARKED_WORDS + (int)chosen),
             name);
    assert_contains(log, line);
}

/* Ranks that share a GPU have no NVLS. */
static void test_through_nccl(void **state) {
    int ranks = *(int *)*state;
    struct job_result job = JOB(ranks, .scenario = "gpus", .deadline_s = 250,
                                .env = ARGS("TSR_GPU=on", "TSR_NCCL=shared", "NCCL_DEBUG=INFO",
                                            "NCCL_DEBUG_SUBSYS=TUNING"));
    assert_complete(&job, ranks);
    assert_all_ran(job.stats, "algorithms", ARGS("nccl", "nvls"));
    assert_nccl_ran(job.run.out, TSR_ALGORITHM_RING, "RING");
    assert_nccl_ran(job.run.out, TSR_ALGORITHM_TREE, "TREE");
    assert_nccl_ran(job.run.out, TSR_ALGORITHM_NVLS, "RING");
    assert_in_range(count_occurrences(job.run.err, "NCCL has no nvls"), 1, ranks - 1);
    assert_null(strstr(job.run.err, "chooses for itself"));
    job_result_free(&job);
}

static void test_contiguous_neighbours_take_one_call_and_no_copy(void **state) {
    int ranks = *(int *)*state;
    struct job_result job = JOB(ranks, .scenario = "neighbours",
                                .env = ARGS("TSR_GPU=on", "TSR_NCCL=shared", "REGIONS=9"));
    assert_status(&job.run, 0);
    assert_int_equal(stats_named(job.stats, "algorithms", "nccl"), 3 * 9 * ranks);
    assert_int_equal(stats_count(job.stats, "nccl_calls"), 3 * ranks);
    assert_int_equal(stats_count(job.stats, "gpu_copies"), 0);
    job_result_free(&job);
}

static void test_through_cuda_ipc(void **state) {
    int ranks = *(int *)*state;
    struct job_result job = JOB(ranks, .scenario = "gpus", .deadline_s = 250,
                                .env = ARGS("TSR_GPU=on", "CUDA_VISIBLE_DEVICES=0"));
    assert_complete(&job, ranks);
    assert_int_equal(stats_count(job.stats, "nccl_calls"), 0);
    assert_true(stats_count(job.stats, "ipc_messages") > 0);
    job_result_free(&job);
}

static int main_for_nccl(const char *program, int ranks) {
    struct outcome look = RUN(ARGS(program, "look"));
    fputs(look.status == 77 ? "skipped: there is no GPU\n" : look.err, stderr);
    int status = look.status;
    outcome_free(&look);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(test_through_nccl, &ranks),
        cmocka_unit_test_prestate(test_contiguous_neighbours_take_one_call_and_no_copy, &ranks),
        cmocka_unit_test_prestate(test_through_cuda_ipc, &ranks),
    };
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}

int main(int argc, char **argv) {
    if (argc > 2) return main_for_nccl(argv[0], (int)strtol(argv[2], NULL, 10));
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_on_one_to_nine_ranks),
        cmocka_unit_test(test_on_uneven_hosts),
        cmocka_unit_test(test_on_72_ranks),
        cmocka_unit_test(test_the_named_call_moves_all_that_a_reader_needs),
        cmocka_unit_test(test_a_layer_on_72_ranks_sends_the_least),
        cmocka_unit_test(test_all_members_get_the_same_bits),
        cmocka_unit_test(test_a_launchs_small_gathers_share_messages),
        cmocka_unit_test(test_neighbours_are_fused),
        cmocka_unit_test(test_neighbours_keep_their_own_homes),
        cmocka_unit_test(test_calls_by_name_keep_to_the_gpus_budget),
        cmocka_unit_test(test_mistakes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
