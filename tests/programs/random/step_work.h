/* What the task of steps.c does, in C and as a kernel of one thread. */
#pragma once

#include <stdint.h>

struct step_work {
    uint64_t salt;
    struct {
        const uint64_t *first, *end;
    } inputs[2];
    uint64_t *out; /* the element `lo` */
    int64_t lo, hi;
    uint64_t kept; /* the bits of each old element that are added to the new one */
};

static inline uint64_t mix(uint64_t a, uint64_t b) {
    uint64_t x = (a ^ b * 0x9e3779b97f4a7c15U) * 0xbf58476d1ce4e5b9U;
    return x ^ x >> 31;
}

static inline void step_work_run(const struct step_work *work) {
    uint64_t hash = work->salt;
    for (int a = 0; a < 2; a++)
        for (const uint64_t *in = work->inputs[a].first; in != work->inputs[a].end; in++)
            hash = mix(hash, *in);
    for (int64_t i = 0; i < work->hi - work->lo; i++)
        work->out[i] = mix(hash, (uint64_t)(work->lo + i)) + (work->out[i] & work->kept);
}

#define STEP_MIX_PTX(to, a, b)                                                                     \
    "mul.lo.u64 %x, " b ", 0x9e3779b97f4a7c15U; xor.b64 %x, %x, " a ";\n"                          \
    "mul.lo.u64 %x, %x, 0xbf58476d1ce4e5b9U; shr.u64 %y, %x, 31; xor.b64 " to ", %x, %y;\n"

// clang-format off
#define STEP_INPUT_PTX(first, end) \
    "{ ld.param.u64 %at, [work + " first "]; ld.param.u64 %end, [work + " end "];\n" \
    "next: setp.eq.u64 %ends, %at, %end; @%ends bra done; ld.u64 %v, [%at];\n" \
    STEP_MIX_PTX("%hash", "%hash", "%v") \
    "add.u64 %at, %at, 8; bra next; done: }\n"

#define STEP_WORK_PTX \
    ".version 7.0\n.target sm_70\n.address_size 64\n" \
    ".visible .entry step_work(.param .align 8 .b8 work[72]) {\n" \
    ".reg .u64 %hash, %at, %end, %i, %kept, %v, %x, %y; .reg .pred %ends;\n" \
    "ld.param.u64 %hash, [work];\n" \
    STEP_INPUT_PTX("8", "16") \
    STEP_INPUT_PTX("24", "32") \
    "ld.param.u64 %at, [work + 40]; ld.param.u64 %i, [work + 48];\n" \
    "ld.param.u64 %end, [work + 56]; ld.param.u64 %kept, [work + 64];\n" \
    "write: setp.ge.s64 %ends, %i, %end; @%ends ret;\n" \
    STEP_MIX_PTX("%v", "%hash", "%i") \
    "ld.u64 %x, [%at]; and.b64 %x, %x, %kept; add.u64 %v, %v, %x; st.u64 [%at], %v;\n" \
    "add.u64 %at, %at, 8; add.u64 %i, %i, 1; bra write; }\n"
// clang-format on
