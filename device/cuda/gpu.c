/* Opening a GPU, and its streams, events and memory.
 *
 * The runtime uses the primary context, which cudart, cuBLAS and NCCL share. Like cudart it never
 * releases it, because handles that libraries made in it outlive any one runtime. */
#include "device/cuda/device.h"

enum { FIRST_ARCH_WITH_FABRIC = 90 };

tsr_status gpu_check(const struct gpu *gpu, int result, const char *what, struct error *error) {
    if (!result) return TSR_OK;
    const char *text = NULL;
    gpu->driver.cuGetErrorString(result, &text);
    tsr_status status = result == DRIVER_OUT_OF_MEMORY ? TSR_ERROR_MEMORY : TSR_ERROR_GPU;
    return error_set(error, status, "the CUDA driver cannot %s: %s (error %d)", what,
                     text ? text : "it gives no reason", result);
}

static tsr_status start_driver(struct gpu *gpu, struct error *error) {
    static const char *const names[] = {DRIVER_CALLS(LIBRARY_NAME) NULL};
    if (library_load("libcuda.so.1", names, &gpu->driver, error)) {
        error->status = TSR_ERROR_GPU;
        return error_prefix(error, "the CUDA driver cannot be loaded: ");
    }
    static const char *const recent[] = {RECENT_DRIVER_CALLS(LIBRARY_NAME) NULL};
    gpu->info.is_recent = !library_load("libcuda.so.1", recent, &gpu->recent, &(struct error){0});
    int result = gpu->driver.cuInit(0);
    if (!result) result = gpu->driver.cuDriverGetVersion(&gpu->info.driver_version);
    if (!result) result = gpu->driver.cuDeviceGetCount(&gpu->info.count);
    return gpu_check(gpu, result, "start", error);
}

static tsr_status choose_device(struct gpu *gpu, int local_rank, struct error *error) {
    const struct driver *cu = &gpu->driver;
    struct gpu_info *info = &gpu->info;
    if (info->count < 1) return error_set(error, TSR_ERROR_GPU, "the CUDA driver sees no GPU");
    info->index = local_rank % info->count;
    if (local_rank == GPU_CURRENT && cu->cuCtxGetDevice(&info->index))
        return error_set(error, TSR_ERROR_GPU,
                         "none is current on this thread; call cudaSetDevice before tsr_init, and "
                         "before CUDA 12, cudaFree(0) too");

    int major = 0;
    int minor = 0;
    int result = cu->cuDeviceGet(&gpu->device, info->index);
    int device = gpu->device;
    if (!result) result = cu->cuDeviceGetName(info->name, sizeof info->name, device);
    if (!result) result = cu->cuDeviceGetUuid_v2(info->uuid, device);
    if (!result) result = cu->cuDeviceTotalMem_v2(&info->memory, device);
    if (!result) result = cu->cuDeviceGetAttribute(&major, DRIVER_DEVICE_MAJOR, device);
    if (!result) result = cu->cuDeviceGetAttribute(&minor, DRIVER_DEVICE_MINOR, device);
    if (!result)
        result = cu->cuDeviceGetAttribute(&gpu->max_pitch, DRIVER_DEVICE_MAX_PITCH, device);
    if (!result)
        result = cu->cuDeviceGetAttribute(&info->limits.multiprocessors,
                                          DRIVER_DEVICE_MULTIPROCESSORS, device);
    if (!result)
        result = cu->cuDeviceGetAttribute(&info->limits.shared, DRIVER_DEVICE_MOST_SHARED, device);
    if (!result) result = cu->cuDevicePrimaryCtxRetain(&gpu->context, device);
    info->arch = info->limits.arch = 10 * major + minor;

    char pci_id[32];
    if (!result && info->arch >= FIRST_ARCH_WITH_FABRIC &&
        !cu->cuDeviceGetPCIBusId(pci_id, sizeof pci_id, device))
        fabric_identify(pci_id, info);
    return gpu_check(gpu, result, "open the GPU", error);
}

