/* As much of the binary interfaces of the CUDA driver and of NVML as the runtime uses, so that it
 * builds with no toolkit. tests/gpu/abi.c checks them against the toolkit's headers.
 *
 * Functions go by their exported names, such as cuStreamDestroy_v2. Each such name keeps one
 * signature for good, whatever the driver's version. CUDA 11.4 has DRIVER_CALLS. Only with the
 * RECENT_DRIVER_CALLS of CUDA 12.4 can a program's own code be loaded, or graphs be replayed. */
#pragma once

#include <stdint.h>

#include "base/library.h"

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphExec_st;
struct CUgraphNode_st;
struct CUmemPoolHandle_st;
struct CUmod_st;
struct CUstream_st;
struct CUuserObject_st;

enum {
    DRIVER_OUT_OF_MEMORY = 2,
    DRIVER_NOT_FOUND = 500,
    DRIVER_NOT_READY = 600,
    DRIVER_FIRST_FAULT = 700, /* from here to the next, a kernel has done wrong */
    DRIVER_LAST_FAULT = 719,

    DRIVER_DEVICE_MAX_PITCH = 11,
    DRIVER_DEVICE_MULTIPROCESSORS = 16,
    DRIVER_DEVICE_INTEGRATED = 18,
    DRIVER_DEVICE_MAJOR = 75,
    DRIVER_DEVICE_MINOR = 76,
    DRIVER_DEVICE_MOST_SHARED = 97,
    DRIVER_DEVICE_NUMA_CONFIG = 130,
    DRIVER_DEVICE_NUMA_ID = 131,
    DRIVER_DEVICE_HOST_NUMA_ID = 134,
    DRIVER_IS_NUMA_NODE = 1,

    DRIVER_STREAM_NON_BLOCKING = 1,
    DRIVER_EVENT_NO_TIMING = 2,

    DRIVER_IPC_ENABLE_PEERS = 1,

    DRIVER_JIT_LOG = 5,
    DRIVER_JIT_LOG_SIZE = 6,

    DRIVER_MEMORY_HOST = 1,
    DRIVER_MEMORY_DEVICE = 2,
    DRIVER_MEMORY_UNIFIED = 4,

    DRIVER_POOL_PINNED = 1,
    DRIVER_POOL_ON_DEVICE = 1,
    DRIVER_POOL_MAY_ADD_WAITS = 3,
    DRIVER_POOL_RELEASE_THRESHOLD = 4,
    DRIVER_POOL_RESERVED = 5,
    DRIVER_POOL_USED = 7,
    DRIVER_POOL_PEAK_USED = 8,

    DRIVER_POINTER_MEMORY = 2,
    DRIVER_POINTER_DEVICE = 9,
    DRIVER_POINTER_RANGE_START = 11,
    DRIVER_POINTER_RANGE_SIZE = 12,

    DRIVER_KERNEL_THREADS = 0,
    DRIVER_KERNEL_STATIC_SHARED = 1,
    DRIVER_KERNEL_MOST_SHARED = 8,
    DRIVER_KERNEL_LARGE_CLUSTERS = 14,
    DRIVER_LAUNCH_CLUSTER = 4,
    DRIVER_LAUNCH_EARLY = 6, /* its value is a flag, where the first extent would be */

    DRIVER_CAPTURE_THIS_THREAD = 1,
    DRIVER_CAPTURING = 1,
    DRIVER_CAPTURE_SET_ENDS = 1,
    DRIVER_NODE_KERNEL = 0,
    DRIVER_NODE_COPY = 1,
    DRIVER_NODE_SET = 2,
    DRIVER_NODE_HOST = 3,
    DRIVER_NODE_EMPTY = 5,
    DRIVER_NODE_WAIT = 6,
    DRIVER_NODE_RECORD = 7,
    DRIVER_OBJECT_NO_SYNC = 1,
    DRIVER_OBJECT_MOVE = 1,

    DRIVER_MAP_PLAIN = 0, /* not interleaved; filled with zeros */
    DRIVER_MAP_SWIZZLE_128 = 3,
    DRIVER_MAP_FETCH_256 = 3,
};

