/* The names of collectives, algorithms and privileges, for reports and messages. */
#pragma once

#include <tsr_mapper.h>

enum { COLLECTIVE_KINDS = TSR_GATHER + 1, ALGORITHM_KINDS = TSR_ALGORITHM_NVLS + 1 };

/* "reduce_scatter", "ring" and so on; NULL for a value that is none. */
const char *collective_name(tsr_collective kind);
const char *algorithm_name(tsr_algorithm algorithm);
const char *privilege_name(tsr_privilege privilege); /* "READ_WRITE"; or "" */
