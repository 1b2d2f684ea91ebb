/* A ragged partition's pieces: which rank has each, which nodes use it, and how it gets to a rank
 * that needs it. */
#include "data/ragged/private.h"

enum { ROUTES_KEPT = 32 };

struct step_node {
    struct node node;
    ragged_step_fn *function;
    void *object;
};

static bool run_step(struct node *node, struct queue *queue) {
    const struct step_node *self = (struct step_node *)node;
    self->function(self->object, queue);
    return true;
}

void step_create(struct graph *graph, enum node_kind kind, ragged_step_fn *function, void *object) {
    struct step_node *node = NODE_NEW(graph, struct step_node, kind, run_step);
    node->function = function;
    node->object = object;
}

void piece_add_reader(struct ragged_piece *piece, struct graph *graph) {
    node_list *readers = &piece->readers;
    node_depend(graph, piece->writer);
    if (readers->count == readers->capacity) {
        size_t kept = 0;
        VEC_EACH(reader, readers)
            if (*reader >= graph_oldest(graph)) readers->at[kept++] = *reader;
        readers->count = kept;
    }
    VEC_PUSH(readers, node_current(graph));
}

void piece_add_writer(struct ragged_piece *piece, struct graph *graph) {
    node_depend(graph, piece->writer);
    VEC_EACH(reader, &piece->readers)
        node_depend(graph, *reader);
    piece->readers.count = 0;
    piece->writer = node_current(graph);
}

void piece_set_poison(const struct ragged *ragged, const char **poison, const char *cause) {
    if (!*poison != !cause) graph_count_trouble(graph_of(ragged), cause ? 1 : -1);
    *poison = cause;
}

int piece_of_box(const struct ragged *ragged, const struct box *box) {
    int64_t piece = 0;
    for (int d = 0; d < ragged->grid.count; d++)
        piece = piece * ragged->grid.at[d] + box->lo[d];
    return box_empty(box) ? -1 : (int)piece;
}

/* ---- Creating and freeing ---- */

static void route_free(void *object) {
    struct ragged_route *route = object;
    for (size_t t = 0; route->targets && t < route->tiles.count; t++)
        VEC_FREE(&route->targets[t]);
    free(route->targets);
    free(route->send_of);
    VEC_FREE(&route->transfers);
    VEC_FREE(&route->tiles);
    VEC_FREE(&route->pieces);
    VEC_FREE(&route->sends);
    VEC_FREE(&route->receives);
    free(route);
}

struct ragged *ragged_create(struct exchange *exchange, const char *name, const tsr_coords *grid,
                             const int *sizes, int field_count, int *rank_of) {
    struct ragged *ragged = NEW(struct ragged);
    ragged->exchange = exchange;
    ragged->name = memory_string(name);
    ragged->format.field_count = field_count;
    for (int f = 0; f < field_count; f++)
        ragged->format.offsets[f + 1] = ragged->format.offsets[f] + sizes[f];
    ragged->addressed = ragged->format;
    ragged->addressed.offsets[++ragged->addressed.field_count] =
        row_size(&ragged->format) + (int64_t)sizeof(int32_t);
    ragged->grid = *grid;
    ragged->piece_count = (int)grid_size(grid);
    ragged->pieces = NEW_ARRAY(struct ragged_piece, (size_t)ragged->piece_count);
    ragged->rank_of = rank_of;
    return ragged;
}

static void defer_route(void *graph, void *route) {
    graph_defer(graph, route_free, route);
}

static void ragged_free(void *object) {
    struct ragged *ragged = object;
    for (int piece = 0; piece < ragged->piece_count; piece++)
        VEC_FREE(&ragged->pieces[piece].readers);
    free(ragged->pieces);
    free(ragged->rank_of);
    free(ragged->name);
    free(ragged);
}

/* ---- Moving and copying pieces ---- */

/* One rank's end of a piece's transfer. */
struct shipment {
    const struct ragged *ragged;
    struct ragged_piece *piece;
    struct sized_buffer message;
};

static struct shipment *shipment_new(const struct ragged *ragged, struct ragged_piece *piece) {
    return memory_clone(&(struct shipment){ragged, piece, {0}}, sizeof(struct shipment));
}

