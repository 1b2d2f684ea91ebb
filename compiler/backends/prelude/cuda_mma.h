/* What generated CUDA C++ needs for tensor cores, on top of tsr_device.h. It follows scalar.h.
 *
 * Each warp has 16 of every ROW_STEP rows of a tile, for mma.sync and WGMMA alike, and 16 of every
 * 16 * WARPS_ACROSS columns. A thread's part is an array with two slots for each of those groups of
 * rows, by four for each group of columns. An operand is a pointer to a tsr_tile; the left one may
 * also be such an array. */
#include <tsr_device.h>

template <int Columns> constexpr int widest_swizzle = Columns % 64 ? Columns % 32 ? 32 : 64 : 128;

template <typename Type, int Rows, int Columns>
using operand =
    tsr_tile<Type, Rows, Columns,
             (SWIZZLE < widest_swizzle<Columns> ? SWIZZLE : widest_swizzle<Columns>), PADDING>;

template <typename A> constexpr bool is_in_registers = false;
template <int Count> constexpr bool is_in_registers<f32[Count]> = true;

/* The place in a thread's array of element e of the 16 x 8 block (i, j), as mma.sync numbers it. */
template <int N> INLINE int slot_of(int i, int j, int e) {
    return (2 * i + e / 2) * (N / 4 / WARPS_ACROSS) + 2 * j + e % 2;
}

template <typename Type, int K> INLINE void pack_left(u32 (&to)[4], const f32 *a, int i, int k) {
    UNROLL for (int q = 0; q < 4; q++) {
        const f32 *pair = a + slot_of<K>(i, k / 8 + q / 2, q % 2 * 2);
        to[q] = tsr_pack<Type>(pair[0], pair[1]);
    }
}

/* ---- mma.sync ---- */

#pragma paste places_of_warps

template <typename Type, int M, int N, int K, bool TransposeA, bool TransposeB, typename A,
          typename B>
INLINE void multiply_by_warps(f32 *sums, A &a, B *b, int warp) {
    using unit = tsr_mma_accumulator<16, 16>;
    constexpr int BLOCKS = M / ROW_STEP;
    UNROLL for (int k = 0; k < K; k += 16) {
        u32 x[BLOCKS][4], y[4];
        UNROLL for (int i = 0; i < BLOCKS; i++) {
            if constexpr (is_in_registers<A>)
                pack_left<Type, K>(x[i], a, i, k);
            else
                unit::load_<TransposeA>(x[i], *a, top_of(i, warp), k);
        }
        UNROLL for (int j = 0; j < N / 8 / WARPS_ACROSS; j++) {
            if (j % 2 == 0) unit::load_<!TransposeB>(y, *b, left_of(j / 2, warp), k);
            UNROLL for (int i = 0; i < BLOCKS; i++) {
                f32 d[4];
                UNROLL for (int e = 0; e < 4; e++) d[e] = sums[slot_of<N>(i, j, e)];
                unit::mma_<Type>(d, x[i], y[j % 2], y[j % 2 + 2]);
                UNROLL for (int e = 0; e < 4; e++) sums[slot_of<N>(i, j, e)] = d[e];
            }
        }
    }
}

/* ---- cp.async ---- */

/* Starts to copy the tile at (top, left) of a matrix. `left` is a multiple of 8, and whatever lies
 * outside the matrix becomes zeros. */
