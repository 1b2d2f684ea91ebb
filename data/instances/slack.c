/* Chooses the box of a new instance. A piece that has moved out of its instance is likely to move
 * again, so it gets room to do so. The room is a fraction of the data, and so the copies that the
 * moves cause cost a constant for each element by which the piece has moved. */
#include "data/instances/private.h"

enum {
    LEAST_WITH_SLACK = 64 << 10, /* bytes; to copy less costs no more than to make an instance */
    LEAST_AHEAD = 256,           /* bytes of room ahead of a sliding window */
    MOST_AHEAD = 4 << 20,
    ALIGNED_ELEMENTS = 64,
};

/* The instance that has the most of a box, if that is at least half. It must have the centre. */
static struct instance *find_predecessor(struct store *store, const struct box *box,
                                         enum place place) {
    struct box centre;
    EACH_DIM(d) {
        centre.lo[d] = box->lo[d] + (box->hi[d] - box->lo[d]) / 2;
        centre.hi[d] = centre.lo[d] + 1;
    }
    instance_list *instances = &store->memory->instances;
    store_instances(store, &centre, instances);
    struct instance *best = NULL;
    int64_t most = box_volume(box) / 2;
    VEC_EACH(each, instances) {
        struct instance *instance = *each;
        struct box both = box_intersection(box, &instance->box);
        if (instance->place != place || !instance->plain || box_volume(&both) <= most) continue;
        best = instance;
        most = box_volume(&both);
    }
    return best;
}

static int64_t distance_moved(const struct box *from, const struct box *to, int d) {
    return max64(llabs(to->lo[d] - from->lo[d]), llabs(to->hi[d] - from->hi[d]));
}

/* Adds an eighth in all, on both sides of each dimension in which the piece has moved. The first
 * move may be no more than a halo's appearing, so it adds very little, and keeps the rows dense. */
static void add_room_around(struct box *wide, const struct box *box,
                            const struct instance *predecessor) {
    const struct instance_reclaim *before = &predecessor->reclaim;
    int dims = predecessor->shape.dims;
    int64_t moving = 0;
    EACH_DIM(d)
        moving += distance_moved(&before->asked, box, d) > 0;
    for (int d = 0; d < (before->has_moved ? dims : 1); d++) {
        if (!distance_moved(&before->asked, box, d)) continue;
        int64_t room = (box->hi[d] - box->lo[d]) / (before->has_moved ? 16 * moving : 256);
        if (d == dims - 1 && room > ALIGNED_ELEMENTS) room -= room % ALIGNED_ELEMENTS;
        const struct box *old = &predecessor->box;
        if (room < max64(old->lo[d] - box->lo[d], box->hi[d] - old->hi[d])) continue;
        wide->lo[d] -= room;
        wide->hi[d] += room;
    }
}

static bool is_translation(const struct box *from, const struct box *to) {
    EACH_DIM(d)
        if (from->hi[d] - from->lo[d] != to->hi[d] - to->lo[d]) return false;
    return true;
}

/* The bytes of data that a window has left behind in its last instance. */
static double trail_bytes(struct instance *predecessor, const struct box *window) {
    source_list parts = {0};
    instance_written_parts(predecessor, &parts);
    int64_t count = sources_volume(&parts);
    VEC_EACH(part, &parts) {
        struct box both = box_intersection(&part->box, window);
        count -= box_volume(&both);
    }
    VEC_FREE(&parts);
    return (double)count * predecessor->store->info->size;
}

/* A window that leaves data behind will fill the room ahead of it. That room is at most half as
 * much again as it left in its last instance. So along a line the instances grow geometrically, and
 * along a diagonal, where they are partly empty, they stop growing at about half full. */
static void add_room_ahead(struct box *wide, const struct box *box, struct instance *predecessor) {
    const struct store *store = predecessor->store;
    const struct instance_reclaim *before = &predecessor->reclaim;
    if (!before->has_moved || store->reclaim.filled_in >= before->made_in ||
        !is_translation(&before->asked, box))
        return;
    double room = 1.5 * trail_bytes(predecessor, box);
    room = room < LEAST_AHEAD ? LEAST_AHEAD : room > MOST_AHEAD ? MOST_AHEAD : room;
    for (int64_t quarters = 16; quarters > 0; quarters = quarters * 3 / 4) {
        struct box ahead = *wide;
        EACH_DIM(d) {
            int64_t step = (box->lo[d] - before->asked.lo[d]) * quarters / 4;
            *(step < 0 ? &ahead.lo[d] : &ahead.hi[d]) += step;
        }
        ahead = box_intersection(&ahead, &store->info->frame.box);
        if (store_bytes(store, &ahead) > store_bytes(store, wide) + room) continue;
        if (!box_empty(&ahead)) *wide = box_hull(wide, &ahead);
        return;
    }
}

