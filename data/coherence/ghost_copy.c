/* Keeps a field's ghost copies coherent with its dense data. Every rank has the same list of
 * ghost copies, in the same states. Two ghost copies are tested for overlap exactly; a ghost
 * copy and a dense access, by their bounds. */
#include "data/coherence/field.h"

enum { MOST_GHOST_COPIES = 32 };

static bool belongs_to_requirement(const struct ghost_copy *ghost_copy,
                                   const struct requirement *requirement) {
    return requirement->footprint && !requirement->op &&
           ghost_copy->packed == requirement->packed &&
           digest_equal(ghost_copy->footprint->key, requirement->footprint->key);
}

static bool is_in_the_way(const struct ghost_copy *ghost_copy,
                          const struct requirement *requirement) {
    const struct distribution *distribution = &ghost_copy->footprint->distribution;
    if (!requirement->footprint)
        return box_overlaps(&distribution->bounds, &requirement->distribution->bounds);
    if (belongs_to_requirement(ghost_copy, requirement)) return false;
    return overlap_find(&requirement->field->data->exchange, &requirement->field->info->frame,
                        (const struct distribution *[]){distribution, requirement->distribution},
                        (const struct footprint *[]){ghost_copy->footprint, requirement->footprint})
        .any;
}

static const struct distribution *keep_owners(struct data *data, struct digest key,
                                              struct distribution owners) {
    struct distribution *kept = memory_clone(&owners, sizeof owners);
    cache_insert(&data->owner_distributions, key, kept,
                 16 + 4 * (size_t)distribution_tile_count(kept));
    return kept;
}

/* Returns a distribution of the ranks that already hold the dense data under a ghost copy. */
static struct distribution find_owners(struct field *field, const struct ghost_copy *ghost_copy,
                                       bool to_write) {
    struct data *data = field->data;
    const struct box *bounds = &ghost_copy->footprint->distribution.bounds;
    struct distribution everywhere = distribution_of_box(bounds, EVERY_RANK, data->rank_count);
    if (data->rank_count == 1 || (!to_write && directory_have(&field->directory, &everywhere)))
        return everywhere;
    const struct distribution *last = directory_last_owner_map(&field->directory, bounds);
    if (last) return distribution_retain(last);

    struct digest key =
        digest_bytes(directory_key(&field->directory), &field->directory.bounds, sizeof *bounds);
    const struct distribution *owners = cache_find(&data->owner_distributions, key);
    if (!owners)
        owners =
            keep_owners(data, key, directory_make_owner_map(&field->directory, data->rank_count));
    return distribution_retain(owners);
}

/* A route has a segment for each tile, so many small tiles are first merged into larger ones. */
static struct shuffle shuffle_of(struct field *field, struct ghost_copy *ghost_copy,
                                 const struct distribution *owners, bool on_gpu) {
    int tiles = distribution_tile_count(owners);
    if (tiles > owners->rank_count && tiles <= MAX_LISTED &&
        box_volume(&owners->bounds) / tiles < SMALL_PIECE) {
        const struct distribution *joined =
            cache_find(&field->data->owner_distributions, owners->key);
        owners =
            joined ? joined : keep_owners(field->data, owners->key, distribution_coalesce(owners));
    }
    return (struct shuffle){ghost_copy->footprint,
                            ghost_copy->packed,
                            &ghost_copy->packed_buffers,
                            owners,
                            field->store,
                            ghost_copy->in_order,
                            on_gpu ? field->data->least_gpu_budget : 0,
                            field->state.on_gpu};
}

static void gather(struct field *field, struct ghost_copy *ghost_copy, bool on_gpu) {
    struct distribution owners = find_owners(field, ghost_copy, false);
    struct shuffle shuffle = shuffle_of(field, ghost_copy, &owners, on_gpu && field->state.on_gpu);
    shuffle_gather(&shuffle);
    distribution_release(&owners);
    ghost_copy->state = GHOST_COPY_CLEAN;
}

static void scatter(struct field *field, struct ghost_copy *ghost_copy, tsr_op op, bool on_gpu) {
    ghost_copy->state = GHOST_COPY_CLEAN;
    if (box_empty(&ghost_copy->footprint->distribution.bounds)) return;
    struct distribution owners = find_owners(field, ghost_copy, true);
    struct shuffle shuffle = shuffle_of(field, ghost_copy, &owners, on_gpu && ghost_copy->on_gpu);
    field_note_write(field, &owners, shuffle_scatter(&shuffle, op));
    distribution_release(&owners);
}

/* Makes one store for slot `first`, and for the following slots whose packed views continue it. */
static struct packed_buffer packed_buffer_create(const struct requirement *requirement,
                                                 size_t first, struct element value, bool on_gpu) {
    const struct footprint *footprint = requirement->footprint;
    struct frame frame = footprint_view(footprint, first, requirement->packed);
    size_t end = first + 1;
    for (; requirement->packed && end < footprint->tiles.count; end++) {
        struct frame next = footprint_view(footprint, end, true);
        if (next.box.lo[0] != frame.box.hi[0]) break;
        frame.box.hi[0] = next.box.hi[0];
    }
    struct store *store =
        store_create(&requirement->field->data->memory, requirement->field->info, &frame, value);
    if (end == first + 1) return (struct packed_buffer){first, end, store};
    /* They also get one instance. */
    on_gpu =
        on_gpu && transfer_fits_on_gpus(requirement->field->data, store_bytes(store, &frame.box));
    memory_unprotect(store->memory);
    store_bind(store, &frame.box, on_gpu ? PLACE_GPU : PLACE_HOST);
    return (struct packed_buffer){first, end, store};
}

