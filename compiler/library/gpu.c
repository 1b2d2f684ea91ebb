/* Loads NVIDIA's libraries, and moves their operands through the driver. */
#include <pthread.h>
#include <stdio.h>

#include "compiler/library/gpu_abi.h"
#include "compiler/library/invocation.h"

static struct { COPY_CALLS(LIBRARY_FIELD) } driver;

static const struct gpu_library driver_library = {.name = "the CUDA driver"};

/* A library for CUDA 13 loads under a driver for CUDA 12 and fails later, so the driver's version
 * decides which releases to try. */
static tsr_status load(const struct gpu_library *library, struct error *error) {
    static const char *const names[] = {COPY_CALLS(LIBRARY_NAME) NULL};
    if (!driver.cuStreamSynchronize && library_load("libcuda.so.1", names, &driver, error))
        return error->status;
    int version = 0;
    driver.cuDriverGetVersion(&version);
    bool is_recent = version >= 13000;
    if (!library_load(library->files[is_recent], library->names, library->calls, error))
        return TSR_OK;
    return library_load(library->files[0], library->names, library->calls, &(struct error){0});
}

bool gpu_library_load(struct gpu_library *library, const char *purpose) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct error error;
    pthread_mutex_lock(&lock);
    if (!library->is_tried && !(library->is_loaded = !load(library, &error)))
        fprintf(stderr,
                "tessera: %s run on CPUs, as %s cannot be loaded (%s): install it, or add its "
                "folder to LD_LIBRARY_PATH\n",
                purpose, library->name, error.text);
    library->is_tried = true;
    pthread_mutex_unlock(&lock);
    return library->is_loaded;
}

tsr_status gpu_check(struct invocation *v, int result, const struct gpu_library *library,
                     const char *what) {
    if (!result) return TSR_OK;
    return error_set(v->error, TSR_ERROR_GPU, "%s cannot %s (status %d)", library->name, what,
                     result);
}

/* The dimensions from `dense` on are contiguous in both arrays. */
static int copy_from(struct CUstream_st *stream, const tsr_strided *to, char *target,
                     const tsr_strided *from, const char *source, int dim, int dense) {
    size_t size = dtype_table[to->dtype].size;
    size_t width = (size_t)extent_product(&to->shape, dense, to->shape.count) * size;
    if (!dense) return driver.cuMemcpyAsync((uintptr_t)target, (uintptr_t)source, width, stream);
    size_t to_pitch = (size_t)to->strides.at[dim] * size, count = (size_t)to->shape.at[dim];
    size_t from_pitch = (size_t)from->strides.at[dim] * size;
    if (dim + 1 == dense)
        return driver.cuMemcpy2DAsync_v2(
            &(struct copy_2d){{.memory = COPY_ON_DEVICE, .device = source, .pitch = from_pitch},
                              {.memory = COPY_ON_DEVICE, .device = target, .pitch = to_pitch},
                              width,
                              count},
            stream);
    int result = 0;
    for (size_t i = 0; !result && i < count; i++)
        result = copy_from(stream, to, target + i * to_pitch, from, source + i * from_pitch,
                           dim + 1, dense);
    return result;
}

/* Joins each dimension that follows the next one without a gap to that one, so that few copies are
 * needed. What is left has an extent of 1. */
static void join_dimensions(tsr_strided *to, tsr_strided *from) {
    for (int d = to->shape.count - 2, inner = d + 1; d >= 0; d--) {
        int64_t extent = to->shape.at[inner];
        if (to->shape.at[d] == 1) continue;
        if (to->strides.at[d] != to->strides.at[inner] * extent ||
            from->strides.at[d] != from->strides.at[inner] * extent) {
            inner--;
            to->strides.at[inner] = to->strides.at[d];
            from->strides.at[inner] = from->strides.at[d];
            extent = 1;
        }
        int64_t joined = extent * to->shape.at[d];
        to->shape.at[d] = 1;
        to->shape.at[inner] = joined;
    }
}

tsr_status gpu_copy(struct invocation *v, const tsr_strided *to, const tsr_strided *from) {
    tsr_strided target = strided_with_strides(to), source = strided_with_strides(from);
    join_dimensions(&target, &source);
    int last = target.shape.count - 1,
        dense = extent_product(&target.shape, 0, last) > 1 ? last : 0;
    return gpu_check(
        v,
        copy_from(tsr_call_cuda_stream(v->call), &target, to->data, &source, from->data, 0, dense),
        &driver_library, "copy an operand");
}

tsr_status gpu_clear(struct invocation *v, void *data, size_t size, size_t pitch, size_t count) {
    int result = driver.cuMemsetD2D8Async((uintptr_t)data, pitch, 0, size, count,
                                          tsr_call_cuda_stream(v->call));
    return gpu_check(v, result, &driver_library, "clear memory");
}

tsr_status gpu_read(struct invocation *v, void *to, const void *from, size_t size) {
    struct CUstream_st *stream = tsr_call_cuda_stream(v->call);
    int result = driver.cuMemcpyDtoHAsync_v2(to, (uintptr_t)from, size, stream);
    return gpu_check(v, result ?: driver.cuStreamSynchronize(stream), &driver_library,
                     "read a result");
}
