/* The nodes that fill, copy, convert and fold elements within a rank. */
#include "data/instances/move_list.h"
#include "data/instances/poison.h"
#include "data/instances/private.h"

/* Smaller moves on the host take less time than handing them to a worker would. */
enum { INLINE_BELOW = 64 << 10 };

struct move_node {
    struct node node;
    struct memory *memory;
    struct label *label;
    size_t size;
    struct element value;
    tsr_op op;
    bool may_pin;
    struct row_move row; /* only for run_row_move */
    size_t count;
    struct pair {
        struct span to, from; /* from no instance, for a fill */
    } pairs[];
};

/* It uses whole instances, because a view of a tiled instance must start at its corner. */
static struct conversion conversion_onto(const struct span *to) {
    struct conversion conversion = {.to = instance_view(to->instance, &to->instance->box)};
    memcpy(conversion.lo, to->box.lo, sizeof conversion.lo);
    memcpy(conversion.hi, to->box.hi, sizeof conversion.hi);
    return conversion;
}

static const char zeros[TSR_MAX_ELEMENT];

static const void *fill_value(const struct move_node *self, const tsr_view *shape) {
    if (!self->value.large) return zeros;
    return (size_t)shape->element_size > sizeof self->value ? self->value.large : self->value.bytes;
}

static tsr_status fill(const struct move_node *self, const struct pair *pair, struct queue *queue,
                       struct error *error) {
    const tsr_view *shape = &pair->to.instance->shape;
    const void *value = fill_value(self, shape);

    if (pair->to.instance->plain && (dtype_is_number(shape->dtype) || value == zeros)) {
        tsr_view to = span_view(&pair->to);
        struct move move = move_between(&to, &to);
        move.from.data = (char *)value;
        return queue_fill(queue, &move, error);
    }
    if (!queue_is_host(queue)) {
        tsr_view to = span_view(&pair->to);
        return queue_fill_view(queue, &to, value, error);
    }
    /* Any other fill is on the host. It converts from a view that repeats one element. */
    struct conversion conversion = conversion_onto(&pair->to);
    conversion.from = conversion.to;
    conversion.from.order = TSR_ROW_MAJOR;
    conversion.from.data = (void *)value;
    memset(conversion.from.stride, 0, sizeof conversion.from.stride);
    host_convert(&conversion);
    return TSR_OK;
}

/* Pinning (page-locking) costs about as much as a copy, so it is put off until most of the
 * allocation has been copied once. */
static void pin_if_reused(const struct memory *memory, struct allocation *allocation, size_t size) {
    if (allocation->crossed == SIZE_MAX) return;
    if (allocation->crossed < allocation->size / 4 * 3) {
        allocation->crossed += size;
        return;
    }
    graph_drain_gpu(memory->graph);
    allocation->is_pinned = device_pin(memory->gpu, allocation->raw, allocation->size);
    allocation->crossed = SIZE_MAX;
}

/* The copies of a halo are small, and building views would cost as much as moving their data. */
static tsr_status copy_numbers(const struct pair *pair, struct queue *queue, struct error *error) {
    const tsr_view *to = &pair->to.instance->shape, *from = &pair->from.instance->shape;
    struct move move;
    move.to.data = span_data(&pair->to);
    move.from.data = span_data(&pair->from);
    move.dtype = to->dtype;
    EACH_DIM(d) {
        move.extent[d] = pair->to.box.hi[d] - pair->to.box.lo[d];
        move.to.stride[d] = to->stride[d] * to->element_size;
        move.from.stride[d] = from->stride[d] * to->element_size;
    }
    return queue_copy(queue, &move, error);
}

static tsr_status copy(const struct move_node *self, const struct pair *pair, struct queue *queue,
                       struct error *error) {

    const struct instance *source = pair->from.instance;
    if (!source->plain || !pair->to.instance->plain) {
        struct conversion conversion = conversion_onto(&pair->to);
        conversion.from = instance_view(source, &source->box);
        return queue_convert(queue, &conversion, error);
    }
    if (source->place == pair->to.instance->place && !self->op && !pair->to.index_list &&
        !pair->from.index_list && dtype_is_number(source->shape.dtype))
        return copy_numbers(pair, queue, error);
    struct side to = {pair->to.index_list, span_view(&pair->to)};
    struct side from = {pair->from.index_list, span_view(&pair->from)};
    if (source->place == pair->to.instance->place || self->node.kind == NODE_KERNEL) {
        move_sides(&(struct mover){self->memory, queue}, &to, &from, self->op);
        return TSR_OK;
    }
    const struct span *on_host = source->place == PLACE_HOST ? &pair->from : &pair->to;
    if (self->may_pin)
        pin_if_reused(self->memory, on_host->instance->allocation, span_size(on_host));
    struct move move = move_between(&to.view, &from.view);
    return (source->place == PLACE_HOST ? queue_upload : queue_download)(queue, &move, error);
}

