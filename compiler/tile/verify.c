/* The rules that each node of Tile IR obeys, whether it was built or parsed. Back ends rely on them
 * and check nothing again. The rules for a kernel as a whole are in finish.c. */
#include "compiler/tile/ir.h"

#include <inttypes.h>
#include <math.h>

/* These use the variables `kernel` and `node`. */
#define FAIL(kind, ...) tile_fail(&kernel->error, TSR_TILE_ERROR_##kind, node->site, __VA_ARGS__)
#define REQUIRE(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition)) return FAIL(__VA_ARGS__);                                                \
    } while (0)
#define TEXT(value) tile_type_text(&(value)->type).text

enum { LONGEST_TEXT = 1 << 14 };

static const char *name_of(const struct tile_node *node) {
    bool has_function = node->op == TILE_MAP && node->function > 0 && node->function < FN_COUNT;
    return has_function ? tile_functions[node->function].name : tile_ops[node->op].name;
}

static bool is_scalar(const struct tile_node *node, tsr_dtype dtype) {
    return node->type.kind == TYPE_VALUE && node->type.dtype == dtype && !tile_dims(node);
}

static bool fits(const struct tile_node *operand, const tsr_coords *shape) {
    return !tile_dims(operand) || shape_equal(&operand->type.shape, shape);
}

static bool has_type(tsr_tile_kernel *kernel, const struct tile_node *node, tsr_dtype dtype,
                     tsr_coords shape) {
    struct tile_type type = {TYPE_VALUE, dtype, shape};
    REQUIRE(tile_type_equal(&node->type, &type), TYPE, "%s gives %s, and not %s", name_of(node),
            tile_type_text(&type).text, TEXT(node));
    return true;
}

bool tile_verify_type(tsr_tile_kernel *kernel, const struct tile_type *type, tsr_site site) {
    const struct { tsr_site site; } at = {site}, *node = &at;
    REQUIRE(tile_dtype_is_valid(type->dtype), TYPE,
            "an element must be a bool, an integer or a real number");
    if (type->kind == TYPE_TENSOR) return true;
    int64_t elements = 1;
    for (int d = 0; d < type->shape.count; d++) {
        REQUIRE(type->shape.at[d] > 0, VALUE, "a tile's extents must be positive, unlike %s",
                coords_text(&type->shape).text);
        REQUIRE(type->shape.at[d] <= TSR_TILE_MAX_ELEMENTS / elements, LIMIT,
                "a tile has at most %d elements, and %s has more", TSR_TILE_MAX_ELEMENTS,
                coords_text(&type->shape).text);
        elements *= type->shape.at[d];
    }
    return true;
}

/* ---- Rules for all nodes ---- */

static bool verify_attributes(tsr_tile_kernel *kernel, const struct tile_node *node) {
    for (unsigned a = 0; a < ATTR_COUNT; a++) {
        const struct tile_attribute_info *info = &tile_attributes[a];
        if (!tile_has_attribute(node, a)) continue;
        REQUIRE(tile_ops[node->op].attributes >> a & 1, VALUE, "%s takes no %s", name_of(node),
                info->name);
        if (info->form != FORM_INTEGER && info->form != FORM_CHOICE) continue;
        int64_t value = *(const int64_t *)tile_attribute_in(node, a);
        REQUIRE(value >= info->least && value <= info->most, VALUE,
                "%s is %" PRId64 ", but must be at most %" PRId64 " and not negative", info->name,
                value, info->most);
    }
    REQUIRE(!node->text || strlen(node->text) <= LONGEST_TEXT, LIMIT,
            "the text of %s has more than %d bytes", name_of(node), LONGEST_TEXT);
    return true;
}

static bool is_in_scope(const struct tile_node *operand, const struct tile_body *body) {
    while (body != operand->body && body->owner)
        body = body->owner->body;
    return body == operand->body;
}

