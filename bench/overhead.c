/* What an empty task costs in Tessera, against an OpenMP task with the same dependences under GCC.
 *
 * Every sample has a process of its own, because libgomp reads its settings when it is loaded and
 * neither side's threads may disturb the other's. OpenMP's best settings are found first; then the
 * two sides alternate. */
#include "overhead.h"

#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TRIALS = 3, REPEATS = 11, LONGEST_SAMPLE_S = 10 };

static const char *const pattern_names[PATTERNS] = {"stencil", "random"};
static const char *const pattern_titles[PATTERNS] = {
    "An empty point of a 64-wide stencil, submitted and run",
    "An empty single task on three random pieces of 64",
};

/* ---- One sample, in the child ---- */

static uint8_t draw_piece(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint8_t)((*state >> 33) % WIDTH);
}

/* A window of 0 stands for Tessera. */
static int print_sample(const char *pattern_name, int window) {
    static struct pieces pieces[WARM_UP + TIMED];
    uint64_t state = 1;
    for (struct pieces *use = pieces; use < pieces + WARM_UP + TIMED; use++)
        while (use->in[0] == use->in[1] || use->in[0] == use->out || use->in[1] == use->out) {
            use->in[0] = draw_piece(&state);
            use->in[1] = draw_piece(&state);
            use->out = draw_piece(&state);
        }

    enum pattern pattern = strcmp(pattern_name, pattern_names[STENCIL]) ? RANDOM : STENCIL;
    double seconds = window ? time_openmp(pattern, pieces, window) : time_tessera(pattern, pieces);
    printf("%f\n", seconds / TIMED * 1e9);
    return seconds < 0;
}

/* ---- Taking samples ---- */

struct side {
    int threads;             /* of OpenMP; 0 for Tessera */
    int window;              /* likewise */
    const char *wait_policy; /* NULL for libgomp's own, which spins and then sleeps */
    bool bound;
};

static _Noreturn void become_sample(const struct side *side, enum pattern pattern, double limit_s) {
    char window[16];
    snprintf(window, sizeof window, "%d", side->window);
    char threads[16];
    snprintf(threads, sizeof threads, "%d", side->threads);
    unsetenv("OMP_WAIT_POLICY");
    setenv("OMP_PROC_BIND", side->bound ? "true" : "false", 1);
    if (side->threads) setenv("OMP_NUM_THREADS", threads, 1);
    if (side->wait_policy) setenv("OMP_WAIT_POLICY", side->wait_policy, 1);

    long limit_us = (long)(limit_s * 1e6);
    struct itimerval timer = {.it_value = {limit_us / 1000000, limit_us % 1000000}};
    setitimer(ITIMER_REAL, &timer, NULL);
    execl("/proc/self/exe", "overhead", "--sample", pattern_names[pattern], window, (char *)NULL);
    _exit(127);
}

static _Noreturn void give_up(const char *why) {
    fprintf(stderr, "overhead: %s\n", why);
    exit(1);
}

/* In nanoseconds a task; infinite if it ran out of time. */
static double take_sample(const struct side *side, enum pattern pattern, double limit_s) {
    int ends[2];
    pid_t child = pipe(ends) ? -1 : fork();
    if (child < 0) give_up("cannot start a process");
    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        become_sample(side, pattern, limit_s);
    }
    close(ends[1]);

    char text[64] = "";
    ssize_t length = read(ends[0], text, sizeof text - 1);
    close(ends[0]);
    int status = 0;
    if (waitpid(child, &status, 0) < 0) give_up("a sample was lost");
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM) return INFINITY;
    if (status || length <= 0) give_up("a sample failed");
    return strtod(text, NULL);
}

