/* Matrix products: by WGMMA, by mma.sync, or for other types and shapes by plain arithmetic. */
#include "compiler/backends/ptx/ptx.h"

static int64_t depth_of(const struct tile_node *product) {
    return product->operands.at[0]->type.shape.at[1];
}

static bool is_operand_type(const struct tile_type *type) {
    return (type->dtype == TSR_F16 || type->dtype == TSR_BF16) && type->shape.count == 2 &&
           type->shape.at[0] % 16 == 0 && type->shape.at[1] % 16 == 0;
}

bool product_suits_tensor_cores(const struct tile_node *node) {
    return node->op == TILE_MMA && node->type.dtype == TSR_F32 &&
           is_operand_type(&node->operands.at[0]->type) &&
           is_operand_type(&node->operands.at[1]->type);
}

static bool uses_tensor_cores(struct ptx_printer *g, const struct tile_node *node) {
    return g->has_tensor_cores && product_suits_tensor_cores(node) &&
           node->type.shape.at[0] % layout_row_step(g) == 0;
}

bool product_uses_wgmma(struct ptx_printer *g, const struct tile_node *node) {
    return g->has_wgmma && uses_tensor_cores(g, node) && node->type.shape.at[1] % 64 == 0 &&
           node->type.shape.at[1] <= 256 && depth_of(node) % 64 == 0;
}

/* ---- Operands ---- */

bool product_is_only_user(struct ptx_printer *g, const struct tile_node *value) {
    VEC_EACH(each, &value->users) {
        const struct tile_node *user = *each;
        bool is_turned = user->op == TILE_TRANSPOSE && value->op != TILE_TRANSPOSE;
        if (!(is_turned ? product_is_only_user(g, user) : uses_tensor_cores(g, user))) return false;
    }
    return true;
}

bool product_is_operand(struct ptx_printer *g, const struct tile_node *node) {
    if (!g->has_tensor_cores || !is_operand_type(&node->type)) return false;
    return node->op == TILE_SHARED ||
           (node->op == TILE_LOAD && tile_memory(node)->op == TILE_TENSOR &&
            product_is_only_user(g, node));
}

const char *product_element_type(tsr_dtype dtype) {
    return dtype == TSR_F16 ? "tsr_f16" : dtype == TSR_BF16 ? "tsr_bf16" : "f32";
}

const char *product_operand_type(struct ptx_printer *g, const struct tile_node *node) {
    return FORMAT("operand<%s, %" PRId64 ", %" PRId64 ">", product_element_type(node->type.dtype),
                  node->type.shape.at[0], node->type.shape.at[1]);
}

int64_t product_operand_bytes(struct ptx_printer *g, const struct tile_node *node) {
    return node->type.shape.at[0] * (2 * node->type.shape.at[1] + g->options.padding);
}

const char *product_memory(struct ptx_printer *g, int64_t bytes) {
    return FORMAT("(shared + %" PRId64 ")", layout_allocate(g, bytes, 1024));
}

const struct tile_node *product_buffer(struct ptx_printer *g, const struct tile_node *node,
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

static const char *in_registers(struct ptx_printer *g, const struct tile_node *value,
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

const char *product_registers(struct ptx_printer *g, const struct tile_node *value) {
    if (value->op == TILE_CONVERT && g->printer.placements[value->id].is_inlined &&
        value->operands.at[0]->type.dtype == TSR_F32)
        value = value->operands.at[0];
    return in_registers(g, value, "f32");
}

/* Writes a value to new shared memory: as a tsr_tile, or as rows of `type` with an odd pitch. */
static const char *in_memory(struct ptx_printer *g, const struct tile_node *value,
                             const struct tile_node *product) {
    struct printer *p = &g->printer;
    bool is_tile = uses_tensor_cores(g, product);
    const char *name = FORMAT("m%d", p->variable_count++);
    int64_t pitch = value->type.shape.at[1] | 1;
    const char *type =
        is_tile ? FORMAT("%s *", product_operand_type(g, value))
                : FORMAT("%s (*)[%" PRId64 "]", printer_value_type(product->type.dtype), pitch);
    int64_t bytes =
        value->type.shape.at[0] * pitch * (int64_t)dtype_table[product->type.dtype].size;
    LINE("const auto %s = (%s)%s;", name, type,
         is_tile ? product_memory(g, product_operand_bytes(g, value)) : layout_memory(g, bytes));
    struct position at;
    int scopes = layout_open(g, value, &value->type.shape, LOOPS_ONCE | LOOPS_ORDERED, &at);
    const char *x = printer_element(p, value, &at);
    if (is_tile)
        LINE("%s->at(%s, %s).bits = %s_encode(%s);", name, at.at[0], at.at[1],
             dtype_table[value->type.dtype].name, x);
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
const struct tile_node *product_deferred_in(struct ptx_printer *g, const struct tile_node *loop) {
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
static bool takes_turns(struct ptx_printer *g, const struct tile_node *loop) {
    bool takes = g->threads == 2 * WARPGROUP && !g->has_barriers &&
                 product_deferred_in(g, loop) != first_product(loop);
    g->has_turns |= takes;
    return takes;
}

void product_finish_loop(struct ptx_printer *g, const struct tile_node *loop) {
    const struct tile_node *deferred = product_deferred_in(g, loop);
    if (!deferred) return;
    if (takes_turns(g, loop)) LINE("if (v%d_trips) pass_turn(warp);", loop->id);
    LINE("await_products<0>();");
    LINE("fence_registers(v%d);", loop->results.at[carried_as(deferred)]->id);
    pipeline_release_deferred(g, deferred, FORMAT("v%d_trips", loop->id));
}

/* ---- Printing ---- */

static void print_plain(struct ptx_printer *g, const struct tile_node *node) {
    const char *a = in_memory(g, node->operands.at[0], node);
    const char *b = in_memory(g, node->operands.at[1], node);
    const char *sums = in_registers(g, node->operands.at[2], printer_value_type(node->type.dtype));
    struct position at;
    LINE("#pragma unroll 2");
    OPEN("for (int k = 0; k < %" PRId64 "; k++)", depth_of(node));
    int scopes = layout_open(g, node, &node->type.shape, 0, &at);
    LINE("%s[%s] += %s[%s][k] * %s[k][%s];", sums, layout_slot(g, &node->type.shape), a, at.at[0],
         b, at.at[1]);
    CLOSE(scopes + 1);
    layout_define(g, node, sums);
}

static void print_wgmma(struct ptx_printer *g, const struct tile_node *node, const char *form,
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

const char *product_form(struct ptx_printer *g, const struct tile_node *node) {
    bool is_transposed[2];
    for (int which = 0; which < 2; which++)
        product_buffer(g, node, which, &is_transposed[which]);
    return FORMAT("%s, %" PRId64 ", %" PRId64 ", %" PRId64 ", %d, %d",
                  product_element_type(node->operands.at[0]->type.dtype), node->type.shape.at[0],
                  node->type.shape.at[1], depth_of(node), is_transposed[0], is_transposed[1]);
}

void product_print(struct ptx_printer *g, const struct tile_node *node) {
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
    const char *sums = in_registers(g, node->operands.at[2], "f32");
    pipeline_await(g, node);
    LINE("multiply_by_warps<%s>(%s, %s);", form, sums, operands);
    layout_define(g, node, sums);
}
