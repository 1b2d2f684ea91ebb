/* Tiles on ranks: what one access of a launch asks for, and what one layer of a field's state
 * holds.
 *
 * The tiles cover the spread's bounds. A tile may be on several ranks; the rank of its first point
 * is its owner. A spread is a value, which shares its `deal` by counting references. */
#pragma once

#include "regions/placement.h"
#include "regions/tiling.h"

/* How a grid's points get tiles: a point's tile is its coordinates . stride. Tiles repeat along the
 * axes whose stride is 0. */
struct deal {
    int references;
    struct tiling tiling;
    struct placement *placement;
    int64_t stride[TSR_MAX_AXES];
    int repeats;       /* points of each tile */
    bool owners_only;  /* only each tile's first point counts */
    char *repeat_axes; /* the names of those axes, for mappers */
};

/* A tile's point number `repeat`, counted from 0. */
int deal_point(const struct deal *deal, int tile, int repeat);

enum { EVERY_RANK = -1 };

struct spread {
    struct digest key;
    struct box bounds;
    struct deal *deal; /* if NULL, the bounds are the one tile, and it is on `rank` */
    int rank, rank_count;
};

struct spread spread_of_box(const struct box *box, int rank, int rank_count);

/* The same as spread_of_box with another rank, but cheaper. */
static inline struct spread spread_moved(const struct spread *of_box, int rank) {
    struct spread spread = *of_box;
    spread.key.a += (uint64_t)(rank - spread.rank);
    spread.rank = rank;
    return spread;
}

struct spread spread_of_deal(const struct tiling *tiling, struct placement *placement,
                             const int64_t stride[TSR_MAX_AXES], const char *repeat_axes);

/* The same tiles without their halos, and if `owners_only`, each on its owner alone. */
struct spread spread_core(const struct spread *spread, bool owners_only);
struct spread spread_retain(const struct spread *spread);
void spread_release(struct spread *spread);

bool spread_disjoint(const struct spread *spread);
bool spread_repeats(const struct spread *spread);
int spread_tile_count(const struct spread *spread);
int spread_tile_of_point(const struct spread *spread, int point);
struct box spread_tile(const struct spread *spread, int tile);
struct tile_walk spread_walk(const struct spread *spread, const struct box *query);

int spread_owner(const struct spread *spread, int tile);
bool spread_holds(const struct spread *spread, int tile, int rank);

/* Each replaces the list's contents, and leaves it normal. Empty tiles are on no rank's list. */
void spread_ranks(const struct spread *spread, int tile, index_list *ranks);
void spread_tiles(const struct spread *spread, int rank, index_list *tiles);

/* The part of a tile that no earlier tile on the same rank has. A rank's shares are disjoint. */
void spread_share(const struct spread *spread, int tile, int rank, box_list *share);
