/* Records what a call does to this rank's stores, and replays it. */

#include "data/instances/private.h"

/* A replay must check and restore all that a launch reads or changes. This list says how that is
 * done for each member, and it does not compile if a member is added and not listed. */
#pragma GCC diagnostic error "-Wmissing-field-initializers"
__attribute__((unused)) static const struct store STORE_MEMBERS = {
    NULL, /* memory: it never changes */
    NULL, /* info: a replay renews it in its nodes */
    0,    /* serial: it never changes */
    {},   /* frame: it never changes */
    {},   /* instances: any change gives the store a new version */
    0,    /* version: compared */
    {},   /* validity: its key is compared, and its changes are repeated */
    NULL, /* directory: it never changes */
    {},   /* reclaim: it decides only when instances are freed, which changes the version */
    NULL, /* read_target: NULL in every launch */
    NULL, /* leaving: NULL except while an instance is being freed */
    {},   /* fresh: it grows only with a new instance, which draws a serial */
    0,    /* to_consolidate_at: 0 between calls */
    0,    /* seen_at: it matters only while recording */
};

static void release_all(struct store_recording *recording) {
    VEC_EACH(seen, &recording->stores)
        change_list_release(seen->changes);
    VEC_EACH(use, &recording->uses)
        use_release(*use);
    recording->stores.count = recording->nodes.count = recording->models.count = 0;
    recording->uses.count = recording->on_gpu.count = 0;
}

void store_recording_start(struct store_recording *recording, struct memory *memory) {
    release_all(recording);
    recording->memory = memory;
    recording->serial = memory_new_serial(memory);
    recording->first_node = node_current(memory->graph);
    recording->joins = 0;
    recording->is_invalid = false;
    memory->recording = recording;
}

/* Returns NULL once the recording is sure to be dropped. */
static struct seen_store *see(struct store_recording *recording, struct store *store,
                              const struct box *box) {
    if (recording->is_invalid || recording->memory->last_serial != recording->serial) return NULL;
    if (store->seen_at < recording->stores.count &&
        recording->stores.at[store->seen_at].store == store) {
        struct seen_store *seen = &recording->stores.at[store->seen_at];
        seen->hull = box_hull(&seen->hull, box);
        return seen;
    }
    store->seen_at = recording->stores.count;
    validity_key key = store->validity.key;
    VEC_PUSH(&recording->stores,
             (struct seen_store){store, store->version, key, .hull = *box, .unfit_key = ~key});
    return &recording->stores.at[recording->stores.count - 1];
}

void record_box(struct store_recording *recording, struct store *store, const struct box *box) {
    see(recording, store, box);
}

void record_change(struct store_recording *recording, struct store *store,
                   const struct validity_change *change) {
    struct seen_store *seen = see(recording, store, &change->box);
    if (!seen) return;
    if (!seen->changes) (seen->changes = NEW(struct change_list))->references = 1;
    VEC_PUSH(&seen->changes->changes, *change);
}

void record_use(struct store_recording *recording, const struct span *span, struct box_use *use) {
    if (!see(recording, span->store, &span->box)) return;
    if (span->instance->place == PLACE_GPU)
        VEC_PUSH(&recording->on_gpu, span->instance->allocation);
    VEC_PUSH(&recording->uses, use_retain(use));
}

void record_node(struct store_recording *recording, void (*renew)(struct node *node)) {
    struct graph *graph = recording->memory->graph;
    struct recorded_node recorded = {recording->models.count, renew, .end = recording->uses.count,
                                     recording->memory->may_join};
    for (size_t size = 0; size < node_model_size(graph); size += sizeof(max_align_t))
        VEC_PUSH(&recording->models, (max_align_t){0});
    node_model(graph, recorded_node_model(recording, &recorded));
    if (recording->nodes.count)
        recorded.first = recording->nodes.at[recording->nodes.count - 1].end;
    VEC_PUSH(&recording->nodes, recorded);
}

bool store_recording_stop(struct store_recording *recording) {
    struct memory *memory = recording->memory;
    memory->recording = NULL;
    size_t nodes = node_current(memory->graph) - recording->first_node;
    if (recording->is_invalid || memory->last_serial != recording->serial ||
        nodes != recording->nodes.count + recording->joins) {
        release_all(recording);
        return false;
    }
    VEC_EACH(seen, &recording->stores) {
        seen->difference = seen->store->validity.key - seen->key;
        seen->hull_key = store_key_within(seen->store, &seen->hull) - seen->difference;
    }
    return true;
}

void store_recording_free(struct store_recording *recording) {
    release_all(recording);
    VEC_FREE(&recording->models);
    VEC_FREE(&recording->stores);
    VEC_FREE(&recording->nodes);
    VEC_FREE(&recording->uses);
    VEC_FREE(&recording->on_gpu);
}

/* The store's validity has changed, but perhaps only where the call does not look. */
__attribute__((noinline)) static bool fits_within_hull(struct seen_store *seen) {
    validity_key key = seen->store->validity.key;
    if (key == seen->unfit_key) return false;
    bool fits = store_key_within(seen->store, &seen->hull) == seen->hull_key;
    *(fits ? &seen->key : &seen->unfit_key) = key;
    return fits;
}

bool store_recording_apply(const struct store_recording *recording) {
    VEC_EACH(seen, &recording->stores) {
        if (seen->store->version != seen->version) return false;
        if (seen->store->validity.key != seen->key && !fits_within_hull(seen)) return false;
    }
    VEC_EACH(seen, &recording->stores)
        if (seen->difference) store_repeat_changes(seen->store, seen->changes, seen->difference);
    VEC_EACH(allocation, &recording->on_gpu)
        budget_protect(recording->memory, *allocation);
    return true;
}

void store_recording_note_bindings(const struct store_recording *recording) {
    VEC_EACH(use, &recording->uses)
        instance_note_binding(
            (struct instance *)((char *)(*use)->owner - offsetof(struct instance, dependences)));
}

bool recorded_node_is_ready(const struct store_recording *recording,
                            const struct recorded_node *recorded) {
    for (size_t u = recorded->first; u < recorded->end; u++)
        if (!use_is_free(recording->uses.at[u])) return false;
    return true;
}

void recorded_node_submit(const struct store_recording *recording,
                          const struct recorded_node *recorded) {
    struct graph *graph = recording->memory->graph;
    for (size_t u = recorded->first; u < recorded->end; u++)
        use_add_node(recording->uses.at[u], graph);
    node_submit(graph);
}