template <typename Tile>
INLINE void copy_async(Tile *to, const u16 *matrix, i64 pitch, i64 top, i64 left, i64 rows,
                       i64 columns) {
    constexpr int WIDTH = Tile::columns / 8, LANES = WIDTH < THREADS ? WIDTH : THREADS;
    constexpr int STEP = THREADS / LANES;
    const int row = threadIdx.x % THREADS / LANES;
    const u32 first = (u32)max(min(top, rows), -65536L) + row;
    if (THREADS % LANES && row >= STEP) return;
    auto copy = [&](bool is_inside) INLINED {
        UNROLL for (int chunk = 0; chunk < WIDTH; chunk += LANES) {
            const int column = (chunk + threadIdx.x % LANES) * 8;
            if (WIDTH % LANES && column >= Tile::columns) break;
            const u64 j = (u64)left + column;
            const int size = j < (u64)columns ? 2 * min((u32)columns - (u32)j, 8u) : 0;
            /* It may lie outside the matrix, and is then not read. */
            const u16 *from = matrix + ((u64)top + row) * pitch + j;
            UNROLL for (int i = 0; i < Tile::rows; i += STEP, from += STEP * pitch) {
                if (Tile::rows % STEP && i + row >= Tile::rows) break;
                tsr_copy_chunk_(to->address_(i / 8 * 8, 0, row + i % 8, column), from,
                                is_inside               ? 16
                                : first + i < (u32)rows ? size
                                                        : 0);
            }
        }
    };
    /* Most tiles need no checks, which would take most of the instructions. */
    if ((top | left) >= 0 && top <= rows - Tile::rows && left <= columns - Tile::columns)
        copy(true);
    else
        copy(false);
}

INLINE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int Pending> INLINE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/* ---- Sum loops, without WGMMA. fetch(trip, stage) starts the copies of both operands. ---- */

struct trip_range {
    int first, count;
};

/* This thread block's trips. */
INLINE trip_range share_trips(u32 start, u32 stop, u32 step) {
    const int all = start < stop ? (stop - start - 1) / step + 1 : 0,
              each = (all + SPLIT - 1) / SPLIT;
    const int first = blockIdx.x % SPLIT * each;
    return {first, min(each, all - first)};
}

template <typename Type, int M, int N, int K, bool TransposeA, bool TransposeB, int Stages,
          typename A, typename B, typename Fetch>
INLINE void sum_by_warps(f32 *sums, A *a, B *b, int trips, int warp, Fetch fetch) {
    tsr_async_pipeline<Stages>(trips, fetch, [&](int, int stage) INLINED {
        A *left = a + stage;
        multiply_by_warps<Type, M, N, K, TransposeA, TransposeB>(sums, left, b + stage, warp);
    });
}

/* WMMA hides which lane has which sum, so they pass through a tile of `scratch` for each warp. */
template <typename Type, int M, int N, int K, bool TransposeA, bool TransposeB, int Stages,
          typename A, typename B, typename Fetch>
INLINE void sum_by_wmma(f32 *sums, A *a, B *b, int trips, int warp, Fetch fetch, char *scratch) {
    using unit = tsr_wmma_accumulator<16, 16>;
    constexpr int TALL = M / ROW_STEP, WIDE = N / 16 / WARPS_ACROSS;
    f32 parts[TALL][WIDE][8] = {};
    tsr_async_pipeline<Stages>(trips, fetch, [&](int, int stage) INLINED {
        UNROLL for (int k = 0; k < K; k += 16) {
            u32 x[TALL][8], y[8];
            UNROLL for (int i = 0; i < TALL; i++)
                unit::load_<false, TransposeA>(x[i], a[stage], top_of(i, warp), k);
            UNROLL for (int j = 0; j < WIDE; j++) {
                unit::load_<true, TransposeB>(y, b[stage], k, left_of(j, warp));
                UNROLL for (int i = 0; i < TALL; i++)
                    unit::mma_<Type, TransposeA, TransposeB>(parts[i][j], x[i], y);
            }
        }
    });
    auto &tile = ((tsr_tile<f32, 16, 16, 0, 32> *)scratch)[warp];
    UNROLL for (int i = 0; i < TALL; i++) UNROLL for (int j = 0; j < WIDE; j++) {
        unit::store_(tile, parts[i][j]);
        UNROLL for (int q = 0; q < 4; q++) {
            const float2 pair =
                (float2 &)tile.at(q % 2 * 8 + tsr_lane() / 4, q / 2 * 8 + tsr_lane() % 4 * 2);
            f32 *to = sums + slot_of<N>(i, 2 * j + q / 2, q % 2 * 2);
            to[0] = pair.x, to[1] = pair.y;
        }
        __syncwarp();
    }
}

