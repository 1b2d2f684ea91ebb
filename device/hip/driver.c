/* The calls of CUDA's driver, made of HIP's. Those that abi.h lists as the same are HIP's own
 * functions. The rest are here. A call that only CUDA's own code makes is left NULL. */
#include "device/hip/hip.h"

#include "device/hip/code_object.h"

struct hip_calls hip;

/* ---- Devices. HIP has a current device in place of contexts, so a context is its number. ---- */

static int retain_context(struct CUctx_st **context, int device) {
    *context = (struct CUctx_st *)((uintptr_t)device + 1);
    return 0;
}

static int set_context(struct CUctx_st *context) {
    return hip.hipSetDevice((int)((uintptr_t)context - 1));
}

static _Thread_local struct {
    int devices[4];
    size_t count;
} outer;

static int push_context(struct CUctx_st *context) {
    if (outer.count == COUNT_OF(outer.devices)) return HIP_INVALID_VALUE;
    int result = hip.hipGetDevice(&outer.devices[outer.count]) ?: set_context(context);
    outer.count += !result;
    return result;
}

static int pop_context(struct CUctx_st **context) {
    (void)context;
    return hip.hipSetDevice(outer.devices[--outer.count]);
}

/* An attribute that HIP lacks is 0, as is the compute capability. */
static int device_attribute(int *value, int attribute, int device) {
    int known = attribute == DRIVER_DEVICE_MAX_PITCH         ? HIP_DEVICE_MAX_PITCH
                : attribute == DRIVER_DEVICE_MULTIPROCESSORS ? HIP_DEVICE_MULTIPROCESSORS
                : attribute == DRIVER_DEVICE_INTEGRATED      ? HIP_DEVICE_INTEGRATED
                : attribute == DRIVER_DEVICE_MOST_SHARED     ? HIP_DEVICE_MOST_SHARED
                                                             : 0;
    *value = 0;
    return known ? hip.hipDeviceGetAttribute(value, known, device) : 0;
}

/* ---- Memory ---- */

/* It answers only the four questions of cuda_owns. A refusal is cleared, since HIP would otherwise
 * give it to the program's next hipGetLastError. */
static int pointer_attributes(unsigned count, int *attributes, void **values, uint64_t address) {
    struct hip_pointer pointer;
    void *start = NULL;
    size_t size = 0;
    int result = hip.hipPointerGetAttributes(&pointer, (void *)address);
    if (!result && pointer.memory == DRIVER_MEMORY_DEVICE)
        result = hip.hipMemGetAddressRange(&start, &size, (void *)address);
    if (result) hip.hipGetLastError();
    for (unsigned a = 0; !result && a < count; a++) {
        if (attributes[a] == DRIVER_POINTER_MEMORY) *(int *)values[a] = pointer.memory;
        if (attributes[a] == DRIVER_POINTER_DEVICE) *(int *)values[a] = pointer.device;
        if (attributes[a] == DRIVER_POINTER_RANGE_START) *(uint64_t *)values[a] = (uintptr_t)start;
        if (attributes[a] == DRIVER_POINTER_RANGE_SIZE) *(size_t *)values[a] = size;
    }
    return result;
}

static int free_now(uint64_t address) {
    return hip.hipFree((void *)address);
}

static int free_in_order(uint64_t address, struct CUstream_st *stream) {
    return hip.hipFreeAsync((void *)address, stream);
}

static int allocate_mapped(void **data, size_t size, unsigned flags) {
    return hip.hipHostMalloc(data, size, flags | HIP_HOST_COHERENT);
}

static int ipc_handle(struct CUipcMemHandle_st *handle, uint64_t address) {
    return hip.hipIpcGetMemHandle((struct hipIpcMemHandle_st *)handle, (void *)address);
}

static int ipc_open(uint64_t *address, struct CUipcMemHandle_st handle, unsigned flags) {
    struct hipIpcMemHandle_st same;
    void *data = NULL;
    memcpy(&same, &handle, sizeof same);
    int result = hip.hipIpcOpenMemHandle(&data, same, flags);
    *address = (uintptr_t)data;
    return result;
}

