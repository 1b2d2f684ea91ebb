/* The node by which two ranks exchange their totals so far, and both add them up. It is one node
 * because a fold that waited for the send before it would wait for the peer's fold. Both ends put
 * the lower rank's operand first, so that they get the same bits even from zeros and NaNs. */
#include "runtime/exchange/private.h"

#include <stdatomic.h>

enum { BUFFER_IN_NODE = 256 };

struct swap_node {
    struct node node;
    struct message ours, theirs;
    atomic_int unfinished; /* of the two */
    struct memory *memory;
    struct span span;
    void *in_place; /* the span's memory, if it is dense */
    fold_fn *fold;
    int64_t count;
    bool is_lower;
    _Alignas(16) char buffer[]; /* for both, if they are small */
};

/* Returns whether that was the last message, and so the node has done its work. */
static bool end_message(struct swap_node *self) {
    if (atomic_fetch_sub(&self->unfinished, 1) > 1) return false;
    struct mover mover = {.memory = self->memory};
    void *total = self->is_lower ? self->ours.data : self->theirs.data;
    self->fold(total, self->is_lower ? self->theirs.data : self->ours.data, self->count);
    if (!self->in_place)
        span_unpack(&mover, &self->span, total, 0);
    else if (total != self->in_place)
        memcpy(self->in_place, total, self->ours.size);
    if (self->theirs.data != self->buffer)
        mover_release(&mover, self->theirs.data, 2 * self->ours.size);
    return true;
}

static void on_done(struct message *message, const struct error *error) {
    size_t offset =
        message->send ? offsetof(struct swap_node, ours) : offsetof(struct swap_node, theirs);
    struct swap_node *self = (struct swap_node *)((char *)message - offset);
    if (error) graph_fail(self->node.graph, error);
    if (end_message(self)) node_finish(&self->node);
}

static bool run_swap(struct node *node, gpu_stream stream) {
    (void)stream;
    struct swap_node *self = (struct swap_node *)node;
    struct mover mover = {.memory = self->memory};
    size_t size = self->ours.size;
    if (graph_failed(node->graph)) return true;
    char *buffer =
        size > BUFFER_IN_NODE ? mover_allocate(&mover, 2 * size, "a message") : self->buffer;
    if (!buffer) return true;

    self->theirs.data = buffer;
    self->ours.data = self->in_place ? self->in_place : buffer + size;
    if (!self->in_place) span_pack(&mover, &self->span, self->ours.data);
    atomic_init(&self->unfinished, 2);
    if (network_post(&self->ours)) end_message(self);
    return network_post(&self->theirs) && end_message(self);
}

static void renumber(struct node *node) {
    struct swap_node *self = (struct swap_node *)node;
    if (!self->ours.network) return;
    network_number(&self->ours);
    network_number(&self->theirs);
}

void host_emit_swap(struct exchange *exchange, const struct parcel *parcel, const struct span *span,
                    tsr_op op) {
    struct memory *memory = exchange->memory;
    size_t size = sizeof(struct swap_node) + (parcel->size > BUFFER_IN_NODE ? 0 : 2 * parcel->size);
    struct swap_node *node = node_create(memory->graph, NODE_INLINE, run_swap, size);
    node->theirs = (struct message){
        .network = exchange->network, .size = parcel->size, .peer = parcel->peer, .done = on_done};
    node->ours = node->theirs;
    node->ours.send = true;
    node->memory = memory;
    node->span = *span;
    node->in_place = spans_in_a_row(span, 1);
    node->fold = fold_for(memory, op, span->store->info->dtype);
    node->count = box_volume(&span->box);
    node->is_lower = exchange->rank < parcel->peer;
    renumber(&node->node);

    count_parcel(exchange, parcel);
    spans_use(span, 1, true);
    if (memory->tape) tape_take(memory->tape, renumber);
    node_submit(memory->graph);
}
