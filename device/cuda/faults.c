/* Learning that a kernel has faulted, and how far each stream had got. */
#include "device/cuda/device.h"

bool gpu_has_faulted(struct gpu *gpu, gpu_stream stream, struct error *error) {
    int result = gpu->driver.cuStreamQuery(stream);
    if (result < DRIVER_FIRST_FAULT || result > DRIVER_LAST_FAULT) return false;
    const char *text = NULL;
    gpu->driver.cuGetErrorString(result, &text);
    error_format(error, TSR_ERROR_GPU, "%s (error %d)", text ? text : "no reason is given", result);
    return true;
}

uint32_t *gpu_marks_create(struct gpu *gpu, int count) {
    void *marks = NULL;
    size_t size = (size_t)count * sizeof(uint32_t);
    if (!gpu->info.is_recent || gpu->recent.cuMemHostAlloc(&marks, size, 0)) return NULL;
    return memset(marks, 0, size);
}

void gpu_marks_destroy(struct gpu *gpu, uint32_t *marks) {
    if (marks) gpu->recent.cuMemFreeHost(marks);
}

bool gpu_mark(struct gpu *gpu, gpu_stream stream, uint32_t *mark, uint32_t value) {
    return !gpu->recent.cuStreamWriteValue32_v2(stream, (uintptr_t)mark, value, 0);
}
