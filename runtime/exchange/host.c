/* The nodes that send and receive host memory. A dense parcel goes straight from instance to
 * instance. Any other passes through a buffer, which is taken only when the node runs. */
#include "runtime/exchange/private.h"

enum { BUFFER_IN_NODE = 256 };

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
    if (!self->message.send)
        spans_unpack(&mover, self->spans, self->span_count, self->message.data, self->op);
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
    if (message->data && message->send)
        spans_pack(&mover, self->spans, self->span_count, message->data);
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

/* It has either `data`, or spans that pass through a buffer. */
static void begin_message(struct exchange *exchange, const struct parcel *parcel,
                          const struct span *spans, void *data, tsr_op op) {
    size_t span_count = spans ? parcel->count : 0;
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

void host_emit_parcel(struct exchange *exchange, const struct parcel *parcel,
                      const struct span *spans, tsr_op op) {
    count_parcel(exchange, parcel);
    bool in_place = parcel->action != STEP_FOLD && spans_are_in_a_row(spans, parcel->count);
    begin_message(exchange, parcel, in_place ? NULL : spans, in_place ? span_data(spans) : NULL,
                  op);
    spans_use(spans, parcel->count, parcel->action != STEP_SEND);
    memory_submit(exchange->memory, renumber);
}

node_id host_emit_bytes(struct exchange *exchange, enum step_action action, int peer, void *data,
                        size_t size) {
    struct parcel parcel = {.action = action, .peer = peer, .size = size};
    begin_message(exchange, &parcel, NULL, data, 0);
    return node_submit(exchange->memory->graph);
}
