/* The epilogue of the Hopper kernel, which turns a warp's sums into elements of C, and stores them
 * by TMA in boxes. */
#pragma once

#include "common.cuh"

constexpr int GROUP_ROWS = TILE_M / (WARPS_M / 4); /* of a warpgroup */
constexpr int STORE_COLUMNS = 128 / sizeof(output), PAIRS = STORE_COLUMNS / 8;

using accumulator = tsr_wgmma_accumulator<GROUP_ROWS, TILE_N>;
using store_box = tsr_tile<output, STORE_ROWS, STORE_COLUMNS, 128>;

/* A warp's copy of a tile's bias. It is fetched during the product, which hides the wait. */
struct bias_row {
    float2 pairs[TILE_N / 64];

    INLINE void fetch(const problem &p, int left) {
#pragma unroll
        for (int i = 0; BIAS && i < TILE_N / 64; i++) {
            int column = left + 64 * i + 2 * tsr_lane();
            pairs[i] = {bias_at(p, min(column, p.n - 1)), bias_at(p, min(column + 1, p.n - 1))};
        }
    }

    /* Returns the bias for this lane's pair in the given group of eight columns. */
    INLINE float2 at(int eight_columns) const {
        if (!BIAS) return {-0.f, -0.f};
        float2 pair = pairs[eight_columns / 8];
        int lane = eight_columns % 8 * 4 + tsr_lane() % 4;
        return {__shfl_sync(~0u, PRESCALE * pair.x, lane),
                __shfl_sync(~0u, PRESCALE * pair.y, lane)};
    }
};

/* A lane's share of a box: for each eight rows and eight columns, a pair of sums, or once they are
 * activated and rounded, a pair of elements. */
template <typename Pair> struct fragment { Pair pairs[2][PAIRS]; };

#if OUTPUT_DTYPE == INPUT_DTYPE
using elements = fragment<uint32_t>;

INLINE uint32_t round_pair(float first, float second) {
    return tsr_pack<output>(first, second);
}

INLINE void put(store_box &box, const elements &x) {
#pragma unroll
    for (int j = 0; j < PAIRS; j += 2) {
        uint32_t to = box.address_(0, 8 * j, tsr_lane() % 16, tsr_lane() / 16 * 8);
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(to),
                     "r"(x.pairs[0][j]), "r"(x.pairs[1][j]), "r"(x.pairs[0][j + 1]),
                     "r"(x.pairs[1][j + 1])
                     : "memory");
    }
}
#else
using elements = fragment<float2>;

INLINE float2 round_pair(float first, float second) {
    return {first, second};
}

/* Odd rows start half way along, or the swizzle would put two rows in the same banks. */
INLINE void put(store_box &box, const elements &x) {
    int row = tsr_lane() / 4, column = tsr_lane() % 4 * 2 + row % 2 * 16;
#pragma unroll
    for (int i = 0; i < 2 * PAIRS; i++) {
        int half = i / PAIRS, j = i % PAIRS;
        float2 pair = row % 2 ? x.pairs[half][j ^ 2] : x.pairs[half][j];
        uint32_t to = box.address_(8 * half, 8 * j, row, column);
        asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(to), "f"(pair.x), "f"(pair.y)
                     : "memory");
    }
}
#endif

INLINE elements finish(const fragment<float2> &sums) {
    elements x;
#pragma unroll
    for (int i = 0; i < 2 * PAIRS; i++) {
        float2 pair = sums.pairs[i % 2][i / 2];
        x.pairs[i % 2][i / 2] = round_pair(activate(pair.x), activate(pair.y));
    }
    return x;
}

/* A box that is held in registers until the next product. GELU is so slow that it is deferred
 * too. */
struct held_box {
#if ACTIVATION == 2
    fragment<float2> sums;
    INLINE void set(const fragment<float2> &given) {
        sums = given;
    }
    INLINE elements get() const {
        return finish(sums);
    }
#else
    elements finished;
    INLINE void set(const fragment<float2> &given) {
        finished = finish(given);
    }
    INLINE elements get() const {
        return finished;
    }
#endif
};