/* ---- Both margins of periodic rows ----
 *
 * The two copies touch the same cache lines, at the ends of each row. So they are made in one pass
 * over the rows. */

static bool have_same_rows(const struct span *a, const struct span *b) {
    int last = a->instance->shape.dims - 1;
    for (int d = 0; d < last; d++)
        if (a->box.lo[d] != b->box.lo[d] || a->box.hi[d] != b->box.hi[d]) return false;
    return a->instance == b->instance && !a->index_list && !b->index_list &&
           a->box.hi[last] - a->box.lo[last] == b->box.hi[last] - b->box.lo[last];
}

static bool copy_within_same_rows(const struct pair *pairs) {
    const struct instance *instance = pairs->to.instance;
    return instance && instance == pairs->from.instance && instance->plain &&
           instance->shape.dims > 1 && instance->shape.stride[instance->shape.dims - 1] == 1 &&
           have_same_rows(&pairs->to, &pairs->from) && have_same_rows(&pairs->to, &pairs[1].to) &&
           have_same_rows(&pairs->to, &pairs[1].from);
}

static inline __attribute__((always_inline)) void copy_twice_in_each_row(const struct pair *pairs,
                                                                         size_t size) {
    const tsr_view *shape = &pairs->to.instance->shape;
    int64_t extent[TSR_MAX_DIMS - 1] = {1, 1, 1}, stride[TSR_MAX_DIMS - 1] = {0};
    for (int d = 0, at = TSR_MAX_DIMS - shape->dims; d < shape->dims - 1; d++, at++) {
        extent[at] = pairs->to.box.hi[d] - pairs->to.box.lo[d];
        stride[at] = shape->stride[d] * shape->element_size;
    }
    char *to[2] = {span_data(&pairs[0].to), span_data(&pairs[1].to)};
    const char *from[2] = {span_data(&pairs[0].from), span_data(&pairs[1].from)};
    for (int64_t i = 0; i < extent[0]; i++)
        for (int64_t j = 0; j < extent[1]; j++)
            for (int64_t k = 0; k < extent[2]; k++) {
                int64_t at = i * stride[0] + j * stride[1] + k * stride[2];
                memcpy(to[0] + at, from[0] + at, size);
                memcpy(to[1] + at, from[1] + at, size);
            }
}

static void copy_both_margins(const struct pair *pairs) {
    const tsr_view *shape = &pairs->to.instance->shape;
    const struct box *box = &pairs->to.box;
    int64_t size = (box->hi[shape->dims - 1] - box->lo[shape->dims - 1]) * shape->element_size;
    if (size == 8)
        copy_twice_in_each_row(pairs, 8);
    else if (size == 4)
        copy_twice_in_each_row(pairs, 4);
    else
        copy_twice_in_each_row(pairs, (size_t)size);
}

/* ---- Nodes ---- */

static struct record record_of(const struct move_node *self) {
    enum copy_detail detail = self->op ? COPY_FOLD : COPY_PLAIN;
    if (!self->pairs->from.instance) detail = COPY_FILL;
    if (self->node.kind == NODE_UPLOAD) detail = COPY_UPLOAD;
    if (self->node.kind >= NODE_KERNEL && self->pairs->to.instance->place == PLACE_HOST)
        detail = COPY_DOWNLOAD;
    return (struct record){.kind = RECORD_COPY,
                           .detail = (uint8_t)detail,
                           .node = self->node.age,
                           .bytes = (int64_t)self->size};
}

static bool run_move(struct node *node, struct queue *queue) {
    struct move_node *self = (struct move_node *)node;
    /* The scheduler times the work of a GPU. */
    const struct label *label = queue_is_host(queue) ? self->label : NULL;
    struct interval interval =
        label ? interval_begin(label, record_of(self)) : (struct interval){0};
    struct error error;
    const struct pair *end = self->pairs + self->count;
    for (const struct pair *pair = self->pairs; pair < end && !graph_failed(node->graph); pair++) {
        if (pair + 1 < end && queue_is_host(queue) && !self->op && copy_within_same_rows(pair))
            copy_both_margins(pair++);
        else if ((pair->from.instance ? copy : fill)(self, pair, queue, &error))
            graph_fail(node->graph, &error);
    }
    for (size_t p = 0; self->memory->poisons && p < self->count; p++)
        poison_move(self->memory, &self->pairs[p].to, &self->pairs[p].from, self->op);
    if (label) interval_end(label, interval);
    return true;
}

