/* Sparse pieces: who knows their elements, and moving those to and from where dense data lives.
 *
 * Every rank knows each piece's bounds and size. Its runs stay with one rank, its keeper, and go to
 * others only when their points use it. What has to be exchanged for that is remembered, alike on
 * all ranks, so all of these calls are made by every rank, and block only the first time. */
#pragma once

#include "data/transfers/exchange.h"

/* Below so many elements, the records of a piece cost more than moving its data does. */
enum { SMALL_PIECE = 1024 };

/* ---- sets.c ---- */

struct sets {
    int references;
    struct digest key;
    struct exchange *exchange;
    struct frame frame;
    struct tiling tiling; /* each piece's bounds */
    int64_t *counts;
    int64_t *starts; /* of the packed views; see sets_view */
    bool wrapped;    /* its pieces are periodic, and their runs in the order of the wide blocks */
    int first_kept, kept_count;
    run_list *kept;
    struct table footprints;
};

int sets_keeper(int piece, int piece_count, int rank_count);

/* These three need no exchange. The first has no runs yet; see sets_announce. */
struct sets *sets_new(struct exchange *exchange, const struct frame *frame, int count,
                      struct digest key);
struct sets *sets_of_tiling(struct exchange *exchange, const struct frame *frame,
                            const struct tiling *tiling);
struct sets *sets_of_torus(struct exchange *exchange, const struct frame *frame,
                           const struct tiling *core, const int64_t halo[TSR_MAX_DIMS]);

/* Once the kept runs are normal, tells all ranks their bounds. Returns whether every piece is a
 * box. */
bool sets_announce(struct sets *sets, const struct box *region);
struct sets *sets_retain(struct sets *sets);
void sets_release(struct sets *sets);

/* The frame of a piece's data. Small packed pieces follow one another, so that neighbours can share
 * a store; tasks see each from 0. */
struct frame sets_view(const struct sets *sets, int piece, bool packed);

/* Counts a finished list's memory, and frees it. */
void runs_keep(struct memory *memory, run_list *runs);
void runs_drop(struct memory *memory, run_list *runs);

/* ---- footprint.c ---- */

/* Sparse pieces on ranks: a spread of their bounds, and the runs of this rank's tiles. */
struct footprint {
    int references;
    struct digest key;
    struct sets *sets;
    struct distribution distribution;
    int piece; /* that of the only tile; or -1, if tiles are pieces or are picked from them */
    int_list tiles;
    const run_list **runs; /* for each of those, a slot; kept, or among the next */
    run_list *received;
    struct table routes;
    struct table local_routes; /* these need no exchange, and so are private */
};

/* The sets hold it. Between calls, sets_trim lets them all go if there are very many. */
void sets_trim(struct sets *sets);
void sets_drop_footprints(struct sets *sets);
struct footprint *footprint_get(struct sets *sets, const struct distribution *distribution,
                                int piece);
void footprint_release(struct footprint *footprint);
struct frame footprint_view(const struct footprint *footprint, size_t slot, bool packed);
int distribution_piece(const struct distribution *distribution, int piece,
                       int tile); /* -1 for none */

/* ---- index_table.c: questions about elements, answered by the rank of their index ---- */

/* A range of indices that is on one of two sides of a question. */
struct mark {
    int64_t lo, hi, label, side;
};
typedef VEC(struct mark) mark_list;

struct index_table {
    struct exchange *exchange;
    tsr_range range;
    peer_buffer *peer_buffers;
};

/* Marks outside the range are dropped. Closing returns those for this rank, by their starts. */
struct index_table index_table_open(struct exchange *exchange, const struct frame *frame,
                                    const struct box *box);
void index_table_post(struct index_table *index_table, struct mark mark);
mark_list index_table_close(struct index_table *index_table);

/* ---- overlap.c ---- */

struct overlap {
    bool any;
    bool across;  /* between different points; then the example is of that */
    int point[2]; /* an example */
    int64_t index;
};

/* Whether two accesses share elements. A footprint is NULL for a dense one. */
struct overlap overlap_find(struct exchange *exchange, const struct frame *frame,
                            const struct distribution *const distributions[2],
                            const struct footprint *const footprints[2]);

/* ---- shuffle.c and route.c ---- */

/* Consecutive slots that share a store. */
struct packed_buffer {
    size_t first, end;
    struct store *store;
};
typedef VEC(struct packed_buffer) packed_buffer_list;

/* Moves elements between the shelves of a footprint's slots and a field's store, on the owners of a
 * disjoint `home` that covers them. A home on every rank means each rank's own copy. Scattering
 * folds if it is given an operator. */
struct shuffle {
    struct footprint *footprint;
    bool packed;
    const packed_buffer_list *packed_buffers;
    const struct distribution *owners;
    struct store *dense;
    bool in_order; /* each shelf is one tile's only slot, and they are folded by their numbers */
};

void shuffle_gather(const struct shuffle *shuffle);
void shuffle_scatter(const struct shuffle *shuffle, tsr_op op);
void route_drop(void *memory, void *route);
