/* This reader streams, since a profile has hundreds of megabytes, which Jansson would hold as
 * gigabytes. */
#include "tools/report/profile/json.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <unistr.h>

#include "base/memory.h"
#include "base/text.h"

enum { DEEPEST = 64, LONGEST_NUMBER = 63, LONGEST_CHARACTER = 4 };

#define REPLACEMENT "\ufffd"

void json_open(struct json *json, FILE *file, const char *head, size_t size, struct error *error) {
    *json = (struct json){.file = file, .line = 1, .error = error};
    json->at = (const unsigned char *)head;
    json->end = json->at + size;
}

void json_fail(struct json *json, const char *format, ...) {
    if (json->state) return;
    va_list args;
    va_start(args, format);
    error_vformat(json->error, TSR_ERROR_FILE, format, args);
    va_end(args);
    error_prefix(json->error, "line %ld: ", json->line);
    json->state = JSON_BAD;
    json->at = json->end;
}

static int refill(struct json *json) {
    if (json->state) return EOF;
    size_t size = fread(json->buffer, 1, sizeof json->buffer, json->file);
    json->at = json->buffer;
    json->end = json->buffer + size;
    if (ferror(json->file)) json_fail(json, "it cannot be read: %s", strerror(errno));
    return json->at < json->end ? *json->at : EOF;
}

static inline int look(struct json *json) {
    return json->at < json->end ? *json->at : refill(json);
}

static inline bool accept(struct json *json, int c) {
    if (look(json) != c) return false;
    json->at++;
    return true;
}

int json_peek(struct json *json) {
    for (int before = 0;; before = *json->at++) {
        int c = look(json);
        if (c != ' ' && c != '\n' && c != '\r' && c != '\t') return c;
        json->line += c == '\r' || (c == '\n' && before != '\r');
    }
}

static void expected(struct json *json, const char *what) {
    int c = look(json);
    if (c == EOF && !json->state)
        json->state = JSON_CUT_SHORT;
    else if (c > ' ' && c < 0x7f)
        json_fail(json, "this is not JSON: there is '%c' where %s should be", c, what);
    else
        json_fail(json, "this is not JSON: there is byte %d where %s should be", c, what);
}

/* ---- Strings ---- */

static unsigned read_hex(struct json *json) {
    char digits[5] = "";
    for (int i = 0; i < 4 && !json->state; i++) {
        if (isxdigit(look(json)))
            digits[i] = (char)*json->at++;
        else
            expected(json, "a hexadecimal digit");
    }
    return (unsigned)strtoul(digits, NULL, 16);
}

static unsigned read_escape(struct json *json) {
    if (accept(json, 'u')) return read_hex(json);
    int c = look(json);
    if (c <= 0 || !strchr("\"\\/bfnrt", c)) {
        expected(json, "an escape");
        return ' ';
    }
    json->at++;
    return c >= 'b' ? ' ' : (unsigned)c;
}

/* Adds an escaped UTF-16 unit. The first half of a surrogate pair was added as a replacement
 * character, which the whole pair now overwrites. */
static size_t add_escape(unsigned char *raw, size_t size, unsigned code, unsigned before) {
    const uint16_t units[] = {(uint16_t)before, (uint16_t)(code ? code : ' ')};
    ucs4_t character;
    if (u16_mbtoucr(&character, units, 2) == 2)
        size -= strlen(REPLACEMENT);
    else
        u16_mbtouc(&character, units + 1, 1);
    return size + (size_t)u8_uctomb(raw + size, character, LONGEST_CHARACTER);
}

/* Replaces bytes that are not UTF-8, and control characters, which could act as commands to the
 * terminal on which the name is printed. */
static void clean(char *text, const unsigned char *raw) {
    unsigned char *to = (unsigned char *)text;
    const unsigned char *last = to + JSON_TEXT - sizeof "…" - LONGEST_CHARACTER;
    while (*raw && to <= last) {
        int length = text_character_size((const char *)raw);
        if (!length)
            to = mempcpy(to, REPLACEMENT, strlen(REPLACEMENT));
        else if (*raw < ' ' || *raw == 0x7f || (*raw == 0xc2 && raw[1] < 0xa0))
            *to++ = ' ';
        else
            to = mempcpy(to, raw, (size_t)length);
        raw += length ? length : 1;
    }
    const char *ending = *raw ? "…" : "";
    memcpy(to, ending, strlen(ending) + 1);
}

