/* Finds the windows of accesses, and prints them. See cpu.h. */
#include "compiler/backends/cpu/cpu.h"

enum {
    DEEPEST_INDEX = 10, /* levels of arithmetic that are looked through */
    MOST_UNIT = 4,      /* a longer step between elements is not worth loading whole vectors */
    LEAST_COPIED = 16   /* elements along the inner axis that repay a call of move_window */
};

/* ---- Affine indices ---- */

struct affine {
    struct linear start, steps[TSR_TILE_MAX_DIMS];
};

static bool is_zero(struct linear x) {
    return !x.text && !x.number;
}

static bool linear_equal(struct linear x, struct linear y) {
    return x.number == y.number && (x.text && y.text ? !strcmp(x.text, y.text) : x.text == y.text);
}

static const char *linear_text(struct printer *p, struct linear x) {
    if (x.text && !x.number) return x.text;
    return printer_format(p, "(%s + %" PRIu64 "UL)", x.text ?: "0", (uint64_t)x.number);
}

static struct linear sum(struct printer *p, struct linear x, struct linear y) {
    return (struct linear){x.text && y.text ? printer_format(p, "(%s + %s)", x.text, y.text)
                                            : x.text ?: y.text,
                           (int64_t)((uint64_t)x.number + (uint64_t)y.number)};
}

static struct linear scaled(struct printer *p, struct linear x, int64_t factor) {
    if (factor == 1) return x;
    return (struct linear){
        x.text && factor ? printer_format(p, "%s * %" PRIu64 "UL", x.text, (uint64_t)factor) : NULL,
        (int64_t)((uint64_t)x.number * (uint64_t)factor)};
}

static struct linear product(struct printer *p, struct linear x, struct linear y) {
    if (!x.text || !y.text) return x.text ? scaled(p, x, y.number) : scaled(p, y, x.number);
    return (struct linear){printer_format(p, "%s * %s", linear_text(p, x), linear_text(p, y)), 0};
}

static bool is_uniform(const struct affine *x) {
    for (int a = 0; a < TSR_TILE_MAX_DIMS; a++)
        if (!is_zero(x->steps[a])) return false;
    return true;
}

static void multiply(struct printer *p, struct affine *x, struct linear factor) {
    x->start = product(p, x->start, factor);
    for (int a = 0; a < TSR_TILE_MAX_DIMS; a++)
        x->steps[a] = product(p, x->steps[a], factor);
}

static bool find_affine(struct printer *p, const struct tile_node *node, int depth,
                        struct affine *x);

static bool find_arithmetic(struct printer *p, const struct tile_node *node, int depth,
                            struct affine *x) {
    struct affine y;
    int64_t function = node->function;
    if ((function != FN_ADD && function != FN_SUBTRACT && function != FN_MULTIPLY) ||
        node->type.dtype != TSR_I64 || !find_affine(p, node->operands.at[0], depth, x) ||
        !find_affine(p, node->operands.at[1], depth, &y))
        return false;
    if (function == FN_MULTIPLY) {
        if (!is_uniform(x) && !is_uniform(&y)) return false;
        struct linear factor = is_uniform(&y) ? y.start : x->start;
        if (!is_uniform(&y)) *x = y;
        multiply(p, x, factor);
        return true;
    }
    if (function == FN_SUBTRACT) multiply(p, &y, (struct linear){NULL, -1});
    x->start = sum(p, x->start, y.start);
    for (int a = 0; a < TSR_TILE_MAX_DIMS; a++)
        x->steps[a] = sum(p, x->steps[a], y.steps[a]);
    return true;
}

/* Only a reshape that adds or removes extents of 1 keeps an index affine. */
static bool reshape_steps(const tsr_coords *from, const tsr_coords *to, struct affine *x) {
    struct affine reshaped = {.start = x->start};
    for (int d = 0, e = 0; d < from->count; d++) {
        if (from->at[d] == 1) continue;
        while (e < to->count && to->at[e] == 1)
            e++;
        if (e == to->count || to->at[e] != from->at[d]) return false;
        reshaped.steps[e++] = x->steps[d];
    }
    *x = reshaped;
    return true;
}

