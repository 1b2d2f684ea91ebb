/* The precompiled loops. print_loops.c prints their source. They take dense
 * memory, and none has narrow floats or complex numbers. */
#pragma once

/* `to` may be the same memory as an operand. */
typedef void map_loop(void *to, const void *const *from, long count);

/* Folds each of some rows, which start `stride` bytes apart, into one element. */
typedef void fold_loop(void *to, const void *from, const void *identity, long length, long rows,
                       long stride);

/* An inclusive scan, in place, along the second of three dimensions. */
typedef void scan_loop(void *data, long outer, long length, long inner);

/* Multiplies an m x k matrix by a k x n one, or by the transpose of an n x k one. */
typedef void product_loop(void *to, const void *x, const void *y, long m, long n, long k);