static int compare_samples(const void *left, const void *right) {
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

/* It sorts them. */
static double median(double *samples, size_t count) {
    qsort(samples, count, sizeof *samples, compare_samples);
    return samples[count / 2];
}

/* ---- OpenMP's best settings ---- */

struct best {
    struct side side;
    double cost;
};

/* A trial that falls far behind the best is stopped: some settings would take hours. */
static void try_side(struct best *best, struct side side, enum pattern pattern) {
    double samples[TRIALS];
    double limit_s = fmin(LONGEST_SAMPLE_S, 0.02 + 2e-9 * best->cost * (WARM_UP + TIMED));
    for (int t = 0; t < TRIALS; t++) {
        samples[t] = take_sample(&side, pattern, limit_s);
        if (samples[t] > 1.5 * best->cost || isinf(samples[t])) return;
    }
    double cost = median(samples, TRIALS);
    if (cost < best->cost) *best = (struct best){side, cost};
}

/* Tries `least` threads, twice as many and so on, and `most`. */
static struct side tune_openmp(enum pattern pattern, int least, int most) {
    static const int windows[] = {WIDTH, WIDTH / 4, 4 * WIDTH, 16 * WIDTH, TIMED};
    struct best best = {.cost = INFINITY};
    for (int doubled = least; doubled < 2 * most; doubled *= 2) {
        int threads = doubled < most ? doubled : most;
        for (size_t w = 0; w < sizeof windows / sizeof *windows; w++) {
            try_side(&best, (struct side){threads, windows[w], NULL, false}, pattern);
            if (threads == 1) continue;
            try_side(&best, (struct side){threads, windows[w], "active", false}, pattern);
            try_side(&best, (struct side){threads, windows[w], "active", true}, pattern);
            try_side(&best, (struct side){threads, windows[w], "passive", false}, pattern);
        }
    }
    if (!best.side.threads) give_up("OpenMP was too slow at every setting");
    return best.side;
}

/* ---- The comparison ---- */

static void print_side(const struct side *side, double *samples, double tessera) {
    char name[96] = "Tessera, default settings";
    if (side->threads)
        snprintf(name, sizeof name, "OpenMP, %d thread%s, %s wait%s, taskwait every %d",
                 side->threads, side->threads > 1 ? "s" : "",
                 side->wait_policy ? side->wait_policy : "default", side->bound ? ", bound" : "",
                 side->window);
    double cost = median(samples, REPEATS);
    printf("  %-60s %7.1f ns (%.1f to %.1f)", name, cost, samples[0], samples[REPEATS - 1]);
    if (side->threads) printf("   Tessera / OpenMP = %.2f", tessera / cost);
    putchar('\n');
}

/* One thread is often OpenMP's best, though nothing then runs in parallel, so both are shown. */
static void compare(enum pattern pattern, int cores) {
    printf("\n%s\n", pattern_titles[pattern]);
    struct side sides[3] = {{0}, tune_openmp(pattern, 1, cores)};
    int count = 2;
    if (sides[1].threads == 1 && cores > 1) sides[count++] = tune_openmp(pattern, 2, cores);

    double samples[3][REPEATS];
    for (int r = 0; r < REPEATS; r++)
        for (int s = 0; s < count; s++)
            samples[s][r] = take_sample(&sides[s], pattern, LONGEST_SAMPLE_S);
    for (int s = 0; s < count; s++)
        print_side(&sides[s], samples[s], median(samples[0], REPEATS));
}

int main(int argc, char **argv) {
    if (argc == 4 && !strcmp(argv[1], "--sample"))
        return print_sample(argv[2], (int)strtol(argv[3], NULL, 10));
    if (argc > 1) {
        fputs("usage: overhead\nCompares the cost of empty tasks with GCC's OpenMP.\n", stderr);
        return strcmp(argv[1], "--help") ? 2 : 0;
    }
    if (getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY"))
        give_up(
            "unset OMP_PROC_BIND, OMP_PLACES and GOMP_CPU_AFFINITY: they would bind both sides");

    cpu_set_t cpus;
    int cores = sched_getaffinity(0, sizeof cpus, &cpus) ? 1 : CPU_COUNT(&cpus);
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("Wall time a task on %d CPUs: the median and range of %d alternating runs of %d tasks.\n"
           "OpenMP is that of GCC %s, at the best of the settings tried.\n",
           cores, REPEATS, TIMED, __VERSION__);
    for (enum pattern pattern = STENCIL; pattern < PATTERNS; pattern++)
        compare(pattern, cores);
    return 0;
}
