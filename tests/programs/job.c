/* Running a job from a test, and reading its TSR_STATS. */
#include "tests/programs/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/setup.h"

#define RESET_SETTINGS                                                                             \
    "TSR_EXPLAIN", "TSR_MAPPER_ARGS", "TSR_MAPPER", "TSR_STATS", "TSR_WORKERS", "TSR_WINDOW",      \
        "TSR_NCCL", "TSR_GPU_MEMORY"

struct words {
    const char *at[32];
    size_t count;
};

static void add_words(struct words *words, const char *const *more) {
    for (; more && *more; more++) {
        assert_true(words->count + 1 < sizeof words->at / sizeof *words->at);
        words->at[words->count++] = *more;
    }
}

struct job_result job_run(const struct job *job) {
    char directory[] = "/tmp/tessera-test-XXXXXX";
    assert_non_null(mkdtemp(directory));
    char setting[64];
    snprintf(setting, sizeof setting, "TSR_STATS=%s/stats.json", directory);
    const char *path = strchr(setting, '=') + 1;
    struct words env = {0};
    add_words(&env, ARGS(RESET_SETTINGS, "TSR_GPU=off", setting));
    add_words(&env, job->env);

    char ranks[16];
    snprintf(ranks, sizeof ranks, "%d", job->ranks);
    struct words argv = {0};
    if (job->ranks) add_words(&argv, ARGS(TSR_LAUNCH, "-n", ranks));
    add_words(&argv, job->options);
    add_words(&argv, job->argv ? job->argv : ARGS(test_program_path(), job->scenario));

    struct job_result result = {
        .run =
            RUN(argv.at, .env = env.at, .directory = job->directory, .deadline_s = job->deadline_s),
    };
    result.stats = json_load_file(path, JSON_REJECT_DUPLICATES, NULL);
    unlink(path);
    assert_return_code(rmdir(directory), 0);
    return result;
}

void job_result_free(struct job_result *result) {
    outcome_free(&result->run);
    json_decref(result->stats);
}

int64_t stats_count(const json_t *stats, const char *key) {
    const json_t *count = json_object_get(stats, key);
    if (!json_is_integer(count)) fail_msg("the stats have no count \"%s\"", key);
    return json_integer_value(count);
}

int64_t stats_named(const json_t *stats, const char *key, const char *name) {
    const json_t *counts = json_object_get(stats, key);
    if (!json_is_object(counts)) fail_msg("the stats have no object \"%s\"", key);
    return json_object_get(counts, name) ? stats_count(counts, name) : 0;
}

const json_t *stats_rank(const json_t *stats, int rank) {
    const json_t *counts = json_array_get(json_object_get(stats, "ranks"), (size_t)rank);
    if (!counts) fail_msg("the stats have no rank %d", rank);
    return counts;
}

int scenario_run(const struct scenario *scenarios, const char *name) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (; scenarios->name; scenarios++)
        if (!strcmp(scenarios->name, name)) return scenarios->run();
    fprintf(stderr, "there is no scenario \"%s\"\n", name);
    return 2;
}

void scenario_fail(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    _Exit(99);
}

void settings_reset(void) {
    for (const char *const *name = ARGS(RESET_SETTINGS); *name; name++)
        unsetenv(*name);
    setenv("TSR_GPU", "off", 1);
}
