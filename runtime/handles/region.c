/* Regions and subregions. */
#include "runtime/host/host.h"

/* Far above any memory, and far enough below 2^63 that padding and halos cannot overflow. */
static const int64_t MOST_BYTES = INT64_C(1) << 60;

static tsr_status check_shape(tsr_runtime *rt, const tsr_region_desc *desc, const char *name,
                              int64_t bytes) {
    tsr_site site = desc->header.site;
    const tsr_coords *shape = &desc->shape;
    if (shape->count < 1 || shape->count > TSR_MAX_DIMS)
        return REFUSE(rt, site, "region \"%s\" needs a .shape of 1 to %d dimensions, not %d", name,
                      TSR_MAX_DIMS, shape->count);
    for (int d = 0; d < shape->count; d++) {
        if (shape->at[d] < 0)
            return REFUSE(rt, site, "region \"%s\" has a negative extent in its shape %s", name,
                          coords_text(shape).text);
        if (shape->at[d] > MOST_BYTES / bytes)
            return REFUSE(rt, site,
                          "region \"%s\" of shape %s is too large: the limit is 2^60 bytes", name,
                          coords_text(shape).text);
        bytes *= max64(shape->at[d], 1);
    }
    return TSR_OK;
}

tsr_region *(tsr_region_create)(tsr_runtime *rt, const tsr_region_desc *given) {
    tsr_region_desc desc;
    if (CALL_BEGIN(rt, given, &desc) || name_check(rt, desc.header.site, desc.name, "region"))
        return NULL;
    const char *name = desc.name ? desc.name : "unnamed";
    tsr_field fields[TSR_MAX_FIELDS];
    int count = root_read_fields(rt, &desc, name, fields);
    int64_t bytes = 0;
    for (int f = 0; f < count; f++)
        bytes += (int64_t)fields[f].size;
    if (!bytes || check_shape(rt, &desc, name, bytes)) return NULL;

    tsr_region *region = HANDLE_CREATE(rt, tsr_region, .kind = REGION_WHOLE, .references = 1);
    EACH_DIM(d)
        region->box.hi[d] = d < desc.shape.count ? desc.shape.at[d] : 1;
    region->volume = box_volume(&region->box);
    region->distribution = distribution_of_box(&region->box, 0, rt->rank_count);
    region->root =
        root_create(rt, name, &(struct frame){desc.shape.count, region->box}, fields, count);
    region->fields = region->root->all;
    region->key = grid_digest(digest_string(region->fields->key, name), &desc.shape);
    region->root->serial = ++rt->objects.serial;
    region->entry = digest_add(DIGEST_EMPTY, region->root->serial);
    call_log_new_region(rt, region);
    table_insert(&rt->objects.regions, region->entry, region);
    region_ask_home(region);
    return handle_to_program(region);
}

tsr_region *region_within(const tsr_region *parent, enum region_kind kind, const struct box *box,
                          int home) {
    tsr_region *region =
        HANDLE_CREATE(parent->handle.rt, tsr_region, .kind = kind, .root = parent->root,
                      .fields = parent->fields, .box = *box, .volume = box_volume(box),
                      .in_piece = kind == REGION_PIECE || parent->in_piece,
                      .key = digest_bytes(parent->key, box, sizeof *box));
    region->distribution = distribution_of_box(box, home, parent->handle.rt->rank_count);
    return region;
}

/* Part of a piece stays with it. Other parts lie as blocks of the first dimension would. */
static int home_of(const tsr_region *parent, const struct box *box) {
    int64_t rows = parent->root->frame.box.hi[0];
    if (parent->in_piece) return parent->distribution.rank;
    if (box->lo[0] >= rows) return 0;
    return (int)((__int128)box->lo[0] * parent->handle.rt->rank_count / rows);
}

tsr_status region_read_box(const tsr_region *region, const tsr_coords *lo, const tsr_coords *hi,
                           tsr_site site, const char *what, struct box *box) {
    int dims = region->root->frame.dims;
    *box = region->box;
    if (lo->count != dims || hi->count != dims)
        return REFUSE(
            region->handle.rt, site,
            "a %s from %s to %s needs a coordinate for each dimension of region \"%s\" %s", what,
            coords_text(lo).text, coords_text(hi).text, region->root->name,
            box_text(&region->box, dims).text);

    bool fits = true;
    for (int d = 0; fits && d < dims; d++) {
        fits = box->lo[d] <= lo->at[d] && lo->at[d] <= hi->at[d] && hi->at[d] <= box->hi[d];
        box->lo[d] = lo->at[d];
        box->hi[d] = hi->at[d];
    }
    if (fits) return TSR_OK;
    return REFUSE(region->handle.rt, site, "a %s from %s to %s is not within region \"%s\" %s",
                  what, coords_text(lo).text, coords_text(hi).text, region->root->name,
                  box_text(&region->box, dims).text);
}

