/* The nodes that send and receive host memory. A dense parcel goes straight from instance to
 * instance. Any other passes through a buffer, which is taken only when the node runs. */
#include "data/transfers/private.h"

struct message_node {
    struct node node;
    struct message message;
    struct memory *memory;
    struct cargo cargo;
    struct stretch stretch;
    tsr_op op;
    const struct field_info *info;    /* of the elements, if there is an operator */
    size_t span_count;                /* 0 unless it needs a buffer */
    _Alignas(16) struct span spans[]; /* and after them, the buffer if it is small */
};

struct stretch message_stretch(const struct node *node, const struct cargo *cargo,
                               const struct message *message) {
    struct record record = {.kind = message->send ? RECORD_SEND : RECORD_RECEIVE,
                            .detail = (uint8_t)cargo->kind,
                            .node = node->age,
                            .bytes = (int64_t)message->size,
                            .peer = (uint32_t)message->peer,
                            .message = network_serial(message)};
    return stretch_begin(cargo->label, record);
}

static void wrap_up(struct message_node *self) {
    if (self->cargo.label) stretch_end(self->cargo.label, self->stretch);
    if (!self->span_count) {
        void *data = self->message.data;
        if (self->op)
            op_fold(self->op, self->info->dtype)(data, data,
                                                 (int64_t)self->message.size / self->info->size);
        return;
    }
    struct mover mover = {self->memory, &host_queue};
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
    struct mover mover = {self->memory, &host_queue};

    message->data = self->spans + self->span_count;
    if (message->size > BUFFER_IN_NODE)
        message->data = mover_allocate(&mover, message->size, "a message");
    if (message->data && message->send)
        spans_pack(&mover, self->spans, self->span_count, message->data);
    return message->data != NULL;
}

static bool run_message(struct node *node, struct queue *queue) {
    (void)queue;
    struct message_node *self = (struct message_node *)node;
    if (graph_failed(node->graph) || (self->span_count && !fill_buffer(self))) return true;
    if (self->cargo.label) self->stretch = message_stretch(node, &self->cargo, &self->message);
    if (!network_post(&self->message)) return false;
    wrap_up(self);
    return true;
}

static void renumber(struct node *node) {
    struct message *message = &((struct message_node *)node)->message;
    if (message->network) network_number(message);
}

static struct message_node *begin_message(struct exchange *exchange, enum step_action action,
                                          int peer, size_t size, size_t span_count) {
    size_t room = span_count && size <= BUFFER_IN_NODE ? size : 0;
    struct message_node *node = node_create(exchange->memory->graph, NODE_INLINE, run_message,
                                            sizeof *node + span_count * sizeof(struct span) + room);
    node->message = (struct message){.network = exchange->network,
                                     .size = size,
                                     .peer = peer,
                                     .send = action == STEP_SEND,
                                     .done = on_done};
    node->memory = exchange->memory;
    node->op = 0;
    node->span_count = span_count;
    node_set_peer(&node->node, peer);
    return node;
}

void count_peer_message(struct exchange *exchange, const struct peer_message *peer_message) {
    if (!peer_message_is_sent(peer_message)) return;
    exchange->counters->messages++;
    exchange->counters->bytes_sent += (int64_t)peer_message->size;
}

void host_emit_peer_message(struct exchange *exchange, const struct peer_message *peer_message,
                            const struct span *spans, tsr_op op) {
    count_peer_message(exchange, peer_message);
    bool in_place =
        peer_message->action != STEP_FOLD && spans_are_in_a_row(spans, peer_message->count);
    struct message_node *node =
        begin_message(exchange, peer_message->action, peer_message->peer, peer_message->size,
                      in_place ? 0 : peer_message->count);
    node->cargo = (struct cargo){spans->store->info->label, exchange->kind};
    node->message.data = in_place ? span_data(spans) : NULL;
    node->op = peer_message->action == STEP_FOLD || op == OP_ADD_TO_ZERO ? op : 0;
    node->info = spans->store->info;
    memcpy(node->spans, spans, node->span_count * sizeof *spans);
    renumber(&node->node);
    spans_use(spans, peer_message->count, peer_message->action != STEP_SEND);
    memory_submit(exchange->memory, renumber);
}

node_id host_emit_signal(struct exchange *exchange, const struct signal *signal) {
    struct message_node *node =
        begin_message(exchange, signal->action, signal->peer, signal->size, 0);
    node->cargo = (struct cargo){recorder_label(exchange->memory->recorder, "tsr_control"), 0};
    node->message.data = signal->data;
    node->message.is_reply = signal->is_reply;
    renumber(&node->node);
    node_depend(exchange->memory->graph, signal->after);
    return node_submit(exchange->memory->graph);
}

node_id host_emit_bytes(struct exchange *exchange, enum step_action action, int peer, void *data,
                        size_t size) {
    return host_emit_signal(
        exchange, &(struct signal){.action = action, .peer = peer, .data = data, .size = size});
}
