/* Keeps a store's replicas and constants, and their key. */
#include "data/instances/private.h"

#include <assert.h>

enum {
    MOST_DEFERRED = 64, /* lists of changes */
    MERGE_FROM = 4,     /* replicas within a box that is written again */
};

struct replica {
    struct box_entry entry;
    struct instance *instance;
    bool is_written; /* if not, it is a copy of constants */
};

struct constant {
    struct box_entry entry;
    struct element value;
};

static bool replicas_match(const void *first, const void *second) {
    const struct replica *a = first;
    const struct replica *b = second;
    return a->instance == b->instance && a->is_written == b->is_written;
}

static bool constants_match(const void *a, const void *b) {
    return elements_equal(((const struct constant *)a)->value, ((const struct constant *)b)->value);
}

static const struct cell_type replica_type = {sizeof(struct replica), replicas_match, NULL, free};
static const struct cell_type constant_type = {sizeof(struct constant), constants_match, NULL,
                                               free};

void validity_init(struct validity *validity, struct box_index empty, struct element initial) {
    *validity = (struct validity){.replicas = {&replica_type, empty},
                                  .constants = {&constant_type, empty},
                                  .initial = initial};
}

void change_list_release(struct change_list *list) {
    if (!list || --list->references) return;
    VEC_FREE(&list->changes);
    free(list);
}

static void drop_deferred(struct validity *validity) {
    VEC_EACH(list, &validity->deferred)
        change_list_release(*list);
    validity->deferred.count = 0;
}

void validity_destroy(struct validity *validity) {
    drop_deferred(validity);
    VEC_FREE(&validity->deferred);
    cellmap_clear(&validity->replicas);
    cellmap_clear(&validity->constants);
}

/* ---- The key ---- */

/* This is SplitMix64's finaliser. Unlike digest_add, it leaves no pattern in the differences
 * between the hashes of nearby numbers. */
static inline uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

/* Each kind of number has its own hash function. Those below TSR_MAX_DIMS are for coordinates. */
enum { HASH_REPLICA = TSR_MAX_DIMS, HASH_CONSTANT };

static inline validity_key hash_of(uint64_t number, int kind) {
    uint64_t low = scramble(number + (uint64_t)(kind + 1) * 0x9e3779b97f4a7c15U);
    return (validity_key)scramble(low + (uint64_t)kind + 1) << 64 | low;
}

/* An element's hash is the state's, times hash_of(x + 1) - hash_of(x) for each coordinate x. The
 * sum of those over a box telescopes. */
static validity_key key_of(const struct store *store, validity_key state, const struct box *box) {
    for (int d = 0; d < store->frame.dims; d++)
        state *= hash_of((uint64_t)box->hi[d], d) - hash_of((uint64_t)box->lo[d], d);
    return state;
}

static validity_key replica_key(const struct replica *replica, const struct box *part) {
    const struct instance *instance = replica->instance;
    validity_key state = hash_of(2 * instance->serial + replica->is_written, HASH_REPLICA);
    return key_of(instance->store, state, part);
}

static validity_key constant_key(const struct store *store, struct element value,
                                 const struct box *part) {
    uint64_t bits;
    memcpy(&bits, value.bytes, sizeof bits);
    return key_of(store, hash_of(bits, HASH_CONSTANT), part);
}

/* ---- Changing the boxes ---- */

/* Returns the memory's scratch list. */
static entry_list *find(const struct store *store, const struct cellmap *map,
                        const struct box *box) {
    entry_list *found = &store->memory->found;
    found->count = 0;
    box_index_find(&map->index, box, found);
    return found;
}

static int64_t overlap_volume(const struct box_entry *entry, const struct box *box) {
    struct box both = box_intersection(&entry->box, box);
    return box_volume(&both);
}

/* Takes a box out of those of the replicas that belong to `only`, or with NULL, out of all. */
static void cut_replicas(const entry_list *replicas, const struct box *box,
                         const struct instance *only) {
    VEC_EACH(each, replicas) {
        struct replica *replica = *each;
        struct instance *instance = replica->instance;
        if (only && instance != only) continue;
        struct box part = box_intersection(&replica->entry.box, box);
        instance->store->validity.applied_key -= replica_key(replica, &part);
        instance->valid_counts[replica->is_written] -= box_volume(&part);
        instance->known_valid = box_emptied(box);
        cellmap_cut(&instance->store->validity.replicas, replica, box);
    }
}