static tsr_status create_pool(struct gpu *gpu, struct error *error) {
    const struct driver *cu = &gpu->driver;
    struct driver_pool_properties properties = {
        .allocation_type = DRIVER_POOL_PINNED,
        .location_type = DRIVER_POOL_ON_DEVICE,
        .location = gpu->device,
    };
    /* By default a pool gives its memory back at each synchronisation. It may also make a stream
     * wait for another's release, and so for a collective that the first has yet to feed. */
    uint64_t keep = UINT64_MAX;
    int no = 0;
    int result = cu->cuMemPoolCreate(&gpu->pool, &properties);
    if (!result)
        result = cu->cuMemPoolSetAttribute(gpu->pool, DRIVER_POOL_RELEASE_THRESHOLD, &keep);
    if (!result) result = cu->cuMemPoolSetAttribute(gpu->pool, DRIVER_POOL_MAY_ADD_WAITS, &no);
    return gpu_check(gpu, result, "create a memory pool", error);
}

static tsr_status compile_kernels(struct gpu *gpu, struct error *error) {
    char log[512] = "";
    int options[] = {DRIVER_JIT_LOG, DRIVER_JIT_LOG_SIZE};
    void *values[] = {log, (void *)sizeof log};
    char *text = ptx_generate();
    int result =
        gpu->driver.cuModuleLoadDataEx(&gpu->module, text, COUNT_OF(options), options, values);
    free(text);

    tsr_status status = gpu_check(gpu, result, "compile the runtime's kernels", error);
    return status && *log ? error_prefix(error, "%s: ", log) : status;
}

/* Asking for a kernel loads it. Left until its first launch, that could wait for the whole device,
 * and so for a collective that never ends without the launch. */
static tsr_status load_kernels(struct gpu *gpu, struct error *error) {
    int result = 0;
    for (int action = 0; action < KERNEL_ACTIONS; action++)
        for (tsr_dtype dtype = TSR_F16; !result && dtype_is_number(dtype); dtype++)
            result = gpu->driver.cuModuleGetFunction(&gpu->kernels[action][dtype], gpu->module,
                                                     ptx_kernel_name(action, dtype).text);
    for (int word = 1; !result && word <= KERNEL_CHUNK; word *= 2)
        result = gpu->driver.cuModuleGetFunction(&gpu->conversions[word], gpu->module,
                                                 ptx_conversion_name(word).text);
    if (!result) result = gpu->driver.cuModuleGetFunction(&gpu->pause, gpu->module, PAUSE_KERNEL);
    return gpu_check(gpu, result, "load the runtime's kernels", error);
}

static tsr_status fill_context(struct gpu *gpu, struct error *error) {
    tsr_status status =
        gpu_check(gpu, gpu->driver.cuCtxPushCurrent_v2(gpu->context), "enter the GPU", error);
    if (status) return status;

    status = create_pool(gpu, error);
    if (!status) status = compile_kernels(gpu, error);
    if (!status) status = load_kernels(gpu, error);
    gpu->driver.cuCtxPopCurrent_v2(&(struct CUctx_st *){NULL});
    return status;
}

struct gpu *gpu_open(int local_rank, struct error *error) {
    struct gpu *gpu = NEW(struct gpu);
    if (start_driver(gpu, error) || choose_device(gpu, local_rank, error) ||
        fill_context(gpu, error)) {
        gpu_close(gpu);
        return NULL;
    }
    return gpu;
}

void gpu_close(struct gpu *gpu) {
    if (!gpu) return;
    const struct driver *cu = &gpu->driver;
    if (gpu->context && !cu->cuCtxPushCurrent_v2(gpu->context)) {
        studio_close(gpu);
        kernels_unload(gpu);
        if (gpu->module) cu->cuModuleUnload(gpu->module);
        if (gpu->pool) cu->cuMemPoolDestroy(gpu->pool);
        cu->cuCtxPopCurrent_v2(&(struct CUctx_st *){NULL});
    }
    free(gpu);
}

const struct gpu_info *gpu_describe(const struct gpu *gpu) {
    return &gpu->info;
}

tsr_status gpu_enter(struct gpu *gpu, struct error *error) {
    return gpu_check(gpu, gpu->driver.cuCtxSetCurrent(gpu->context), "enter the GPU", error);
}

tsr_status gpu_stream_create(struct gpu *gpu, gpu_stream *stream, struct error *error) {
    int result = gpu->driver.cuStreamCreate(stream, DRIVER_STREAM_NON_BLOCKING);
    return gpu_check(gpu, result, "create a stream", error);
}

void gpu_stream_destroy(struct gpu *gpu, gpu_stream stream) {
    if (stream) gpu->driver.cuStreamDestroy_v2(stream);
}

tsr_status gpu_stream_wait(struct gpu *gpu, gpu_stream stream, gpu_event event,
                           struct error *error) {
    return gpu_check(gpu, gpu->driver.cuStreamWaitEvent(stream, event, 0), "order streams", error);
}

