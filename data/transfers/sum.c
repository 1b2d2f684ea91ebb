/* The node that adds what a peer sends to what this rank has. In a swap it also sends its own. That
 * is one node because a fold that waited for the send before it would wait for the peer's fold.
 * Both ends of a swap put the lower rank's operand first, so that they get the same bits even from
 * zeros and NaNs. */
#include "data/transfers/private.h"

#include <stdatomic.h>

struct sum_node {
    struct node node;
    struct message ours, theirs; /* the first is sent only in a swap */
    struct cargo cargo;
    struct stretch stretches[2]; /* by whether the message is sent */
    atomic_int unfinished;       /* of the two */
    bool swaps, theirs_first;
    struct memory *memory;
    tsr_op op;
    fold_fn *fold;
    int64_t count;
    char *total;                      /* NULL if the spans are not dense, and so are packed */
    size_t room;                      /* of the buffer */
    size_t span_count;                /* 0 unless they are packed */
    _Alignas(16) struct span spans[]; /* and after them, the buffer if it is small */
};

static void fold_both(void *argument) {
    const struct sum_node *self = argument;
    if (self->theirs_first)
        self->fold(self->theirs.data, self->ours.data, self->count);
    else
        self->fold(self->ours.data, self->theirs.data, self->count);
}

static void add(struct sum_node *self) {
    struct mover mover = {self->memory, &host_queue};
    char *first = self->theirs_first ? self->theirs.data : self->ours.data;
    fold_run(self->memory, self->op, fold_both, self);
    if (!self->total)
        spans_unpack(&mover, self->spans, self->span_count, first, 0);
    else if (first != self->total)
        memcpy(self->total, first, self->theirs.size);
    if (self->room > BUFFER_IN_NODE) mover_release(&mover, self->theirs.data, self->room);
}

/* Returns whether that was the last message, and so the node has done its work. */
static bool end_message(struct sum_node *self, bool is_sent) {
    if (self->cargo.label) stretch_end(self->cargo.label, self->stretches[is_sent]);
    if (self->swaps && atomic_fetch_sub(&self->unfinished, 1) > 1) return false;
    add(self);
    return true;
}

static void on_done(struct message *message, const struct error *error) {
    size_t offset =
        message->send ? offsetof(struct sum_node, ours) : offsetof(struct sum_node, theirs);
    struct sum_node *self = (struct sum_node *)((char *)message - offset);
    if (error) graph_fail(self->node.graph, error);
    if (end_message(self, message->send)) node_finish(&self->node);
}

static bool post(struct sum_node *self, struct message *message) {
    if (self->cargo.label)
        self->stretches[message->send] = message_stretch(&self->node, &self->cargo, message);
    return network_post(message);
}

static bool run_sum(struct node *node, struct queue *queue) {
    (void)queue;
    struct sum_node *self = (struct sum_node *)node;
    struct mover mover = {self->memory, &host_queue};
    if (graph_failed(node->graph)) return true;
    char *buffer = self->room ? (char *)(self->spans + self->span_count) : self->total;
    if (self->room > BUFFER_IN_NODE && !(buffer = mover_allocate(&mover, self->room, "a message")))
        return true;

    self->theirs.data = buffer;
    if (!self->total) {
        self->ours.data = buffer + self->theirs.size;
        spans_pack(&mover, self->spans, self->span_count, self->ours.data);
    }
    atomic_init(&self->unfinished, self->swaps + 1);
    if (self->swaps && post(self, &self->ours)) {
        atomic_init(&self->unfinished, 1);
        if (self->cargo.label) stretch_end(self->cargo.label, self->stretches[true]);
    }
    return post(self, &self->theirs) && end_message(self, false);
}

static void renumber(struct node *node) {
    struct sum_node *self = (struct sum_node *)node;
    if (!self->theirs.network) return;
    if (self->swaps) network_number(&self->ours);
    network_number(&self->theirs);
}

void host_emit_sum(struct exchange *exchange, const struct peer_message *peer_message,
                   const struct span *spans, const struct span *total, tsr_op op) {
    struct memory *memory = exchange->memory;
    const struct field_info *info = spans->store->info;
    bool is_dense = spans_are_in_a_row(spans, peer_message->count);
    bool swaps = peer_message->action == STEP_SWAP;
    bool theirs_first = swaps ? peer_message->peer < exchange->rank : total != NULL;
    size_t span_count = is_dense ? 0 : peer_message->count;
    size_t room = total ? 0 : is_dense ? peer_message->size : 2 * peer_message->size;

    struct sum_node *node =
        node_create(memory->graph, NODE_INLINE, run_sum,
                    sizeof *node + span_count * sizeof *spans + (room > BUFFER_IN_NODE ? 0 : room));
    node->theirs = (struct message){.network = exchange->network,
                                    .size = peer_message->size,
                                    .peer = peer_message->peer,
                                    .done = on_done};
    node->ours = node->theirs;
    node->ours.send = true;
    node->ours.data = is_dense ? span_data(spans) : NULL;
    node_set_peer(&node->node, peer_message->peer);
    node->cargo = (struct cargo){info->label, exchange->kind};
    node->swaps = swaps;
    node->theirs_first = theirs_first;
    node->memory = memory;
    node->op = op;
    node->fold = fold_for(memory, op, info->dtype);
    node->count = (int64_t)peer_message->size / info->size;
    node->total = total ? span_data(total) : node->ours.data;
    node->room = room;
    node->span_count = span_count;
    memcpy(node->spans, spans, span_count * sizeof *spans);
    renumber(&node->node);

    count_peer_message(exchange, peer_message);
    spans_use(spans, peer_message->count, !total || !theirs_first);
    if (total) span_write(total);
    memory_submit(memory, renumber);
}
