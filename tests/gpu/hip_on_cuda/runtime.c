/* HIP's runtime, made of CUDA's driver. See forward.h. */
#include "tests/gpu/hip_on_cuda/forward.h"

enum { MOST_DEVICES = 64, STATIC_SHARED = 48 << 10, GLOBAL_TIMER_KHZ = 1000000 };

static struct driver driver;
static struct recent_driver recent;
static _Thread_local int current_device;

static int runtime_version(int *version) {
    *version = OLDEST_HIP * HIP_MAJOR_UNIT + 3 * HIP_MINOR_UNIT;
    return 0;
}

__attribute__((constructor)) static void load_driver(void) {
    static const char *const names[] = {DRIVER_CALLS(LIBRARY_NAME) NULL};
    static const char *const recent_names[] = {RECENT_DRIVER_CALLS(LIBRARY_NAME) NULL};
    library_load("libcuda.so.1", names, &driver, &(struct error){0});
    library_load("libcuda.so.1", recent_names, &recent, &(struct error){0});
    driver.cuDriverGetVersion = runtime_version;
}

#define FORWARD_SAME(table, ours, theirs) FORWARD(theirs, table.ours)
HIP_SAME_CALLS(FORWARD_SAME)

#define DECLARE(result, name, parameters) result name parameters;
HIP_CALLS(DECLARE)

/* ---- Devices ---- */

int hipGetLastError(void) {
    return 0;
}

int hipGetDevice(int *device) {
    *device = current_device;
    return 0;
}

int hipSetDevice(int device) {
    static struct CUctx_st *_Atomic contexts[MOST_DEVICES];
    if (device < 0 || device >= MOST_DEVICES) return HIP_INVALID_VALUE;
    struct CUctx_st *context = contexts[device];
    int result = context ? 0 : driver.cuDevicePrimaryCtxRetain(&context, device);
    if (result) return result;
    current_device = device;
    contexts[device] = context;
    return driver.cuCtxSetCurrent(context);
}

int hipDeviceGetAttribute(int *value, int attribute, int device) {
    *value = attribute == HIP_DEVICE_WARP          ? 32
             : attribute == HIP_DEVICE_CLOCK_KHZ   ? GLOBAL_TIMER_KHZ
             : attribute == HIP_DEVICE_MOST_SHARED ? STATIC_SHARED
                                                   : 0;
    int same = attribute == HIP_DEVICE_MAX_PITCH         ? DRIVER_DEVICE_MAX_PITCH
               : attribute == HIP_DEVICE_MULTIPROCESSORS ? DRIVER_DEVICE_MULTIPROCESSORS
               : attribute == HIP_DEVICE_INTEGRATED      ? DRIVER_DEVICE_INTEGRATED
                                                         : 0;
    if (same) return driver.cuDeviceGetAttribute(value, same, device);
    return *value ? 0 : HIP_INVALID_VALUE;
}

int hipGetDevicePropertiesR0600(struct hip_properties *properties, int device) {
    *properties = (struct hip_properties){.arch = "gfx1030:xnack-"};
    return 0;
}

int hipExtGetLinkTypeAndHopCount(int device, int other, uint32_t *type, uint32_t *hops) {
    *type = HIP_LINK_XGMI;
    *hops = 1;
    return device == other ? HIP_INVALID_VALUE : 0;
}

/* ---- Memory ---- */

static int describe_address(const void *address, struct hip_pointer *pointer, void **start,
                            size_t *size) {
    int attributes[] = {DRIVER_POINTER_MEMORY, DRIVER_POINTER_DEVICE, DRIVER_POINTER_RANGE_START,
                        DRIVER_POINTER_RANGE_SIZE};
    void *values[] = {&pointer->memory, &pointer->device, (void *)start, size};
    return driver.cuPointerGetAttributes(COUNT_OF(attributes), attributes, values,
                                         (uintptr_t)address);
}

int hipPointerGetAttributes(struct hip_pointer *pointer, const void *address) {
    *pointer = (struct hip_pointer){0};
    return describe_address(address, pointer, &(void *){NULL}, &(size_t){0});
}

int hipMemGetAddressRange(void **start, size_t *size, void *address) {
    return describe_address(address, &(struct hip_pointer){0}, start, size);
}

int hipFree(void *data) {
    return driver.cuMemFree_v2((uintptr_t)data);
}

int hipFreeAsync(void *data, struct CUstream_st *stream) {
    return driver.cuMemFreeAsync((uintptr_t)data, stream);
}

