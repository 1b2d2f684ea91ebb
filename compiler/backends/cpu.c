/* The CPU target: C for `cc` to vectorise, in which one thread runs each block.
 *
 * A stored tile is a dense array in the block's scratch memory. A load or a store has no bounds in
 * its loop. Instead it has a *window*, which is a pointer and strides. If the tile lies inside the
 * memory, the window is that memory itself. Otherwise it is an array in scratch memory, and
 * move_window copies the part that exists. */
#include "compiler/backends/printer.h"
#include "compiler/backends/target.h"
#include "kernels/product.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>

/* ---- Storage and loops ---- */

struct cpu_printer {
    struct printer printer;
    size_t scratch_size;
};

/* The extra line keeps arrays whose sizes are powers of two from sharing the cache's sets. */
static const char *allocate(struct printer *p, const char *type, const tsr_coords *shape,
                            tsr_dtype dtype) {
    size_t *used = &((struct cpu_printer *)p)->scratch_size, offset = *used;
    size_t size = dtype_table[widened(dtype)].size;
    *used += round_up((size_t)shape_elements(shape) * size, CACHE_LINE) + CACHE_LINE;
    return printer_format(p, "(%s *)(scratch + %zu)", type, offset);
}

static void declare(struct printer *p, const struct tile_node *node) {
    const char *type = printer_value_type(node->type.dtype);
    printer_line(p, "%s *v%d = %s;", type, node->id,
                 allocate(p, type, &node->type.shape, node->type.dtype));
}

static void swap(struct printer *p, const struct tile_node *to, const struct tile_node *from) {
    printer_line(p, "{ void *old = v%d; v%d = v%d; v%d = old; }", to->id, to->id, from->id,
                 from->id);
}

static const char *number(struct printer *p, int64_t value) {
    return printer_format(p, "%" PRId64, value);
}

/* The last dimension whose extent is not 1, or else -1. */
static int innermost(const tsr_coords *shape) {
    int dim = shape->count - 1;
    while (dim >= 0 && shape->at[dim] == 1)
        dim--;
    return dim;
}

static int open_shape(struct printer *p, const tsr_coords *shape, bool vectorise,
                      struct position *at) {
    *at = (struct position){0};
    int loops = 0;
    for (int d = 0; d < shape->count; d++) {
        if (vectorise && d == innermost(shape)) printer_line(p, "SIMD");
        at->at[d] = shape->at[d] > 1 ? printer_loop(p, number(p, shape->at[d])) : "0";
        loops += shape->at[d] > 1;
    }
    printer_next_element(p);
    return loops;
}

static int open_loops(struct printer *p, const struct tile_node *node, struct position *at) {
    const tsr_coords *shape = tile_written(node) ? tile_moved_shape(node) : &node->type.shape;
    return open_shape(p, shape, node->op != TILE_SCATTER, at);
}

/* ---- Windows ---- */

static bool is_contiguous(const struct tile_node *node, int axis) {
    return axis == node->axes.count - 1 && node->axes.at[axis] == tile_dims(tile_memory(node)) - 1;
}

static const char *window_element(struct printer *p, const struct tile_node *node,
                                  const struct position *at) {
    const char *offset = "0";
    for (int a = 0; a < node->axes.count; a++)
        offset = is_contiguous(node, a)
                     ? printer_format(p, "%s + %s", offset, at->at[a])
                     : printer_format(p, "%s + %s * v%d_s%d", offset, at->at[a], node->id, a);
    return printer_format(p, "v%d[%s]", node->id, offset);
}

static const char *element(struct printer *p, const struct tile_node *node,
                           const struct position *at) {
    if (node->op == TILE_LOAD)
        return printer_decode(p, tile_memory(node), window_element(p, node, at));
    return printer_format(p, "v%d[%s]", node->id, printer_offset(p, &node->type.shape, at));
}

static int64_t reach_along(const struct tile_node *node, int dim) {
    for (int a = 0; a < node->axes.count; a++)
        if (node->axes.at[a] == dim) return tile_moved_shape(node)->at[a];
    return 1;
}

/* Generated code has one of these for each dimension of the memory. */
struct window_dim {
    int64_t start, reach, extent, stride;
};

