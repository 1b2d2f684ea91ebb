/* Printing a function in MLIR's generic syntax.
 *
 *   func.func @"step"(%arg0: tensor<8xf64>) -> (tensor<7xf64>) {
 *     %1 = "tessera.graph.view"(%arg0) {maps = [affine_map<(d0) -> (d0 + 1)>]}
 *              : (tensor<8xf64>) -> (tensor<7xf64>) loc("heat.py":11:0)
 *     return %1 : tensor<7xf64>
 *   } */
#include "compiler/graph/make.h"
#include "compiler/tile/mlir.h"

#include <inttypes.h>

/* ---- What linalg.c shares ---- */

struct short_text expr_name(const struct expr *x) {
    struct short_text name;
    bool is_argument = x->op == EXPR_PARAMETER;
    snprintf(name.text, sizeof name.text, is_argument ? "%%arg%d" : "%%%d",
             is_argument ? x->number : x->position);
    return name;
}

void index_map_print(FILE *out, const struct index_map *map, int loop_count) {
    fputs("affine_map<(", out);
    for (int l = 0; l < loop_count; l++)
        fprintf(out, "%sd%d", l ? ", " : "", l);
    fputs(")", out);
    int symbols = 0;
    for (int d = 0; d < map->count; d++)
        if (map->at[d].loop < LOOP_NONE) fprintf(out, "%ss%d", symbols++ ? ", " : "[", d);
    fputs(symbols ? "] -> (" : " -> (", out);
    for (int d = 0; d < map->count; d++) {
        struct index index = map->at[d];
        if (d) fputs(", ", out);
        if (index.loop < LOOP_NONE) fprintf(out, "s%d", d);
        if (index.loop == LOOP_NONE) fprintf(out, "%" PRId64, index.offset);
        if (index.loop < 0) continue;
        fprintf(out, "d%d", index.loop);
        if (index.step != 1) fprintf(out, " * %" PRId64, index.step);
        if (index.offset) fprintf(out, " + %" PRId64, index.offset);
    }
    fputs(")>", out);
}

/* One real number is in decimal. Anything else is its bytes, in which MLIR packs bools as bits. */
void expr_print_values(FILE *out, const struct expr *x) {
    const unsigned char *bytes = x->data;
    double real = 0;
    if (x->size == 1 && dtype_is_real(x->dtype)) dtype_table[x->dtype].to_doubles(&real, bytes, 1);
    fputs("dense<", out);
    if (x->size == 1 && dtype_is_real(x->dtype) && real - real == 0) {
        mlir_put_real(out, real);
    } else if (x->size == 1 && x->dtype == TSR_BOOL) {
        fputs(*bytes ? "true" : "false", out);
    } else if (x->size == 1 && kind_of(x->dtype) == KIND_SIGNED) {
        fprintf(out, "%" PRId64, dtype_read_integer(x->dtype, bytes));
    } else if (x->size) {
        fputs("\"0x", out);
        size_t size = expr_bytes(x), group = x->dtype == TSR_BOOL ? 8 : 1;
        for (size_t at = 0; at < size; at += group) {
            unsigned byte = 0;
            for (size_t bit = 0; bit < group && at + bit < size; bit++)
                byte |= (unsigned)bytes[at + bit] << bit;
            fprintf(out, "%02X", byte);
        }
        fputc('"', out);
    }
    fputc('>', out);
}

static void put_layout(FILE *out, const char *key, const struct expr *x) {
    fprintf(out, "%s = ", key);
    mlir_put_string(out, sharding_text(x->sharding, x->shape.count).text);
}

void function_print_start(FILE *out, const struct function *function, const char *name,
                          type_spelling *type) {
    fputs("func.func @", out);
    mlir_put_string(out, name);
    fputc('(', out);
    for (int p = 0; p < function->parameter_count; p++) {
        const struct expr *x = function->parameters[p];
        fprintf(out, "%s%s: %s", p ? ", " : "", expr_name(x).text, type(x).text);
        if (!x->sharding || !x->sharding->mesh) continue;
        put_layout(out, " {tessera.layout", x);
        fputc('}', out);
    }
    fputs(") -> (", out);
    for (int r = 0; r < function->result_count; r++)
        fprintf(out, "%s%s", r ? ", " : "", type(function->results[r]).text);
    fputs(") {\n", out);
}

