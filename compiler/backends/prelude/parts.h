/* The code that several preludes have in common. Where a prelude says "#pragma paste NAME", the
 * printer puts the lines from "#pragma part NAME" up to the empty line before the next part. It
 * replaces $WARP and $LAST_LANE in them by their numbers. */
// clang-format off

#pragma part bitcast
template <typename To, typename From> INLINE To bitcast(From x) {
    To bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

#pragma part functions
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh)
UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log)
UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(erf) UNARY(fabs) UNARY(sqrt) UNARY(rsqrt) UNARY(rint)
UNARY(floor) UNARY(ceil) UNARY(trunc)
BINARY(pow) BINARY(atan2) BINARY(hypot) BINARY(fmod) BINARY(copysign)

#pragma part ordered_scope
/* Puts a barrier at each end of a scope that writes what other threads may read. */
struct ordered_scope {
    group &all;

    METHOD ordered_scope(group &threads) : all(threads) {
        all.sync();
    }

    METHOD ~ordered_scope() {
        all.sync();
    }
};

#pragma part update_atomically
/* An element of less than a word is replaced within its word. */
template <typename T, typename Next> INLINE void update_atomically(T *element, Next next) {
    if constexpr (sizeof(T) == 8) {
        typedef unsigned long long bits;
        for (bits seen = *(volatile bits *)element, old = ~seen; old != seen;) {
            old = seen;
            seen = atomicCAS((bits *)element, old, bitcast<bits, T>(next(bitcast<T>(old))));
        }
    } else {
        unsigned *word = (unsigned *)((unsigned long)element & ~3UL);
        unsigned shift = (unsigned long)element % 4 * 8, mask = ~0u >> (32 - 8 * sizeof(T));
        for (unsigned seen = *(volatile unsigned *)word, old = ~seen; old != seen;) {
            old = seen;
            unsigned bits = 0;
            T value = next(bitcast<T>(old >> shift));
            memcpy(&bits, &value, sizeof value);
            seen = atomicCAS(word, old, old & ~(mask << shift) | bits << shift);
        }
    }
}

#pragma part folds
template <int Least, int End, typename T, typename Fold> INLINE T fold_lanes(T x, Fold fold) {
    UNROLL for (int distance = Least; distance < End; distance *= 2) x =
        fold(x, (T)__shfl_xor_sync(~0u, x, distance));
    return x;
}

/* Folds each of `parts` over the threads whose numbers differ only in the bits from Least up to
 * End, and gives all of those the result. `scratch` has two halves of 8 * THREADS bytes, which take
 * turns, so that one barrier is enough. */
template <int Least, int End, typename T, int Count, typename Fold>
INLINE void fold_threads(T (&parts)[Count], group &all, char *scratch, Fold fold) {
#pragma unroll(Count <= 64 ? Count : 1)
    for (int s = 0; s < Count; s++) {
        parts[s] = fold_lanes < Least, End < $WARP ? End : $WARP > (parts[s], fold);
        if constexpr (End > $WARP && End > Least) {
            constexpr int STEP = Least > $WARP ? Least : $WARP;
            T *values = (T *)(scratch + (all.block_turn ^= 8 * THREADS));
            values[threadIdx.x] = parts[s];
            sync_block();
            values += threadIdx.x & ~(End - STEP);
            parts[s] = values[0];
            UNROLL for (int t = STEP; t < End; t += STEP) parts[s] = fold(parts[s], values[t]);
        }
    }
}

#pragma part scan
/* Scans a dense Outer x Length x Inner tile in place. A warp takes each line that is contiguous,
 * and a thread each line that is not. */
template <int Outer, int Length, int Inner, typename T, typename Fold>
INLINE void scan(T *tile, Fold fold) {
    if constexpr (Inner == 1) {
        const int lane = threadIdx.x % $WARP;
        for (int line = threadIdx.x / $WARP; line < Outer; line += THREADS / $WARP) {
            T before = T();
            for (int i = lane; i - lane < Length; i += $WARP) {
                T x = i < Length ? tile[line * Length + i] : T();
                UNROLL for (int distance = 1; distance < $WARP; distance *= 2) {
                    T earlier = (T)__shfl_up_sync(~0u, x, distance);
                    if (lane >= distance) x = fold(earlier, x);
                }
                if (i >= $WARP) x = fold(before, x);
                if (i < Length) tile[line * Length + i] = x;
                before = (T)__shfl_sync(~0u, x, $LAST_LANE);
            }
        }
    } else {
        for (int line = threadIdx.x; line < Outer * Inner; line += THREADS) {
            T *x = tile + line / Inner * Length * Inner + line % Inner;
            for (int i = 1; i < Length; i++)
                x[i * Inner] = fold(x[(i - 1) * Inner], x[i * Inner]);
        }
    }
    sync_block();
}

#pragma part places_of_warps
/* The first of a warp's rows and columns in group number `i` or `j`. */
INLINE int top_of(int i, u32 warp) {
    return i * ROW_STEP + warp / WARPS_ACROSS % (ROW_STEP / 16) * 16;
}

INLINE int left_of(int j, u32 warp) {
    return (j * WARPS_ACROSS + warp % WARPS_ACROSS) * 16;
}

#pragma part in_bands
/* Returns a block's row and column, and the number of its matrix if there are several. Blocks go
 * column by column within bands of Band rows. Every other band runs backwards, and so starts with
 * the operands that the last one left in L2. */
template <u32 Band, bool IsBatch> INLINE uint3 in_bands(u32 number, u32 rows, u32 columns) {
    const u32 matrix = IsBatch ? number / (rows * columns) : 0;
    number -= matrix * rows * columns;
    if (rows == 1) return {0, number, matrix};
    const u32 size = min(Band, rows) * columns, band = number / size, within = number % size;
    const u32 height = min(rows - band * Band, Band), column = within / height;
    return {band * Band + within % height, band % 2 ? columns - 1 - column : column, matrix};
}

#pragma part bf16
INLINE f32 bf16_decode(u16 bits) {
    return BITCAST(f32, u32, (u32)bits << 16);
}

INLINE u16 bf16_encode(f32 x) {
    u32 bits = BITCAST(u32, f32, x);
    return (u16)((x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#pragma part end
