/* Moving elements within a rank: the nodes that fill, copy, convert and fold, and packing for
 * messages. */
#include "runtime/memory/private.h"

/* Smaller moves on the host take less time than handing them to a worker would. */
enum { INLINE_BELOW = 64 << 10, LAST = TSR_MAX_DIMS - 1 };

size_t span_size(const struct span *span) {
    int64_t count = span->excerpt ? span->excerpt->count : box_volume(&span->box);
    return (size_t)(count * span->instance->shape.element_size);
}

static tsr_view span_view(const struct span *span) {
    return instance_view(span->instance, &span->box);
}

/* The same elements, packed at `data`. */
static tsr_view dense_view(const tsr_view *like, void *data) {
    tsr_view view = *like;
    int64_t stride = 1;
    view.data = data;
    for (int d = LAST; d >= 0; d--) {
        view.stride[d] = stride;
        stride *= view.hi[d] - view.lo[d];
    }
    return view;
}

/* Elements that are not numbers move as their bytes. */
static struct move move_between(const tsr_view *to, const tsr_view *from) {
    struct move move = {.to.data = to->data, .from.data = from->data, .dtype = to->dtype};
    EACH_DIM(d) {
        move.extent[d] = to->hi[d] - to->lo[d];
        move.to.stride[d] = to->stride[d] * to->element_size;
        move.from.stride[d] = from->stride[d] * to->element_size;
    }
    if (dtype_is_number(to->dtype)) return move;
    move.dtype = TSR_U8;
    move.extent[LAST] *= to->element_size;
    move.to.stride[LAST] = move.from.stride[LAST] = 1;
    return move;
}

static bool is_dense(const struct span *span) {
    int64_t stride = 1;
    for (int d = LAST; d >= 0; d--) {
        int64_t extent = span->box.hi[d] - span->box.lo[d];
        if (extent > 1 && span->instance->shape.stride[d] != stride) return false;
        stride *= extent;
    }
    return !span->excerpt;
}

bool spans_are_in_a_row(const struct span *spans, size_t count) {
    const struct instance *instance = spans->instance;
    int64_t next = instance_offset(instance, &spans->box);
    for (const struct span *span = spans; span < spans + count; span++) {
        if (span->instance != instance || !is_dense(span) ||
            instance_offset(instance, &span->box) != next)
            return false;
        next += (int64_t)span_size(span);
    }
    return true;
}

void *mover_allocate(const struct mover *mover, size_t size, const char *purpose) {
    struct error error;
    void *data = NULL;
    if (mover->stream)
        gpu_allocate(mover->memory->gpu, mover->stream, size, &data, &error);
    else if ((data = pool_take(&mover->memory->buffers, size)))
        memory_account(mover->memory, (int64_t)size);
    else
        error_format(&error, TSR_ERROR_MEMORY, "out of memory");
    if (data) return data;
    error_prefix(&error, "rank %d cannot allocate %zu bytes for %s: ", mover->memory->rank, size,
                 purpose);
    graph_fail(mover->memory->graph, &error);
    return NULL;
}

void mover_release(const struct mover *mover, void *data, size_t size) {
    struct error error;
    if (data && !mover->stream) {
        memory_account(mover->memory, -(int64_t)size);
        pool_give_back(&mover->memory->buffers, data, size);
    } else if (data && gpu_release(mover->memory->gpu, mover->stream, data, &error)) {
        graph_fail(mover->memory->graph, &error);
    }
}

fold_fn *fold_for(const struct memory *memory, tsr_op op, tsr_dtype dtype) {
    if (!op) return NULL;
    return op >= FIRST_USER_OP ? memory->user_ops[op]->fold : op_fold(op, dtype);
}

