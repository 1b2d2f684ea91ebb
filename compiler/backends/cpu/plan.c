/* Plans a kernel's code before any is printed. It changes which nodes the printer inlines, puts the
 * others in nests, and finds the loads that have to be copied before their memory is written. */
#include "compiler/backends/cpu/cpu.h"

enum {
    MOST_FOLDED_COST = 8, /* of what a reduction computes in its own loops, which are repeated */
    MOST_NEST_NODES = 96,
    MOST_NEST_STORES = 8,
    MOST_PREFETCHED = 12 /* windows for one nest */
};

static bool is_elementwise(const struct tile_node *node) {
    return tile_dims(node) &&
           (node->op == TILE_MAP || node->op == TILE_CONVERT || node->op == TILE_BITCAST);
}

static bool is_view(const struct tile_node *node) {
    return tile_ops[node->op].flags & OP_VIEW;
}

bool cpu_is_division(const struct tile_node *node) {
    if (node->op != TILE_MAP || !tile_dims(node) || is_narrow(node->type.dtype) ||
        (node->function != FN_FLOOR_DIVIDE && node->function != FN_REMAINDER))
        return false;
    const struct tile_node *divisor = node->operands.at[1];
    while (is_view(divisor) || divisor->op == TILE_CONVERT)
        divisor = divisor->operands.at[0];
    return divisor->op != TILE_CONSTANT || dtype_is_real(node->type.dtype);
}

/* ---- Which nodes are inlined ---- */

int cpu_cost_of(const struct tile_node *node) {
    enum { DIVISION = 6, FUNCTION = 20 };
    if (node->op != TILE_MAP) return is_view(node) ? 0 : 1;
    switch (node->function) {
    case FN_DIVIDE:
    case FN_SQRT:
    case FN_RSQRT:
        return DIVISION;
    case FN_POW:
    case FN_ATAN2:
    case FN_HYPOT:
        return FUNCTION;
    default:
        return node->function >= FN_ERF ? FUNCTION : 1;
    }
}

static void keep_stored(struct printer *p, const struct tile_node *node) {
    if (is_elementwise(node)) p->placements[node->id].is_inlined = false;
}

/* A loop's next value is computed in the storage of the present one, if nothing else reads that. */
static void update_in_place(struct printer *p, const struct tile_node *yield) {
    for (size_t o = 0; o < yield->operands.count; o++) {
        const struct tile_node *next = yield->operands.at[o],
                               *carried = yield->body->arguments.at[1 + o];
        if (is_elementwise(next) && !cpu_is_division(next) && next->body == yield->body &&
            carried->users.count == 1 && carried->users.at[0] == next && next->users.count == 1) {
            keep_stored(p, next);
            p->placements[next->id].alias = carried;
        }
    }
}

/* What has to be done an element at a time gets a loop of its own, so that the rest of the work
 * stays vectorised. */
static void choose_inlining(struct tile_node *node, void *p) {
    window_find(p, node);
    struct node_plan *plan = plan_of(p, node);
    bool is_indexed = node->op == TILE_GATHER || node->op == TILE_SCATTER;
    bool is_serial = (is_indexed && !plan->window) || cpu_is_division(node) ||
                     (node->op == TILE_SCAN && node->axes.at[0] == innermost(&node->type.shape));
    if (is_serial || is_indexed) ((struct printer *)p)->placements[node->id].is_inlined = false;
    if (node->op == TILE_YIELD && node->body->owner->op == TILE_FOR) update_in_place(p, node);
    plan->cost = cpu_cost_of(node);
    VEC_EACH(each, &node->operands) {
        int cost = plan_of(p, *each)->cost;
        if (is_serial || (node->op == TILE_REDUCE && cost > MOST_FOLDED_COST))
            keep_stored(p, *each);
        if (is_inlined(p, *each)) plan->cost = (int)min64(plan->cost + cost, INT16_MAX);
    }
}

static bool is_used_by(struct printer *p, const struct tile_node *node,
                       const struct tile_node *user) {
    if (plan_of(p, user)->is_unused) return false;
    return !plan_of(p, user)->window || tile_payload(user) == node;
}

