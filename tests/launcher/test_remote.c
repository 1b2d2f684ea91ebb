/* Jobs on several hosts, all of which are this one behind a stand-in for ssh. */
#include "tests/launcher/jobs.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

TEST(ranks_learn_their_hosts) {
    expect_output(
        RUN(REMOTE_SCRIPT("\"$0\" --rsh \"$2\" --hosts a:2,b -n 3 \"$1\" join gather=99999 "
                          "describe=is leave | sort | cut -d' ' -f2-6")),
        "0/3 local 0/2 host 0/2\n1/3 local 1/2 host 0/2\n2/3 local 0/1 host 1/2\n");
}

TEST(arguments_and_variables_arrive_as_typed) {
    expect_output(RUN(REMOTE("a", "printf", "[%s]", "a  b", "'\"", "$HOME `x` \\", "", "\n", "*")),
                  "[a  b]['\"][$HOME `x` \\][][\n][*]");
    const char *script = "echo \"$TSR_WINDOW|$NCCL_A|$UCX_A|$KEPT|$GIVEN|$KEPT_NOT\"";
    expect_output(
        RUN(REMOTE("a", "-x", "KEPT", "--export", "GIVEN=a=$b", "sh", "-c", script),
            .env = ARGS("TSR_WINDOW=9", "NCCL_A=' \n", "UCX_A=u", "KEPT=k", "KEPT_NOT=n")),
        "9|' \n|u|k|a=$b|\n");
    expect_output(RUN(REMOTE_SCRIPT("mkdir \"it's \\$a\"; cd it*; cp \"$0\" .; touch here;"
                                    "./tsr-launch --rsh \"$2\" --hosts a ls")),
                  "here\ntsr-launch\n");
}

TEST(the_command_line_holds_only_host_and_launcher) {
    expect_output(RUN(REMOTE("a", "true", "private"), .env = ARGS("LOGIN=echo $HOST $* >line")),
                  "");
    expect_output(RUN(ARGS("cat", "line")), "a " TSR_LAUNCH " --agent\n");
}

TEST(ranks_have_the_launchers_umask) {
    expect_output(RUN(REMOTE_SCRIPT("umask 077; \"$0\" --rsh \"$2\" --hosts a sh -c umask"),
                      .env = ARGS("LOGIN=umask 002")),
                  "0077\n");
}

TEST(an_allocation_gives_the_hosts) {
    const char *const *slurm = ARGS("SLURM_JOB_NODELIST=n[09-10]", "SLURM_TASKS_PER_NODE=2,1");
    expect_output(
        RUN(REMOTE_SCRIPT("\"$0\" --rsh \"$2\" --tag-output printenv HOST | sort"), .env = slurm),
        "[0] n09\n[1] n09\n[2] n10\n");
    expect_output(RUN(REMOTE("a", "printenv", "HOST"), .env = slurm), "a\n");
    expect_output(RUN(ARGS(TSR_LAUNCH, "echo", "here"),
                      .env = ARGS("SLURM_JOB_NODELIST=n.invalid", "SLURMD_NODENAME=n.invalid")),
                  "here\n");
}

/* A newer srun reads more variables as options than the one in launcher-allocation does. */
TEST(srun_does_not_see_what_describes_the_programs_tasks) {
    const char *script =
        "printf '%s\\n' '#!/bin/sh' 'env | grep -E \"^SLURM_(CPUS|TRES|GPUS|NTASKS_)\" >seen' "
        "'while [ $1 != --nodelist ]; do shift; done; shift 2; exec \"$@\"' >srun; chmod +x srun;"
        "\"$0\" --rsh ./srun -n 1 printenv SLURM_CPUS_PER_TASK; cat seen";
    expect_output(
        RUN(SCRIPT(script),
            .env = ARGS("SLURM_JOB_NODELIST=a,b", "SLURM_TASKS_PER_NODE=3,1", "SLURM_NTASKS=4",
                        "SLURM_CPUS_PER_TASK=8", "SLURM_TRES_PER_TASK=cpu=8,gres/gpu:a100=2",
                        "SLURM_GPUS=8", "SLURM_NTASKS_PER_GPU=1")),
        "8\nSLURM_GPUS_PER_NODE=6\n");
}

