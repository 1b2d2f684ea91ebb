/* The OpenCL back end's table: opening a device, and its queues and events. */
#include "device/opencl/private.h"

#include <glob.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

enum { OLDEST_VERSION = 12, MOST_PLATFORMS = 16, MOST_DEVICES = 64 };

struct opencl_calls ocl;
extern const struct backend opencl_backend;

static struct error load_failure;

static void load_library(void) {
    static const char *const names[] = {OPENCL_CALLS(LIBRARY_NAME) NULL};
    if (!library_load("libOpenCL.so.1", names, &ocl, &load_failure)) return;
    load_failure.status = TSR_ERROR_GPU;
    error_prefix(&load_failure, "OpenCL cannot be loaded: ");
}

tsr_status opencl_load(int driver_version, struct error *error) {
    (void)driver_version;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    if (load_failure.status) *error = load_failure;
    return load_failure.status;
}

tsr_status opencl_check(int result, const char *what, struct error *error) {
    if (!result) return TSR_OK;
    if (result == OPENCL_MEM_OBJECT_ALLOCATION_FAILURE || result == OPENCL_OUT_OF_HOST_MEMORY)
        return error_set(error, TSR_ERROR_MEMORY, "OpenCL cannot %s: out of memory (error %d)",
                         what, result);
    return error_set(error, TSR_ERROR_GPU, "OpenCL cannot %s (error %d)", what, result);
}

/* ---- Devices ---- */

/* Lists those of the first platform that has any of this type, and returns their number. */
static int list_devices(uint64_t type, struct _cl_device_id *ids[MOST_DEVICES]) {
    struct _cl_platform_id *platforms[MOST_PLATFORMS];
    unsigned platform_count = 0, count = 0;
    hold_standard_descriptors();
    if (ocl.clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count)) return 0;
    for (unsigned p = 0; p < platform_count && p < MOST_PLATFORMS; p++)
        if (!ocl.clGetDeviceIDs(platforms[p], type, MOST_DEVICES, ids, &count) && count)
            return (int)min64(count, MOST_DEVICES);
    return 0;
}

/* Starting OpenCL starts all its drivers, and one for CPUs brings a compiler, threads and signal
 * handlers. So that is left undone on a host where Linux shows no GPU. */
static bool finds_gpu(struct error *error) {
    glob_t found;
    bool has_file = !glob("/dev/{dri/renderD*,nvidiactl,kfd,dxg,mali*}", GLOB_BRACE, NULL, &found);
    globfree(&found);
    if (has_file && opencl_load(0, error)) return false;
    if (has_file && list_devices(OPENCL_DEVICE_TYPE_GPU, (struct _cl_device_id *[MOST_DEVICES]){0}))
        return true;
    error_format(error, TSR_ERROR_GPU,
                 "OpenCL has no GPU, and takes other devices only with TSR_GPU=opencl");
    return false;
}

/* Numbers of any width, on a little-endian host. It gives 0 if there is no answer. */
static uint64_t device_number(const struct opencl *opencl, unsigned what) {
    uint64_t value = 0;
    ocl.clGetDeviceInfo(opencl->id, what, sizeof value, &value, NULL);
    return value;
}

static int device_limit(const struct opencl *opencl, unsigned what) {
    return (int)min64((int64_t)device_number(opencl, what), INT32_MAX);
}

static char *device_text(const struct opencl *opencl, unsigned what) {
    size_t size = 0;
    ocl.clGetDeviceInfo(opencl->id, what, 0, NULL, &size);
    char *text = memory_zeroed(size + 1, 1);
    ocl.clGetDeviceInfo(opencl->id, what, size, text, NULL);
    return text;
}

/* A device may have no UUID, or the same one as its like on another host. */
static void identify(struct opencl *opencl) {
    struct device_info *info = &opencl->base.info;
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    ocl.clGetDeviceInfo(opencl->id, OPENCL_DEVICE_UUID_KHR, sizeof info->uuid, info->uuid, NULL);
    struct digest key =
        digest_bytes(digest_string(DIGEST_EMPTY, host), info->uuid, sizeof info->uuid);
    key = digest_add(key, (uint64_t)info->index);
    memcpy(info->uuid, &key, sizeof info->uuid);
}

