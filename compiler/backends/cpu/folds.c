/* Prints reductions and scans. The order of their operations depends only on the tile's shape, so
 * the bits do not depend on the width of the processor's vectors. */
#include "compiler/backends/cpu/cpu.h"

enum { LANES = 16, MOST_LANES = 64, LONG_ROW = 256, MOST_SCANNED_ROWS = 8 };

static const char *folded(struct printer *p, const struct tile_node *node, const char *total,
                          const char *x) {
    return printer_apply(p, (enum tile_function)node->function, node->type.dtype,
                         (const char *[]){total, x});
}

static void fold_into(struct printer *p, const struct tile_node *node, const char *total,
                      const char *x) {
    printer_line(p, "%s = %s;", total, folded(p, node, total, x));
}

static const char *open_lanes(struct printer *p, int64_t count) {
    printer_line(p, "SIMD_OF(%" PRId64 ")", count);
    return printer_loop(p, decimal(p, count));
}

/* ---- Reductions ---- */

/* Folds each row into LANES partial results. The last chunk ends where the row does, and leaves out
 * the elements that the one before it has taken. */
static void fold_long_rows(struct printer *p, const struct tile_node *node, const char *identity,
                           const char *partials) {
    const struct tile_node *x = node->operands.at[0];
    const char *type = stored_type(node->type.dtype);
    int64_t axis = node->axes.at[0], length = x->type.shape.at[axis];
    int64_t lanes = length >= LONG_ROW ? MOST_LANES : LANES;
    struct position at;
    int loops = cpu_open_shape(p, &node->type.shape, false, &at), id = node->id;
    printer_line(p, "_Alignas(64) %s v%d_lanes[%" PRId64 "];", type, id, lanes);
    const char *lane = open_lanes(p, lanes);
    printer_line(p, "v%d_lanes[%s] = %s;", id, lane, identity);
    printer_close(p, 1);

    for (int is_last = 0; is_last < 1 + !!(length % lanes); is_last++) {
        const char *first =
            is_last ? decimal(p, length - lanes)
                    : printer_format(p, "%s * %" PRId64,
                                     printer_loop(p, decimal(p, length / lanes)), lanes);
        lane = open_lanes(p, lanes);
        at.at[axis] = printer_format(p, "(%s + %s)", first, lane);
        const char *value = printer_element(p, x, &at);
        if (is_last)
            value = printer_variable(p, type,
                                     printer_format(p, "(i32)%s < %" PRId64 " ? %s : %s", lane,
                                                    lanes - length % lanes, identity, value));
        fold_into(p, node, printer_format(p, "v%d_lanes[%s]", id, lane), value);
        printer_close(p, 2 - is_last);
    }

    lane = open_lanes(p, LANES);
    const char *parts[MOST_LANES / LANES];
    for (int64_t i = 0; i < lanes / LANES; i++)
        parts[i] = printer_format(p, "v%d_lanes[%s + %" PRId64 "]", id, lane, i * LANES);
    for (int64_t half = lanes / LANES / 2; half; half /= 2)
        for (int64_t i = 0; i < half; i++)
            parts[i] = printer_variable(p, type, folded(p, node, parts[i], parts[i + half]));
    printer_line(p, "%s[(%s) * %d + %s] = %s;", partials, printer_offset(p, &node->type.shape, &at),
                 LANES, lane, parts[0]);
    printer_close(p, 1 + loops);
}

/* The partial results of all the rows lie in one array. Neighbours in it are folded pairwise, so
 * that even short rows fill the vectors. */
static void reduce_rows(struct printer *p, const struct tile_node *node, const char *identity) {
    const struct tile_node *x = node->operands.at[0];
    const char *type = stored_type(node->type.dtype);
    int64_t rows = shape_elements(&node->type.shape);
    int64_t width = min64(x->type.shape.at[node->axes.at[0]], LANES);
    const char *partials = printer_format(p, "v%d_partials", node->id);
    printer_line(p, "%s *%s = %s;", type, partials,
                 cpu_allocate(p, type, &TSR_SHAPE(2 * rows * width), node->type.dtype));
    if (width == LANES) {
        fold_long_rows(p, node, identity, partials);
    } else {
        struct position at;
        int loops = cpu_open_shape(p, &x->type.shape, true, &at);
        const char *value = printer_element(p, x, &at);
        printer_line(p, "%s[%s] = %s;", partials, printer_offset(p, &x->type.shape, &at), value);
        printer_close(p, loops);
    }
    for (int64_t from = 0; width; from += rows * width, width = width % 2 ? 0 : width / 2) {
        bool is_last = width % 2 || width == 2;
        int64_t group = is_last ? width : 2;
        printer_line(p, "SIMD");
        const char *i = printer_loop(p, decimal(p, rows * width / group));
        const char *total = is_last ? printer_variable(p, type, identity) : NULL;
        for (int64_t g = 0; g < group; g++) {
            const char *next =
                printer_variable(p, type,
                                 printer_format(p, "%s[%s * %" PRId64 " + %" PRId64 "]", partials,
                                                i, group, from + g));
            total = total ? printer_variable(p, type, folded(p, node, total, next)) : next;
        }
        if (is_last)
            printer_line(p, "v%d[%s] = %s;", node->id, i, total);
        else
            printer_line(p, "%s[%s + %" PRId64 "] = %s;", partials, i, from + rows * width, total);
        printer_close(p, 1);
        if (is_last) break;
    }
}

