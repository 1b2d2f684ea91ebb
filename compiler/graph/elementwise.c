/* Elementwise functions. NumPy's rules for real types, and the composed functions, are Tile IR's.
 */
#include "compiler/graph/arithmetic.h"
#include "compiler/graph/make.h"

/* ---- Promotion ---- */

static tsr_tile_type type_of(const struct expr *x) {
    return (tsr_tile_type){dtype_table[x->dtype].part, .weak = x->flags & EXPR_IS_WEAK};
}

/* Complex numbers are promoted as their parts are. */
static tsr_tile_type common_part(const expr *xs, int count, bool *is_complex) {
    tsr_tile_type type = type_of(xs[0]);
    *is_complex = dtype_is_complex(xs[0]->dtype);
    for (int i = 1; i < count; i++) {
        *is_complex |= dtype_is_complex(xs[i]->dtype);
        if (xs[i]->dtype != type.dtype || type.weak) type = tile_promote(type, type_of(xs[i]));
    }
    return type;
}

tsr_dtype expr_common_type(const expr *xs, int count) {
    bool is_complex;
    tsr_dtype part = common_part(xs, count, &is_complex).dtype;
    return is_complex ? complex_of(part) : part;
}

/* ---- Primitive functions ---- */

/* It is still weak, unlike a conversion. */
static expr complex_number(struct expr_builder *b, expr x) {
    return dtype_is_complex(x->dtype) ? x : expr_complex(b, MUL(x, REAL(1)), REAL(0));
}

static expr apply_to_complex(struct expr_builder *b, const char *name, const expr *xs, int count) {
    int first = count == 3 && !strcmp(name, "where");
    tsr_dtype dtype = expr_common_type(xs + first, count - first);
    bool are_numbers = !first;
    for (int i = 0; i < count; i++)
        are_numbers = are_numbers && xs[i]->flags & EXPR_IS_WEAK;
    expr operands[3] = {0};
    for (int i = 0; i < count; i++)
        operands[i] = are_numbers ? complex_number(b, xs[i])
                                  : expr_convert(b, xs[i], i < first ? TSR_BOOL : dtype);
    return complex_apply(b, name, operands);
}

/* A weak integer is compared by its value, even with a type that cannot hold it. */
static bool overflows_comparison(struct expr_builder *b, const struct expr *x, tsr_dtype dtype) {
    if (!(x->flags & EXPR_IS_WEAK) || !dtype_is_integer(x->dtype) || !dtype_is_integer(dtype) ||
        x->dtype == dtype)
        return false;
    expr_would_inspect(b, x);
    return !x->data || x->dtype == TSR_U64 ||
           !tile_dtype_holds(dtype, dtype_read_integer(x->dtype, x->data));
}

static void check_exponents(struct expr_builder *b, expr y) {
    if (kind_of(y->dtype) != KIND_SIGNED) return;
    expr_would_inspect(b, y);
    if (!expr_on_host(y, &(tsr_strided){0})) return;
    expr least = expr_reduce(b, y, FN_MINIMUM, ~0U);
    if (expr_on_host(least, &(tsr_strided){0}) && expr_read_integer(b, least) < 0)
        EXPR_FAIL(VALUE, "integers cannot be raised to a negative power");
}

/* Squares and cubes are products, as they are in Tile IR. */
static expr small_power(struct expr_builder *b, expr x, expr y) {
    double exponent;
    check_exponents(b, y);
    if (y->shape.count) return NULL;
    expr_would_inspect(b, y);
    if (!expr_is_number(y, &exponent)) return NULL;
    if (exponent == 2) return EXPR2(MULTIPLY, x, x);
    bool is_cube = exponent == 3 && dtype_is_c_floating(x->dtype);
    return is_cube ? EXPR2(MULTIPLY, EXPR2(MULTIPLY, x, x), x) : NULL;
}

