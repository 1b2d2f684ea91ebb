/* The job's standard input, output and error. */
#include "tests/launcher/jobs.h"

#include <signal.h>
#include <string.h>

TEST(lines_stay_whole) {
    struct outcome run = RUN(SCRIPT("\"$0\" -n 6 \"$1\" lines=300 2>&1"));
    assert_status(&run, 0);
    int counts[6] = {0};
    for (const char *line = run.out; *line; line += 5000) {
        assert_in_range(line[0], 'a', 'f');
        assert_int_equal(strspn(line, (char[]){line[0], '\0'}), 4999);
        assert_int_equal(line[4999], '\n');
        counts[line[0] - 'a']++;
    }
    for (int r = 0; r < 6; r++)
        assert_int_equal(counts[r], 300);
    outcome_free(&run);
}

TEST(output_and_error_stay_apart) {
    struct outcome run = RUN(LAUNCH("2", "sh", "-c", "echo out; echo err >&2"));
    assert_string_equal(run.out, "out\nout\n");
    assert_string_equal(run.err, "err\nerr\n");
    outcome_free(&run);
}

TEST(unfinished_lines_are_neither_lost_nor_joined) {
    expect_output(RUN(LAUNCH("3", "printf", "end")), "end\nend\nend");
    struct outcome run = RUN(LAUNCH("1", "sh", "-c", "printf oops >&2; exit 1"));
    assert_contains(run.err, "oops\ntsr-launch: ");
    outcome_free(&run);
}

TEST(one_ranks_bytes_pass_unchanged) {
    const char *script = "(head -c 3000000 /dev/zero; cat \"$1\") >data;"
                         "\"$0\" -n 2 cat <data | cmp - data";
    expect_output(RUN(SCRIPT(script)), "");
}

TEST(a_single_ranks_prompt_shows_at_once) {
    struct running *job = START(LAUNCH("1", "sh", "-c", "printf 'name? '; exec sleep 300"));
    command_await(job, "name? ", 1);
    kill(command_pid(job), SIGTERM);
    expect_failure(command_finish(job), 128 + SIGTERM, ARGS("SIGTERM"));
}

/* Each step waits until the one before has been seen. */
TEST(a_progress_bar_shows_at_once_and_is_not_joined_to_other_lines) {
    const char *script =
        "exec \"$0\" -n 2 --tag-output sh -c 'await() { until [ -e $1 ]; do sleep 0.01; done; };"
        "if [ $TESSERA_RANK = 1 ]; then await 2; echo other; exit; fi; exec >&2;"
        "printf \"10%%\\r\"; await 0; printf \"\\r20%%\"; await 1; printf \"\\r30%%\\r\"; await 3;"
        "printf \"\\ndone\\r\\n\"' 2>&1";
    struct running *job = START(SCRIPT(script));
    const char *const sights[][2] = {{"10%", "0"}, {"20%", "1"}, {"30%", "2"}, {"other", "3"}};
    for (int s = 0; s < 4; s++) {
        command_await(job, sights[s][0], 1);
        expect_output(RUN(ARGS("touch", sights[s][1])), "");
    }
    expect_output(command_finish(job), "[0] 10%\r\r[0] 20%\r[0] 30%\r\n[1] other\n[0] done\r\n");
}

TEST(input_goes_to_rank_0) {
    expect_output(
        RUN(LAUNCH("3", "sh", "-c", "[ $TESSERA_RANK = 0 ] && sleep 0.1; sed s/^/$TESSERA_RANK:/"),
            .input = "a\nb\n"),
        "0:a\n0:b\n");
}

TEST(a_slow_reader_loses_nothing) {
    expect_output(RUN(SCRIPT("\"$0\" -n 3 seq 500000 | (sleep 0.3; wc -l)")), "1500000\n");
}

TEST(a_reader_that_stops_ends_the_job_quietly) {
    expect_output(RUN(SCRIPT("(\"$0\" -n 3 yes; echo $? >status) | head -n 2; cat status")),
                  "y\ny\n141\n");
}

