/* The tiles of examples/cholesky as StarPU tasks, with the priorities and the performance models
 * that its schedulers use. STARPU_SCHED chooses one. */
#include "cholesky_peer.h"

#include <starpu.h>
#include <stdio.h>
#include <stdlib.h>

static struct tile tile_in(void *buffer) {
    return (struct tile){(double *)STARPU_MATRIX_GET_PTR(buffer), (int)STARPU_MATRIX_GET_NX(buffer),
                         (int)STARPU_MATRIX_GET_NY(buffer), (int)STARPU_MATRIX_GET_LD(buffer)};
}

static void run_potrf(void **buffers, void *args) {
    (void)args;
    struct tile a = tile_in(buffers[0]);
    tile_potrf(&a);
}

static void run_trsm(void **buffers, void *args) {
    (void)args;
    struct tile b = tile_in(buffers[0]), l = tile_in(buffers[1]);
    tile_trsm(&b, &l);
}

static void run_syrk(void **buffers, void *args) {
    (void)args;
    struct tile c = tile_in(buffers[0]), a = tile_in(buffers[1]);
    tile_syrk(&c, &a);
}

static void run_gemm(void **buffers, void *args) {
    (void)args;
    struct tile c = tile_in(buffers[0]), a = tile_in(buffers[1]), b = tile_in(buffers[2]);
    tile_gemm(&c, &a, &b);
}

#define CODELET(kernel, count)                                                                     \
    {                                                                                              \
        .cpu_funcs = {run_##kernel}, .nbuffers = (count),                                          \
        .modes = {STARPU_RW, STARPU_R, STARPU_R},                                                  \
        .model = &(struct starpu_perfmodel){.type = STARPU_HISTORY_BASED, .symbol = #kernel},      \
    }

static struct starpu_codelet potrf = CODELET(potrf, 1), trsm = CODELET(trsm, 2),
                             syrk = CODELET(syrk, 2), gemm = CODELET(gemm, 3);

static void require(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "cholesky_starpu: cannot %s\n", what);
    exit(1);
}

/* The priority is the length of the path from the task to the end. */
static void submit(struct starpu_codelet *codelet, int priority, starpu_data_handle_t changed,
                   starpu_data_handle_t first, starpu_data_handle_t second) {
    struct starpu_task *task = starpu_task_create();
    int highest = starpu_sched_get_max_priority();
    task->cl = codelet;
    task->priority = priority < highest ? priority : highest;
    task->handles[0] = changed;
    task->handles[1] = first;
    task->handles[2] = second;
    require(starpu_task_submit(task) == 0, "submit a task");
}

static void submit_step(starpu_data_handle_t *handles, int side, int k) {
    starpu_data_handle_t *panel = handles + k * side;
    int path = 3 * side - k;
    submit(&potrf, path - 2 * k, panel[k], NULL, NULL);
    for (int i = k + 1; i < side; i++)
        submit(&trsm, path - k - i, panel[i], panel[k], NULL);
    for (int j = k + 1; j < side; j++) {
        starpu_data_handle_t *column = handles + j * side;
        submit(&syrk, path - 2 * j, column[j], panel[j], NULL);
        for (int i = j + 1; i < side; i++)
            submit(&gemm, path - j - i, column[i], panel[i], panel[j]);
    }
}

double peer_factorise(const struct tiles *a) {
    static bool started;
    require(started || (starpu_init(NULL) == 0 && atexit(starpu_shutdown) == 0), "start StarPU");
    started = true;

    int side = a->side;
    starpu_data_handle_t *handles = calloc((size_t)side * (size_t)side, sizeof *handles);
    require(handles, "allocate the handles");
    for (int j = 0; j < side; j++)
        for (int i = j; i < side; i++) {
            const struct tile *t = tile_at(a, i, j);
            starpu_matrix_data_register(&handles[j * side + i], STARPU_MAIN_RAM, (uintptr_t)t->data,
                                        (uint32_t)t->pitch, (uint32_t)t->rows, (uint32_t)t->columns,
                                        sizeof(double));
        }

    double begun = seconds_now();
    for (int k = 0; k < side; k++)
        submit_step(handles, side, k);
    starpu_task_wait_for_all();
    double seconds = seconds_now() - begun;

    for (int h = 0; h < side * side; h++)
        if (handles[h]) starpu_data_unregister(handles[h]);
    free((void *)handles);
    return seconds;
}
