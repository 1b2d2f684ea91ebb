/* The channel between host memories, over transport/network.h. Each message is one inline node. A
 * contiguous message goes straight from instance to instance. Any other passes through a buffer,
 * which is taken only when the node runs. */
#include "data/transfers/private.h"

#include <stdatomic.h>

/* ---- One send or one receive ---- */

struct message_node {
    struct node node;
    struct message message;
    struct memory *memory;
    struct profile_tag tag;
    struct interval interval;
    bool has_buffer, was_sent;
    struct payload payload; /* must be last */
};

static inline void finish_message(struct message_node *self) {
    if (self->tag.label) interval_end(self->tag.label, self->interval);
    payload_finish(&(struct mover){self->memory, &host_queue}, &self->payload, self->message.data);
}

static void on_message_done(struct message *message, const struct error *error) {
    struct message_node *self =
        (struct message_node *)((char *)message - offsetof(struct message_node, message));
    if (error) graph_fail(self->node.graph, error);
    finish_message(self);
    node_finish(&self->node);
}

/* Returns false if the node must skip its work. A node that has taken its buffer does not. */
static inline bool prepare_message(struct message_node *self) {
    if (self->has_buffer) return true;
    if (graph_failed(self->node.graph)) return false;
    if (self->payload.in_place) return true;
    self->message.data =
        payload_take_buffer(&(struct mover){self->memory, &host_queue}, &self->payload);
    return self->has_buffer = self->message.data != NULL;
}

static enum try_result try_message(struct message_node *self) {
    if (!prepare_message(self)) return TRY_ENDED;
    if (!self->was_sent && !network_try(&self->message))
        return self->message.send ? TRY_MUST_RUN : TRY_AGAIN;
    finish_message(self);
    return TRY_ENDED;
}

static bool run_message(struct node *node, struct queue *queue) {
    (void)queue;
    struct message_node *self = (struct message_node *)node;
    if (!prepare_message(self)) return true;
    if (self->tag.label) self->interval = profile_message(node, &self->tag, &self->message);
    if (!self->was_sent && !network_post(&self->message)) return false;
    finish_message(self);
    return true;
}

/* A replayed copy of the node needs a new number too. A dry run has no network. */
static void number_message(struct node *node) {
    struct message_node *self = (struct message_node *)node;
    self->has_buffer = self->was_sent = false;
    if (self->message.network) network_number(&self->message);
}

static inline struct message_node *message_node_create(struct exchange *exchange,
                                                       enum step_action action, int peer,
                                                       struct payload payload) {
    struct message_node *node = node_create(exchange->memory->graph, NODE_INLINE, run_message,
                                            sizeof *node + payload_tail_size(&payload));
    node->message = (struct message){.network = exchange->network,
                                     .size = payload.size,
                                     .peer = peer,
                                     .send = action == STEP_SEND,
                                     .done = on_message_done};
    node->memory = exchange->memory;
    node->payload = payload;
    node_set_peer(&node->node, peer);
    return node;
}

static void post_message(struct exchange *exchange, const struct bound_message *message) {
    struct message_node *node = message_node_create(exchange, message->action, message->peer,
                                                    payload_for(message, PLACE_HOST));
    node->tag = profile_tag_of(message);
    if (node->payload.in_place) node->message.data = span_data(message->spans);
    number_message(&node->node);
    payload_attach(exchange, &node->payload, message);
    memory_submit(exchange->memory, number_message);
}

node_id control_post(struct exchange *exchange, const struct control_message *control) {
    struct payload payload = {.size = control->size, .place = PLACE_HOST, .in_place = true};
    struct message_node *node =
        message_node_create(exchange, control->action, control->peer, payload);
    node->tag = (struct profile_tag){recorder_label(exchange->memory->recorder, "tsr_control"), 0};
    node->message.data = control->data;
    node->message.is_reply = control->is_reply;
    number_message(&node->node);
    node_depend(exchange->memory->graph, control->after);
    return node_submit(exchange->memory->graph);
}

node_id control_post_bytes(struct exchange *exchange, enum step_action action, int peer, void *data,
                           size_t size) {
    struct control_message control = {.action = action, .peer = peer, .data = data, .size = size};
    return control_post(exchange, &control);
}