struct instance *instance_create_for(struct store *store, const struct box *box, enum place place) {
    struct span span = {store, NULL, *box, NULL};
    struct instance *predecessor =
        store->directory && !store->leaving ? find_predecessor(store, box, place) : NULL;
    if (predecessor) {
        if (store_bytes(store, box) >= LEAST_WITH_SLACK)
            add_room_around(&span.box, box, predecessor);
        add_room_ahead(&span.box, box, predecessor);
        struct box limit = box_hull(box, &store->info->frame.box);
        span.box = box_intersection(&span.box, &limit);
        if (!place_has_room(store->memory, place, store_bytes(store, &span.box))) span.box = *box;
    }
    instances_create(&span, 1, place, &PLAIN_LAYOUT, box);
    span.instance->reclaim.has_moved = predecessor != NULL;
    return span.instance;
}

/* ---- One instance for many boxes ---- */

struct box_group {
    struct box hull;
    double filled;               /* elements, at least */
    int64_t place[TSR_MAX_DIMS]; /* its first box's corner, by which it is sorted */
};

static int compare_groups(const void *first, const void *second) {
    const struct box_group *a = first;
    const struct box_group *b = second;
    EACH_DIM(d)
        if (a->place[d] != b->place[d]) return a->place[d] < b->place[d] ? -1 : 1;
    return 0;
}

/* The hull of distant boxes may have more than 2^63 elements. */
static double rough_volume(const struct box *box) {
    double volume = 1;
    EACH_DIM(d)
        volume *= (double)max64(box->hi[d] - box->lo[d], 0);
    return volume;
}

static bool group_absorb(struct box_group *group, const struct box_group *other) {
    struct box hull = box_hull(&group->hull, &other->hull);
    struct box both = box_intersection(&group->hull, &other->hull);
    double added = other->filled - rough_volume(&both);
    double filled = group->filled + (added > 0 ? added : 0);
    if (filled < rough_volume(&hull) * 2 / 3) return false;
    group->hull = hull;
    group->filled = filled;
    return true;
}

/* Lists the dimensions, starting with the one along which the boxes are thinnest. Long boxes that
 * lie side by side differ there, wherever their ends are. */
static void order_by_thinness(const box_list *boxes, int dims[TSR_MAX_DIMS]) {
    double lengths[TSR_MAX_DIMS] = {0};
    VEC_EACH(box, boxes) {
        EACH_DIM(d)
            lengths[d] += (double)(box->hi[d] - box->lo[d]);
    }
    EACH_DIM(d) {
        int at = d;
        for (; at && lengths[dims[at - 1]] > lengths[d]; at--)
            dims[at] = dims[at - 1];
        dims[at] = d;
    }
}

bool boxes_join_loosely(box_list *boxes) {
    int dims[TSR_MAX_DIMS];
    order_by_thinness(boxes, dims);
    struct box_group *groups = NEW_ARRAY(struct box_group, boxes->count);
    size_t count = 0;
    VEC_EACH(box, boxes) {
        if (box_empty(box)) continue;
        groups[count] = (struct box_group){*box, .filled = rough_volume(box)};
        EACH_DIM(d)
            groups[count].place[d] = box->lo[dims[d]];
        count++;
    }
    qsort(groups, count, sizeof *groups, compare_groups);
    size_t kept = 0;
    for (size_t g = 0; g < count; g++) {
        groups[kept++] = groups[g];
        while (kept > 1 && group_absorb(&groups[kept - 2], &groups[kept - 1]))
            kept--;
    }
    for (boxes->count = 0; boxes->count < kept; boxes->count++)
        boxes->at[boxes->count] = groups[boxes->count].hull;
    free(groups);
    return kept < count;
}
