/* Prints loops over tiles. */
#include "compiler/backends/cpu/cpu.h"

enum {
    VECTOR_BYTES = 64,
    LEAST_COST_TO_INTERLEAVE = 24,
    LEAST_COST_FOR_FOUR = 64,
    MOST_COST_TO_INTERLEAVE = 400
};

int cpu_open_shape(struct printer *p, const tsr_coords *shape, bool vectorise,
                   struct position *at) {
    *at = (struct position){0};
    int loops = 0;
    for (int d = 0; d < shape->count; d++) {
        if (vectorise && d == innermost(shape)) printer_line(p, "SIMD");
        at->at[d] = shape->at[d] > 1 ? printer_loop(p, decimal(p, shape->at[d])) : "0";
        loops += shape->at[d] > 1;
    }
    printer_next_element(p);
    return loops;
}

int cpu_open_chunks(struct printer *p, const tsr_coords *shape, int64_t chunk,
                    struct position *at) {
    int inner = innermost(shape);
    if (inner < 0) return cpu_open_shape(p, shape, false, at);
    int64_t length = shape->at[inner];
    tsr_coords rows = *shape;
    rows.at[inner] = 1;
    int loops = cpu_open_shape(p, &rows, false, at);
    const char *number = printer_loop(p, decimal(p, (length + chunk - 1) / chunk));
    const char *first = printer_format(p, "%s * %" PRId64, number, chunk);
    if (length % chunk)
        first = printer_format(p, "%s < %" PRId64 " ? %s : %" PRId64, first, length - chunk, first,
                               length - chunk);
    at->at[inner] = printer_variable(p, "i64", first);
    return loops + 1;
}

void cpu_fill(struct printer *p, const struct tile_node *node, const char *value) {
    struct position at;
    int loops = cpu_open_shape(p, &node->type.shape, true, &at);
    printer_line(p, "%s = %s;", cpu_element(p, node, &at), value);
    printer_close(p, loops);
}

/* ---- Nests ---- */

static bool is_stored(struct printer *p, const struct tile_node *member) {
    const struct node_plan *plan = plan_of(p, member);
    return member->type.kind && plan->last_use > plan->time;
}

/* What a nest reads and writes. */
struct survey {
    int64_t least_size; /* of an element, leaving out the bools that stay in registers */
    unsigned parts;     /* a bit for each part of a wide window that it uses */
    int64_t unit;       /* the greatest of those windows' */
    int cost;           /* of an element, in vector instructions */
    bool *visited;      /* by id */
};

static void survey_node(struct printer *p, const struct tile_node *node, const struct nest *nest,
                        struct survey *survey) {
    const struct node_plan *plan = plan_of(p, node);
    if (survey->visited[node->id] || (node->type.kind && !tile_dims(node))) return;
    survey->visited[node->id] = true;
    bool is_computed = is_inlined(p, node) || plan->nest == nest;
    if (is_computed) survey->cost += cpu_cost_of(node);
    tsr_dtype dtype = plan->window ? tile_memory(node)->type.dtype : widened(node->type.dtype);
    if (dtype != TSR_BOOL || plan->window || !is_computed || (plan->nest && is_stored(p, node)))
        survey->least_size = min64(survey->least_size, (int64_t)dtype_table[dtype].size);
    if (plan->window && plan->unit > 1) {
        survey->unit = max64(survey->unit, plan->unit);
        survey->parts |= 1U << plan->part;
    }
    VEC_EACH(operand, &node->operands)
        if (is_computed && plan_of(p, *operand)->nest != nest &&
            (!plan->window || *operand == tile_payload(node)))
            survey_node(p, *operand, nest, survey);
}

/* How many elements of a row are computed at once, or 0 to leave that to the compiler. A costly
 * nest takes several vectors, whose chains of instructions then overlap. The last chunk may overlap
 * the one before, unless the nest is in place, and so no loop is left for a remainder. The compiler
 * needs such a loop if a load skips the last elements of its vectors. */
static int64_t chunk_of(struct printer *p, const struct nest *nest, int64_t length,
                        bool *interleaves) {
    struct survey survey = {sizeof(int64_t),
                            .visited = NEW_ARRAY(bool, (size_t)p->kernel->id_count)};
    VEC_EACH(member, &nest->nodes)
        survey_node(p, *member, nest, &survey);
    free(survey.visited);
    if (survey.parts != (1U << survey.unit) - 1) return 0;
    int64_t chunk = VECTOR_BYTES / survey.least_size;
    int64_t count = survey.cost >= LEAST_COST_FOR_FOUR && length % (4 * chunk) == 0 ? 4 : 2;
    *interleaves =
        survey.cost >= LEAST_COST_TO_INTERLEAVE && survey.cost <= MOST_COST_TO_INTERLEAVE &&
        survey.least_size >= 4 &&
        (length % (count * chunk) == 0 || (length >= 4 * count * chunk && !nest->is_in_place));
    if (*interleaves) chunk *= count;
    while (chunk > length)
        chunk /= 2;
    return nest->is_in_place && length % chunk ? 0 : chunk;
}

