/* Usage: test_planted TSR_REPORT PLANTED
 * Profiles real jobs. The report must name the bottleneck that was planted, and no other. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/command.h"

static const char *reporter, *planted;
static char folder[] = "/tmp/tessera-report-XXXXXX";
static char profile[64];

/* The report's text must contain each of `parts`. */
static void check(const char *fault, const char *title, const char *const *parts) {

    struct outcome job = RUN(ARGS(TSR_LAUNCH, "-n", "4", "--profile", profile, planted, fault),
                             .env = ARGS("TSR_WORKERS=2", "TSR_GPU=off"));
    struct outcome report = RUN(ARGS(reporter, profile, "-o", "/dev/null"));

    assert_status(&job, 0);
    assert_status(&report, 0);

    print_message("%s", report.out);
    assert_contains(report.out, title);
    assert_int_equal(count_occurrences(report.out, "\nTry: "), 1);
    for (; *parts; parts++)
        assert_contains(report.out, *parts);
    outcome_free(&job);
    outcome_free(&report);
}

static void a_healthy_run_has_no_bottleneck(void **state) {
    check("none", "\nNo bottleneck. ", ARGS("8 workers", "\"step\" (planted.c:"));
}

static void a_slow_rank_is_named(void **state) {
    check("slow-rank", "\nA slow rank. Rank 2 takes", ARGS("\"step\" (planted.c:"));
}

static void a_serial_chain_is_followed_across_ranks(void **state) {
    check("chain", "\nA serial chain. ", ARGS("\"link\" (planted.c:", "on 4 ranks: 12 calls"));
}

static void small_tasks_are_named(void **state) {
    check("small-tasks", "\nTasks that are too small. ",
          ARGS("\"crumb\" (planted.c:", "80,000 points"));
}

static void an_overloaded_rank_is_a_bad_placement(void **state) {
    check("piled-up", "\nA bad placement. Rank 1 runs 75%", ARGS("\"step\" (planted.c:", "25%"));
}

static void points_far_from_their_data_are_a_bad_placement(void **state) {
    check("far-data", "\nA bad placement. ", ARGS("\"visit\" (planted.c:", "95% of", "\"load\""));
}

/* With no launcher to merge them, a killed job leaves only the parts of its profile. */
static void a_job_that_was_killed_is_reported_from_its_parts(void **state) {
    char setting[96];
    snprintf(setting, sizeof setting, "TSR_PROFILE=%s", profile);
    unlink(profile);
    struct outcome job = RUN(ARGS(planted, "crash"), .env = ARGS(setting, "TSR_GPU=off"));
    assert_status(&job, 128 + SIGKILL);
    assert_int_not_equal(access(profile, F_OK), 0);
    struct outcome report = RUN(ARGS(reporter, profile, "-o", "/dev/null"));
    assert_status(&report, 0);
    assert_contains(report.out, "The job ended before rank 0 finalized. Task \"die\" (planted.c:");
    outcome_free(&job);
    outcome_free(&report);
}

static void expect_failure(const char *said) {
    struct outcome report = RUN(ARGS(reporter, profile, "-o", "/dev/null"));
    assert_status(&report, 0);
    assert_int_equal(count_occurrences(report.out, "The job failed"), said != NULL);
    if (said) assert_contains(report.out, said);
    outcome_free(&report);
}

static void launch_to_fail(const char *program) {
    struct outcome job = RUN(ARGS(TSR_LAUNCH, "-n", "2", "--profile", profile, program, "crash"),
                             .env = ARGS("TSR_GPU=off"));
    assert_int_not_equal(job.status, 0);
    outcome_free(&job);
}

static void the_rank_that_failed_is_named(void **state) {
    launch_to_fail(planted);
    expect_failure("The job failed: rank 0 on ");
    expect_failure("was killed by signal 9");
}

static void a_failure_is_not_attributed_to_an_earlier_job(void **state) {
    a_job_that_was_killed_is_reported_from_its_parts(state);
    launch_to_fail("false");
    expect_failure(NULL);
}

static int make_folder(void **state) {
    return !mkdtemp(folder) || snprintf(profile, sizeof profile, "%s/profile.json", folder) < 0;
}

static int remove_folder(void **state) {
    struct outcome removal = RUN(ARGS("rm", "-r", folder));
    outcome_free(&removal);
    return removal.status;
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_healthy_run_has_no_bottleneck),
        cmocka_unit_test(a_slow_rank_is_named),
        cmocka_unit_test(a_serial_chain_is_followed_across_ranks),
        cmocka_unit_test(small_tasks_are_named),
        cmocka_unit_test(an_overloaded_rank_is_a_bad_placement),
        cmocka_unit_test(points_far_from_their_data_are_a_bad_placement),
        cmocka_unit_test(a_job_that_was_killed_is_reported_from_its_parts),
        cmocka_unit_test(the_rank_that_failed_is_named),
        cmocka_unit_test(a_failure_is_not_attributed_to_an_earlier_job),
    };
    reporter = argv[1];
    planted = argv[2];
    return cmocka_run_group_tests(tests, make_folder, remove_folder) != 0;
}
