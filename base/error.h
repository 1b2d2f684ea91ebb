/* An error on its way to the user: a status, and a sentence made where the cause was first known.
 * A function that can fail takes one as its last argument, and returns its status or NULL. */
#pragma once

#include <stdarg.h>
#include <tsr_macros.h>
#include <tsr_types.h>

enum { ERROR_TEXT = 2048 };

struct error {
    tsr_status status;
    char text[ERROR_TEXT]; /* starts in lower case, with no full stop; cut short if need be */
};

void error_format(struct error *error, tsr_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void error_vformat(struct error *error, tsr_status status, const char *format, va_list args)
    __attribute__((format(printf, 3, 0)));

/* Fills in the error and yields its status. A macro, so that analysers see which. */
#define error_set(error, status, ...) (error_format(error, status, __VA_ARGS__), (status))

/* Puts context in front of the text, and returns the status. */
tsr_status error_prefix(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Puts "heat.c:21: " in front of the text, if the site is known. */
void error_locate(struct error *error, tsr_site site);

void error_append(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The ending of a noun that is counted: "%d item%s". */
#define plural(count) ((count) == 1 ? "" : "s")

/* Coordinates as "(2, 1)", for a message: error_set(..., "%s", coords_text(&point).text). */
struct short_text {
    char text[192];
};
struct short_text coords_text(const tsr_coords *coords);

/* " at heat.c:21", with as much of a long path's end as fits; or nothing if it is not known. */
struct short_text site_text(tsr_site site);
