/* Kernels that use the parts of tsr_device.h that the GEMM does not. tiles.c runs them, and lint.c
 * measures them. */
#include <tsr_device.h>

/* A block for each 32 x 32 elements. */
extern "C" __global__ void negate(tsr_view from, tsr_view to) {
    __shared__ tsr_tile<float, 32, 32, 64> tile;
    int64_t top = from.lo[0] + 32 * blockIdx.x, left = from.lo[1] + 32 * blockIdx.y;
    tile.load(from, top, left);
    __syncthreads();
    for (int e = threadIdx.x; e < 32 * 32; e += blockDim.x)
        tile.at(e % 32, e / 32) *= -1;
    __syncthreads();
    tile.store(to, top, left);
}

/* A warp for each row of 32. */
extern "C" __global__ void summarise(tsr_view from, tsr_view to) {
    float value = TSR_AT(float, from, tsr_warp(), tsr_lane());
    float results[] = {tsr_warp_sum(value), tsr_warp_min(value), tsr_warp_max(value)};
    for (int j = 0; j < 3; j++)
        if (tsr_lane() == 7 * j) TSR_AT(float, to, tsr_warp(), j) = results[j];
}

#if __CUDA_ARCH__ == 900
/* One warpgroup, and at most 64 x 128 times 128 x 64. */
extern "C" __global__ void multiply(tsr_view a, tsr_view b, tsr_view c) {
    __shared__ tsr_tile<tsr_f16, 64, 128, 128> a_tile;
    __shared__ tsr_tile<tsr_f16, 128, 64, 128> b_tile;
    a_tile.load(a, 0, 0);
    b_tile.load(b, 0, 0);
    tsr_tma_fence();
    __syncthreads();
    tsr_wgmma_accumulator<64, 64> sums;
    sums.multiply_add(a_tile, b_tile, 0, 0);
    sums.wait();
    sums.each_pair([&](int i, int j, float first, float second) {
        if (i < c.hi[0] && j < c.hi[1]) TSR_AT(float, c, i, j) = first;
        if (i < c.hi[0] && j + 1 < c.hi[1]) TSR_AT(float, c, i, j + 1) = second;
    });
}
#endif

/* It has room for 64 registers, and more values than that to keep. */
extern "C" __global__ void __launch_bounds__(1024, 1) hoard(volatile float *values) {
    float kept[80];
#pragma unroll
    for (int i = 0; i < 80; i++)
        kept[i] = values[i];
#pragma unroll
    for (int i = 0; i < 80; i++)
        values[i] = kept[79 - i];
}
