/* Turns a kernel into Tile IR.
 *
 * The grid has an axis for each outer loop. A block first makes one pass over the inner loops for
 * each level of reductions, and then a last one for its stores. A pass has a `for` for each inner
 * loop that is longer than its tile. If it has none, as when a softmax's row is one tile, the
 * passes share the values that they compute.
 *
 * A term's value is a scalar, or has the shape [columns], [rows, 1] or [rows, columns], and these
 * broadcast together. Loops count from the start of the point's range. */
#include "compiler/schedule/schedule.h"

#include <inttypes.h>

/* In arithmetic on indices, no handle stands for the number 0. */
typedef tsr_tile_value handle;

/* The runtime replays a launch with more arguments more slowly. */
enum { USUAL_SCALARS = 32 };

struct generator {
    const struct kernel *k;
    const struct tiles *tiles;
    tsr_tile_kernel *out;
    tsr_site site;
    scalar_list *scalars;
    handle tensors[TSR_MAX_ACCESSES];
    handle first[MAX_LOOPS], count[MAX_LOOPS], index[MAX_LOOPS];
    int row, column;          /* the loops of the tiles in hand, or -1 */
    int64_t halos[MAX_LOOPS]; /* of those tiles */
    const struct term *scan;  /* or NULL */
    bool needs_zeros;         /* otherwise what a load gives outside its piece is never used */

    struct term_state {
        handle argument; /* its extent, or its scalar */
        handle known;    /* its value in the open bodies */
        int level;       /* one more than the depth of the reductions that it needs, or 0 */
    } * terms;
    VEC(int) known; /* the ids of those terms, in order */
    VEC(struct offset {
        int64_t number;
        handle argument;
    }) offsets;
};

#define OP(...)                                                                                    \
    (tsr_tile_op)(g->out,                                                                          \
                  &(tsr_tile_op_desc){HEADER(tsr_tile_op_desc, g->site), .name = __VA_ARGS__})
#define APPLY(name, ...) OP(name, TSR_OPERANDS(__VA_ARGS__))
#define LIST(array, count) .operands = TSR_ARRAY(array, (size_t)(count))

/* ---- Numbers ---- */

static handle integer(struct generator *g, int64_t number) {
    return (tsr_tile_integer)(g->out, number, g->site);
}

static handle or_zero(struct generator *g, handle x) {
    return x ?: integer(g, 0);
}

static handle convert(struct generator *g, handle x, tsr_dtype dtype) {
    return OP("convert", TSR_OPERANDS(x), .dtype = dtype);
}

static handle constant(struct generator *g, tsr_dtype dtype, struct tile_number number) {
    handle weak = dtype_is_real(dtype) ? (tsr_tile_real)(g->out, number.real, g->site)
                                       : integer(g, number.integer);
    return convert(g, weak, dtype);
}

static handle add(struct generator *g, handle x, handle y) {
    return x && y ? APPLY("add", x, y) : x ?: y;
}

static handle subtract(struct generator *g, handle x, handle y) {
    return y ? APPLY("subtract", or_zero(g, x), y) : x;
}

static handle both(struct generator *g, handle x, handle y) {
    return x && y ? APPLY("bitwise_and", x, y) : x ?: y;
}

/* The public operations lack some of the functions that fold, so the node is given its own. */
static handle with_function(struct generator *g, handle node, enum tile_function function) {
    if (node) g->out->nodes.at[node - 1]->function = function;
    return node;
}

/* ---- Arguments ---- */

tsr_tile_number scalar_read(tsr_dtype dtype, const void *data) {
    tsr_tile_number number;
    if (dtype_is_real(dtype))
        dtype_table[dtype].to_doubles(&number.real, data, 1);
    else
        number.integer = dtype_read_integer(dtype, data);
    return number;
}

static handle declare_scalar(struct generator *g, tsr_dtype dtype, struct scalar scalar) {
    char name[24];
    sprintf(name, "s%zu", g->scalars->count);
    VEC_PUSH(g->scalars, scalar);
    return (tsr_tile_scalar)(g->out, &(tsr_tile_argument_desc){
                                         HEADER(tsr_tile_argument_desc, g->site), name, dtype});
}

static handle declare_integer(struct generator *g, int64_t number) {
    return declare_scalar(g, TSR_I64, (struct scalar){.number.integer = number});
}

static handle integer_argument(struct generator *g, int64_t number) {
    return g->scalars->count < USUAL_SCALARS ? declare_integer(g, number) : integer(g, number);
}

