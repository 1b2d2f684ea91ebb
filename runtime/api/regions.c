/* The public calls on regions and subregions. */
#include "runtime/api/host.h"
#include "runtime/launch/launch.h"

static tsr_status check_field(tsr_runtime *rt, tsr_site site, const char *region,
                              const tsr_field *fields, int index) {
    const tsr_field *field = &fields[index];
    tsr_status status = name_check(rt, site, field->name, "field");
    if (status) return status;
    if (!field->name || !*field->name || field->name[identifier_length(field->name)])
        return REFUSE(rt, site,
                      "region \"%s\" has a field named \"%s\": use letters, digits and underscores",
                      region, field->name ? field->name : "");
    for (int earlier = 0; earlier < index; earlier++)
        if (!strcmp(fields[earlier].name, field->name))
            return REFUSE(rt, site, "region \"%s\" has two fields named \"%s\"", region,
                          field->name);

    if (!tsr_dtype_name(field->dtype))
        return REFUSE(rt, site,
                      "region \"%s\" needs a .dtype, such as TSR_F32, for field \"%s\"; %d is none",
                      region, field->name, (int)field->dtype);
    bool sized = field->size >= 1 && field->size <= TSR_MAX_ELEMENT;
    if (field->dtype == TSR_OPAQUE ? sized
                                   : !field->size || field->size == tsr_dtype_size(field->dtype))
        return TSR_OK;
    return REFUSE(
        rt, site,
        "field \"%s\" of region \"%s\" cannot have %zu bytes an element: a number has its "
        "own size, and a TSR_STRUCT 1 to %d",
        field->name, region, field->size, TSR_MAX_ELEMENT);
}

/* Returns their count, or -1 after refusing the call. */
static int read_fields(tsr_runtime *rt, const tsr_region_desc *desc, const char *name,
                       tsr_field fields[TSR_MAX_FIELDS]) {
    tsr_site site = desc->header.site;
    if (list_check(rt, site, (struct owner){"region", name}, &desc->fields, ".fields",
                   sizeof *fields, TSR_MAX_FIELDS))
        return -1;
    if (desc->dtype && desc->fields.count) {
        refuse(rt, site, TSR_ERROR_ARGUMENT, "region \"%s\" has both .dtype and .fields", name);
        return -1;
    }
    int count = (int)max64((int64_t)desc->fields.count, 1);
    fields[0] = (tsr_field){DEFAULT_FIELD, desc->dtype, 0};
    for (int f = 0; f < count; f++) {
        if (desc->fields.count) list_item(&desc->fields, (size_t)f, &fields[f], sizeof *fields);
        if (check_field(rt, site, name, fields, f)) return -1;
        if (!fields[f].size) fields[f].size = tsr_dtype_size(fields[f].dtype);
    }
    return count;
}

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
    if (API_BEGIN(rt, given, &desc) || name_check(rt, desc.header.site, desc.name, "region"))
        return NULL;
    const char *name = desc.name ? desc.name : "unnamed";
    tsr_field fields[TSR_MAX_FIELDS];
    int count = read_fields(rt, &desc, name, fields);
    int64_t bytes = 0;
    for (int f = 0; f < count; f++)
        bytes += (int64_t)fields[f].size;
    if (!bytes || check_shape(rt, &desc, name, bytes)) return NULL;

    int64_t volume = 1;
    for (int d = 0; d < desc.shape.count; d++)
        volume *= desc.shape.at[d];
    disposal_note_handle(rt, volume * bytes);
    tsr_region *region = region_create(rt, name, &desc.shape, fields, count);
    call_log_new_region(rt, region);
    region_ask_home(region);
    return handle_to_program(region);
}

tsr_region *(tsr_subregion)(tsr_region *region, tsr_coords lo, tsr_coords hi, tsr_site site) {
    struct box box;
    if (HANDLE_BEGIN(region, site, "region") ||
        region_read_box(region, &lo, &hi, site, "subregion", &box))
        return NULL;
    if (!region->sets) return handle_to_program(region_part(region, &box));
    refuse(region->handle.rt, site, TSR_ERROR_ARGUMENT,
           "this piece of region \"%s\" is sparse, and has no subregions: partition it by .boxes",
           region->root->name);
    return NULL;
}

