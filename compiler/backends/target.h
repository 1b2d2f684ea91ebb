/* A target is one way to compile and run Tile IR, and gives each task that is made of a kernel one
 * variant. task.c lists the targets, binds each call to a frame, and keeps the compiled code. */
#pragma once

#include "compiler/tile/frame.h"

/* In each function, `error` starts with a kind of 0. */
struct target {
    const char *stages[4]; /* for tsr_tile_code; any may be NULL */
    bool uses_alignment;   /* see specialization_for */

    /* Gives the variant its name, puts `run` in the member for its processor, and sets what else it
     * needs. */
    void (*describe)(tsr_variant *variant, tsr_task_fn run);

    /* The code of one of its stages, which the caller frees; or NULL. */
    char *(*print)(const tsr_tile_kernel *kernel, const struct specialization *specialization,
                   int stage, int arch, tsr_tile_error *error);

    /* Optional. Returns what `run` needs, which lasts as long as the process; or NULL. */
    void *(*compile)(tsr_call *call, const tsr_tile_kernel *kernel,
                     const struct specialization *specialization, tsr_tile_error *error);

    /* Runs grid number `grid`, which has at least one block. Several threads may call it at once.
     */
    bool (*run)(tsr_call *call, const tsr_tile_kernel *kernel, void *code, size_t grid,
                const frame_word *frame, int64_t block_count, tsr_tile_error *error);

    /* Optional. A relative cost of the kernel on a GPU, or INFINITY if it does not fit. */
    double (*estimate)(const tsr_tile_kernel *kernel, const tsr_gpu_info *gpu);

    /* Optional. Compiles for a GPU that need not be present, into the cache on disk. */
    bool (*precompile)(const tsr_tile_kernel *kernel, const frame_word *frame,
                       const struct specialization *specialization, int arch,
                       tsr_tile_error *error);
    tsr_processor precompiles_for;

    /* Optional. Whether it can run this call; if not, another variant does. */
    bool (*accepts)(tsr_call *call, const tsr_tile_kernel *kernel, frame_word *frame);
};

extern const struct target cpu_target, ptx_target, tile_ir_target, hip_target, opencl_target;

/* ---- tool.c ---- */

struct tool {
    const char *const *command; /* it ends with NULL; "-o FILE" is added unless the tool `prints` */
    tsr_value input;            /* its standard input */
    bool prints;
    const char *hidden_variable;  /* as "NAME=", of the environment; or NULL */
    const char *purpose, *advice; /* for the error if it cannot be started */
    tsr_site site;
    tsr_tile_error *error;
};

/* Runs a struct tool, and returns its output, followed by a zero; or NULL. It suits tsr_cache_get.
 */
void *tool_run(void *context, size_t *size);

int file_holding(const void *data, size_t size); /* in memory, positioned at its start; or -1 */

/* ---- cc.c ---- */

/* Compiles C for this host's processor, through the cache on disk, and loads it for good. Returns a
 * handle for dlsym. Equal sources give the same handle. `site` is for the error. */
void *cc_load(const char *source, tsr_site site, tsr_tile_error *error);
