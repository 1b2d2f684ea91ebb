/* Snapshots of a field's state, for launches that are replayed. Putting one back has the effect of
 * the acquisitions that led to it, so it makes no difference which ranks replay. */
#include "data/coherence/field.h"

/* A replay must check and restore all that a launch reads or changes. These lists say how that is
 * done for each member, and they do not compile if a member is added and not listed. A plain value
 * is best added to `state`, which needs nothing more. */
#pragma GCC diagnostic error "-Wmissing-field-initializers"
__attribute__((unused)) static const struct field FIELD_MEMBERS = {
    NULL, /* data: it never changes */
    NULL, /* info: a replay renews it in its nodes */
    NULL, /* store: see data/instances/recording.c */
    NULL, /* wrapped: likewise */
    {},   /* wrapped_period: a recorded call does not rely on it, and clears FRESH_WRAPPED */
    NULL, /* spare: in the snapshot */
    NULL, /* values: only fills change it, and they are not replayed */
    0,    /* fills_until_sweep: likewise */
    {},   /* noted_write: it only saves looking for memory to free */
    {},   /* directory: its layers are in the snapshot, and its map is compared by its key */
    NULL, /* received: it changes only as a call ends, by events that a replay lists again */
    {},   /* pending: in the snapshot */
    {},   /* ghost_copies: in the snapshot */
    0,    /* lease_count: no launch reads it */
    0,    /* last_request: it matters only within one launch */
    {},   /* state: in the snapshot */
};
__attribute__((unused)) static const struct reduction REDUCTION_MEMBERS = {
    {}, /* distribution: it never changes */
    0,  /* op: it never changes */
    0,  /* serial: compared */
    {}, /* buffers: compared by the serial of the last */
    0,  /* turn: any value is right */
    {}, /* state: in the snapshot */
};

__attribute__((unused)) static const struct ghost_copy GHOST_COPY_MEMBERS = {
    NULL,  /* footprint: its routes are compared by the exchange's sparse_version */
    false, /* packed: it never changes */
    false, /* in_order: likewise */
    false, /* on_gpu: in the snapshot */
    0,     /* state: in the snapshot */
    NULL,  /* slots: see data/instances/recording.c */
    {},    /* packed_buffers: likewise */
    0,     /* serial: compared */
};

static inline uint64_t last_buffer(const struct reduction *reduction) {
    size_t count = reduction->buffers.count;
    return count ? reduction->buffers.at[count - 1]->serial : 0;
}

static struct reduction_note note_of(struct reduction *reduction) {
    if (!reduction) return (struct reduction_note){0};
    return (struct reduction_note){reduction, reduction->serial, last_buffer(reduction),
                                   reduction->state};
}

static inline bool note_fits(const struct reduction_note *note, const struct reduction *reduction) {
    if (!reduction) return !note->reduction;
    return reduction->serial == note->serial && last_buffer(reduction) == note->last_buffer &&
           !memcmp(&reduction->state, &note->state, sizeof note->state);
}

static void snapshot_empty(struct snapshot *snapshot) {
    VEC_EACH(layer, &snapshot->layers)
        distribution_release(&layer->distribution);
    snapshot->layers.count = snapshot->pending.count = snapshot->ghost_copies.count = 0;
}

static void take_all_but_directory(struct snapshot *snapshot, const struct field *field) {
    snapshot->spare = note_of(field->spare);
    snapshot->state = field->state;
    VEC_EACH(reduction, &field->pending)
        VEC_PUSH(&snapshot->pending, note_of(*reduction));
    VEC_EACH(each, &field->ghost_copies)
        VEC_PUSH(&snapshot->ghost_copies,
                 (struct ghost_copy_note){*each, (*each)->serial, (*each)->state, (*each)->on_gpu});
    snapshot->sparse_version = field->data->exchange.sparse_version;
}

void snapshot_take(struct snapshot *snapshot, const struct field *field) {
    snapshot_empty(snapshot);
    snapshot->is_partial = false;
    snapshot->map_key = field->directory.map_key;
    snapshot->flattenings = field->directory.flattenings;
    VEC_EACH(layer, &field->directory.layers)
        VEC_PUSH(&snapshot->layers,
                 (struct layer){layer->kind, distribution_retain(&layer->distribution)});
    take_all_but_directory(snapshot, field);
}

void snapshots_begin(struct snapshot *before, struct snapshot *after, struct field *field,
                     const struct box *part) {
    if (!part || !field->directory.drifts || !field_is_resolved(field)) {
        snapshot_take(before, field);
        return;
    }
    snapshot_empty(before);
    snapshot_empty(after);
    before->is_partial = after->is_partial = true;
    before->part = *part;
    before->flattenings = after->flattenings = field->directory.flattenings;
    before->map_key = after->map_key = directory_key_within(&field->directory, part);
    take_all_but_directory(before, field);
    field->directory.added = &after->layers;
}

