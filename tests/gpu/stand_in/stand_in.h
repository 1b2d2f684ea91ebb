/* What the stand-ins for the CUDA driver and for NCCL offer beyond the real libraries' interfaces.
 * A test gets both by having this folder of the build in LD_LIBRARY_PATH.
 *
 * They read these variables:
 *   STAND_IN_GPUS           the number of GPUs, 1 by default
 *   STAND_IN_FREE_MEMORY    how many bytes of a GPU's memory are free
 *   STAND_IN_NUMA_NODE      the NUMA node that a GPU's memory is, if it is one
 *   STAND_IN_INTEGRATED     1 if a GPU's memory is the host's
 *   STAND_IN_LOSES_THREAD   if set, the kernels of device/portable/ run without their first thread
 *   STAND_IN_NCCL_VERSION   as ncclGetVersion gives it
 *   STAND_IN_NCCL_BLOCKS    if set, every call of NCCL's blocks as a first use does
 *   STAND_IN_NCCL_BROKEN    if set, ncclCommGetAsyncError reports a broken link */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct CUstream_st;

enum { STAND_IN_MEMORY = 1 << 30 };

/* Enqueues a host function as a kernel. The argument is copied. */
void stand_in_launch(struct CUstream_st *stream, void (*function)(const void *argument),
                     const void *argument, size_t size);

/* If the stream is being captured, returns true, and has each launch of the graph call the function
 * at this place, with a stream on which to enqueue work. The argument is copied. */
bool stand_in_capture_call(struct CUstream_st *stream,
                           void (*function)(struct CUstream_st *, const void *argument),
                           const void *argument, size_t size);

/* A call of the real driver's that the runtime does not use. The stream waits until the word has
 * reached the value. */
int cuStreamWaitValue32_v2(struct CUstream_st *stream, uint64_t at, uint32_t value, unsigned flags);

/* The settings that NCCL fixed for the whole process, from the environment and NCCL_CONF_FILE, when
 * it first made an id or a communicator. */
extern struct stand_in_network {
    const char *interface; /* "any" unless NCCL_SOCKET_IFNAME names one */
    bool has_infiniband;
} stand_in_network;
