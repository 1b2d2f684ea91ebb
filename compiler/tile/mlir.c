/* The parts of MLIR's syntax that the three IRs share, and streams into strings. */
#include "compiler/tile/mlir.h"

#include "base/text.h"

#include <inttypes.h>
#include <math.h>

struct short_text tile_dtype_spelling(tsr_dtype dtype) {
    struct short_text out;
    enum dtype_kind kind = kind_of(dtype);
    if (dtype == TSR_F8_E4M3) return (struct short_text){"f8E4M3FN"};
    if (dtype == TSR_F8_E5M2) return (struct short_text){"f8E5M2"};
    if (kind == KIND_COMPLEX)
        snprintf(out.text, sizeof out.text, "complex<%s>",
                 dtype_table[dtype_table[dtype].part].name);
    else if (kind == KIND_REAL)
        snprintf(out.text, sizeof out.text, "%s", dtype_table[dtype].name);
    else
        snprintf(out.text, sizeof out.text, "%si%zu", kind == KIND_UNSIGNED ? "u" : "",
                 kind == KIND_BOOL ? 1 : 8 * dtype_table[dtype].size);
    return out;
}

struct short_text mlir_tensor_type(const char *element, const tsr_coords *shape) {
    struct short_text out = {"tensor<"};
    size_t length = strlen(out.text);
    for (int d = 0; d < shape->count; d++)
        length += (size_t)snprintf(out.text + length, 22, "%" PRId64 "x", shape->at[d]);
    snprintf(out.text + length, sizeof out.text - length, "%.15s>", element);
    return out;
}

void mlir_put_string(FILE *out, const char *text) {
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
void mlir_put_real(FILE *out, double value) {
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

void mlir_put_site(FILE *out, tsr_site site) {
    if (!site.file) {
        fputs(" loc(unknown)\n", out);
        return;
    }
    fputs(" loc(", out);
    mlir_put_string(out, site.file);
    fprintf(out, ":%d:0)\n", site.line < 0 ? 0 : site.line);
}

void mlir_put_segments(FILE *out, const char *kind, size_t values, size_t segments) {
    fprintf(out, "%s_segment_sizes = array<i32", kind);
    for (size_t s = 0; s < segments; s++)
        fprintf(out, "%s %zu", s ? "," : ":", s >= values ? 0 : s + 1 < segments ? 1 : values - s);
    fputc('>', out);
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
