/* The CUDA back end's table: opening a GPU, and its streams, events and faults.
 *
 * The runtime uses the primary context, which cudart, cuBLAS and NCCL share. Like cudart, it never
 * releases that context, because handles that libraries created there outlive any one runtime. */
#include "device/cuda/private.h"

#include "device/cuda/nvrtc.h"

#include <stdio.h>

enum { FIRST_ARCH_WITH_FABRIC = 90 };

tsr_status cuda_check(const struct cuda *cuda, int result, const char *what, struct error *error) {
    if (!result) return TSR_OK;
    const char *text = NULL;
    cuda->driver.cuGetErrorString(result, &text);
    tsr_status status = result == DRIVER_OUT_OF_MEMORY ? TSR_ERROR_MEMORY : TSR_ERROR_GPU;
    return error_set(error, status, "%s cannot %s: %s (error %d)", cuda->subject, what,
                     text ? text : "it gives no reason", result);
}

int cuda_start_driver(struct cuda *cuda) {
    int result = cuda->driver.cuInit(0);
    if (!result) result = cuda->driver.cuDriverGetVersion(&cuda->base.info.driver_version);
    if (!result) result = cuda->driver.cuDeviceGetCount(&cuda->base.info.count);
    return result;
}

static tsr_status start_driver(struct cuda *cuda, struct error *error) {
    static const char *const names[] = {DRIVER_CALLS(LIBRARY_NAME) NULL};
    if (library_load("libcuda.so.1", names, &cuda->driver, error)) {
        error->status = TSR_ERROR_GPU;
        return error_prefix(error, "the CUDA driver cannot be loaded: ");
    }
    static const char *const recent[] = {RECENT_DRIVER_CALLS(LIBRARY_NAME) NULL};
    cuda->is_recent = !library_load("libcuda.so.1", recent, &cuda->recent, &(struct error){0});
    int result = cuda_start_driver(cuda);
    int version = cuda->base.info.driver_version;
    snprintf(cuda->base.info.driver_name, sizeof cuda->base.info.driver_name, "CUDA %d.%d",
             version / 1000, version % 1000 / 10);
    return cuda_check(cuda, result, "start", error);
}

static bool has_joined(const struct nvml_fabric *fabric) {
    /* GPUs that are switched inside one host report a cluster of zeros, which names no fabric. */
    static const unsigned char none[sizeof fabric->cluster];
    return fabric->state == FABRIC_JOINED && fabric->status == 0 &&
           memcmp(fabric->cluster, none, sizeof none) != 0;
}

/* Only NVML knows the clique, and a GPU is usable without the answer. */
void cuda_identify_fabric(const char *pci_id, struct device_info *info) {
    static const char *const names[] = {NVML_CALLS(LIBRARY_NAME) NULL};
    struct nvml nvml;
    struct error ignored;
    if (library_load("libnvidia-ml.so.1", names, &nvml, &ignored) || nvml.nvmlInit_v2()) return;

    void *device;
    struct nvml_fabric fabric = {.version = FABRIC_VERSION};
    if (!nvml.nvmlDeviceGetHandleByPciBusId_v2(pci_id, &device) &&
        !nvml.nvmlDeviceGetGpuFabricInfoV(device, &fabric) && has_joined(&fabric)) {
        memcpy(info->fabric, fabric.cluster, sizeof fabric.cluster);
        memcpy(info->fabric + sizeof fabric.cluster, &fabric.clique, sizeof fabric.clique);
    }
    nvml.nvmlShutdown();
}