static void add_replica(struct instance *instance, const struct box *box, bool is_written) {
    struct store *store = instance->store;
    struct cellmap *replicas = &store->validity.replicas;
    struct replica like = {{.box = *box}, instance, is_written};
    store->validity.applied_key += replica_key(&like, box);
    instance->valid_counts[is_written] += box_volume(box);
    const struct replica *added = cellmap_add(replicas, &like, &store->memory->found);

    /* Uneven boxes may fill an instance although no two of them make a box. */
    if (instance->valid_counts[is_written] < box_volume(&instance->box) ||
        box_contains(&added->entry.box, &instance->box))
        return;
    cut_replicas(find(store, replicas, &instance->box), &instance->box, instance);
    add_replica(instance, &instance->box, is_written);
}

static void apply_write(struct instance *instance, const struct box *box) {
    if (instance->is_alone && instance->valid_counts[true] == box_volume(&instance->box)) return;
    const entry_list *found = find(instance->store, &instance->store->validity.replicas, box);
    int64_t changing = box_volume(box);
    int within = 0;
    VEC_EACH(each, found) {
        const struct replica *replica = *each;
        if (replica->instance != instance || !replica->is_written) {
            changing = -1;
            break;
        }
        changing -= overlap_volume(&replica->entry, box);
        within += found->count >= MERGE_FROM && box_contains(box, &replica->entry.box);
    }
    if (!changing && within < MERGE_FROM) return;
    cut_replicas(found, box, NULL);
    add_replica(instance, box, true);
}

static bool any_is_written(const entry_list *replicas) {
    VEC_EACH(replica, replicas)
        if (((const struct replica *)*replica)->is_written) return true;
    return false;
}

static void apply_copy(struct instance *instance, const struct box *box) {
    const entry_list *found = find(instance->store, &instance->store->validity.replicas, box);
    bool is_written = any_is_written(found);
    cut_replicas(found, box, instance);
    add_replica(instance, box, is_written);
}

static void set_constant(struct store *store, const struct box *box, struct element value) {
    struct validity *validity = &store->validity;
    const entry_list *found = find(store, &validity->constants, box);
    VEC_EACH(each, found) {
        struct constant *constant = *each;
        if (elements_equal(constant->value, value) && box_contains(&constant->entry.box, box))
            return;
        struct box part = box_intersection(&constant->entry.box, box);
        validity->applied_key -= constant_key(store, constant->value, &part);
        cellmap_cut(&validity->constants, constant, box);
    }
    if (elements_equal(value, validity->initial)) return;
    validity->applied_key += constant_key(store, value, box);
    cellmap_add(&validity->constants, &(struct constant){{.box = *box}, value},
                &store->memory->found);
}

static void apply(struct store *store, const struct validity_change *change) {
    const struct box *box = &change->box;
    if (change->kind == CHANGE_WRITE)
        apply_write(change->instance, box);
    else if (change->kind == CHANGE_COPY)
        apply_copy(change->instance, box);
    else
        cut_replicas(find(store, &store->validity.replicas, box), box, NULL);
    if (change->kind == CHANGE_FILL) set_constant(store, box, change->value);
}

static void apply_deferred(struct store *store) {
    struct validity *validity = &store->validity;
    VEC_EACH(list, &validity->deferred) {
        VEC_EACH(change, &(*list)->changes)
            apply(store, change);
    }
    drop_deferred(validity);
    assert(validity->applied_key == validity->key);
}

void store_repeat_changes(struct store *store, struct change_list *list, validity_key difference) {
    struct validity *validity = &store->validity;
    validity->key += difference;
    if (validity->key == validity->applied_key) {
        drop_deferred(validity);
        return;
    }
    list->references++;
    VEC_PUSH(&validity->deferred, list);
    if (validity->deferred.count == MOST_DEFERRED) apply_deferred(store);
}

