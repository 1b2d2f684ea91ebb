/* Sends the runs of sparse pieces from the ranks that store them to the ranks that use them. */
#include "data/sparse/sparse.h"

/* Each piece may also have a few of its own, for the single tasks of a loop over the pieces. */
enum { MOST_FOOTPRINTS = 256, FOOTPRINTS_A_PIECE = 4 };

int distribution_piece(const struct distribution *distribution, int piece, int tile) {
    if (piece >= 0) return piece;
    return distribution->point_map->table ? distribution->point_map->table->origin[tile] : tile;
}

struct frame footprint_view(const struct footprint *footprint, size_t slot, bool packed) {
    int piece =
        distribution_piece(&footprint->distribution, footprint->piece, footprint->tiles.at[slot]);
    return sets_view(footprint->sets, piece, packed);
}

static const run_list *kept_runs(const struct sets *sets, int piece) {
    int k = piece - sets->first_kept;
    return k >= 0 && k < sets->kept_count ? &sets->kept[k] : NULL;
}

/* Appends each piece that this rank stores to the buffers of the other ranks that use it, as
 * records of (tile, count, runs). Returns whether any rank needs a piece that another stores. */
static bool address_runs(const struct footprint *footprint, peer_buffer *peer_buffers) {
    const struct sets *sets = footprint->sets;
    const struct distribution *distribution = &footprint->distribution;
    int_list ranks = {0};
    bool any = false;
    for (struct tile_walk walk = distribution_walk(distribution, &distribution->bounds);
         tile_walk_next(&walk);) {
        int piece = distribution_piece(distribution, footprint->piece, walk.tile);
        int storing_rank =
            sets_storing_rank(piece, sets->tiling.tile_count, distribution->rank_count);
        const run_list *runs = kept_runs(sets, piece);
        distribution_ranks(distribution, walk.tile, &ranks);
        VEC_EACH(rank, &ranks) {
            any |= *rank != storing_rank;
            if (*rank == storing_rank || !runs) continue;
            peer_buffer_append(&peer_buffers[*rank], (int64_t[]){walk.tile, (int64_t)runs->count},
                               16);
            peer_buffer_append(&peer_buffers[*rank], runs->at, runs->count * sizeof *runs->at);
        }
    }
    VEC_FREE(&ranks);
    return any;
}

static void fetch_runs(struct footprint *footprint) {
    struct exchange *exchange = footprint->sets->exchange;
    peer_buffer *peer_buffers = peer_buffers_new(exchange);
    if (address_runs(footprint, peer_buffers))
        peer_buffers = exchange_all_to_all(exchange, peer_buffers);
    for (const peer_buffer *in = peer_buffers; in < peer_buffers + exchange->rank_count; in++) {
        for (size_t at = 0; at < in->count;) {
            int slot = index_list_find(&footprint->tiles, (int)in->at[at]);
            size_t count = (size_t)in->at[at + 1];
            run_list *runs = &footprint->received[slot];
            *runs =
                (run_list){memory_clone(in->at + at + 2, count * sizeof(tsr_range)), count, count};
            runs_keep(exchange->memory, runs);
            footprint->runs[slot] = runs;
            at += 2 + 2 * count;
        }
    }
    peer_buffers_free(exchange, peer_buffers);
}

struct footprint *footprint_get(struct sets *sets, const struct distribution *distribution,
                                int piece) {
    struct digest key = digest_add(digest_join(sets->key, distribution->key), (uint64_t)piece);
    struct footprint *footprint = table_find(&sets->footprints, key);
    if (footprint) return footprint;

    sets_list_runs(sets);
    footprint = NEW(struct footprint);
    *footprint =
        (struct footprint){1, key, sets, distribution_retain(distribution), piece, .runs = NULL};
    distribution_tiles(distribution, sets->exchange->memory->rank, &footprint->tiles);
    footprint->runs = NEW_ARRAY(const run_list *, footprint->tiles.count);
    footprint->received = NEW_ARRAY(run_list, footprint->tiles.count);
    for (size_t slot = 0; slot < footprint->tiles.count; slot++)
        footprint->runs[slot] =
            kept_runs(sets, distribution_piece(distribution, piece, footprint->tiles.at[slot]));
    fetch_runs(footprint);
    table_insert(&sets->footprints, key, footprint);
    sets->single_footprints += piece >= 0;
    sets->exchange->sparse_version++;
    return footprint;
}

static void drop_footprint(void *unused, void *footprint) {
    (void)unused;
    footprint_release(footprint);
}

void sets_drop_footprints(struct sets *sets) {
    table_clear(&sets->footprints, drop_footprint, NULL);
    sets->single_footprints = 0;
    sets->exchange->sparse_version++;
}

void sets_trim(struct sets *sets) {
    int64_t allowed =
        min64(sets->single_footprints, FOOTPRINTS_A_PIECE * (int64_t)sets->tiling.tile_count);
    if ((int64_t)sets->footprints.count > MOST_FOOTPRINTS + allowed) sets_drop_footprints(sets);
}

/* The footprint's sets are still valid here, because this function is deferred before sets_free. */
static void footprint_free(void *object) {
    struct footprint *footprint = object;
    struct memory *memory = footprint->sets->exchange->memory;
    for (size_t slot = 0; slot < footprint->tiles.count; slot++)
        runs_drop(memory, &footprint->received[slot]);
    distribution_release(&footprint->distribution);
    VEC_FREE(&footprint->tiles);
    free((void *)footprint->runs);
    free(footprint->received);
    free(footprint);
}

void footprint_release(struct footprint *footprint) {
    if (--footprint->references) return;
    struct memory *memory = footprint->sets->exchange->memory;
    footprint->sets->exchange->sparse_version++;
    table_clear(&footprint->routes, route_drop, memory);
    table_clear(&footprint->local_routes, route_drop, memory);
    graph_defer(memory->graph, footprint_free, footprint);
}