/* ---- The order of blocks ---- */

#pragma paste in_bands

/* Keeps the compiler from putting off the work for a block's place. */
INLINE void compute_now(uint3 &cell) {
    asm volatile("" : "+r"(cell.x), "+r"(cell.y));
}

#ifdef USES_WGMMA

/* ---- WGMMA ---- */

/* Keeps the compiler from moving a use of the registers past this place. */
template <int Count> INLINE void fence_registers(f32 (&x)[Count]) {
    UNROLL for (int e = 0; e < Count; e++) asm volatile("" : "+f"(x[e])::"memory");
}

template <int Pending> INLINE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/* Two warpgroups take turns on the tensor cores, through the named barriers 2 and 3. */
INLINE void await_turn(int warp) {
    asm volatile("bar.sync %0, 256;" ::"r"(2 + warp / 4) : "memory");
}

INLINE void pass_turn(int warp) {
    asm volatile("bar.arrive %0, 256;" ::"r"(3 - warp / 4) : "memory");
}

INLINE void start_turns(int warp) {
    if (TAKES_TURNS && warp >= 4) pass_turn(warp);
}

/* Starts the product. Without `keep`, which is a constant, or if it `is_first`, it replaces the
 * sums. */
template <typename Type, int M, int N, int K, bool TransposeA, bool TransposeB, int Count,
          typename A, typename B>
