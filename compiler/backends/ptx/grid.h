/* One grid of a kernel as CUDA C++, and its launch. The variant "ptx", the built-in GEMM and
 * tsr-lint use this header. ptx.h describes how the source is made. */
#pragma once

#include "compiler/tile/frame.h"

enum { MOST_MAPS = 16 };

/* The instruction of tensor cores. Only a sum loop (see ptx.h) can use WMMA, which needs operands
 * that are not swizzled. */
enum ptx_instruction { PTX_FASTEST, PTX_MMA, PTX_WMMA };

/* The choices for which Tile IR has no hint. Apart from `arch`, zero leaves each to the target. */
struct ptx_options {
    int arch;
    enum ptx_instruction instruction;
    int warps_across; /* without WGMMA: how many warps share each row of a tile */
    int teams;        /* with WGMMA: 1, or 2 warpgroups that run blocks in turn */
    bool sets_layout; /* operands in shared memory have the next two, in bytes */
    int swizzle, padding;
    /* The preceding kernel has a loading warp too, and neither uses what the other writes. So this
     * one fills the multiprocessors that the other leaves. */
    bool is_independent;
};

/* A tensor map whose box is 128 bytes of `rows` rows, which lie along dimension `row_dim`. */
struct ptx_map {
    const struct tile_node *tensor;
    int row_dim, rows;
    bool is_trimmed; /* its box has no more rows than the tensor */
    bool is_stored;  /* it leaves out the end of a ragged row, which TMA would write past */
};

/* What the host needs to launch a grid. */
struct ptx_launch {
    int threads, cluster, map_count;
    int sharers;             /* blocks, along the last axis but one, that one cluster runs */
    int64_t most_blocks;     /* that the code can count */
    int64_t shared, scratch; /* bytes of shared and of global memory, for each thread block */
    bool is_persistent, starts_early;
    struct ptx_map maps[MOST_MAPS];
    double cost; /* relative to other kernels of one task; see estimate_cost */
};

/* Returns the source of a grid, whose entry is "tile_kernel", for the caller to free; or NULL. */
char *ptx_source_with(const tsr_tile_kernel *kernel, const struct specialization *specialization,
                      size_t grid, const struct ptx_options *options, struct ptx_launch *launch,
                      tsr_tile_error *error);

static inline char *ptx_source(const tsr_tile_kernel *kernel,
                               const struct specialization *specialization, size_t grid, int arch,
                               struct ptx_launch *launch, tsr_tile_error *error) {
    return ptx_source_with(kernel, specialization, grid, &(struct ptx_options){.arch = arch},
                           launch, error);
}

/* A compiled kernel is an array of these. */
struct ptx_grid {
    tsr_source *source;
    struct ptx_launch launch;
};

/* Returns NULL if a grid cannot be printed. NVRTC compiles each source at its first launch. */
struct ptx_grid *ptx_make_grids(const tsr_tile_kernel *kernel,
                                const struct specialization *specialization,
                                const struct ptx_options *options, tsr_tile_error *error);

/* Launches one of `grids`, which has at least one block. The call's variant has this `.code`. */
extern const tsr_code ptx_variant_code;
bool ptx_run(tsr_call *call, const tsr_tile_kernel *kernel, void *grids, size_t grid,
             const frame_word *frame, int64_t block_count, tsr_tile_error *error);
