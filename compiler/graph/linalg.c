/* Exporting a function to MLIR's own dialects.
 *
 * A node becomes a linalg.generic, whose loops and indexing maps are the node's. Updates, scatters
 * and scans write in order, so they become nests of scf.for. In each body the operands are %x0, %x1
 * and so on, and the result is %r. Layouts are dropped, and indices are not checked. */
#include "compiler/graph/make.h"
#include "compiler/tile/mlir.h"

#include <inttypes.h>

/* ---- Types ---- */

/* MLIR's arithmetic takes integers with no sign. */
static struct short_text element_type(tsr_dtype dtype) {
    bool is_unsigned = kind_of(dtype) == KIND_UNSIGNED;
    return tile_dtype_spelling(is_unsigned ? tile_dtype_find(KIND_SIGNED, dtype_table[dtype].size)
                                           : dtype);
}

static struct short_text type_of(const struct expr *x) {
    return mlir_tensor_type(element_type(x->dtype).text, &x->shape);
}

#define NAME(x) expr_name(x).text
#define TYPE(x) type_of(x).text
#define ELEMENT(dtype) element_type(dtype).text

/* ---- Arithmetic ----
 *
 * A recipe has a statement on each line, to which the type is added. It makes %f of %a, %b and %c.
 * $ stands for the type, and ~ for "s" or "u" by its sign. A function with none is in `math`. */

#define ZERO_REAL "%zero = arith.constant 0.0\n"
#define DIVISION_OF_REALS                                                                          \
    ZERO_REAL "%rest = arith.remf %a, %b\n%p = math.copysign %rest, %b\n"                          \
              "%differ = arith.cmpf one, %p, %rest\n%more = arith.addf %rest, %b\n"                \
              "%m = arith.select %differ, %more, %p\n"
#define DIVISION_OF_INTEGERS                                                                       \
    "%zero = arith.constant 0\n%one = arith.constant 1\n%none = arith.cmpi eq, %b, %zero\n"        \
    "%d = arith.select %none, %one, %b\n%q = arith.div~i %a, %d\n%rest = arith.rem~i %a, %d\n"     \
    "%signs = arith.xori %rest, %d\n%below = arith.cmpi ~lt, %signs, %zero\n"                      \
    "%lost = arith.select %below, %rest, %zero\n%differ = arith.cmpi ne, %lost, %zero\n"
#define SHIFT "%zero = arith.constant 0\n%all = arith.constant -1\n%top = math.ctpop %all\n"

