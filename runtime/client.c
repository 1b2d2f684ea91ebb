/* The calls on which storage/ builds, other than those in errors.c. */
#include "runtime/runtime.h"

struct job *client_job(tsr_runtime *rt) {
    return rt->job;
}

tsr_status client_begin_target(tsr_target target, const tsr_header *given, void *desc, size_t size,
                               struct target_info *info) {
    const struct handle *handle = target_handle(target);
    tsr_status status = client_begin(handle ? handle->rt : NULL, given, desc, size);
    if (status || !handle) return status;
    status = handle_check(handle->rt, given->site, handle, target.region ? "region" : "partition");
    if (status) return status;

    tsr_region *region = target.region ? target.region : target.partition->region;
    *info = (struct target_info){
        .rt = handle->rt,
        .region = region,
        .name = region->field->name,
        .disjoint = target.region || tiling_disjoint(&target.partition->tiling),
        .complete = true,
    };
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