static void shipment_free(void *object, struct queue *queue) {
    struct shipment *shipment = object;
    struct mover mover = mover_of(shipment->ragged, queue);
    mover_release(&mover, shipment->message.data, shipment->message.size);
    free(shipment);
}

static void pack_piece(void *object, struct queue *queue) {
    struct shipment *shipment = object;
    const struct row_format *format = &shipment->ragged->format;
    const struct rows *rows = &shipment->piece->rows;
    if (graph_failed(graph_of(shipment->ragged)) || !rows->length) return;
    struct mover mover = mover_of(shipment->ragged, queue);
    shipment->message.size = (size_t)(rows->length * row_size(format));
    shipment->message.data = mover_allocate(&mover, shipment->message.size, "a message");
    if (shipment->message.data)
        rows_append(format, &(struct rows){shipment->message.data, .capacity = rows->length}, rows);
}

static void unpack_piece(void *object, struct queue *queue) {
    struct shipment *shipment = object;
    const struct row_format *format = &shipment->ragged->format;
    struct mover mover = mover_of(shipment->ragged, queue);
    int64_t length = (int64_t)shipment->message.size / row_size(format);
    if (!graph_failed(graph_of(shipment->ragged)) &&
        rows_reserve(&mover, format, &shipment->piece->rows, length))
        rows_append(format, &shipment->piece->rows,
                    &(struct rows){shipment->message.data, length, length, NULL});
    shipment_free(shipment, queue);
}

static void empty_piece(void *object, struct queue *queue) {
    struct shipment *shipment = object;
    struct mover mover = mover_of(shipment->ragged, queue);
    rows_free(&mover, &shipment->ragged->format, &shipment->piece->rows);
    piece_set_poison(shipment->ragged, &shipment->piece->poison, NULL);
    free(shipment);
}

static void send_piece(const struct ragged *ragged, struct ragged_piece *piece, int peer) {
    struct graph *graph = graph_of(ragged);
    struct shipment *shipment = shipment_new(ragged, piece);
    step_create(graph, NODE_INLINE, pack_piece, shipment);
    piece_add_reader(piece, graph);
    node_id sent = exchange_sized(ragged->exchange, STEP_SEND, peer, &shipment->message,
                                  ragged->name, node_submit(graph));
    step_create(graph, NODE_INLINE, shipment_free, shipment);
    node_depend(graph, sent);
    node_submit(graph);
}

/* The piece is empty by then. */
static void receive_piece(const struct ragged *ragged, struct ragged_piece *piece, int peer) {
    struct graph *graph = graph_of(ragged);
    struct shipment *shipment = shipment_new(ragged, piece);
    node_id received = exchange_sized(ragged->exchange, STEP_RECEIVE, peer, &shipment->message,
                                      ragged->name, piece->writer);
    step_create(graph, NODE_INLINE, unpack_piece, shipment);
    node_depend(graph, received);
    piece_add_writer(piece, graph);
    node_submit(graph);
}

static void discard_piece(const struct ragged *ragged, struct ragged_piece *piece) {
    step_create(graph_of(ragged), NODE_INLINE, empty_piece, shipment_new(ragged, piece));
    piece_add_writer(piece, graph_of(ragged));
    node_submit(graph_of(ragged));
}

static void do_nothing(void *object, struct queue *queue) {
    (void)object;
    (void)queue;
}

/* Tasks allocate the pieces, so the program's thread cannot count their bytes to limit how far it
 * runs ahead. Instead, destroyed partitions form batches with at least a piece for each worker, and
 * a task that may allocate waits until all but the last full batch have been freed. */
static void add_to_backlog(const struct ragged *ragged) {
    struct memory *memory = ragged->exchange->memory;
    struct ragged_backlog *backlog = &memory->reclaim.ragged;
    int pieces = 0;
    step_create(memory->graph, NODE_INLINE, do_nothing, NULL);
    node_depend(memory->graph, backlog->open);
    node_depend(memory->graph, ragged->last_delivery);
    for (int piece = 0; piece < ragged->piece_count; piece++) {
        node_depend(memory->graph, ragged->pieces[piece].writer);
        pieces += ragged->pieces[piece].writer != 0;
    }
    backlog->open = node_submit(memory->graph);
    backlog->open_pieces += max64(pieces, 1);
    if (backlog->open_pieces >= memory->workers)
        *backlog = (struct ragged_backlog){backlog->closed, backlog->open, backlog->open, 0};
}

