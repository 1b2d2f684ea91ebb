/* The GEMM by WMMA or by mma.sync: a block for each tile, and a warp for each part of it. */
#include "common.cuh"

constexpr int THREADS = 32 * WARPS_M * WARPS_N, WARP_M = TILE_M / WARPS_M,
              WARP_N = TILE_N / WARPS_N;

union shared {
    stage stages[STAGES];
    tsr_tile<float, 16, 16> scratch[PATH == PATH_WMMA ? WARPS_M * WARPS_N : 1];
};

template <bool TRANSPOSED, typename Tile>
INLINE void load_operand(Tile &tile, const tsr_view &view, int row, int column) {
    tile.template load_async<THREADS>(view, view.lo[0] + (TRANSPOSED ? column : row),
                                      view.lo[1] + (TRANSPOSED ? row : column));
}

INLINE float finish(const problem &p, const output *old, int column, float sum) {
    sum *= p.alpha;
    if (p.beta != 0) sum += p.beta * tsr_to_float(*old);
    return activate(PRESCALE * (BIAS ? sum + bias_at(p, column) : sum));
}

INLINE void store_pair(const problem &p, int row, int column, float first, float second) {
    if (row >= p.m || column >= p.n) return;
    output *to = result_at(p, row, column);
    first = finish(p, to, column, first);
    if (column + 1 == p.n) {
        *to = tsr_from_float<output>(first);
        return;
    }
    second = finish(p, to + 1, column + 1, second);
    if constexpr (sizeof(output) == 2)
        *(uint32_t *)to = tsr_pack<output>(first, second);
    else
        *(float2 *)to = {first, second};
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) gemm(const __grid_constant__ problem p) {
    shared &s = tsr_shared<shared>();
    int2 tile = tile_at(blockIdx.x, divide_up(p.m, TILE_M), divide_up(p.n, TILE_N));
    int top = tile.x * TILE_M, left = tile.y * TILE_N;
    unsigned warp = tsr_warp();
    int row = warp / WARPS_N % WARPS_M * WARP_M, column = warp % WARPS_N * WARP_N;
#if PATH == 0
    tsr_wmma_accumulator<WARP_M, WARP_N> sums;
#else
    tsr_mma_accumulator<WARP_M, WARP_N> sums;
#endif
    tsr_async_pipeline<STAGES>(
        divide_up(p.k, TILE_K),
        [&](int step, int at) {
            load_operand<TRANSPOSE_A>(s.stages[at].a, p.a, top, step * TILE_K);
            load_operand<TRANSPOSE_B>(s.stages[at].b, p.b, step * TILE_K, left);
        },
        [&](int, int at) {
            sums.multiply_add<TRANSPOSE_A, TRANSPOSE_B>(s.stages[at].a, s.stages[at].b, row,
                                                        column);
        });

    auto store = [&](int i, int j, float first, float second) {
        store_pair(p, top + row + i, left + column + j, first, second);
    };
#if PATH == 0
    sums.each_pair(s.scratch[warp], store);
#else
    sums.each_pair(store);
#endif
}