static void read_rest_of_string(struct json *json, size_t size) {
    unsigned char raw[JSON_TEXT + 16];
    memcpy(raw, json->text, size);
    for (unsigned before = 0; !accept(json, '"') && !json->state;) {
        unsigned code = 0;
        if (accept(json, '\\')) {
            code = read_escape(json);
            size = add_escape(raw, size, code, before);
        } else if (look(json) < ' ') {
            expected(json, "a string's closing quote");
        } else {
            raw[size++] = *json->at++;
        }
        if (size > JSON_TEXT + 8) size = JSON_TEXT + 8;
        before = code;
    }
    raw[size] = '\0';
    clean(json->text, raw);
}

/* Nearly every string is short and plain. */
static void read_string(struct json *json) {
    const unsigned char *at = json->at + 1;
    size_t size = 0;
    while (at < json->end && size < JSON_TEXT / 2 && *at >= ' ' && *at < 0x7f && *at != '"' &&
           *at != '\\')
        json->text[size++] = (char)*at++;
    json->text[size] = '\0';
    json->at = at;
    if (!accept(json, '"')) read_rest_of_string(json, size);
}

/* ---- Numbers and words ---- */

/* A plain decimal of up to 15 digits is the quotient of two exact doubles. Nearly every number in a
 * profile is one, and strtod takes several times as long. */
static bool plain_decimal(const char *text, double *number) {
    int64_t whole = 0;
    int64_t scale = 0;
    int digits = 0;
    for (; *text && digits <= 15; text++) {
        if (*text == '.' && !scale) {
            scale = 1;
            continue;
        }
        if (*text < '0' || *text > '9') return false;
        whole = whole * 10 + (*text - '0');
        scale *= 10;
        digits++;
    }
    *number = scale ? (double)whole / (double)scale : (double)whole;
    return digits && digits <= 15;
}

static bool is_in_number(int c) {
    return (c >= '0' && c <= '9') || c == '.' || c == '-' || c == '+' || c == 'e' || c == 'E';
}

static double read_number(struct json *json) {
    char text[LONGEST_NUMBER + 1];
    size_t size = 0;
    while (size < LONGEST_NUMBER && is_in_number(look(json)))
        text[size++] = (char)*json->at++;
    text[size] = '\0';
    if (look(json) == EOF) expected(json, "the rest of a number");

    double number;
    if (plain_decimal(text, &number)) return number;
    char *end;
    number = strtod(text, &end);
    if (*end || !isfinite(number)) json_fail(json, "%s is not a number", text);
    return number;
}

static bool starts_number(int c) {
    return c == '-' || (c >= '0' && c <= '9');
}

static void read_word(struct json *json, const char *word) {
    while (*word && accept(json, *word))
        word++;
    if (*word) expected(json, "a value");
}

/* ---- Values ---- */

static bool has_more(struct json *json, char closing) {
    bool first = json->just_entered;
    json->just_entered = false;
    json_peek(json);
    if (accept(json, closing)) return false;
    if (!first && !accept(json, ',')) expected(json, closing == ']' ? "',' or ']'" : "',' or '}'");
    return !json->state;
}

bool json_element(struct json *json) {
    return has_more(json, ']');
}

bool json_member(struct json *json) {
    if (!has_more(json, '}')) return false;
    if (json_peek(json) == '"')
        read_string(json);
    else
        expected(json, "a key");
    json_peek(json);
    if (!accept(json, ':')) expected(json, "':'");
    return !json->state;
}

static void skip(struct json *json, int depth) {
    int c = json_peek(json);
    if (depth > DEEPEST) {
        json_fail(json, "values are nested more than %d deep", DEEPEST);
    } else if (c == '{' || c == '[') {
        json->at++;
        json->just_entered = true;
        while (c == '{' ? json_member(json) : json_element(json))
            skip(json, depth + 1);
    } else if (c == '"') {
        read_string(json);
    } else if (starts_number(c)) {
        read_number(json);
    } else {
        read_word(json, c == 't' ? "true" : c == 'f' ? "false" : "null");
    }
}

void json_skip(struct json *json) {
    skip(json, 0);
}

static bool is_wanted(struct json *json, bool wanted) {
    if (!wanted) json_skip(json);
    return wanted;
}

bool json_enter(struct json *json, char bracket) {
    if (!is_wanted(json, json_peek(json) == bracket)) return false;
    json->at++;
    json->just_entered = true;
    return true;
}

bool json_string(struct json *json) {
    if (!is_wanted(json, json_peek(json) == '"')) return false;
    read_string(json);
    return !json->state;
}

bool json_number(struct json *json, double *number) {
    if (!is_wanted(json, starts_number(json_peek(json)))) return false;
    *number = read_number(json);
    return !json->state;
}

bool json_boolean(struct json *json, bool *truth) {
    int c = json_peek(json);
    json_skip(json);
    *truth = c == 't';
    return c == 't' || c == 'f';
}
