/* The list of GPU back ends, and choosing one. Only this file names them, so they can use the rest
 * of device/. */
#include "device/backends.h"
#include "device/device.h"

#include <stdio.h>

#define DECLARE(name) extern const struct backend name##_backend;
#define ADDRESS(name) &name##_backend,
GPU_BACKENDS(DECLARE)
const struct backend *const gpu_backends[] = {GPU_BACKENDS(ADDRESS) NULL};

const struct backend *backend_of(tsr_processor processor) {
    const struct backend *const *backend = gpu_backends;
    while (*backend && (*backend)->processor != processor)
        backend++;
    return *backend;
}

static bool is_allowed(const struct backend *backend, const struct settings *settings) {
    static const tsr_processor named[] = {[GPU_CUDA] = TSR_PROCESSOR_CUDA,
                                          [GPU_HIP] = TSR_PROCESSOR_HIP,
                                          [GPU_OPENCL] = TSR_PROCESSOR_OPENCL};
    return settings->gpu == GPU_AUTO || settings->gpu == GPU_ON ||
           named[settings->gpu] == backend->processor;
}

const char *gpu_mode_name(int mode) {
    static const char *const names[] = {"auto", "off", "on", "cuda", "hip", "opencl"};
    return names[mode];
}

struct device *backend_open(const struct backend *backend, const struct settings *settings,
                            int number, struct error *error) {
    if (!is_allowed(backend, settings)) {
        error_format(error, TSR_ERROR_GPU, "TSR_GPU is %s", gpu_mode_name(settings->gpu));
        return NULL;
    }
    if (settings->gpu <= GPU_ON && backend->finds_gpu && !backend->finds_gpu(error)) return NULL;
    struct device *device = backend->open(number, error);
    if (!device || backend->probing < (settings->check ? PROBE_IF_CHECKING : PROBE_ALWAYS) ||
        !device_probe(device, error))
        return device;
    error_prefix(error, "%s refuses %s, which fails its checks: ", backend->name,
                 device->info.name);
    if (settings->gpu == GPU_AUTO) fprintf(stderr, "tessera: %s\n", error->text);
    device_close(device);
    return NULL;
}

struct device *device_open_gpu(const struct settings *settings, int number, struct error *error) {
    if (settings->gpu == GPU_OFF) error_format(error, TSR_ERROR_GPU, "TSR_GPU is off");
    bool is_first = true;
    for (const struct backend *const *backend = gpu_backends; *backend; backend++) {
        if (!is_allowed(*backend, settings)) continue;
        struct error why;
        struct device *device = backend_open(*backend, settings, number, &why);
        if (device) return device;
        if (!is_first) error_prefix(&why, "%s; ", error->text);
        is_first = false;
        *error = why;
    }
    return NULL;
}
