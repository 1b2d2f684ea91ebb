/* Detecting programs that use MPI. Under tsr-launch each rank would silently be rank 0 of 1 in
 * MPI_COMM_WORLD, so such a program is refused if the job has several ranks. */
#pragma once

#include "base/base.h"

/* Refuses a program that has MPI_Init among its symbols. A name with no slash is sought in PATH. */
tsr_status mpi_check_program(const char *program, struct error *error);

/* Refuses this process if it has that symbol, or has initialized MPI through a library. */
tsr_status mpi_check_process(struct error *error);
