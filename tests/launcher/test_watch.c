/* Watching over a job: crashes, heartbeats, suspension, SIGUSR1 and restarts. Jobs that mostly wait
 * run side by side. */
#include "tests/launcher/jobs.h"

#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define WATCHED(ranks, ...) LAUNCH(ranks, "--heartbeat", "0.8", __VA_ARGS__)
enum { LONGER_THAN_A_HEARTBEAT_US = 1300000 };

TEST(a_crash_names_the_task) {
    const char *const crashes[][2] = {
        {"1:fault", "SIGSEGV"}, {"1:overflow", "SIGSEGV"}, {"1:overflow=thread", "SIGSEGV"}};
    for (int c = 0; c < 3; c++)
        expect_failure(
            RUN(LAUNCH("2", SCRIPTED_RANK, "join", "task=task \"deep\"", crashes[c][0], "hang")),
            128 + SIGSEGV, ARGS("rank 1 ", crashes[c][1], ") in task \"deep\"\n"));
    expect_failure(RUN(LAUNCH("1", SCRIPTED_RANK, "join", "fault")), 128 + SIGSEGV,
                   ARGS("fault)\n"));
    expect_failure(RUN(LAUNCH("1", "sh", "-c", "exec 2>&-; \"$0\" join task=t fault; sleep 300",
                              SCRIPTED_RANK)),
                   128 + SIGSEGV, ARGS("SIGSEGV", "in t\n"));
}

TEST(a_programs_own_handler_still_runs) {
    expect_output(RUN(LAUNCH("1", SCRIPTED_RANK, "catch", "join", "fault", "say=lived", "leave")),
                  "lived\n");
}

TEST(stopped_and_frozen_ranks_are_found) {
    const char *wrapped = "\"$0\" 1:signal=19 join gather; true";
    struct running *jobs[] = {
        START(WATCHED("3", SCRIPTED_RANK, "join", "1:signal=19", "gather")),
        START(WATCHED("3", SCRIPTED_RANK, "1:signal=19", "join", "gather")),
        START(WATCHED("3", SCRIPTED_RANK, "join", "leave", "1:signal=19")),
        START(WATCHED("3", "sh", "-c", wrapped, SCRIPTED_RANK)),
    };
    struct running *frozen = START(LAUNCH("2", SCRIPTED_RANK, "join", "1:freeze", "hang"),
                                   .env = ARGS("TSR_HEARTBEAT=1"));
    struct running *gone =
        START(LAUNCH("1", "sh", "-c", "\"$0\" join exit=0; sleep 300", SCRIPTED_RANK));
    for (int j = 0; j < 4; j++)
        expect_failure(command_finish(jobs[j]), 1, ARGS("rank 1 ", "is stopped", "0.8 s"));
    expect_failure(command_finish(frozen), 1, ARGS("rank 1 ", "is frozen", "for 1 s"));
    expect_failure(command_finish(gone), 1, ARGS("rank 0 ", "without calling tsr_finalize"));
}

TEST(a_frozen_host_is_found_and_cleaned) {
    const char *script = "echo pid $PPID pid $$; exec sleep 300";
    struct running *jobs[] = {START(WATCHED("1", "sh", "-c", script)),
                              START(REMOTE("b", "--heartbeat", "0.8", "sh", "-c", script))};
    for (int j = 0; j < 2; j++)
        kill(first_pid(command_await(jobs[j], "\n", 1)), SIGSTOP);
    for (int j = 0; j < 2; j++) {
        struct outcome run = command_finish(jobs[j]);
        while (count_living(run.out))
            usleep(10000);
        expect_failure(run, 1, ARGS("host ", "frozen", "0.8 s"));
    }
}

TEST(slowness_is_no_failure) {
    struct running *late =
        START(WATCHED("2", SCRIPTED_RANK, "1:nap=3000", "join", "gather", "leave"));
    struct running *jobs[] = {
        START(WATCHED("3", SCRIPTED_RANK, "join", "1:nap=2000", "gather", "leave", "2:nap=1000")),
        START(LAUNCH("1", "--heartbeat", "0", "sh", "-c",
                     "(sleep 1.5; kill -CONT $$) & exec \"$0\" join signal=19 leave",
                     SCRIPTED_RANK)),
        START(REMOTE_SCRIPT("\"$0\" --heartbeat 0.8 --rsh \"$2\" --hosts a,b seq 900000 |"
                            "(sleep 2; [ $(wc -l) = 1800000 ])")),
    };
    for (int j = 0; j < 3; j++)
        expect_output(command_finish(jobs[j]), "");
    expect_failure(command_finish(late), 0, ARGS("warning: rank 1 ", "not called tsr_init"));
}

static bool is_stopped(pid_t pid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    struct outcome run = RUN(ARGS("cat", path));
    bool stopped = strstr(run.out, ") T ");
    outcome_free(&run);
    return stopped;
}

/* Ctrl-Z reaches other hosts only through the launcher. */
TEST(a_suspended_job_goes_on) {
    const char *script = "exec \"$0\" join pid await=go gather leave";
    struct running *jobs[] = {
        START(WATCHED("2", "sh", "-c", script, SCRIPTED_RANK)),
        START(REMOTE("a,b", "--heartbeat", "0.8", "sh", "-c", script, SCRIPTED_RANK))};
    const int signals[] = {SIGSTOP, SIGTSTP};
    for (int j = 0; j < 2; j++) {
        pid_t rank = first_pid(command_await(jobs[j], "\n", 2));
        kill(-command_pid(jobs[j]), signals[j]);
        while (!is_stopped(rank) || !is_stopped(command_pid(jobs[j])))
            usleep(10000);
    }
    usleep(LONGER_THAN_A_HEARTBEAT_US);
    expect_output(RUN(ARGS("touch", "go")), "");
    for (int j = 0; j < 2; j++)
        kill(-command_pid(jobs[j]), SIGCONT);
    for (int j = 0; j < 2; j++) {
        struct outcome run = command_finish(jobs[j]);
        assert_status(&run, 0);
        assert_string_equal(run.err, "");
        outcome_free(&run);
    }
}

