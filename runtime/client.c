/* The calls on which storage/ builds, other than those in errors.c. */
#include "runtime/runtime.h"

struct job *client_job(tsr_runtime *rt) {
    return rt->job;
}

/* Sparse pieces that overlap are not known to be complete, unless they are periodic halos. */
static void describe_pieces(const tsr_partition *partition, struct target_info *info) {
    const struct tiling *tiling = &partition->tiling;
    info->disjoint = tiling->disjoint;
    if (!tiling->listing && !partition->sets) {
        info->complete = box_contains(&tiling->bounds, &partition->region->box);
        return;
    }
    struct spread spread = partition_spread(partition, NULL);
    struct spread owners = spread_owners(&spread);
    struct sets *sets = partition->sets;
    if (sets) {
        sets_trim(sets);
        const struct footprint *own = footprint_get(sets, &owners, -1);
        info->disjoint =
            !sets->wrapped &&
            !overlap_find(sets->exchange, &sets->frame, (const struct spread *[]){&owners, &owners},
                          (const struct footprint *[]){own, own})
                 .across;
        int64_t count = 0;
        for (int piece = 0; info->disjoint && piece < tiling->tile_count; piece++)
            count += sets->counts[piece];
        info->complete = !partition->region->sets &&
                         (sets->wrapped || count == tsr_region_count(partition->region));
    } else {
        box_list gaps = {0};
        if (!box_empty(&partition->region->box))
            spread_subtract(&owners, &partition->region->box, EVERY_RANK, MAX_POINTS, &gaps);
        info->complete = !gaps.count;
        VEC_FREE(&gaps);
    }
    spread_release(&owners);
    spread_release(&spread);
}

tsr_status client_begin_target(tsr_target target, const tsr_header *given, void *desc, size_t size,
                               struct target_info *info) {
    const struct handle *handle = target_handle(target);
    tsr_status status = client_begin(handle ? handle->rt : NULL, given, desc, size);
    if (status || !handle) return status;
    status = handle_check(handle->rt, given->site, handle, target.region ? "region" : "partition");
    if (status) return status;

    tsr_region *region = target_region(target);
    const struct field_set *fields = target_fields(target);
    if ((status = fields_check_free(region, fields, given->site))) return status;
    *info = (struct target_info){.rt = handle->rt,
                                 .region = region,
                                 .name = region->root->name,
                                 .field_count = fields->count,
                                 .sparse = target_is_sparse(target),
                                 .disjoint = true,
                                 .complete = true};
    for (int f = 0; f < fields->count; f++) {
        info->fields[f].name = fields->at[f]->info->name;
        info->fields[f].dtype = fields->at[f]->info->dtype;
    }
    if (target.partition) describe_pieces(target.partition, info);
    return TSR_OK;
}

struct verdict {
    struct digest digest;
    struct error error; /* sent only as far as the end of its text */
};

tsr_status client_agree(tsr_runtime *rt, tsr_site site, const struct error *error,
                        struct digest digest, const char *mismatch) {
    struct verdict mine = {.digest = digest};
    if (error->status) mine.error = *error;
    size_t size = offsetof(struct verdict, error.text) + strlen(mine.error.text) + 1;
    struct error outcome = {0};
    struct job_part *parts = job_all_gather(rt->job, &mine, size, &outcome);
    if (!parts) {
        graph_fail(rt->graph, &outcome);
        return outcome.status;
    }

    bool same = true;
    for (int rank = 0; rank < rt->rank_count && !outcome.status; rank++) {
        struct verdict theirs = {0};
        memcpy(&theirs, parts[rank].data,
               (size_t)min64((int64_t)parts[rank].size, sizeof theirs - 1));
        outcome = theirs.error;
        same &= digest_equal(theirs.digest, digest);
    }
    free(parts);
    if (!outcome.status && !same) error_format(&outcome, TSR_ERROR_FILE, "%s", mismatch);
    return outcome.status ? client_refuse(rt, site, &outcome) : TSR_OK;
}
