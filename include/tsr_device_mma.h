/* Products of tiles on tensor cores. Include tsr_device.h rather than this file.
 *
 * Each accumulator is Rows x Columns floats in registers, which start as zeros. Its
 *
 *     multiply_add<TransposeA, TransposeB>(a, b, top, left)
 *
 * adds the part of the product of two tsr_tiles that starts at (top, left). Both hold tsr_f16 or
 * both tsr_bf16, and the side that they share is a multiple of 16. */
#ifndef TSR_DEVICE_MMA_H
#define TSR_DEVICE_MMA_H

#include "tsr_device_tile.h"

#ifdef __CUDACC__

/* Operands of inline assembly: elements of an array, from the i-th. */
#define TSR_TWO_OF_(how, x, i) how(x[i]), how(x[i + 1])
#define TSR_FOUR_OF_(how, x, i) TSR_TWO_OF_(how, x, i), TSR_TWO_OF_(how, x, i + 2)
#define TSR_EIGHT_OF_(how, x, i) TSR_FOUR_OF_(how, x, i), TSR_FOUR_OF_(how, x, i + 4)

/* ---- WMMA: a warp, on any GPU with tensor cores. bf16 needs sm_80 ---- */

/* Rows and Columns are multiples of 16. Tiles are not swizzled, and their padding is a multiple
 * of 16. */
template <int Rows, int Columns> struct tsr_wmma_accumulator {
    float sums_[Rows / 16][Columns / 16][8] = {};

// clang-format off
#define TSR_WMMA_LOAD_(operand, order) \
    if constexpr (tsr_is_bf16_<typename Tile::element>) \
        asm volatile("wmma.load." operand ".sync.aligned." order ".m16n16k16.shared.bf16" \
                     " {%0, %1, %2, %3}, [%4], %5;" \
                     : TSR_FOUR_OF_("=r", x, 0) : "r"(address), "r"(pitch) : "memory"); \
    else \
        asm volatile("wmma.load." operand ".sync.aligned." order ".m16n16k16.shared.f16" \
                     " {%0, %1, %2, %3, %4, %5, %6, %7}, [%8], %9;" \
                     : TSR_EIGHT_OF_("=r", x, 0) : "r"(address), "r"(pitch) : "memory")

#define TSR_WMMA_SUMS_ "{%0, %1, %2, %3, %4, %5, %6, %7}"
#define TSR_WMMA_(orders) \
    if constexpr (tsr_is_bf16_<Type>) \
        asm("wmma.mma.sync.aligned." orders ".m16n16k16.f32.bf16.bf16.f32 " TSR_WMMA_SUMS_ \
            ", {%8, %9, %10, %11}, {%12, %13, %14, %15}, " TSR_WMMA_SUMS_ ";" \
            : TSR_EIGHT_OF_("+f", d, 0) : TSR_FOUR_OF_("r", a, 0), TSR_FOUR_OF_("r", b, 0)); \
    else \
        asm("wmma.mma.sync.aligned." orders ".m16n16k16.f32.f32 " TSR_WMMA_SUMS_ \
            ", {%8, %9, %10, %11, %12, %13, %14, %15}, {%16, %17, %18, %19, %20, %21, %22, %23}, " \
            TSR_WMMA_SUMS_ ";" \
            : TSR_EIGHT_OF_("+f", d, 0) : TSR_EIGHT_OF_("r", a, 0), TSR_EIGHT_OF_("r", b, 0))

    template <bool IsB, bool Transposed, typename Tile>
    static TSR_DEVICE_ void load_(uint32_t (&x)[8], Tile &tile, int row, int column) {
        static_assert(!Tile::swizzle && Tile::padding % 16 == 0, "WMMA needs plain, aligned rows");
        uint32_t address = tsr_shared_address(Transposed ? &tile.at(column, row) : &tile.at(row, column));
        int pitch = Tile::columns + Tile::padding / 2;
        if constexpr (IsB && Transposed) { TSR_WMMA_LOAD_("b", "col"); }
        else if constexpr (IsB) { TSR_WMMA_LOAD_("b", "row"); }
        else if constexpr (Transposed) { TSR_WMMA_LOAD_("a", "col"); }
        else { TSR_WMMA_LOAD_("a", "row"); }
    }

    template <typename Type, bool TransposeA, bool TransposeB>
    static TSR_DEVICE_ void mma_(float (&d)[8], const uint32_t (&a)[8], const uint32_t (&b)[8]) {
        if constexpr (TransposeA && TransposeB) { TSR_WMMA_("col.col"); }
        else if constexpr (TransposeA) { TSR_WMMA_("col.row"); }
        else if constexpr (TransposeB) { TSR_WMMA_("row.col"); }
        else { TSR_WMMA_("row.row"); }
    }
    // clang-format on

    template <bool TransposeA = false, bool TransposeB = false, typename TileA, typename TileB>
    TSR_DEVICE_ void multiply_add(TileA &a, TileB &b, int top, int left) {
#pragma unroll
        for (int k = 0; k < (TransposeA ? TileA::rows : TileA::columns); k += 16) {
            uint32_t x[Rows / 16][8], y[8];
#pragma unroll
            for (int i = 0; i < Rows / 16; i++)
                load_<false, TransposeA>(x[i], a, top + 16 * i, k);
#pragma unroll
            for (int j = 0; j < Columns / 16; j++) {
                load_<true, TransposeB>(y, b, k, left + 16 * j);
#pragma unroll
                for (int i = 0; i < Rows / 16; i++)
                    mma_<typename TileA::element, TransposeA, TransposeB>(sums_[i][j], x[i], y);
            }
        }
    }

    template <typename Tile> static TSR_DEVICE_ void store_(Tile &to, const float (&d)[8]) {
        asm volatile("wmma.store.d.sync.aligned.row.m16n16k16.shared.f32 [%8], " TSR_WMMA_SUMS_
                     ", %9;" ::TSR_EIGHT_OF_("f", d, 0),
                     "r"(tsr_shared_address(&to)), "r"(16 + Tile::padding / 4)
                     : "memory");
        __syncwarp();
    }

    /* Calls visit(row, column, sum, next_sum) for each pair of sums, in some lane. WMMA hides which
     * lane has which, so they pass through a tile that is this warp's alone. */
    template <typename Visit>
    TSR_DEVICE_ void each_pair(tsr_tile<float, 16, 16> &scratch, Visit visit) {
#pragma unroll
        for (int f = 0; f < Rows / 16 * (Columns / 16); f++) {
            int i = f / (Columns / 16), j = f % (Columns / 16);
            store_(scratch, sums_[i][j]);
#pragma unroll 1
            for (int row = tsr_lane() / 8, column = tsr_lane() % 8 * 2; row < 16; row += 4) {
                float2 pair = (float2 &)scratch.at(row, column);
                visit(16 * i + row, 16 * j + column, pair.x, pair.y);
            }
            __syncwarp();
        }
    }
};