// clang-format off
static const struct {
    const char *for_reals, *for_others;
} recipes[FN_COUNT] = {
    [FN_ADD] = {"%f = arith.addf %a, %b", "%f = arith.addi %a, %b"},
    [FN_SUBTRACT] = {"%f = arith.subf %a, %b", "%f = arith.subi %a, %b"},
    [FN_MULTIPLY] = {"%f = arith.mulf %a, %b", "%f = arith.muli %a, %b"},
    [FN_DIVIDE] = {"%f = arith.divf %a, %b", NULL},
    [FN_FLOOR_DIVIDE] = {
        DIVISION_OF_REALS "%whole = arith.subf %a, %m\n%near = arith.divf %whole, %b\n"
        "%q = math.roundeven %near\n%none = arith.cmpf oeq, %b, %zero\n%plain = arith.divf %a, %b\n"
        "%f = arith.select %none, %plain, %q",
        DIVISION_OF_INTEGERS "%less = arith.subi %q, %one\n%floor = arith.select %differ, %less, %q\n"
        "%f = arith.select %none, %zero, %floor"},
    [FN_REMAINDER] = {
        DIVISION_OF_REALS "%f = math.copysign %m, %b",
        DIVISION_OF_INTEGERS "%more = arith.addi %rest, %d\n%f = arith.select %differ, %more, %rest"},
    [FN_POW] = {"%f = math.powf %a, %b", "%f = math.ipowi %a, %b"},
    [FN_MAXIMUM] = {"%f = arith.maximumf %a, %b", "%f = arith.max~i %a, %b"},
    [FN_MINIMUM] = {"%f = arith.minimumf %a, %b", "%f = arith.min~i %a, %b"},
    [FN_FMAX] = {"%f = arith.maxnumf %a, %b", NULL},
    [FN_FMIN] = {"%f = arith.minnumf %a, %b", NULL},
    [FN_NEGATIVE] = {"%f = arith.negf %a", "%zero = arith.constant 0\n%f = arith.subi %zero, %a"},
    [FN_ABS] = {"%f = math.absf %a", "%f = math.absi %a"},
    [FN_AND] = {NULL, "%f = arith.andi %a, %b"},
    [FN_OR] = {NULL, "%f = arith.ori %a, %b"},
    [FN_XOR] = {NULL, "%f = arith.xori %a, %b"},
    [FN_LEFT_SHIFT] = {NULL, SHIFT "%fits = arith.cmpi ult, %b, %top\n%s = arith.shli %a, %b\n"
                             "%f = arith.select %fits, %s, %zero"},
    [FN_RIGHT_SHIFT] = {NULL, SHIFT "%fits = arith.cmpi ult, %b, %top\n%s = arith.shr~i %a, %b\n"
                              "%below = arith.cmpi ~lt, %a, %zero\n%e = arith.select %below, %all, %zero\n"
                              "%f = arith.select %fits, %s, %e"},
    [FN_EQUAL] = {"%f = arith.cmpf oeq, %a, %b", "%f = arith.cmpi eq, %a, %b"},
    [FN_NOT_EQUAL] = {"%f = arith.cmpf une, %a, %b", "%f = arith.cmpi ne, %a, %b"},
    [FN_LESS] = {"%f = arith.cmpf olt, %a, %b", "%f = arith.cmpi ~lt, %a, %b"},
    [FN_LESS_EQUAL] = {"%f = arith.cmpf ole, %a, %b", "%f = arith.cmpi ~le, %a, %b"},
    [FN_WHERE] = {"%f = arith.select %a, %b, %c", "%f = arith.select %a, %b, %c"},
    [FN_HYPOT] = {"%z = complex.create %a, %b : complex<$>\n%f = complex.abs %z : complex<$>", NULL},
    [FN_RSQRT] = {"%one = arith.constant 1.0\n%s = math.sqrt %a\n%f = arith.divf %one, %s", NULL},
    [FN_ROUND] = {"%f = math.roundeven %a", NULL},
};
// clang-format on

static void put_recipe(FILE *out, enum tile_function function, tsr_dtype dtype) {
    const struct tile_function_info *info = &tile_functions[function];
    const char *at =
        dtype_is_real(dtype) ? recipes[function].for_reals : recipes[function].for_others;
    if (!at)
        fprintf(out, "    %%f = math.%s %%a%s : %s\n", info->name, info->arity > 1 ? ", %b" : "",
                ELEMENT(dtype));
    while (at && *at) {
        bool has_type = false;
        for (fputs("    ", out); *at && *at != '\n'; at++) {
            has_type |= *at == '$';
            if (*at == '$')
                fputs(ELEMENT(dtype), out);
            else
                fputc(*at != '~' ? *at : kind_of(dtype) == KIND_SIGNED ? 's' : 'u', out);
        }
        fprintf(out, has_type ? "\n" : " : %s\n", ELEMENT(dtype));
        at += *at == '\n';
    }
}

/* Between two floats of one size, the way is through f32. */
static void put_conversion(FILE *out, const char *to_name, tsr_dtype to, const char *name,
                           tsr_dtype from) {
    bool to_real = dtype_is_real(to), is_real = dtype_is_real(from);
    bool is_signed = kind_of(from) == KIND_SIGNED;
    size_t size = from == TSR_BOOL ? 0 : dtype_table[from].size, to_size = dtype_table[to].size;
    if (to != from && to == TSR_BOOL) {
        fprintf(out, "    %%zero = arith.constant 0%s : %s\n", is_real ? ".0" : "", ELEMENT(from));
        fprintf(out, "    %s = arith.cmp%s, %s, %%zero : %s\n", to_name, is_real ? "f une" : "i ne",
                name, ELEMENT(from));
        return;
    }
    if (to != from && is_narrow(to) && is_narrow(from)) {
        put_conversion(out, "%wide", TSR_F32, name, from);
        put_conversion(out, to_name, to, "%wide", TSR_F32);
        return;
    }
    const char *operation = to_real && !is_real ? (is_signed ? "sitofp" : "uitofp")
                            : is_real && !to_real
                                ? (kind_of(to) == KIND_SIGNED ? "fptosi" : "fptoui")
                            : to == from || to_size == size ? "bitcast"
                            : to_size < size                ? (is_real ? "truncf" : "trunci")
                            : is_real                       ? "extf"
                            : is_signed                     ? "extsi"
                                                            : "extui";
    fprintf(out, "    %s = arith.%s %s : %s to %s\n", to_name, operation, name, ELEMENT(from),
            ELEMENT(to));
}

