/* The CUDA variants: the loops of cg_kernels.h, spread over a grid of threads. */
#include "cg_kernels.h"

enum { THREADS = 256, MAX_BLOCKS = 1024 };

template <class Operands, double (*loop)(Operands, int64_t, int64_t)>
static __global__ void kernel(Operands operands, double *dot) {
    double share = loop(operands, blockIdx.x * THREADS + threadIdx.x, gridDim.x * THREADS);
    if (!dot) return;
    for (int distance = warpSize / 2; distance > 0; distance /= 2)
        share += __shfl_down_sync(0xffffffff, share, distance);
    if (threadIdx.x % warpSize == 0) atomicAdd(dot, share);
}

template <class Operands>
static tsr_status enqueue(tsr_call *call, void (*function)(Operands, double *), Operands operands,
                          double *dot) {
    if (operands.count == 0) return TSR_OK;
    int64_t blocks = min((operands.count + THREADS - 1) / THREADS, (int64_t)MAX_BLOCKS);
    function<<<(unsigned)blocks, THREADS, 0, tsr_call_cuda_stream(call)>>>(operands, dot);
    return kernel_status(call);
}

tsr_status inner_cuda(tsr_call *call) {
    inner k = inner_of(call);
    return enqueue(call, kernel<inner, inner_loop>, k, k.dot);
}

tsr_status outer_cuda(tsr_call *call) {
    outer k = outer_of(call);
    return enqueue(call, kernel<outer, outer_loop>, k, k.dot);
}

tsr_status advance_cuda(tsr_call *call) {
    advance k = advance_of(call);
    return enqueue(call, kernel<advance, advance_loop>, k, k.dot);
}

tsr_status turn_cuda(tsr_call *call) {
    return enqueue(call, kernel<turn, turn_loop>, turn_of(call), NULL);
}

tsr_status subtract_cuda(tsr_call *call) {
    subtract k = subtract_of(call);
    return enqueue(call, kernel<subtract, subtract_loop>, k, k.dot);
}
