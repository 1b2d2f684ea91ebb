/* Adds the sums of two blocks of the Hopper kernel that each took half of K. The blocks own
 * alternate warps' rows. The other block's warp sends its sums into the owner's stages, which are
 * free by then. Each sum has only two terms, so the result never depends on timing. */
#pragma once

#include "epilogue.cuh"

constexpr int QUADS = GROUP_ROWS * TILE_N / 512; /* of sums, in a lane */
using partial_sums = float4[QUADS][32];
static_assert(SPLIT == 1 || WARPS_M / 2 * sizeof(partial_sums) <= STAGES * sizeof(stage),
              "they must fit");

INLINE uint32_t peer_address(const void *mine) {
    uint32_t peer;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(peer)
        : "r"(tsr_shared_address(mine)), "r"(~blockIdx.x % 2));
    return peer;
}

INLINE float *quad_of(accumulator &sums, int quad) {
    return sums.pair(quad / (TILE_N / 8), 0, quad % (TILE_N / 8));
}

INLINE void send_sums(accumulator &sums, partial_sums &to, tsr_barrier &arrived) {
    uint32_t start = peer_address(&to[0][tsr_lane()]), barrier = peer_address(&arrived);
#pragma unroll
    for (int quad = 0; quad < QUADS; quad++) {
        float *x = quad_of(sums, quad);
        asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
                     " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(start + quad * (int)sizeof to[0]),
                     "f"(x[0]), "f"(x[1]), "f"(x[2]), "f"(x[3]), "r"(barrier)
                     : "memory");
    }
}

INLINE void add_sums(accumulator &sums, partial_sums &from, tsr_barrier &arrived) {
    if (tsr_warp_elect()) arrived.arrive_expecting(sizeof from);
    arrived.wait(0);
#pragma unroll
    for (int quad = 0; quad < QUADS; quad++) {
        float *x = quad_of(sums, quad);
        float4 y = from[quad][tsr_lane()];
        x[0] += y.x, x[1] += y.y, x[2] += y.z, x[3] += y.w;
    }
}

/* Call this after the cluster's barrier. Returns whether this warp now has its rows' full sums. */
INLINE bool join_halves(accumulator &sums, stage *stages, tsr_barrier *arrived, int warp) {
    partial_sums &place = ((partial_sums *)stages)[warp / 2];
    bool owns = warp % 2 == blockIdx.x % 2;
    if (owns)
        add_sums(sums, place, arrived[warp / 2]);
    else
        send_sums(sums, place, arrived[warp / 2]);
    return owns;
}
