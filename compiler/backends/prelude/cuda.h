/* The start of all generated CUDA C++. It includes nothing, so that it compiles quickly. THREADS
 * and CLUSTER are defined before it. */
#define INLINE static __device__ __forceinline__
#define METHOD __device__ __forceinline__
#define INLINED __attribute__((always_inline)) /* for a lambda */
#define UNROLL _Pragma("unroll")
#define BITCAST(to, from, x) bitcast<to, from>(x)
#pragma nv_diag_suppress 177, 186, 550

#pragma paste bitcast

/* Unlike threadIdx.x, it is not moved out of loops, with all the offsets that follow from it. */
INLINE unsigned thread_number() {
    unsigned number;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(number));
    return number;
}

INLINE void prefetch_line(const void *address) {
    asm volatile("prefetch.L2 [%0];" ::"l"(address));
}

/* ---- Functions of numbers ---- */

// clang-format off
#define UNARY(name) \
    INLINE float name##_f32(float x) { return name##f(x); } \
    INLINE double name##_f64(double x) { return name(x); }
#define BINARY(name) \
    INLINE float name##_f32(float x, float y) { return name##f(x, y); } \
    INLINE double name##_f64(double x, double y) { return name(x, y); }
#pragma paste functions

/* The conversion of a pair is faster than that of one number. */
#define HAS_16_BIT_FLOATS
#define ENCODE(name) \
    INLINE unsigned short name##_encode(float x) { \
        unsigned pair; \
        asm("cvt.rn." #name "x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(x), "f"(0.0f)); \
        return (unsigned short)pair; \
    }
ENCODE(bf16)
#if __CUDA_ARCH__ >= 800
ENCODE(f16)
#else
INLINE unsigned short f16_encode(float x) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#endif
INLINE float bf16_decode(unsigned short bits) { return __uint_as_float((unsigned)bits << 16); }
// clang-format on

INLINE float f16_decode(unsigned short bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

INLINE float maximum_f32(float x, float y) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
    return x;
}

/* ---- Barriers ---- */

extern __shared__ __align__(1024) char shared[];

/* It leaves out the warps that only load. Tensor cores read shared memory by the async proxy. */
INLINE void sync_block() {
#ifdef USES_WGMMA
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");
}

INLINE unsigned address_of(const void *in_shared) {
    return (unsigned)__cvta_generic_to_shared(in_shared);
}

/* In a cluster, shared memory starts with this. See fold_cluster. */
struct exchange {
    unsigned long barriers[2], values[2][THREADS / 32 * CLUSTER];
};

/* The threads that run one block of a Tile IR grid: a thread block, or a cluster of them. */
struct group {
    bool has_started = false; /* every thread block of the cluster is known to be running */
    unsigned block_turn = 0, cluster_round = 0;

    METHOD group() {
        if constexpr (CLUSTER > 1) {
            if (threadIdx.x < 2)
                asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;"
                             "fence.mbarrier_init.release.cluster;" ::"r"(
                                 address_of(&((exchange *)shared)->barriers[threadIdx.x]))
                             : "memory");
            __syncthreads();
            asm volatile("barrier.cluster.arrive.relaxed;");
        }
    }

    METHOD void await_start() {
        if constexpr (CLUSTER > 1)
            if (!has_started) asm volatile("barrier.cluster.wait;" ::: "memory");
        has_started = true;
    }

    METHOD void sync() {
        await_start();
        if constexpr (CLUSTER > 1)
            asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
        else
            sync_block();
    }
};

#pragma paste ordered_scope

/* ---- Memory ---- */

/* Reads Count elements, which are aligned and fill whole words, or else repeats `outside`. */
template <typename T, int Count>
INLINE void read_vector(T (&to)[Count], const T *from, bool exists, T outside) {
    constexpr int WORDS = sizeof to / 4;
    unsigned w[WORDS];
    UNROLL for (int e = 0; e < Count; e++) to[e] = outside;
    memcpy(w, to, sizeof w);
    if constexpr (WORDS == 1)
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.b32 %0, [%1]; }"
                     : "+r"(w[0])
                     : "l"(from), "r"((int)exists));
    else if constexpr (WORDS == 2)
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.b32 {%0, %1}, [%2]; }"
                     : "+r"(w[0]), "+r"(w[1])
                     : "l"(from), "r"((int)exists));
    else
        UNROLL for (int i = 0; i < WORDS; i += 4) asm volatile(
            "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }" :
            "+r"(w[i]), "+r"(w[i + 1]), "+r"(w[i + 2]),
            "+r"(w[i + 3]) : "l"((const unsigned *)from + i), "r"((int)exists));
    memcpy(to, w, sizeof w);
}

template <typename T, int Count> INLINE void write_vector(T *to, T (&from)[Count], bool exists) {
    constexpr int WORDS = sizeof from / 4;
    unsigned w[WORDS];
    memcpy(w, from, sizeof w);
    if (!exists) return;
    if constexpr (WORDS == 1)
        *(unsigned *)to = w[0];
    else if constexpr (WORDS == 2)
        __stwb((uint2 *)to, uint2{w[0], w[1]});
    else
        UNROLL for (int i = 0; i < WORDS; i += 4)
            __stwb((uint4 *)to + i / 4, uint4{w[i], w[i + 1], w[i + 2], w[i + 3]});
}

#pragma paste update_atomically

/* ---- Reductions and scans ---- */

#pragma paste folds

/* The same over Width threads, which are whole warps, in every thread block of the cluster. Each
 * warp sends its value to them all. The two halves of the exchange take turns: no warp can send to
 * a half again before every warp has read that half, and has sent to the other one. */
template <int Width, typename T, int Count, typename Fold>
INLINE void fold_cluster(T (&parts)[Count], group &all, Fold fold) {
    constexpr int VALUES = Width / 32 * CLUSTER;
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    all.await_start();
#pragma unroll(Count <= 64 ? Count : 1)
    for (int s = 0; s < Count; s++, all.cluster_round++) {
        T x = fold_lanes<1, 32>(parts[s], fold);
        unsigned long bits = 0, *values = ((exchange *)shared)->values[all.cluster_round % 2];
        unsigned barrier = address_of(&((exchange *)shared)->barriers[all.cluster_round % 2]);
        memcpy(&bits, &x, sizeof x);
        if (!threadIdx.x)
            asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
                         "n"(THREADS / 4 * CLUSTER)
                         : "memory");
        if (lane < CLUSTER)
            asm volatile("{ .reg .b32 to, barrier; mapa.shared::cluster.u32 to, %0, %2;"
                         "  mapa.shared::cluster.u32 barrier, %1, %2;"
                         "  st.async.shared::cluster.mbarrier::complete_tx::bytes.b64"
                         "  [to], %3, [barrier]; }" ::"r"(
                             address_of(values + warp * CLUSTER + blockIdx.x % CLUSTER)),
                         "r"(barrier), "r"(lane), "l"(bits)
                         : "memory");
        asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
                     "  @!p bra again; }" ::"r"(barrier),
                     "r"(all.cluster_round / 2 % 2)
                     : "memory");
        values += threadIdx.x / Width * VALUES + lane % VALUES;
        x = bitcast<T>(values[0]);
        UNROLL for (int v = 32; v < VALUES; v += 32) x = fold(x, bitcast<T>(values[v]));
        parts[s] = fold_lanes < 1, VALUES < 32 ? VALUES : 32 > (x, fold);
    }
}

#pragma paste scan