INLINE void multiply_by_warpgroups(f32 (&sums)[Count], A &a, B *b, int warp, bool keep,
                                   bool needs_turn, bool is_first = false) {
    using unit = tsr_wgmma_accumulator<64, N>;
    constexpr int BLOCKS = M / ROW_STEP;
    u32 x[BLOCKS][K / 16][4];
    if constexpr (is_in_registers<A>) UNROLL for (int f = 0; f < BLOCKS * K / 16; f++) {
            u32(&words)[4] = x[f % BLOCKS][f / BLOCKS];
            pack_left<Type, K>(words, a, f % BLOCKS, f / BLOCKS * 16);
            asm volatile("" : TSR_FOUR_OF_("+r", words, 0)::"memory");
        }
    if (keep) fence_registers(sums);
    if (needs_turn) await_turn(warp);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (int k = 0; k < K; k += 16) UNROLL for (int i = 0; i < BLOCKS; i++) {
        f32 d[N / 2];
        u64 right = unit::template describe_<!TransposeB>(*b, 0, k);
        UNROLL for (int e = 0; e < N / 2; e++) d[e] = sums[slot_of<N>(i, e / 4, e % 4)];
        if constexpr (is_in_registers<A>)
            unit::template mma_from_registers_<Type, !TransposeB>(d, x[i][k / 16], right,
                                                                  (keep && !is_first) || k);
        else
            unit::template mma_<Type, TransposeA, !TransposeB>(
                d, unit::template describe_<TransposeA>(*a, i * ROW_STEP + warp / 4 * 64, k), right,
                (keep && !is_first) || k);
        UNROLL for (int e = 0; e < N / 2; e++) sums[slot_of<N>(i, e / 4, e % 4)] = d[e];
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* ---- Sum loops, with WGMMA ---- */

template <int Stages, int Sharers> struct barriers_of_sum {
    tsr_tma_pipeline<Stages, Sharers> ring;
    tsr_barrier halves[THREADS / 64]; /* for join_sums */

    METHOD void begin() {
        if (SPLIT > 1 && threadIdx.x == 0)
            for (tsr_barrier &half : halves)
                half.init(1);
        ring.begin(THREADS / 32);
    }
};

/* Sums one block's products. It calls between(-1) first, and then between(0) up to between(Held -
 * 1) at even distances. The warps never diverge, so the loop's state stays in uniform registers.
 *
 * A team starts only when the other has taken its last stage, or it could misread the stage's
 * phase. Of two warpgroups that share a block, the second leaves the tensor cores to the first for
 * the last trips. Either way, one warpgroup then stores while the other multiplies. */
template <typename Type, int M, int N, int K, bool TransposeA, bool TransposeB, int Held, int Count,
          typename A, typename B, int Stages, int Sharers, typename Between>
INLINE void sum_by_warpgroups(f32 (&sums)[Count], A *a, B *b,
                              tsr_tma_pipeline<Stages, Sharers> &ring, tsr_stage<Stages> &at,
                              int trips, int warp, bool has_next, Between between) {
    const bool is_second = THREADS == 256 && warp >= 4;
    const bool is_staggered = THREADS == 256 && SPLIT == 1 && trips >= Stages;
    const int pause = is_staggered ? trips - (has_next ? Stages / 2 : Stages) : trips;
    const int gap = max(trips / (Held + 1), 1);
    if (THREADS > 128) a = (A *)((char *)a + (u32)warp / 4 * 128 * (TransposeA ? K : 64));
    int trip = 0;
    tsr_stage<Stages> before; /* it is released a trip late, when its product has ended */
    bool is_pending = false;
    auto multiply_until = [&](int end) INLINED {
#pragma unroll 1
        for (; trip < end; trip++, at.advance()) {
            A *left = a + at.index;
            ring.wait(at);
            multiply_by_warpgroups<Type, M, N, K, TransposeA, TransposeB>(
                sums, left, b + at.index, 0, true, false, trip == 0);
            await_products<1>();
            fence_registers(sums);
            if (is_pending) ring.release(before);
            before = at, is_pending = true;
        }
    };
    auto finish = [&]() INLINED {
        await_products<0>();
        fence_registers(sums);
        if (is_pending) ring.release(before);
        is_pending = false;
    };

    between(-1);
    if (TEAMS > 1) await_turn(warp);
    UNROLL for (int number = 0; number < Held; number++) {
        multiply_until(min((number + 1) * gap + (is_second ? gap / 2 : 0), pause));
        between(number);
    }
    multiply_until(pause);
    if (is_staggered && is_second) finish(), await_turn(warp);
    if (THREADS == 256 && SPLIT == 1) multiply_until(trips);
    if (TEAMS > 1 ? has_next : is_staggered && !is_second) pass_turn(warp);
    finish();
    if (TEAMS > 1) at.skip(trips);
}

INLINE u32 peer_address(const void *mine) {
    u32 peer;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(peer)
        : "r"(address_of(mine)), "r"(~blockIdx.x % 2));
    return peer;
}

/* Adds the sums of two thread blocks that each made half of the trips, and returns whether this
 * warp has the result. They own alternate warps' rows. The other's warp sends its sums into the
 * owner's stages, which are free by then. Each sum has two terms, so the result never depends on
 * timing. */
template <int N, int Count>
INLINE bool join_sums(f32 (&sums)[Count], char *stages, tsr_barrier *halves, int warp) {
    float4 *place = (float4 *)stages + warp / 2 * (Count / 4 * 32) + tsr_lane();
    tsr_barrier &arrived = halves[warp / 2];
    const bool owns = warp % 2 == blockIdx.x % 2;
    const u32 start = peer_address(place), barrier = peer_address(&arrived);
    if (owns) {
        if (tsr_warp_elect()) arrived.arrive_expecting(Count * 32 * sizeof(f32));
        arrived.wait(0);
        UNROLL for (int q = 0; q < Count / 4; q++) {
            f32 *x = sums + slot_of<N>(q / (N / 8), q % (N / 8), 0);
            const float4 y = place[32 * q];
            x[0] += y.x, x[1] += y.y, x[N / 4] += y.z, x[N / 4 + 1] += y.w;
        }
    } else {
        UNROLL for (int q = 0; q < Count / 4; q++) {
            const f32 *x = sums + slot_of<N>(q / (N / 8), q % (N / 8), 0);
            asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
                         " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(start + 512 * q),
                         "f"(x[0]), "f"(x[1]), "f"(x[N / 4]), "f"(x[N / 4 + 1]), "r"(barrier)
                         : "memory");
        }
    }
    return owns;
}

