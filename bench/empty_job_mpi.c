/* A job that only starts and ends, in MPI. */
#include <mpi.h>

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    return MPI_Finalize() != MPI_SUCCESS;
}
