/* The operations that are not generated from primitives. Each is a kind of call (see graph.h), with
 * a task that has a variant for each kind of processor, and a function for folding on the host. */
#pragma once

#include "compiler/graph/graph.h"

/* ---- sort.c ---- */

/* The indices that sort x along its last dimension. Equal elements keep their order, in either
 * direction. The two zeros are equal, and NaNs are greater than all else. x is not complex. */
expr expr_argsort(struct expr_builder *b, expr x, bool descends);
