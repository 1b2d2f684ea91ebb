/* Moving elements within one device's memory, on a queue: copies, folds, and packing for messages.
 */
#include "data/instances/private.h"

enum { LAST = TSR_MAX_DIMS - 1 };

size_t span_size(const struct span *span) {
    int64_t count = span->index_list ? span->index_list->count : box_volume(&span->box);
    return (size_t)(count * span->instance->shape.element_size);
}

tsr_view dense_view(const tsr_view *like, void *data) {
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
struct move move_between(const tsr_view *to, const tsr_view *from) {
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
    return !span->index_list;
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

/* Only the host's buffers are counted. The GPU's budget leaves room for its own. */
static void account(const struct mover *mover, int64_t bytes) {
    if (queue_is_host(mover->queue)) memory_account(mover->memory, bytes);
}

void *mover_allocate(const struct mover *mover, size_t size, const char *purpose) {
    struct error error;
    void *data;
    if (!(queue_is_host(mover->queue)
              ? queue_allocate(mover->queue, size, &data, &error)
              : graph_take_scratch(mover->queue, size ? size : 1, &data, &error))) {
        account(mover, (int64_t)size);
        return data;
    }
    error_prefix(&error, "rank %d cannot allocate %zu bytes for %s: ", mover->memory->rank, size,
                 purpose);
    graph_fail(mover->memory->graph, &error);
    return NULL;
}

void mover_release(const struct mover *mover, void *data, size_t size) {
    if (!data || graph_is_capturing()) return;
    struct error error;
    account(mover, -(int64_t)size);
    if (queue_release(mover->queue, data, size, &error)) graph_fail(mover->memory->graph, &error);
}

fold_fn *fold_for(const struct memory *memory, tsr_op op, tsr_dtype dtype) {
    if (!op) return NULL;
    return op >= FIRST_USER_OP ? memory->user_ops[op]->fold : op_fold(op, dtype);
}

void fold_run(const struct memory *memory, tsr_op op, void (*body)(void *), void *argument) {
    if (op < FIRST_USER_OP) {
        FP_DEFAULT_SCOPE;
        body(argument);
        return;
    }
    struct user_code code = {.fp = graph_fp_env(memory->graph)};
    struct error *error = user_code_run(&code, body, argument);
    if (!error) return;
    error_prefix(error, "operator \"%s\" failed on rank %d: ", memory->user_ops[op]->name,
                 memory->rank);
    graph_fail(memory->graph, error);
    free(error);
}

/* Copies, or folds with an operator that the mover's device has. */
static void mover_move(const struct mover *mover, const tsr_view *to, const tsr_view *from,
                       tsr_op op) {
    struct move move = move_between(to, from);
    struct error error;
    if (op ? queue_fold(mover->queue, &move, op, &error) : queue_copy(mover->queue, &move, &error))
        graph_fail(mover->memory->graph, &error);
}

void mover_copy(const struct mover *mover, const tsr_view *to, const tsr_view *from) {
    mover_move(mover, to, from, 0);
}

static inline char *run_start(const struct side *side, size_t r, int64_t done) {
    const tsr_view *view = &side->view;
    int64_t offset = done;
    if (side->index_list && view->dims == 1) {
        offset = side->index_list->frame.box.lo[0] + side->index_list->runs.at[r].lo - view->lo[0];
    } else if (side->index_list) {
        struct box box = frame_run_box(&side->index_list->frame, side->index_list->runs.at[r]);
        offset = TSR_OFFSET4_(*view, box.lo[0], box.lo[1], box.lo[2], box.lo[3]);
    }
    return (char *)view->data + offset * view->element_size;
}

static void move_runs(const struct side *to, const struct side *from, fold_fn *fold) {
    const run_list *runs = to->index_list ? &to->index_list->runs : &from->index_list->runs;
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

/* Packs by single indices, since runs of an element or two cost a mispredicted branch each.
 * Returns false unless the elements have 4 or 8 bytes. */
static bool pick_one_by_one(void *buffer, const struct side *from) {
    const struct index_list *index_list = from->index_list;
    int64_t size = from->view.element_size;
    int64_t shift = index_list->frame.box.lo[0] - from->view.lo[0];
    const uint32_t *indices = index_list->indices;
    const char *data = from->view.data;
    int64_t count = index_list->count;
    for (int64_t i = 0; size == 8 && i < count; i++)
        memcpy((char *)buffer + 8 * i, data + 8 * (shift + indices[i]), 8);
    for (int64_t i = 0; size == 4 && i < count; i++)
        memcpy((char *)buffer + 4 * i, data + 4 * (shift + indices[i]), 4);
    return size == 8 || size == 4;
}

struct host_fold {
    const struct side *to, *from;
    fold_fn *fold;
};

static void fold_on_host(void *argument) {
    const struct host_fold *work = argument;
    if (work->to->index_list || work->from->index_list) {
        move_runs(work->to, work->from, work->fold);
        return;
    }
    const tsr_view *to = &work->to->view;
    struct move move = move_between(to, &work->from->view);
    host_fold(&move, work->fold, dtype_is_number(to->dtype) ? 1 : to->element_size);
}

/* Index lists are used only with host memory. */
void move_sides(const struct mover *mover, const struct side *to, const struct side *from,
                tsr_op op) {
    if (!to->index_list && !from->index_list &&
        (op < FIRST_USER_OP || (!queue_is_host(mover->queue) && op_is_on_gpu(mover->memory, op))))
        mover_move(mover, &to->view, &from->view, op);
    else if (op)
        fold_run(mover->memory, op, fold_on_host,
                 &(struct host_fold){to, from, fold_for(mover->memory, op, to->view.dtype)});
    else
        move_runs(to, from, NULL);
}

void mover_fold(const struct mover *mover, const tsr_view *to, const tsr_view *from, tsr_op op) {
    move_sides(mover, &(struct side){NULL, *to}, &(struct side){NULL, *from}, op);
}

void mover_set_identity(const struct mover *mover, const tsr_view *view, tsr_op op) {
    struct element identity = operator_identity(mover->memory, op, view->dtype);
    size_t size = (size_t)view->element_size;
    const void *value = size > sizeof identity ? identity.large : identity.bytes;
    struct move move = move_between(view, view);
    move.from.data = (char *)value;
    struct error error;
    if (size <= sizeof identity && dtype_is_number(view->dtype)) {
        if (queue_fill(mover->queue, &move, &error)) graph_fail(mover->memory->graph, &error);
        return;
    }
    if (!queue_is_host(mover->queue)) {
        static const char zeros[TSR_MAX_ELEMENT];
        if (queue_fill_view(mover->queue, view, value ? value : zeros, &error))
            graph_fail(mover->memory->graph, &error);
        return;
    }
    size_t total = (size_t)((view->hi[0] - view->lo[0]) * view->stride[0]) * size;
    if (!value) memset(view->data, 0, total);
    for (size_t at = 0; value && at < total; at += size)
        memcpy((char *)view->data + at, value, size);
}

static inline int64_t find_small_row(const struct span *span, char **data) {
    enum { MOST_ELEMENTS = 1024 };
    const struct instance *instance = span->instance;
    const tsr_view *shape = &instance->shape;
    if (instance->place != PLACE_HOST || !instance->plain || span->index_list) return 0;
    int64_t count = 0;
    if (shape->dims == 1 && shape->stride[0] == 1) {
        count = span->box.hi[0] - span->box.lo[0];
        *data = instance->allocation->data + instance->offset +
                (span->box.lo[0] - shape->lo[0]) * shape->element_size;
    } else if (is_dense(span)) {
        count = box_volume(&span->box);
        *data = span_data(span);
    }
    return count <= MOST_ELEMENTS ? count : 0;
}

static inline struct row_move row_move_of(const struct memory *memory, const struct span *span,
                                          int64_t count, tsr_op op) {
    const tsr_view *shape = &span->instance->shape;
    return (struct row_move){.count = count,
                             .size = (size_t)(count * shape->element_size),
                             .fold = fold_for(memory, op, shape->dtype)};
}

struct row_move row_move_between(const struct span *to, const struct span *from, tsr_op op) {
    char *target = NULL, *source = NULL;
    int64_t count = find_small_row(from, &source) ? find_small_row(to, &target) : 0;
    struct row_move move = row_move_of(to->store->memory, to, count, op);
    move.to = target;
    move.from = source;
    return move;
}

static void fold_row(void *argument) {
    const struct row_move *move = argument;
    move->fold(move->to, move->from, move->count);
}

void row_move_run(const struct memory *memory, struct row_move *move, tsr_op op) {
    if (op)
        fold_run(memory, op, fold_row, move);
    else if (move->size == sizeof(double))
        memcpy(move->to, move->from, sizeof(double));
    else
        memcpy(move->to, move->from, move->size);
}

/* Returns the bytes that it has moved, or 0 unless the span is a small row. */
static inline size_t move_if_small_row(const struct mover *mover, const struct span *span,
                                       char *buffer, bool unpacks, tsr_op op) {
    char *data = NULL;
    int64_t count = queue_is_host(mover->queue) ? find_small_row(span, &data) : 0;
    if (!count) return 0;
    struct row_move move = row_move_of(mover->memory, span, count, op);
    move.to = unpacks ? data : buffer;
    move.from = unpacks ? buffer : data;
    row_move_run(mover->memory, &move, op);
    return move.size;
}

void span_pack(const struct mover *mover, const struct span *span, void *buffer) {
    struct side from = {span->index_list, span_view(span)};
    if (from.index_list && from.index_list->indices && pick_one_by_one(buffer, &from)) return;
    move_sides(mover, &(struct side){NULL, dense_view(&from.view, buffer)}, &from, 0);
}

void span_unpack(const struct mover *mover, const struct span *span, void *buffer, tsr_op op) {
    struct side to = {span->index_list, span_view(span)};
    move_sides(mover, &to, &(struct side){NULL, dense_view(&to.view, buffer)}, op);
}

void spans_pack(const struct mover *mover, const struct span *spans, size_t count, char *buffer) {
    for (const struct span *span = spans; span < spans + count; span++) {
        size_t moved = move_if_small_row(mover, span, buffer, false, 0);
        if (!moved) span_pack(mover, span, buffer);
        buffer += moved ? moved : span_size(span);
    }
}

void spans_unpack(const struct mover *mover, const struct span *spans, size_t count, char *buffer,
                  tsr_op op) {
    for (const struct span *span = spans; span < spans + count; span++) {
        size_t moved = move_if_small_row(mover, span, buffer, true, op);
        if (!moved) span_unpack(mover, span, buffer, op);
        buffer += moved ? moved : span_size(span);
    }
}
