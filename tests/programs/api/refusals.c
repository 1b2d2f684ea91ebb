/* See refusals.h. */
#include "tests/programs/api/refusals.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VALUE = 7 };

tsr_runtime *rt;
tsr_region *heat;
tsr_partition *own, *near;
tsr_task *canary;

static int words_missing;

tsr_status canary_fn(tsr_call *call) {
    return tsr_call_fail(call, "a refused launch ran");
}

void refusals_begin(void) {
    rt = tsr_init();
    heat = tsr_region_create(rt, .name = "heat", .dtype = TSR_I32, .shape = TSR_SHAPE(ROWS, COLS));
    own = tsr_partition_create(heat, .blocks = TSR_SHAPE(2, 2));
    near = tsr_partition_create(heat, .blocks = TSR_SHAPE(2, 2), .halo = TSR_SHAPE(1, 1));
    canary = tsr_task_create(rt, .name = "canary", .cpu = canary_fn);
    int32_t value = VALUE;
    REQUIRE(tsr_region_fill(heat, TSR_VALUE(value)) == TSR_OK);
}

int refusals_end(void) {
    return tsr_finalize(rt) != TSR_OK || words_missing;
}

static void require_unchanged(void) {
    int32_t values[ROWS * COLS] = {0};
    REQUIRE(tsr_region_read(heat, values, sizeof values) == TSR_OK);
    for (int i = 0; i < ROWS * COLS; i++)
        REQUIRE(values[i] == VALUE);
}

static void require_sticks(tsr_status status) {
    int32_t zero = 0;
    int32_t values[ROWS * COLS];
    REQUIRE(tsr_region_fill(heat, TSR_VALUE(zero)) == status);
    REQUIRE(tsr_region_read(heat, values, sizeof values) == status);
    REQUIRE(tsr_launch(rt, .task = canary) == status);
    REQUIRE(tsr_wait(rt) == status);
    REQUIRE(tsr_region_create(rt, .dtype = TSR_I8, .shape = TSR_SHAPE(1)) == NULL);
    REQUIRE(tsr_partition_destroy(own) == status);
    REQUIRE(tsr_copy(heat, heat) == status);
    REQUIRE(!tsr_fields(heat, "value") && !tsr_partition_union(own, own));
    REQUIRE(!tsr_region_read_async(heat, values, sizeof values) && !tsr_acquire(rt, TSR_READ(own)));
}

static void look_for(const char *message, const char *word) {
    if (strstr(message, word)) return;
    fprintf(stderr, "missing \"%s\" in: %s\n", word, message);
    words_missing++;
}

void require_refused(tsr_status status, const char *const *words, tsr_site site) {
    if (tsr_error(rt) != status) scenario_fail("it is refused", site.file, site.line);
    char *message = strdup(tsr_error_message(rt));
    for (; *words; words++)
        look_for(message, *words);
    REQUIRE(strstr(message, site.file) == message);
    long named = strtol(message + strlen(site.file) + 1, NULL, 10);
    REQUIRE(named == site.line - 1 || named == site.line - 2);
    if (tsr_rank(rt) == 0) puts(message);

    require_sticks(status);
    REQUIRE(!strcmp(tsr_error_message(rt), message));
    free(message);

    REQUIRE(tsr_error_clear(rt) == TSR_OK);
    REQUIRE(tsr_error(rt) == TSR_OK && !*tsr_error_message(rt));
    require_unchanged();
}

void assert_each_is_reported_once(const char *scenario, int least) {
    for (int ranks = 0; ranks <= 3; ranks += 3) {
        struct job_result job = JOB(.ranks = ranks, .scenario = scenario);
        assert_status(&job.run, 0);
        assert_int_equal(stats_named(job.stats, "by_task", "canary"), 0);
        assert_true(count_occurrences(job.run.out, "\n") > least);
        assert_int_equal(count_occurrences(job.run.err, "\n"),
                         count_occurrences(job.run.out, "\n"));
        for (char *line = strtok(job.run.out, "\n"); line; line = strtok(NULL, "\n"))
            assert_int_equal(count_occurrences(job.run.err, line), 1);
        job_result_free(&job);
    }
}
