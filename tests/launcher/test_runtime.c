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

TEST(a_wrong_device_is_one_message) {
    expect_failure(RUN(LAUNCH("3", PROGRAM), .env = ARGS("UCX_TLS=tcp", "UCX_NET_DEVICES=absent")),
                   1, ARGS("cannot start UCX", "'absent' is not available", "'lo'"));
}

TEST(a_failed_send_is_one_message) {
    struct outcome run =
        RUN(LAUNCH("2", PROGRAM, "aborted"), .env = ARGS("UCX_TLS=self,tcp", "UCX_NET_DEVICES"));
    assert_string_equal(run.out, "");
    expect_failure(run, 1, ARGS("has lost its connection to rank "));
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

TEST(an_error_in_a_ranks_file_is_pointed_to) {
    expect_failure(RUN(LAUNCH("1", "--output-dir", "logs", PROGRAM, "fail")), 2,
                   ARGS("exited with status 2", "; the error is in logs/rank-0.log\n"));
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

/* In namespaces of its own, so that all shared memory there is this test's. Each job is cut short
 * once it has finished starting, or has made a file there. */
TEST(killed_ranks_leave_no_shared_memory) {
    struct outcome probe = RUN(ARGS("unshare", "-rmi", "mount", "-t", "tmpfs", "shm", "/dev/shm"));
    outcome_free(&probe);
    if (probe.status) skip();

    const char *script =
        "mount -t tmpfs shm /dev/shm; mkfifo pipe; for signal in KILL TERM KILL; do "
        "  cat pipe >out & \"$0\" -n 12 \"$1\" busy >pipe 2>&1 & "
        "  until [ -s out ] || [ -n \"$(find /dev/shm -type f 2>&-)\" ]; do :; done; "
        "  kill -$signal $!; wait 2>&-; rm out; "
        "done; ls -A /dev/shm; tail -n +2 /proc/sysvipc/shm";
    expect_output(RUN(ARGS("unshare", "-rmi", "sh", "-c", script, TSR_LAUNCH, PROGRAM)), "");
}

static void expect_restarts(struct outcome run, int count, const char *cause) {
    assert_int_not_equal(run.status, 0);
    assert_contains(run.err, cause);
    assert_int_equal(count_occurrences(run.err, "starting the job again"), count);
    outcome_free(&run);
}

#define RESTARTED(ranks, ...) LAUNCH(ranks, "--restarts", "1", __VA_ARGS__)

TEST(only_a_transient_failure_is_restarted) {
    expect_output(RUN(ARGS("sh", "-c", "seq 99 >damaged")), "");
    for (const char *const *ranks = ARGS("1", "2"); *ranks; ranks++) {
        expect_restarts(RUN(RESTARTED(*ranks, HEAT, "--size=9", "--checkpoint=damaged")), 0,
                        "damaged");
        expect_restarts(RUN(RESTARTED(*ranks, PROGRAM, "refused")), 0, "status 5");
        expect_restarts(RUN(RESTARTED(*ranks, "-x", "TSR_WINDOW=x", PROGRAM)), 0, "TSR_WINDOW");
        expect_restarts(RUN(RESTARTED(*ranks, "-x", "TSR_MAPPER=absent", PROGRAM)), 0, "absent");
        expect_restarts(RUN(RESTARTED(*ranks, "-x", "TSR_STATS=no/such", PROGRAM)), 0, "no/such");
        expect_restarts(RUN(RESTARTED(*ranks, PROGRAM, "cleared")), 1, "status 4");
        expect_restarts(RUN(RESTARTED(*ranks, PROGRAM, "fail")), 1, "\"mark\" failed");
    }
    expect_restarts(RUN(RESTARTED("2", PROGRAM, "diverge")), 0, "the ranks diverge");
    expect_restarts(RUN(RESTARTED("2", "sh", "-c", "TSR_CHECK=$TESSERA_RANK exec \"$0\"", PROGRAM)),
                    0, "TSR_CHECK differs");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(a_program_alone_opens_no_socket),
        TEST_IN_SCRATCH(a_job_on_one_host_stays_off_the_network),
        TEST_IN_SCRATCH(only_a_transient_failure_is_restarted),
        TEST_IN_SCRATCH(a_wrong_device_is_one_message),
        TEST_IN_SCRATCH(a_failed_send_is_one_message),
        TEST_IN_SCRATCH(waiting_ranks_do_not_spin),
        TEST_IN_SCRATCH(a_failed_task_gives_one_message),
        TEST_IN_SCRATCH(an_error_in_a_ranks_file_is_pointed_to),
        TEST_IN_SCRATCH(a_killed_rank_ends_the_job),
        TEST_IN_SCRATCH(killed_ranks_leave_no_shared_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