/* Copies between a dense tile and the part of it that lies inside the memory. */
static void copy_window(char *tile, char *memory, const struct window_dim *dim, int dims, int size,
                        bool writes) {
    if (dim->start >= dim->extent || dim->start <= -dim->reach) return;
    int64_t first = max64(-dim->start, 0),
            count = min64(dim->reach - first, dim->extent - (dim->start + first));
    int64_t pitch = size;
    for (int d = 1; d < dims; d++) {
        if (!dim[d].extent) return;
        pitch *= dim[d].reach;
    }
    if (count <= 0) return;
    tile += first * pitch;
    memory += (dim->start + first) * dim->stride * size;
    if (dims == 1) memcpy(writes ? memory : tile, writes ? tile : memory, (size_t)(count * size));
    for (int64_t i = 0; dims > 1 && i < count; i++)
        copy_window(tile + i * pitch, memory + i * dim->stride * size, dim + 1, dims - 1, size,
                    writes);
}

enum window_move { WINDOW_READ, WINDOW_WRITE, WINDOW_READ_WITH_ZEROS };

static void move_window(char *tile, char *memory, const struct window_dim *dim, int dims, int size,
                        int move) {
    int64_t bytes = size;
    bool is_inside = true;
    for (int d = 0; d < dims; d++) {
        bytes *= dim[d].reach;
        is_inside &= dim[d].start >= 0 && dim[d].start <= dim[d].extent - dim[d].reach;
    }
    if (move == WINDOW_READ_WITH_ZEROS && !is_inside) memset(tile, 0, (size_t)bytes);
    copy_window(tile, memory, dim, dims, size, move == WINDOW_WRITE);
}

static void call_move_window(struct printer *p, const struct tile_node *node,
                             enum window_move move) {
    const struct tile_node *memory = tile_memory(node);
    const char *dims = "";
    for (int d = 0; d < tile_dims(memory); d++)
        dims = printer_format(p, "%sv%d, %" PRId64 ", %s, %s, ", dims, tile_index(node, d)->id,
                              reach_along(node, d), printer_extent(p, memory, d),
                              printer_stride(p, memory, d));
    printer_line(p,
                 "if (!v%d_direct) move_window(v%d, v%d, (const i64[]){%s}, %d, sizeof *v%d, %d);",
                 node->id, node->id, memory->id, dims, tile_dims(memory), node->id, move);
}

/* A load that takes anything outside may run past the ends of rows, as a stencil's do, so long as
 * it stays between the memory's first element and its last. */
static const char *inside_condition(struct printer *p, const struct tile_node *node,
                                    const char *offset) {
    const struct tile_node *memory = tile_memory(node);
    const char *inside = "1", *room = "0";
    for (int d = 0; d < tile_dims(memory); d++) {
        int index = tile_index(node, d)->id;
        const char *last =
            printer_format(p, "%s - %" PRId64, printer_extent(p, memory, d), reach_along(node, d));
        inside = printer_format(p, "%s && v%d >= 0 && v%d <= %s", inside, index, index, last);
        room = printer_format(p, "%s + (%s) * %s", room, last, printer_stride(p, memory, d));
    }
    if (!node->any_outside) return inside;
    return printer_format(p, "v%d && %s >= 0 && %s <= %s", memory->id, offset, offset, room);
}

