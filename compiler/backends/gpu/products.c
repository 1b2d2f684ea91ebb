/* Matrix products: by WGMMA, mma.sync or MFMA, or for other types and shapes by plain arithmetic.
 */
#include "compiler/backends/gpu/gpu.h"

static int64_t depth_of(const struct tile_node *product) {
    return product->operands.at[0]->type.shape.at[1];
}

/* These are CDNA 2, 3 and 4. The first CDNA lacks some of the instructions. */
static bool has_mfma(const tsr_gpu_info *gpu) {
    return gpu->processor == TSR_PROCESSOR_HIP &&
           (gpu->arch == 0x90a || gpu->arch >> 4 == 0x94 || gpu->arch == 0x950);
}

/* MFMA multiplies f32 and f64 in their full precision. */
static bool is_operand_type(const tsr_gpu_info *gpu, const struct tile_type *type) {
    bool is_half = type->dtype == TSR_F16 || type->dtype == TSR_BF16;
    bool has_type = has_mfma(gpu) ? is_half || dtype_is_c_floating(type->dtype)
                                  : is_half && gpu->processor == TSR_PROCESSOR_CUDA;
    return has_type && type->shape.count == 2 && type->shape.at[0] % 16 == 0 &&
           type->shape.at[1] % 16 == 0;
}

bool product_suits_tensor_cores(const tsr_gpu_info *gpu, const struct tile_node *node) {
    return node->op == TILE_MMA && node->type.dtype == widened(node->operands.at[0]->type.dtype) &&
           is_operand_type(gpu, &node->operands.at[0]->type) &&
           is_operand_type(gpu, &node->operands.at[1]->type);
}

static bool uses_tensor_cores(struct gpu_printer *g, const struct tile_node *node) {
    return g->has_tensor_cores && product_suits_tensor_cores(&g->options.gpu, node) &&
           node->type.shape.at[0] % layout_row_step(g) == 0;
}

bool product_uses_wgmma(struct gpu_printer *g, const struct tile_node *node) {
    return g->has_wgmma && uses_tensor_cores(g, node) && node->type.shape.at[1] % 64 == 0 &&
           node->type.shape.at[1] <= 256 && depth_of(node) % 64 == 0;
}

/* ---- Operands ---- */

bool product_is_only_user(struct gpu_printer *g, const struct tile_node *value) {
    VEC_EACH(each, &value->users) {
        const struct tile_node *user = *each;
        bool is_turned = user->op == TILE_TRANSPOSE && value->op != TILE_TRANSPOSE;
        if (!(is_turned ? product_is_only_user(g, user) : uses_tensor_cores(g, user))) return false;
    }
    return true;
}

/* AMD's GPUs have more registers than shared memory. So a left operand that a loop only reuses, as
 * attention does its queries, stays in registers. */
static bool stays_in_registers(struct gpu_printer *g, const struct tile_node *load) {
    bool stays = uses_mfma(g);
    VEC_EACH(user, &load->users)
        stays = stays && (*user)->op == TILE_MMA && (*user)->operands.at[1] != load &&
                (*user)->body != load->body;
    return stays;
}

bool product_is_operand(struct gpu_printer *g, const struct tile_node *node) {
    if (!g->has_tensor_cores || !is_operand_type(&g->options.gpu, &node->type)) return false;
    if (node->op == TILE_SHARED) return true;
    bool is_addend = false;
    VEC_EACH(user, &node->users)
        is_addend |= (*user)->op == TILE_MMA && (*user)->operands.at[2] == node;
    return node->op == TILE_LOAD && tile_memory(node)->op == TILE_TENSOR && !is_addend &&
           product_is_only_user(g, node) && !stays_in_registers(g, node);
}

const char *product_element_type(tsr_dtype dtype) {
    return dtype == TSR_F16    ? "tsr_f16"
           : dtype == TSR_BF16 ? "tsr_bf16"
                               : printer_value_type(dtype);
}

struct orientation {
    struct gpu_printer *g;
    const struct tile_node *operand;
    bool is_column_major;
};

