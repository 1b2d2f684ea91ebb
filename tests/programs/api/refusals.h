/* For scenarios that make mistakes. Each mistake must be refused with its cause and line, change
 * nothing, be reported once, stick, and clear. Rank 0 prints each message that it was given. */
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

/* The statement above, of one or two lines, was refused with these words. */
#define REFUSED(...) require_refused(TSR_ERROR_ARGUMENT, ARGS(__VA_ARGS__), TSR_SITE)
#define CONFLICT(...) require_refused(TSR_ERROR_CONFLICT, ARGS(__VA_ARGS__), TSR_SITE)
void require_refused(tsr_status status, const char *const *words, tsr_site site);

/* Runs the scenario alone and on three ranks. It makes more than `least` mistakes. */
void assert_each_is_reported_once(const char *scenario, int least);
