/* What storage/ needs of the runtime, beyond the public calls. */
#pragma once

#include "transport/job/job.h"

/* What a file call's region or partition is. */
struct target_info {
    tsr_runtime *rt;
    tsr_region *region; /* the target, or the region that it partitions */
    const char *name;
    int field_count;
    struct {
        const char *name;
        tsr_dtype dtype;
    } fields[TSR_MAX_FIELDS];
    bool sparse;   /* some piece is not a box within the region */
    bool disjoint; /* different pieces do not overlap */
    bool complete; /* the pieces cover the region */
};

/* Starts a public call on a runtime, and copies the caller's descriptor, of whatever version, over
 * `desc`. Anything but TSR_OK is already reported, and is for the call to return. */
tsr_status client_begin(tsr_runtime *rt, const tsr_header *given, void *desc, size_t size);

/* Likewise for a call on a target, whose handle it checks. */
tsr_status client_begin_target(tsr_target target, const tsr_header *given, void *desc, size_t size,
                               struct target_info *info);

/* Blocks until every rank has called it, but not for launched work. If any rank passes an error,
 * all refuse the call with that of the lowest such rank. If they pass different digests, all refuse
 * it with `mismatch`. `error->status` is TSR_OK on a rank that has none. */
tsr_status client_agree(tsr_runtime *rt, tsr_site site, const struct error *error,
                        struct digest digest, const char *mismatch);

/* Refuses the call, for a reason that every rank has found. */
tsr_status client_refuse(tsr_runtime *rt, tsr_site site, struct error *error);

struct job *client_job(tsr_runtime *rt);
