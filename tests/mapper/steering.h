/* The jobs of test_steering.c. Each has a mapper of its own, which TSR_MAPPER may replace. */
#pragma once

#include "tests/programs/job.h"

extern const struct scenario steering_scenarios[];