/* Comes before anything that reads or changes the state of a box. */
static inline void look_at(struct store *store, const struct box *box) {
    if (store->validity.deferred.count) apply_deferred(store);
    if (store->memory->recording) record_box(store->memory->recording, store, box);
}

static void make_change(struct store *store, const struct validity_change *change) {
    struct validity *validity = &store->validity;
    look_at(store, &change->box);
    apply(store, change);
    if (store->memory->recording && validity->key != validity->applied_key)
        record_change(store->memory->recording, store, change);
    validity->key = validity->applied_key;
}

void instance_note_write(struct instance *instance, const struct box *box) {
    make_change(instance->store,
                &(struct validity_change){CHANGE_WRITE, *box, .instance = instance});
}

void instance_note_copy(struct instance *instance, const struct box *box) {
    make_change(instance->store,
                &(struct validity_change){CHANGE_COPY, *box, .instance = instance});
}

void store_fill(struct store *store, const struct box *box, struct element value) {
    make_change(store, &(struct validity_change){CHANGE_FILL, *box, .value = value});
}

void store_forget(struct store *store, const struct box *box) {
    make_change(store, &(struct validity_change){.kind = CHANGE_FORGET, .box = *box});
}

/* The deferred changes no longer matter. The first state has the key 0, so a loop that is replayed
 * between two of these calls never touches the boxes. */
void store_clear_validity(struct store *store) {
    struct validity *validity = &store->validity;
    drop_deferred(validity);
    validity->key = validity->applied_key;
    if (validity->key) store_fill(store, &store->frame.box, validity->initial);
}

/* ---- Queries ---- */

static entry_list *replicas_in(struct store *store, const struct box *box) {
    look_at(store, box);
    return find(store, &store->validity.replicas, box);
}

/* No recording needs this change, since the new version invalidates them all. */
void instance_forget(struct instance *instance) {
    struct store *store = instance->store;
    cut_replicas(replicas_in(store, &instance->box), &instance->box, instance);
    store->validity.key = store->validity.applied_key;
    store_changed(store);
}

validity_key store_key_within(struct store *store, const struct box *box) {
    validity_key key = 0;
    const entry_list *found = replicas_in(store, box);
    VEC_EACH(each, found) {
        const struct replica *replica = *each;
        struct box part = box_intersection(&replica->entry.box, box);
        key += replica_key(replica, &part);
    }
    found = find(store, &store->validity.constants, box);
    VEC_EACH(each, found) {
        const struct constant *constant = *each;
        struct box part = box_intersection(&constant->entry.box, box);
        key += constant_key(store, constant->value, &part);
    }
    return key;
}

int64_t instance_valid_count(struct instance *instance) {
    look_at(instance->store, &instance->box);
    return instance->valid_counts[false] + instance->valid_counts[true];
}

/* If it returns false, the box's replicas are in the memory's scratch list. */
bool instance_is_valid(struct instance *instance, const struct box *box) {
    struct store *store = instance->store;
    look_at(store, box);
    if (box_contains(&instance->known_valid, box)) return true;
    if (instance->valid_counts[false] + instance->valid_counts[true] ==
        box_volume(&instance->box)) {
        instance->known_valid = instance->box;
        return true;
    }
    int64_t missing = box_volume(box);
    const entry_list *found = find(store, &store->validity.replicas, box);
    VEC_EACH(each, found) {
        const struct replica *replica = *each;
        if (replica->instance == instance) missing -= overlap_volume(&replica->entry, box);
    }
    if (!missing) instance->known_valid = *box;
    return !missing;
}

/* Merges the part with those before it, as far as they have its source and make a box with it. */
static void add_part(source_list *parts, struct source part) {
    for (; parts->count; parts->count--) {
        const struct source *last = &parts->at[parts->count - 1];
        if (last->instance != part.instance || !elements_equal(last->value, part.value) ||
            !box_absorb(&part.box, &last->box))
            break;
    }
    VEC_PUSH(parts, part);
}

