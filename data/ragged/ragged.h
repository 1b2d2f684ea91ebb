/* Ragged partitions: grids of pieces whose lengths tasks decide.
 *
 * The program's thread never knows a length, so instances and the coherence directory cannot
 * describe these pieces. Instead each piece is one growing buffer in the host memory of one rank,
 * and is used, moved and depended on as a whole. Every rank knows which rank that is.
 *
 * A point that reads or writes a piece has a `ragged_use` of it. A point that appends has an
 * `outbox`, with a bucket for each piece that it has named. One access's outboxes make a
 * `delivery`. For example, points 0 and 1 on rank 0 append to pieces 0 to 3, of which rank 1 has
 * the last two. Rank 0 packs the buckets for pieces 2 and 3 into one message, and receives one from
 * rank 1. Each of its pieces then gets its buckets, local or received, in the order of their
 * points. Which ranks exchange a message follows from the launch; only the sizes depend on data.
 *
 * If failures are isolated (see data/instances/poison.h), a piece is poisoned as a whole. A point
 * that fails or is skipped poisons the pieces that it writes, and all that it could append to.
 *
 *   rows.c      a growing buffer of elements, on the host or the GPU
 *   outbox.c    what one point appends
 *   delivery.c  brings outboxes to their pieces
 *   ragged.c    where the pieces are, and moving them between ranks
 *   use.c       the nodes around a task's own, among them the copies to and from the GPU */
#pragma once

#include "data/transfers/exchange.h"

/* ---- rows.c ---- */

struct row_format {
    int field_count;
    int64_t offsets[TSR_MAX_FIELDS + 2]; /* the sizes of the fields before each; then of all */
};

/* Elements, with one array of `capacity` values for each field. All zeros is an empty one. */
struct rows {
    char *data;
    int64_t length, capacity;
    void *allocation; /* NULL if the data is borrowed, as from a message */
};

static inline int64_t row_size(const struct row_format *format) {
    return format->offsets[format->field_count];
}

static inline int64_t field_size(const struct row_format *format, int field) {
    return format->offsets[field + 1] - format->offsets[field];
}

static inline char *rows_at(const struct rows *rows, const struct row_format *format, int field,
                            int64_t index) {
    return rows->data + rows->capacity * format->offsets[field] + index * field_size(format, field);
}

/* These work in the mover's place. The first two return false after failing the graph. */
bool rows_set_capacity(const struct mover *mover, const struct row_format *format,
                       struct rows *rows, int64_t capacity);
bool rows_reserve(const struct mover *mover, const struct row_format *format, struct rows *rows,
                  int64_t length);
void rows_free(const struct mover *mover, const struct row_format *format, struct rows *rows);

typedef tsr_status queue_move_fn(struct queue *queue, const struct move *move, struct error *error);

/* Adds all of `from` at the end of `to`, which has room. The first is for the host alone, and the
 * second takes queue_copy, queue_upload or queue_download. */
void rows_append(const struct row_format *format, struct rows *to, const struct rows *from);
void rows_append_by(const struct mover *mover, queue_move_fn *copy, const struct row_format *format,
                    struct rows *to, const struct rows *from);

/* ---- ragged.c ---- */

struct ragged_piece {
    struct rows rows;   /* only nodes touch these */
    const char *poison; /* likewise; the cause, or NULL */
    node_id writer;
    node_list readers; /* since the writer */
};

struct ragged {
    struct exchange *exchange;
    char *name;
    struct row_format format;
    struct row_format addressed; /* the same, with an int32_t destination as the last field */
    tsr_coords grid;
    int piece_count;
    struct ragged_piece *pieces; /* those of other ranks are empty */
    struct table routes;
    node_id last_delivery;         /* frees the outboxes of the last APPEND */
    _Atomic int64_t recent_length; /* of some outbox's first bucket */

    /* These are the same on every rank. */
    int *rank_of;
    struct digest key; /* of `rank_of` */
};

/* It takes over `rank_of`, which has a rank for each piece. */
struct ragged *ragged_create(struct exchange *exchange, const char *name, const tsr_coords *grid,
                             const int *sizes, int field_count, int *rank_of);
void ragged_destroy(struct ragged *ragged); /* each piece is freed after its last user */

