/* The empty stencil as an OpenMP loop, for GCC and for LLVM. This is the peer of an index launch:
 * each step is one `omp for`, whose barrier stands in for the dependences between points. */
#include "empty_tasks.h"

#include <stdio.h>
#include <stdlib.h>

bool system_start(void) {
    return true;
}

double system_run(const struct batch *batch) {
    if (batch->pattern != STENCIL) {
        fputs("An OpenMP loop can run only the pattern \"stencil\".\n", stderr);
        exit(2);
    }
    double start = 0, seconds = 0;
#pragma omp parallel shared(start, seconds)
    {
#pragma omp barrier
#pragma omp master
        start = seconds_now();
        for (int step = 0; step < batch->count / WIDTH; step++) {
#pragma omp for schedule(static)
            for (int p = 0; p < WIDTH; p++)
                __asm__ volatile(""); /* a body that the compiler cannot drop */
        }
#pragma omp master
        seconds = seconds_now() - start;
    }
    return seconds;
}

bool system_finish(void) {
    return true;
}
