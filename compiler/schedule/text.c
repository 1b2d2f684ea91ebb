/* Explains a schedule to its user, and prints it in MLIR's generic syntax. */
#include "compiler/schedule/schedule.h"
#include "compiler/tile/mlir.h"

#include <inttypes.h>

static const char *value_name(const struct value *v) {
    if (v->op == EXPR_CALL) return v->expr->call->kind->name;
    return v->op == EXPR_MAP ? tile_functions[v->function].name : expr_op_names[v->op];
}

const char *kernel_name(const struct kernel *k) {
    if (k->kind == KERNEL_GEMM) return "gemm";
    if (k->kind == KERNEL_COLLECTIVE) return "collective";
    const struct term *last = NULL;
    EACH_TERM(term, k) {
        if (term->op == TERM_PRODUCT) return "product";
        if (term->op == TERM_REDUCE) return "reduce";
        last = term;
    }
    bool copies =
        last && last->op == TERM_STORE && last->inputs[0] && last->inputs[0]->op == TERM_LOAD;
    return copies || k->root->op == EXPR_SHARD ? "copy" : value_name(k->root);
}

/* ---- Explaining ----
 *
 * Bytes are counted between the points of a mesh, as if each had a rank of its own. */

struct explainer {
    const struct schedule *s;
    FILE *out;
    struct table fetched; /* the pieces that points have received, by value */
    int kernel_count, transfer_count;
    int64_t bytes, most_received;
};

