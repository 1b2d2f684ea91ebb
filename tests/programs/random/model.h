/* What the model's files share. See program.h. */
#pragma once

#include "program.h"

/* One field of one access of one point. */
struct operand {
    const struct piece *piece;
    struct type type;
    tsr_privilege privilege;
    int op;
    int64_t amplitude, index_limit;
    bool by_runs;
    const int64_t *in;
    int64_t *out; /* NULL for READ; else the same as `in` */
};

/* One access of a point that may launch children. */
struct held_access {
    struct piece piece; /* its `view` is in the coordinates that the task sees */
    int dims, field_count;
    struct operand operands[MAX_FIELDS];
};

/* ---- model.c ---- */

void model_point(const struct operand *operands, int count, uint64_t salt);

/* ---- model_children.c ---- */

void model_children(const struct program *program, const struct launch *launch,
                    struct children children, const struct held_access *parent, uint64_t salt);

/* ---- model_ragged.c ---- */

/* A point's operands in ragged partitions. */
struct ragged_point {
    struct ragged_step step;
    struct list own, appended;
    int64_t *destinations; /* or NULL */
    struct piece pieces[4];
    tsr_range runs[4];
};

void model_ragged_create(struct program *program, int call);

/* Adds a point's ragged operands, and returns how many. `own` is set if it has such an access. */
int model_ragged_begin(struct program *program, int call, int64_t number,
                       struct ragged_point *point, struct operand *operands,
                       struct held_access *own);

/* Makes the new versions of the ragged partitions, after all of a launch's points have run. */
void model_ragged_end(struct program *program, int call, const struct ragged_point *points,
                      int64_t count);
