/* The nodes that send and receive device memory through NCCL, and the communicators that they use.
 * Those are made when first needed, by nodes too, so they take their place in NCCL's one order. */
#include "data/transfers/private.h"

struct creating_node {
    struct node node;
    struct ccl *nccl;
    struct communicator *communicator;
};

struct round_node {
    struct node node;
    struct memory *memory;
    const struct communicator *world;
    struct cargo cargo;
    tsr_op op;
    size_t count;
    struct post {
        struct peer_message peer_message;
        bool in_place; /* or else it passes through a buffer */
    } posts[];         /* then a message for each, and then their spans */
};

static bool run_create(struct node *node, struct queue *queue) {
    (void)queue;
    struct creating_node *self = (struct creating_node *)node;
    struct communicator *made = self->communicator;
    struct error error;
    if (graph_failed(node->graph)) return true;
    made->group = ccl_create_comm(self->nccl, &made->id, made->me, made->size, &error);
    if (!made->group) graph_fail(node->graph, &error);
    return true;
}

struct communicator *communicator_for(struct exchange *exchange, const int_list *ranks) {
    struct digest key = digest_bytes(DIGEST_EMPTY, ranks->at, ranks->count * sizeof *ranks->at);
    struct communicator *made = table_find(&exchange->by_group, key);
    if (made) return made;
    made = NEW(struct communicator);
    made->me = index_list_find(ranks, exchange->rank);
    made->size = (int)ranks->count;
    table_insert(&exchange->by_group, key, made);
    VEC_PUSH(&exchange->communicators, made);

    struct graph *graph = exchange->memory->graph;
    struct error error;
    node_id told = 0;
    if (made->me)
        told = host_emit_bytes(exchange, STEP_RECEIVE, ranks->at[0], &made->id, sizeof made->id);
    else if (exchange->nccl && ccl_create_id(exchange->nccl, &made->id, &error))
        graph_fail(graph, &error);
    for (int m = 1; made->me == 0 && m < made->size; m++)
        host_emit_bytes(exchange, STEP_SEND, ranks->at[m], &made->id, sizeof made->id);

    struct creating_node *node = NODE_NEW(graph, struct creating_node, NODE_CCL, run_create);
    node->nccl = exchange->nccl;
    node->communicator = made;
    node_depend(graph, told);
    node_submit(graph);
    return made;
}

void device_join_world(struct exchange *exchange) {
    if (exchange->world) return;
    size_t count = (size_t)exchange->rank_count;
    int_list all = {NEW_ARRAY(int, count), count, count};
    for (int rank = 0; rank < exchange->rank_count; rank++)
        all.at[rank] = rank;
    exchange->world = communicator_for(exchange, &all);
    VEC_FREE(&all);
}

void device_close_communicators(struct exchange *exchange) {
    VEC_EACH(made, &exchange->communicators) {
        if ((*made)->group) ccl_destroy_comm((*made)->group);
        free(*made);
    }
    VEC_FREE(&exchange->communicators);
    table_clear(&exchange->by_group, NULL, NULL);
}

static struct ccl_message *messages_of(struct round_node *node) {
    return (struct ccl_message *)(node->posts + node->count);
}

static struct span *spans_of(struct round_node *node) {
    return (struct span *)(messages_of(node) + node->count);
}

static bool run_round(struct node *node, struct queue *queue) {
    struct round_node *self = (struct round_node *)node;
    struct mover mover = {self->memory, queue};
    struct ccl_message *messages = messages_of(self);
    if (graph_failed(node->graph)) return true;

    for (size_t p = 0; p < self->count; p++) {
        const struct peer_message *peer_message = &self->posts[p].peer_message;
        const struct span *spans = spans_of(self) + peer_message->first;
        bool send = peer_message->action == STEP_SEND;
        void *data = self->posts[p].in_place ? span_data(spans) : NULL;
        if (!data && (data = mover_allocate(&mover, peer_message->size, "a message")) && send)
            spans_pack(&mover, spans, peer_message->count, data);
        messages[p] = (struct ccl_message){data, peer_message->size, peer_message->peer, send};
    }
    struct error error;
    if (!graph_failed(node->graph) &&
        ccl_exchange(self->world->group, queue, messages, self->count, &error))
        graph_fail(node->graph, &error);

    for (size_t p = 0; p < self->count; p++) {
        const struct peer_message *peer_message = &self->posts[p].peer_message;
        if (self->posts[p].in_place) continue;
        if (peer_message->action != STEP_SEND && !graph_failed(node->graph))
            spans_unpack(&mover, spans_of(self) + peer_message->first, peer_message->count,
                         messages[p].data, peer_message->action == STEP_FOLD ? self->op : 0);
        mover_release(&mover, messages[p].data, peer_message->size);
    }
    return true;
}

struct label *device_describe(const struct node *node, struct record *record) {
    const struct round_node *self = (const struct round_node *)node;
    if (node->run != run_round) return NULL;
    *record = (struct record){
        .kind = RECORD_NCCL, .detail = (uint8_t)self->cargo.kind, .node = node->age};
    for (const struct post *post = self->posts; post < self->posts + self->count; post++) {
        if (post->peer_message.action != STEP_SEND) continue;
        struct record share = {.kind = RECORD_SHARE, .node = node->age};
        share.peer = (uint32_t)post->peer_message.peer;
        record->bytes += share.bytes = (int64_t)post->peer_message.size;
        recorder_add(self->cargo.label->recorder, &share);
    }
    return self->cargo.label;
}

void device_add_peer_message(struct exchange *exchange, const struct peer_message *peer_message) {
    count_peer_message(exchange, peer_message);
    VEC_PUSH(&exchange->round, *peer_message);
}

void device_emit_round(struct exchange *exchange, tsr_op op) {
    struct memory *memory = exchange->memory;
    size_t count = exchange->round.count;
    size_t size = sizeof(struct round_node) + count * sizeof(struct post);
    VEC_EACH(peer_message, &exchange->round)
        size += sizeof(struct ccl_message) + peer_message->count * sizeof(struct span);
    struct round_node *node = node_create(memory->graph, NODE_CCL, run_round, size);
    node->memory = memory;
    node->world = exchange->world;
    node->cargo =
        (struct cargo){exchange->transfer_schedule.spans.at->store->info->label, exchange->kind};
    node->op = op;
    node->count = count;

    for (size_t p = 0, first = 0; p < count; p++) {
        struct peer_message peer_message = exchange->round.at[p];
        const struct span *spans = exchange->transfer_schedule.spans.at + peer_message.first;
        bool in_place =
            peer_message.action != STEP_FOLD && spans_are_in_a_row(spans, peer_message.count);
        if (!in_place) exchange->counters->gpu_copies += (int64_t)peer_message.count;
        memcpy(spans_of(node) + first, spans, peer_message.count * sizeof *spans);
        spans_use(spans, peer_message.count, peer_message.action != STEP_SEND);
        peer_message.first = first;
        node->posts[p] = (struct post){peer_message, in_place};
        first += peer_message.count;
    }
    exchange->round.count = 0;
    exchange->counters->nccl_calls++;
    memory_submit(memory, NULL);
}