static void open_window(struct printer *p, const struct tile_node *node) {
    const struct tile_node *memory = tile_memory(node);
    const tsr_coords *shape = tile_moved_shape(node);
    const char *type = printer_memory_type(p, memory), *offset = "0";
    for (int d = 0; d < tile_dims(memory); d++)
        offset = printer_format(p, "%s + v%d * %s", offset, tile_index(node, d)->id,
                                printer_stride(p, memory, d));
    offset = printer_variable(p, "i64", offset);
    int id = node->id;
    bool is_store = node->op == TILE_STORE;
    printer_line(p, "const bool v%d_inside = %s;", id, inside_condition(p, node, offset));
    printer_line(p, "const bool v%d_direct = v%d_inside && %d;", id, id, !node->is_overwritten);
    printer_line(p, "%s *const v%d = v%d_direct ? v%d + %s : %s;", type, id, id, memory->id, offset,
                 allocate(p, type, shape, memory->type.dtype));
    int64_t dense = 1;
    for (int a = shape->count - 1; a >= 0; dense *= shape->at[a--])
        printer_line(p, "const i64 v%d_s%d = v%d_direct ? %s : %" PRId64 ";", id, a, id,
                     printer_stride(p, memory, (int)node->axes.at[a]), dense);
    if (is_store && !node->function) return;

    bool takes_zeros = is_store || is_constant_zero(tile_payload(node));
    if (!takes_zeros) {
        printer_open(p, "if (!v%d_inside)", id);
        printer_line(p, "SIMD");
        const char *i = printer_loop(p, number(p, dense));
        printer_line(p, "v%d[%s] = %s;", id, i,
                     printer_encode(p, memory, printer_format(p, "v%d", tile_payload(node)->id)));
        printer_close(p, 2);
    }
    call_move_window(p, node, takes_zeros ? WINDOW_READ_WITH_ZEROS : WINDOW_READ);
}

static void print_store(struct printer *p, const struct tile_node *node) {
    struct position at;
    open_window(p, node);
    int loops = open_loops(p, node, &at);
    printer_update(p, node, &at, window_element(p, node, &at));
    printer_close(p, loops);
    call_move_window(p, node, WINDOW_WRITE);
}

static void print_copy(struct printer *p, const struct tile_node *node) {
    struct position at;
    bool is_tile = node->axes.count;
    if (is_tile) open_window(p, node);
    int loops = open_loops(p, node, &at);
    const char *x = is_tile ? printer_decode(p, tile_memory(node), window_element(p, node, &at))
                            : printer_read(p, node, &at);
    printer_line(p, "%s = %s;", element(p, tile_extra(node), &at), x);
    printer_close(p, loops);
}

/* ---- Reductions, scans and products ---- */

static void fold_into(struct printer *p, const struct tile_node *node, const char *total,
                      const char *x) {
    printer_line(p, "%s = %s;", total,
                 printer_apply(p, (enum tile_function)node->function, node->type.dtype,
                               (const char *[]){total, x}));
}

/* Each row is folded into a number of partial results that depends only on its length, and those
 * are folded pairwise. So the bits do not depend on the width of the processor's vectors. */
static void reduce_rows(struct printer *p, const struct tile_node *node, const char *identity) {
    const struct tile_node *x = node->operands.at[0];
    int64_t axis = node->axes.at[0], length = x->type.shape.at[axis];
    int64_t lanes = length >= 256 ? 64 : length >= 16 ? 16 : 1;
    struct position row;
    int loops = open_shape(p, &node->type.shape, false, &row);
    const char *partial = printer_format(p, "v%d_partial", node->id);
    printer_line(p, "%s %s[%" PRId64 "];", printer_value_type(node->type.dtype), partial, lanes);
    printer_line(p, "for (int l = 0; l < %" PRId64 "; l++) %s[l] = %s;", lanes, partial, identity);

    const char *chunk = printer_loop(p, number(p, (length + lanes - 1) / lanes));
    const char *count = number(p, lanes);
    if (length % lanes)
        count = printer_variable(p, "i64",
                                 printer_format(p, "%s < %" PRId64 " ? %s : %" PRId64, chunk,
                                                length / lanes, count, length % lanes));
    printer_line(p, "SIMD");
    const char *lane = printer_loop(p, count);
    struct position at = row;
    at.at[axis] =
        printer_variable(p, "i64", printer_format(p, "%s * %" PRId64 " + %s", chunk, lanes, lane));
    fold_into(p, node, printer_format(p, "%s[%s]", partial, lane), printer_element(p, x, &at));
    printer_close(p, 2);

    for (int64_t half = lanes / 2; half; half /= 2) {
        printer_line(p, "SIMD");
        lane = printer_loop(p, number(p, half));
        fold_into(p, node, printer_format(p, "%s[%s]", partial, lane),
                  printer_format(p, "%s[%s + %" PRId64 "]", partial, lane, half));
        printer_close(p, 1);
    }
    printer_line(p, "%s = %s[0];", element(p, node, &row), partial);
    printer_close(p, loops);
}