/* MFMA reads elements that follow one another along the sum. */
static void orient(struct tile_node *node, void *context) {
    struct orientation *found = context;
    for (int which = 0; which < 2 && uses_tensor_cores(found->g, node); which++) {
        bool is_transposed;
        if (product_buffer(found->g, node, which, &is_transposed) == found->operand)
            found->is_column_major = which != is_transposed;
    }
}

/* A value that is not read in place is a right operand. */
const char *product_operand_type(struct gpu_printer *g, const struct tile_node *node) {
    struct orientation found = {g, node, node->op != TILE_SHARED};
    if (uses_mfma(g)) tile_walk(g->grid->bodies, orient, &found);
    return FORMAT("operand<%s, %" PRId64 ", %" PRId64 "%s>", product_element_type(node->type.dtype),
                  node->type.shape.at[0], node->type.shape.at[1],
                  uses_mfma(g) ? FORMAT(", %d", found.is_column_major) : "");
}

int64_t product_operand_bytes(struct gpu_printer *g, const struct tile_node *node) {
    int64_t size = (int64_t)dtype_table[node->type.dtype].size;
    return node->type.shape.at[0] * (size * node->type.shape.at[1] + g->options.padding);
}

/* MFMA takes its operands from registers, so those that do not fit can come from global memory. */
const char *product_memory(struct gpu_printer *g, int64_t bytes) {
    if (uses_mfma(g) && g->uses_scratch &&
        g->shared_used + bytes + layout_fold_bytes(g) > g->options.gpu.shared)
        return layout_scratch(g, bytes);
    return FORMAT("(shared + %" PRId64 ")", layout_allocate(g, bytes, uses_mfma(g) ? 128 : 1024));
}

const struct tile_node *product_buffer(struct gpu_printer *g, const struct tile_node *node,
                                       int which, bool *is_transposed) {
    const struct tile_node *x = node->operands.at[which];
    *is_transposed = x->op == TILE_TRANSPOSE && x->axes.at[0] == 1;
    if (x->op == TILE_TRANSPOSE) x = x->operands.at[0];
    if (x->op == TILE_LOAD && product_is_operand(g, x)) return x;
    if (x->op == TILE_LOAD && product_is_operand(g, tile_memory(x)) && !x->is_overwritten &&
        shape_equal(&x->type.shape, &tile_memory(x)->type.shape) && x->axes.at[0] == 0 &&
        is_constant_zero(tile_index(x, 0)) && is_constant_zero(tile_index(x, 1)))
        return tile_memory(x);
    *is_transposed = false;
    return NULL;
}

static const char *in_registers(struct gpu_printer *g, const struct tile_node *value,
                                const char *type) {
    const char *array = FORMAT("r%d", g->printer.variable_count++);
    struct position at;
    LINE("%s %s[%" PRId64 "];", type, array, layout_slots(g, value, &value->type.shape));
    int scopes = layout_open(g, value, &value->type.shape, 0, &at);
    const char *x = printer_element(&g->printer, value, &at);
    LINE("%s[%s] = %s;", array, layout_slot(g, &value->type.shape), x);
    CLOSE(scopes);
    return array;
}

const char *product_registers(struct gpu_printer *g, const struct tile_node *value) {
    if (value->op == TILE_CONVERT && g->printer.placements[value->id].is_inlined &&
        value->operands.at[0]->type.dtype == widened(value->type.dtype))
        value = value->operands.at[0];
    return in_registers(g, value, printer_value_type(value->type.dtype));
}

/* Writes a value to new shared memory: as tensor cores read it, or as rows with an odd pitch. */
static const char *in_memory(struct gpu_printer *g, const struct tile_node *value,
                             const struct tile_node *product) {
    struct printer *p = &g->printer;
    bool is_tile = uses_tensor_cores(g, product);
    const char *name = FORMAT("m%d", p->variable_count++);
    int64_t pitch = value->type.shape.at[1] | 1;
    const char *type = FORMAT("%s%s", layout_space(g), printer_value_type(product->type.dtype));
    int64_t bytes =
        value->type.shape.at[0] * pitch * (int64_t)dtype_table[product->type.dtype].size;
    if (is_tile)
        LINE("const auto %s = (%s *)%s;", name, product_operand_type(g, value),
             product_memory(g, product_operand_bytes(g, value)));
    else
        SPELL(declare_rows, name, type, NUMBER(pitch), layout_memory(g, bytes));
    struct position at;
    int scopes = layout_open(g, value, &value->type.shape, LOOPS_ONCE | LOOPS_ORDERED, &at);
    const char *x = printer_element(p, value, &at);
    if (is_tile)
        LINE("%s->at(%s, %s).bits = %s;", name, at.at[0], at.at[1], printer_encode(p, value, x));
    else
        LINE("%s[%s][%s] = %s;", name, at.at[0], at.at[1], x);
    CLOSE(scopes);
    return name;
}

