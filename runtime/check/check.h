/* TSR_CHECK; see docs/errors.md. A checked call runs on copies for its pieces, which are then
 * searched for its mistakes, and copied back if there are none.
 *   buffers.c   lays the copies out
 *   sandbox.c   allocates and fills them, runs the call, and copies them back
 *   guard.c     their memory on the host, which notices an access that it does not allow
 *   mistakes.c  finds the mistakes, and words them
 *   misuse.c    words those that TSR_AT finds */
#pragma once

#include "base/base.h"
#include <tsr_runtime.h>

/* Runs a variant's function on the call, and fails the call if it makes a mistake. */
tsr_status check_run(tsr_call *call, tsr_task_fn body);
