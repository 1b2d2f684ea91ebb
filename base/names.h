/* The names of collectives, algorithms and privileges, for reports and messages. */
#pragma once

#include <tsr_mapper.h>

enum { COLLECTIVE_KINDS = TSR_GATHER + 1, ALGORITHM_KINDS = TSR_ALGORITHM_NVLS + 1 };

/* These return "reduce_scatter", "ring" and so on, or NULL for an invalid value. */
const char *collective_name(tsr_collective kind);
const char *algorithm_name(tsr_algorithm algorithm);
const char *privilege_name(tsr_privilege privilege); /* "READ_WRITE"; or "" */
