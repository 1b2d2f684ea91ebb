/* The public calls that make partitions.
 *
 * Blocks, tiles, boxes and shards are dense. Every rank computes them by arithmetic, with no
 * message. Other partitions are sparse: each piece is a list of runs of indices, which only one
 * rank stores (see data/sparse/sparse.h). To make one from data, a scan first reads that data with
 * an ordinary launch, and lists the members of each piece that it finds. An assembly then sends
 * those to the ranks that store the pieces, and tells all ranks each piece's bounds and size. */
#pragma once

#include "runtime/api/api.h"
#include "runtime/launch/launch.h"

/* A range of indices in a piece, on its way to the rank that stores the piece's runs. */
struct member {
    int64_t piece, lo, hi;
};

/* ---- weights.c ---- */

/* The first weight that is negative or makes the sum infinite or NaN; or else `count`. */
size_t weights_find_bad(const double *weights, size_t count);

/* A new array with each item's share. The shares are consecutive, and of nearly equal weight. */
int *weights_assign(const double *weights, size_t count, int shares);

/* A box that is not empty, with a weight for each of its granules, in row-major order. */
struct weighted_box {
    struct box box;
    int64_t granule[TSR_MAX_DIMS];
    int64_t granules[TSR_MAX_DIMS]; /* how many there are along each dimension */
    const double *weights;
};

/* Lists a grid of blocks of nearly equal weight. */
struct tiling weights_cut(const struct weighted_box *whole, const tsr_coords *grid);

/* ---- assemble.c ---- */

/* Sets for a new partition, to whose kept runs the caller adds, in any order. */
struct sets *assembly_begin(const tsr_region *region, int count);

/* Sends members to the ranks that store their pieces, which add them. Frees the lists. */
void assembly_add(struct sets *sets, peer_buffer *lists, size_t list_count);

/* Clips the sets to the region, and makes the partition. The draft gives its grid and homes. */
tsr_partition *assembly_end(struct sets *sets, tsr_region *region, tsr_partition draft);

/* Appends a piece's runs. Only the rank that stores them may call this. */
void piece_runs(const tsr_partition *partition, int piece, run_list *runs);

tsr_status check_same_shape(const tsr_region *a, const tsr_region *b, tsr_site site);

/* ---- scan.c ---- */

/* Steps through the elements of an access, in a task. */
struct cursor {
    tsr_view view;
    tsr_elements elements;
    bool packed;
    int64_t run, position; /* of the next run */
    int64_t index, end;    /* of the current element, and of its run */
    char *data;
    struct box last_box; /* for the visitor: where it last found an index */
    int last_tile;
};

struct cursor cursor_start(tsr_call *call, int access, bool packed);
bool cursor_next(struct cursor *cursor);
tsr_range cursor_range(const struct cursor *cursor); /* an integer is a range of one */

/* Calls `visit` for each element of a field of integers or ranges, on the ranks that have it, and
 * waits. Its calls for one piece of the source add to one list. */
struct scan {
    void (*visit)(const struct scan *scan, struct cursor *cursor, int piece, peer_buffer *found);
    void (*finish)(const struct scan *scan, int piece, peer_buffer *found); /* may be NULL */
    const void *context;
    bool takes_ranges;
    peer_buffer *found; /* for each piece */
    size_t piece_count;
    bool packed;
};

tsr_status scan_run(struct scan *scan, tsr_target source, tsr_site site);
