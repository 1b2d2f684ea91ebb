/* The list of GPU back ends, and choosing one. Only this file names them, so they can use the rest
 * of device/. */
#include "device/backends.h"
#include "device/device.h"

#define DECLARE(name) extern const struct backend name##_backend;
#define ADDRESS(name) &name##_backend,
GPU_BACKENDS(DECLARE)
const struct backend *const gpu_backends[] = {GPU_BACKENDS(ADDRESS) NULL};

struct device *device_open_gpu(int number, struct error *error) {
    for (const struct backend *const *backend = gpu_backends; *backend; backend++) {
        struct error why;
        struct device *device = (*backend)->open(number, &why);
        if (device) return device;
        if (backend > gpu_backends) error_prefix(&why, "%s; ", error->text);
        *error = why;
    }
    return NULL;
}
