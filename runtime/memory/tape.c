/* Recording tapes, and playing them. */

#include "runtime/memory/private.h"

enum { MOST_TAKES = 1024, MOST_SEEN = 4096 /* cells */ };

void tape_start(struct tape *tape, struct memory *memory) {
    *tape = (struct tape){
        .memory = memory, .serial = ++memory->serial, .first_node = node_current(memory->graph)};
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
        VEC_EACH(holding, &cell->holdings)
            VEC_PUSH(&tape->flags_before, (struct flag){&holding->valid, holding->valid});
    }
}

void tape_touch(struct tape *tape, const struct patch *patch, bool writes) {
    if (tape->spoilt) return;
    if (patch->place == PLACE_GPU) VEC_PUSH(&tape->on_gpu, patch->instance->allocation);
    PATCH_EACH(part, patch) {
        if (writes)
            VEC_PUSH(&tape->written, part->holding);
        else
            VEC_PUSH(&tape->holdings, part->holding);
    }
}

void tape_take(struct tape *tape, void (*renew)(struct node *node)) {
    if ((tape->spoilt |= tape->takes.count == MOST_TAKES)) return;
    struct take take = {node_model(tape->memory->graph), renew, .reads = tape->holdings.count};
    if (tape->takes.count) take.first = tape->takes.at[tape->takes.count - 1].end;
    VEC_EACH(holding, &tape->written)
        VEC_PUSH(&tape->holdings, *holding);
    tape->written.count = 0;
    take.end = tape->holdings.count;
    VEC_PUSH(&tape->takes, take);
}

bool tape_stop(struct tape *tape) {
    struct memory *memory = tape->memory;
    memory->tape = NULL;
    if (tape->spoilt || memory->serial != tape->serial ||
        node_current(memory->graph) - tape->first_node != tape->takes.count) {
        tape_free(tape);
        return false;
    }
    VEC_EACH(flag, &tape->flags_before)
        if (*flag->at != flag->is) VEC_PUSH(&tape->flags_after, (struct flag){flag->at, *flag->at});
    VEC_EACH(cell, &tape->cells)
        if ((*cell)->blank)
            VEC_PUSH(&tape->values_after, (struct value){&(*cell)->value, (*cell)->value});
    VEC_FREE(&tape->cells);
    VEC_FREE(&tape->written);
    return true;
}

void tape_free(struct tape *tape) {
    VEC_EACH(take, &tape->takes)
        free(take->model);
    VEC_FREE(&tape->stores);
    VEC_FREE(&tape->flags_before);
    VEC_FREE(&tape->flags_after);
    VEC_FREE(&tape->values_before);
    VEC_FREE(&tape->values_after);
    VEC_FREE(&tape->takes);
    VEC_FREE(&tape->holdings);
    VEC_FREE(&tape->on_gpu);
    VEC_FREE(&tape->written);
    VEC_FREE(&tape->cells);
}

size_t tape_size(const struct tape *tape) {
    size_t size = sizeof *tape + 32 * (tape->flags_before.count + tape->holdings.count);
    VEC_EACH(take, &tape->takes)
        size += sizeof *take + take->model->size;
    return size;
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
        budget_pin(tape->memory, *allocation);
    return true;
}

bool take_is_free(const struct tape *tape, const struct take *take) {
    for (size_t h = take->first; h < take->end; h++)
        if (!holding_is_free(tape->holdings.at[h], tape->memory->graph, h >= take->reads))
            return false;
    return true;
}

void take_submit(const struct tape *tape, const struct take *take) {
    struct graph *graph = tape->memory->graph;
    struct holding *const *holdings = tape->holdings.at;
    for (size_t h = take->first; h < take->reads; h++)
        holding_read(holdings[h], graph);
    for (size_t h = take->reads; h < take->end; h++)
        holding_write(holdings[h], graph);
    node_submit(graph);
}
