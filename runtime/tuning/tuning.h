/* What is settled only as a call runs, on its own thread, with its views in hand:
 *   choice.c   which variant serves it, and with which parameters
 *   kernel.c   compiling, loading and launching a variant's device code
 * All of it is private to a rank, and changes neither the processor nor the layouts. */
#pragma once

#include "runtime/launch/launch.h"

struct choice {
    const struct variant *variant;
    int combination; /* of its parameters, numbered row-major */
};

/* Set while a function of that variant runs. */
extern _Thread_local const struct choice *current_choice __attribute__((tls_model("initial-exec")));

/* The `function` of a variant that has anything to settle. */
tsr_status choice_run(tsr_call *call);

int choice_value(const struct choice *choice, int parameter);

/* The `body` of a variant that has code and no function. */
tsr_status kernel_run_as_declared(tsr_call *call);
