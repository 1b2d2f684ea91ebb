/* The GEMM for Hopper. Each block stays on its multiprocessor and takes tile after tile.
 *
 * One thread of the first warpgroup loads stages by TMA, and gives its registers to the others,
 * which multiply. The blocks of a cluster have tiles one above the other, and share B. */
#include "outlet.cuh"

constexpr int WARPS = WARPS_M * TEAMS;

struct shared {
    stage stages[STAGES];
    store_box boxes[WARPS][STORE_BOXES];
    tsr_tma_pipeline<STAGES, CLUSTER> pipeline;
};

/* Calls visit(top, left, more) for every `stride`-th of this block's tiles. */
template <typename Visit>
INLINE void each_tile(const problem &p, int first, int stride, Visit visit) {
    int rows = divide_up(p.m, TILE_M * CLUSTER), columns = divide_up(p.n, TILE_N);
    int clusters = gridDim.x / CLUSTER, count = rows * columns;
    for (int t = blockIdx.x / CLUSTER + first * clusters; t < count; t += stride * clusters) {
        int2 tile = tile_at(t, rows, columns);
        visit((tile.x * CLUSTER + blockIdx.x % CLUSTER) * TILE_M, tile.y * TILE_N,
              t + clusters < count);
    }
}

/* The boxes of one operand, of which each of BLOCKS blocks loads its share for all. */
template <bool ROWS_ARE_K, int BLOCKS, typename Tile>
INLINE void load_operand(Tile &tile, const tsr_tensor_map *map, int side, int k,
                         tsr_barrier &full) {
#pragma unroll
    for (int box = 0; box < (ROWS_ARE_K ? Tile::columns : Tile::rows) / LOAD_SIDE; box++) {
        if (box % BLOCKS != blockIdx.x % BLOCKS) continue;
        if (ROWS_ARE_K)
            tsr_tma_load<BLOCKS>(&tile.at(0, box * LOAD_SIDE), map, k, side + box * LOAD_SIDE,
                                 full);
        else
            tsr_tma_load<BLOCKS>(&tile.at(box * LOAD_SIDE, 0), map, side + box * LOAD_SIDE, k,
                                 full);
    }
}

INLINE void load(const problem &p, const tsr_tensor_map *a, const tsr_tensor_map *b, shared &s) {
    tsr_stage<STAGES> at;
    each_tile(p, 0, 1, [&](int top, int left, bool) {
        for (int k = 0; k < p.k; k += TILE_K, at.advance()) {
            tsr_barrier &full = s.pipeline.acquire(at, sizeof(stage));
            load_operand<TRANSPOSE_A, 1>(s.stages[at.index].a, a, top, k, full);
            load_operand<!TRANSPOSE_B, CLUSTER>(s.stages[at.index].b, b, left, k, full);
        }
    });
}

/* Two warpgroups meet at a named barrier, where one waits and the other only signals. */
INLINE void await(int barrier) {
    asm volatile("bar.sync %0, 256;" ::"r"(barrier) : "memory");
}

INLINE void signal(int barrier) {
    asm volatile("bar.arrive %0, 256;" ::"r"(barrier) : "memory");
}

/* A warp's way through the stages. Each is released one step late, when its product has ended. */
struct reader {
    shared &s;
    tsr_stage<STAGES> at, last;
    bool holding = false;

    INLINE void release() {
        if (holding) s.pipeline.release(last);
        holding = false;
    }

    INLINE void step(accumulator &sums, int row, bool keep) {
        s.pipeline.wait(at);
        stage &tiles = s.stages[at.index];
        sums.multiply_add<TRANSPOSE_A, TRANSPOSE_B>(tiles.a, tiles.b, row, 0, keep);
        sums.wait<1>();
        release();
        last = at, holding = true;
        at.advance();
    }

    INLINE void finish(accumulator &sums) {
        sums.wait();
        release();
    }
};

/* Two teams take turns: one may start only when the other has taken its last stage, or it could
 * mistake the stage's phase. In one team of two warpgroups, the lower leaves the tensor cores to
 * the upper for a tile's last steps. Either way, one stores while the other multiplies. */
INLINE void multiply(const problem &p, const tsr_tensor_map *map, shared &s, int warp) {
    int team = TEAMS > 1 ? warp / WARPS_M : 0, row = warp % WARPS_M / 4 * GROUP_ROWS;
    int steps = divide_up(p.k, TILE_K), gap = max(steps / (HELD_BOXES + 1), 1);
    bool staggered = WARPS_M == 8 && steps >= STAGES, first = team == 0;
    accumulator sums;
    outlet out = {p, map, s.boxes[warp]};
    reader in = {s};
    in.at.skip(team * steps);

    each_tile(p, team, TEAMS, [&](int top, int left, bool more) {
        bias_row bias(p, left);
        if (TEAMS > 1 && !first) await(1 + team);
        first = false;
        int pause = staggered && row ? steps - STAGES + more : -1;
        for (int step = 0, due = gap; step < steps; step++) {
            if (step == pause) in.finish(sums), await(1);
            in.step(sums, row, step > 0);
            if (HELD_BOXES && step == due && out.waiting) out.store_one_held(), due += gap;
        }
        if (staggered && !row) signal(1);
        if (TEAMS > 1 && more) signal(2 - team);
        out.drain();
        in.finish(sums);
        if (TEAMS > 1) in.at.skip(steps);
        out.take(sums, bias, top + row + warp % 4 * STORE_ROWS, left);
    });
    out.drain();
    tsr_tma_store_wait();
}

extern "C" __global__ void __launch_bounds__(128 + 32 * WARPS, 1)
    gemm(const __grid_constant__ problem p, const __grid_constant__ tsr_tensor_map a,
         const __grid_constant__ tsr_tensor_map b, const __grid_constant__ tsr_tensor_map c) {
    shared &s = tsr_shared<shared>();
    int warp = tsr_warp();
    if (threadIdx.x == 32) tsr_tma_prefetch(&a), tsr_tma_prefetch(&b), tsr_tma_prefetch(&c);
    s.pipeline.begin(WARPS_M);
    tsr_await_earlier_kernels();
    if (warp < 4) {
        if (WARPS > 4) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(+LOADER_REGISTERS));
        if (threadIdx.x == 0) load(p, &a, &b, s);
        __syncwarp();
    } else {
        if (WARPS > 4)
            asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(+MULTIPLIER_REGISTERS));
        multiply(p, &c, s, warp - 4);
    }
    s.pipeline.end();
}
