/* Brings the outboxes of one access to their pieces. The nodes are, in order:
 *   pack      after all outboxes; makes one message for each rank that this rank's points can reach
 *   messages  a send to each of those ranks, and a receive from each that can reach this one
 *   merge     sorts the local and the received buckets by piece, and then by point
 *   deliver   one for each piece, which writes the piece
 *   free
 *
 * A message has a count of buckets, a header for each, and then their elements. A message with no
 * bucket is empty. */
#include "data/instances/poison.h"
#include "data/ragged/private.h"

#include <inttypes.h>

struct bucket_header {
    int32_t piece, point;
    int64_t length;
};

/* A bucket for one of this rank's pieces. Its rows are borrowed. */
struct arrival {
    int piece, point;
    struct rows rows;
};

struct delivery {
    struct ragged *ragged;
    const struct ragged_route *route;
    char *task_name;
    tsr_site site;
    VEC(struct outbox *) outboxes;
    node_list awaited;                    /* by the next stage, while nodes are being built */
    struct sized_buffer *sent, *received; /* in the order of the route's ranks */
    VEC(struct arrival) arrivals;
    const char **poison; /* for each piece; NULL unless an outbox is poisoned */
};

/* ---- Routes ---- */

static bool reaches_all(const struct ragged_access *access) {
    const struct distribution *distribution = access->distribution;
    for (int tile = 0; tile < distribution_tile_count(distribution); tile++) {
        struct box box = distribution_tile(distribution, tile);
        if (!box_empty(&box)) return box_volume(&box) == access->ragged->piece_count;
    }
    return false;
}

/* The pieces within reach of a box, wrapping round the grid. */
static void list_targets(const struct ragged_access *access, const struct box *box,
                         int_list *targets) {
    const tsr_coords *grid = &access->ragged->grid;
    tsr_coords extents = *grid;
    for (int d = 0; d < grid->count; d++)
        extents.at[d] = min64(box->hi[d] - box->lo[d] + 2 * (int64_t)access->reach, grid->at[d]);
    targets->count = 0;
    for (int64_t i = 0, count = grid_size(&extents); i < count; i++) {
        tsr_coords offset = grid_point(&extents, i);
        int64_t piece = 0;
        for (int d = 0; d < grid->count; d++) {
            int64_t at = (box->lo[d] - access->reach + offset.at[d]) % grid->at[d];
            piece = piece * grid->at[d] + (at < 0 ? at + grid->at[d] : at);
        }
        VEC_PUSH(targets, (int)piece);
    }
    index_list_normalise(targets);
}

static void add_tile(const struct ragged_access *access, const int_list *ranks,
                     const int_list *targets, struct ragged_route *route) {
    const struct ragged *ragged = access->ragged;
    int me = ragged->exchange->memory->rank;
    bool is_from_here = index_list_find(ranks, me) >= 0;
    bool is_to_here = false;
    VEC_EACH(piece, targets) {
        int rank = ragged->rank_of[*piece];
        is_to_here |= rank == me;
        if (rank == me) VEC_PUSH(&route->pieces, *piece);
        if (rank != me && is_from_here) VEC_PUSH(&route->sends, rank);
    }
    VEC_EACH(rank, ranks)
        if (is_to_here && *rank != me) VEC_PUSH(&route->receives, *rank);
}

void delivery_find_route(const struct ragged_access *access, struct ragged_route *route) {
    const struct ragged *ragged = access->ragged;
    const struct distribution *distribution = access->distribution;
    distribution_tiles(distribution, ragged->exchange->memory->rank, &route->tiles);
    if (!reaches_all(access)) route->targets = NEW_ARRAY(int_list, route->tiles.count);
    int_list ranks = {0};
    int_list others = {0};
    for (int tile = 0; tile < distribution_tile_count(distribution); tile++) {
        struct box box = distribution_tile(distribution, tile);
        if (box_empty(&box)) continue;
        int slot = route->targets ? index_list_find(&route->tiles, tile) : -1;
        int_list *targets = slot < 0 ? &others : &route->targets[slot];
        list_targets(access, &box, targets);
        distribution_ranks(distribution, tile, &ranks);
        add_tile(access, &ranks, targets, route);
    }
    VEC_FREE(&ranks);
    VEC_FREE(&others);
    index_list_normalise(&route->pieces);
    index_list_normalise(&route->sends);
    index_list_normalise(&route->receives);
    route->send_of = NEW_ARRAY(int, (size_t)ragged->piece_count);
    for (int piece = 0; piece < ragged->piece_count; piece++)
        route->send_of[piece] = index_list_find(&route->sends, ragged->rank_of[piece]);
}

