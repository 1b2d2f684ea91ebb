/* 128-bit digests of structure. They stand for identity: things are keyed, and compared, by digest.
 * The width makes an accidental collision far rarer than a hardware fault. They are not secure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct digest {
    uint64_t a, b;
};

/* A Feistel-like round: for any one word it permutes the 128 bits, so no history is lost. */
static inline struct digest digest_add(struct digest digest, uint64_t word) {
    unsigned __int128 product =
        (unsigned __int128)((digest.a ^ word) + 0x2545f491) * 0x9e3779b97f4a7c15U;
    return (struct digest){digest.b + ((uint64_t)product ^ (uint64_t)(product >> 64)),
                           digest.a * 5 + word};
}

static inline struct digest digest_join(struct digest digest, struct digest other) {
    return digest_add(digest_add(digest, other.a), other.b);
}

static inline bool digest_equal(struct digest x, struct digest y) {
    return x.a == y.a && x.b == y.b;
}

uint64_t hash_bytes(const void *data, size_t size);
struct digest digest_bytes(struct digest digest, const void *data, size_t size);
struct digest digest_string(struct digest digest, const char *text); /* NULL is like "" */

#define DIGEST_EMPTY ((struct digest){0, 0})