static int64_t parts_of(const struct value *v, int dim) {
    return 1 + (dtype_is_complex(v->dtype) && dim >= v->shape.count - 1);
}

static void declare_tensor(struct generator *g, int number) {
    const struct operand *operand = &g->k->operands[number];
    const struct value *v = operand->value;
    char name[16], extents[24 * TSR_MAX_AXES] = "", *end = extents;
    tsr_tile_argument_desc desc = {HEADER(desc, g->site),
                                   name,
                                   v ? dtype_table[v->dtype].part : TSR_U8,
                                   extents,
                                   operand->privilege,
                                   .folded = v ? v->slot->form.folded : 0};
    if (operand->privilege == TSR_PRIVILEGE_REDUCE) desc.op = value_operator(v);
    sprintf(name, "t%d", number);
    for (int d = 0; d < (v ? max64(v->shape.count, 1) : 2); d++) {
        if (d) end = stpcpy(end, ",");
        if (!v || !(desc.folded >> d & 1)) {
            end = stpcpy(end, "?");
            continue;
        }
        end += sprintf(end, "s%zu", g->scalars->count);
        declare_integer(g, v->shape.at[d] * parts_of(v, d));
    }
    g->tensors[number] = (tsr_tile_tensor)(g->out, &desc);
}

static handle offset_of(const struct generator *g, int64_t number) {
    VEC_EACH(offset, &g->offsets)
        if (offset->number == number) return offset->argument;
    return 0;
}

static handle scalar_constant(struct generator *g, const struct term *term) {
    tsr_tile_number number = scalar_read(term->dtype, term->value->expr->data);
    return constant(g, term->dtype, (struct tile_number){number.integer, number.real});
}

/* A literal is a constant only where that gives much better code. */
static void declare_constant(struct generator *g, const struct term *term) {
    enum tile_function function = term->function;
    if (term->op != TERM_MAP ||
        (function != FN_POW && function != FN_FLOOR_DIVIDE && function != FN_REMAINDER &&
         function != FN_LEFT_SHIFT && function != FN_RIGHT_SHIFT))
        return;
    for (term = term->inputs[1]; term->op == TERM_SAME;)
        term = term->inputs[0];
    if (term->op == TERM_SCALAR && term->value->op == EXPR_VALUE &&
        term->value->expr->flags & EXPR_IS_LITERAL)
        g->terms[term->id].argument = scalar_constant(g, term);
}

static handle declare_value(struct generator *g, const struct term *term) {
    const struct value *v = term->value;
    if (v->op == EXPR_PARAMETER)
        return declare_scalar(g, v->dtype, (struct scalar){.parameter = v});
    if (g->scalars->count >= USUAL_SCALARS) return scalar_constant(g, term);
    return declare_scalar(g, v->dtype,
                          (struct scalar){.number = scalar_read(v->dtype, v->expr->data)});
}

/* The arguments must not depend on the tiles, which may differ between ranks. */
static void declare_arguments(struct generator *g) {
    const struct kernel *k = g->k;
    for (int o = 0; o < k->operand_count; o++)
        declare_tensor(g, o);
    EACH_BIT(l, loops_nonunit(&k->loops) & ~k->moving)
        g->count[l] = declare_integer(g, k->loops.extents[l]);
    EACH_BIT(l, k->moving) {
        handle tensor = g->tensors[k->ranges[l].operand];
        const struct value *v = k->operands[k->ranges[l].operand].value;
        g->first[l] = OP("origin", TSR_OPERANDS(tensor), .axes = TSR_POINT(k->ranges[l].dim));
        g->count[l] = OP("extent", TSR_OPERANDS(tensor), .axes = TSR_POINT(k->ranges[l].dim));
        if (!v || parts_of(v, k->ranges[l].dim) == 1) continue;
        g->first[l] = APPLY("floor_divide", g->first[l], integer(g, 2));
        g->count[l] = APPLY("floor_divide", g->count[l], integer(g, 2));
    }
    EACH_TERM(term, k)
        declare_constant(g, term);
    int divisor = 0;
    EACH_TERM(term, k) {
        handle *argument = &g->terms[term->id].argument;
        if (term->op == TERM_SCALAR && !*argument) *argument = declare_value(g, term);
        if (term->op == TERM_JOIN || term->op == TERM_INDEX || term->op == TERM_INSIDE ||
            term_divides(term))
            *argument = integer_argument(g, term->extent);
        if (term_divides(term) && divisor < MOST_DIVISORS &&
            g->tiles->fixed_divisors >> divisor++ & 1)
            *argument = integer(g, term->extent);
        for (int d = 0; term_uses_coordinates(term) && d < term->dims; d++) {
            int64_t number = term->at[d].offset;
            if (number && !offset_of(g, number))
                VEC_PUSH(&g->offsets, (struct offset){number, integer_argument(g, number)});
        }
    }
}

