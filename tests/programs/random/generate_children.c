/* Random nested launches. All of them are legal; tests/programs/api/test_nested.c has mistakes. */
#include "generator.h"

enum { STRIDED = TSR_ROW_MAJOR | TSR_COLUMN_MAJOR, GENERATIONS = 3 };

/* The task whose children are drawn. The launch's own task has a part for each of its accesses. */
struct parent {
    const struct launch *launch;
    const struct part *parts;
    int part_count;
};

/* Sums and products of reals would have to be kept exact, so a child only inherits them. */
static bool may_fold(const struct generator *g, const struct use *use, int op, bool is_inherited) {
    for (int f = 0; f < use->fields.count; f++) {
        struct type type = use_type(g->program, use, f);
        bool compares = op == TSR_MIN || op == TSR_MAX;
        if (!op_serves(op, use_type(g->program, use, 0), type) ||
            (is_real(type.dtype) && (compares ? use->layout.orders != 0 : !is_inherited)))
            return false;
    }
    return true;
}

/* Returns false if the part has no legal privilege. */
static bool draw_part_privilege(struct generator *g, const struct use *use, struct part *part) {
    if (part->op) return may_fold(g, use, part->op, true);
    if (part->privilege == TSR_PRIVILEGE_READ) return true;
    part->privilege = (tsr_privilege)between(g, TSR_PRIVILEGE_READ, TSR_PRIVILEGE_REDUCE);
    if (part->privilege != TSR_PRIVILEGE_REDUCE) return true;
    part->op = between(g, TSR_SUM, OP_XNOR);
    if (may_fold(g, use, part->op, false)) return true;
    part->privilege = TSR_PRIVILEGE_READ_WRITE;
    part->op = 0;
    return true;
}

/* Returns whether no two points get the same element. */
static bool draw_blocks_of(struct generator *g, const struct child *child, struct part *part,
                           int dims) {
    bool writes = part->privilege != TSR_PRIVILEGE_READ && !part->op;
    for (int d = 0; d < dims; d++) {
        part->from[d] = chance(g, 50) ? 0 : between(g, 0, 7);
        part->to[d] = chance(g, 50) ? 8 : between(g, part->from[d], 8);
    }
    if (!child->grid.count || (!writes && chance(g, 25))) return false;

    part->split.count = dims;
    for (int d = 0, first = between(g, 0, dims - 1); d < dims; d++)
        part->split.at[(first + d) % dims] = d < child->grid.count ? d : TSR_FIXED;
    part->by_tiles = chance(g, 30);
    if (!writes && chance(g, 40)) part->halo.count = dims;
    for (int d = 0; d < part->halo.count; d++)
        part->halo.at[d] = between(g, 0, 2);
    return dims >= child->grid.count && !part->halo.count;
}

/* Parts that might overlap must both be read, or belong to one point and not be reduced into. */
static bool may_join(const struct program *program, const struct launch *launch,
                     const struct child *child, const struct part *part) {
    for (const struct part *other = child->parts; other < child->parts + child->part_count; other++)
        if (root_of(program, launch_use(launch, other->use)->region) ==
                root_of(program, launch_use(launch, part->use)->region) &&
            (other->privilege != TSR_PRIVILEGE_READ || part->privilege != TSR_PRIVILEGE_READ) &&
            (other->op || part->op || grid_volume(&child->grid) > 1))
            return false;
    return true;
}

static void draw_part(struct generator *g, struct parent parent, struct child *child) {
    int access = between(g, 0, parent.part_count - 1);
    const struct part *own = &parent.parts[access];
    const struct use *use = launch_use(parent.launch, own->use);
    struct part part = {access, own->use, own->privilege, .op = own->op};
    if (!draw_part_privilege(g, use, &part)) return;

    part.is_whole =
        part_walks_runs(g->program, use) || use->layout.orders & ~STRIDED || chance(g, 10);
    int dims = use->packed ? 1 : g->program->regions[use->region].dims;
    bool is_disjoint = !part.is_whole && draw_blocks_of(g, child, &part, dims);
    if (!is_disjoint && !part.op && grid_volume(&child->grid) > 1)
        part.privilege = TSR_PRIVILEGE_READ;
    if (may_join(g->program, parent.launch, child, &part)) child->parts[child->part_count++] = part;
}

static struct children draw_generation(struct generator *g, struct parent parent, int generation) {
    int count = generation == 1 && chance(g, 5) ? 24 : between(g, 1, 5 - generation);
    struct child *children = program_alloc(g->program, (size_t)count * sizeof *children);
    for (struct child *child = children; child < children + count; child++) {
        if (count < 24 && chance(g, 45)) child->grid.count = between(g, 1, 2);
        for (int a = 0; a < child->grid.count; a++)
            child->grid.at[a] = between(g, 1, 3);
        for (int tries = between(g, 1, MAX_PARTS); tries > 0; tries--)
            draw_part(g, parent, child);
        if (!child->part_count || generation == GENERATIONS || !chance(g, 15)) continue;

        struct parent next = {parent.launch, child->parts, child->part_count};
        child->children = draw_generation(g, next, generation + 1);
        child->works_last = chance(g, 60);
        for (int a = 0; a < child->part_count; a++)
            child->works_last &= child->parts[a].privilege != TSR_PRIVILEGE_WRITE;
    }
    return (struct children){count, children};
}

/* The children's own task states no layouts. A replicated launch must use that task, because the
 * tests count its points apart. */
void draw_children(struct generator *g, struct launch *launch) {
    struct part parts[MAX_USES + 1];
    int count = launch_use_count(launch);
    bool has_layouts = false;
    for (int u = 0; u < count; u++) {
        const struct use *use = launch_use(launch, u);
        parts[u] = (struct part){u, u, use->privilege, .op = use->op};
        has_layouts |= use->layout.orders != 0;
    }
    if (!count || (has_layouts && launch->replicated)) return;
    if (!has_layouts && (launch->replicated || chance(g, 50)))
        launch->children_run = !g->program->crowded && chance(g, 40) ? ON_GPU : AS_TASKS;
    launch->children = draw_generation(g, (struct parent){launch, parts, count}, 1);
}

int children_terms(struct children children, int use) {
    int terms = 0;
    for (const struct child *child = children.at; children.count--; child++) {
        int own = 0;
        for (int a = 0; a < child->part_count; a++)
            own += child->parts[a].use == use;
        terms += (int)grid_volume(&child->grid) * (own + children_terms(child->children, use));
    }
    return terms;
}
