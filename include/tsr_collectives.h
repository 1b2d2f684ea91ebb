/* Collectives by name. Include tsr_runtime.h, whose rules apply, rather than this file.
 *
 * No program needs these calls, since a launch that reads a partition implies the same transfer.
 * Each call acts as such a launch with no work, so it starts the transfer early and changes no
 * value. A call names only the data's destination. The runtime sends what is not there already.
 * Consecutive small collectives are fused, and start at the next call of another kind. */
#ifndef TSR_COLLECTIVES_H
#define TSR_COLLECTIVES_H

#include "tsr_macros.h"

typedef enum tsr_collective {
    TSR_ALL_REDUCE = 1,
    TSR_REDUCE_SCATTER = 2,
    TSR_ALL_GATHER = 3,
    TSR_ALL_TO_ALL = 4,
    TSR_BROADCAST = 5,
    TSR_REDUCE_TO_ONE = 6,
    TSR_SCATTER = 7,
    TSR_GATHER = 8
} tsr_collective;

/* For the macros below. `axes` is NULL for those that take none. */
TSR_API_ tsr_status tsr_collect(tsr_partition *to, tsr_collective kind, const char *axes,
                                tsr_site site);

/* Each piece of a shard goes to every point along `axes`, such as "tp" or "dp,tp", which are axes
 * that it is not split along: tsr_all_reduce(tsr_shard(c, mesh, "dp,*"), "tp"). */
#define tsr_all_reduce(to, axes) tsr_collect(to, TSR_ALL_REDUCE, axes, TSR_SITE)
#define tsr_all_gather(to, axes) tsr_collect(to, TSR_ALL_GATHER, axes, TSR_SITE)
#define tsr_broadcast(to, axes) tsr_collect(to, TSR_BROADCAST, axes, TSR_SITE)

/* Each piece of a partition goes to its point: tsr_reduce_scatter(tsr_shard(c, mesh, "dp,tp")). */
#define tsr_reduce_scatter(to) tsr_collect(to, TSR_REDUCE_SCATTER, NULL, TSR_SITE)
#define tsr_all_to_all(to) tsr_collect(to, TSR_ALL_TO_ALL, NULL, TSR_SITE)
#define tsr_scatter(to) tsr_collect(to, TSR_SCATTER, NULL, TSR_SITE)

/* Each piece goes to one point. Along the axes that a shard is not split along, that is the first
 * point. */
#define tsr_reduce(to) tsr_collect(to, TSR_REDUCE_TO_ONE, NULL, TSR_SITE)
#define tsr_gather(to) tsr_collect(to, TSR_GATHER, NULL, TSR_SITE)

#endif
