/* The NCCL channel's own collectives. If the members' parts are contiguous and in order, NCCL uses
 * them in place. Otherwise they are packed in one buffer. Totals go straight to the result if that
 * holds no data to add them to. */
#include "data/transfers/private.h"

/* Each call has three payloads, any of which may be empty. In an all_gather, this rank's input lies
 * between the two outputs. Every other collective has only the first output. */
enum { INPUT, OUTPUT, SECOND_OUTPUT, PAYLOADS };

/* The memory of one call. */
struct call_memory {
    /* The spans at which NCCL's arguments start. One with no instance is not used. */
    struct span data, result, source;
    size_t size;
    size_t starts[PAYLOADS]; /* where each payload lies in the data, in bytes */
};

/* The calls are followed by a call_memory for each, their members' offsets, and their payloads. */
struct collectives_node {
    struct node node;
    struct memory *memory;
    const struct communicator *communicator;
    struct profile_tag tag;
    int64_t sent;
    int next_rank;
    tsr_algorithm algorithm;
    size_t count;
    size_t payloads_start; /* in bytes from the start of the node */
    struct ccl_collective calls[];
};

static struct call_memory *memories_of(struct collectives_node *node) {
    return (struct call_memory *)(node->calls + node->count);
}

static int64_t *offsets_of(struct collectives_node *node, size_t call) {
    return (int64_t *)(memories_of(node) + node->count) +
           call * (size_t)(node->communicator->size + 1);
}

static struct payload *payloads_of(struct collectives_node *node) {
    return (struct payload *)((char *)node + node->payloads_start);
}

/* These two get a call's first payload, and return the next call's. */
static struct payload *prepare_call(const struct mover *mover, const struct call_memory *memory,
                                    struct payload *payload, struct ccl_collective *call) {
    call->result = memory->result.instance ? span_data(&memory->result) : NULL;
    call->source = memory->source.instance ? span_data(&memory->source) : NULL;
    call->data = memory->data.instance ? span_data(&memory->data)
                                       : mover_allocate(mover, memory->size, "a collective");
    if (call->data) payload_pack(mover, payload, (char *)call->data + memory->starts[INPUT]);
    for (int p = 0; p < PAYLOADS; p++)
        payload = payload_next(payload);
    return payload;
}

static struct payload *finish_call(const struct mover *mover, const struct call_memory *memory,
                                   struct payload *payload, const struct ccl_collective *call) {
    for (int p = 0; p < PAYLOADS; p++, payload = payload_next(payload))
        if (payload->is_written && call->data)
            payload_unpack(mover, payload, call->result ?: (char *)call->data + memory->starts[p]);
    if (!memory->data.instance) mover_release(mover, call->data, memory->size);
    return payload;
}

static bool run_collectives(struct node *node, struct queue *queue) {
    struct collectives_node *self = (struct collectives_node *)node;
    struct mover mover = {self->memory, queue};
    const struct call_memory *memories = memories_of(self);
    if (graph_failed(node->graph)) return true;

    struct payload *payload = payloads_of(self);
    for (size_t c = 0; c < self->count; c++) {
        self->calls[c].offsets = offsets_of(self, c);
        payload = prepare_call(&mover, &memories[c], payload, &self->calls[c]);
    }
    struct error error;
    if (!graph_failed(node->graph) && ccl_collectives(self->communicator->group, queue, self->calls,
                                                      self->count, self->algorithm, &error))
        graph_fail(node->graph, &error);

    payload = payloads_of(self);
    for (size_t c = 0; c < self->count; c++)
        payload = finish_call(&mover, &memories[c], payload, &self->calls[c]);
    return true;
}

struct label *ccl_describe_collectives(const struct node *node, struct record *record) {
    const struct collectives_node *self = (const struct collectives_node *)node;
    if (node->run != run_collectives) return NULL;
    profile_ccl_node(node, &self->tag, record);
    record->peer = (uint32_t)self->next_rank;
    if (self->sent) profile_ccl_send(&self->tag, self->next_rank, self->sent, record);
    return self->tag.label;
}

