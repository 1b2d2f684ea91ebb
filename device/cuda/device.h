/* What the files of device/cuda/ share about an open GPU. */
#pragma once

#include "device/cuda/driver.h"
#include "device/cuda/graphs.h"
#include "device/cuda/kernel.h"
#include "device/cuda/ptx.h"

struct gpu {
    struct driver driver;
    struct recent_driver recent;
    struct gpu_info info;
    int device;
    int max_pitch; /* of the driver's 2D copies */
    struct CUctx_st *context;
    struct CUmemPoolHandle_st *pool;
    struct CUmod_st *module;
    struct CUfunc_st *kernels[KERNEL_ACTIONS][KERNEL_DTYPES];
    struct CUfunc_st *conversions[KERNEL_CHUNK + 1]; /* by the size of their word */
    bool may_have_surplus;                           /* in the pool */
    int failed_trims;
    int64_t next_trim;
    struct table modules, loaded_kernels; /* the program's */
    struct CUfunc_st *pause;
    uint64_t allocation_count;
    size_t pinned;               /* bytes of the host's */
    struct studio *studio;       /* made for the first capture */
    struct recording *recording; /* or NULL */
};

/* Turns a driver's result into a status. `what` follows "cannot", as in "create a stream". */
tsr_status gpu_check(const struct gpu *gpu, int result, const char *what, struct error *error);

/* Gives back what the pool holds far beyond its use. `done` is an event that has happened. */
void pool_trim(struct gpu *gpu, gpu_event done);

void kernels_unload(struct gpu *gpu);
void studio_close(struct gpu *gpu);

/* Takes the place of cuLaunchKernelEx while a step is recorded. */
int recording_launch(struct gpu *gpu, const struct driver_launch *config,
                     struct CUfunc_st *function, void **args);

/* Sets info->fabric, if NVML is there and knows of one. */
void fabric_identify(const char *pci_id, struct gpu_info *info);
