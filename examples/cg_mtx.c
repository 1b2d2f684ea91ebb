/* The Matrix Market parser. It takes what collections and editors write: any letter case, blank
 * lines and comments anywhere, a byte order mark, any line ending, and Fortran's exponents. */
#include "cg_mtx.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_WORDS = 6, MAX_QUOTED = 32 };

struct word {
    const char *at;
    int length;
};

struct line {
    struct word words[MAX_WORDS];
    int count; /* of all its words, which may be more */
};

__attribute__((format(printf, 2, 3))) static void set_error(struct mtx_scan *scan,
                                                            const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(scan->error, sizeof scan->error, format, args);
    va_end(args);
}

#define PARSE_ERROR(scan, ...) (set_error(scan, __VA_ARGS__), false)
#define QUOTED(word) ((word).length < MAX_QUOTED ? (word).length : MAX_QUOTED), (word).at

/* ---- Lines and words ---- */

static bool begins_line(const char *text, size_t at) {
    return at == 0 || text[at - 1] == '\n' || (text[at - 1] == '\r' && text[at] != '\n');
}

/* Stops scanning once the line is known to be too long. */
static int line_length(const char *text, size_t size) {
    size_t length = 0;
    while (length < size && length <= MTX_MAX_LINE && text[length] != '\n' && text[length] != '\r')
        length++;
    return (int)length;
}

static bool is_blank(char c) {
    return c == ' ' || c == '\t' || c == '\f';
}

static bool is_in_word(char c) {
    return c > ' ' && c <= '~' && c != '%';
}

/* Finds the words that come before any comment. */
static bool split(const char *text, int length, struct line *line, struct mtx_scan *scan) {
    line->count = 0;
    int at = 0;
    while (at < length && text[at] != '%') {
        int start = at;
        while (at < length && is_in_word(text[at]))
            at++;
        if (at == start && !is_blank(text[at]))
            return PARSE_ERROR(scan, "the line has the byte 0x%02x, which only a comment may have",
                               (unsigned char)text[at]);
        if (at == start)
            at++;
        else if (line->count++ < MAX_WORDS)
            line->words[line->count - 1] = (struct word){text + start, at - start};
    }
    return at <= MTX_MAX_LINE ||
           PARSE_ERROR(scan, "the line is longer than %d bytes", MTX_MAX_LINE);
}

static bool is(struct word word, const char *name) {
    return (size_t)word.length == strlen(name) && !strncasecmp(word.at, name, strlen(name));
}

/* ---- Numbers ---- */

static bool parse_whole(struct word word, const char *what, int64_t least, int64_t most,
                        int64_t *number, struct mtx_scan *scan) {
    char text[MTX_MAX_LINE + 2], *end;
    memcpy(text, word.at, (size_t)word.length);
    text[word.length] = '\0';
    errno = 0;
    *number = strtoll(text, &end, 10);
    if (end != text + word.length)
        return PARSE_ERROR(scan, "the %s \"%.*s\" is not a whole number", what, QUOTED(word));
    if (!errno && *text != '-' && *number >= least && *number <= most) return true;
    return PARSE_ERROR(scan, "the %s %.*s is out of range: it must be from %" PRId64 " to %" PRId64,
                       what, QUOTED(word), least, most);
}

/* Fortran writes 1.5D+03 and, for exponents of three digits, 1.5-103. */
static bool parse_value(struct word word, double *value, struct mtx_scan *scan) {
    char text[MTX_MAX_LINE + 2];
    char *to = text;
    bool in_fraction = false;
    for (int i = 0; i < word.length; i++) {
        char c = word.at[i];
        bool is_digit = c >= '0' && c <= '9';
        bool is_sign = c == '+' || c == '-';
        if (is_sign && in_fraction && to == text + i) *to++ = 'e';
        in_fraction = c == '.' || (in_fraction && is_digit);
        if (is_digit || is_sign || c == '.')
            *to++ = c;
        else
            *to++ = strchr("eEdDqQ", c) ? 'e' : '?';
    }
    *to = '\0';

    char *end;
    *value = strtod(text, &end);
    if (end == to && isfinite(*value)) return true;
    return PARSE_ERROR(scan, "the value \"%.*s\" is not a finite number", QUOTED(word));
}

