/* Finds whether two accesses share elements, when at least one is sparse. Both post their runs
 * to an index table. Each rank sweeps its share of the table, and all ranks then adopt the most
 * serious overlap that any of them found. */
#include "data/sparse/sparse.h"

/* Posts the runs of one access. Each tile is posted by its owner. A tile that several points use
 * is posted for two of them, which is enough to reveal an overlap between points. */
static void post_side(struct index_table *index_table, const struct frame *frame,
                      const struct distribution *distribution, const struct footprint *footprint,
                      const struct box *within, int side) {
    int_list tiles = {0};
    run_list dense = {0};
    int me = index_table->exchange->memory->rank;
    distribution_tiles(distribution, me, &tiles);
    for (size_t slot = 0; slot < tiles.count; slot++) {
        int tile = tiles.at[slot];
        if (distribution_owner(distribution, tile) != me) continue;
        struct box box = distribution_tile(distribution, tile);
        box = box_intersection(&box, within);
        dense.count = 0;
        if (!footprint) runs_add_box(&dense, frame, &box);
        int repeats = distribution->point_map
                          ? (int)min64(point_map_repeats(distribution->point_map, tile), 2)
                          : 1;
        for (int repeat = 0; repeat < repeats && !box_empty(&box); repeat++) {
            int point = distribution->point_map
                            ? point_map_point(distribution->point_map, tile, repeat)
                            : 0;
            VEC_EACH(run, footprint ? footprint->runs[slot] : &dense)
                index_table_post(index_table, (struct mark){run->lo, run->hi, point, side});
        }
    }
    VEC_FREE(&tiles);
    VEC_FREE(&dense);
}

struct finding {
    int64_t level; /* 0: no overlap; 1: within a point; 2: between points */
    int64_t point[2], index;
};

/* Sweeps the marks in order of their starts. For each side, it is enough to remember the two
 * marks of different points that reach furthest. */
static struct finding sweep(const mark_list *marks) {
    struct finding found = {0};
    struct mark furthest[2][2] = {{{.label = -1}, {.label = -1}}, {{.label = -1}, {.label = -1}}};
    VEC_EACH(mark, marks) {
        for (const struct mark *other = furthest[!mark->side]; other < furthest[!mark->side] + 2;
             other++) {
            int64_t level = other->hi <= mark->lo ? 0 : other->label == mark->label ? 1 : 2;
            if (level <= found.level) continue;
            found = (struct finding){.level = level, .index = mark->lo};
            found.point[mark->side] = mark->label;
            found.point[!mark->side] = other->label;
        }
        struct mark *own = furthest[mark->side];
        if (mark->hi > own[0].hi) {
            if (mark->label != own[0].label) own[1] = own[0];
            own[0] = *mark;
        } else if (mark->label != own[0].label && mark->hi > own[1].hi) {
            own[1] = *mark;
        }
    }
    return found;
}

static struct overlap ask_all(struct exchange *exchange, const struct frame *frame,
                              const struct distribution *const distributions[2],
                              const struct footprint *const footprints[2]) {
    struct box both = box_intersection(&distributions[0]->bounds, &distributions[1]->bounds);
    struct index_table index_table = index_table_open(exchange, frame, &both);
    for (int side = 0; side < 2; side++)
        post_side(&index_table, frame, distributions[side], footprints[side], &both, side);
    mark_list marks = index_table_close(&index_table);
    struct finding found = sweep(&marks);
    VEC_FREE(&marks);

    size_t words = sizeof found / sizeof(int64_t);
    peer_buffer *gathered =
        exchange_all_gather(exchange, &(peer_buffer){(int64_t *)&found, words, words});
    found.level = 0;
    for (int rank = 0; rank < exchange->rank_count; rank++)
        if (gathered[rank].at[0] > found.level) memcpy(&found, gathered[rank].at, sizeof found);
    peer_buffers_free(exchange, gathered);
    return (struct overlap){
        found.level > 0, found.level > 1, {(int)found.point[0], (int)found.point[1]}, found.index};
}

struct overlap overlap_find(struct exchange *exchange, const struct frame *frame,
                            const struct distribution *const distributions[2],
                            const struct footprint *const footprints[2]) {
    if (!box_overlaps(&distributions[0]->bounds, &distributions[1]->bounds))
        return (struct overlap){0};
    struct digest key = DIGEST_EMPTY;
    for (int side = 0; side < 2; side++)
        key = digest_join(key, footprints[side] ? footprints[side]->key : distributions[side]->key);
    struct overlap *known = cache_find(&exchange->overlaps, key);
    if (known) return *known;
    struct overlap found = ask_all(exchange, frame, distributions, footprints);
    exchange->sparse_version++;
    cache_insert(&exchange->overlaps, key, memory_clone(&found, sizeof found), 1);
    return found;
}

/* ---- The index table ----
 *
 * No rank knows all the runs of a sparse partition. To compare them, each goes to the rank that
 * answers for its indices. */

struct index_table index_table_open(struct exchange *exchange, const struct frame *frame,
                                    const struct box *box) {
    struct index_table index_table = {exchange, {0, 0}, peer_buffers_new(exchange)};
    if (box_empty(box)) return index_table;
    int64_t last[TSR_MAX_DIMS];
    EACH_DIM(d)
        last[d] = box->hi[d] - 1;
    index_table.range = (tsr_range){frame_index(frame, box->lo), frame_index(frame, last) + 1};
    return index_table;
}

void index_table_post(struct index_table *index_table, struct mark mark) {
    tsr_range range = index_table->range;
    int64_t share = (range.hi - range.lo) / index_table->exchange->rank_count + 1;
    int64_t end = min64(mark.hi, range.hi);
    for (mark.lo = max64(mark.lo, range.lo); mark.lo < end; mark.lo = mark.hi) {
        int64_t rank = (mark.lo - range.lo) / share;
        mark.hi = min64(end, range.lo + (rank + 1) * share);
        peer_buffer_append(&index_table->peer_buffers[rank], &mark, sizeof mark);
    }
}

mark_list index_table_close(struct index_table *index_table) {
    struct exchange *exchange = index_table->exchange;
    peer_buffer *peer_buffers = exchange_all_to_all(exchange, index_table->peer_buffers);
    peer_buffer all = peer_buffers[0];
    peer_buffers[0] = (peer_buffer){0};
    for (peer_buffer *in = peer_buffers + 1; in < peer_buffers + exchange->rank_count; in++) {
        peer_buffer_append(&all, in->at, in->count * sizeof *in->at);
        VEC_FREE(in);
    }
    peer_buffers_free(exchange, peer_buffers);
    size_t count = all.count * sizeof *all.at / sizeof(struct mark);
    sort_by_first_word(all.at, count, sizeof(struct mark));
    return (mark_list){(struct mark *)all.at, count, count};
}
