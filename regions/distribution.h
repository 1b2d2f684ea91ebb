/* Tiles on ranks: what one access of a launch asks for, and what one layer of a field's state
 * holds.
 *
 * A tile may be on several ranks; the rank of its first point is its owner. A spread is a value,
 * which shares its `deal` by counting references. */
#pragma once

#include "regions/placement.h"
#include "regions/tiling.h"

/* How a grid's points get tiles. Every tile has at least one. */
struct deal {
    int references;
    struct tiling tiling;
    struct placement *placement;
    int repeats;           /* the most points of any tile that is not empty */
    bool owners_only;      /* only each tile's first point counts */
    char *repeat_axes;     /* the names of the mesh axes along which tiles repeat, for mappers */
    struct spread *owners; /* spread_owners' answer, once it has been asked */

    /* A point's tile is its coordinates . stride, unless there is a table. */
    int64_t stride[TSR_MAX_AXES];
    struct deal_table {
        int references;
        struct digest key;
        int *tile_of;
        int *first, *points; /* tile t's are points[first[t]] up to points[first[t + 1]] */
        int *origin;         /* each tile's number in the tiling that it was picked from */
    } * table;
};

int deal_repeats(const struct deal *deal, int tile);
int deal_point(const struct deal *deal, int tile, int repeat); /* counted from 0 */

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

static inline const char *spread_repeat_axes(const struct spread *spread) {
    return spread->deal ? spread->deal->repeat_axes : "";
}

struct spread spread_of_deal(const struct tiling *tiling, struct placement *placement,
                             const int64_t stride[TSR_MAX_AXES], const char *repeat_axes);

/* Point p gets tile picks[p] of the tiling, or an empty one for -1. */
struct spread spread_of_picks(const struct tiling *tiling, struct placement *placement,
                              const int *picks);

/* Boxes, each on a rank. It takes over both arrays. */
struct spread spread_of_boxes(struct box *boxes, int *ranks, size_t count, int rank_count);

/* Each tile on its owner alone. */
struct spread spread_owners(const struct spread *spread);

/* Disjoint tiles that cover the same elements, on ranks that have them. They may repeat only if the
 * spread is disjoint or has halos. */
struct spread spread_core(const struct spread *spread);

struct spread spread_retain(const struct spread *spread);
void spread_release(struct spread *spread);

bool spread_disjoint(const struct spread *spread);
bool spread_complete(const struct spread *spread); /* its tiles are sure to cover its bounds */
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

/* Appends what is left of a box without the tiles below `end` that are on `rank`; for EVERY_RANK,
 * without them all. */
void spread_subtract(const struct spread *spread, const struct box *box, int rank, int end,
                     box_list *rest);

/* The part of a tile that no earlier tile on the same rank has. A rank's shares are disjoint. */
void spread_share(const struct spread *spread, int tile, int rank, box_list *share);