/* A warp's copy of a row. Each lane has a pair from every 64 columns. They stay as they are in
 * memory until they are needed, so that nothing waits for their loads. */
template <typename Type, typename Bits, int N> struct kept_row {
    Bits pairs[N / 64][2];

    /* Sets an even slot of a thread's array, and the next one. */
    METHOD void get(f32 *x, int slot) {
        u32 words[sizeof(Type) / 2];
        Type pair[2];
        memcpy(words, pairs[slot / 16], sizeof words);
        UNROLL for (u32 &word : words) word =
            __shfl_sync(~0u, word, slot / 2 % 8 * 4 + tsr_lane() % 4);
        memcpy(pair, words, sizeof pair);
        x[slot] = tsr_to_float(pair[0]), x[slot + 1] = tsr_to_float(pair[1]);
    }
};

/* ---- TMA. Coordinates start with the last dimension. ---- */

/* An index whose box lies wholly outside the tensor becomes one that also does, and fits an int. */
INLINE int coordinate(i64 index, i64 extent) {
    return index >= extent || index < -4096 || !extent ? -4096 : (int)index;
}

/* The same for an index that fits an int. */
INLINE int small_coordinate(i64 index, i64 extent) {
    return (int)index | ((int)extent ? 0 : 1 << 31);
}

/* The same for a store's index, which is not negative. An empty tensor's map has one element. */
INLINE int store_coordinate(i64 index, i64 extent) {
    return index < extent ? (int)index : max((int)extent, 16);
}

// clang-format off
#define TMA_(before, after) \
    if constexpr (Dims == 2) TMA_ASM_(before "2d" after("{%3, %4}")); \
    else if constexpr (Dims == 3) TMA_ASM_(before "3d" after("{%3, %4, %5}")); \
    else TMA_ASM_(before "4d" after("{%3, %4, %5, %6}"))
#define TMA_ASM_(text) \
    asm volatile(text ::"r"(box), "l"(map), "r"(barrier), "r"(at[0]), "r"(at[1]), \
                 "r"(at[2 % Dims]), "r"(at[3 % Dims]) : "memory")
#define TMA_LOAD_(at) ".shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, " at "], [%2];"
#define TMA_SHARE_(at) \
    ".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, " at "], [%2], 3;"
#define TMA_STORE_(at) ".global.shared::cta.bulk_group [%1, " at "], [%0];"
#define TMA_ADD_(at) ".global.shared::cta.add.bulk_group [%1, " at "], [%0];"
// clang-format on

/* Loads a tile, as a box for each 64 columns. */
template <typename Tile, int Dims>
INLINE void load_boxes(Tile *to, const tsr_tensor_map *map, tsr_barrier &full, int (&at)[Dims]) {
    u32 box = tsr_shared_address(to), barrier = tsr_shared_address(&full);
    UNROLL for (int b = 0; b < Tile::columns / 64; b++, box += Tile::rows * 128, at[0] += 64) {
        TMA_("cp.async.bulk.tensor.", TMA_LOAD_);
    }
}