/* ---- mma.sync: a warp, from sm_80 on ---- */

/* Rows and Columns are multiples of 16. Tiles have any swizzle, or padding that is a multiple
 * of 16. */
template <int Rows, int Columns> struct tsr_mma_accumulator {
    float sums_[Rows / 16][Columns / 8][4] = {};

    /* 16 x 16 elements as four quarters, in A's order: down the side that is not K, then along K.
     */
    template <bool RowsAreK, typename Tile>
    static TSR_DEVICE_ void load_(uint32_t (&x)[4], Tile &tile, int side, int k) {
        int lane = tsr_lane(), row = lane % 8, aside = lane & 8, along = lane / 16 * 8;
        if constexpr (RowsAreK)
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : TSR_FOUR_OF_("=r", x, 0)
                         : "r"(tile.address_(k, side, along + row, aside))
                         : "memory");
        else
            asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : TSR_FOUR_OF_("=r", x, 0)
                         : "r"(tile.address_(side, k, aside + row, along))
                         : "memory");
    }

#define TSR_MMA_(type)                                                                             \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0, %1, %2, %3},"            \
        " {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                           \
        : TSR_FOUR_OF_("+f", d, 0)                                                                 \
        : TSR_FOUR_OF_("r", a, 0), "r"(b0), "r"(b1))

    template <typename Type>
    static TSR_DEVICE_ void mma_(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
        if constexpr (tsr_is_bf16_<Type>)
            TSR_MMA_("bf16");
        else
            TSR_MMA_("f16");
    }

    template <bool TransposeA = false, bool TransposeB = false, typename TileA, typename TileB>
    TSR_DEVICE_ void multiply_add(TileA &a, TileB &b, int top, int left) {
#pragma unroll
        for (int k = 0; k < (TransposeA ? TileA::rows : TileA::columns); k += 16) {
            uint32_t x[Rows / 16][4], y[Columns / 16][4];
#pragma unroll
            for (int i = 0; i < Rows / 16; i++)
                load_<TransposeA>(x[i], a, top + 16 * i, k);
#pragma unroll
            for (int j = 0; j < Columns / 16; j++)
                load_<!TransposeB>(y[j], b, left + 16 * j, k);
#pragma unroll
            for (int f = 0; f < Rows / 16 * (Columns / 8); f++) {
                int i = f / (Columns / 8), j = f % (Columns / 8);
                mma_<typename TileA::element>(sums_[i][j], x[i], y[j / 2][j % 2],
                                              y[j / 2][j % 2 + 2]);
            }
        }
    }

    /* Calls visit(row, column, sum, next_sum) for each pair of sums that this lane has. */
    template <typename Visit> TSR_DEVICE_ void each_pair(Visit visit) {
#pragma unroll
        for (int f = 0; f < Rows / 8 * (Columns / 8); f++) {
            int i = f / (Columns / 8), j = f % (Columns / 8);
            float *pair = &sums_[i / 2][j][i % 2 * 2];
            visit(8 * i + tsr_lane() / 4, 8 * j + tsr_lane() % 4 * 2, pair[0], pair[1]);
        }
    }
};

