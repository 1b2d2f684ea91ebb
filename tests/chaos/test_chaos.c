/* Usage: test_chaos WRAPPER WORKLOAD RSH FIRST_SEED JOBS
 * Runs jobs under tsr-launch --restarts, and kills or stops their ranks at random moments. A seed
 * fixes a job's ranks, hosts and faults. */
#include "base/clock.h"
#include "tests/chaos/inject.h"
#include "tests/files/fixtures.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_FAULTS = 3, DEADLINE_S = 60, SKIPPED = 77 };

#define HEARTBEAT "0.5" /* seconds, in a job with a rank to be stopped */
#define RESTARTING "starting the job again"

static const char *const phase_names[PHASE_COUNT] = {
    "loading",           "in tsr_init",          "in tsr_restore",  "computing",
    "in tsr_checkpoint", "writing a checkpoint", "in tsr_finalize", "after tsr_finalize"};

struct scenario {
    int ranks, fault_count;
    bool two_hosts;
    struct fault faults[MAX_FAULTS];
};

static const char *wrapper, *workload, *rsh;
static int first_seed, job_count, seed;
static char top[] = "/tmp/tessera-chaos-XXXXXX", state_path[64], directory[64];
static struct {
    char *line;
    struct bytes checkpoint;
} undisturbed;
static struct {
    int jobs, on_two_hosts, attempted, late_heartbeats;
    int hits[PHASE_COUNT][2]; /* killed, and stopped */
    double slowest[2];
} counts;

static struct scenario draw_scenario(void) {
    uint64_t state = (uint64_t)seed * 0x9e3779b97f4a7c15U + 1;
    struct scenario scenario = {.ranks = 1 + (int)draw(&state, MAX_RANKS)};
    scenario.two_hosts = draw(&state, 3) == 0 && scenario.ranks > 1;
    scenario.fault_count = draw(&state, 2) ? 1 : 2 + (int)draw(&state, MAX_FAULTS - 1);
    for (struct fault *fault = scenario.faults; fault < scenario.faults + scenario.fault_count;
         fault++) {
        fault->rank = (int)draw(&state, scenario.ranks);
        fault->signal = draw(&state, 3) ? SIGKILL : SIGSTOP;
        fault->phase = (enum phase)draw(&state, PHASE_COUNT);
        if (fault->phase == PHASE_WRITING) fault->phase = PHASE_COMPUTING;
        bool repeats = fault->phase == PHASE_COMPUTING || fault->phase == PHASE_SAVING;
        fault->entry = 1 + (int)draw(&state, repeats ? CHECKPOINTS - 1 : 1);
        int64_t longest_us = 16 << draw(&state, 10);
        fault->delay_us = (int)draw(&state, longest_us);
    }
    return scenario;
}

static struct running *start_job(const struct scenario *scenario) {
    char ranks[16], restarts[16], shared[96], temporary[96];
    snprintf(ranks, sizeof ranks, "%d", scenario->ranks);
    snprintf(restarts, sizeof restarts, "%d", MAX_RESTARTS);
    snprintf(shared, sizeof shared, STATE_VARIABLE "=%s", state_path);
    snprintf(temporary, sizeof temporary, "TMPDIR=%s", directory);
    bool stops = false;
    for (int f = 0; f < scenario->fault_count; f++)
        stops |= scenario->faults[f].signal == SIGSTOP;

#define LAUNCH(...)                                                                                \
    ARGS(TSR_LAUNCH, "-n", ranks, "--bind", "none", "--restarts", restarts, "--heartbeat",         \
         stops ? HEARTBEAT : "30", __VA_ARGS__)
    return START(scenario->two_hosts ? LAUNCH("--hosts", "a,b", "--rsh", rsh, wrapper, workload)
                                     : LAUNCH(wrapper, workload),
                 .env =
                     ARGS(shared, temporary, "TSR_GPU=off", "TSR_WORKERS=2", "UCX_NET_DEVICES=lo"),
                 .directory = directory, .deadline_s = DEADLINE_S);
}

/* ---- What must hold afterwards ---- */

#define CHECK(condition, outcome, what)                                                            \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("%s\nstdout:\n%sstderr:\n%s", what, (outcome)->out, (outcome)->err);          \
    } while (0)

/* This process adopts whatever outlives the launcher. One that is just exiting gets a moment. */
static bool has_orphans(void) {
    for (int64_t end = clock_ns() + 2000000000; clock_ns() < end; usleep(1000))
        if (waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD) return false;
    return true;
}

static bool made_a_segment(pid_t pid) {
    struct shmid_ds segment;
    for (int index = shmctl(0, SHM_INFO, &segment); index >= 0; index--)
        if (shmctl(index, SHM_STAT, &segment) >= 0 && segment.shm_cpid == pid) return true;
    return false;
}

static bool has_segments(const struct shared_state *shared) {
    for (int restart = 0; restart <= MAX_RESTARTS; restart++)
        for (int rank = 0; rank < MAX_RANKS; rank++) {
            const struct rank_slot *slot = &shared->slots[restart][rank];
            if (slot->pid && made_a_segment(slot->pid)) return true;
        }
    return false;
}

/* A rank may be killed after rank 0 has printed, so the result may appear more than once. */
static void check_result(const struct outcome *job) {
    char path[96];
    snprintf(path, sizeof path, "%s/" CHECKPOINT, directory);
    struct bytes checkpoint = read_file(path);
    if (!undisturbed.line) {
        undisturbed.line = strdup(job->out);
        undisturbed.checkpoint = read_file(path);
    }
    int lines = count_occurrences(job->out, "\n");
    CHECK(lines > 0 && count_occurrences(job->out, undisturbed.line) == lines, job,
          "another result");
    CHECK(checkpoint.size == undisturbed.checkpoint.size &&
              !memcmp(checkpoint.at, undisturbed.checkpoint.at, checkpoint.size),
          job, "another last checkpoint");
    free(checkpoint.at);
    CHECK(unlink(path) == 0 && rmdir(directory) == 0, job, "a file is left");
}