/* ---- The header ---- */

static bool starts_with(const char *text, size_t size, const char *bytes) {
    return size >= strlen(bytes) && !memcmp(text, bytes, strlen(bytes));
}

static bool check_encoding(const char *text, size_t size, struct mtx_scan *scan) {
    if (size == 0) return PARSE_ERROR(scan, "the file is empty");
    if (starts_with(text, size, "\x1f\x8b"))
        return PARSE_ERROR(scan, "the file is compressed with gzip: unpack it first");
    if (starts_with(text, size, "\xff\xfe") || starts_with(text, size, "\xfe\xff"))
        return PARSE_ERROR(scan, "the file is in UTF-16: save it as ASCII or UTF-8");
    return true;
}

static bool parse_banner(const char *text, int length, struct mtx_header *header) {
    struct mtx_scan *scan = &header->scan;
    int skip = 0;
    while (skip < length && (text[skip] == '%' || is_blank(text[skip])))
        skip++;
    struct line line;
    if (length > MTX_MAX_LINE || length - skip < 12 ||
        !is((struct word){text + skip, 12}, "MatrixMarket"))
        return PARSE_ERROR(scan,
                           "a Matrix Market file begins with %%%%MatrixMarket, and this does not");
    if (!split(text + skip, length - skip, &line, scan)) return false;
    if (line.count != 5)
        return PARSE_ERROR(scan,
                           "%%%%MatrixMarket takes four words: matrix coordinate real general");

    const struct word *word = line.words;
    header->pattern = is(word[3], "pattern");
    header->dense = is(word[2], "array");
    header->symmetric = is(word[4], "symmetric") || is(word[4], "hermitian");
    if (!is(word[1], "matrix"))
        return PARSE_ERROR(scan, "the file holds a \"%.*s\", not a matrix", QUOTED(word[1]));
    if (!header->dense && !is(word[2], "coordinate"))
        return PARSE_ERROR(scan, "the format is \"%.*s\", not coordinate or array",
                           QUOTED(word[2]));
    if (header->dense && header->pattern)
        return PARSE_ERROR(scan, "an array needs values, so it cannot be a pattern");
    if (!header->pattern && !is(word[3], "real") && !is(word[3], "double") &&
        !is(word[3], "integer") && !is(word[3], "unsigned-integer"))
        return PARSE_ERROR(scan, "the values are \"%.*s\", not real, integer or pattern",
                           QUOTED(word[3]));
    if (!header->symmetric && !is(word[4], "general"))
        return PARSE_ERROR(scan, "the matrix is \"%.*s\", not symmetric or general",
                           QUOTED(word[4]));
    return true;
}

static bool parse_sizes(const struct line *line, struct mtx_header *header) {
    struct mtx_scan *scan = &header->scan;
    int64_t columns;
    if (line->count != (header->dense ? 2 : 3))
        return PARSE_ERROR(scan, "the line of sizes needs %s, not %d",
                           header->dense ? "2 numbers (rows, columns)"
                                         : "3 numbers (rows, columns, entries)",
                           line->count);
    if (!parse_whole(line->words[0], "row count", 1, INT32_MAX, &header->rows, scan) ||
        !parse_whole(line->words[1], "column count", 1, INT32_MAX, &columns, scan))
        return false;
    if (header->dense)
        header->listed = header->symmetric ? columns * (columns + 1) / 2 : columns * columns;
    else if (!parse_whole(line->words[2], "entry count", 0, INT64_MAX / 16, &header->listed, scan))
        return false;
    if (header->rows == columns) return true;
    return PARSE_ERROR(scan, "the matrix is %" PRId64 " by %" PRId64 ", not square", header->rows,
                       columns);
}

