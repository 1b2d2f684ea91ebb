/* The runtime's own kernels, which copy, fill, fold and convert, as PTX for the driver to compile.
 *
 * A kernel works on rows: the dense runs of a simplified move. Each row is cut into chunks at the
 * multiples of KERNEL_CHUNK in its destination's address. A thread's x is its chunk, and threads
 * step through the rows along y. */
#pragma once

#include "device/addressing.h"

/* An action is one of these two, OP_ADD_TO_ZERO, or a built-in operator to fold with. */
enum { KERNEL_COPY = 0, KERNEL_FILL = OP_ADD_TO_ZERO + 1, KERNEL_ACTIONS };
enum { KERNEL_CHUNK = 16 };

/* The one parameter of a kernel that does an action. */
struct kernel_args {
    int64_t rows, row_bytes;
    int64_t extent[TSR_MAX_DIMS - 1]; /* whose product is `rows` */
    struct kernel_side {
        const char *data;
        int64_t stride[TSR_MAX_DIMS - 1];
    } to, from;
    unsigned char pattern[16]; /* of a fill: its element, repeated */
};

/* A kernel for lists copies, or folds with a built-in operator. Its one parameter is a struct
 * move_list. A thread's x is one element of each move, counted through its runs, and blocks step
 * through the moves along y. So with one row of blocks, the moves take effect in turn. */
enum { LIST_ACTIONS = TSR_MAX + 1 };

/* The kernels of an operator of the program's. They take the same parameters as those above, but
 * the first has a thread for each element of a row. */
#define OPERATOR_ROWS_KERNEL "tsr_operator_rows"
#define OPERATOR_LIST_KERNEL "tsr_operator_list"

/* Its one parameter is the nanoseconds for which it does nothing, in 64 bits. */
#define PAUSE_KERNEL "tsr_pause"

/* The module of all kernels. The caller frees it. */
char *ptx_generate(void);

/* False if the action is an operator that the type does not have. */
bool ptx_has_kernel(int action, tsr_dtype dtype);

/* Types share a kernel wherever it would do the same to their bits. */
tsr_dtype ptx_kernel_dtype(int action, tsr_dtype dtype);
struct short_text ptx_kernel_name(int action, tsr_dtype dtype);
struct short_text ptx_list_name(int action, tsr_dtype dtype);

/* There is one for each size of word. Its one parameter is a struct addressing. */
struct short_text ptx_conversion_name(int word);
