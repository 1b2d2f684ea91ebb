/* A task's body: the check of its inputs, and the kernel. */
#include "taskbench.h"

#include <inttypes.h>
#include <unistd.h>

typedef double pair __attribute__((vector_size(2 * sizeof(double))));

/* Runs eight chains of multiply-adds. Their latency sets the rate, so the rate holds even when
 * another virtual machine shares the core. Each call continues the chains of the thread's last
 * call. Otherwise short calls would overlap in the processor, and exceed the peak. */
__attribute__((noinline, aligned(CACHE_LINE))) double kernel_run(int64_t iterations) {
    static _Thread_local pair chains[4] = {{1, 2}, {3, 4}, {5, 6}, {7, 8}};
    for (int64_t i = 0; i < iterations; i++)
#pragma GCC unroll 4
        for (int c = 0; c < 4; c++)
            chains[c] = chains[c] * 0.75 + 0.5;
    return chains[0][0];
}

void output_check(const struct output *output, int64_t step, int point) {
    if (output->step == step && output->point == point) return;
    give_up("wrong input: it is from step %" PRId64 ", point %" PRId64 ", not step %" PRId64
            ", point %d",
            output->step, output->point, step, point);
}

void task_run(const struct graph *graph, int64_t step, int point,
              const struct output *const *inputs, int count, struct output *output) {
    const struct inputs *needed = graph_inputs(graph, step, point);
    if (count != needed->count)
        give_up("wrong input: point %d has %d of them, not %d", point, count, needed->count);
    for (int i = 0; step && i < count; i++)
        output_check(inputs[i], step - 1, needed->points[i]);
    if (graph->drop && point == 0) usleep(2000);

    output->value = kernel_run(graph->iterations);
    output->step = step;
    output->point = point;
}

void task_run_in_rows(const struct graph *graph, int64_t step, int point, struct output *rows) {
    const struct inputs *needed = graph_inputs(graph, step, point);
    const struct output *before = rows + (step + ROWS - 1) % ROWS * graph->width;
    const struct output *inputs[MAX_WIDTH];
    for (int i = 0; i < needed->count; i++)
        inputs[i] = &before[needed->points[i]];
    task_run(graph, step, point, inputs, needed->count, &rows[step % ROWS * graph->width + point]);
}
