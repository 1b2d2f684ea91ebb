/* Test-only libraries that have the names of HIP's runtime, hiprtc and RCCL, and forward their
 * calls to CUDA's driver, NVRTC and NCCL. With this folder of the build in LD_LIBRARY_PATH, the HIP
 * back end runs on an NVIDIA GPU, or on the stand-ins. It sees a gfx1030, which has wavefronts of
 * 32 and no MFMA.
 *
 * That tests the back end's own code, and the HIP text that it compiles. It says nothing about how
 * AMD's libraries behave. */
#pragma once

#include <elf.h>

#include "base/base.h"
#include "device/hip/abi.h"

/* Exports `name` as the very function that a pointer holds when dlsym asks for it. If the pointer's
 * library could not be loaded, dlsym finds nothing. */
#define FORWARD(name, pointer)                                                                     \
    __attribute__((used)) static __typeof__(pointer) resolve_##name(void) {                        \
        return pointer;                                                                            \
    }                                                                                              \
    __typeof__(*(pointer)) name __attribute__((ifunc("resolve_" #name)));

/* The start of a code object. The note's MessagePack follows, and then the PTX, as a string. */
struct forwarded_object {
    Elf64_Ehdr file;
    Elf64_Phdr note_segment, ptx_segment;
    Elf64_Nhdr note;
    char owner[8];
};
