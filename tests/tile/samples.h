/* Kernels that the tests and the parser's fuzzer share, and shorthands for building others. The
 * shorthands add to a kernel named `k`. */
#pragma once

#include <tsr_tile.h>

typedef tsr_tile_value val;

#define OP(...) tsr_tile_op(k, __VA_ARGS__)
#define OF TSR_OPERANDS
#define DO(...) tsr_tile_apply(k, __VA_ARGS__)
#define INT(number) tsr_tile_integer(k, number)
#define REAL(number) tsr_tile_real(k, number)
#define INPUT(name, ...) tsr_tile_tensor(k, name, __VA_ARGS__, TSR_PRIVILEGE_READ)
#define OUTPUT(name, ...) tsr_tile_tensor(k, name, __VA_ARGS__, TSR_PRIVILEGE_READ_WRITE)
#define EXTENT(tensor, dim) OP("extent", OF(tensor), .axes = TSR_POINT(dim))
#define FULL(number, type, ...)                                                                    \
    OP("broadcast", OF(REAL(number)), .dtype = type, .shape = TSR_SHAPE(__VA_ARGS__))
#define ARGUMENT(opener, n) tsr_tile_argument(k, opener, n)
#define RESULT(opener, n) tsr_tile_result(k, opener, n)

/* C += A B through shared buffers, where C is f32 and is reduced into. */
tsr_tile_kernel *sample_gemm(tsr_dtype dtype, int rows, int columns, int depth);

/* Y = softmax(scale X) by rows, with a running maximum and sum. */
tsr_tile_kernel *sample_softmax(int rows, int columns);

/* Causal attention on Q, K, V and O, each of [heads, length, head]. Its scalars are the width of
 * the sliding window, and the soft cap. */
tsr_tile_kernel *sample_attention(tsr_dtype dtype, int head);

/* A kernel with every operation and attribute that the others lack. It is not meant to be run. */
tsr_tile_kernel *sample_of_everything(void);
