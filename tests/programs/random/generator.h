/* What the generator's files share. Each add_* function appends calls to the program.
 *
 * No two draws are made in one expression: their order would be the compiler's choice, and a seed
 * must give the same program under any. */
#pragma once

#include "program.h"

/* The runtime treats each differently. */
enum size {
    SMALL,
    LARGE,  /* its pieces are sent by rendezvous */
    WIDE,   /* its rows are padded */
    SQUARE, /* it is shredded until the runtime tidies its maps */
    VAST    /* over a megabyte in most types */
};

struct generator {
    struct program *program;
    uint64_t draws;
    int usual_dims;      /* regions with as many dimensions can share a launch's grid */
    enum size next_size; /* of the next root; later ones are small */
    bool region_gone[MAX_HANDLES], partition_gone[MAX_HANDLES];
    /* For each root of a real type: no reduction, in any order, has met a greater magnitude. */
    int64_t reach[MAX_HANDLES];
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

/* ---- generate.c ---- */

struct call *add_call(struct generator *g, enum call_kind kind, int handle);

/* ---- generate_handles.c ---- */

bool region_lives(const struct generator *g, int region);

/* A live region with that many dimensions, or with any if it is 0. Else NONE. */
int pick_region(struct generator *g, int dims);
int pick_relative(struct generator *g, int region); /* one of the same root */
int pick_partition(struct generator *g);            /* a live one, or NONE */
int pick_mesh(struct generator *g);                 /* makes one if need be */
int add_twin_mesh(struct generator *g, int mesh);   /* with its axes, but mostly other ranks */
tsr_coords draw_blocks(struct generator *g, int dims);
tsr_coords draw_shape(struct generator *g);

/* These return the handle. A partition that the program already has is used again. */
int add_root(struct generator *g, tsr_coords shape);
int add_subregion(struct generator *g, int parent);
int add_piece(struct generator *g, int handle);
int add_blocks(struct generator *g, int region, tsr_coords blocks);
int add_shard(struct generator *g, int region, int mesh, const struct split splits[TSR_MAX_DIMS]);
int add_any_shard(struct generator *g, int region, int mesh, unsigned axes);
void add_destroy(struct generator *g);

/* ---- generate_launches.c ---- */

/* Decides whether it is refused, and makes room for what it folds. */
struct call *add_launch(struct generator *g, struct launch launch);
void add_any_launch(struct generator *g);
void add_collective(struct generator *g);
void add_pile(struct generator *g);
void add_shredding(struct generator *g, int root);
