/* Writing MLIR's generic syntax. compiler/tessera.irdl.mlir defines the operations. */
#pragma once

#include "compiler/tile/ir.h"

/* It ends each region, because MLIR wants a terminator there, and IRDL cannot define one. */
#define MLIR_TERMINATOR "\"llvm.unreachable\"() : () -> ()"

struct short_text mlir_tensor_type(const char *element, const tsr_coords *shape);

void mlir_put_string(FILE *out, const char *text); /* with its quotes */
void mlir_put_real(FILE *out, double value);       /* within a TILE_NUMBER_SCOPE */
void mlir_put_site(FILE *out, tsr_site site);      /* it ends the line */

/* IRDL gives one type to all the values of a variadic list. So a list of mixed types is defined as
 * several segments of one value each, and its operation has an attribute that says which are there.
 * The last segment has all the values that are left. `kind` is "operand" or "result". */
enum { MLIR_MAP_SEGMENTS = 3, MLIR_LIST_SEGMENTS = 16 };
void mlir_put_segments(FILE *out, const char *kind, size_t values, size_t segments);
