/* Putting programs to the runtime, and comparing what it does with the model. */
#pragma once

#include "program.h"

#include <tsr_mapper.h>

struct operand;

struct runner {
    tsr_runtime *rt;
    const struct program *program;
    int call;
    tsr_region *regions[MAX_HANDLES];
    tsr_partition *partitions[MAX_HANDLES];
    tsr_mesh *meshes[MAX_HANDLES];
    struct host_buffers
        *host_buffers[MAX_CALLS]; /* memory that a call gave to the runtime, until it is back */
    size_t device_used;
};

/* ---- runner.c ---- */

/* On a difference it prints the seed, the call and the element, and ends the process. */
void program_run(tsr_runtime *rt, const struct program *program, bool verbose);

_Noreturn void fail_call(const struct runner *runner, int call, const char *why);
tsr_target use_target(const struct runner *runner, const struct use *use);

/* `.ranks`, kept in `ranks`; none if the salt is 0. */
tsr_list rank_list(const struct runner *runner, uint64_t salt, int64_t count, int *ranks);

/* ---- host.c ---- */

/* Takes GPU memory for all programs' buffers, before there is work that this would wait for. */
bool host_start(tsr_runtime *rt);

void host_call(struct runner *runner, const struct call *call);

/* Checks the reads and the buffers that the present call brings back, and removes files at the end.
 */
void host_check_completed(struct runner *runner);

/* ---- tasks.c ---- */

/* Tasks check themselves against this program. Change it only while none runs. */
void tasks_expect(const struct program *program, int rank_count);

/* A launch's `.args` are ints that count up from the number of its call. */
tsr_task *task_for(tsr_runtime *rt, const struct program *program, const struct launch *launch);

/* The tsr_op for a built-in operator, or for OP_XOR or OP_XNOR on elements of `size` bytes. */
tsr_op operator_for(tsr_runtime *rt, int op, int size);
/* How many REDUCE accesses this rank's tasks were told to overwrite. */
int64_t tasks_overwrite_count(void);

/* ---- views.c: these return what is wrong, or NULL ---- */

const char *check_bounds(const tsr_view *view, const struct box *want);
const char *check_runs(const tsr_elements *elements, const struct piece *piece);
const char *check_layout(const tsr_view *view, const tsr_layout *layout, bool is_first);
const char *check_interleaving(const struct operand *operands, int count, bool interleaved);

/* Whether an operand holds a piece's elements of `want`. The text is kept in `why`. */
const char *check_values(const struct operand *operand, const struct piece *piece,
                         const int64_t *want, struct text *why);

/* ---- scatter.c ---- */

extern const tsr_mapper scatter_mapper;

/* Whether that mapper has started, and which of these orders it lets an access have. */
bool scatter_in_use(void);
unsigned scatter_orders(uint64_t tag, int access, unsigned orders);
