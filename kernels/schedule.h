/* A schedule says how one of our GEMM kernels divides a product among blocks and warps. tsr-lint
 * uses this header too.
 *
 * Each block computes tiles of C. A round (or wave) is one tile on every multiprocessor. */
#pragma once

#include "compiler/backends/gpu/grid.h"
#include "kernels/product.h"
#include "kernels/target.h"

enum path { PATH_WMMA, PATH_MMA, PATH_WGMMA, PATHS };

struct schedule {
    enum path path;
    int tile_m, tile_n, tile_k; /* a block's part of C, and its step along K */
    int stages;                 /* of shared memory, each for one step */
    int warps_m, warps_n;       /* that share a tile */
    int swizzle, padding;       /* of the stages, in bytes */
    int teams;                  /* for WGMMA: sets of such warps, which take tiles in turn */
    int cluster;                /* for WGMMA: blocks that share their loads of B */
    int split;                  /* for WGMMA: blocks that share a tile, each with a part of K */
};

/* ---- schedule.c: those that are built in, and the choice among them ---- */

enum { MOST_SCHEDULES = 11 }; /* of a path */
extern const char *const path_names[PATHS];

int schedule_count(enum path path);
const struct schedule *schedule_at(enum path path, int index);

/* For `number` 0, returns the schedule that should be fastest. For any other number, returns the
 * schedule at index `number` - 1, if that is a different one and is worth timing. Otherwise returns
 * NULL. */
const struct schedule *schedule_choose(enum path path, int number, const struct product *product,
                                       const tsr_gpu_info *gpu);

/* If the main kernel would leave much of the GPU idle in its last round, a second kernel with
 * narrower tiles computes C's last columns. Those columns are the strip. The results are the
 * same. */
struct strip {
    const struct schedule *schedule; /* NULL if there is none */
    int64_t columns;
};

struct strip schedule_strip(const struct schedule *schedule, const struct product *product,
                            const tsr_gpu_info *gpu);

/* Whether to choose WGMMA over cuBLASLt when the call is not tuned. */
bool schedule_beats_library(const struct product *product, const tsr_gpu_info *gpu);

/* Returns why the kernels cannot be built with this schedule, or NULL if they can. The functions
 * below need a valid schedule. */
const char *schedule_why_invalid(const struct schedule *schedule, const struct product *product,
                                 int arch);

/* Returns a block's threads, and lower bounds on its registers and shared memory. */
struct resources schedule_resources(const struct schedule *schedule, const struct product *product);

/* The number of blocks: one for each tile or part of a split tile, rounded up to whole clusters. */
int64_t schedule_blocks(const struct schedule *schedule, const struct product *product);

/* ---- launch.c ---- */

/* The schedule under HIP and OpenCL, for any type. It is not tuned, and has no strip. */
struct schedule schedule_portable(const struct product *product, tsr_processor processor);

/* How the kernel of tiled_gemm is compiled. */
struct gpu_options schedule_options(const struct schedule *schedule, const tsr_gpu_info *gpu);
struct specialization schedule_specialization(const struct product *product);

/* The call's variant has the code that grid.h names. Unless it is for OpenCL, whose kernels move no
 * vectors, it aligns A, B and C to 16 bytes. */
tsr_status schedule_launch(const struct schedule *schedule, const struct product *product,
                           tsr_call *call);
