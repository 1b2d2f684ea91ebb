/* Running the tests of arrays.h through the variant tile_ir, if TILE_TEST_TILE_IR names a compute
 * capability. Without a GPU, each launch is also compiled for that one. With TILE_TEST_GPU, the
 * variant must serve each launch that it can express. TILE_TEST_CACHE names a cache to use and
 * keep, so that a host with tileiras can fill it for a GPU's host that has none. */
#pragma once

#include "tests/tile/arrays.h"

int tile_ir_arch(void); /* 0 if the variant is not being tested */

/* Starts `rt` with a mapper that prefers the variant, or ends the process as skipped. */
int tile_ir_start(void);

void tile_ir_note(tsr_task *task, tsr_tile_kernel *kernel);

/* Called before and after a launch of a task that was noted. */
void tile_ir_prepare(tsr_task *task, tsr_value args, struct array **arrays);
void tile_ir_confirm(void);
