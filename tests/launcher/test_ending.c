/* How a job ends: its status, its one message, and what it leaves behind. */
#include "tests/launcher/jobs.h"

#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <unistd.h>

/* Each rank starts a child, and a grandchild in a session of its own. All ignore polite signals. */
#define FAMILY                                                                                     \
    "trap '' INT TERM HUP QUIT; echo pid $$; sleep 300 & echo pid $!; (setsid sleep 300 & echo "   \
    "pid $!); "
enum { FAMILY_SIZE = 3 };

TEST(a_crash_names_rank_host_and_signal) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    expect_failure(RUN(LAUNCH("4", SCRIPTED_RANK, "join", "gather", "2:signal=11", "hang")),
                   128 + SIGSEGV, ARGS("rank 2 ", host, "SIGSEGV"));
    expect_failure(RUN(LAUNCH("20", SCRIPTED_RANK, "join", "gather", "signal=9")), 128 + SIGKILL,
                   ARGS("SIGKILL"));
}

TEST(the_first_failure_gives_the_status) {
    const char *script =
        "if [ $TESSERA_RANK = 1 ]; then echo $$ >new; mv new first; exit 7; fi;"
        "until [ -f first ] && ! kill -0 $(cat first) 2>/dev/null; do sleep 0.01; done; exit 3";
    expect_failure(RUN(LAUNCH("3", "sh", "-c", script)), 7, ARGS("rank 1 ", "status 7"));
}

TEST(aborts_give_one_message) {
    expect_failure(RUN(LAUNCH("9", SCRIPTED_RANK, "join", "gather", "abort=100%s broken", "hang")),
                   1, ARGS("tessera: 100%s broken\n"));
    expect_failure(
        RUN(LAUNCH("2", SCRIPTED_RANK, "join", "0:abort=while gathering", "0:gather", "hang")), 1,
        ARGS("tessera: while gathering\n"));
}

TEST(what_was_printed_before_a_failure_is_kept) {
    struct outcome run =
        RUN(LAUNCH("3", SCRIPTED_RANK, "join", "say=before", "gather", "1:signal=6", "hang"));
    assert_string_equal(run.out, "before\nbefore\nbefore\n");
    expect_failure(run, 128 + SIGABRT, ARGS("rank 1 "));
}

TEST(exiting_without_leaving_is_a_failure) {
    expect_failure(RUN(LAUNCH("3", SCRIPTED_RANK, "join", "gather", "2:exit=0", "hang")), 1,
                   ARGS("rank 2 ", "status 0 without calling tsr_finalize"));
    expect_failure(RUN(LAUNCH("3", SCRIPTED_RANK, "join", "2:exit=5", "gather")), 5,
                   ARGS("rank 2 ", "status 5"));
    expect_failure(
        RUN(LAUNCH("1", "sh", "-c", "\"$0\" join exit=0; \"$0\" join hang", SCRIPTED_RANK)), 1,
        ARGS("rank 0 ", "second program"));
}

TEST(a_gather_that_cannot_complete_is_a_failure) {
    const char *const *absent = ARGS("rank 1 ", "without calling tsr_init");
    expect_failure(RUN(LAUNCH("3", SCRIPTED_RANK, "1:exit=0", "nap=100", "join", "gather")), 1,
                   absent);
    expect_failure(RUN(LAUNCH("3", SCRIPTED_RANK, "1:nap=100", "1:exit=0", "join", "gather")), 1,
                   absent);

    const char *const *left = ARGS("rank 1 ", "other ranks wait");
    expect_failure(RUN(LAUNCH("3", SCRIPTED_RANK, "join", "!1:gather", "leave")), 1, left);
    expect_failure(RUN(LAUNCH("3", SCRIPTED_RANK, "join", "!1:gather", "leave", "hang")), 1, left);
    expect_failure(RUN(LAUNCH("3", SCRIPTED_RANK, "join", "1:leave", "1:join", "gather")), 1, left);
    expect_failure(RUN(LAUNCH("3", SCRIPTED_RANK, "join", "leave", "1:exit=0", "join", "gather")),
                   1, left);
}

TEST(a_rank_that_leaves_early_may_say_why) {
    struct outcome run = RUN(
        LAUNCH("3", SCRIPTED_RANK, "join", "!1:gather", "leave", "nap=100", "say=why", "exit=4"));
    assert_string_equal(run.out, "why\n");
    expect_failure(run, 4, ARGS("rank 1 "));
}

