/* Regions and subregions. */
#include "runtime/runtime.h"

#include <inttypes.h>

/* Far above any memory, and far enough below 2^63 that padding and halos cannot overflow. */
static const int64_t MOST_BYTES = INT64_C(1) << 60;

static tsr_status check_shape(tsr_runtime *rt, const tsr_region_desc *desc, const char *name) {
    tsr_site site = desc->header.site;
    const tsr_coords *shape = &desc->shape;
    if (!tsr_dtype_size(desc->dtype))
        return REFUSE(rt, site, "region \"%s\" needs a .dtype, such as TSR_F32; %d is none", name,
                      (int)desc->dtype);
    if (shape->count < 1 || shape->count > TSR_MAX_DIMS)
        return REFUSE(rt, site, "region \"%s\" needs a .shape of 1 to %d dimensions, not %d", name,
                      TSR_MAX_DIMS, shape->count);

    int64_t bytes = (int64_t)tsr_dtype_size(desc->dtype);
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
    if (check_shape(rt, &desc, name)) return NULL;

    tsr_region *region = NEW(tsr_region);
    region->handle.rt = rt;
    region->references = 1;
    EACH_DIM(d)
        region->box.hi[d] = d < desc.shape.count ? desc.shape.at[d] : 1;
    region->spread = spread_of_box(&region->box, 0, rt->rank_count);
    region->field = field_create(rt, name, desc.dtype, desc.shape.count, &region->box);
    region->key =
        grid_digest(digest_add(digest_string(DIGEST_EMPTY, name), desc.dtype), &desc.shape);
    region->entry = digest_add(DIGEST_EMPTY, ++rt->objects.serial);
    table_insert(&rt->objects.regions, region->entry, region);
    return region;
}

tsr_region *region_within(const tsr_region *parent, const struct box *box, int home) {
    tsr_region *region = NEW(tsr_region);
    region->handle.rt = parent->handle.rt;
    region->field = parent->field;
    region->box = *box;
    region->spread = spread_of_box(box, home, parent->handle.rt->rank_count);
    region->key = digest_bytes(parent->key, box, sizeof *box);
    return region;
}

/* Part of a piece stays with it. Other parts lie as blocks of the first dimension would. */
static int home_of(const tsr_region *parent, const struct box *box) {
    int64_t rows = parent->field->bounds.hi[0];
    for (const tsr_region *above = parent; above; above = above->parent)
        if (above->is_piece) return above->spread.rank;
    if (box->lo[0] >= rows) return 0;
    return (int)((__int128)box->lo[0] * parent->handle.rt->rank_count / rows);
}

tsr_region *(tsr_subregion)(tsr_region *region, tsr_coords lo, tsr_coords hi, tsr_site site) {
    if (handle_begin(region, site, "region")) return NULL;
    const struct field *field = region->field;
    struct box box = region->box;
    bool fits = lo.count == field->dims && hi.count == field->dims;
    for (int d = 0; fits && d < field->dims; d++) {
        fits = box.lo[d] <= lo.at[d] && lo.at[d] <= hi.at[d] && hi.at[d] <= box.hi[d];
        box.lo[d] = lo.at[d];
        box.hi[d] = hi.at[d];
    }
    if (!fits) {
        refuse(field->rt, site, TSR_ERROR_ARGUMENT,
               "a subregion from %s to %s is not within region \"%s\" %s", coords_text(&lo).text,
               coords_text(&hi).text, field->name, box_text(&region->box, field->dims).text);
        return NULL;
    }

    struct digest entry = digest_bytes(DIGEST_EMPTY, &box, sizeof box);
    tsr_region *part = table_find(&region->subregions, entry);
    if (!part) {
        part = region_within(region, &box, home_of(region, &box));
        part->parent = region;
        part->entry = entry;
        table_insert(&region->subregions, entry, part);
    }
    part->references++;
    return part;
}

void region_drop(void *site, void *object) {
    tsr_region *region = object;
    table_clear(&region->partitions, partition_drop, site);
    table_clear(&region->subregions, region_drop, site);
    if (!region->parent && !region->is_piece) field_destroy(region->field);
    handle_bury(&region->handle, *(tsr_site *)site);
}

tsr_status(tsr_region_destroy)(tsr_region *region, tsr_site site) {
    tsr_status status = handle_begin(region, site, "region");
    if (status) return status;
    tsr_runtime *rt = region->handle.rt;
    if (region->is_piece)
        return REFUSE(rt, site,
                      "a piece of region \"%s\" cannot be destroyed: destroy its partition",
                      region->field->name);
    if (--region->references) return TSR_OK;
    table_remove(region->parent ? &region->parent->subregions : &rt->objects.regions,
                 region->entry);
    region_drop(&site, region);
    return call_end(rt);
}

static bool is_live(const tsr_region *region) {
    return region && !region->handle.destroyed;
}

tsr_dtype tsr_region_dtype(const tsr_region *region) {
    return is_live(region) ? region->field->dtype : 0;
}

static tsr_coords corner(const tsr_region *region, const int64_t at[TSR_MAX_DIMS]) {
    tsr_coords coords = {.count = region->field->dims};
    memcpy(coords.at, at, (size_t)coords.count * sizeof *at);
    return coords;
}

tsr_coords tsr_region_lo(const tsr_region *region) {
    return is_live(region) ? corner(region, region->box.lo) : (tsr_coords){0};
}

tsr_coords tsr_region_hi(const tsr_region *region) {
    return is_live(region) ? corner(region, region->box.hi) : (tsr_coords){0};
}
