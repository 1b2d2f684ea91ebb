/* The start of all generated HIP. THREADS, WARP and SHARED_BYTES are defined before it. A warp is
 * what AMD calls a wavefront. */
#define INLINE static __device__ __forceinline__
#define METHOD __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define INLINED __attribute__((always_inline)) /* for a lambda */
#define BITCAST(to, from, x) bitcast<to, from>(x)

#ifdef __clang__
#define memcpy __builtin_memcpy /* hiprtc's own is a loop over bytes */
#endif

#pragma paste bitcast

/* ---- Functions of numbers ---- */

// clang-format off
#define UNARY(name) \
    INLINE float name##_f32(float x) { return name##f(x); } \
    INLINE double name##_f64(double x) { return name(x); }
#define BINARY(name) \
    INLINE float name##_f32(float x, float y) { return name##f(x, y); } \
    INLINE double name##_f64(double x, double y) { return name(x, y); }
#pragma paste functions
// clang-format on

#ifdef __FLT16_MAX__
#define HAS_16_BIT_FLOATS
typedef unsigned short u16;
typedef unsigned u32;
typedef float f32;

INLINE f32 f16_decode(u16 bits) {
    return bitcast<_Float16>(bits);
}

INLINE u16 f16_encode(f32 x) {
    return bitcast<u16>((_Float16)x);
}

#pragma paste bf16
#endif

/* ---- Threads and barriers ---- */

INLINE unsigned thread_number() {
    return threadIdx.x;
}

alignas(16) static __shared__ char shared[SHARED_BYTES];

INLINE void sync_block() {
    __syncthreads();
}

/* The threads that run one block of a Tile IR grid. */
struct group {
    unsigned block_turn = 0;

    METHOD void sync() {
        sync_block();
    }
};

#pragma paste ordered_scope

/* ---- Memory. These move Count elements, which are aligned, or else do not touch memory. ---- */

template <typename T, int Count>
struct alignas(Count * sizeof(T) < 16 ? Count * sizeof(T) : 16) run {
    T at[Count];
};

template <typename T, int Count>
INLINE void read_vector(T (&to)[Count], const T *from, bool exists, T outside) {
    run<T, Count> x;
    UNROLL for (int e = 0; e < Count; e++) x.at[e] = outside;
    if (exists) memcpy(&x, (const run<T, Count> *)from, sizeof x);
    memcpy(to, &x, sizeof x);
}

template <typename T, int Count> INLINE void write_vector(T *to, T (&from)[Count], bool exists) {
    if (exists) memcpy((run<T, Count> *)to, from, sizeof from);
}

#pragma paste update_atomically

/* ---- Reductions and scans ---- */

/* The parts use CUDA's names. Every lane takes part in each shuffle. */
#ifndef __CUDA_ARCH__
#define __shfl_sync(lanes, x, lane) __shfl(x, lane)
#define __shfl_up_sync(lanes, x, distance) __shfl_up(x, distance)
#define __shfl_xor_sync(lanes, x, distance) __shfl_xor(x, distance)
#endif

#pragma paste folds

#pragma paste scan
