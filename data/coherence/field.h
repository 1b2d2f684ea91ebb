/* Coherence: what must happen before an access can use a field, so that it sees the serial result.
 *
 * A `field` is one field of one region, across the job. The current value of an element is made of
 * up to three things. The dense data is held by the ranks that the coherence directory lists, and
 * on each of them by the instances of the field's store. Pending reductions have contributions that
 * are not yet added to the dense data. Ghost copies have the elements of sparse pieces, which may
 * be newer than the dense data.
 *
 * An access is a `requirement`. To acquire one, this folder adds up the reductions and writes back
 * the ghost copies that overlap it, has the missing elements sent to the ranks that read them, and
 * notes what is written. For example, after rank 0 has written all of a field, a read of the second
 * half by rank 1 makes a send on rank 0 and a receive on rank 1. The directory then lists both
 * ranks for that half. Every rank takes the same steps, so none has to ask another what to send. */
#pragma once

#include "data/coherence/data.h"
#include "data/sparse/sparse.h"

/* Contributions that the ranks of a distribution are gathering. Reductions of different operators
 * never overlap. Points that may run at once on the same elements fold into different buffers. */
struct reduction {
    struct distribution distribution;
    tsr_op op;
    uint64_t serial;
    VEC(struct store *) buffers; /* they are added and removed only at the end */
    unsigned turn;               /* which buffer the next single task gets */
    /* Snapshots copy and compare this as a whole. */
    struct reduction_state {
        int32_t kept_bytes; /* its part of the context's spare_bytes */
        bool on_gpu;        /* like the field's */
        bool repeats;       /* the one before it was the same */
        bool unused[2];     /* in place of padding */
    } state;
};

/* The elements of sparse pieces, in stores of their own, on the ranks that use them. It is gathered
 * from the dense data when it is stale. Once written it is the only valid copy, and is scattered
 * back only when another access may need it. */
struct ghost_copy {
    struct footprint *footprint;
    bool packed;
    bool in_order; /* like a shuffle's */
    enum { GHOST_COPY_STALE, GHOST_COPY_CLEAN, GHOST_COPY_WRITTEN } state;
    struct store **slots;
    packed_buffer_list packed_buffers; /* the same stores, each once */
};

struct field {
    struct data *data;
    struct field_info *info;
    struct store *store;
    struct reduction *spare; /* the last one, emptied, since a loop is likely to want it again */
    struct table *values;    /* the large elements that it has been filled with */

    /* These are the same on every rank. */
    struct directory directory; /* unused with one rank */
    VEC(struct reduction *) pending;
    VEC(struct ghost_copy *) ghost_copies; /* the least recently used first */
    /* Snapshots copy and compare this as a whole. */
    struct field_state {
        int attachments;
        bool leased;
        bool on_gpu;  /* its last writer can run on every rank's GPU, so it probably lies there */
        bool is_zero; /* each of several ranks has filled it with zeros, and none has written */
        bool unused;  /* in place of padding */
    } state;
};

/* Whether the dense data is all that there is, so that no access has anything to add up or to write
 * back. With one rank, acquiring a dense access is then no more than field_note_local_write if the
 * access writes, and nothing if it reads. */
static inline bool field_is_resolved(const struct field *field) {
    return !field->pending.count && !field->ghost_copies.count;
}

/* The part of field_note_write that does not concern other ranks. */
static inline void field_note_local_write(struct field *field, bool on_gpu) {
    field->state.on_gpu = on_gpu;
    field->state.is_zero = false;
}

/* Who asks for data. */
struct purpose {
    const char *task_name;
    uint64_t tag;
    bool on_gpu;
    bool combines; /* it moves several fields, and then calls exchange_flush */
};

#define HOST_CALL (&(const struct purpose){.task_name = ""})

/* ---- requirement.c: what launches and host calls use ---- */

/* One access to one field. */
struct requirement {
    struct field *field;
    const struct distribution *distribution;
    struct footprint *footprint; /* NULL if it is dense */
    tsr_privilege privilege;
    tsr_op op;
    bool packed;
    bool in_place; /* a dense reduction that folds straight into the field */
    bool in_order; /* a reduction under TSR_REPRODUCIBLE */
    /* Where it is granted, if not in the field's own store. */
    struct reduction *reduction;
    struct ghost_copy *ghost_copy;
    struct contributions *contributions;
};

/* Whether a task may fold into elements that hold anything but the identity. A task that finds a
 * minimum or maximum by comparing would neither replace a NaN nor tell the two zeros apart. */
static inline bool op_folds_anywhere(tsr_op op, tsr_dtype dtype) {
    return (op != TSR_MIN && op != TSR_MAX) || !dtype_is_real(dtype);
}

