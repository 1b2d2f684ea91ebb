/* One grid of a kernel as a GPU's source, and its launch. The variants of Tile IR, the built-in
 * GEMM and tsr-lint use this header. gpu.h describes how the source is made. */
#pragma once

#include "compiler/tile/frame.h"

enum { MOST_MAPS = 16 };

/* What the printer assumes of an NVIDIA or AMD GPU, such as 90 or 0x942, that need not be present.
 * For OpenCL it is the least that a usual GPU has, with f64. */
tsr_gpu_info gpu_described(tsr_processor processor, int arch);

struct short_text gpu_name(const tsr_gpu_info *gpu); /* as "sm_90" or "gfx942", for messages */

/* AMD's names, read as hexadecimal, are above every compute capability. */
static inline tsr_processor gpu_processor_of(int arch) {
    return arch >= 0x600 ? TSR_PROCESSOR_HIP : TSR_PROCESSOR_CUDA;
}

/* The instruction of NVIDIA's tensor cores. Only a sum loop (see gpu.h) can use WMMA, which needs
 * operands that are not swizzled. */
enum ptx_instruction { PTX_FASTEST, PTX_MMA, PTX_WMMA };

/* The choices for which Tile IR has no hint. Zero leaves each to the printer, and all but the first
 * are for CUDA. */
struct gpu_options {
    tsr_gpu_info gpu;
    enum ptx_instruction instruction;
    int warps_across; /* without WGMMA: how many warps share each row of a tile */
    int teams;        /* with WGMMA: 1, or 2 warpgroups that run blocks in turn */
    bool sets_layout; /* operands in shared memory have the next two, in bytes */
    int swizzle, padding;
    /* The preceding kernel has a loading warp too, and neither uses what the other writes. So this
     * one fills the multiprocessors that the other leaves. */
    bool is_independent;
};

struct gpu_options gpu_options_for(const tsr_gpu_info *gpu); /* with no choice made */

/* A tensor map whose box is 128 bytes of `rows` rows, which lie along dimension `row_dim`. */
struct gpu_map {
    const struct tile_node *tensor;
    int row_dim, rows;
    bool is_trimmed; /* its box has no more rows than the tensor */
    bool is_stored;  /* it leaves out the end of a ragged row, which TMA would write past */
};

/* What the host needs to launch a grid. */
struct gpu_launch {
    int threads, cluster, map_count;
    int sharers;             /* blocks, along the last axis but one, that one cluster runs */
    int64_t most_blocks;     /* that the code can count */
    int64_t shared, scratch; /* bytes of shared and of global memory, for each thread block */
    bool declares_shared;    /* its shared memory is static, so the launch asks for none */
    bool is_persistent, starts_early;
    struct gpu_map maps[MOST_MAPS];
    double cost; /* relative to other kernels of one task; see estimate_cost */
};

/* Returns the source of a grid, whose entry is "tile_kernel", for the caller to free; or NULL. */
char *gpu_source(const tsr_tile_kernel *kernel, const struct specialization *specialization,
                 size_t grid, const struct gpu_options *options, struct gpu_launch *launch,
                 tsr_tile_error *error);

/* A compiled kernel is an array of these. */
struct gpu_grid {
    tsr_source *source;
    struct gpu_launch launch;
};

/* Returns NULL if a grid cannot be printed. Each source is compiled at its first launch. */
struct gpu_grid *gpu_make_grids(const tsr_tile_kernel *kernel,
                                const struct specialization *specialization,
                                const struct gpu_options *options, tsr_tile_error *error);

void gpu_free_grids(const tsr_tile_kernel *kernel, struct gpu_grid *grids);

/* The sum of the grids' costs for aligned tensors, or INFINITY if a grid cannot be printed. */
double gpu_estimate(const tsr_tile_kernel *kernel, const tsr_gpu_info *gpu);

/* Compiles each grid into the cache on disk. Only an OpenCL device must be present. */
bool gpu_precompile(const tsr_tile_kernel *kernel, const struct specialization *specialization,
                    const tsr_gpu_info *gpu, tsr_tile_error *error);

/* Lists the arguments of a grid's function, up to its tensor maps, and returns their number. */
enum { MOST_GRID_ARGUMENTS = 2 + TSR_MAX_ACCESSES };
size_t gpu_arguments(tsr_processor processor, const tsr_tile_kernel *kernel, size_t grid,
                     const frame_word *frame, void *const *scratch, tsr_value *args);

/* Launches one of `grids`, which has at least one block. The call's variant has one of these as its
 * `.code`. */
extern const tsr_code ptx_variant_code, hip_variant_code, opencl_variant_code;
bool gpu_run(tsr_call *call, const tsr_tile_kernel *kernel, void *grids, size_t grid,
             const frame_word *frame, int64_t block_count, tsr_tile_error *error);

/* Runs a kernel on dense matrices in the host's memory. It may fail without filling in `error`. */
typedef bool gpu_check_runner(void *context, tsr_tile_kernel *kernel, const tsr_view views[3],
                              tsr_tile_error *error);

/* Has `run` run the kernels that a GPU must get right, and compares their results with the CPU's.
 */
bool gpu_check_kernels(const tsr_gpu_info *gpu, gpu_check_runner *run, void *context,
                       tsr_tile_error *error);

/* The tsr_gpu_check that runs those on a probe. */
bool gpu_check_probe(tsr_probe *probe, char *message, size_t size);