static bool verify_operands(tsr_tile_kernel *kernel, const struct tile_node *node) {
    const struct tile_op_info *info = &tile_ops[node->op];
    size_t count = node->operands.count;
    REQUIRE(count >= (size_t)info->least_operands && count <= (size_t)info->most_operands, TYPE,
            "%s cannot take %zu operand%s", name_of(node), count, plural(count));
    bool takes_memory =
        info->flags & OP_INDEXES || node->op == TILE_EXTENT || node->op == TILE_ORIGIN;
    for (size_t o = 0; o < count; o++) {
        const struct tile_node *operand = node->operands.at[o];
        REQUIRE(is_in_scope(operand, node->body), STRUCTURE,
                "%s uses a value outside the body that made it%s", name_of(node),
                site_text(operand->site).text);
        bool wants_memory = (takes_memory && !o) || (node->op == TILE_COPY && o == count - 1);
        REQUIRE(wants_memory ? operand->type.kind > TYPE_VALUE : operand->type.kind == TYPE_VALUE,
                TYPE, "%s needs %s, and not %s", name_of(node),
                wants_memory ? "a tensor or a shared buffer" : "a tile or a scalar", TEXT(operand));
    }
    return true;
}

static bool verify_result_kind(tsr_tile_kernel *kernel, const struct tile_node *node) {
    enum tile_kind kind = node->op == TILE_TENSOR                    ? TYPE_TENSOR
                          : node->op == TILE_SHARED                  ? TYPE_SHARED
                          : tile_ops[node->op].flags & OP_NO_RESULT  ? TYPE_NONE
                          : node->op == TILE_PTX && !node->type.kind ? TYPE_NONE
                                                                     : TYPE_VALUE;
    if (node->type.kind && !tile_verify_type(kernel, &node->type, node->site)) return false;
    REQUIRE(node->type.kind == kind, TYPE, "%s cannot give %s", name_of(node), TEXT(node));
    return true;
}

static bool verify_fold(tsr_tile_kernel *kernel, const struct tile_node *node, tsr_dtype dtype) {
    const struct tile_function_info *function = &tile_functions[node->function];
    REQUIRE(function->flags & FOLDS && function->flags >> kind_of(dtype) & 1, TYPE,
            "%s cannot combine %s with %s", name_of(node), dtype_table[dtype].name,
            node->function ? function->name : "no function");
    return true;
}

static bool verify_one_axis(tsr_tile_kernel *kernel, const struct tile_node *node) {
    const struct tile_node *x = node->operands.at[0];
    REQUIRE(node->axes.count == 1 && node->axes.at[0] >= 0 && node->axes.at[0] < tile_dims(x),
            VALUE, "%s needs one axis of %s, and not %s", name_of(node), TEXT(x),
            coords_text(&node->axes).text);
    return true;
}

/* ---- Declarations ---- */

static bool verify_declaration(tsr_tile_kernel *kernel, const struct tile_node *node) {
    REQUIRE(!node->body->owner, STRUCTURE, "a %s is declared outside all grids, loops and branches",
            name_of(node));
    REQUIRE(node->name && *node->name && strlen(node->name) <= TSR_MAX_NAME, VALUE,
            "a %s needs a name of up to %d bytes", name_of(node), TSR_MAX_NAME);
    if (node->op == TILE_SCALAR) return has_type(kernel, node, node->type.dtype, (tsr_coords){0});
    REQUIRE(node->op != TILE_PARAMETER || node->integer == (int)node->integer, VALUE,
            "parameter %s does not fit in an int", node->name);
    return true;
}

static bool verify_tensor(tsr_tile_kernel *kernel, const struct tile_node *node) {
    int dims = tile_dims(node);
    REQUIRE(node->privilege, PRIVILEGE, "%s needs a privilege", node->name);
    REQUIRE(!node->function == (node->privilege != TSR_PRIVILEGE_REDUCE), PRIVILEGE,
            "%s must have a built-in operator if its privilege is REDUCE, and otherwise none",
            node->name);
    if (node->function && !verify_fold(kernel, node, node->type.dtype)) return false;
    REQUIRE(node->extents.count == dims, VALUE, "%s needs %d extent%s", node->name, dims,
            plural(dims));
    REQUIRE(!(node->folded & 1) && !(node->folded >> dims), VALUE,
            "%s folds a dimension that is its first, or that it does not have", node->name);
    REQUIRE(dims - __builtin_popcountll((uint64_t)node->folded) <= TSR_MAX_DIMS, VALUE,
            "%s has %d dimensions, so it must fold some to fit a region's %d", node->name, dims,
            TSR_MAX_DIMS);
    for (int d = 0; d < dims; d++)
        REQUIRE(node->type.shape.at[d] == TILE_DYNAMIC || !*node->extents.at[d], VALUE,
                "extent %d of %s has both a number and a name", d, node->name);
    return true;
}

