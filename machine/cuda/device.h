/* What the files of machine/cuda/ share about an open GPU. */
#pragma once

#include "machine/cuda/driver.h"
#include "machine/cuda/gpu.h"
#include "machine/cuda/ptx.h"

struct gpu {
    struct driver driver;
    struct gpu_info info;
    int device;
    int max_pitch; /* of the driver's 2D copies */
    struct CUctx_st *context;
    struct CUmemPoolHandle_st *pool;
    struct CUmod_st *module;
    struct CUfunc_st *kernels[KERNEL_ACTIONS][KERNEL_DTYPES];
};

/* Turns a driver's result into a status. `what` follows "cannot", as in "create a stream". */
tsr_status gpu_check(const struct gpu *gpu, int result, const char *what, struct error *error);

/* Sets info->fabric, if NVML is there and knows of one. */
void fabric_identify(const char *pci_id, struct gpu_info *info);
