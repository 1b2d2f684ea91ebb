/* Handles a caught C++ exception without linking a C++ runtime. */
#pragma once

#include "base/error.h"

#include <unwind.h>

/* Describes a caught exception as "it threw an exception of type TYPE: WHAT", and destroys it. */
void exception_handle(struct _Unwind_Exception *exception, struct error *error);
