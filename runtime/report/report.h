/* What a job reports at its end: the file of TSR_STATS, the text of TSR_EXPLAIN, and a dry run's
 * counts. A report is a JSON object. Each rank makes its own from its counters and its explainer,
 * and rank 0 merges them. tsr-launch uses the functions of this header too, since the ranks of a
 * dry run never meet. The runtime's own entry points are in stats.h. */
#pragma once

#include "base/error.h"
#include "data/explain/merge.h"

#include <stdio.h>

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
