/* Splits, and the points of meshes. */
#include "compiler/schedule/schedule.h"

/* A buffer can always fold its other dimensions into a region's four. */
enum { MOST_CUT_DIMS = 3 };

static int64_t axis_size(const tsr_mesh *mesh, int axis) {
    return tsr_mesh_axis(mesh, axis).size;
}

/* ---- Meshes ---- */

unsigned mesh_all_axes(const tsr_mesh *mesh) {
    int count = 0;
    while (axis_size(mesh, count))
        count++;
    return (1U << count) - 1;
}

int64_t mesh_count(const tsr_mesh *mesh, unsigned axes) {
    int64_t count = 1;
    EACH_BIT(a, axes)
        count *= axis_size(mesh, a);
    return count;
}

struct point mesh_point(const tsr_mesh *mesh, unsigned axes, int64_t number) {
    struct point point = {0};
    for (int a = TSR_MAX_AXES - 1; a >= 0; a--) {
        if (!(axes >> a & 1)) continue;
        point.at[a] = number % axis_size(mesh, a);
        number /= axis_size(mesh, a);
    }
    return point;
}

/* ---- Splits ---- */

struct split split_of_sharding(const struct sharding *sharding) {
    const struct layout *layout = &sharding->layout;
    struct split split = {sharding->mesh, .count = layout->cut_count};
    for (int c = 0; c < split.count; c++) {
        int dim = layout->cuts[c].dim;
        split.cuts[c] = cut_along(dim, layout->cuts[c].axis, layout->granules[dim] ?: 1);
    }
    return split;
}

struct sharding split_to_sharding(const struct split *split) {
    struct sharding sharding = {split->mesh, .layout.cut_count = split->count};
    struct layout *layout = &sharding.layout;
    for (int c = 0; c < split->count; c++) {
        struct split_cut cut = split->cuts[c];
        layout->cuts[c].dim = cut.along;
        layout->cuts[c].axis = cut.axis;
        layout->granules[cut.along] = cut.granule > 1 ? cut.granule : 0;
        layout->axes |= 1U << cut.axis;
        layout->dims |= 1U << cut.along;
    }
    return sharding;
}

bool split_equal(const struct split *x, const struct split *y) {
    return x->mesh == y->mesh && x->count == y->count &&
           !memcmp(x->cuts, y->cuts, (size_t)x->count * sizeof *x->cuts);
}

void split_insert(struct split *split, struct split_cut cut) {
    int place = split->count++;
    for (; place && split->cuts[place - 1].along > cut.along; place--)
        split->cuts[place] = split->cuts[place - 1];
    split->cuts[place] = cut;
}

unsigned split_axes(const struct split *split, uint32_t along) {
    unsigned axes = 0;
    for (int c = 0; c < split->count; c++)
        axes |= (along >> split->cuts[c].along & 1) << split->cuts[c].axis;
    return axes;
}

int64_t split_blocks(const struct split *split, uint32_t along) {
    return mesh_count(split->mesh, split_axes(split, along));
}

bool split_has_replicas(const struct compiler *compiler, const struct split *split) {
    const tsr_mesh *mesh = split->mesh;
    return (tsr_rank_count(compiler->rt) > 1 || compiler->is_reproducible) &&
           (!mesh || mesh_count(mesh, mesh_all_axes(mesh)) > split_blocks(split, ~0U));
}

static int first_cut(const struct split *split, int along) {
    int c = 0;
    while (c < split->count && split->cuts[c].along < along)
        c++;
    return c;
}

static bool cuts_along(const struct split *split, int c, int along) {
    return c < split->count && split->cuts[c].along == along;
}

void split_take(struct split *split, int along, int64_t extent, const struct split *from,
                int source) {
    int first = first_cut(split, along), ours = first, theirs = first_cut(from, source);
    uint32_t others = 0;
    for (int c = 0; c < split->count; c++)
        if (split->cuts[c].along != along) others |= 1U << split->cuts[c].along;
    if (extent <= 1 || __builtin_popcount(others) >= MOST_CUT_DIMS) return;
    for (; cuts_along(split, ours, along); ours++, theirs++)
        if (!cuts_along(from, theirs, source) || from->cuts[theirs].axis != split->cuts[ours].axis)
            return;
    for (; cuts_along(from, theirs, source); ours++, theirs++) {
        struct split_cut cut = from->cuts[theirs];
        if (split_axes(split, ~0U) >> cut.axis & 1) return;
        int64_t granule = ours > first ? split->cuts[first].granule : min64(cut.granule, extent);
        split_insert(split, cut_along(along, cut.axis, granule));
    }
}