/* Copies, or with an operator folds, within one place. */
static void mover_move(const struct mover *mover, const tsr_view *to, const tsr_view *from,
                       tsr_op op) {
    struct memory *memory = mover->memory;
    struct move move = move_between(to, from);
    struct error error;
    if (!mover->stream && op)
        host_fold_with(&move, fold_for(memory, op, to->dtype),
                       dtype_is_number(to->dtype) ? 1 : to->element_size);
    else if (!mover->stream)
        host_copy(&move);
    else if (op ? gpu_fold(memory->gpu, mover->stream, &move, op, &error)
                : gpu_copy(memory->gpu, mover->stream, &move, &error))
        graph_fail(memory->graph, &error);
}

void mover_copy(const struct mover *mover, const tsr_view *to, const tsr_view *from) {
    mover_move(mover, to, from, 0);
}

/* One side of a move by runs: an excerpt of a view, or with none, a dense buffer. */
struct side {
    const struct excerpt *excerpt;
    tsr_view view;
};

static inline char *run_start(const struct side *side, size_t r, int64_t done) {
    const tsr_view *view = &side->view;
    int64_t offset = done;
    if (side->excerpt && view->dims == 1) {
        offset = side->excerpt->frame.box.lo[0] + side->excerpt->runs.at[r].lo - view->lo[0];
    } else if (side->excerpt) {
        struct box box = frame_run_box(&side->excerpt->frame, side->excerpt->runs.at[r]);
        offset = TSR_OFFSET4_(*view, box.lo[0], box.lo[1], box.lo[2], box.lo[3]);
    }
    return (char *)view->data + offset * view->element_size;
}

static void move_runs(const struct side *to, const struct side *from, fold_fn *fold) {
    const run_list *runs = to->excerpt ? &to->excerpt->runs : &from->excerpt->runs;
    int64_t size = to->view.element_size;
    int64_t done = 0;
    for (size_t r = 0; r < runs->count; r++) {
        int64_t length = runs->at[r].hi - runs->at[r].lo;
        char *target = run_start(to, r, done);
        const char *source = run_start(from, r, done);
        if (fold)
            fold(target, source, length);
        else if (length * size == 8)
            memcpy(target, source, 8);
        else
            memcpy(target, source, (size_t)(length * size));
        done += length;
    }
}

/* Runs of an element or two cost a mispredicted branch each. Returns false if the size has no such
 * loop. */
static bool pick_one_by_one(void *buffer, const struct side *from) {
    const struct excerpt *excerpt = from->excerpt;
    int64_t size = from->view.element_size;
    int64_t shift = excerpt->frame.box.lo[0] - from->view.lo[0];
    const uint32_t *indices = excerpt->indices;
    const char *data = from->view.data;
    int64_t count = excerpt->count;
    for (int64_t i = 0; size == 8 && i < count; i++)
        memcpy((char *)buffer + 8 * i, data + 8 * (shift + indices[i]), 8);
    for (int64_t i = 0; size == 4 && i < count; i++)
        memcpy((char *)buffer + 4 * i, data + 4 * (shift + indices[i]), 4);
    return size == 8 || size == 4;
}

static void move_sides(const struct mover *mover, const struct side *to, const struct side *from,
                       tsr_op op) {
    if (to->excerpt || from->excerpt)
        move_runs(to, from, fold_for(mover->memory, op, to->view.dtype));
    else
        mover_move(mover, &to->view, &from->view, op);
}

void span_pack(const struct mover *mover, const struct span *span, void *buffer) {
    struct side from = {span->excerpt, span_view(span)};
    if (from.excerpt && from.excerpt->indices && pick_one_by_one(buffer, &from)) return;
    move_sides(mover, &(struct side){NULL, dense_view(&from.view, buffer)}, &from, 0);
}

void span_unpack(const struct mover *mover, const struct span *span, void *buffer, tsr_op op) {
    struct side to = {span->excerpt, span_view(span)};
    move_sides(mover, &to, &(struct side){NULL, dense_view(&to.view, buffer)}, op);
}

void spans_pack(const struct mover *mover, const struct span *spans, size_t count, char *buffer) {
    for (const struct span *span = spans; span < spans + count; buffer += span_size(span++))
        span_pack(mover, span, buffer);
}