static void add_constant_parts(struct store *store, const struct box *box, source_list *parts) {
    struct cover *cover = &store->memory->covers[1];
    const entry_list *found = find(store, &store->validity.constants, box);
    VEC_EACH(constant, found)
        cover_offer(cover, *constant, 0);
    cover_divide(cover, box);
    VEC_EACH(part, &cover->parts) {
        const struct constant *constant = part->entry;
        add_part(parts, (struct source){part->box, NULL,
                                        constant ? constant->value : store->validity.initial});
    }
}

/* Covers a box with the replicas in the scratch list. Those of `own` come first, if it is not NULL.
 * Of the others only written ones count, and they are preferred by place, and then if plain. */
static const struct cover *cover_with_found(struct memory *memory, const struct box *box,
                                            const struct instance *own, enum place place) {
    VEC_EACH(each, &memory->found) {
        const struct replica *replica = *each;
        const struct instance *instance = replica->instance;
        if (instance == own)
            cover_offer(memory->covers, replica, 4);
        else if (replica->is_written)
            cover_offer(memory->covers, replica, 2 * (instance->place == place) + instance->plain);
    }
    cover_divide(memory->covers, box);
    return memory->covers;
}

void instance_missing(struct instance *instance, const struct box *box, source_list *parts) {
    parts->count = 0;
    if (instance_is_valid(instance, box)) return;
    const struct cover *cover =
        cover_with_found(instance->store->memory, box, instance, instance->place);
    VEC_EACH(part, &cover->parts) {
        const struct replica *replica = part->entry;
        if (!replica)
            add_constant_parts(instance->store, &part->box, parts);
        else if (replica->instance != instance)
            add_part(parts, (struct source){part->box, .instance = replica->instance});
    }
}

void store_written_parts(struct store *store, const struct box *box, bool prefers_gpu,
                         source_list *parts) {
    parts->count = 0;
    replicas_in(store, box);
    const struct cover *cover =
        cover_with_found(store->memory, box, NULL, prefers_gpu ? PLACE_GPU : PLACE_HOST);
    VEC_EACH(part, &cover->parts) {
        const struct replica *replica = part->entry;
        if (replica) add_part(parts, (struct source){part->box, .instance = replica->instance});
    }
}

void instance_written_parts(struct instance *instance, source_list *parts) {
    parts->count = 0;
    const entry_list *found = replicas_in(instance->store, &instance->box);
    VEC_EACH(each, found) {
        const struct replica *replica = *each;
        if (replica->instance == instance && replica->is_written)
            add_part(parts, (struct source){replica->entry.box, .instance = instance});
    }
}

/* The array of a read in progress does not count as a copy, because it is about to go. */
void instance_sole_parts(struct instance *instance, source_list *parts) {
    struct store *store = instance->store;
    struct cover *cover = store->memory->covers;
    parts->count = 0;
    const entry_list *found = replicas_in(store, &instance->box);
    VEC_EACH(each, found) {
        const struct replica *replica = *each;
        if (replica->is_written &&
            (replica->instance == instance || replica->instance != store->read_target))
            cover_offer(cover, replica, replica->instance != instance);
    }
    cover_divide(cover, &instance->box);
    VEC_EACH(part, &cover->parts) {
        const struct replica *replica = part->entry;
        if (replica && replica->instance == instance)
            add_part(parts, (struct source){part->box, .instance = instance});
    }
}

bool store_is_constant(struct store *store, const struct box *box, struct element *value) {
    if (any_is_written(replicas_in(store, box))) return false;
    const entry_list *found = find(store, &store->validity.constants, box);
    *value =
        found->count ? ((const struct constant *)found->at[0])->value : store->validity.initial;
    int64_t gaps = box_volume(box);
    VEC_EACH(each, found) {
        const struct constant *constant = *each;
        if (!elements_equal(constant->value, *value)) return false;
        gaps -= overlap_volume(&constant->entry, box);
    }
    return !found->count || !gaps;
}

size_t store_each_constant(struct store *store, void (*visit)(void *context, struct element value),
                           void *context) {
    look_at(store, &store->frame.box);
    visit(context, store->validity.initial);
    const entry_list *found = find(store, &store->validity.constants, &store->frame.box);
    VEC_EACH(constant, found)
        visit(context, ((const struct constant *)*constant)->value);
    return 1 + found->count;
}
