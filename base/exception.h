/* What a C++ handler does with an exception, in C. */
#pragma once

#include "base/error.h"

#include <unwind.h>

/* Words an exception that has been caught as "it threw TYPE: WHAT", and destroys it. */
void exception_handle(struct _Unwind_Exception *exception, struct error *error);
