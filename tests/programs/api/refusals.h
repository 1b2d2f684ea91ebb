/* Support for scenarios that make invalid calls. Each call must be refused with its cause and its
 * source line, change nothing, and be reported once. The error must then persist until
 * tsr_error_clear. Rank 0 prints each error message. */
#pragma once

#include "tests/programs/job.h"

#include <tsr_runtime.h>

enum { ROWS = 4, COLS = 6 };

extern tsr_runtime *rt;
extern tsr_region *heat;          /* ROWS by COLS of i32, whose values must never change */
extern tsr_partition *own, *near; /* its 2 by 2 blocks, without and with halos */
extern tsr_task *canary;          /* fails if it ever runs */
tsr_status canary_fn(tsr_call *call);

void refusals_begin(void);
int refusals_end(void); /* the exit status */

/* Checks that the statement just above, which has one or two lines, was refused with a message that
 * contains these words. */
#define REFUSED(...) require_refused(TSR_ERROR_ARGUMENT, ARGS(__VA_ARGS__), TSR_SITE)
#define CONFLICT(...) require_refused(TSR_ERROR_CONFLICT, ARGS(__VA_ARGS__), TSR_SITE)
void require_refused(tsr_status status, const char *const *words, tsr_site site);

/* Runs the scenario alone and on three ranks. It must make more than `least` invalid calls. */
void assert_each_is_reported_once(const char *scenario, int least);
