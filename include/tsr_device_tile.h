/* 16-bit numbers, warp reductions and tiles in shared memory. Include tsr_device.h rather than this
 * file. Blocks have one dimension, and a whole number of warps. */
#ifndef TSR_DEVICE_TILE_H
#define TSR_DEVICE_TILE_H

#include "tsr_view.h"

/* Where a tsr_tile keeps byte `byte` of a row. This much is also C, for the host.
 *
 * A swizzled tile is cut into panels `swizzle` bytes wide, each as TMA writes a box. */
TSR_INLINE_ uint32_t tsr_tile_offset(uint32_t rows, uint32_t row_bytes, uint32_t swizzle,
                                     uint32_t padding, uint32_t row, uint32_t byte) {
    if (!swizzle) return row * (row_bytes + padding) + byte;
    uint32_t chunks = swizzle / 16;
    return (byte / swizzle * rows + row) * swizzle +
           (byte % swizzle ^ row * chunks / 8 % chunks * 16);
}

#ifdef __CUDACC__
#define TSR_DEVICE_ __device__ __forceinline__

/* ---- Numbers ---- */

struct tsr_f16 {
    uint16_t bits;
};

struct tsr_bf16 {
    uint16_t bits;
};

template <typename Type> constexpr bool tsr_is_bf16_ = false;
template <> inline constexpr bool tsr_is_bf16_<tsr_bf16> = true;

TSR_DEVICE_ float tsr_to_float(float value) {
    return value;
}

TSR_DEVICE_ float tsr_to_float(tsr_bf16 value) {
    return __uint_as_float((uint32_t)value.bits << 16);
}

TSR_DEVICE_ float tsr_to_float(tsr_f16 value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}

/* To float, tsr_f16 or tsr_bf16, rounding to nearest, ties to even. */
template <typename Type> TSR_DEVICE_ Type tsr_from_float(float value) {
    Type narrow;
    if constexpr (sizeof(Type) == sizeof value) {
        narrow = value;
    } else if constexpr (tsr_is_bf16_<Type>) {
        uint32_t bits = __float_as_uint(value);
        narrow.bits = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    } else {
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow.bits) : "f"(value));
    }
    return narrow;
}

/* Two neighbouring 16-bit elements as one word. */
template <typename Type> TSR_DEVICE_ uint32_t tsr_pack(float first, float second) {
#if __CUDA_ARCH__ >= 800
    uint32_t word;
    if constexpr (tsr_is_bf16_<Type>)
        asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
    else
        asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(first), "f"(second));
    return word;
#else
    return tsr_from_float<Type>(first).bits | (uint32_t)tsr_from_float<Type>(second).bits << 16;
#endif
}

/* ---- Warps: all 32 lanes make each call, and all get the result ---- */

TSR_DEVICE_ int tsr_lane() {
    return threadIdx.x % 32;
}

/* The shuffle tells the compiler that all lanes agree, which frees registers. */
TSR_DEVICE_ int tsr_warp() {
    return __shfl_sync(~0u, threadIdx.x / 32, 0);
}