tsr_status cuda_choose_device(struct cuda *cuda, int number, struct error *error) {
    const struct driver *cu = &cuda->driver;
    struct device_info *info = &cuda->base.info;
    if (info->count < 1) return error_set(error, TSR_ERROR_GPU, "%s sees no GPU", cuda->subject);
    info->index = number % info->count;
    if (number == DEVICE_CURRENT && cu->cuCtxGetDevice(&info->index))
        return error_set(error, TSR_ERROR_GPU,
                         "none is current on this thread; call cudaSetDevice before tsr_init, and "
                         "before CUDA 12, cudaFree(0) too");

    int major = 0;
    int minor = 0;
    int result = cu->cuDeviceGet(&cuda->device, info->index);
    int device = cuda->device;
    if (!result) result = cu->cuDeviceGetName(info->name, sizeof info->name, device);
    if (!result) result = cu->cuDeviceGetUuid_v2(info->uuid, device);
    if (!result) result = cu->cuDeviceTotalMem_v2(&info->memory, device);
    if (!result) result = cu->cuDeviceGetAttribute(&major, DRIVER_DEVICE_MAJOR, device);
    if (!result) result = cu->cuDeviceGetAttribute(&minor, DRIVER_DEVICE_MINOR, device);
    if (!result)
        result = cu->cuDeviceGetAttribute(&cuda->max_pitch, DRIVER_DEVICE_MAX_PITCH, device);
    if (!result)
        result = cu->cuDeviceGetAttribute(&info->limits.multiprocessors,
                                          DRIVER_DEVICE_MULTIPROCESSORS, device);
    if (!result)
        result = cu->cuDeviceGetAttribute(&info->limits.shared, DRIVER_DEVICE_MOST_SHARED, device);
    if (!result) result = cu->cuDevicePrimaryCtxRetain(&cuda->context, device);
    info->arch = cuda->capability = 10 * major + minor;
    gpu_info_complete(&info->limits, TSR_PROCESSOR_CUDA, info->arch);

    char pci_id[32];
    if (!result && info->arch >= FIRST_ARCH_WITH_FABRIC &&
        !cu->cuDeviceGetPCIBusId(pci_id, sizeof pci_id, device))
        cuda_identify_fabric(pci_id, info);
    return cuda_check(cuda, result, "open the GPU", error);
}

static tsr_status compile_kernels(struct cuda *cuda, struct error *error) {
    char log[512] = "";
    int options[] = {DRIVER_JIT_LOG, DRIVER_JIT_LOG_SIZE};
    void *values[] = {log, (void *)sizeof log};
    char *text = ptx_generate();
    int result =
        cuda->driver.cuModuleLoadDataEx(&cuda->module, text, COUNT_OF(options), options, values);
    free(text);

    tsr_status status = cuda_check(cuda, result, "compile the runtime's kernels", error);
    return status && *log ? error_prefix(error, "%s: ", log) : status;
}

/* Asking for a kernel loads it. A kernel that was loaded only at its first launch could wait for
 * the whole device, and so for a collective that cannot end without that launch. */
static tsr_status load_ptx(struct cuda *cuda, struct error *error) {
    if (compile_kernels(cuda, error)) return error->status;
    int result = 0;
    for (int action = 0; action < KERNEL_ACTIONS; action++)
        EACH_NUMBER_DTYPE(dtype)
            if (!result && ptx_has_kernel(action, dtype))
                result =
                    cuda->driver.cuModuleGetFunction(&cuda->kernels[action][dtype], cuda->module,
                                                     ptx_kernel_name(action, dtype).text);
    for (int action = 0; action < LIST_ACTIONS; action++)
        EACH_NUMBER_DTYPE(dtype)
            if (!result && ptx_has_kernel(action, dtype))
                result = cuda->driver.cuModuleGetFunction(&cuda->list_kernels[action][dtype],
                                                          cuda->module,
                                                          ptx_list_name(action, dtype).text);
    for (int word = 1; !result && word <= KERNEL_CHUNK; word *= 2)
        result = cuda->driver.cuModuleGetFunction(&cuda->conversions[word], cuda->module,
                                                  ptx_conversion_name(word).text);
    if (!result)
        result = cuda->driver.cuModuleGetFunction(&cuda->pause, cuda->module, PAUSE_KERNEL);
    return cuda_check(cuda, result, "load the runtime's kernels", error);
}

