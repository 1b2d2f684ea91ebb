/* bench/sums written in MPI, with a call of MPI_Allreduce for each sum. */
#include "sums.h"

#include <mpi.h>

static double run(double *sums, int ranks, int64_t first, int64_t end) {
    double start = seconds_now();
    for (int64_t step = first; step < end; step++)
        for (int s = 0; s < SUMS; s++) {
            if (!sum_is_right(sums[s], step, ranks)) MPI_Abort(MPI_COMM_WORLD, 1);
            sums[s] = sum_term(step);
            MPI_Allreduce(MPI_IN_PLACE, &sums[s], 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        }
    MPI_Barrier(MPI_COMM_WORLD);
    return seconds_now() - start;
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    double sums[SUMS] = {0};
    run(sums, ranks, 0, WARM_UP);
    double seconds = run(sums, ranks, WARM_UP, WARM_UP + STEPS);
    if (rank == 0) sums_print(seconds);
    return MPI_Finalize();
}