/* `fold` is associative and commutative. */
template <typename Type, typename Fold> TSR_DEVICE_ Type tsr_warp_reduce(Type value, Fold fold) {
#pragma unroll
    for (int distance = 16; distance; distance /= 2)
        value = fold(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

template <typename Type> TSR_DEVICE_ Type tsr_warp_sum(Type value) {
    return tsr_warp_reduce(value, [](Type x, Type y) { return x + y; });
}

template <typename Type> TSR_DEVICE_ Type tsr_warp_min(Type value) {
    return tsr_warp_reduce(value, [](Type x, Type y) { return min(x, y); });
}

template <typename Type> TSR_DEVICE_ Type tsr_warp_max(Type value) {
    return tsr_warp_reduce(value, [](Type x, Type y) { return max(x, y); });
}

/* ---- Shared memory ---- */

/* The block's dynamic shared memory, as a Type. */
template <typename Type> TSR_DEVICE_ Type &tsr_shared() {
    extern __shared__ __align__(1024) char tsr_shared_[];
    return *(Type *)tsr_shared_;
}

/* Returns an address in the shared state space, as PTX instructions take it. */
TSR_DEVICE_ uint32_t tsr_shared_address(const void *pointer) {
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Copies the first `size` of 16 bytes, and zeroes the rest. Before sm_80 it is not asynchronous. */
TSR_DEVICE_ void tsr_copy_chunk_(uint32_t to, const void *from, int size) {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(size)
                 : "memory");
#else
    ulonglong2 chunk = size == 16 ? *(const ulonglong2 *)from : ulonglong2{};
#pragma unroll 1
    for (int i = 0; size < 16 && i < size; i++) {
        uint64_t byte = (uint64_t)((const uint8_t *)from)[i] << i % 8 * 8;
        chunk.x |= i < 8 ? byte : 0, chunk.y |= i < 8 ? 0 : byte;
    }
    *(ulonglong2 *)__cvta_shared_to_generic(to) = chunk;
#endif
}

/* A matrix in shared memory. To spread a column over the banks, give it either a Swizzle of 32, 64
 * or 128 bytes that divides its rows, or some bytes of Padding after each row.
 *
 * All threads of the block make each load or store, and it is for them to synchronise after it.
 * `top` and `left` place the tile in a view of two dimensions, in global coordinates, and are not
 * below its `lo`. What lies past the view's `hi` loads as zeros, and is not stored. */
template <typename Type, int Rows, int Columns, int Swizzle = 0, int Padding = 0>
struct alignas(Swizzle ? 8 * Swizzle : 32) tsr_tile {
    using element = Type;
    static constexpr int rows = Rows, columns = Columns, swizzle = Swizzle, padding = Padding;
    static constexpr int row_bytes = Columns * sizeof(Type);
    static_assert(!Swizzle || Swizzle == 32 || Swizzle == 64 || Swizzle == 128,
                  "a swizzle is 32, 64 or 128 bytes");
    static_assert(!Swizzle || (!Padding && row_bytes % (Swizzle ? Swizzle : 1) == 0),
                  "a swizzle divides the rows, and goes without padding");
    static_assert(Padding % sizeof(Type) == 0, "padding is a whole number of elements");

    char bytes[Rows * (row_bytes + Padding)];

    TSR_DEVICE_ Type &at(int row, int column) {
        return *(Type *)&bytes[tsr_tile_offset(Rows, row_bytes, Swizzle, Padding, row,
                                               column * (int)sizeof(Type))];
    }

    /* The address of at(top + row, left + column), where `top` is a multiple of 8, and `left` of a
     * power of two above `column`. Constant corners then fold into the instructions. */
    TSR_DEVICE_ uint32_t address_(int top, int left, int row, int column) {
        uint32_t within =
            tsr_tile_offset(Rows, row_bytes, Swizzle, Padding, row, column * sizeof(Type));
        uint32_t across =
            tsr_tile_offset(Rows, row_bytes, Swizzle, Padding, 0, left * sizeof(Type));
        uint32_t flip = across % (Swizzle ? Swizzle : 1),
                 pitch = Swizzle ? Swizzle : row_bytes + Padding;
        return tsr_shared_address(this) + (within ^ flip) + (across - flip) + top * pitch;
    }

    /* `load` and `store` take a view of any layout. */
    TSR_DEVICE_ void load(const tsr_view &view, int64_t top, int64_t left) {
        each_(view, top, left,
              [](Type &mine, const Type *theirs) { mine = theirs ? *theirs : Type{}; });
    }

    TSR_DEVICE_ void store(const tsr_view &view, int64_t top, int64_t left) {
        each_(view, top, left, [](const Type &mine, Type *theirs) {
            if (theirs) *theirs = mine;
        });
    }

    /* Starts a load by cp.async, within tsr_async_pipeline. The view is row-major with an
     * `.alignment` of 16, `left` is a multiple of 16 bytes past its `lo`, and the block has Threads
     * threads. */
    template <int Threads>
    TSR_DEVICE_ void load_async(const tsr_view &view, int64_t top, int64_t left) {
        static_assert(row_bytes % 16 == 0 && Padding % 16 == 0, "cp.async moves 16 bytes");
        constexpr int width = 16 / sizeof(Type), across = Columns / width, down = Threads / across;
        static_assert(Threads % across == 0, "the threads cover whole rows");
        int row = threadIdx.x % Threads / across, column = threadIdx.x % across * width;
        int height = (int)min(view.hi[0] - top, (int64_t)Rows) - row;
        int size = max((int)min(view.hi[1] - left - column, (int64_t)width), 0) * sizeof(Type);
        /* It may lie past the view's edge, and is then not read. */
        const Type *from = (const Type *)view.data + TSR_OFFSET2_(view, top + row, left + column);
#pragma unroll
        for (int i = 0; i < Rows; i += down, from += down * view.stride[0]) {
            if (Rows % down && i + row >= Rows) break;
            tsr_copy_chunk_(address_(i / 8 * 8, 0, row + i % 8, column), from,
                            i < height ? size : 0);
        }
    }

    /* Neighbouring threads take elements that are neighbours in the view. */
    template <typename Move>
    TSR_DEVICE_ void each_(const tsr_view &view, int64_t top, int64_t left, Move move) {
        bool down = view.order == TSR_COLUMN_MAJOR;
        for (int e = threadIdx.x; e < Rows * Columns; e += blockDim.x) {
            int row = down ? e % Rows : e / Columns, column = down ? e / Rows : e % Columns;
            int64_t i = top + row, j = left + column;
            bool inside = i < view.hi[0] && j < view.hi[1];
            move(at(row, column), inside ? &TSR_ELEMENT(Type, view, i, j) : nullptr);
        }
    }
};

#endif
#endif
