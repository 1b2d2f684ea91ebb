/* What is decided only as a call runs, on its own thread, once its views are known.
 *
 * A launch binds its data for one variant, but that variant may decline the call, or have
 * parameters, or be slower than another. A `choice` is a variant with one combination of its
 * parameters. The first call of each shape times the candidates on private copies of its operands,
 * and the task's tuning cache keeps the fastest, in memory and on disk.
 *   choice.c     finds the choices that serve a call, and signs a node for CUDA graphs
 *   cache.c      the tuning cache
 *   autotuner.c  times the candidates
 *   modules.c    compiles, loads and unloads a variant's device code
 *   kernel.c     launches that code
 * All of this is private to a rank, and changes neither the processor nor the layouts. */
#pragma once

#include "runtime/call/call.h"

/* ---- choice.c ---- */

/* Decides what a new task's calls will have to choose. The second frees what that has made, once
 * the task's nodes have ended, and the third does so for all tasks at the end. */
void tuning_prepare_task(tsr_task *task, const tsr_task_desc *desc);
void tuning_drop_task(tsr_task *task);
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

/* ---- modules.c ---- */

/* A module is a variant's code, compiled for one choice of parameters and one list of macros. */
typedef VEC(struct module *) module_list;

/* The program's thread calls these. modules_stop ends the compiling in the background. */
void modules_add_variant(struct variant *variant);
void modules_drop_variant(struct variant *variant);
void modules_stop(tsr_runtime *rt);
void modules_close(tsr_runtime *rt);

/* Any thread may call these. The first starts to compile a source in the background. It returns
 * NULL if there is nothing to wait for. The module lasts as long as the choice's task. */
struct module *module_start(const struct choice *choice, const tsr_kernel_desc *desc);
void module_await(tsr_runtime *rt, struct module *module);

/* On the GPU's thread. Compiles and loads the module if need be, and returns NULL if that fails. */
struct device_kernel *module_kernel(const struct choice *choice, const tsr_kernel_desc *desc,
                                    const char *entry, struct error *error);

/* ---- kernel.c ---- */

/* Changes what tsr_call_kernel does while the autotuner runs a candidate. */
struct trial {
    bool only_listing; /* it runs nothing, and starts to compile the modules that are missing */
    module_list missing;
    bool does_not_fit; /* a block is too large for the GPU, which is then no failure */
};

/* The `body` of a variant that has code and no function. */
tsr_status kernel_run_as_declared(tsr_call *call);