/* Scalars are looked through as well, so that equal indices get equal text. */
static bool find_affine(struct printer *p, const struct tile_node *node, int depth,
                        struct affine *x) {
    const struct tile_node *first = node->operands.count ? node->operands.at[0] : node;
    if (node->op == TILE_MAP && depth && find_arithmetic(p, node, depth - 1, x)) return true;
    *x = (struct affine){0};
    if (node->op == TILE_CONSTANT) {
        x->start.number = node->integer;
    } else if (node->op == TILE_ORIGIN) {
        x->start.text = printer_format(p, "(u64)v%d_o%" PRId64, first->id, node->axes.at[0]);
    } else if (!tile_dims(node)) {
        x->start.text = printer_format(p, "(u64)v%d", node->id);
    } else if (node->op == TILE_IOTA) {
        x->steps[0].number = node->type.shape.at[0] > 1;
    } else {
        bool widens = node->op == TILE_CONVERT && dtype_is_integer(first->type.dtype) &&
                      dtype_table[first->type.dtype].size >= 4 && node->type.dtype == TSR_I64;
        return (widens || node->op == TILE_BROADCAST || node->op == TILE_RESHAPE) && depth &&
               find_affine(p, first, depth - 1, x) &&
               (node->op != TILE_RESHAPE ||
                reshape_steps(&first->type.shape, &node->type.shape, x));
    }
    return true;
}

/* ---- Finding windows ---- */

static bool is_store(const struct tile_node *node) {
    return node->op == TILE_STORE || node->op == TILE_SCATTER;
}

/* Whether the axis alone moves along some dimension, so that no two positions meet. */
static bool has_own_dimension(const struct window *w, int axis) {
    for (int d = 0; d < tile_dims(tile_memory(w->node)); d++) {
        struct linear step = w->steps[axis][d];
        bool is_own = !step.text && step.number;
        for (int a = 0; a < w->shape.count; a++)
            is_own &= a == axis || is_zero(w->steps[a][d]);
        if (is_own) return true;
    }
    return false;
}

static bool find_indices(struct printer *p, struct window *w) {
    const struct tile_node *node = w->node;
    for (int d = 0; d < tile_dims(tile_memory(node)); d++) {
        struct affine index;
        if (!find_affine(p, tile_index(node, d), DEEPEST_INDEX, &index)) return false;
        w->starts[d] = index.start;
        for (int a = 0; a < w->shape.count; a++) {
            struct linear step = w->steps[a][d] = index.steps[a];
            if (step.number > INT32_MAX || step.number < -INT32_MAX) return false;
        }
    }
    for (int a = 0; a < node->axes.count; a++)
        w->steps[a][node->axes.at[a]].number = 1;
    for (int a = 0; node->op == TILE_SCATTER && a < w->shape.count; a++)
        if (w->shape.at[a] > 1 && !has_own_dimension(w, a)) return false;
    return true;
}

/* The step of the inner axis, if it is a number and moves only along the last dimension; or 0. */
static int64_t inner_step(const struct window *w) {
    int last = tile_dims(tile_memory(w->node)) - 1;
    for (int d = 0; d < last; d++)
        if (!is_zero(w->steps[w->inner][d])) return 0;
    return w->steps[w->inner][last].text ? 0 : w->steps[w->inner][last].number;
}

/* A tile that is only transposed is read along the axis that the transpose makes innermost. */
static int inner_axis(const struct tile_node *node) {
    const struct tile_node *user = node->users.count == 1 ? node->users.at[0] : node;
    int inner = innermost(tile_moved_shape(node));
    if (user->op != TILE_TRANSPOSE || inner < 0) return inner;
    int axis = (int)user->axes.at[innermost(&user->type.shape)];
    return node->type.shape.at[axis] >= LEAST_COPIED ? axis : inner;
}