expr expr_map(struct expr_builder *b, enum tile_function function, expr x, expr y, expr z) {
    const struct tile_function_info *info = &tile_functions[function];
    expr operands[] = {x, y, z};
    int count = z ? 3 : y ? 2 : 1, first = function == FN_WHERE;
    bool is_complex, gives_bool = info->flags & GIVES_BOOL;
    tsr_tile_type type = common_part(operands + first, count - first, &is_complex);
    if (is_complex) return apply_to_complex(b, info->name, operands, count);
    if (count == 1 && tile_function_is_identity(function, type.dtype)) return x;

    tsr_dtype dtype = tile_working_type(function, type);
    for (int i = 0; gives_bool && i < count; i++)
        if (overflows_comparison(b, operands[i], dtype))
            dtype = tile_promote((tsr_tile_type){.dtype = dtype},
                                 (tsr_tile_type){.dtype = operands[i]->dtype})
                        .dtype;
    function = tile_function_on(function, dtype);
    if (!(tile_functions[function].flags >> kind_of(dtype) & 1))
        EXPR_FAIL(TYPE, "%s cannot take %s", info->name, dtype_table[dtype].name);
    struct expr map = {.op = EXPR_MAP,
                       .flags = type.weak ? x->flags & EXPR_IS_WEAK : 0,
                       .dtype = gives_bool ? TSR_BOOL : dtype,
                       .shape = expr_common_shape(b, operands, count),
                       .function = function,
                       .input_count = count,
                       .inputs = operands};
    for (int i = 0; i < count; i++) {
        operands[i] = expr_coerce(b, operands[i], i < first ? TSR_BOOL : dtype);
        if (operands[i]->shape.count) operands[i] = expr_broadcast(b, operands[i], map.shape);
    }
    expr power = function == FN_POW ? small_power(b, operands[0], operands[1]) : NULL;
    return power ?: expr_make(b, map);
}

/* ---- Functions by name ---- */

typedef struct expr_builder composer;
typedef expr value;
#define MAP1 EXPR1
#define MAP2 EXPR2
#define WHERE EXPR_WHERE
#define CONVERT(x, dtype) expr_coerce(b, x, dtype)
#define BITCAST(x, dtype) expr_bitcast(b, x, dtype)
#define REFUSE_TYPE(text) EXPR_FAIL(TYPE, text)

static expr weak_false(struct expr_builder *b) {
    return expr_bool(b, false);
}

#include "compiler/tile/composites.h"

/* The numbers of functions: first Tile IR's primitives, then its composites, and then these. */
enum { FOUND_REAL = FN_COUNT + COUNT_OF(composites), FOUND_IMAG, FOUND_CONJ };

int expr_elementwise_find(const char *name, int *arity) {
    static const char *const parts[] = {"real", "imag", "conj"};
    *arity = 1;
    for (int p = 0; p < (int)COUNT_OF(parts); p++)
        if (!strcmp(name, parts[p])) return FOUND_REAL + p;
    const struct composite *composite = find_composite(name);
    enum tile_function function = find_function(name);
    *arity = composite ? composite->arity : tile_functions[function].arity;
    return composite ? FN_COUNT + (int)(composite - composites) : (int)function;
}

expr expr_elementwise(struct expr_builder *b, int found, const expr *xs) {
    if (found == FOUND_REAL) return expr_real_part(b, xs[0]);
    if (found == FOUND_IMAG) return expr_imag_part(b, xs[0]);
    if (found == FOUND_CONJ)
        return dtype_is_complex(xs[0]->dtype) ? complex_apply(b, "conj", xs) : xs[0];
    const struct composite *composite = found < FN_COUNT ? NULL : &composites[found - FN_COUNT];
    int arity = composite ? composite->arity : tile_functions[found].arity;
    if (!composite)
        return expr_map(b, (enum tile_function)found, xs[0], arity > 1 ? xs[1] : NULL,
                        arity > 2 ? xs[2] : NULL);
    expr three[] = {xs[0], xs[arity > 1], xs[arity > 2 ? 2 : 0]};
    if (dtype_is_complex(expr_common_type(three, 3)) &&
        strncmp(composite->name, "logical_", 8) != 0)
        return apply_to_complex(b, composite->name, three, 3);
    /* NumPy's reciprocal of an integer is rounded towards zero. */
    if (composite->compose == compose_reciprocal && dtype_is_integer(xs[0]->dtype))
        return EXPR_WHERE(EXPR2(EQUAL, EXPR1(ABS, xs[0]), INTEGER(1)), xs[0], INTEGER(0));
    return composite->compose(b, three[0], three[1], three[2]);
}

expr expr_apply(struct expr_builder *b, const char *name, expr x, expr y, expr z) {
    return expr_elementwise(b, expr_elementwise_find(name, &(int){0}), (expr[]){x, y ?: x, z ?: x});
}
