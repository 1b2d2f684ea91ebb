/* Brings an operator of the program's to the GPU. */
#pragma once

#include "data/instances/instance.h"

/* Whether this rank's GPU can load operators from source. If not, the error says why. */
bool operator_is_loadable(const struct memory *memory, struct error *why);

/* Compiles the source, and blocks until the GPU's thread has loaded it as `op`. A mistake in the
 * source is TSR_ERROR_ARGUMENT. */
tsr_status operator_load(struct memory *memory, tsr_op op, const struct user_op *user_op,
                         const char *source, struct error *error);