TEST(a_full_disk_is_an_error) {
    expect_failure(RUN(SCRIPT("\"$0\" -n 1 echo lost >/dev/full")), 1,
                   ARGS("5 more bytes to standard output", "No space left"));
}

TEST(a_stuck_reader_does_not_hold_up_a_signal) {
    const char *script = "mkfifo stuck; exec 3<>stuck 4>&1; exec \"$0\" -n 2 sh -c "
                         "'head -c 1100000 /dev/zero; echo pid $$ >&4; exec yes' >&3 2>&3";
    struct running *job = START(SCRIPT(script));
    command_await(job, "\n", 1);
    kill(command_pid(job), SIGTERM);
    struct outcome run = command_finish(job);
    assert_status(&run, 128 + SIGTERM);
    assert_int_equal(count_living(run.out), 0);
    outcome_free(&run);
}

TEST(closed_standard_descriptors) {
    expect_output(RUN(SCRIPT("\"$0\" -n 2 \"$1\" join say=x gather leave <&- >&- 2>&-")), "");
    /* The rank looks at its agent, the supervisor and the launcher. */
    const char *script =
        "\"$0\" -n 1 sh -c 'p=$$; for up in 1 2 3; do p=$(sed -n \"s/^PPid:.//p\" /proc/$p/status);"
        "readlink /proc/$p/fd/[012]; done | uniq -c >seen; [ ${TESSERA_CHANNEL%:*} -gt 2 ]'"
        " <&- >&- 2>&- && echo $(cat seen)";
    expect_output(RUN(SCRIPT(script)), "9 /dev/null\n");
}

TEST(a_filter_on_a_ranks_output_may_finish) {
    expect_output(RUN(LAUNCH("1", "sh", "-c", "(sleep 0.1; echo late) &")), "late\n");
}

TEST(lines_can_be_tagged) {
    struct outcome run = RUN(LAUNCH("1", "--tag-output", "sh", "-c",
                                    "printf 'a\\n\\nb'; sleep 0.05; echo c; echo d >&2"));
    assert_string_equal(run.out, "[0] a\n[0] \n[0] bc\n");
    assert_string_equal(run.err, "[0] d\n");
    outcome_free(&run);
}

TEST(each_rank_can_have_a_file) {
    const char *script = "echo out $TESSERA_RANK; echo err >&2";
    for (int again = 0; again < 2; again++)
        expect_output(RUN(REMOTE("a,b", "--output-dir", "logs/today", "sh", "-c", script)), "");
    expect_output(RUN(SCRIPT("cd logs/today; ls; sort rank-1.log")),
                  "rank-0.log\nrank-1.log\nerr\nout 1\n");
    expect_failure(RUN(LAUNCH("2", "--output-dir", "/dev/null/x", "true")), 1,
                   ARGS("/dev/null/x/rank-0.log", "Not a directory"));
    expect_failure(RUN(SCRIPT("ln -s /dev/full rank-1.log; \"$0\" -n 2 --output-dir . yes")), 1,
                   ARGS("./rank-1.log", "No space left"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(lines_stay_whole),
        TEST_IN_SCRATCH(output_and_error_stay_apart),
        TEST_IN_SCRATCH(unfinished_lines_are_neither_lost_nor_joined),
        TEST_IN_SCRATCH(one_ranks_bytes_pass_unchanged),
        TEST_IN_SCRATCH(a_single_ranks_prompt_shows_at_once),
        TEST_IN_SCRATCH(a_progress_bar_shows_at_once_and_is_not_joined_to_other_lines),
        TEST_IN_SCRATCH(input_goes_to_rank_0),
        TEST_IN_SCRATCH(a_slow_reader_loses_nothing),
        TEST_IN_SCRATCH(a_reader_that_stops_ends_the_job_quietly),
        TEST_IN_SCRATCH(a_full_disk_is_an_error),
        TEST_IN_SCRATCH(a_stuck_reader_does_not_hold_up_a_signal),
        TEST_IN_SCRATCH(closed_standard_descriptors),
        TEST_IN_SCRATCH(a_filter_on_a_ranks_output_may_finish),
        TEST_IN_SCRATCH(lines_can_be_tagged),
        TEST_IN_SCRATCH(each_rank_can_have_a_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
