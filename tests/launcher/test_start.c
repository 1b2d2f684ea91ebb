/* Starting a job: the command line, joining, gathers and binding. */
#include "tests/launcher/jobs.h"

#include "device/topology.h"

#include <sched.h>
#include <stdio.h>
#include <sys/resource.h>

TEST(help_and_version) {
    expect_output(RUN(ARGS(TSR_LAUNCH, "--version")), "tsr-launch " TESSERA_VERSION "\n");
    struct outcome run = RUN(ARGS(TSR_LAUNCH, "--help"));
    assert_status(&run, 0);
    assert_contains(run.out, "--bind");
    outcome_free(&run);
}

TEST(bad_options_are_named) {
    const char *const counts[] = {"0", "-1", "", "two", "3x", "4097", "99999999999999999999"};
    for (size_t c = 0; c < COUNT_OF(counts); c++)
        expect_failure(RUN(LAUNCH(counts[c], "true")), 2, ARGS(counts[c], "from 1 to 4096"));
    expect_failure(RUN(ARGS(TSR_LAUNCH)), 2, ARGS("no program"));
    expect_failure(RUN(ARGS(TSR_LAUNCH, "true", "-n", "2")), 2, ARGS("how many ranks"));
    expect_failure(RUN(ARGS(TSR_LAUNCH, "-n")), 2, ARGS("-n needs a value"));
    expect_failure(RUN(ARGS(TSR_LAUNCH, "-np", "2", "true")), 2, ARGS("\"-np\": use -n"));
    expect_failure(RUN(LAUNCH("2", "--frob", "true")), 2, ARGS("\"--frob\""));
    expect_failure(RUN(LAUNCH("2", "--bind", "up", "true")), 2, ARGS("\"up\", not cores or none"));
}

TEST(arguments_arrive_as_typed) {
    expect_output(RUN(LAUNCH("2", "printf", "[%s]\n", "--help $HOME 'a  b'")),
                  "[--help $HOME 'a  b']\n[--help $HOME 'a  b']\n");
    expect_output(RUN(LAUNCH("1", "printf", "[%s]", "-n", "", "--version")), "[-n][][--version]");
}

TEST(a_dry_run_takes_variables_too) {
    struct outcome run =
        RUN(LAUNCH("1", "--dry-run", "-x", "GIVEN=a b", "sh", "-c", "echo \"[$GIVEN]\""));
    assert_contains(run.out, "[a b]");
    outcome_free(&run);
}

TEST(a_program_that_cannot_run_is_one_error) {
    expect_failure(RUN(LAUNCH("72", "./absent")), 127, ARGS("\"./absent\": no such file"));
    expect_failure(RUN(LAUNCH("72", "absent-%s")), 127, ARGS("\"absent-%s\": not in PATH"));
    expect_output(RUN(SCRIPT("echo '#!/absent' >script")), "");
    expect_failure(RUN(LAUNCH("3", "./script")), 126, ARGS("Permission denied"));
    expect_output(RUN(SCRIPT("chmod +x script")), "");
    expect_failure(RUN(LAUNCH("3", "./script")), 127, ARGS("interpreter"));
    expect_failure(RUN(LAUNCH("3", "script"), .env = ARGS("PATH=/absent")), 127, ARGS("put ./"));
}

TEST(programs_that_never_join) {
    expect_output(RUN(SCRIPT("\"$0\" -n 3 sh -c 'echo $TESSERA_RANK/$TESSERA_RANK_COUNT' | sort")),
                  "0/3\n1/3\n2/3\n");
    expect_output(RUN(SCRIPT("env -i \"$0\" -n 1 env | grep -c ^TSR_ || true")), "0\n");
}

TEST(ranks_learn_who_they_are) {
    expect_output(RUN(SCRIPT("\"$0\" -n 3 \"$1\" join describe=is leave | sort | cut -d' ' -f2-6")),
                  "0/3 local 0/3 host 0/1\n1/3 local 1/3 host 0/1\n2/3 local 2/3 host 0/1\n");
}

TEST(a_program_alone_is_a_job_of_one) {
    char expected[64];
    snprintf(expected, sizeof expected, "is 0/1 local 0/1 host 0/1 cores %d alone\n",
             topology_usable_cores());
    expect_output(RUN(ARGS(SCRIPTED_RANK, "join", "gather", "gather=999", "describe=is", "leave")),
                  expected);
}

TEST(gathers_of_every_size) {
    expect_output(
        RUN(LAUNCH("5", SCRIPTED_RANK, "join", "gather", "gather=13", "gather=1048576", "leave")),
        "");
    expect_output(RUN(LAUNCH("72", SCRIPTED_RANK, "join", "gather=300", "gather=1", "leave")), "");
    struct outcome run = RUN(LAUNCH("1", SCRIPTED_RANK, "join", "gather=1048577"));
    assert_status(&run, 99);
    assert_contains(run.err, "1048577 bytes are too many");
    outcome_free(&run);
}

TEST(joining_again) {
    expect_output(RUN(LAUNCH("3", SCRIPTED_RANK, "join", "gather=9", "1:nap=100", "leave", "join",
                             "gather=5", "leave")),
                  "");
    expect_output(RUN(LAUNCH("3", "sh", "-c", "\"$0\" join gather leave; \"$0\" join gather leave",
                             SCRIPTED_RANK)),
                  "");
    struct outcome run = RUN(LAUNCH("1", SCRIPTED_RANK, "join", "join"));
    assert_status(&run, 99);
    assert_contains(run.err, "one runtime at a time");
    outcome_free(&run);
}

