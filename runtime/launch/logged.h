/* What is kept of a launch or a fill, so that its repetitions can be logged and recognised. */
#pragma once

#include "base/base.h"

/* Its keys in the call log. */
struct logged_launch {
    uint64_t key;
    uint64_t picks; /* of the pieces that projections' functions have picked; or 0 */
};

/* The words of a call as the program made it, with handles as addresses. Comparing them is several
 * times quicker than making a key, and reads no handle. But equal words mean equal calls only while
 * no handle has changed. Each word decides how many follow, so a comparison stops at the end. */
typedef VEC(uint64_t) transcript;

/* A transcript starts with one of these. */
enum { TRANSCRIPT_OF_LAUNCH, TRANSCRIPT_OF_FILL, TRANSCRIPT_OF_RUN };

/* One function both writes and compares a kind of call. */
struct transcriber {
    transcript *written; /* or NULL, to compare with: */
    const uint64_t *expected;
};

/* Returns false at a difference. */
__attribute__((always_inline)) static inline bool transcribe(struct transcriber *to,
                                                             uint64_t word) {
    if (!to->written) return *to->expected++ == word;
    VEC_PUSH(to->written, word);
    return true;
}
