/* Digests of bytes. */
#include "base/digest.h"

#include <string.h>

struct digest digest_bytes(struct digest digest, const void *data, size_t size) {
    digest = digest_add(digest, size);
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, size - at < sizeof word ? size - at : sizeof word);
        digest = digest_add(digest, word);
    }
    return digest;
}

struct digest digest_string(struct digest digest, const char *text) {
    return digest_bytes(digest, text, text ? strlen(text) : 0);
}
