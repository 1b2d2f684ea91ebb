/* tsr-launch offers MPI no world: each rank would be rank 0 of 1 there, and nothing would say so.
 * These find such programs, which are refused if the job has several ranks. */
#pragma once

#include "base/base.h"

/* Refuses a program whose file names MPI_Init among its symbols. With no slash, it is in PATH. */
tsr_status mpi_check_program(const char *program, struct error *error);

/* Refuses this process if it is such a program, or has started MPI, as through a library. */
tsr_status mpi_check_process(struct error *error);