static bool run_row_move(struct node *node, struct queue *queue) {
    (void)queue;
    struct move_node *self = (struct move_node *)node;
    if (!graph_failed(node->graph)) row_move_run(self->memory, &self->row, self->op);
    return true;
}

struct label *move_describe(const struct node *node, struct record *record) {
    if (node->run != run_move) return move_list_describe(node, record);
    *record = record_of((const struct move_node *)node);
    return ((const struct move_node *)node)->label;
}

static bool sign_move(const struct node *node, struct signature *signature) {
    const struct move_node *self = (const struct move_node *)node;
    struct digest work = digest_add(DIGEST_EMPTY, self->op);
    for (const struct pair *pair = self->pairs; pair < self->pairs + self->count; pair++) {
        const tsr_view *shape = &pair->to.instance->shape;
        work = instance_sign(work, pair->to.instance, &pair->to.box);
        work = pair->from.instance
                   ? instance_sign(work, pair->from.instance, &pair->from.box)
                   : digest_bytes(work, fill_value(self, shape), (size_t)shape->element_size);
    }
    *signature = (struct signature){.work = work};
    return true;
}

static struct move_node *move_node_new(const struct span *to, const struct span *from, size_t count,
                                       tsr_op op) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += span_size(&to[i]);
    enum place place = to->instance->place;
    enum node_kind kind = size < INLINE_BELOW ? NODE_INLINE : NODE_TASK;
    if (place == PLACE_GPU) kind = NODE_KERNEL;
    if (from && from->instance->place != place)
        kind = place == PLACE_GPU                    ? NODE_UPLOAD
               : to->instance->allocation->is_mapped ? NODE_KERNEL
                                                     : NODE_DOWNLOAD;

    struct memory *memory = to->store->memory;
    struct move_node *node =
        node_create(memory->graph, kind, run_move, sizeof *node + count * sizeof *node->pairs);
    node->memory = memory;
    node->label = to->store->info->label;
    node->size = size;
    node->op = op;
    if (kind == NODE_INLINE && from && count == 1 && !node->label && !memory->poisons &&
        !memory->dry && (node->row = row_move_between(to, from, op)).count)
        node->node.run = run_row_move;
    node->may_pin = false;
    if (kind == NODE_UPLOAD || kind == NODE_DOWNLOAD) {
        struct allocation *host = (place == PLACE_HOST ? to : from)->instance->allocation;
        node->may_pin = host->may_pin = !host->attached && host->size >= PINNED_FROM;
    }
    if (from && from != to && kind == NODE_KERNEL && place == PLACE_GPU)
        memory->counters->gpu_copies += (int64_t)count;
    if (kind == NODE_KERNEL) node_allow_capture(memory->graph, sign_move, size);
    node->count = count;
    for (size_t i = 0; i < count; i++)
        node->pairs[i] = (struct pair){to[i], from ? from[i] : (struct span){0}};
    if (from) spans_use(from, count, false);
    return node;
}

void emit_fill(const struct span *to, struct element value) {
    move_node_new(to, NULL, 1, 0)->value = value;
    span_refresh(to);
    memory_submit(to->store->memory, NULL);
}

void emit_refresh(const struct span *to, struct instance *from) {
    /* Slack already pays for the moves of an instance that has it. */
    if (from->place == to->instance->place &&
        box_contains(&to->instance->reclaim.asked, &to->instance->box) &&
        to->instance->reclaim.made_in == to->store->memory->reclaim.call)
        to->store->reclaim.copied += (double)span_size(to) + INSTANCE_OVERHEAD;
    if (from->place == to->instance->place) store_note_copy_between(to->instance, from);
    to->store->memory->counters->conversions += !from->plain || !to->instance->plain;
    struct span source = {to->store, from, to->box, NULL};
    if (to->store->memory->may_join) {
        span_prepare(&source, false);
        span_prepare(to, true);
    }
    move_node_new(to, &source, 1, 0);
    span_refresh(to);
    memory_submit(to->store->memory, NULL);
}

void spans_move(const struct span *to, const struct span *from, size_t count, tsr_op op) {
    move_node_new(to, from, count, op);
    spans_use(to, count, true);
    memory_submit(to->store->memory, NULL);
}

void spans_copy_now(const struct span *to, const struct span *from, size_t count) {
    struct move_node self = {.node.kind = NODE_INLINE, .memory = to->store->memory};
    struct error error;
    for (size_t i = 0; i < count; i++) {
        if (copy(&self, &(struct pair){to[i], from[i]}, &host_queue, &error))
            graph_fail(self.memory->graph, &error);
        if (self.memory->poisons) poison_move(self.memory, &to[i], &from[i], 0);
    }
}