TEST(much_input_and_output_pass_unchanged) {
    expect_output(RUN(REMOTE_SCRIPT("cat \"$1\" /dev/zero | head -c 5000000 >data; cat data |"
                                    "\"$0\" --rsh \"$2\" --hosts a,b cat | cmp - data")),
                  "");
    expect_output(RUN(REMOTE_SCRIPT("yes | \"$0\" --rsh \"$2\" --hosts a,b head -n 1")), "y\n");
}

/* Not even another job's agent is taken for ours. */
TEST(login_output_is_skipped) {
    const char *login = "LOGIN=echo tessera-agent 0123456789abcdef0123456789abcdef 9.9;"
                        "head -c 200000 /dev/zero; seq 30000 >&2";
    expect_output(RUN(REMOTE("a,b", "echo", "ran"), .env = ARGS(login)), "ran\nran\n");
}

TEST(hosts_that_go_wrong_are_named) {
    const char *const cases[][3] = {
        {"echo banner >&2; printf 'no route\\r\\n' >&2; exit 255", "host b: no route\n", "reach"},
        {"exit 0", "host b: ", "status 0"},
        {"read c t v; echo tessera-agent $t 0.0.1; exec sleep 300", "host b ", "version 0.0.1"},
        {"read c t v; echo tessera-agent $t $v; seq 99; exec sleep 300", "host b ", "garbled"},
        {"read c t v; echo tessera-agent $t $v; kill -9 $$", "lost host b", "SIGKILL"},
        {"exec cat", "host b ", "echoes"},
        {"dd bs=1 count=9 >/dev/null 2>&1", "host b: ", "no call"},
        {"rmdir $PWD", "directory", "No such file"},
    };
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        char login[200];
        snprintf(login, sizeof login, "LOGIN=if [ $HOST = b ]; then %s; fi", cases[c][0]);
        expect_output(RUN(ARGS("mkdir", "-p", "below")), "");
        expect_failure(
            RUN(REMOTE("a,b", SCRIPTED_RANK, "hang"), .env = ARGS(login), .directory = "below"), 1,
            ARGS(cases[c][1], cases[c][2]));
    }
    expect_failure(RUN(REMOTE("b", "--heartbeat", "0.2", "true"), .env = ARGS("LOGIN=sleep 300")),
                   1, ARGS("host b has not answered for 0.2 s"));
}

TEST(a_failure_on_one_host_names_that_host) {
    expect_failure(RUN(REMOTE("a,b", SCRIPTED_RANK, "join", "1:abort=no file on bay 7", "hang")), 1,
                   ARGS("tessera: no file on bay 7 (reported from host b)\n"));
    expect_failure(RUN(REMOTE("a,b", SCRIPTED_RANK, "join", "1:abort=rank 1 on b is full", "hang")),
                   1, ARGS("tessera: rank 1 on b is full\n"));
    expect_failure(RUN(REMOTE("b", "tessera-absent")), 127, ARGS("on b, ", "-x PATH"));
    expect_failure(RUN(REMOTE("b", "sh", "-c", "exit 127")), 127, ARGS("-x LD_LIBRARY_PATH"));
    expect_failure(RUN(LAUNCH("1", "sh", "-c", "exit 127")), 127, ARGS("status 127\n"));
}

#define BREAK_LIBRARY ": >libtessera.so.0; export LD_LIBRARY_PATH=.; "

TEST(a_missing_library_is_one_message) {
    const char *script = "if [ $HOST != a ]; then " BREAK_LIBRARY "fi; exec \"$0\"";
    expect_failure(RUN(REMOTE("a,b:4", "--restarts", "1", "sh", "-c", script, PROGRAM)), 127,
                   ARGS(" on b cannot start: ", "libtessera.so.0", "-x LD_LIBRARY_PATH"));
    expect_failure(RUN(LAUNCH("3", "--output-dir", "logs", "sh", "-c", script, PROGRAM),
                       .env = ARGS("HOST=here")),
                   127, ARGS("cannot start: ", "libtessera.so.0: file too short\n"));
}