/* An unused node counts as inlined, so it is never printed. */
static void find_unused(struct printer *p, const struct tile_body *body) {
    for (size_t n = body->nodes.count; n--;) {
        const struct tile_node *node = body->nodes.at[n];
        for (int b = 0; b < tile_ops[node->op].body_count; b++)
            find_unused(p, &node->bodies[b]);
        bool is_unused = is_elementwise(node) || (is_view(node) && tile_dims(node));
        VEC_EACH(user, &node->users)
            is_unused &= !is_used_by(p, node, *user);
        plan_of(p, node)->is_unused = is_unused;
        p->placements[node->id].is_inlined |= is_unused;
    }
}

/* ---- Nests ---- */

static bool may_be_in_nest(struct printer *p, const struct tile_node *node) {
    if (node->op == TILE_STORE || node->op == TILE_SCATTER)
        return plan_of(p, node)->window && !window_takes_transpose(p, node);
    return is_elementwise(node) && !cpu_is_division(node);
}

static void find_needs(struct printer *p, const struct tile_node *node, const struct nest *open) {
    struct node_plan *plan = plan_of(p, node);
    VEC_EACH(each, &node->operands) {
        const struct node_plan *theirs = plan_of(p, *each);
        bool is_through = is_inlined(p, *each) && theirs->needs == open;
        if (!open || (theirs->nest != open && !is_through)) continue;
        plan->needs = open;
        plan->needs_view |= is_view(node) || (is_through && theirs->needs_view);
    }
}

/* Whether the nest writes the memory of an access, other than by sharing its window. */
static bool writes_memory_of(struct printer *p, const struct nest *nest,
                             const struct tile_node *node) {
    if (!(tile_ops[node->op].flags & OP_INDEXES)) return false;
    VEC_EACH(each, &nest->nodes)
        if (tile_written(*each) == tile_memory(node) &&
            plan_of(p, *each)->window != plan_of(p, node)->window)
            return true;
    return false;
}

static void join(struct printer *p, struct nest *nest, const struct tile_node *node) {
    VEC_PUSH(&nest->nodes, node);
    plan_of(p, node)->nest = nest;
    nest->cost += plan_of(p, node)->cost;
    nest->store_count += !node->type.kind;
    nest->is_in_place |= node->type.kind ? !!p->placements[node->id].alias : !!node->function;
}

static struct nest *start_nest(struct printer *p, const struct tile_node *node) {
    struct nest *nest = NEW(struct nest);
    VEC_PUSH(&cpu_of(p)->nests, nest);
    nest->shape = *tile_moved_shape(node);
    join(p, nest, node);
    return nest;
}

static void print_before(struct printer *p, struct nest *nest, const struct tile_node *node) {
    plan_of(p, node)->before = nest;
    nest->time = ++cpu_of(p)->time;
    VEC_EACH(member, &nest->nodes)
        plan_of(p, *member)->time = nest->time;
}

/* One nest is open at a time. A node joins it, or goes ahead of it, or else ends it. */
static void form_nests(struct printer *p, const struct tile_body *body) {
    struct nest *open = NULL;
    VEC_EACH(each, &body->nodes) {
        const struct tile_node *node = *each;
        struct node_plan *plan = plan_of(p, node);
        find_needs(p, node, open);
        if (is_inlined(p, node) || tile_ops[node->op].flags & OP_DECLARES) continue;
        bool is_member = may_be_in_nest(p, node);
        if (open) {
            bool is_blocked = writes_memory_of(p, open, node);
            const tsr_coords *shape = is_member ? tile_moved_shape(node) : NULL;
            if (is_member && !is_blocked && !plan->needs_view && shape_equal(shape, &open->shape) &&
                open->nodes.count < MOST_NEST_NODES && open->store_count < MOST_NEST_STORES) {
                join(p, open, node);
                continue;
            }
            if (is_blocked || plan->needs || !(tile_ops[node->op].flags & OP_PURE) ||
                (is_member && shape_elements(shape) >= shape_elements(&open->shape))) {
                print_before(p, open, node);
                open = is_member ? start_nest(p, node) : NULL;
                if (open) continue;
            }
        }
        if (is_member && !open && body->owner) {
            open = start_nest(p, node);
        } else if (is_member) {
            print_before(p, start_nest(p, node), node);
        } else {
            for (int b = 0; b < tile_ops[node->op].body_count; b++)
                form_nests(p, &node->bodies[b]);
            plan->time = ++cpu_of(p)->time;
        }
    }
}