static void fill_with(struct printer *p, const struct tile_node *node, const char *value) {
    struct position at;
    int loops = open_loops(p, node, &at);
    printer_line(p, "%s = %s;", element(p, node, &at), value);
    printer_close(p, loops);
}

static void print_reduce(struct printer *p, const struct tile_node *node) {
    const struct tile_node *x = node->operands.at[0];
    const char *identity =
        printer_identity(p, (enum tile_function)node->function, node->type.dtype);
    declare(p, node);
    if (node->axes.at[0] == innermost(&x->type.shape)) {
        reduce_rows(p, node, identity);
        return;
    }
    fill_with(p, node, identity);
    struct position at;
    int loops = open_shape(p, &x->type.shape, true, &at);
    fold_into(p, node, element(p, node, &at), printer_element(p, x, &at));
    printer_close(p, loops);
}

/* The running total stays in a register. */
static void scan_rows(struct printer *p, const struct tile_node *node) {
    int64_t axis = node->axes.at[0];
    tsr_coords rows = node->type.shape;
    struct position at;
    rows.at[axis] = 1;
    int loops = open_shape(p, &rows, false, &at);
    const char *total = printer_format(p, "v%d_total", node->id);
    printer_line(p, "%s %s = %s;", printer_value_type(node->type.dtype), total,
                 printer_element(p, node->operands.at[0], &at));
    printer_line(p, "%s = %s;", element(p, node, &at), total);
    const char *before = printer_loop(p, number(p, node->type.shape.at[axis] - 1));
    at.at[axis] = printer_format(p, "(%s + 1)", before);
    fold_into(p, node, total, printer_element(p, node->operands.at[0], &at));
    printer_line(p, "%s = %s;", element(p, node, &at), total);
    printer_close(p, 1 + loops);
}

static void print_scan(struct printer *p, const struct tile_node *node) {
    int64_t axis = node->axes.at[0];
    struct position at;
    declare(p, node);
    if (axis == innermost(&node->type.shape)) {
        scan_rows(p, node);
        return;
    }
    int loops = open_shape(p, &node->type.shape, true, &at);
    struct position before = at;
    before.at[axis] = printer_format(p, "(%s - 1)", at.at[axis]);
    const char *x = printer_element(p, node->operands.at[0], &at);
    printer_line(p, "%s = %s ? %s : %s;", element(p, node, &at), at.at[axis],
                 printer_apply(p, (enum tile_function)node->function, node->type.dtype,
                               (const char *[]){element(p, node, &before), x}),
                 x);
    printer_close(p, loops);
}

/* Returns the arguments "pointer, pitch" for an operand, which is copied unless it already lies in
 * rows of the accumulator's type. A tensor's rows are far apart, so an operand that is read many
 * times is copied from there too. */
static const char *mma_operand(struct printer *p, const struct tile_node *node, int which) {
    const struct tile_node *x = node->operands.at[which];
    const char *type = printer_value_type(node->type.dtype);
    int64_t width = x->type.shape.at[1];
    if (x->op == TILE_LOAD) {
        bool is_read_once = which ? node->type.shape.at[0] <= 6 : node->type.shape.at[1] <= 64;
        if (is_contiguous(x, 1) && !strcmp(printer_memory_type(p, tile_memory(x)), type) &&
            (is_read_once || tile_memory(x)->op == TILE_SHARED))
            return printer_format(p, "v%d, v%d_s0", x->id, x->id);
    } else if (!p->placements[x->id].is_inlined &&
               !strcmp(printer_value_type(x->type.dtype), type)) {
        return printer_format(p, "v%d, %" PRId64, x->id, width);
    }
    const char *copy = allocate(p, type, &x->type.shape, node->type.dtype);
    struct position at;
    int loops = open_shape(p, &x->type.shape, true, &at);
    const char *value = printer_element(p, x, &at);
    printer_line(p, "(%s)[%s] = %s;", copy, printer_offset(p, &x->type.shape, &at), value);
    printer_close(p, loops);
    return printer_format(p, "%s, %" PRId64, copy, width);
}

/* The built-in GEMM's loops pack their operands, which pays in a large product. They also read the
 * matrix of a product with few rows only once. */