/* Brings the data that the claims read, and notes what they write. Their nodes come next. */
void requirements_acquire(struct requirement *requirements, int count,
                          const struct purpose *purpose);
void requirements_finish(struct requirement *requirements, int count);

/* The first step of that alone: settles the reductions and shadows that are in a claim's way. */
void requirement_resolve_pending(const struct requirement *requirement,
                                 const struct purpose *purpose);

/* ---- field.c: dense data ---- */

struct field *field_create(struct data *data, const struct field_info *info);
void field_destroy(struct field *field);

/* For a fill. One that replaces all of the field lets earlier values be forgotten. */
struct element field_element(struct field *field, const void *value, bool replaces_all);

/* Makes the spread's ranks hold their tiles. With `keep` false they are not counted on to hold them
 * afterwards. */
void field_fetch(struct field *field, const struct distribution *distribution,
                 const struct purpose *purpose, bool keep);

void field_note_write(struct field *field, const struct distribution *distribution, bool on_gpu);

/* Follows that, if every rank has filled the whole field. */
void field_note_fill(struct field *field, struct element value);

double bytes_for_a_rank(const struct field *field,
                        const struct distribution *distribution); /* roughly */

struct transfer transfer_for(const struct field *field, const struct distribution *distribution,
                             const struct purpose *purpose, bool on_gpu);

/* ---- reduction.c ---- */

/* The pending reduction that the spread's points fold into, and its store for a buffer. */
struct reduction *field_reduction(struct field *field, const struct distribution *distribution,
                                  tsr_op op, bool on_gpu);
struct store *reduction_buffer(struct field *field, struct reduction *reduction, size_t buffer);

/* Adds up the pending reductions that overlap the spread, but for those of `op`. With a privilege
 * that reads, the totals go to the spread; a WRITE drops what it covers. */
void field_add_up(struct field *field, const struct distribution *distribution,
                  tsr_privilege privilege, tsr_op op, const struct purpose *purpose);

/* The same for a read of a field with one pending reduction, which is in its way, when the purpose
 * combines. The reduction that it returns is to be spent after exchange_flush. */
struct reduction *field_begin_sum(struct field *field, const struct distribution *distribution,
                                  const struct purpose *purpose);
void reduction_recycle(struct field *field, struct reduction *reduction);

/* The plan stays in the context's cache. See plan_reduce. */
const struct plan *plan_for_reduction(struct data *data, const struct distribution *pending,
                                      const struct distribution *wanted);

void reductions_destroy(struct field *field); /* without adding them up */

/* ---- ordered.c: reductions under TSR_REPRODUCIBLE ---- */

/* In this order. Each of this rank's points asks once for its store, in ascending order, and gets
 * NULL for an empty piece. The last frees the contributions. */
struct contributions *contributions_new(const struct requirement *requirement,
                                        const struct purpose *purpose);
struct store *contribution_store(const struct requirement *requirement, int point);
void contributions_add_up(const struct requirement *requirement);

/* ---- snapshot.c ---- */

struct reduction_note {
    struct reduction *reduction; /* it exists if the serial is met */
    uint64_t serial;
    uint64_t last_buffer; /* the serial of that store, which stands for all the buffers; or 0 */
    struct reduction_state state;
};

struct snapshot {
    struct digest map_key;
    VEC(struct layer) layers;
    VEC(struct reduction_note) pending;
    struct reduction_note spare;
    struct field_state state;
};

/* Over zeros, or an earlier one. Returns false if the field has more than a snapshot can hold. */
bool snapshot_take(struct snapshot *snapshot, const struct field *field);
void snapshot_free(struct snapshot *snapshot);
bool snapshot_fits(const struct snapshot *snapshot, const struct field *field);

/* Whether putting `after` back on a field that fits `before` would make it fit `after`. It would
 * not if a reduction, a buffer or the directory's map has come or gone between the two. */
bool snapshot_can_follow(const struct snapshot *before, const struct snapshot *after);

/* For a field that fits a snapshot which this one can follow. */
void snapshot_put_back(const struct snapshot *snapshot, struct field *field);

/* ---- ghost_copy.c ---- */

void ghost_copies_write_back(const struct requirement *requirement);
void ghost_copies_outdate(const struct requirement *requirement);
struct ghost_copy *ghost_copy_open(const struct requirement *requirement);
void ghost_copy_fold_back(struct field *field, struct ghost_copy *ghost_copy,
                          tsr_op op); /* and frees it */

/* Writes back and frees those of some sets; or with NULL, just frees them all. */
void ghost_copies_drop(struct field *field, const struct sets *sets);
