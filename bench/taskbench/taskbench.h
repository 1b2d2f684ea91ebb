/* Task Bench: a graph of `width` points by any number of steps, run by one of several systems.
 *
 * Each system is a program of its own, which links the same objects for all that is not its work.
 * Step s writes row s % ROWS of the outputs, and reads the row of the step before. */
#pragma once

#include <stdalign.h>
#include <stdbool.h>
#include <stdint.h>

enum { ROWS = 2, CACHE_LINE = 64, MAX_WIDTH = 4096 };

enum pattern { TRIVIAL, STENCIL, PERIODIC, SWEEP, TREE, FFT, ALL, RANDOM, PATTERNS };
extern const char *const pattern_names[PATTERNS];

struct output {
    alignas(CACHE_LINE) int64_t step;
    int64_t point;
    double value;
};

/* The points whose outputs a task needs, each named once. */
struct inputs {
    int count;
    int *points;
};

struct graph {
    enum pattern pattern;
    int width;
    int period;            /* steps after which the inputs repeat */
    struct inputs *inputs; /* period x width */
    int64_t iterations;    /* of the kernel; it changes only while nothing runs */
    int window;            /* steps between OpenMP's taskwaits */
    /* To show that the check can fail: the system is not told of the inputs, and point 0 is slow.
     */
    bool drop;
};

/* ---- graph.c ---- */

/* Fills in the inputs, given the pattern and the width. */
void graph_connect(struct graph *graph);
void graph_free(struct graph *graph);

static inline const struct inputs *graph_inputs(const struct graph *graph, int64_t step,
                                                int point) {
    int64_t phase = graph->period == 1 ? 0 : step % graph->period;
    return &graph->inputs[phase * graph->width + point];
}

/* Zeros, on cache lines of their own, for free(). */
void *allocate(int64_t count, uint64_t size);
_Noreturn void give_up(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* ---- task.c ---- */

double kernel_run(int64_t iterations);

/* Ends the process unless this is the output of that step and point. */
void output_check(const struct output *output, int64_t step, int point);

/* A task's whole body. The inputs are in the order of graph_inputs; step 0 ignores them. */
void task_run(const struct graph *graph, int64_t step, int point,
              const struct output *const *inputs, int count, struct output *output);

/* The same for a system that keeps the rows in one array, of ROWS x width. */
void task_run_in_rows(const struct graph *graph, int64_t step, int point, struct output *rows);

/* ---- What each system defines ---- */

struct job {
    int rank;
    int cores; /* of all ranks */
};

struct job system_start(void);
void system_prepare(const struct graph *graph);

/* Runs these steps to their end. Returns the seconds taken, which are the same on every rank. */
double system_run(const struct graph *graph, int64_t first, int64_t end);

/* Checks the outputs of the last step, and ends the system. */
void system_finish(const struct graph *graph, int64_t last);