static void prefetch(struct printer *p, const struct nest *nest, const struct position *at,
                     int64_t count) {
    if (!nest->prefetch_count) return;
    printer_open(p, "if (prefetches)");
    VEC_EACH(window, &cpu_of(p)->windows)
        if ((*window)->ahead == nest) window_prefetch(p, *window, at, count);
    printer_close(p, 1);
}

static int open_nest(struct printer *p, const struct nest *nest, struct position *at) {
    int inner = innermost(&nest->shape);
    int64_t length = inner < 0 ? 1 : nest->shape.at[inner];
    bool interleaves = false;
    int64_t chunk = inner < 0 ? 0 : chunk_of(p, nest, length, &interleaves);
    if (!chunk) return cpu_open_shape(p, &nest->shape, true, at);
    int loops = cpu_open_chunks(p, &nest->shape, chunk, at);
    const char *first = at->at[inner];
    prefetch(p, nest, at, chunk);
    printer_line(p, "SIMD_OF(%" PRId64 ")", chunk);
    const char *lane = printer_loop(p, decimal(p, chunk));
    at->at[inner] = printer_format(p, "(%s + %s)", first, lane);
    /* gcc takes as many iterations at once as the narrowest type needs to fill a vector. */
    if (interleaves)
        printer_line(p, "(%s)[%s] = %s;",
                     cpu_allocate(p, printer_format(p, "u%d", (int)(8 * VECTOR_BYTES / chunk)),
                                  &TSR_SHAPE(VECTOR_BYTES), TSR_U8),
                     lane, lane);
    return loops + 1;
}

/* A window that two scatters share is opened by the first, and closed by the second. */
static bool closes_window(struct printer *p, const struct tile_node *store) {
    const struct node_plan *plan = plan_of(p, store);
    return plan->unit != 2 || plan->part;
}

/* The members count as inlined meanwhile, so that the printer keeps their values in variables. */
void cpu_print_nest(struct printer *p, const struct nest *nest) {
    VEC_EACH(each, &nest->nodes) {
        const struct window *window = plan_of(p, *each)->window;
        if (window && window->node == *each) window_open(p, window);
        if (is_stored(p, *each)) cpu_declare(p, *each);
    }
    struct position at;
    int loops = open_nest(p, nest, &at);
    const char **values = NEW_ARRAY(const char *, nest->nodes.count);
    for (size_t n = 0; n < nest->nodes.count; n++) {
        const struct tile_node *node = nest->nodes.at[n];
        const struct window *window = plan_of(p, node)->window;
        p->placements[node->id].is_inlined = !window;
        values[n] = window ? printer_format(p, "v%d_new", node->id) : printer_element(p, node, &at);
        if (!window) continue;
        printer_line(p, "%s %s = %s;", window_type(p, window), values[n],
                     node->function ? window_element(p, node, &at) : "0");
        printer_update(p, node, &at, values[n]);
    }
    for (size_t n = 0; n < nest->nodes.count; n++) {
        const struct tile_node *node = nest->nodes.at[n];
        p->placements[node->id].is_inlined = false;
        if (!node->type.kind)
            printer_line(p, "%s = %s;", window_element(p, node, &at), values[n]);
        else if (is_stored(p, node))
            printer_line(p, "%s = %s;", cpu_element(p, node, &at), values[n]);
    }
    free(values);
    printer_close(p, loops);
    VEC_EACH(each, &nest->nodes)
        if (!(*each)->type.kind && closes_window(p, *each))
            window_close(p, plan_of(p, *each)->window);
}

/* ---- Floor division and remainders ---- */

/* The quick form is vectorised. If some operands do not suit it, the tile is computed again. */
void cpu_print_division(struct printer *p, const struct tile_node *node) {
    const char *type = printer_value_type(node->type.dtype);
    const char *name = tile_functions[node->function].name;
    int id = node->id, inner = innermost(&node->type.shape);
    cpu_declare(p, node);
    printer_line(p, "i32 v%d_is_quick = 1;", id);
    for (int is_quick = 1; is_quick >= 0; is_quick--) {
        if (!is_quick) printer_open(p, "if (!v%d_is_quick)", id);
        struct position at;
        tsr_coords rows = node->type.shape;
        if (inner >= 0) rows.at[inner] = 1;
        int loops = cpu_open_shape(p, &rows, false, &at) + (inner >= 0);
        if (inner >= 0 && is_quick) printer_line(p, "SIMD_ALL(v%d_is_quick)", id);
        if (inner >= 0) at.at[inner] = printer_loop(p, decimal(p, node->type.shape.at[inner]));
        const char *x = printer_element(p, node->operands.at[0], &at);
        const char *y = printer_element(p, node->operands.at[1], &at);
        printer_line(p, "%s = %s%s_%s(%s, %s);", cpu_element(p, node, &at),
                     is_quick ? "quick_" : "", name, type, x, y);
        if (is_quick) printer_line(p, "v%d_is_quick &= is_quick_%s(%s, %s);", id, type, x, y);
        printer_close(p, loops + !is_quick);
    }
}