/* ---- What the nodes do ---- */

static void report_mistake(const struct delivery *delivery, struct outbox *outbox) {
    const struct ragged *ragged = delivery->ragged;
    bool exists = outbox->mistake >= 0 && outbox->mistake < ragged->piece_count;
    struct error error;
    error_format(&error, TSR_ERROR_TASK,
                 "point %d of task \"%s\" appends to piece %" PRId64 " of \"%s\", ", outbox->point,
                 delivery->task_name, outbox->mistake, ragged->name);
    if (exists)
        error_append(&error, "which is beyond the reach of its access");
    else
        error_append(&error, "which has %d piece%s", ragged->piece_count,
                     plural(ragged->piece_count));
    error_locate(&error, delivery->site);
    struct memory *memory = ragged->exchange->memory;
    if (!memory->poisons) {
        graph_fail(memory->graph, &error);
        return;
    }
    outbox->poison = poison_intern(memory, error.text);
    poison_note_unreported(memory, outbox->poison);
}

/* Failures are isolated only on one rank, so no message carries poison. */
static void poison_targets(struct delivery *delivery, const struct outbox *outbox) {
    const int_list *targets = outbox->targets ? outbox->targets : &delivery->route->pieces;
    if (!delivery->poison)
        delivery->poison = NEW_ARRAY(const char *, (size_t)delivery->ragged->piece_count);
    VEC_EACH(piece, targets)
        if (!delivery->poison[*piece]) delivery->poison[*piece] = outbox->poison;
}

/* Where the next bucket of a message goes. */
struct cursor {
    int64_t bucket_count;
    struct bucket_header *header;
    char *elements;
};

static struct cursor cursor_at_start(const struct sized_buffer *message) {
    struct cursor cursor = {*(const int64_t *)message->data, .header = NULL};
    cursor.header = (struct bucket_header *)((int64_t *)message->data + 1);
    cursor.elements = (char *)(cursor.header + cursor.bucket_count);
    return cursor;
}

/* Steps past the bucket whose header is filled in, and returns its place, with no length. */
static struct rows cursor_take(struct cursor *cursor, const struct row_format *format) {
    struct rows rows = {.data = cursor->elements, .capacity = cursor->header++->length};
    cursor->elements += rows.capacity * row_size(format);
    return rows;
}

static bool allocate_messages(struct delivery *delivery, struct cursor *cursors) {
    const struct ragged *ragged = delivery->ragged;
    VEC_EACH(outbox, &delivery->outboxes) {
        VEC_EACH(bucket, &(*outbox)->buckets) {
            int send = delivery->route->send_of[bucket->piece];
            if (send < 0 || !bucket->rows.length) continue;
            cursors[send].bucket_count++;
            delivery->sent[send].size += sizeof(struct bucket_header) +
                                         (size_t)(bucket->rows.length * row_size(&ragged->format));
        }
    }
    struct mover mover = mover_of(ragged, &host_queue);
    for (size_t send = 0; send < delivery->route->sends.count; send++) {
        struct sized_buffer *message = &delivery->sent[send];
        if (!message->size) continue;
        message->size += sizeof(int64_t);
        if (!(message->data = mover_allocate(&mover, message->size, "a message"))) return false;
        *(int64_t *)message->data = cursors[send].bucket_count;
        cursors[send] = cursor_at_start(message);
    }
    return true;
}

