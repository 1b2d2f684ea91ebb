/* What all partitions share: their pieces, homes, choices of fields, and destruction. */
#include "runtime/context/context.h"
#include "runtime/handles/handles.h"

/* Neighbouring pieces share an entry of their partition's table, which keeps it in the cache. */
enum { GROUP_SIZE = 32 };
struct piece_group {
    tsr_region *at[GROUP_SIZE]; /* or NULL */
};

static struct digest group_key(int64_t index) {
    return digest_add(DIGEST_EMPTY, (uint64_t)index / GROUP_SIZE);
}

static inline tsr_region *find_piece(const tsr_partition *partition, int64_t index) {
    const struct piece_group *group = table_find(&partition->pieces, group_key(index));
    return group ? group->at[(uint64_t)index % GROUP_SIZE] : NULL;
}

tsr_partition *partition_new(tsr_region *region, const tsr_partition *draft) {
    tsr_runtime *rt = region->handle.rt;
    tsr_partition *partition = HANDLE_CREATE(
        rt, tsr_partition, .region = region, .fields = region->fields,
        .entry = draft->entry.a ? draft->entry : digest_add(DIGEST_EMPTY, ++rt->objects->serial),
        .tiling = tiling_retain(draft->sets ? &draft->sets->tiling : &draft->tiling),
        .sets = sets_retain(draft->sets), .grid = draft->grid, .mesh = draft->mesh,
        .split_axes = draft->split_axes, .is_shard = draft->entry.a != 0,
        .homes = draft->homes ? placement_retain(draft->homes) : NULL);
    memcpy(partition->stride, draft->stride, sizeof partition->stride);
    if (!draft->mesh) {
        grid_strides(&draft->grid, partition->stride);
        for (int a = 0; a < draft->grid.count; a++)
            partition->split_axes |= (unsigned)(draft->grid.at[a] > 1) << a;
    }

    struct digest key =
        digest_join(region->key, draft->sets ? draft->sets->key : draft->tiling.key);
    key = digest_bytes(grid_digest(key, &draft->grid), partition->stride, sizeof partition->stride);
    if (draft->mesh) key = digest_add(digest_join(key, draft->mesh->key), draft->split_axes);
    partition->key = draft->homes ? digest_join(key, draft->homes->key) : key;
    region->root->most_pieces = max64(region->root->most_pieces, partition->tiling.tile_count);
    table_insert(&region->partitions, partition->entry, partition);
    return partition;
}

tsr_partition partition_draft_like(const tsr_partition *model) {
    tsr_partition draft = *model;
    draft.entry = DIGEST_EMPTY;
    return draft;
}

tsr_partition *partition_choice(tsr_partition *partition, const char *names, struct error *error) {
    struct digest entry = digest_string(DIGEST_EMPTY, names);
    tsr_partition *choice = table_find(&partition->choices, entry);
    if (choice) return choice;
    const struct field_set *fields =
        root_choose(partition->region->root, names ? names : "", error);
    if (!fields) return NULL;

    /* A choice borrows everything that its partition owns. */
    choice = handle_create(partition->handle.rt, partition, sizeof *partition);
    choice->handle.is_ragged = partition->handle.is_ragged;
    choice->chosen_from = partition;
    choice->entry = digest_join(partition->entry, entry);
    choice->fields = fields;
    choice->key = digest_join(partition->key, fields->key);
    choice->pieces = choice->choices = (struct table){0};
    table_insert(&partition->choices, entry, choice);
    return choice;
}

struct sets *partition_sets(const tsr_partition *partition) {
    if (partition->sets) return partition->sets;
    while (partition->chosen_from)
        partition = partition->chosen_from;
    if (!partition->packing)
        ((tsr_partition *)partition)->packing =
            sets_of_tiling(&partition->handle.rt->data->exchange, &partition->region->root->frame,
                           &partition->tiling);
    return partition->packing;
}

int partition_home(const tsr_partition *partition, int64_t index) {
    const tsr_mesh *mesh = partition->mesh;
    const tsr_coords *grid = &partition->grid;
    if (partition->homes) return placement_rank(partition->homes, (int)index);
    if (!mesh) return default_slot(index, grid_size(grid), partition->handle.rt->rank_count);
    return mesh_rank(mesh,
                     mesh->embedding.base + grid_project(grid, mesh->embedding.stride, index));
}

