/* Task Bench in StarPU, with a handle for each output. Tasks are filled in directly, which is
 * faster than starpu_task_insert, and their argument is a number, which needs no allocation. The
 * scheduler and the limits on submitted tasks come from StarPU's own variables. */
#include "taskbench.h"

#include "support.h"

#include <starpu.h>
#include <stdlib.h>

static const struct graph *the_graph;
static struct output *rows;
static starpu_data_handle_t *handles;

static void run_point(void **buffers, void *number) {
    int64_t step = (intptr_t)number / MAX_WIDTH;
    int point = (int)((intptr_t)number % MAX_WIDTH);
    int count = the_graph->drop ? 0 : graph_inputs(the_graph, step, point)->count;
    const struct output *inputs[MAX_WIDTH];
    for (int i = 0; i < count; i++)
        inputs[i] = (const struct output *)STARPU_VARIABLE_GET_PTR(buffers[1 + i]);
    task_run(the_graph, step, point, inputs, count,
             (struct output *)STARPU_VARIABLE_GET_PTR(buffers[0]));
}

static struct starpu_codelet codelet = {
    .where = STARPU_CPU, .cpu_funcs = {run_point}, .nbuffers = STARPU_VARIABLE_NBUFFERS};

struct job system_start(void) {
    if (starpu_init(NULL)) give_up("cannot start StarPU");
    return (struct job){0, (int)starpu_cpu_worker_get_count()};
}

void system_prepare(const struct graph *graph) {
    the_graph = graph;
    rows = allocate(ROWS * graph->width, sizeof *rows);
    handles = allocate(ROWS * graph->width, sizeof *handles);
    for (int h = 0; h < ROWS * graph->width; h++) {
        starpu_variable_data_register(&handles[h], STARPU_MAIN_RAM, (uintptr_t)&rows[h],
                                      sizeof *rows);
        starpu_data_set_ooc_flag(handles[h], 0);
    }
}

static void submit(const struct graph *graph, int64_t step, int point) {
    const struct inputs *inputs = graph_inputs(graph, step, point);
    starpu_data_handle_t *from = handles + (step + ROWS - 1) % ROWS * graph->width;
    struct starpu_task *task = starpu_task_create();
    task->cl = &codelet;
    task->cl_arg = (void *)(intptr_t)(step * MAX_WIDTH + point);
    task->nbuffers = 1 + (graph->drop ? 0 : inputs->count);

    starpu_data_handle_t *used = task->handles;
    enum starpu_data_access_mode *modes = task->modes;
    if (task->nbuffers > STARPU_NMAXBUFS) { /* StarPU frees these */
        used = task->dyn_handles = malloc((size_t)task->nbuffers * sizeof *used);
        modes = task->dyn_modes = malloc((size_t)task->nbuffers * sizeof *modes);
        if (!used || !modes) give_up("there is not enough memory");
    }
    used[0] = handles[step % ROWS * graph->width + point];
    modes[0] = STARPU_W;
    for (int b = 1; b < task->nbuffers; b++) {
        used[b] = from[inputs->points[b - 1]];
        modes[b] = STARPU_R;
    }
    if (starpu_task_submit(task)) give_up("cannot submit a task");
}

double system_run(const struct graph *graph, int64_t first, int64_t end) {
    double start = seconds_now();
    for (int64_t step = first; step < end; step++)
        for (int point = 0; point < graph->width; point++)
            submit(graph, step, point);
    starpu_task_wait_for_all();
    return seconds_now() - start;
}

void system_finish(const struct graph *graph, int64_t last) {
    for (int h = 0; h < ROWS * graph->width; h++)
        starpu_data_unregister(handles[h]);
    starpu_shutdown();
    for (int p = 0; p < graph->width; p++)
        output_check(&rows[last % ROWS * graph->width + p], last, p);
    free((void *)handles);
    free(rows);
}
