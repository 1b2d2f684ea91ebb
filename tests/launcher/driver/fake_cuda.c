/* Stands in for the CUDA driver of a host with several GPUs. GPU_NODES has a digit for each: the
 * NUMA node that it is near. */
#include <stdlib.h>
#include <string.h>

int cuInit(unsigned flags) {
    return flags || !getenv("GPU_NODES");
}

int cuDeviceGet(int *device, int index) {
    const char *nodes = getenv("GPU_NODES");
    *device = index;
    return !nodes || (size_t)index >= strlen(nodes);
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    const char *nodes = getenv("GPU_NODES");
    *value = nodes ? nodes[device] - '0' : -1;
    return attribute != 134; /* CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID */
}
