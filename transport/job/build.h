/* The build ids of this process, by which ranks check that they run the same code. */
#pragma once

#include "transport/job/wire.h"

struct wire_build build_of_program(void);
/* The id of the file that contains Tessera. All zeros if that file is the program itself. */
struct wire_build build_of_library(void);
