/* As much of the binary interface of HIP 6 and 7 as the runtime uses, so that it builds without
 * ROCm. tests/gpu/hip_abi.c checks it against the headers. Streams, events, graphs and pools are
 * declared as CUDA's, which are opaque too. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "device/cuda/driver.h"

struct ihipModule_t;
struct ihipModuleSymbol_t;

enum {
    HIP_INVALID_VALUE = 1,
    HIP_NO_DEVICE = 100,
    HIP_NOT_SUPPORTED = 801,

    HIP_DEVICE_INTEGRATED = 16,
    HIP_DEVICE_MAX_PITCH = 58,
    HIP_DEVICE_MULTIPROCESSORS = 63,
    HIP_DEVICE_MOST_SHARED = 74,
    HIP_DEVICE_WARP = 87,
    HIP_DEVICE_CLOCK_KHZ = 10017, /* of wall_clock64 */

    HIP_COPY_BY_ADDRESS = 4,
    HIP_HOST_COHERENT = 0x40000000,
    HIP_LINK_XGMI = 4, /* HSA's number for it */
};

struct hip_properties {
    _Alignas(8) char before[1160];
    char arch[256]; /* as in "gfx942:sramecc+:xnack-" */
    char after[56];
};

struct hip_pointer {
    int memory, device;
    void *addresses[2];
    unsigned flags[2];
};

struct hip_kernel_node {
    unsigned block[3];
    void **extra;
    void *function;
    unsigned grid[3];
    void **args;
    unsigned shared;
};

/* The handle is passed by value, so if HIP's header is included, its type must be used. */
#ifndef HIP_IPC_HANDLE_SIZE
struct hipIpcMemHandle_st {
    char reserved[64];
};
#endif

// clang-format off
/* The calls that take the same as CUDA's driver does, and mean the same by it. The first column is
 * the member of struct cuda that has the call. */
#define HIP_SAME_CALLS(X) \
    X(driver, cuInit, hipInit) \
    X(driver, cuDriverGetVersion, hipRuntimeGetVersion) \
    X(driver, cuGetErrorString, hipDrvGetErrorString) \
    X(driver, cuDeviceGetCount, hipGetDeviceCount) \
    X(driver, cuDeviceGet, hipDeviceGet) \
    X(driver, cuDeviceGetName, hipDeviceGetName) \
    X(driver, cuDeviceGetUuid_v2, hipDeviceGetUuid) \
    X(driver, cuDeviceGetPCIBusId, hipDeviceGetPCIBusId) \
    X(driver, cuDeviceTotalMem_v2, hipDeviceTotalMem) \
    X(driver, cuStreamCreate, hipStreamCreateWithFlags) \
    X(driver, cuStreamDestroy_v2, hipStreamDestroy) \
    X(driver, cuStreamWaitEvent, hipStreamWaitEvent) \
    X(driver, cuStreamSynchronize, hipStreamSynchronize) \
    X(driver, cuStreamQuery, hipStreamQuery) \
    X(driver, cuLaunchHostFunc, hipLaunchHostFunc) \
    X(driver, cuEventElapsedTime, hipEventElapsedTime) \
    X(driver, cuEventCreate, hipEventCreateWithFlags) \
    X(driver, cuEventDestroy_v2, hipEventDestroy) \
    X(driver, cuEventRecord, hipEventRecord) \
    X(driver, cuEventQuery, hipEventQuery) \
    X(driver, cuEventSynchronize, hipEventSynchronize) \
    X(driver, cuMemGetInfo_v2, hipMemGetInfo) \
    X(driver, cuMemPoolCreate, hipMemPoolCreate) \
    X(driver, cuMemPoolDestroy, hipMemPoolDestroy) \
    X(driver, cuMemPoolSetAttribute, hipMemPoolSetAttribute) \
    X(driver, cuMemPoolGetAttribute, hipMemPoolGetAttribute) \
    X(driver, cuMemPoolTrimTo, hipMemPoolTrimTo) \
    X(driver, cuMemAllocFromPoolAsync, hipMallocFromPoolAsync) \
    X(driver, cuMemAlloc_v2, hipMalloc) \
    X(driver, cuMemHostRegister_v2, hipHostRegister) \
    X(driver, cuMemHostUnregister, hipHostUnregister) \
    X(recent, cuMemFreeHost, hipHostFree) \
    X(recent, cuStreamBeginCapture_v2, hipStreamBeginCapture) \
    X(recent, cuStreamEndCapture, hipStreamEndCapture) \
    X(recent, cuGraphAddChildGraphNode, hipGraphAddChildGraphNode) \
    X(recent, cuGraphExecChildGraphNodeSetParams, hipGraphExecChildGraphNodeSetParams) \
    X(recent, cuGraphGetNodes, hipGraphGetNodes) \
    X(recent, cuGraphNodeGetType, hipGraphNodeGetType) \
    X(recent, cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags) \
    X(recent, cuGraphLaunch, hipGraphLaunch) \
    X(recent, cuGraphExecDestroy, hipGraphExecDestroy) \
    X(recent, cuGraphDestroy, hipGraphDestroy)

