/* bench/collectives written in MPI, in memory that asks for huge pages. The collectives work in
 * place, except for reduce_scatter, where that would cost a copy. */
#include "collectives.h"

#include <mpi.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

static int rank, ranks;

static double run(const struct series *series, double *arrays, int64_t first, int64_t steps) {
    int count = (int)series->count, share = count / ranks;
    bool gathers = series->kind == ALL_GATHER, scatters = series->kind == REDUCE_SCATTER;
    double *other = series->in_place ? arrays : arrays + count;
    double start = seconds_now();
    for (int64_t step = first; step < first + steps; step++) {
        double *data = step % 2 && !scatters ? other : arrays;
        double *result = scatters ? arrays + count : step % 2 ? arrays : other;
        if (!step_check(result, scatters ? share : count, step, gathers ? 1 : ranks))
            MPI_Abort(MPI_COMM_WORLD, 1);
        step_write(gathers ? data + (int64_t)rank * share : data, gathers ? share : count, step);
        if (gathers)
            MPI_Allgather(MPI_IN_PLACE, 0, MPI_DOUBLE, data, share, MPI_DOUBLE, MPI_COMM_WORLD);
        else if (scatters)
            MPI_Reduce_scatter_block(data, result, share, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        else
            MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return seconds_now() - start;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    struct series series;
    if (!series_parse(&series, argc, argv, ranks)) return MPI_Finalize() ? 1 : 2;

    size_t size = (2 * (size_t)series.count * sizeof(double) / HUGE_PAGE + 1) * HUGE_PAGE;
    double *data = aligned_alloc(HUGE_PAGE, size);
    if (!data) return MPI_Abort(MPI_COMM_WORLD, 1);
    madvise(data, size, MADV_HUGEPAGE);
    memset(data, 0, size);

    run(&series, data, 0, series.warm_up);
    double seconds = run(&series, data, series.warm_up, series.steps);
    if (rank == 0) series_print(&series, seconds);
    free(data);
    return MPI_Finalize();
}
