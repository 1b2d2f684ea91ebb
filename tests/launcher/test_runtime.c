/* Real Tessera programs, alone and under the launcher. */
#include "tests/launcher/jobs.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

TEST(a_program_alone_opens_no_socket) {
    struct outcome run = RUN(ARGS(PROGRAM, "no-sockets"));
    if (run.status == 77) {
        outcome_free(&run);
        skip();
    }
    expect_output(run, "");
}

TEST(a_job_on_one_host_stays_off_the_network) {
    const char *const transports[] = {"UCX_TLS", "UCX_TLS=self,tcp"};
    for (int t = 0; t < 2; t++) {
        struct outcome run =
            RUN(LAUNCH("3", PROGRAM, "sockets"), .env = ARGS(transports[t], "UCX_NET_DEVICES"));
        assert_status(&run, 0);
        assert_true(count_occurrences(run.out, "local socket") >= 3);
        assert_int_equal(count_occurrences(run.out, "network socket"), 0);
        outcome_free(&run);
    }
}

TEST(waiting_ranks_do_not_spin) {
    char core[16];
    snprintf(core, sizeof core, "%d", sched_getcpu());
    const char *const scenes[] = {"wait", "read"};
    for (int s = 0; s < 2; s++)
        expect_output(RUN(ARGS("taskset", "-c", core, TSR_LAUNCH, "-n", "3", PROGRAM, scenes[s])),
                      "slept\nslept\nslept\n");
}

TEST(a_failed_task_gives_one_message) {
    expect_failure(RUN(LAUNCH("4", PROGRAM, "fail")), 1, ARGS("tessera: ", "mark", "program.c"));
}

TEST(a_killed_rank_ends_the_job) {
    struct running *job = START(LAUNCH("4", PROGRAM, "busy"));
    const char *out = command_await(job, "\n", 4);
    char rank[16];
    snprintf(rank, sizeof rank, "rank %c ", strchr(out, '\n')[-1]);
    kill(first_pid(out), SIGKILL);

    struct outcome run = command_finish(job);
    assert_int_equal(count_living(run.out), 0);
    expect_failure(run, 128 + SIGKILL, ARGS(rank, "SIGKILL"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(a_program_alone_opens_no_socket),
        TEST_IN_SCRATCH(a_job_on_one_host_stays_off_the_network),
        TEST_IN_SCRATCH(waiting_ranks_do_not_spin),
        TEST_IN_SCRATCH(a_failed_task_gives_one_message),
        TEST_IN_SCRATCH(a_killed_rank_ends_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
