/* Matrix Market text. These are pure functions of a buffer, which need not end in a zero byte. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The format's own limit. Comments may be longer. */
enum { MTX_MAX_LINE = 1024 };

/* What a scan has found so far. If `error` is not empty, it describes the last line that was
 * counted. */
struct mtx_scan {
    int64_t lines;
    int64_t listed;  /* entries, as the file has them */
    int64_t entries; /* with the mirror images that a symmetric file leaves out */
    char error[128];
};

struct mtx_header {
    int64_t rows;   /* and columns: 1 to 2^31 - 1 */
    int64_t listed; /* entries that the file promises */
    int64_t size;   /* in bytes, up to the end of the line of sizes */
    bool symmetric, pattern;
    bool dense; /* the format "array": values alone, column by column */
    struct mtx_scan scan;
};

/* Indices count from 0. */
struct mtx_entries {
    int32_t *row, *column;
    double *value;
};

/* Parses the start of a file. Unless the text is the `whole` file, it may return false to ask for
 * more. After true, the header is complete, or `header->scan.error` says what is wrong. */
bool mtx_parse_header(const char *text, size_t size, bool whole, struct mtx_header *header);

/* Parses the lines that begin at offsets from `first` up to `last`, so that any split of the bytes
 * after the header parses each line once. As far as those bytes reach, the text has one more before
 * `first` and MTX_MAX_LINE after `last`. If `out` is NULL it only counts.
 *
 * In a dense file an entry's place follows from how many are listed `before` the range. Only the
 * count of `entries` and the output depend on that number. Its zeros are listed, but not stored. */
struct mtx_scan mtx_parse_range(const struct mtx_header *header, const char *text, size_t size,
                                size_t first, size_t last, int64_t before,
                                const struct mtx_entries *out);
