/* Which builds this process runs. */
#pragma once

#include "transport/job/wire.h"

struct wire_build build_of_program(void);
/* Of the file that holds Tessera. All zeros if that is the program itself. */
struct wire_build build_of_library(void);
