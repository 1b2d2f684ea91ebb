/* Private copies of a call's operands. */
#pragma once

#include "runtime/call/call.h"

/* Stand-ins for what a call writes, laid out and aligned as that is. */
struct copies {
    tsr_view views[TSR_MAX_ACCESSES];
    uint64_t copied; /* the operands whose views are not the call's own, as a mask */
    VEC(void *) blocks;
    bool are_read; /* so they must be restored before each run */
};

bool copies_make(struct copies *copies, tsr_call *call); /* false if there is no memory */
tsr_status copies_restore(const struct copies *copies, tsr_call *call, struct error *error);
void copies_free(struct copies *copies, tsr_call *call);
