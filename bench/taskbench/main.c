/* Runs one pattern with ever shorter kernels, and finds METG(50%) on the curve of efficiency. */
#include "taskbench.h"

#include "options.h"
#include "support.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static const char usage[] =
    "usage: taskbench_SYSTEM PATTERN [OPTION...]\n"
    "       taskbench_SYSTEM peak\n"
    "PATTERN is trivial, stencil, periodic, sweep, tree, fft, all or random.\n"
    "  --width N         points in a step; by default one for each core\n"
    "  --iterations N    run only this length of kernel\n"
    "  --milliseconds N  of each of a length's three samples; 8 by default\n"
    "  --steps N         of each sample, in place of that\n"
    "  --peak N          a core's iterations a second, as `peak` prints; by default measured\n"
    "  --window N        steps between OpenMP's taskwaits; 4 by default\n"
    "  --drop 1          hide the dependences from the system, so that the check fails\n";

enum { LONGEST_KERNEL = 1 << 16 };
static const double LEAST_EFFICIENCY = 0.1; /* below which the sweep stops */

struct sweep {
    struct graph graph;
    struct job job;
    int64_t next_step;
    int64_t milliseconds, steps, peak;
};

/* In seconds: a kernel at the peak rate, and wall time x cores / tasks. */
struct length {
    double kernel, task;
};

/* The best rate of one core, so that the peak of all is never too low. */
static int64_t measure_peak(int samples) {
    double least = INFINITY;
    for (int s = 0; s < samples; s++) {
        double start = seconds_now();
        kernel_run(LONGEST_KERNEL);
        least = fmin(least, seconds_now() - start);
    }
    return (int64_t)(LONGEST_KERNEL / least);
}

static double run_steps(struct sweep *sweep, int64_t steps) {
    sweep->next_step += steps;
    return system_run(&sweep->graph, sweep->next_step - steps, sweep->next_step);
}

/* This also warms the system up. A long run is repeated to confirm it, so that one stall does
 * not shorten the samples. */
static int64_t steps_in_a_sample(struct sweep *sweep) {
    double wanted = (double)sweep->milliseconds * 1e-3;
    for (int64_t steps = 4;; steps *= 2) {
        double seconds = run_steps(sweep, steps);
        if (seconds > wanted / 4) seconds = fmin(seconds, run_steps(sweep, steps));
        if (seconds > wanted / 4) return (int64_t)fmax(4, (double)steps * wanted / seconds);
    }
}

static struct length measure(struct sweep *sweep, int64_t iterations) {
    sweep->graph.iterations = iterations;
    int64_t steps = sweep->steps ? sweep->steps : steps_in_a_sample(sweep);
    double a = run_steps(sweep, steps);
    double b = run_steps(sweep, steps);
    double c = run_steps(sweep, steps);
    double median = fmax(fmin(a, b), fmin(fmax(a, b), c));

    struct length length = {(double)iterations / (double)sweep->peak,
                            median * sweep->job.cores / (double)(steps * sweep->graph.width)};
    if (sweep->job.rank == 0)
        printf("%7" PRId64 " iterations: %9.4f us a task, efficiency %.4f\n", iterations,
               length.task * 1e6, length.kernel / length.task);
    return length;
}

/* Interpolates between two lengths to find the task time with an efficiency of a half. The
 * result is exact if each task has a fixed overhead. */
static double interpolate(struct length efficient, struct length shorter) {
    double above = 2 * efficient.kernel - efficient.task;
    double below = shorter.task - 2 * shorter.kernel;
    return (efficient.task * below + shorter.task * above) / (above + below);
}

static bool is_efficient(struct length length) {
    return 2 * length.kernel >= length.task;
}

/* Returns infinity if no length reaches half of the peak. Ranks may have measured different
 * peaks, but must stop together. So the test for stopping uses the best rate of this sweep, not
 * the peak. */
static double find_metg(struct sweep *sweep) {
    struct length longer = measure(sweep, LONGEST_KERNEL);
    double iteration = longer.task / LONGEST_KERNEL;
    double metg = INFINITY;
    for (int64_t iterations = LONGEST_KERNEL / 2; iterations; iterations /= 2) {
        struct length length = measure(sweep, iterations);
        if (is_efficient(length))
            metg = length.task;
        else if (is_efficient(longer))
            metg = interpolate(longer, length);
        longer = length;

        iteration = fmin(iteration, length.task / (double)iterations);
        double efficiency = (double)iterations * iteration / length.task;
        if (efficiency < LEAST_EFFICIENCY && iterations < 1024) break;
    }
    return metg;
}

static enum pattern pattern_named(const char *name) {
    enum pattern pattern = TRIVIAL;
    while (pattern < PATTERNS && strcmp(name, pattern_names[pattern]))
        pattern++;
    return pattern;
}

int main(int argc, char **argv) {
    const char *word = argc > 1 ? argv[1] : "";
    if (!strcmp(word, "peak")) return printf("%" PRId64 "\n", measure_peak(2000)) < 0;
    struct sweep sweep = {.graph.pattern = pattern_named(word), .milliseconds = 8};
    if (sweep.graph.pattern == PATTERNS) {
        bool asked = !strcmp(word, "--help");
        fputs(usage, asked ? stdout : stderr);
        return asked ? 0 : 2;
    }

    int64_t width = 0, iterations = -1, window = 4, drop = 0;
    const struct number_option options[] = {
        {"--width", &width, 1, MAX_WIDTH},
        {"--iterations", &iterations, 0, INT32_MAX},
        {"--milliseconds", &sweep.milliseconds, 1, 60000},
        {"--steps", &sweep.steps, 1, INT32_MAX},
        {"--peak", &sweep.peak, 1, INT64_MAX},
        {"--window", &window, 1, INT32_MAX},
        {"--drop", &drop, 0, 1},
        {0},
    };
    argv[1] = argv[0];
    int status = options_parse(argc - 1, argv + 1, options, usage, true);
    if (status >= 0) return status;

    if (!sweep.peak) sweep.peak = measure_peak(100);
    sweep.job = system_start();
    sweep.graph.width = width ? (int)width : sweep.job.cores;
    sweep.graph.window = (int)window;
    sweep.graph.drop = drop;
    graph_connect(&sweep.graph);
    system_prepare(&sweep.graph);

    double seconds = iterations < 0 ? find_metg(&sweep) : measure(&sweep, iterations).task;
    system_finish(&sweep.graph, sweep.next_step - 1);
    if (sweep.job.rank == 0)
        printf("%s, %d wide on %d cores: every input was right; %s in %.10f seconds\n", word,
               sweep.graph.width, sweep.job.cores,
               iterations < 0 ? "METG(50%) is a task" : "a task", seconds);
    graph_free(&sweep.graph);
    return 0;
}
