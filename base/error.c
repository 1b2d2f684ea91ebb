/* Formats the text of errors. */
#include "base/error.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

void error_vformat(struct error *error, tsr_status status, const char *format, va_list args) {
    error->status = status;
    vsnprintf(error->text, sizeof error->text, format, args);
}

void error_format(struct error *error, tsr_status status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    error_vformat(error, status, format, args);
    va_end(args);
}

tsr_status error_prefix(struct error *error, const char *format, ...) {
    char rest[ERROR_TEXT];
    snprintf(rest, sizeof rest, "%s", error->text);

    va_list args;
    va_start(args, format);
    error_vformat(error, error->status, format, args);
    va_end(args);

    size_t used = strlen(error->text);
    size_t kept = strnlen(rest, ERROR_TEXT - 1 - used);
    memcpy(error->text + used, rest, kept);
    error->text[used + kept] = '\0';
    return error->status;
}

void error_locate(struct error *error, tsr_site site) {
    if (site.file) error_prefix(error, "%s:%d: ", site.file, site.line);
}

void error_append(struct error *error, const char *format, ...) {
    size_t used = strlen(error->text);
    va_list args;
    va_start(args, format);
    vsnprintf(error->text + used, sizeof error->text - used, format, args);
    va_end(args);
}

struct short_text coords_text(const tsr_coords *coords) {
    struct short_text out = {"("};
    size_t used = 1;
    for (int a = 0; a < coords->count && a < TSR_MAX_AXES; a++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64,
                                 a ? ", " : "", coords->at[a]);
    snprintf(out.text + used, sizeof out.text - used, ")");
    return out;
}

struct short_text site_text(tsr_site site) {
    struct short_text out = {""};
    if (!site.file) return out;
    size_t length = strlen(site.file);
    size_t room = sizeof out.text - sizeof " at :-2147483648";
    snprintf(out.text, sizeof out.text, " at %s:%d",
             site.file + (length > room ? length - room : 0), site.line);
    return out;
}