/* ---- Values ---- */

static bool verify_constant(tsr_tile_kernel *kernel, const struct tile_node *node) {
    tsr_dtype dtype = node->type.dtype;
    if (dtype_is_real(dtype)) {
        REQUIRE(!node->integer &&
                    (isnan(node->real) || tile_dtype_round(dtype, node->real) == node->real),
                VALUE, "the constant is not exactly an %s", dtype_table[dtype].name);
    } else {
        bool is_full_width = dtype_table[dtype].size == sizeof node->integer;
        REQUIRE(!tile_has_attribute(node, ATTR_REAL) &&
                    (is_full_width || tile_dtype_holds(dtype, node->integer)),
                VALUE, "%" PRId64 " is out of the range of %s", node->integer,
                dtype_table[dtype].name);
    }
    return has_type(kernel, node, dtype, (tsr_coords){0});
}

static bool verify_map(tsr_tile_kernel *kernel, const struct tile_node *node) {
    const struct tile_function_info *function = &tile_functions[node->function];
    REQUIRE(node->function, VALUE, "map needs a function");
    REQUIRE(node->operands.count == (size_t)function->arity, TYPE, "%s takes %d operand%s",
            function->name, function->arity, plural(function->arity));
    tsr_dtype dtype = node->operands.at[function->arity - 1]->type.dtype;
    REQUIRE(function->flags >> kind_of(dtype) & 1, TYPE, "%s cannot take %s", function->name,
            dtype_table[dtype].name);
    tsr_coords shape = {0};
    for (int o = 0; o < function->arity; o++) {
        const struct tile_node *operand = node->operands.at[o];
        if (!shape.count) shape = operand->type.shape;
        tsr_dtype wanted = node->function == FN_WHERE && !o ? TSR_BOOL : dtype;
        REQUIRE(operand->type.dtype == wanted && fits(operand, &shape), TYPE,
                "operand %d of %s is %s, which does not match the others", o, function->name,
                TEXT(operand));
    }
    return has_type(kernel, node, function->flags & GIVES_BOOL ? TSR_BOOL : dtype, shape);
}

static bool verify_conversion(tsr_tile_kernel *kernel, const struct tile_node *node) {
    const struct tile_node *x = node->operands.at[0];
    tsr_dtype from = x->type.dtype, to = node->type.dtype;
    REQUIRE(node->op == TILE_CONVERT || (dtype_table[from].size == dtype_table[to].size &&
                                         from != TSR_BOOL && to != TSR_BOOL),
            TYPE, "bitcast needs numbers of one size, and not %s and %s", dtype_table[from].name,
            dtype_table[to].name);
    return has_type(kernel, node, to, x->type.shape);
}

static bool slice_is_inside(int64_t offset, int64_t step, int64_t count, int64_t extent) {
    if (offset < 0 || offset >= extent || !step || step < -TSR_TILE_MAX_ELEMENTS ||
        step > TSR_TILE_MAX_ELEMENTS)
        return false;
    int64_t last = offset + (count - 1) * step;
    return last >= 0 && last < extent;
}

static bool view_is_possible(const struct tile_node *node, const tsr_coords *from) {
    const tsr_coords *to = &node->type.shape;
    if (node->op == TILE_RESHAPE) return shape_elements(from) == shape_elements(to);
    if (node->op == TILE_BROADCAST && !from->count) return true;
    bool possible = from->count == to->count;
    if (node->op == TILE_TRANSPOSE) possible &= node->axes.count == to->count;
    if (node->op == TILE_SLICE)
        possible &= node->offsets.count == to->count && node->steps.count == to->count;
    unsigned seen = 0;
    for (int d = 0; possible && d < to->count; d++) {
        if (node->op == TILE_BROADCAST) possible = from->at[d] == 1 || from->at[d] == to->at[d];
        if (node->op == TILE_SLICE)
            possible =
                slice_is_inside(node->offsets.at[d], node->steps.at[d], to->at[d], from->at[d]);
        if (node->op != TILE_TRANSPOSE) continue;
        int64_t axis = node->axes.at[d];
        possible =
            axis >= 0 && axis < to->count && !(seen >> axis & 1) && from->at[axis] == to->at[d];
        if (possible) seen |= 1U << axis;
    }
    return possible;
}

