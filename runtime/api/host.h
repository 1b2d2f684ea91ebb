/* The calls that share memory with the program: attaching and acquiring. */
#pragma once

#include "runtime/api/api.h"

/* Ends all attachments to a region that is about to be destroyed; or to any, if `root` is NULL. */
void attachments_end(tsr_runtime *rt, const struct root *root, tsr_site site);

/* Detaches as tsr_detach would, from a region whose destruction an earlier error has prevented. */
void attachments_return(tsr_runtime *rt, const struct root *root, tsr_site site);

uint64_t lease_identity(const tsr_lease *lease); /* the same on every rank */
void lease_end(tsr_lease *lease, tsr_site site); /* as tsr_release does */

/* These suit table_clear. */
void lease_drop(void *site, void *object);
void future_drop(void *unused, void *object);

/* One field of dense pieces, on the ranks that the program names. */
struct local_pieces {
    const tsr_region *region;
    struct field *field;
    struct distribution distribution; /* the caller releases it */
    int_list points;                  /* this rank's, but for empty ones; the caller frees them */
};

tsr_status local_pieces_find(struct local_pieces *pieces, tsr_runtime *rt, tsr_target *given,
                             const tsr_list *ranks, bool writes, tsr_site site, const char *verb);
bool local_pieces_are_distinct(const struct local_pieces *pieces); /* none overlaps or repeats */
void local_pieces_free(struct local_pieces *pieces);

/* Submits a use of spans on the GPU that stands for the program's work on a stream of its own.
 * Either the stream waits for the use, or the use waits for what the stream holds. Returns a node
 * that ends once that has been enqueued. */
node_id spans_order_with_stream(tsr_runtime *rt, const struct span *spans, size_t count,
                                bool writes, void *stream, bool stream_waits);

static inline struct box point_box(const struct distribution *distribution, int point) {
    return distribution_tile(distribution, distribution_tile_of_point(distribution, point));
}