static bool uses_gemm(const struct tile_node *node) {
    enum { MOST_OWN_WORK = 1 << 20, LEAST_MATRIX = 1 << 10 };
    if (node->op != TILE_MMA) return false;
    const struct tile_type *b = &node->operands.at[1]->type;
    int64_t rows = node->type.shape.at[0], matrix = shape_elements(&b->shape);
    if (!dtype_is_real(b->dtype) || dtype_table[b->dtype].size < 2 ||
        node->type.dtype != widened(b->dtype))
        return false;
    return rows * matrix > MOST_OWN_WORK ||
           (rows <= FEW_ROWS && matrix >= LEAST_MATRIX && b->dtype != TSR_F64);
}

/* Whether the GEMM reads a load from its tensor, so that it needs no window. */
static bool is_read_by_gemm(const struct tile_node *load) {
    if (load->op != TILE_LOAD || load->users.count != 1) return false;
    const struct tile_node *x = load->users.at[0]->op == TILE_TRANSPOSE ? load->users.at[0] : load;
    const struct tile_node *user = x->users.at[0];
    return x->users.count == 1 && uses_gemm(user) && user->operands.at[2] != x &&
           tile_memory(load)->op == TILE_TENSOR && is_contiguous(load, 1) &&
           !load->is_overwritten && is_constant_zero(tile_payload(load));
}

/* An operand of the GEMM, which is a tile at `start` in a matrix of `extents`, with zeros outside
 * it. Those are the operand's rows and columns, even if it is transposed in memory. */
struct factor {
    char *data;
    int64_t pitch, is_transposed, start[2], extents[2];
};

/* Returns the initializer of a struct factor. */
static const char *gemm_operand(struct printer *p, const struct tile_node *x) {
    bool is_transposed = x->op == TILE_TRANSPOSE && x->axes.at[0];
    const struct tile_node *load = x->op == TILE_TRANSPOSE ? x->operands.at[0] : x;
    if (is_read_by_gemm(load)) {
        const struct tile_node *memory = tile_memory(load);
        int row = (int)load->axes.at[is_transposed], column = (int)load->axes.at[!is_transposed];
        const char *data = printer_format(p, "v%d", memory->id), *exists = "1";
        for (int d = 0; d < tile_dims(memory); d++) {
            if (d == row || d == column) continue;
            int index = tile_index(load, d)->id;
            data = printer_format(p, "%s + v%d * %s", data, index, printer_stride(p, memory, d));
            exists = printer_format(p, "%s && (u64)v%d < %s", exists, index,
                                    printer_extent(p, memory, d));
        }
        return printer_format(p, "{%s, %s, %d, {v%d, v%d}, {%s ? %s : 0, %s}}", data,
                              printer_stride(p, memory, (int)load->axes.at[0]), is_transposed,
                              tile_index(load, row)->id, tile_index(load, column)->id, exists,
                              printer_extent(p, memory, row), printer_extent(p, memory, column));
    }
    const tsr_coords *shape = &x->type.shape;
    const char *copy = allocate(p, printer_memory_type(p, x), shape, x->type.dtype);
    struct position at;
    int loops = open_shape(p, shape, true, &at);
    const char *value = printer_encode(p, x, printer_element(p, x, &at));
    printer_line(p, "(%s)[%s] = %s;", copy, printer_offset(p, shape, &at), value);
    printer_close(p, loops);
    return printer_format(p, "{%s, %" PRId64 ", 0, {0, 0}, {%" PRId64 ", %" PRId64 "}}", copy,
                          shape->at[1], shape->at[0], shape->at[1]);
}

/* The part of a tile's rows or columns that lies inside the matrix. */
static tsr_range factor_range(const struct factor *x, int dim, int64_t length) {
    if (x->start[dim] <= -length) return (tsr_range){0, 0};
    return (tsr_range){max64(-x->start[dim], 0), min64(x->extents[dim] - x->start[dim], length)};
}

static struct matrix factor_at(const struct factor *x, tsr_dtype dtype, int64_t row,
                               int64_t column) {
    return matrix_at((struct matrix){x->data, x->pitch, x->is_transposed}, dtype, x->start[0] + row,
                     x->start[1] + column);
}