/* A call whose spans have been bound, and whose node has not been made yet. */
struct bound_call {
    VEC(struct span) all, inputs, outputs; /* the first is all the data, in order of member */
    size_t second_output_count;            /* the last of the outputs belong to SECOND_OUTPUT */
    struct span copy_of_source;            /* NCCL copies the source here, if there is a source */
    bool adds_to_zero;                     /* the totals go to a result that held +0 */
    struct call_memory memory;
};

static rank_box_list parts_of(const struct collective *collective, struct rank_box *whole) {
    *whole = (struct rank_box){collective->whole, 0};
    return collective->parts.count ? collective->parts : (rank_box_list){whole, 1, 1};
}

static bool is_input(const struct collective *collective, const struct rank_box *part) {
    if (collective->kind == TSR_ALL_GATHER) return part->rank == collective->me;
    return collective->kind != TSR_BROADCAST || collective->me == collective->root;
}

static bool is_output(const struct collective *collective, const struct rank_box *part) {
    if (collective->kind == TSR_REDUCE_SCATTER) return part->rank == collective->me;
    if (collective->kind == TSR_REDUCE_TO_ONE) return collective->me == collective->root;
    return collective->kind == TSR_ALL_REDUCE || !is_input(collective, part);
}

/* Binds the outputs in the reduction's result, if that saves a copy. */
static void bind_outputs_in_result(struct store *result, struct bound_call *bound, tsr_op op) {
    if (!bound->outputs.count) return;
    enum fold_base base = store_fold_base(result, &bound->outputs.at->box, op);
    if (base == BASE_DATA) return;
    for (size_t s = 1; s < bound->outputs.count; s++)
        if (store_fold_base(result, &bound->outputs.at[s].box, op) != base) return;
    struct span first = store_bind(result, &bound->outputs.at->box, PLACE_GPU);
    if (bound->outputs.count == 1 && spans_are_in_a_row(&first, 1))
        bound->memory.result = first;
    else if (bound->memory.data.instance)
        return;
    bound->adds_to_zero = base == BASE_ZERO;
    VEC_EACH(span, &bound->outputs)
        *span = store_bind(result, &span->box, PLACE_GPU);
}

/* The input may lie in a smaller instance, from which NCCL can read it without an extra copy. */
static void bind_input_as_source(struct store *store, struct bound_call *bound) {
    if (bound->inputs.count != 1 || !bound->memory.data.instance) return;
    struct span *input = bound->inputs.at;
    if (instance_is_valid(input->instance, &input->box)) return;
    struct span source = {store, store_bind_valid(store, &input->box, PLACE_GPU), input->box, NULL};
    if (!source.instance || !spans_are_in_a_row(&source, 1)) return;
    bound->copy_of_source = *input;
    *input = bound->memory.source = source;
}

static void bind_call(const struct native_collective *native, struct bound_call *bound, tsr_op op) {
    const struct collective *collective = &native->collective;
    struct span whole = store_bind(native->store, &collective->whole, PLACE_GPU);
    struct call_memory *memory = &bound->memory;
    struct rank_box only_part;
    rank_box_list parts = parts_of(collective, &only_part);
    VEC_EACH(part, &parts) {
        struct span span = {whole.store, whole.instance, part->box, NULL};
        if (is_input(collective, part)) {
            if (!bound->inputs.count) memory->starts[INPUT] = memory->size;
            VEC_PUSH(&bound->inputs, span);
        }
        if (is_output(collective, part)) {
            if (!bound->outputs.count) memory->starts[OUTPUT] = memory->size;
            if (collective->kind == TSR_ALL_GATHER && part->rank > collective->me &&
                !bound->second_output_count++)
                memory->starts[SECOND_OUTPUT] = memory->size;
            VEC_PUSH(&bound->outputs, span);
        }
        VEC_PUSH(&bound->all, span);
        memory->size += span_size(&span);
    }
    if (spans_are_in_a_row(bound->all.at, bound->all.count)) memory->data = bound->all.at[0];
    if (!op) bind_input_as_source(native->store, bound);
    VEC_EACH(span, &bound->inputs)
        span_fetch(span);
    if (op) bind_outputs_in_result(native->result, bound, op);
}

