/* Stands in for NVML in the test of fabric ids. The bus id says what kind of GPU to be. */
#include "device/cuda/driver.h"

int nvmlInit_v2(void) {
    return 0;
}

int nvmlShutdown(void) {
    return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device) {
    *device = (void *)id;
    return !strcmp(id, "unknown");
}

int nvmlDeviceGetGpuFabricInfoV(void *device, struct nvml_fabric *fabric) {
    if (fabric->version != FABRIC_VERSION) return 1;
    memset(fabric->cluster, strcmp(device, "one host") ? 0xab : 0, sizeof fabric->cluster);
    fabric->clique = 0x07070707;
    fabric->state = strcmp(device, "joining") ? FABRIC_JOINED : FABRIC_JOINED - 1;
    fabric->status = !strcmp(device, "faulty");
    return 0;
}
