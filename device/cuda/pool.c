/* Asking what a GPU's memory holds, and giving the pool's surplus back to the driver.
 *
 * The driver trims a pool only when the host synchronises, which the runtime never does. A surplus
 * that follows a quiet time goes back at once. After that the pool keeps what the last second has
 * used, so a loop that releases and allocates pays for its memory twice, not on each trip. */
#include "device/cuda/device.h"

#include <stdio.h>

enum { SPARE_BYTES = 128 << 20, TRIM_PERIOD_NS = 1000000000, TRIM_TRIES = 64 };

static uint64_t pool_attribute(const struct gpu *gpu, int attribute) {
    uint64_t value = 0;
    gpu->driver.cuMemPoolGetAttribute(gpu->pool, attribute, &value);
    return value;
}

static bool holds_well_above(const struct gpu *gpu, uint64_t bytes) {
    return pool_attribute(gpu, DRIVER_POOL_RESERVED) > bytes + bytes / 4 + SPARE_BYTES;
}

void pool_trim(struct gpu *gpu, gpu_event done) {
    if (!gpu->may_have_surplus) return;
    int64_t now = clock_ns();
    if (now < gpu->next_trim) return;
    uint64_t used = pool_attribute(gpu, DRIVER_POOL_USED);
    gpu->may_have_surplus = holds_well_above(gpu, used);
    if (!gpu->may_have_surplus) return;

    bool was_quiet = now - gpu->next_trim > TRIM_PERIOD_NS;
    uint64_t peak = was_quiet ? 0 : pool_attribute(gpu, DRIVER_POOL_PEAK_USED);
    uint64_t keep = peak > used ? peak : used;
    if (holds_well_above(gpu, keep)) {
        /* This returns at once, and lets the driver see that the releases before it are over. */
        gpu->driver.cuEventSynchronize(done);
        uint64_t before = pool_attribute(gpu, DRIVER_POOL_RESERVED);
        gpu->driver.cuMemPoolTrimTo(gpu->pool, keep);
        /* If nothing went, the release has yet to run, or else the pool is in fragments. */
        bool failed = pool_attribute(gpu, DRIVER_POOL_RESERVED) == before;
        if (failed && ++gpu->failed_trims < TRIM_TRIES) return;
    }
    gpu->failed_trims = 0;
    gpu->driver.cuMemPoolSetAttribute(gpu->pool, DRIVER_POOL_PEAK_USED, &(uint64_t){0});
    gpu->next_trim = now + TRIM_PERIOD_NS;
}

/* The bytes of clean page cache in a file such as /proc/meminfo. */
static int64_t clean_page_cache(const char *path) {
    static const struct {
        const char *name;
        int sign;
    } terms[] = {{"Active(file):", 1}, {"Inactive(file):", 1}, {"Dirty:", -1}, {"Writeback:", -1}};
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    int64_t kibibytes = 0;
    for (char line[128]; fgets(line, sizeof line, file);)
        for (size_t t = 0; t < COUNT_OF(terms); t++) {
            const char *at = strstr(line, terms[t].name);
            if (at) kibibytes += terms[t].sign * strtoll(at + strlen(terms[t].name), NULL, 10);
        }
    fclose(file);
    return max64(kibibytes, 0) * 1024;
}

static int device_attribute(const struct gpu *gpu, int attribute) { /* 0 if the driver is too old */
    int value = 0;
    return gpu->driver.cuDeviceGetAttribute(&value, attribute, gpu->device) ? 0 : value;
}

/* Linux caches files in a GPU's memory if that is a NUMA node, as on GH200 and GB200, or is the
 * host's own. The driver counts those pages as used, but an allocation reclaims them. */
static int64_t reclaimable_memory(const struct gpu *gpu) {
    if (device_attribute(gpu, DRIVER_DEVICE_INTEGRATED)) return clean_page_cache("/proc/meminfo");
    if (device_attribute(gpu, DRIVER_DEVICE_NUMA_CONFIG) != DRIVER_IS_NUMA_NODE) return 0;
    char path[64];
    snprintf(path, sizeof path, "/sys/devices/system/node/node%d/meminfo",
             device_attribute(gpu, DRIVER_DEVICE_NUMA_ID));
    return clean_page_cache(path);
}

tsr_status gpu_free_memory(struct gpu *gpu, size_t *free_bytes, struct error *error) {
    size_t unused = 0;
    int result = gpu->driver.cuCtxPushCurrent_v2(gpu->context);
    if (!result) {
        result = gpu->driver.cuMemGetInfo_v2(&unused, &(size_t){0});
        gpu->driver.cuCtxPopCurrent_v2(&(struct CUctx_st *){NULL});
    }
    *free_bytes =
        (size_t)min64((int64_t)unused + reclaimable_memory(gpu), (int64_t)gpu->info.memory);
    return gpu_check(gpu, result, "say how much memory is free", error);
}

/* Whether `size` bytes from this address are within one allocation on the GPU. */
static bool starts_range(const struct gpu *gpu, uint64_t address, size_t size) {
    unsigned memory = 0;
    int index = -1;
    uint64_t start = 0;
    size_t length = 0;
    int attributes[] = {DRIVER_POINTER_MEMORY, DRIVER_POINTER_DEVICE, DRIVER_POINTER_RANGE_START,
                        DRIVER_POINTER_RANGE_SIZE};
    void *values[] = {&memory, &index, &start, &length};
    if (gpu->driver.cuPointerGetAttributes(COUNT_OF(attributes), attributes, values, address))
        return false;
    return memory == DRIVER_MEMORY_DEVICE && index == gpu->info.index &&
           size <= length - (address - start);
}

bool gpu_owns(struct gpu *gpu, const void *data, size_t size) {
    if (!size) return true;
    if (gpu->driver.cuCtxPushCurrent_v2(gpu->context)) return false;
    /* A reserved range of addresses may be mapped only in part, so its last byte is asked too. */
    bool owns = starts_range(gpu, (uintptr_t)data, size) &&
                starts_range(gpu, (uintptr_t)data + size - 1, 1);
    gpu->driver.cuCtxPopCurrent_v2(&(struct CUctx_st *){NULL});
    return owns;
}
