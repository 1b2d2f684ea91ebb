/* 128-bit digests, which serve as identities: objects are looked up and compared by digest alone.
 * At this width an accidental collision is far rarer than a hardware fault. They are not secure.
 *
 * A digest is built by adding words, bytes and strings to DIGEST_EMPTY, one after another. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct digest {
    uint64_t a, b;
};

/* One Feistel-like round. For any fixed word it permutes the 128 bits, so no earlier input is lost.
 * It is part of the disk cache's format, and so must not change. */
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

/* These use xxHash's XXH3. A NULL string counts as an empty one. */
uint64_t hash_bytes(const void *data, size_t size);
struct digest digest_bytes(struct digest digest, const void *data, size_t size);
struct digest digest_string(struct digest digest, const char *text);

/* The digest that version 1 of the disk cache's format defines, for its keys and checksums. Use
 * these for whatever goes into such a key, and for nothing else. */
struct digest disk_digest_bytes(struct digest digest, const void *data, size_t size);
struct digest disk_digest_string(struct digest digest, const char *text);

#define DIGEST_EMPTY ((struct digest){0, 0})