void spans_unpack(const struct mover *mover, const struct span *spans, size_t count, char *buffer,
                  tsr_op op) {
    for (const struct span *span = spans; span < spans + count; buffer += span_size(span++))
        span_unpack(mover, span, buffer, op);
}

struct move_node {
    struct node node;
    struct memory *memory;
    struct label *label;
    size_t size;
    struct element value;
    tsr_op op;
    bool may_pin;
    size_t count;
    struct pair {
        struct span to, from; /* from no instance, for a fill */
    } pairs[];
};

/* Whole instances, since a tiled one is seen only from its corner. */
static struct conversion conversion_onto(const struct span *to) {
    struct conversion conversion = {.to = instance_view(to->instance, &to->instance->box)};
    memcpy(conversion.lo, to->box.lo, sizeof conversion.lo);
    memcpy(conversion.hi, to->box.hi, sizeof conversion.hi);
    return conversion;
}

static tsr_status fill(const struct move_node *self, const struct pair *pair, gpu_stream stream,
                       struct error *error) {
    static const char zeros[TSR_MAX_ELEMENT];
    const tsr_view *shape = &pair->to.instance->shape;
    const void *value = self->value.bytes;
    if ((size_t)shape->element_size > sizeof self->value) value = self->value.large;
    if (!self->value.large) value = zeros;

    if (pair->to.instance->plain && (dtype_is_number(shape->dtype) || value == zeros)) {
        tsr_view to = span_view(&pair->to);
        struct move move = move_between(&to, &to);
        move.from.data = (char *)value;
        if (stream) return gpu_fill(self->memory->gpu, stream, &move, error);
        host_fill(&move);
        return TSR_OK;
    }
    struct conversion conversion = conversion_onto(&pair->to);
    conversion.from = conversion.to;
    conversion.from.order = TSR_ROW_MAJOR;
    conversion.from.data = (void *)value;
    memset(conversion.from.stride, 0, sizeof conversion.from.stride);
    host_convert(&conversion);
    return TSR_OK;
}

/* Pinning costs about as much as a copy, so it is done once all of the memory has crossed. */
static void pin_if_reused(const struct memory *memory, struct allocation *allocation, size_t size) {
    if (allocation->crossed == SIZE_MAX) return;
    if (allocation->crossed < allocation->size / 4 * 3) {
        allocation->crossed += size;
        return;
    }
    graph_drain_gpu(memory->graph);
    allocation->is_pinned = gpu_pin(memory->gpu, allocation->raw, allocation->size);
    allocation->crossed = SIZE_MAX;
}

static tsr_status copy(const struct move_node *self, const struct pair *pair, gpu_stream stream,
                       struct error *error) {
    struct gpu *gpu = self->memory->gpu;
    const struct instance *source = pair->from.instance;
    if (!source->plain || !pair->to.instance->plain) {
        struct conversion conversion = conversion_onto(&pair->to);
        conversion.from = instance_view(source, &source->box);
        if (stream) return gpu_convert(gpu, stream, &conversion, error);
        host_convert(&conversion);
        return TSR_OK;
    }
    struct side to = {pair->to.excerpt, span_view(&pair->to)};
    struct side from = {pair->from.excerpt, span_view(&pair->from)};
    if (source->place == pair->to.instance->place) {
        move_sides(&(struct mover){self->memory, stream}, &to, &from, self->op);
        return TSR_OK;
    }
    const struct span *on_host = source->place == PLACE_HOST ? &pair->from : &pair->to;
    if (self->may_pin)
        pin_if_reused(self->memory, on_host->instance->allocation, span_size(on_host));
    struct move move = move_between(&to.view, &from.view);
    return (source->place == PLACE_HOST ? gpu_upload : gpu_download)(gpu, stream, &move, error);
}

