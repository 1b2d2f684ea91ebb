/* Snapshots of a field's replicated state, for launches that are replayed. Putting one back has the
 * effect of the claims that led to it, so it makes no difference which ranks replay. */
#include "data/coherence/field.h"

static struct reduction_note note_of(struct reduction *reduction) {
    if (!reduction) return (struct reduction_note){0};
    return (struct reduction_note){reduction, reduction->serial, reduction->on_gpu};
}

static bool note_fits(const struct reduction_note *note, const struct reduction *reduction) {
    if (!reduction) return !note->reduction;
    return reduction->serial == note->serial && reduction->on_gpu == note->on_gpu;
}

static void snapshot_empty(struct snapshot *snapshot) {
    VEC_EACH(layer, &snapshot->layers)
        distribution_release(&layer->distribution);
    snapshot->layers.count = snapshot->pending.count = 0;
}

bool snapshot_take(struct snapshot *snapshot, const struct field *field) {
    snapshot_empty(snapshot);
    snapshot->map_key = field->directory.map_key;
    snapshot->spare = note_of(field->spare);
    snapshot->on_gpu = field->on_gpu;
    snapshot->is_zero = field->is_zero;
    VEC_EACH(layer, &field->directory.layers)
        VEC_PUSH(&snapshot->layers,
                 (struct layer){layer->kind, distribution_retain(&layer->distribution)});
    VEC_EACH(reduction, &field->pending)
        VEC_PUSH(&snapshot->pending, note_of(*reduction));
    return !field->ghost_copies.count;
}

void snapshot_free(struct snapshot *snapshot) {
    snapshot_empty(snapshot);
    VEC_FREE(&snapshot->layers);
    VEC_FREE(&snapshot->pending);
}

static bool same_layer(const struct layer *a, const struct layer *b) {
    return a->kind == b->kind && digest_equal(a->distribution.key, b->distribution.key);
}

bool snapshot_fits(const struct snapshot *snapshot, const struct field *field) {
    const struct directory *directory = &field->directory;
    if (snapshot->layers.count != directory->layers.count ||
        snapshot->pending.count != field->pending.count || snapshot->on_gpu != field->on_gpu ||
        snapshot->is_zero != field->is_zero || field->ghost_copies.count || field->leased ||
        !note_fits(&snapshot->spare, field->spare) ||
        !digest_equal(snapshot->map_key, directory->map_key))
        return false;
    for (size_t i = 0; i < directory->layers.count; i++)
        if (!same_layer(&snapshot->layers.at[i], &directory->layers.at[i])) return false;
    for (size_t i = 0; i < field->pending.count; i++)
        if (!note_fits(&snapshot->pending.at[i], field->pending.at[i])) return false;
    return true;
}

void snapshot_put_back(const struct snapshot *snapshot, struct field *field) {
    __auto_type layers = &field->directory.layers;
    size_t same = 0;
    while (same < layers->count && same < snapshot->layers.count &&
           same_layer(&layers->at[same], &snapshot->layers.at[same]))
        same++;
    while (layers->count > same)
        distribution_release(&layers->at[--layers->count].distribution);
    for (; same < snapshot->layers.count; same++) {
        VEC_PUSH(layers, snapshot->layers.at[same]);
        distribution_retain(&layers->at[same].distribution);
    }

    field->pending.count = 0;
    VEC_EACH(note, &snapshot->pending) {
        VEC_PUSH(&field->pending, note->reduction);
        note->reduction->on_gpu = note->on_gpu;
    }
    field->spare = snapshot->spare.reduction;
    if (field->spare) field->spare->on_gpu = snapshot->spare.on_gpu;
    field->on_gpu = snapshot->on_gpu;
    field->is_zero = snapshot->is_zero;
}