/* ---- WGMMA: a warpgroup, which is warps 4g to 4g + 3, on sm_90a ---- */

// clang-format off
#define TSR_NAMES64_ \
    "%3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, " \
    "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34"
#define TSR_NAMES128_ \
    TSR_NAMES64_ ", " \
    "%35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, " \
    "%51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66"
#define TSR_NAMES192_ \
    TSR_NAMES128_ ", " \
    "%67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, " \
    "%83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98"
#define TSR_NAMES256_ \
    TSR_NAMES192_ ", " \
    "%99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, " \
    "%115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129, %130"
#define TSR_SUMS_(i) \
    TSR_EIGHT_OF_("+f", d, i), TSR_EIGHT_OF_("+f", d, i + 8), TSR_EIGHT_OF_("+f", d, i + 16), \
    TSR_EIGHT_OF_("+f", d, i + 24)
#define TSR_SUMS64_ TSR_SUMS_(0)
#define TSR_SUMS128_ TSR_SUMS64_, TSR_SUMS_(32)
#define TSR_SUMS192_ TSR_SUMS128_, TSR_SUMS_(64)
#define TSR_SUMS256_ TSR_SUMS192_, TSR_SUMS_(96)

/* The first three operands pose as outputs so that they have the same numbers for any width. */
#define TSR_WGMMA_(n, type, transposes) \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %2, 0;" \
                 "  wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
                 "  {" TSR_NAMES##n##_ "}, %0, %1, keep, 1, 1, " transposes "; }" \
                 : "+l"(a), "+l"(b), "+r"(keep), TSR_SUMS##n##_ \
                 : "n"((int)ARowsAreK), "n"((int)BRowsAreK) : "memory")
#define TSR_WGMMA_OF_(n, transposes) \
    if constexpr (Columns == n && tsr_is_bf16_<Type>) TSR_WGMMA_(n, "bf16", transposes); \
    else if constexpr (Columns == n) TSR_WGMMA_(n, "f16", transposes)

/* The same with A in four registers. `a` is left over, and keeps the numbers of the others. */
#define TSR_WGMMA_FROM_(n, type, left, transpose) \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %2, 0;" \
                 "  wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
                 "  {" TSR_NAMES##n##_ "}, " left ", %1, keep, 1, 1, " transpose "; }" \
                 : "+l"(a), "+l"(b), "+r"(keep), TSR_SUMS##n##_ \
                 : TSR_FOUR_OF_("r", x, 0), "n"((int)BRowsAreK) : "memory")
#define TSR_WGMMA_FROM_OF_(n, left, transpose) \
    if constexpr (Columns == n && tsr_is_bf16_<Type>) TSR_WGMMA_FROM_(n, "bf16", left, transpose); \
    else if constexpr (Columns == n) TSR_WGMMA_FROM_(n, "f16", left, transpose)
// clang-format on

/* Rows is a multiple of 64; Columns is 64, 128, 192 or 256; `top` and `left` are multiples of 64.
 * Tiles have a swizzle of 128. Unless TMA loaded them, their writers call tsr_tma_fence. */
