/* Compiled functions and gradients. Include tsr_tensor.h, whose rules apply, rather than this file.
 *
 *   tsr_trace *trace = tsr_trace_begin(rt, .name = "step", .arguments = TSR_INPUTS(batch));
 *   tsr_array *loss = train(weights, tsr_trace_argument(trace, 0));
 *   tsr_function *step = tsr_trace_end(trace, .results = TSR_ARRAYS(loss));
 *   tsr_function_call(step, .arguments = TSR_INPUTS(batch), .results = &value);
 *
 * Traces and tapes belong to the thread that began them, may nest, and end innermost first. */
#ifndef TSR_FUNCTIONS_H
#define TSR_FUNCTIONS_H

#include "tsr_operations.h"

typedef struct tsr_trace tsr_trace;
typedef struct tsr_function tsr_function;
typedef struct tsr_tape tsr_tape;

#define TSR_ARRAYS(...) TSR_LIST_(tsr_array_pointer_, __VA_ARGS__)
typedef tsr_array *tsr_array_pointer_;

/* ---- Tracing ----
 *
 * During a trace, the thread's operations, assignments and launches on tensors are recorded, and do
 * not run. Any tensor that was made before the trace is *captured*: each call of the function reads
 * it as it then is, and repeats any assignment to it. Whatever depends on an argument or a captured
 * tensor has no value, so it cannot be read, and is of no use after the trace. */

typedef struct tsr_trace_desc {
    tsr_header header;
    const char *name TSR_ZERO_;   /* for messages */
    tsr_list arguments TSR_ZERO_; /* TSR_INPUTS(...), with the types and shapes of later calls' */
    /* The trace owns the references that calls return during it, and releases them at its end. */
    bool releases TSR_ZERO_;
} tsr_trace_desc;

TSR_API_ tsr_trace *tsr_trace_begin(tsr_runtime *rt, const tsr_trace_desc *desc);
#define tsr_trace_begin(rt, ...) tsr_trace_begin(rt, TSR_DESC_(tsr_trace_desc, __VA_ARGS__))

/* Local. The tensor that stands for an argument, or NULL. It lasts as long as the trace. */
TSR_API_ tsr_array *tsr_trace_argument(const tsr_trace *trace, int number);

typedef struct tsr_trace_end_desc {
    tsr_header header;
    tsr_list results TSR_ZERO_; /* TSR_ARRAYS(...) */
} tsr_trace_end_desc;

/* Both end the trace and free it, even if an error stands. Neither changes any tensor. */
TSR_API_ tsr_function *tsr_trace_end(tsr_trace *trace, const tsr_trace_end_desc *desc);
#define tsr_trace_end(trace, ...) tsr_trace_end(trace, TSR_DESC_(tsr_trace_end_desc, __VA_ARGS__))
TSR_API_ void tsr_trace_cancel(tsr_trace *trace);

/* Whether this thread is in a trace. It may be called anywhere. */
TSR_API_ bool tsr_is_tracing(void);

/* ---- Functions ---- */

/* Local, on any thread. It ignores NULL. */
TSR_API_ void tsr_function_destroy(tsr_function *function);

typedef enum tsr_fit {
    TSR_FIT = 0,
    /* An argument differs from the traced one in type or shape, or an argument or a captured tensor
     * lacks a layout that the trace asked for. */
    TSR_FIT_DIFFERS = 1,
    /* The function assigns to a tensor that is another argument too, or is also captured, or has
     * the same base as such a tensor. */
    TSR_FIT_ALIASES = 2
} tsr_fit;

typedef struct tsr_function_call_desc {
    tsr_header header;
    tsr_list arguments TSR_ZERO_;  /* TSR_INPUTS(...) */
    tsr_array **results TSR_ZERO_; /* gets a new tensor for each */
    /* With this, arguments that do not fit are no mistake. The call says so, and does nothing. */
    tsr_fit *fit TSR_ZERO_;
    /* A gradient of this call computes the function again, and so keeps nothing from inside it. */
    bool recompute TSR_ZERO_;
    /* The call's own gradient. It takes the arguments, the results, and a cotangent for each
     * result, and gives a gradient for each argument. Neither function may assign to what it is
     * given. */
    tsr_function *gradient TSR_ZERO_;
    bool never_blocks TSR_ZERO_; /* as in tsr_array_op_desc */
} tsr_function_call_desc;

/* Launches the function, which is compiled for each new set of layouts. Assignments to arguments
 * reach the caller's tensors. In a trace, or on what a tape follows, the call is inlined. */
TSR_API_ tsr_status tsr_function_call(tsr_function *function, const tsr_function_call_desc *desc);
#define tsr_function_call(function, ...)                                                           \
    tsr_function_call(function, TSR_DESC_(tsr_function_call_desc, __VA_ARGS__))

