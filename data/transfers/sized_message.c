/* Messages on the host whose size only the sender knows, and only when its node runs. The size goes
 * first, and the bytes follow if there are any. Both parts are numbered as the node is built. */
#include "data/transfers/private.h"

struct sized_node {
    struct node node;
    struct message size, body;
    struct sized_buffer *buffer;
    struct memory *memory;
    struct profile_tag tag;
    struct interval interval;
};

static void end_body(struct sized_node *self) {
    if (self->tag.label) interval_end(self->tag.label, self->interval);
}

/* Returns whether the node has ended. */
static bool start_body(struct sized_node *self) {
    struct sized_buffer *buffer = self->buffer;
    if (!buffer->size || graph_failed(self->node.graph)) return true;
    if (self->body.send)
        counter_add(&self->memory->counters->sized_bytes_sent, (int64_t)buffer->size);
    else if (!(buffer->data = mover_allocate(&(struct mover){self->memory, &host_queue},
                                             buffer->size, "a message")))
        return true;
    self->body.data = buffer->data;
    self->body.size = buffer->size;
    if (self->tag.label) self->interval = profile_message(&self->node, &self->tag, &self->body);
    if (!network_post(&self->body)) return false;
    end_body(self);
    return true;
}

static void on_size_done(struct message *message, const struct error *error) {
    struct sized_node *self =
        (struct sized_node *)((char *)message - offsetof(struct sized_node, size));
    if (error) graph_fail(self->node.graph, error);
    if (start_body(self)) node_finish(&self->node);
}

static void on_body_done(struct message *message, const struct error *error) {
    struct sized_node *self =
        (struct sized_node *)((char *)message - offsetof(struct sized_node, body));
    if (error) graph_fail(self->node.graph, error);
    end_body(self);
    node_finish(&self->node);
}

static bool run_sized(struct node *node, struct queue *queue) {
    (void)queue;
    struct sized_node *self = (struct sized_node *)node;
    return graph_failed(node->graph) || (network_post(&self->size) && start_body(self));
}

node_id exchange_sized(struct exchange *exchange, enum step_action action, int peer,
                       struct sized_buffer *buffer, const char *region_name, node_id after) {
    struct memory *memory = exchange->memory;
    if (action == STEP_SEND) count_sent(exchange, sizeof buffer->size);
    if (action == STEP_SEND && exchange->explainer) {
        explain_transfer(exchange->explainer, NULL, region_name, 0);
        explain_send(exchange->explainer, peer, sizeof buffer->size, false);
    }
    struct sized_node *node = NODE_NEW(memory->graph, struct sized_node, NODE_INLINE, run_sized);
    node->body = (struct message){.network = exchange->network,
                                  .peer = peer,
                                  .send = action == STEP_SEND,
                                  .done = on_body_done};
    node->size = node->body;
    node->size.data = &buffer->size;
    node->size.size = sizeof buffer->size;
    node->size.done = on_size_done;
    if (exchange->network) {
        network_number(&node->size);
        network_number(&node->body);
    }
    node->buffer = buffer;
    node->memory = memory;
    node->tag = (struct profile_tag){recorder_label(memory->recorder, region_name), 0};
    node_set_peer(&node->node, peer);
    node_depend(memory->graph, after);
    return node_submit(memory->graph);
}
