/* The two ways in which a call goes wrong: a refusal, which every rank reaches at the same call and
 * which changes nothing; and a failure, which ends the job. */
#pragma once

#include "base/error.h"

#include <tsr_runtime.h>

/* Refuses the call, for a reason that every rank has found. It blocks until they have. */
tsr_status refuse_with(tsr_runtime *rt, tsr_site site, struct error *error);

tsr_status refuse(tsr_runtime *rt, tsr_site site, tsr_status status, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
#define REFUSE(rt, site, ...)                                                                      \
    (refuse(rt, site, TSR_ERROR_ARGUMENT, __VA_ARGS__), TSR_ERROR_ARGUMENT)

/* Records and reports the first failure. With other ranks, it ends the job and does not return. */
void runtime_fail(void *runtime, const struct error *error);

/* Ends the job, for a reason that other ranks may not know. Any thread may call it. */
void fail_at(tsr_runtime *rt, tsr_site site, struct error *error);
