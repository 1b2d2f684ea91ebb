/* Which ranks hold valid data of a field. Every rank keeps the same state, by the same calls.
 *
 * The state is a short list of layers, newest last, over a map of cells. Loops of index launches
 * stay in the layers, at a cost that does not grow with the job, and come back to the same key.
 * When the list overflows it is flattened into the map, where single tasks then work directly.
 * Every element is either held everywhere, or has one owner, which is who sends it. */
#pragma once

#include "regions/cellmap.h"
#include "regions/distribution.h"

struct layer {
    enum layer_kind {
        LAYER_WRITTEN,   /* its tiles do not overlap, and each one's owner alone holds it */
        LAYER_COPIED,    /* its ranks hold their tiles too */
        LAYER_EVERYWHERE /* every rank holds its bounds */
    } kind;
    struct spread spread;
};

/* A box and a rank: where it comes from, or goes to. */
struct leg {
    struct box box;
    int rank;
};
typedef VEC(struct leg) leg_list;

struct holders {
    int dims;
    struct box bounds;
    VEC(struct layer) layers;
    struct cellmap map; /* with no root, what no layer covers is held everywhere */
    struct digest map_key;
    cell_list cells;      /* scratch */
    box_list rest, less;  /* scratch */
    struct reading_room { /* plan_read's */
        index_list tiles;
        index_list readers, owners; /* of the tile in hand */
        leg_list sources;
        box_list share;
    } room;
};

/* At first, every rank holds everything. */
void holders_init(struct holders *holders, int dims, const struct box *bounds);
void holders_destroy(struct holders *holders);

/* Equal keys mean equal states, even of different fields. */
struct digest holders_key(const struct holders *holders);

/* Records a write by the spread's ranks, which all hold the same values, or a copy to them. */
void holders_write(struct holders *holders, const struct spread *spread);
void holders_copy(struct holders *holders, const struct spread *spread);

/* A quick test that each of the spread's ranks holds its tiles. False means "perhaps not". */
bool holders_have(const struct holders *holders, const struct spread *spread);

enum { NO_RANK = -2 };

/* Lists the parts of a box that `rank` lacks, each with its owner. NO_RANK lacks all that is not
 * held everywhere. Returns whether the box is sure to be held by its owners alone. */
bool holders_sources(struct holders *holders, const struct box *box, int rank, leg_list *sources);

/* Disjoint tiles that cover the bounds, each on a rank that holds it. The first is quick, and
 * returns NULL unless the last write was such. The second covers the whole field. */
const struct spread *holders_last_home(const struct holders *holders, const struct box *bounds);
struct spread holders_make_home(struct holders *holders, int rank_count);

/* The same elements on the same ranks, with neighbouring tiles joined. */
struct spread home_joined(const struct spread *home);

/* Lists boxes that cover all that `rank` owns within `bounds`, and perhaps more. */
void holders_owned(struct holders *holders, const struct box *bounds, int rank, box_list *owned);