TEST(wrappers_pass_the_channel_on) {
    struct outcome run = RUN(LAUNCH("2", "env", "A=b", "timeout", "60", "sh", "-c",
                                    "\"$0\" join gather=9 describe=is leave; true", SCRIPTED_RANK));
    assert_status(&run, 0);
    assert_contains(run.out, "is 0/2");
    assert_contains(run.out, "is 1/2");
    outcome_free(&run);
}

/* Running on alone would give N wrong answers and no error. */
TEST(a_wrapper_that_closes_the_channel_is_an_error) {
    struct outcome run = RUN(
        LAUNCH("1", "bash", "-c",
               "eval \"exec ${TESSERA_CHANNEL%:*}</dev/null\"; \"$0\" join leave", SCRIPTED_RANK));
    assert_status(&run, 99);
    assert_contains(run.err, "the channel to tsr-launch, was closed");
    outcome_free(&run);
}

TEST(a_ranks_children_are_not_ranks) {
    struct outcome run = RUN(LAUNCH("2", SCRIPTED_RANK, "child=exec", "join", "child=exec",
                                    "child=fork", "gather", "leave", "child=exec"));
    assert_status(&run, 0);
    assert_int_equal(count_occurrences(run.out, "child 0/1"), 8);
    assert_int_equal(count_occurrences(run.out, "alone"), 8);
    outcome_free(&run);
}

TEST(a_launcher_inside_a_rank) {
    expect_output(RUN(LAUNCH("1", "env", "TESSERA_CHANNEL_OWNER=1", "sh", "-c",
                             "\"$0\" -n 2 \"$1\" join 1:describe=is leave | cut -d' ' -f2",
                             TSR_LAUNCH, SCRIPTED_RANK)),
                  "1/2\n");
}

TEST(the_descriptor_limit_is_raised) {
    expect_output(RUN(SCRIPT("ulimit -Sn 64; \"$0\" -n 40 \"$1\" join gather leave")), "");
    expect_failure(RUN(SCRIPT("ulimit -n 128; \"$0\" -n 72 true")), 1,
                   ARGS("72 ranks need", "is 128"));
}

TEST(a_thousand_ranks) {
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_max < 4096) skip();
    expect_output(RUN(SCRIPT("\"$0\" -n 1000 printenv TESSERA_RANK | sort -u | wc -l")), "1000\n");
}

/* Each prints the cores that it is told of, and those that it is allowed. */
static struct outcome bound_ranks(const char *cores, const char *ranks, const char *mode) {
    const char *script =
        "echo $(\"$0\" join describe=is leave | cut -d' ' -f7-) on $(nproc)"
        " from $(sed -n 's/^Cpus_allowed_list:\\s*\\([0-9]*\\).*/\\1/p' /proc/self/status)";
    return RUN(ARGS("taskset", "-c", cores, TSR_LAUNCH, "-n", ranks, "--bind", mode, "sh", "-c",
                    script, SCRIPTED_RANK),
               .env = ARGS("OMP_NUM_THREADS", "OMP_THREAD_LIMIT"));
}

static void expect_lines(struct outcome run, const char *line, int count) {
    assert_status(&run, 0);
    assert_contains(run.out, line);
    assert_int_equal(count_occurrences(run.out, line), count);
    outcome_free(&run);
}

TEST(binding) {
    if (topology_usable_cores() < 2) skip();
    cpu_set_t mask;
    assert_int_equal(sched_getaffinity(0, sizeof mask, &mask), 0);
    int cores[2] = {0};
    for (int core = 0, found = 0; found < 2; core++)
        if (CPU_ISSET(core, &mask)) cores[found++] = core;
    char both[32], second[16], on_second[64];
    snprintf(both, sizeof both, "%d,%d", cores[0], cores[1]);
    snprintf(second, sizeof second, "%d", cores[1]);
    snprintf(on_second, sizeof on_second, "cores 1 on 1 from %d\n", cores[1]);

    expect_lines(bound_ranks(both, "1", "cores"), "cores 2 on 2", 1);
    expect_lines(bound_ranks(both, "2", "cores"), "cores 1 on 1", 2);
    expect_lines(bound_ranks(both, "2", "cores"), on_second, 1);
    expect_lines(bound_ranks(both, "2", "none"), "cores 1 on 2", 2);
    expect_lines(bound_ranks(both, "3", "cores"), "cores 1 oversubscribed", 3);
    expect_lines(bound_ranks(second, "1", "cores"), on_second, 1);
    expect_lines(bound_ranks(second, "2", "cores"), "cores 1 oversubscribed on 1", 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(a_dry_run_takes_variables_too),
        TEST_IN_SCRATCH(help_and_version),
        TEST_IN_SCRATCH(bad_options_are_named),
        TEST_IN_SCRATCH(arguments_arrive_as_typed),
        TEST_IN_SCRATCH(a_program_that_cannot_run_is_one_error),
        TEST_IN_SCRATCH(programs_that_never_join),
        TEST_IN_SCRATCH(ranks_learn_who_they_are),
        TEST_IN_SCRATCH(a_program_alone_is_a_job_of_one),
        TEST_IN_SCRATCH(gathers_of_every_size),
        TEST_IN_SCRATCH(joining_again),
        TEST_IN_SCRATCH(wrappers_pass_the_channel_on),
        TEST_IN_SCRATCH(a_wrapper_that_closes_the_channel_is_an_error),
        TEST_IN_SCRATCH(a_ranks_children_are_not_ranks),
        TEST_IN_SCRATCH(a_launcher_inside_a_rank),
        TEST_IN_SCRATCH(the_descriptor_limit_is_raised),
        TEST_IN_SCRATCH(a_thousand_ranks),
        TEST_IN_SCRATCH(binding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
