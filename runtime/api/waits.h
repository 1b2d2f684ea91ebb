/* See waits.c. Each function that returns a status has already refused the call. client.h has the
 * ones that io/ uses. */
#pragma once

#include "runtime/api/api.h"

static inline bool is_interruptible(const tsr_runtime *rt) {
    return rt->errors.interrupted && rt->rank_count == 1 && !rt->dry;
}

static inline bool isolates_failures(const tsr_runtime *rt) {
    return rt->data->memory.poisons != NULL;
}

bool runtime_is_interrupted(void *runtime); /* as graph_setup's `is_interrupted` */

tsr_status await_node(tsr_runtime *rt, node_id id);

/* Waits for the writers of a box, and refuses the call if the box is poisoned. */
tsr_status await_values(tsr_runtime *rt, struct store *store, const struct box *box);

/* The same for the bounds of a distribution. It does nothing unless failures are isolated. */
tsr_status await_field(tsr_runtime *rt, struct field *field, const struct distribution *where);

tsr_status refuse_if_poisoned(tsr_runtime *rt, const char *region, const char *cause);
tsr_status refuse_if_unreported(tsr_runtime *rt); /* it returns any error that stands */

/* Waits for all work of all ranks, and cannot be interrupted on one rank. */
void wait_for_job(tsr_runtime *rt);
