/* The part of HIP that generated code uses, for the host's compiler. wavefronts.h describes it. */
#include "wavefronts.h"

static wavefronts *model;

#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define threadIdx (model->thread)
#define blockIdx (model->block)
#define gridDim (model->blocks)
#define __syncthreads model->sync
#define __assert_fail(text, file, line, function) model->fail(text, file, line)
#define __builtin_amdgcn_readfirstlane(x) __shfl(x, 0)

/* Generated code moves the quads of MFMA's operands with it. */
static void touch(const void *address, unsigned size);
static inline __attribute__((always_inline)) void memcpy(void *to, const void *from,
                                                         unsigned long size) {
    if (size >= 8) touch(to, size), touch(from, size);
    __builtin_memcpy(to, from, size);
}

struct uint3 {
    unsigned x, y, z;
};

template <typename T> T min(T a, T b) {
    return a < b ? a : b;
}

// clang-format off
#define OF_ONE(name) extern "C" float name##f(float); extern "C" double name(double);
#define OF_TWO(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
OF_ONE(sin) OF_ONE(cos) OF_ONE(tan) OF_ONE(asin) OF_ONE(acos) OF_ONE(atan) OF_ONE(sinh) OF_ONE(cosh)
OF_ONE(tanh) OF_ONE(asinh) OF_ONE(acosh) OF_ONE(atanh) OF_ONE(exp) OF_ONE(exp2) OF_ONE(expm1)
OF_ONE(log) OF_ONE(log2) OF_ONE(log10) OF_ONE(log1p) OF_ONE(erf) OF_ONE(fabs) OF_ONE(sqrt)
OF_ONE(rint) OF_ONE(floor) OF_ONE(ceil) OF_ONE(trunc)
OF_TWO(pow) OF_TWO(atan2) OF_TWO(hypot) OF_TWO(fmod) OF_TWO(copysign)
#define rsqrtf(x) (1 / sqrtf(x))
#define rsqrt(x) (1 / sqrt(x))
    // clang-format on

    /* No other thread runs meanwhile. */
    template <typename T>
    void atomicAdd(T *element, T x) {
    *element += x;
}

template <typename T> T atomicCAS(T *element, T expected, T x) {
    const T old = *element;
    if (old == expected) *element = x;
    return old;
}

template <typename T> T __shfl(T x, unsigned lane) {
    model->shuffle(&x, sizeof x, lane);
    return x;
}

#define __shfl_xor(x, distance) __shfl(x, threadIdx.x % WARP ^ (distance))
#define __shfl_up(x, distance)                                                                     \
    __shfl(x, threadIdx.x % WARP - ((int)(threadIdx.x % WARP) < (distance) ? 0 : (distance)))

template <mfma_type Type, typename Operand, typename Sums>
Sums run_mfma(Operand a, Operand b, Sums c) {
    model->mfma(Type, &a, &b, &c);
    return c;
}

#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...) run_mfma<MFMA_F16>(a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, ...) run_mfma<MFMA_BF16>(a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, c, ...) run_mfma<MFMA_F32>(a, b, c)
#define __builtin_amdgcn_mfma_f64_16x16x4f64(a, b, c, ...) run_mfma<MFMA_F64>(a, b, c)

/* It follows the source. Shared memory starts with bits that are NaN in every type. */
#define ENTRY_POINTS                                                                               \
    static void touch(const void *address, unsigned size) {                                        \
        const unsigned long offset = (const char *)address - shared;                               \
        if (offset < sizeof shared) model->touch(offset, size);                                    \
    }                                                                                              \
    extern "C" void start_block(wavefronts *given) {                                               \
        model = given;                                                                             \
        __builtin_memset(shared, 0xff, sizeof shared);                                             \
    }                                                                                              \
    extern "C" void run_thread(const frame_words *frame, char *scratch) {                          \
        tile_kernel(*frame, scratch);                                                              \
    }
