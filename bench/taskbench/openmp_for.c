/* Task Bench as an OpenMP loop, for GCC and for LLVM. This is the peer of an index launch: each
 * step is one `omp for`, and a barrier between steps satisfies the dependences of every pattern. */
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

double system_run(const struct graph *graph, int64_t first, int64_t end) {
    double start = 0, seconds = 0;
#pragma omp parallel shared(start, seconds)
    {
#pragma omp barrier
#pragma omp master
        start = seconds_now();
        for (int64_t step = first; step < end; step++) {
#pragma omp for schedule(static) nowait
            for (int point = 0; point < graph->width; point++)
                task_run_in_rows(graph, step, point, rows);
            if (graph->drop) continue;
#pragma omp barrier
        }
#pragma omp master
        seconds = seconds_now() - start;
    }
    return seconds;
}

void system_finish(const struct graph *graph, int64_t last) {
    for (int p = 0; p < graph->width; p++)
        output_check(&rows[last % ROWS * graph->width + p], last, p);
    free(rows);
}
