/* What TSR_PROFILE writes. Usage: test-profile RSH NVTX_FOLDER */
#include "tests/profile/trace.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { POINTS = 4, PIECE = 4096, STEPS = 20, NAP_US = 300, FLOPS = 1000 };

#define ODD_NAME "a \"name\" </script>\\ \xc3\xa9 \xff that takes more than one record"
#define ODD_NAME_READ "a \"name\" </script>\\ \xc3\xa9 ? that takes more than one record"

static const char *rsh, *nvtx_folder;

static tsr_status nap(tsr_call *call) {
    const int *step = tsr_call_args(call);
    const char *end = getenv("END");
    if (end && *step == STEPS / 2 && tsr_call_point_index(call) == POINTS - 1) {
        if (!strcmp(end, "fail")) return tsr_call_fail(call, "as planned");
        raise(SIGKILL);
    }
    usleep(NAP_US);
    return TSR_OK;
}

enum { STEP_LINE = __LINE__ + 19 };

/* Each step reads its neighbours' pieces of the last, and adds to a total that the next reads. */
static int run_loop(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x[2],
        *total = tsr_region_create(rt, .name = "total", .dtype = TSR_F64, .shape = TSR_SHAPE(1));
    for (int r = 0; r < 2; r++)
        x[r] = tsr_region_create(rt, .name = "x", .dtype = TSR_F64,
                                 .shape = TSR_SHAPE(POINTS * PIECE));
    tsr_task *task = tsr_task_create(rt, .name = "step", .cpu = nap);
    tsr_task *odd = tsr_task_create(rt, .name = ODD_NAME, .cpu = nap);
    REQUIRE(chdir("/") == 0);
    for (int step = 0; step < STEPS; step++) {
        tsr_partition *from =
            tsr_partition_create(x[step % 2], .blocks = TSR_SHAPE(POINTS), .halo = TSR_SHAPE(1));
        tsr_partition *to = tsr_partition_create(x[1 - step % 2], .blocks = TSR_SHAPE(POINTS));
        tsr_list uses = TSR_ACCESS(TSR_READ(from), TSR_WRITE(to), TSR_REDUCE(total, TSR_SUM));
        tsr_value args = TSR_VALUE(step), none = TSR_VALUE((int){0});
        tsr_index_launch(rt, .task = task, .args = args, .access = uses, .flops = FLOPS);
        tsr_index_launch(rt, .task = odd, .args = none, .grid = TSR_SHAPE(POINTS),
                         .access = TSR_ACCESS(TSR_READ(total)));
    }
    return tsr_finalize(rt) != TSR_OK;
}

static tsr_status nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

/* Prints how far its resident memory grew, in KiB. */
static int run_many(void) {
    tsr_runtime *rt = tsr_init();
    tsr_task *task = tsr_task_create(rt, .name = "tiny", .cpu = nothing);
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    for (long left = strtol(getenv("TASKS") ?: "0", NULL, 10); left--;)
        tsr_launch(rt, .task = task);
    tsr_wait(rt);
    getrusage(RUSAGE_SELF, &after);
    printf("%ld\n", after.ru_maxrss - before.ru_maxrss);
    return tsr_finalize(rt) != TSR_OK;
}

static void assert_loop(const json_t *events, const json_t *stats, int ranks) {
    assert_true(events_sum(events, "task", "step", "points") == POINTS * STEPS);
    assert_true(events_sum(events, "task", ODD_NAME_READ, "points") == POINTS * STEPS);
    assert_true(events_sum(events, "task", NULL, "flops") == POINTS * STEPS * FLOPS);
    assert_int_equal(events_count(events, "launch", "step"), ranks * STEPS);
    double sent = events_sum(events, "send", NULL, "bytes");
    assert_true(sent == events_sum(events, "receive", NULL, "bytes"));
    assert_true(sent - events_sum(events, "send", "tsr_control", "bytes") ==
                (double)stats_count(stats, "bytes_sent"));

    char site[256];
    snprintf(site, sizeof site, "%s:%d", __FILE__, STEP_LINE);
    double most_memory = 0;
    EACH_EVENT(event, events) {
        if (event_is(event, "launch", "step")) assert_string_equal(event_text(event, "at"), site);
        if (event_is(event, "task", "step")) {
            assert_true(event_number(event, "dur") >= NAP_US * event_number(event, "points"));
            assert_int_equal((int)event_number(event, "launch") % 2, 1);
        }
        if (event_is(event, "send", "total"))
            assert_string_equal(event_text(event, "collective"), "all_reduce");
        if (event_number(event, "pid") == 1 && event_number(event, "host") > most_memory)
            most_memory = event_number(event, "host");
    }
    assert_true(most_memory == (double)stats_count(stats_rank(stats, 0), "peak_memory"));
}