static struct short_text bytes_text(int64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB"};
    struct short_text out;
    size_t unit = 0;
    double size = (double)bytes / 1024;
    for (; size >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        size /= 1024;
    if (bytes < 10000)
        snprintf(out.text, sizeof out.text, "%" PRId64 " byte%s", bytes, plural(bytes));
    else
        snprintf(out.text, sizeof out.text, "%.1f %s", size, units[unit]);
    return out;
}

static void put_tensor(FILE *out, const struct value *v) {
    struct sharding sharding = split_to_sharding(&v->split);
    fputs(tile_type_text(&(struct tile_type){TYPE_VALUE, v->dtype, v->shape}).text, out);
    if (v->split.count) fprintf(out, " \"%s\"", sharding_text(&sharding, v->shape.count).text);
}

static void put_transfer(struct explainer *e, const char *name, int64_t bytes,
                         const struct value *v, tsr_site site) {
    fprintf(e->out, "      %s: %s of ", name, bytes_text(bytes).text);
    put_tensor(e->out, v);
    fprintf(e->out, "%s\n", site_text(site).text);
    e->transfer_count++;
    e->bytes += bytes;
}

static void explain_sum(struct explainer *e, const struct kernel *k, const struct value *v) {
    int64_t copies =
        mesh_count(v->split.mesh, mesh_all_axes(v->split.mesh)) / split_blocks(&v->split, ~0U);
    int64_t bytes = (mesh_count(v->split.mesh, v->adding_axes) - 1 + copies - 1) * value_bytes(v) /
                    (k->chunks ?: 1);
    bool scatters = split_axes(&v->split, ~0U) & v->adding_axes;
    put_transfer(e, scatters ? "reduce_scatter" : "all_reduce", bytes, v, v->site);
}

static const char *name_of_read(const struct kernel *k, const struct operand *operand,
                                bool is_thin) {
    const struct split *own = &operand->value->split;
    if (own->mesh != k->split.mesh) return "send";
    if (!operand->is_shard) return is_thin ? "halo" : "send";
    return split_axes(own, ~0U) & ~split_axes(&operand->shard, ~0U) ? "all_gather" : "all_to_all";
}

/* A point keeps what it has received, so reading the same pieces again sends nothing. */
static int64_t explain_read(struct explainer *e, const struct kernel *k,
                            const struct operand *operand) {
    const struct value *v = operand->value;
    unsigned axes = k->reduces ? split_axes(&k->split, ~0U) : mesh_all_axes(k->split.mesh);
    struct digest key =
        digest_add(digest_add(DIGEST_EMPTY, (uintptr_t)v), (uintptr_t)k->split.mesh);
    int64_t size = (int64_t)dtype_table[v->dtype].size, total = 0, most = 0;
    for (int64_t p = 0, count = mesh_count(k->split.mesh, axes); p < count; p++) {
        struct point point = mesh_point(k->split.mesh, axes, p);
        tsr_range piece[TSR_MAX_AXES];
        operand_piece(k, operand, &point, piece);
        int64_t missing = piece_missing(k, v, piece, &point) * size;
        total += missing, most = max64(most, missing);
        key = digest_bytes(key, piece, (size_t)v->shape.count * sizeof *piece);
    }
    if (!total || table_find(&e->fetched, key)) return most;
    table_insert(&e->fetched, key, e);
    bool is_thin = 2 * most * split_blocks(&v->split, ~0U) <= value_bytes(v);
    put_transfer(e, name_of_read(k, operand, is_thin), total, v, operand->first->site);
    return most;
}

static void put_operations(FILE *out, const struct kernel *k) {
    enum { MOST_LISTED = 8 };
    const char *listed[MOST_LISTED];
    int count = 0;
    bool is_cut_short = false;
    EACH_TERM(term, k) {
        bool is_named = term->op != TERM_LOAD && term->op != TERM_STORE &&
                        term->op != TERM_SCALAR && term->op != TERM_SAME && term->value;
        const char *name = is_named ? value_name(term->value) : NULL;
        for (int n = 0; n < count; n++)
            if (listed[n] == name) name = NULL;
        is_cut_short |= name && count == MOST_LISTED;
        if (name && count < MOST_LISTED) listed[count++] = name;
    }
    for (int n = count; n--;)
        fprintf(out, "%s%s", listed[n], n ? ", " : is_cut_short ? ", ..." : "");
    if (!count) fputs(kernel_name(k), out);
}

static void explain_kernel(struct explainer *e, const struct kernel *k) {
    int64_t received = 0;
    for (int o = 0; o < k->operand_count; o++) {
        const struct operand *operand = &k->operands[o];
        bool reads = operand->privilege == TSR_PRIVILEGE_READ ||
                     operand->privilege == TSR_PRIVILEGE_READ_WRITE;
        if (operand->value && k->kind == KERNEL_COLLECTIVE)
            explain_sum(e, k, operand->value);
        else if (operand->value && reads && k->kind != KERNEL_RUN)
            received += explain_read(e, k, operand);
    }
    e->most_received = max64(e->most_received, received);
    if (k->kind == KERNEL_COLLECTIVE) return;
    fprintf(e->out, "%4d  ", ++e->kernel_count);
    put_operations(e->out, k);
    if (k->chunks) fprintf(e->out, ", chunk %d of %d", k->chunk + 1, k->chunks);
    const struct value *listed = NULL;
    EACH_TERM(term, k) {
        if (term->op != TERM_STORE || term->value == listed) continue;
        fputs(listed ? ", " : " -> ", e->out);
        listed = term->value;
        put_tensor(e->out, term->value);
        if (k->operands[term->operand].privilege == TSR_PRIVILEGE_READ_WRITE)
            fputs(" in place", e->out);
    }
    fprintf(e->out, "%s\n", site_text(k->root->site).text);
}

/* The bytes of each kind of slot at a mesh's first point, whose shards are the largest. */
static int64_t memory_on(const struct schedule *s, const tsr_mesh *mesh, int64_t *kinds) {
    int64_t total = 0;
    VEC_EACH(each, &s->slots) {
        const struct slot *slot = *each;
        const struct value *v = slot->first;
        int64_t bytes =
            v->split.mesh && v->split.mesh != mesh ? 0 : (int64_t)dtype_table[v->dtype].size;
        for (int d = 0; d < v->shape.count; d++)
            bytes *= split_range(&v->split, d, v->shape.at[d], &(struct point){0}).hi;
        kinds[value_is_leaf(v) ? 0 : slot->is_result ? 1 : 2] += bytes;
        total += bytes;
    }
    return total;
}

static void explain_memory(const struct explainer *e) {
    struct table seen = {0};
    int64_t peak = 0, kinds[3] = {0};
    VEC_EACH(slot, &e->s->slots) {
        const tsr_mesh *mesh = (*slot)->first->split.mesh;
        struct digest key = digest_add(DIGEST_EMPTY, (uintptr_t)mesh);
        if (table_find(&seen, key)) continue;
        table_insert(&seen, key, *slot);
        int64_t here[3] = {0}, total = memory_on(e->s, mesh, here);
        if (total > peak) peak = total, memcpy(kinds, here, sizeof here);
    }
    table_clear(&seen, NULL, NULL);
    fprintf(e->out,
            "peak memory of a point: %s (arguments %s, results %s, temporaries %s, received %s)\n",
            bytes_text(peak + e->most_received).text, bytes_text(kinds[0]).text,
            bytes_text(kinds[1]).text, bytes_text(kinds[2]).text,
            bytes_text(e->most_received).text);
}

char *schedule_explain(const struct schedule *s) {
    TILE_NUMBER_SCOPE;
    struct tile_text text;
    struct explainer e = {s, .out = tile_text_open(&text)};
    VEC_EACH(k, &s->kernels)
        explain_kernel(&e, *k);
    fprintf(e.out, "%s: %d kernel%s, and %d transfer%s of %s in all\n", s->name, e.kernel_count,
            plural(e.kernel_count), e.transfer_count, plural(e.transfer_count),
            bytes_text(e.bytes).text);
    explain_memory(&e);
    table_clear(&e.fetched, NULL, NULL);
    return tile_text_close(&text);
}

/* ---- The dialect tessera.schedule ----
 *
 * Buffers and terms have types of their own, with what they hold as attributes. */

#define BUFFER_TYPE "!tessera.schedule.buffer"
#define TERM_TYPE "!tessera.schedule.element"

static void put_types(FILE *out, const char *type, int count) {
    fputs(" : (", out);
    for (int n = 0; n < count; n++)
        fprintf(out, "%s%s", n ? ", " : "", type);
    fputs(") -> ", out);
}

static void put_numbers(FILE *out, const char *key, const int64_t *numbers, int count) {
    fprintf(out, ", %s = [", key);
    for (int n = 0; n < count; n++)
        fprintf(out, "%s%" PRId64, n ? ", " : "", numbers[n]);
    fputc(']', out);
}

static void put_slot(FILE *out, const struct slot *slot) {
    static const char *const kinds[] = {"temporary", "parameter", "host", "returned"};
    const struct value *v = slot->first;
    fprintf(out, "  %%b%d = \"tessera.schedule.slot\"() {kind = \"%s\", type = %s, layout = ",
            slot->number, kinds[slot->kind],
            mlir_tensor_type(tile_dtype_spelling(v->dtype).text, &v->shape).text);
    mlir_put_string(out, sharding_text(&slot->sharding, v->shape.count).text);
    if (v->op == EXPR_PARAMETER) fprintf(out, ", parameter = %d", v->expr->number);
    fputs("} : () -> " BUFFER_TYPE, out);
    mlir_put_site(out, v->site);
}

static const struct term *without_copies(const struct term *term) {
    while (term->op == TERM_SAME)
        term = term->inputs[0];
    return term;
}

static void put_coordinates(FILE *out, const struct term *term, int first_operand) {
    fputs(", at = affine_map<(", out);
    int count = first_operand;
    for (int d = 0; d < term->dims; d++)
        count += term->at[d].base != NULL;
    for (int n = 0; n < count; n++)
        fprintf(out, "%sd%d", n ? ", " : "", n);
    fputs(") -> (", out);
    for (int d = 0, n = first_operand; d < term->dims; d++) {
        struct coordinate at = term->at[d];
        if (d) fputs(", ", out);
        if (at.base) fprintf(out, "d%d", n++);
        if (at.base && at.step != 1) fprintf(out, " * %" PRId64, at.step);
        if (at.offset || !at.base) fprintf(out, "%s%" PRId64, at.base ? " + " : "", at.offset);
    }
    fputs(")>", out);
}

/* A term's operands are its inputs, and then the bases of its coordinates. */
static void put_term(FILE *out, const struct term *term, bool *is_printed) {
    static const char *const names[TERM_OP_COUNT] = {
        "",        "loop",   "join",   "quotient", "remainder", "index",  "whole", "coordinate",
        "inside",  "scalar", "load",   "",         "slice",     "gather", "map",   "convert",
        "bitcast", "key",    "reduce", "scan",     "product",   "store"};
    if (is_printed[term->id]) return;
    is_printed[term->id] = true;
    const struct term *operands[3 + TSR_MAX_AXES];
    int inputs = 0;
    for (; inputs < 3 && term->inputs[inputs]; inputs++)
        operands[inputs] = without_copies(term->inputs[inputs]);
    int count = inputs;
    bool has_coordinates =
        term_uses_coordinates(term) || term->op == TERM_GATHER || term->op == TERM_SLICE;
    for (int d = 0; has_coordinates && d < term->dims; d++)
        if (term->at[d].base) operands[count++] = term->at[d].base;
    for (int o = 0; o < count; o++)
        put_term(out, operands[o], is_printed);

    fprintf(out, "    %%%d = \"tessera.schedule.term\"(", term->id);
    for (int o = 0; o < count; o++)
        fprintf(out, "%s%%%d", o ? ", " : "", operands[o]->id);
    fprintf(out, ") {op = \"%s\", type = %s", names[term->op],
            tile_dtype_spelling(term->dtype).text);
    if (term->function) fprintf(out, ", function = \"%s\"", tile_functions[term->function].name);
    if (term_is_access(term)) fprintf(out, ", operand = %d", term->operand);
    if (term->op == TERM_LOOP || (term->op == TERM_LOAD && term->number))
        fprintf(out, ", number = %d", term->number);
    if (term->op == TERM_SCALAR && term->value->op == EXPR_PARAMETER)
        fprintf(out, ", parameter = %d", term->value->expr->number);
    if (term->op == TERM_SCALAR && term->value->op == EXPR_VALUE) {
        fputs(", value = ", out);
        expr_print_values(out, term->value->expr);
        fprintf(out, " : tensor<%s>", tile_dtype_spelling(term->dtype).text);
    }
    if (term->extent) fprintf(out, ", extent = %" PRId64, term->extent);
    if (has_coordinates) put_coordinates(out, term, inputs);
    fputc('}', out);
    put_types(out, TERM_TYPE, count);
    fputs(TERM_TYPE, out);
    mlir_put_site(out, term->site);
}

static void put_loops(FILE *out, const struct schedule *s, const struct kernel *k) {
    int64_t inner[MAX_LOOPS];
    int count = 0;
    EACH_BIT(l, k->loops.reduced)
        inner[count++] = l;
    put_numbers(out, "extents", k->loops.extents, k->loops.count);
    if (count) put_numbers(out, "inner", inner, count);
    if (k->kind == KERNEL_GENERATED) {
        struct tiles tiles = tiles_exact(s->compiler, k);
        put_numbers(out, "tile", tiles.sizes, k->loops.count);
        if (tiles.stages) fprintf(out, ", stages = %d", tiles.stages);
    }
    for (int c = 0; c < k->split.count; c++)
        fprintf(out, "%s[%d, \"%s\"]%s", c ? ", " : ", cuts = [", k->split.cuts[c].along,
                tsr_mesh_axis(k->split.mesh, k->split.cuts[c].axis).name,
                c + 1 == k->split.count ? "]" : "");
    if (k->chunks) put_numbers(out, "chunk", (int64_t[]){k->chunk_loop, k->chunk, k->chunks}, 3);
}

static void put_kernel(FILE *out, const struct schedule *s, const struct kernel *k) {
    static const char *const privileges[] = {"", "read", "write", "read_write", "reduce"};
    int count = 0;
    fputs("  \"tessera.schedule.kernel\"(", out);
    for (; count < k->operand_count && k->operands[count].value; count++)
        fprintf(out, "%s%%b%d", count ? ", " : "", k->operands[count].value->slot->number);
    fputs(") ({\n", out);
    bool *is_printed = NEW_ARRAY(bool, (size_t)k->term_count);
    EACH_TERM(term, k)
        if (term->op == TERM_STORE || (term->op == TERM_LOAD && k->kind != KERNEL_GENERATED))
            put_term(out, term, is_printed);
    free(is_printed);
    fputs("    " MLIR_TERMINATOR "\n  }) {name = ", out);
    mlir_put_string(out, kernel_name(k));
    put_loops(out, s, k);
    fputs(", privileges = [", out);
    for (int o = 0; o < count; o++)
        fprintf(out, "%s\"%s\"", o ? ", " : "", privileges[k->operands[o].privilege]);
    fputs("]}", out);
    put_types(out, BUFFER_TYPE, count);
    fputs("()", out);
    mlir_put_site(out, k->root->site);
}

char *schedule_print(const struct schedule *s) {
    TILE_NUMBER_SCOPE;
    struct tile_text text;
    FILE *out = tile_text_open(&text);
    fputs("\"tessera.schedule.program\"() ({\n", out);
    VEC_EACH(slot, &s->slots)
        put_slot(out, *slot);
    VEC_EACH(k, &s->kernels)
        put_kernel(out, s, *k);
    fputs("  \"tessera.schedule.results\"(", out);
    for (size_t r = 0; r < s->results.count; r++)
        fprintf(out, "%s%%b%d", r ? ", " : "", s->results.at[r]->slot->number);
    fputc(')', out);
    put_types(out, BUFFER_TYPE, (int)s->results.count);
    fputs("()\n  " MLIR_TERMINATOR "\n}) {name = ", out);
    mlir_put_string(out, s->name);
    fputs("} : () -> ()\n", out);
    return tile_text_close(&text);
}
