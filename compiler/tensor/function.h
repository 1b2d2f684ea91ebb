/* Traced functions.
 *
 * A function's *inputs* are its arguments, and then the tensors that it captured. During the trace,
 * a handle whose expression is a parameter stands for each, so the tensors outside do not change.
 * The graph's results are the function's own, and then the last value of each input that it
 * assigned. A call assigns those to the tensors outside. */
#pragma once

#include "compiler/tensor/array.h"

struct function_input {
    tsr_array *captured; /* NULL for an argument */
    bool is_scalar, is_written;
    bool is_viewed;  /* the trace used a view of it that was made outside */
    bool has_layout; /* the trace asked for its layout, which each call's must then equal */
    bool is_stated;
    struct sharding layout;
};

struct tsr_function {
    struct context *context;
    char *name;
    struct function graph;
    struct digest digest;
    uint64_t serial; /* of its trace */
    struct function_input *inputs;
    int input_count, argument_count, result_count;
    bool *gives_scalar; /* by result */
    bool has_layouts;
    struct interpreter *interpreter; /* for small inputs on the host; NULL if it is too large */
};

/* ---- function.c ---- */

/* Lists the arguments and then the captured tensors, and notes each. */
tsr_operand *function_operands(struct expr_builder *b, const tsr_function *function,
                               const tsr_list *arguments);

/* With NULL for `fit`, operands that do not fit are a mistake. */
bool function_fits(struct expr_builder *b, const tsr_function *function,
                   const tsr_operand *operands, tsr_fit *fit);

/* Makes tensors of a call's results. */
void function_give(struct expr_builder *b, const tsr_function *function, const expr *values,
                   tsr_array **results);

/* ---- control.c ---- */

/* A call whose gradient is that which another function computes. */
void function_call_with_gradient(struct expr_builder *b, const tsr_function *function,
                                 const tsr_function *gradient, const tsr_operand *operands,
                                 expr *results);