/* The message that an arrow meets, at its own slice or at its anchor. */
static const json_t *message_at(const json_t *events, const json_t *arrow) {
    const json_t *slice = events_slice_at(events, arrow);
    if (!event_is(slice, "anchor", NULL)) return slice;
    EACH_EVENT(event, events)
        if (event_number(event, "tid") == event_number(slice, "tid") &&
            event_number(event, "bytes") > 0 &&
            event_number(event, "message") == event_number(slice, "message"))
            return event;
    return NULL;
}

/* Perfetto goes by the starts of the slices that an arrow joins, not by its own times. */
static void assert_arrows_point_forwards(const json_t *events, double slack) {
    json_t *reached = json_object();
    for (const char *phase = "stf"; *phase; phase++) {
        EACH_EVENT(arrow, events) {
            if (*event_text(arrow, "ph") != *phase) continue;
            double start = event_number(events_slice_at(events, arrow), "ts");
            const char *id = event_text(arrow, "id");
            assert_true(json_number_value(json_object_get(reached, id)) <= start + slack);
            json_object_set_new(reached, id, json_real(start));
        }
    }
    json_decref(reached);
}

/* Follows each arrow from its end. No task may start before its message was sent, within a
 * tolerance. */
static void assert_arrows_lead_to_tasks(const json_t *events, double slack) {
    size_t fed = 0;
    EACH_EVENT(end, events) {
        if (*event_text(end, "ph") != 'f') continue;
        const json_t *task = events_slice_at(events, end);
        EACH_EVENT(start, events) {
            if (*event_text(start, "ph") != 's' ||
                strcmp(event_text(start, "id"), event_text(end, "id")) != 0)
                continue;
            const json_t *send = message_at(events, start);
            if (!event_is(send, "send", "x") || !event_is(task, "task", "step")) continue;
            assert_true(event_number(send, "peer") + 1 == event_number(task, "pid"));
            assert_true(event_number(send, "launch") == event_number(task, "launch"));
            assert_true(event_number(send, "posted") <= event_number(task, "ts") + slack);
            fed++;
        }
    }
    assert_arrows_point_forwards(events, slack);
    assert_true(fed > 0);
    assert_int_equal(fed, events_count(events, "send", "x"));
}

static void test_a_job_has_one_trace(void **state) {
    (void)state;
    struct job_result job = JOB(2, .options = ARGS("--profile", "a trace.json"), .scenario = "loop",
                                .env = ARGS("TSR_WORKERS=2"), .directory = trace_folder);
    assert_status(&job.run, 0);
    assert_string_equal(job.run.err, "");
    json_t *events = trace_load();
    assert_loop(events, job.stats, 2);
    assert_arrows_lead_to_tasks(events, 0);
    assert_true(event_number(events_rank(events, 1), "workers") == 2);
    json_decref(events);
    job_result_free(&job);
}

static void test_a_task_follows_what_it_names(void **state) {
    (void)state;
    struct job_result job = JOB(0, .scenario = "loop", .env = ARGS(trace_setting()));
    assert_status(&job.run, 0);
    json_t *events = trace_load();
    assert_loop(events, job.stats, 1);
    size_t edges = 0;
    EACH_EVENT(task, events) {
        EACH_EVENT(node, json_object_get(json_object_get(task, "args"), "after")) {
            EACH_EVENT(earlier, events) {
                if (event_number(earlier, "node") != json_number_value(node)) continue;
                assert_true(event_end(earlier) <= event_number(task, "ts") + 1e-4);
                edges++;
            }
        }
    }
    assert_true(edges >= STEPS);
    json_decref(events);
    job_result_free(&job);
}

/* Host b's clock is an hour ahead, by a time namespace. */
static void test_hosts_have_one_clock(void **state) {
    (void)state;
    struct outcome probe = RUN(ARGS("unshare", "--time", "--monotonic", "3600", "--fork", "true"));
    int status = probe.status;
    outcome_free(&probe);
    if (status) skip();
    const char *login = "LOGIN=[ $HOST = a ] || set -- unshare --time --monotonic 3600 --fork $*";
    struct job_result job = JOB(2, .options = ARGS("--hosts", "a,b", "--rsh", rsh),
                                .scenario = "loop", .env = ARGS(trace_setting(), login));
    assert_status(&job.run, 0);
    json_t *events = trace_load();
    assert_loop(events, job.stats, 2);
    double error = event_number(events_rank(events, 1), "clock_error");
    assert_true(error > 0 && error < 1e6);
    assert_arrows_lead_to_tasks(events, error);
    assert_true(event_number(events_rank(events, 1), "until") < 600e6);
    json_decref(events);
    job_result_free(&job);
}

