/* Refusing a call. A refusal is for a mistake that every rank finds at the same call, such as a bad
 * argument. The call changes nothing, the ranks make sure that they were all refused, and one of
 * them prints the message. The error then stands until the program clears it.
 *
 * descriptors.h and handle_checks.h have the checks that many public calls share. */
#pragma once

#include "runtime/context/errors.h"

/* Refuses the call, for a reason that every rank has found. It blocks until they have. */
tsr_status refuse_with(tsr_runtime *rt, tsr_site site, struct error *error);
tsr_status refuse(tsr_runtime *rt, tsr_site site, tsr_status status, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
#define REFUSE(rt, site, ...)                                                                      \
    (refuse(rt, site, TSR_ERROR_ARGUMENT, __VA_ARGS__), TSR_ERROR_ARGUMENT)
