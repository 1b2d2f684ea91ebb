#include "tests/files/fixtures.h"

#include "base/base.h"

#include <stdio.h>

int64_t draw(uint64_t *state, int64_t bound) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)((*state >> 24) % (uint64_t)bound);
}

struct bytes npy_bytes(int version, int alignment, const char *dictionary, const void *data,
                       size_t size) {
    size_t prefix = version == 1 ? 10 : 12;
    size_t header = round_up(prefix + strlen(dictionary) + 1, alignment);
    char *at = NEW_ARRAY(char, header + size);
    sprintf(at, "\x93NUMPY%c", version);
    for (size_t i = 8; i < prefix; i++)
        at[i] = (char)((header - prefix) >> 8 * (i - 8));
    sprintf(at + prefix, "%-*s", (int)(header - prefix - 1), dictionary);
    at[header - 1] = '\n';
    if (size) memcpy(at + header, data, size);
    return (struct bytes){at, header + size};
}

struct bytes safetensors_bytes(const char *header, const void *data, size_t size) {
    size_t length = strlen(header);
    char *at = NEW_ARRAY(char, 8 + length + size);
    for (int i = 0; i < 8; i++)
        at[i] = (char)(length >> 8 * i);
    for (size_t i = 0; i < length; i++)
        at[8 + i] = header[i] == '\'' ? '"' : header[i];
    if (data) memcpy(at + 8 + length, data, size);
    return (struct bytes){at, 8 + length + size};
}

void write_file(const char *path, const void *data, size_t size) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_int_equal(fwrite(data, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
}

struct bytes read_file(const char *path) {
    enum { STEP = 1 << 16 };
    struct bytes bytes = {0};
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    for (size_t got = STEP; got == STEP; bytes.size += got) {
        bytes.at = memory_resize(bytes.at, bytes.size + STEP, 1);
        got = fread(bytes.at + bytes.size, 1, STEP, file);
    }
    bytes.at[bytes.size] = '\0';
    fclose(file);
    return bytes;
}

int64_t io_count(const char *name) {
    char text[512] = "";
    FILE *file = fopen("/proc/self/io", "r");
    if (file) {
        text[fread(text, 1, sizeof text - 1, file)] = '\0';
        fclose(file);
    }
    const char *line = strstr(text, name);
    if (!line) skip();
    return line ? strtoll(line + strlen(name) + 1, NULL, 10) : 0;
}
