/* The patterns as OpenMP tasks. Each task states its dependence, as Tessera's children must. */
#include "nested.h"

static int64_t *cells, count;

static void halve(int64_t lo, int64_t hi) {
    if (hi - lo == 1) {
        cells[lo]++;
        return;
    }
    int64_t middle = (lo + hi) / 2;
#pragma omp task depend(inout : cells[lo])
    halve(lo, middle);
#pragma omp task depend(inout : cells[middle])
    halve(middle, hi);
#pragma omp taskwait
}

static void launch_each(int64_t width) {
    for (int64_t i = 0; i < count; i++) {
        int64_t *cell = &cells[i % width];
#pragma omp task depend(inout : cell[0])
        ++*cell;
    }
}

static void launch_grid(void) {
    // NOLINTBEGIN(clang-diagnostic-sign-*): the conversions are in the code that clang generates
#pragma omp taskloop
    for (int64_t i = 0; i < count; i++)
        cells[i]++;
    // NOLINTEND(clang-diagnostic-sign-*)
}

void system_start(int64_t *given, int64_t given_count) {
    cells = given;
    count = given_count;
}

void system_run(enum pattern pattern) {
#pragma omp parallel
#pragma omp single
    if (pattern == TREE)
        halve(0, count);
    else if (pattern == GRID)
        launch_grid();
    else
        launch_each(pattern == LOOP ? count : CHAIN_COUNT);
}

void system_stop(void) {
}
