/* A GPU, through a CUDA driver that is loaded at run time. Outside this folder only
 * kernels/lt.c and tsr-launch call the driver, and each loads it for itself.
 *
 * After gpu_open, one thread at a time uses the GPU, and calls gpu_enter first. Work is enqueued on
 * a stream. A copy to or from pageable host memory may block until it is done; nothing
 * else does. */
#pragma once

#include "device/block.h"
#include "device/convert.h"
#include <tsr_code.h>

struct gpu;
struct CUstream_st;
struct CUevent_st;
typedef struct CUstream_st *gpu_stream;
typedef struct CUevent_st *gpu_event;

struct gpu_info {
    char name[96];
    int index, count; /* among the GPUs that this process sees */
    int arch;         /* 90 for compute capability 9.0 */
    int driver_version;
    bool is_recent; /* the driver is for CUDA 12.4 or later */
    tsr_gpu_info limits;
    size_t memory;
    unsigned char uuid[16];
    unsigned char fabric[20]; /* its NVLink clique: cluster and clique id; zeros if it has none */
};

enum { GPU_CURRENT = -1 }; /* that of the calling thread's context */

/* Opens GPU number local_rank modulo their count, or GPU_CURRENT, and loads the runtime's own
 * kernels. The error says why there is none to use. The calling thread's current context stays as
 * it was. */
struct gpu *gpu_open(int local_rank, struct error *error);
void gpu_close(struct gpu *gpu);
const struct gpu_info *gpu_describe(const struct gpu *gpu);

/* Any thread may call these two at any time, and its current context stays as it was. Page
 * cache in the GPU's memory counts as free. */
tsr_status gpu_free_memory(struct gpu *gpu, size_t *free_bytes, struct error *error);
bool gpu_owns(struct gpu *gpu, const void *data, size_t size); /* as its device memory */

/* Makes the GPU's primary context current on this thread. */
tsr_status gpu_enter(struct gpu *gpu, struct error *error);

tsr_status gpu_stream_create(struct gpu *gpu, gpu_stream *stream, struct error *error);
void gpu_stream_destroy(struct gpu *gpu, gpu_stream stream);
tsr_status gpu_stream_wait(struct gpu *gpu, gpu_stream stream, gpu_event event,
                           struct error *error);
tsr_status gpu_stream_finish(struct gpu *gpu, gpu_stream stream, struct error *error); /* blocks */
bool gpu_stream_is_busy(struct gpu *gpu, gpu_stream stream);

/* A thread of the driver's calls the function, which must not call the driver. After an error on
 * the device it may never do so. */
tsr_status gpu_stream_call(struct gpu *gpu, gpu_stream stream, void (*function)(void *),
                           void *argument, struct error *error);

/* Whether a kernel has faulted, which ruins the context. If so the error gives the reason alone. */
bool gpu_has_faulted(struct gpu *gpu, gpu_stream stream, struct error *error);

/* Words of host memory that a stream sets as it passes. Unlike events, they can still be read after
 * a fault. They start as zeros. An old driver has none, and a mark that fails is only missed. */
uint32_t *gpu_marks_create(struct gpu *gpu, int count); /* or NULL */
void gpu_marks_destroy(struct gpu *gpu, uint32_t *marks);
bool gpu_mark(struct gpu *gpu, gpu_stream stream, uint32_t *mark, uint32_t value);

/* Holds the stream up for about this long. */
tsr_status gpu_pause(struct gpu *gpu, gpu_stream stream, int64_t ns, struct error *error);

/* Both events must be timed ones, and have happened. */
tsr_status gpu_timed_event_create(struct gpu *gpu, gpu_event *event, struct error *error);
tsr_status gpu_time_between(struct gpu *gpu, gpu_event first, gpu_event second, int64_t *ns,
                            struct error *error);

/* A timer is two events. Reading the time between them blocks until the second has happened. */
tsr_status gpu_timer_create(struct gpu *gpu, gpu_event timer[2], struct error *error);
tsr_status gpu_timer_read(struct gpu *gpu, gpu_event timer[2], int64_t *ns, struct error *error);

tsr_status gpu_event_create(struct gpu *gpu, gpu_event *event, struct error *error);
void gpu_event_destroy(struct gpu *gpu, gpu_event event);
tsr_status gpu_event_record(struct gpu *gpu, gpu_event event, gpu_stream stream,
                            struct error *error);
tsr_status gpu_event_query(struct gpu *gpu, gpu_event event, bool *done, struct error *error);

/* In stream order, from a pool of the GPU's own, aligned to 256 bytes. A lack of memory is
 * TSR_ERROR_MEMORY. Reuse never makes one stream wait for another. A large surplus goes back to the
 * driver when gpu_event_query finds that an event after the release has happened. */
tsr_status gpu_allocate(struct gpu *gpu, gpu_stream stream, size_t size, void **data,
                        struct error *error);
tsr_status gpu_release(struct gpu *gpu, gpu_stream stream, void *data, struct error *error);
uint64_t gpu_allocation_count(const struct gpu *gpu); /* how many have been asked for */

/* Device memory that other processes may map by its handle. Any thread may call these, and its
 * current context stays as it was. All who have mapped it must unmap it before it is unshared. */
struct gpu_handle {
    char bytes[64];
};
void *gpu_share(struct gpu *gpu, size_t size, struct gpu_handle *handle); /* or NULL */
void gpu_unshare(struct gpu *gpu, void *data);
tsr_status gpu_map(struct gpu *gpu, const struct gpu_handle *handle, void **data,
                   struct error *error);
void gpu_unmap(struct gpu *gpu, void *data);

/* Pins host memory, so that copies of it are faster and do not block. It may be refused, as past an
 * eighth of the host's memory. Both may wait for the whole device. */
bool gpu_pin(struct gpu *gpu, void *data, size_t size);
void gpu_unpin(struct gpu *gpu, void *data, size_t size);

/* Host to device, device to host, and device to device. */
tsr_status gpu_upload(struct gpu *gpu, gpu_stream stream, const struct move *move,
                      struct error *error);
tsr_status gpu_download(struct gpu *gpu, gpu_stream stream, const struct move *move,
                        struct error *error);
tsr_status gpu_copy(struct gpu *gpu, gpu_stream stream, const struct move *move,
                    struct error *error);

/* As host_fill and host_fold, with the same bits, on device memory. */
tsr_status gpu_fill(struct gpu *gpu, gpu_stream stream, const struct move *move,
                    struct error *error);
tsr_status gpu_fold(struct gpu *gpu, gpu_stream stream, const struct move *move, tsr_op op,
                    struct error *error);

/* As host_convert, on device memory. */
tsr_status gpu_convert(struct gpu *gpu, gpu_stream stream, const struct conversion *conversion,
                       struct error *error);
