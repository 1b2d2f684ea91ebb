/* Asking a job to stop: the grace period, signals that are passed on, and tsr_stop_requested. */
#include "tests/launcher/jobs.h"

#include <signal.h>
#include <stdbool.h>
#include <unistd.h>

enum { LATER_THAN_A_DUPLICATE_US = 500000 };

#define LOOP "echo ready; while :; do sleep 0.05 & wait; done"

static struct outcome signal_when_ready(struct running *job, int ranks, int number, bool group) {
    command_await(job, "ready", ranks);
    kill(group ? -command_pid(job) : command_pid(job), number);
    return command_finish(job);
}

static void expect_stopped(struct outcome run, int ranks, int number) {
    assert_int_equal(count_occurrences(run.out, "stopped\n"), ranks);
    if (number == SIGTERM) {
        expect_failure(run, 128 + SIGTERM, ARGS("the job was ended by", "Terminated)\n"));
        return;
    }
    assert_status(&run, 0);
    assert_string_equal(run.err, "");
    outcome_free(&run);
}

/* Rank 0 has no handler, and rank 1 is quick. Neither shortens the time of rank 2. */
TEST(ranks_have_time_to_save) {
    const char *script = "case $TESSERA_RANK in 1) trap 'exit 3' TERM;;"
                         "2) trap 'sleep 2.5; echo stopped; exit' TERM;; esac;" LOOP;
    struct running *jobs[] = {START(LAUNCH("3", "--restarts", "1", "sh", "-c", script)),
                              START(LAUNCH("3", "sh", "-c", script)),
                              START(REMOTE("a:2,b", "sh", "-c", script))};
    for (int j = 0; j < 3; j++) {
        command_await(jobs[j], "ready", 3);
        kill(command_pid(jobs[j]), SIGTERM);
        if (j == 1) kill(command_pid(jobs[j]), SIGTERM); /* as timeout(1) does */
    }
    for (int j = 0; j < 3; j++)
        expect_stopped(command_finish(jobs[j]), 1, SIGTERM);
}

TEST(the_grace_period_can_be_set_and_cut_short) {
    const char *script = "trap 'echo told' TERM;" LOOP;
    struct running *job = START(LAUNCH("2", "sh", "-c", script), .env = ARGS("TSR_GRACE=1"));
    expect_failure(signal_when_ready(job, 2, SIGTERM, false), 128 + SIGTERM, ARGS("after 1 s"));
    job = START(LAUNCH("2", "--grace", "0", "sh", "-c", script), .env = ARGS("TSR_GRACE=999"));
    expect_failure(signal_when_ready(job, 2, SIGTERM, false), 128 + SIGTERM, ARGS("after 0 s"));

    const int seconds[] = {SIGTERM, SIGINT};
    for (int s = 0; s < 2; s++) {
        job = START(LAUNCH("2", "--grace", "999", "sh", "-c", script));
        command_await(job, "ready", 2);
        kill(command_pid(job), SIGTERM);
        command_await(job, "told", 2);
        usleep(LATER_THAN_A_DUPLICATE_US);
        kill(command_pid(job), seconds[s]);
        expect_failure(command_finish(job), 128 + SIGTERM, ARGS("a second signal"));
    }
}

TEST(a_failure_while_saving_is_reported) {
    const char *script = "trap 'exec \"$0\" join 1:abort=full hang' TERM;" LOOP;
    struct running *job =
        START(LAUNCH("2", "--grace", "999", "--restarts", "1", "sh", "-c", script, SCRIPTED_RANK));
    expect_failure(signal_when_ready(job, 2, SIGTERM, false), 1, ARGS("tessera: full\n"));
}

/* A shell cannot trap what was ignored when it started. Rank 0 leaves them so. */
TEST(user_signals_are_passed_on_and_kill_nobody) {
    const char *script = "[ $TESSERA_RANK = 0 ] && exec \"$0\" say=ready await=go;"
                         "exec \"$0\" notice say=ready await=go";
    struct running *job = START(REMOTE("a:2,b", "sh", "-c", script, SCRIPTED_RANK));
    command_await(job, "ready", 3);
    kill(command_pid(job), SIGUSR1);
    command_await(job, "got 1\n", 2);
    kill(command_pid(job), SIGUSR2);
    command_await(job, "got 2\n", 2);
    expect_output(RUN(ARGS("touch", "go")), "");
    struct outcome run = command_finish(job);
    assert_status(&run, 0);
    assert_contains(run.err, "rank 2 on b: has not called tsr_init");
    outcome_free(&run);
}

