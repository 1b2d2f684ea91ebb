/* The node that has NCCL do its own collectives. Data that lies in a row, member after member, is
 * used where it is. Totals go straight to the result if that holds nothing to add them to. */
#include "data/transfers/private.h"

/* A span, and its place in the collective's data. */
struct slice {
    struct span span;
    size_t at;
    bool is_given, is_got;
};

struct binding {
    /* Where each starts; with no instance if there is none, or it is not in a row. */
    struct span data, result, source;
    size_t slice_count; /* 0 unless the data is packed */
    size_t size;
    bool adds_to_zero; /* the totals go to a result that held +0: see BASE_ZERO */
};

/* After the calls come a binding for each, their offsets, and their slices. */
struct nccl_calls_node {
    struct node node;
    struct memory *memory;
    const struct communicator *communicator;
    struct label *label;
    int64_t sent;
    int next_rank;
    tsr_algorithm algorithm;
    size_t count;
    struct ccl_collective calls[];
};

static struct binding *bindings_of(struct nccl_calls_node *node) {
    return (struct binding *)(node->calls + node->count);
}

static int64_t *offsets_of(struct nccl_calls_node *node, size_t call) {
    return (int64_t *)(bindings_of(node) + node->count) +
           call * (size_t)(node->communicator->size + 1);
}

static struct slice *slices_of(struct nccl_calls_node *node) {
    return (struct slice *)offsets_of(node, node->count);
}

static void prepare(const struct mover *mover, const struct binding *binding,
                    const struct slice *slices, struct ccl_collective *call) {
    call->result = binding->result.instance ? span_data(&binding->result) : NULL;
    call->source = binding->source.instance ? span_data(&binding->source) : NULL;
    call->data = binding->slice_count ? mover_allocate(mover, binding->size, "a collective")
                                      : span_data(&binding->data);
    for (size_t s = 0; call->data && s < binding->slice_count; s++)
        if (slices[s].is_given)
            span_pack(mover, &slices[s].span, (char *)call->data + slices[s].at);
}

static void wrap_up(const struct mover *mover, const struct binding *binding,
                    const struct slice *slices, const struct ccl_collective *call) {
    tsr_op op = binding->adds_to_zero ? OP_ADD_TO_ZERO : 0;
    if (op && call->result) span_unpack(mover, &binding->result, call->result, op);
    if (!binding->slice_count || !call->data) return;
    for (size_t s = 0; !call->result && s < binding->slice_count; s++)
        if (slices[s].is_got)
            span_unpack(mover, &slices[s].span, (char *)call->data + slices[s].at, op);
    mover_release(mover, call->data, binding->size);
}

static bool run_nccl_calls(struct node *node, struct queue *queue) {
    struct nccl_calls_node *self = (struct nccl_calls_node *)node;
    struct mover mover = {self->memory, queue};
    const struct binding *bindings = bindings_of(self);
    if (graph_failed(node->graph)) return true;

    const struct slice *slices = slices_of(self);
    for (size_t c = 0; c < self->count; slices += bindings[c++].slice_count) {
        self->calls[c].offsets = offsets_of(self, c);
        prepare(&mover, &bindings[c], slices, &self->calls[c]);
    }
    struct error error;
    if (!graph_failed(node->graph) && ccl_collectives(self->communicator->group, queue, self->calls,
                                                      self->count, self->algorithm, &error))
        graph_fail(node->graph, &error);

    slices = slices_of(self);
    for (size_t c = 0; c < self->count; slices += bindings[c++].slice_count)
        wrap_up(&mover, &bindings[c], slices, &self->calls[c]);
    return true;
}

struct label *nccl_calls_describe(const struct node *node, struct record *record) {
    const struct nccl_calls_node *self = (const struct nccl_calls_node *)node;
    if (node->run != run_nccl_calls) return NULL;
    *record = (struct record){.kind = RECORD_SHARE, .node = node->age, .bytes = self->sent};
    record->peer = (uint32_t)self->next_rank;
    if (self->sent) recorder_add(self->label->recorder, record);
    record->kind = RECORD_NCCL;
    record->detail = (uint8_t)self->calls->kind;
    return self->label;
}

/* An errand whose spans have been bound. */
struct bound {
    VEC(struct span) all, given, got; /* the first is the whole, in order of member */
    struct span own;                  /* which is copied from the source, if there is one */
    struct binding binding;
};

