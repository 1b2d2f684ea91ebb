/* As much of NVRTC's binary interface as is used. tests/gpu/abi.c checks it. */
#pragma once

#include "base/library.h"

enum { NVRTC_ABI_BAD_OPTION = 5, NVRTC_ABI_BAD_SOURCE = 6 };

// clang-format off
#define NVRTC_CALLS(X) \
    X(int, nvrtcVersion, (int *major, int *minor)) \
    X(const char *, nvrtcGetErrorString, (int result)) \
    X(int, nvrtcCreateProgram, \
      (void **program, const char *text, const char *name, int include_count, \
       const char *const *include_texts, const char *const *include_names)) \
    X(int, nvrtcDestroyProgram, (void **program)) \
    X(int, nvrtcCompileProgram, (void *program, int count, const char *const *options)) \
    X(int, nvrtcGetProgramLogSize, (void *program, size_t *size)) \
    X(int, nvrtcGetProgramLog, (void *program, char *log)) \
    X(int, nvrtcGetCUBINSize, (void *program, size_t *size)) \
    X(int, nvrtcGetCUBIN, (void *program, char *cubin)) \
    X(int, nvrtcGetPTXSize, (void *program, size_t *size)) \
    X(int, nvrtcGetPTX, (void *program, char *ptx))
// clang-format on

struct nvrtc_calls {
    NVRTC_CALLS(LIBRARY_FIELD)
};