tsr_region *(tsr_subregion)(tsr_region *region, tsr_coords lo, tsr_coords hi, tsr_site site) {
    region = handle_from_program(region);
    struct box box;
    if (handle_begin(region, site, "region") ||
        region_read_box(region, &lo, &hi, site, "subregion", &box))
        return NULL;
    if (region->sets) {
        refuse(
            region->handle.rt, site, TSR_ERROR_ARGUMENT,
            "this piece of region \"%s\" is sparse, and has no subregions: partition it by .boxes",
            region->root->name);
        return NULL;
    }

    struct digest entry = digest_bytes(DIGEST_EMPTY, &box, sizeof box);
    tsr_region *part = table_find(&region->parts, entry);
    if (!part) {
        part = region_within(region, REGION_PART, &box, home_of(region, &box));
        part->parent = region;
        part->entry = entry;
        table_insert(&region->parts, entry, part);
    }
    part->references++;
    return handle_to_program(part);
}

tsr_region *tsr_region_fields(tsr_region *region, const char *names, tsr_site site) {
    region = handle_from_program(region);
    if (handle_begin(region, site, "region")) return NULL;
    struct digest entry = digest_string(digest_add(DIGEST_EMPTY, 1), names);
    tsr_region *choice = table_find(&region->parts, entry);
    if (choice) return handle_to_program(choice);
    const struct field_set *fields =
        root_choose(region->handle.rt, region->root, names ? names : "", site);
    if (!fields) return NULL;

    choice = region_within(region, REGION_CHOICE, &region->box, region->distribution.rank);
    choice->fields = fields;
    choice->sets = region->sets;
    choice->piece = region->piece;
    choice->key = digest_join(region->key, fields->key);
    table_insert(&region->parts, entry, choice);
    return handle_to_program(choice);
}

void region_drop(void *site, void *object) {
    tsr_region *region = object;
    /* Of the whole, so that nothing is written back as its partitions go. */
    if (region->kind == REGION_WHOLE) root_drop_ghost_copies(region->root, NULL);
    table_clear(&region->partitions, partition_drop, site);
    table_clear(&region->parts, region_drop, site);
    if (region->packing) root_drop_ghost_copies(region->root, region->packing);
    sets_release(region->packing);
    for (int f = 0; region->patches && f < region->fields->count; f++)
        free(region->patches[f]);
    free((void *)region->patches);
    if (region->kind == REGION_WHOLE) {
        call_log_forget_region(region->handle.rt, region->root);
        root_destroy(region->root);
    }
    handle_destroy(&region->handle, *(tsr_site *)site);
}

tsr_status(tsr_region_destroy)(tsr_region *region, tsr_site site) {
    region = handle_from_program(region);
    tsr_status status = handle_begin_return(region, site, "region");
    if (status) return status;
    tsr_runtime *rt = region->handle.rt;
    if ((status = tsr_error(rt)) && region->kind == REGION_WHOLE)
        attachments_return(rt, region->root, site);
    if (!status) status = fields_check_free(region, region->root->all, site);
    if (status) return status;
    if (region->kind == REGION_PIECE)
        return REFUSE(rt, site,
                      "a piece of region \"%s\" cannot be destroyed: destroy its partition",
                      region->root->name);
    if (region->kind == REGION_CHOICE)
        return REFUSE(rt, site, "fields of region \"%s\" cannot be destroyed: destroy the region",
                      region->root->name);
    if (--region->references) return TSR_OK;

    rt->site = site;
    call_log_use(rt, "tsr_region_destroy", TSR_TARGET(region), NULL, 0);
    if (region->kind == REGION_WHOLE) attachments_end(rt, region->root, site);
    table_remove(region->parent ? &region->parent->parts : &rt->objects.regions, region->entry);
    region_drop(&site, region);
    return call_end(rt);
}

struct sets *region_sets(const tsr_region *region, int *piece) {
    *piece = region->sets ? region->piece : 0;
    if (region->sets) return region->sets;
    struct tiling whole = tiling_make(&region->box, NULL, 0, NULL);
    if (!region->packing)
        ((tsr_region *)region)->packing =
            sets_of_tiling(&region->handle.rt->exchange, &region->root->frame, &whole);
    return region->packing;
}

static bool is_live(const tsr_region *region) {
    return region && !region->handle.destroyed;
}

tsr_dtype tsr_region_dtype(const tsr_region *region) {
    region = handle_from_program(region);
    return is_live(region) ? region->fields->at[0]->info->dtype : 0;
}

static tsr_coords corner(const tsr_region *region, const int64_t at[TSR_MAX_DIMS]) {
    tsr_coords coords = {.count = region->root->frame.dims};
    memcpy(coords.at, at, (size_t)coords.count * sizeof *at);
    return coords;
}

tsr_coords tsr_region_lo(const tsr_region *region) {
    region = handle_from_program(region);
    return is_live(region) ? corner(region, region->box.lo) : (tsr_coords){0};
}

tsr_coords tsr_region_hi(const tsr_region *region) {
    region = handle_from_program(region);
    return is_live(region) ? corner(region, region->box.hi) : (tsr_coords){0};
}

int64_t tsr_region_count(const tsr_region *region) {
    region = handle_from_program(region);
    if (!is_live(region)) return 0;
    return region->sets ? region->sets->counts[region->piece] : region->volume;
}
