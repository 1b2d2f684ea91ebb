/* A program that steps until it is asked to stop, in the way that its argument names. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <tsr_runtime.h>
#include <unistd.h>

static const char *scenario;
static atomic_long calls_made;
static volatile sig_atomic_t handled;

static bool is(const char *name) {
    return !strcmp(scenario, name);
}

static void require(bool good, const char *what) {
    if (good) return;
    fprintf(stderr, "stopper: %s\n", what);
    _exit(99);
}

static void on_signal(int number, siginfo_t *info, void *context) {
    (void)context;
    handled = info->si_signo == number;
}

/* In the scenario "ahead", a step cannot end until the call after it has returned. */
static tsr_status step(tsr_call *call) {
    const long *number = tsr_call_args(call);
    if (is("slow")) usleep(50000);
    while (is("ahead") && atomic_load(&calls_made) <= *number)
        usleep(100);
    return TSR_OK;
}

static void expect_child_to_die(void) {
    pid_t child = fork();
    if (!child) _exit(raise(SIGTERM));
    int status = 0;
    waitpid(child, &status, 0);
    require(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM, "a child outlived SIGTERM");
}

/* Ranks share no data, and so are at different steps. Returns the step at which they stop. */
static long run(tsr_runtime *rt) {
    tsr_task *task = tsr_task_create(rt, .name = "step", .cpu = step, .effects = true);
    bool is_last = tsr_rank(rt) == tsr_rank_count(rt) - 1;
    for (long number = 0;; number++) {
        tsr_index_launch(rt, .task = task, .args = TSR_VALUE(number),
                         .grid = TSR_SHAPE(tsr_rank_count(rt)));
        bool stops = tsr_stop_requested(rt);
        atomic_store(&calls_made, number + 1);
        require(!tsr_error(rt), "a call failed");
        if (stops) return number;
        if (number == 5 && is("fork")) expect_child_to_die();
        if (number == 5) puts("ready");
        if (number == 5) fflush(stdout);
        if (number == 50 && is_last && (is("self") || is("ahead"))) raise(SIGTERM);
        if (!is("slow")) usleep(100 * (useconds_t)(1 + tsr_rank(rt)));
    }
}

int main(int argc, char **argv) {
    scenario = argc > 1 ? argv[1] : "";
    struct sigaction own = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    if (is("handler")) sigaction(SIGTERM, &own, NULL);
    struct sigaction before, after;
    sigaction(SIGTERM, NULL, &before);

    for (int run_count = is("self") ? 2 : 1; run_count--;) {
        tsr_runtime *rt = tsr_init();
        if (!rt) return 1;
        if (is("late")) puts("ready");
        while (is("late") && access("go", F_OK))
            usleep(10000);
        long number = run(rt);
        require(tsr_stop_requested(rt), "the answer changed back");
        require(!is("self") || number > 50, "it stopped before it was asked");

        /* If the ranks' numbers differed, they would diverge here. */
        tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(number + 1));
        require(!tsr_finalize(rt), "it cannot finalize");
    }
    sigaction(SIGTERM, NULL, &after);
    require(after.sa_handler == before.sa_handler, "the signal's action was not put back");
    require(handled == is("handler"), "the program's handler did not run");
    puts("stopped");
    return is("self") ? 3 : 0;
}