TEST(sigusr1_shows_every_rank) {
    struct running *job = START(
        REMOTE_SCRIPT("exec \"$0\" --rsh \"$2\" --hosts a:3,b:2 \"$1\" 4:say=ready 4:await=go "
                      "4:exit=0 join '!0:task=runs x' '0:task=runs y\nwaits for z\n' say=ready "
                      "await=go leave 2>&1"));
    command_await(job, "ready", 5);
    kill(command_pid(job), SIGUSR1);
    command_await(job, "rank 4", 1);
    expect_output(RUN(ARGS("touch", "go")), "");
    expect_output(command_finish(job), "ready\nready\nready\nready\nready\n"
                                       "tsr-launch: rank 0 on a: runs y\n    waits for z\n"
                                       "tsr-launch: ranks 1-2 on a: runs x\n"
                                       "tsr-launch: rank 3 on b: runs x\n"
                                       "tsr-launch: rank 4 on b: has not called tsr_init\n");
}

/* As from a shell's "kill -USR1 %1". */
TEST(sigusr1_to_the_whole_group_harms_no_rank) {
    struct running *job = START(ARGS(
        "sh", "-c", "exec \"$0\" -n 2 sh -c '\"$0\" gate; true' \"$1\" 2>&1", TSR_LAUNCH, PROGRAM));
    command_await(job, "ready", 2);
    kill(-command_pid(job), SIGUSR1);
    command_await(job, "is not waiting in Tessera", 1);
    expect_output(RUN(ARGS("touch", "open")), "");
    struct outcome run = command_finish(job);
    assert_status(&run, 0);
    outcome_free(&run);
}

TEST(restarts_are_counted_and_limited) {
    const char *script = "[ $TESSERA_RANK = 1 ] && exit; echo $TESSERA_RESTART_COUNT $(cat);"
                         "[ $TESSERA_RESTART_COUNT = 2 ] || kill -9 $$";
    struct outcome run = RUN(REMOTE("a,b", "--restarts", "5", "sh", "-c", script), .input = "in");
    assert_status(&run, 0);
    assert_string_equal(run.out, "0 in\n1 in\n2 in\n");
    assert_int_equal(count_occurrences(run.err, "rank 0 on a was killed"), 2);
    assert_contains(run.err, "(restart 2 of 5)\n");
    outcome_free(&run);

    run = RUN(LAUNCH("2", "--restarts", "1", "sh", "-c", script));
    assert_status(&run, 128 + SIGKILL);
    assert_string_equal(run.out, "0\n1\n");
    outcome_free(&run);
}

/* The first start reads a little, the second all, and the third must still get all. */
TEST(a_restart_gets_piped_input_again) {
    const char *script =
        "seq 200000 >data; for way in '-n 2' \"--rsh $2 --hosts a,b\"; do cat data |"
        "\"$0\" $way --restarts 2 sh -c '[ $TESSERA_RANK = 1 ] || case $TESSERA_RESTART_COUNT in "
        "0) read line; exit 3;; 1) cmp - data; exit 3;; 2) cmp - data && echo same;; esac' 2>&1 |"
        "grep -v ^tsr-launch; done";
    expect_output(RUN(REMOTE_SCRIPT(script)), "same\nsame\n");
}

TEST(what_would_fail_again_is_not_restarted) {
    expect_failure(RUN(LAUNCH("2", "--restarts", "3", "./absent")), 127, ARGS("no such file"));
    expect_failure(RUN(LAUNCH("2", "--restarts", "3", "sh", "-c", "./absent 2>&-")), 127,
                   ARGS("status 127"));
    expect_failure(RUN(LAUNCH("2", "--restarts", "3", SCRIPTED_RANK, "join", "leave", "exit=2")), 2,
                   ARGS("status 2"));
    expect_failure(RUN(LAUNCH("2", "--restarts", "3", SCRIPTED_RANK, "join", "exit=0")), 1,
                   ARGS("without calling tsr_finalize"));
    expect_failure(RUN(LAUNCH("2", "--restarts", "3", SCRIPTED_RANK, "1:exit=0", "join", "gather")),
                   1, ARGS("without calling tsr_init"));
    struct running *job =
        START(LAUNCH("2", "--restarts", "3", SCRIPTED_RANK, "join", "say=ready", "hang"));
    command_await(job, "ready", 2);
    kill(-command_pid(job), SIGINT);
    expect_failure(command_finish(job), 128 + SIGINT, ARGS("SIGINT"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(a_crash_names_the_task),
        TEST_IN_SCRATCH(a_programs_own_handler_still_runs),
        TEST_IN_SCRATCH(stopped_and_frozen_ranks_are_found),
        TEST_IN_SCRATCH(a_frozen_host_is_found_and_cleaned),
        TEST_IN_SCRATCH(slowness_is_no_failure),
        TEST_IN_SCRATCH(a_suspended_job_goes_on),
        TEST_IN_SCRATCH(sigusr1_shows_every_rank),
        TEST_IN_SCRATCH(sigusr1_to_the_whole_group_harms_no_rank),
        TEST_IN_SCRATCH(restarts_are_counted_and_limited),
        TEST_IN_SCRATCH(a_restart_gets_piped_input_again),
        TEST_IN_SCRATCH(what_would_fail_again_is_not_restarted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