/* ---- Shapes and masks ---- */

static uint32_t tile_loops(const struct generator *g) {
    return (g->row < 0 ? 0 : 1U << g->row) | (g->column < 0 ? 0 : 1U << g->column);
}

static int64_t size_of(const struct generator *g, int loop) {
    return g->tiles->sizes[loop] + g->halos[loop];
}

/* The shape of a value that varies along those of these loops that are the tile's. */
static tsr_coords shape_along(const struct generator *g, uint32_t loops) {
    bool has_columns = g->column >= 0 && loops >> g->column & 1;
    int64_t columns = has_columns ? size_of(g, g->column) : 1;
    if (g->row >= 0 && loops >> g->row & 1) return TSR_SHAPE(size_of(g, g->row), columns);
    return has_columns ? TSR_SHAPE(columns) : (tsr_coords){0};
}

static uint32_t loops_of(const struct generator *g, handle x) {
    tsr_coords shape = tsr_tile_type_of(g->out, x).shape;
    if (!shape.count) return 0;
    return (shape.count == 2 ? 1U << g->row : 0) |
           (shape.at[shape.count - 1] > 1 ? 1U << g->column : 0);
}

static handle broadcast(struct generator *g, handle x, uint32_t loops) {
    return OP("broadcast", TSR_OPERANDS(x), .shape = shape_along(g, loops));
}

static handle reshape(struct generator *g, handle x, tsr_coords shape) {
    return OP("reshape", TSR_OPERANDS(x), .shape = shape);
}

/* 0, 1, ... along a loop of the tile. */
static handle lanes(struct generator *g, int loop, tsr_dtype dtype) {
    handle all = OP("arange", .shape = TSR_SHAPE(size_of(g, loop)), .dtype = dtype);
    return reshape(g, all, shape_along(g, 1U << loop));
}

/* A bound on the lanes, in a type that makes comparing them cheap. */
static handle lane_bound(struct generator *g, int loop, handle bound) {
    return convert(g, APPLY("clip", or_zero(g, bound), integer(g, 0), integer(g, size_of(g, loop))),
                   TSR_I32);
}

static handle lanes_below(struct generator *g, int loop, handle bound) {
    return APPLY("less", lanes(g, loop, TSR_I32), lane_bound(g, loop, bound));
}

/* Which elements of the tile are iterations of these loops; or no handle if all are. */
static handle valid_lanes(struct generator *g, uint32_t loops) {
    handle mask = 0;
    EACH_BIT(l, loops & tile_loops(g) & ~g->tiles->divides)
        mask = both(g, mask, lanes_below(g, l, subtract(g, g->count[l], g->index[l])));
    return mask;
}

static handle masked(struct generator *g, handle x, uint32_t loops, handle other) {
    handle mask = valid_lanes(g, loops);
    return mask ? APPLY("where", mask, x, other) : x;
}

/* ---- Coordinates ---- */

/* `start`, which may be a tile, plus the lanes of the loop `run` unless that is -1. */
struct place {
    handle start;
    int run;
};

static handle emit(struct generator *g, const struct term *term);

static handle positions(struct generator *g, struct place place) {
    return or_zero(g, add(g, place.start, place.run < 0 ? 0 : lanes(g, place.run, TSR_I64)));
}

static struct place times(struct generator *g, struct place place, handle factor) {
    return (struct place){APPLY("multiply", positions(g, place), factor), -1};
}

static struct place loop_place(const struct generator *g, int loop) {
    return (struct place){g->index[loop], tile_loops(g) >> loop & 1 ? loop : -1};
}

static struct place place_of(struct generator *g, struct coordinate at) {
    struct place place = {0, -1};
    const struct term *base = at.base;
    if (base && base->op == TERM_LOOP) {
        place = loop_place(g, base->number);
        place.start = add(g, place.start, g->first[base->number]);
    } else if (base && base->op == TERM_JOIN) {
        struct place outer = times(g, place_of(g, base->at[0]), g->terms[base->id].argument);
        place = place_of(g, base->at[1]);
        place.start = add(g, outer.start, place.start);
    } else if (base) {
        place.start = emit(g, base);
    }
    if (base && at.step != 1) place = times(g, place, integer(g, at.step));
    place.start = add(g, place.start, offset_of(g, at.offset));
    return place;
}

