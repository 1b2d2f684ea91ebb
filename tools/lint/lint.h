/* tsr-lint reports the GPU resources that a GEMM schedule, a CUDA or HIP source or a kernel in Tile
 * IR would need. It runs without a GPU.
 *
 * options.c reads the command line into a struct request. compile.c compiles the kernels with
 * NVRTC, and reads the assembler's report into a struct usage for each. banks.c adds the bank
 * conflicts that it finds in their PTX, and report.c prints those figures. tile.c and schedule.c
 * make the sources for Tile IR and for the GEMM, and work.c counts Tile IR's work. For AMD's GPUs,
 * amd.c takes the place of compile.c and banks.c. */
#pragma once

#include "compiler/tile/frame.h"
#include "device/cuda/nvrtc.h"
#include "kernels/schedule.h"

enum { EXIT_FINDINGS = 1, EXIT_USAGE = 2 };

/* ---- options.c ---- */

struct request {
    const struct target *target;
    tsr_gpu_info gpu;
    const char *file; /* or NULL for the schedule */
    struct schedule schedule;
    struct product product;      /* its m is 0 if no shape was given */
    int threads, shared;         /* of a file's launches */
    char options[4096];          /* the compiler's, from -D and -I */
    bool is_tile;                /* the file holds Tile IR */
    const char *stage;           /* whose code is shown in place of the report; or NULL */
    VEC(const char *) arguments; /* of a call in Tile IR, each as NAME=VALUE */
};

static inline bool is_for_amd(const struct request *request) {
    return request->gpu.processor == TSR_PROCESSOR_HIP;
}

/* Ends the process after --help or a usage error. */
void options_read(struct request *request, int argc, char **argv);
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);

/* ---- compile.c ---- */

struct conflict {
    tsr_site site; /* banks.c gives only the line, in the CUDA source */
    int ways;
    bool writes;
};

struct usage {
    char name[256];
    int threads, registers, barriers;
    int shared, stack, spill_stores, spill_loads; /* in bytes; `shared` is the static part */
    bool serialised;                              /* its WGMMAs wait for one another */
    int accesses, unknown_accesses; /* instructions on shared memory; the first counts them all */
    VEC(struct conflict) conflicts;
};

typedef VEC(struct usage) usage_list;

/* Fills an empty list with a usage for each kernel. */
tsr_status compile_source(struct jit_source source, int threads, usage_list *usages,
                          struct error *error);
void usages_free(usage_list *usages);

/* Returns the text for the caller to free, or NULL. */
char *read_source(const char *path, struct error *error);

/* ---- amd.c ---- */

extern const struct target amd_targets[]; /* the last one's `arch` is 0 */

/* Compiles a source and reports on each kernel, under the title or else under its name. `dynamic`
 * is the shared memory that a launch adds. It ends the process after a mistake. */
void lint_for_amd(const struct request *request, const struct jit_source *source, const char *title,
                  int threads, int dynamic);

/* ---- banks.c ---- */

/* Adds the accesses and conflicts of the kernel that the usage names. */
void find_conflicts(const char *ptx, struct usage *usage);

/* ---- work.c ---- */

struct work {
    double tensor_flops, other_flops, bytes;
    bool depends_on_data; /* it has a loop or a branch that could not be followed */
};

struct work count_work(const tsr_tile_kernel *kernel, const struct tile_node *grid,
                       frame_word *frame);

/* ---- report.c ---- */

extern int findings;

#define REPORT(label, ...) (printf("  %-16s", label), printf(__VA_ARGS__), putchar('\n'))
#define WARN(...) (findings++, REPORT("warning", __VA_ARGS__))

void report_blocks(const struct target *target, struct occupancy occupancy, int threads, int warps);
void report_occupancy(const struct target *target, struct resources resources);
void report_usage(const struct target *target, const struct usage *usage, int dynamic);
void report_banks(const struct usage *usage);
void report_roofline(const struct target *target, struct work work);

/* ---- tile.c and schedule.c: these end the process after a mistake ---- */

void lint_kernel(const struct request *request, const tsr_tile_kernel *kernel);
void lint_tile_file(const struct request *request);
void lint_schedule(const struct request *request);
void report_tiles(const struct request *request);
