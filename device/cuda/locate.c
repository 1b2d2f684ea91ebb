/* See device/locate.h. It loads only the driver's calls that it needs. */
#include "device/locate.h"

#include "device/cuda/driver.h"

#define DRIVER_FIELD(name) __typeof__(((struct driver *)NULL)->name) name

bool cuda_locate(int count, int *nodes) {
    static const char *const names[] = {"cuInit", "cuDeviceGet", "cuDeviceGetAttribute", NULL};
    struct {
        DRIVER_FIELD(cuInit);
        DRIVER_FIELD(cuDeviceGet);
        DRIVER_FIELD(cuDeviceGetAttribute);
    } cu;
    struct error ignored;
    if (library_load("libcuda.so.1", names, &cu, &ignored) || cu.cuInit(0)) return false;
    for (int index = 0, device; index < count; index++)
        if (cu.cuDeviceGet(&device, index) ||
            cu.cuDeviceGetAttribute(&nodes[index], DRIVER_DEVICE_HOST_NUMA_ID, device))
            return false;
    return true;
}
