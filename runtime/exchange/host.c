/* The nodes that send and receive host memory. A dense parcel goes straight from instance to
 * instance. Any other passes through a buffer, which is taken only when the node runs. */
#include "runtime/exchange/private.h"

enum { BUFFER_IN_NODE = 256 };

struct message_node {
    struct node node;
    struct message message;
    struct memory *memory;
    tsr_op op;
    bool buffered;
    size_t span_count;
    _Alignas(16) struct span spans[]; /* and after them, the buffer if it is small */
};

static void wrap_up(struct message_node *self) {
    if (!self->buffered) return;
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

static bool find_data(struct message_node *self) {
    struct message *message = &self->message;
    message->data = self->op ? NULL : spans_in_a_row(self->spans, self->span_count);
    if (message->data) return true;

    struct mover mover = {.memory = self->memory};
    self->buffered = true;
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
    if (graph_failed(node->graph) || (self->span_count && !find_data(self))) return true;
    if (!network_post(&self->message)) return false;
    wrap_up(self);
    return true;
}

static struct message_node *message_node_new(struct exchange *exchange,
                                             const struct parcel *parcel) {
    size_t size = sizeof(struct message_node) + parcel->count * sizeof(struct span);
    if (parcel->size <= BUFFER_IN_NODE) size += parcel->size;
    struct message_node *node =
        node_create(exchange->memory->graph, NODE_INLINE, run_message, size);
    node->message = (struct message){.size = parcel->size,
                                     .peer = parcel->peer,
                                     .send = parcel->action == STEP_SEND,
                                     .done = on_done};
    if (exchange->network) network_number(exchange->network, &node->message);
    node->memory = exchange->memory;
    node->op = 0;
    node->buffered = false;
    node->span_count = parcel->count;
    return node;
}

void host_emit_parcel(struct exchange *exchange, const struct parcel *parcel, tsr_op op) {
    struct message_node *node = message_node_new(exchange, parcel);
    if (parcel->action == STEP_FOLD) node->op = op;
    memcpy(node->spans, exchange->spans.at + parcel->first, parcel->count * sizeof *node->spans);
    spans_use(node->spans, parcel->count, parcel->action != STEP_SEND);
    node_submit(exchange->memory->graph);
}

node_id host_emit_bytes(struct exchange *exchange, enum step_action action, int peer, void *data,
                        size_t size) {
    struct parcel parcel = {.action = action, .peer = peer, .size = size};
    message_node_new(exchange, &parcel)->message.data = data;
    return node_submit(exchange->memory->graph);
}
