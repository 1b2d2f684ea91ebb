/* A field, and the reads and writes of its dense data. Transfer plans are cached by the
 * directory state that they start from, so a loop's second iteration only looks them up. */
#include "data/coherence/field.h"

enum { LEAST_VALUES_SWEPT = 16, SAMPLED_POINTS = 8 };

/* Nodes may read the result after the field has been renamed or destroyed. It is one allocation. */
static struct field_info *info_new(struct data *data, const struct field_info *model,
                                   const char *region_name) {
    size_t region_size = strlen(region_name) + 1;
    size_t name_size = strlen(model->name) + 1;
    struct field_info *info = memory_resize(NULL, 1, sizeof *info + region_size + name_size);
    *info = *model;
    info->region_name = memcpy(info + 1, region_name, region_size);
    info->name = memcpy(info->region_name + region_size, model->name, name_size);
    info->label = recorder_label(data->memory.recorder, region_name);
    return info;
}

struct field *field_create(struct data *data, const struct field_info *info) {
    struct field *field = NEW(struct field);
    *field = (struct field){.data = data, .info = info_new(data, info, info->region_name)};
    /* The store's frame has room for periodic halos. */
    struct frame wide = info->frame;
    for (int d = 0; d < wide.dims; d++) {
        wide.box.lo[d] -= widest_periodic_halo(info->frame.box.hi[d]);
        wide.box.hi[d] += widest_periodic_halo(info->frame.box.hi[d]);
    }
    field->store = store_create(&data->memory, field->info, &wide, (struct element){.large = NULL});
    directory_init(&field->directory, info->frame.dims, &info->frame.box);
    field->store->directory = &field->directory;
    field_note_fill(field, (struct element){.large = NULL});
    return field;
}

struct store *field_wrapped_store(struct field *field) {
    if (!field->wrapped)
        field->wrapped = store_create(&field->data->memory, field->info, &field->store->frame,
                                      (struct element){.large = NULL});
    return field->wrapped;
}

static void values_free(void *values) {
    table_clear(values, table_free_value, NULL);
    free(values);
}

struct value_sweep {
    struct table *from, *to;
    size_t size;
};

static void keep_value(void *context, struct element value) {
    const struct value_sweep *sweep = context;
    if (!value.large) return;
    struct digest key = digest_bytes(DIGEST_EMPTY, value.large, sweep->size);
    void *interned = table_remove(sweep->from, key);
    if (interned) table_insert(sweep->to, key, interned);
}

/* Frees the values that no store has any more, once the nodes that may fill with them have ended.
 * The next sweep waits until new values have paid for it. */
static void sweep_values(struct field *field) {
    struct value_sweep sweep = {memory_clone(field->values, sizeof *field->values), field->values,
                                (size_t)field->info->size};
    *field->values = (struct table){0};
    size_t visited = store_each_constant(field->store, keep_value, &sweep);
    VEC_EACH(ghost_copy, &field->ghost_copies) {
        VEC_EACH(buffer, &(*ghost_copy)->packed_buffers)
            visited += store_each_constant(buffer->store, keep_value, &sweep);
    }
    field->fills_until_sweep = visited + LEAST_VALUES_SWEPT;
    graph_defer(field->data->memory.graph, values_free, sweep.from);
}

struct element field_element(struct field *field, const void *value) {
    size_t size = (size_t)field->info->size;
    struct element element = element_from_bytes(value, size);
    if (size <= sizeof element || !element.large) return element;
    struct digest key = digest_bytes(DIGEST_EMPTY, value, size);
    if (!field->values) field->values = NEW(struct table);
    void *interned = table_find(field->values, key);
    if (!interned) {
        if (!field->fills_until_sweep--) sweep_values(field);
        table_insert(field->values, key, interned = memory_clone(value, size));
    }
    return (struct element){.large = interned};
}

double bytes_for_a_rank(const struct field *field, const struct distribution *distribution) {
    const struct point_map *point_map = distribution->point_map;
    double bytes = (double)box_volume(&distribution->bounds) * field->info->size;
    if (!point_map) return bytes;
    return bytes * point_map->repeats /
           (double)min64(point_map->placement->point_count, distribution->rank_count);
}

/* Whether a field is reset or destroyed is private to the rank. So both must drop all that the
 * ranks agree on about its copies, and both do that here. */