static void describe(struct opencl *opencl) {
    struct device_info *info = &opencl->base.info;
    char *name = device_text(opencl, OPENCL_DEVICE_NAME);
    char *version = device_text(opencl, OPENCL_DEVICE_VERSION); /* as in "OpenCL 3.0 ..." */
    char *driver = device_text(opencl, OPENCL_DRIVER_VERSION);
    char *extensions = device_text(opencl, OPENCL_DEVICE_EXTENSIONS);
    const char *digits = version + strcspn(version, "0123456789");
    info->arch = strlen(digits) < 3 ? 0 : 10 * (digits[0] - '0') + digits[2] - '0';
    info->driver_version = (int)(disk_digest_string(DIGEST_EMPTY, driver).a & INT32_MAX);
    snprintf(info->name, sizeof info->name, "%s", name);
    snprintf(info->driver_name, sizeof info->driver_name, "OpenCL %.3s, %s", digits, driver);
    info->memory = device_number(opencl, OPENCL_DEVICE_GLOBAL_MEM_SIZE);
    info->limits = (tsr_gpu_info){
        .arch = info->arch,
        .multiprocessors = device_limit(opencl, OPENCL_DEVICE_MAX_COMPUTE_UNITS),
        .shared = device_limit(opencl, OPENCL_DEVICE_LOCAL_MEM_SIZE),
        .processor = TSR_PROCESSOR_OPENCL,
        .warp = 1,
        .threads = device_limit(opencl, OPENCL_DEVICE_MAX_WORK_GROUP_SIZE),
        .argument_bytes = device_limit(opencl, OPENCL_DEVICE_MAX_PARAMETER_SIZE),
        .has_f64 = strstr(extensions, "cl_khr_fp64") != NULL,
        .has_atomics64 = strstr(extensions, "cl_khr_int64_base_atomics") != NULL,
        .is_cpu = !(device_number(opencl, OPENCL_DEVICE_TYPE) & OPENCL_DEVICE_TYPE_GPU)};
    opencl->float_features = device_number(opencl, OPENCL_DEVICE_SINGLE_FP_CONFIG);
    opencl->largest_buffer = device_number(opencl, OPENCL_DEVICE_MAX_MEM_ALLOC_SIZE);
    identify(opencl);
    free(name);
    free(version);
    free(driver);
    free(extensions);
}

static tsr_status start(struct opencl *opencl, int number, struct error *error) {
    struct device_info *info = &opencl->base.info;
    struct _cl_device_id *ids[MOST_DEVICES];
    if (number == DEVICE_CURRENT)
        return error_set(error, TSR_ERROR_GPU, "OpenCL has no current device");
    if (opencl_load(0, error)) return error->status;
    info->count =
        list_devices(OPENCL_DEVICE_TYPE_GPU, ids) ?: list_devices(OPENCL_DEVICE_TYPE_ALL, ids);
    if (!info->count) return error_set(error, TSR_ERROR_GPU, "OpenCL has no device");
    opencl->id = ids[info->index = number % info->count];
    describe(opencl);
    if (info->arch < OLDEST_VERSION || device_number(opencl, OPENCL_DEVICE_ADDRESS_BITS) != 64)
        return error_set(error, TSR_ERROR_GPU, "%s lacks OpenCL 1.2 or 64-bit addresses",
                         info->name);
    int result;
    opencl->context = ocl.clCreateContext(NULL, 1, &opencl->id, NULL, NULL, &result);
    return opencl_check(result, "open the device", error);
}

static struct device *open_device(int number, struct error *error) {
    struct opencl *opencl = NEW(struct opencl);
    opencl->base.backend = &opencl_backend;
    if (!start(opencl, number, error)) return &opencl->base;
    free(opencl);
    return NULL;
}

static void close_device(struct device *device) {
    struct opencl *opencl = opencl_of(device);
    opencl_close_memory(opencl);
    ocl.clReleaseContext(opencl->context);
    free((void *)opencl->queues.at);
    free(opencl);
}

/* OpenCL does not say what other processes have taken. */
static tsr_status free_memory(struct device *device, size_t *bytes, struct error *error) {
    (void)error;
    *bytes = device->info.memory;
    return TSR_OK;
}

/* ---- Queues ---- */

static tsr_status create_queue(struct device *device, void **native, struct error *error) {
    struct opencl *opencl = opencl_of(device);
    int result;
    struct _cl_command_queue *handle =
        ocl.clCreateCommandQueue(opencl->context, opencl->id, 0, &result);
    if (result) return opencl_check(result, "create a queue", error);
    struct opencl_queue *queue = *native = NEW(struct opencl_queue);
    queue->handle = handle;
    VEC_PUSH(&opencl->queues, queue);
    return TSR_OK;
}

/* Work that has ended follows the reading back of any failure that could have spoilt it. */
static tsr_status check_ended(const struct opencl *opencl, int result, struct error *error) {
    VEC_EACH(each, &opencl->queues) {
        const struct opencl_queue *queue = *each;
        if (result || !queue->failure.has_failed) continue;
        ocl.clFinish(queue->handle);
        return error_set(error, TSR_ERROR_GPU, "a kernel failed: %.*s",
                         (int)sizeof queue->failure.text, queue->failure.text);
    }
    return opencl_check(result, "finish its work", error);
}

