/* Both kinds of placement keep their points in order of rank, so a rank's are found
 * by bisection. */
#include "regions/placement.h"

static struct placement *placement_new(const tsr_coords *grid, int rank_count) {
    struct placement *placement = NEW(struct placement);
    placement->key = grid_digest(DIGEST_EMPTY, grid);
    placement->references = 1;
    placement->grid = *grid;
    placement->point_count = (int)grid_size(grid);
    placement->rank_count = rank_count;
    return placement;
}

struct placement *placement_default(const tsr_coords *grid, const struct embedding *embedding,
                                    int rank_count) {
    struct placement *placement = placement_new(grid, rank_count);
    placement->embedding = *embedding;
    placement->key = digest_bytes(digest_add(placement->key, 0), embedding, sizeof *embedding);
    return placement;
}

struct placement *placement_table(const tsr_coords *grid, int *rank_of, int rank_count) {
    struct placement *placement = placement_new(grid, rank_count);
    size_t count = (size_t)placement->point_count;
    placement->key = digest_bytes(digest_add(placement->key, 1), rank_of, count * sizeof *rank_of);
    placement->rank_of = rank_of;
    placement->by_rank = NEW_ARRAY(int, count);

    int *next = NEW_ARRAY(int, (size_t)rank_count + 1);
    for (size_t point = 0; point < count; point++)
        next[rank_of[point] + 1]++;
    for (int rank = 0; rank < rank_count; rank++)
        next[rank + 1] += next[rank];
    for (size_t point = 0; point < count; point++)
        placement->by_rank[next[rank_of[point]]++] = (int)point;
    free(next);
    return placement;
}

struct placement *placement_retain(struct placement *placement) {
    placement->references++;
    return placement;
}

void placement_release(struct placement *placement) {
    if (!placement || --placement->references) return;
    free(placement->rank_of);
    free(placement->by_rank);
    free(placement);
}

int placement_rank(const struct placement *placement, int point) {
    if (placement->rank_of) return placement->rank_of[point];
    const struct embedding *in = &placement->embedding;
    int64_t index = in->base + grid_project(&placement->grid, in->stride, point);
    return default_slot(index, in->mesh_size, placement->rank_count);
}

/* How many points run on ranks below this one. */
static int points_below(const struct placement *placement, int rank) {
    int lo = 0;
    int hi = placement->point_count;
    while (lo < hi) {
        int middle = lo + (hi - lo) / 2;
        if (placement_rank(placement, placement_point(placement, middle)) < rank)
            lo = middle + 1;
        else
            hi = middle;
    }
    return lo;
}

struct point_range placement_points(const struct placement *placement, int rank) {
    return (struct point_range){points_below(placement, rank), points_below(placement, rank + 1)};
}
