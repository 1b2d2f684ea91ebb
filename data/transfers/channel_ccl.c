/* The channel between GPUs, over NCCL. One node sends and receives all the messages of a round.
 * Communicators are created when they are first needed. Nodes create them, so that the creation
 * takes its place in the one order that all ranks give their NCCL calls. */
#include "data/transfers/private.h"

struct creating_node {
    struct node node;
    struct ccl *ccl;
    struct communicator *communicator;
};

static bool run_create(struct node *node, struct queue *queue) {
    (void)queue;
    struct creating_node *self = (struct creating_node *)node;
    struct communicator *communicator = self->communicator;
    struct error error;
    if (graph_failed(node->graph)) return true;
    communicator->group =
        ccl_create_comm(self->ccl, &communicator->id, communicator->me, communicator->size, &error);
    if (!communicator->group) graph_fail(node->graph, &error);
    return true;
}

struct communicator *communicator_for(struct exchange *exchange, const int_list *ranks) {
    struct digest key = digest_bytes(DIGEST_EMPTY, ranks->at, ranks->count * sizeof *ranks->at);
    struct communicator *communicator = table_find(&exchange->by_group, key);
    if (communicator) return communicator;
    communicator = NEW(struct communicator);
    communicator->me = index_list_find(ranks, exchange->memory->rank);
    communicator->size = (int)ranks->count;
    table_insert(&exchange->by_group, key, communicator);
    VEC_PUSH(&exchange->communicators, communicator);

    struct graph *graph = exchange->memory->graph;
    struct error error;
    node_id id_received = 0;
    if (communicator->me)
        id_received = control_post_bytes(exchange, STEP_RECEIVE, ranks->at[0], &communicator->id,
                                         sizeof communicator->id);
    else if (exchange->ccl && ccl_create_id(exchange->ccl, &communicator->id, &error))
        graph_fail(graph, &error);
    for (int m = 1; communicator->me == 0 && m < communicator->size; m++)
        control_post_bytes(exchange, STEP_SEND, ranks->at[m], &communicator->id,
                           sizeof communicator->id);

    struct creating_node *node = NODE_NEW(graph, struct creating_node, NODE_CCL, run_create);
    node->ccl = exchange->ccl;
    node->communicator = communicator;
    node_depend(graph, id_received);
    node_submit(graph);
    return communicator;
}

static void join_world(struct exchange *exchange) {
    if (exchange->world) return;
    size_t count = (size_t)exchange->rank_count;
    int_list all = {NEW_ARRAY(int, count), count, count};
    for (int rank = 0; rank < exchange->rank_count; rank++)
        all.at[rank] = rank;
    exchange->world = communicator_for(exchange, &all);
    VEC_FREE(&all);
}

void communicators_destroy(struct exchange *exchange) {
    VEC_EACH(communicator, &exchange->communicators) {
        if ((*communicator)->group) ccl_destroy_comm((*communicator)->group);
        free(*communicator);
    }
    VEC_FREE(&exchange->communicators);
    table_clear(&exchange->by_group, NULL, NULL);
}

/* The messages are followed by a payload for each. */
struct round_node {
    struct node node;
    struct memory *memory;
    const struct communicator *world;
    struct profile_tag tag;
    size_t count;
    struct ccl_message messages[];
};

static size_t payloads_start(size_t count) {
    return payload_align(sizeof(struct round_node) + count * sizeof(struct ccl_message));
}

static struct payload *payloads_of(struct round_node *node) {
    return (struct payload *)((char *)node + payloads_start(node->count));
}

static bool run_round(struct node *node, struct queue *queue) {
    struct round_node *self = (struct round_node *)node;
    struct mover mover = {self->memory, queue};
    if (graph_failed(node->graph)) return true;

    struct payload *payload = payloads_of(self);
    for (size_t m = 0; m < self->count; m++, payload = payload_next(payload))
        self->messages[m].data = payload->in_place ? span_data(payload_spans(payload))
                                                   : payload_take_buffer(&mover, payload);
    struct error error;
    if (!graph_failed(node->graph) &&
        ccl_exchange(self->world->group, queue, self->messages, self->count, &error))
        graph_fail(node->graph, &error);

    payload = payloads_of(self);
    for (size_t m = 0; m < self->count; m++, payload = payload_next(payload))
        payload_finish(&mover, payload, self->messages[m].data);
    return true;
}

struct label *ccl_describe_round(const struct node *node, struct record *record) {
    const struct round_node *self = (const struct round_node *)node;
    if (node->run != run_round) return NULL;
    profile_ccl_node(node, &self->tag, record);
    for (size_t m = 0; m < self->count; m++) {
        const struct ccl_message *message = &self->messages[m];
        if (message->send)
            profile_ccl_send(&self->tag, message->peer, (int64_t)message->size, record);
    }
    return self->tag.label;
}

static void post(struct exchange *exchange, const struct bound_message *message) {
    VEC_PUSH(&exchange->ccl_round, *message);
}

static void end_round(struct exchange *exchange) {
    struct memory *memory = exchange->memory;
    size_t size = payloads_start(exchange->ccl_round.count);
    VEC_EACH(message, &exchange->ccl_round) {
        struct payload payload = payload_for(message, PLACE_GPU);
        size += sizeof payload + payload_tail_size(&payload);
    }
    struct round_node *node = node_create(memory->graph, NODE_CCL, run_round, size);
    node->memory = memory;
    node->world = exchange->world;
    node->tag = profile_tag_of(exchange->ccl_round.at);
    node->count = exchange->ccl_round.count;

    struct payload *payload = payloads_of(node);
    for (size_t m = 0; m < node->count; m++, payload = payload_next(payload)) {
        const struct bound_message *message = &exchange->ccl_round.at[m];
        node->messages[m] =
            (struct ccl_message){NULL, message->size, message->peer, message->action == STEP_SEND};
        *payload = payload_for(message, PLACE_GPU);
        payload_attach(exchange, payload, message);
    }
    exchange->ccl_round.count = 0;
    exchange->memory->counters->nccl_calls++;
    memory_submit(memory, NULL);
}

/* NCCL has a ring for every collective that a plan can contain, but a tree only for all_reduce. */
static bool has_collective(const struct transfer *transfer, tsr_collective kind,
                           tsr_algorithm algorithm) {
    if (transfer->op >= FIRST_USER_OP || !ccl_dtype(transfer->store->info->dtype, transfer->op))
        return false;
    if (algorithm == TSR_ALGORITHM_TREE) return kind == TSR_ALL_REDUCE;
    return algorithm == TSR_ALGORITHM_RING || algorithm >= TSR_ALGORITHM_NCCL;
}

const struct channel ccl_channel = {.place = PLACE_GPU,
                                    .post = post,
                                    .join = join_world,
                                    .end_round = end_round,
                                    .has_collective = has_collective,
                                    .post_collectives = ccl_post_collectives};
