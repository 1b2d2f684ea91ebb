/* Looking up patches, and ordering nodes by them. */
#include "data/instances/private.h"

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
                                           cell_replica(cells->at[c], span->instance)};
    return patch;
}

bool patch_keep(struct patch **slot, const struct span *span) {
    const cell_list *cells = store_carve(span->store, &span->box);
    if (cells->count > MOST_PATCH_CELLS) {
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

void replica_make_room(struct replica *replica, const struct graph *graph) {
    __auto_type readers = &replica->readers;
    /* Ids ascend. Dropping half or nothing keeps the cost of a read constant. */
    size_t half = (readers->count + 1) / 2;
    if (half && readers->at[half - 1] < graph_oldest(graph)) {
        readers->count -= half;
        memmove(readers->at, readers->at + half, readers->count * sizeof(node_id));
    } else {
        readers->capacity = readers->capacity ? 2 * readers->capacity : 4;
        readers->at = memory_resize(readers->at, readers->capacity, sizeof(node_id));
    }
}

void patch_read(const struct patch *patch, struct graph *graph) {
    PATCH_EACH(part, patch)
        replica_read(part->replica, graph);
}

void patch_write(const struct patch *patch, struct graph *graph) {
    PATCH_EACH(part, patch) {
        patch_cell_change(part);
        replica_write(part->replica, graph);
    }
}

bool replica_is_free(const struct replica *replica, const struct graph *graph, bool to_write) {
    for (size_t r = to_write ? replica->readers.count : 0; r-- > 0;) {
        if (replica->readers.at[r] < graph_oldest(graph)) break;
        if (!node_ended(graph, replica->readers.at[r])) return false;
    }
    return node_ended(graph, replica->writer);
}

static const struct patch *touch(const struct span *span, bool writes) {
    const struct patch *patch = span_patch(span);
    if (span->store->memory->tape) tape_touch(span->store->memory->tape, patch, writes);
    return patch;
}

void span_read(const struct span *span) {
    patch_read(touch(span, false), span->store->memory->graph);
}

void span_write(const struct span *span) {
    patch_write(touch(span, true), span->store->memory->graph);
}

void span_refresh(const struct span *span) {
    const struct patch *patch = touch(span, true);
    PATCH_EACH(part, patch) {
        part->replica->valid = true;
        replica_write(part->replica, span->store->memory->graph);
    }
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

static bool run_nothing(struct node *node, struct queue *queue) {
    (void)node;
    (void)queue;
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