/* The totals of some columns stay in registers while the rows pass. The last chunk of columns may
 * overlap the one before. */
static void reduce_columns(struct printer *p, const struct tile_node *node, const char *identity) {
    const struct tile_node *x = node->operands.at[0];
    int axis = (int)node->axes.at[0], inner = innermost(&x->type.shape), id = node->id;
    struct position at;
    int64_t lanes = MOST_LANES, length = inner < 0 ? 1 : x->type.shape.at[inner];
    while (lanes > length)
        lanes /= 2;
    int loops = cpu_open_chunks(p, &node->type.shape, lanes, &at);
    const char *first = inner < 0 ? "0" : at.at[inner];
    printer_line(p, "_Alignas(64) %s v%d_lanes[%" PRId64 "];", stored_type(node->type.dtype), id,
                 lanes);
    enum { START, FOLD, STORE };
    for (int stage = START; stage <= STORE; stage++) {
        if (stage == FOLD) at.at[axis] = printer_loop(p, decimal(p, x->type.shape.at[axis]));
        const char *lane = open_lanes(p, lanes);
        const char *total = printer_format(p, "v%d_lanes[%s]", id, lane);
        if (inner >= 0) at.at[inner] = printer_format(p, "(%s + %s)", first, lane);
        if (stage == START) printer_line(p, "%s = %s;", total, identity);
        if (stage == FOLD) fold_into(p, node, total, printer_element(p, x, &at));
        if (stage == STORE) printer_line(p, "%s = %s;", cpu_element(p, node, &at), total);
        printer_close(p, 1 + (stage == FOLD));
    }
    printer_close(p, loops);
}

void cpu_print_reduce(struct printer *p, const struct tile_node *node) {
    const struct tile_node *x = node->operands.at[0];
    const char *identity =
        printer_identity(p, (enum tile_function)node->function, node->type.dtype);
    cpu_declare(p, node);
    if (node->axes.at[0] == innermost(&x->type.shape))
        reduce_rows(p, node, identity);
    else
        reduce_columns(p, node, identity);
}

/* ---- Scans ---- */

/* The running totals stay in registers. Several rows go together, so that none waits for its last
 * operation. */
static void scan_rows(struct printer *p, const struct tile_node *node) {
    int axis = (int)node->axes.at[0], id = node->id;
    tsr_coords groups = node->type.shape;
    groups.at[axis] = 1;
    int across = innermost(&groups);
    int64_t count = across < 0 ? 1 : MOST_SCANNED_ROWS;
    while (across >= 0 && groups.at[across] % count)
        count--;
    if (across >= 0) groups.at[across] /= count;
    struct position group, at;
    int loops = cpu_open_shape(p, &groups, false, &group);
    printer_line(p, "%s v%d_totals[%" PRId64 "];", printer_value_type(node->type.dtype), id, count);
    for (int is_first = 1; is_first >= 0; is_first--) {
        at = group;
        if (!is_first)
            at.at[axis] = printer_format(
                p, "(%s + 1)", printer_loop(p, decimal(p, node->type.shape.at[axis] - 1)));
        printer_line(p, "UNROLL");
        const char *row = printer_loop(p, decimal(p, count));
        if (across >= 0)
            at.at[across] =
                printer_format(p, "(%s * %" PRId64 " + %s)", group.at[across], count, row);
        const char *total = printer_format(p, "v%d_totals[%s]", id, row);
        const char *x = printer_element(p, node->operands.at[0], &at);
        printer_line(p, "%s = %s = %s;", cpu_element(p, node, &at), total,
                     is_first ? x : folded(p, node, total, x));
        printer_close(p, 2 - is_first);
    }
    printer_close(p, loops);
}

void cpu_print_scan(struct printer *p, const struct tile_node *node) {
    int64_t axis = node->axes.at[0];
    struct position at;
    cpu_declare(p, node);
    if (axis == innermost(&node->type.shape)) {
        scan_rows(p, node);
        return;
    }
    int loops = cpu_open_shape(p, &node->type.shape, true, &at);
    struct position before = at;
    before.at[axis] = printer_format(p, "(%s - 1)", at.at[axis]);
    const char *x = printer_element(p, node->operands.at[0], &at);
    printer_line(p, "%s = %s ? %s : %s;", cpu_element(p, node, &at), at.at[axis],
                 folded(p, node, cpu_element(p, node, &before), x), x);
    printer_close(p, loops);
}
