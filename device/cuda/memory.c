/* A GPU's memory: its pool, how much is free, and sharing it.
 *
 * The driver trims a pool only when the host synchronises, which the runtime never does. So the
 * pool is trimmed here, when a query finds that an event has happened. A surplus that follows a
 * quiet period goes back at once. After that the pool keeps as much as the last second has used, so
 * a loop that releases and allocates pays for its memory twice, and not in every iteration. */
#include "device/cuda/private.h"

#include <stdio.h>
#include <unistd.h>

enum { SPARE_BYTES = 128 << 20, TRIM_PERIOD_NS = 1000000000, TRIM_TRIES = 64 };
enum { PINNED_SHARE = 8 }; /* at most one part in so many of the host's memory is pinned */

/* ---- The pool ---- */

tsr_status cuda_create_pool(struct cuda *cuda, struct error *error) {
    const struct driver *cu = &cuda->driver;
    struct driver_pool_properties properties = {
        .allocation_type = DRIVER_POOL_PINNED,
        .location_type = DRIVER_POOL_ON_DEVICE,
        .location = cuda->device,
    };
    /* By default a pool gives its memory back at each synchronisation. It may also make one stream
     *  wait for a release on another, and so for a collective that needs the first stream's work.
     */
    uint64_t keep = UINT64_MAX;
    int no = 0;
    int result = cu->cuMemPoolCreate(&cuda->pool, &properties);
    if (!result)
        result = cu->cuMemPoolSetAttribute(cuda->pool, DRIVER_POOL_RELEASE_THRESHOLD, &keep);
    if (!result) result = cu->cuMemPoolSetAttribute(cuda->pool, DRIVER_POOL_MAY_ADD_WAITS, &no);
    return cuda_check(cuda, result, "create a memory pool", error);
}

/* Sizes are whole words, since an atomic update of a smaller element reads and writes its word. */
tsr_status cuda_allocate(struct queue *queue, size_t size, void **data, struct error *error) {
    struct cuda *cuda = cuda_of(queue->device);
    *data = NULL;
    cuda->allocation_count++;
    if (cuda->capture) return error_set(error, TSR_ERROR_MEMORY, "a graph cannot allocate");
    uint64_t address = 0;
    int result = size > cuda->base.info.memory
                     ? DRIVER_OUT_OF_MEMORY
                     : cuda->driver.cuMemAllocFromPoolAsync(&address, round_up(size ? size : 1, 4),
                                                            cuda->pool, queue->native);
    *data = (void *)address;
    if (result == DRIVER_OUT_OF_MEMORY)
        return error_set(error, TSR_ERROR_MEMORY,
                         "GPU %d, which has %zu bytes in all, has no room for %zu more",
                         cuda->base.info.index, cuda->base.info.memory, size);
    return cuda_check(cuda, result, "allocate memory", error);
}

tsr_status cuda_release(struct queue *queue, void *data, size_t size, struct error *error) {
    (void)size;
    struct cuda *cuda = cuda_of(queue->device);
    int result = cuda->driver.cuMemFreeAsync((uintptr_t)data, queue->native);
    cuda->may_have_surplus = true;
    return cuda_check(cuda, result, "release memory", error);
}

static uint64_t pool_attribute(const struct cuda *cuda, int attribute) {
    uint64_t value = 0;
    cuda->driver.cuMemPoolGetAttribute(cuda->pool, attribute, &value);
    return value;
}

static bool holds_well_above(const struct cuda *cuda, uint64_t bytes) {
    return pool_attribute(cuda, DRIVER_POOL_RESERVED) > bytes + bytes / 4 + SPARE_BYTES;
}

void cuda_trim_pool(struct cuda *cuda, struct CUevent_st *done) {
    if (!cuda->may_have_surplus) return;
    int64_t now = clock_ns();
    if (now < cuda->next_trim) return;
    uint64_t used = pool_attribute(cuda, DRIVER_POOL_USED);
    cuda->may_have_surplus = holds_well_above(cuda, used);
    if (!cuda->may_have_surplus) return;

    bool was_quiet = now - cuda->next_trim > TRIM_PERIOD_NS;
    uint64_t peak = was_quiet ? 0 : pool_attribute(cuda, DRIVER_POOL_PEAK_USED);
    uint64_t keep = peak > used ? peak : used;
    if (holds_well_above(cuda, keep)) {
        /* This returns at once, and lets the driver see that the releases before it are over. */
        cuda->driver.cuEventSynchronize(done);
        uint64_t before = pool_attribute(cuda, DRIVER_POOL_RESERVED);
        cuda->driver.cuMemPoolTrimTo(cuda->pool, keep);
        /* If nothing went, the release has yet to run, or else the pool is in fragments. */
        bool failed = pool_attribute(cuda, DRIVER_POOL_RESERVED) == before;
        if (failed && ++cuda->failed_trims < TRIM_TRIES) return;
    }
    cuda->failed_trims = 0;
    cuda->driver.cuMemPoolSetAttribute(cuda->pool, DRIVER_POOL_PEAK_USED, &(uint64_t){0});
    cuda->next_trim = now + TRIM_PERIOD_NS;
}

/* ---- What the GPU holds ---- */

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

static int device_attribute(const struct cuda *cuda,
                            int attribute) { /* 0 if the driver is too old */
    int value = 0;
    return cuda->driver.cuDeviceGetAttribute(&value, attribute, cuda->device) ? 0 : value;
}

/* Linux caches files in a GPU's memory if that is a NUMA node, as on GH200 and GB200, or is the
 * host's own. The driver counts those pages as used, but an allocation reclaims them. */
