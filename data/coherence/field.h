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
        int32_t kept_bytes; /* its share of data->spare_bytes */
        bool on_gpu;        /* like the field's */
        bool repeats;       /* the one before it was the same */
        bool unused[2];     /* in place of padding */
    } state;
};

/* The elements of sparse pieces, in stores of their own, on the ranks that use them. A stale
 * ghost copy is gathered from the dense data. Once written, it is the only valid copy, and it is
 * scattered back only when another access may need its elements. */
struct ghost_copy {
    struct footprint *footprint;
    bool packed;
    bool in_order; /* like a shuffle's */
    bool on_gpu;   /* like the field's */
    enum ghost_copy_state { GHOST_COPY_STALE, GHOST_COPY_CLEAN, GHOST_COPY_WRITTEN } state;
    struct store **slots;
    packed_buffer_list packed_buffers; /* the same stores, each once */
    uint64_t serial;
};

/* What the program has lent to a field, or borrowed from it. Each forbids writing the field, and
 * the first also forbids reading it. */
enum hold { HOLD_EXCLUSIVE_LEASE = 1, HOLD_SHARED_LEASES = 2, HOLD_READ_ONLY_BUFFERS = 4 };
enum {
    HOLDS_OF_LEASES = HOLD_EXCLUSIVE_LEASE | HOLD_SHARED_LEASES,
    HOLDS_OF_ANY_KIND = HOLDS_OF_LEASES | HOLD_READ_ONLY_BUFFERS
};

static inline unsigned holds_that_forbid(bool writes) {
    return writes ? HOLDS_OF_ANY_KIND : HOLD_EXCLUSIVE_LEASE;
}

/* Periodic halos are copied to the margins of a field's store, or to its wrapped store. Each bit
 * says that all such copies there have been made since the field was last written. */
enum fresh { FRESH_MARGINS = 1, FRESH_WRAPPED = 2 };

struct field {
    struct data *data;
    struct field_info *info;
    struct store *store;
    struct store *wrapped;     /* see field_wrapped_store; NULL until then */
    struct box wrapped_period; /* the subregion whose copies that has, under FRESH_WRAPPED */
    struct reduction *spare;   /* the last one, emptied, for a loop to reuse */
    struct table *values;      /* the large elements that it has been filled with; or NULL */
    size_t fills_until_sweep;  /* of those */
    struct digest noted_write; /* of the last write elsewhere, and the instances that it found */

