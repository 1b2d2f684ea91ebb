/* A store and its index of instances. */
#include "data/instances/private.h"

static struct box_index empty_index(const struct store *store) {
    return box_index_empty(store->frame.dims, &store->memory->index_counts);
}

struct store *store_create(struct memory *memory, const struct field_info *info,
                           const struct frame *frame, struct element value) {
    struct store *store = NEW(struct store);
    *store = (struct store){
        .memory = memory, .info = info, .serial = memory_new_serial(memory), .frame = *frame};
    store->instances = empty_index(store);
    validity_init(&store->validity, empty_index(store), value);
    store_changed(store);
    return store;
}

void store_destroy(struct store *store) {
    struct memory *memory = store->memory;
    instance_list instances = {0};
    store_instances(store, &store->frame.box, &instances);
    validity_destroy(&store->validity);
    VEC_EACH(instance, &instances)
        instance_retire(*instance);
    VEC_FREE(&instances);

    if (store->to_consolidate_at) memory->to_consolidate.at[store->to_consolidate_at - 1] = NULL;
    VEC_FREE(&store->fresh);
    VEC_FREE(&store->reclaim.suspects);
    free(store);
}

/* Where each tile has an instance of its own, a tile's first element finds it without a search. */
static struct instance **slot_of_corner(const struct store *store, const struct box *box) {
    uint64_t hash = store->serial;
    EACH_DIM(d)
        hash = (hash ^ hash >> 32 ^ (uint64_t)box->lo[d]) * 0x9e3779b97f4a7c15U;
    return &store->memory->by_corner[(hash >> 32) % COUNT_OF(store->memory->by_corner)];
}

void store_instances(const struct store *store, const struct box *box, instance_list *instances) {
    entry_list *found = &store->memory->found;
    found->count = instances->count = 0;
    struct instance **slot = store->instances.height > 1 ? slot_of_corner(store, box) : NULL;
    struct instance *cached = slot ? *slot : NULL;
    if (cached && cached->store == store && cached->is_alone && box_contains(&cached->box, box) &&
        !box_empty(box)) {
        VEC_PUSH(instances, cached);
        return;
    }
    box_index_find(&store->instances, box, found);
    VEC_EACH(instance, found)
        VEC_PUSH(instances, *instance);
    if (slot && instances->count == 1 && !memcmp(instances->at[0]->box.lo, box->lo, sizeof box->lo))
        *slot = instances->at[0];
}

size_t store_instance_count(const struct store *store, const struct box *box) {
    store_instances(store, box, &store->memory->instances);
    return store->memory->instances.count;
}

int64_t store_reset(struct store *store) {
    if (box_empty(&store->frame.box)) return 0;
    store_clear_validity(store);
    entry_list *found = &store->memory->found;
    found->count = 0;
    box_index_find(&store->instances, &store->frame.box, found);
    int64_t bytes = 0;
    VEC_EACH(entry, found) {
        struct instance *instance = *entry;
        instance_end_idling(instance);
        if (instance != instance->allocation->members) continue; /* count an allocation once */
        bytes += (int64_t)instance->allocation->size;
        if (instance->place == PLACE_GPU) budget_evict_first(store->memory, instance->allocation);
    }
    return bytes;
}

void store_add_instance(struct instance *instance, node_id allocator) {
    struct store *store = instance->store;
    entry_list others = {0};
    box_index_find(&store->instances, &instance->box, &others);
    instance->is_alone = !others.count;
    VEC_EACH(other, &others)
        ((struct instance *)*other)->is_alone = false;
    VEC_FREE(&others);
    box_index_insert(&store->instances, &instance->entry);
    instance->dependences =
        (struct dependences){.indexes = {empty_index(store), empty_index(store)},
                             .graph = store->memory->graph,
                             .pool = &store->memory->uses,
                             .serial = instance->serial,
                             .on_gpu = instance->place == PLACE_GPU};
    dependences_start(&instance->dependences, &instance->box, allocator);
    store_changed(store);
}

void store_remove_instance(struct instance *instance) {
    struct instance **slot = slot_of_corner(instance->store, &instance->box);
    if (*slot == instance) *slot = NULL;
    instance_forget(instance);
    dependences_finish(&instance->dependences);
    box_index_remove(&instance->store->instances, &instance->entry);
}

void store_consolidate_later(struct store *store) {
    if (store->to_consolidate_at) return;
    store->memory->needs_consolidation = true;
    VEC_PUSH(&store->memory->to_consolidate, store);
    store->to_consolidate_at = store->memory->to_consolidate.count;
}

enum fold_base store_fold_base(struct store *store, const struct box *box, tsr_op op) {
    struct element value;
    if (!store_is_constant(store, box, &value)) return BASE_DATA;
    tsr_dtype dtype = store->info->dtype;
    if (op == TSR_SUM && op_fold(OP_ADD_TO_ZERO, dtype) && !value.large) return BASE_ZERO;
    return elements_equal(value, operator_identity(store->memory, op, dtype)) ? BASE_IDENTITY
                                                                              : BASE_DATA;
}

struct element operator_identity(const struct memory *memory, tsr_op op, tsr_dtype dtype) {
    return op >= FIRST_USER_OP ? memory->user_ops[op]->identity : op_identity(op, dtype);
}
