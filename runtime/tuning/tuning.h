/* What is settled only as a call runs, on its own thread, with its views in hand:
 *   choice.c     which variant serves it, and with which parameters
 *   cache.c    which of those was fastest for calls like it, in this run or an earlier one
 *   autotuner.c    timing them, on the copies of copies.c
 *   kernel.c     compiling, loading and launching a variant's device code
 *   signature.c  whether a CUDA graph already has its work
 * All of it is private to a rank, and changes neither the processor nor the layouts. */
#pragma once

#include "runtime/launch/launch.h"

/* ---- choice.c ---- */

struct choice {
    const struct variant *variant;
    int combination;     /* of its parameters, numbered row-major */
    struct trial *trial; /* NULL unless it is being timed */
};

/* Set while a function of that variant runs. */
extern _Thread_local const struct choice *current_choice __attribute__((tls_model("initial-exec")));

/* The `function` of a variant that has anything to settle. */
tsr_status choice_run(tsr_call *call);

/* What that would choose. Returns false if it would first tune, or fail. */
bool choice_foresee(tsr_call *call, struct choice *choice);

/* Steps to the next choice that serves the call: the bound variant's come first, then the others'
 * in order. It starts from all zeros. */
bool choice_next(tsr_call *call, struct choice *choice);
bool choice_serves(tsr_call *call, const struct choice *choice);
int choice_value(const struct choice *choice, int parameter);

/* ---- cache.c ---- */

struct tuning_cache *tuning_cache_create(void);

/* These leave `choice` alone if calls like this have no winner. The first returns false if they
 * have yet to be tuned; the second then tunes them, and fails only if the task does. */
bool tuning_cache_find(tsr_call *call, struct choice *choice);
tsr_status tuning_cache_decide(tsr_call *call, struct choice *choice);
void tuning_cache_free(struct tuning_cache *tuning_cache);

/* ---- autotuner.c ---- */

typedef VEC(struct choice) choice_list;

/* Leaves `winner` alone if there is no memory for copies, or no candidate fits the GPU. */
tsr_status autotuner_run(tsr_call *call, const choice_list *candidates, struct choice *winner);

/* ---- copies.c ---- */

/* Stand-ins for what a call writes, laid out and aligned as that is. */
struct copies {
    tsr_view views[TSR_MAX_ACCESSES];
    uint64_t copied; /* the uses whose views are not the call's own, as a mask */
    VEC(void *) blocks;
    bool are_read; /* so they must be restored before each run */
};

bool copies_make(struct copies *copies, tsr_call *call); /* false if there is no memory */
tsr_status copies_restore(const struct copies *copies, tsr_call *call, struct error *error);
void copies_free(struct copies *copies, tsr_call *call);

/* ---- kernel.c ---- */

/* What tsr_call_kernel does otherwise in a contest. */
struct trial {
    bool only_listing; /* it runs nothing, and lists the modules that are missing */
    VEC(struct missing {
        const struct variant *variant;
        struct digest module;
        char *options;
        struct blob cubin;
    }) missing;
    bool does_not_fit; /* a block is too large for the GPU, which is then no failure */
};

/* Compiles them side by side, loads those that have no mistake, and empties the list. */
void kernel_build_missing(tsr_runtime *rt, struct trial *trial);

/* The `body` of a variant that has code and no function. */
tsr_status kernel_run_as_declared(tsr_call *call);