static int64_t reclaimable_memory(const struct cuda *cuda) {
    if (device_attribute(cuda, DRIVER_DEVICE_INTEGRATED)) return clean_page_cache("/proc/meminfo");
    if (device_attribute(cuda, DRIVER_DEVICE_NUMA_CONFIG) != DRIVER_IS_NUMA_NODE) return 0;
    char path[64];
    snprintf(path, sizeof path, "/sys/devices/system/node/node%d/meminfo",
             device_attribute(cuda, DRIVER_DEVICE_NUMA_ID));
    return clean_page_cache(path);
}

tsr_status cuda_free_memory(struct device *device, size_t *bytes, struct error *error) {
    struct cuda *cuda = cuda_of(device);
    size_t unused = 0;
    int result = cuda_push_context(cuda);
    if (!result) {
        result = cuda->driver.cuMemGetInfo_v2(&unused, &(size_t){0});
        cuda_pop_context(cuda);
    }
    *bytes =
        (size_t)min64((int64_t)unused + reclaimable_memory(cuda), (int64_t)cuda->base.info.memory);
    return cuda_check(cuda, result, "say how much memory is free", error);
}

/* Whether `size` bytes from this address are within one allocation on the GPU. */
static bool starts_range(const struct cuda *cuda, uint64_t address, size_t size) {
    unsigned memory = 0;
    int index = -1;
    uint64_t start = 0;
    size_t length = 0;
    int attributes[] = {DRIVER_POINTER_MEMORY, DRIVER_POINTER_DEVICE, DRIVER_POINTER_RANGE_START,
                        DRIVER_POINTER_RANGE_SIZE};
    void *values[] = {&memory, &index, &start, &length};
    if (cuda->driver.cuPointerGetAttributes(COUNT_OF(attributes), attributes, values, address))
        return false;
    return memory == DRIVER_MEMORY_DEVICE && index == cuda->base.info.index &&
           size <= length - (address - start);
}

bool cuda_owns(struct device *device, const void *data, size_t size) {
    struct cuda *cuda = cuda_of(device);
    if (!size) return true;
    if (cuda_push_context(cuda)) return false;
    /* A reserved range of addresses may be mapped only in part, so its last byte is asked too. */
    bool owns = starts_range(cuda, (uintptr_t)data, size) &&
                starts_range(cuda, (uintptr_t)data + size - 1, 1);
    cuda_pop_context(cuda);
    return owns;
}

/* ---- Sharing memory with other processes, and with the host ---- */

_Static_assert(sizeof(struct ipc_handle) == sizeof(struct CUipcMemHandle_st),
               "the handle is the driver's");

static void *ipc_allocate(struct device *device, size_t size, struct ipc_handle *handle) {
    struct cuda *cuda = cuda_of(device);
    if (cuda_push_context(cuda)) return NULL;
    uint64_t address = 0;
    struct CUipcMemHandle_st made = {{0}};
    if (!cuda->driver.cuMemAlloc_v2(&address, size) &&
        cuda->driver.cuIpcGetMemHandle(&made, address)) {
        cuda->driver.cuMemFree_v2(address);
        address = 0;
    }
    cuda_pop_context(cuda);
    memcpy(handle, &made, sizeof made);
    return (void *)address;
}

static void ipc_release(struct device *device, void *data) {
    struct cuda *cuda = cuda_of(device);
    if (cuda_push_context(cuda)) return;
    cuda->driver.cuMemFree_v2((uintptr_t)data);
    cuda_pop_context(cuda);
}

static tsr_status ipc_map(struct device *device, const struct ipc_handle *handle, void **data,
                          struct error *error) {
    struct cuda *cuda = cuda_of(device);
    struct CUipcMemHandle_st given;
    memcpy(&given, handle, sizeof given);
    uint64_t address = 0;
    int result = cuda_push_context(cuda);
    if (!result) {
        result = cuda->driver.cuIpcOpenMemHandle_v2(&address, given, DRIVER_IPC_ENABLE_PEERS);
        cuda_pop_context(cuda);
    }
    *data = result ? NULL : (void *)address;
    return cuda_check(cuda, result, "map another process's memory", error);
}

static void ipc_unmap(struct device *device, void *data) {
    struct cuda *cuda = cuda_of(device);
    if (cuda_push_context(cuda)) return;
    cuda->driver.cuIpcCloseMemHandle((uintptr_t)data);
    cuda_pop_context(cuda);
}

const struct ipc_ops cuda_ipc = {
    .allocate = ipc_allocate,
    .release = ipc_release,
    .map = ipc_map,
    .unmap = ipc_unmap,
};

bool cuda_pin(struct device *device, void *data, size_t size) {
    struct cuda *cuda = cuda_of(device);
    size_t most = (size_t)sysconf(_SC_PHYS_PAGES) / PINNED_SHARE * (size_t)sysconf(_SC_PAGESIZE);
    if (cuda->pinned + size > most || cuda->driver.cuMemHostRegister_v2(data, size, 0))
        return false;
    cuda->pinned += size;
    return true;
}

void cuda_unpin(struct device *device, void *data, size_t size) {
    struct cuda *cuda = cuda_of(device);
    cuda->driver.cuMemHostUnregister(data);
    cuda->pinned -= size;
}

void *cuda_allocate_mapped(struct device *device, size_t size) {
    struct cuda *cuda = cuda_of(device);
    void *data = NULL;
    if (cuda_push_context(cuda)) return NULL;
    int result = cuda->recent.cuMemHostAlloc(&data, size, 0);
    cuda_pop_context(cuda);
    return result ? NULL : memset(data, 0, size);
}

void cuda_release_mapped(struct device *device, void *data) {
    struct cuda *cuda = cuda_of(device);
    if (cuda_push_context(cuda)) return;
    cuda->recent.cuMemFreeHost(data);
    cuda_pop_context(cuda);
}