/* ---- Products that stay in flight ---- */

/* The number of the carried value that a product becomes, or -1 if anything else uses it. */
static int carried_as(const struct tile_node *product) {
    const struct tile_node *yield = tile_yield_of(product->body);
    for (size_t o = 0; product->users.count == 1 && o < yield->operands.count; o++)
        if (yield->operands.at[o] == product) return (int)o;
    return -1;
}

static const struct tile_node *first_product(const struct tile_node *loop) {
    VEC_EACH(node, &loop->bodies->nodes)
        if ((*node)->op == TILE_MMA) return *node;
    return NULL;
}

static void count_product(struct tile_node *node, void *count) {
    *(int *)count += node->op == TILE_MMA;
}

/* The loop's first product waits for the deferred one of the iteration before. So nothing ahead of
 * that wait may read the deferred sums, and the deferred product must read only stages of rings. */
const struct tile_node *product_deferred_in(struct gpu_printer *g, const struct tile_node *loop) {
    if (!loop || loop->op != TILE_FOR) return NULL;
    const struct tile_node *first = first_product(loop), *last = NULL;
    int nested = 0;
    VEC_EACH(node, &loop->bodies->nodes) {
        if ((*node)->op == TILE_MMA) last = *node;
        for (int b = 0; b < tile_ops[(*node)->op].body_count; b++)
            tile_walk(&(*node)->bodies[b], count_product, &nested);
    }
    if (!last || nested || !product_uses_wgmma(g, first) || !product_uses_wgmma(g, last) ||
        carried_as(last) < 0)
        return NULL;
    const struct tile_node *carried = loop->bodies->arguments.at[1 + carried_as(last)];
    if (g->storage[carried->id].is_in_memory ||
        g->storage[loop->results.at[carried_as(last)]->id].is_in_memory)
        return NULL;
    if (first == last && (last->operands.at[2] != carried || carried->users.count > 1)) return NULL;
    VEC_EACH(user, &carried->users)
        if (first != last && ((*user)->id <= first->id || (*user)->id > last->id ||
                              tile_ops[(*user)->op].flags & OP_VIEW ||
                              (g->printer.placements[(*user)->id].is_inlined &&
                               g->printer.placements[(*user)->id].loop->id > last->id)))
            return NULL;
    for (int which = 0; which < 2; which++) {
        bool is_transposed;
        const struct tile_node *buffer = product_buffer(g, last, which, &is_transposed);
        const struct transfer *transfer = buffer ? pipeline_find(g, buffer) : NULL;
        if (!buffer && !which && first != last) continue;
        if (!transfer || transfer->map < 0 ||
            (transfer->node->body == last->body && transfer->stages < 2))
            return NULL;
    }
    return last;
}

/* In a loop with work between two products, two warpgroups take turns on the tensor cores. A turn
 * lasts from the deferred product to the next iteration's first one. The other warpgroup meanwhile
 * does that work, and would never reach a barrier within the turn. */
static bool takes_turns(struct gpu_printer *g, const struct tile_node *loop) {
    bool takes = g->threads == 2 * WARPGROUP && !g->has_barriers &&
                 product_deferred_in(g, loop) != first_product(loop);
    g->has_turns |= takes;
    return takes;
}

void product_finish_loop(struct gpu_printer *g, const struct tile_node *loop) {
    const struct tile_node *deferred = product_deferred_in(g, loop);
    if (!deferred) return;
    if (takes_turns(g, loop)) LINE("if (v%d_trips) pass_turn(warp);", loop->id);
    LINE("await_products<0>();");
    LINE("fence_registers(v%d);", loop->results.at[carried_as(deferred)]->id);
    pipeline_release_deferred(g, deferred, FORMAT("v%d_trips", loop->id));
}