/* A type that the driver lacks moves as unsigned integers of its size. */
static const int driver_map_types[] = {
    [TSR_I8] = 0,   [TSR_U8] = 0,        [TSR_I32] = 3,     [TSR_I64] = 5,
    [TSR_F16] = 6,  [TSR_F32] = 7,       [TSR_F64] = 8,     [TSR_BF16] = 9,
    [TSR_BOOL] = 0, [TSR_I16] = 1,       [TSR_U16] = 1,     [TSR_U32] = 2,
    [TSR_U64] = 4,  [TSR_COMPLEX64] = 4, [TSR_F8_E4M3] = 0, [TSR_F8_E5M2] = 0,
};

struct driver_launch_attribute {
    int id;
    _Alignas(8) unsigned extents[3];
    unsigned reserved[13];
};

struct driver_launch {
    unsigned grid[3], block[3], shared;
    struct CUstream_st *stream;
    struct driver_launch_attribute *attributes;
    unsigned attribute_count;
};

struct driver_pool_properties {
    int allocation_type, handle_types;
    int location_type, location;
    uint64_t reserved[9];
};

struct driver_copy_side {
    size_t x, y;
    int memory;
    const void *host;
    const void *device;
    void *array;
    size_t pitch;
};

struct driver_copy {
    struct driver_copy_side from, to;
    size_t width, height; /* in bytes, and in rows */
};

struct driver_copy_3d_side {
    size_t x, y, z, level;
    int memory;
    const void *host, *device;
    void *array, *reserved;
    size_t pitch, height;
};

struct driver_copy_3d {
    struct driver_copy_3d_side from, to;
    size_t width, height, depth;
};

struct driver_kernel_node {
    struct CUfunc_st *function;
    unsigned grid[3], block[3], shared;
    void **args;
    void *reserved[3];
};

struct driver_host_node {
    void (*function)(void *argument);
    void *argument;
};

/* The handle is passed by value, so if the toolkit's header is included, its type must be used. */
#ifndef CU_IPC_HANDLE_SIZE
struct CUipcMemHandle_st {
    char reserved[64];
};
#endif

