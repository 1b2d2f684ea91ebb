/* A crash, a hang and a lack of memory or disk space are reported with the program's own names and
 * source lines. */
#include "tests/programs/job.h"
#include "tests/support/setup.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <tsr_runtime.h>
#include <unistd.h>

static bool is_last(tsr_call *call) {
    return tsr_call_point_index(call) == 5;
}

static tsr_status crash(tsr_call *call) {
    if (is_last(call)) raise(SIGSEGV);
    return TSR_OK;
}

static tsr_status stall(tsr_call *call) {
    if (!is_last(call)) return TSR_OK;
    puts("stalled");
    for (;;)
        pause();
}

/* Imitates the kernel's OOM killer. The test mounts the file $SCRATCH over the /proc/vmstat that
 * the launcher's agent reads. */
static tsr_status fake_oom_kill(tsr_call *call) {
    if (!is_last(call)) return TSR_OK;
    FILE *counts = fopen(getenv("SCRATCH") ?: "", "w");
    REQUIRE(counts && fputs("oom_kill 1\n", counts) >= 0 && !fclose(counts));
    return raise(SIGKILL);
}

static tsr_status give_up(tsr_call *call) {
    return is_last(call) ? tsr_call_fail(call, "the pivot is zero") : TSR_OK;
}

static tsr_status do_nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

enum { LAUNCH_LINE = __LINE__ + 10, READ_LINE = LAUNCH_LINE + 3 };

static int run(tsr_task_fn function, int64_t width) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    tsr_runtime *rt = tsr_init();
    tsr_region *x =
        tsr_region_create(rt, .name = "x", .dtype = TSR_I8, .shape = TSR_SHAPE(2, width));
    tsr_access cells = TSR_WRITE(tsr_partition_create(x, .blocks = TSR_SHAPE(2, 3)));
    tsr_task *task =
        tsr_task_create(rt, .name = "factor", .cpu = function, .effects = getenv("EFFECTS"));
    tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(cells));
    int8_t values[6];
    tsr_region *corner = tsr_subregion(x, TSR_POINT(0, 0), TSR_POINT(2, 3));
    tsr_region_read(corner, values, sizeof values);
    return tsr_finalize(rt);
}

static int run_crash(void) {
    return run(crash, 3);
}

static int run_stall(void) {
    return run(stall, 3);
}

static int run_huge(void) {
    return run(do_nothing, INT64_C(3) << 50);
}

static int run_oom_killed(void) {
    return run(fake_oom_kill, 3 << 24);
}

static int run_normally(void) {
    return run(do_nothing, 3);
}

static int run_failing(void) {
    return run(give_up, 3);
}

/* THEN says how the program goes on after the refusal. */
static int run_full_disk(void) {
    const char *then = getenv("THEN") ?: "";
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_I8, .shape = TSR_SHAPE(1 << 30));
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 29, 1 << 29});
    REQUIRE(
        tsr_checkpoint(rt, .path = "x.safetensors", .tensors = TSR_TENSORS(TSR_TENSOR("x", x))));
    if (!strcmp(then, "clear")) tsr_error_clear(rt);
    if (strcmp(then, "return") != 0) tsr_finalize(rt);
    return 3;
}

struct site {
    char text[256];
};

static struct site site_at(const char *before, int line) {
    struct site site;
    snprintf(site.text, sizeof site.text, "%s%s:%d", before, __FILE__, line);
    return site;
}

#define THE_TASK site_at("task \"factor\" at point (1, 2), launched at ", LAUNCH_LINE).text

static void expect_one_message(struct job_result job, int status, const char *const *words) {
    assert_status(&job.run, status);
    assert_int_equal(count_occurrences(job.run.err, "\n"), 1);
    for (; *words; words++)
        assert_contains(job.run.err, *words);
    job_result_free(&job);
}

static void test_a_crash_names_its_task(void **state) {
    (void)state;
    expect_one_message(JOB(.ranks = 3, .scenario = "crash"), 128 + SIGSEGV,
                       ARGS("rank 2 ", "SIGSEGV", THE_TASK));
}

static void test_a_lack_of_memory_says_how_much_and_for_what(void **state) {
    (void)state;
    expect_one_message(JOB(.ranks = 3, .scenario = "huge"), 1,
                       ARGS("cannot allocate 11258999", " bytes of host memory for region \"x\"",
                            site_at("", LAUNCH_LINE).text));
}

/* Runs a scenario in a new mount namespace, after running `command` there. $SCRATCH is the path of
 * an empty file. */
