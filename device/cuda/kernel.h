/* Kernels that are loaded as a program runs. As in gpu.h, one thread at a time calls these, and
 * they need a driver for which gpu_info's `is_recent` is set. */
#pragma once

#include "device/cuda/gpu.h"

struct gpu_kernel;

struct kernel_launch {
    struct gpu_kernel *kernel;
    unsigned grid[3], block[3], cluster[3]; /* no extent is 0 */
    size_t shared;
    bool persistent; /* as in tsr_kernel_desc */
    bool starts_early;
    const tsr_value *args;
    size_t arg_count;
};

/* A module is known by a key of the caller's, and stays until the GPU is closed. The image is a
 * cubin or PTX. Loading, and finding a kernel for the first time, may wait for the whole device. */
bool gpu_has_module(const struct gpu *gpu, struct digest module);
tsr_status gpu_load_module(struct gpu *gpu, struct digest module, const void *image,
                           struct error *error);
struct gpu_kernel *gpu_known_kernel(const struct gpu *gpu, struct digest module, const char *name);
struct gpu_kernel *gpu_load_kernel(struct gpu *gpu, struct digest module, const char *name,
                                   struct error *error);

/* Blocks that need more than a multiprocessor has are TSR_ERROR_MEMORY, and nothing is enqueued. */
tsr_status gpu_launch(struct gpu *gpu, gpu_stream stream, const struct kernel_launch *launch,
                      struct error *error);

tsr_status gpu_tensor_map(struct gpu *gpu, tsr_tensor_map *map, const tsr_view *view,
                          const tsr_coords *box, int swizzle, struct error *error);
