/* Regions and subregions. */
#include "mapper/mapper.h"
#include "runtime/context/context.h"
#include "runtime/handles/handles.h"

/* The lookups name the root's instances, so they come and go with it. */
static void take_root(tsr_region *region, struct root *root) {
    region->root = root;
    region->fields = root->all;
    region->lookups = root->lookups;
    root->lookups = NULL;
}

tsr_region *region_create(tsr_runtime *rt, const char *name, const tsr_coords *shape,
                          const tsr_field *fields, int count) {
    tsr_region *region = HANDLE_CREATE(rt, tsr_region, .kind = REGION_WHOLE, .references = 1);
    EACH_DIM(d)
        region->box.hi[d] = d < shape->count ? shape->at[d] : 1;
    region->volume = box_volume(&region->box);
    region->distribution = distribution_of_box(&region->box, 0, rt->rank_count);
    take_root(region,
              root_create(rt, name, &(struct frame){shape->count, region->box}, fields, count));
    /* A name is part of the structure only for those who see it in a plan. */
    bool name_matters = rt->explains || mapper_sees_regions(rt->mapper);
    region->key = name_matters ? digest_string(region->root->key, name) : region->root->key;
    region->entry = digest_add(DIGEST_EMPTY, region->root->serial);
    region->identity = region->entry.a;
    table_insert(&rt->objects->regions, region->entry, region);
    return region;
}

void region_expect_cut(tsr_region *region, const struct tiling *tiling) {
    if (region->kind != REGION_WHOLE || region->parts.count || region->partitions.count ||
        region->packing)
        return;
    region->root->lookups = region->lookups;
    take_root(region, root_for_cut(region->handle.rt, region->root, tiling->key));
}

tsr_region *region_within(const tsr_region *parent, enum region_kind kind, const struct box *box,
                          int home) {
    tsr_region *region =
        HANDLE_CREATE(parent->handle.rt, tsr_region, .kind = kind, .root = parent->root,
                      .fields = parent->fields, .box = *box, .volume = box_volume(box),
                      .in_piece = kind == REGION_PIECE || parent->in_piece,
                      .key = digest_bytes(parent->key, box, sizeof *box));
    region->handle.is_ragged = parent->handle.is_ragged;
    region->distribution = distribution_of_box(box, home, parent->handle.rt->rank_count);
    return region;
}

/* A subregion of a piece has the piece's home. Any other subregion has the home that it would
 * have if the first dimension were cut into one block for each rank. */
static int home_of(const tsr_region *parent, const struct box *box) {
    int64_t rows = parent->root->frame.box.hi[0];
    if (parent->in_piece) return parent->distribution.rank;
    if (box->lo[0] >= rows) return 0;
    return (int)((__int128)box->lo[0] * parent->handle.rt->rank_count / rows);
}

tsr_region *region_part(tsr_region *region, const struct box *box) {
    struct digest entry = digest_bytes(DIGEST_EMPTY, box, sizeof *box);
    tsr_region *part = table_find(&region->parts, entry);
    if (!part) {
        part = region_within(region, REGION_PART, box, home_of(region, box));
        part->parent = region;
        part->entry = entry;
        part->identity = digest_add(digest_add(entry, region->identity), region->parts_made++).a;
        table_insert(&region->parts, entry, part);
    }
    part->references++;
    return part;
}

tsr_region *region_choice(tsr_region *region, const char *names, struct error *error) {
    struct digest entry = digest_string(digest_add(DIGEST_EMPTY, 1), names);
    tsr_region *choice = table_find(&region->parts, entry);
    if (choice) return choice;
    const struct field_set *fields = root_choose(region->root, names ? names : "", error);
    if (!fields) return NULL;

    choice = region_within(region, REGION_CHOICE, &region->box, region->distribution.rank);
    choice->fields = fields;
    choice->identity = digest_add(entry, region->identity).a;
    choice->sets = region->sets;
    choice->piece = region->piece;
    choice->key = digest_join(region->key, fields->key);
    table_insert(&region->parts, entry, choice);
    return choice;
}

static void piece_margins_free(struct piece_margins *margins, int field_count) {
    if (!margins) return;
    for (int f = 0; f < field_count; f++)
        free(margins->filled[f].spans);
    VEC_FREE(&margins->sources);
    VEC_FREE(&margins->copies);
    free(margins);
}

void region_drop(void *site, void *object) {
    tsr_region *region = object;
    /* Drop the ghost copies first, so that destroying the partitions writes nothing back. */
    if (region->kind == REGION_WHOLE) root_drop_ghost_copies(region->root, NULL);
    table_clear(&region->partitions, partition_drop, site);
    table_clear(&region->parts, region_drop, site);
    if (region->packing) root_drop_ghost_copies(region->root, region->packing);
    sets_release(region->packing);
    if (region->kind == REGION_WHOLE) {
        if (region->root->ragged) ragged_destroy(region->root->ragged);
        region->root->ragged = NULL;
        region->root->lookups = region->lookups;
        root_pool_give(region->handle.rt, region->root);
    } else {
        lookups_free(region->lookups, region->fields->count);
        piece_margins_free(region->margins, region->fields->count);
    }
    if (region->logged) VEC_PUSH(&region->handle.rt->objects->dropped_parts, region->logged);
    handle_destroy(&region->handle, *(tsr_site *)site);
}

void region_discard(tsr_region *region, tsr_site site) {
    table_remove(region->parent ? &region->parent->parts : &region->handle.rt->objects->regions,
                 region->entry);
    region_drop(&site, region);
}

struct sets *region_sets(const tsr_region *region, int *piece) {
    *piece = region->sets ? region->piece : 0;
    if (region->sets) return region->sets;
    struct tiling whole = tiling_make(&region->box, NULL, 0, NULL);
    if (!region->packing)
        ((tsr_region *)region)->packing =
            sets_of_tiling(&region->handle.rt->data->exchange, &region->root->frame, &whole);
    return region->packing;
}
