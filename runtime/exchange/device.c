/* The nodes that move device memory through NCCL, and the communicators that they use. Those are
 * made when first needed, by nodes too, so they take their place in NCCL's one order. */
#include "runtime/exchange/private.h"

struct communicator {
    struct nccl_id id;
    struct nccl_group *group; /* set by its node */
    int me, size;
};

struct nccl_node {
    struct node node;
    struct exchange *exchange;
    struct communicator *communicator;
    tsr_op op;
    size_t span_count, parcel_count;
    struct span *spans;     /* these two are in the node's memory */
    struct parcel *parcels; /* for a collective, one for each member */
    tsr_collective kind;
    tsr_algorithm algorithm;
    int root;
};

/* Takes over the spans and parcels of the round. */
static struct nccl_node *nccl_node_new(struct exchange *exchange, struct communicator *communicator,
                                       node_fn *run, tsr_op op) {
    size_t span_bytes = exchange->spans.count * sizeof(struct span);
    size_t parcel_bytes = exchange->parcels.count * sizeof(struct parcel);
    struct nccl_node *node = node_create(exchange->memory->graph, NODE_NCCL, run,
                                         sizeof *node + span_bytes + parcel_bytes);
    node->exchange = exchange;
    node->communicator = communicator;
    node->op = op;
    node->span_count = exchange->spans.count;
    node->parcel_count = exchange->parcels.count;
    node->spans = (struct span *)(node + 1);
    node->parcels = (struct parcel *)(node->spans + node->span_count);
    if (span_bytes) memcpy(node->spans, exchange->spans.at, span_bytes);
    if (parcel_bytes) memcpy(node->parcels, exchange->parcels.at, parcel_bytes);
    exchange->spans.count = exchange->parcels.count = 0;
    return node;
}

static bool run_create(struct node *node, gpu_stream stream) {
    (void)stream;
    struct nccl_node *self = (struct nccl_node *)node;
    struct communicator *made = self->communicator;
    struct error error;
    if (graph_failed(node->graph)) return true;
    made->group = nccl_group_create(self->exchange->nccl, &made->id, made->me, made->size, &error);
    if (!made->group) graph_fail(node->graph, &error);
    return true;
}

static struct communicator *communicator_for(struct exchange *exchange, const index_list *ranks) {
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
    else if (exchange->nccl && nccl_id_create(exchange->nccl, &made->id, &error))
        graph_fail(graph, &error);
    for (int m = 1; made->me == 0 && m < made->size; m++)
        host_emit_bytes(exchange, STEP_SEND, ranks->at[m], &made->id, sizeof made->id);

    nccl_node_new(exchange, made, run_create, 0);
    node_depend(graph, told);
    node_submit(graph);
    return made;
}

void device_join_world(struct exchange *exchange) {
    if (exchange->world) return;
    index_list all = {0};
    for (int rank = 0; rank < exchange->rank_count; rank++)
        VEC_PUSH(&all, rank);
    exchange->world = communicator_for(exchange, &all);
    VEC_FREE(&all);
}

void device_close(struct exchange *exchange) {
    VEC_EACH(made, &exchange->communicators) {
        if ((*made)->group) nccl_group_destroy((*made)->group);
        free(*made);
    }
    VEC_FREE(&exchange->communicators);
    table_clear(&exchange->by_group, NULL, NULL);
}

static void pack_parcel(const struct mover *mover, const struct nccl_node *self,
                        const struct parcel *parcel, char *buffer) {
    for (size_t s = parcel->first; s < parcel->first + parcel->count; s++) {
        span_pack(mover, &self->spans[s], buffer);
        buffer += span_size(&self->spans[s]);
    }
}

static void unpack_parcel(const struct mover *mover, const struct nccl_node *self,
                          const struct parcel *parcel, char *buffer, tsr_op op) {
    for (size_t s = parcel->first; s < parcel->first + parcel->count; s++) {
        span_unpack(mover, &self->spans[s], buffer, op);
        buffer += span_size(&self->spans[s]);
    }
}

