/* Where the GPUs are that a host's ranks will take. */
#pragma once

#include <uv.h>

/* Calls `done` with the NUMA node of each rank's GPU, or with NULL unless each gets a GPU of its
 * own and the driver says where that is. Once in a process. */
void gpus_locate(uv_loop_t *loop, int rank_count, void (*done)(void *owner, const int *nodes),
                 void *owner);
