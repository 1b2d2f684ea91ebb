/* A schedule: how one of our GEMM kernels cuts up a product. tsr-lint uses this too. */
#pragma once

#include "kernels/cuda/problem.h"
#include "kernels/product.h"
#include "kernels/target.h"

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

/* Number 0 is the one that should be fastest. Number i is that at index i - 1, if it is another and
 * is worth timing. Returns NULL if there is none. */
const struct schedule *schedule_choose(enum path path, int number, const struct product *product,
                                       const tsr_gpu_info *gpu);

/* C's last columns may go to a second kernel with narrower tiles, where the first would leave much
 * of the GPU idle in its last round. The sums are the same. */
struct strip {
    const struct schedule *schedule; /* NULL if there is none */
    int64_t columns;
};

struct strip schedule_strip(const struct schedule *schedule, const struct product *product,
                            const tsr_gpu_info *gpu);

/* Whether, untuned, WGMMA should be chosen over cuBLASLt. */
bool schedule_beats_library(const struct product *product, const tsr_gpu_info *gpu);

/* ---- analysis.c: what follows from a schedule, with no compiler or GPU ---- */

/* Why the kernels cannot be built with it, or NULL. The others need one that they can. */
const char *schedule_why_invalid(const struct schedule *schedule, const struct product *product,
                                 int arch);

/* Its threads and shared memory, and the fewest registers with which it could do. */
struct resources schedule_resources(const struct schedule *schedule, const struct product *product);

/* For WGMMA: whether TMA cannot apply beta, and whether it cannot store the ends of C's rows. */
bool schedule_reads_c(const struct product *product);
bool schedule_is_ragged(const struct product *product);

/* For WGMMA: each warp's boxes of results, in shared memory and in spare registers. */
int schedule_store_boxes(const struct schedule *schedule, const struct product *product);
int schedule_held_boxes(const struct schedule *schedule, const struct product *product);

/* How many turns the worst access to one operand's stages takes where one would do. */
struct conflicts {
    int fill, read;
};

struct conflicts schedule_conflicts(const struct schedule *schedule, const struct product *product,
                                    int operand);
int schedule_worst_conflict(const struct schedule *schedule, const struct product *product);

/* ---- launch.c ---- */

enum { SCHEDULE_DEFINES = 23 };

/* The source of all the kernels, and the macros beside PATH that make it one of them. */
tsr_code schedule_code(void);
void schedule_defines(const struct schedule *schedule, const struct product *product,
                      tsr_define defines[SCHEDULE_DEFINES]);

/* One for each tile, or each part of a split one, in whole clusters. */
int64_t schedule_blocks(const struct schedule *schedule, const struct product *product);

tsr_status schedule_launch(const struct schedule *schedule, const struct product *product,
                           tsr_call *call);
