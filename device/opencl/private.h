/* What the files of the OpenCL back end share. It needs OpenCL 1.2, and loads it at run time.
 *   backend.c   the table; opening a device; queues and events
 *   memory.c    buffers, the addresses that stand for them, and copies
 *   program.c   compiling, loading and launching kernels
 *
 * The runtime adds offsets to device addresses, and OpenCL has only buffers. So each buffer is
 * given a range of addresses that no process can have, and is looked up when an address reaches
 * OpenCL. Fills, folds and conversions are those of device/portable/. */
#pragma once

#include "device/opencl/abi.h"
#include "device/portable/portable.h"

enum { FAILURE_BYTES = 256 };

struct opencl_queue {
    struct _cl_command_queue *handle;
    atomic_int callbacks; /* that have yet to return */
    /* The `tsr_failure` of this queue's kernels, or NULL. It is read back after each of them. */
    struct _cl_mem *failure_buffer;
    struct {
        volatile uint32_t has_failed;
        char text[FAILURE_BYTES - sizeof(uint32_t)];
    } failure;
};

struct opencl {
    struct device base;
    struct _cl_device_id *id;
    struct _cl_context *context;
    uint64_t float_features, largest_buffer;
    VEC(struct opencl_queue *) queues;

    void *ranges; /* a tree for tsearch, of buffers and of pinned memory */
    uint64_t next_address;
    VEC(struct released) released; /* oldest first */
    size_t released_bytes;
};

/* A buffer that may be used again on the same queue, or on any once the event has happened. */
struct released {
    struct range *range;
    const struct opencl_queue *queue;
    struct _cl_event *event;
};

extern struct opencl_calls ocl; /* set before any device is opened */

static inline struct opencl *opencl_of(struct device *device) {
    return (struct opencl *)device;
}

static inline struct _cl_command_queue *handle_of(const struct queue *queue) {
    return queue->native ? ((const struct opencl_queue *)queue->native)->handle : NULL;
}

/* ---- backend.c ---- */

tsr_status opencl_load(int driver_version, struct error *error);

/* Turns OpenCL's result into a status. `what` follows "cannot", as in "create a queue". */
tsr_status opencl_check(int result, const char *what, struct error *error);

/* Replaces an event, which may be NULL, by one at the present end of the queue. */
int opencl_mark(const struct queue *queue, struct _cl_event **event);

/* OPENCL_COMPLETE, or more if it has yet to happen, or else an error. */
int opencl_state(struct _cl_event *event);

/* ---- memory.c ---- */

void *opencl_buffer(struct device *device, const void *address, size_t *offset); /* or NULL */
void opencl_close_memory(struct opencl *opencl);

tsr_status opencl_allocate(struct queue *queue, size_t size, void **data, struct error *error);
tsr_status opencl_release(struct queue *queue, void *data, size_t size, struct error *error);
bool opencl_pin(struct device *device, void *data, size_t size);
void opencl_unpin(struct device *device, void *data, size_t size);
tsr_status opencl_upload(struct queue *queue, const struct move *move, struct error *error);
tsr_status opencl_download(struct queue *queue, const struct move *move, struct error *error);
tsr_status opencl_copy(struct queue *queue, const struct move *move, struct error *error);

/* ---- program.c ---- */

extern const struct compiler_ops opencl_compiler;
extern const struct kernel_ops opencl_kernels;