/* NULL if the parcel needs a buffer. */
static void *parcel_in_place(const struct nccl_node *self, const struct parcel *parcel) {
    if (parcel->action == STEP_FOLD) return NULL;
    return spans_in_a_row(&self->spans[parcel->first], parcel->count);
}

static bool run_round(struct node *node, gpu_stream stream) {
    struct nccl_node *self = (struct nccl_node *)node;
    struct mover mover = {self->exchange->memory, stream};
    if (graph_failed(node->graph)) return true;

    struct nccl_message *messages = NEW_ARRAY(struct nccl_message, self->parcel_count);
    for (size_t p = 0; p < self->parcel_count; p++) {
        const struct parcel *parcel = &self->parcels[p];
        bool send = parcel->action == STEP_SEND;
        void *data = parcel_in_place(self, parcel);
        if (!data && (data = mover_allocate(&mover, parcel->size, "a message")) && send)
            pack_parcel(&mover, self, parcel, data);
        messages[p] = (struct nccl_message){data, parcel->size, parcel->peer, send};
    }
    struct error error;
    if (!graph_failed(node->graph) &&
        nccl_exchange(self->communicator->group, stream, messages, self->parcel_count, &error))
        graph_fail(node->graph, &error);

    for (size_t p = 0; p < self->parcel_count; p++) {
        const struct parcel *parcel = &self->parcels[p];
        if (parcel_in_place(self, parcel)) continue;
        tsr_op op = parcel->action == STEP_FOLD ? self->op : 0;
        if (parcel->action != STEP_SEND && !graph_failed(node->graph))
            unpack_parcel(&mover, self, parcel, messages[p].data, op);
        mover_release(&mover, messages[p].data, parcel->size);
    }
    free(messages);
    return true;
}

static void submit(struct exchange *exchange, const struct nccl_node *node) {
    for (const struct parcel *parcel = node->parcels; parcel < node->parcels + node->parcel_count;
         parcel++)
        spans_use(node->spans + parcel->first, parcel->count, parcel->action != STEP_SEND);
    exchange->counters->nccl_calls++;
    node_submit(exchange->memory->graph);
}

void device_add_parcel(struct exchange *exchange, const struct parcel *parcel,
                       const struct span *spans) {
    count_parcel(exchange, parcel);
    VEC_PUSH(&exchange->parcels, *parcel);
    exchange->parcels.at[exchange->parcels.count - 1].first = exchange->spans.count;
    for (size_t s = 0; s < parcel->count; s++)
        VEC_PUSH(&exchange->spans, spans[s]);
}

void device_emit_round(struct exchange *exchange, tsr_op op) {
    submit(exchange, nccl_node_new(exchange, exchange->world, run_round, op));
}

/* In a collective's parcels, STEP_SEND is what the call only reads, STEP_RECEIVE what it only
 * writes, and STEP_FOLD what it does both to. */
static bool run_collective(struct node *node, gpu_stream stream) {
    struct nccl_node *self = (struct nccl_node *)node;
    struct mover mover = {self->exchange->memory, stream};
    if (graph_failed(node->graph)) return true;

    tsr_dtype dtype = self->spans->instance->shape.dtype;
    if (!dtype_is_number(dtype)) dtype = TSR_U8;
    int64_t element = (int64_t)tsr_dtype_size(dtype);
    size_t members = self->parcel_count;
    int64_t *offsets = NEW_ARRAY(int64_t, members + 1);
    for (size_t m = 0; m < members; m++)
        offsets[m + 1] = offsets[m] + (int64_t)self->parcels[m].size / element;

    char *data = spans_in_a_row(self->spans, self->span_count);
    char *buffer = NULL;
    if (!data)
        data = buffer =
            mover_allocate(&mover, (size_t)(offsets[members] * element), "a collective");
    for (size_t m = 0; buffer && m < members; m++)
        if (self->parcels[m].action != STEP_RECEIVE)
            pack_parcel(&mover, self, &self->parcels[m], buffer + offsets[m] * element);

    struct error error;
    struct nccl_collective call = {self->kind, data,     offsets,        self->root,
                                   dtype,      self->op, self->algorithm};
    if (data && nccl_collective(self->communicator->group, stream, &call, &error))
        graph_fail(node->graph, &error);

    for (size_t m = 0; buffer && m < members; m++) {
        bool is_result = self->kind != TSR_REDUCE_SCATTER || (int)m == self->communicator->me;
        if (self->parcels[m].action != STEP_SEND && is_result)
            unpack_parcel(&mover, self, &self->parcels[m], buffer + offsets[m] * element, 0);
    }
    mover_release(&mover, buffer, 0);
    free(offsets);
    return true;
}