/* Makes the window cover the elements between an access's own too, and in rising order. */
static void widen(struct window *w, struct node_plan *plan, int64_t unit) {
    int last = tile_dims(tile_memory(w->node)) - 1;
    plan->unit = unit;
    plan->part =
        unit < 0 ? w->shape.at[w->inner] - 1 : (w->starts[last].number % unit + unit) % unit;
    w->starts[last].number = (int64_t)((uint64_t)w->starts[last].number - (uint64_t)plan->part);
    w->steps[w->inner][last].number = 1;
    w->shape.at[w->inner] *= llabs(unit);
}

bool windows_equal(const struct window *x, const struct window *y) {
    bool equal = tile_memory(x->node) == tile_memory(y->node) && x->node->body == y->node->body &&
                 shape_equal(&x->shape, &y->shape) && x->inner == y->inner;
    for (int d = 0; equal && d < tile_dims(tile_memory(x->node)); d++) {
        equal = linear_equal(x->starts[d], y->starts[d]);
        for (int a = 0; a < x->shape.count; a++)
            equal &= linear_equal(x->steps[a][d], y->steps[a][d]);
    }
    return equal;
}

/* Whether an access to the memory comes between two nodes; or only whether a write does. */
static bool is_used_between(const struct tile_node *first, const struct tile_node *last,
                            bool only_writes) {
    VEC_EACH(user, &tile_memory(first)->users)
        if ((*user)->id > first->id && (*user)->id < last->id &&
            (only_writes ? tile_written(*user) == tile_memory(first)
                         : tile_ops[(*user)->op].flags & OP_INDEXES))
            return true;
    return false;
}

/* Gathers of the parts of one element share a window, so that the compiler loads them together. */
static struct window *window_to_share(struct printer *p, const struct window *w) {
    VEC_EACH(each, &cpu_of(p)->windows) {
        const struct tile_node *other = (*each)->node;
        if (other->op == TILE_GATHER && windows_equal(*each, w) &&
            !is_used_between(other, w->node, true) && is_constant_zero(tile_payload(other)) &&
            is_constant_zero(tile_payload(w->node)))
            return *each;
    }
    return NULL;
}

/* Two scatters that fill the even and the odd elements share a window, which they fill together. */
static struct window *window_to_complete(struct printer *p, const struct window *w,
                                         struct node_plan *plan) {
    size_t count = cpu_of(p)->windows.count;
    struct window *last = count ? cpu_of(p)->windows.at[count - 1] : NULL, expected = *w;
    int dim = tile_dims(tile_memory(w->node)) - 1;
    expected.starts[dim] = sum(p, w->starts[dim], (struct linear){NULL, -1});
    if (!last || last->node->op != TILE_SCATTER || last->node->function != w->node->function ||
        !windows_equal(last, &expected) || is_used_between(last->node, w->node, false))
        return NULL;
    plan_of(p, last->node)->unit = plan->unit = 2;
    plan->part = 1;
    last->steps[w->inner][dim].number = 1;
    last->shape.at[w->inner] *= 2;
    last->is_contiguous = true;
    last->is_copied = false;
    return last;
}

bool window_takes_transpose(struct printer *p, const struct tile_node *store) {
    const struct tile_node *x = tile_payload(store);
    if (store->op != TILE_STORE || x->op != TILE_TRANSPOSE || store->function || tile_extra(store))
        return false;
    x = x->operands.at[0];
    return !is_inlined(p, x) && !plan_of(p, x)->window && !is_narrow(x->type.dtype);
}

void window_find(struct printer *p, const struct tile_node *node) {
    /* A window would write back what a mask leaves out, which may be another block's. */
    if (!(tile_ops[node->op].flags & OP_INDEXES) || (is_store(node) && tile_extra(node)) ||
        cpu_is_read_by_gemm(node))
        return;
    bool is_box = node->op != TILE_GATHER && node->op != TILE_SCATTER;
    struct window w = {node, *tile_moved_shape(node), .inner = inner_axis(node)};
    if (!(is_box ? node->axes.count : w.inner >= 0) || !find_indices(p, &w)) return;

    struct node_plan *plan = plan_of(p, node);
    int64_t step = w.inner < 0 ? 1 : inner_step(&w);
    plan->unit = 1;
    if (step == -1 || (step > 1 && step <= MOST_UNIT && !is_store(node))) widen(&w, plan, step);
    if (node->op == TILE_GATHER) plan->window = window_to_share(p, &w);
    if (node->op == TILE_SCATTER && step == 2) plan->window = window_to_complete(p, &w, plan);
    if (plan->window) return;
    w.is_contiguous = step == plan->unit;
    w.is_copied = !w.is_contiguous && w.shape.at[w.inner] >= LEAST_COPIED;
    plan->window = memory_clone(&w, sizeof w);
    VEC_PUSH(&cpu_of(p)->windows, plan->window);
}

