/* A field's coherence directory: which ranks hold valid data of which elements. Every rank keeps
 * the same directory, because every rank makes the same calls.
 *
 * The state is a short list of layers, newest last, over a map of cells. A layer records one write
 * or one copy as a distribution, so its cost does not grow with the job. A loop of index launches
 * uses only layers, and returns to the same key on each iteration. When the list overflows, it is
 * flattened into the map, and single tasks then update the map directly. A loop that keeps
 * overflowing the list with launches on different parts of the field is allowed a longer one. If
 * it overflows that too, the directory *drifts*: its key never comes back, small launches update
 * the map directly, and their recordings compare only the part of the field that they use.
 *
 * Every element is either valid on all ranks, or has one owner, which sends it to the others. */
#pragma once

#include "regions/cellmap.h"
#include "regions/distribution.h"

struct layer {
    enum layer_kind {
        LAYER_WRITTEN,   /* its tiles do not overlap, and each one's owner alone holds it */
        LAYER_COPIED,    /* its ranks hold their tiles too */
        LAYER_SHARED,    /* every rank has received a copy of its bounds */
        LAYER_EVERYWHERE /* every rank holds its bounds */
    } kind;
    struct distribution distribution;
};
typedef VEC(struct layer) layer_list;

/* A box, and the rank that it comes from or goes to. */
struct rank_box {
    struct box box;
    int rank;
};
typedef VEC(struct rank_box) rank_box_list;

struct directory_cell {
    struct box_entry entry;
    int owner;
    uint32_t slot;   /* in `hinted` */
    uint64_t stamp;  /* no other cell has had it, nor this one while it was larger; or 0 */
    int_list copies; /* the other ranks that hold it, ascending */
    struct directory *hinted_in; /* NULL until it has a slot */
};

/* Names a cell that had all of some box. All zeros names none. */
struct cell_hint {
    uint64_t stamp;
    uint32_t slot;
};

struct directory {
    int dims;
    struct box bounds;
    layer_list layers;
    layer_list *added;  /* or NULL; it gets a copy of each layer that is added */
    bool has_map;       /* layers have been flattened into it */
    struct cellmap map; /* what neither it nor a layer covers is held everywhere */
    struct digest map_key;
    /* These change only when layers are flattened, and the first two are part of `map_key`. */
    bool has_long_loop, drifts;
    struct digest loop_mark;
    uint64_t flattenings;
    struct index_counts counts;
    /* The cells that hints name, with NULL for those that have gone; see directory_cell_has. */
    VEC(struct directory_cell *) hinted;
    int_list free_slots;
    uint32_t last_slot;
    struct cell_hint last_copied; /* the cell that the last copy of a box has joined */
    entry_list cells, neighbours; /* scratch */
    box_list rest, next_rest;     /* scratch */
    struct read_scratch {         /* for plan_read */
        int_list tiles;
        int_list readers, owners; /* of the current tile */
        rank_box_list sources;
        box_list boxes;
    } scratch;
};

/* At first, every rank holds everything. */
void directory_init(struct directory *directory, int dims, const struct box *bounds);
void directory_destroy(struct directory *directory);

/* Equal keys mean equal states, even of different fields. */
struct digest directory_key(const struct directory *directory);

/* Equal keys mean that the next read or write within the box has the same plan, and adds the same
 * layers. */
struct digest directory_key_within(struct directory *directory, const struct box *box);
void directory_repeat(struct directory *directory, const layer_list *added);

/* Records a write by the distribution's ranks, which all hold the same values, or a copy to them.
 */
void directory_write(struct directory *directory, const struct distribution *distribution);
void directory_copy(struct directory *directory, const struct distribution *distribution);

/* Forgets the copies that overlap a box. Owners keep their elements. Unless `spared` is NULL,
 * shared layers stay, and so do those whose distributions have the listed keys. Returns the box,
 * grown to include all that was forgotten. */
typedef VEC(struct digest) digest_list;
struct box directory_drop_copies(struct directory *directory, const struct box *box,
                                 const digest_list *spared);

/* A quick test that each rank of the distribution holds its tiles. False means "perhaps not". */
bool directory_have(struct directory *directory, const struct distribution *distribution);

/* A quick test that a write would change nothing, since its one rank alone holds its box. */
bool directory_owns(struct directory *directory, const struct distribution *distribution);

/* Whether the map is all of the state. */
static inline bool directory_is_flat(const struct directory *directory) {
    return directory->has_map && !directory->layers.count;
}

static inline bool cell_is_held(const struct directory_cell *cell, int rank, bool alone) {
    if (alone) return cell->owner == rank && !cell->copies.count;
    return cell->owner == rank || index_list_find(&cell->copies, rank) >= 0;
}

/* The cell that a hint names, if it still has all of the hint's box; or NULL. */
static inline const struct directory_cell *directory_hinted_cell(const struct directory *directory,
                                                                 const struct cell_hint *hint) {
    const struct directory_cell *cell =
        hint->slot < directory->hinted.count ? directory->hinted.at[hint->slot] : NULL;
    return cell && cell->stamp == hint->stamp && hint->stamp ? cell : NULL;
}

/* The two quick tests, for a flat directory: whether one cell has all of a box that is not empty,
 * and `rank` holds that cell, or holds it `alone`. If the caller keeps `hint` with the box, then
 * the next test needs no search. A hint may come from any directory, and never changes the answer.
 */
bool directory_cell_has(struct directory *directory, const struct box *box, int rank, bool alone,
                        struct cell_hint *hint);

enum { NO_RANK = -2 };

/* Lists the parts of a box that `rank` lacks, each with its owner. NO_RANK lacks all that is not
 * held everywhere. Returns whether the box is sure to be held by its owners alone. */
bool directory_sources(struct directory *directory, const struct box *box, int rank,
                       rank_box_list *sources);

/* An owner map is a distribution of disjoint tiles, each on a rank that holds it. The first
 * function returns the last write's distribution if that is an owner map over `bounds`, and
 * otherwise NULL. The second builds an owner map of the whole field. */
const struct distribution *directory_last_owner_map(const struct directory *directory,
                                                    const struct box *bounds);
struct distribution directory_make_owner_map(struct directory *directory, int rank_count);

/* The same elements on the same ranks, with neighbouring tiles joined. No tile may repeat. */
struct distribution distribution_coalesce(const struct distribution *distribution);

/* Lists boxes that cover all that `rank` owns within `bounds`, and perhaps more. */
void directory_owned(struct directory *directory, const struct box *bounds, int rank,
                     box_list *owned);