/* ---- A swap, or a fold into contiguous memory ---- */

/* This node folds the peer's data with this rank's, and in a swap it also sends this rank's. A swap
 * is one node because a fold that depended on a separate send would wait for the peer's fold. Both
 * ends of a swap put the lower rank's operand first, so that they get the same bits even from zeros
 * and NaNs. */
struct fold_node {
    struct node node;
    struct message ours, theirs; /* the first is sent only in a swap */
    struct profile_tag tag;
    struct interval intervals[2]; /* indexed by whether the message is sent */
    atomic_int unfinished;        /* how many of the two messages have not ended */
    bool theirs_first;
    bool is_prepared, must_send;
    tsr_op op;
    struct memory *memory;
    fold_fn *fold;
    int64_t count; /* of elements */
    char *total;   /* where the result goes, or NULL if it is unpacked into the spans */
    /* This rank's operand, which must be last. Its buffer holds the operand if that is packed, and
     * then the peer's. There is no buffer if the peer's operand can be received in `total`. */
    struct payload payload;
};

static void fold_operands(void *argument) {
    const struct fold_node *self = argument;
    if (self->theirs_first)
        self->fold(self->theirs.data, self->ours.data, self->count);
    else
        self->fold(self->ours.data, self->theirs.data, self->count);
}

static void finish_fold(struct fold_node *self) {
    struct mover mover = {self->memory, &host_queue};
    char *result = self->theirs_first ? self->theirs.data : self->ours.data;
    fold_run(self->memory, self->op, fold_operands, self);
    if (!self->total)
        payload_unpack(&mover, &self->payload, result);
    else if (result != self->total)
        memcpy(self->total, result, self->payload.size);
    payload_release_buffer(&mover, &self->payload,
                           self->total ? self->theirs.data : self->ours.data);
}

/* Returns whether that was the node's last message, in which case the fold has been done. */
static bool end_fold_message(struct fold_node *self, bool is_sent) {
    if (self->tag.label) interval_end(self->tag.label, self->intervals[is_sent]);
    if (self->must_send && atomic_fetch_sub(&self->unfinished, 1) > 1) return false;
    finish_fold(self);
    return true;
}

static void on_fold_message_done(struct message *message, const struct error *error) {
    size_t offset =
        message->send ? offsetof(struct fold_node, ours) : offsetof(struct fold_node, theirs);
    struct fold_node *self = (struct fold_node *)((char *)message - offset);
    if (error) graph_fail(self->node.graph, error);
    if (end_fold_message(self, message->send)) node_finish(&self->node);
}

static bool start_fold_message(struct fold_node *self, struct message *message) {
    if (self->tag.label)
        self->intervals[message->send] = profile_message(&self->node, &self->tag, message);
    return network_post(message);
}

/* Returns false if the node must skip its work. A node that has been prepared does not. */
static inline bool prepare_fold(struct fold_node *self) {
    struct payload *payload = &self->payload;
    if (self->is_prepared) return true;
    if (graph_failed(self->node.graph)) return false;
    self->theirs.data = self->total;
    if (payload->buffer_size) {
        char *buffer = payload_take_buffer(&(struct mover){self->memory, &host_queue}, payload);
        if (!buffer) return false;
        if (!payload->in_place) self->ours.data = buffer;
        self->theirs.data = buffer + payload->buffer_size - payload->size;
    }
    return self->is_prepared = true;
}

static enum try_result try_fold(struct fold_node *self) {
    if (!prepare_fold(self)) return TRY_ENDED;
    if (self->must_send && !network_try(&self->ours)) return TRY_MUST_RUN;
    self->must_send = false;
    if (!network_try(&self->theirs)) return TRY_AGAIN;
    finish_fold(self);
    return TRY_ENDED;
}

static bool run_fold(struct node *node, struct queue *queue) {
    (void)queue;
    struct fold_node *self = (struct fold_node *)node;
    if (!prepare_fold(self)) return true;
    atomic_init(&self->unfinished, 2);
    if (self->must_send && start_fold_message(self, &self->ours)) {
        self->must_send = false;
        if (self->tag.label) interval_end(self->tag.label, self->intervals[true]);
    }
    return start_fold_message(self, &self->theirs) && end_fold_message(self, false);
}

