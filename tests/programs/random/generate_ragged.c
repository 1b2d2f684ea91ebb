/* Random ragged partitions, and accesses to them. */
#include "generator.h"

enum { MOST_RAGGED = 6 }; /* that live at once */

static int list_ragged(const struct generator *g, const tsr_coords *grid, int *handles) {
    int count = 0;
    for (int r = 0; r < g->program->region_count; r++) {
        const struct region *region = &g->program->regions[r];
        if (region->kind == RAGGED && !g->region_destroyed[r] &&
            (!grid || same_coords(grid, &region->grid)))
            handles[count++] = r;
    }
    return count;
}

int pick_ragged(struct generator *g, const tsr_coords *grid) {
    int handles[MOST_RAGGED];
    int count = list_ragged(g, grid, handles);
    return count ? handles[between(g, 0, count - 1)] : NONE;
}

/* Returns NONE if the program has enough of them. */
static int add_ragged(struct generator *g, tsr_coords grid) {
    int handles[MOST_RAGGED];
    if (list_ragged(g, NULL, handles) == MOST_RAGGED) return NONE;
    int handle = g->program->region_count++;
    struct region *ragged = &g->program->regions[handle];
    *ragged = (struct region){RAGGED, .root = handle, .dims = 1, .grid = grid};
    ragged->fields.count = ragged->type_count = between(g, 1, 2);
    for (int f = 0; f < ragged->type_count; f++) {
        ragged->types[f] = draw_type(g);
        ragged->fields.at[f] = f;
    }
    if (chance(g, 30)) ragged->homes_salt = draw(g);
    add_call(g, CALL_RAGGED, handle);
    return handle;
}

static struct ragged_use use_of(const struct generator *g, int ragged, tsr_privilege privilege) {
    struct use use = {ragged, NONE, g->program->regions[ragged].fields, privilege, .packed = true};
    return (struct ragged_use){use, .piece = NONE, .reach = NONE};
}

static int draw_piece(struct generator *g, int ragged) {
    return between(g, 0, grid_volume(&g->program->regions[ragged].grid) - 1);
}

/* `matching` has the launch's grid, or is NONE. */
static struct ragged_use draw_own(struct generator *g, const struct launch *launch, int matching) {
    bool by_point = matching != NONE && chance(g, 85);
    int ragged = by_point ? matching : pick_ragged(g, NULL);
    tsr_privilege privilege = TSR_PRIVILEGE_READ;
    if ((by_point || !launch->index) && chance(g, 70))
        privilege = chance(g, 20) ? TSR_PRIVILEGE_WRITE : TSR_PRIVILEGE_READ_WRITE;
    struct ragged_use own = use_of(g, ragged, privilege);
    if (by_point)
        own.shift = chance(g, 25);
    else
        own.piece = draw_piece(g, ragged);
    return own;
}

static struct ragged_use draw_append(struct generator *g, int matching) {
    bool is_near = matching != NONE && chance(g, 45);
    int ragged = is_near ? matching : pick_ragged(g, NULL);
    struct ragged_use append = use_of(g, ragged, TSR_PRIVILEGE_APPEND);
    if (is_near)
        append.reach = between(g, 0, 2);
    else if (chance(g, 20))
        append.piece = draw_piece(g, ragged);
    else
        append.scatters = grid_volume(&g->program->regions[ragged].grid) > 1 && chance(g, 60);
    return append;
}

void draw_ragged_uses(struct generator *g, struct launch *launch) {
    int operands = 7; /* the most that the two accesses add */
    for (int u = 0; u < launch->use_count; u++)
        operands += launch->uses[u].fields.count;
    if (launch->replicated || operands > MAX_OPERANDS) return;

    tsr_coords grid = launch_grid(g->program, launch);
    bool may_match = launch->index && grid.count;
    int matching = may_match ? pick_ragged(g, &grid) : NONE;
    if (may_match && (matching == NONE || chance(g, 10))) matching = add_ragged(g, grid);
    if (pick_ragged(g, NULL) == NONE) return;
    if (chance(g, 80)) launch->own = draw_own(g, launch, matching);
    if (chance(g, 70)) launch->append = draw_append(g, matching);
}

static void add_destruction(struct generator *g, int ragged) {
    add_call(g, CALL_DESTROY_RAGGED, ragged);
    g->region_destroyed[ragged] = true;
}

void add_ragged_call(struct generator *g) {
    int ragged = pick_ragged(g, NULL);
    if (ragged == NONE) return;
    if (chance(g, 75)) add_call(g, CALL_READ_RAGGED, ragged);
    if (chance(g, 50)) add_destruction(g, ragged);
}

void add_ragged_ending(struct generator *g) {
    int handles[MOST_RAGGED];
    for (int count = list_ragged(g, NULL, handles); count > 0; count--) {
        add_call(g, CALL_READ_RAGGED, handles[count - 1]);
        add_destruction(g, handles[count - 1]);
    }
    g->has_ragged = false;
}