/* Whether x is from 0 up to `end`. */
static handle is_below(struct generator *g, handle x, handle end) {
    return APPLY("less", convert(g, x, TSR_U64), convert(g, end, TSR_U64));
}

/* On CPUs, equal conditions are computed once. With halos, they may be of tiles of other sizes. */
static handle emit_inside(struct generator *g, const struct term *term) {
    for (const struct term *other = g->k->terms; g->tiles->is_for_cpu && other != term;
         other = other->next)
        if (other->op == TERM_INSIDE && other->extent == term->extent &&
            other->loops == term->loops && !g->k->halo_loops &&
            !memcmp(other->at, term->at, sizeof *term->at))
            return emit(g, other);
    struct place place = place_of(g, term->at[0]);
    handle extent = g->terms[term->id].argument;
    if (place.run < 0 || loops_of(g, place.start)) return is_below(g, positions(g, place), extent);
    handle first = lane_bound(g, place.run, subtract(g, 0, place.start));
    /* In the cache, comparing every element costs less than unpacking a stored mask. */
    if (g->k->halo_loops) {
        handle end = lane_bound(g, place.run, subtract(g, extent, place.start));
        handle all = broadcast(g, lanes(g, place.run, TSR_I32), term->loops);
        return APPLY("less", convert(g, subtract(g, all, first), TSR_U32),
                     convert(g, subtract(g, end, first), TSR_U32));
    }
    return both(g, APPLY("less_equal", first, lanes(g, place.run, TSR_I32)),
                lanes_below(g, place.run, subtract(g, extent, place.start)));
}

static handle emit_index(struct generator *g, const struct term *term) {
    handle given = emit(g, term->inputs[0]), extent = g->terms[term->id].argument;
    handle index =
        APPLY("where", APPLY("less", given, integer(g, 0)), APPLY("add", given, extent), given);
    handle fits = is_below(g, index, extent);
    fits = masked(g, fits, loops_of(g, fits), constant(g, TSR_BOOL, (struct tile_number){1, 0}));
    tsr_site site = g->site;
    g->site = term->site;
    OP("assert", TSR_OPERANDS(fits), .text = "an index is out of range");
    g->site = site;
    return index;
}

/* Checks the indices of a gather or a scatter. Returns which are the point's to handle, or no
 * handle if all are. */
static handle owned_lanes(struct generator *g, const struct term *term) {
    handle mask = 0;
    for (int d = 0; d < term->dims; d++) {
        const struct term *base = term->at[d].base;
        handle index = base && base->op == TERM_INDEX ? emit(g, base) : 0;
        if (index && base->number)
            mask = both(
                g, mask,
                is_below(g, subtract(g, index, g->first[base->number]), g->count[base->number]));
    }
    return mask;
}

/* ---- Loads and stores ---- */

/* The operands (tensor, index...) of an access. If it is a box of the tensor, the indices are its
 * corner, and it lies along `axes`. Otherwise they are tiles. */
struct address {
    handle operands[TSR_MAX_AXES + 2];
    int count;
    bool is_box, is_transposed;
    tsr_coords axes, shape;
    uint32_t runs, exact; /* loops; a piece ends where an exact one does */
};

static struct place place_in_piece(struct generator *g, const struct term *access, int dim,
                                   int part) {
    const struct operand *operand = &g->k->operands[access->operand];
    bool is_exact = dim < access->dims && operand->exact[dim] >= 0;
    struct place place =
        is_exact ? loop_place(g, operand->exact[dim]) : place_of(g, access->at[dim]);
    if (parts_of(access->value, dim) == 2) {
        place = times(g, place, integer(g, 2));
        place.start = add(g, place.start, integer(g, part));
    }
    if (is_exact || dim >= access->dims || operand->whole >> dim & 1) return place;
    handle origin = OP("origin", TSR_OPERANDS(g->tensors[access->operand]), .axes = TSR_POINT(dim));
    return (struct place){subtract(g, place.start, origin), place.run};
}

