/* What the tests of files share. */
#pragma once

#include "tests/support/command.h"

#include <stdbool.h>

/* A seeded generator: a number below `bound`. */
int64_t draw(uint64_t *state, int64_t bound);

struct bytes {
    char *at; /* for the caller to free */
    size_t size;
};

/* A .npy file with this dictionary, padded to `alignment`, and `size` bytes of data. */
struct bytes npy_bytes(int version, int alignment, const char *dictionary, const void *data,
                       size_t size);

/* A safetensors file with this header, in which ' stands for ", and `size` bytes of data. */
struct bytes safetensors_bytes(const char *header, const void *data, size_t size);

void write_file(const char *path, const void *data, size_t size);
struct bytes read_file(const char *path); /* with a NUL after the end */

/* A count from /proc/self/io, such as "rchar" or "syscw". Skips the test if there is none. */
int64_t io_count(const char *name);
