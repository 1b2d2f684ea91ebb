/* Ranges for Nsight Systems, through the CUDA toolkit's NVTX library. */
#pragma once

#include "base/records.h"

#include <stdbool.h>

struct nvtx;

bool nvtx_is_wanted(void); /* whether the process runs under a profiler that reads NVTX */

/* Returns NULL if NVTX is not wanted, or, with a warning, if its library is missing. The caller
 * frees the result. */
struct nvtx *nvtx_open(void);

/* A message's range may end on any thread. Other ranges nest, and end on the thread that began
 * them. */
uint64_t nvtx_begin(const struct nvtx *nvtx, const char *name, const struct record *record);
void nvtx_end(const struct nvtx *nvtx, uint64_t range);