static bool verify_view(tsr_tile_kernel *kernel, const struct tile_node *node) {
    const struct tile_node *x = node->operands.at[0];
    REQUIRE(view_is_possible(node, &x->type.shape), VALUE, "this %s cannot make %s of %s",
            name_of(node), TEXT(node), TEXT(x));
    return has_type(kernel, node, x->type.dtype, node->type.shape);
}

static bool verify_reduction(tsr_tile_kernel *kernel, const struct tile_node *node) {
    struct tile_type type = node->operands.at[0]->type;
    if (!verify_one_axis(kernel, node) || !verify_fold(kernel, node, type.dtype)) return false;
    REQUIRE(!is_narrow(type.dtype), TYPE, "%s needs %s converted to f32", name_of(node),
            dtype_table[type.dtype].name);
    if (node->op == TILE_REDUCE) type.shape.at[node->axes.at[0]] = 1;
    return has_type(kernel, node, type.dtype, type.shape);
}

static bool verify_mma(tsr_tile_kernel *kernel, const struct tile_node *node) {
    const struct tile_node *a = node->operands.at[0], *b = node->operands.at[1],
                           *c = node->operands.at[2];
    REQUIRE(tile_dims(a) == 2 && tile_dims(b) == 2 && a->type.shape.at[1] == b->type.shape.at[0],
            VALUE, "mma cannot multiply %s by %s", TEXT(a), TEXT(b));
    tsr_coords shape = TSR_SHAPE(a->type.shape.at[0], b->type.shape.at[1]);
    REQUIRE(shape_equal(&c->type.shape, &shape), VALUE,
            "mma cannot add %s to a product of shape %s", TEXT(c), coords_text(&shape).text);
    tsr_dtype in = a->type.dtype, out = c->type.dtype;
    REQUIRE(b->type.dtype == in && dtype_table[out].size >= 4 && kind_of(out) != KIND_UNSIGNED &&
                dtype_is_real(in) == dtype_is_real(out) &&
                dtype_table[in].size <= dtype_table[out].size,
            TYPE, "mma cannot accumulate a product of %s and %s in %s", TEXT(a), TEXT(b),
            dtype_table[out].name);
    return has_type(kernel, node, out, shape);
}

static bool verify_ptx(tsr_tile_kernel *kernel, const struct tile_node *node) {
    size_t count = node->operands.count;
    REQUIRE(node->text, VALUE, "inline_ptx needs a text");
    VEC_EACH(operand, &node->operands)
        REQUIRE(fits(*operand, &node->type.shape), VALUE, "inline_ptx cannot make %s of %s",
                TEXT(node), TEXT(*operand));
    REQUIRE(!node->has_fallback ||
                (count && node->operands.at[count - 1]->type.dtype == node->type.dtype),
            TYPE, "the fallback of inline_ptx must have the type of its result");
    return true;
}

/* ---- Memory ---- */

static const char *memory_name(const struct tile_node *memory) {
    return memory->name ? memory->name : "the shared buffer";
}

static bool verify_privilege(tsr_tile_kernel *kernel, const struct tile_node *node) {
    const struct tile_node *memory = tile_memory(node);
    int64_t privilege = memory->op == TILE_TENSOR ? memory->privilege : TSR_PRIVILEGE_READ_WRITE;
    bool writes = tile_written(node) == memory;
    REQUIRE(privilege != TSR_PRIVILEGE_READ || !writes, PRIVILEGE,
            "%s may only be read, as declared%s", memory->name, site_text(memory->site).text);
    REQUIRE(privilege != TSR_PRIVILEGE_WRITE || (writes && !node->function), PRIVILEGE,
            "%s may only be written and not read, as declared%s", memory->name,
            site_text(memory->site).text);
    REQUIRE(privilege != TSR_PRIVILEGE_REDUCE || (writes && node->function == memory->function),
            PRIVILEGE, "%s may only be reduced into with %s, as declared%s", memory->name,
            tile_functions[memory->function].name, site_text(memory->site).text);
    return true;
}