bool mtx_parse_header(const char *text, size_t size, bool whole, struct mtx_header *header) {
    *header = (struct mtx_header){.scan.lines = 1};
    struct mtx_scan *scan = &header->scan;
    if (!whole && size <= MTX_MAX_LINE) return false;
    if (!check_encoding(text, size, scan)) return true;

    size_t first = starts_with(text, size, "\xef\xbb\xbf") ? 3 : 0;
    bool has_banner = false;
    for (size_t at = first; at < size; at++) {
        if (at > first && !begins_line(text, at)) continue;
        if (!whole && size - at <= MTX_MAX_LINE + 1) return false;
        scan->lines += at > first;

        int length = line_length(text + at, size - at);
        struct line line;
        if (!has_banner && length > 0) {
            has_banner = parse_banner(text + at, length, header);
        } else if (split(text + at, length, &line, scan) && line.count > 0) {
            /* The entries begin with the next line, however long a comment this one ends in. */
            while (++at < size && !begins_line(text, at))
                continue;
            header->size = (int64_t)at;
            return !parse_sizes(&line, header) || whole || at < size;
        }
        if (*scan->error) return true;
    }
    set_error(scan, "the file ends before its line of sizes");
    return whole;
}

/* ---- The entries ---- */

static void emit(int64_t row, int64_t column, double value, const struct mtx_entries *out,
                 struct mtx_scan *scan) {
    int64_t at = scan->entries++;
    if (!out) return;
    out->row[at] = (int32_t)(row - 1);
    out->column[at] = (int32_t)(column - 1);
    out->value[at] = value;
}

struct place {
    int64_t row, column; /* from 1 */
};

/* Moves on by `count` values of a dense file. A symmetric one's columns start at the diagonal. */
static void advance(const struct mtx_header *header, struct place *place, int64_t count) {
    place->row += count;
    while (place->row > header->rows && place->column <= header->rows) {
        place->column++;
        place->row -= header->rows - (header->symmetric ? place->column - 1 : 0);
    }
}

static void add_entry(const struct mtx_header *header, struct place at, double value,
                      const struct mtx_entries *out, struct mtx_scan *scan) {
    emit(at.row, at.column, value, out, scan);
    if (header->symmetric && at.row != at.column) emit(at.column, at.row, value, out, scan);
}

static bool parse_dense_entry(const struct mtx_header *header, const struct line *line,
                              struct place *next, const struct mtx_entries *out,
                              struct mtx_scan *scan) {
    double value;
    if (line->count != 1)
        return PARSE_ERROR(scan, "an array has one value on each line, not %d", line->count);
    if (!parse_value(line->words[0], &value, scan)) return false;
    if (value != 0 && next->column <= header->rows) add_entry(header, *next, value, out, scan);
    advance(header, next, 1);
    return true;
}

/* Some collections' patterns have a third column. As in SciPy, it is not a value. */
static bool parse_sparse_entry(const struct mtx_header *header, const struct line *line,
                               const struct mtx_entries *out, struct mtx_scan *scan) {
    struct place at;
    double value = 1;
    if (line->count != 3 && !(header->pattern && line->count == 2))
        return PARSE_ERROR(scan, "an entry needs %s, not %d",
                           header->pattern ? "2 numbers (row, column)"
                                           : "3 numbers (row, column, value)",
                           line->count);
    if (!parse_whole(line->words[0], "row", 1, header->rows, &at.row, scan) ||
        !parse_whole(line->words[1], "column", 1, header->rows, &at.column, scan) ||
        (line->count == 3 && !parse_value(line->words[2], &value, scan)))
        return false;
    add_entry(header, at, header->pattern ? 1 : value, out, scan);
    return true;
}

struct mtx_scan mtx_parse_range(const struct mtx_header *header, const char *text, size_t size,
                                size_t first, size_t last, int64_t before,
                                const struct mtx_entries *out) {
    struct mtx_scan scan = {0};
    struct place next = {1, 1};
    if (header->dense) advance(header, &next, before);
    for (size_t at = first; at < last; at++) {
        if (!begins_line(text, at)) continue;
        scan.lines++;
        int length = line_length(text + at, size - at);
        struct line line;
        if (!split(text + at, length, &line, &scan)) break;
        if (line.count > 0 && !(header->dense ? parse_dense_entry(header, &line, &next, out, &scan)
                                              : parse_sparse_entry(header, &line, out, &scan)))
            break;
        scan.listed += line.count > 0;
        if (length > 0) at += (size_t)length - 1;
    }
    return scan;
}