    /* These are the same on every rank. */
    struct directory directory;       /* unused with one rank */
    struct received_copies *received; /* NULL until any arrive */
    VEC(struct reduction *) pending;
    VEC(struct ghost_copy *) ghost_copies; /* the least recently used first */
    int lease_count;
    uint64_t last_request; /* the last launch that named it, by a number of the rank's own */
    /* Snapshots copy and compare this as a whole. */
    struct field_state {
        int attachments;
        uint8_t holds; /* a mask */
        bool on_gpu;   /* its last writer can run on every GPU, so the data is probably there */
        bool is_zero;  /* each of several ranks has filled it with zeros, and none has written */
        uint8_t fresh; /* a mask; private to the rank */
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
    field->state.fresh = 0;
}

/* Who asks for data. */
struct purpose {
    const char *task_name;
    uint64_t tag;
    bool on_gpu;
    bool combines; /* the caller moves several fields, and then calls exchange_flush */
};

#define HOST_CALL (&(const struct purpose){.task_name = ""})

/* ---- requirement.c: what launches and host calls use ---- */

/* A region requirement: one access to one field. */
struct requirement {
    struct field *field;
    const struct distribution *distribution;
    struct footprint *footprint; /* NULL if it is dense */
    tsr_privilege privilege;
    tsr_op op;
    bool packed;
    bool in_place; /* a dense reduction that folds straight into the field */
    bool in_order; /* a reduction under TSR_REPRODUCIBLE */
    /* Set by requirements_acquire, if the data is not in the field's own store. */
    struct reduction *reduction;
    struct ghost_copy *ghost_copy;
    struct contributions *contributions;
};

/* Whether a task may fold into elements that hold anything but the identity. A task that finds a
 * minimum or maximum by comparing would neither replace a NaN nor tell the two zeros apart. */
static inline bool op_folds_anywhere(tsr_op op, tsr_dtype dtype) {
    return (op != TSR_MIN && op != TSR_MAX) || !dtype_is_real(dtype);
}

/* Fetches the data that the requirements read, and records what they write. The caller then
 * makes the nodes, and calls requirements_finish. */
void requirements_acquire(struct requirement *requirements, int count,
                          const struct purpose *purpose);
void requirements_finish(struct requirement *requirements, int count);

/* Only the first step of requirements_acquire: applies the pending reductions, and writes back
 * the ghost copies, that conflict with a requirement. */
void requirement_resolve_pending(const struct requirement *requirement,
                                 const struct purpose *purpose);

/* ---- field.c: dense data ---- */

struct field *field_create(struct data *data, const struct field_info *info);
void field_destroy(struct field *field);

/* Makes a field that has no ghost copies, attachments or lease the same as a new one, except that
 * it keeps its instances and its spare reduction. Returns the bytes that those hold. */
int64_t field_reset(struct field *field);

/* On several ranks: whether a field is as field_create left it, apart from its instances. */
bool field_is_like_new(const struct field *field);

/* For a field that has just been reset. Earlier nodes keep the old `info`, and so the old name. */
void field_rename(struct field *field, const char *region_name);

/* A store for copies of the periodic pieces of subregions. Its values serve only the launch that
 * copied them there. It lasts as long as the field. */
struct store *field_wrapped_store(struct field *field);

/* Returns the element for a fill. Earlier values that no store has any more may be freed. */
struct element field_element(struct field *field, const void *value);

/* Brings each tile of the distribution to its ranks. With `keep` false, the directory does not
 * record the new copies. */
void field_fetch(struct field *field, const struct distribution *distribution,
                 const struct purpose *purpose, bool keep);

/* Whether every rank has the current values of a box, or will have without another call. */
bool field_is_replicated(struct field *field, const struct box *box);

void field_note_write(struct field *field, const struct distribution *distribution, bool on_gpu);

/* Sets a box of the dense data to one value on this rank, after field_note_write. The box's memory
 * is freed at the end of the call, if that seems worthwhile for the given reason. */
void field_fill(struct field *field, const struct box *box, struct element value, enum loss loss);

/* Call this after field_note_write, if every rank has filled the whole field. */
void field_note_fill(struct field *field, struct element value);

double bytes_for_a_rank(const struct field *field,
                        const struct distribution *distribution); /* roughly */

struct transfer transfer_for(const struct field *field, const struct distribution *distribution,
                             const struct purpose *purpose, bool on_gpu);

/* ---- reduction.c ---- */

/* The first finds or makes the pending reduction that the distribution's points fold into. The
 * second returns the store of one of its buffers. */
struct reduction *field_reduction(struct field *field, const struct distribution *distribution,
                                  tsr_op op, bool on_gpu);
struct store *reduction_buffer(struct field *field, struct reduction *reduction, size_t buffer);

/* Applies the pending reductions that overlap the distribution, except those with operator `op`.
 * If the privilege reads, the totals go to the distribution's ranks. A WRITE discards the
 * reductions that it covers. */
void field_add_up(struct field *field, const struct distribution *distribution,
                  tsr_privilege privilege, tsr_op op, const struct purpose *purpose);

/* Like field_add_up, for a read that overlaps the field's only pending reduction, when the
 * purpose `combines`. Pass the result to reduction_recycle after exchange_flush. */
struct reduction *field_begin_sum(struct field *field, const struct distribution *distribution,
                                  const struct purpose *purpose);
void reduction_recycle(struct field *field, struct reduction *reduction);
/* Frees the buffers that are kept for the next reduction, if they are large and within the box. */
void reduction_discard_spare(struct field *field, const struct box *box);

/* The plan stays in the context's cache. See plan_reduce. */
const struct plan *plan_for_reduction(struct data *data, const struct distribution *pending,
                                      const struct distribution *wanted);

void reductions_destroy(struct field *field); /* without adding them up */

/* ---- ordered.c: reductions under TSR_REPRODUCIBLE ---- */

/* Called in this order. Each of this rank's points, in ascending order, asks once for its store,
 * and gets NULL if its piece is empty. contributions_add_up frees the contributions. */
struct contributions *contributions_new(const struct requirement *requirement,
                                        const struct purpose *purpose);
struct store *contribution_store(const struct requirement *requirement, int point);
void contributions_add_up(const struct requirement *requirement);

/* ---- snapshot.c ---- */

struct reduction_note {
    struct reduction *reduction; /* valid only if the field has a reduction with this serial */
    uint64_t serial;
    uint64_t last_buffer; /* the serial of that store, which stands for all the buffers; or 0 */
    struct reduction_state state;
};

struct ghost_copy_note {
    struct ghost_copy *ghost_copy; /* likewise */
    uint64_t serial;
    enum ghost_copy_state state;
    bool on_gpu;
};

struct snapshot {
    /* A partial one has, of the directory, only its key within `part` or the layers added there. */
    bool is_partial;
    struct digest map_key;
    layer_list layers;
    VEC(struct reduction_note) pending;
    struct reduction_note spare;
    struct field_state state;
    VEC(struct ghost_copy_note) ghost_copies;
    uint64_t sparse_version; /* the exchange's; it matters only if there are ghost copies */
    struct box part;
    uint64_t flattenings; /* the directory's; a field need not have as many to fit */
};

/* The snapshot must be zeroed, or hold an earlier one. */
void snapshot_take(struct snapshot *snapshot, const struct field *field);
void snapshot_free(struct snapshot *snapshot);
bool snapshot_fits(const struct snapshot *snapshot, struct field *field);

/* These go around a call, and the second returns whether putting `after` back does anything. If the
 * call has only one dense read or write of the field, `part` may be a box that holds that, and is
 * otherwise NULL. The snapshots are then partial if the directory drifts. */
void snapshots_begin(struct snapshot *before, struct snapshot *after, struct field *field,
                     const struct box *part);
bool snapshots_end(const struct snapshot *before, struct snapshot *after, struct field *field);

/* Whether putting `after` back on a field that fits `before` would make it fit `after`. It would
 * not if a reduction, a buffer, a ghost copy or the directory's map has come or gone between the
 * two. */
bool snapshot_can_follow(const struct snapshot *before, const struct snapshot *after);

/* For a field that fits a snapshot which this one can follow. */
void snapshot_put_back(const struct snapshot *snapshot, struct field *field);

/* ---- ghost_copy.c ---- */

void ghost_copies_write_back(const struct requirement *requirement, bool on_gpu);
void ghost_copies_outdate(const struct requirement *requirement);
struct ghost_copy *ghost_copy_open(const struct requirement *requirement, bool on_gpu);
void ghost_copy_fold_back(struct field *field, struct ghost_copy *ghost_copy,
                          tsr_op op); /* and frees it */

/* Before a fill: the ghost copies that lie within the box lose their values, and their memory. */
void ghost_copies_cover(struct field *field, const struct box *box, enum loss loss);

/* Frees the ghost copies that overlap the box and have not been written. */
void ghost_copies_drop_unwritten(struct field *field, const struct box *box);

/* Writes back and frees the ghost copies of `sets`. If `sets` is NULL, frees all ghost copies
 * without writing them back. */
void ghost_copies_drop(struct field *field, const struct sets *sets);
