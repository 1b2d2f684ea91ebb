/* tsr-lint: what a GEMM schedule or a CUDA source would need of a GPU. It needs none itself. */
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

/* Ends the process after --help or a mistake. */
void options_read(struct request *request, int argc, char **argv);
__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);

/* ---- compile.c ---- */

struct usage {
    char name[256];
    int registers, barriers;
    int shared, stack, spill_stores, spill_loads; /* in bytes; the first is the static part */
    bool serialised;                              /* its WGMMAs wait for one another */
};

typedef VEC(struct usage) usage_list;

/* One for each kernel, as the compiler reports it. */
tsr_status compile_schedule(const struct request *request, usage_list *usages, struct error *error);
tsr_status compile_file(const struct request *request, usage_list *usages, struct error *error);