static leg_list parts_of(const struct collective *collective, struct leg *whole) {
    *whole = (struct leg){collective->whole, 0};
    return collective->parts.count ? collective->parts : (leg_list){whole, 1, 1};
}

static bool is_given(const struct collective *collective, const struct leg *part) {
    if (collective->kind == TSR_ALL_GATHER) return part->rank == collective->me;
    return collective->kind != TSR_BROADCAST || collective->me == collective->root;
}

static bool is_got(const struct collective *collective, const struct leg *part) {
    if (collective->kind == TSR_REDUCE_SCATTER) return part->rank == collective->me;
    if (collective->kind == TSR_REDUCE_TO_ONE) return collective->me == collective->root;
    return collective->kind == TSR_ALL_REDUCE || !is_given(collective, part);
}

/* Moves the spans that get totals to the result, if that saves a copy. */
static void aim_at_result(const struct nccl_call *nccl_call, struct bound *bound, tsr_op op) {
    if (!op || !bound->got.count) return;
    enum fold_base base = store_fold_base(nccl_call->result, &bound->got.at->box, op);
    if (base == BASE_DATA) return;
    for (size_t s = 1; s < bound->got.count; s++)
        if (store_fold_base(nccl_call->result, &bound->got.at[s].box, op) != base) return;
    struct span first = store_bind(nccl_call->result, &bound->got.at->box, PLACE_GPU);
    bool in_a_row = bound->got.count == 1 && spans_are_in_a_row(&first, 1);
    if (in_a_row) bound->binding.result = first;
    if (!in_a_row && !bound->binding.slice_count) return;
    bound->binding.adds_to_zero = base == BASE_ZERO;
    VEC_EACH(span, &bound->got)
        *span = store_bind(nccl_call->result, &span->box, PLACE_GPU);
}

/* What is given may lie in a smaller instance, from which NCCL can as well take it. */
static void give_from_source(const struct nccl_call *nccl_call, struct bound *bound) {
    if (bound->given.count != 1 || bound->binding.slice_count) return;
    struct span *given = bound->given.at;
    struct span source = store_bind(nccl_call->store, &given->box, PLACE_GPU);
    if (source.instance == given->instance || !spans_are_in_a_row(&source, 1)) return;
    bound->own = *given;
    *given = bound->binding.source = source;
}

static void bind(const struct nccl_call *nccl_call, struct bound *bound, tsr_op op) {
    const struct collective *collective = &nccl_call->collective;
    struct span whole = store_bind(nccl_call->store, &collective->whole, PLACE_GPU);
    struct leg room;
    leg_list parts = parts_of(collective, &room);
    VEC_EACH(part, &parts) {
        struct span span = {whole.store, whole.instance, part->box, NULL};
        VEC_PUSH(&bound->all, span);
        if (is_given(collective, part)) VEC_PUSH(&bound->given, span);
        if (is_got(collective, part)) VEC_PUSH(&bound->got, span);
    }
    bound->binding.size = span_size(&whole);
    if (spans_are_in_a_row(bound->all.at, bound->all.count))
        bound->binding.data = bound->all.at[0];
    else
        bound->binding.slice_count = bound->given.count + bound->got.count;
    if (!op) give_from_source(nccl_call, bound);
    VEC_EACH(span, &bound->given)
        span_fetch(span);
    aim_at_result(nccl_call, bound, op);
}

/* Writes one call into the node that is being built, and returns the slice after its own. */
static struct slice *describe(struct nccl_calls_node *node, size_t c,
                              const struct collective *collective, const struct bound *bound,
                              tsr_op op, struct slice *slice) {
    tsr_dtype dtype = bound->all.at->instance->shape.dtype;
    if (!dtype_is_number(dtype)) dtype = TSR_U8;
    node->calls[c] = (struct ccl_collective){
        .kind = collective->kind, .root = collective->root, .dtype = dtype, .op = op};
    bindings_of(node)[c] = bound->binding;

    struct leg room;
    leg_list parts = parts_of(collective, &room);
    int64_t *offsets = offsets_of(node, c);
    size_t p = 0, at = 0, got = 0;
    for (int member = 0; member <= node->communicator->size; member++) {
        offsets[member] = (int64_t)(at / tsr_dtype_size(dtype));
        for (; p < parts.count && parts.at[p].rank == member;
             at += span_size(&bound->all.at[p++])) {
            if (!bound->binding.slice_count) continue;
            if (is_given(collective, &parts.at[p]))
                *slice++ = (struct slice){bound->all.at[p], at, .is_given = true};
            if (is_got(collective, &parts.at[p]))
                *slice++ = (struct slice){bound->got.at[got++], at, .is_got = true};
        }
    }
    return slice;
}