static struct ghost_copy *ghost_copy_create(const struct requirement *requirement, bool on_gpu) {
    struct footprint *footprint = requirement->footprint;
    struct field *field = requirement->field;
    struct memory *memory = &field->data->memory;
    struct element value = {.large = NULL};
    if (requirement->op) value = operator_identity(memory, requirement->op, field->info->dtype);

    struct ghost_copy *ghost_copy = NEW(struct ghost_copy);
    *ghost_copy = (struct ghost_copy){footprint, requirement->packed, .on_gpu = on_gpu,
                                      .state = GHOST_COPY_STALE,
                                      .slots = NEW_ARRAY(struct store *, footprint->tiles.count)};
    ghost_copy->serial = memory_new_serial(memory);
    footprint->references++;
    for (size_t slot = 0; slot < footprint->tiles.count;) {
        struct packed_buffer packed_buffer = packed_buffer_create(requirement, slot, value, on_gpu);
        VEC_PUSH(&ghost_copy->packed_buffers, packed_buffer);
        while (slot < packed_buffer.end)
            ghost_copy->slots[slot++] = packed_buffer.store;
    }
    return ghost_copy;
}

static void ghost_copy_destroy(struct ghost_copy *ghost_copy) {
    VEC_EACH(packed_buffer, &ghost_copy->packed_buffers)
        store_destroy(packed_buffer->store);
    VEC_FREE(&ghost_copy->packed_buffers);
    footprint_release(ghost_copy->footprint);
    free((void *)ghost_copy->slots);
    free(ghost_copy);
}

void ghost_copies_write_back(const struct requirement *requirement, bool on_gpu) {
    struct field *field = requirement->field;
    size_t count = field->ghost_copies.count;
    field->ghost_copies.count = 0;
    for (size_t i = 0; i < count; i++) {
        struct ghost_copy *ghost_copy = field->ghost_copies.at[i];
        bool too_old = count - i > MOST_GHOST_COPIES;
        if (ghost_copy->state == GHOST_COPY_WRITTEN &&
            (too_old || is_in_the_way(ghost_copy, requirement)))
            scatter(field, ghost_copy, 0, on_gpu);
        if (too_old)
            ghost_copy_destroy(ghost_copy);
        else
            field->ghost_copies.at[field->ghost_copies.count++] = ghost_copy;
    }
}

void ghost_copies_outdate(const struct requirement *requirement) {
    VEC_EACH(ghost_copy, &requirement->field->ghost_copies) {
        if ((*ghost_copy)->state == GHOST_COPY_CLEAN && is_in_the_way(*ghost_copy, requirement))
            (*ghost_copy)->state = GHOST_COPY_STALE;
    }
}

struct ghost_copy *ghost_copy_open(const struct requirement *requirement, bool on_gpu) {
    struct field *field = requirement->field;
    if (requirement->op) return ghost_copy_create(requirement, on_gpu);

    struct ghost_copy *ghost_copy = NULL;
    size_t kept = 0;
    VEC_EACH(known, &field->ghost_copies) {
        if (belongs_to_requirement(*known, requirement))
            ghost_copy = *known;
        else
            field->ghost_copies.at[kept++] = *known;
    }
    field->ghost_copies.count = kept;
    if (!ghost_copy) ghost_copy = ghost_copy_create(requirement, on_gpu);
    VEC_PUSH(&field->ghost_copies, ghost_copy);

    bool reads = requirement->privilege != TSR_PRIVILEGE_WRITE &&
                 !box_empty(&requirement->distribution->bounds);
    if (reads && ghost_copy->state == GHOST_COPY_STALE) gather(field, ghost_copy, on_gpu);
    if (requirement->privilege != TSR_PRIVILEGE_READ) ghost_copy->on_gpu = on_gpu;
    return ghost_copy;
}

void ghost_copy_fold_back(struct field *field, struct ghost_copy *ghost_copy, tsr_op op) {
    scatter(field, ghost_copy, op, true);
    ghost_copy_destroy(ghost_copy);
}

void ghost_copies_cover(struct field *field, const struct box *box, enum loss loss) {
    VEC_EACH(ghost_copy, &field->ghost_copies) {
        if (!box_contains(box, &(*ghost_copy)->footprint->distribution.bounds)) continue;
        (*ghost_copy)->state = GHOST_COPY_STALE;
        VEC_EACH(buffer, &(*ghost_copy)->packed_buffers) {
            store_forget(buffer->store, &buffer->store->frame.box);
            store_note_loss(buffer->store, &buffer->store->frame.box, loss);
        }
    }
}

void ghost_copies_drop_unwritten(struct field *field, const struct box *box) {
    size_t kept = 0;
    VEC_EACH(ghost_copy, &field->ghost_copies) {
        if ((*ghost_copy)->state != GHOST_COPY_WRITTEN &&
            box_overlaps(box, &(*ghost_copy)->footprint->distribution.bounds))
            ghost_copy_destroy(*ghost_copy);
        else
            field->ghost_copies.at[kept++] = *ghost_copy;
    }
    field->ghost_copies.count = kept;
}

void ghost_copies_drop(struct field *field, const struct sets *sets) {
    size_t kept = 0;
    VEC_EACH(ghost_copy, &field->ghost_copies) {
        if (sets && (*ghost_copy)->footprint->sets != sets) {
            field->ghost_copies.at[kept++] = *ghost_copy;
            continue;
        }
        if (sets && (*ghost_copy)->state == GHOST_COPY_WRITTEN)
            scatter(field, *ghost_copy, 0, true);
        ghost_copy_destroy(*ghost_copy);
    }
    field->ghost_copies.count = kept;
}