static void number_fold(struct node *node) {
    struct fold_node *self = (struct fold_node *)node;
    self->is_prepared = false;
    self->must_send = self->payload.is_sent;
    if (!self->theirs.network) return;
    if (self->payload.is_sent) network_number(&self->ours);
    network_number(&self->theirs);
}

static void post_fold(struct exchange *exchange, const struct bound_message *message) {
    struct memory *memory = exchange->memory;
    const struct span *total = message->total;
    bool theirs_first =
        message->action == STEP_SWAP ? message->peer < exchange->memory->rank : total != NULL;
    struct payload payload = payload_describe(message, PLACE_HOST, message->is_contiguous);
    payload.op = 0; /* the node folds before it unpacks */
    payload.is_written = !total || !theirs_first;
    payload.buffer_size = total ? 0 : payload.in_place ? message->size : 2 * message->size;

    struct fold_node *node = node_create(memory->graph, NODE_INLINE, run_fold,
                                         sizeof *node + payload_tail_size(&payload));
    node->theirs = (struct message){.network = exchange->network,
                                    .size = message->size,
                                    .peer = message->peer,
                                    .done = on_fold_message_done};
    node->ours = node->theirs;
    node->ours.send = true;
    node->ours.data = payload.in_place ? span_data(message->spans) : NULL;
    node_set_peer(&node->node, message->peer);
    node->tag = profile_tag_of(message);
    node->theirs_first = theirs_first;
    node->op = message->op;
    node->memory = memory;
    node->fold = fold_for(memory, message->op, payload.dtype);
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a message to fold has a span
    node->count = (int64_t)message->size / payload.element_size;
    node->total = total ? span_data(total) : node->ours.data;
    node->payload = payload;
    number_fold(&node->node);

    payload_attach(exchange, &node->payload, message);
    if (total) span_write(total);
    memory_submit(memory, number_fold);
}

static void post(struct exchange *exchange, const struct bound_message *message) {
    if (message->action == STEP_SWAP || (message->action == STEP_FOLD && message->is_contiguous))
        post_fold(exchange, message);
    else
        post_message(exchange, message);
}

bool exchange_node_is_direct(const struct node *node) {
    const struct message_node *single = (const struct message_node *)node;
    const struct fold_node *fold = (const struct fold_node *)node;
    if (node->run == run_message)
        return single->message.network && !single->tag.label && network_is_direct(&single->message);
    return node->run == run_fold && fold->theirs.network && !fold->tag.label &&
           network_is_direct(&fold->theirs);
}

enum try_result exchange_node_try(struct node *node) {
    return node->run == run_fold ? try_fold((struct fold_node *)node)
                                 : try_message((struct message_node *)node);
}

int exchange_node_recipient(const struct node *node) {
    const struct message_node *single = (const struct message_node *)node;
    const struct fold_node *fold = (const struct fold_node *)node;
    if (node->run == run_fold) return fold->payload.is_sent ? fold->ours.peer : -1;
    return single->message.send ? single->message.peer : -1;
}

/* The send that a node has yet to make, once its data is ready; or NULL. */
static struct message *prepare_send(struct node *node) {
    struct fold_node *fold = (struct fold_node *)node;
    struct message_node *single = (struct message_node *)node;
    if (node->run == run_fold) return fold->must_send && prepare_fold(fold) ? &fold->ours : NULL;
    return single->message.send && !single->was_sent && prepare_message(single) ? &single->message
                                                                                : NULL;
}

void exchange_nodes_send(struct node *const *nodes, int count) {
    struct message *sends[MOST_SENT_TOGETHER];
    struct node *senders[MOST_SENT_TOGETHER];
    int found = 0;
    for (int n = 0; n < count; n++)
        if ((sends[found] = prepare_send(nodes[n])) && sends[found]->peer == sends[0]->peer)
            senders[found++] = nodes[n];
    for (int n = found ? network_try_sends(sends, found) : 0; n-- > 0;) {
        if (senders[n]->run == run_fold)
            ((struct fold_node *)senders[n])->must_send = false;
        else
            ((struct message_node *)senders[n])->was_sent = true;
    }
}

const struct channel host_channel = {.place = PLACE_HOST, .has_fused_folds = true, .post = post};
