/* The random tasks' body as a kernel. */
#include "body.h"

static __global__ void work_kernel(struct work work) {
    work_run(&work);
}

tsr_status work_enqueue(tsr_call *call, const struct work *work) {
    work_kernel<<<1, THREADS, 0, tsr_call_cuda_stream(call)>>>(*work);
    cudaError_t status = cudaGetLastError();
    if (status == cudaSuccess) return TSR_OK;
    return tsr_call_fail(call, "the kernel did not start: %s", cudaGetErrorString(status));
}
