/* Usage: test_jobs GROUP TEST_CALLS VERSION_1_FILE SAVER HEAT RSH
 * Runs those programs as jobs, each in a new directory, and looks at what they leave there. The
 * groups are calls, faults and mounts; the last needs a mount namespace. */
#include "tests/files/fixtures.h"
#include "tests/programs/job.h"
#include "tests/support/setup.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SKIPPED = 77 };

static const char *test_calls, *version_1, *saver, *heat, *rsh;

static struct outcome shell(const char *script) {
    return RUN(ARGS("sh", "-ec", script, "sh", TSR_LAUNCH, saver), .directory = test_directory);
}

static void expect(struct outcome run, int status, const char *out, const char *err) {
    assert_status(&run, status);
    if (out) assert_string_equal(run.out, out);
    if (err) assert_contains(run.err, err);
    if (err && status) assert_int_equal(count_occurrences(run.err, err), 1);
    outcome_free(&run);
}

/* Runs a job, and checks that it leaves no temporary file, however it ends. */
static struct outcome run(struct job job) {
    job.directory = test_directory;
    struct job_result result = job_run(&job);
    json_decref(result.stats);
    expect(shell("find . -name '.?*'"), 0, "", NULL);
    return result.run;
}
#define ON(ranks, ...) run((struct job){ranks, .argv = __VA_ARGS__})

static void test_calls_on_any_ranks(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 3; ranks += 3) {
        expect(ON(ranks, ARGS(test_calls, version_1)), 0, NULL, "PASSED");
        expect(shell("rm -r ./*"), 0, "", NULL);
    }
    expect(ON(2, ARGS(test_calls, version_1), .env = ARGS("TSR_CHECK=1")), 0, NULL, "PASSED");
}

static void test_other_ranks_restore_it(void **state) {
    (void)state;
    expect(ON(2, ARGS(saver, "load", "0")), 0, "", NULL);
    expect(ON(6, ARGS(saver, "save", "5", "2")), 0, "", NULL);
    expect(shell("cp saved.safetensors first"), 0, "", NULL);
    expect(ON(0, ARGS(saver, "load", "1")), 0, "5\n", NULL);
    expect(ON(4, ARGS(saver, "load", "6")), 0, "5\n", NULL);
    /* With room to copy only the small pieces. */
    expect(ON(2, ARGS(saver, "save", "5", "3"),
              .env = ARGS("TSR_CHECKPOINT_MEMORY=2K", "TSR_WORKERS=3")),
           0, "", NULL);
    expect(shell("cmp saved.safetensors first"), 0, "", NULL);
}

static void test_later_tasks_do_not_wait_for_the_disk(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 2; ranks += 2) {
        expect(ON(ranks, ARGS(saver, "save", "3", "1", "stall", "1")), 0, "stall at pwrite\n",
               NULL);
        expect(ON(0, ARGS(saver, "load", "0")), 0, "3\n", NULL);
    }
}

static void test_a_wait_for_the_disk_is_shown(void **state) {
    (void)state;
    struct running *job = START(ARGS("sh", "-c", "exec \"$@\" 2>&1", "sh", TSR_LAUNCH, "-n", "2",
                                     saver, "save", "3", "1", "hang", "1"),
                                .directory = test_directory);
    const char *out = command_await(job, "hang at pwrite", 1);
    while (!strstr(out, "waits for a checkpoint to reach the disk")) {
        int lines = count_occurrences(out, "\n");
        kill(command_pid(job), SIGUSR1);
        out = command_await(job, "\n", lines + 1);
    }
    kill(command_pid(job), SIGINT);
    expect(command_finish(job), 130, NULL, NULL);
    expect(shell("ls -A"), 0, "", NULL);
}

static void test_heat_resumes(void **state) {
    (void)state;
#define HEAT(path, ...) ARGS(heat, "--size", "150", "--checkpoint", path, "--steps", __VA_ARGS__)
    expect(ON(0, HEAT("whole", "40")), 0, NULL, NULL);
    expect(ON(3, HEAT("parts", "15", "--across", "2")), 0, NULL, NULL);
    struct outcome second = ON(2, HEAT("parts", "40", "--every", "7"));
    assert_contains(second.out, "resuming after step 15\n25 steps");
    expect(second, 0, NULL, NULL);
    expect(shell("cmp whole parts"), 0, "", NULL);
    expect(ON(0, HEAT("parts", "39")), 1, NULL, "parts is past step 39");

    struct outcome dry = ON(4, HEAT("parts", "50"), .options = ARGS("--dry-run"));
    assert_contains(dry.out, "resuming after step 40");
    expect(dry, 0, NULL, NULL);
    expect(shell("cmp whole parts"), 0, "", NULL);
}

/* Saves seed 2 over seed 1 with a fault injected. Returns the name of the call that got the fault,
 * or "" if the job made fewer than `step` calls. */
