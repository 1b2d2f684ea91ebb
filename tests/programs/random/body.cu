/* The random tasks' body as a kernel, and the programs' own GPU memory. */
#include "body.h"

static __global__ void __launch_bounds__(THREADS)
    work_kernel(const __grid_constant__ struct work work) {
    work_run(&work);
}

tsr_status work_enqueue(tsr_call *call, const struct work *work) {
    work_kernel<<<1, THREADS, 0, stream_of(call)>>>(*work);
    cudaError_t status = cudaGetLastError();
    if (status == cudaSuccess) return TSR_OK;
    return tsr_call_fail(call, "the kernel did not start: %s", cudaGetErrorString(status));
}

static cudaStream_t own_stream;

void *device_allocate(size_t size) {
    void *data = NULL;
    if (cudaStreamCreateWithFlags(&own_stream, cudaStreamNonBlocking) != cudaSuccess) return NULL;
    return cudaMalloc(&data, size) == cudaSuccess ? data : NULL;
}

bool device_copy(void *to, const void *from, size_t size) {
    return cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, own_stream) == cudaSuccess &&
           cudaStreamSynchronize(own_stream) == cudaSuccess;
}
