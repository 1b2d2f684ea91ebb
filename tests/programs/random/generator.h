/* What the generator's files share. An add_* function appends calls to the program, a draw_*
 * function makes up a description, and a pick_* function chooses a handle. See program.h.
 *
 * Never make two draws in one expression. Their order would be the compiler's choice, and a seed
 * must give the same program under every compiler. */
#pragma once

#include "program.h"

/* Sizes of a root region. Each size reaches different code in the runtime. */
enum size {
    SMALL,
    LARGE,  /* its pieces are sent by rendezvous */
    WIDE,   /* its rows are padded */
    SQUARE, /* it is fragmented until the runtime compacts its maps */
    VAST    /* over a megabyte in most types */
};

struct generator {
    struct program *program;
    uint64_t draws;
    /* If false, the program has only dense pieces of one field, for which the runtime has fast
     * paths. */
    bool all_features;
    bool has_children, has_ragged, has_weights; /* each only with all_features */
    int usual_dims;      /* regions with as many dimensions can share a launch's grid */
    enum size next_size; /* of the next root; later ones are small */
    bool region_destroyed[MAX_HANDLES], partition_destroyed[MAX_HANDLES];
    int attached_at[MAX_HANDLES][MAX_FIELDS]; /* by root and field: the attaching call, or 0 */
    /* By root and field, for real types: a bound on the magnitude of any partial result of the
     * reductions so far, in any order. The generator keeps it within exact_limit. */
    int64_t magnitude[MAX_HANDLES][MAX_FIELDS];
};

static inline uint64_t draw(struct generator *g) {
    return mix(mix(1, (uint64_t)g->program->seed), ++g->draws);
}

/* From `least` to `most`, inclusive. */
static inline int between(struct generator *g, int64_t least, int64_t most) {
    return (int)(least + (int64_t)(draw(g) % (uint64_t)(most - least + 1)));
}

static inline bool chance(struct generator *g, int percent) {
    return between(g, 0, 99) < percent;
}

static inline bool feature_chance(struct generator *g, int percent) {
    return g->all_features && chance(g, percent);
}

static inline int64_t *magnitude_of(struct generator *g, const struct use *use, int f) {
    return &g->magnitude[g->program->regions[use->region].root][use->fields.at[f]];
}

/* ---- generate.c ---- */

struct call *add_call(struct generator *g, enum call_kind kind, int handle);
void add_work(struct generator *g); /* it destroys nothing */

/* ---- generate_handles.c ---- */

bool region_is_live(const struct generator *g, int region);
bool same_shape(const struct program *program, int a, int b); /* of two regions' roots */

/* These give a live handle, or NONE. */
int pick_region(struct generator *g, int dims); /* with any number of dimensions if it is 0 */
int pick_with_same_root(struct generator *g, int region);  /* of the same root */
int pick_with_same_shape(struct generator *g, int region); /* of a root of the same shape */
/* Picks a partition that has this grid and no mesh, or any partition if `grid` is NULL. */
int pick_partition(struct generator *g, const tsr_coords *grid);

int pick_mesh(struct generator *g);               /* makes one if need be */
int add_mesh_like(struct generator *g, int mesh); /* with its axes, but mostly other ranks */
tsr_coords draw_shape(struct generator *g);
struct box draw_box(struct generator *g, int region); /* within its bounds */
struct fields draw_fields(struct generator *g, int region, const struct fields *usual);

struct type draw_type(struct generator *g);

/* These return the handle. */
int add_root(struct generator *g, tsr_coords shape);
int add_root_of(struct generator *g, tsr_coords shape, const struct type *types, int count);
int add_root_like(struct generator *g, int region); /* of its root's shape and types */
int add_box(struct generator *g, int parent, const struct box *box);
int add_subregion(struct generator *g, int parent);
int add_piece(struct generator *g, int handle);
void add_destroy(struct generator *g);

/* ---- generate_partitions.c ---- */

tsr_coords draw_blocks(struct generator *g, int dims);

/* These return the handle. A regular partition that the program already has is used again. */
int add_plain_blocks(struct generator *g, int region, tsr_coords blocks);
int add_blocks(struct generator *g, int region, tsr_coords blocks);
int add_any_partition(struct generator *g, int region);
int add_with_grid(struct generator *g, int region, tsr_coords grid); /* or NONE */
int add_shard(struct generator *g, int region, int mesh, const struct split splits[TSR_MAX_DIMS]);
int add_any_shard(struct generator *g, int region, int mesh, unsigned axes);

/* These make a partition with the grid and the mesh of `base`. */
int add_like(struct generator *g, int region, int base);
int add_derived(struct generator *g, int region, int base);
void add_packing(struct generator *g);
int add_empty_list(struct generator *g, int region); /* no pick_* function chooses it */

/* ---- generate_uses.c ---- */

struct use region_use(struct generator *g, int region);
struct use partition_use(struct generator *g, int handle);
void keep_one_field(struct generator *g, struct use *use);
bool op_serves(int op, struct type first, struct type type); /* `first` is the first field's */
void draw_privilege(struct generator *g, struct use *use);
void draw_storage(struct generator *g, struct use *use); /* packing and a layout */
void draw_projection(struct generator *g, struct use *use, const tsr_coords *grid);

/* No point of a launch takes more memory than this. */
int64_t point_bytes(const struct program *program, const struct launch *launch);

/* ---- generate_launches.c ---- */

struct launch draw_launch(struct generator *g, bool index);

/* Appends a launch, marked with its error if it must be refused. First resets any field that the
 * launch's sums would make inexact. Appends nothing if the outcome is unspecified. */
void add_launch(struct generator *g, struct launch launch);
void add_any_launch(struct generator *g);
void add_empty_launch(struct generator *g); /* over an empty list of boxes */
void add_many_overlapping_launches(struct generator *g);
void add_fragmenting_launches(struct generator *g, int root);
void add_evicting_launches(struct generator *g, int roots); /* on the first `roots` regions */

/* ---- generate_children.c ---- */

void draw_children(struct generator *g, struct launch *launch);

/* No element of an access gets more contributions than this from one point's descendants. */
int children_terms(struct children children, int use);

/* ---- generate_ragged.c ---- */

int pick_ragged(struct generator *g, const tsr_coords *grid); /* on any grid if NULL; or NONE */
void draw_ragged_uses(struct generator *g, struct launch *launch);
void add_ragged_call(struct generator *g); /* a read, and perhaps the destruction */
void add_ragged_ending(struct generator *g);

/* ---- generate_collectives.c ---- */

void add_collective(struct generator *g);

/* ---- generate_host.c ---- */

struct call *add_host_call(struct generator *g, enum call_kind kind, struct use use);
void add_for_each_field(struct generator *g, enum call_kind kind, int region);
void add_any_host_call(struct generator *g);
void add_lease(struct generator *g);
void add_attach_or_detach(struct generator *g);
void add_round_trip(struct generator *g);
void add_copy(struct generator *g, struct launch copy);
void add_any_copy(struct generator *g);