static const char *save_with_fault(int ranks, const char *fault, int step) {
    static char call[16];
    char at[16];
    snprintf(at, sizeof at, "%d", step);
    expect(shell("cp first saved.safetensors"), 0, "", NULL);
    struct outcome job = ON(ranks, ARGS(saver, "save", "2", "0", fault, at));
    if (sscanf(job.out, "%*s at %15s", call) != 1) call[0] = '\0';
    struct outcome after = shell("cmp -s saved.safetensors first && echo old ||"
                                 "{ cmp saved.safetensors second && echo new; }");
    assert_status(&after, 0);
    bool is_new = !strcmp(after.out, "new\n");
    outcome_free(&after);

    assert_true(is_new || *call);
    if (*call && !strcmp(fault, "kill"))
        expect(job, 137, NULL, NULL);
    else if (!is_new)
        expect(job, 1, NULL, " bytes, on rank ");
    else
        expect(job, 0, NULL, NULL);
    return call;
}

static void save_both(void) {
    expect(
        shell("$2 save 1 0; mv saved.safetensors first; $2 save 2 0; mv saved.safetensors second"),
        0, "", NULL);
}

static void test_a_fault_at_every_step(void **state) {
    save_both();
    int renames = 0, step = 0;
    for (const char *call; *(call = save_with_fault(2, *state, --step));)
        renames += !strcmp(call, "rename");
    assert_int_equal(renames, 1);
    assert_string_equal(save_with_fault(3, *state, 1), "pwrite");
    assert_string_equal(save_with_fault(0, *state, 2), "pwrite");
}

static void test_several_hosts_read_it_back(void **state) {
    (void)state;
#define ON_HOSTS(...)                                                                              \
    ON(4, ARGS(saver, __VA_ARGS__), .options = ARGS("--hosts", "a,b", "--rsh", rsh),               \
       .env = ARGS("UCX_NET_DEVICES=lo"))
    save_both();
    expect(ON_HOSTS("save", "1", "2"), 0, "", NULL);
    expect(ON_HOSTS("save", "2", "1", "lose", "1"), 1, "lose at pwrite\n",
           "it does not read back as it was written");
    expect(shell("cmp saved.safetensors first"), 0, "", NULL);
    expect(ON_HOSTS("load", "4"), 0, "1\n", NULL);
}

static void test_every_host_syncs_before_the_rename(void **state) {
    (void)state;
    expect(ON_HOSTS("export", "1", "slow", "0"), 0,
           "synced in time\nsynced in time\nsynced in time\nsynced in time\n", NULL);
    expect(shell("echo old > saved.safetensors"), 0, "", NULL);
    expect(ON_HOSTS("export", "1", "sync", "1000000"), 1, "", "Input/output error");
    expect(ON_HOSTS("save", "1", "1", "sync", "1000000"), 1, "", "Input/output error");
    expect(shell("cat saved.safetensors"), 0, "old\n", NULL);
}

static void test_heat_is_restarted(void **state) {
    (void)state;
    /* On the first start, the last rank is killed as soon as there is a checkpoint. */
    static const char script[] = "[ $TESSERA_RESTART_COUNT$TESSERA_RANK = 02 ] &&"
                                 "  { until [ -e plate ]; do sleep 0.01; done; kill -9 $$; } &"
                                 "[ $TESSERA_RESTART_COUNT = 0 ] && exec \"$@\" 1000000000;"
                                 "exec \"$@\" $(($(tail -c 8 plate | od -An -td8) + 30))";
    struct outcome job = ON(3,
                            ARGS("sh", "-c", script, "sh", heat, "--size=99", "--every=20",
                                 "--checkpoint=plate", "--steps"),
                            .options = ARGS("--restarts", "1"));
    assert_contains(job.out, "resuming after step");
    assert_contains(job.out, "\n30 steps in");
    assert_contains(job.out, "the result is right");
    expect(job, 0, NULL, "rank 2 on");
}

static void test_it_waits_for_all_earlier_work(void **state) {
    (void)state;
    expect(ON(0, ARGS(saver, "save", "1", "0")), 0, "", NULL);
    for (int ranks = 0; ranks <= 4; ranks += 4) {
        expect(ON(ranks, ARGS(saver, "save", "2", "1", "task", "0")), 1, "", "out of luck");
        expect(ON(0, ARGS(saver, "load", "0")), 0, "1\n", NULL);
    }
}

/* A second hard link keeps a killed job's temporary file, which the launcher would remove. A later
 * save must leave the file while it is locked, and remove it afterwards. */
static void test_a_stale_temporary_file_is_removed(void **state) {
    (void)state;
    expect(shell("$1 -n 2 sh -c '\"$0\" save 1 0 kill -3 || true; for f in .tsr-*; do ln $f "
                 "left$f; done' $2"
                 " >/dev/null 2>&1 || true; temp=$(ls -d left.tsr-*); mv $temp ${temp#left};"
                 "flock ${temp#left} $2 save 1 0; ls -A | wc -l; $2 save 1 0; ls -A"),
           0, "2\nsaved.safetensors\n", NULL);
}