/* Makes %r by a function of the named values, of which the last has the type `dtype`. */
static void put_function(FILE *out, enum tile_function function, tsr_dtype dtype,
                         const char *const *operands) {
    const struct tile_function_info *info = &tile_functions[function];
    for (int o = 0; o < 3 && o < info->arity; o++) {
        tsr_dtype given = function == FN_WHERE && !o ? TSR_BOOL : dtype;
        put_conversion(out, (char[]){'%', (char)('a' + o), 0}, widened(given), operands[o], given);
    }
    put_recipe(out, function, widened(dtype));
    tsr_dtype result = info->flags & GIVES_BOOL ? TSR_BOOL : dtype;
    put_conversion(out, "%r", result, "%f", widened(result));
}

/* ---- Indices; the loops' are %i0, %i1 and so on ---- */

static void put_loop_list(FILE *out, int count) {
    for (int l = 0; l < count; l++)
        fprintf(out, "%s%%i%d", l ? ", " : "", l);
}

/* Defines the coordinates %j0, %j1 and so on. Input i of the node has been read into %x<i>. */
static void put_coordinates(FILE *out, const struct index_map *map, const tsr_coords *shape,
                            int loop_count) {
    for (int d = 0; d < map->count; d++) {
        if (map->at[d].loop == LOOP_DATA) {
            fprintf(out, "    %%k%d = arith.index_cast %%x%" PRId64 " : i64 to index\n", d,
                    map->at[d].offset);
            fprintf(out, "    %%j%d = affine.apply affine_map<(k) -> (k mod %" PRId64 ")>(%%k%d)\n",
                    d, shape->at[d], d);
            continue;
        }
        fprintf(out, "    %%j%d = affine.apply ", d);
        index_map_print(out, &(struct index_map){1, {map->at[d]}}, loop_count);
        fputc('(', out);
        put_loop_list(out, loop_count);
        fputs(")\n", out);
    }
}

/* "tensor[%j0, %j1] : type", with `letter` for j. */
static void put_element(FILE *out, const char *tensor, char letter, const struct expr *like) {
    fprintf(out, "%s[", tensor);
    for (int d = 0; d < like->shape.count; d++)
        fprintf(out, "%s%%%c%d", d ? ", " : "", letter, d);
    fprintf(out, "] : %s\n", TYPE(like));
}

/* ---- linalg.generic ---- */

