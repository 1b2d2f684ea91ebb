/* Building blocks for CUDA kernels, under NVRTC or nvcc, in C++17. It needs no header of the
 * toolkit. docs/gpus.md has examples. Names that end in an underscore are private. Template
 * parameters are never in capitals, which are left to a variant's defines.
 *
 *   tsr_device_tile.h       16-bit numbers, warp reductions, tiles in shared memory
 *   tsr_device_pipeline.h   staged loads, by cp.async or by TMA
 *   tsr_device_mma.h        products of tiles on tensor cores */
#ifndef TSR_DEVICE_H
#define TSR_DEVICE_H

#include "tsr_device_mma.h"
#include "tsr_device_pipeline.h"
#include "tsr_device_tile.h"

#endif
