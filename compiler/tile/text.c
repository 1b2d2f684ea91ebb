/* Printing a kernel in MLIR's generic syntax. parse.c reads the same text.
 *
 *   "tessera.tile.kernel"() ({
 *     %0 = "tessera.tile.tensor"() {name = "x", extents = ["N"], privilege = "read"}
 *              : () -> memref<?xf32> loc("scale.py":3:0)
 *     ...
 *   }) {name = "scale"} : () -> () loc("scale.py":2:0)
 *
 * A tile is a tensor<4x8xf32>, a tensor argument is a memref, and a shared buffer is a memref in
 * memory space 3. An attribute that is zero or empty is left out. */
#include "base/text.h"
#include "compiler/tile/ir.h"

#include <inttypes.h>
#include <math.h>

struct short_text tile_dtype_spelling(tsr_dtype dtype) {
    struct short_text out;
    enum dtype_kind kind = kind_of(dtype);
    if (dtype == TSR_F8_E4M3) return (struct short_text){"f8E4M3FN"};
    if (dtype == TSR_F8_E5M2) return (struct short_text){"f8E5M2"};
    if (kind == KIND_REAL)
        snprintf(out.text, sizeof out.text, "%s", dtype_table[dtype].name);
    else
        snprintf(out.text, sizeof out.text, "%si%zu", kind == KIND_UNSIGNED ? "u" : "",
                 kind == KIND_BOOL ? 1 : 8 * dtype_table[dtype].size);
    return out;
}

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

static void put_string(FILE *out, const char *text) {
    fputc('"', out);
    while (*text) {
        unsigned char byte = (unsigned char)*text;
        int size = text_character_size(text);
        if (!size || byte < ' ' || byte == '"' || byte == '\\' || byte == 0x7f)
            fprintf(out, "\\%02X", (unsigned char)*text++);
        else
            text += fwrite(text, 1, (size_t)size, out) ? size : 1;
    }
    fputc('"', out);
}

/* The shortest decimal that reads back exactly, or else the bits. */
static void put_real(FILE *out, double value) {
    if (!isfinite(value)) {
        fprintf(out, "0x%016" PRIX64 " : f64", (uint64_t)(tsr_tile_number){.real = value}.integer);
        return;
    }
    char text[32];
    int digits = 1;
    do
        snprintf(text, sizeof text, "%.*e", digits, value);
    while (strtod(text, NULL) != value && ++digits <= 16);
    fputs(text, out);
}

static void put_attribute(FILE *out, const struct tile_node *node, enum tile_attribute attribute) {
    const struct tile_attribute_info *info = &tile_attributes[attribute];
    const void *field = tile_attribute_in(node, attribute);
    fprintf(out, "%s = ", info->name);
    if (info->form == FORM_INTEGER) fprintf(out, "%" PRId64, *(const int64_t *)field);
    if (info->form == FORM_CHOICE) put_string(out, info->choice(*(const int64_t *)field));
    if (info->form == FORM_REAL) put_real(out, *(const double *)field);
    if (info->form == FORM_STRING) put_string(out, *(const char *const *)field);
    if (info->form != FORM_LIST && info->form != FORM_STRINGS) return;
    const tsr_coords *list = field;
    const struct tile_strings *strings = field;
    for (int i = 0; i < (info->form == FORM_LIST ? list->count : strings->count); i++) {
        fputs(i ? ", " : "[", out);
        if (info->form == FORM_LIST)
            fprintf(out, "%" PRId64, list->at[i]);
        else
            put_string(out, strings->at[i]);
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
    if (count) fputc('}', out);
}

static void put_site(FILE *out, tsr_site site) {
    if (!site.file) {
        fputs(" loc(unknown)\n", out);
        return;
    }
    fputs(" loc(", out);
    put_string(out, site.file);
    fprintf(out, ":%d:0)\n", site.line < 0 ? 0 : site.line);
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
    put_site(out, node->site);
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
    fprintf(out, "%*s}", indent, "");
}

char *tsr_tile_print(const tsr_tile_kernel *kernel) {
    if (!tile_is_finished(kernel)) return NULL;
    TILE_NUMBER_SCOPE;
    struct tile_text text;
    FILE *out = tile_text_open(&text);
    fputs("\"tessera.tile.kernel\"() (", out);
    put_body(out, &kernel->body, 0);
    fputs(") {name = ", out);
    put_string(out, kernel->name);
    fputs("} : () -> ()", out);
    put_site(out, kernel->site);
    return tile_text_close(&text);
}

/* ---- Streams and numbers, for all that writes or reads text ---- */

static ssize_t append(void *context, const char *data, size_t size) {
    struct tile_text *text = context;
    text->data = memory_resize(text->data, text->size + size + 1, 1);
    memcpy(text->data + text->size, data, size);
    text->data[text->size += size] = '\0';
    return (ssize_t)size;
}

FILE *tile_text_open(struct tile_text *text) {
    *text = (struct tile_text){.data = memory_string("")};
    text->file = fopencookie(text, "w", (cookie_io_functions_t){.write = append});
    if (!text->file) abort();
    return text->file;
}

char *tile_text_close(struct tile_text *text) {
    fclose(text->file);
    return text->data;
}

locale_t tile_locale_enter(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", NULL));
}

void tile_locale_leave(const locale_t *outside) {
    freelocale(uselocale(*outside));
}
