/* Printing a kernel in MLIR's generic syntax. parse.c reads the same text.
 *
 *   "tessera.tile.kernel"() ({
 *     %0 = "tessera.tile.tensor"() {name = "x", extents = ["N"], privilege = "read"}
 *              : () -> memref<?xf32> loc("scale.py":3:0)
 *     ...
 *     "llvm.unreachable"() : () -> ()
 *   }) {name = "scale"} : () -> () loc("scale.py":2:0)
 *
 * A tile is a tensor<4x8xf32>, a tensor argument is a memref, and a shared buffer is a memref in
 * memory space 3. An attribute that is zero or empty is left out. */
#include "compiler/tile/mlir.h"

#include <inttypes.h>

static void put_type(FILE *out, const struct tile_type *type) {
    bool is_scalar = type->kind == TYPE_VALUE && !type->shape.count;
    if (!is_scalar) fputs(type->kind == TYPE_VALUE ? "tensor<" : "memref<", out);
    for (int d = 0; d < type->shape.count; d++) {
        if (type->shape.at[d] == TILE_DYNAMIC)
            fputs("?x", out);
        else
            fprintf(out, "%" PRId64 "x", type->shape.at[d]);
    }
    fputs(tile_dtype_spelling(type->dtype).text, out);
    if (!is_scalar) fputs(type->kind == TYPE_SHARED ? ", 3>" : ">", out);
}

static void put_attribute(FILE *out, const struct tile_node *node, enum tile_attribute attribute) {
    const struct tile_attribute_info *info = &tile_attributes[attribute];
    const void *field = tile_attribute_in(node, attribute);
    fprintf(out, "%s = ", info->name);
    if (info->form == FORM_INTEGER) fprintf(out, "%" PRId64, *(const int64_t *)field);
    if (info->form == FORM_CHOICE) mlir_put_string(out, info->choice(*(const int64_t *)field));
    if (info->form == FORM_REAL) mlir_put_real(out, *(const double *)field);
    if (info->form == FORM_STRING) mlir_put_string(out, *(const char *const *)field);
    if (info->form != FORM_LIST && info->form != FORM_STRINGS) return;
    const tsr_coords *list = field;
    const struct tile_strings *strings = field;
    for (int i = 0; i < (info->form == FORM_LIST ? list->count : strings->count); i++) {
        fputs(i ? ", " : "[", out);
        if (info->form == FORM_LIST)
            fprintf(out, "%" PRId64, list->at[i]);
        else
            mlir_put_string(out, strings->at[i]);
    }
    fputc(']', out);
}

static void put_attributes(FILE *out, const struct tile_node *node) {
    int count = 0;
    for (unsigned a = 0; a < ATTR_COUNT; a++) {
        if (!tile_has_attribute(node, a)) continue;
        fputs(count++ ? ", " : " {", out);
        put_attribute(out, node, a);
    }
    enum tile_op op = node->op;
    if (op == TILE_MAP || op == TILE_STORE || op == TILE_GATHER || op == TILE_SCATTER ||
        op == TILE_PTX || op == TILE_FOR || op == TILE_YIELD) {
        fputs(count++ ? ", " : " {", out);
        mlir_put_segments(out, "operand", node->operands.count,
                          op == TILE_MAP ? MLIR_MAP_SEGMENTS : MLIR_LIST_SEGMENTS);
    }
    if (op == TILE_FOR || op == TILE_IF) {
        fputs(count++ ? ", " : " {", out);
        mlir_put_segments(out, "result", node->results.count, MLIR_LIST_SEGMENTS);
    }
    if (count) fputc('}', out);
}

enum { NAMES = 1, TYPES = 2 };

static void put_values(FILE *out, const tile_nodes *values, int what) {
    VEC_EACH(value, values) {
        if (value != values->at) fputs(", ", out);
        if (what & NAMES) fprintf(out, "%%%d%s", (*value)->id, what & TYPES ? ": " : "");
        if (what & TYPES) put_type(out, &(*value)->type);
    }
}

static void put_body(FILE *out, const struct tile_body *body, int indent);

static void put_node(FILE *out, struct tile_node *node, int indent) {
    const struct tile_op_info *info = &tile_ops[node->op];
    tile_nodes results = node->type.kind ? (tile_nodes){&node, 1, 1} : node->results;
    fprintf(out, "%*s", indent, "");
    put_values(out, &results, NAMES);
    fprintf(out, "%s\"tessera.tile.%s\"(", results.count ? " = " : "", info->name);
    put_values(out, &node->operands, NAMES);
    fputc(')', out);
    for (int b = 0; b < info->body_count; b++) {
        fputs(b ? ", " : " (", out);
        put_body(out, &node->bodies[b], indent);
    }
    if (info->body_count) fputc(')', out);
    put_attributes(out, node);
    fputs(" : (", out);
    put_values(out, &node->operands, TYPES);
    fputs(results.count == 1 ? ") -> " : ") -> (", out);
    put_values(out, &results, TYPES);
    if (results.count != 1) fputc(')', out);
    mlir_put_site(out, node->site);
}

static void put_body(FILE *out, const struct tile_body *body, int indent) {
    fputs("{\n", out);
    if (body->arguments.count) {
        fprintf(out, "%*s^bb0(", indent, "");
        put_values(out, &body->arguments, NAMES | TYPES);
        fputs("):\n", out);
    }
    VEC_EACH(node, &body->nodes)
        put_node(out, *node, indent + 2);
    fprintf(out, "%*s  " MLIR_TERMINATOR "\n%*s}", indent, "", indent, "");
}

char *tsr_tile_print(const tsr_tile_kernel *kernel) {
    if (!tile_is_finished(kernel)) return NULL;
    TILE_NUMBER_SCOPE;
    struct tile_text text;
    FILE *out = tile_text_open(&text);
    fputs("\"tessera.tile.kernel\"() (", out);
    put_body(out, &kernel->body, 0);
    fputs(") {name = ", out);
    mlir_put_string(out, kernel->name);
    fputs("} : () -> ()", out);
    mlir_put_site(out, kernel->site);
    return tile_text_close(&text);
}