static struct job_result run_after_mount(const char *command, const char *scenario) {
    static const char script[] =
        "export SCRATCH=$(mktemp); trap 'rm $SCRATCH' EXIT; unshare -rm sh -c \"$0\" || exit 77;"
        "unshare -rm sh -c \"$0\"' && exec \"$@\"' - \"$@\"";
    struct job_result job = JOB(.argv = ARGS("sh", "-c", script, command, TSR_LAUNCH, "-n", "6",
                                             test_program_path(), scenario));
    if (job.run.status == 77) skip();
    return job;
}

static void test_a_kill_for_lack_of_memory_says_how_much_and_for_what(void **state) {
    (void)state;
    expect_one_message(run_after_mount("mount --bind $SCRATCH /proc/vmstat", "starved"),
                       128 + SIGKILL,
                       ARGS("rank 5 ", "lack of memory", "it had asked for 16777216 bytes",
                            site_at("for region \"x\" at ", LAUNCH_LINE).text));
}

static void test_counts_that_do_not_fit_leave_their_path_as_it_was(void **state) {
    (void)state;
    static const char script[] =
        "mount -t tmpfs -o size=4k none /mnt || exit 77; cd /mnt; echo kept >old;"
        "for name in old new; do TSR_STATS=$name \"$@\" && exit 1; done; ls; cat old";
    struct outcome run =
        RUN(ARGS("sh", "-c", "unshare -rm true || exit 77; exec \"$@\"", "-", "unshare", "-rm",
                 "sh", "-c", script, "-", TSR_LAUNCH, "-n", "8", test_program_path(), "well"),
            .env = ARGS("TSR_GPU=off"));
    if (run.status == 77) {
        outcome_free(&run);
        skip();
    }
    assert_string_equal(run.out, "old\nkept\n");
    assert_int_equal(count_occurrences(run.err, "\n"), 2);
    assert_contains(run.err, "cannot write TSR_STATS to \"/mnt/new\": it needs ");
    assert_int_equal(count_occurrences(run.err, " bytes: No space left on device\n"), 2);
    outcome_free(&run);
}

static void test_the_launcher_adds_nothing_to_an_error_that_was_told(void **state) {
    (void)state;
    for (int ranks = 0; ranks < 3; ranks++)
        expect_one_message(
            JOB(.ranks = ranks, .scenario = "failing"), ranks < 2 ? TSR_ERROR_TASK : 1,
            ARGS(site_at("", LAUNCH_LINE).text, "task \"factor\"", "(1, 2)", "pivot"));
    for (const char *const *then = ARGS("THEN=finalize", "THEN=return"); *then; then++)
        expect_one_message(JOB(.ranks = 3, .scenario = "full disk", .env = ARGS(*then)), 3,
                           ARGS("x.safetensors", "it needs 10737"));

    struct job_result job = JOB(.ranks = 3, .scenario = "full disk", .env = ARGS("THEN=clear"));
    assert_contains(job.run.err, "exited with status 3");
    job_result_free(&job);
}

/* Sends SIGUSR1 repeatedly, until both ranks report that they are blocked. */
static void check_stall(const char *const *env) {
    struct running *job = START(
        ARGS("sh", "-c", "exec \"$0\" -n 2 \"$1\" stall 2>&1", TSR_LAUNCH, test_program_path()),
        .env = env);
    const char *out = command_await(job, "stalled", 1);
    struct site waits = site_at("waits in tsr_region_read at ", READ_LINE);
    for (int asked = 1; !strstr(out, "waits for messages with rank 1"); asked++) {
        kill(command_pid(job), SIGUSR1);
        out = command_await(job, THE_TASK, asked);
        usleep(50000);
    }
    kill(command_pid(job), SIGTERM);
    struct outcome run = command_finish(job);
    print_message("%s", run.out);
    assert_contains(run.out, waits.text);
    outcome_free(&run);
}

static void test_sigusr1_says_what_runs_and_who_waits(void **state) {
    (void)state;
    check_stall(ARGS("TSR_WORKERS=1"));
    check_stall(ARGS("TSR_WORKERS=3"));
    check_stall(ARGS("EFFECTS=1"));
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        {"crash", run_crash},         {"stall", run_stall},
        {"huge", run_huge},           {"starved", run_oom_killed},
        {"well", run_normally},       {"failing", run_failing},
        {"full disk", run_full_disk}, {0}};
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_crash_names_its_task),
        cmocka_unit_test(test_a_lack_of_memory_says_how_much_and_for_what),
        cmocka_unit_test(test_a_kill_for_lack_of_memory_says_how_much_and_for_what),
        cmocka_unit_test(test_counts_that_do_not_fit_leave_their_path_as_it_was),
        cmocka_unit_test(test_the_launcher_adds_nothing_to_an_error_that_was_told),
        cmocka_unit_test(test_sigusr1_says_what_runs_and_who_waits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
