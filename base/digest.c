/* Digests of bytes and strings. */
#include "base/digest.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t hash_bytes(const void *data, size_t size) {
    return XXH3_64bits(data, size);
}

struct digest digest_bytes(struct digest digest, const void *data, size_t size) {
    XXH128_hash_t hash = XXH3_128bits(data, size);
    return digest_join(digest, (struct digest){hash.low64, hash.high64});
}

struct digest digest_string(struct digest digest, const char *text) {
    return digest_bytes(digest, text, text ? strlen(text) : 0);
}

struct digest disk_digest_bytes(struct digest digest, const void *data, size_t size) {
    digest = digest_add(digest, size);
    uint64_t word;
    size_t at = 0;
    for (; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, (const char *)data + at, sizeof word);
        digest = digest_add(digest, word);
    }
    for (word = 0; at < size; at++)
        word = word << 8 | ((const unsigned char *)data)[at];
    return digest_add(digest, word);
}

struct digest disk_digest_string(struct digest digest, const char *text) {
    return disk_digest_bytes(digest, text, text ? strlen(text) : 0);
}