static void pack_outbox(struct delivery *delivery, const struct outbox *outbox,
                        struct cursor *cursors) {
    const struct row_format *format = &delivery->ragged->format;
    struct mover mover = mover_of(delivery->ragged, &host_queue);
    VEC_EACH(bucket, &outbox->buckets) {
        int send = delivery->route->send_of[bucket->piece];
        if (!bucket->rows.length) continue;
        if (send < 0) {
            VEC_PUSH(&delivery->arrivals,
                     (struct arrival){bucket->piece, outbox->point, bucket->rows});
            continue;
        }
        *cursors[send].header =
            (struct bucket_header){bucket->piece, outbox->point, bucket->rows.length};
        struct rows place = cursor_take(&cursors[send], format);
        rows_append(format, &place, &bucket->rows);
        rows_free(&mover, format, &bucket->rows);
    }
}

static void pack(void *object, struct queue *queue) {
    (void)queue;
    struct delivery *delivery = object;
    struct graph *graph = graph_of(delivery->ragged);
    VEC_EACH(each, &delivery->outboxes) {
        struct outbox *outbox = *each;
        if (outbox->has_mistake && !outbox->poison && !graph_failed(graph))
            report_mistake(delivery, outbox);
        if (outbox->poison) poison_targets(delivery, outbox);
        if (each == delivery->outboxes.at && outbox->buckets.count)
            atomic_store_explicit(&delivery->ragged->recent_length, outbox->buckets.at->rows.length,
                                  memory_order_relaxed);
    }
    struct cursor *cursors = NEW_ARRAY(struct cursor, delivery->route->sends.count);
    if (!graph_failed(graph) && allocate_messages(delivery, cursors)) {
        VEC_EACH(outbox, &delivery->outboxes)
            pack_outbox(delivery, *outbox, cursors);
    }
    free(cursors);
}

static int compare_arrivals(const void *first, const void *second) {
    const struct arrival *a = first;
    const struct arrival *b = second;
    if (a->piece != b->piece) return a->piece < b->piece ? -1 : 1;
    return (a->point > b->point) - (a->point < b->point);
}

static void merge(void *object, struct queue *queue) {
    (void)queue;
    struct delivery *delivery = object;
    if (graph_failed(graph_of(delivery->ragged))) return;
    for (size_t r = 0; r < delivery->route->receives.count; r++) {
        if (!delivery->received[r].size) continue;
        struct cursor cursor = cursor_at_start(&delivery->received[r]);
        for (int64_t b = 0; b < cursor.bucket_count; b++) {
            struct arrival arrival = {cursor.header->piece, cursor.header->point, {0}};
            arrival.rows = cursor_take(&cursor, &delivery->ragged->format);
            arrival.rows.length = arrival.rows.capacity;
            VEC_PUSH(&delivery->arrivals, arrival);
        }
    }
    if (delivery->arrivals.count)
        qsort(delivery->arrivals.at, delivery->arrivals.count, sizeof(struct arrival),
              compare_arrivals);
}

struct deliver_node {
    struct node node;
    const struct delivery *delivery;
    int piece;
};

static size_t first_arrival(const struct delivery *delivery, int piece) {
    size_t lo = 0;
    for (size_t hi = delivery->arrivals.count; lo < hi;) {
        size_t middle = lo + (hi - lo) / 2;
        if (delivery->arrivals.at[middle].piece < piece)
            lo = middle + 1;
        else
            hi = middle;
    }
    return lo;
}

static bool run_deliver(struct node *node, struct queue *queue) {
    const struct deliver_node *self = (struct deliver_node *)node;
    const struct delivery *delivery = self->delivery;
    const struct ragged *ragged = delivery->ragged;
    if (graph_failed(node->graph)) return true;
    struct ragged_piece *piece = &ragged->pieces[self->piece];
    if (delivery->poison && !piece->poison)
        piece_set_poison(ragged, &piece->poison, delivery->poison[self->piece]);
    if (piece->poison) return true;
    struct rows *rows = &piece->rows;
    size_t first = first_arrival(delivery, self->piece);
    size_t end = first_arrival(delivery, self->piece + 1);
    int64_t length = rows->length;
    for (size_t a = first; a < end; a++)
        length += delivery->arrivals.at[a].rows.length;
    struct mover mover = mover_of(ragged, queue);
    if (!rows_reserve(&mover, &ragged->format, rows, length)) return true;
    for (size_t a = first; a < end; a++)
        rows_append(&ragged->format, rows, &delivery->arrivals.at[a].rows);
    return true;
}