/* One access of a launch to a ragged partition. The distribution is over the grid, in which a piece
 * is a box of one element. An access that may append to any piece has all of the grid. */
struct ragged_access {
    struct ragged *ragged;
    const struct distribution *distribution;
    tsr_privilege privilege;
    int reach;  /* of an APPEND: how far from its box a point's destinations may be */
    bool moves; /* the pieces stay where they are used; otherwise other ranks get copies */
    const char *task_name;

    /* Set by ragged_acquire. */
    VEC(struct piece_copy {
        int number;
        struct ragged_piece *piece;
    }) copies; /* in ascending order */
    struct delivery *delivery;
};

/* Every rank calls these around a launch's nodes. Accesses that move pieces are acquired first, and
 * those that append are finished last. */
void ragged_acquire(struct ragged_access *access);
void ragged_finish(struct ragged_access *access);

/* Bounds the cache of routes. Call it when no access is acquired. */
void ragged_trim_routes(struct ragged *ragged);

/* ---- outbox.c ---- */

enum { RECENT_BUCKETS = 8 };

struct outbox {
    const struct ragged *ragged;
    const int_list *targets; /* the pieces that it may name, ascending; NULL for all */
    int point;
    int *slots; /* a hash table by piece, of 1 more than its bucket's index, or 0 */
    size_t slot_count;
    VEC(struct bucket {
        int piece;
        struct rows rows;
    }) buckets;
    /* Elements that are not yet in buckets, in the format with destinations. On the host, at most
     * one of these is kept at a time. */
    VEC(struct rows) unsorted;
    /* Buckets that outbox_append has used on the host since `buckets` or `unsorted` last grew, by
     * the low bits of their pieces. */
    struct bucket *recent[RECENT_BUCKETS];
    const char *poison; /* the cause, if the point has failed or was skipped */
    bool has_mistake;
    int64_t mistake; /* the first destination that is no target */

    /* The elements that the task has asked for last. */
    const struct rows *last;
    int64_t last_count;
};

/* Each makes room for `count` more elements in the mover's place, and sets `last`. The second
 * returns their destinations, which start as `piece`. After a failure they return false or NULL. */
bool outbox_append(struct outbox *outbox, const struct mover *mover, int64_t piece, int64_t count);
int32_t *outbox_scatter(struct outbox *outbox, const struct mover *mover, int32_t piece,
                        int64_t count);

/* The usual case of outbox_append, for a task that appends one element at a time. It returns false,
 * and does nothing, unless the piece's bucket is a recent one that has room. */
static inline bool outbox_append_quickly(struct outbox *outbox, int64_t piece, int64_t count) {
    struct bucket *bucket = outbox->recent[(uint64_t)piece % RECENT_BUCKETS];
    if (!bucket || bucket->piece != piece || count <= 0 ||
        count > bucket->rows.capacity - bucket->rows.length)
        return false;
    bucket->rows.length += count;
    outbox->last = &bucket->rows;
    outbox->last_count = count;
    return true;
}

/* ---- use.c ---- */

/* One access at one point. */
struct ragged_use {
    const struct ragged *ragged; /* NULL if the access is not to a ragged partition */
    tsr_privilege privilege;
    struct ragged_piece *piece; /* NULL for an APPEND, or if the point has no piece */
    struct outbox *outbox;      /* of an APPEND */
    struct rows *rows;          /* what the task sees: the piece's, or else `own` */
    struct rows own;            /* a copy on the GPU, or nothing */
    int first_field;            /* the number of the access's first field, which the caller sets */
    const char *own_poison;     /* of that copy */
    node_id upload;
    bool on_gpu;
};

/* In this order: before a task's node is built, while it is, and after it has been submitted. The
 * use must last until all of the launch's nodes have ended. */
void ragged_use_begin(struct ragged_use *use, const struct ragged_access *access, int point,
                      bool on_gpu);
void ragged_use_depend(const struct ragged_use *use);
void ragged_use_end(struct ragged_use *use, const struct ragged_access *access, node_id task);

/* For the task's node. The first returns the cause of any poison that the task would read. The
 * second poisons whatever the task could change. */
const char *ragged_use_find_poison(const struct ragged_use *use);
void ragged_use_poison(struct ragged_use *use, const char *cause);