int hipHostMalloc(void **data, size_t size, unsigned flags) {
    return recent.cuMemHostAlloc(data, size, flags & ~(unsigned)HIP_HOST_COHERENT);
}

int hipIpcGetMemHandle(struct hipIpcMemHandle_st *handle, void *data) {
    return driver.cuIpcGetMemHandle((struct CUipcMemHandle_st *)handle, (uintptr_t)data);
}

int hipIpcOpenMemHandle(void **data, struct hipIpcMemHandle_st handle, unsigned flags) {
    struct CUipcMemHandle_st same;
    uint64_t address = 0;
    memcpy(&same, &handle, sizeof same);
    int result = driver.cuIpcOpenMemHandle_v2(&address, same, flags);
    *data = (void *)address;
    return result;
}

int hipIpcCloseMemHandle(void *data) {
    return driver.cuIpcCloseMemHandle((uintptr_t)data);
}

int hipMemcpyAsync(void *to, const void *from, size_t size, int kind, struct CUstream_st *stream) {
    if (kind != HIP_COPY_BY_ADDRESS) return HIP_NOT_SUPPORTED;
    return driver.cuMemcpyAsync((uintptr_t)to, (uintptr_t)from, size, stream);
}

int hipMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                     size_t height, int kind, struct CUstream_st *stream) {
    if (kind != HIP_COPY_BY_ADDRESS) return HIP_NOT_SUPPORTED;
    struct driver_copy copy = {
        {.memory = DRIVER_MEMORY_UNIFIED, .device = from, .pitch = from_pitch},
        {.memory = DRIVER_MEMORY_UNIFIED, .device = to, .pitch = to_pitch},
        width,
        height};
    return driver.cuMemcpy2DAsync_v2(&copy, stream);
}

/* ---- Modules, kernels and graphs ---- */

int hipModuleLoadData(struct ihipModule_t **module, const void *image) {
    const struct forwarded_object *object = image;
    return driver.cuModuleLoadDataEx((struct CUmod_st **)module,
                                     (const char *)image + object->ptx_segment.p_offset, 0, NULL,
                                     NULL);
}

int hipModuleUnload(struct ihipModule_t *module) {
    return driver.cuModuleUnload((struct CUmod_st *)module);
}

int hipModuleGetFunction(struct ihipModuleSymbol_t **function, struct ihipModule_t *module,
                         const char *name) {
    return driver.cuModuleGetFunction((struct CUfunc_st **)function, (struct CUmod_st *)module,
                                      name);
}

int hipFuncGetAttribute(int *value, int attribute, struct ihipModuleSymbol_t *function) {
    return recent.cuFuncGetAttribute(value, attribute, (struct CUfunc_st *)function);
}

int hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int *count,
                                                       struct ihipModuleSymbol_t *function,
                                                       int threads, size_t shared) {
    return recent.cuOccupancyMaxActiveBlocksPerMultiprocessor(count, (struct CUfunc_st *)function,
                                                              threads, shared);
}

int hipModuleLaunchKernel(struct ihipModuleSymbol_t *function, unsigned grid_x, unsigned grid_y,
                          unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                          unsigned shared, struct CUstream_st *stream, void **parameters,
                          void **extra) {
    return driver.cuLaunchKernel((struct CUfunc_st *)function, grid_x, grid_y, grid_z, block_x,
                                 block_y, block_z, shared, stream, parameters, extra);
}

int hipStreamGetCaptureInfo_v2(struct CUstream_st *stream, int *state, uint64_t *id,
                               struct CUgraph_st **graph, struct CUgraphNode_st *const **ends,
                               size_t *count) {
    return recent.cuStreamGetCaptureInfo_v3(stream, state, id, graph, ends, NULL, count);
}

int hipStreamUpdateCaptureDependencies(struct CUstream_st *stream, struct CUgraphNode_st **ends,
                                       size_t count, unsigned flags) {
    return recent.cuStreamUpdateCaptureDependencies_v2(stream, ends, NULL, count, flags);
}

int hipGraphExecKernelNodeSetParams(struct CUgraphExec_st *graph, struct CUgraphNode_st *node,
                                    const struct hip_kernel_node *given) {
    struct driver_kernel_node same = {given->function, .shared = given->shared,
                                      .args = given->args};
    memcpy(same.grid, given->grid, sizeof same.grid);
    memcpy(same.block, given->block, sizeof same.block);
    return recent.cuGraphExecKernelNodeSetParams_v2(graph, node, &same);
}