static void free_messages(const struct ragged *ragged, struct sized_buffer *messages,
                          size_t count) {
    struct mover mover = mover_of(ragged, &host_queue);
    for (size_t m = 0; m < count; m++)
        mover_release(&mover, messages[m].data, messages[m].size);
    free(messages);
}

static void delivery_free(void *object, struct queue *queue) {
    (void)queue;
    struct delivery *delivery = object;
    free_messages(delivery->ragged, delivery->sent, delivery->route->sends.count);
    free_messages(delivery->ragged, delivery->received, delivery->route->receives.count);
    VEC_EACH(outbox, &delivery->outboxes)
        outbox_free(*outbox);
    VEC_FREE(&delivery->outboxes);
    VEC_FREE(&delivery->arrivals);
    VEC_FREE(&delivery->awaited);
    free((void *)delivery->poison);
    free(delivery->task_name);
    free(delivery);
}

/* ---- Building the nodes ---- */

struct delivery *delivery_begin(const struct ragged_access *access,
                                const struct ragged_route *route) {
    struct delivery *delivery = NEW(struct delivery);
    delivery->ragged = access->ragged;
    delivery->route = route;
    delivery->task_name = memory_string(access->task_name);
    delivery->site = *access->ragged->exchange->memory->site;
    delivery->sent = NEW_ARRAY(struct sized_buffer, route->sends.count);
    delivery->received = NEW_ARRAY(struct sized_buffer, route->receives.count);
    return delivery;
}

struct outbox *delivery_add_outbox(struct delivery *delivery, int point, int tile) {
    static const int_list no_pieces;
    const struct ragged_route *route = delivery->route;
    int slot = index_list_find(&route->tiles, tile);
    struct outbox *outbox = NEW(struct outbox);
    outbox->ragged = delivery->ragged;
    outbox->targets = slot < 0 ? &no_pieces : route->targets ? &route->targets[slot] : NULL;
    outbox->point = point;
    VEC_PUSH(&delivery->outboxes, outbox);
    return outbox;
}

void delivery_await(struct delivery *delivery, node_id sorted) {
    VEC_PUSH(&delivery->awaited, sorted);
}

static node_id submit_stage(struct delivery *delivery, ragged_step_fn *function) {
    struct graph *graph = graph_of(delivery->ragged);
    step_create(graph, NODE_INLINE, function, delivery);
    VEC_EACH(id, &delivery->awaited)
        node_depend(graph, *id);
    delivery->awaited.count = 0;
    return node_submit(graph);
}

void delivery_finish(struct delivery *delivery) {
    struct ragged *ragged = delivery->ragged;
    const struct ragged_route *route = delivery->route;
    struct graph *graph = graph_of(ragged);
    node_id packed = submit_stage(delivery, pack);
    delivery_await(delivery, packed);
    for (size_t r = 0; r < route->receives.count; r++)
        delivery_await(delivery,
                       exchange_sized(ragged->exchange, STEP_RECEIVE, route->receives.at[r],
                                      &delivery->received[r], ragged->name, packed));
    node_id merged = submit_stage(delivery, merge);
    delivery_await(delivery, merged);
    for (size_t s = 0; s < route->sends.count; s++)
        delivery_await(delivery, exchange_sized(ragged->exchange, STEP_SEND, route->sends.at[s],
                                                &delivery->sent[s], ragged->name, packed));
    VEC_EACH(piece, &route->pieces) {
        struct deliver_node *node = NODE_NEW(graph, struct deliver_node, NODE_TASK, run_deliver);
        node->delivery = delivery;
        node->piece = *piece;
        node_depend(graph, merged);
        piece_add_writer(&ragged->pieces[*piece], graph);
        delivery_await(delivery, node_submit(graph));
    }
    ragged->last_delivery = submit_stage(delivery, delivery_free);
}
