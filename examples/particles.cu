/* The CUDA variant of particles' step. Each thread names its particle's slab, even if that stays
 * the same, so the kernel needs neither atomics nor a scan. */
#include "particles.h"

enum { THREADS = 256 };

static __global__ void move_kernel(tsr_view own, tsr_view out, int32_t *to, int64_t slab,
                                   int64_t slabs) {
    int64_t i = blockIdx.x * (int64_t)THREADS + threadIdx.x;
    if (i >= own.hi[0]) return;
    struct particle p = TSR_AT(struct particle, own, i);
    to[i] = (int32_t)advance(&p, slab, slabs);
    TSR_AT(struct particle, out, i) = p;
}

tsr_status move_cuda(tsr_call *call) {
    int64_t slabs = *static_cast<const int64_t *>(tsr_call_args(call));
    tsr_view own = tsr_call_view(call, 0);
    int32_t *to = tsr_call_scatter(call, 1, own.hi[0]);
    if (!own.data || !to) return TSR_OK;
    move_kernel<<<(own.hi[0] + THREADS - 1) / THREADS, THREADS, 0, tsr_call_cuda_stream(call)>>>(
        own, tsr_call_view(call, 1), to, tsr_call_point_index(call), slabs);
    tsr_call_resize(call, 0, 0);
    return kernel_status(call);
}