tsr_region *tsr_region_fields(tsr_region *region, const char *names, tsr_site site) {
    if (HANDLE_BEGIN_EVEN_RAGGED(region, site, "region")) return NULL;
    struct error error;
    tsr_region *choice = region_choice(region, names, &error);
    if (!choice) refuse_with(region->handle.rt, site, &error);
    return handle_to_program(choice);
}

void region_unreference(tsr_region *region, tsr_site site) {
    tsr_runtime *rt = region->handle.rt;
    if (--region->references) return;
    call_log_use(rt, "tsr_region_destroy", TSR_TARGET(region), NULL, 0);
    if (region->kind == REGION_WHOLE) {
        attachments_end(rt, region->root, site);
        call_log_forget_region(rt, region->root);
    }
    region_discard(region, site);
}

tsr_status(tsr_region_destroy)(tsr_region *region, tsr_site site) {
    tsr_status status = HANDLE_BEGIN_RETURN(region, site, "region");
    if (status) return status;
    tsr_runtime *rt = region->handle.rt;
    if ((status = tsr_error(rt)) && region->kind == REGION_WHOLE)
        attachments_return(rt, region->root, site);
    if (!status)
        status =
            fields_check_holds(region, region->root->all,
                               holds_that_forbid_destroying(region->kind == REGION_WHOLE), site);
    if (status) return status;
    if (region->kind == REGION_PIECE)
        return REFUSE(rt, site,
                      "a piece of region \"%s\" cannot be destroyed: destroy its partition",
                      region->root->name);
    if (region->kind == REGION_CHOICE)
        return REFUSE(rt, site, "fields of region \"%s\" cannot be destroyed: destroy the region",
                      region->root->name);
    rt->site = site;
    region_unreference(region, site);
    return api_end(rt);
}

tsr_dtype tsr_region_dtype(const tsr_region *region) {
    region = handle_if_live(region);
    return region ? region_dtype(region) : 0;
}

static tsr_coords corner(const tsr_region *region, const int64_t at[TSR_MAX_DIMS]) {
    tsr_coords coords = {.count = region->root->frame.dims};
    memcpy(coords.at, at, (size_t)coords.count * sizeof *at);
    return coords;
}

tsr_coords tsr_region_lo(const tsr_region *region) {
    region = handle_if_live(region);
    return region ? corner(region, region->box.lo) : (tsr_coords){0};
}

tsr_coords tsr_region_hi(const tsr_region *region) {
    region = handle_if_live(region);
    return region ? corner(region, region->box.hi) : (tsr_coords){0};
}

int64_t tsr_region_count(const tsr_region *region) {
    region = handle_if_live(region);
    return region ? region_count(region) : 0;
}

/* ---- Partitions for other calls ---- */

tsr_partition *partition_create(tsr_region *region, const tsr_partition *draft) {
    tsr_partition *partition = partition_new(region, draft);
    partition_ask_homes(partition);
    if (!partition->is_shard) disposal_note_handle(region->handle.rt, 0);
    return partition;
}

void partition_destroy(tsr_partition *partition, tsr_site site) {
    tsr_runtime *rt = partition->handle.rt;
    tsr_region *region = partition->region;
    call_log_use(rt, "tsr_partition_destroy", TSR_TARGET(partition), NULL, 0);
    partition_discard(partition, site);
    if (region->root->ragged) { /* the program has no handle to that region */
        call_log_forget_region(rt, region->root);
        region_discard(region, site);
    }
}

tsr_partition *partition_evenly(tsr_region *region) {
    struct tiling tiling = tiling_even(&region->box, region->handle.rt->rank_count);
    return partition_create(region,
                            &(tsr_partition){.tiling = tiling, .grid = {1, {tiling.tile_count}}});
}