/* ---- Lives ---- */

/* A use in a nested body lasts until that body's owner has ended. */
static void find_last_uses(struct printer *p, const struct tile_body *body) {
    for (size_t n = body->nodes.count; n--;) {
        const struct tile_node *node = body->nodes.at[n];
        struct node_plan *plan = plan_of(p, node);
        for (int b = 0; b < tile_ops[node->op].body_count; b++)
            find_last_uses(p, &node->bodies[b]);
        VEC_EACH(each, &node->users) {
            const struct tile_node *user = *each;
            if (!is_used_by(p, node, user)) continue;
            while (user->body != body)
                user = user->body->owner;
            const struct node_plan *theirs = plan_of(p, user);
            bool is_through = is_inlined(p, user);
            plan->last_use =
                (int)max64(plan->last_use, is_through ? theirs->last_use : theirs->time);
            plan->is_viewed |= is_through && (is_view(user) || theirs->is_viewed);
        }
    }
}

/* A nest reads all that it needs at a position before it writes there. So a load may stay in place
 * even if the last nest that reads it writes the same elements. */
static void protect_load(struct tile_node *load, void *p) {
    const struct node_plan *plan = plan_of(p, load);
    if (!plan->window || !load->type.kind) return;
    VEC_EACH(each, &tile_memory(load)->users) {
        const struct node_plan *write = plan_of(p, *each);
        if (tile_written(*each) != tile_memory(load) || (*each)->id < load->id ||
            write->time > plan->last_use)
            continue;
        if (write->nest && write->time == plan->last_use && !plan->is_viewed &&
            windows_equal(plan->window, write->window) && plan->unit == write->unit)
            write->nest->is_in_place = true;
        else
            plan->window->is_copied = true;
    }
}

/* The costliest nest of a window's shape prefetches for it, so that memory is busy meanwhile. */
static void choose_prefetches(struct printer *p) {
    VEC_EACH(each, &cpu_of(p)->windows) {
        struct window *window = *each;
        const struct tile_node *node = window->node;
        if (tile_memory(node)->op != TILE_TENSOR || !window->is_contiguous || window->is_copied ||
            window->inner < 0 || node->prefetch || window_takes_transpose(p, node))
            continue;
        struct nest *best = NULL;
        VEC_EACH(nest, &cpu_of(p)->nests)
            if ((*nest)->nodes.at[0]->body == node->body &&
                shape_equal(&(*nest)->shape, tile_moved_shape(node)) &&
                (!best || (*nest)->cost > best->cost))
                best = *nest;
        if (best && best->prefetch_count++ < MOST_PREFETCHED) window->ahead = best;
    }
}

void cpu_plan(struct printer *p) {
    const struct tile_body *body = &p->kernel->body;
    cpu_of(p)->plans = NEW_ARRAY(struct node_plan, (size_t)p->kernel->id_count);
    tile_walk(body, choose_inlining, p);
    find_unused(p, body);
    form_nests(p, body);
    find_last_uses(p, body);
    tile_walk(body, protect_load, p);
    choose_prefetches(p);
}

void cpu_plan_free(struct printer *p) {
    struct cpu_printer *cpu = cpu_of(p);
    VEC_EACH(nest, &cpu->nests) {
        VEC_FREE(&(*nest)->nodes);
        free(*nest);
    }
    VEC_EACH(window, &cpu->windows)
        free(*window);
    VEC_FREE(&cpu->nests);
    VEC_FREE(&cpu->windows);
    VEC_FREE(&cpu->arrays);
    free(cpu->plans);
}
