/* A region's data across the job: who holds it, what this rank has of it, and the reductions into
 * it that are not yet added up. This is where the two levels of coherence meet. */
#pragma once

#include "runtime/memory/store.h"

/* Contributions that the ranks of a spread are gathering. Reductions of different operators never
 * overlap. Points that may run at once on the same elements fold into different lanes. */
struct reduction {
    struct spread spread;
    tsr_op op;
    bool on_gpu; /* like the field's */
    VEC(struct store *) lanes;
    unsigned turn; /* of single tasks */
};

struct field {
    tsr_runtime *rt;
    char *name;
    tsr_dtype dtype;
    int dims;
    struct box bounds;
    struct store *store;

    /* These are the same on every rank. */
    struct holders holders; /* unused with one rank */
    VEC(struct reduction *) pending;
    bool on_gpu; /* its last writer can run on every rank's GPU, so it probably lies there */
};

/* Who asks for data. */
struct purpose {
    const char *task_name;
    uint64_t tag;
    bool on_gpu;
};

struct field *field_create(tsr_runtime *rt, const char *name, tsr_dtype dtype, int dims,
                           const struct box *bounds);
void field_destroy(struct field *field);

/* Adds up or drops the pending reductions that are in the way of an access. A launch does this for
 * its WRITE accesses last, since they drop what its others may need. */
void field_clear_way(struct field *field, const struct spread *spread, tsr_privilege privilege,
                     tsr_op op, const struct purpose *purpose);

/* Then this makes the spread's ranks hold their tiles. With `keep` false they are not counted on to
 * hold them afterwards. */
void field_fetch(struct field *field, const struct spread *spread, const struct purpose *purpose,
                 bool keep);

void field_note_write(struct field *field, const struct spread *spread, bool on_gpu);

/* The pending reduction that the spread's points fold into, and its store for a lane. */
struct reduction *field_reduction(struct field *field, const struct spread *spread, tsr_op op,
                                  bool on_gpu);
struct store *reduction_lane(struct field *field, struct reduction *reduction, size_t lane);

void transfer_plan_drop(void *context, void *plan);