/* ---- Printing ---- */

static void print_plain(struct gpu_printer *g, const struct tile_node *node) {
    const char *a = in_memory(g, node->operands.at[0], node);
    const char *b = in_memory(g, node->operands.at[1], node);
    const char *sums = in_registers(g, node->operands.at[2], printer_value_type(node->type.dtype));
    struct position at;
    SPELL(unroll_by, "2");
    OPEN("for (int k = 0; k < %" PRId64 "; k++)", depth_of(node));
    int scopes = layout_open(g, node, &node->type.shape, 0, &at);
    LINE("%s[%s] += %s[%s][k] * %s[k][%s];", sums, layout_slot(g, &node->type.shape), a, at.at[0],
         b, at.at[1]);
    CLOSE(scopes + 1);
    layout_define(g, node, sums);
}

static void print_wgmma(struct gpu_printer *g, const struct tile_node *node, const char *form,
                        const char *operands) {
    const struct tile_node *loop = node->body->owner, *addend = node->operands.at[2];
    const struct tile_node *deferred = product_deferred_in(g, loop);
    const struct tile_node *carried =
        deferred ? node->body->arguments.at[1 + carried_as(deferred)] : NULL;
    bool keeps = addend->op != TILE_BROADCAST || !is_constant_zero(addend->operands.at[0]);
    const char *sums = FORMAT("v%d_sums", node->id);
    if (node == deferred) {
        g->printer.placements[node->id].alias = carried;
        sums = FORMAT("v%d", carried->id);
        if (addend != carried) printer_assign(&g->printer, carried, addend);
    } else if (keeps) {
        sums = in_registers(g, addend, "f32");
    } else {
        LINE("f32 %s[%" PRId64 "];", sums, layout_slots(g, node, &node->type.shape));
    }
    pipeline_await(g, node);
    LINE("multiply_by_warpgroups<%s>(%s, %s, %d, %d);", form, sums, operands, keeps,
         node == deferred && takes_turns(g, loop));
    bool is_first = deferred && node == first_product(loop);
    if (is_first && takes_turns(g, loop)) LINE("if (v%d) pass_turn(warp);", loop->id);
    if (is_first || node != deferred) LINE("await_products<%d>();", node == deferred);
    if (is_first) {
        LINE("fence_registers(v%d);", carried->id);
        pipeline_release_deferred(g, deferred, FORMAT("v%d", loop->id));
    }
    if (node == deferred) return;
    LINE("fence_registers(%s);", sums);
    layout_define(g, node, sums);
}

const char *product_form(struct gpu_printer *g, const struct tile_node *node) {
    bool is_transposed[2];
    for (int which = 0; which < 2; which++)
        product_buffer(g, node, which, &is_transposed[which]);
    return FORMAT("%s, %" PRId64 ", %" PRId64 ", %" PRId64 ", %d, %d",
                  product_element_type(node->operands.at[0]->type.dtype), node->type.shape.at[0],
                  node->type.shape.at[1], depth_of(node), is_transposed[0], is_transposed[1]);
}

void product_print(struct gpu_printer *g, const struct tile_node *node) {
    if (!uses_tensor_cores(g, node)) {
        print_plain(g, node);
        return;
    }
    const char *names[2];
    for (int which = 0; which < 2; which++) {
        const struct tile_node *buffer = product_buffer(g, node, which, &(bool){false});
        if ((!buffer && !which) || node->type.shape.at[1] % (4 * g->across))
            layout_need_whole_rows(g);
        names[which] = buffer  ? FORMAT("v%d", buffer->id)
                       : which ? in_memory(g, node->operands.at[1], node)
                               : product_registers(g, node->operands.at[0]);
    }
    const char *operands = FORMAT("%s, %s, warp", names[0], names[1]);
    const char *form = product_form(g, node);
    if (product_uses_wgmma(g, node)) {
        print_wgmma(g, node, form, operands);
        return;
    }
    const char *sums = in_registers(g, node->operands.at[2], printer_value_type(node->type.dtype));
    pipeline_await(g, node);
    LINE("multiply_by_warps<%s>(%s, %s);", form, sums, operands);
    layout_define(g, node, sums);
}
