/* Parses a file as cg does, in ranges of bytes, each from a buffer of exactly its size. */
#pragma once

#include "examples/cg_mtx.h"

struct parsed {
    struct mtx_header header;
    struct mtx_scan scan; /* of the whole file, up to its first error */
    struct mtx_entries entries;
};

/* The header is given `step` more bytes at a time, and each range has that many. */
struct parsed parse_split(const char *text, size_t size, size_t step);
bool parsed_alike(const struct parsed *a, const struct parsed *b);
void parsed_free(struct parsed *parsed);
