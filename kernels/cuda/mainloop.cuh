/* The main loop of the Hopper kernel: which tiles a block computes, and how their operands reach
 * its multiplying warps. One thread fills a ring of stages by TMA.
 *
 * The blocks of a CLUSTER have vertically adjacent tiles, and share their loads of B. The blocks of
 * a SPLIT share one single tile, and each takes a part of K. */
#pragma once

#include "epilogue.cuh"

using pipeline = tsr_tma_pipeline<STAGES, CLUSTER>;

/* Calls visit(top, left, more) for every `stride`-th of this block's tiles. */
template <typename Visit>
INLINE void each_tile(const problem &p, int first, int stride, Visit visit) {
    int rows = divide_up(p.m, TILE_M * CLUSTER), columns = divide_up(p.n, TILE_N);
    int clusters = gridDim.x / (CLUSTER * SPLIT), count = rows * columns;
    for (int t = blockIdx.x / (CLUSTER * SPLIT) + first * clusters; t < count;
         t += stride * clusters) {
        int2 tile = tile_at(t, rows, columns);
        visit((tile.x * CLUSTER + blockIdx.x % CLUSTER) * TILE_M, tile.y * TILE_N,
              t + clusters < count);
        if (SPLIT > 1) break;
    }
}

INLINE int steps_of_tile(const problem &p) {
    return divide_up(p.k, TILE_K * SPLIT);
}

/* A strip does not depend on the preceding kernel, and that kernel has already waited for all
 * earlier ones. */
INLINE void await_operands(const problem &p) {
    if (!p.is_strip) tsr_await_earlier_kernels();
}

/* Loads the boxes of one operand. Each of BLOCKS blocks loads its share and multicasts it. */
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

INLINE void load(const problem &p, const tsr_tensor_map *a, const tsr_tensor_map *b, stage *stages,
                 pipeline &ring) {
    int length = steps_of_tile(p) * TILE_K, start = blockIdx.x % SPLIT * length;
    tsr_stage<STAGES> at;
    each_tile(p, 0, 1, [&](int top, int left, bool) {
        /* The first tile's place is worked out while the kernel ahead still runs. */
        asm volatile("" : "+r"(top), "+r"(left));
        await_operands(p);
#pragma unroll 1
        for (int k = start; k < start + length; k += TILE_K, at.advance()) {
            tsr_barrier &full = ring.acquire(at, p.stage_bytes);
            load_operand<TRANSPOSE_A, 1>(stages[at.index].a, a, top, k, full);
            load_operand<!TRANSPOSE_B, CLUSTER>(stages[at.index].b, b, left, k, full);
        }
    });
    /* The end of a strip must imply the end of the main kernel, which has the rest of the
     * product. */
    if (p.is_strip && blockIdx.x == gridDim.x - 1) tsr_await_earlier_kernels();
    ring.end(at);
}

/* A warp's position in the ring. It releases each stage one step late, when that stage's product
 * has finished. */
struct reader {
    stage *stages;
    pipeline &ring;
    tsr_stage<STAGES> at, last;
    bool holding = false;

    INLINE void release() {
        if (holding) ring.release(last);
        holding = false;
    }

    INLINE void step(accumulator &sums, int row, bool keep) {
        ring.wait(at);
        stage &tiles = stages[at.index];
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
