/* The calls that meet the program's own memory. */
#pragma once

#include "runtime/api/api.h"

/* Detaches all that is attached to a region that is about to go; or with NULL, to any. */
void attachments_end(tsr_runtime *rt, const struct root *root, tsr_site site);

/* Detaches as tsr_detach would, from a region that stays only because an error stands. */
void attachments_return(tsr_runtime *rt, const struct root *root, tsr_site site);

void lease_drop(void *site, void *object); /* it suits table_clear */

/* One field of dense pieces, on the ranks that the program names. */
struct local_pieces {
    const tsr_region *region;
    struct field *field;
    struct distribution distribution; /* the caller releases it */
    int_list points;                  /* this rank's, but for empty ones; the caller frees them */
};

tsr_status local_pieces_find(struct local_pieces *pieces, tsr_runtime *rt, tsr_target *given,
                             const tsr_list *ranks, tsr_site site, const char *verb);
void local_pieces_free(struct local_pieces *pieces);

static inline struct box point_box(const struct distribution *distribution, int point) {
    return distribution_tile(distribution, distribution_tile_of_point(distribution, point));
}