/* c += a b, where c is dense. Returns whether that has failed, which it does if BLAS is missing. */
static int multiply(char *c, const struct factor *factors, int64_t m, int64_t n, int64_t k,
                    tsr_dtype dtype) {
    const struct factor *a = &factors[0], *b = &factors[1];
    tsr_range rows = factor_range(a, 0, m), columns = factor_range(b, 1, n);
    tsr_range of_a = factor_range(a, 1, k), of_b = factor_range(b, 0, k);
    int64_t first = max64(of_a.lo, of_b.lo);
    struct product product = {
        rows.hi - rows.lo, columns.hi - columns.lo,  min64(of_a.hi, of_b.hi) - first,
        .input = dtype,    .output = widened(dtype), .alpha = 1,
        .beta = 1};
    if (product.m <= 0 || product.n <= 0 || product.k <= 0) return false;
    product.a = factor_at(a, dtype, rows.lo, first);
    product.b = factor_at(b, dtype, first, columns.lo);
    product.c = matrix_at((struct matrix){c, n, false}, product.output, rows.lo, columns.lo);
    struct error error;
    return cpu_multiply_here(&product, __builtin_alloca(cpu_scratch_size(&product) + 1), &error);
}

static void print_mma(struct printer *p, const struct tile_node *node) {
    const struct tile_node *sum = node->operands.at[2];
    if (sum->op == TILE_ARGUMENT && sum->body == node->body && sum->users.count == 1) {
        p->placements[node->id].alias = sum;
        printer_line(p, "%s *v%d = v%d;", printer_value_type(node->type.dtype), node->id, sum->id);
    } else {
        declare(p, node);
        printer_assign(p, node, sum);
    }
    if (uses_gemm(node)) {
        const struct tile_node *x = node->operands.at[0];
        const char *a = gemm_operand(p, x), *b = gemm_operand(p, node->operands.at[1]);
        printer_line(p,
                     "if (multiply(v%d, (const struct factor[]){%s, %s}, %" PRId64 ", %" PRId64
                     ", %" PRId64 ", %d)) return %d;",
                     node->id, a, b, node->type.shape.at[0], node->type.shape.at[1],
                     x->type.shape.at[1], (int)x->type.dtype, node->id);
        return;
    }
    const char *a = mma_operand(p, node, 0), *b = mma_operand(p, node, 1);
    printer_line(p, "mma%d(v%d, %s, %s);", node->id, node->id, a, b);
}

static void define_mma(struct tile_node *node, void *p) {
    if (node->op != TILE_MMA || uses_gemm(node)) return;
    printer_line(p, "MMA(mma%d, %s, %" PRId64 ", %" PRId64 ", %" PRId64 ")", node->id,
                 printer_value_type(node->type.dtype), node->type.shape.at[0],
                 node->type.shape.at[1], node->operands.at[0]->type.shape.at[1]);
}

/* ---- The source ---- */

static bool statement(struct printer *p, const struct tile_node *node) {
    switch (node->op) {
    case TILE_LOAD:
    case TILE_STORE:
        if (is_read_by_gemm(node)) return true;
        if (node->op == TILE_LOAD) printer_prefetch(p, node, CACHE_LINE, "0", "1");
        /* A window would write back what a mask leaves out, which may be another block's. */
        if (!node->axes.count || tile_extra(node)) return false;
        (node->op == TILE_LOAD ? open_window : print_store)(p, node);
        return true;
    case TILE_SHARED:
        declare(p, node);
        if (node->needs_zeros) fill_with(p, node, "0");
        return true;
    case TILE_COPY:
        print_copy(p, node);
        return true;
    case TILE_REDUCE:
        print_reduce(p, node);
        return true;
    case TILE_SCAN:
        print_scan(p, node);
        return true;
    case TILE_MMA:
        print_mma(p, node);
        return true;
    case TILE_ASSERT:
        printer_line(p, "if (!v%d) return %d;", node->operands.at[0]->id, node->id);
        return true;
    default:
        return node->op == TILE_BARRIER;
    }
}

static const struct dialect dialect = {"", true, declare, element, open_loops, swap, statement};