/* ---- Printing ---- */

const char *window_type(struct printer *p, const struct window *window) {
    const struct tile_node *memory = tile_memory(window->node);
    return memory->type.dtype == TSR_BOOL ? "u8" : printer_memory_type(p, memory);
}

static const char *memory_stride(struct printer *p, const struct window *w, int axis) {
    const struct tile_node *memory = tile_memory(w->node);
    const char *stride = "0";
    for (int d = 0; d < tile_dims(memory); d++)
        if (!is_zero(w->steps[axis][d]))
            stride =
                printer_format(p, "%s + (i64)%s * %s", stride, linear_text(p, w->steps[axis][d]),
                               printer_stride(p, memory, d));
    return stride;
}

/* `stride` is the letter of the variables that hold the strides. */
static const char *offset_in(struct printer *p, const struct window *w, const struct position *at,
                             char stride) {
    const char *offset = "0";
    for (int a = 0; a < w->shape.count; a++) {
        if (w->shape.at[a] == 1) continue;
        offset = a == w->inner && (w->is_contiguous || w->is_copied)
                     ? printer_format(p, "%s + %s", offset, at->at[a])
                     : printer_format(p, "%s + %s * v%d_%c%d", offset, at->at[a], w->node->id,
                                      stride, a);
    }
    return offset;
}

static struct position place_of(struct printer *p, const struct tile_node *node,
                                const struct position *at) {
    const struct node_plan *plan = plan_of(p, node);
    struct position place = *at;
    if (plan->unit != 1)
        place.at[plan->window->inner] =
            printer_format(p, "(%" PRId64 " * %s + %" PRId64 ")", plan->unit,
                           at->at[plan->window->inner], plan->part);
    return place;
}

const char *window_element(struct printer *p, const struct tile_node *node,
                           const struct position *at) {
    const struct window *w = plan_of(p, node)->window;
    struct position place = place_of(p, node, at);
    return printer_format(p, "v%d[%s]", w->node->id, offset_in(p, w, &place, 's'));
}

void window_prefetch(struct printer *p, const struct window *window, const struct position *at,
                     int64_t count) {
    struct position place = place_of(p, window->node, at);
    int64_t size = (int64_t)dtype_table[tile_memory(window->node)->type.dtype].size;
    int64_t bytes = count * size * llabs(plan_of(p, window->node)->unit);
    for (int64_t line = 0; line < bytes; line += CACHE_LINE)
        printer_line(p, "prefetch_line(v%d_next + (%s) * %" PRId64 " + %" PRId64 ");",
                     window->node->id, offset_in(p, window, &place, 'p'), size, line);
}

/* The strides of the window in scratch memory, or of the tile whose transpose it takes. */
static tsr_coords dense_strides(struct printer *p, const struct window *w) {
    tsr_coords strides = {.count = w->shape.count};
    int64_t stride = w->inner < 0 ? 1 : w->shape.at[w->inner];
    for (int a = w->shape.count - 1; a >= 0; a--) {
        strides.at[a] = a == w->inner ? 1 : stride;
        if (a != w->inner) stride *= w->shape.at[a];
    }
    if (!window_takes_transpose(p, w->node)) return strides;
    const struct tile_node *transpose = tile_payload(w->node);
    const tsr_coords *source = &transpose->operands.at[0]->type.shape;
    for (int a = 0; a < strides.count; a++) {
        strides.at[a] = 1;
        for (int64_t d = transpose->axes.at[a] + 1; d < source->count; d++)
            strides.at[a] *= source->at[d];
    }
    return strides;
}

