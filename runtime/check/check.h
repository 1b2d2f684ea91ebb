/* Finding tasks that do not keep to their privileges. sample.h has the cheap check that is always
 * on, and this header has TSR_CHECK; see docs/errors.md.
 *
 * A checked call runs in a sandbox, which has a private copy of each operand. The memory around a
 * copy, and the elements that the task must set, hold markers that read as NaN. On the host, a
 * guard also notices any access beyond the markers, and any write to a copy that may only be read.
 * After the call, a changed marker shows a stray write, and a marker in a result shows a stray read
 * or an element that was not set. The copies are written back only if there is no such mistake.
 *   sandbox.c   allocates and fills the copies, runs the call, and writes them back
 *   buffers.c   lays out the margins and guards
 *   guard.c     host memory that notices an access that it does not allow
 *   mistakes.c  finds the mistakes, and describes them
 *   misuse.c    describes those that TSR_AT finds */
#pragma once

#include "base/base.h"
#include <tsr_runtime.h>

/* Runs a variant's function on the call, and fails the call if it makes a mistake. */
tsr_status check_run(tsr_call *call, tsr_task_fn body);