/* Runs blocks `first` up to `last` of a grid. Returns 0, or the id of an assert that failed. */
typedef int grid_fn(const frame_word *frame, char *scratch, int64_t first, int64_t last,
                    __typeof__(move_window) *mover);

/* The source defines `grids`, an array of these. */
struct cpu_grid {
    grid_fn *run;
    size_t scratch_size;
    int64_t block_work;
};

/* Estimates the work of a body, in elementwise operations. A loop whose bounds are not constants is
 * taken to be short, since `run` also allows for the sizes of the tensors. */
static double work_of(const struct tile_body *body) {
    enum { PRODUCTS_PER_OPERATION = 8, UNKNOWN_ITERATIONS = 8 };
    double total = 0;
    VEC_EACH(each, &body->nodes) {
        const struct tile_node *node = *each;
        struct tile_node *const *x = node->operands.at;
        double work = node->type.kind == TYPE_VALUE ? (double)shape_elements(&node->type.shape) : 1;
        if (node->op == TILE_MMA) work *= (double)x[0]->type.shape.at[1] / PRODUCTS_PER_OPERATION;
        work += work_of(&node->bodies[0]) + work_of(&node->bodies[1]);
        if (node->op == TILE_FOR) {
            bool is_fixed = x[FOR_START]->op == TILE_CONSTANT && x[FOR_STOP]->op == TILE_CONSTANT &&
                            x[FOR_STEP]->op == TILE_CONSTANT && x[FOR_STEP]->integer;
            work *= is_fixed
                        ? fmax(0, ((double)x[FOR_STOP]->integer - (double)x[FOR_START]->integer) /
                                      (double)x[FOR_STEP]->integer)
                        : UNKNOWN_ITERATIONS;
        }
        total += work;
    }
    return fmin(total, INT32_MAX);
}

static char *print(const tsr_tile_kernel *kernel, const struct specialization *specialization,
                   int stage, int arch, tsr_tile_error *error) {
    (void)stage, (void)arch;
    struct cpu_printer state;
    struct printer *p = &state.printer;
    printer_start(p, &dialect, kernel, specialization, error);
    printer_prelude(p, "cpu.h");
    printer_prelude(p, "scalar.h");
    tile_walk(&kernel->body, define_mma, p);
    const char *table = "";
    for (size_t g = 0; g < kernel->grids.count; g++) {
        state.scratch_size = 0;
        printer_open(p,
                     "static int grid%zu(const word *frame, char *scratch, i64 first, i64 last, "
                     "window_fn *move_window)",
                     g);
        printer_arguments(p);
        printer_open(p, "for (i64 block = first; block < last; block++)");
        printer_block(p, kernel->grids.at[g], "block");
        printer_close(p, 1);
        printer_line(p, "return 0;");
        printer_close(p, 1);
        table = printer_format(p, "%s{grid%zu, %zu, %d}, ", table, g, state.scratch_size,
                               (int)work_of(kernel->grids.at[g]->bodies));
    }
    printer_line(p, "const struct { void *run; u64 scratch_size; i64 work; } grids[] = {%s};",
                 table);
    return printer_finish(p);
}

/* ---- Running ---- */

static void *compile(tsr_call *call, const tsr_tile_kernel *kernel,
                     const struct specialization *specialization, tsr_tile_error *error) {
    (void)call;
    char *source = print(kernel, specialization, 0, 0, error);
    void *library = source ? cc_load(source, kernel->site, error) : NULL;
    free(source);
    if (!library) return NULL;
    atomic_store((__typeof__(multiply) *_Atomic *)dlsym(library, "multiply"), multiply);
    return dlsym(library, "grids");
}

/* A task has at least 8 MiB of stack. */
enum { MOST_STACK_SCRATCH = 2 << 20 };

/* Runs a range of a grid's blocks on this thread. Ranges of one grid may run at the same time,
 * unless the grid is_contended. */
