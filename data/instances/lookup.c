/* Makes cell lookups, and derives the dependences of nodes from them. */
#include "data/instances/private.h"

/* Fills in a lookup, allocating or growing it as needed, and returns its new address. */
static struct cell_lookup *look_up(struct cell_lookup *lookup, const struct span *span,
                                   const cell_list *cells) {
    if (!lookup || lookup->capacity < cells->count) {
        lookup = memory_resize(lookup, 1, sizeof *lookup + cells->count * sizeof *lookup->at);
        lookup->capacity = cells->count;
    }
    lookup->place = span->instance->place;
    lookup->instance = span->instance;
    lookup->version = span->store->version;
    lookup->count = cells->count;
    for (size_t c = 0; c < cells->count; c++)
        lookup->at[c] = (struct found_cell){(struct store_cell *)cells->at[c],
                                            cell_replica(cells->at[c], span->instance)};
    return lookup;
}

bool lookup_keep(struct cell_lookup **slot, const struct span *span) {
    const cell_list *cells = store_carve(span->store, &span->box);
    if (cells->count > MOST_LOOKUP_CELLS) {
        free(*slot);
        *slot = NULL;
        return false;
    }
    *slot = look_up(*slot, span, cells);
    return true;
}

const struct cell_lookup *span_lookup(const struct span *span) {
    struct memory *memory = span->store->memory;
    return memory->lookup = look_up(memory->lookup, span, store_carve(span->store, &span->box));
}

void replica_make_room(struct replica *replica, const struct graph *graph) {
    __auto_type readers = &replica->readers;
    /* Readers are in ascending order. Dropping either half of them or none keeps the amortised
     * cost of a read constant. */
    size_t half = (readers->count + 1) / 2;
    if (half && readers->at[half - 1] < graph_oldest(graph)) {
        readers->count -= half;
        memmove(readers->at, readers->at + half, readers->count * sizeof(node_id));
    } else {
        readers->capacity = readers->capacity ? 2 * readers->capacity : 4;
        readers->at = memory_resize(readers->at, readers->capacity, sizeof(node_id));
    }
}

void lookup_read(const struct cell_lookup *lookup, struct graph *graph) {
    LOOKUP_EACH(part, lookup)
        replica_read(part->replica, graph);
}

void lookup_write(const struct cell_lookup *lookup, struct graph *graph) {
    LOOKUP_EACH(part, lookup) {
        found_cell_written(part);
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

static const struct cell_lookup *touch(const struct span *span, bool writes) {
    const struct cell_lookup *lookup = span_lookup(span);
    if (span->store->memory->recording)
        record_access(span->store->memory->recording, lookup, writes);
    return lookup;
}

void span_read(const struct span *span) {
    lookup_read(touch(span, false), span->store->memory->graph);
}

void span_write(const struct span *span) {
    lookup_write(touch(span, true), span->store->memory->graph);
}

void span_refresh(const struct span *span) {
    const struct cell_lookup *lookup = touch(span, true);
    LOOKUP_EACH(part, lookup) {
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
