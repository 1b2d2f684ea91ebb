/* Bringing the runs of sparse pieces from their keepers to the ranks that use them. */
#include "data/sparse/sparse.h"

enum { MOST_FOOTPRINTS = 256 };

int spread_piece(const struct spread *spread, int piece, int tile) {
    if (piece >= 0) return piece;
    return spread->deal->table ? spread->deal->table->origin[tile] : tile;
}

struct frame footprint_view(const struct footprint *footprint, size_t slot, bool packed) {
    int piece = spread_piece(&footprint->spread, footprint->piece, footprint->tiles.at[slot]);
    return sets_view(footprint->sets, piece, packed);
}

static const run_list *kept_runs(const struct sets *sets, int piece) {
    int k = piece - sets->first_kept;
    return k >= 0 && k < sets->kept_count ? &sets->kept[k] : NULL;
}

/* Returns whether any rank needs a piece that another keeps. A letter is: tile, count, runs; ... */
static bool address_runs(const struct footprint *footprint, letter *letters) {
    const struct sets *sets = footprint->sets;
    const struct spread *spread = &footprint->spread;
    index_list ranks = {0};
    bool any = false;
    for (struct tile_walk walk = spread_walk(spread, &spread->bounds); tile_walk_next(&walk);) {
        int piece = spread_piece(spread, footprint->piece, walk.tile);
        int keeper = sets_keeper(piece, sets->tiling.tile_count, spread->rank_count);
        const run_list *runs = kept_runs(sets, piece);
        spread_ranks(spread, walk.tile, &ranks);
        VEC_EACH(rank, &ranks) {
            any |= *rank != keeper;
            if (*rank == keeper || !runs) continue;
            letter_append(&letters[*rank], (int64_t[]){walk.tile, (int64_t)runs->count}, 16);
            letter_append(&letters[*rank], runs->at, runs->count * sizeof *runs->at);
        }
    }
    VEC_FREE(&ranks);
    return any;
}

static void fetch_runs(struct footprint *footprint) {
    struct exchange *exchange = footprint->sets->exchange;
    letter *letters = letters_new(exchange);
    if (address_runs(footprint, letters)) letters = exchange_letters(exchange, letters);
    for (const letter *in = letters; in < letters + exchange->rank_count; in++) {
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
    letters_free(exchange, letters);
}

struct footprint *footprint_get(struct sets *sets, const struct spread *spread, int piece) {
    struct digest key = digest_add(digest_join(sets->key, spread->key), (uint64_t)piece);
    struct footprint *footprint = table_find(&sets->footprints, key);
    if (footprint) return footprint;

    footprint = NEW(struct footprint);
    *footprint = (struct footprint){1, key, sets, spread_retain(spread), piece, .runs = NULL};
    spread_tiles(spread, sets->exchange->rank, &footprint->tiles);
    footprint->runs = NEW_ARRAY(const run_list *, footprint->tiles.count);
    footprint->received = NEW_ARRAY(run_list, footprint->tiles.count);
    for (size_t slot = 0; slot < footprint->tiles.count; slot++)
        footprint->runs[slot] =
            kept_runs(sets, spread_piece(spread, piece, footprint->tiles.at[slot]));
    fetch_runs(footprint);
    table_insert(&sets->footprints, key, footprint);
    return footprint;
}

static void drop_footprint(void *unused, void *footprint) {
    (void)unused;
    footprint_release(footprint);
}

void sets_drop_footprints(struct sets *sets) {
    table_clear(&sets->footprints, drop_footprint, NULL);
}

void sets_trim(struct sets *sets) {
    if (sets->footprints.count > MOST_FOOTPRINTS) sets_drop_footprints(sets);
}

/* It runs before its sets are freed, as it is deferred first. */
static void footprint_free(void *object) {
    struct footprint *footprint = object;
    struct memory *memory = footprint->sets->exchange->memory;
    for (size_t slot = 0; slot < footprint->tiles.count; slot++)
        runs_drop(memory, &footprint->received[slot]);
    spread_release(&footprint->spread);
    VEC_FREE(&footprint->tiles);
    free((void *)footprint->runs);
    free(footprint->received);
    free(footprint);
}

void footprint_release(struct footprint *footprint) {
    if (--footprint->references) return;
    struct memory *memory = footprint->sets->exchange->memory;
    table_clear(&footprint->routes, route_drop, memory);
    table_clear(&footprint->local_routes, route_drop, memory);
    graph_defer(memory->graph, footprint_free, footprint);
}