struct split split_through(const struct split *loops, const struct index_map *map,
                           const tsr_coords *shape) {
    struct split split = {.mesh = loops->mesh};
    for (int d = 0; d < map->count; d++)
        if (map->at[d].loop >= 0) split_take(&split, d, shape->at[d], loops, map->at[d].loop);
    return split;
}

tsr_range split_range(const struct split *split, int along, int64_t extent,
                      const struct point *point) {
    int c = first_cut(split, along);
    int64_t granule = cuts_along(split, c, along) ? split->cuts[c].granule : 1;
    int64_t start = 0, length = (extent + granule - 1) / granule;
    for (; cuts_along(split, c, along); c++) {
        int axis = split->cuts[c].axis;
        int64_t blocks = axis_size(split->mesh, axis), block = point->at[axis];
        start += block * (length / blocks) + min64(block, length % blocks);
        length = length / blocks + (block < length % blocks);
    }
    return (tsr_range){min64(start * granule, extent), min64((start + length) * granule, extent)};
}

/* ---- Reshapes ---- */

int reshape_groups(const tsr_coords *from, const tsr_coords *to, struct reshape_group *groups) {
    struct reshape_group group = {0};
    int count = 0;
    int64_t before = 1, after = 1;
    for (int f = 0, t = 0; before && after && (f < from->count || t < to->count);) {
        if (t == to->count || (f < from->count && before <= after)) {
            group.from |= (unsigned)(from->at[f] != 1) << f;
            before *= from->at[f++];
        } else {
            group.to |= (unsigned)(to->at[t] != 1) << t;
            after *= to->at[t++];
        }
        if (before != after || before <= 1) continue;
        groups[count++] = group;
        group = (struct reshape_group){0};
        before = after = 1;
    }
    return count;
}

/* The product of a group's extents after its first. */
static int64_t inner_size(const tsr_coords *shape, unsigned dims) {
    int64_t size = 1;
    EACH_BIT(d, dims & (dims - 1))
        size *= shape->at[d];
    return size;
}

/* The granule at which the cuts of a group's first dimension fall on the same elements afterwards.
 * It is 1 if there is none, or if even blocks need none. */
static int64_t matching_granule(int64_t elements, int64_t inner, int64_t extent, int64_t blocks) {
    int64_t granule = elements / inner;
    bool is_even = granule && extent % (granule * blocks) == 0;
    return elements % inner || is_even || granule > INT32_MAX ? 1 : granule;
}

/* All cuts of a group go to its first dimension that is long enough, or else to its longest. */
struct split split_reshaped(const struct split *split, const tsr_coords *from,
                            const tsr_coords *to) {
    struct reshape_group groups[TSR_MAX_AXES];
    struct split result = {.mesh = split->mesh};
    for (int g = 0, count = reshape_groups(from, to, groups); g < count; g++) {
        struct reshape_group group = groups[g];
        int64_t blocks = split_blocks(split, group.from), granule = 1;
        int source = __builtin_ctz(group.from), first = __builtin_ctz(group.to), target = first;
        EACH_BIT(d, group.to)
            if (to->at[target] < blocks && to->at[d] > to->at[target]) target = d;
        int c = first_cut(split, source);
        if (target == first && cuts_along(split, c, source))
            granule = matching_granule(split->cuts[c].granule * inner_size(from, group.from),
                                       inner_size(to, group.to), to->at[target], blocks);
        struct split joined = {.mesh = split->mesh};
        for (; c < split->count; c++)
            if (group.from >> split->cuts[c].along & 1)
                split_insert(&joined, cut_along(0, split->cuts[c].axis, granule));
        split_take(&result, target, to->at[target], &joined, 0);
    }
    return result;
}
