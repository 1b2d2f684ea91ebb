/* The one kernel of the tests of loops. Its result shows any change in the order of its runs. */
#pragma once

#include <stdint.h>

enum { FAULTING_SALT = 999998 /* only for the stand-in, which then acts as after a wild store */ };

struct mix {
    uint32_t *out;
    const uint32_t *mirrored; /* thread i reads the element i before this */
    uint32_t salt;
};

static inline uint32_t mixed(uint32_t out, uint32_t in, uint32_t salt) {
    return out * 3 + (in ^ salt);
}

#define MIX_HIP                                                                                    \
    "struct mix_ { unsigned *out; const unsigned *mirrored; unsigned salt; };\n"                   \
    "extern \"C\" __global__ void mix(mix_ m) {\n"                                                 \
    "    m.out[threadIdx.x] = m.out[threadIdx.x] * 3 + (*(m.mirrored - threadIdx.x) ^ m.salt);\n"  \
    "}\n"

#define MIX_PTX                                                                                    \
    ".version 7.0\n.target sm_70\n.address_size 64\n"                                              \
    ".visible .entry mix(.param .align 8 .b8 mix[24]) {\n"                                         \
    ".reg .u64 %out, %in; .reg .u32 %i, %salt, %old, %new;\n"                                      \
    "ld.param.u64 %out, [mix]; ld.param.u64 %in, [mix + 8]; ld.param.u32 %salt, [mix + 16];\n"     \
    "mov.u32 %i, %tid.x; mad.wide.s32 %out, %i, 4, %out; mad.wide.s32 %in, %i, -4, %in;\n"         \
    "ld.u32 %old, [%out]; ld.u32 %new, [%in]; xor.b32 %new, %new, %salt;\n"                        \
    "mad.lo.u32 %new, %old, 3, %new; st.u32 [%out], %new; ret; }\n"