static int ipc_close(uint64_t address) {
    return hip.hipIpcCloseMemHandle((void *)address);
}

static int copy_row(uint64_t to, uint64_t from, size_t size, struct CUstream_st *stream) {
    return hip.hipMemcpyAsync((void *)to, (void *)from, size, HIP_COPY_BY_ADDRESS, stream);
}

static int copy_rows(const struct driver_copy *copy, struct CUstream_st *stream) {
    return hip.hipMemcpy2DAsync((void *)copy->to.device, copy->to.pitch, copy->from.device,
                                copy->from.pitch, copy->width, copy->height, HIP_COPY_BY_ADDRESS,
                                stream);
}

/* ---- Modules and kernels. The shared code's handles point to these two structs. ---- */

struct function {
    struct ihipModuleSymbol_t *handle;
    struct code_object_kernel described;
    struct function *next;
};

struct module {
    struct ihipModule_t *handle;
    void *image; /* which HIP may go on reading */
    struct function *functions;
};

static struct ihipModuleSymbol_t *handle_of(struct CUfunc_st *function) {
    return ((struct function *)function)->handle;
}

static int unload_module(struct CUmod_st *given) {
    struct module *module = (struct module *)given;
    int result = module->handle ? hip.hipModuleUnload(module->handle) : 0;
    for (struct function *function; (function = module->functions); free(function))
        module->functions = function->next;
    free(module->image);
    free(module);
    return result;
}

static int load_module(struct CUmod_st **made, const void *image, unsigned count, int *options,
                       void **values) {
    (void)count, (void)options, (void)values;
    size_t size = code_object_size(image);
    if (!size) return HIP_INVALID_VALUE;
    struct module *module = NEW(struct module);
    module->image = memory_clone(image, size);
    int result = hip.hipModuleLoadData(&module->handle, module->image);
    *made = (struct CUmod_st *)module;
    if (!result) return 0;
    module->handle = NULL;
    unload_module(*made);
    *made = NULL;
    return result;
}

static int find_function(struct CUfunc_st **found, struct CUmod_st *given, const char *name) {
    struct module *module = (struct module *)given;
    struct function function = {.next = module->functions};
    if (!code_object_find(module->image, name, &function.described)) return DRIVER_NOT_FOUND;
    int result = hip.hipModuleGetFunction(&function.handle, module->handle, name);
    if (!result)
        *found = (struct CUfunc_st *)(module->functions = memory_clone(&function, sizeof function));
    return result;
}

static int function_attribute(int *value, int attribute, struct CUfunc_st *function) {
    return hip.hipFuncGetAttribute(value, attribute, handle_of(function));
}

/* HIP puts no limits on a kernel that would have to be lifted. */
static int set_function_attribute(struct CUfunc_st *function, int attribute, int value) {
    (void)function, (void)attribute, (void)value;
    return 0;
}

static int parameter_size(struct CUfunc_st *function, size_t index, size_t *offset, size_t *size) {
    const struct code_object_kernel *described = &((struct function *)function)->described;
    *offset = 0;
    *size = index < TSR_MAX_KERNEL_ARGS ? described->arg_sizes[index] : 0;
    return index < described->arg_count ? 0 : HIP_INVALID_VALUE;
}

static int resident_blocks(int *count, struct CUfunc_st *function, int threads, size_t shared) {
    return hip.hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(count, handle_of(function),
                                                                  threads, shared);
}

static int launch(const struct driver_launch *shape, struct CUfunc_st *function, void **args,
                  void **extra) {
    const unsigned *grid = shape->grid, *block = shape->block;
    return hip.hipModuleLaunchKernel(handle_of(function), grid[0], grid[1], grid[2], block[0],
                                     block[1], block[2], shape->shared, shape->stream, args, extra);
}

/* ---- Graphs, whose edges carry no data ---- */

static int capture_position(struct CUstream_st *stream, int *state, uint64_t *id,
                            struct CUgraph_st **graph, struct CUgraphNode_st *const **ends,
                            const void **edges, size_t *count) {
    (void)edges;
    return hip.hipStreamGetCaptureInfo_v2(stream, state, id, graph, ends, count);
}