/* Describes one of a call's payloads, and sets `message` to its spans. */
static struct payload payload_of(const struct bound_call *bound, int which,
                                 struct bound_message *message) {
    bool in_place = bound->memory.data.instance;
    if (which == INPUT) {
        *message = (struct bound_message){
            .action = STEP_SEND, .spans = bound->inputs.at, .span_count = bound->inputs.count};
        return payload_describe(message, PLACE_GPU, in_place);
    }
    size_t first_count = bound->outputs.count - bound->second_output_count;
    *message = (struct bound_message){.action = STEP_RECEIVE,
                                      .op = bound->adds_to_zero ? OP_ADD_TO_ZERO : 0};
    message->span_count = which == OUTPUT ? first_count : bound->second_output_count;
    if (message->span_count)
        message->spans = bound->outputs.at + (which == OUTPUT ? 0 : first_count);
    return payload_describe(message, PLACE_GPU, in_place || bound->memory.result.instance);
}

/* Writes NCCL's arguments for one call into the node that is being built. */
static void set_arguments(struct collectives_node *node, size_t c,
                          const struct collective *collective, const struct bound_call *bound,
                          tsr_op op) {
    tsr_dtype dtype = ccl_dtype(bound->all.at->instance->shape.dtype, op);
    node->calls[c] = (struct ccl_collective){
        .kind = collective->kind, .root = collective->root, .dtype = dtype, .op = op};
    memories_of(node)[c] = bound->memory;

    struct rank_box only_part;
    rank_box_list parts = parts_of(collective, &only_part);
    int64_t *offsets = offsets_of(node, c);
    size_t p = 0, bytes = 0;
    for (int member = 0; member <= node->communicator->size; member++) {
        offsets[member] = (int64_t)(bytes / tsr_dtype_size(dtype));
        for (; p < parts.count && parts.at[p].rank == member; p++)
            bytes += span_size(&bound->all.at[p]);
    }
}

/* Writes a call's payloads into the node that is being built, and returns where the next call's go.
 * Where totals go to the result, the reduction buffer gets the identity. */
static struct payload *attach_call(struct exchange *exchange, struct payload *payload,
                                   struct store *store, const struct bound_call *bound, tsr_op op) {
    for (int p = 0; p < PAYLOADS; p++, payload = payload_next(payload)) {
        struct bound_message message;
        *payload = payload_of(bound, p, &message);
        payload_attach(exchange, payload, &message);
    }
    if (bound->copy_of_source.instance) span_refresh(&bound->copy_of_source);
    VEC_EACH(span, &bound->outputs)
        if (span->store != store) store_fill_identity(store, &span->box, op);
    return payload;
}

void ccl_post_collectives(struct exchange *exchange, const struct native_collective *natives,
                          size_t count, tsr_op op, tsr_algorithm algorithm) {
    struct communicator *communicator = communicator_for(exchange, &natives->collective.group);
    struct bound_call *calls = NEW_ARRAY(struct bound_call, count);
    size_t call_size = sizeof(struct ccl_collective) + sizeof(struct call_memory) +
                       (size_t)(communicator->size + 1) * sizeof(int64_t);
    size_t payloads_start = payload_align(sizeof(struct collectives_node) + count * call_size);
    size_t size = payloads_start;
    for (size_t c = 0; c < count; c++) {
        bind_call(&natives[c], &calls[c], op);
        for (int p = 0; p < PAYLOADS; p++) {
            struct bound_message message;
            struct payload payload = payload_of(&calls[c], p, &message);
            size += sizeof payload + payload_tail_size(&payload);
        }
    }
    struct collectives_node *node =
        node_create(exchange->memory->graph, NODE_CCL, run_collectives, size);
    node->memory = exchange->memory;
    node->communicator = communicator;
    node->tag = (struct profile_tag){natives->store->info->label, natives->collective.kind};
    node->sent = 0;
    node->next_rank = natives->next_rank;
    node->algorithm = algorithm;
    node->count = count;
    node->payloads_start = payloads_start;
    struct payload *payload = payloads_of(node);
    for (size_t c = 0; c < count; c++) {
        set_arguments(node, c, &natives[c].collective, &calls[c], op);
        payload = attach_call(exchange, payload, natives[c].store, &calls[c], op);
        node->sent += natives[c].sent;
        VEC_FREE(&calls[c].all);
        VEC_FREE(&calls[c].inputs);
        VEC_FREE(&calls[c].outputs);
    }
    free(calls);
    exchange->memory->counters->nccl_calls++;
    memory_submit(exchange->memory, NULL);
}
