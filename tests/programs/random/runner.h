/* Runs programs on the runtime, and compares the results with the model. See program.h. */
#pragma once

#include "program.h"

#include <tsr_mapper.h>

struct operand;
struct work;

struct runner {
    tsr_runtime *rt;
    const struct program *program;
    int call;
    tsr_region *regions[MAX_HANDLES];
    tsr_partition *partitions[MAX_HANDLES];
    tsr_partition *ragged[MAX_HANDLES]; /* by their numbers among the regions */
    tsr_mesh *meshes[MAX_HANDLES];
    struct host_buffers
        /* For each call, the memory that it gave to the runtime, until the runtime has returned
         * it. */
        *host_buffers[MAX_CALLS];
    size_t device_used;
    tsr_region *wide;             /* or NULL; see is_wide */
    tsr_lease *leases[MAX_CALLS]; /* that are shared, and have not been released */
    int dispose_at[MAX_CALLS]; /* for a destruction: 0, or the call before which this rank disposes
                                */
};

/* Each launch of a wide program has one more access, at its end. That reads a region of one element
 * and TSR_MAX_FIELDS fields, which come from different ranks. */
static inline bool is_wide(const struct program *program) {
    return program->seed % 8 == 5 && !program->crowded;
}

struct wide_field {
    char name[8];
    int32_t value;
};
struct wide_field wide_field(const struct program *program, int f);

/* ---- runner.c ---- */

/* On a difference it prints the seed, the call and the element, and ends the process. */
void program_run(tsr_runtime *rt, const struct program *program, bool verbose);

_Noreturn void fail_call(const struct runner *runner, int call, const char *why);
tsr_target use_target(const struct runner *runner, const struct use *use);

/* A root's `.fields`, whose items are stored in `fields`. */
tsr_list field_list(const struct region *root, tsr_field fields[MAX_FIELDS]);

/* Returns a `.ranks` list whose items are stored in `ranks`, or an empty list if the salt is 0. */
tsr_list rank_list(const struct runner *runner, uint64_t salt, int64_t count, int *ranks);

/* ---- host.c ---- */

/* Allocates GPU memory for the buffers of all programs. Call it before any launch, because an
 * allocation would wait for running kernels. */
bool host_start(tsr_runtime *rt);

void host_call(struct runner *runner, const struct call *call);

/* Checks and releases the shared leases that the current call might conflict with. */
void host_release_leases(struct runner *runner);

/* Whether an earlier call's buffers are still attached to the root region, or being read from it.
 */
bool host_has_buffers(const struct runner *runner, int root);

/* Checks the reads and attachments that the current call completes. After the last call, removes
 * the program's files. */
void host_check_completed(struct runner *runner);

/* ---- tasks.c ---- */

/* Makes the operators, and the task that children may run. */
void tasks_start(tsr_runtime *rt);

static inline bool runs_on_gpu(const tsr_call *call) {
    return tsr_call_processor(call) != TSR_PROCESSOR_CPU;
}

/* Runs the body, or enqueues it in a GPU variant. */
tsr_status perform(tsr_call *call, const struct work *work);
tsr_status opencl_enqueue(tsr_call *call, const struct work *work); /* in opencl.c */

/* Sets the program against which tasks check themselves. Call it only while no task runs. */
void tasks_expect(const struct program *program, int rank_count);

/* A launch's `.args` are ints that count up from the number of its call. If `is_new`, the task is
 * not that of any earlier launch. */
tsr_task *task_for(tsr_runtime *rt, const struct program *program, const struct launch *launch,
                   bool is_new);

/* The tsr_op for a built-in operator, or for OP_XOR or OP_XNOR on elements of `size` bytes. */
tsr_op operator_for(int op, int size);

/* How many REDUCE accesses this rank's tasks were told to overwrite. */
int64_t tasks_overwrite_count(void);

/* ---- children.c ---- */

/* The task whose children are launched. */
struct parent {
    const struct program *program;
    const struct launch *launch;
    tsr_task *child_task; /* NULL if children are functions */
    uint64_t salt;
};

tsr_status launch_children(tsr_call *call, struct parent parent, struct children children);
tsr_status run_child(tsr_call *call);

/* ---- ragged.c ---- */

void ragged_call(struct runner *runner, const struct call *call);

/* Adds a launch's ragged accesses, and returns how many. One may point to `projection`. */
int ragged_accesses(const struct runner *runner, const struct launch *launch, tsr_access *accesses,
                    tsr_projection *projection);

/* In a task of call `c`: checks and resizes its own piece, appends, and adds the operands to
 * `work`. Returns what is wrong, or NULL. */
const char *ragged_open(tsr_call *call, const struct program *program, int c, struct work *work,
                        struct text *why);

/* ---- views.c: these return what is wrong, or NULL ---- */

const char *check_bounds(const tsr_view *view, const struct box *want);
const char *check_runs(const tsr_elements *elements, const struct piece *piece);
const char *check_layout(const tsr_view *view, const tsr_layout *layout, bool is_first);
const char *check_interleaving(const struct operand *operands, int count, bool interleaved);

/* Checks that an operand holds the values that `want` has for a piece. A message is stored in
 * `why`. */
const char *check_values(const struct operand *operand, const struct piece *piece,
                         const int64_t *want, struct text *why);

/* ---- scatter.c ---- */

extern const tsr_mapper scatter_mapper;

/* Whether scatter_mapper is in use, and which of `orders` it allows for an access. */
bool scatter_in_use(void);
unsigned scatter_orders(uint64_t tag, int access, unsigned orders);