static struct address address_of(struct generator *g, const struct term *access, int part) {
    int dims = (int)max64(access->dims, 1);
    struct address address = {{g->tensors[access->operand]}, 1 + dims, .is_box = true};
    struct place places[TSR_MAX_AXES];
    for (int d = 0; d < dims; d++) {
        struct place place = places[d] = place_in_piece(g, access, d, part);
        address.is_box &=
            !loops_of(g, place.start) && (place.run < 0 || !(address.runs >> place.run & 1));
        if (place.run < 0) continue;
        address.is_transposed = place.run == g->row && address.runs;
        address.runs |= 1U << place.run;
        if (g->k->operands[access->operand].exact[d] >= 0) address.exact |= 1U << place.run;
        address.axes.at[address.axes.count++] = d;
        address.shape.at[address.shape.count++] = size_of(g, place.run);
    }
    if (access->op == TERM_STORE) address.is_box &= address.runs == (access->loops & tile_loops(g));
    for (int d = 0; d < dims; d++)
        address.operands[1 + d] =
            address.is_box ? or_zero(g, places[d].start) : positions(g, places[d]);
    return address;
}

static handle emit_load(struct generator *g, const struct term *load) {
    struct address at = address_of(g, load, load->number);
    if (!at.is_box) return OP("gather", LIST(at.operands, at.count));
    handle tile = OP("load", LIST(at.operands, at.count), .shape = at.shape, .axes = at.axes);
    if (tile) g->out->nodes.at[tile - 1]->any_outside = !g->needs_zeros;
    return at.is_transposed ? APPLY("transpose", tile) : reshape(g, tile, shape_along(g, at.runs));
}

static handle fit_to_box(struct generator *g, handle x, const struct address *at) {
    x = broadcast(g, x, at->runs);
    return at->is_transposed ? APPLY("transpose", x) : reshape(g, x, at->shape);
}

static void emit_store(struct generator *g, const struct term *store, int part) {
    struct address at = address_of(g, store, part);
    handle x = emit(g, store->inputs[part]), node;
    handle mask = both(g, valid_lanes(g, store->loops & ~at.exact), owned_lanes(g, store));
    tsr_op combine = store->function ? TSR_MAX : 0;
    if (store->reduces) combine = value_operator(store->value);
    if (at.is_box) {
        at.operands[at.count++] = fit_to_box(g, x, &at);
        if (mask) mask = fit_to_box(g, mask, &at);
        node = OP("store", LIST(at.operands, at.count), .axes = at.axes, .mask = mask,
                  .combine = combine);
    } else {
        at.operands[at.count++] = broadcast(g, x, store->loops);
        node = OP("scatter", LIST(at.operands, at.count), .mask = mask, .combine = combine);
    }
    with_function(g, node, store->function);
}

/* ---- Terms ---- */

/* A negative float's bits are in the reverse order of its value. */
static handle emit_key(struct generator *g, const struct term *term, handle x) {
    bool encodes = !dtype_is_real(term->dtype);
    tsr_dtype whole = encodes ? term->dtype : tsr_tile_type_of(g->out, x).dtype;
    handle bits = OP("bitcast", TSR_OPERANDS(x), .dtype = whole);
    handle most = constant(g, whole, tile_identity(FN_MINIMUM, whole));
    bits =
        APPLY("where", APPLY("less", bits, integer(g, 0)), APPLY("bitwise_xor", bits, most), bits);
    if (!encodes) return OP("bitcast", TSR_OPERANDS(bits), .dtype = term->dtype);
    handle winner = term->function == FN_MAXIMUM ? most : APPLY("bitwise_invert", most);
    return APPLY("where", APPLY("isnan", x), winner, bits);
}

static void take_halos(struct generator *g, const struct term *term) {
    for (int d = 0; d < term->dims; d++)
        if (term->at[d].base) g->halos[term->at[d].base->number] = term->at[d].base->extent;
}

/* All that a tile needs has the tile's halos, down to the next slices. */
static handle emit_slice(struct generator *g, const struct term *slice) {
    const struct term *tile = slice->inputs[0];
    take_halos(g, tile);
    handle x = broadcast(g, emit(g, tile), tile->loops);
    take_halos(g, slice);
    tsr_coords shape = shape_along(g, slice->loops), offsets = {.count = shape.count};
    for (int d = 0; d < slice->dims; d++) {
        int64_t offset = slice->at[d].offset - tile->at[d].offset;
        if (offset) offsets.at[shifted_loop(slice->at[d]) == g->row ? 0 : shape.count - 1] = offset;
    }
    return OP("slice", TSR_OPERANDS(x), .shape = shape, .offsets = offsets);
}

