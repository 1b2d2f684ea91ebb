/* Validity and dependences, a cell at a time. */
#include "runtime/memory/private.h"

#define CLONE_VEC(vec)                                                                             \
    ((vec)->capacity = (vec)->count,                                                               \
     (vec)->at = (vec)->count ? memory_clone((vec)->at, (vec)->count * sizeof *(vec)->at) : NULL)

static void cell_unshare(struct cell *clone) {
    struct store_cell *cell = (struct store_cell *)clone;
    CLONE_VEC(&cell->holdings);
    VEC_EACH(holding, &cell->holdings)
        CLONE_VEC(&holding->readers);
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

static bool elements_equal(struct element a, struct element b) {
    return !memcmp(a.bytes, b.bytes, sizeof a.bytes);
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
        if (!holding_idle(graph, x) || !holding_idle(graph, y)) return false;
    }
    return true;
}

static const struct cell_type store_cell_type = {sizeof(struct store_cell), cell_unshare,
                                                 cell_destroy, cell_same};

struct store *store_create(struct memory *memory, const char *name, tsr_dtype dtype, int dims,
                           const struct box *bounds, struct element value) {
    struct store *store = NEW(struct store);
    *store = (struct store){.memory = memory, .name = name, .dtype = dtype};
    struct store_cell *cell =
        (struct store_cell *)cellmap_init(&store->map, &store_cell_type, dims, bounds);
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
            instance_retire(store, cell->holdings.at[0].instance);
    }
    VEC_FREE(&cells);

    VEC_EACH(listed, &memory->unsettled)
        if (*listed == store) *listed = NULL;
    cellmap_destroy(&store->map);
    VEC_FREE(&store->fresh);
    free(store);
}

void store_unsettle(struct store *store) {
    if (!store->unsettled) VEC_PUSH(&store->memory->unsettled, store);
    store->unsettled = true;
}

cell_list *store_carve(struct store *store, const struct box *box) {
    cellmap_carve(&store->map, box, &store->memory->cells);
    if (store->map.cell_count >= store->map.tidy_at) store_unsettle(store);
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

/* The first cell knows every instance that could cover the box. One that is valid there needs the
 * least copying, and after that the largest is the likeliest to stay. */
struct span store_bind(struct store *store, const struct box *box, enum place place) {
    struct instance *attached = store->attached;
    if (attached && place == PLACE_HOST && box_contains(&attached->box, box))
        return (struct span){store, attached, *box};

    const struct store_cell *first = (struct store_cell *)cellmap_at(&store->map, box->lo);
    const struct holding *best = NULL;
    VEC_EACH(holding, &first->holdings) {
        const struct instance *instance = holding->instance;
        if (instance->place != place || !box_contains(&instance->box, box)) continue;
        if (best && best->valid != holding->valid && best->valid) continue;
        if (best && best->valid == holding->valid && best->instance->size >= instance->size)
            continue;
        best = holding;
    }
    return (struct span){store, best ? best->instance : instance_create(store, box, place), *box};
}

void sources_add(struct memory *memory, const struct store_cell *cell, struct instance *instance) {
    VEC_PUSH(&memory->sources, (struct source){cell->cell.box, instance, cell->value});
    /* Cells come in row-major order, so this joins them into rows, and the rows in turn. */
    for (; memory->sources.count > 1; memory->sources.count--) {
        struct source *last = &memory->sources.at[memory->sources.count - 1];
        struct source *before = last - 1;
        if (before->instance != instance) break;
        if (!instance && !elements_equal(before->value, last->value)) break;
        if (!box_absorb(&before->box, &last->box)) break;
    }
}

void sources_copy_to(struct store *store, struct instance *instance) {
    VEC_EACH(source, &store->memory->sources) {
        struct span part = {store, instance, source->box};
        if (source->instance)
            emit_refresh(&part, source->instance);
        else
            emit_fill(&part, source->value);
    }
}

/* An instance that has a cell that is not blank, in the given place if possible. */
static struct instance *valid_instance(const struct store_cell *cell, enum place place) {
    struct instance *elsewhere = NULL;
    VEC_EACH(holding, &cell->holdings) {
        if (holding->valid && holding->instance->place == place) return holding->instance;
        if (holding->valid) elsewhere = holding->instance;
    }
    return elsewhere;
}

void span_fetch(const struct span *span) {
    struct memory *memory = span->store->memory;
    cell_list *cells = store_carve(span->store, &span->box);
    memory->sources.count = 0;
    VEC_EACH(found, cells) {
        const struct store_cell *cell = (struct store_cell *)*found;
        if (cell_holding(*found, span->instance)->valid) continue;
        sources_add(memory, cell, cell->blank ? NULL : valid_instance(cell, span->instance->place));
    }
    sources_copy_to(span->store, span->instance);
}

void store_fold(struct store *to, struct store *from, const struct box *box, tsr_op op) {
    struct memory *memory = from->memory;
    cell_list *cells = store_carve(from, box);
    memory->sources.count = 0;
    VEC_EACH(found, cells) {
        const struct store_cell *cell = (struct store_cell *)*found;
        if (!cell->blank) sources_add(memory, cell, valid_instance(cell, PLACE_GPU));
    }
    if (!memory->sources.count) return;

    size_t count = memory->sources.count; /* fetching reuses the scratch list */
    struct source *sources = memory_clone(memory->sources.at, count * sizeof *sources);
    for (const struct source *source = sources; source < sources + count; source++) {
        struct span sum = store_bind(to, &source->box, source->instance->place);
        bool first = store_is_blank(to, &source->box, op_identity(op, to->dtype));
        if (!first) span_fetch(&sum);
        emit_fold(&sum, &(struct span){from, source->instance, source->box}, first ? 0 : op);
    }
    free(sources);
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

void span_refresh(const struct span *span) {
    overwrite(span, false);
}