#define HIP_CALLS(X) \
    X(int, hipGetLastError, (void)) \
    X(int, hipGetDevice, (int *device)) \
    X(int, hipSetDevice, (int device)) \
    X(int, hipDeviceGetAttribute, (int *value, int attribute, int device)) \
    X(int, hipGetDevicePropertiesR0600, (struct hip_properties *, int device)) \
    X(int, hipExtGetLinkTypeAndHopCount, (int device, int other, uint32_t *type, uint32_t *hops)) \
    X(int, hipPointerGetAttributes, (struct hip_pointer *, const void *address)) \
    X(int, hipMemGetAddressRange, (void **start, size_t *size, void *address)) \
    X(int, hipFree, (void *data)) \
    X(int, hipFreeAsync, (void *data, struct CUstream_st *)) \
    X(int, hipHostMalloc, (void **data, size_t size, unsigned flags)) \
    X(int, hipIpcGetMemHandle, (struct hipIpcMemHandle_st *, void *data)) \
    X(int, hipIpcOpenMemHandle, (void **data, struct hipIpcMemHandle_st, unsigned flags)) \
    X(int, hipIpcCloseMemHandle, (void *data)) \
    X(int, hipMemcpyAsync, (void *to, const void *from, size_t size, int kind, struct CUstream_st *)) \
    X(int, hipMemcpy2DAsync, \
      (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height, \
       int kind, struct CUstream_st *)) \
    X(int, hipModuleLoadData, (struct ihipModule_t **, const void *image)) \
    X(int, hipModuleUnload, (struct ihipModule_t *)) \
    X(int, hipModuleGetFunction, (struct ihipModuleSymbol_t **, struct ihipModule_t *, const char *)) \
    X(int, hipFuncGetAttribute, (int *value, int attribute, struct ihipModuleSymbol_t *)) \
    X(int, hipModuleOccupancyMaxActiveBlocksPerMultiprocessor, \
      (int *count, struct ihipModuleSymbol_t *, int threads, size_t shared)) \
    X(int, hipModuleLaunchKernel, \
      (struct ihipModuleSymbol_t *, unsigned grid_x, unsigned grid_y, unsigned grid_z, \
       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared, struct CUstream_st *, \
       void **parameters, void **extra)) \
    X(int, hipStreamGetCaptureInfo_v2, \
      (struct CUstream_st *, int *state, uint64_t *id, struct CUgraph_st **, \
       struct CUgraphNode_st *const **ends, size_t *count)) \
    X(int, hipStreamUpdateCaptureDependencies, \
      (struct CUstream_st *, struct CUgraphNode_st **ends, size_t count, unsigned flags)) \
    X(int, hipGraphExecKernelNodeSetParams, \
      (struct CUgraphExec_st *, struct CUgraphNode_st *, const struct hip_kernel_node *))

/* In the order of struct nvrtc_calls, without the last two. */
#define HIPRTC_SAME_CALLS(X) \
    X(nvrtcVersion, hiprtcVersion) \
    X(nvrtcGetErrorString, hiprtcGetErrorString) \
    X(nvrtcCreateProgram, hiprtcCreateProgram) \
    X(nvrtcDestroyProgram, hiprtcDestroyProgram) \
    X(nvrtcCompileProgram, hiprtcCompileProgram) \
    X(nvrtcGetProgramLogSize, hiprtcGetProgramLogSize) \
    X(nvrtcGetProgramLog, hiprtcGetProgramLog) \
    X(nvrtcGetCUBINSize, hiprtcGetCodeSize) \
    X(nvrtcGetCUBIN, hiprtcGetCode)
// clang-format on

struct hip_calls {
    HIP_CALLS(LIBRARY_FIELD)
};

/* Loads libNAME.so.VERSION as library_load does, for a version from `newest` down to `oldest`. ROCm
 * is often not on the loader's path, so this then looks in $ROCM_PATH, or else in /opt/rocm. */
static inline tsr_status rocm_load(const char *name, int newest, int oldest,
                                   const char *const *names, void *calls, struct error *error) {
    const char *root = getenv("ROCM_PATH");
    char folder[2048], file[sizeof folder + 64];
    snprintf(folder, sizeof folder, "%s/lib/", root && *root ? root : "/opt/rocm");
    struct error first = {0};
    for (int in_root = 0; in_root < 2; in_root++)
        for (int version = newest; version >= oldest; version--) {
            snprintf(file, sizeof file, "%slib%s.so.%d", in_root ? folder : "", name, version);
            struct error why;
            if (!library_load(file, names, calls, &why)) return TSR_OK;
            /* Of the errors, one about a file that is there says most. */
            if (!first.status || (in_root && !access(file, F_OK))) first = why;
        }
    *error = first;
    return error->status;
}

enum { NEWEST_HIP = 7, OLDEST_HIP = 6, HIP_MAJOR_UNIT = 10000000, HIP_MINOR_UNIT = 100000 };
