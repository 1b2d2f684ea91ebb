/* On a real GPU: a kernel that faults is named, and a failure ends the job even while ranks wait
 * inside NCCL.
 *
 * With --stand-ins DRIVER NCCL, only the NCCL tests run. */
#include "tests/programs/job.h"
#include "tests/support/setup.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { POINTS = 6, PIECE = 64, SUMMED = 1 << 20 };

static bool is_set(const char *name, const char *value) {
    const char *given = getenv(name);
    return given && !strcmp(given, value);
}

/* ---- Kernels ---- */

static const char SOURCE[] = "#include <tsr_view.h>\n"
                             "extern \"C\" __global__ void calm(tsr_view x) {\n"
                             "    TSR_AT(float, x, x.lo[0] + threadIdx.x) += 1;\n"
                             "}\n"
                             "extern \"C\" __global__ void poke(tsr_view x, int how) {\n"
                             "    TSR_AT(float, x, x.lo[0] + threadIdx.x) += 1;\n"
                             "    if (x.lo[0] != 4 * 64) return;\n"
                             "    if (how == 1) ((volatile float *)x.data)[1LL << 36] = 0;\n"
                             "    if (how == 2) __trap();\n"
                             "}\n";

static tsr_task *kernel(tsr_runtime *rt, const char *name) {
    const tsr_code *code =
        TSR_CODE(.source = SOURCE, .grid = TSR_SHAPE(1), .block = TSR_SHAPE(PIECE));
    return tsr_task_create(rt, .name = name, .variants = TSR_VARIANTS({.code = code}));
}

enum { POKE_LINE = __LINE__ + 14 };

static int run_fault(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(POINTS * PIECE));
    tsr_access pieces = TSR_READ_WRITE(tsr_partition_create(x, .blocks = TSR_SHAPE(POINTS)));
    tsr_task *calm = kernel(rt, "calm");
    tsr_task *poke = kernel(rt, "poke");
    int bad_iteration = (int)strtol(getenv("ITERATION") ?: "0", NULL, 10);

    for (int iteration = 0; iteration < bad_iteration + 10; iteration++) {
        int how = iteration != bad_iteration ? 0 : is_set("FAULT", "trap") ? 2 : 1;
        tsr_value args = TSR_VALUE(how);
        tsr_index_launch(rt, .task = calm, .access = TSR_ACCESS(pieces));
        tsr_index_launch(rt, .task = poke, .args = args, .access = TSR_ACCESS(pieces));
    }
    float values[POINTS * PIECE];
    if (tsr_region_read(x, values, sizeof values) == TSR_OK) puts("the read succeeded");
    return tsr_finalize(rt) == TSR_ERROR_GPU ? 1 : 2;
}

static void expect_fault(int ranks, const char *const *env, const char *reason, bool is_exact) {
    struct job_result job = JOB(.ranks = ranks, .scenario = "fault", .env = env);
    print_message("%s", job.run.err);
    assert_status(&job.run, 1);
    assert_string_equal(job.run.out, "");
    assert_int_equal(count_occurrences(job.run.err, "\n"), 1);
    char task[256];
    snprintf(task, sizeof task, "%s, launched at %s:%d",
             is_exact ? ", in task \"poke\" at point (4)" : "", __FILE__, POKE_LINE);
    for (const char *const *word = ARGS("a kernel faulted", task, reason); *word; word++)
        assert_contains(job.run.err, *word);
    const char *points = strstr(job.run.err, "task \"poke\" at point");
    assert_non_null(points);
    assert_non_null(memmem(points, strcspn(points, ";"), "(4)", 3));
    job_result_free(&job);
}

static void test_a_wild_store_is_named(void **state) {
    (void)state;
    expect_fault(0, ARGS("TSR_GPU=on", "ITERATION=0"), "illegal memory access", true);
}

static void test_a_trap_on_one_rank_ends_the_job(void **state) {
    (void)state;
    expect_fault(2, ARGS("TSR_GPU=on", "ITERATION=0", "FAULT=trap"), "on rank 1", true);
}

static void test_a_fault_in_a_graph_is_among_those_named(void **state) {
    (void)state;
    expect_fault(0, ARGS("TSR_GPU=on", "ITERATION=3000"), "illegal memory access", false);
}

static void test_a_late_fault_is_named_under_tsr_check(void **state) {
    (void)state;
    expect_fault(0, ARGS("TSR_GPU=on", "ITERATION=60", "TSR_CHECK=1"), "illegal memory access",
                 true);
}

/* ---- NCCL ---- */

/* On one host, only NCCL has connections over IP. */
static void cut_connections(void) {
    for (int fd = 0; fd < 1024; fd++) {
        struct sockaddr_storage peer = {0};
        socklen_t size = sizeof peer;
        if (!getpeername(fd, (struct sockaddr *)&peer, &size) && peer.ss_family != AF_UNIX)
            shutdown(fd, SHUT_RDWR);
    }
}

/* A rank that stalls here never joins the collective that the others have entered. */
static tsr_status contribute(tsr_call *call) {
    if (*(const int *)tsr_call_args(call) != 3 || tsr_call_rank(call) != 1) return TSR_OK;
    printf("victim %d\n", getpid());
    if (is_set("VICTIM", "is cut off")) cut_connections();
    if (is_set("VICTIM", "stalls") || is_set("VICTIM", "is cut off")) sleep(100);
    return TSR_OK;
}

