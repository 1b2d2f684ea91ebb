/* The public calls on a partition that exists: its pieces, fields and grid, and its end. */
#include "runtime/api/api.h"

tsr_region *(tsr_piece)(tsr_partition *partition, tsr_coords point, tsr_site site) {
    if (HANDLE_BEGIN_EVEN_RAGGED(partition, site, "partition")) return NULL;
    const tsr_coords *grid = &partition->grid;
    bool fits = point.count == grid->count;
    int64_t index = 0;
    for (int a = 0; fits && a < grid->count; a++) {
        fits = point.at[a] >= 0 && point.at[a] < grid->at[a];
        if (fits) index = index * grid->at[a] + point.at[a];
    }
    if (!fits) {
        refuse(partition->handle.rt, site, TSR_ERROR_ARGUMENT,
               "there is no piece %s in a partition of region \"%s\" whose grid is %s",
               coords_text(&point).text, partition->region->root->name, coords_text(grid).text);
        return NULL;
    }

    return handle_to_program(partition_piece(partition, index));
}

tsr_partition *tsr_partition_fields(tsr_partition *partition, const char *names, tsr_site site) {
    if (HANDLE_BEGIN_EVEN_RAGGED(partition, site, "partition")) return NULL;
    struct error error;
    tsr_partition *choice = partition_choice(partition, names, &error);
    if (!choice) refuse_with(partition->handle.rt, site, &error);
    return handle_to_program(choice);
}

tsr_coords tsr_partition_grid(const tsr_partition *partition) {
    partition = handle_if_live(partition);
    return partition ? partition->grid : (tsr_coords){0};
}

tsr_status(tsr_partition_destroy)(tsr_partition *partition, tsr_site site) {
    tsr_status status = HANDLE_BEGIN_EVEN_RAGGED(partition, site, "partition");
    if (status) return status;
    tsr_region *region = partition->region;
    if ((status = fields_check_holds(region, region->root->all, holds_that_forbid_destroying(false),
                                     site)))
        return status;
    if (partition->chosen_from)
        return REFUSE(
            region->handle.rt, site,
            "fields of a partition of region \"%s\" cannot be destroyed: destroy the partition",
            region->root->name);
    tsr_runtime *rt = region->handle.rt;
    partition_destroy(partition, site);
    return api_end(rt);
}
