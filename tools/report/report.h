/* tsr-report: measurements as one HTML page, with nothing to fetch.
 *
 * A profile has a page of its own, from profile/ and the scripts of web/. Files of timings are each
 * read whole, and become the sections of a page with no script. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "base/memory.h"

/* ---- page.c ---- */

/* `style` and `name` are of files in web/. */
void page_begin(FILE *page, const char *title, const char *style);
void page_include(FILE *page, const char *name);
void page_end(FILE *page);

/* Anything from an input goes through this, and is then only text, also within an attribute. */
void page_text(FILE *page, const char *text);

/* `rows` bars that go from left to right, on an axis from 0 to `most` or more. */
struct chart {
    FILE *page;
    double end; /* of the axis */
};

struct chart chart_begin(FILE *page, double rows, double most, const char *unit);
void chart_label(const struct chart *chart, double row, const char *text);
void chart_bar(const struct chart *chart, double row, double value, int colour, const char *name,
               const char *note);
void chart_end(const struct chart *chart);

enum { COLOURS = 8 };

/* ---- csv.c ---- */

struct csv {
    char *rest;
    char separator;
    int line, next_line; /* on which the last record started, and the next will */
    VEC(char *) fields;  /* of the last record; they point into the text */
};

/* It rewrites the text as it goes. Fields are set apart by commas, semicolons or tabs. It starts
 * at the first line that has all the titles, if one has. */
struct csv csv_open(char *text, const char *const *titles, int count);

/* Skips empty records, and leaves no fields at the end. */
tsr_status csv_next(struct csv *csv, struct error *error);

/* ---- timings.c: what bench/gemm writes ---- */

tsr_status timings_section(FILE *page, char *text, struct error *error);

/* ---- profile/profile.c: what tsr-launch --profile writes ---- */

/* A file, and what has been read of it to learn its kind. */
struct input {
    FILE *file;
    size_t size;
    char head[4096];
};

/* What one processor can do in a second, in operations and in bytes. All zeros if not known. */
struct roof {
    double flops, bytes;
    const char *card; /* whose data sheet gave them, or NULL */
};

/* Writes the whole page, and its opening sentences also to `terminal`. */
tsr_status profile_page(FILE *page, FILE *terminal, const struct input *input, struct roof roof,
                        struct error *error);
