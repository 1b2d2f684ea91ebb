/* Task Bench in OpenMP tasks, for GCC and for LLVM. One thread of a lasting team makes the tasks,
 * as it must for their dependences to count. A taskwait now and then bounds those that are waiting.
 */
#include "taskbench.h"

#include "support.h"

#include <omp.h>
#include <stdlib.h>

static struct output *rows;

struct job system_start(void) {
    return (struct job){0, omp_get_max_threads()};
}

void system_prepare(const struct graph *graph) {
    rows = allocate(ROWS * graph->width, sizeof *rows);
}

static void submit(const struct graph *graph, int64_t step, int point) {
    __attribute__((unused)) const struct inputs *inputs = graph_inputs(graph, step, point);
    __attribute__((unused)) struct output *from = rows + (step + ROWS - 1) % ROWS * graph->width;
    __attribute__((unused)) struct output *to = rows + step % ROWS * graph->width;
    // clang-format off
#pragma omp task depend(iterator(i = 0 : graph->drop ? 0 : inputs->count), in : from[inputs->points[i]]) \
    depend(out : to[point])
    // clang-format on
    task_run_in_rows(graph, step, point, rows);
}

double system_run(const struct graph *graph, int64_t first, int64_t end) {
    double seconds = 0;
#pragma omp parallel shared(seconds)
#pragma omp single
    {
        double start = seconds_now();
        for (int64_t step = first; step < end; step++) {
            for (int point = 0; point < graph->width; point++)
                submit(graph, step, point);
            if ((step + 1 - first) % graph->window && step + 1 < end) continue;
#pragma omp taskwait
        }
        seconds = seconds_now() - start;
    }
    return seconds;
}

void system_finish(const struct graph *graph, int64_t last) {
    for (int p = 0; p < graph->width; p++)
        output_check(&rows[last % ROWS * graph->width + p], last, p);
    free(rows);
}
