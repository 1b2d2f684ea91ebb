/* The nodes that send and receive host memory. A dense parcel goes straight from instance to
 * instance. Any other passes through a buffer, which is taken only when the node runs. */
#include "runtime/exchange/private.h"

enum {
    BUFFER_IN_NODE = 256,
    HELD_BELOW = 8 << 10 /* from here on, a copy costs more than a message */
};

struct message_node {
    struct node node;
    struct message message;
    struct memory *memory;
    tsr_op op;
    size_t span_count;                /* 0 unless it needs a buffer */
    _Alignas(16) struct span spans[]; /* and after them, the buffer if it is small */
};

static void wrap_up(struct message_node *self) {
    if (!self->span_count) return;
    struct mover mover = {.memory = self->memory};
    char *next = self->message.data;
    for (size_t s = 0; !self->message.send && s < self->span_count; s++) {
        span_unpack(&mover, &self->spans[s], next, self->op);
        next += span_size(&self->spans[s]);
    }
    if (self->message.size > BUFFER_IN_NODE)
        mover_release(&mover, self->message.data, self->message.size);
}

static void on_done(struct message *message, const struct error *error) {
    struct message_node *self =
        (struct message_node *)((char *)message - offsetof(struct message_node, message));
    if (error) graph_fail(self->node.graph, error);
    wrap_up(self);
    node_finish(&self->node);
}

static bool fill_buffer(struct message_node *self) {
    struct message *message = &self->message;

    struct mover mover = {.memory = self->memory};

    message->data = self->spans + self->span_count;
    if (message->size > BUFFER_IN_NODE)
        message->data = mover_allocate(&mover, message->size, "a message");
    char *next = message->data;
    for (size_t s = 0; next && message->send && s < self->span_count; s++) {
        span_pack(&mover, &self->spans[s], next);
        next += span_size(&self->spans[s]);
    }
    return message->data != NULL;
}

static bool run_message(struct node *node, gpu_stream stream) {
    (void)stream;
    struct message_node *self = (struct message_node *)node;
    if (graph_failed(node->graph) || (self->span_count && !fill_buffer(self))) return true;
    if (!network_post(&self->message)) return false;
    wrap_up(self);
    return true;
}

static void renumber(struct node *node) {
    struct message *message = &((struct message_node *)node)->message;
    if (message->network) network_number(message);
}

/* With no `data`, the spans pass through a buffer. */
static void begin_message(struct exchange *exchange, const struct parcel *parcel,
                          const struct span *spans, void *data, tsr_op op) {
    size_t span_count = data && parcel->action != STEP_FOLD ? 0 : parcel->count;
    size_t size = sizeof(struct message_node) + span_count * sizeof(struct span);
    if (span_count && parcel->size <= BUFFER_IN_NODE) size += parcel->size;
    struct message_node *node =
        node_create(exchange->memory->graph, NODE_INLINE, run_message, size);
    node->message.data = data;
    node->message.size = parcel->size;
    node->message.peer = parcel->peer;
    node->message.send = parcel->action == STEP_SEND;
    node->message.done = on_done;
    node->message.network = exchange->network;
    renumber(&node->node);
    node->memory = exchange->memory;
    node->op = parcel->action == STEP_FOLD ? op : 0;
    node->span_count = span_count;
    for (size_t s = 0; s < span_count; s++)
        node->spans[s] = spans[s];
}

void count_parcel(struct exchange *exchange, const struct parcel *parcel) {
    if (!parcel_is_sent(parcel)) return;
    exchange->counters->messages++;
    exchange->counters->bytes_sent += (int64_t)parcel->size;
}

static bool hold(struct exchange *exchange, const struct parcel *parcel, const struct span *spans) {
    if (!exchange->may_hold || parcel->size >= HELD_BELOW) return false;
    VEC_PUSH(&exchange->held, *parcel);
    exchange->held.at[exchange->held.count - 1].first = exchange->held_spans.count;
    for (size_t s = 0; s < parcel->count; s++)
        VEC_PUSH(&exchange->held_spans, spans[s]);
    return true;
}

void host_emit_parcel(struct exchange *exchange, const struct parcel *parcel,
                      const struct span *spans, tsr_op op) {
    if (hold(exchange, parcel, spans)) return;
    count_parcel(exchange, parcel);
    begin_message(exchange, parcel, spans, spans_in_a_row(spans, parcel->count), op);
    spans_use(spans, parcel->count, parcel->action != STEP_SEND);
    if (exchange->memory->tape) tape_take(exchange->memory->tape, renumber);
    node_submit(exchange->memory->graph);
}

static bool goes_after(const struct parcel *a, const struct parcel *b) {
    return a->action != b->action ? a->action > b->action : a->peer > b->peer;
}

/* Stable. They come as a few sorted runs, and a rank has few neighbours. */
static void sort_parcels(struct parcel *parcels, size_t count) {
    for (size_t next = 1; next < count; next++) {
        struct parcel parcel = parcels[next];
        size_t at = next;
        for (; at && goes_after(&parcels[at - 1], &parcel); at--)
            parcels[at] = parcels[at - 1];
        parcels[at] = parcel;
    }
}

void exchange_flush(struct exchange *exchange) {
    const struct parcel *held = exchange->held.at;
    size_t count = exchange->held.count;
    sort_parcels(exchange->held.at, count);
    for (size_t first = 0, end = 0; first < count; first = end) {
        struct parcel all = {held[first].action, held[first].peer, 0, 0, 0};
        for (; end < count && !goes_after(&held[end], &all); end++) {
            for (size_t s = 0; s < held[end].count; s++)
                VEC_PUSH(&exchange->spans, exchange->held_spans.at[held[end].first + s]);
            all.size += held[end].size;
        }
        all.count = exchange->spans.count;
        host_emit_parcel(exchange, &all, exchange->spans.at, 0);
        exchange->spans.count = 0;
    }
    exchange->held.count = exchange->held_spans.count = 0;
}

node_id host_emit_bytes(struct exchange *exchange, enum step_action action, int peer, void *data,
                        size_t size) {
    struct parcel parcel = {.action = action, .peer = peer, .size = size};
    begin_message(exchange, &parcel, NULL, data, 0);
    return node_submit(exchange->memory->graph);
}
