/* See device/locate.h. OpenCL does not say which NUMA node is near a device. */
#include "device/locate.h"

bool opencl_locate(int count, int *nodes) {
    (void)count, (void)nodes;
    return false;
}
