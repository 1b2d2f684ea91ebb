/* Empty tasks in OpenMP, for GCC and for LLVM. One thread of a lasting team makes the tasks, as it
 * must for their dependences to count, and they carry no data.
 *
 * libgomp puts no bound on tasks that wait for others, and a new task costs in proportion to those
 * that name its addresses. So an expert bounds them with a taskwait now and then. */
#include "empty_tasks.h"

/* Only the elements' addresses are used. An extra element at each end saves the stencil a test
 * for the edge. */
static int64_t arrays[2][WIDTH + 2];

/* An empty body that keeps the compiler from dropping the task. */
static inline void nothing(void) {
    __asm__ volatile("");
}

static inline void wait_if_window_full(int made, int window) {
    if (made & (window - 1)) return;
#pragma omp taskwait
}

static void run_stencil(int count, int window) {
    for (int step = 0; step < count / WIDTH; step++) {
        __attribute__((unused)) const int64_t *from = arrays[step % 2];
        __attribute__((unused)) int64_t *to = arrays[(step + 1) % 2];
        for (int p = 1; p <= WIDTH; p++) {
#pragma omp task depend(in : from[p - 1], from[p], from[p + 1]) depend(out : to[p])
            nothing();
            wait_if_window_full(step * WIDTH + p, window);
        }
    }
}

static void run_random(const struct pieces *pieces, int count, int window) {
    __attribute__((unused)) int64_t *array = arrays[0];
    for (const struct pieces *use = pieces; use < pieces + count; use++) {
#pragma omp task depend(in : array[use->in[0]], array[use->in[1]]) depend(inout : array[use->out])
        nothing();
        wait_if_window_full((int)(use - pieces) + 1, window);
    }
}

bool system_start(void) {
    return true;
}

double system_run(const struct batch *batch) {
    double seconds = 0;
#pragma omp parallel shared(seconds)
#pragma omp single
    {
        double start = seconds_now();
        if (batch->pattern == STENCIL)
            run_stencil(batch->count, batch->window);
        else
            run_random(batch->pieces, batch->count, batch->window);
#pragma omp taskwait
        seconds = seconds_now() - start;
    }
    return seconds;
}

bool system_finish(void) {
    return true;
}