static void put_body(FILE *out, const struct expr *x, int loop_count) {
    const struct expr *last = x->input_count ? x->inputs[x->input_count - 1] : x;
    const char *element = "%x0";
    if (x->op == EXPR_IOTA || x->op == EXPR_VIEW || x->op == EXPR_GATHER)
        for (int l = 0; l < loop_count; l++)
            fprintf(out, "    %%i%d = linalg.index %d : index\n", l, l);
    if (x->op == EXPR_IOTA) {
        fputs("    %r = arith.index_cast %i0 : index to i64\n", out);
    } else if (x->op == EXPR_VIEW || x->op == EXPR_GATHER) {
        put_coordinates(out, x->maps, &x->inputs[0]->shape, loop_count);
        fputs("    %r = tensor.extract ", out);
        put_element(out, NAME(x->inputs[0]), 'j', x->inputs[0]);
    } else if (x->op == EXPR_MAP) {
        put_function(out, x->function, last->dtype, (const char *[]){"%x0", "%x1", "%x2"});
    } else if (x->op == EXPR_REDUCE || x->op == EXPR_CONTRACT) {
        if (x->op == EXPR_CONTRACT) {
            put_conversion(out, "%u", x->dtype, "%x0", last->dtype);
            put_conversion(out, "%v", x->dtype, "%x1", last->dtype);
            fprintf(out, "    %s = arith.mul%c %%u, %%v : %s\n", element = "%term",
                    dtype_is_real(x->dtype) ? 'f' : 'i', ELEMENT(x->dtype));
        }
        put_function(out, x->function, x->dtype, (const char *[3]){"%old", element});
    } else if (x->op == EXPR_COMPLEX) {
        fprintf(out, "    %%r = complex.create %%x0, %%x1 : %s\n", ELEMENT(x->dtype));
    } else if (x->op == EXPR_REAL || x->op == EXPR_IMAG) {
        fprintf(out, "    %%r = complex.%s %%x0 : %s\n", x->op == EXPR_REAL ? "re" : "im",
                ELEMENT(last->dtype));
    } else if (x->op == EXPR_BITCAST) {
        fprintf(out, "    %%r = arith.bitcast %%x0 : %s to %s\n", ELEMENT(last->dtype),
                ELEMENT(x->dtype));
    } else {
        put_conversion(out, "%r", x->dtype, "%x0", last->dtype);
    }
}

static void put_start(FILE *out, const struct expr *x) {
    if (x->op != EXPR_REDUCE && x->op != EXPR_CONTRACT) {
        fprintf(out, "  %%start%d = tensor.empty() : %s\n", x->position, TYPE(x));
        return;
    }
    struct tile_number identity = tile_identity(x->function, x->dtype);
    if (dtype_is_real(x->dtype))
        dtype_table[x->dtype].from_doubles(&identity.integer, &identity.real, 1);
    fprintf(out, "  %%start%d = arith.constant ", x->position);
    expr_print_values(out, &(struct expr){.dtype = x->dtype, .size = 1, .data = &identity.integer});
    fprintf(out, " : %s\n", TYPE(x));
}

/* What a view or a gather indexes is read in the body, and so is no operand. */
static void put_generic(FILE *out, const struct expr *x) {
    struct loops loops = expr_loops(x);
    int first = x->op == EXPR_VIEW || x->op == EXPR_GATHER;
    put_start(out, x);
    fprintf(out, "  %s = linalg.generic {indexing_maps = [", NAME(x));
    for (int i = first; i <= x->input_count; i++) {
        struct index_map map = i < x->input_count ? expr_input_map(x, i) : expr_result_map(x, 0);
        if (i > first) fputs(", ", out);
        index_map_print(out, &map, loops.count);
    }
    fputs("], iterator_types = [", out);
    for (int l = 0; l < loops.count; l++)
        fprintf(out, "%s\"%s\"", l ? ", " : "", loops.reduced >> l & 1 ? "reduction" : "parallel");
    fputs("]}", out);
    for (int i = first; i < x->input_count; i++)
        fprintf(out, "%s%s", i > first ? ", " : " ins(", NAME(x->inputs[i]));
    for (int i = first; i < x->input_count; i++)
        fprintf(out, "%s%s%s", i > first ? ", " : " : ", TYPE(x->inputs[i]),
                i == x->input_count - 1 ? ")" : "");
    fprintf(out, " outs(%%start%d : %s) {\n  ^body(", x->position, TYPE(x));
    for (int i = first; i < x->input_count; i++)
        fprintf(out, "%%x%d: %s, ", i, ELEMENT(x->inputs[i]->dtype));
    fprintf(out, "%%old: %s):\n", ELEMENT(x->dtype));
    put_body(out, x, loops.count);
    fprintf(out, "    linalg.yield %%r : %s\n  } -> %s", ELEMENT(x->dtype), TYPE(x));
}

/* ---- Loops that write in order ---- */