template <int Rows, int Columns> struct tsr_wgmma_accumulator {
    static_assert(Rows % 64 == 0 && Columns % 64 == 0 && Columns <= 256, "WGMMA has no such shape");
    float sums_[Rows / 64][Columns / 2] = {};

    /* In units of 16 bytes: the start, the step between panels, and that between 8 rows. */
    template <bool RowsAreK, typename Tile>
    static TSR_DEVICE_ uint64_t describe_(Tile &tile, int side, int k) {
        static_assert(Tile::swizzle == 128, "WGMMA needs a swizzle of 128");
        constexpr uint32_t panel = Tile::rows * 128;
        uint32_t offset =
            RowsAreK ? side / 64 * panel + k * 128 : k / 64 * panel + side * 128 + k % 64 * 2;
        uint32_t start = (tsr_shared_address(&tile) >> 4 & 0x3fff) + offset / 16;
        uint64_t descriptor; /* in C, the compiler would carry each sum into the high half */
        asm("mov.b64 %0, {%1, %2};"
            : "=l"(descriptor)
            : "r"(start + ((RowsAreK ? panel / 16 : 1) << 16)), "n"(1 << 30 | 64));
        return descriptor;
    }

    template <typename Type, bool ARowsAreK, bool BRowsAreK>
    static TSR_DEVICE_ void mma_(float (&d)[Columns / 2], uint64_t a, uint64_t b, int keep) {
        TSR_WGMMA_OF_(64, "%35, %36");
        TSR_WGMMA_OF_(128, "%67, %68");
        TSR_WGMMA_OF_(192, "%99, %100");
        TSR_WGMMA_OF_(256, "%131, %132");
    }

    template <typename Type, bool BRowsAreK>
    static TSR_DEVICE_ void mma_from_registers_(float (&d)[Columns / 2], const uint32_t (&x)[4],
                                                uint64_t b, int keep) {
        uint64_t a = 0;
        TSR_WGMMA_FROM_OF_(64, "{%35, %36, %37, %38}", "%39");
        TSR_WGMMA_FROM_OF_(128, "{%67, %68, %69, %70}", "%71");
        TSR_WGMMA_FROM_OF_(192, "{%99, %100, %101, %102}", "%103");
        TSR_WGMMA_FROM_OF_(256, "{%131, %132, %133, %134}", "%135");
    }

    /* Starts the product, and does not wait for it. Without `keep`, the product replaces the
     * sums. */
    template <bool TransposeA = false, bool TransposeB = false, typename TileA, typename TileB>
    TSR_DEVICE_ void multiply_add(TileA &a, TileB &b, int top, int left, bool keep = true) {
        pin_();
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
        for (int k = 0; k < (TransposeA ? TileA::rows : TileA::columns); k += 16)
#pragma unroll
            for (int i = 0; i < Rows / 64; i++)
                mma_<typename TileA::element, TransposeA, !TransposeB>(
                    sums_[i], describe_<TransposeA>(a, top + 64 * i, k),
                    describe_<!TransposeB>(b, left, k), keep || k);
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }

    /* Waits until all but the last Pending products have finished reading their tiles. With none
     * pending, the sums may be read. */
    template <int Pending = 0> TSR_DEVICE_ void wait() {
        asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
        pin_();
    }

    /* A warp has 16 of every 64 rows. Returns this lane's pair of sums in one 8 x 8 block of those
     * rows. */
    TSR_DEVICE_ float *pair(int sixty_four_rows, int eight_rows, int eight_columns) {
        return &sums_[sixty_four_rows][4 * eight_columns + 2 * eight_rows];
    }

    /* Calls visit(row, column, sum, next_sum) for each pair of sums that this lane has. */
    template <typename Visit> TSR_DEVICE_ void each_pair(Visit visit) {
        int row = threadIdx.x / 32 % 4 * 16 + tsr_lane() / 4, column = tsr_lane() % 4 * 2;
#pragma unroll
        for (int f = 0; f < Rows / 32 * (Columns / 8); f++) {
            int i = f / (Columns / 8), j = f % (Columns / 8);
            float *sums = pair(i / 2, i % 2, j);
            visit(i / 2 * 64 + i % 2 * 8 + row, 8 * j + column, sums[0], sums[1]);
        }
    }

    /* Keeps the compiler from moving a use of the sums past this place. */
    TSR_DEVICE_ void pin_() {
#pragma unroll
        for (int f = 0; f < Rows / 64 * (Columns / 2); f++)
            asm volatile("" : "+f"(sums_[f / (Columns / 2)][f % (Columns / 2)])::"memory");
    }
};

#endif
#endif
