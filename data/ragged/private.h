/* What the files of data/ragged/ share. */
#pragma once

#include "data/ragged/ragged.h"

static inline struct graph *graph_of(const struct ragged *ragged) {
    return ragged->exchange->memory->graph;
}

static inline struct mover mover_of(const struct ragged *ragged, struct queue *queue) {
    return (struct mover){ragged->exchange->memory, queue};
}

/* ---- ragged.c ---- */

/* Begins a node that calls a function with an object. It does so even after a failure. */
typedef void ragged_step_fn(void *object, struct queue *queue);
void step_create(struct graph *graph, enum node_kind kind, ragged_step_fn *function, void *object);

/* These make the node that is being built a reader or the writer of a piece. */
void piece_add_reader(struct ragged_piece *piece, struct graph *graph);
void piece_add_writer(struct ragged_piece *piece, struct graph *graph);

/* Sets the poison of a piece or of its copy. A NULL cause removes it. */
void piece_set_poison(const struct ragged *ragged, const char **poison, const char *cause);

int piece_of_box(const struct ragged *ragged, const struct box *box); /* -1 if the box is empty */

struct piece_transfer {
    int piece, from, to;
};

/* What an access needs of the ranks, given where the pieces are. It is cached. */
struct ragged_route {
    /* For an access to pieces. If they move, it has every rank's, and otherwise only this one's. */
    VEC(struct piece_transfer) transfers;

    /* For an APPEND. */
    int_list tiles;           /* this rank's */
    int_list *targets;        /* for each of those, unless every piece is a target */
    int_list pieces;          /* this rank's, that some point may append to */
    int_list sends, receives; /* ranks */
    int *send_of;             /* for each piece: its rank's index in `sends`, or else -1 */
};

/* ---- outbox.c ---- */

/* Brings the unsorted elements from the GPU to the host. */
void outbox_download(struct outbox *outbox, struct queue *queue);

/* Puts the unsorted elements, which are on the host, in their buckets. */
void outbox_sort(struct outbox *outbox);
void outbox_free(struct outbox *outbox);

/* ---- delivery.c ---- */

void delivery_find_route(const struct ragged_access *access, struct ragged_route *route);
struct delivery *delivery_begin(const struct ragged_access *access,
                                const struct ragged_route *route);
struct outbox *delivery_add_outbox(struct delivery *delivery, int point, int tile);
void delivery_await(struct delivery *delivery, node_id sorted); /* the end of an outbox's sort */
void delivery_finish(struct delivery *delivery);
