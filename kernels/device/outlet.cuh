/* How the sums of a warp of the Hopper kernel become elements of C. They leave by TMA, in boxes. */
#include "common.cuh"

constexpr int GROUP_ROWS = TILE_M / (WARPS_M / 4); /* of a warpgroup */
constexpr int STORE_COLUMNS = 128 / sizeof(output), PAIRS = STORE_COLUMNS / 8;

using accumulator = tsr_wgmma_accumulator<GROUP_ROWS, TILE_N>;
using store_box = tsr_tile<output, STORE_ROWS, STORE_COLUMNS, 128>;

/* A warp's copy of a tile's bias. It is fetched before the product, which hides the wait. */
struct bias_row {
    float2 pairs[TILE_N / 64];

    INLINE bias_row(const problem &p, int left) {
#pragma unroll
        for (int i = 0; BIAS && i < TILE_N / 64; i++) {
            int column = left + 64 * i + 2 * tsr_lane();
            pairs[i] = {bias_at(p, min(column, p.n - 1)), bias_at(p, min(column + 1, p.n - 1))};
        }
    }

    /* For this lane's pair among some eight columns. */
    INLINE float2 at(int eight_columns) const {
        if (!BIAS) return {-0.f, -0.f};
        float2 pair = pairs[eight_columns / 8];
        int lane = eight_columns % 8 * 4 + tsr_lane() % 4;
        return {__shfl_sync(~0u, pair.x, lane), __shfl_sync(~0u, pair.y, lane)};
    }
};

/* A lane's share of a box. */
struct box_values {
    float2 pairs[2][PAIRS];
};

/* Eight rows of a box, given as this lane's pairs. */
INLINE void put(store_box &box, int row, const float2 (&pairs)[PAIRS]) {
    int lane = tsr_lane();
    if constexpr (sizeof(output) == 2) {
#pragma unroll
        for (int j = 0; j < PAIRS; j += 4) {
            uint32_t words[4];
#pragma unroll
            for (int w = 0; w < 4; w++)
                words[w] = tsr_pack<output>(pairs[j + w].x, pairs[j + w].y);
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                             tsr_shared_address(&box.at(row + lane % 8, 8 * j + lane / 8 * 8))),
                         "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                         : "memory");
        }
    } else {
        /* Odd rows start half way along, or the swizzle would put two rows in the same banks. */
        bool odd = lane / 4 % 2;
#pragma unroll
        for (int j = 0; j < PAIRS; j++)
            (float2 &)box.at(row + lane / 4, 8 * (odd ? j ^ 2 : j) + lane % 4 * 2) =
                odd ? pairs[j ^ 2] : pairs[j];
    }
}

/* For a beta that TMA cannot apply. */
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

/* TMA would write past a row's end, up to a multiple of 16 bytes, so C's map stops short of that.
 */
INLINE void send(const problem &p, const tsr_tensor_map *map, store_box &box, int top, int left,
                 bool add) {
    int mapped = p.n & -(int)(16 / sizeof(output)), row = tsr_lane();
    if (row == 0) tsr_tma_store(map, top, mapped ? left : STORE_COLUMNS, &box, add);
    if (mapped == p.n || (unsigned)(mapped - left) >= STORE_COLUMNS) return;
#pragma unroll 1
    for (int column = mapped; row < STORE_ROWS && top + row < p.m && column < p.n; column++) {
        output *to = result_at(p, top + row, column), value = box.at(row, column - left);
        *to = add ? tsr_from_float<output>(tsr_to_float(*to) + tsr_to_float(value)) : value;
    }
}

/* A warp's results on their way out, through its own ring of boxes, so it waits for no other warp.
 *
 * All blocks end their tiles at about the same time, and memory cannot take so much at once. So a
 * tile's last HELD_BOXES stay in spare registers, and leave during the next product. */
struct outlet {
    static constexpr int ACROSS = TILE_N / STORE_COLUMNS, COUNT = GROUP_ROWS / 64 * ACROSS;

    const problem &p;
    const tsr_tensor_map *map;
    store_box *ring;
    int next = 0;

    box_values held[HELD_BOXES + !HELD_BOXES];
    int waiting = 0, top, left;

    INLINE bool adds() const {
        return sizeof(output) == 4 && ACTIVATION == NONE && p.beta == 1;
    }

    INLINE void store(box_values &values, int number) {
#pragma unroll
        for (int j = 0; j < 2 * PAIRS; j++) {
            float2 &pair = values.pairs[j % 2][j / 2];
            pair = {activate(pair.x), activate(pair.y)};
        }
        tsr_tma_store_wait<STORE_BOXES - 1>();
        __syncwarp();
        put(ring[next], 0, values.pairs[0]);
        put(ring[next], 8, values.pairs[1]);
        tsr_tma_fence();
        __syncwarp();
        send(p, map, ring[next], top + number / ACROSS * 64, left + number % ACROSS * STORE_COLUMNS,
             adds());
        next = next + 1 == STORE_BOXES ? 0 : next + 1;
    }

    INLINE void store_one_held() {
        store(held[0], COUNT - waiting--);
#pragma unroll
        for (int i = 1; i < HELD_BOXES; i++)
            held[i - 1] = held[i];
    }

    INLINE void drain() {
#pragma unroll 1
        while (HELD_BOXES && waiting)
            store_one_held();
    }

    INLINE void take(accumulator &sums, const bias_row &bias, int row, int column) {
        top = row, left = column, waiting = HELD_BOXES;
        float alpha = p.alpha;
        if (p.beta != 0 && !adds()) add_old(p, sums, top, left), alpha = 1;
#pragma unroll
        for (int number = 0; number < COUNT; number++) {
            box_values values;
#pragma unroll
            for (int j = 0; j < PAIRS; j++) {
                int eight_columns = number % ACROSS * PAIRS + j;
                float2 offset = bias.at(eight_columns);
#pragma unroll
                for (int half = 0; half < 2; half++) {
                    float *sum = sums.pair(number / ACROSS, half, eight_columns);
                    values.pairs[half][j] = {alpha * sum[0] + offset.x, alpha * sum[1] + offset.y};
                }
            }
            if (number < COUNT - HELD_BOXES)
                store(values, number);
            else
                held[number - (COUNT - HELD_BOXES)] = values;
        }
    }
};