/* Each piece is emptied by a node, because what is deferred may wait for a whole window of nodes.
 */
void ragged_destroy(struct ragged *ragged) {
    for (int piece = 0; piece < ragged->piece_count; piece++)
        if (ragged->pieces[piece].writer) discard_piece(ragged, &ragged->pieces[piece]);
    add_to_backlog(ragged);
    table_clear(&ragged->routes, defer_route, graph_of(ragged));
    graph_defer(graph_of(ragged), ragged_free, ragged);
}

/* The key is a sum over the pieces that have moved, so a loop's states get the same keys again. */
static void set_rank(struct ragged *ragged, int piece, int rank) {
    struct digest of_piece = digest_add(DIGEST_EMPTY, (uint64_t)piece);
    struct digest before = digest_add(of_piece, (uint64_t)ragged->rank_of[piece]);
    struct digest after = digest_add(of_piece, (uint64_t)rank);
    ragged->key.a += after.a - before.a;
    ragged->key.b += after.b - before.b;
    ragged->rank_of[piece] = rank;
}

static void run_transfer(struct ragged_access *access, struct piece_transfer transfer) {
    struct ragged *ragged = access->ragged;
    struct ragged_piece *piece = &ragged->pieces[transfer.piece];
    bool has_values = access->privilege != TSR_PRIVILEGE_WRITE;
    if (transfer.from == ragged->exchange->memory->rank) {
        if (has_values) send_piece(ragged, piece, transfer.to);
        if (access->moves) discard_piece(ragged, piece);
    } else if (transfer.to == ragged->exchange->memory->rank && has_values) {
        if (!access->moves) {
            piece = NEW(struct ragged_piece);
            VEC_PUSH(&access->copies, (struct piece_copy){transfer.piece, piece});
        }
        receive_piece(ragged, piece, transfer.from);
    }
    if (access->moves) set_rank(ragged, transfer.piece, transfer.to);
}

static void find_transfers(const struct ragged_access *access, struct ragged_route *route) {
    const struct ragged *ragged = access->ragged;
    int me = ragged->exchange->memory->rank;
    int_list ranks = {0};
    for (int tile = 0; tile < distribution_tile_count(access->distribution); tile++) {
        struct box box = distribution_tile(access->distribution, tile);
        int piece = piece_of_box(ragged, &box);
        if (piece < 0) continue;
        int from = ragged->rank_of[piece];
        distribution_ranks(access->distribution, tile, &ranks);
        VEC_EACH(to, &ranks)
            if (*to != from && (access->moves || from == me || *to == me))
                VEC_PUSH(&route->transfers, (struct piece_transfer){piece, from, *to});
    }
    VEC_FREE(&ranks);
}

/* ---- Accesses ---- */

static const struct ragged_route *route_for(const struct ragged_access *access) {
    struct ragged *ragged = access->ragged;
    bool appends = access->privilege == TSR_PRIVILEGE_APPEND;
    struct digest key = digest_add(digest_join(access->distribution->key, ragged->key),
                                   appends ? 2 + (uint64_t)access->reach : access->moves);
    struct ragged_route *route = table_find(&ragged->routes, key);
    if (route) return route;
    table_insert(&ragged->routes, key, route = NEW(struct ragged_route));
    (appends ? delivery_find_route : find_transfers)(access, route);
    return route;
}

void ragged_acquire(struct ragged_access *access) {
    const struct ragged_route *route = route_for(access);
    if (access->privilege == TSR_PRIVILEGE_APPEND) access->delivery = delivery_begin(access, route);
    VEC_EACH(transfer, &route->transfers)
        run_transfer(access, *transfer);
}

void ragged_finish(struct ragged_access *access) {
    struct ragged *ragged = access->ragged;
    if (access->delivery) delivery_finish(access->delivery);
    VEC_EACH(copy, &access->copies) {
        discard_piece(ragged, copy->piece);
        VEC_FREE(&copy->piece->readers);
        graph_defer(graph_of(ragged), free, copy->piece);
    }
    VEC_FREE(&access->copies);
}

void ragged_trim_routes(struct ragged *ragged) {
    if (ragged->routes.count > ROUTES_KEPT)
        table_clear(&ragged->routes, defer_route, graph_of(ragged));
}
