/* As much of OpenCL 1.2's binary interface as the runtime uses, so that it builds without the
 * headers. tests/gpu/opencl_abi.c checks it against them. */
#pragma once

#include <stdint.h>

#include "base/library.h"

struct _cl_command_queue;
struct _cl_context;
struct _cl_device_id;
struct _cl_event;
struct _cl_kernel;
struct _cl_mem;
struct _cl_platform_id;
struct _cl_program;

// clang-format off
/* Each constant is CL_NAME in OpenCL's header, and OPENCL_NAME here. */
#define OPENCL_CONSTANTS(X) \
    X(MEM_OBJECT_ALLOCATION_FAILURE, -4) X(OUT_OF_HOST_MEMORY, -6) X(BUILD_PROGRAM_FAILURE, -11) \
    X(INVALID_BUILD_OPTIONS, -43) X(INVALID_ARG_SIZE, -51) X(INVALID_WORK_ITEM_SIZE, -55) \
    X(INVALID_BUFFER_SIZE, -61) \
    X(DEVICE_TYPE_GPU, 4) X(DEVICE_TYPE, 0x1000) X(DEVICE_MAX_COMPUTE_UNITS, 0x1002) \
    X(DEVICE_MAX_WORK_GROUP_SIZE, 0x1004) X(DEVICE_ADDRESS_BITS, 0x100D) \
    X(DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010) X(DEVICE_MAX_PARAMETER_SIZE, 0x1017) \
    X(DEVICE_SINGLE_FP_CONFIG, 0x101B) X(DEVICE_GLOBAL_MEM_SIZE, 0x101F) \
    X(DEVICE_LOCAL_MEM_SIZE, 0x1023) X(DEVICE_NAME, 0x102B) X(DRIVER_VERSION, 0x102D) \
    X(DEVICE_VERSION, 0x102F) X(DEVICE_EXTENSIONS, 0x1030) X(DEVICE_UUID_KHR, 0x106A) \
    X(FP_DENORM, 1) X(FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 128) \
    X(MEM_READ_WRITE, 1) X(MEM_READ_ONLY, 4) X(MEM_COPY_HOST_PTR, 32) \
    X(PROGRAM_BINARY_SIZES, 0x1165) X(PROGRAM_BINARIES, 0x1166) X(PROGRAM_BUILD_LOG, 0x1183) \
    X(KERNEL_FUNCTION_NAME, 0x1190) X(KERNEL_NUM_ARGS, 0x1191) \
    X(KERNEL_ARG_ADDRESS_QUALIFIER, 0x1196) X(KERNEL_ARG_TYPE_NAME, 0x1198) \
    X(KERNEL_ARG_NAME, 0x119A) X(KERNEL_ARG_ADDRESS_GLOBAL, 0x119B) \
    X(KERNEL_ARG_ADDRESS_LOCAL, 0x119C) X(KERNEL_ARG_ADDRESS_CONSTANT, 0x119D) \
    X(KERNEL_WORK_GROUP_SIZE, 0x11B0) X(KERNEL_LOCAL_MEM_SIZE, 0x11B2) \
    X(EVENT_COMMAND_EXECUTION_STATUS, 0x11D3) X(COMPLETE, 0)

#define OPENCL_ENUMERATOR(name, value) OPENCL_##name = value,
enum { OPENCL_CONSTANTS(OPENCL_ENUMERATOR) };
#define OPENCL_DEVICE_TYPE_ALL 0xFFFFFFFFU

#define OPENCL_ANSWER unsigned what, size_t size, void *value, size_t *full_size
#define OPENCL_EVENTS unsigned wait_count, struct _cl_event *const *waits, struct _cl_event **event
#define OPENCL_RECTANGLE \
    struct _cl_command_queue *, struct _cl_mem *, unsigned blocks, const size_t *origin, \
    const size_t *host_origin, const size_t *extents, size_t pitch, size_t slice_pitch, \
    size_t host_pitch, size_t host_slice_pitch

