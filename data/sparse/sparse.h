/* Sparse pieces: which rank knows their elements, and how their data moves to and from a field's
 * dense store.
 *
 * A sparse piece is a list of runs, which are ranges of row-major indices. A `struct sets` has
 * all the pieces of a partition. Every rank knows each piece's bounds and size, but only one
 * rank stores its runs. A `struct footprint` brings the runs to the ranks
 * whose points use them. A `struct shuffle` then gathers the elements into packed buffers, or
 * scatters them back.
 *
 * For example, let a piece be {2, 3, 9}, of a field in which rank 0 owns [0, 8) and rank 1 owns
 * the rest. Its runs are [2, 4) and [9, 10). To gather it, rank 0 copies two elements itself and
 * receives the third from rank 1.
 *
 * All ranks cache the results of these exchanges alike. So every rank makes each call here, and
 * a call blocks only the first time. */
#pragma once

#include "data/transfers/exchange.h"

/* Below this many elements, a piece's bookkeeping costs more than moving its data. */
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
    bool wrapped; /* the pieces are periodic, with runs in the order of their blocks with halos */
    bool lacks_runs; /* see sets_list_runs */
    int first_kept, kept_count;
    run_list *kept;
    struct table footprints;
    int64_t single_footprints; /* how many of those are of one piece */
};

int sets_storing_rank(int piece, int piece_count, int rank_count);

/* These three need no communication. The sets from sets_new have no runs yet; see sets_announce. */
struct sets *sets_new(struct exchange *exchange, const struct frame *frame, int count,
                      struct digest key);
struct sets *sets_of_tiling(struct exchange *exchange, const struct frame *frame,
                            const struct tiling *tiling);
struct sets *sets_of_torus(struct exchange *exchange, const struct frame *frame,
                           const struct tiling *hulls);

/* Call this before reading `kept`. Most periodic pieces are only read as boxes, so their runs are
 * not listed until they are needed. */
void sets_list_runs(struct sets *sets);

/* Tells all ranks the bounds and sizes of this rank's pieces, whose runs must be normalised.
 * Returns whether every piece is a box. */
bool sets_announce(struct sets *sets, const struct box *region);
struct sets *sets_retain(struct sets *sets);
void sets_release(struct sets *sets);

/* The frame of a piece's data. Small packed pieces follow one another, so that neighbours can share
 * a store; tasks see each from 0. */
struct frame sets_view(const struct sets *sets, int piece, bool packed);

/* runs_keep trims a finished list and accounts for its memory. runs_drop frees such a list. */
void runs_keep(struct memory *memory, run_list *runs);
void runs_drop(struct memory *memory, run_list *runs);

/* ---- footprint.c ---- */

/* Sparse pieces placed on ranks: a distribution of their bounds, and the runs of this rank's
 * tiles. */
struct footprint {
    int references;
    struct digest key;
    struct sets *sets;
    struct distribution distribution;
    int piece; /* the only tile's piece; or -1, if each tile stands for its own piece */
    int_list tiles;
    const run_list **runs; /* by slot (an index of `tiles`); in the sets or in `received` */
    run_list *received;
    struct table routes;
    struct table local_routes; /* these need no communication, so ranks may differ in them */
};

/* The sets own and cache their footprints. sets_trim, which is called between operations, drops
 * them all if there are very many. */
void sets_trim(struct sets *sets);
void sets_drop_footprints(struct sets *sets);
struct footprint *footprint_get(struct sets *sets, const struct distribution *distribution,
                                int piece);
void footprint_release(struct footprint *footprint);
struct frame footprint_view(const struct footprint *footprint, size_t slot, bool packed);
int distribution_piece(const struct distribution *distribution, int piece,
                       int tile); /* -1 for none */

/* ---- overlap.c: the index table, which divides a range of indices among the ranks ---- */

/* A range of indices, with a label, from one of the two sides that are being compared. */
struct mark {
    int64_t lo, hi, label, side;
};
typedef VEC(struct mark) mark_list;

struct index_table {
    struct exchange *exchange;
    tsr_range range;
    peer_buffer *peer_buffers;
};

/* Marks outside the box's range of indices are dropped. Closing the table exchanges the marks,
 * and returns those in this rank's share, sorted by their starts. */
struct index_table index_table_open(struct exchange *exchange, const struct frame *frame,
                                    const struct box *box);
void index_table_post(struct index_table *index_table, struct mark mark);
mark_list index_table_close(struct index_table *index_table);

/* ---- overlap.c ---- */

struct overlap {
    bool any;
    bool across;  /* different points overlap; the example below is then such a case */
    int point[2]; /* an example */
    int64_t index;
};

/* Whether two accesses share elements. A footprint is NULL for a dense one. */
struct overlap overlap_find(struct exchange *exchange, const struct frame *frame,
                            const struct distribution *const distributions[2],
                            const struct footprint *const footprints[2]);

/* ---- shuffle.c, gpu_shuffle.c and route.c ---- */

/* Consecutive slots that share a store. */
struct packed_buffer {
    size_t first, end;
    struct store *store;
};
typedef VEC(struct packed_buffer) packed_buffer_list;

/* Moves elements between the packed buffers of a footprint's slots and a field's store. `owners`
 * is a disjoint distribution that covers the elements. If it is on every rank, each rank uses
 * its own copy. A scatter reduces if it is given an operator. */
struct shuffle {
    struct footprint *footprint;
    bool packed;
    const packed_buffer_list *packed_buffers;
    const struct distribution *owners;
    struct store *dense;
    bool in_order; /* each packed buffer has one tile, and they are reduced in tile order */
    /* These are the same on every rank. */
    int64_t gpu_budget;   /* of the GPUs, if they are to do the work where it fits; otherwise 0 */
    bool dense_is_on_gpu; /* probably */
};

void shuffle_gather(const struct shuffle *shuffle);
bool shuffle_scatter(const struct shuffle *shuffle, tsr_op op); /* returns whether on the GPUs */
void route_drop(void *memory, void *route);
