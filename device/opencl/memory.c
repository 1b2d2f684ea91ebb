/* Buffers, the addresses that stand for them, and copies by the driver.
 *
 * OpenCL makes a buffer at once, but frees one only after its last command. So a host that is far
 * ahead of the device would hold much more than its budget. Released buffers therefore stay in a
 * list, from which they are used again. Before a new one is made, that list is cut down to a small
 * share of the device's memory, by waiting if need be. */
#include "device/opencl/private.h"

#include <inttypes.h>
#include <search.h>

enum { RELEASED_SHARE = 16, MOST_RELEASED = 256, LARGE_COPY = 1 << 20 };

/* No user's process can read an address with this bit, on x86-64 or on Arm. */
#define FIRST_ADDRESS (UINT64_C(1) << 55)

struct range {
    uint64_t start, size;
    struct _cl_mem *buffer; /* NULL for pinned memory of the host */
};

static int compare_ranges(const void *first, const void *second) {
    const struct range *a = first, *b = second;
    return (a->start >= b->start + b->size) - (b->start >= a->start + a->size);
}

static struct range *range_at(const struct opencl *opencl, const void *address) {
    struct range **found =
        tfind(&(struct range){(uintptr_t)address, 1, NULL}, &opencl->ranges, compare_ranges);
    return found ? *found : NULL;
}

static void drop_range(void *given) {
    struct range *range = given;
    if (range->buffer) ocl.clReleaseMemObject(range->buffer);
    free(range);
}

static bool add_range(struct opencl *opencl, struct range range) {
    struct range *kept = memory_clone(&range, sizeof range);
    struct range **found = tsearch(kept, &opencl->ranges, compare_ranges);
    if (found && *found == kept) return true;
    drop_range(kept);
    return false;
}

static void remove_range(struct opencl *opencl, struct range *range) {
    tdelete(range, &opencl->ranges, compare_ranges);
    drop_range(range);
}

/* The address just past a buffer belongs to it too. */
void *opencl_buffer(struct device *device, const void *address, size_t *offset) {
    const struct range *range = range_at(opencl_of(device), address);
    *offset = range ? (uintptr_t)address - range->start : 0;
    return range ? range->buffer : NULL;
}

/* ---- Allocating and releasing ---- */

static struct range *take_released(struct opencl *opencl, struct released *entry) {
    struct range *range = entry->range;
    ocl.clReleaseEvent(entry->event);
    opencl->released_bytes -= range->size;
    const struct released *end = opencl->released.at + opencl->released.count--;
    memmove(entry, entry + 1, (size_t)(end - entry - 1) * sizeof *entry);
    return range;
}

static void trim_released(struct opencl *opencl, size_t most_bytes, bool waits) {
    while (opencl->released_bytes > most_bytes || opencl->released.count > MOST_RELEASED) {
        struct released *oldest = opencl->released.at;
        if (!waits && opencl_state(oldest->event) > OPENCL_COMPLETE) return;
        ocl.clWaitForEvents(1, &oldest->event);
        remove_range(opencl, take_released(opencl, oldest));
    }
}

void opencl_close_memory(struct opencl *opencl) {
    trim_released(opencl, 0, true);
    VEC_FREE(&opencl->released);
    tdestroy(opencl->ranges, drop_range);
}

static struct range *find_released(struct opencl *opencl, const struct queue *queue, size_t size) {
    for (size_t r = opencl->released.count; r--;) {
        struct released *entry = &opencl->released.at[r];
        if (entry->range->size == size &&
            (entry->queue == queue->native || opencl_state(entry->event) == OPENCL_COMPLETE))
            return take_released(opencl, entry);
    }
    return NULL;
}

static int create_buffer(struct opencl *opencl, size_t size, void **data) {
    int result;
    struct range range = {
        FIRST_ADDRESS + opencl->next_address, size + 1,
        ocl.clCreateBuffer(opencl->context, OPENCL_MEM_READ_WRITE, size, NULL, &result)};
    if (result) return result;
    if (!add_range(opencl, range)) return OPENCL_OUT_OF_HOST_MEMORY;
    opencl->next_address += size + GPU_MEMORY_ALIGNMENT;
    *data = (void *)range.start;
    return 0;
}

