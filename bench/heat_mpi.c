/* examples/heat by hand in MPI, with the same inner loop. Each rank has a strip of rows. A step
 * computes the strip's first and last row, starts their exchange, and hides it behind the rest. */
#include "heat.h"
#include "options.h"

#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20, LINE_CELLS = 8 };

/* Rows 1 to `rows` of each array hold the plate's rows from `first` on. The other two rows are
 * the halo. */
struct strip {
    int64_t n, first, rows, pitch;
    int above, below;
    double *u[2];
    MPI_Request exchange[2][4];
};

static double *row(const struct strip *strip, int k, int64_t i) {
    return strip->u[k] + i * strip->pitch;
}

static void start_array(struct strip *strip, int k) {
    size_t size = (size_t)((strip->rows + 2) * strip->pitch) * sizeof(double);
    size = (size + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE;
    strip->u[k] = aligned_alloc(HUGE_PAGE, size);
    if (!strip->u[k]) {
        fputs("heat_mpi: out of memory\n", stderr);
        exit(1);
    }
    madvise(strip->u[k], size, MADV_HUGEPAGE);

    struct plate plate = plate_after(strip->n, 0);
    for (int64_t i = 0; i < strip->rows + 2; i++)
        for (int64_t j = 0; j < strip->n; j++)
            row(strip, k, i)[j] = plate_at(plate, strip->first + i - 1, j);

    int n = (int)strip->n;
    MPI_Comm all = MPI_COMM_WORLD;
    MPI_Request *next = strip->exchange[k];
    MPI_Recv_init(row(strip, k, 0), n, MPI_DOUBLE, strip->above, k, all, next++);
    MPI_Recv_init(row(strip, k, strip->rows + 1), n, MPI_DOUBLE, strip->below, k, all, next++);
    MPI_Send_init(row(strip, k, 1), n, MPI_DOUBLE, strip->above, k, all, next++);
    MPI_Send_init(row(strip, k, strip->rows), n, MPI_DOUBLE, strip->below, k, all, next);
}

static void step_rows(const struct strip *strip, int to, int64_t first, int64_t last) {
    for (int64_t i = first; i <= last; i++)
        diffuse_row(row(strip, to, i) + 1, row(strip, !to, i) + 1, strip->pitch, strip->n - 2);
}

static void step(struct strip *strip, int to) {
    if (strip->above != MPI_PROC_NULL) step_rows(strip, to, 1, 1);
    if (strip->below != MPI_PROC_NULL) step_rows(strip, to, strip->rows, strip->rows);
    MPI_Startall(4, strip->exchange[to]);
    step_rows(strip, to, 2, strip->rows - 1);
    MPI_Waitall(4, strip->exchange[to], MPI_STATUSES_IGNORE);
}

static bool is_right(const struct strip *strip, int64_t steps) {
    struct plate exact = plate_after(strip->n, steps);
    int right = true;
    for (int64_t i = 1; i <= strip->rows; i++)
        for (int64_t j = 0; j < strip->n; j++) {
            double error = row(strip, steps & 1, i)[j] - plate_at(exact, strip->first + i - 1, j);
            right &= fabs(error) <= plate_tolerance(steps);
        }
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    return right;
}

static bool simulate(int rank, int ranks, int64_t n, int64_t steps) {
    struct strip strip = {
        .n = n,
        .first = n * rank / ranks,
        .rows = n * (rank + 1) / ranks - n * rank / ranks,
        .pitch = (n + LINE_CELLS - 1) / LINE_CELLS * LINE_CELLS,
        .above = rank > 0 ? rank - 1 : MPI_PROC_NULL,
        .below = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL,
    };
    start_array(&strip, 0);
    start_array(&strip, 1);

    MPI_Barrier(MPI_COMM_WORLD);
    double begun = seconds_now();
    for (int64_t t = 1; t <= steps; t++)
        step(&strip, t & 1);
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = seconds_now() - begun;

    bool right = is_right(&strip, steps);
    if (rank == 0)
        printf("%" PRId64 " steps in %.6f seconds\nthe result is %s\n", steps, seconds,
               right ? "right" : "WRONG");
    for (int k = 0; k < 2; k++) {
        for (int r = 0; r < 4; r++)
            MPI_Request_free(&strip.exchange[k][r]);
        free(strip.u[k]);
    }
    return right;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    int64_t size = 1024, steps = 100;
    const struct number_option options[] = {
        {"--size", &size, 2 * (int64_t)ranks + 1, 1 << 24}, {"--steps", &steps, 0, INT32_MAX}, {0}};
    int status =
        options_parse(argc, argv, options, "Usage: heat_mpi [--size N] [--steps N]\n", rank == 0);
    if (status < 0) status = !simulate(rank, ranks, size, steps);
    MPI_Finalize();
    return status;
}
