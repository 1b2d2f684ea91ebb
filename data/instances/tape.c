/* Recording tapes, and playing them. */

#include "data/instances/private.h"

enum { MOST_TAKES = 1024, MOST_SEEN = 4096 /* cells */ };

void tape_start(struct tape *tape, struct memory *memory) {
    tape->stores.count = tape->flags_before.count = tape->flags_after.count = 0;
    tape->values_before.count = tape->values_after.count = tape->takes.count = 0;
    tape->models.count = tape->replicas.count = tape->on_gpu.count = 0;
    tape->written.count = tape->cells.count = 0;
    tape->memory = memory;
    tape->serial = ++memory->serial;
    tape->first_node = node_current(memory->graph);
    tape->spoilt = false;
    memory->tape = tape;
}

static void see_store(struct tape *tape, const struct store *store) {
    VEC_EACH(seen, &tape->stores)
        if (seen->store == store) return;
    VEC_PUSH(&tape->stores, (struct seen_store){store, store->version});
}

void tape_see(struct tape *tape, const struct store *store, const cell_list *cells) {
    tape->spoilt |= cells->count > MOST_PATCH_CELLS || tape->cells.count > MOST_SEEN;
    if (tape->spoilt) return;
    see_store(tape, store);
    VEC_EACH(found, cells) {
        struct store_cell *cell = (struct store_cell *)*found;
        if (cell->seen_by == tape->serial) continue;
        cell->seen_by = tape->serial;
        VEC_PUSH(&tape->cells, cell);
        VEC_PUSH(&tape->flags_before, (struct flag){&cell->blank, cell->blank});
        if (cell->blank) VEC_PUSH(&tape->values_before, (struct value){&cell->value, cell->value});
        VEC_EACH(replica, &cell->replicas)
            VEC_PUSH(&tape->flags_before, (struct flag){&replica->valid, replica->valid});
    }
}

void tape_touch(struct tape *tape, const struct patch *patch, bool writes) {
    if (tape->spoilt) return;
    if (patch->place == PLACE_GPU) VEC_PUSH(&tape->on_gpu, patch->instance->allocation);
    PATCH_EACH(part, patch) {
        if (writes)
            VEC_PUSH(&tape->written, part->replica);
        else
            VEC_PUSH(&tape->replicas, part->replica);
    }
}

void tape_take(struct tape *tape, void (*renew)(struct node *node)) {
    if ((tape->spoilt |= tape->takes.count == MOST_TAKES)) return;
    struct graph *graph = tape->memory->graph;
    struct take take = {tape->models.count, renew, .reads = tape->replicas.count};
    for (size_t size = 0; size < node_model_size(graph); size += sizeof(max_align_t))
        VEC_PUSH(&tape->models, (max_align_t){0});
    node_model(graph, take_model(tape, &take));
    if (tape->takes.count) take.first = tape->takes.at[tape->takes.count - 1].end;
    VEC_EACH(replica, &tape->written)
        VEC_PUSH(&tape->replicas, *replica);
    tape->written.count = 0;
    take.end = tape->replicas.count;
    VEC_PUSH(&tape->takes, take);
}

bool tape_stop(struct tape *tape) {
    struct memory *memory = tape->memory;
    memory->tape = NULL;
    if (tape->spoilt || memory->serial != tape->serial ||
        node_current(memory->graph) - tape->first_node != tape->takes.count)
        return false;
    VEC_EACH(flag, &tape->flags_before)
        if (*flag->at != flag->is) VEC_PUSH(&tape->flags_after, (struct flag){flag->at, *flag->at});
    VEC_EACH(cell, &tape->cells)
        if ((*cell)->blank)
            VEC_PUSH(&tape->values_after, (struct value){&(*cell)->value, (*cell)->value});
    return true;
}

void tape_free(struct tape *tape) {
    VEC_FREE(&tape->models);
    VEC_FREE(&tape->stores);
    VEC_FREE(&tape->flags_before);
    VEC_FREE(&tape->flags_after);
    VEC_FREE(&tape->values_before);
    VEC_FREE(&tape->values_after);
    VEC_FREE(&tape->takes);
    VEC_FREE(&tape->replicas);
    VEC_FREE(&tape->on_gpu);
    VEC_FREE(&tape->written);
    VEC_FREE(&tape->cells);
}

bool tape_cue(const struct tape *tape) {
    VEC_EACH(seen, &tape->stores)
        if (seen->store->version != seen->version) return false;
    VEC_EACH(flag, &tape->flags_before)
        if (*flag->at != flag->is) return false;
    VEC_EACH(value, &tape->values_before)
        if (!elements_equal(*value->at, value->is)) return false;

    VEC_EACH(flag, &tape->flags_after)
        *flag->at = flag->is;
    VEC_EACH(value, &tape->values_after)
        *value->at = value->is;
    VEC_EACH(allocation, &tape->on_gpu)
        budget_protect(tape->memory, *allocation);
    return true;
}

bool take_is_free(const struct tape *tape, const struct take *take) {
    for (size_t h = take->first; h < take->end; h++)
        if (!replica_is_free(tape->replicas.at[h], tape->memory->graph, h >= take->reads))
            return false;
    return true;
}

void take_submit(const struct tape *tape, const struct take *take) {
    struct graph *graph = tape->memory->graph;
    struct replica *const *replicas = tape->replicas.at;
    for (size_t h = take->first; h < take->reads; h++)
        replica_read(replicas[h], graph);
    for (size_t h = take->reads; h < take->end; h++)
        replica_write(replicas[h], graph);
    node_submit(graph);
}