void function_print_end(FILE *out, const struct function *function, type_spelling *type) {
    fputs("  return", out);
    for (int r = 0; r < function->result_count; r++)
        fprintf(out, "%s %s", r ? "," : "", expr_name(function->results[r]).text);
    for (int r = 0; r < function->result_count; r++)
        fprintf(out, "%s %s", r ? "," : " :", type(function->results[r]).text);
    fputs("\n}\n", out);
}

/* ---- The dialect tessera.graph ---- */

static struct short_text type_of(const struct expr *x) {
    if (x->op == EXPR_CALL) return (struct short_text){"!tessera.graph.results"};
    return mlir_tensor_type(tile_dtype_spelling(x->dtype).text, &x->shape);
}

static void put_attributes(FILE *out, const struct expr *x) {
    static const char *const marks[] = {"variable", "stop_gradient", "recompute"};
    int count = 0;
#define START(key) fprintf(out, "%s" key, count++ ? ", " : " {")
    if (x->op == EXPR_VALUE && x->data) {
        START("value = ");
        expr_print_values(out, x);
        fprintf(out, " : %s", type_of(x).text);
    }
    if (x->call) {
        START("name = ");
        mlir_put_string(out, x->call->kind->name);
    }
    if (x->function)
        fprintf(out, "%sfunction = \"%s\"", count++ ? ", " : " {",
                tile_functions[x->function].name);
    if (x->axes) START("axes = ");
    for (int d = 0; x->axes >> d; d++)
        if (x->axes >> d & 1)
            fprintf(out, "%s%d%s", x->axes & ((1U << d) - 1) ? ", " : "[", d,
                    x->axes >> d == 1 ? "]" : "");
    for (int m = 0, maps = expr_map_count(x); m < maps; m++) {
        m ? fputs(", ", out) : START("maps = [");
        index_map_print(out, &x->maps[m], expr_loops(x).count);
        if (m == maps - 1) fputc(']', out);
    }
    if (x->op == EXPR_MAP) {
        fputs(", ", out);
        mlir_put_segments(out, "operand", (size_t)x->input_count, MLIR_MAP_SEGMENTS);
    }
    if (x->chunks) fprintf(out, ", chunks = %d", x->chunks);
    if (x->op == EXPR_RESULT) fprintf(out, " {number = %d}", x->number);
    if (x->op == EXPR_MARK) fprintf(out, " {mark = \"%s\"}", marks[x->number]);
    if (x->op == EXPR_SHARD) put_layout(out, count++ ? ", layout" : " {layout", x);
    if (count) fputc('}', out);
}

static void put_inputs(FILE *out, const struct expr *x, type_spelling *spell) {
    for (int i = 0; i < x->input_count; i++)
        fprintf(out, "%s%s", i ? ", " : "", spell(x->inputs[i]).text);
}

/* A call takes any number of inputs of any types, so they are joined in a tuple. */
static void put_node(FILE *out, const struct expr *x) {
    if (x->call) {
        fprintf(out, "  %%inputs%d = \"builtin.unrealized_conversion_cast\"(", x->position);
        put_inputs(out, x, expr_name);
        fputs(") : (", out);
        put_inputs(out, x, type_of);
        fputs(") -> tuple<", out);
        put_inputs(out, x, type_of);
        fputs(">\n", out);
    }
    fprintf(out, "  %%%d = \"tessera.graph.%s\"(", x->position, expr_op_names[x->op]);
    if (x->call)
        fprintf(out, "%%inputs%d", x->position);
    else
        put_inputs(out, x, expr_name);
    fputc(')', out);
    put_attributes(out, x);
    fputs(x->call ? " : (tuple<" : " : (", out);
    put_inputs(out, x, type_of);
    fprintf(out, "%s) -> %s", x->call ? ">" : "", type_of(x).text);
    mlir_put_site(out, x->site);
}

char *function_print(const struct function *function, const char *name) {
    TILE_NUMBER_SCOPE;
    struct tile_text text;
    FILE *out = tile_text_open(&text);
    struct expr_order order = expr_sort(function->results, function->result_count, NULL);
    function_print_start(out, function, name, type_of);
    for (int n = 0; n < order.count; n++)
        if (order.at[n]->op != EXPR_PARAMETER) put_node(out, order.at[n]);
    function_print_end(out, function, type_of);
    free(order.at);
    return tile_text_close(&text);
}