static handle compute(struct generator *g, const struct term *term) {
    if (term->op == TERM_SLICE) return emit_slice(g, term);
    handle x[3], argument = g->terms[term->id].argument;
    int count = 0;
    handle owned = term->op == TERM_GATHER ? owned_lanes(g, term) : 0;
    for (; count < 3 && term->inputs[count]; count++)
        x[count] = emit(g, term->inputs[count]);
    switch (term->op) {
    case TERM_QUOTIENT:
    case TERM_REMAINDER:
        x[0] = convert(g, positions(g, place_of(g, term->at[0])), TSR_U64);
        x[1] = convert(g, argument, TSR_U64);
        return convert(g, OP(term->op == TERM_QUOTIENT ? "floor_divide" : "remainder", LIST(x, 2)),
                       TSR_I64);
    case TERM_INDEX:
        return emit_index(g, term);
    case TERM_GATHER:
        return owned ? APPLY("where", owned, emit(g, term->inputs[0]),
                             constant(g, term->dtype, (struct tile_number){0, -0.0}))
                     : emit(g, term->inputs[0]);
    case TERM_COORDINATE:
        return convert(g, positions(g, place_of(g, term->at[0])), TSR_I64);
    case TERM_INSIDE:
        return emit_inside(g, term);
    case TERM_SCALAR:
        return argument;
    case TERM_KEY:
        return emit_key(g, term, emit(g, term->inputs[0]));
    case TERM_LOAD:
        return emit_load(g, term);
    case TERM_MAP:
        return OP(tile_functions[term->function].name, LIST(x, count));
    case TERM_CONVERT:
    case TERM_BITCAST:
        return OP(term->op == TERM_CONVERT ? "convert" : "bitcast", LIST(x, 1),
                  .dtype = term->dtype);
    default:
        return count ? x[0] : 0;
    }
}

static handle remember(struct generator *g, const struct term *term, handle x) {
    VEC_PUSH(&g->known, term->id);
    return g->terms[term->id].known = x;
}

static void forget_from(struct generator *g, size_t count) {
    while (g->known.count > count)
        g->terms[g->known.at[--g->known.count]].known = 0;
}

static handle emit(struct generator *g, const struct term *term) {
    if (!term || g->out->error.kind) return 0;
    return g->terms[term->id].known ?: remember(g, term, compute(g, term));
}

/* ---- Passes over the inner loops ---- */

struct pass {
    handle loops[MAX_LOOPS], carried[MOST_FOLDS]; /* the last may be a scan's */
    int depth, count;
    size_t known;
};

/* Each part has as many whole tiles of the loop as any other. */
static void bound_part(struct generator *g, int loop, handle *start, handle *stop) {
    handle unit = integer(g, g->k->root->part_unit ?: size_of(g, loop));
    handle round = APPLY("multiply", g->count[g->k->part_loop], unit);
    handle tiles = APPLY("floor_divide",
                         APPLY("add", g->count[loop], subtract(g, round, integer(g, 1))), round);
    handle length = APPLY("multiply", tiles, unit);
    *start = APPLY("multiply", g->index[g->k->part_loop], length);
    *stop = APPLY("minimum", add(g, *start, length), g->count[loop]);
}

/* Replaces the carried values by those of the innermost loop. A product's depth comes last. */
static void open_pass(struct generator *g, struct pass *pass) {
    uint32_t rest = g->tiles->inner & ~g->tiles->fits;
    uint32_t last = g->tiles->depth < 0 ? 0 : 1U << g->tiles->depth;
    pass->known = g->known.count;
    while (rest) {
        int l = __builtin_ctz(rest & ~last ?: rest);
        rest &= ~(1U << l);
        handle operands[3 + MOST_FOLDS] = {integer(g, 0), g->count[l], integer(g, size_of(g, l))};
        if (l == g->k->spread) bound_part(g, l, &operands[0], &operands[1]);
        memcpy(operands + 3, pass->carried, sizeof pass->carried);
        handle loop = OP("for", LIST(operands, 3 + pass->count),
                         .stages = l == g->tiles->depth ? g->tiles->stages : 0);
        pass->loops[pass->depth++] = loop;
        g->index[l] = tsr_tile_argument(g->out, loop, 0);
        for (int c = 0; c < pass->count; c++)
            pass->carried[c] = tsr_tile_argument(g->out, loop, 1 + c);
    }
}

static void close_pass(struct generator *g, struct pass *pass) {
    if (pass->depth || kernel_has_product(g->k)) forget_from(g, pass->known);
    while (pass->depth--) {
        OP("yield", LIST(pass->carried, pass->count));
        for (int c = 0; c < pass->count; c++)
            pass->carried[c] = tsr_tile_result(g->out, pass->loops[pass->depth], c);
    }
}

