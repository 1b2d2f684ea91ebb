/* What ranks report at their end, as JSON: merging it, and printing it for people.
 * tsr-launch has this code too, since the ranks of a dry run never meet. */
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdio.h>

/* ---- merge.c ---- */

/* Adds one rank's report to that of others. Integers are summed, of reals the greater stays, lists
 * are joined, objects are merged by key, and anything else stays as it first was. */
void report_merge(json_t *total, json_t *part);

/* The object under a key, which is made if need be. */
json_t *report_member(json_t *object, const char *key);
void report_add(json_t *object, const char *key, json_int_t count);

/* Makes text fit for JSON, which takes only UTF-8, while a name may be any bytes. */
void report_clean(char *text);

/* ---- save.c ---- */

/* Writes the file of TSR_STATS. If the disk has too little room, the path stays as it was. */
tsr_status report_save(const json_t *report, const char *path, struct error *error);

/* ---- print.c ---- */

struct figure {
    char text[32];
};
struct figure bytes_figure(double bytes); /* "1.5 MiB" */

/* Prints the "launches" of a merged report. */
void report_print_launches(FILE *out, json_t *launches);