static enum step_action action_on(const struct collective *collective, int member) {
    if (collective->kind == TSR_ALL_GATHER)
        return member == collective->me ? STEP_SEND : STEP_RECEIVE;
    if (collective->kind == TSR_BROADCAST)
        return collective->me == collective->root ? STEP_SEND : STEP_RECEIVE;
    return STEP_FOLD;
}

/* What this member would send if the collective were direct. */
static int64_t payload(const struct collective *collective, int64_t whole, int64_t mine) {
    int64_t others = (int64_t)collective->group.count - 1;
    bool is_root = collective->me == collective->root;
    if (collective->kind == TSR_ALL_GATHER) return mine * others;
    if (collective->kind == TSR_REDUCE_SCATTER) return whole - mine;
    if (collective->kind == TSR_BROADCAST) return is_root ? whole * others : 0;
    if (collective->kind == TSR_REDUCE_TO_ONE) return is_root ? 0 : whole;
    return 2 * (whole - whole / (others + 1));
}

/* NCCL's route is its own, so this supposes a ring. There, all but the last pass a broadcast on. */
static void explain_as_ring(const struct exchange *exchange, const struct collective *collective,
                            int element_size, int64_t sent) {
    int next = (collective->me + 1) % (int)collective->group.count;
    if (collective->kind == TSR_BROADCAST)
        sent = next == collective->root ? 0 : box_volume(&collective->whole) * element_size;
    if (sent) explain_send(exchange->explainer, collective->group.at[next], sent, true);
}

void device_emit_collective(struct exchange *exchange, const struct transfer *transfer,
                            const struct collective *collective, tsr_algorithm algorithm) {
    struct communicator *communicator = communicator_for(exchange, &collective->group);
    struct leg whole = {collective->whole, 0};
    leg_list parts = collective->parts.count ? collective->parts : (leg_list){&whole, 1, 1};
    struct instance *instance = store_bind(transfer->store, &whole.box, PLACE_GPU).instance;

    size_t next = 0;
    for (int m = 0; m < communicator->size; m++) {
        struct parcel parcel = {action_on(collective, m), m, next, 0, 0};
        for (; next < parts.count && parts.at[next].rank == m; next++, parcel.count++) {
            struct span span = {transfer->store, instance, parts.at[next].box, NULL};
            if (parcel.action != STEP_RECEIVE) span_fetch(&span);
            VEC_PUSH(&exchange->spans, span);
            parcel.size += span_size(&span);
        }
        VEC_PUSH(&exchange->parcels, parcel);
    }

    struct nccl_node *node = nccl_node_new(exchange, communicator, run_collective, transfer->op);
    node->kind = collective->kind;
    node->algorithm = algorithm;
    node->root = collective->root;
    int64_t sent =
        payload(collective, (int64_t)span_size(&(struct span){NULL, instance, whole.box, NULL}),
                (int64_t)node->parcels[collective->me].size);
    exchange->counters->messages += sent > 0;
    exchange->counters->bytes_sent += sent;
    exchange->counters->collective_bytes[collective->kind] += sent;
    if (exchange->explainer)
        explain_as_ring(exchange, collective, transfer->store->info->size, sent);
    submit(exchange, node);
}
