/* Moving elements within a rank: the nodes that fill, copy and fold, and packing for messages. */
#include "runtime/memory/private.h"

/* Smaller moves on the host take less time than handing them to a worker would. */
enum { INLINE_BELOW = 32 << 10 };

struct block instance_block(const struct instance *instance, const struct box *box) {
    struct block block = instance->block;
    EACH_DIM(d)
        block.data += (box->lo[d] - instance->box.lo[d]) * block.stride[d];
    return block;
}

size_t span_size(const struct span *span) {
    return (size_t)box_volume(&span->box) * tsr_dtype_size(span->instance->dtype);
}

/* A move onto the span, from nowhere yet. */
static struct move move_onto(const struct span *span) {
    struct move move = {.to = instance_block(span->instance, &span->box),
                        .dtype = span->instance->dtype};
    EACH_DIM(d)
        move.extent[d] = span->box.hi[d] - span->box.lo[d];
    return move;
}

void *spans_in_a_row(const struct span *spans, size_t count) {
    char *start = instance_block(spans->instance, &spans->box).data;
    size_t offset = 0;
    for (const struct span *span = spans; span < spans + count; span++) {
        struct move move = move_onto(span);
        struct block dense = block_dense(NULL, move.extent, tsr_dtype_size(move.dtype));
        if (span->instance != spans->instance || move.to.data != start + offset) return NULL;
        EACH_DIM(d)
            if (move.extent[d] > 1 && move.to.stride[d] != dense.stride[d]) return NULL;
        offset += span_size(span);
    }
    return start;
}

void *mover_allocate(const struct mover *mover, size_t size, const char *purpose) {
    struct error error;
    void *data = NULL;
    if (mover->stream)
        gpu_allocate(mover->gpu, mover->stream, size, &data, &error);
    else if (!(data = malloc(size)))
        error_format(&error, TSR_ERROR_MEMORY, "out of memory");
    if (data) return data;
    error_prefix(&error, "cannot allocate %zu bytes for %s: ", size, purpose);
    graph_fail(mover->graph, &error);
    return NULL;
}

void mover_release(const struct mover *mover, void *data) {
    struct error error;
    if (!mover->stream)
        free(data);
    else if (data && gpu_release(mover->gpu, mover->stream, data, &error))
        graph_fail(mover->graph, &error);
}

/* Copies, or with an operator folds, within one place. */
static void mover_move(const struct mover *mover, const struct move *move, tsr_op op) {
    struct error error;
    if (!mover->stream && op)
        host_fold(move, op);
    else if (!mover->stream)
        host_copy(move);
    else if (op ? gpu_fold(mover->gpu, mover->stream, move, op, &error)
                : gpu_copy(mover->gpu, mover->stream, move, &error))
        graph_fail(mover->graph, &error);
}

void span_pack(const struct mover *mover, const struct span *span, void *buffer) {
    struct move move = move_onto(span);
    move.from = move.to;
    move.to = block_dense(buffer, move.extent, tsr_dtype_size(move.dtype));
    mover_move(mover, &move, 0);
}

void span_unpack(const struct mover *mover, const struct span *span, void *buffer, tsr_op op) {
    struct move move = move_onto(span);
    move.from = block_dense(buffer, move.extent, tsr_dtype_size(move.dtype));
    mover_move(mover, &move, op);
}

struct move_node {
    struct node node;
    struct gpu *gpu;
    struct span to;
    struct instance *from; /* NULL to fill */
    struct element value;
    tsr_op op;
};

static bool run_move(struct node *node, gpu_stream stream) {
    struct move_node *self = (struct move_node *)node;
    if (graph_failed(node->graph)) return true;
    struct move move = move_onto(&self->to);
    move.from.data = (char *)self->value.bytes;
    if (self->from) move.from = instance_block(self->from, &self->to.box);

    struct error error;
    tsr_status status = TSR_OK;
    if (node->kind == NODE_UPLOAD)
        status = gpu_upload(self->gpu, stream, &move, &error);
    else if (node->kind == NODE_DOWNLOAD)
        status = gpu_download(self->gpu, stream, &move, &error);
    else if (self->from)
        mover_move(&(struct mover){node->graph, self->gpu, stream}, &move, self->op);
    else if (stream)
        status = gpu_fill(self->gpu, stream, &move, &error);
    else
        host_fill(&move);
    if (status) graph_fail(node->graph, &error);
    return true;
}

static struct move_node *move_node_new(const struct span *to, struct instance *from) {
    enum place place = to->instance->place;
    enum node_kind kind = span_size(to) < INLINE_BELOW ? NODE_INLINE : NODE_TASK;
    if (place == PLACE_GPU) kind = NODE_KERNEL;
    if (from && from->place != place) kind = place == PLACE_GPU ? NODE_UPLOAD : NODE_DOWNLOAD;

    struct memory *memory = to->store->memory;
    struct move_node *node = NODE_NEW(memory->graph, struct move_node, kind, run_move);
    node->gpu = memory->gpu;
    node->to = *to;
    node->from = from;
    node->op = 0;
    return node;
}

void emit_fill(const struct span *to, struct element value) {
    move_node_new(to, NULL)->value = value;
    span_refresh(to);
    node_submit(to->store->memory->graph);
}

void emit_refresh(const struct span *to, struct instance *from) {
    move_node_new(to, from);
    span_read(&(struct span){to->store, from, to->box});
    span_refresh(to);
    node_submit(to->store->memory->graph);
}

void emit_fold(const struct span *to, const struct span *from, tsr_op op) {
    move_node_new(to, from->instance)->op = op;
    span_read(from);
    span_write(to);
    node_submit(to->store->memory->graph);
}