/* For the node that is being built. Totals that go to the result leave the identity behind. */
static void use_and_free(const struct nccl_call *nccl_call, struct bound *bound, tsr_op op) {
    struct store *store = nccl_call->store;
    spans_use(bound->given.at, bound->given.count, false);
    spans_use(bound->got.at, bound->got.count, true);
    if (bound->own.instance) span_refresh(&bound->own);
    VEC_EACH(span, &bound->got)
        if (span->store != store)
            store_fill(store, &span->box, operator_identity(store->memory, op, store->info->dtype));
    if (bound->binding.slice_count)
        store->memory->counters->gpu_copies +=
            (int64_t)(bound->given.count + (bound->binding.result.instance ? 0 : bound->got.count));
    VEC_FREE(&bound->all);
    VEC_FREE(&bound->given);
    VEC_FREE(&bound->got);
}

static int next_in_ring(const struct collective *collective) {
    return collective->group.at[(collective->me + 1) % (int)collective->group.count];
}

void nccl_calls_emit(struct exchange *exchange, const struct nccl_call *nccl_calls, size_t count,
                     tsr_op op, tsr_algorithm algorithm) {
    struct communicator *communicator = communicator_for(exchange, &nccl_calls->collective.group);
    struct bound *bounds = NEW_ARRAY(struct bound, count);
    size_t size = sizeof(struct nccl_calls_node);
    for (size_t e = 0; e < count; e++) {
        bind(&nccl_calls[e], &bounds[e], op);
        size += sizeof(struct ccl_collective) + sizeof(struct binding) +
                (size_t)(communicator->size + 1) * sizeof(int64_t) +
                bounds[e].binding.slice_count * sizeof(struct slice);
    }
    struct nccl_calls_node *node =
        node_create(exchange->memory->graph, NODE_CCL, run_nccl_calls, size);
    node->memory = exchange->memory;
    node->communicator = communicator;
    node->label = nccl_calls->store->info->label;
    node->sent = 0;
    node->next_rank = next_in_ring(&nccl_calls->collective);
    node->algorithm = algorithm;
    node->count = count;
    struct slice *slice = slices_of(node);
    for (size_t e = 0; e < count; e++) {
        slice = describe(node, e, &nccl_calls[e].collective, &bounds[e], op, slice);
        use_and_free(&nccl_calls[e], &bounds[e], op);
        node->sent += nccl_calls[e].sent;
    }
    free(bounds);
    exchange->counters->nccl_calls++;
    memory_submit(exchange->memory, NULL);
}

/* What this member would send if the collective were direct. */
static int64_t payload(const struct collective *collective, const struct store *store) {
    int64_t whole = collective_bytes(collective, store);
    int64_t mine = 0;
    VEC_EACH(part, &collective->parts)
        if (part->rank == collective->me) mine += box_volume(&part->box) * store->info->size;
    int64_t others = (int64_t)collective->group.count - 1;
    bool is_root = collective->me == collective->root;
    if (collective->kind == TSR_ALL_GATHER) return mine * others;
    if (collective->kind == TSR_REDUCE_SCATTER) return whole - mine;
    if (collective->kind == TSR_BROADCAST) return is_root ? whole * others : 0;
    if (collective->kind == TSR_REDUCE_TO_ONE) return is_root ? 0 : whole;
    return 2 * (whole - whole / (others + 1));
}

void nccl_call_count(struct exchange *exchange, struct nccl_call *nccl_call) {
    const struct collective *collective = &nccl_call->collective;
    int64_t sent = payload(collective, nccl_call->store);
    exchange->counters->messages += sent > 0;
    exchange->counters->bytes_sent += sent;
    exchange->counters->collective_bytes[collective->kind] += sent;

    /* NCCL's route is its own, so this supposes a ring. There, all but the last pass a broadcast
     * on. */
    int next = next_in_ring(collective);
    if (collective->kind == TSR_BROADCAST)
        sent = next == collective->group.at[collective->root]
                   ? 0
                   : collective_bytes(collective, nccl_call->store);
    nccl_call->sent = sent;
    if (sent && exchange->explainer) explain_send(exchange->explainer, next, sent, true);
}