/* Scales the sums by alpha and adds beta C, for a beta that TMA cannot apply. */
INLINE void add_old(const problem &p, accumulator &sums, int top, int left) {
    top += tsr_lane() / 4;
    left += tsr_lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < GROUP_ROWS / 32; i++) {
        const output *old = result_at(p, min(top + i / 2 * 64 + i % 2 * 8, p.m - 1), left);
#pragma unroll
        for (int j = 0; j < TILE_N / 4; j++) {
            int column = j / 2 * 8 + j % 2;
            float &sum = sums.pair(i / 2, i % 2, j / 2)[j % 2];
            sum *= p.alpha;
            if (column < p.n - left) sum += p.beta * tsr_to_float(old[column]);
        }
    }
}

/* TMA would write past a RAGGED row's end, up to a multiple of 16 bytes, so C's map stops short. */
INLINE void send(const problem &p, const tsr_tensor_map *map, store_box &box, int top, int left) {
    bool add = sizeof(output) == 4 && !READS_C && p.beta != 0;
    int mapped = p.n & -(int)(16 / sizeof(output));
    if (tsr_warp_elect())
        tsr_tma_store(map, top, !RAGGED || mapped ? left : STORE_COLUMNS, &box, add);
    if (!RAGGED || (unsigned)(mapped - left) >= STORE_COLUMNS) return;
    int row = tsr_lane();
#pragma unroll 1
    for (int column = mapped; column < p.n; column++) {
        if (row >= STORE_ROWS || top + row >= p.m) continue;
        output *to = result_at(p, top + row, column), value = box.at(row, column - left);
        *to = add ? tsr_from_float<output>(tsr_to_float(*to) + tsr_to_float(value)) : value;
    }
}

/* Stores a warp's results through the warp's own ring of boxes, so it never waits for another warp.
 *
 * All blocks finish their tiles at about the same time, and memory cannot take so many stores at
 * once. So a tile's last HELD_BOXES stay in spare registers, and are stored during the next
 * product. */
struct epilogue {
    static constexpr int ACROSS = TILE_N / STORE_COLUMNS, COUNT = GROUP_ROWS / 64 * ACROSS;
    static constexpr int FIRST_HELD = COUNT - HELD_BOXES;
    static_assert(COUNT % STORE_BOXES == 0, "each tile goes round the ring from its start");

    const problem &p;
    const tsr_tensor_map *map;
    store_box *ring;

    held_box held[HELD_BOXES + !HELD_BOXES];
    bool holding = false;
    int top, left;

    INLINE void store(const elements &x, int number) {
        store_box &box = ring[number % STORE_BOXES];
        tsr_tma_store_wait<STORE_BOXES - 1>();
        __syncwarp();
        put(box, x);
        tsr_tma_fence();
        __syncwarp();
        send(p, map, box, top + number / ACROSS * 64, left + number % ACROSS * STORE_COLUMNS);
    }

    /* Call this for each held box in order, before `take` gets the next tile. */
    INLINE void store_held(int i) {
        if (holding) store(held[i].get(), FIRST_HELD + i);
    }

    INLINE void take(accumulator &sums, const bias_row &bias, int row, int column) {
        top = row, left = column, holding = true;
        if (READS_C) add_old(p, sums, top, left);
        float alpha = PRESCALE * (READS_C ? 1 : p.alpha);
#pragma unroll
        for (int number = 0; number < COUNT; number++) {
            fragment<float2> scaled;
#pragma unroll
            for (int j = 0; j < PAIRS; j++) {
                int eight_columns = number % ACROSS * PAIRS + j;
                float2 offset = bias.at(eight_columns);
#pragma unroll
                for (int half = 0; half < 2; half++) {
                    float *sum = sums.pair(number / ACROSS, half, eight_columns);
                    scaled.pairs[half][j] = {alpha * sum[0] + offset.x, alpha * sum[1] + offset.y};
                }
            }
            if (number < FIRST_HELD)
                store(finish(scaled), number);
            else
                held[number - FIRST_HELD].set(scaled);
        }
    }

    INLINE void close() {
#pragma unroll
        for (int i = 0; i < HELD_BOXES; i++)
            store_held(i);
        tsr_tma_store_wait();
    }
};