static void put_write(FILE *out, const struct expr *x, const char *tensor) {
    struct index_map map = expr_result_map(x, 0);
    bool scans = x->op == EXPR_SCAN;
    if (scans) map.at[__builtin_ctz(x->axes)].offset = -1;
    for (int i = !scans; i < x->input_count; i++) {
        fprintf(out, "    %%x%d = tensor.extract ", i);
        put_element(out, NAME(x->inputs[i]), 'i', x->inputs[i]);
    }
    put_coordinates(out, &map, &x->shape, x->inputs[!scans]->shape.count);
    if (x->function) {
        fputs("    %old = tensor.extract ", out);
        put_element(out, tensor, 'j', x);
        put_function(out, x->function, x->dtype, (const char *[3]){"%old", scans ? "%x0" : "%x1"});
    }
    fprintf(out, "    %%t0 = tensor.insert %s into ", x->function ? "%r" : "%x1");
    put_element(out, tensor, scans ? 'i' : 'j', x);
}

/* The outermost loop runs once, so that a write of one element has a scope of its own too. */
static void put_loops(FILE *out, const struct expr *x) {
    struct loops loops = expr_loops(x);
    fprintf(out, "  %s = scf.for %%once = %%c0 to %%c1 step %%c1 iter_args(%%s0 = %s) -> %s {\n",
            NAME(x), NAME(x->inputs[0]), TYPE(x));
    for (int l = 0; l < loops.count; l++) {
        fprintf(out, "    %%n%d = arith.constant %" PRId64 " : index\n", l, loops.extents[l]);
        fprintf(out, "    %%t%d = scf.for %%i%d = %%c%u to %%n%d step %%c1", loops.count - l, l,
                x->axes >> l & 1, l);
        fprintf(out, " iter_args(%%s%d = %%s%d) -> %s {\n", l + 1, l, TYPE(x));
    }
    char innermost[16];
    snprintf(innermost, sizeof innermost, "%%s%d", loops.count);
    put_write(out, x, innermost);
    for (int l = 0; l <= loops.count; l++)
        fprintf(out, "    scf.yield %%t%d : %s\n%s", l, TYPE(x),
                l < loops.count ? "    }\n" : "  }");
}

/* ---- Functions ---- */

static void put_node(FILE *out, const struct expr *x) {
    if (x->op == EXPR_VALUE) {
        fprintf(out, "  %s = arith.constant ", NAME(x));
        expr_print_values(out, x);
        fprintf(out, " : %s", TYPE(x));
    } else if (x->op == EXPR_SHARD || x->op == EXPR_MARK) {
        fprintf(out, "  %s = tensor.cast %s : %s to %s", NAME(x), NAME(x->inputs[0]), TYPE(x),
                TYPE(x));
    } else if (x->op == EXPR_RESHAPE) {
        struct expr shape = {.dtype = TSR_I64,
                             .shape = {1, {x->shape.count}},
                             .size = x->shape.count,
                             .data = x->shape.at};
        fprintf(out, "  %%shape%d = arith.constant ", x->position);
        expr_print_values(out, &shape);
        fprintf(out, " : %s\n  %s = tensor.reshape %s(%%shape%d) : (%s, %s) -> %s", TYPE(&shape),
                NAME(x), NAME(x->inputs[0]), x->position, TYPE(x->inputs[0]), TYPE(&shape),
                TYPE(x));
    } else if (x->op == EXPR_UPDATE || x->op == EXPR_SCATTER || x->op == EXPR_SCAN) {
        put_loops(out, x);
    } else {
        put_generic(out, x);
    }
    mlir_put_site(out, x->site);
}

char *function_export(const struct function *function, const char *name, struct error *error) {
    TILE_NUMBER_SCOPE;
    struct expr_order order = expr_sort(function->results, function->result_count, NULL);
    for (int n = 0; n < order.count; n++) {
        const struct expr *x = order.at[n];
        if (x->op != EXPR_CALL) continue;
        error_format(error, TSR_ERROR_ARGUMENT, "%s%s has no definition in linalg",
                     x->call->kind->name, site_text(x->site).text);
        free(order.at);
        return NULL;
    }
    struct tile_text text;
    FILE *out = tile_text_open(&text);
    function_print_start(out, function, name, type_of);
    fputs("  %c0 = arith.constant 0 : index\n  %c1 = arith.constant 1 : index\n", out);
    for (int n = 0; n < order.count; n++)
        if (order.at[n]->op != EXPR_PARAMETER) put_node(out, order.at[n]);
    function_print_end(out, function, type_of);
    free(order.at);
    return tile_text_close(&text);
}