/* Whether something prefetches for it: a nest, or else move_window. */
static bool is_predicted(struct printer *p, const struct window *w) {
    return w->ahead || (tile_memory(w->node)->op == TILE_TENSOR &&
                        (w->is_copied || window_takes_transpose(p, w->node)));
}

/* Whether its copy serves again if it next opens at the same place, as a small table's does. */
static bool is_kept(const struct window *w) {
    const struct tile_node *memory = tile_memory(w->node);
    bool is_fixed = w->is_copied && memory->op == TILE_TENSOR &&
                    memory->privilege == TSR_PRIVILEGE_READ &&
                    is_constant_zero(tile_payload(w->node));
    for (int a = 0; a < w->shape.count; a++)
        for (int d = 0; d < tile_dims(memory); d++)
            is_fixed &= !w->steps[a][d].text;
    return is_fixed;
}

static void call_move(struct printer *p, const struct window *w, const char *move) {
    const struct tile_node *memory = tile_memory(w->node);
    int id = w->node->id, dims = tile_dims(memory);
    tsr_coords strides = dense_strides(p, w);
    const char *numbers = printer_format(p, "sizeof *v%d, %d, %d", id, dims, w->shape.count);
    for (int d = 0; d < dims; d++)
        numbers = printer_format(p, "%s, v%d_i%d, %s, %s", numbers, id, d,
                                 printer_extent(p, memory, d), printer_stride(p, memory, d));
    for (int a = 0; a < w->shape.count; a++) {
        numbers =
            printer_format(p, "%s, %" PRId64 ", %" PRId64, numbers, w->shape.at[a], strides.at[a]);
        for (int d = 0; d < dims; d++)
            numbers = printer_format(p, "%s, %s", numbers, linear_text(p, w->steps[a][d]));
    }
    const char *ahead =
        is_predicted(p, w) && !w->ahead
            ? printer_format(p, "prefetches ? v%d_next - (char *)v%d_last : 0", id, id)
            : "0";
    printer_line(p, "if (!v%d_direct) host->move_window(v%d, v%d, (const i64[]){%s}, %s, %s);", id,
                 id, memory->id, numbers, move, ahead);
}

/* A load that takes anything outside may run past the ends of rows, as a stencil's do, so long as
 * it stays between the memory's first element and its last. */
static const char *inside_condition(struct printer *p, const struct window *w, const char *offset) {
    const struct tile_node *memory = tile_memory(w->node);
    const char *inside = "1", *room = "0";
    for (int d = 0; d < tile_dims(memory); d++) {
        struct linear below = {0}, above = {0};
        for (int a = 0; a < w->shape.count; a++) {
            struct linear step = w->steps[a][d];
            struct linear *side = !step.text && step.number < 0 ? &below : &above;
            *side = sum(p, *side, scaled(p, step, w->shape.at[a] - 1));
            if (step.text)
                inside = printer_format(p, "%s && %s < 1UL << 31", inside, linear_text(p, step));
        }
        const char *last = printer_format(p, "(%s - 1 - (i64)%s)", printer_extent(p, memory, d),
                                          linear_text(p, above));
        inside = printer_format(p, "%s && v%d_i%d >= %" PRId64 " && v%d_i%d <= %s", inside,
                                w->node->id, d, -below.number, w->node->id, d, last);
        room = printer_format(p, "%s + %s * %s", room, last, printer_stride(p, memory, d));
    }
    if (!w->node->any_outside || w->is_copied) return inside;
    return printer_format(p, "v%d && %s >= 0 && %s <= %s", memory->id, offset, offset, room);
}

void window_declare(struct printer *p, const struct window *window) {
    int id = window->node->id;
    if (is_kept(window)) printer_line(p, "i64 v%d_kept[%d] = {0};", id, 1 + TSR_TILE_MAX_DIMS);
    if (!is_predicted(p, window)) return;
    printer_line(p, "char *v%d_next = scratch;", id);
    printer_line(p, "u64 v%d_last = 0;", id);
    for (int a = 0; a < window->shape.count; a++)
        printer_line(p, "i64 v%d_p%d = 0;", id, a);
}

