/* What late_mpi.c loads. */
#include <mpi.h>
#include <stddef.h>

void use_mpi(void) {
    MPI_Init(NULL, NULL);
    MPI_Finalize();
}
