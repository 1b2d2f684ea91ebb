/* A store and its cells. */
#include "data/instances/private.h"

static void cell_unshare(struct cell *clone) {
    struct store_cell *cell = (struct store_cell *)clone;
    VEC_UNSHARE(&cell->replicas);
    VEC_EACH(replica, &cell->replicas)
        VEC_UNSHARE(&replica->readers);
}

static void cell_destroy(struct cell *dead) {
    struct store_cell *cell = (struct store_cell *)dead;
    VEC_EACH(replica, &cell->replicas)
        free(replica->readers.at);
    free(cell->replicas.at);
}

static bool same_users(const struct replica *a, const struct replica *b) {
    size_t count = a->readers.count;
    if (a->writer != b->writer || count != b->readers.count) return false;
    return !count || !memcmp(a->readers.at, b->readers.at, count * sizeof(node_id));
}

static bool cell_same(void *graph, struct cell *first, struct cell *second) {
    const struct store_cell *a = (struct store_cell *)first;
    const struct store_cell *b = (struct store_cell *)second;
    if (a->is_constant != b->is_constant || a->replicas.count != b->replicas.count) return false;
    if (a->is_constant && !elements_equal(a->value, b->value)) return false;
    for (size_t h = 0; h < a->replicas.count; h++) {
        const struct replica *x = &a->replicas.at[h];
        const struct replica *y = &b->replicas.at[h];
        if (x->instance != y->instance || x->valid != y->valid) return false;
        if (same_users(x, y)) continue;
        if (!replica_is_free(x, graph, true) || !replica_is_free(y, graph, true)) return false;
    }
    return true;
}

static const struct cell_type store_cell_type = {sizeof(struct store_cell), cell_unshare,
                                                 cell_destroy, cell_same};

struct store *store_create(struct memory *memory, const struct field_info *info,
                           const struct frame *frame, struct element value) {
    struct store *store = NEW(struct store);
    *store = (struct store){.memory = memory, .info = info, .serial = memory_new_serial(memory)};
    store_changed(store);
    struct store_cell *cell =
        (struct store_cell *)cellmap_init(&store->map, &store_cell_type, frame->dims, &frame->box);
    cell->is_constant = true;
    cell->value = value;
    return store;
}

void store_destroy(struct store *store) {
    struct memory *memory = store->memory;
    store_changed(store);
    cell_list cells = {0};
    if (!box_empty(&store->map.bounds)) cellmap_find(&store->map, &store->map.bounds, &cells);
    VEC_EACH(found, &cells) {
        struct store_cell *cell = (struct store_cell *)*found;
        while (cell->replicas.count)
            instance_retire(cell->replicas.at[0].instance);
    }
    VEC_FREE(&cells);

    if (store->to_consolidate_at) memory->to_consolidate.at[store->to_consolidate_at - 1] = NULL;
    cellmap_destroy(&store->map);

    VEC_FREE(&store->fresh);
    free(store);
}

void store_consolidate_later(struct store *store) {
    if (store->to_consolidate_at) return;
    VEC_PUSH(&store->memory->to_consolidate, store);
    store->to_consolidate_at = store->memory->to_consolidate.count;
}

cell_list *store_carve(struct store *store, const struct box *box) {
    size_t before = store->map.cell_count;
    cellmap_split(&store->map, box, &store->memory->cells);
    if (store->map.cell_count != before) store_changed(store);
    if (store->memory->recording)
        record_cells(store->memory->recording, store, &store->memory->cells);
    if (cellmap_is_fragmented(&store->map)) store_consolidate_later(store);
    return &store->memory->cells;
}

void store_fill(struct store *store, const struct box *box, struct element value) {
    cell_list *cells = store_carve(store, box);
    VEC_EACH(found, cells) {
        struct store_cell *cell = (struct store_cell *)*found;
        cell->is_constant = true;
        cell->value = value;
        VEC_EACH(replica, &cell->replicas)
            replica->valid = false;
    }
}

bool store_is_constant(struct store *store, const struct box *box, struct element *value) {
    cell_list *cells = &store->memory->cells;
    cellmap_find(&store->map, box, cells);
    if (store->memory->recording) record_cells(store->memory->recording, store, cells);
    *value = ((const struct store_cell *)cells->at[0])->value;
    VEC_EACH(found, cells) {
        const struct store_cell *cell = (struct store_cell *)*found;
        if (!cell->is_constant || !elements_equal(cell->value, *value)) return false;
    }
    return true;
}

enum fold_base store_fold_base(struct store *store, const struct box *box, tsr_op op) {
    struct element value;
    if (!store_is_constant(store, box, &value)) return BASE_DATA;
    tsr_dtype dtype = store->info->dtype;
    if (op == TSR_SUM && op_fold(OP_ADD_TO_ZERO, dtype) && !value.large) return BASE_ZERO;
    return elements_equal(value, operator_identity(store->memory, op, dtype)) ? BASE_IDENTITY
                                                                              : BASE_DATA;
}

struct element operator_identity(const struct memory *memory, tsr_op op, tsr_dtype dtype) {
    return op >= FIRST_USER_OP ? memory->user_ops[op]->identity : op_identity(op, dtype);
}