static void forget_replicated_state(struct field *field) {
    directory_destroy(&field->directory);
    copies_forget(field);
    field->noted_write = DIGEST_EMPTY;
}

void field_destroy(struct field *field) {
    forget_replicated_state(field);
    reductions_destroy(field);
    store_destroy(field->store);
    if (field->wrapped) store_destroy(field->wrapped);
    VEC_FREE(&field->ghost_copies);
    if (field->values) graph_defer(field->data->memory.graph, values_free, field->values);
    graph_defer(field->data->memory.graph, free, field->info);
    free(field);
}

int64_t field_reset(struct field *field) {
    const struct frame *frame = &field->info->frame;
    VEC_EACH(reduction, &field->pending)
        reduction_recycle(field, *reduction);
    field->pending.count = 0;
    if (field->data->rank_count > 1) {
        forget_replicated_state(field);
        directory_init(&field->directory, frame->dims, &frame->box);
    }
    field->state = (struct field_state){0};
    field_note_fill(field, (struct element){.large = NULL});

    int64_t bytes = store_reset(field->store);
    if (field->wrapped) bytes += store_reset(field->wrapped);
    for (size_t b = 0; field->spare && b < field->spare->buffers.count; b++)
        bytes += store_reset(field->spare->buffers.at[b]);
    return bytes;
}

bool field_is_like_new(const struct field *field) {
    const struct field_state fresh = {.is_zero = true};
    return !memcmp(&field->state, &fresh, sizeof fresh) && field_is_resolved(field) &&
           !field->received && !field->directory.layers.count && !field->directory.has_map;
}

void field_rename(struct field *field, const char *region_name) {
    struct field_info *old = field->info;
    if (!strcmp(old->region_name, region_name)) return;
    field->store->info = field->info = info_new(field->data, old, region_name);
    if (field->wrapped) field->wrapped->info = field->info;
    for (size_t b = 0; field->spare && b < field->spare->buffers.count; b++)
        field->spare->buffers.at[b]->info = field->info;
    graph_defer(field->data->memory.graph, free, old);
}

struct transfer transfer_for(const struct field *field, const struct distribution *distribution,
                             const struct purpose *purpose, bool on_gpu) {
    const struct exchange *exchange = &field->data->exchange;
    on_gpu = on_gpu && transfer_fits_on_gpus(field->data, bytes_for_a_rank(field, distribution));
    return (struct transfer){
        .store = field->store,
        .place = on_gpu && exchange->between_gpus ? PLACE_GPU : PLACE_HOST,
        .by_ipc_ring = on_gpu && exchange->ipc_ring,
        .may_wait = purpose->combines,
        .task_name = purpose->task_name,
        .axes = distribution_repeat_axes(distribution),
        .tag = purpose->tag,
    };
}

/* Estimates how many elements a read brings to a rank. Every rank must get the same answer without
 * looking at all tiles, so a few points stand for all. */
static double count_arriving(struct directory *directory, const struct distribution *distribution) {
    const struct point_map *point_map = distribution->point_map;
    int64_t points = point_map ? point_map->placement->point_count : 1;
    int64_t samples = min64(points, SAMPLED_POINTS);
    int64_t most = 0;
    for (int64_t s = 0; s < samples; s++) {
        int point = (int)(s * (points - 1) / max64(samples - 1, 1));
        struct box box =
            distribution_tile(distribution, distribution_tile_of_point(distribution, point));
        int rank = point_map ? placement_rank(point_map->placement, point) : distribution->rank;
        if (box_empty(&box)) continue;
        if (rank == EVERY_RANK) rank = NO_RANK;
        directory_sources(directory, &box, rank, &directory->scratch.sources);
        int64_t count = 0;
        VEC_EACH(source, &directory->scratch.sources)
            count += box_volume(&source->box);
        most = max64(most, count);
    }
    double for_a_rank = (double)most * (double)points / distribution->rank_count;
    if (for_a_rank < (double)most) return (double)most;
    double bounds = (double)box_volume(&distribution->bounds);
    return for_a_rank < bounds ? for_a_rank : bounds;
}

struct read_plan {
    struct plan plan;
    double arriving;
};

static const struct read_plan *plan_for_read(struct field *field,
                                             const struct distribution *distribution) {
    struct data *data = field->data;
    struct digest key = digest_join(directory_key(&field->directory), distribution->key);
    struct read_plan *read = plan_find(data, &data->transfer_plans, &key);
    if (read) return read;
    read = NEW(struct read_plan);
    plan_read(&read->plan, &field->directory, distribution, data->memory.rank);
    read->arriving = count_arriving(&field->directory, distribution);
    cache_insert(&data->transfer_plans, key, read, plan_weight(&read->plan));
    return read;
}

