/* Which rank runs each point of a grid, with lookups both ways.
 * The default is arithmetic, and costs nothing for each rank or point; any other is a table. */
#pragma once

#include "regions/box.h"

/* Where a grid lies in its mesh: a point's number in the mesh is base + coordinates . stride.
 * The strides descend, so the grid and the mesh order their points alike. */
struct embedding {
    int64_t base, stride[TSR_MAX_AXES];
    int64_t mesh_size;
};

/* The default: a mesh's points go to `slots` ranks in even, consecutive runs. */
static inline int default_slot(int64_t index, int64_t count, int slots) {
    return (int)(index * slots / count);
}

struct placement {
    struct digest key;
    int references;
    tsr_coords grid;
    int point_count, rank_count;
    struct embedding embedding;
    int *rank_of; /* NULL for the default */
    int *by_rank; /* the points, sorted by their ranks */
};

struct placement *placement_default(const tsr_coords *grid, const struct embedding *embedding,
                                    int rank_count);
/* Takes over `rank_of`, which has a rank for each point. */
struct placement *placement_table(const tsr_coords *grid, int *rank_of, int rank_count);
struct placement *placement_retain(struct placement *placement);
void placement_release(struct placement *placement);

int placement_rank(const struct placement *placement, int point);

/* A rank's points, ascending, are placement_point(placement, i) for i in [first, end). */
struct point_range {
    int first, end;
};
struct point_range placement_points(const struct placement *placement, int rank);

static inline int placement_point(const struct placement *placement, int i) {
    return placement->by_rank ? placement->by_rank[i] : i;
}