#define OPENCL_CALLS(X) \
    X(int, clGetPlatformIDs, (unsigned room, struct _cl_platform_id **, unsigned *count)) \
    X(int, clGetDeviceIDs, \
      (struct _cl_platform_id *, uint64_t type, unsigned room, struct _cl_device_id **, unsigned *)) \
    X(int, clGetDeviceInfo, (struct _cl_device_id *, OPENCL_ANSWER)) \
    X(struct _cl_context *, clCreateContext, \
      (const intptr_t *properties, unsigned count, struct _cl_device_id *const *, \
       void (*on_error)(const char *, const void *, size_t, void *), void *user, int *result)) \
    X(int, clReleaseContext, (struct _cl_context *)) \
    X(struct _cl_command_queue *, clCreateCommandQueue, \
      (struct _cl_context *, struct _cl_device_id *, uint64_t properties, int *result)) \
    X(int, clReleaseCommandQueue, (struct _cl_command_queue *)) \
    X(int, clFlush, (struct _cl_command_queue *)) \
    X(int, clFinish, (struct _cl_command_queue *)) \
    X(int, clEnqueueMarkerWithWaitList, (struct _cl_command_queue *, OPENCL_EVENTS)) \
    X(int, clEnqueueBarrierWithWaitList, (struct _cl_command_queue *, OPENCL_EVENTS)) \
    X(int, clGetEventInfo, (struct _cl_event *, OPENCL_ANSWER)) \
    X(int, clWaitForEvents, (unsigned count, struct _cl_event *const *)) \
    X(int, clSetEventCallback, \
      (struct _cl_event *, int state, void (*call)(struct _cl_event *, int, void *), void *user)) \
    X(int, clReleaseEvent, (struct _cl_event *)) \
    X(struct _cl_mem *, clCreateBuffer, \
      (struct _cl_context *, uint64_t flags, size_t size, void *host, int *result)) \
    X(int, clReleaseMemObject, (struct _cl_mem *)) \
    X(int, clEnqueueReadBuffer, \
      (struct _cl_command_queue *, struct _cl_mem *, unsigned blocks, size_t offset, size_t size, \
       void *host, OPENCL_EVENTS)) \
    X(int, clEnqueueWriteBuffer, \
      (struct _cl_command_queue *, struct _cl_mem *, unsigned blocks, size_t offset, size_t size, \
       const void *host, OPENCL_EVENTS)) \
    X(int, clEnqueueReadBufferRect, (OPENCL_RECTANGLE, void *host, OPENCL_EVENTS)) \
    X(int, clEnqueueWriteBufferRect, (OPENCL_RECTANGLE, const void *host, OPENCL_EVENTS)) \
    X(int, clEnqueueCopyBuffer, \
      (struct _cl_command_queue *, struct _cl_mem *from, struct _cl_mem *to, size_t from_offset, \
       size_t to_offset, size_t size, OPENCL_EVENTS)) \
    X(struct _cl_program *, clCreateProgramWithSource, \
      (struct _cl_context *, unsigned count, const char **texts, const size_t *sizes, int *result)) \
    X(struct _cl_program *, clCreateProgramWithBinary, \
      (struct _cl_context *, unsigned count, struct _cl_device_id *const *, const size_t *sizes, \
       const unsigned char **binaries, int *results, int *result)) \
    X(int, clBuildProgram, \
      (struct _cl_program *, unsigned count, struct _cl_device_id *const *, const char *options, \
       void (*on_end)(struct _cl_program *, void *), void *user)) \
    X(int, clGetProgramInfo, (struct _cl_program *, OPENCL_ANSWER)) \
    X(int, clGetProgramBuildInfo, (struct _cl_program *, struct _cl_device_id *, OPENCL_ANSWER)) \
    X(int, clReleaseProgram, (struct _cl_program *)) \
    X(int, clCreateKernelsInProgram, \
      (struct _cl_program *, unsigned room, struct _cl_kernel **, unsigned *count)) \
    X(struct _cl_kernel *, clCreateKernel, (struct _cl_program *, const char *name, int *result)) \
    X(int, clGetKernelInfo, (struct _cl_kernel *, OPENCL_ANSWER)) \
    X(int, clGetKernelArgInfo, (struct _cl_kernel *, unsigned index, OPENCL_ANSWER)) \
    X(int, clGetKernelWorkGroupInfo, (struct _cl_kernel *, struct _cl_device_id *, OPENCL_ANSWER)) \
    X(int, clSetKernelArg, (struct _cl_kernel *, unsigned index, size_t size, const void *value)) \
    X(int, clEnqueueNDRangeKernel, \
      (struct _cl_command_queue *, struct _cl_kernel *, unsigned dims, const size_t *offsets, \
       const size_t *items, const size_t *group, OPENCL_EVENTS)) \
    X(int, clReleaseKernel, (struct _cl_kernel *))
// clang-format on

struct opencl_calls {
    OPENCL_CALLS(LIBRARY_FIELD)
};