bool snapshots_end(const struct snapshot *before, struct snapshot *after, struct field *field) {
    field->directory.added = NULL;
    (before->is_partial ? take_all_but_directory : snapshot_take)(after, field);
    return (before->is_partial && after->layers.count) || !snapshot_fits(before, field);
}

void snapshot_free(struct snapshot *snapshot) {
    snapshot_empty(snapshot);
    VEC_FREE(&snapshot->layers);
    VEC_FREE(&snapshot->pending);
    VEC_FREE(&snapshot->ghost_copies);
}

static bool same_layer(const struct layer *a, const struct layer *b) {
    return a->kind == b->kind && digest_equal(a->distribution.key, b->distribution.key);
}

static bool ghost_copies_fit(const struct snapshot *snapshot, const struct field *field) {
    if (snapshot->ghost_copies.count != field->ghost_copies.count) return false;
    for (size_t i = 0; i < field->ghost_copies.count; i++) {
        const struct ghost_copy_note *note = &snapshot->ghost_copies.at[i];
        const struct ghost_copy *ghost_copy = field->ghost_copies.at[i];
        if (note->serial != ghost_copy->serial || note->state != ghost_copy->state ||
            note->on_gpu != ghost_copy->on_gpu ||
            snapshot->sparse_version != field->data->exchange.sparse_version)
            return false;
    }
    return true;
}

static inline bool directory_fits(const struct snapshot *snapshot, struct directory *directory) {
    if (snapshot->is_partial)
        return digest_equal(snapshot->map_key, directory_key_within(directory, &snapshot->part));
    if (snapshot->layers.count != directory->layers.count ||
        !digest_equal(snapshot->map_key, directory->map_key))
        return false;
    for (size_t i = 0; i < directory->layers.count; i++)
        if (!same_layer(&snapshot->layers.at[i], &directory->layers.at[i])) return false;
    return true;
}

bool snapshot_fits(const struct snapshot *snapshot, struct field *field) {
    if (snapshot->pending.count != field->pending.count ||
        memcmp(&snapshot->state, &field->state, sizeof field->state) != 0 ||
        !ghost_copies_fit(snapshot, field) || !note_fits(&snapshot->spare, field->spare))
        return false;
    for (size_t i = 0; i < field->pending.count; i++)
        if (!note_fits(&snapshot->pending.at[i], field->pending.at[i])) return false;
    return directory_fits(snapshot, &field->directory);
}

/* The memory that a reduction keeps is counted outside the field, so that must not differ either.
 */
static bool same_memory(const struct reduction_note *a, const struct reduction_note *b) {
    return a->serial == b->serial && a->last_buffer == b->last_buffer &&
           a->state.kept_bytes == b->state.kept_bytes;
}

static bool has_reduction(const struct snapshot *snapshot, const struct reduction_note *note) {
    VEC_EACH(pending, &snapshot->pending)
        if (same_memory(pending, note)) return true;
    return !note->reduction || same_memory(&snapshot->spare, note);
}

static bool has_reductions_of(const struct snapshot *snapshot, const struct snapshot *other) {
    VEC_EACH(note, &other->pending)
        if (!has_reduction(snapshot, note)) return false;
    return has_reduction(snapshot, &other->spare);
}

/* A new ghost copy draws a serial number, so as many as before are the same ones. A map that has
 * come and gone leaves the same key, but may have advanced the directory's search for a loop. */
bool snapshot_can_follow(const struct snapshot *before, const struct snapshot *after) {
    if (before->flattenings != after->flattenings ||
        before->ghost_copies.count != after->ghost_copies.count ||
        (after->ghost_copies.count && before->sparse_version != after->sparse_version))
        return false;
    return digest_equal(before->map_key, after->map_key) && has_reductions_of(before, after) &&
           has_reductions_of(after, before);
}

static void put_layers_back(const struct snapshot *snapshot, layer_list *layers) {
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
}

void snapshot_put_back(const struct snapshot *snapshot, struct field *field) {
    if (snapshot->is_partial)
        directory_repeat(&field->directory, &snapshot->layers);
    else
        put_layers_back(snapshot, &field->directory.layers);
    field->pending.count = 0;
    VEC_EACH(note, &snapshot->pending) {
        VEC_PUSH(&field->pending, note->reduction);
        note->reduction->state = note->state;
    }
    for (size_t i = 0; i < snapshot->ghost_copies.count; i++) {
        const struct ghost_copy_note *note = &snapshot->ghost_copies.at[i];
        field->ghost_copies.at[i] = note->ghost_copy;
        note->ghost_copy->state = note->state;
        note->ghost_copy->on_gpu = note->on_gpu;
    }
    field->spare = snapshot->spare.reduction;
    if (field->spare) field->spare->state = snapshot->spare.state;
    field->state = snapshot->state;
}