static void rehome(tsr_partition *partition, struct placement *homes) {
    partition->homes = homes;
    partition->key = digest_join(partition->key, homes->key);
    for (int64_t index = 0; partition->pieces.count && index < homes->point_count; index++) {
        tsr_region *piece = find_piece(partition, index);
        if (piece)
            piece->distribution =
                distribution_moved(&piece->distribution, placement_rank(homes, (int)index));
    }
    for (size_t i = 0; i < partition->choices.capacity; i++)
        if (partition->choices.slots[i].value) rehome(partition->choices.slots[i].value, homes);
}

void partition_move_homes(const tsr_partition *partition, struct placement *homes) {
    while (partition->chosen_from)
        partition = partition->chosen_from;
    if (partition->homes && digest_equal(partition->homes->key, homes->key)) return;
    placement_release(partition->homes);
    rehome((tsr_partition *)partition, placement_retain(homes));
}

struct distribution partition_distribution(const tsr_partition *partition, const int *ranks) {
    /* A partition with no pieces has one empty tile, which needs a point. */
    const tsr_coords *grid =
        grid_is_empty(&partition->grid) ? &(tsr_coords){1, {1}} : &partition->grid;
    size_t count = (size_t)grid_size(grid);
    int rank_count = partition->handle.rt->rank_count;
    struct embedding embedding = {.mesh_size = (int64_t)count};
    grid_strides(grid, embedding.stride);
    if (partition->mesh) embedding = partition->mesh->embedding;

    struct placement *placement;
    if (ranks || partition->homes || (partition->mesh && partition->mesh->ranks)) {
        int *rank_of = NEW_ARRAY(int, count);
        for (size_t p = 0; p < count; p++)
            rank_of[p] = ranks ? ranks[p] : partition_home(partition, (int64_t)p);
        placement = placement_table(grid, rank_of, rank_count);
    } else {
        placement = placement_default(grid, &embedding, rank_count);
    }
    struct distribution distribution =
        distribution_of_point_map(&partition->tiling, placement, partition->stride, "");
    placement_release(placement);
    return distribution;
}

static tsr_region *piece_new(tsr_partition *partition, int64_t index) {
    int tile = (int)grid_project(&partition->grid, partition->stride, index);
    struct box box = tiling_tile(&partition->tiling, tile);
    tsr_region *piece =
        region_within(partition->region, REGION_PIECE, &box, partition_home(partition, index));
    const struct sets *sets = partition->sets;
    piece->fields = partition->fields;
    piece->identity =
        digest_add(digest_add(partition->entry, partition->region->identity), (uint64_t)index).a;
    piece->key = digest_join(piece->key, partition->fields->key);
    if (sets && (sets->wrapped || sets->counts[tile] < box_volume(&box))) {
        piece->sets = partition->sets;
        piece->piece = tile;
        piece->key = digest_add(digest_join(piece->key, sets->key), (uint64_t)tile);
    }
    return piece;
}

__attribute__((noinline)) static tsr_region *add_piece(tsr_partition *partition, int64_t index) {
    struct piece_group *group = table_find(&partition->pieces, group_key(index));
    if (!group) table_insert(&partition->pieces, group_key(index), group = NEW(struct piece_group));
    return group->at[index % GROUP_SIZE] = piece_new(partition, index);
}

tsr_region *partition_piece(tsr_partition *partition, int64_t index) {
    return find_piece(partition, index) ?: add_piece(partition, index);
}

static void group_drop(void *site, void *object) {
    struct piece_group *group = object;
    for (int p = 0; p < GROUP_SIZE; p++)
        if (group->at[p]) region_drop(site, group->at[p]);
    free(group);
}

static void release_owned(tsr_partition *partition) {
    struct root *root = partition->region->root;
    size_t kept = 0;
    VEC_EACH(halo, &root->with_halos)
        if (halo->partition != partition) root->with_halos.at[kept++] = *halo;
    root->with_halos.count = kept;

    struct sets *sets = partition->sets ? partition->sets : partition->packing;
    if (sets) root_drop_ghost_copies(root, sets);
    sets_release(sets);
    tiling_release(&partition->tiling);
    placement_release(partition->homes);
}

void partition_drop(void *site, void *object) {
    tsr_partition *partition = object;
    table_clear(&partition->pieces, group_drop, site);
    table_clear(&partition->choices, partition_drop, site);
    if (!partition->chosen_from) release_owned(partition);
    handle_destroy(&partition->handle, *(tsr_site *)site);
}

void partition_discard(tsr_partition *partition, tsr_site site) {
    table_remove(&partition->region->partitions, partition->entry);
    partition_drop(&site, partition);
}
