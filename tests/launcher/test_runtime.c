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
 * once UCX is seen at work, or has finished starting. */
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
    expect_output(RUN(ARGS("unshare", "-rmi", "sh", "-c", script, TSR_LAUNCH, PROGRAM),
                      .env = ARGS("UCX_POSIX_DIR")),
                  "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(a_program_alone_opens_no_socket),
        TEST_IN_SCRATCH(a_job_on_one_host_stays_off_the_network),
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
