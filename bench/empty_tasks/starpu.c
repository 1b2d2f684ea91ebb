/* Empty tasks in StarPU, with a handle for each piece. Tasks are filled in directly, which is
 * faster than starpu_task_insert. The scheduler and the limits come from StarPU's own variables. */
#include "empty_tasks.h"

#include <starpu.h>

static int64_t arrays[2][WIDTH];
static starpu_data_handle_t handles[2][WIDTH];
static bool refused;

static void nothing(void **buffers, void *args) {
    (void)buffers, (void)args;
}

#define CODELET(count, ...)                                                                        \
    {                                                                                              \
        .where = STARPU_CPU, .cpu_funcs = {nothing}, .nbuffers = (count), .modes = { __VA_ARGS__ } \
    }

static struct starpu_codelet inner = CODELET(4, STARPU_W, STARPU_R, STARPU_R, STARPU_R),
                             edge = CODELET(3, STARPU_W, STARPU_R, STARPU_R),
                             update = CODELET(3, STARPU_RW, STARPU_R, STARPU_R);

static void submit_point(int step, int p) {
    struct starpu_task *task = starpu_task_create();
    task->cl = p == 0 || p == WIDTH - 1 ? &edge : &inner;
    task->handles[0] = handles[(step + 1) % 2][p];
    for (int b = 1; b < task->cl->nbuffers; b++)
        task->handles[b] = handles[step % 2][(p ? p - 1 : 0) + b - 1];
    refused |= starpu_task_submit(task) != 0;
}

static void submit_update(const struct pieces *use) {
    struct starpu_task *task = starpu_task_create();
    task->cl = &update;
    task->handles[0] = handles[0][use->out];
    task->handles[1] = handles[0][use->in[0]];
    task->handles[2] = handles[0][use->in[1]];
    refused |= starpu_task_submit(task) != 0;
}

bool system_start(void) {
    if (starpu_init(NULL)) return false;
    for (int k = 0; k < 2; k++)
        for (int p = 0; p < WIDTH; p++) {
            starpu_variable_data_register(&handles[k][p], STARPU_MAIN_RAM, (uintptr_t)&arrays[k][p],
                                          sizeof(int64_t));
            starpu_data_set_ooc_flag(handles[k][p], 0);
        }
    return true;
}

double system_run(const struct batch *batch) {
    double start = seconds_now();
    for (int t = 0; t < batch->count; t++)
        if (batch->pattern == STENCIL)
            submit_point(t / WIDTH, t % WIDTH);
        else
            submit_update(&batch->pieces[t]);
    starpu_task_wait_for_all();
    return seconds_now() - start;
}

bool system_finish(void) {
    for (int h = 0; h < 2 * WIDTH; h++)
        starpu_data_unregister(handles[h / WIDTH][h % WIDTH]);
    starpu_shutdown();
    return !refused;
}