// clang-format off
#define DRIVER_CALLS(X) \
    X(int, cuInit, (unsigned flags)) \
    X(int, cuDriverGetVersion, (int *version)) \
    X(int, cuGetErrorString, (int result, const char **text)) \
    X(int, cuDeviceGetCount, (int *count)) \
    X(int, cuDeviceGet, (int *device, int index)) \
    X(int, cuDeviceGetName, (char *name, int size, int device)) \
    X(int, cuDeviceGetUuid_v2, (void *uuid, int device)) \
    X(int, cuDeviceGetPCIBusId, (char *id, int size, int device)) \
    X(int, cuDeviceGetAttribute, (int *value, int attribute, int device)) \
    X(int, cuDeviceTotalMem_v2, (size_t *bytes, int device)) \
    X(int, cuDevicePrimaryCtxRetain, (struct CUctx_st **context, int device)) \
    X(int, cuCtxGetDevice, (int *device)) \
    X(int, cuCtxSetCurrent, (struct CUctx_st *context)) \
    X(int, cuCtxPushCurrent_v2, (struct CUctx_st *context)) \
    X(int, cuCtxPopCurrent_v2, (struct CUctx_st **context)) \
    X(int, cuStreamCreate, (struct CUstream_st **stream, unsigned flags)) \
    X(int, cuStreamDestroy_v2, (struct CUstream_st *stream)) \
    X(int, cuStreamWaitEvent, (struct CUstream_st *, struct CUevent_st *, unsigned flags)) \
    X(int, cuStreamSynchronize, (struct CUstream_st *stream)) \
    X(int, cuStreamQuery, (struct CUstream_st *stream)) \
    X(int, cuLaunchHostFunc, (struct CUstream_st *, void (*function)(void *), void *argument)) \
    X(int, cuEventElapsedTime, (float *ms, struct CUevent_st *start, struct CUevent_st *end)) \
    X(int, cuEventCreate, (struct CUevent_st **event, unsigned flags)) \
    X(int, cuEventDestroy_v2, (struct CUevent_st *event)) \
    X(int, cuEventRecord, (struct CUevent_st *event, struct CUstream_st *stream)) \
    X(int, cuEventQuery, (struct CUevent_st *event)) \
    X(int, cuEventSynchronize, (struct CUevent_st *event)) \
    X(int, cuMemGetInfo_v2, (size_t *free_bytes, size_t *total_bytes)) \
    X(int, cuPointerGetAttributes, (unsigned count, int *attributes, void **values, uint64_t at)) \
    X(int, cuMemPoolCreate, (struct CUmemPoolHandle_st **, const struct driver_pool_properties *)) \
    X(int, cuMemPoolDestroy, (struct CUmemPoolHandle_st *pool)) \
    X(int, cuMemPoolSetAttribute, (struct CUmemPoolHandle_st *pool, int attribute, void *value)) \
    X(int, cuMemPoolGetAttribute, (struct CUmemPoolHandle_st *pool, int attribute, void *value)) \
    X(int, cuMemPoolTrimTo, (struct CUmemPoolHandle_st *pool, size_t keep)) \
    X(int, cuMemAllocFromPoolAsync, \
      (uint64_t *address, size_t size, struct CUmemPoolHandle_st *, struct CUstream_st *)) \
    X(int, cuMemFreeAsync, (uint64_t address, struct CUstream_st *stream)) \
    X(int, cuMemAlloc_v2, (uint64_t *address, size_t size)) \
    X(int, cuMemFree_v2, (uint64_t address)) \
    X(int, cuMemHostRegister_v2, (void *data, size_t size, unsigned flags)) \
    X(int, cuMemHostUnregister, (void *data)) \
    X(int, cuIpcGetMemHandle, (struct CUipcMemHandle_st *handle, uint64_t address)) \
    X(int, cuIpcOpenMemHandle_v2, (uint64_t *address, struct CUipcMemHandle_st, unsigned)) \
    X(int, cuIpcCloseMemHandle, (uint64_t address)) \
    X(int, cuMemcpyAsync, (uint64_t to, uint64_t from, size_t size, struct CUstream_st *stream)) \
    X(int, cuMemcpy2DAsync_v2, (const struct driver_copy *copy, struct CUstream_st *stream)) \
    X(int, cuModuleLoadDataEx, \
      (struct CUmod_st **, const void *image, unsigned count, int *options, void **values)) \
    X(int, cuModuleUnload, (struct CUmod_st *module)) \
    X(int, cuModuleGetFunction, (struct CUfunc_st **, struct CUmod_st *, const char *name)) \
    X(int, cuLaunchKernel, \
      (struct CUfunc_st *, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, \
       unsigned block_y, unsigned block_z, unsigned shared, struct CUstream_st *, \
       void **parameters, void **extra))

