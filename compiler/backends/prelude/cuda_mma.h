/* What generated CUDA C++ needs for tensor cores, on top of tsr_device.h. It follows scalar.h.
 *
 * A thread's part of an M x N tile is an array of M / (THREADS / 4) rows by N / 4 columns. Each
 * warp has 16 of every THREADS / 2 rows, for mma.sync and WGMMA alike. An operand is a pointer to a
 * tsr_tile; the left one may also be such an array. */
#include <tsr_device.h>

template <typename Type, int Rows, int Columns>
using operand = tsr_tile<Type, Rows, Columns, Columns % 64 ? Columns % 32 ? 32 : 64 : 128>;

template <typename A> constexpr bool is_in_registers = false;
template <int Count> constexpr bool is_in_registers<f32[Count]> = true;

/* The place in a thread's array of element e of the 16 x 8 block (i, j), as mma.sync numbers it. */
template <int N> INLINE int slot_of(int i, int j, int e) {
    return (2 * i + e / 2) * (N / 4) + 2 * j + e % 2;
}

template <typename Type, int K> INLINE void pack_left(u32 (&to)[4], const f32 *a, int i, int k) {
    UNROLL for (int q = 0; q < 4; q++) {
        const f32 *pair = a + slot_of<K>(i, k / 8 + q / 2, q % 2 * 2);
        to[q] = tsr_pack<Type>(pair[0], pair[1]);
    }
}

/* ---- mma.sync ---- */

template <typename Type, int M, int N, int K, bool TransposeA, bool TransposeB, typename A,
          typename B>
INLINE void multiply_by_warps(f32 *sums, A &a, B *b, int warp) {
    using unit = tsr_mma_accumulator<16, 16>;
    constexpr int BLOCKS = M / (THREADS / 2);
    UNROLL for (int k = 0; k < K; k += 16) {
        u32 x[BLOCKS][4], y[4];
        UNROLL for (int i = 0; i < BLOCKS; i++) {
            if constexpr (is_in_registers<A>)
                pack_left<Type, K>(x[i], a, i, k);
            else
                unit::load_<TransposeA>(x[i], *a, i * (THREADS / 2) + 16 * warp, k);
        }
        UNROLL for (int j = 0; j < N / 8; j++) {
            if (j % 2 == 0) unit::load_<!TransposeB>(y, *b, 8 * j, k);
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
    constexpr int WIDTH = Tile::columns / 8, CHUNKS = Tile::rows * WIDTH;
    UNROLL for (int first = 0; first < CHUNKS; first += THREADS) {
        u32 chunk = first + threadIdx.x % THREADS, row = chunk / WIDTH, column = chunk % WIDTH * 8;
        if (CHUNKS % THREADS && chunk >= CHUNKS) break;
        u64 i = (u64)top + row, j = (u64)left + column;
        int size = i < (u64)rows && j < (u64)columns ? 2 * (int)min(columns - (i64)j, 8L) : 0;
        tsr_copy_chunk_(tsr_shared_address(&to->at(row, column)),
                        size ? matrix + i * pitch + j : matrix, size);
    }
}

INLINE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int Pending> INLINE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/* ---- The order of blocks ---- */

/* Renumbers blocks so that those which run together lie in a band of 16 rows of the grid, and so
 * share their operands in the L2 cache. */
INLINE i64 in_bands(i64 block, i64 count, i64 columns) {
    if (count >> 27) return block;
    u32 band = 16 * (u32)columns, first = (u32)block / band * 16, within = (u32)block % band;
    u32 height = min((u32)count / (u32)columns - first, 16u);
    return (first + within % height) * (u32)columns + within / height;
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

/* Starts the product. Without `keep`, it replaces the sums. */
template <typename Type, int M, int N, int K, bool TransposeA, bool TransposeB, int Count,
          typename A, typename B>
INLINE void multiply_by_warpgroups(f32 (&sums)[Count], A &a, B *b, int warp, bool keep,
                                   bool needs_turn) {
    using unit = tsr_wgmma_accumulator<64, N>;
    constexpr int BLOCKS = M / (THREADS / 2);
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
                                                                  keep || k);
        else
            unit::template mma_<Type, TransposeA, !TransposeB>(
                d, unit::template describe_<TransposeA>(*a, i * (THREADS / 2) + warp / 4 * 64, k),
                right, keep || k);
        UNROLL for (int e = 0; e < N / 2; e++) sums[slot_of<N>(i, e / 4, e % 4)] = d[e];
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/* ---- TMA. Coordinates start with the last dimension. ---- */

/* An index whose box lies wholly outside the tensor becomes one that also does, and fits an int. */
INLINE int coordinate(i64 index, i64 extent) {
    return index >= extent || index < -4096 || !extent ? -4096 : (int)index;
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

/* Asks the L2 cache for part number `part` of a tile, which has 4 of its rows. */
template <int Rows, int Columns, typename T>
INLINE void prefetch_rows(u64 part, const T *matrix, i64 pitch, i64 top, i64 left, i64 rows,
                          i64 columns) {
    if (part >= Rows / 4 || (u64)left >= (u64)columns) return;
    u32 bytes = min(columns - left, (i64)Columns) * sizeof(T) / 16 * 16;
    UNROLL for (int r = 0; r < 4; r++) {
        u64 i = (u64)top + 4 * part + r;
        if (bytes && i < (u64)rows)
            asm volatile(
                "cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(matrix + i * pitch + left),
                "r"(bytes));
    }
}

/* Stores or adds a tile that is in registers. Each warp passes its rows through two boxes of 16
 * rows by 128 bytes, which it fills in turn. */
template <typename Type, int M, int N, int RowDim, bool Adds, int Dims>
INLINE void store_boxes(const f32 *x, const tsr_tensor_map *map, char *boxes, int &turn, int warp,
                        const int (&corner)[Dims]) {
    constexpr int WIDTH = 128 / sizeof(Type);
    const int lane = tsr_lane();
    UNROLL for (int i = 0; i < M / (THREADS / 2); i++) UNROLL for (int b = 0; b < N / WIDTH; b++) {
        auto &tile = ((tsr_tile<Type, 16, WIDTH, 128> *)boxes)[2 * warp + (turn ^= 1)];
        if (!lane) tsr_tma_store_wait<1>();
        __syncwarp();
        UNROLL for (int f = 0; f < WIDTH / 4; f++) {
            const f32 *pair = x + slot_of<N>(i, b * WIDTH / 8 + f / 2, f % 2 * 2);
            Type *to = &tile.at(f % 2 * 8 + lane / 4, f / 2 * 8 + lane % 4 * 2);
            if constexpr (sizeof(Type) == 4)
                *(float2 *)to = {pair[0], pair[1]};
            else
                *(u32 *)to = tsr_pack<Type>(pair[0], pair[1]);
        }
        tsr_tma_fence();
        __syncwarp();
        int at[Dims];
        UNROLL for (int d = 0; d < Dims; d++) at[d] = corner[d];
        at[0] += b * WIDTH;
        at[RowDim] += i * (THREADS / 2) + 16 * warp;
        u32 box = tsr_shared_address(&tile), barrier = 0;
        if (lane) continue;
        if constexpr (Adds) {
            TMA_("cp.reduce.async.bulk.tensor.", TMA_ADD_);
        } else {
            TMA_("cp.async.bulk.tensor.", TMA_STORE_);
        }
        asm volatile("cp.async.bulk.commit_group;" ::: "memory");
    }
    __syncwarp();
}

#endif
