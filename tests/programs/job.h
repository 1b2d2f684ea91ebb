/* Running a job from a test, and reading its TSR_STATS.
 *
 * A test program may be its own job: started with the name of a scenario, it runs that instead of
 * its tests. */
#pragma once

#include "tests/support/command.h"

#include <jansson.h>

struct job {
    int ranks;                  /* under tsr-launch; 0 starts the program alone */
    const char *const *options; /* of tsr-launch */
    const char *scenario;       /* of this program */
    const char *const *argv;    /* or else any command */
    const char *const *env;     /* no other TSR_* setting is passed on, and TSR_GPU starts as off */
    const char *directory;
    int deadline_s;
};

struct job_result {
    struct outcome run;
    json_t *stats; /* NULL if none were written */
};

struct job_result job_run(const struct job *job);
#define JOB(...) job_run(&(struct job){__VA_ARGS__})
void job_result_free(struct job_result *result);

/* A total, or one rank's count, which must be there. */
int64_t stats_count(const json_t *stats, const char *key);
/* A count from an object such as "collectives"; 0 if the name is not in it. */
int64_t stats_named(const json_t *stats, const char *key, const char *name);
const json_t *stats_rank(const json_t *stats, int rank);

struct scenario {
    const char *name;
    int (*run)(void); /* returns the exit status */
};

/* A scenario that is named after its function. */
#define SCENARIO(name)                                                                             \
    { #name, name }

/* The list ends with a NULL name. */
int scenario_run(const struct scenario *scenarios, const char *name);

/* A scenario's assertion: cmocka's own work only inside a test. */
#define REQUIRE(condition) ((condition) ? (void)0 : scenario_fail(#condition, __FILE__, __LINE__))
_Noreturn void scenario_fail(const char *condition, const char *file, int line);

/* For a test that starts a runtime in its own process. */
void settings_reset(void);
