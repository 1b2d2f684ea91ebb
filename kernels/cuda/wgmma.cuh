/* The GEMM for Hopper. Each block is persistent: it stays on its multiprocessor and computes tile
 * after tile. One thread of the first warpgroup loads the operands, and that warpgroup gives its
 * registers to the others, which multiply.
 *
 * The multiplying warps never diverge in the main loop, so the loop's state stays in uniform
 * registers. */
#include "epilogue.cuh"
#include "mainloop.cuh"
#include "split.cuh"

constexpr int WARPS = WARPS_M * TEAMS;

struct shared {
    stage stages[STAGES];
    store_box boxes[WARPS][STORE_BOXES];
    pipeline ring;
    tsr_barrier halves[WARPS / 2];
};

/* Two warpgroups meet at a named barrier, where one waits and the other only signals. */
INLINE void await(int barrier) {
    asm volatile("bar.sync %0, 256;" ::"r"(barrier) : "memory");
}

INLINE void signal(int barrier) {
    asm volatile("bar.arrive %0, 256;" ::"r"(barrier) : "memory");
}

/* Two teams alternate. A team may start only when the other has taken its last stage, or it could
 * misread the stage's phase. In one team of two warpgroups, the lower warpgroup leaves the tensor
 * cores to the upper one for a tile's last steps. Either way, one warpgroup stores while the other
 * multiplies. */
INLINE void multiply(const problem &p, const tsr_tensor_map *map, shared &s, int warp) {
    int team = TEAMS > 1 ? warp / WARPS_M : 0, row = warp % WARPS_M / 4 * GROUP_ROWS;
    int steps = steps_of_tile(p), gap = max(steps / (HELD_BOXES + 1), 1);
    bool staggered = WARPS_M == 8 && SPLIT == 1 && steps >= STAGES, first = team == 0;
    accumulator sums;
    epilogue out = {p, map, s.boxes[warp]};
    reader in = {s.stages, s.ring};
    in.at.skip(team * steps);

    each_tile(p, team, TEAMS, [&](int top, int left, bool more) {
        int step = 0, pause = staggered ? steps - (more ? STAGES / 2 : STAGES) : steps;
        auto multiply_until = [&](int end) {
#pragma unroll 1
            for (; step < end; step++)
                in.step(sums, row, step > 0);
        };
        bias_row bias;
        if (BIAS || READS_C || RAGGED) await_operands(p);
        if (HELD_BOXES < 2) bias.fetch(p, left);
        if (TEAMS > 1 && !first) await(1 + team);
        first = false;

#pragma unroll
        for (int i = 0; i < HELD_BOXES; i++) {
            multiply_until(min((i + 1) * gap + (row ? gap / 2 : 0), pause));
            out.store_held(i);
            if (i == HELD_BOXES - 2) bias.fetch(p, left);
        }
        multiply_until(pause);
        if (staggered && row) in.finish(sums), await(1);
        if (WARPS_M == 8) multiply_until(steps);
        if (staggered && !row) signal(1);
        if (TEAMS > 1 && more) signal(2 - team);
        in.finish(sums);
        if (TEAMS > 1) in.at.skip(steps);

        top += row + warp % 4 * STORE_ROWS;
        if (SPLIT > 1) tsr_cluster_meet();
        if (SPLIT == 1 || (top < p.m && join_halves(sums, s.stages, s.halves, warp)))
            out.take(sums, bias, top, left);
    });
    out.close();
}

extern "C" __global__ void __launch_bounds__(128 + 32 * WARPS, 1)
    gemm(const __grid_constant__ problem p, const __grid_constant__ tsr_tensor_map a,
         const __grid_constant__ tsr_tensor_map b, const __grid_constant__ tsr_tensor_map c) {
    shared &s = tsr_shared<shared>();
    int warp = tsr_warp();
    if (threadIdx.x == 32) tsr_tma_prefetch(&a), tsr_tma_prefetch(&b), tsr_tma_prefetch(&c);
    if (SPLIT > 1 && threadIdx.x == 0)
        for (tsr_barrier &half : s.halves)
            half.init(1);
    s.ring.begin(WARPS_M);
    if (warp < 4) {
        if (WARPS > 4) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(+LOADER_REGISTERS));
        if (warp == 0 && tsr_warp_elect()) load(p, &a, &b, s.stages, s.ring);
        __syncwarp();
        if (SPLIT > 1) tsr_cluster_meet();
    } else {
        if (WARPS > 4)
            asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(+MULTIPLIER_REGISTERS));
        multiply(p, &c, s, warp - 4);
    }
}