/* The window is expected to move as far as it did last time, and at first by its own size. */
static void predict(struct printer *p, const struct window *w, const char *offset) {
    const struct tile_node *memory = tile_memory(w->node);
    int id = w->node->id;
    const char *here =
        printer_variable(p, "u64", printer_format(p, "(u64)(v%d + %s)", memory->id, offset));
    printer_line(
        p, "v%d_next = (char *)(v%d_last ? 2 * %s - v%d_last : %s + %" PRId64 " * sizeof *v%d);",
        id, id, here, id, here, shape_elements(&w->shape), id);
    printer_line(p, "v%d_last = %s;", id, here);
    for (int a = 0; a < w->shape.count; a++)
        printer_line(p, "v%d_p%d = %s;", id, a, memory_stride(p, w, a));
}

/* The first number that is kept says whether there is a copy yet, and the others are its starts. */
static void open_if_moved(struct printer *p, const struct window *w) {
    int id = w->node->id, dims = tile_dims(tile_memory(w->node));
    const char *is_same = printer_format(p, "v%d_kept[0]", id);
    for (int d = 0; d < dims; d++)
        is_same = printer_format(p, "%s && v%d_kept[%d] == v%d_i%d", is_same, id, 1 + d, id, d);
    printer_open(p, "if (!(%s))", is_same);
    printer_line(p, "v%d_kept[0] = 1;", id);
    for (int d = 0; d < dims; d++)
        printer_line(p, "v%d_kept[%d] = v%d_i%d;", id, 1 + d, id, d);
}

void window_open(struct printer *p, const struct window *window) {
    const struct tile_node *node = window->node, *memory = tile_memory(node);
    const char *type = window_type(p, window), *offset = "0";
    int id = node->id;
    for (int d = 0; d < tile_dims(memory); d++) {
        printer_line(p, "const i64 v%d_i%d = %s;", id, d, linear_text(p, window->starts[d]));
        offset =
            printer_format(p, "%s + v%d_i%d * %s", offset, id, d, printer_stride(p, memory, d));
    }
    offset = printer_variable(p, "i64", offset);
    bool is_transpose = window_takes_transpose(p, node);
    printer_line(p, "const bool v%d_inside = %s;", id, inside_condition(p, window, offset));
    printer_line(p, "const bool v%d_direct = v%d_inside && %d;", id, id,
                 !window->is_copied && !is_transpose);
    printer_line(p, "%s *const v%d = v%d_direct ? (%s *)v%d + %s : %s;", type, id, id, type,
                 memory->id, offset,
                 is_transpose
                     ? printer_format(p, "(%s *)v%d", type, tile_payload(node)->operands.at[0]->id)
                     : cpu_allocate(p, type, &window->shape, memory->type.dtype));
    tsr_coords dense = dense_strides(p, window);
    for (int a = 0; a < dense.count; a++)
        printer_line(p, "const i64 v%d_s%d = v%d_direct ? %s : %" PRId64 ";", id, a, id,
                     memory_stride(p, window, a), dense.at[a]);
    if (is_predicted(p, window)) predict(p, window, offset);
    if (is_store(node) && !node->function) return;

    if (is_store(node) || is_constant_zero(tile_payload(node))) {
        if (is_kept(window)) open_if_moved(p, window);
        call_move(
            p, window,
            printer_format(p, "v%d_inside ? %d : %d", id, WINDOW_READ, WINDOW_READ_WITH_ZEROS));
        printer_close(p, is_kept(window));
        return;
    }
    printer_open(p, "if (!v%d_inside)", id);
    printer_line(p, "SIMD");
    const char *i = printer_loop(p, decimal(p, shape_elements(&window->shape)));
    printer_line(p, "v%d[%s] = %s;", id, i,
                 printer_encode(p, memory, printer_format(p, "v%d", tile_payload(node)->id)));
    printer_close(p, 2);
    call_move(p, window, decimal(p, WINDOW_READ));
}

void window_close(struct printer *p, const struct window *window) {
    call_move(p, window, decimal(p, WINDOW_WRITE));
}