static bool verify_placement(tsr_tile_kernel *kernel, const struct tile_node *node) {
    const struct tile_node *memory = tile_memory(node);
    const tsr_coords *shape = tile_moved_shape(node);
    REQUIRE(shape->count <= tile_dims(memory), VALUE,
            "a tile of shape %s has more dimensions than %s, which is declared as %s%s",
            coords_text(shape).text, memory_name(memory), TEXT(memory),
            site_text(memory->site).text);
    bool in_order = node->axes.count == shape->count;
    for (int d = 0; in_order && d < shape->count; d++)
        in_order = node->axes.at[d] > (d ? node->axes.at[d - 1] : -1) &&
                   node->axes.at[d] < tile_dims(memory);
    REQUIRE(in_order, VALUE, "a tile of shape %s cannot lie along axes %s of %s",
            coords_text(shape).text, coords_text(&node->axes).text, memory_name(memory));
    return true;
}

static bool verify_access(tsr_tile_kernel *kernel, const struct tile_node *node) {
    const struct tile_node *memory = tile_memory(node);
    size_t least = 2 + (size_t)tile_dims(memory) + (node->op == TILE_COPY);
    bool stores = node->op == TILE_STORE || node->op == TILE_SCATTER;
    bool by_element = node->op == TILE_GATHER || node->op == TILE_SCATTER;
    REQUIRE(node->operands.count >= least && node->operands.count <= least + stores, VALUE,
            "%s has the wrong number of operands for %s", name_of(node), TEXT(memory));
    if (!verify_privilege(kernel, node)) return false;
    if (!by_element && !verify_placement(kernel, node)) return false;

    tsr_dtype dtype = memory->type.dtype;
    const tsr_coords *shape = tile_moved_shape(node);
    for (int d = 0; d < tile_dims(memory); d++) {
        const struct tile_node *index = tile_index(node, d);
        REQUIRE(index->type.dtype == TSR_I64 &&
                    (by_element ? fits(index, shape) : !tile_dims(index)),
                TYPE, "index %d of %s cannot be %s", d, name_of(node), TEXT(index));
    }
    const struct tile_node *payload = tile_payload(node), *extra = tile_extra(node);
    REQUIRE(payload->type.dtype == dtype && (stores || !tile_dims(payload)), TYPE,
            "%s of %s needs %s of that type, and not %s", name_of(node), TEXT(memory),
            stores ? "a value" : "an outside value that is a scalar", TEXT(payload));
    if (node->op == TILE_COPY) {
        REQUIRE(memory->op == TILE_TENSOR && extra->op == TILE_SHARED && extra->type.dtype == dtype,
                TYPE, "copy goes from a tensor to a shared buffer of its type, not from %s to %s",
                TEXT(memory), TEXT(extra));
        return true;
    }
    if (!stores) return has_type(kernel, node, dtype, *shape);
    REQUIRE(!extra || (extra->type.dtype == TSR_BOOL && fits(extra, shape)), TYPE,
            "%s cannot be the mask of %s", TEXT(extra), TEXT(payload));
    return !node->function || verify_fold(kernel, node, dtype);
}

/* ---- Control ---- */

static bool verify_grid(tsr_tile_kernel *kernel, const struct tile_node *node) {
    REQUIRE(!node->body->owner, STRUCTURE, "a grid cannot be inside a grid, a loop or a branch");
    REQUIRE((size_t)node->steps.count == node->operands.count, VALUE,
            "the grid has %zu extent%s, but %d step%s", node->operands.count,
            plural(node->operands.count), node->steps.count, plural(node->steps.count));
    for (int a = 0; a < node->steps.count; a++)
        REQUIRE(node->steps.at[a] > 0, VALUE, "a grid's steps must be positive, unlike %s",
                coords_text(&node->steps).text);
    return true;
}