/* Describes what such a call would do, in text for the caller to free(). With NULL for `stage`,
 * that is each kernel, each transfer with its bytes and line, and the peak memory. "graph",
 * "schedule" and "linalg" give MLIR. Only `.arguments` and `.fit` count. */
TSR_API_ char *tsr_function_explain(tsr_function *function, const char *stage,
                                    const tsr_function_call_desc *desc);
#define tsr_function_explain(function, stage, ...)                                                 \
    tsr_function_explain(function, stage, TSR_DESC_(tsr_function_call_desc, __VA_ARGS__))

/* Local. Later calls use to[i] where the trace captured from[i], if it did. Returns false, having
 * changed nothing, if a pair differs in type or shape, if either is a view, or if the trace used a
 * view of from[i] that was made before it. */
TSR_API_ bool tsr_function_recapture(tsr_function *function, tsr_array *const *from,
                                     tsr_array *const *to, int count);

/* ---- Control flow that depends on tensors ---- */

typedef struct tsr_control_desc {
    tsr_header header;
    tsr_list arguments TSR_ZERO_; /* TSR_INPUTS(...), for both functions */
    tsr_array **results TSR_ZERO_;
} tsr_control_desc;

/* Calls one of two functions, whose results have the same types and shapes. `condition` has one
 * element. */
TSR_API_ tsr_status tsr_array_cond(tsr_array *condition, tsr_function *if_true,
                                   tsr_function *if_false, const tsr_control_desc *desc);
#define tsr_array_cond(condition, if_true, if_false, ...)                                          \
    tsr_array_cond(condition, if_true, if_false, TSR_DESC_(tsr_control_desc, __VA_ARGS__))

/* While `condition` gives true, replaces copies of the arguments by the results of `body`. The last
 * of those are the loop's results. It has no gradient. */
TSR_API_ tsr_status tsr_array_while(tsr_function *condition, tsr_function *body,
                                    const tsr_control_desc *desc);
#define tsr_array_while(condition, body, ...)                                                      \
    tsr_array_while(condition, body, TSR_DESC_(tsr_control_desc, __VA_ARGS__))

/* ---- Gradients ----
 *
 *   tsr_tape *tape = tsr_tape_begin(rt, .variables = TSR_ARRAYS(w, bias));
 *   tsr_array *loss = model(w, bias), *gradients[2];
 *   tsr_tape_end(tape, .outputs = TSR_ARRAYS(loss), .gradients = gradients);
 *   tsr_tape_destroy(tape);
 *
 * A tape follows what is computed from its variables. An outer tape follows the gradients too. */

typedef struct tsr_tape_desc {
    tsr_header header;
    /* TSR_ARRAYS(...) of floating-point types. None may be a view, or share memory. */
    tsr_list variables TSR_ZERO_;
} tsr_tape_desc;

TSR_API_ tsr_tape *tsr_tape_begin(tsr_runtime *rt, const tsr_tape_desc *desc);
#define tsr_tape_begin(rt, ...) tsr_tape_begin(rt, TSR_DESC_(tsr_tape_desc, __VA_ARGS__))

typedef struct tsr_gradient_desc {
    tsr_header header;
    tsr_list outputs TSR_ZERO_; /* TSR_ARRAYS(...), for tsr_tape_end */
    /* TSR_INPUTS(...), one for each output. By default each is 1, for an output that has one real
     * element. */
    tsr_list cotangents TSR_ZERO_;
    /* Gets a new tensor for each variable: the sum over the outputs of cotangent times derivative,
     * with respect to the variable as it was when the tape began. */
    tsr_array **gradients TSR_ZERO_;
} tsr_gradient_desc;

/* Ends the tape, even if an error stands. It computes gradients if `.gradients` is given, and
 * otherwise remembers how the outputs were computed. */
TSR_API_ tsr_status tsr_tape_end(tsr_tape *tape, const tsr_gradient_desc *desc);
#define tsr_tape_end(tape, ...) tsr_tape_end(tape, TSR_DESC_(tsr_gradient_desc, __VA_ARGS__))

/* Computes gradients of outputs that a tape has remembered, as often as is wanted. */
TSR_API_ tsr_status tsr_tape_gradients(tsr_tape *tape, const tsr_gradient_desc *desc);
#define tsr_tape_gradients(tape, ...)                                                              \
    tsr_tape_gradients(tape, TSR_DESC_(tsr_gradient_desc, __VA_ARGS__))

/* Frees a tape that has ended. Local, on any thread. It ignores NULL. */
TSR_API_ void tsr_tape_destroy(tsr_tape *tape);

#endif