TEST(all_ranks_stop_at_the_same_call) {
    const int signals[] = {SIGTERM, SIGUSR2};
    for (int s = 0; s < 2; s++) {
        int number = signals[s];
        expect_stopped(signal_when_ready(START(LAUNCH("3", STOPPER)), 3, number, s), 3, number);
        expect_stopped(signal_when_ready(START(LAUNCH("1", STOPPER)), 1, number, !s), 1, number);
        expect_stopped(signal_when_ready(START(ARGS(STOPPER)), 1, number, false), 1, 0);
    }
    expect_stopped(
        signal_when_ready(START(REMOTE("a,b", STOPPER), .env = ARGS("UCX_NET_DEVICES=lo")), 2,
                          SIGTERM, false),
        2, SIGTERM);
}

/* It runs twice, and exits with 3. */
TEST(a_signal_to_one_rank_stops_all_with_no_restart) {
    struct outcome run = RUN(LAUNCH("3", "--restarts", "1", STOPPER, "self"));
    assert_int_equal(count_occurrences(run.out, "stopped\n"), 3);
    expect_failure(run, 3, ARGS("status 3"));
}

TEST(a_request_before_the_first_call_is_kept) {
    struct running *job = START(LAUNCH("2", STOPPER, "late"));
    command_await(job, "ready", 2);
    kill(command_pid(job), SIGUSR2);
    expect_output(RUN(ARGS("touch", "go")), "");
    expect_stopped(command_finish(job), 2, SIGUSR2);
}

TEST(a_program_outlives_its_wrapper) {
    const char *script =
        "\"$0\" block-term join say=ready gather await-term nap=1500 say=stopped leave; true";
    for (int group = 0; group < 2; group++) {
        struct running *job = START(LAUNCH("2", "sh", "-c", script, SCRIPTED_RANK));
        expect_stopped(signal_when_ready(job, 2, SIGTERM, group), 2, SIGTERM);
    }
}

TEST(the_programs_handler_and_its_children_are_unharmed) {
    for (const char *const *scenario = ARGS("handler", "fork"); *scenario; scenario++)
        expect_stopped(signal_when_ready(START(ARGS(STOPPER, *scenario)), 1, SIGTERM, false), 1, 0);
}

TEST(the_call_does_not_wait_for_the_latest_step) {
    expect_stopped(RUN(LAUNCH("2", STOPPER, "ahead")), 2, 0);
}

/* A whole window of these steps would take minutes. */
TEST(launched_work_ends_within_the_grace_period) {
    struct running *job = START(LAUNCH("2", STOPPER, "slow"));
    command_await(job, "ready", 2);
    sleep(1);
    expect_stopped(signal_when_ready(job, 2, SIGTERM, false), 2, SIGTERM);
}

TEST(heat_saves_and_resumes) {
    const char *script =
        "\"$0\" -n 2 --restarts 1 \"$1\" --size 40 --steps 2000000000 --every 500 --checkpoint f "
        ">log 2>err & until [ -e f ]; do sleep 0.01; done; kill $!; wait $! 2>&-; echo $?;"
        "n=$(sed -n 's/^stopped after step \\([0-9]*\\).*/\\1/p' log);"
        "\"$1\" --size 40 --steps $((n + 7)) --checkpoint f | grep -o '^7 steps\\|is right'";
    expect_output(RUN(ARGS("sh", "-c", script, TSR_LAUNCH, HEAT)), "143\n7 steps\nis right\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(ranks_have_time_to_save),
        TEST_IN_SCRATCH(the_grace_period_can_be_set_and_cut_short),
        TEST_IN_SCRATCH(a_failure_while_saving_is_reported),
        TEST_IN_SCRATCH(user_signals_are_passed_on_and_kill_nobody),
        TEST_IN_SCRATCH(all_ranks_stop_at_the_same_call),
        TEST_IN_SCRATCH(a_signal_to_one_rank_stops_all_with_no_restart),
        TEST_IN_SCRATCH(a_request_before_the_first_call_is_kept),
        TEST_IN_SCRATCH(a_program_outlives_its_wrapper),
        TEST_IN_SCRATCH(the_programs_handler_and_its_children_are_unharmed),
        TEST_IN_SCRATCH(the_call_does_not_wait_for_the_latest_step),
        TEST_IN_SCRATCH(launched_work_ends_within_the_grace_period),
        TEST_IN_SCRATCH(heat_saves_and_resumes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