static int set_capture_position(struct CUstream_st *stream, struct CUgraphNode_st **ends,
                                const void *edges, size_t count, unsigned flags) {
    (void)edges;
    return hip.hipStreamUpdateCaptureDependencies(stream, ends, count, flags);
}

/* For the node of a captured hipMemcpyAsync, HIP's answer is uninitialised memory. So a function
 * that copies is never captured. */
static int describe_copy(struct CUgraphNode_st *node, struct driver_copy_3d *copy) {
    (void)node, (void)copy;
    return HIP_NOT_SUPPORTED;
}

static int update_kernel(struct CUgraphExec_st *graph, struct CUgraphNode_st *node,
                         const struct driver_kernel_node *given) {
    struct hip_kernel_node same = {
        .function = handle_of(given->function), .args = given->args, .shared = given->shared};
    memcpy(same.grid, given->grid, sizeof same.grid);
    memcpy(same.block, given->block, sizeof same.block);
    return hip.hipGraphExecKernelNodeSetParams(graph, node, &same);
}

/* ---- Loading ---- */

static struct {
    struct driver driver;
    struct recent_driver recent;
    struct error failure;
} loaded = {{.cuDevicePrimaryCtxRetain = retain_context,
             .cuCtxSetCurrent = set_context,
             .cuCtxPushCurrent_v2 = push_context,
             .cuCtxPopCurrent_v2 = pop_context,
             .cuDeviceGetAttribute = device_attribute,
             .cuPointerGetAttributes = pointer_attributes,
             .cuMemFree_v2 = free_now,
             .cuMemFreeAsync = free_in_order,
             .cuIpcGetMemHandle = ipc_handle,
             .cuIpcOpenMemHandle_v2 = ipc_open,
             .cuIpcCloseMemHandle = ipc_close,
             .cuMemcpyAsync = copy_row,
             .cuMemcpy2DAsync_v2 = copy_rows,
             .cuModuleLoadDataEx = load_module,
             .cuModuleUnload = unload_module,
             .cuModuleGetFunction = find_function},
            {.cuMemHostAlloc = allocate_mapped,
             .cuFuncGetAttribute = function_attribute,
             .cuFuncSetAttribute = set_function_attribute,
             .cuFuncGetParamInfo = parameter_size,
             .cuOccupancyMaxActiveBlocksPerMultiprocessor = resident_blocks,
             .cuLaunchKernelEx = launch,
             .cuStreamGetCaptureInfo_v3 = capture_position,
             .cuStreamUpdateCaptureDependencies_v2 = set_capture_position,
             .cuGraphMemcpyNodeGetParams = describe_copy,
             .cuGraphExecKernelNodeSetParams_v2 = update_kernel},
            {0}};

#define SAME_NAME(table, ours, theirs) #theirs,
#define SAME_FIELD(table, ours, theirs) __typeof__(loaded.table.ours) ours;
#define SAME_COPY(table, ours, theirs) loaded.table.ours = calls.ours;

static void load_library(void) {
    static const char *const names[] = {HIP_CALLS(LIBRARY_NAME) HIP_SAME_CALLS(SAME_NAME) NULL};
    struct {
        struct hip_calls own;
        HIP_SAME_CALLS(SAME_FIELD)
    } calls;
    if (rocm_load("amdhip64", NEWEST_HIP, OLDEST_HIP, names, &calls, &loaded.failure)) {
        loaded.failure.status = TSR_ERROR_GPU;
        error_prefix(&loaded.failure, "HIP 6 or 7 cannot be loaded: ");
        return;
    }
    hip = calls.own;
    loaded.driver.cuCtxGetDevice = hip.hipGetDevice;
    HIP_SAME_CALLS(SAME_COPY)
}

tsr_status hip_load_driver(struct cuda *cuda, struct error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    cuda->driver = loaded.driver;
    cuda->recent = loaded.recent;
    if (loaded.failure.status) *error = loaded.failure;
    return loaded.failure.status;
}