void field_fetch(struct field *field, const struct distribution *distribution,
                 const struct purpose *purpose, bool keep) {
    struct data *data = field->data;
    if (data->rank_count == 1 || directory_have(&field->directory, distribution)) return;

    struct transfer transfer =
        transfer_for(field, distribution, purpose, field->state.on_gpu && purpose->on_gpu);
    const struct plan *plan = &data->passing_plan;
    /* Single tasks change the directory's map itself, so this state will not recur, and its plan
     * is not cached. */
    double arriving;
    if (field->directory.has_map && !distribution->point_map) {
        plan_read(&data->passing_plan, &field->directory, distribution, data->memory.rank);
        arriving = keep ? count_arriving(&field->directory, distribution) : 0;
    } else {
        const struct read_plan *read = plan_for_read(field, distribution);
        plan = &read->plan;
        arriving = read->arriving;
    }

    exchange_run(&data->exchange, &transfer, plan);
    if (!keep) return;
    directory_copy(&field->directory, distribution);
    copies_note_arrival(field, distribution, arriving);
    store_note_arrival(field->store, arriving);
}

/* Tells the store that this rank's copies of what other ranks write may be freed. A repeat of the
 * last write is skipped, unless an instance has been made since. */
static void note_overwritten(struct field *field, const struct distribution *distribution) {
    int rank = distribution->rank;
    if (!distribution->point_map && (rank == EVERY_RANK || rank == field->data->memory.rank))
        return;
    struct digest key = digest_add(distribution->key, field->store->reclaim.made);
    if (digest_equal(key, field->noted_write) || box_empty(&distribution->bounds)) return;
    field->noted_write = key;
    if (distribution_complete(distribution)) {
        store_note_loss(field->store, &distribution->bounds, LOSS_OVERWRITTEN);
        return;
    }
    /* The bounds of scattered tiles would have every instance between them examined. */
    for (struct tile_walk walk = distribution_walk(distribution, &distribution->bounds);
         tile_walk_next(&walk);)
        if (!distribution_holds(distribution, walk.tile, field->data->memory.rank))
            store_note_loss(field->store, &walk.box, LOSS_OVERWRITTEN);
}

bool field_is_replicated(struct field *field, const struct box *box) {
    int rank_count = field->data->rank_count;
    if (rank_count == 1) return true;
    VEC_EACH(reduction, &field->pending)
        if (box_overlaps(&(*reduction)->distribution.bounds, box)) return false;
    VEC_EACH(ghost_copy, &field->ghost_copies)
        if ((*ghost_copy)->state == GHOST_COPY_WRITTEN &&
            box_overlaps(&(*ghost_copy)->footprint->distribution.bounds, box))
            return false;
    struct distribution everywhere = distribution_of_box(box, EVERY_RANK, rank_count);
    if (directory_have(&field->directory, &everywhere)) return true;

    rank_box_list lacking = {0};
    for (int rank = 0; rank < rank_count && !lacking.count; rank++)
        directory_sources(&field->directory, box, rank, &lacking);
    bool is_replicated = !lacking.count;
    VEC_FREE(&lacking);
    return is_replicated;
}

void field_note_write(struct field *field, const struct distribution *distribution, bool on_gpu) {
    if (field->data->rank_count > 1) {
        directory_write(&field->directory, distribution);
        copies_note_write(field, distribution);
        note_overwritten(field, distribution);
    }
    field_note_local_write(field, on_gpu);
}

void field_fill(struct field *field, const struct box *box, struct element value, enum loss loss) {
    store_fill(field->store, box, value);
    store_note_loss(field->store, box, loss);
    if (loss == LOSS_DROPPED) reduction_discard_spare(field, box);
    field->store->reclaim.filled_in = field->data->memory.reclaim.call;
    if (!field->wrapped || !box_contains(box, &field->info->frame.box)) return;
    store_clear_validity(field->wrapped);
    store_note_loss(field->wrapped, &field->wrapped->frame.box, loss);
}

void field_note_fill(struct field *field, struct element value) {
    field->state.is_zero = field->data->rank_count > 1 && !value.large;
}