/* OpenCL may call a callback after its event has been seen to happen. */
static tsr_status finish(struct queue *queue, struct error *error) {
    const struct opencl_queue *own = queue->native;
    int result = ocl.clFinish(handle_of(queue));
    while (!result && atomic_load(&own->callbacks))
        sched_yield();
    return check_ended(opencl_of(queue->device), result, error);
}

static void destroy_queue(struct queue *queue) {
    struct opencl *opencl = opencl_of(queue->device);
    struct opencl_queue *own = queue->native;
    finish(queue, &(struct error){0});
    if (own->failure_buffer) ocl.clReleaseMemObject(own->failure_buffer);
    ocl.clReleaseCommandQueue(own->handle);
    VEC_EACH(each, &opencl->queues)
        if (*each == own) *each = opencl->queues.at[--opencl->queues.count];
    free(own);
}

static void *library_queue(const struct queue *queue) {
    return handle_of(queue);
}

struct callback {
    void (*function)(void *);
    void *argument;
    atomic_int *pending;
};

static void call_back(struct _cl_event *event, int state, void *given) {
    (void)event, (void)state;
    struct callback callback = *(struct callback *)given;
    free(given);
    callback.function(callback.argument);
    atomic_fetch_sub(callback.pending, 1);
}

static tsr_status notify(struct queue *queue, void (*function)(void *), void *argument,
                         struct error *error) {
    struct _cl_event *event = NULL;
    int result = opencl_mark(queue, &event);
    if (!result) {
        atomic_int *pending = &((struct opencl_queue *)queue->native)->callbacks;
        struct callback *callback = NEW(struct callback);
        *callback = (struct callback){function, argument, pending};
        atomic_fetch_add(pending, 1);
        result = ocl.clSetEventCallback(event, OPENCL_COMPLETE, call_back, callback);
        if (result) call_back(event, result, callback);
    }
    if (event) ocl.clReleaseEvent(event);
    return opencl_check(result, "finish its work", error);
}

/* ---- Events. One of OpenCL's happens only once, so each record makes a new one. ---- */

struct device_event {
    struct _cl_event *latest; /* NULL until it is recorded */
};

/* Nothing promises that work starts before its queue is flushed. */
int opencl_mark(const struct queue *queue, struct _cl_event **event) {
    if (*event) ocl.clReleaseEvent(*event);
    *event = NULL;
    return ocl.clEnqueueMarkerWithWaitList(handle_of(queue), 0, NULL, event)
               ?: ocl.clFlush(handle_of(queue));
}

int opencl_state(struct _cl_event *event) {
    int state;
    return ocl.clGetEventInfo(event, OPENCL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state,
                              NULL)
               ?: state;
}

static tsr_status create_event(struct device *device, bool timed, struct device_event **event,
                               struct error *error) {
    (void)device, (void)timed, (void)error;
    *event = NEW(struct device_event);
    return TSR_OK;
}

static void destroy_event(struct device *device, struct device_event *event) {
    (void)device;
    if (event->latest) ocl.clReleaseEvent(event->latest);
    free(event);
}

static tsr_status record_event(struct queue *queue, struct device_event *event,
                               struct error *error) {
    return opencl_check(opencl_mark(queue, &event->latest), "record an event", error);
}

static tsr_status wait_for_event(struct queue *queue, struct device_event *event,
                                 struct error *error) {
    if (!event->latest) return TSR_OK;
    int result = ocl.clEnqueueBarrierWithWaitList(handle_of(queue), 1, &event->latest, NULL);
    return opencl_check(result, "order queues", error);
}

static tsr_status query_event(struct device *device, struct device_event *event, bool *happened,
                              struct error *error) {
    int state = event->latest ? opencl_state(event->latest) : OPENCL_COMPLETE;
    tsr_status status =
        state > OPENCL_COMPLETE ? TSR_OK : check_ended(opencl_of(device), state, error);
    *happened = !status && state == OPENCL_COMPLETE;
    return status;
}

const struct backend opencl_backend = {
    .name = "OpenCL",
    .processor = TSR_PROCESSOR_OPENCL,
    .probing = PROBE_IF_CHECKING,
    .open = open_device,
    .close = close_device,
    .free_memory = free_memory,
    .finds_gpu = finds_gpu,
    .allocate = opencl_allocate,
    .release = opencl_release,
    .pin = opencl_pin,
    .unpin = opencl_unpin,
    .upload = opencl_upload,
    .download = opencl_download,
    .copy = opencl_copy,
    .fill = portable_fill,
    .fold = portable_fold,
    .move_list = portable_move_list,
    .convert = portable_convert,
    .create_queue = create_queue,
    .destroy_queue = destroy_queue,
    .finish = finish,
    .notify = notify,
    .library_queue = library_queue,
    .library_buffer = opencl_buffer,
    .create_event = create_event,
    .destroy_event = destroy_event,
    .record = record_event,
    .wait = wait_for_event,
    .query = query_event,
    .kernels = &opencl_kernels,
    .compiler = &opencl_compiler,
};
