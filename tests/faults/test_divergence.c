/* Ranks that diverge end the job with one message that names both calls. Ranks that are only slow,
 * or differ only in padding, do not. */
#include "tests/support/command.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

static struct running *start(const char *ranks, const char *scenario, const char *directory) {
    return START(ARGS(TSR_LAUNCH, "-n", ranks, DIVERGING, scenario), .directory = directory,
                 .env = ARGS("TSR_WAIT_WARNING=1", "TSR_MAPPER", "TSR_CHECK"));
}

/* Checks that the text names `expected` source lines, and that a rank printed each as its point of
 * divergence. */
static void check_lines(const char *text, const char *out, int expected) {
    int found = 0;
    for (const char *at = text; (at = strstr(at, "diverging.c:")); at++, found++) {
        char site[32];
        snprintf(site, sizeof site, "diverging.c:%ld\n", strtol(strchr(at, ':') + 1, NULL, 10));
        assert_contains(out, site);
    }
    assert_int_equal(found, expected);
}

static const struct divergence {
    const char *scenario, *ranks, *first, *second;
} DIVERGENCES[] = {
    {"skips", "2", "rank 0 calls tsr_index_launch of task \"step\"", "rank 1 calls tsr_copy"},
    {"skips", "7", "(READ region \"old\" in 6 pieces with halos, WRITE region \"new\" in 6 pieces)",
     "rank 6 calls"},
    {"adds_late", "3", "(READ region \"old\" in 6 pieces with halos, WRITE",
     "(READ region \"new\" in 6"},
    {"runs_away", "2", "(.tag 8)", "(.tag 7)"},
    {"goes_to_sleep", "2", "(region \"old\", with the value 1)", "with the value 2.5)"},
    {"diverges_below_a_sleeping_rank", "3", "rank 1 calls tsr_index_launch",
     "rank 2 calls tsr_index_launch"},
    {"uses_another_region", "2", "(READ region \"old\"", "(READ region \"new\""},
    {"uses_a_region_of_the_same_name", "2", "(READ region \"old\"", "a handle of the same name"},
    {"uses_another_piece", "2", "READ [0:8] of region \"old\"", "READ [8:16] of region \"old\""},
    {"makes_another_shape", "3", "region \"grid\" of shape (4, 5)", "of shape (4, 6)"},
    {"cuts_otherwise", "2", "rank 0 calls tsr_partition_create",
     "rank 1 calls tsr_partition_create"},
    {"launches_another_task", "2", "tsr_launch of task \"other\"", "tsr_launch of task \"idle\""},
    {"projects_otherwise", "2", "task \"step\"", "a projection"},
    {"writes_other_values", "3", "rank 0 calls tsr_region_write", "rank 2 calls tsr_region_write"},
    {"last_is_refused", "3", "rank 2 makes a refused call", "takes 8 bytes (1 of f64), not 4"},
    {"first_is_refused", "2", "rank 0 makes a refused call", "rank 1 calls tsr_region_fill"},
    {"finalizes_early", "3", "rank 0 calls tsr_wait", "rank 2 calls tsr_finalize"},
    {"saves_alone", "2", "(to save old.npy)", "rank 1 calls tsr_region_destroy"},
    {"makes_another_mesh", "2", "(dp=2, tp=3)", "(dp=2, pp=3)"},
    {"reduces_otherwise", "2", "(REDUCE by sum into region \"new\")", "(REDUCE by max into"},
    {"has_a_mapper_of_the_same_name", "2", "rank 0 calls tsr_init", "(mapper \"mine\" with place)"},
    {"passes_other_arguments", "2", "tsr_index_launch of task \"step\"", "their .args differ"},
    {"passes_other_bytes", "3", "tsr_launch of task \"idle\"", "their .args differ"},
#ifdef TSR_FINDS_PADDING_
    {"fills_another_struct", "2", "(region \"unlike\", with values whose digest", "\"unlike\""},
#endif
};

static void check_divergence(struct running *job, const struct divergence *expected) {
    struct outcome run = command_finish(job);
    print_message("%s: %s", expected->scenario, run.err);
    assert_status(&run, 1);
    assert_int_equal(count_occurrences(run.out, "succeeded"), 0);

    /* On a loaded machine a warning may come first. */
    const char *message = strstr(run.err, "tessera: the ranks diverge: ");
    assert_non_null(message);
    assert_int_equal(count_occurrences(run.err, "\n") - count_occurrences(run.err, "warning"), 1);
    assert_contains(message, expected->first);
    assert_contains(strstr(message, expected->first), expected->second);
    check_lines(message, run.out, 2);
    outcome_free(&run);
}

/* The jobs mostly sleep, so several run at once. */
static void test_each_divergence_is_named(void **state) {
    (void)state;
    enum { AT_ONCE = 6 };
    char directory[] = "/tmp/tessera-test-XXXXXX";
    assert_non_null(mkdtemp(directory));
    struct running *jobs[COUNT_OF(DIVERGENCES)];
    for (size_t d = 0; d < COUNT_OF(DIVERGENCES) + AT_ONCE; d++) {
        if (d >= AT_ONCE) check_divergence(jobs[d - AT_ONCE], &DIVERGENCES[d - AT_ONCE]);
        if (d < COUNT_OF(DIVERGENCES))
            jobs[d] = start(DIVERGENCES[d].ranks, DIVERGENCES[d].scenario, directory);
    }
    assert_return_code(rmdir(directory), 0);
}

static void test_another_mapper_names_the_rank_and_its_host(void **state) {
    (void)state;
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    struct outcome run = command_finish(start("3", "has_another_mapper", NULL));
    assert_status(&run, 1);
    assert_int_equal(count_occurrences(run.err, "\n"), 1);
    for (const char *const *word = ARGS("rank 1 on ", host, "mapper", "\"mine\""); *word; word++)
        assert_contains(run.err, *word);
    check_lines(run.err, run.out, 2);
    outcome_free(&run);
}

static struct outcome finish_well(struct running *job, int ranks, int lines) {
    struct outcome run = command_finish(job);
    assert_status(&run, 0);
    assert_int_equal(count_occurrences(run.out, "finalize succeeded"), ranks);
    if (count_occurrences(run.err, "\n") != lines) fail_msg("it said: %s", run.err);
    return run;
}

static void test_slowness_and_padding_are_no_alarm(void **state) {
    (void)state;
    struct running *slow_task = start("2", "has_a_slow_task", NULL);
    struct running *slow_rank = start("2", "has_a_slow_rank", NULL);
    struct running *padded = START(ARGS(TSR_LAUNCH, "-n", "3", DIVERGING, "differs_harmlessly"));

    struct outcome run = finish_well(padded, 3, 1);
    assert_contains(run.err, "to fill region \"old\""); /* which every rank was refused */
    outcome_free(&run);

    run = finish_well(slow_task, 2, 0);
    outcome_free(&run);

    run = finish_well(slow_rank, 2, 1);
    assert_contains(run.err, "warning: rank 0 has waited 1 s in tsr_wait");
    assert_contains(run.err,
                    "rank 1 has been outside Tessera since tsr_index_launch of task \"step\"");
    check_lines(run.err, run.out, 2);
    outcome_free(&run);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_divergence_is_named),
        cmocka_unit_test(test_another_mapper_names_the_rank_and_its_host),
        cmocka_unit_test(test_slowness_and_padding_are_no_alarm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
