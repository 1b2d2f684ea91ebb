/* Validity and dependences, a cell at a time. */
#include "runtime/memory/private.h"

static void cell_unshare(struct cell *clone) {
    struct store_cell *cell = (struct store_cell *)clone;
    VEC_UNSHARE(&cell->holdings);
    VEC_EACH(holding, &cell->holdings)
        VEC_UNSHARE(&holding->readers);
}

static void cell_destroy(struct cell *dead) {
    struct store_cell *cell = (struct store_cell *)dead;
    VEC_EACH(holding, &cell->holdings)
        free(holding->readers.at);
    free(cell->holdings.at);
}

static bool holding_idle(const struct graph *graph, const struct holding *holding) {
    VEC_EACH(reader, &holding->readers)
        if (!node_ended(graph, *reader)) return false;
    return node_ended(graph, holding->writer);
}

static bool same_users(const struct holding *a, const struct holding *b) {
    size_t count = a->readers.count;
    if (a->writer != b->writer || count != b->readers.count) return false;
    return !count || !memcmp(a->readers.at, b->readers.at, count * sizeof(node_id));
}

static bool cell_same(void *graph, struct cell *first, struct cell *second) {
    const struct store_cell *a = (struct store_cell *)first;
    const struct store_cell *b = (struct store_cell *)second;
    if (a->blank != b->blank || a->holdings.count != b->holdings.count) return false;
    if (a->blank && !elements_equal(a->value, b->value)) return false;
    for (size_t h = 0; h < a->holdings.count; h++) {
        const struct holding *x = &a->holdings.at[h];
        const struct holding *y = &b->holdings.at[h];
        if (x->instance != y->instance || x->valid != y->valid) return false;
        if (!same_users(x, y) && (!holding_idle(graph, x) || !holding_idle(graph, y))) return false;
    }
    return true;
}

static const struct cell_type store_cell_type = {sizeof(struct store_cell), cell_unshare,
                                                 cell_destroy, cell_same};

struct store *store_create(struct memory *memory, const struct field_info *info,
                           const struct frame *frame, struct element value) {
    struct store *store = NEW(struct store);
    *store = (struct store){.memory = memory, .info = info, .serial = ++memory->serial};
    struct store_cell *cell =
        (struct store_cell *)cellmap_init(&store->map, &store_cell_type, frame->dims, &frame->box);
    cell->blank = true;
    cell->value = value;
    return store;
}

void store_destroy(struct store *store) {
    struct memory *memory = store->memory;
    cell_list cells = {0};
    if (!box_empty(&store->map.bounds)) cellmap_find(&store->map, &store->map.bounds, &cells);
    VEC_EACH(found, &cells) {
        struct store_cell *cell = (struct store_cell *)*found;
        while (cell->holdings.count)
            instance_retire(cell->holdings.at[0].instance);
    }
    VEC_FREE(&cells);

    if (store->unsettled_at) memory->unsettled.at[store->unsettled_at - 1] = NULL;
    cellmap_destroy(&store->map);
    VEC_FREE(&store->fresh);
    free(store);
}

void store_unsettle(struct store *store) {
    if (store->unsettled_at) return;
    VEC_PUSH(&store->memory->unsettled, store);
    store->unsettled_at = store->memory->unsettled.count;
}

cell_list *store_carve(struct store *store, const struct box *box) {
    cellmap_carve(&store->map, box, &store->memory->cells);
    if (cellmap_is_untidy(&store->map)) store_unsettle(store);
    return &store->memory->cells;
}

void store_fill(struct store *store, const struct box *box, struct element value) {
    cell_list *cells = store_carve(store, box);
    VEC_EACH(found, cells) {
        struct store_cell *cell = (struct store_cell *)*found;
        cell->blank = true;
        cell->value = value;
        VEC_EACH(holding, &cell->holdings)
            holding->valid = false;
    }
}

bool store_is_blank(struct store *store, const struct box *box, struct element value) {
    cellmap_find(&store->map, box, &store->memory->cells);
    VEC_EACH(found, &store->memory->cells) {
        const struct store_cell *cell = (struct store_cell *)*found;
        if (!cell->blank || !elements_equal(cell->value, value)) return false;
    }
    return true;
}

struct element operator_identity(const struct memory *memory, tsr_op op, tsr_dtype dtype) {
    return op >= FIRST_USER_OP ? memory->user_ops[op]->identity : op_identity(op, dtype);
}

static void add_reader(struct graph *graph, struct holding *holding, node_id reader) {
    __auto_type readers = &holding->readers;
    if (readers->count && readers->at[readers->count - 1] == reader) return;
    if (readers->count && readers->count == readers->capacity) {
        /* Ids ascend. Dropping half or nothing keeps the cost of a read constant. */
        size_t half = (readers->count + 1) / 2;
        if (readers->at[half - 1] < graph_oldest(graph)) {
            readers->count -= half;
            memmove(readers->at, readers->at + half, readers->count * sizeof reader);
        }
    }
    VEC_PUSH(readers, reader);
}

void span_read(const struct span *span) {
    struct graph *graph = span->store->memory->graph;
    node_id reader = node_current(graph);
    node_id last = 0; /* neighbours mostly have the same writer */
    cell_list *cells = store_carve(span->store, &span->box);
    VEC_EACH(cell, cells) {
        struct holding *holding = cell_holding(*cell, span->instance);
        if (holding->writer != last) node_depend(graph, last = holding->writer);
        add_reader(graph, holding, reader);
    }
}

static inline void overwrite(const struct span *span, bool changes) {
    struct graph *graph = span->store->memory->graph;
    node_id writer = node_current(graph);
    cell_list *cells = store_carve(span->store, &span->box);
    VEC_EACH(found, cells) {
        struct store_cell *cell = (struct store_cell *)*found;
        if (changes) {
            cell->blank = false;
            VEC_EACH(other, &cell->holdings)
                other->valid = false;
        }
        /* The readers follow the writer, so following them is enough. */
        struct holding *holding = cell_holding(*found, span->instance);
        VEC_EACH(reader, &holding->readers)
            node_depend(graph, *reader);
        if (!holding->readers.count) node_depend(graph, holding->writer);
        holding->readers.count = 0;
        holding->writer = writer;
        holding->valid = true;
    }
}

void span_write(const struct span *span) {
    overwrite(span, true);
}

void spans_use(const struct span *spans, size_t count, bool writes) {
    node_id mark = count ? 2 * node_current(spans->store->memory->graph) + writes : 0;
    for (const struct span *span = spans; span < spans + count; span++) {
        struct instance *instance = span->instance;
        if (instance->used_whole_by == mark) continue;
        if (span > spans && span[-1].instance == instance &&
            box_contains(&span[-1].box, &span->box))
            continue;
        if (box_contains(&span->box, &instance->box)) instance->used_whole_by = mark;
        (writes ? span_write : span_read)(span);
    }
}

static bool run_nothing(struct node *node, gpu_stream stream) {
    (void)node;
    (void)stream;
    return true;
}

node_id spans_mark(struct graph *graph, const struct span *spans, size_t count, bool writes,
                   const node_id *after, size_t after_count) {
    node_create(graph, NODE_INLINE, run_nothing, sizeof(struct node));
    spans_use(spans, count, writes);
    for (size_t i = 0; i < after_count; i++)
        node_depend(graph, after[i]);
    return node_submit(graph);
}

void span_refresh(const struct span *span) {
    overwrite(span, false);
}
