/* tsr-launch --dry-run: its counts, what a program sees, and how it ends. */
#include "tests/launcher/jobs.h"
#include "tests/programs/job.h"

#include <string.h>

#define DRY(ranks_, program, ...)                                                                  \
    JOB(.ranks = ranks_, .argv = ARGS(PROGRAMS, program), .options = ARGS("--dry-run", __VA_ARGS__))
#define LAUNCH_DRY(ranks, ...) RUN(ARGS(TSR_LAUNCH, "--dry-run", "-n", ranks, __VA_ARGS__))

static void assert_same(const json_t *dry, const json_t *real, const char *key) {
    assert_non_null(json_object_get(real, key));
    if (!json_equal(json_object_get(dry, key), json_object_get(real, key)))
        fail_msg("\"%s\" is %s in the dry run, and really %s", key,
                 json_dumps(json_object_get(dry, key), JSON_ENCODE_ANY),
                 json_dumps(json_object_get(real, key), JSON_ENCODE_ANY));
}

TEST(counts_equal_a_real_run) {
    for (int ranks = 5; ranks <= 7; ranks++) {
        struct job_result dry = DRY(ranks, "mixed", "--play", "all", "--explain");
        struct job_result real =
            JOB(.ranks = ranks, .argv = ARGS(PROGRAMS, "mixed"), .options = ARGS("--explain"));
        assert_status(&dry.run, 0);
        assert_status(&real.run, 0);
        for (int rank = 0; rank < ranks; rank++) {
            const json_t *played = stats_rank(dry.stats, rank);
            assert_int_equal(stats_count(played, "rank"), rank);
            assert_true(stats_count(played, "bytes_sent") > 0);
            for (const char *const *key = ARGS("tasks", "by_task", "messages", "bytes_sent",
                                               "collectives", "algorithms");
                 *key; key++)
                assert_same(played, stats_rank(real.stats, rank), *key);
        }
        assert_same(dry.stats, real.stats, "bytes_sent");
        assert_contains(real.run.err, "reduce_scatter of \"C\" along tp");
        assert_contains(dry.run.out, strstr(real.run.err, "Sent on each class of link"));
        job_result_free(&dry);
        job_result_free(&real);
    }
}

TEST(memory_is_counted_and_not_taken) {
    struct job_result dry = DRY(2, "blocks", "--play", "1");
    struct job_result real = JOB(.ranks = 2, .argv = ARGS(PROGRAMS, "blocks"));
    assert_same(stats_rank(dry.stats, 0), stats_rank(real.stats, 1), "peak_memory");
    job_result_free(&dry);
    job_result_free(&real);

    struct job_result vast = DRY(16384, "blocks", "--");
    assert_status(&vast.run, 0);
    assert_contains(vast.run.out, "16384 ranks on this host's cores, of which 4 were played");
    assert_int_equal(count_occurrences(vast.run.out, "1.0 TiB"), 4);
    assert_int_equal(stats_count(stats_rank(vast.stats, 3), "rank"), 16383);
    job_result_free(&vast);
}

TEST(a_program_sees_zeros_and_no_file_changes) {
    expect_output(RUN(ARGS(PROGRAMS, "save")), "");
    expect_output(RUN(ARGS("sh", "-c", "cp in.npy copy && touch -d @0 . in.npy")), "");

    struct job_result dry = DRY(2, "host", "--");
    assert_status(&dry.run, 0);
    assert_null(strstr(dry.run.out, "ignored"));
    assert_int_equal(stats_named(dry.stats, "by_task", "loud"), 2);
    assert_int_equal(stats_named(dry.stats, "by_task", "tsr_load"), 2);
    assert_int_equal(stats_named(dry.stats, "by_task", "tsr_save"), 3);
    job_result_free(&dry);
    expect_output(RUN(ARGS("sh", "-c", "cmp in.npy copy && stat -c %Y . in.npy")), "0\n0\n");
}

TEST(stats_replace_only_a_dry_runs) {
    const char *const *dry = ARGS(TSR_LAUNCH, "--dry-run", "-n", "2", PROGRAMS, "blocks");
    for (int turn = 0; turn < 2; turn++) {
        struct outcome run = RUN(dry, .env = ARGS("TSR_STATS=stats.json"));
        assert_status(&run, 0);
        outcome_free(&run);
    }
    expect_output(RUN(ARGS(PROGRAMS, "blocks"), .env = ARGS("TSR_STATS=stats.json")), "");
    expect_failure(RUN(dry, .env = ARGS("TSR_STATS=stats.json")), 1, ARGS("\"stats.json\""));
}

static void expect_refusal(struct outcome run, const char *words) {
    assert_status(&run, 1);
    assert_contains(run.err, "programs.c:");
    assert_contains(run.err, words);
    assert_string_equal(run.out, "");
    outcome_free(&run);
}

TEST(what_needs_data_or_other_ranks_is_refused) {
    const char *no_data = "a partition from region \"colours\" in a dry run, which has no data";
    expect_refusal(LAUNCH_DRY("3", PROGRAMS, "coloured"), no_data);
    expect_refusal(LAUNCH_DRY("3", "--play", "2", PROGRAMS, "coloured"), no_data);
    expect_refusal(LAUNCH_DRY("3", PROGRAMS, "cyclic"), "a dry run cannot play this call");
}

TEST(how_it_ends) {
    struct outcome run = LAUNCH_DRY("2", PROGRAMS, "checked");
    assert_status(&run, 0);
    assert_contains(run.out, "exit status, 3, is therefore ignored");
    outcome_free(&run);
    expect_failure(LAUNCH_DRY("2", PROGRAMS, "usage"), 2, ARGS("made no task"));
    expect_failure(LAUNCH_DRY("2", PROGRAMS, "unfinished"), 1, ARGS("before tsr_finalize"));
    expect_failure(LAUNCH_DRY("2", "sh", "-c", "kill -KILL $$"), 137, ARGS("signal 9"));
    expect_failure(LAUNCH_DRY("2", "./absent"), 127, ARGS("no such file"));
}

TEST(mistakes_are_named) {
    for (const char *const *list = ARGS("", "9", "-1", "1,", "3-1", "1-2-3", "one", "1 2", "2-");
         *list; list++)
        expect_failure(LAUNCH_DRY("9", "--play", *list, "true"), 2, ARGS("--play is"));
    expect_failure(LAUNCH_DRY("1048577", "true"), 2, ARGS("from 1 to 1048576"));
    expect_failure(RUN(ARGS(TSR_LAUNCH, "-n", "2", "--play", "1", "true")), 2,
                   ARGS("--play goes with --dry-run"));

    struct job_result some = DRY(9, "blocks", "--play", "7,2-3,3");
    assert_int_equal(json_array_size(json_object_get(some.stats, "ranks")), 3);
    assert_int_equal(stats_count(stats_rank(some.stats, 2), "rank"), 7);
    job_result_free(&some);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(counts_equal_a_real_run),
        TEST_IN_SCRATCH(memory_is_counted_and_not_taken),
        TEST_IN_SCRATCH(a_program_sees_zeros_and_no_file_changes),
        TEST_IN_SCRATCH(stats_replace_only_a_dry_runs),
        TEST_IN_SCRATCH(what_needs_data_or_other_ranks_is_refused),
        TEST_IN_SCRATCH(how_it_ends),
        TEST_IN_SCRATCH(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
