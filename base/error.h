/* An error is a status and a message, which is written where the cause is first known. A function
 * that can fail takes a struct error as its last argument, and returns the status or NULL. */
#pragma once

#include <stdarg.h>
#include <tsr_macros.h>
#include <tsr_types.h>

enum { ERROR_TEXT = 2048 };

struct error {
    tsr_status status;
    char text[ERROR_TEXT]; /* starts in lower case, has no full stop, and may be truncated */
};

void error_format(struct error *error, tsr_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void error_vformat(struct error *error, tsr_status status, const char *format, va_list args)
    __attribute__((format(printf, 3, 0)));

/* Fills in the error and evaluates to its status. It is a macro so that static analysers can see
 * which status that is. */
#define error_set(error, status, ...) (error_format(error, status, __VA_ARGS__), (status))

/* Puts context in front of the text, and returns the status. */
tsr_status error_prefix(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Puts "heat.c:21: " in front of the text, if the site is known. */
void error_locate(struct error *error, tsr_site site);

void error_append(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The suffix of a counted noun, as in "%d item%s". */
#define plural(count) ((count) == 1 ? "" : "s")

/* Coordinates as "(2, 1)", for a message: error_set(..., "%s", coords_text(&point).text). */
struct short_text {
    char text[192];
};
struct short_text coords_text(const tsr_coords *coords);

/* Returns " at heat.c:21", keeping the end of a path that is too long, or "" if the site is
 * unknown. */
struct short_text site_text(tsr_site site);
