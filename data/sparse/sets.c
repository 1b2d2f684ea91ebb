/* The pieces of a sparse partition: the bounds and size of every piece, and the runs of the
 * pieces that this rank stores. */
#include "data/sparse/sparse.h"

int sets_storing_rank(int piece, int piece_count, int rank_count) {
    return default_slot(piece, piece_count, rank_count);
}

void runs_keep(struct memory *memory, run_list *runs) {
    if (runs->capacity > runs->count)
        runs->at = memory_resize(runs->at, runs->count, sizeof *runs->at);
    runs->capacity = runs->count;
    memory_account(memory, (int64_t)(runs->count * sizeof *runs->at));
}

void runs_drop(struct memory *memory, run_list *runs) {
    memory_account(memory, -(int64_t)(runs->count * sizeof *runs->at));
    VEC_FREE(runs);
}

static int first_kept_by(int rank, int count, int rank_count) {
    return (int)(((int64_t)rank * count + rank_count - 1) / rank_count);
}

struct sets *sets_new(struct exchange *exchange, const struct frame *frame, int count,
                      struct digest key) {
    struct sets *sets = NEW(struct sets);
    *sets = (struct sets){.references = 1, .exchange = exchange, .frame = *frame};
    sets->key =
        digest_bytes(digest_add(key, (uint64_t)frame->dims), &frame->box, sizeof frame->box);
    sets->tiling.tile_count = count;
    sets->counts = NEW_ARRAY(int64_t, (size_t)count);
    sets->starts = NEW_ARRAY(int64_t, (size_t)count);
    sets->first_kept = first_kept_by(exchange->memory->rank, count, exchange->rank_count);
    sets->kept_count =
        first_kept_by(exchange->memory->rank + 1, count, exchange->rank_count) - sets->first_kept;
    sets->kept = NEW_ARRAY(run_list, (size_t)sets->kept_count);
    return sets;
}

/* Must be called for the pieces in order, since a small piece starts where the last one ends. */
static void set_count(struct sets *sets, int piece, int64_t count) {
    sets->counts[piece] = count;
    if (piece && count < SMALL_PIECE && sets->counts[piece - 1] < SMALL_PIECE)
        sets->starts[piece] = sets->starts[piece - 1] + sets->counts[piece - 1];
}

struct sets *sets_of_tiling(struct exchange *exchange, const struct frame *frame,
                            const struct tiling *tiling) {
    struct sets *sets = sets_new(exchange, frame, tiling->tile_count, tiling->key);
    sets->tiling = tiling_retain(tiling);
    for (int piece = 0; piece < tiling->tile_count; piece++) {
        struct box box = tiling_tile(tiling, piece);
        int k = piece - sets->first_kept;
        set_count(sets, piece, box_volume(&box));
        if (k < 0 || k >= sets->kept_count) continue;
        runs_add_box(&sets->kept[k], frame, &box);
        runs_keep(exchange->memory, &sets->kept[k]);
    }
    return sets;
}

struct sets *sets_of_torus(struct exchange *exchange, const struct frame *frame,
                           const struct tiling *hulls) {
    struct sets *sets = sets_new(exchange, frame, hulls->tile_count, hulls->key);
    sets->wrapped = sets->lacks_runs = true;
    sets->tiling = tiling_retain(hulls);
    for (int piece = 0; piece < hulls->tile_count; piece++) {
        struct box wide = tiling_wide_block(hulls, piece);
        set_count(sets, piece, box_volume(&wide));
    }
    return sets;
}

void sets_list_runs(struct sets *sets) {
    for (int k = 0; sets->lacks_runs && k < sets->kept_count; k++) {
        struct box wide = tiling_wide_block(&sets->tiling, sets->first_kept + k);
        runs_add_wrapped(&sets->kept[k], &sets->frame, &wide, &sets->tiling.bounds);
        runs_keep(sets->exchange->memory, &sets->kept[k]);
    }
    sets->lacks_runs = false;
}

struct summary {
    struct box bounds;
    int64_t count;
};

bool sets_announce(struct sets *sets, const struct box *region) {
    struct exchange *exchange = sets->exchange;
    peer_buffer mine = {0};
    for (run_list *runs = sets->kept; runs < sets->kept + sets->kept_count; runs++) {
        struct summary summary = {
            runs->count ? runs_bounds(runs, &sets->frame) : box_emptied(region), runs_count(runs)};
        peer_buffer_append(&mine, &summary, sizeof summary);
        runs_keep(exchange->memory, runs);
    }
    peer_buffer *gathered = exchange_all_gather(exchange, &mine);
    VEC_FREE(&mine);

    int count = sets->tiling.tile_count;
    struct box *bounds = NEW_ARRAY(struct box, (size_t)count);
    bool all_boxes = true;
    for (int piece = 0; piece < count; piece++) {
        int storing_rank = sets_storing_rank(piece, count, exchange->rank_count);
        const struct summary *summary = (struct summary *)gathered[storing_rank].at + piece -
                                        first_kept_by(storing_rank, count, exchange->rank_count);
        bounds[piece] = summary->bounds;
        set_count(sets, piece, summary->count);
        all_boxes &= summary->count == box_volume(&summary->bounds);
    }
    peer_buffers_free(exchange, gathered);
    sets->tiling = tiling_of_boxes(bounds, count);
    return all_boxes;
}

struct frame sets_view(const struct sets *sets, int piece, bool packed) {
    if (packed && piece < 0) return (struct frame){1, {.hi = {0, 1, 1, 1}}};
    if (packed) {
        int64_t start = sets->starts[piece];
        return (struct frame){1, {{start}, {start + sets->counts[piece], 1, 1, 1}}};
    }
    if (piece < 0) return (struct frame){sets->frame.dims, box_emptied(&sets->tiling.bounds)};
    return (struct frame){sets->frame.dims,
                          (sets->wrapped ? tiling_wide_block : tiling_tile)(&sets->tiling, piece)};
}

struct sets *sets_retain(struct sets *sets) {
    if (sets) sets->references++;
    return sets;
}

static void sets_free(void *object) {
    struct sets *sets = object;
    for (int k = 0; k < sets->kept_count; k++)
        runs_drop(sets->exchange->memory, &sets->kept[k]);
    tiling_release(&sets->tiling);
    free(sets->kept);
    free(sets->counts);
    free(sets->starts);
    free(sets);
}

void sets_release(struct sets *sets) {
    if (!sets || --sets->references) return;
    sets_drop_footprints(sets);
    graph_defer(sets->exchange->memory->graph, sets_free, sets);
}
