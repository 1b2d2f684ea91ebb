/* Reads JSON of any length, one value at a time, in a fixed amount of memory.
 *
 * The first error is sticky: after it, every loop ends and every value is empty. So a caller need
 * check `state` only before it keeps a result. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "base/error.h"

enum { JSON_BUFFER = 1 << 16, JSON_TEXT = 256 };

struct json {
    FILE *file;
    const unsigned char *at, *end;
    long line;
    enum { JSON_GOOD, JSON_CUT_SHORT, JSON_BAD } state;
    bool just_entered;
    struct error *error; /* the reason for JSON_BAD */
    /* The last key or string: valid UTF-8 with no control character, ending in "…" if it was
     * longer. */
    char text[JSON_TEXT];
    unsigned char buffer[JSON_BUFFER];
};

/* `head` is what has already been read from the file. It must outlast the reader. */
void json_open(struct json *json, FILE *file, const char *head, size_t size, struct error *error);
void json_fail(struct json *json, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The first character of what comes next, or EOF. */
int json_peek(struct json *json);

/* Each of these takes the next value. If that is of another type, it skips it and returns false. */
bool json_enter(struct json *json, char bracket);
bool json_string(struct json *json);
bool json_number(struct json *json, double *number);
bool json_boolean(struct json *json, bool *truth);
void json_skip(struct json *json);

/* Whether the object or array that was entered has another value. A member's key is in `text`. */
bool json_member(struct json *json);
bool json_element(struct json *json);