tsr_status gpu_stream_finish(struct gpu *gpu, gpu_stream stream, struct error *error) {
    return gpu_check(gpu, gpu->driver.cuStreamSynchronize(stream), "finish its work", error);
}

bool gpu_stream_is_busy(struct gpu *gpu, gpu_stream stream) {
    return gpu->driver.cuStreamQuery(stream) == DRIVER_NOT_READY;
}

tsr_status gpu_stream_call(struct gpu *gpu, gpu_stream stream, void (*function)(void *),
                           void *argument, struct error *error) {
    int result = gpu->driver.cuLaunchHostFunc(stream, function, argument);
    return gpu_check(gpu, result, "finish its work", error);
}

tsr_status gpu_pause(struct gpu *gpu, gpu_stream stream, int64_t ns, struct error *error) {
    int result =
        gpu->driver.cuLaunchKernel(gpu->pause, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&ns}, NULL);
    return gpu_check(gpu, result, "launch one of the runtime's kernels", error);
}

tsr_status gpu_timed_event_create(struct gpu *gpu, gpu_event *event, struct error *error) {
    return gpu_check(gpu, gpu->driver.cuEventCreate(event, 0), "create an event", error);
}

tsr_status gpu_time_between(struct gpu *gpu, gpu_event first, gpu_event second, int64_t *ns,
                            struct error *error) {
    float ms = 0;
    int result = gpu->driver.cuEventElapsedTime(&ms, first, second);
    *ns = (int64_t)((double)ms * 1e6);
    return gpu_check(gpu, result, "time its work", error);
}

tsr_status gpu_timer_create(struct gpu *gpu, gpu_event timer[2], struct error *error) {
    return gpu_timed_event_create(gpu, &timer[0], error)
               ?: gpu_timed_event_create(gpu, &timer[1], error);
}

tsr_status gpu_timer_read(struct gpu *gpu, gpu_event timer[2], int64_t *ns, struct error *error) {
    return gpu_check(gpu, gpu->driver.cuEventSynchronize(timer[1]), "finish its work", error)
               ?: gpu_time_between(gpu, timer[0], timer[1], ns, error);
}

tsr_status gpu_event_create(struct gpu *gpu, gpu_event *event, struct error *error) {
    int result = gpu->driver.cuEventCreate(event, DRIVER_EVENT_NO_TIMING);
    return gpu_check(gpu, result, "create an event", error);
}

void gpu_event_destroy(struct gpu *gpu, gpu_event event) {
    if (event) gpu->driver.cuEventDestroy_v2(event);
}

tsr_status gpu_event_record(struct gpu *gpu, gpu_event event, gpu_stream stream,
                            struct error *error) {
    return gpu_check(gpu, gpu->driver.cuEventRecord(event, stream), "record an event", error);
}

tsr_status gpu_event_query(struct gpu *gpu, gpu_event event, bool *done, struct error *error) {
    int result = gpu->driver.cuEventQuery(event);
    *done = result == 0;
    if (*done) pool_trim(gpu, event);
    return gpu_check(gpu, result == DRIVER_NOT_READY ? 0 : result, "finish its work", error);
}

tsr_status gpu_allocate(struct gpu *gpu, gpu_stream stream, size_t size, void **data,
                        struct error *error) {
    *data = NULL;
    gpu->allocation_count++;
    if (gpu->recording) return error_set(error, TSR_ERROR_MEMORY, "a graph cannot allocate");
    uint64_t address = 0;
    int result =
        size > gpu->info.memory
            ? DRIVER_OUT_OF_MEMORY
            : gpu->driver.cuMemAllocFromPoolAsync(&address, size ? size : 1, gpu->pool, stream);
    *data = (void *)address;
    if (result == DRIVER_OUT_OF_MEMORY)
        return error_set(error, TSR_ERROR_MEMORY,
                         "GPU %d, which has %zu bytes in all, has no room for %zu more",
                         gpu->info.index, gpu->info.memory, size);
    return gpu_check(gpu, result, "allocate memory", error);
}

tsr_status gpu_release(struct gpu *gpu, gpu_stream stream, void *data, struct error *error) {
    int result = data ? gpu->driver.cuMemFreeAsync((uintptr_t)data, stream) : 0;
    gpu->may_have_surplus = true;
    return gpu_check(gpu, result, "release memory", error);
}

uint64_t gpu_allocation_count(const struct gpu *gpu) {
    return gpu->allocation_count;
}