static void test_two_jobs_keep_each_others_temporary_files(void **state) {
    (void)state;
    expect(shell("export OTHER_JOB=\"env -i TSR_GPU=off $2 save 1 0\"; for fault in race local; do"
                 "  $1 -n 2 $2 save 2 0 $fault 0; $2 load 0; $1 -n 2 $2 export 1 $fault 0;"
                 "done; ls -A"),
           0, "2\n2\nsaved.safetensors\n", NULL);
}

static void test_empty_and_foreign_temporary_files_expire(void **state) {
    (void)state;
    expect(shell("OTHER_JOB='ls -d .tsr-* > name' $1 -n 2 $2 save 1 0 race 0; name=$(cat name);"
                 "rm name; : > $name; echo data > ${name%-*-*}-0-0.tmp;"
                 "$2 export 1 none 0; ls -A | wc -l; touch -d '2 hours ago' .tsr-*;"
                 "$2 export 1 none 0; ls -A"),
           0, "3\nsaved.safetensors\n", NULL);
}

static void test_a_limit_on_file_size(void **state) {
    (void)state;
    expect(shell("$2 save 1 0; ulimit -f 100; $2 save 2 0 || $2 load 0; ls -A"), 0,
           "1\nsaved.safetensors\n", "bytes: more than `ulimit -f` allows");
}

static struct outcome in_namespace(const char *script) {
    return RUN(ARGS("unshare", "-rm", "sh", "-ec", script, "sh", TSR_LAUNCH, saver),
               .directory = test_directory);
}

static void test_a_full_disk(void **state) {
    (void)state;
    struct outcome job =
        in_namespace("mount -t tmpfs -o size=300k small .; cd \"$PWD\"; $2 save 1 0;"
                     "$1 -n 3 $2 save 2 1 || $2 load 0; ls -A");
    assert_contains(job.err, "cannot save saved.safetensors: it needs 2");
    expect(job, 0, "1\nsaved.safetensors\n", " bytes: No space left on device");
}

#define APART                                                                                      \
    "$1 -n 2 unshare -m sh -c "                                                                    \
    "'[ $TESSERA_RANK = 0 ] || mount -t tmpfs own .; cd \"$PWD\"; exec \"$@\"' sh $2 "

static void test_a_directory_that_is_not_shared(void **state) {
    (void)state;
    expect(ON(0, ARGS(saver, "save", "1", "0")), 0, "", NULL);
    struct outcome job = in_namespace(APART "save 2 1");
    assert_contains(job.err, "rank 1 on host");
    expect(job, 1, "", "all ranks must share the directory");
    expect(in_namespace(APART "load 0"), 1, "", "rank 0 sees it and rank 1 does not");
    expect(ON(0, ARGS(saver, "load", "0")), 0, "1\n", NULL);
}

int main(int argc, char **argv) {
    if (argc != 7) return 2;
    test_calls = argv[2];
    version_1 = argv[3];
    saver = argv[4];
    heat = argv[5];
    rsh = argv[6];
    settings_reset();
    const struct CMUnitTest calls[] = {
        TEST_IN_DIRECTORY(test_calls_on_any_ranks),
        TEST_IN_DIRECTORY(test_other_ranks_restore_it),
        TEST_IN_DIRECTORY(test_later_tasks_do_not_wait_for_the_disk),
        TEST_IN_DIRECTORY(test_it_waits_for_all_earlier_work),
        TEST_IN_DIRECTORY(test_a_limit_on_file_size),
        TEST_IN_DIRECTORY(test_several_hosts_read_it_back),
        TEST_IN_DIRECTORY(test_every_host_syncs_before_the_rename),
        TEST_IN_DIRECTORY(test_heat_resumes),
    };
    const struct CMUnitTest faults[] = {
        {"a kill at every step", test_a_fault_at_every_step, test_directory_create,
         test_directory_remove, "kill"},
        {"a full disk at every step", test_a_fault_at_every_step, test_directory_create,
         test_directory_remove, "full"},
        TEST_IN_DIRECTORY(test_heat_is_restarted),
        TEST_IN_DIRECTORY(test_a_wait_for_the_disk_is_shown),
        TEST_IN_DIRECTORY(test_a_stale_temporary_file_is_removed),
        TEST_IN_DIRECTORY(test_two_jobs_keep_each_others_temporary_files),
        TEST_IN_DIRECTORY(test_empty_and_foreign_temporary_files_expire),
    };
    const struct CMUnitTest mounts[] = {
        TEST_IN_DIRECTORY(test_a_full_disk),
        TEST_IN_DIRECTORY(test_a_directory_that_is_not_shared),
    };
    if (!strcmp(argv[1], "calls")) return cmocka_run_group_tests(calls, NULL, NULL);
    if (!strcmp(argv[1], "faults")) return cmocka_run_group_tests(faults, NULL, NULL);

    struct outcome probe = RUN(ARGS("unshare", "-rm", "mount", "-t", "tmpfs", "probe", "/tmp"));
    outcome_free(&probe);
    if (probe.status == 0) return cmocka_run_group_tests(mounts, NULL, NULL);
    puts("skipped: no mount namespace can be made here");
    return SKIPPED;
}
