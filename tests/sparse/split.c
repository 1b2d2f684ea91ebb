/* Parsing in ranges, for the parser's test and its fuzzer. */
#include "tests/sparse/split.h"

#include <stdlib.h>
#include <string.h>

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

static char *copy_of(const char *text, size_t size) {
    return memcpy(malloc(size ? size : 1), text, size);
}

static void parse_header(const char *text, size_t size, size_t step, struct mtx_header *header) {
    for (size_t given = least(step, size);; given = least(given + step, size)) {
        char *copy = copy_of(text, given);
        bool done = mtx_parse_header(copy, given, given == size, header);
        free(copy);
        if (done) return;
    }
}

struct parsed parse_split(const char *text, size_t size, size_t step) {
    size_t most = size + 2;
    struct parsed all = {.entries = {calloc(most, sizeof(int32_t)), calloc(most, sizeof(int32_t)),
                                     calloc(most, sizeof(double))}};
    parse_header(text, size, step, &all.header);
    all.scan = all.header.scan;

    size_t body = (size_t)all.header.size;
    for (size_t first = body; first < size && !*all.scan.error; first += step) {
        size_t last = least(first + step, size);
        size_t lo = first - (first > body), hi = least(last + MTX_MAX_LINE, size);
        int64_t at = all.scan.entries;
        struct mtx_entries out = {all.entries.row + at, all.entries.column + at,
                                  all.entries.value + at};
        char *copy = copy_of(text + lo, hi - lo);
        struct mtx_scan scan = mtx_parse_range(&all.header, copy, hi - lo, first - lo, last - lo,
                                               all.scan.listed, &out);
        free(copy);

        all.scan.lines += scan.lines;
        all.scan.listed += scan.listed;
        all.scan.entries += scan.entries;
        memcpy(all.scan.error, scan.error, sizeof scan.error);
    }
    return all;
}

bool parsed_alike(const struct parsed *a, const struct parsed *b) {
    if (a->scan.lines != b->scan.lines || a->scan.listed != b->scan.listed ||
        a->scan.entries != b->scan.entries || strcmp(a->scan.error, b->scan.error) != 0)
        return false;
    for (int64_t e = 0; e < a->scan.entries; e++)
        if (a->entries.row[e] != b->entries.row[e] ||
            a->entries.column[e] != b->entries.column[e] ||
            a->entries.value[e] != b->entries.value[e])
            return false;
    return true;
}

void parsed_free(struct parsed *parsed) {
    free(parsed->entries.row);
    free(parsed->entries.column);
    free(parsed->entries.value);
}
