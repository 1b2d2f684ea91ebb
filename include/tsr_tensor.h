/* Tensors: arrays of 0 to 8 dimensions with NumPy's rules, each with a layout over a mesh.
 *
 *   tsr_array *x = tsr_array_create(rt, .values = &matrix, .mesh = mesh, .spec = "dp,*");
 *   tsr_array *half = tsr_array_op(rt, "multiply", TSR_INPUTS(x, 0.5));
 *   tsr_array *sums = tsr_array_op(rt, "sum", TSR_INPUTS(half), .axes = TSR_SHAPE(0));
 *   tsr_array_read(sums, &vector);
 *
 * The type is named tsr_array, because tsr_tensor is an entry of a file. The rules of tsr_runtime.h
 * apply. Release every tensor, export, function and tape before tsr_finalize.
 *
 * Operations are lazy. They run together, as fused kernels, when a value is needed or when many are
 * waiting. On several ranks, a call that starts them blocks until every rank has made it.
 * docs/tensors.md is the manual. */
#ifndef TSR_TENSOR_H
#define TSR_TENSOR_H

#include "tsr_array.h"      /* making and reading tensors, launches, and files */
#include "tsr_functions.h"  /* compiled functions, control flow, and gradients */
#include "tsr_operations.h" /* arithmetic, indexing and assignment */

#endif
