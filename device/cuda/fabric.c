/* Which NVLink clique a GPU is in. Only NVML knows, and a GPU is usable without the answer. */
#include "device/cuda/device.h"

static bool has_joined(const struct nvml_fabric *fabric) {
    /* GPUs that are switched inside one host report a cluster of zeros, which names no fabric. */
    static const unsigned char none[sizeof fabric->cluster];
    return fabric->state == FABRIC_JOINED && fabric->status == 0 &&
           memcmp(fabric->cluster, none, sizeof none) != 0;
}

void fabric_identify(const char *pci_id, struct gpu_info *info) {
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