#define RECENT_DRIVER_CALLS(X) \
    X(int, cuFuncGetAttribute, (int *value, int attribute, struct CUfunc_st *)) \
    X(int, cuFuncSetAttribute, (struct CUfunc_st *, int attribute, int value)) \
    X(int, cuFuncGetParamInfo, (struct CUfunc_st *, size_t index, size_t *offset, size_t *size)) \
    X(int, cuOccupancyMaxActiveBlocksPerMultiprocessor, \
      (int *count, struct CUfunc_st *, int threads, size_t shared)) \
    X(int, cuOccupancyMaxActiveClusters, \
      (int *count, struct CUfunc_st *, const struct driver_launch *)) \
    X(int, cuLaunchKernelEx, \
      (const struct driver_launch *, struct CUfunc_st *, void **parameters, void **extra)) \
    X(int, cuStreamBeginCapture_v2, (struct CUstream_st *stream, int mode)) \
    X(int, cuStreamEndCapture, (struct CUstream_st *stream, struct CUgraph_st **graph)) \
    X(int, cuStreamGetCaptureInfo_v3, \
      (struct CUstream_st *, int *state, uint64_t *id, struct CUgraph_st **, \
       struct CUgraphNode_st *const **ends, const void **edges, size_t *count)) \
    X(int, cuStreamUpdateCaptureDependencies_v2, \
      (struct CUstream_st *, struct CUgraphNode_st **ends, const void *edges, size_t count, \
       unsigned flags)) \
    X(int, cuGraphAddChildGraphNode, \
      (struct CUgraphNode_st **, struct CUgraph_st *, struct CUgraphNode_st *const *after, \
       size_t count, struct CUgraph_st *child)) \
    X(int, cuGraphExecChildGraphNodeSetParams, \
      (struct CUgraphExec_st *, struct CUgraphNode_st *, struct CUgraph_st *child)) \
    X(int, cuGraphGetNodes, (struct CUgraph_st *, struct CUgraphNode_st **nodes, size_t *count)) \
    X(int, cuGraphNodeGetType, (struct CUgraphNode_st *node, int *type)) \
    X(int, cuGraphMemcpyNodeGetParams, (struct CUgraphNode_st *, struct driver_copy_3d *copy)) \
    X(int, cuGraphHostNodeGetParams, (struct CUgraphNode_st *, struct driver_host_node *)) \
    X(int, cuGraphEventWaitNodeGetEvent, (struct CUgraphNode_st *, struct CUevent_st **)) \
    X(int, cuGraphEventRecordNodeGetEvent, (struct CUgraphNode_st *, struct CUevent_st **)) \
    X(int, cuGraphDestroyNode, (struct CUgraphNode_st *node)) \
    X(int, cuGraphGetEdges_v2, \
      (struct CUgraph_st *, struct CUgraphNode_st **from, struct CUgraphNode_st **to, \
       void *edges, size_t *count)) \
    X(int, cuGraphAddDependencies_v2, \
      (struct CUgraph_st *, struct CUgraphNode_st *const *from, struct CUgraphNode_st *const *to, \
       const void *edges, size_t count)) \
    X(int, cuGraphRemoveDependencies_v2, \
      (struct CUgraph_st *, struct CUgraphNode_st *const *from, struct CUgraphNode_st *const *to, \
       const void *edges, size_t count)) \
    X(int, cuUserObjectCreate, \
      (struct CUuserObject_st **, void *data, void (*destroy)(void *), unsigned references, \
       unsigned flags)) \
    X(int, cuGraphRetainUserObject, \
      (struct CUgraph_st *, struct CUuserObject_st *, unsigned references, unsigned flags)) \
    X(int, cuGraphInstantiateWithFlags, \
      (struct CUgraphExec_st **, struct CUgraph_st *, unsigned long long flags)) \
    X(int, cuGraphExecKernelNodeSetParams_v2, \
      (struct CUgraphExec_st *, struct CUgraphNode_st *, const struct driver_kernel_node *)) \
    X(int, cuMemHostAlloc, (void **data, size_t size, unsigned flags)) \
    X(int, cuMemFreeHost, (void *data)) \
    X(int, cuStreamWriteValue32_v2, (struct CUstream_st *, uint64_t at, uint32_t, unsigned flags)) \
    X(int, cuGraphLaunch, (struct CUgraphExec_st *graph, struct CUstream_st *stream)) \
    X(int, cuGraphExecDestroy, (struct CUgraphExec_st *graph)) \
    X(int, cuGraphDestroy, (struct CUgraph_st *graph)) \
    X(int, cuTensorMapEncodeTiled, \
      (void *map, int type, uint32_t dims, void *data, const uint64_t *extents, \
       const uint64_t *strides, const uint32_t *box, const uint32_t *steps, int interleave, \
       int swizzle, int fetch, int fill))

#define NVML_CALLS(X) \
    X(int, nvmlInit_v2, (void)) \
    X(int, nvmlShutdown, (void)) \
    X(int, nvmlDeviceGetHandleByPciBusId_v2, (const char *id, void **device)) \
    X(int, nvmlDeviceGetGpuFabricInfoV, (void *device, struct nvml_fabric *fabric))
// clang-format on

struct driver {
    DRIVER_CALLS(LIBRARY_FIELD)
};

struct recent_driver {
    RECENT_DRIVER_CALLS(LIBRARY_FIELD)
};

struct nvml_fabric {
    unsigned version;
    unsigned char cluster[16];
    int status;
    unsigned clique;
    unsigned char state;
    unsigned health;
};

enum { FABRIC_VERSION = 2 << 24 | sizeof(struct nvml_fabric), FABRIC_JOINED = 3 };

struct nvml {
    NVML_CALLS(LIBRARY_FIELD)
};
