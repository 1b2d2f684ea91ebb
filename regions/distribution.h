/* A distribution says which ranks have which tiles. It describes what one access of a launch needs,
 * and what one layer of a coherence directory records.
 *
 * A tile may be on several ranks, and is then said to repeat. The rank of its first point is its
 * owner. A distribution is a value, which shares its point map by counting references. */
#pragma once

#include "regions/placement.h"
#include "regions/tiling.h"

/* Maps a grid's points to tiles. Every tile has at least one point. */
struct point_map {
    int references;
    struct tiling tiling;
    struct placement *placement;
    int repeats;       /* the most points of any tile that is not empty */
    bool owners_only;  /* only each tile's first point counts */
    char *repeat_axes; /* the names of the mesh axes along which tiles repeat, for mappers */
    struct distribution *owners;    /* the cached result of distribution_owners */
    struct distribution *coalesced; /* likewise, of distribution_coalesce */

    /* A point's tile is its coordinates . stride, unless there is a table. */
    int64_t stride[TSR_MAX_AXES];
    struct point_table {
        int references;
        struct digest key;
        int *tile_of;
        int *first, *points; /* tile t's are points[first[t]] up to points[first[t + 1]] */
        int *origin;         /* each tile's number in the tiling that it was picked from */
    } * table;
};

int point_map_repeats(const struct point_map *point_map, int tile);
int point_map_point(const struct point_map *point_map, int tile, int repeat); /* counted from 0 */

enum { EVERY_RANK = -1 };

struct distribution {
    struct digest key;
    int rank, rank_count;
    struct point_map *point_map; /* if NULL, the bounds are the one tile, and it is on `rank` */
    struct box bounds;
};

struct distribution distribution_of_box(const struct box *box, int rank, int rank_count);

/* The same as distribution_of_box with another rank, but cheaper. */
static inline struct distribution distribution_moved(const struct distribution *of_box, int rank) {
    struct distribution distribution = *of_box;
    distribution.key.a += (uint64_t)(rank - distribution.rank);
    distribution.rank = rank;
    return distribution;
}

static inline const char *distribution_repeat_axes(const struct distribution *distribution) {
    return distribution->point_map ? distribution->point_map->repeat_axes : "";
}

struct distribution distribution_of_point_map(const struct tiling *tiling,
                                              struct placement *placement,
                                              const int64_t stride[TSR_MAX_AXES],
                                              const char *repeat_axes);

/* Point p gets tile picks[p] of the tiling, or an empty one for -1. */
struct distribution distribution_of_picks(const struct tiling *tiling, struct placement *placement,
                                          const int *picks);

/* Boxes, each on a rank. It takes over both arrays. */
struct distribution distribution_of_boxes(struct box *boxes, int *ranks, size_t count,
                                          int rank_count);

/* Each tile on its owner alone. */
struct distribution distribution_owners(const struct distribution *distribution);

/* Disjoint tiles that cover the same elements, on ranks that have them. They may repeat only if the
 * distribution is disjoint or has halos. */
struct distribution distribution_core(const struct distribution *distribution);

/* Each point's block. Listed blocks may have gaps, which their halos reach into, or overlap. */
struct distribution distribution_without_halo(const struct distribution *distribution);

struct distribution distribution_retain(const struct distribution *distribution);
void distribution_release(struct distribution *distribution);

bool distribution_disjoint(const struct distribution *distribution);
/* Whether the tiles are sure to cover the bounds. */
bool distribution_complete(const struct distribution *distribution);
bool distribution_repeats(const struct distribution *distribution);
int distribution_tile_count(const struct distribution *distribution);
int distribution_tile_of_point(const struct distribution *distribution, int point);
struct box distribution_tile(const struct distribution *distribution, int tile);
struct tile_walk distribution_walk(const struct distribution *distribution,
                                   const struct box *query);

int distribution_owner(const struct distribution *distribution, int tile);
bool distribution_holds(const struct distribution *distribution, int tile, int rank);

/* Each replaces the list's contents, and leaves it normalised. Empty tiles are on no rank's list.
 */
void distribution_ranks(const struct distribution *distribution, int tile, int_list *ranks);
void distribution_tiles(const struct distribution *distribution, int rank, int_list *tiles);

/* Subtracts the tiles on `rank` whose numbers are below `end` from a box, and appends what is left.
 * With EVERY_RANK, it subtracts such tiles on any rank. */
void distribution_subtract(const struct distribution *distribution, const struct box *box, int rank,
                           int end, box_list *rest);

/* Whether the tiles of two distributions seem to lie across each other, as rows and columns do, so
 * that there are far more pairs that overlap than tiles. It looks at one tile of each. */
enum { CROSSING_FROM = 8 /* tiles that each overlaps */ };
bool distributions_cross(const struct distribution *a, const struct distribution *b);

/* The part of a tile that no earlier tile on the same rank has. These parts are disjoint. */
void distribution_unique_part(const struct distribution *distribution, int tile, int rank,
                              box_list *boxes);
