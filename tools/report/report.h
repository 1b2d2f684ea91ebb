/* tsr-report turns measurements into one self-contained HTML page. It reads two kinds of input.
 *
 * A profile gets a page of its own, in four steps:
 *   1. profile/read.c streams the trace's JSON into a struct run (profile/run.h).
 *   2. profile/join.c links each slice of the run to the slices that it had to wait for.
 *   3. profile/analysis.c finds the critical path, and a cause for all idle time.
 *   4. profile/profile.c writes the findings as HTML, and the data that the scripts of web/ draw.
 *
 * CSV files of timings are each read whole, and become the sections of a page with no script. */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "base/memory.h"

/* ---- page.c ---- */

/* `style` and `name` are the names of files in web/. */
void page_begin(FILE *page, const char *title, const char *style);
void page_include(FILE *page, const char *name);
void page_end(FILE *page);

/* Escapes text for HTML, in an element or an attribute. All text from an input must go through
 * it. */
void page_text(FILE *page, const char *text);

/* A chart of `rows` horizontal bars, on an axis from 0 to at least `most`. */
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
    int line, next_line; /* where the last record started, and where the next starts */
    VEC(char *) fields;  /* of the last record; they point into the text */
};

/* The reader modifies `text` in place. Fields are separated by commas, semicolons or tabs. Reading
 * starts at the first line that contains all the titles, if there is one. */
struct csv csv_open(char *text, const char *const *titles, int count);

/* Reads the next record that is not empty. At the end of the text, `fields` is empty. */
tsr_status csv_next(struct csv *csv, struct error *error);

/* ---- timings.c: what bench/gemm writes ---- */

tsr_status timings_section(FILE *page, char *text, struct error *error);

/* ---- profile/profile.c: what tsr-launch --profile writes ---- */

/* An open file, and the first bytes, which were read to learn its kind. */
struct input {
    FILE *file;
    size_t size;
    char head[4096];
};

/* One processor's peak operations and bytes per second, or zeros if they are not known. */
struct roof {
    double flops, bytes;
    const char *card; /* whose data sheet gave them, or NULL */
};

/* Writes the whole page, and its opening sentences also to `terminal`. */
tsr_status profile_page(FILE *page, FILE *terminal, const struct input *input, struct roof roof,
                        struct error *error);