/* Loads this thread block's half of a tile into both blocks of the cluster. */
template <int RowDim, typename Tile, int Dims>
INLINE void share_boxes(Tile *to, const tsr_tensor_map *map, tsr_barrier &full, int (&at)[Dims]) {
    constexpr int BOXES = Tile::columns / 64, BYTES = Tile::rows * 128;
    const int half = blockIdx.x % 2;
    u32 box = tsr_shared_address(to) + half * (BOXES > 1 ? BYTES : BYTES / 2);
    u32 barrier = tsr_shared_address(&full);
    at[BOXES > 1 ? 0 : RowDim] += half * (BOXES > 1 ? 64 : Tile::rows / 2);
    UNROLL for (int b = 0; b < BOXES; b += 2, box += 2 * BYTES, at[0] += 128) {
        if (b && b == BOXES - 1 && half) break;
        TMA_("cp.async.bulk.tensor.", TMA_SHARE_);
    }
}

/* The bytes that TMA loads for a tile whose boxes have no more rows than the tensor. */
template <typename Tile> INLINE int trimmed_bytes(Tile *, i64 rows) {
    return min(max((int)rows, 1), Tile::rows) * Tile::row_bytes;
}

/* Asks the L2 cache for 4 rows of a tile. */
template <int Columns, typename T>
INLINE void prefetch_rows(const T *matrix, i64 pitch, i64 top, i64 left, i64 rows, i64 columns) {
    if ((u64)left >= (u64)columns) return;
    u32 bytes = min(columns - left, (i64)Columns) * sizeof(T) / 16 * 16;
#pragma unroll 1
    for (u64 i = top; bytes && i < (u64)top + 4 && i < (u64)rows; i++)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(matrix + i * pitch + left),
                     "r"(bytes));
}

/* ---- Stores. A box is 128 bytes of each of a warp's 16 rows, in a tile of N columns. ---- */

/* A thread's part of a box, for each of its two rows: as f32, and in the tensor's type. */
template <int Slots> struct box_values { f32 at[2][Slots]; };
struct box_words {
    u32 at[2][8];
};

/* Unless every path sets the held boxes, they keep their registers all the time. */
template <typename Box, int Count> INLINE void forget(Box (&held)[Count]) {
    __nanosleep(0); /* or the compiler clears them on the other path too */
    UNROLL for (Box &box : held) box = {};
}

template <typename Type> constexpr int box_slots = 32 / sizeof(Type);

template <typename Type, int N> INLINE int box_slot(int box, int row, int slot) {
    constexpr int WIDE = N / 4 / box_slots<Type>;
    return (box / WIDE * 2 + row) * (N / 4) + box % WIDE * box_slots<Type> + slot;
}

template <typename Type, int N> INLINE auto take_box(const f32 *x, int box) {
    box_values<box_slots<Type>> part;
    UNROLL for (int row = 0; row < 2; row++) UNROLL for (int s = 0; s < box_slots<Type>; s++)
        part.at[row][s] = x[box_slot<Type, N>(box, row, s)];
    return part;
}

template <typename Type, int N, int Slots>
INLINE void restore_box(f32 *x, const box_values<Slots> &part, int box) {
    UNROLL for (int row = 0; row < 2; row++) UNROLL for (int s = 0; s < Slots; s++)
        x[box_slot<Type, N>(box, row, s)] = part.at[row][s];
}

template <typename Type, int N> INLINE box_words pack_box(const f32 *x, int box) {
    box_words words;
    UNROLL for (int row = 0; row < 2; row++) UNROLL for (int w = 0; w < 8; w++) {
        const f32 *first = x + box_slot<Type, N>(box, row, w * 4 / sizeof(Type));
        if constexpr (sizeof(Type) == 4)
            words.at[row][w] = __float_as_uint(*first);
        else
            words.at[row][w] = tsr_pack<Type>(first[0], first[1]);
    }
    return words;
}

/* A warp's own boxes in shared memory, so it never waits for another warp. If every tile goes round
 * the ring a whole number of times, it `IsRegular`, and each box has a constant address. */
template <int Count, bool IsRegular> struct box_ring {
    char *first;
    int turn = 0;

    METHOD box_ring(char *all, int warp) : first(all + warp * Count * 2048) {
    }

    METHOD char *next(int number) {
        tsr_tma_store_wait<Count - 1>();
        __syncwarp();
        turn = IsRegular ? number % Count : turn + 1 == Count ? 0 : turn + 1;
        return first + turn * 2048;
    }
};

