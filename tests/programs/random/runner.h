/* Putting programs to the runtime, and comparing what it does with the model. */
#pragma once

#include "program.h"

#include <tsr_mapper.h>

/* ---- runner.c ---- */

/* On a difference it prints the seed, the call and the element, and ends the process. */
void program_run(tsr_runtime *rt, const struct program *program, bool verbose);

/* ---- tasks.c ---- */

/* Tasks check themselves against this program. Change it only while none runs. */
void tasks_expect(const struct program *program, const struct history *history, int rank_count);

/* A launch's `.args` are ints that count up from the number of its call. */
tsr_task *task_for(tsr_runtime *rt, const struct program *program, const struct launch *launch);

/* Whether a view holds what a root region should before a call; if not, says where. */
bool view_matches(const tsr_view *view, int call, int root, struct text *why);

/* How many REDUCE accesses this rank's tasks were told to overwrite. */
int64_t tasks_overwrite_count(void);

/* ---- scatter.c ---- */

extern const tsr_mapper scatter_mapper;
