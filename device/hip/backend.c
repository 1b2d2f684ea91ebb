/* Opening an AMD GPU, and the entries in which its table differs from CUDA's. */
#include "device/hip/hip.h"

#include <limits.h>

#include "device/portable/portable.h"

struct hip_device {
    struct cuda cuda;
    struct kernel_ops kernels;
    int clock_khz;
};

static tsr_status delay(struct queue *queue, int64_t ns, struct error *error) {
    return portable_pause(queue, ns * ((struct hip_device *)queue->device)->clock_khz / 1000000,
                          error);
}

/* The per-thread stream means another on each thread. The null stream waits for all of those. */
static void *share_queue(void *native) {
    enum { PER_THREAD_STREAM = 2 };
    return (uintptr_t)native <= PER_THREAD_STREAM ? NULL : native;
}

static tsr_status load_rccl(const char *const *names, void *calls, struct error *error) {
    return rocm_load("rccl", 1, 1, names, calls, error);
}

/* It is not known whether a captured call of RCCL's matches a peer's plain one. */
static struct ccl *open_rccl(const struct ccl_setup *setup, struct error *error) {
    struct ccl *ccl = nccl_open("RCCL", load_rccl, setup, error);
    if (ccl) ccl->may_be_captured = false;
    return ccl;
}

static const struct ccl_ops rccl_ops = {.open = open_rccl}; /* an open library has NCCL's table */

/* A GPU that has no serial number has the same UUID as its like. */
static void identify(struct cuda *cuda) {
    struct device_info *info = &cuda->base.info;
    char host[HOST_NAME_MAX + 1] = "", pci_id[32] = "";
    gethostname(host, sizeof host - 1);
    cuda->driver.cuDeviceGetPCIBusId(pci_id, sizeof pci_id - 1, cuda->device);
    struct digest key = digest_string(digest_string(DIGEST_EMPTY, host), pci_id);
    key = digest_bytes(key, info->uuid, sizeof info->uuid);
    memcpy(info->uuid, &key, sizeof info->uuid);
}

/* XGMI joins pairs of GPUs, so a GPU's speed is that of its links to the others together. */
static void find_links(struct cuda *cuda) {
    struct device_info *info = &cuda->base.info;
    int links = 0;
    for (int other = 0; other < info->count; other++) {
        uint32_t type, hops;
        links += other != cuda->device &&
                 !hip.hipExtGetLinkTypeAndHopCount(cuda->device, other, &type, &hops) &&
                 type == HIP_LINK_XGMI && hops == 1;
    }
    if (info->count > 1) info->link_speed = xgmi_speed(info->arch, links);
}

static tsr_status describe(struct hip_device *device, struct error *error) {
    struct cuda *cuda = &device->cuda;
    struct device_info *info = &cuda->base.info;
    struct hip_properties properties;
    int result = hip.hipGetDevicePropertiesR0600(&properties, cuda->device);
    if (result) return cuda_check(cuda, result, "open the GPU", error);
    properties.arch[strcspn(properties.arch, ":")] = '\0';
    if (!(info->arch = gfx_number(properties.arch)))
        return error_set(error, TSR_ERROR_GPU, "HIP's GPU has the unknown architecture \"%s\"",
                         properties.arch);
    gpu_info_complete(&info->limits, TSR_PROCESSOR_HIP, info->arch);
    snprintf(info->driver_name, sizeof info->driver_name, "HIP %d.%d",
             info->driver_version / HIP_MAJOR_UNIT,
             info->driver_version % HIP_MAJOR_UNIT / HIP_MINOR_UNIT);
    identify(cuda);
    find_links(cuda);
    result =
        hip.hipDeviceGetAttribute(&info->limits.warp, HIP_DEVICE_WARP, cuda->device)
            ?: hip.hipDeviceGetAttribute(&device->clock_khz, HIP_DEVICE_CLOCK_KHZ, cuda->device);
    return cuda_check(cuda, result, "open the GPU", error);
}

static tsr_status load_kernels(struct cuda *cuda, struct error *error) {
    return hiprtc_compiler.load(cuda->base.info.driver_version, error)
               ?: portable_load(&cuda->base, error);
}

static void fill_table(struct hip_device *device) {
    device->kernels = cuda_kernels;
    device->kernels.tensor_map = NULL;
    device->kernels.operator_source = portable_operator_source;
    device->kernels.load_operator = portable_load_operator;

    struct backend *table = &device->cuda.table;
    *table = cuda_backend;
    table->name = hip_backend.name;
    table->processor = hip_backend.processor;
    table->open = hip_backend.open;
    table->compiler = hip_backend.compiler;
    table->ccl = hip_backend.ccl;
    table->kernels = &device->kernels;
    table->copy = portable_copy;
    table->fill = portable_fill;
    table->fold = portable_fold;
    table->move_list = portable_move_list;
    table->convert = portable_convert;
    table->delay = delay;
    table->share_queue = share_queue;
    table->faults = NULL; /* HIP ends the process at a fault */
    device->cuda.base.backend = table;
}

static tsr_status start(struct hip_device *device, int number, struct error *error) {
    struct cuda *cuda = &device->cuda;
    if (hip_load_driver(cuda, error)) return error->status;
    int result = cuda_start_driver(cuda);
    if (result == HIP_NO_DEVICE)
        return error_set(error, TSR_ERROR_GPU, "HIP's runtime sees no GPU");
    return cuda_check(cuda, result, "start", error) ?: cuda_choose_device(cuda, number, error)
        ?: describe(device, error) ?: cuda_fill_context(cuda, load_kernels, error);
}

/* HIP 6 mishandles a capture in which streams wait for each other, or an event is used again. It
 * also replays only a graph without branches from prepared packets. So graphs are captured in line.
 */
static struct device *open_device(int number, struct error *error) {
    struct hip_device *device = NEW(struct hip_device);
    fill_table(device);
    device->cuda.subject = "HIP's runtime";
    device->cuda.captures_in_line = true;
    if (!start(device, number, error)) return &device->cuda.base;
    device_close(&device->cuda.base);
    return NULL;
}

/* Only an open device has the whole table. */
const struct backend hip_backend = {
    .name = "HIP",
    .processor = TSR_PROCESSOR_HIP,
    .probing = PROBE_ALWAYS,
    .open = open_device,
    .compiler = &hiprtc_compiler,
    .ccl = &rccl_ops,
};
