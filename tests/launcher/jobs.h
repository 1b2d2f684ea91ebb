/* What the launcher's tests share. */
#pragma once

#include "tests/support/command.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

#define LAUNCH(ranks, ...) ARGS(TSR_LAUNCH, "-n", ranks, __VA_ARGS__)
#define REMOTE(hosts, ...) ARGS(TSR_LAUNCH, "--rsh", RSH, "--hosts", hosts, __VA_ARGS__)
/* In the script, $0 is the launcher and $1 is scripted_rank. In a remote script, $2 is the stand-in
 * for ssh. */
#define SCRIPT(text) ARGS("sh", "-c", text, TSR_LAUNCH, SCRIPTED_RANK)
#define REMOTE_SCRIPT(text) ARGS("sh", "-c", (text), TSR_LAUNCH, SCRIPTED_RANK, RSH)

/* These check the outcome, and free it. */
void expect_output(struct outcome outcome, const char *out);
/* Standard error must be one line, which holds each of the parts. */
void expect_failure(struct outcome outcome, int status, const char *const *parts);
/* On any host of cluster.sh, within 5 s. */
void expect_nothing_left_in_cluster(void);

/* Of the processes that the text names, in lines "pid N". */
int count_living(const char *text);
pid_t first_pid(const char *text);

/* A cmocka set-up and tear-down: the test runs in a new directory. */
int enter_scratch(void **state);
int leave_scratch(void **state);
#define TEST_IN_SCRATCH(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)
