/* The runtime's calls that report at the end of a job. See report.h. */
#pragma once

#include "base/base.h"

#include <tsr_runtime.h>

/* Whether the files that are due at the end can be written. */
tsr_status stats_check(const struct settings *settings, struct error *error);

/* Reports whatever was asked for: TSR_STATS, TSR_EXPLAIN, a dry run. Every rank calls it. */
tsr_status stats_finish(tsr_runtime *rt, struct error *error);