tsr_status opencl_allocate(struct queue *queue, size_t size, void **data, struct error *error) {
    struct opencl *opencl = opencl_of(queue->device);
    const struct device_info *info = &opencl->base.info;
    size_t rounded = round_up(size ?: 1, GPU_MEMORY_ALIGNMENT);
    const struct range *reused = find_released(opencl, queue, rounded + 1);
    *data = reused ? (void *)reused->start : NULL;
    if (reused) return TSR_OK;

    trim_released(opencl, info->memory / RELEASED_SHARE, true);
    int result =
        size > info->memory ? OPENCL_INVALID_BUFFER_SIZE : create_buffer(opencl, rounded, data);
    if (result == OPENCL_INVALID_BUFFER_SIZE)
        return error_set(
            error, TSR_ERROR_MEMORY,
            "OpenCL device %d has no room for %zu bytes: its buffers have at most %" PRIu64,
            info->index, size, opencl->largest_buffer);
    if (!result) return TSR_OK;
    trim_released(opencl, 0, true);
    return opencl_check(create_buffer(opencl, rounded, data), "allocate memory", error);
}

tsr_status opencl_release(struct queue *queue, void *data, size_t size, struct error *error) {
    (void)size;
    struct opencl *opencl = opencl_of(queue->device);
    struct released entry = {range_at(opencl, data), queue->native, NULL};
    trim_released(opencl, opencl->base.info.memory / RELEASED_SHARE, false);
    int result = opencl_mark(queue, &entry.event);
    if (!entry.event) {
        remove_range(opencl, entry.range);
    } else {
        VEC_PUSH(&opencl->released, entry);
        opencl->released_bytes += entry.range->size;
    }
    return opencl_check(result, "release memory", error);
}

/* OpenCL cannot lock the program's pages. But pinned memory is known to outlast the copies of it,
 * so those need not block. */
bool opencl_pin(struct device *device, void *data, size_t size) {
    return size && add_range(opencl_of(device), (struct range){(uintptr_t)data, size, NULL});
}

void opencl_unpin(struct device *device, void *data, size_t size) {
    (void)size;
    remove_range(opencl_of(device), range_at(opencl_of(device), data));
}

/* ---- Copies ---- */

static int write_plane(void *context, const struct plane *plane) {
    const struct queue *queue = context;
    size_t at, pitch = plane->to_pitch;
    struct _cl_mem *buffer = opencl_buffer(queue->device, plane->to, &at);
    if (plane->height == 1)
        return ocl.clEnqueueWriteBuffer(handle_of(queue), buffer, false, at, plane->width,
                                        plane->from, 0, NULL, NULL);
    return ocl.clEnqueueWriteBufferRect(handle_of(queue), buffer, false,
                                        (size_t[3]){at % pitch, at / pitch}, (size_t[3]){0},
                                        (size_t[3]){plane->width, plane->height, 1}, pitch, 0,
                                        plane->from_pitch, 0, plane->from, 0, NULL, NULL);
}

static int read_plane(void *context, const struct plane *plane) {
    const struct queue *queue = context;
    size_t at, pitch = plane->from_pitch;
    struct _cl_mem *buffer = opencl_buffer(queue->device, plane->from, &at);
    if (plane->height == 1)
        return ocl.clEnqueueReadBuffer(handle_of(queue), buffer, false, at, plane->width, plane->to,
                                       0, NULL, NULL);
    return ocl.clEnqueueReadBufferRect(handle_of(queue), buffer, false,
                                       (size_t[3]){at % pitch, at / pitch}, (size_t[3]){0},
                                       (size_t[3]){plane->width, plane->height, 1}, pitch, 0,
                                       plane->to_pitch, 0, plane->to, 0, NULL, NULL);
}

static int finish_unless_pinned(const struct queue *queue, const void *host, int result) {
    if (!result && range_at(opencl_of(queue->device), host)) return 0;
    int finished = ocl.clFinish(handle_of(queue));
    return result ?: finished;
}

tsr_status opencl_upload(struct queue *queue, const struct move *move, struct error *error) {
    int result = move_each_plane(move, INT64_MAX, write_plane, queue);
    return opencl_check(finish_unless_pinned(queue, move->from.data, result), "copy to the device",
                        error);
}

tsr_status opencl_download(struct queue *queue, const struct move *move, struct error *error) {
    int result = move_each_plane(move, INT64_MAX, read_plane, queue);
    return opencl_check(finish_unless_pinned(queue, move->to.data, result), "copy to the host",
                        error);
}

tsr_status opencl_copy(struct queue *queue, const struct move *move, struct error *error) {
    if (move_is_empty(move)) return TSR_OK;
    struct move simple = move_simplify(move);
    if (move_row_count(&simple) > 1 || move_row_bytes(&simple) < LARGE_COPY)
        return portable_copy(queue, move, error);
    size_t to_offset, from_offset;
    struct _cl_mem *to = opencl_buffer(queue->device, simple.to.data, &to_offset);
    struct _cl_mem *from = opencl_buffer(queue->device, simple.from.data, &from_offset);
    int result = ocl.clEnqueueCopyBuffer(handle_of(queue), from, to, from_offset, to_offset,
                                         (size_t)move_row_bytes(&simple), 0, NULL, NULL);
    return opencl_check(result, "copy within the device", error);
}