static bool verify_opener(tsr_tile_kernel *kernel, const struct tile_node *node) {
    REQUIRE(tile_nesting(node->body) < TSR_TILE_MAX_NESTING, LIMIT,
            "grids, loops and branches are nested at most %d deep", TSR_TILE_MAX_NESTING);
    if (node->op == TILE_GRID && !verify_grid(kernel, node)) return false;
    size_t controls = node->op == TILE_FOR ? FOR_CARRIED : node->operands.count;
    tsr_dtype dtype = node->op == TILE_IF ? TSR_BOOL : TSR_I64;
    for (size_t o = 0; o < controls; o++)
        REQUIRE(is_scalar(node->operands.at[o], dtype), TYPE, "%s needs a scalar %s, and not %s",
                name_of(node), dtype_table[dtype].name, TEXT(node->operands.at[o]));
    if (node->op == TILE_FOR) {
        const struct tile_node *step = node->operands.at[FOR_STEP];
        REQUIRE(step->op != TILE_CONSTANT || step->integer, VALUE, "a loop's step cannot be 0");
    }

    /* A loop's first argument has the type of its step, and a grid's have those of its extents. */
    size_t first = node->op == TILE_FOR ? FOR_STEP : node->op == TILE_IF;
    const tile_nodes *arguments = &node->bodies[0].arguments;
    bool match =
        arguments->count == node->operands.count - first && !node->bodies[1].arguments.count;
    for (size_t a = 0; match && a < arguments->count; a++)
        match = tile_type_equal(&arguments->at[a]->type, &node->operands.at[first + a]->type);
    REQUIRE(match, TYPE, "the arguments of the body do not match the operands of %s",
            name_of(node));
    return true;
}

static bool verify_yield(tsr_tile_kernel *kernel, const struct tile_node *node) {
    const struct tile_node *owner = node->body->owner;
    REQUIRE(owner, STRUCTURE, "there is no grid, loop or branch for this yield to close");
    size_t count = node->operands.count;
    size_t wanted = owner->op == TILE_FOR  ? owner->operands.count - FOR_CARRIED
                    : owner->op == TILE_IF ? owner->results.count
                                           : 0;
    REQUIRE(count == wanted && owner->results.count == wanted, TYPE,
            "the %s%s needs %zu value%s yielded, and as many results", name_of(owner),
            site_text(owner->site).text, wanted, plural(wanted));
    for (size_t o = 0; o < count; o++) {
        const struct tile_node *value = node->operands.at[o], *result = owner->results.at[o];
        const struct tile_node *start =
            owner->op == TILE_FOR ? owner->operands.at[FOR_CARRIED + o] : result;
        REQUIRE(tile_type_equal(&value->type, &start->type) &&
                    tile_type_equal(&value->type, &result->type),
                TYPE, "value %zu of the %s%s is %s, and cannot become %s", o, name_of(owner),
                site_text(owner->site).text, TEXT(start), TEXT(value));
    }
    return true;
}

bool tile_verify(tsr_tile_kernel *kernel, const struct tile_node *node) {
    if (kernel->error.kind || !verify_attributes(kernel, node) || !verify_operands(kernel, node) ||
        !verify_result_kind(kernel, node))
        return false;
    unsigned flags = tile_ops[node->op].flags;
    if (flags & OP_VIEW) return verify_view(kernel, node);
    if (flags & OP_INDEXES) return verify_access(kernel, node);
    if (flags & OP_DECLARES)
        return verify_declaration(kernel, node) &&
               (node->op != TILE_TENSOR || verify_tensor(kernel, node));
    if (tile_ops[node->op].body_count) return verify_opener(kernel, node);
    switch (node->op) {
    case TILE_CONSTANT:
        return verify_constant(kernel, node);
    case TILE_EXTENT:
    case TILE_ORIGIN:
        REQUIRE(tile_memory(node)->op == TILE_TENSOR, TYPE, "%s needs a tensor", name_of(node));
        return verify_one_axis(kernel, node) && has_type(kernel, node, TSR_I64, (tsr_coords){0});
    case TILE_IOTA:
        REQUIRE(tile_dims(node) == 1 && dtype_is_integer(node->type.dtype), TYPE,
                "an index tile has integers in one dimension, unlike %s", TEXT(node));
        return true;
    case TILE_MAP:
        return verify_map(kernel, node);
    case TILE_CONVERT:
    case TILE_BITCAST:
        return verify_conversion(kernel, node);
    case TILE_REDUCE:
    case TILE_SCAN:
        return verify_reduction(kernel, node);
    case TILE_MMA:
        return verify_mma(kernel, node);
    case TILE_SHARED:
        REQUIRE(!node->padding || node->layout != TSR_TILE_SWIZZLED, VALUE,
                "a shared buffer cannot be both padded and swizzled");
        return true;
    case TILE_ASSERT:
        REQUIRE(is_scalar(node->operands.at[0], TSR_BOOL), TYPE, "assert needs a scalar bool");
        return true;
    case TILE_PTX:
        return verify_ptx(kernel, node);
    case TILE_YIELD:
        return verify_yield(kernel, node);
    default:
        return true;
    }
}
