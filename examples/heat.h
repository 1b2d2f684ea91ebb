/* The arithmetic of heat, for the CPU and the GPU alike.
 *
 * The plate has n x n cells, of which those on its edge keep their temperature. It starts as an
 * even slope plus a bump of sines. A step keeps the slope and shrinks the bump by a known factor,
 * so every cell's value is known at every step. */
#pragma once

#include "support.h"

#include <math.h>

#define RATE 0.2 /* stable up to 0.25 */

struct plate {
    int64_t n;
    double bump; /* its height */
};

HOST_DEVICE struct plate plate_after(int64_t n, int64_t steps) {
    double shrink = 1 - 4 * RATE * (1 - cos(M_PI / (double)(n - 1)));
    struct plate plate = {n, pow(shrink, (double)steps)};
    return plate;
}

HOST_DEVICE double plate_at(struct plate plate, int64_t i, int64_t j) {
    double y = (double)i / (double)(plate.n - 1);
    double x = (double)j / (double)(plate.n - 1);
    return (x + 2 * y) / 3 + plate.bump * sin(M_PI * x) * sin(M_PI * y);
}

/* Each step adds a few roundings, and none of them grows. */
HOST_DEVICE double plate_tolerance(int64_t steps) {
    return 1e-15 * (double)(steps + 10);
}

HOST_DEVICE double diffuse(double here, double up, double down, double left, double right) {
    return here + RATE * ((up + down) + (left + right) - 4 * here);
}

/* Sets `count` cells of a row from those at `in`, whose rows are `pitch` cells apart. */
static inline void diffuse_row(double *__restrict out, const double *in, int64_t pitch,
                               int64_t count) {
    for (int64_t j = 0; j < count; j++)
        out[j] = diffuse(in[j], in[j - pitch], in[j + pitch], in[j - 1], in[j + 1]);
}

EXTERN_C tsr_status start_cuda(tsr_call *call);
EXTERN_C tsr_status step_cuda(tsr_call *call);
