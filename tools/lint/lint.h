/* tsr-lint reports the GPU resources that a GEMM schedule, a CUDA source or a kernel in Tile IR
 * would need. It runs without a GPU.
 *
 * options.c reads the command line into a struct request. compile.c compiles the kernels with
 * NVRTC, and reads the assembler's report into a struct usage for each. main.c prints those figures
 * with the occupancy and bank conflicts that kernels/ computes. */
#pragma once

#include "device/cuda/nvrtc.h"
#include "kernels/schedule.h"

enum { EXIT_FINDINGS = 1, EXIT_USAGE = 2 };

/* ---- options.c ---- */

struct request {
    const struct target *target;
    const char *file; /* or NULL for the schedule */
    struct schedule schedule;
    struct product product; /* its m is 0 if no shape was given */
    int threads, shared;    /* of a file's launches */
    char options[4096];     /* NVRTC's, from -D and -I */
};

/* Ends the process after --help or a usage error. */
void options_read(struct request *request, int argc, char **argv);
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);

/* ---- compile.c ---- */

struct usage {
    char name[256];
    int registers, barriers;
    int shared, stack, spill_stores, spill_loads; /* in bytes; `shared` is the static part */
    int threads, dynamic; /* of a block, and its bytes of dynamic shared memory; for Tile IR only */
    bool serialised;      /* its WGMMAs wait for one another */
};

typedef VEC(struct usage) usage_list;

/* These add one usage for each kernel, as the compiler reports it. */
tsr_status compile_schedule(const struct request *request, usage_list *usages, struct error *error);
tsr_status compile_file(const struct request *request, usage_list *usages, struct error *error);

/* The same for a file of Tile IR, with a usage for each grid. */
tsr_status compile_tile_file(const struct request *request, usage_list *usages,
                             struct error *error);