static bool run_blocks(tsr_call *call, const tsr_tile_kernel *kernel, const struct cpu_grid *grid,
                       const frame_word *frame, tsr_range blocks, tsr_tile_error *error) {
    bool is_small = grid->scratch_size <= MOST_STACK_SCRATCH;
    char *scratch =
        __builtin_alloca_with_align(is_small ? grid->scratch_size + 1 : 1, 8 * CACHE_LINE);
    if (!is_small && !(scratch = tsr_call_scratch(call, grid->scratch_size)))
        return tile_fail(error, TSR_TILE_ERROR_LIMIT, kernel->site,
                         "there is no room for the %zu bytes of a block's tiles",
                         grid->scratch_size);
    FP_DEFAULT_SCOPE;
    int failed = grid->run(frame, scratch, blocks.lo, blocks.hi, move_window);
    for (size_t n = 0; failed && n < kernel->nodes.count; n++) {
        const struct tile_node *node = kernel->nodes.at[n];
        struct error missing;
        if (node->id == failed && node->op == TILE_MMA && blas_load(&missing))
            tile_fail(error, TSR_TILE_ERROR_TARGET, node->site, "%s", missing.text);
        else if (node->id == failed)
            tile_fail(error, TSR_TILE_ERROR_VALUE, node->site, "%s",
                      node->text ? node->text : "an assertion failed");
    }
    return !failed;
}

/* A grid that is spread over the rank's workers. Each child of the task runs one range of blocks.
 * The children have no accesses of their own, since the frame points into the task's pieces. */
struct split_grid {
    const tsr_tile_kernel *kernel;
    const struct cpu_grid *grid;
    const frame_word *frame;
    int64_t block_count, range_count;
    atomic_bool has_failed; /* the child that sets it fills in `error` */
    tsr_tile_error *error;
};

static tsr_status run_range(tsr_call *call) {
    struct split_grid *split = *(struct split_grid *const *)tsr_call_args(call);
    int64_t range = tsr_call_point_index(call), least = split->block_count / split->range_count,
            longer = split->block_count % split->range_count;
    int64_t first = range * least + min64(range, longer);
    tsr_tile_error error;
    error.kind = 0;
    if (!atomic_load(&split->has_failed) &&
        !run_blocks(call, split->kernel, split->grid, split->frame,
                    (tsr_range){first, first + least + (range < longer)}, &error) &&
        !atomic_exchange(&split->has_failed, true))
        *split->error = error;
    return TSR_OK;
}

/* Each range has enough work, some tens of microseconds, to repay waking a worker. */
static int64_t count_ranges(const tsr_tile_kernel *kernel, const struct cpu_grid *grid,
                            const frame_word *frame, int64_t block_count) {
    enum { RANGE_WORK = 1 << 18, MOST_RANGES = 1024, WORK_PER_ELEMENT = 2 };
    double work = (double)block_count * (double)grid->block_work;
    VEC_EACH(tensor, &kernel->tensors) {
        double pass = WORK_PER_ELEMENT;
        for (int d = 0; d < tile_dims(*tensor); d++)
            pass *= (double)frame[frame_extent(*tensor, d)].integer;
        work = fmax(work, pass);
    }
    return min64(block_count, (int64_t)fmin(work / RANGE_WORK, MOST_RANGES));
}

static bool run(tsr_call *call, const tsr_tile_kernel *kernel, void *code, size_t number,
                const frame_word *frame, int64_t block_count, tsr_tile_error *error) {
    const struct cpu_grid *grid = (const struct cpu_grid *)code + number;
    int64_t ranges = block_count == 1 || kernel->grids.at[number]->is_contended
                         ? 1
                         : count_ranges(kernel, grid, frame, block_count);
    if (ranges < 2)
        return run_blocks(call, kernel, grid, frame, (tsr_range){0, block_count}, error);
    struct split_grid split = {kernel, grid, frame, block_count, ranges, .error = error};
    struct split_grid *address = &split;
    tsr_call_launch(call, .function = run_range, .args = TSR_BYTES(&address, sizeof address),
                    .grid = TSR_SHAPE(ranges));
    if (tsr_call_wait(call))
        return tile_fail(error, TSR_TILE_ERROR_TARGET, kernel->site, "the grid could not finish");
    return !split.has_failed;
}

static void describe(tsr_variant *variant, tsr_task_fn function) {
    variant->name = "cpu";
    variant->cpu = function;
}

const struct target cpu_target = {
    .stages = {"c"}, .describe = describe, .print = print, .compile = compile, .run = run};