tsr_status cuda_fill_context(struct cuda *cuda,
                             tsr_status (*load_kernels)(struct cuda *, struct error *),
                             struct error *error) {
    tsr_status status = cuda_check(cuda, cuda_push_context(cuda), "enter the GPU", error);
    if (status) return status;

    status = cuda_create_pool(cuda, error);
    if (!status) status = load_kernels(cuda, error);
    cuda_pop_context(cuda);
    return status;
}

static void close_device(struct device *device) {
    struct cuda *cuda = cuda_of(device);
    if (cuda->context && !cuda_push_context(cuda)) {
        cuda_close_graphs(cuda);
        cuda_unload_operators(cuda);
        if (cuda->module) cuda->driver.cuModuleUnload(cuda->module);
        if (cuda->pool) cuda->driver.cuMemPoolDestroy(cuda->pool);
        cuda_pop_context(cuda);
    }
    free(cuda);
}

static struct device *open_device(int number, struct error *error) {
    struct cuda *cuda = NEW(struct cuda);
    cuda->table = cuda_backend;
    cuda->base.backend = &cuda->table;
    cuda->subject = "the CUDA driver";
    if (start_driver(cuda, error) || cuda_choose_device(cuda, number, error) ||
        cuda_fill_context(cuda, load_ptx, error)) {
        close_device(&cuda->base);
        return NULL;
    }
    if (!cuda->is_recent) {
        cuda->table.kernels = NULL;
        cuda->table.command_graphs = NULL;
        cuda->table.allocate_mapped = NULL;
        cuda->base.why_no_kernels = "the driver is older than CUDA 12.4";
    }
    return &cuda->base;
}

static tsr_status enter(struct device *device, struct error *error) {
    const struct cuda *cuda = cuda_of(device);
    return cuda_check(cuda, cuda->driver.cuCtxSetCurrent(cuda->context), "enter the GPU", error);
}

/* ---- Streams ---- */

static tsr_status create_queue(struct device *device, void **native, struct error *error) {
    const struct cuda *cuda = cuda_of(device);
    struct CUstream_st *stream = NULL;
    int result = cuda->driver.cuStreamCreate(&stream, DRIVER_STREAM_NON_BLOCKING);
    *native = result ? NULL : stream;
    return cuda_check(cuda, result, "create a stream", error);
}

static void destroy_queue(struct queue *queue) {
    cuda_of(queue->device)->driver.cuStreamDestroy_v2(queue->native);
}

/* The per-thread default stream means another stream on each thread. The legacy default stream
 * waits for all of those, and they wait for it. */
static void *share_queue(void *native) {
    enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };
    return (uintptr_t)native == PER_THREAD_STREAM ? (void *)LEGACY_STREAM : native;
}

static tsr_status finish(struct queue *queue, struct error *error) {
    const struct cuda *cuda = cuda_of(queue->device);
    int result = cuda->driver.cuStreamSynchronize(queue->native);
    return cuda_check(cuda, result, "finish its work", error);
}

static bool is_busy(struct queue *queue) {
    return cuda_of(queue->device)->driver.cuStreamQuery(queue->native) == DRIVER_NOT_READY;
}

static tsr_status notify(struct queue *queue, void (*function)(void *), void *argument,
                         struct error *error) {
    const struct cuda *cuda = cuda_of(queue->device);
    int result = cuda->driver.cuLaunchHostFunc(queue->native, function, argument);
    return cuda_check(cuda, result, "finish its work", error);
}

static tsr_status delay(struct queue *queue, int64_t ns, struct error *error) {
    const struct cuda *cuda = cuda_of(queue->device);
    int result = cuda->driver.cuLaunchKernel(cuda->pause, 1, 1, 1, 1, 1, 1, 0, queue->native,
                                             (void *[]){&ns}, NULL);
    return cuda_check(cuda, result, "launch one of the runtime's kernels", error);
}

/* ---- Events ---- */

static struct CUevent_st *native_event(struct device_event *event) {
    return (struct CUevent_st *)event;
}

static tsr_status create_event(struct device *device, bool timed, struct device_event **event,
                               struct error *error) {
    const struct cuda *cuda = cuda_of(device);
    struct CUevent_st *created = NULL;
    int result = cuda->driver.cuEventCreate(&created, timed ? 0 : DRIVER_EVENT_NO_TIMING);
    *event = result ? NULL : (struct device_event *)created;
    return cuda_check(cuda, result, "create an event", error);
}

