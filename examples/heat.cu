/* The CUDA variants of heat's tasks. Views go to the kernels by value. */
#include "heat.h"

enum { THREADS = 256, MAX_ROWS = 65535 };

/* A thread has one column, and every gridDim.y-th row. */
static dim3 grid_over(const tsr_view &view) {
    int64_t rows = view.hi[0] - view.lo[0];
    int64_t columns = view.hi[1] - view.lo[1];
    return dim3((columns + THREADS - 1) / THREADS, rows < MAX_ROWS ? rows : MAX_ROWS);
}

static __global__ void start_kernel(tsr_view u, struct plate plate) {
    int64_t j = u.lo[1] + blockIdx.x * THREADS + threadIdx.x;
    if (j >= u.hi[1]) return;
    for (int64_t i = u.lo[0] + blockIdx.y; i < u.hi[0]; i += gridDim.y)
        TSR_AT(double, u, i, j) = plate_at(plate, i, j);
}

static __global__ void step_kernel(tsr_view in, tsr_view out) {
    int64_t j = in.lo[1] + blockIdx.x * THREADS + threadIdx.x;
    if (j == in.lo[1] || j >= in.hi[1] - 1) return;
    for (int64_t i = in.lo[0] + 1 + blockIdx.y; i < in.hi[0] - 1; i += gridDim.y) {
        const double *u = &TSR_AT(double, in, i, j);
        TSR_AT(double, out, i, j) = diffuse(u[0], u[-in.stride[0]], u[in.stride[0]], u[-1], u[1]);
    }
}

tsr_status start_cuda(tsr_call *call) {
    const struct plate *plate = static_cast<const struct plate *>(tsr_call_args(call));
    tsr_view u = tsr_call_view(call, 0);
    if (!u.data) return TSR_OK;
    start_kernel<<<grid_over(u), THREADS, 0, tsr_call_cuda_stream(call)>>>(u, *plate);
    return kernel_status(call);
}

tsr_status step_cuda(tsr_call *call) {
    tsr_view in = tsr_call_view(call, 0);
    tsr_view out = tsr_call_view(call, 1);
    if (!out.data) return TSR_OK;
    step_kernel<<<grid_over(in), THREADS, 0, tsr_call_cuda_stream(call)>>>(in, out);
    return kernel_status(call);
}
