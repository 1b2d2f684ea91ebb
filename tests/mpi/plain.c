/* A program that knows nothing of MPI. Usage: plain SCENARIO [RANK [PATH]] */
#include "work.h"

#include <dirent.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *scenario;
static int victim;

static bool is(const char *name) {
    return !strcmp(scenario, name);
}

static tsr_status misbehave(tsr_call *call) {
    if (is("all-fail")) return tsr_call_fail(call, "as it should");
    if (tsr_call_rank(call) != victim) return TSR_OK;
    if (is("crash")) raise(SIGSEGV);
    if (is("stop")) raise(SIGSTOP);
    if (is("linger")) {
        puts("lingering");
        pause();
    }
    if (is("slow")) usleep(1600000);
    return is("slow") ? TSR_OK : tsr_call_fail(call, "as it should");
}

static void launch_misbehaviour(tsr_runtime *rt) {
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "misbehave", .cpu = misbehave),
                     .grid = TSR_SHAPE(tsr_rank_count(rt)));
    tsr_wait(rt);
}

static int is_not_a_dot(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* Once there is something in the folder. */
static tsr_status die_in_save(tsr_call *call) {
    if (tsr_call_rank(call) != victim) return TSR_OK;
    for (struct dirent **entries; !scandir(tsr_call_args(call), &entries, is_not_a_dot, NULL);)
        usleep(1000);
    usleep(20000);
    if (is("linger-in-save")) {
        puts("lingering");
        for (;;)
            pause();
    }
    return raise(SIGKILL) ? TSR_ERROR_TASK : TSR_OK;
}

static void save_and_die(tsr_runtime *rt, const char *folder) {
    char path[4096];
    snprintf(path, sizeof path, "%s/x.npy", folder);
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(tsr_rank_count(rt)));
    tsr_partition *each = tsr_partition_create(x, .blocks = TSR_SHAPE(tsr_rank_count(rt)));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = die_in_save, .effects = true),
                     .args = TSR_BYTES(folder, strlen(folder) + 1),
                     .access = TSR_ACCESS(TSR_READ_WRITE(each)));
    tsr_save(each, .path = path);
}

static void run_child(const char *self) {
    pid_t child = fork();
    if (!child) _exit(execl(self, self, "hello", NULL));
    int status;
    REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

/* The child stays until the launcher has gone. */
static void fork_and_die(void) {
    pid_t launcher = getppid();
    if (fork()) raise(SIGKILL);
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    while (!kill(launcher, 0))
        usleep(10000);
    _exit(0);
}

/* SIGUSR1 is no request. The ranks would diverge if they stopped at different steps. */
static void step_until_stopped(tsr_runtime *rt) {
    int steps = 0;
    for (; !tsr_stop_requested(rt); steps++) {
        if (steps == 5) raise(SIGUSR1);
        if (steps == 50 && tsr_rank(rt) == victim) raise(SIGTERM);
        usleep(200 * (useconds_t)(1 + tsr_rank(rt)));
    }
    REQUIRE(steps > 50);
    tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(steps));
}

static tsr_runtime *kept;

static void finalize_kept(void) {
    REQUIRE(tsr_finalize(kept) == TSR_OK);
}

int main(int argc, char **argv) {
    scenario = argv[1];
    victim = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0;
    if (is("twice")) {
        tsr_runtime *first = tsr_init();
        require_all_ranks(first);
        REQUIRE(tsr_finalize(first) == TSR_OK);
    }
    const char *rank = getenv("PMIX_RANK");
    if (is("late") && rank && strtol(rank, NULL, 10) == victim) sleep(victim ? 2 : 3);
    if (is("at-exit")) atexit(finalize_kept);
    tsr_runtime *rt = kept = tsr_init();
    if (!rt) return 1;
    require_all_ranks(rt);
    if (is("at-exit")) return 0;

    if (is("return")) {
        if (tsr_rank(rt) == victim) return 0;
        tsr_wait(rt);
    } else if (is("all-return")) {
        tsr_wait(rt);
        return 3;
    } else if (is("refused")) {
        if (tsr_rank(rt) == 0) usleep(100000);
        return tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(-1)) ? 0 : 3;
    } else if (is("fork-and-die")) {
        if (tsr_rank(rt) == victim) fork_and_die();
        tsr_wait(rt);
    } else if (is("kill-in-save") || is("linger-in-save")) {
        save_and_die(rt, argv[3]);
    } else if (is("asked-to-stop")) {
        step_until_stopped(rt);
    } else if (is("parent")) {
        run_child(argv[0]);
    } else if (!is("hello") && !is("twice") && !is("late")) {
        launch_misbehaviour(rt);
    }
    printf("rank %d of %d has %d workers\n", tsr_rank(rt), tsr_rank_count(rt),
           tsr_worker_count(rt));
    return tsr_finalize(rt) != TSR_OK;
}
