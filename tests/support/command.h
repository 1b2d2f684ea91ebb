/* Running a command from a cmocka test: its output and status are captured, and it has a deadline.
 * A command that is still running at its deadline is killed, and fails the test.
 *
 *     struct outcome run = RUN(ARGS(TSR_LAUNCH, "-n", "2", program), .env = ARGS("TSR_GPU=off"));
 *     assert_status(&run, 1);
 *     assert_contains(run.err, "rank 1");
 *     outcome_free(&run);
 *
 * test_support_dep defines TSR_LAUNCH and TSR_INFO as the paths of the built tools. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>

#define ARGS(...) ((const char *const[]){__VA_ARGS__, NULL})

struct command {
    const char *const *argv; /* the first is looked for in PATH */
    const char *const *env;  /* changes to the environment: "NAME=value" sets, "NAME" unsets */
    const char *input;       /* standard input; empty by default */
    const char *directory;
    int deadline_s; /* 60 by default */
};

struct outcome {
    int status;      /* the exit status, or 128 plus the signal */
    char *out, *err; /* never NULL */
    double cpu_s;    /* of the command and the descendants that it waited for */
};

/* Waits until the command has exited, and all that shared its output have closed it. */
struct outcome command_run(const struct command *command);
#define RUN(...) command_run(&(struct command){.argv = __VA_ARGS__})
void outcome_free(struct outcome *outcome);

/* The same in steps, for a test that acts while the command runs. It leads a process group. */
struct running;
struct running *command_start(const struct command *command);
#define START(...) command_start(&(struct command){.argv = __VA_ARGS__})
pid_t command_pid(const struct running *running);
/* Waits until standard output holds `text` `count` times, and returns all of it so far. */
const char *command_await(struct running *running, const char *text, int count);
struct outcome command_finish(struct running *running);

int count_occurrences(const char *text, const char *part);

/* These show the text when they fail. */
#define assert_status(outcome, expected) check_status(outcome, expected, __FILE__, __LINE__)
#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)
void check_status(const struct outcome *outcome, int expected, const char *file, int line);
void check_contains(const char *text, const char *part, const char *file, int line);