static struct record record_of(const struct move_node *self) {
    enum copy_detail detail = self->op ? COPY_FOLD : COPY_PLAIN;
    if (!self->pairs->from.instance) detail = COPY_FILL;
    if (self->node.kind == NODE_UPLOAD) detail = COPY_UPLOAD;
    if (self->node.kind == NODE_DOWNLOAD) detail = COPY_DOWNLOAD;
    return (struct record){.kind = RECORD_COPY,
                           .detail = (uint8_t)detail,
                           .node = self->node.age,
                           .bytes = (int64_t)self->size};
}

static bool run_move(struct node *node, gpu_stream stream) {
    struct move_node *self = (struct move_node *)node;
    const struct label *label = stream ? NULL : self->label;
    struct stretch stretch = label ? stretch_begin(label, record_of(self)) : (struct stretch){0};
    struct error error;
    for (const struct pair *pair = self->pairs; pair < self->pairs + self->count; pair++)
        if (!graph_failed(node->graph) &&
            (pair->from.instance ? copy : fill)(self, pair, stream, &error))
            graph_fail(node->graph, &error);
    if (label) stretch_end(label, stretch);
    return true;
}

struct label *move_describe(const struct node *node, struct record *record) {
    if (node->run != run_move) return NULL;
    *record = record_of((const struct move_node *)node);
    return ((const struct move_node *)node)->label;
}

static bool sign_move(const struct node *node, struct signature *signature) {
    const struct move_node *self = (const struct move_node *)node;
    struct digest work = digest_add(DIGEST_EMPTY, self->op);
    for (const struct pair *pair = self->pairs; pair < self->pairs + self->count; pair++) {
        work = instance_sign(work, pair->to.instance, &pair->to.box);
        work = pair->from.instance ? instance_sign(work, pair->from.instance, &pair->from.box)
                                   : digest_bytes(work, &self->value, sizeof self->value);
    }
    *signature = (struct signature){.work = work};
    return true;
}

static struct move_node *move_node_new(const struct span *to, const struct span *from,
                                       size_t count) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += span_size(&to[i]);
    enum place place = to->instance->place;
    enum node_kind kind = size < INLINE_BELOW ? NODE_INLINE : NODE_TASK;
    if (place == PLACE_GPU) kind = NODE_KERNEL;
    if (from && from->instance->place != place)
        kind = place == PLACE_GPU ? NODE_UPLOAD : NODE_DOWNLOAD;

    struct memory *memory = to->store->memory;
    struct move_node *node =
        node_create(memory->graph, kind, run_move, sizeof *node + count * sizeof *node->pairs);
    node->memory = memory;
    node->label = to->store->info->label;
    node->size = size;
    node->op = 0;
    node->may_pin = false;
    if (kind == NODE_UPLOAD || kind == NODE_DOWNLOAD) {
        struct allocation *host = (place == PLACE_HOST ? to : from)->instance->allocation;
        node->may_pin = host->may_pin = !host->attached && host->size >= MAPPED_FROM;
    }
    if (from && kind == NODE_KERNEL) memory->counters->gpu_copies += (int64_t)count;
    if (kind == NODE_KERNEL && size <= MOST_REPLAYED_BYTES)
        node_may_replay(memory->graph, sign_move);
    node->count = count;
    for (size_t i = 0; i < count; i++)
        node->pairs[i] = (struct pair){to[i], from ? from[i] : (struct span){0}};
    if (from) spans_use(from, count, false);
    return node;
}

void emit_fill(const struct span *to, struct element value) {
    move_node_new(to, NULL, 1)->value = value;
    span_refresh(to);
    memory_submit(to->store->memory, NULL);
}

void emit_refresh(const struct span *to, struct instance *from) {
    to->store->memory->counters->conversions += !from->plain || !to->instance->plain;
    move_node_new(to, &(struct span){to->store, from, to->box, NULL}, 1);
    span_refresh(to);
    memory_submit(to->store->memory, NULL);
}

void spans_move(const struct span *to, const struct span *from, size_t count, tsr_op op) {
    move_node_new(to, from, count)->op = op;
    spans_use(to, count, true);
    memory_submit(to->store->memory, NULL);
}
