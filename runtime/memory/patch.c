/* Looking up patches, and ordering nodes by them. */
#include "runtime/memory/private.h"

/* A wider box is looked up each time, which lets the map see what it costs. */
enum { MOST_CELLS = 127 };

/* Fills in a patch, which may be NULL, and may move. */
static struct patch *look_up(struct patch *patch, const struct span *span, const cell_list *cells) {
    if (!patch || patch->capacity < cells->count) {
        patch = memory_resize(patch, 1, sizeof *patch + cells->count * sizeof *patch->at);
        patch->capacity = cells->count;
    }
    patch->place = span->instance->place;
    patch->instance = span->instance;
    patch->version = span->store->version;
    patch->count = cells->count;
    for (size_t c = 0; c < cells->count; c++)
        patch->at[c] = (struct patch_cell){(struct store_cell *)cells->at[c],
                                           cell_holding(cells->at[c], span->instance)};
    return patch;
}

bool patch_keep(struct patch **slot, const struct span *span) {
    const cell_list *cells = store_carve(span->store, &span->box);
    if (cells->count > MOST_CELLS) {
        free(*slot);
        *slot = NULL;
        return false;
    }
    *slot = look_up(*slot, span, cells);
    return true;
}

const struct patch *span_patch(const struct span *span) {
    struct memory *memory = span->store->memory;
    return memory->patch = look_up(memory->patch, span, store_carve(span->store, &span->box));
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

void patch_read(const struct patch *patch, struct graph *graph) {
    node_id reader = node_current(graph);
    node_id last = 0; /* neighbours mostly have the same writer */
    PATCH_EACH(part, patch) {
        if (part->holding->writer != last) node_depend(graph, last = part->holding->writer);
        add_reader(graph, part->holding, reader);
    }
}

static inline void overwrite(const struct patch *patch, struct graph *graph, bool changes) {
    node_id writer = node_current(graph);
    node_id last = 0;
    PATCH_EACH(part, patch) {
        struct holding *holding = part->holding;
        if (changes) patch_cell_change(part);
        /* The readers follow the writer, so following them is enough. */
        VEC_EACH(reader, &holding->readers)
            if (*reader != last) node_depend(graph, last = *reader);
        if (!holding->readers.count && holding->writer != last)
            node_depend(graph, last = holding->writer);
        holding->readers.count = 0;
        holding->writer = writer;
        holding->valid = true;
    }
}

void patch_write(const struct patch *patch, struct graph *graph) {
    overwrite(patch, graph, true);
}

bool holding_is_free(const struct holding *holding, const struct graph *graph, bool to_write) {
    for (size_t r = to_write ? holding->readers.count : 0; r-- > 0;) {
        if (holding->readers.at[r] < graph_oldest(graph)) break;
        if (!node_ended(graph, holding->readers.at[r])) return false;
    }
    return node_ended(graph, holding->writer);
}

bool patch_is_free(const struct patch *patch, const struct graph *graph, bool to_write) {
    PATCH_EACH(part, patch)
        if (!holding_is_free(part->holding, graph, to_write)) return false;
    return true;
}

void span_read(const struct span *span) {
    patch_read(span_patch(span), span->store->memory->graph);
}

void span_write(const struct span *span) {
    patch_write(span_patch(span), span->store->memory->graph);
}

void span_refresh(const struct span *span) {
    overwrite(span_patch(span), span->store->memory->graph, false);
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