TEST(loader_messages_are_kept_if_the_rank_continues) {
    const char *script = "(" BREAK_LIBRARY "\"$0\"); eval \"$1\"";
    for (const char *const *then = ARGS("true", "exec \"$0\"", "echo >&2; exit 3"); *then; then++) {
        struct outcome run = RUN(LAUNCH("2", "sh", "-c", script, PROGRAM, *then));
        assert_int_equal(count_occurrences(run.err, "file too short\n"), 2);
        assert_int_equal(count_occurrences(run.err, "cannot start"), 0);
        outcome_free(&run);
    }
}

TEST(killing_a_remote_agent_leaves_nothing) {
    struct running *job =
        START(REMOTE("a", "sh", "-c", "setsid sleep 300 & echo pid $PPID pid $!; wait"));
    kill(first_pid(command_await(job, "\n", 1)), SIGKILL);
    struct outcome run = command_finish(job);
    assert_int_equal(count_living(run.out), 0);
    expect_failure(run, 1, ARGS("lost host a", "agent was killed", "SIGKILL"));
}

static void copy_as_another_build(const char *from, const char *to) {
    expect_output(RUN(ARGS("cp", from, to)), "");
    char start[8192];
    FILE *file = fopen(to, "r+");
    assert_int_equal(fread(start, 1, sizeof start, file), sizeof start);
    const char *note = memmem(start, sizeof start, "\3\0\0\0GNU", 8);
    assert_non_null(note);
    fseek(file, note + 8 - start, SEEK_SET);
    fputc(~note[8], file);
    fclose(file);
}

TEST(builds_must_match) {
    copy_as_another_build(SCRIPTED_RANK, "b");
    expect_output(RUN(ARGS("cp", SCRIPTED_RANK, "a")), "");
    const char *script = "exec ./$HOST join gather leave";
    expect_failure(RUN(REMOTE("a:2,b", "--restarts", "1", "sh", "-c", script)), 1,
                   ARGS("rank 2 on b ", "another build of the program", "rank 0 on a"));
    expect_output(RUN(REMOTE("a,b", "--mixed-builds", "sh", "-c", script)), "");

    /* With no build ids, the files are compared. */
    expect_output(RUN(ARGS("sh", "-c", "objcopy -R .note.gnu.build-id a 2>/dev/null; cp a b")), "");
    expect_output(RUN(REMOTE("a,b", "sh", "-c", script)), "");
    expect_output(RUN(ARGS("sh", "-c", "echo >>b")), "");
    expect_failure(RUN(REMOTE("a,b", "sh", "-c", script)), 1, ARGS("another build of the program"));

    copy_as_another_build(LIBRARY, "libtessera.so.0");
    script = "[ $HOST = b ] && export LD_LIBRARY_PATH=.; exec \"$0\"";
    expect_failure(RUN(REMOTE("a,b", "sh", "-c", script, PROGRAM)), 1,
                   ARGS("rank 1 on b ", "another build of libtessera"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(ranks_learn_their_hosts),
        TEST_IN_SCRATCH(arguments_and_variables_arrive_as_typed),
        TEST_IN_SCRATCH(a_missing_library_is_one_message),
        TEST_IN_SCRATCH(loader_messages_are_kept_if_the_rank_continues),
        TEST_IN_SCRATCH(the_command_line_holds_only_host_and_launcher),
        TEST_IN_SCRATCH(ranks_have_the_launchers_umask),
        TEST_IN_SCRATCH(an_allocation_gives_the_hosts),
        TEST_IN_SCRATCH(srun_does_not_see_what_describes_the_programs_tasks),
        TEST_IN_SCRATCH(much_input_and_output_pass_unchanged),
        TEST_IN_SCRATCH(login_output_is_skipped),
        TEST_IN_SCRATCH(hosts_that_go_wrong_are_named),
        TEST_IN_SCRATCH(a_failure_on_one_host_names_that_host),
        TEST_IN_SCRATCH(killing_a_remote_agent_leaves_nothing),
        TEST_IN_SCRATCH(builds_must_match),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
