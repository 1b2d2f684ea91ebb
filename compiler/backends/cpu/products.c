/* Prints matrix products. A small one gets a function of its own, from the prelude's MMA. A large
 * or thin one calls the built-in GEMM's loops. */
#include "compiler/backends/cpu/cpu.h"
#include "kernels/product.h"

/* Returns the arguments "pointer, pitch" for an operand, which is copied unless it already lies in
 * rows of the accumulator's type. A tensor's rows are far apart, so an operand that is read many
 * times is copied from there too. */
static const char *mma_operand(struct printer *p, const struct tile_node *node, int which) {
    const struct tile_node *x = node->operands.at[which];
    const char *type = printer_value_type(node->type.dtype);
    int64_t width = x->type.shape.at[1];
    const struct node_plan *plan = plan_of(p, x);
    if (plan->window) {
        bool is_read_once = which ? node->type.shape.at[0] <= 6 : node->type.shape.at[1] <= 64;
        if (x->op == TILE_LOAD && plan->window->inner == 1 && plan->window->is_contiguous &&
            !strcmp(window_type(p, plan->window), type) &&
            (is_read_once || tile_memory(x)->op == TILE_SHARED))
            return printer_format(p, "v%d, v%d_s0", x->id, x->id);
    } else if (!is_inlined(p, x) && !strcmp(printer_value_type(x->type.dtype), type)) {
        return printer_format(p, "v%d, %" PRId64, x->id, width);
    }
    const char *copy = cpu_allocate(p, type, &x->type.shape, node->type.dtype);
    struct position at;
    int loops = cpu_open_shape(p, &x->type.shape, true, &at);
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

bool cpu_is_read_by_gemm(const struct tile_node *load) {
    if (load->op != TILE_LOAD || load->users.count != 1) return false;
    const struct tile_node *x = load->users.at[0]->op == TILE_TRANSPOSE ? load->users.at[0] : load;
    const struct tile_node *user = x->users.at[0];
    return x->users.count == 1 && uses_gemm(user) && user->operands.at[2] != x &&
           tile_memory(load)->op == TILE_TENSOR &&
           load->axes.at[1] == tile_dims(tile_memory(load)) - 1 && !load->is_overwritten &&
           is_constant_zero(tile_payload(load));
}

/* Returns the initializer of a struct factor. */
static const char *gemm_operand(struct printer *p, const struct tile_node *x) {
    bool is_transposed = x->op == TILE_TRANSPOSE && x->axes.at[0];
    const struct tile_node *load = x->op == TILE_TRANSPOSE ? x->operands.at[0] : x;
    if (cpu_is_read_by_gemm(load)) {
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
    const char *copy = cpu_allocate(p, printer_memory_type(p, x), shape, x->type.dtype);
    struct position at;
    int loops = cpu_open_shape(p, shape, true, &at);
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

int multiply_factors(char *c, const struct factor *factors, int64_t m, int64_t n, int64_t k,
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
    return cpu_multiply_here(&product, __builtin_alloca(cpu_scratch_size(&product) + 1), &error) !=
           TSR_OK;
}

void cpu_print_mma(struct printer *p, const struct tile_node *node) {
    const struct tile_node *sum = node->operands.at[2];
    if (sum->op == TILE_ARGUMENT && sum->body == node->body && sum->users.count == 1) {
        p->placements[node->id].alias = sum;
        printer_line(p, "%s *v%d = v%d;", printer_value_type(node->type.dtype), node->id, sum->id);
    } else {
        cpu_declare(p, node);
        printer_assign(p, node, sum);
    }
    if (uses_gemm(node)) {
        const struct tile_node *x = node->operands.at[0];
        const char *a = gemm_operand(p, x), *b = gemm_operand(p, node->operands.at[1]);
        printer_line(p,
                     "if (host->multiply_factors(v%d, (const struct factor[]){%s, %s}, %" PRId64
                     ", %" PRId64 ", %" PRId64 ", %d)) return %d;",
                     node->id, a, b, node->type.shape.at[0], node->type.shape.at[1],
                     x->type.shape.at[1], (int)x->type.dtype, node->id);
        return;
    }
    const char *a = mma_operand(p, node, 0), *b = mma_operand(p, node, 1);
    printer_line(p, "mma%d(v%d, %s, %s);", node->id, node->id, a, b);
}

void cpu_define_mma(struct tile_node *node, void *p) {
    if (node->op != TILE_MMA || uses_gemm(node)) return;
    printer_line(p, "MMA(mma%d, %s, %" PRId64 ", %" PRId64 ", %" PRId64 ")", node->id,
                 printer_value_type(node->type.dtype), node->type.shape.at[0],
                 node->type.shape.at[1], node->operands.at[0]->type.shape.at[1]);
}