TEST(a_programs_own_exit_status_loses_no_output) {
    struct outcome run = RUN(LAUNCH("4", SCRIPTED_RANK, "join", "gather", "leave", "0:nap=200",
                                    "0:say=bad input", "exit=1"));
    assert_string_equal(run.out, "bad input\n");
    expect_failure(run, 1, ARGS("status 1\n"));

    run = RUN(LAUNCH("4", "sh", "-c", "[ $TESSERA_RANK = 0 ] && sleep 0.2 && echo usage; exit 2"));
    assert_string_equal(run.out, "usage\n");
    expect_failure(run, 2, ARGS("status 2\n"));
}

TEST(the_other_ranks_do_not_linger_for_ever) {
    expect_failure(RUN(LAUNCH("2", SCRIPTED_RANK, "join", "leave", "1:exit=3", "hang")), 3,
                   ARGS("rank 1 "));
}

TEST(another_version_is_refused) {
    expect_failure(RUN(LAUNCH("2", SCRIPTED_RANK, "1:garble", "hang")), 1,
                   ARGS("rank 1 ", "another version"));
}

static struct running *start_families(void) {
    const char *script = FAMILY "wait";
    struct running *job = START(LAUNCH("2", "--grace", "0.5", "sh", "-c", script));
    assert_int_equal(count_living(command_await(job, "\n", 2 * FAMILY_SIZE)), 2 * FAMILY_SIZE);
    return job;
}

TEST(signals_end_all_descendants) {
    const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};
    const char *const names[] = {"SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"};
    struct running *jobs[4];
    for (int s = 0; s < 4; s++) {
        jobs[s] = start_families();
        kill(command_pid(jobs[s]), signals[s]);
    }
    for (int s = 0; s < 4; s++) {
        struct outcome run = command_finish(jobs[s]);
        assert_int_equal(count_living(run.out), 0);
        expect_failure(run, 128 + signals[s], ARGS(names[s]));
    }
}

/* A terminal signals the whole process group. */
TEST(control_c_names_no_rank) {
    struct running *job = START(LAUNCH("8", SCRIPTED_RANK, "join", "say=ready", "hang"));
    command_await(job, "ready", 8);
    kill(-command_pid(job), SIGINT);
    expect_failure(command_finish(job), 128 + SIGINT, ARGS("the job was ended by", "SIGINT"));
}

TEST(ranks_may_act_on_a_signal) {
    struct running *job = START(LAUNCH(
        "2", "sh", "-c", "trap 'echo saved; kill $!; exit' TERM; sleep 300 & echo ready; wait"));
    command_await(job, "ready", 2);
    kill(command_pid(job), SIGTERM);
    struct outcome run = command_finish(job);
    assert_int_equal(count_occurrences(run.out, "saved"), 2);
    expect_failure(run, 128 + SIGTERM, ARGS("SIGTERM"));
}

TEST(nohup_is_respected) {
    struct running *job =
        START(ARGS("nohup", TSR_LAUNCH, "-n", "1", "sh", "-c", "echo ready; sleep 0.3; echo done"));
    command_await(job, "ready", 1);
    kill(-command_pid(job), SIGHUP);
    expect_output(command_finish(job), "ready\ndone\n");
}

TEST(killing_the_launcher_leaves_nothing) {
    for (int whole_group = 0; whole_group < 2; whole_group++) {
        struct running *job = start_families();
        kill(whole_group ? -command_pid(job) : command_pid(job), SIGKILL);
        struct outcome run = command_finish(job);
        assert_status(&run, 128 + SIGKILL);
        assert_int_equal(count_living(run.out), 0);
        outcome_free(&run);
    }
}

TEST(killing_the_agent_leaves_nothing) {
    const char *script = "echo pid $PPID; " FAMILY "wait";
    struct running *job = START(LAUNCH("1", "sh", "-c", script));
    kill(first_pid(command_await(job, "\n", 1 + FAMILY_SIZE)), SIGKILL);
    struct outcome run = command_finish(job);
    assert_int_equal(count_living(run.out), 0);
    expect_failure(run, 1, ARGS("agent", "killed"));
}

TEST(descendants_end_with_the_job) {
    const char *const scripts[] = {FAMILY "exit 0", FAMILY "exit 1"};
    for (int status = 0; status < 2; status++) {
        struct outcome run = RUN(LAUNCH("2", "sh", "-c", scripts[status]));
        assert_status(&run, status);
        assert_int_equal(count_occurrences(run.out, "pid "), 2 * FAMILY_SIZE);
        assert_int_equal(count_living(run.out), 0);
        outcome_free(&run);
    }
}

