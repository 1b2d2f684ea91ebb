/* What is decided only as a call runs, on its own thread, once its views are known.
 *
 * A launch binds its data for one variant, but that variant may decline the call, or have
 * parameters, or be slower than another. A `choice` is a variant with one combination of its
 * parameters. The first call of each shape times the candidates on private copies of its operands,
 * and the task's tuning cache keeps the fastest, in memory and on disk. choice.c     finds the
 * choices that serve a call, and signs a node for CUDA graphs cache.c      the tuning cache
 *   autotuner.c  times the candidates
 *   kernel.c     compiles, loads and launches a variant's device code
 * All of this is private to a rank, and changes neither the processor nor the layouts. */
#pragma once

#include "runtime/call/call.h"

/* ---- choice.c ---- */

/* Decides what a new task's calls will have to choose. The second frees what that has made for all
 * tasks, at the end. */
void tuning_prepare_task(tsr_task *task, const tsr_task_desc *desc);
void tuning_close(tsr_runtime *rt);

/* The `sign_fn` of a task's node on the GPU. */
bool task_node_sign(const struct node *header, struct signature *signature);

/* The `function` of a variant that has anything to settle. */
tsr_status choice_run(tsr_call *call);

/* What choice_run would choose. Returns false if it would first tune, or would fail. */
bool choice_foresee(tsr_call *call, struct choice *choice);

/* Steps to the next choice that serves the call: the bound variant's come first, then the others'
 * in order. It starts from all zeros. */
bool choice_next(tsr_call *call, struct choice *choice);
bool choice_serves(tsr_call *call, const struct choice *choice);
int choice_value(const struct choice *choice, int parameter);

/* ---- cache.c ---- */

struct tuning_cache *tuning_cache_create(void);

/* Adds the model of a GPU, or with NULL of the CPU, to a key. */
struct digest processor_digest(struct digest key, const struct device *device);

/* These leave `choice` alone if calls like this have no winner. The first returns false if they
 * have yet to be tuned; the second then tunes them, and fails only if the task does. */
bool tuning_cache_find(tsr_call *call, struct choice *choice);
tsr_status tuning_cache_decide(tsr_call *call, struct choice *choice);
void tuning_cache_free(struct tuning_cache *tuning_cache);

/* ---- autotuner.c ---- */

typedef VEC(struct choice) choice_list;

/* Leaves `winner` alone if there is no memory for copies, or no candidate fits the GPU. */
tsr_status autotuner_run(tsr_call *call, const choice_list *candidates, struct choice *winner);

/* ---- kernel.c ---- */

/* Changes what tsr_call_kernel does while the autotuner runs a candidate. */
struct trial {
    bool only_listing; /* it runs nothing, and lists the modules that are missing */
    VEC(struct missing {
        const struct variant *variant;
        struct digest module;
        char *options;
        struct blob image;
    }) missing;
    bool does_not_fit; /* a block is too large for the GPU, which is then no failure */
};

/* Compiles the missing modules in parallel, loads those that compiled, and empties the list. */
void kernel_build_missing(tsr_runtime *rt, struct trial *trial);

/* The `body` of a variant that has code and no function. */
tsr_status kernel_run_as_declared(tsr_call *call);
