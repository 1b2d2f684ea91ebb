/* Finds this rank's pieces for a call that hands memory over in place. */
#include "runtime/host/host.h"

tsr_status local_pieces_find(struct local_pieces *pieces, tsr_runtime *rt, tsr_target target,
                             const tsr_list *ranks, tsr_site site, const char *verb) {
    tsr_status status = handle_check(rt, site, target_handle(target), "region or partition");
    if (!status) status = fields_check_one(target_region(target), target_fields(target), site);
    if (!status)
        status = ranks_check(rt, site, (struct owner){"region", target_region(target)->root->name},
                             ranks);
    if (status) return status;
    *pieces =
        (struct local_pieces){target_region(target), target_fields(target)->at[0], .points = {0}};
    const char *name = pieces->region->root->name;
    size_t count = target.partition ? (size_t)grid_size(&target.partition->grid) : 1;
    if (target_is_sparse(target))
        return REFUSE(rt, site, "cannot %s pieces of region \"%s\" that are sparse", verb, name);
    if (ranks->count && ranks->count != count)
        return REFUSE(rt, site, "cannot %s region \"%s\": .ranks has %zu item%s, for %zu piece%s",
                      verb, name, ranks->count, plural(ranks->count), count, plural(count));

    const int *named = ranks->count ? ranks->items : NULL;
    struct point_range range = {0, 0};
    if (target.partition) {
        pieces->distribution = partition_distribution(target.partition, named);
        range = placement_points(pieces->distribution.point_map->placement, rt->rank);
    } else {
        pieces->distribution = distribution_moved(
            &target.region->distribution, named ? *named : target.region->distribution.rank);
        range.end = pieces->distribution.rank == rt->rank;
    }
    for (int i = range.first; i < range.end; i++) {
        int point =
            target.partition ? placement_point(pieces->distribution.point_map->placement, i) : 0;
        struct box box = point_box(&pieces->distribution, point);
        if (!box_empty(&box)) VEC_PUSH(&pieces->points, point);
    }
    return TSR_OK;
}

void local_pieces_free(struct local_pieces *pieces) {
    distribution_release(&pieces->distribution);
    VEC_FREE(&pieces->points);
}