static void destroy_event(struct device *device, struct device_event *event) {
    cuda_of(device)->driver.cuEventDestroy_v2(native_event(event));
}

static tsr_status record_event(struct queue *queue, struct device_event *event,
                               struct error *error) {
    const struct cuda *cuda = cuda_of(queue->device);
    int result = cuda->driver.cuEventRecord(native_event(event), queue->native);
    return cuda_check(cuda, result, "record an event", error);
}

static tsr_status wait_for_event(struct queue *queue, struct device_event *event,
                                 struct error *error) {
    const struct cuda *cuda = cuda_of(queue->device);
    int result = cuda->driver.cuStreamWaitEvent(queue->native, native_event(event), 0);
    return cuda_check(cuda, result, "order streams", error);
}

static tsr_status query_event(struct device *device, struct device_event *event, bool *happened,
                              struct error *error) {
    struct cuda *cuda = cuda_of(device);
    int result = cuda->driver.cuEventQuery(native_event(event));
    *happened = result == 0;
    if (*happened) cuda_trim_pool(cuda, native_event(event));
    return cuda_check(cuda, result == DRIVER_NOT_READY ? 0 : result, "finish its work", error);
}

static tsr_status elapsed(struct device *device, struct device_event *first,
                          struct device_event *second, int64_t *ns, struct error *error) {
    const struct cuda *cuda = cuda_of(device);
    float ms = 0;
    int result = cuda->driver.cuEventElapsedTime(&ms, native_event(first), native_event(second));
    *ns = (int64_t)((double)ms * 1e6);
    return cuda_check(cuda, result, "time its work", error);
}

/* ---- Faults ---- */

static bool has_faulted(struct queue *queue, struct error *error) {
    const struct cuda *cuda = cuda_of(queue->device);
    int result = cuda->driver.cuStreamQuery(queue->native);
    if (result < DRIVER_FIRST_FAULT || result > DRIVER_LAST_FAULT) return false;
    const char *text = NULL;
    cuda->driver.cuGetErrorString(result, &text);
    error_format(error, TSR_ERROR_GPU, "%s (error %d)", text ? text : "no reason is given", result);
    return true;
}

static bool write_marker(struct queue *queue, uint32_t *marker, uint32_t value) {
    const struct cuda *cuda = cuda_of(queue->device);
    return !cuda->recent.cuStreamWriteValue32_v2(queue->native, (uintptr_t)marker, value, 0);
}

static const struct fault_ops cuda_faults = {
    .has_faulted = has_faulted,
    .write_marker = write_marker,
};

const struct backend cuda_backend = {
    .name = "CUDA",
    .processor = TSR_PROCESSOR_CUDA,
    .open = open_device,
    .close = close_device,
    .free_memory = cuda_free_memory,
    .owns = cuda_owns,
    .enter = enter,
    .allocate = cuda_allocate,
    .release = cuda_release,
    .pin = cuda_pin,
    .unpin = cuda_unpin,
    .allocate_mapped = cuda_allocate_mapped,
    .release_mapped = cuda_release_mapped,
    .upload = cuda_upload,
    .download = cuda_download,
    .copy = cuda_copy,
    .fill = cuda_fill,
    .fold = cuda_fold,
    .move_list = cuda_move_list,
    .convert = cuda_convert,
    .create_queue = create_queue,
    .destroy_queue = destroy_queue,
    .finish = finish,
    .is_busy = is_busy,
    .notify = notify,
    .share_queue = share_queue,
    .delay = delay,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record = record_event,
    .wait = wait_for_event,
    .query = query_event,
    .elapsed = elapsed,
    .kernels = &cuda_kernels,
    .compiler = &nvrtc_compiler,
    .command_graphs = &cuda_graphs,
    .faults = &cuda_faults,
    .ipc = &cuda_ipc,
    .ccl = &nccl_ops,
};
