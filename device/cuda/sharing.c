/* Memory that the GPU shares: its own with other processes, and the host's with it. */
#include "device/cuda/device.h"

#include <unistd.h>

enum { PINNED_SHARE = 8 };

_Static_assert(sizeof(struct gpu_handle) == sizeof(struct CUipcMemHandle_st), "one is the other");

static int enter(const struct gpu *gpu) {
    return gpu->driver.cuCtxPushCurrent_v2(gpu->context);
}

static void leave(const struct gpu *gpu) {
    gpu->driver.cuCtxPopCurrent_v2(&(struct CUctx_st *){NULL});
}

void *gpu_share(struct gpu *gpu, size_t size, struct gpu_handle *handle) {
    if (enter(gpu)) return NULL;
    uint64_t address = 0;
    struct CUipcMemHandle_st made = {{0}};
    if (!gpu->driver.cuMemAlloc_v2(&address, size) &&
        gpu->driver.cuIpcGetMemHandle(&made, address)) {
        gpu->driver.cuMemFree_v2(address);
        address = 0;
    }
    leave(gpu);
    memcpy(handle, &made, sizeof made);
    return (void *)address;
}

void gpu_unshare(struct gpu *gpu, void *data) {
    if (!data || enter(gpu)) return;
    gpu->driver.cuMemFree_v2((uintptr_t)data);
    leave(gpu);
}

tsr_status gpu_map(struct gpu *gpu, const struct gpu_handle *handle, void **data,
                   struct error *error) {
    struct CUipcMemHandle_st given;
    memcpy(&given, handle, sizeof given);
    uint64_t address = 0;
    int result = enter(gpu);
    if (!result) {
        result = gpu->driver.cuIpcOpenMemHandle_v2(&address, given, DRIVER_IPC_ENABLE_PEERS);
        leave(gpu);
    }
    *data = result ? NULL : (void *)address;
    return gpu_check(gpu, result, "map another process's memory", error);
}

void gpu_unmap(struct gpu *gpu, void *data) {
    if (!data || enter(gpu)) return;
    gpu->driver.cuIpcCloseMemHandle((uintptr_t)data);
    leave(gpu);
}

bool gpu_pin(struct gpu *gpu, void *data, size_t size) {
    size_t most = (size_t)sysconf(_SC_PHYS_PAGES) / PINNED_SHARE * (size_t)sysconf(_SC_PAGESIZE);
    if (gpu->pinned + size > most || gpu->driver.cuMemHostRegister_v2(data, size, 0)) return false;
    gpu->pinned += size;
    return true;
}

void gpu_unpin(struct gpu *gpu, void *data, size_t size) {
    gpu->driver.cuMemHostUnregister(data);
    gpu->pinned -= size;
}