/* Each failed attempt prints one line, followed by the line for the restart. An attempt with no
 * injected fault may fail only by the short heartbeat, on a busy machine. Such a failure may also
 * come before an injected fault is noticed. */
static void check_messages(const struct outcome *job, const struct scenario *scenario,
                           const struct injection *injections) {
    int restarts = count_occurrences(job->err, RESTARTING);
    CHECK(count_occurrences(job->err, "\n") == 2 * restarts, job,
          "not one message for each failure");
    char *copy = strdup(job->err), *rest = copy;
    int f = 0;
    for (int restart = 0; restart < restarts; restart++) {
        const char *line = strsep(&rest, "\n");
        strsep(&rest, "\n");
        bool by_heartbeat = strstr(line, " " HEARTBEAT " s") != NULL, named = false;
        if (f < scenario->fault_count && injections[f].restart == restart) {
            const struct fault *fault = &scenario->faults[f];
            char rank[32];
            snprintf(rank, sizeof rank, "rank %d on ", fault->rank);
            int stopped = fault->signal == SIGSTOP;
            named =
                strstr(line, rank) && (stopped ? by_heartbeat : strstr(line, "signal 9") != NULL);
            counts.hits[injections[f].phase][stopped] += named;
            if (injections[f].seconds > counts.slowest[stopped])
                counts.slowest[stopped] = injections[f].seconds;
            f++;
        }
        CHECK(named || by_heartbeat, job, "a message does not name the fault");
        counts.late_heartbeats += !named;
    }
    free(copy);
    CHECK(f == scenario->fault_count, job, "a fault went unnoticed");
}

/* ---- The run ---- */

static int pending_ranks_from(const struct scenario *scenario, int first) {
    int pending_ranks = 0;
    for (int f = first; f < scenario->fault_count; f++)
        pending_ranks |= 1 << scenario->faults[f].rank;
    return pending_ranks;
}

static void run_job(const struct scenario *scenario) {
    assert_int_equal(mkdir(directory, 0700), 0);
    struct shared_state *shared = shared_state_map(state_path);
    shared->pending_ranks = pending_ranks_from(scenario, 0);
    int64_t deadline_ns = clock_ns() + DEADLINE_S * INT64_C(1000000000);
    struct running *running = start_job(scenario);
    struct injection injections[MAX_FAULTS] = {0};
    for (int f = 0; f < scenario->fault_count; f++) {
        injections[f] = inject_fault(shared, state_path, &scenario->faults[f],
                                     f ? injections[f - 1].restart + 1 : 0, deadline_ns);
        shared->pending_ranks = pending_ranks_from(scenario, f + 1);
    }
    struct outcome job = command_finish(running);

    assert_status(&job, 0);
    CHECK(!has_orphans(), &job, "a process is left");
    CHECK(!has_segments(shared), &job, "shared memory is left");
    check_result(&job);
    check_messages(&job, scenario, injections);
    outcome_free(&job);
    munmap(shared, sizeof *shared);
    unlink(state_path);
}

static void report(void) {
    int hits = 0;
    printf("%-22s %7s %7s\n", "the rank was", "killed", "stopped");
    for (int phase = 0; phase < PHASE_COUNT; phase++) {
        const int *row = counts.hits[phase];
        printf("%-22s %7d %7d\n", phase_names[phase], row[0], row[1]);
        hits += row[0] + row[1];
    }
    printf("%d jobs ended right, %d of them on two hosts\n", counts.jobs, counts.on_two_hosts);
    printf("%d of %d faults hit a live rank, and were named\n", hits, counts.attempted);
    printf("%d other restarts, by the heartbeat of " HEARTBEAT " s\n", counts.late_heartbeats);
    printf("the slowest restart took %.2f s after a kill, and %.2f s after a stop\n",
           counts.slowest[0], counts.slowest[1]);
    assert_true(hits > counts.attempted / 2);
}

static void test_chaos(void **state) {
    (void)state;
    run_job(&(struct scenario){.ranks = 2});
    for (seed = first_seed; seed < first_seed + job_count; seed++) {
        struct scenario scenario = draw_scenario();
        run_job(&scenario);
        counts.jobs++;
        counts.on_two_hosts += scenario.two_hosts;
        counts.attempted += scenario.fault_count;
    }
    report();
    free(undisturbed.line);
    free(undisturbed.checkpoint.at);
    assert_int_equal(rmdir(top), 0);
}

int main(int argc, char **argv) {
    if (argc != 6) return 2;
    wrapper = argv[1];
    workload = argv[2];
    rsh = argv[3];
    first_seed = (int)strtol(argv[4], NULL, 10);
    job_count = (int)strtol(argv[5], NULL, 10);
    if (pidfd_open(getpid(), 0) < 0) {
        puts("skipped: this system has no pidfd_open");
        return SKIPPED;
    }
    if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0 || !mkdtemp(top)) return 2;
    snprintf(state_path, sizeof state_path, "%s/state", top);
    snprintf(directory, sizeof directory, "%s/job", top);

    const struct CMUnitTest tests[] = {cmocka_unit_test(test_chaos)};
    if (cmocka_run_group_tests(tests, NULL, NULL) == 0) return 0;
    fprintf(stderr, "The job's files are in %s. To run it again: scripts/chaos 1 %d\n", top, seed);
    return 1;
}