/* With f32, odd rows start half way along, or the swizzle would put two rows in the same banks. */
template <typename Tile> INLINE void fill_box(Tile &tile, const box_words &x) {
    const int lane = tsr_lane(), row = lane / 4;
    UNROLL for (int w = 0; w < 8; w += 2) {
        if constexpr (sizeof(typename Tile::element) == 2)
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                             tile.address_(0, 8 * w, lane % 16, lane / 16 * 8)),
                         "r"(x.at[0][w]), "r"(x.at[1][w]), "r"(x.at[0][w + 1]), "r"(x.at[1][w + 1])
                         : "memory");
        else
            UNROLL for (int half = 0; half < 2; half++) asm volatile(
                "st.shared.v2.b32 [%0], {%1, %2};" ::"r"(
                    tile.address_(8 * half, 4 * w, row, lane % 4 * 2 + row % 2 * 16)),
                "r"(row % 2 ? x.at[half][w ^ 4] : x.at[half][w]),
                "r"(row % 2 ? x.at[half][(w ^ 4) + 1] : x.at[half][w + 1]) : "memory");
    }
}

/* Stores the end of each ragged row, which the map leaves out. `tensor` is its words of the frame.
 */
template <int RowDim, bool Adds, typename Tile, int Dims>
INLINE void store_row_ends(Tile &tile, const int (&at)[Dims], const word *tensor, int mapped) {
    auto *to = (typename Tile::element *)tensor->data;
    bool exists = tsr_lane() < 16;
    UNROLL for (int d = 1; d < Dims; d++) {
        const word *dimension = tensor + 1 + 3 * (Dims - 1 - d);
        const int index = at[d] + (d == RowDim ? tsr_lane() : 0);
        exists &= index < (int)dimension[0].integer;
        to += index * dimension[1].integer;
    }
    const int end = min((int)tensor[3 * Dims - 2].integer, at[0] + Tile::columns);
#pragma unroll 1
    for (int column = mapped; column < end; column++) {
        if (!exists) continue;
        if constexpr (Adds)
            atomicAdd(to + column, tile.at(tsr_lane(), column - at[0]));
        else
            to[column] = tile.at(tsr_lane(), column - at[0]);
    }
}

/* Stores or adds box number `number` of the tile at `corner`. */
template <typename Type, int N, int RowDim, bool Adds, bool IsRagged, int Dims, typename Ring>
INLINE void store_box(const box_words &words, int number, const int (&corner)[Dims],
                      const tsr_tensor_map *map, const word *tensor, Ring &ring, int warp) {
    constexpr int WIDTH = 128 / sizeof(Type);
    auto &tile = *(tsr_tile<Type, 16, WIDTH, 128> *)ring.next(number);
    fill_box(tile, words);
    tsr_tma_fence();
    __syncwarp();
    int at[Dims];
    UNROLL for (int d = 0; d < Dims; d++) at[d] = corner[d];
    at[0] += number % (N / WIDTH) * WIDTH;
    at[RowDim] += top_of(number / (N / WIDTH), warp);
    const int mapped = (int)tensor[3 * Dims - 2].integer & -(int)(16 / sizeof(Type));
    if (IsRagged && (u32)(mapped - at[0]) < WIDTH)
        store_row_ends<RowDim, Adds>(tile, at, tensor, mapped);
    if (IsRagged && !mapped) at[0] = WIDTH;
    u32 box = tsr_shared_address(&tile), barrier = 0;
    if (!tsr_warp_elect()) return;
    if constexpr (Adds) {
        TMA_("cp.reduce.async.bulk.tensor.", TMA_ADD_);
    } else {
        TMA_("cp.async.bulk.tensor.", TMA_STORE_);
    }
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

#endif
