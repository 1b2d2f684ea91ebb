/* The HIP back end, for AMD's GPUs. HIP mirrors CUDA's driver, hiprtc mirrors NVRTC, and RCCL has
 * NCCL's very interface. So an open device is a struct cuda, which the code of device/cuda/ drives,
 * and this folder has only the differences:
 *   backend.c       opening a GPU, and the entries that differ from CUDA's table
 *   driver.c        the calls of CUDA's driver, made of HIP's
 *   code_object.c   what a compiled kernel takes and needs, which HIP does not say
 *   hiprtc.c        the compiler
 * The runtime's own kernels are those of device/portable/. */
#pragma once

#include "device/cuda/private.h"
#include "device/hip/abi.h"

extern const struct backend hip_backend;
extern const struct compiler_ops hiprtc_compiler;

extern struct hip_calls hip; /* set by the next */

/* Loads HIP's runtime, and fills in the calls that the shared code makes for this back end. */
tsr_status hip_load_driver(struct cuda *cuda, struct error *error);