static handle identity_of(struct generator *g, const struct term *fold) {
    return constant(g, fold->dtype, tile_identity(fold->function, fold->dtype));
}

/* An axis of a whole tile. */
static tsr_coords axis_of(const struct generator *g, int loop) {
    return TSR_POINT(loop == g->column && g->row >= 0);
}

/* Opens a pass, and computes any scan in it. The pass carries the last element of each of the
 * scan's tiles to the next. */
static void open_pass_with_scan(struct generator *g, struct pass *pass) {
    const struct term *scan = g->scan;
    if (!scan || g->terms[scan->id].known) {
        open_pass(g, pass);
        return;
    }
    int loop = __builtin_ctz(g->tiles->inner);
    bool is_across = tile_loops(g) >> loop & 1;
    struct tile_number start = tile_identity(scan->function, scan->dtype);
    if (scan->function == FN_ADD) start.real = -0.0;
    handle first = constant(g, scan->dtype, start);
    if (scan->inputs[1])
        first = APPLY("where", emit(g, scan->inputs[2]), emit(g, scan->inputs[1]), first);
    handle *carried = &pass->carried[pass->count++];
    *carried = broadcast(g, first, ~(1U << loop));
    open_pass(g, pass);
    handle x = broadcast(g, emit(g, scan->inputs[0]), ~0U);
    if (is_across)
        x = with_function(g, OP("cumulative_max", TSR_OPERANDS(x), .axes = axis_of(g, loop)),
                          scan->function);
    *carried = remember(g, scan, APPLY(tile_functions[scan->function].name, *carried, x));
    if (!is_across) return;
    tsr_coords shape = shape_along(g, ~0U), offsets = {.count = shape.count};
    offsets.at[axis_of(g, loop).at[0]] = size_of(g, loop) - 1;
    shape.at[axis_of(g, loop).at[0]] = 1;
    handle last = OP("slice", LIST(carried, 1), .shape = shape, .offsets = offsets);
    *carried = reshape(g, last, shape_along(g, ~(1U << loop)));
}

/* Each lane has a total of its own until the pass has ended. Beside a product, the tiles are those
 * of its first operand. */
static void emit_reductions(struct generator *g, const struct term *const *folds, int count) {
    struct pass pass = {.count = count};
    uint32_t inner = g->tiles->inner;
    if (kernel_has_product(g->k)) g->column = g->tiles->depth;
    for (int f = 0; f < count; f++)
        pass.carried[f] = broadcast(g, identity_of(g, folds[f]), ~0U);
    open_pass_with_scan(g, &pass);
    for (int f = 0; f < count; f++) {
        handle x = masked(g, emit(g, folds[f]->inputs[0]), inner, identity_of(g, folds[f]));
        pass.carried[f] = pass.depth
                              ? APPLY(tile_functions[folds[f]->function].name, pass.carried[f], x)
                              : broadcast(g, x, ~0U);
    }
    close_pass(g, &pass);
    for (int f = 0; f < count; f++) {
        handle total = pass.carried[f];
        int loops[] = {g->column, g->row};
        for (int i = 0; i < 2; i++)
            if (loops[i] >= 0 && inner >> loops[i] & 1)
                total = with_function(
                    g,
                    OP("max", TSR_OPERANDS(total), .axes = axis_of(g, loops[i]), .keepdims = true),
                    folds[f]->function);
        remember(g, folds[f], reshape(g, total, shape_along(g, ~inner)));
    }
    g->column = g->tiles->column;
}

/* A load gives zeros past the end of its piece, so one that ends with the depth needs no mask. */
static handle emit_factor(struct generator *g, const struct term *x, int row, int column) {
    size_t known = g->known.count;
    uint32_t unbounded = 1U << g->tiles->depth;
    g->row = row, g->column = column;
    while (x->op == TERM_SAME)
        x = x->inputs[0];
    for (int d = 0; x->op == TERM_LOAD && d < x->dims; d++)
        if (g->k->operands[x->operand].exact[d] == g->tiles->depth) unbounded = 0;
    g->needs_zeros = !unbounded;
    handle zero = constant(g, x->dtype, (struct tile_number){0});
    handle tile = broadcast(g, masked(g, emit(g, x), unbounded, zero), ~0U);
    forget_from(g, known);
    g->row = g->tiles->row, g->column = g->tiles->column, g->needs_zeros = false;
    return tile;
}

