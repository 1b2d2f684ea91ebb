/* Records what a call does to this rank's stores, and replays it. */

#include "data/instances/private.h"

enum { MOST_NODES = 1024, MOST_SEEN = 4096 /* cells */ };

/* A replay must check and restore all that a launch reads or changes. These lists say how that is
 * done for each member, and they do not compile if a member is added and not listed. */
#pragma GCC diagnostic error "-Wmissing-field-initializers"
__attribute__((unused)) static const struct store STORE_MEMBERS = {
    NULL, /* memory: it never changes */
    NULL, /* info: it never changes */
    0,    /* serial: it never changes */
    {},   /* map: any change to its cells gives the store a new version */
    0,    /* version: compared */
    NULL, /* landing: NULL in every launch */
    NULL, /* leaving: NULL except while an instance is being freed */
    {},   /* fresh: it grows only with a new instance, which draws a serial */
    0,    /* to_consolidate_at: 0 between calls */
};
__attribute__((unused)) static const struct store_cell CELL_MEMBERS = {
    {},    /* cell: part of the map */
    {},    /* replicas: any change to the list gives the store a new version */
    false, /* is_constant: compared and restored */
    {},    /* value: compared and restored */
    0,     /* seen_by: used only while recording */
};
__attribute__((unused)) static const struct replica REPLICA_MEMBERS = {
    NULL,  /* instance: it never changes */
    false, /* valid: compared and restored */
    0,     /* writer: set again as each node is replayed */
    {},    /* readers: likewise */
};

void store_recording_start(struct store_recording *recording, struct memory *memory) {
    recording->stores.count = recording->flags_before.count = recording->flags_after.count = 0;
    recording->values_before.count = recording->values_after.count = recording->nodes.count = 0;
    recording->models.count = recording->replicas.count = recording->on_gpu.count = 0;
    recording->written.count = recording->cells.count = 0;
    recording->memory = memory;
    recording->serial = memory_new_serial(memory);
    recording->first_node = node_current(memory->graph);
    recording->is_invalid = false;
    memory->recording = recording;
}

static void see_store(struct store_recording *recording, const struct store *store) {
    VEC_EACH(seen, &recording->stores)
        if (seen->store == store) return;
    VEC_PUSH(&recording->stores, (struct seen_store){store, store->version});
}

void record_cells(struct store_recording *recording, const struct store *store,
                  const cell_list *cells) {
    recording->is_invalid |= cells->count > MOST_LOOKUP_CELLS || recording->cells.count > MOST_SEEN;
    if (recording->is_invalid) return;
    see_store(recording, store);
    VEC_EACH(found, cells) {
        struct store_cell *cell = (struct store_cell *)*found;
        if (cell->seen_by == recording->serial) continue;
        cell->seen_by = recording->serial;
        VEC_PUSH(&recording->cells, cell);
        VEC_PUSH(&recording->flags_before, (struct flag){&cell->is_constant, cell->is_constant});
        if (cell->is_constant)
            VEC_PUSH(&recording->values_before, (struct value){&cell->value, cell->value});
        VEC_EACH(replica, &cell->replicas)
            VEC_PUSH(&recording->flags_before, (struct flag){&replica->valid, replica->valid});
    }
}

void record_access(struct store_recording *recording, const struct cell_lookup *lookup,
                   bool writes) {
    if (recording->is_invalid) return;
    if (lookup->place == PLACE_GPU) VEC_PUSH(&recording->on_gpu, lookup->instance->allocation);
    LOOKUP_EACH(part, lookup) {
        if (writes)
            VEC_PUSH(&recording->written, part->replica);
        else
            VEC_PUSH(&recording->replicas, part->replica);
    }
}

void record_node(struct store_recording *recording, void (*renew)(struct node *node)) {
    if ((recording->is_invalid |= recording->nodes.count == MOST_NODES)) return;
    struct graph *graph = recording->memory->graph;
    struct recorded_node recorded = {recording->models.count, renew,
                                     .reads = recording->replicas.count};
    for (size_t size = 0; size < node_model_size(graph); size += sizeof(max_align_t))
        VEC_PUSH(&recording->models, (max_align_t){0});
    node_model(graph, recorded_node_model(recording, &recorded));
    if (recording->nodes.count)
        recorded.first = recording->nodes.at[recording->nodes.count - 1].end;
    VEC_EACH(replica, &recording->written)
        VEC_PUSH(&recording->replicas, *replica);
    recording->written.count = 0;
    recorded.end = recording->replicas.count;
    VEC_PUSH(&recording->nodes, recorded);
}

bool store_recording_stop(struct store_recording *recording) {
    struct memory *memory = recording->memory;
    memory->recording = NULL;
    if (recording->is_invalid || memory->last_serial != recording->serial ||
        node_current(memory->graph) - recording->first_node != recording->nodes.count)
        return false;
    VEC_EACH(flag, &recording->flags_before)
        if (*flag->at != flag->is)
            VEC_PUSH(&recording->flags_after, (struct flag){flag->at, *flag->at});
    VEC_EACH(cell, &recording->cells)
        if ((*cell)->is_constant)
            VEC_PUSH(&recording->values_after, (struct value){&(*cell)->value, (*cell)->value});
    return true;
}

void store_recording_free(struct store_recording *recording) {
    VEC_FREE(&recording->models);
    VEC_FREE(&recording->stores);
    VEC_FREE(&recording->flags_before);
    VEC_FREE(&recording->flags_after);
    VEC_FREE(&recording->values_before);
    VEC_FREE(&recording->values_after);
    VEC_FREE(&recording->nodes);
    VEC_FREE(&recording->replicas);
    VEC_FREE(&recording->on_gpu);
    VEC_FREE(&recording->written);
    VEC_FREE(&recording->cells);
}

bool store_recording_apply(const struct store_recording *recording) {
    VEC_EACH(seen, &recording->stores)
        if (seen->store->version != seen->version) return false;
    VEC_EACH(flag, &recording->flags_before)
        if (*flag->at != flag->is) return false;
    VEC_EACH(value, &recording->values_before)
        if (!elements_equal(*value->at, value->is)) return false;

    VEC_EACH(flag, &recording->flags_after)
        *flag->at = flag->is;
    VEC_EACH(value, &recording->values_after)
        *value->at = value->is;
    VEC_EACH(allocation, &recording->on_gpu)
        budget_protect(recording->memory, *allocation);
    return true;
}

bool recorded_node_is_ready(const struct store_recording *recording,
                            const struct recorded_node *recorded) {
    for (size_t h = recorded->first; h < recorded->end; h++)
        if (!replica_is_free(recording->replicas.at[h], recording->memory->graph,
                             h >= recorded->reads))
            return false;
    return true;
}

void recorded_node_submit(const struct store_recording *recording,
                          const struct recorded_node *recorded) {
    struct graph *graph = recording->memory->graph;
    struct replica *const *replicas = recording->replicas.at;
    for (size_t h = recorded->first; h < recorded->reads; h++)
        replica_read(replicas[h], graph);
    for (size_t h = recorded->reads; h < recorded->end; h++)
        replica_write(replicas[h], graph);
    node_submit(graph);
}