static void expect_what_it_had(int ranks, const char *end, const char *how) {
    struct job_result job = JOB(ranks, .scenario = "loop", .env = ARGS(trace_setting(), end));
    assert_int_not_equal(job.run.status, 0);
    assert_int_equal(count_occurrences(job.run.err, "\n"), 1);
    json_t *events = trace_load();
    assert_string_equal(event_text(events_rank(events, ranks - 1), "end"), how);
    assert_in_range(events_sum(events, "task", "step", "points"), POINTS * STEPS / 2 - POINTS,
                    POINTS * STEPS / 2 + POINTS);
    if (!strcmp(end, "END=kill")) assert_true(events_sum(events, "task", "step", "unfinished") > 0);
    json_decref(events);
    job_result_free(&job);
}

static void test_a_failed_job_leaves_what_it_had(void **state) {
    (void)state;
    expect_what_it_had(2, "END=kill", "cut");
    expect_what_it_had(2, "END=fail", "cut");
}

static void test_its_size_is_bounded(void **state) {
    (void)state;
    struct job_result job =
        JOB(0, .scenario = "many",
            .env = ARGS(trace_setting(), "TSR_PROFILE_SIZE=240K", "TASKS=20000"));
    assert_status(&job.run, 0);
    assert_contains(job.run.err, "ends early on 1 rank, which ran out of TSR_PROFILE_SIZE");
    json_t *events = trace_load();
    assert_string_equal(event_text(events_rank(events, 0), "end"), "full");
    assert_in_range(json_array_size(events), 4000, 5130);
    json_decref(events);
    job_result_free(&job);
}

/* These records take 29 MB. A sanitizer's shadow memory for them would stay resident. */
static void test_its_memory_is_bounded(void **state) {
    (void)state;
    if (SANITIZED) skip();
    struct job_result job =
        JOB(0, .scenario = "many", .env = ARGS(trace_setting(), "TASKS=300000"));
    assert_status(&job.run, 0);
    assert_in_range(strtol(job.run.out, NULL, 10), 0, 12 << 10);
    job_result_free(&job);
}

static void test_a_bad_path_is_refused_at_the_start(void **state) {
    (void)state;
    struct job_result job = JOB(2, .options = ARGS("--profile", "no/trace.json"),
                                .scenario = "loop", .directory = trace_folder);
    assert_status(&job.run, 1);
    assert_contains(job.run.err, "/no/trace.json\": No such file");
    job_result_free(&job);
}

static void test_a_full_disk_keeps_the_parts(void **state) {
    (void)state;
    assert_int_equal(symlink("/dev/full", trace_path), 0);
    struct job_result job = JOB(2, .scenario = "loop", .env = ARGS(trace_setting()));
    assert_status(&job.run, 1);
    assert_contains(job.run.err, "No space left on device; its parts are kept");
    assert_int_equal(count_occurrences(job.run.err, "\n"), 1);
    job_result_free(&job);

    struct outcome removal =
        RUN(ARGS("rm", "-r", "a trace.json.parts/0", "a trace.json.parts/1", "a trace.json.parts"),
            .directory = trace_folder);
    assert_status(&removal, 0);
    outcome_free(&removal);
}

/* The stand-in for NVTX's library prints each range as it ends. */
static void test_a_listening_tool_gets_ranges(void **state) {
    (void)state;
    char path[4200];
    snprintf(path, sizeof path, "LD_LIBRARY_PATH=%s", nvtx_folder);
    struct job_result job =
        JOB(2, .scenario = "loop", .env = ARGS(path, "NVTX_INJECTION64_PATH=x"));
    assert_status(&job.run, 0);
    assert_in_range(count_occurrences(job.run.out, "[step]"), 2 * STEPS, POINTS * STEPS);
    assert_int_equal(count_occurrences(job.run.out, "[launch of step]"), 2 * STEPS);
    assert_int_equal(count_occurrences(job.run.out, "[all_reduce of total, to rank 1]"), STEPS);
    assert_contains(job.run.out, "[transfer of x, from rank 0]");
    assert_contains(job.run.out, "[fill of x]");
    job_result_free(&job);

    job = JOB(2, .scenario = "loop", .env = ARGS(path));
    assert_string_equal(job.run.out, "");
    job_result_free(&job);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {{"loop", run_loop}, {"many", run_many}, {0}};
    if (argc == 2) return scenario_run(scenarios, argv[1]);
    rsh = argv[1];
    nvtx_folder = argv[2];
    const struct CMUnitTest tests[] = {
        TRACE_TEST(test_a_job_has_one_trace),
        TRACE_TEST(test_a_task_follows_what_it_names),
        TRACE_TEST(test_hosts_have_one_clock),
        TRACE_TEST(test_a_failed_job_leaves_what_it_had),
        TRACE_TEST(test_its_size_is_bounded),
        TRACE_TEST(test_its_memory_is_bounded),
        TRACE_TEST(test_a_bad_path_is_refused_at_the_start),
        TRACE_TEST(test_a_full_disk_keeps_the_parts),
        TRACE_TEST(test_a_listening_tool_gets_ranges),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