static bool exists(const char *path) {
    return !access(path, F_OK);
}

TEST(guarded_files_go_if_the_job_fails) {
    expect_output(RUN(ARGS("mkdir", "below")), "");
    expect_failure(
        RUN(LAUNCH("2", SCRIPTED_RANK, "join", "0:guard=kept", "0:guard", "0:guard=first",
                   "enter=below", "0:guard=second", "gather", "1:signal=9", "hang")),
        128 + SIGKILL, ARGS("rank 1 "));
    assert_true(exists("kept"));
    assert_false(exists("first"));
    assert_false(exists("below/second"));

    expect_output(RUN(LAUNCH("1", SCRIPTED_RANK, "join", "guard=good", "leave")), "");
    assert_true(exists("good"));
}

TEST(guarded_files_go_if_the_launcher_is_killed) {
    struct running *job =
        START(LAUNCH("1", SCRIPTED_RANK, "join", "guard=partial", "say=ready", "hang"));
    command_await(job, "ready", 1);
    assert_true(exists("partial"));
    kill(command_pid(job), SIGKILL);
    struct outcome run = command_finish(job);
    assert_false(exists("partial"));
    outcome_free(&run);
}

TEST(guarded_files_go_if_the_agent_is_killed) {
    const char *script =
        "echo pid $PPID; exec \"$0\" join guard=kept guard guard=partial gather say=ready hang";
    struct running *job = START(LAUNCH("1", "sh", "-c", script, SCRIPTED_RANK));
    kill(first_pid(command_await(job, "ready", 1)), SIGKILL);
    expect_failure(command_finish(job), 1, ARGS("agent", "killed"));
    assert_true(exists("kept"));
    assert_false(exists("partial"));
}

TEST(half_made_shared_memory_is_removed) {
    int bystander = shmget(IPC_PRIVATE, 4096, 0600);
    /* UCX makes some before main, so before the rank joins. */
    const char *script = "\"$0\" segments hang & exec sleep 300";
    const int signals[] = {SIGTERM, SIGKILL};
    for (int s = 0; s < 2; s++) {
        struct running *job = START(LAUNCH("1", "sh", "-c", script, SCRIPTED_RANK));
        command_await(job, "\n", 1);
        kill(command_pid(job), signals[s]);
        struct outcome run = command_finish(job);

        int id = (int)strtol(run.out, NULL, 10);
        assert_int_equal(shmctl(id, IPC_RMID, NULL), -1);
        outcome_free(&run);
    }
    assert_int_equal(shmctl(bystander, IPC_RMID, NULL), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(a_crash_names_rank_host_and_signal),
        TEST_IN_SCRATCH(the_first_failure_gives_the_status),
        TEST_IN_SCRATCH(aborts_give_one_message),
        TEST_IN_SCRATCH(what_was_printed_before_a_failure_is_kept),
        TEST_IN_SCRATCH(exiting_without_leaving_is_a_failure),
        TEST_IN_SCRATCH(a_gather_that_cannot_complete_is_a_failure),
        TEST_IN_SCRATCH(a_rank_that_leaves_early_may_say_why),
        TEST_IN_SCRATCH(a_programs_own_exit_status_loses_no_output),
        TEST_IN_SCRATCH(the_other_ranks_do_not_linger_for_ever),
        TEST_IN_SCRATCH(another_version_is_refused),
        TEST_IN_SCRATCH(signals_end_all_descendants),
        TEST_IN_SCRATCH(control_c_names_no_rank),
        TEST_IN_SCRATCH(ranks_may_act_on_a_signal),
        TEST_IN_SCRATCH(nohup_is_respected),
        TEST_IN_SCRATCH(killing_the_launcher_leaves_nothing),
        TEST_IN_SCRATCH(killing_the_agent_leaves_nothing),
        TEST_IN_SCRATCH(descendants_end_with_the_job),
        TEST_IN_SCRATCH(guarded_files_go_if_the_job_fails),
        TEST_IN_SCRATCH(guarded_files_go_if_the_launcher_is_killed),
        TEST_IN_SCRATCH(guarded_files_go_if_the_agent_is_killed),
        TEST_IN_SCRATCH(half_made_shared_memory_is_removed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