static handle as_matrix(struct generator *g, handle x) {
    return g->row < 0 ? reshape(g, x, TSR_SHAPE(1, -1)) : x;
}

static void emit_product(struct generator *g, const struct term *product) {
    struct pass pass = {.count = 1,
                        .carried = {as_matrix(g, broadcast(g, identity_of(g, product), ~0U))}};
    open_pass(g, &pass);
    handle x = as_matrix(g, emit_factor(g, product->inputs[0], g->row, g->tiles->depth));
    handle y = emit_factor(g, product->inputs[1], g->tiles->depth, g->column);
    pass.carried[0] = APPLY("mma", x, y, pass.carried[0]);
    close_pass(g, &pass);
    remember(g, product, reshape(g, pass.carried[0], shape_along(g, ~0U)));
}

static bool is_fold(const struct term *term) {
    return term->op == TERM_REDUCE || term->op == TERM_PRODUCT;
}

static int level_of(struct generator *g, const struct term *term) {
    if (!term) return 1;
    int *level = &g->terms[term->id].level;
    if (*level) return *level;
    int deepest = 1;
    for (int i = 0; i < 3; i++)
        deepest = (int)max64(deepest, level_of(g, term->inputs[i]));
    for (int d = 0; d < term->dims; d++)
        deepest = (int)max64(deepest, level_of(g, term->at[d].base));
    return *level = deepest + is_fold(term);
}

static void emit_folds(struct generator *g) {
    for (int level = 2, found = 1; found; level++) {
        const struct term *folds[MOST_FOLDS];
        int count = found = 0;
        EACH_TERM(term, g->k) {
            if (!is_fold(term) || level_of(g, term) != level) continue;
            found++;

            if (term->op == TERM_PRODUCT)
                emit_product(g, term);
            else
                folds[count++] = term;
        }
        if (count) emit_reductions(g, folds, count);
    }
}

static bool is_store_of(const struct generator *g, const struct term *term, bool is_inner) {
    return term->op == TERM_STORE && !!(term->loops & g->tiles->inner) == is_inner;
}

/* A store may overwrite what the kernel loads, so every value is computed first. */
static void emit_values(struct generator *g, bool are_inner) {
    EACH_TERM(term, g->k)
        for (int part = 0; is_store_of(g, term, are_inner) && term->inputs[part]; part++)
            emit(g, term->inputs[part]);
}

static void emit_stores(struct generator *g, bool are_inner) {
    EACH_TERM(term, g->k)
        for (int part = 0; is_store_of(g, term, are_inner) && term->inputs[part]; part++)
            emit_store(g, term, part);
}

static void emit_block(struct generator *g) {
    bool has_pass = false;
    EACH_TERM(term, g->k) {
        if (term->op == TERM_SCAN) g->scan = term;
        has_pass |= is_store_of(g, term, true);
    }
    emit_folds(g);
    emit_values(g, false);
    if (has_pass) {
        struct pass pass = {0};
        open_pass_with_scan(g, &pass);
        emit_values(g, true);
        emit_stores(g, true);
        close_pass(g, &pass);
    }
    emit_stores(g, false);
}

tsr_tile_kernel *kernel_generate(const struct kernel *k, const struct tiles *tiles,
                                 scalar_list *scalars) {
    struct generator generator = {k,
                                  tiles,
                                  (tsr_tile_create)(kernel_name(k), k->root->site),
                                  k->root->site,
                                  scalars,
                                  .row = tiles->row,
                                  .column = tiles->column,
                                  .terms = NEW_ARRAY(struct term_state, (size_t)k->term_count)},
                     *g = &generator;
    g->out->is_general = true;
    declare_arguments(g);
    handle extents[TSR_MAX_AXES];
    tsr_coords steps = {0};
    uint32_t outer = loops_nonunit(&k->loops) & ~tiles->inner;
    EACH_BIT(l, outer) {
        extents[steps.count] = g->count[l];
        steps.at[steps.count++] = size_of(g, l);
    }
    handle grid = OP("grid", LIST(extents, steps.count), .steps = steps);
    EACH_BIT(l, outer)
        g->index[l] = tsr_tile_argument(g->out, grid, __builtin_popcount(outer & ((1U << l) - 1)));
    emit_block(g);
    OP("yield");
    free(g->terms);
    VEC_FREE(&g->known);
    VEC_FREE(&g->offsets);
    return g->out;
}