static tsr_status consume(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static int run_sums(void) {
    for (const char *const *name = ARGS("STAND_IN_DRIVER", "STAND_IN_NCCL"); *name; name++)
        if (getenv(*name)) REQUIRE(dlopen(getenv(*name), RTLD_NOW));
    tsr_runtime *rt = tsr_init();
    printf("pid %d\n", getpid());
    tsr_region *sum =
        tsr_region_create(rt, .name = "sum", .dtype = TSR_I32, .shape = TSR_SHAPE(SUMMED));
    tsr_task *add = tsr_task_create(
        rt, .name = "add", .variants = TSR_VARIANTS({.cuda = contribute, .never_replay = true}));
    tsr_task *use = tsr_task_create(rt, .name = "use", .cuda = consume);
    tsr_coords grid = TSR_SHAPE(tsr_rank_count(rt));
    for (int iteration = 0; tsr_error(rt) == TSR_OK; iteration++) {
        tsr_index_launch(rt, .task = add, .args = TSR_VALUE(iteration), .grid = grid,
                         .access = TSR_ACCESS(TSR_REDUCE(sum, TSR_SUM)));
        if (iteration == 5 && tsr_rank(rt) == 1 && is_set("VICTIM", "diverges")) tsr_wait(rt);
        tsr_index_launch(rt, .task = use, .grid = grid, .access = TSR_ACCESS(TSR_READ(sum)));
        if (iteration < 3) tsr_wait(rt);
    }
    return 2;
}

static struct running *start_sums(const char *victim) {
    return START(
        ARGS("sh", "-c", "exec \"$0\" -n 3 \"$1\" sums 2>&1", TSR_LAUNCH, test_program_path()),
        .env = ARGS("TSR_GPU=on", "TSR_NCCL=shared", victim), .deadline_s = 30);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void expect_end(struct running *job, int status, const char *message) {
    double start = seconds();
    struct outcome run = command_finish(job);
    print_message("%sit ended after %.2f s\n", run.out, seconds() - start);
    assert_status(&run, status);
    assert_int_equal(count_occurrences(run.out, message), 1);
    assert_int_equal(count_occurrences(run.out, "NCCL's"), strstr(message, "NCCL's") != NULL);
    assert_int_equal(count_occurrences(run.out, "pid "), 3);
    for (const char *at = run.out; (at = strstr(at, "pid ")); at++)
        assert_int_equal(kill((pid_t)strtol(at + 4, NULL, 10), 0), -1);
    outcome_free(&run);
}

static void kill_victim(const char *victim) {
    struct running *job = start_sums(victim);
    const char *out = command_await(job, "victim ", 1);
    pid_t pid = (pid_t)strtol(strstr(out, "victim ") + 7, NULL, 10);
    sleep(1);
    kill(command_pid(job), SIGUSR1);
    command_await(job, "waits for a call of NCCL", 1);
    kill(pid, SIGKILL);
    expect_end(job, 128 + SIGKILL, "SIGKILL");
}

static void test_a_rank_is_killed_while_others_wait_in_nccl(void **state) {
    (void)state;
    kill_victim("VICTIM=stalls");
}

static void test_a_rank_is_killed_among_running_collectives(void **state) {
    (void)state;
    kill_victim("VICTIM=runs");
}

static void test_a_rank_diverges_while_others_wait_in_nccl(void **state) {
    (void)state;
    struct running *job = start_sums("VICTIM=diverges");
    command_await(job, "victim ", 1);
    expect_end(job, 1, "rank 1 calls tsr_wait");
}

/* The other ranks' kernels wait for ever, and none of their NCCL calls returns an error. */
static void test_a_link_breaks_while_ranks_wait_in_nccl(void **state) {
    (void)state;
    struct running *job = start_sums("VICTIM=is cut off");
    command_await(job, "victim ", 1);
    expect_end(job, 1, "NCCL's");
}

static void test_an_error_that_nccl_keeps_to_itself_ends_the_job(void **state) {
    (void)state;
    setenv("STAND_IN_NCCL_BROKEN", "1", 1);
    struct running *job = start_sums("VICTIM=stalls");
    unsetenv("STAND_IN_NCCL_BROKEN");
    expect_end(job, 1, "NCCL's communication failed: remote process");
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {{"fault", run_fault}, {"sums", run_sums}, {0}};
    if (argc == 4) {
        setenv("STAND_IN_DRIVER", argv[2], 1);
        setenv("STAND_IN_NCCL", argv[3], 1);
        const struct CMUnitTest tests[] = {
            cmocka_unit_test(test_an_error_that_nccl_keeps_to_itself_ends_the_job),
            cmocka_unit_test(test_a_rank_is_killed_while_others_wait_in_nccl),
            cmocka_unit_test(test_a_rank_diverges_while_others_wait_in_nccl),
        };
        return cmocka_run_group_tests(tests, NULL, NULL);
    }
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    int status = probe_gpu();
    if (status) return status;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_wild_store_is_named),
        cmocka_unit_test(test_a_trap_on_one_rank_ends_the_job),
        cmocka_unit_test(test_a_fault_in_a_graph_is_among_those_named),
        cmocka_unit_test(test_a_late_fault_is_named_under_tsr_check),
        cmocka_unit_test(test_a_rank_is_killed_while_others_wait_in_nccl),
        cmocka_unit_test(test_a_rank_is_killed_among_running_collectives),
        cmocka_unit_test(test_a_rank_diverges_while_others_wait_in_nccl),
        cmocka_unit_test(test_a_link_breaks_while_ranks_wait_in_nccl),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
