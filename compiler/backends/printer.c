/* Printing Tile IR as C-like text. printer.h describes it. */
#include "compiler/backends/printer.h"

#include <inttypes.h>
#include <math.h>

/* Longer chains of inlined nodes are cut, which bounds the recursion here and in the compiler. */
enum { DEEPEST_INLINING = 64 };

extern const tsr_include tile_preludes[];

/* ---- Text ---- */

static const char *keep(struct printer *p, char *string) {
    VEC_PUSH(&p->strings, string);
    return string;
}

const char *printer_format(struct printer *p, const char *format, ...) {
    struct tile_text text;
    va_list args;
    va_start(args, format);
    vfprintf(tile_text_open(&text), format, args);
    va_end(args);
    return keep(p, tile_text_close(&text));
}

#define PUT_LINE(p, format, ending)                                                                \
    do {                                                                                           \
        va_list args;                                                                              \
        va_start(args, format);                                                                    \
        fprintf((p)->text.file, "%*s", 4 * (p)->indent, "");                                       \
        vfprintf((p)->text.file, format, args);                                                    \
        fputs(ending, (p)->text.file);                                                             \
        va_end(args);                                                                              \
    } while (0)

void printer_line(struct printer *p, const char *format, ...) {
    PUT_LINE(p, format, "\n");
}

void printer_open(struct printer *p, const char *format, ...) {
    PUT_LINE(p, format, " {\n");
    p->indent++;
    VEC_PUSH(&p->endings, NULL);
    printer_next_element(p);
}

void printer_close(struct printer *p, int count) {
    while (count--) {
        const char *ending = p->endings.at[--p->endings.count];
        if (ending) printer_line(p, "%s", ending);
        p->indent--;
        printer_line(p, "}");
    }
    printer_next_element(p);
}

void printer_defer(struct printer *p, const char *statement) {
    p->endings.at[p->endings.count - 1] = statement;
}

const char *printer_loop(struct printer *p, const char *end) {
    const char *i = printer_format(p, "i%d_", p->variable_count++);
    printer_open(p, "for (i64 %s = 0; %s < %s; %s++)", i, i, end, i);
    return i;
}

const char *printer_variable(struct printer *p, const char *type, const char *expression) {
    const char *name = printer_format(p, "t%d", p->variable_count++);
    printer_line(p, "const %s %s = %s;", type, name, expression);
    return name;
}

static const char *prelude_text(const char *name) {
    const tsr_include *file = tile_preludes;
    while (strcmp(file->name, name) != 0)
        file++;
    return file->text;
}

static const char *replaced(struct printer *p, const char *text, const char *name, int number) {
    for (const char *at; (at = strstr(text, name));)
        text = printer_format(p, "%.*s%d%s", (int)(at - text), text, number, at + strlen(name));
    return text;
}

/* The name ends with a line break. */
static const char *prelude_part(struct printer *p, const char *name) {
    const char *title = printer_format(p, "\n#pragma part %.*s\n", (int)strcspn(name, "\n"), name);
    const char *start = strstr(prelude_text("parts.h"), title) + strlen(title);
    const char *text =
        printer_format(p, "%.*s", (int)(strstr(start, "\n\n#pragma part ") - start), start);
    return replaced(p, replaced(p, text, "$WARP", p->warp), "$LAST_LANE", p->warp - 1);
}

void printer_prelude(struct printer *p, const char *name) {
    static const char paste[] = "\n#pragma paste ";
    const char *text = prelude_text(name);
    for (const char *mark; (mark = strstr(text, paste)); text = strchr(mark + 1, '\n'))
        fprintf(p->text.file, "%.*s\n%s", (int)(mark - text), text,
                prelude_part(p, mark + strlen(paste)));
    fprintf(p->text.file, "%s\n", text);
}

/* ---- Which tiles are inlined ---- */

static bool is_elementwise(const struct tile_node *node) {
    if (node->op == TILE_GATHER) return tile_memory(node)->privilege == TSR_PRIVILEGE_READ;
    return node->op == TILE_MAP || node->op == TILE_CONVERT || node->op == TILE_BITCAST;
}

/* A view reads its operand at other positions, and perhaps many times, so it needs it stored. */
static void place(struct printer *p, const struct tile_node *node) {
    struct placement *placement = &p->placements[node->id];
    bool has_one_loop = is_elementwise(node);
    VEC_EACH(each, &node->users) {
        const struct tile_node *user = *each;
        const struct placement *theirs = &p->placements[user->id];
        const struct tile_node *loop = theirs->is_inlined ? theirs->loop : user;
        has_one_loop &= user->body == node->body && !(tile_ops[user->op].flags & OP_VIEW) &&
                        (!placement->loop || placement->loop == loop);
        placement->loop = loop;
        if (theirs->is_inlined) placement->depth = (int)max64(placement->depth, theirs->depth + 1);
    }
    placement->is_inlined =
        tile_dims(node) && placement->depth < DEEPEST_INLINING &&
        (has_one_loop || node->op == TILE_IOTA || tile_ops[node->op].flags & OP_VIEW);
}

static void place_body(struct printer *p, const struct tile_body *body) {
    for (size_t n = body->nodes.count; n--;) {
        const struct tile_node *node = body->nodes.at[n];
        for (int b = 0; b < tile_ops[node->op].body_count; b++)
            place_body(p, &node->bodies[b]);
        place(p, node);
    }
}

void printer_start(struct printer *p, const struct dialect *dialect, const tsr_tile_kernel *kernel,
                   const struct specialization *specialization, tsr_tile_error *error) {
    *p = (struct printer){dialect,
                          kernel,
                          specialization,
                          error,
                          .placements = NEW_ARRAY(struct placement, (size_t)kernel->id_count),
                          .loop_count = 1};
    tile_text_open(&p->text);
    place_body(p, &kernel->body);
}

char *printer_finish(struct printer *p) {
    VEC_EACH(string, &p->strings)
        free(*string);
    VEC_FREE(&p->strings);
    VEC_FREE(&p->endings);
    free(p->placements);
    char *text = tile_text_close(&p->text);
    if (!p->error->kind) return text;
    free(text);
    return NULL;
}

/* ---- Types and constants ---- */

const char *printer_value_type(tsr_dtype dtype) {
    return dtype_table[widened(dtype)].name;
}

static const char *bits_type(tsr_dtype dtype) {
    if (!is_narrow(dtype)) return dtype_table[dtype].name;
    return dtype_table[dtype].size == 1 ? "u8" : "u16";
}

static bool holds_values(const struct printer *p, const struct tile_node *memory) {
    return memory->op == TILE_SHARED && p->dialect->widens_buffers;
}

const char *printer_memory_type(struct printer *p, const struct tile_node *memory) {
    return (holds_values(p, memory) ? printer_value_type : bits_type)(memory->type.dtype);
}

static const char *recode(struct printer *p, tsr_dtype dtype, const char *how, const char *x) {
    return is_narrow(dtype) ? printer_format(p, "%s_%s(%s)", dtype_table[dtype].name, how, x) : x;
}

const char *printer_decode(struct printer *p, const struct tile_node *memory, const char *element) {
    if (holds_values(p, memory)) return element;
    if (memory->type.dtype == TSR_BOOL) return printer_format(p, "(%s != 0)", element);
    return recode(p, memory->type.dtype, "decode", element);
}

static const char *rounded(struct printer *p, tsr_dtype dtype, const char *x) {
    return recode(p, dtype, "round", x);
}

const char *printer_encode(struct printer *p, const struct tile_node *memory, const char *value) {
    return holds_values(p, memory) ? value : recode(p, memory->type.dtype, "encode", value);
}

/* Floats are printed as their bits, which is exact and does not depend on the locale. */
static const char *constant(struct printer *p, tsr_dtype dtype, int64_t integer, double real) {
    const char *type = printer_value_type(dtype);
    uint64_t bits = (uint64_t)(tsr_tile_number){.real = real}.integer;
    if (dtype_is_real(dtype))
        return printer_format(p, "(%s)BITCAST(f64, u64, 0x%" PRIx64 "UL)", type, bits);
    if (integer == INT64_MIN) return printer_format(p, "(%s)(1UL << 63)", type);
    return printer_format(p, "(%s)%" PRId64 "L", type, integer);
}

const char *printer_identity(struct printer *p, enum tile_function function, tsr_dtype dtype) {
    struct tile_number identity = tile_identity(function, dtype);
    return constant(p, dtype, identity.integer, identity.real);
}

/* ---- Expressions ---- */

const char *printer_apply(struct printer *p, enum tile_function function, tsr_dtype dtype,
                          const char *const *operands) {
    const struct tile_function_info *info = &tile_functions[function];
    struct tile_text text;
    tile_function_print(tile_text_open(&text), info, kind_of(dtype), dtype_table[dtype].size,
                        printer_value_type(dtype), operands);
    const char *result = keep(p, tile_text_close(&text));
    return info->flags & (GIVES_BOOL | EXACT) ? result : rounded(p, dtype, result);
}

/* The result of a conversion to a narrow float is not rounded yet. */
static const char *converted(struct printer *p, tsr_dtype to, tsr_dtype from, const char *x) {
    if (to == TSR_BOOL) return printer_format(p, "%s != 0", x);
    if (is_narrow(to) && dtype_table[from].precision > dtype_table[TSR_F32].precision)
        return printer_format(p, "round_to_odd((f64)%s)", x);
    bool goes_by_i64 =
        dtype_is_real(from) && kind_of(to) == KIND_UNSIGNED && dtype_table[to].size == 4;
    return printer_format(p, "(%s)%s%s", printer_value_type(to), goes_by_i64 ? "(i64)" : "", x);
}

const char *printer_offset(struct printer *p, const tsr_coords *shape, const struct position *at) {
    const char *offset = NULL;
    int64_t stride = 1;
    for (int d = shape->count - 1; d >= 0; stride *= shape->at[d--]) {
        if (shape->at[d] == 1) continue;
        offset = offset ? printer_format(p, "%s * %" PRId64 " + %s", at->at[d], stride, offset)
                        : at->at[d];
    }
    return offset ? offset : "0";
}

/* A reshape that only adds or removes extents of 1 needs no arithmetic. */
static struct position unreshape(struct printer *p, const tsr_coords *from, const tsr_coords *to,
                                 const struct position *at) {
    struct position source;
    bool is_plain = true;
    for (int d = 0, e = 0; is_plain && d < from->count; d++) {
        while (e < to->count && to->at[e] == 1)
            e++;
        is_plain = from->at[d] == 1 || (e < to->count && to->at[e] == from->at[d]);
        source.at[d] = is_plain && from->at[d] > 1 ? at->at[e++] : "0";
    }
    if (is_plain) return source;
    const char *offset = printer_variable(p, "u32", printer_offset(p, to, at));
    int64_t stride = 1;
    for (int d = from->count - 1; d >= 0; stride *= from->at[d--])
        source.at[d] = printer_variable(
            p, "i64",
            printer_format(p, "%s / %" PRId64 " %% %" PRId64, offset, stride, from->at[d]));
    return source;
}

static const char *view_element(struct printer *p, const struct tile_node *node,
                                const struct position *at) {
    const struct tile_node *x = node->operands.at[0];
    struct position source = {0};
    if (node->op == TILE_RESHAPE) source = unreshape(p, &x->type.shape, &node->type.shape, at);
    for (int d = 0; d < tile_dims(x); d++) {
        if (node->op == TILE_BROADCAST) source.at[d] = x->type.shape.at[d] == 1 ? "0" : at->at[d];
        if (node->op == TILE_TRANSPOSE) source.at[node->axes.at[d]] = at->at[d];
        if (node->op == TILE_SLICE)
            source.at[d] =
                printer_variable(p, "i64",
                                 printer_format(p, "%" PRId64 " + %s * %" PRId64,
                                                node->offsets.at[d], at->at[d], node->steps.at[d]));
    }
    return printer_element(p, x, &source);
}

static const char *without_ptx(struct printer *p, const struct tile_node *node,
                               const struct position *at) {
    if (node->has_fallback)
        return printer_element(p, node->operands.at[node->operands.count - 1], at);
    tile_fail(p->error, TSR_TILE_ERROR_TARGET, node->site,
              "inline_ptx runs only on NVIDIA GPUs; give it a fallback for other processors");
    return "0";
}

static const char *compute(struct printer *p, const struct tile_node *node,
                           const struct position *at) {
    tsr_dtype dtype = node->type.dtype;
    if (tile_ops[node->op].flags & OP_VIEW) return view_element(p, node, at);
    if (tile_ops[node->op].flags & OP_INDEXES) return printer_read(p, node, at);
    if (node->op == TILE_PTX) return without_ptx(p, node, at);
    if (node->op == TILE_CONSTANT) return constant(p, dtype, node->integer, node->real);
    if (node->op == TILE_IOTA)
        return printer_format(p, "(%s)%s", printer_value_type(dtype), at->at[0]);
    if (node->op == TILE_EXTENT) return printer_extent(p, tile_memory(node), (int)node->axes.at[0]);
    if (node->op == TILE_ORIGIN)
        return printer_format(p, "v%d_o%" PRId64, tile_memory(node)->id, node->axes.at[0]);

    const char *x[3] = {"", "", ""};
    for (size_t o = 0; o < node->operands.count; o++)
        x[o] = printer_element(p, node->operands.at[o], at);
    tsr_dtype from = node->operands.at[node->operands.count - 1]->type.dtype;
    if (node->op == TILE_MAP) return printer_apply(p, (enum tile_function)node->function, from, x);
    if (node->op == TILE_CONVERT) return rounded(p, dtype, converted(p, dtype, from, x[0]));
    return recode(p, dtype, "decode",
                  printer_format(p, "BITCAST(%s, %s, %s)", bits_type(dtype), bits_type(from),
                                 recode(p, from, "encode", x[0])));
}

void printer_next_element(struct printer *p) {
    p->loop_count++;
}

const char *printer_element(struct printer *p, const struct tile_node *node,
                            const struct position *at) {
    if (!tile_dims(node)) return printer_format(p, "v%d", node->id);
    const char *type = printer_value_type(node->type.dtype);
    struct placement *placement = &p->placements[node->id];
    if (!placement->is_inlined) return printer_variable(p, type, p->dialect->element(p, node, at));
    if (tile_ops[node->op].flags & OP_VIEW) return view_element(p, node, at);
    if (node->op == TILE_IOTA || placement->known_in != p->loop_count) {
        placement->known = printer_variable(p, type, compute(p, node, at));
        placement->known_in = p->loop_count;
    }
    return placement->known;
}

/* ---- Memory ---- */

const char *printer_extent(struct printer *p, const struct tile_node *memory, int dim) {
    int64_t fixed = specialization_extent(p->specialization, memory, dim);
    return fixed == TILE_DYNAMIC ? printer_format(p, "v%d_n%d", memory->id, dim)
                                 : printer_format(p, "%" PRId64, fixed);
}

const char *printer_stride(struct printer *p, const struct tile_node *memory, int dim) {
    if (dim == tile_dims(memory) - 1) return "1";
    if (memory->op == TILE_TENSOR) return printer_format(p, "v%d_s%d", memory->id, dim);
    int64_t stride = 1;
    for (int d = dim + 1; d < tile_dims(memory); d++)
        stride *= memory->type.shape.at[d];
    return printer_format(p, "%" PRId64, stride);
}

/* `place` is where the node's tile starts in the memory. */
static const char *locate_from(struct printer *p, const struct tile_node *node,
                               struct position place, const struct position *at,
                               const char **exists) {
    const struct tile_node *memory = tile_memory(node);
    for (int a = 0; a < node->axes.count; a++) {
        const char **index = &place.at[node->axes.at[a]];
        *index =
            printer_variable(p, "i64", printer_format(p, "(i64)((u64)%s + %s)", *index, at->at[a]));
    }
    const char *offset = "0";
    *exists = "1";
    for (int d = 0; d < tile_dims(memory); d++) {
        *exists = printer_format(p, "%s & ((u64)%s < (u64)%s)", *exists, place.at[d],
                                 printer_extent(p, memory, d));
        offset =
            printer_format(p, "%s + %s * %s", offset, place.at[d], printer_stride(p, memory, d));
    }
    if (memory->op == TILE_SHARED) return p->dialect->element(p, memory, &place);
    return printer_format(p, "v%d[%s]", memory->id, offset);
}

const char *printer_locate(struct printer *p, const struct tile_node *node,
                           const struct position *at, const char **exists) {
    struct position place = {0};
    for (int d = 0; d < tile_dims(tile_memory(node)); d++)
        place.at[d] = printer_element(p, tile_index(node, d), at);
    return locate_from(p, node, place, at, exists);
}

static const char no_change[] = "0";

/* How much an integer scalar grows in each iteration of a loop, or NULL if that varies. */
static const char *change_of(struct printer *p, const struct tile_node *x,
                             const struct tile_node *loop, int depth) {
    if (x == loop->bodies->arguments.at[0])
        return printer_format(p, "(u64)v%d", loop->operands.at[FOR_STEP]->id);
    if (x->op == TILE_CONSTANT || !is_within(x, loop)) return no_change;
    if (x->op != TILE_MAP || x->operands.count != 2 || !depth) return NULL;
    struct tile_node *const *operands = x->operands.at;
    const char *a = change_of(p, operands[0], loop, depth - 1),
               *b = change_of(p, operands[1], loop, depth - 1);
    if (!a || !b) return NULL;
    if (a == no_change && b == no_change) return no_change;
    if (x->function == FN_ADD || x->function == FN_SUBTRACT)
        return printer_format(p, "(%s %c %s)", a, x->function == FN_ADD ? '+' : '-', b);
    if (x->function != FN_MULTIPLY || (a != no_change && b != no_change)) return NULL;
    return printer_format(p, "%s * v%d", a == no_change ? b : a, operands[b == no_change]->id);
}

void printer_prefetch(struct printer *p, const struct tile_node *load, int64_t line_bytes,
                      const char *first, const char *stride) {
    const struct tile_node *memory = tile_memory(load), *loop = load->body->owner;
    while (loop && loop->op != TILE_FOR)
        loop = loop->body->owner;
    int last = load->axes.count - 1;
    if (!load->prefetch || !loop || memory->op == TILE_SHARED || last < 0) return;
    struct position place = {0}, at = {0};
    for (int d = 0; d < tile_dims(memory); d++) {
        const char *change = change_of(p, tile_index(load, d), loop, 6);
        if (!change) return;
        place.at[d] = printer_format(p, "(i64)((u64)v%d + %" PRId64 " * %s)",
                                     tile_index(load, d)->id, load->prefetch, change);
    }
    int64_t step = load->axes.at[last] == tile_dims(memory) - 1
                       ? line_bytes / (int64_t)dtype_table[memory->type.dtype].size
                       : 1;
    tsr_coords lines = load->type.shape;
    lines.at[last] = (lines.at[last] + step - 1) / step;
    printer_open(p, "for (int line = %s; line < %" PRId64 "; line += %s)", first,
                 shape_elements(&lines), stride);
    int64_t inner = 1;
    for (int a = last; a >= 0; inner *= lines.at[a--])
        at.at[a] = printer_format(p, "line / %" PRId64 " %% %" PRId64 " * %" PRId64, inner,
                                  lines.at[a], a == last ? step : 1);
    const char *exists, *element = locate_from(p, load, place, &at, &exists);
    printer_line(p, "if (%s) prefetch_line(&%s);", exists, element);
    printer_close(p, 1);
}

const char *printer_read(struct printer *p, const struct tile_node *node,
                         const struct position *at) {
    const char *exists, *element = printer_locate(p, node, at, &exists);
    return printer_format(p, "%s ? %s : v%d", exists, printer_decode(p, tile_memory(node), element),
                          tile_payload(node)->id);
}

/* Encoding rounds, so a conversion to a narrow float need not round first. */
static const char *element_to_store(struct printer *p, const struct tile_node *node,
                                    const struct position *at) {
    const struct tile_node *x = tile_payload(node);
    if (x->op != TILE_CONVERT || !p->placements[x->id].is_inlined || node->function ||
        holds_values(p, tile_memory(node)))
        return printer_element(p, x, at);
    const struct tile_node *source = x->operands.at[0];
    return converted(p, x->type.dtype, source->type.dtype, printer_element(p, source, at));
}

void printer_update(struct printer *p, const struct tile_node *node, const struct position *at,
                    const char *element) {
    const struct tile_node *memory = tile_memory(node), *mask = tile_extra(node);
    const char *x = element_to_store(p, node, at);
    const char *condition = mask ? printer_format(p, "if (%s) ", printer_element(p, mask, at)) : "";
    if (node->function)
        x = printer_apply(p, (enum tile_function)node->function, memory->type.dtype,
                          (const char *[]){printer_decode(p, memory, element), x});
    printer_line(p, "%s%s = %s;", condition, element, printer_encode(p, memory, x));
}

void printer_write(struct printer *p, const struct tile_node *node, const struct position *at) {
    const char *exists, *element = printer_locate(p, node, at, &exists);
    printer_open(p, "if (%s)", exists);
    printer_update(p, node, at, element);
    printer_close(p, 1);
}

/* ---- Statements ---- */

static void declare(struct printer *p, const struct tile_node *node) {
    if (tile_dims(node))
        p->dialect->declare(p, node);
    else
        printer_line(p, "%s v%d;", printer_value_type(node->type.dtype), node->id);
}

/* Sets `to` to the elements of `from`, or if that is NULL computes its own. */
static void fill(struct printer *p, const struct tile_node *to, const struct tile_node *from) {
    struct position at = {0};
    int loops = tile_dims(to) ? p->dialect->open_loops(p, to, &at) : 0;
    printer_next_element(p);
    const char *x = from ? printer_element(p, from, &at) : compute(p, to, &at);
    if (tile_dims(to))
        printer_line(p, "%s = %s;", p->dialect->element(p, to, &at), x);
    else
        printer_line(p, "v%d = %s;", to->id, x);
    printer_close(p, loops);
}

void printer_assign(struct printer *p, const struct tile_node *to, const struct tile_node *from) {
    fill(p, to, from);
}

static void move(struct printer *p, const struct tile_node *to, const struct tile_node *from) {
    (tile_dims(to) && p->dialect->move ? p->dialect->move : printer_assign)(p, to, from);
}

static void print_body(struct printer *p, const struct tile_body *body) {
    VEC_EACH(node, &body->nodes)
        printer_node(p, *node);
}

/* A loop's next values may read any of its present ones. So they all go to the storage of the
 * loop's results first, and only then become the present ones. */
static void print_yield(struct printer *p, const struct tile_node *node) {
    const struct tile_node *owner = node->body->owner;
    for (int pass = 0; pass < (owner->op == TILE_FOR ? 2 : 1); pass++)
        for (size_t o = 0; o < node->operands.count; o++) {
            const struct tile_node *next = node->operands.at[o], *result = owner->results.at[o];
            const struct tile_node *carried =
                owner->op == TILE_FOR ? node->body->arguments.at[1 + o] : result;
            if (next == carried || p->placements[next->id].alias == carried) continue;
            if (pass)
                move(p, carried, result);
            else
                printer_assign(p, result, next);
        }
}

static void print_for(struct printer *p, const struct tile_node *node) {
    struct tile_node *const *arguments = node->bodies->arguments.at, *const *operands =
                                                                         node->operands.at;
    for (size_t c = 0; c < node->results.count; c++) {
        declare(p, node->results.at[c]);
        declare(p, arguments[1 + c]);
        printer_assign(p, arguments[1 + c], operands[FOR_CARRIED + c]);
    }
    int id = node->id, start = operands[FOR_START]->id, step = operands[FOR_STEP]->id;
    printer_line(p, "const u64 v%d_trips = trip_count(v%d, v%d, v%d);", id, start,
                 operands[FOR_STOP]->id, step);
    printer_open(p, "for (u64 v%d = 0; v%d < v%d_trips; v%d++)", id, id, id, id);
    printer_line(p, "const i64 v%d = (i64)((u64)v%d + v%d * (u64)v%d);", arguments[0]->id, start,
                 id, step);
    print_body(p, node->bodies);
    printer_close(p, 1);
    for (size_t c = 0; c < node->results.count; c++)
        move(p, node->results.at[c], arguments[1 + c]);
}

static void print_if(struct printer *p, const struct tile_node *node) {
    VEC_EACH(result, &node->results)
        declare(p, *result);
    printer_open(p, "if (v%d)", node->operands.at[0]->id);
    print_body(p, &node->bodies[0]);
    printer_close(p, 1);
    printer_open(p, "else");
    print_body(p, &node->bodies[1]);
    printer_close(p, 1);
}

void printer_node(struct printer *p, const struct tile_node *node) {
    if (p->placements[node->id].is_inlined || tile_ops[node->op].flags & OP_DECLARES ||
        p->dialect->statement(p, node))
        return;
    struct position at = {0};
    printer_next_element(p);
    if (node->op == TILE_FOR) {
        print_for(p, node);
    } else if (node->op == TILE_IF) {
        print_if(p, node);
    } else if (node->op == TILE_YIELD) {
        print_yield(p, node);
    } else if (tile_written(node)) {
        int loops = tile_moved_shape(node)->count ? p->dialect->open_loops(p, node, &at) : 0;
        printer_write(p, node, &at);
        printer_close(p, loops);
    } else if (!node->type.kind) {
        without_ptx(p, node, &at);
    } else if (!tile_dims(node)) {
        const char *x = compute(p, node, &at);
        printer_line(p, "const %s v%d = %s;", printer_value_type(node->type.dtype), node->id, x);
    } else {
        declare(p, node);
        fill(p, node, NULL);
    }
}

static const char *argument(struct printer *p, const struct tile_node *node) {
    const char *member = node->op == TILE_TENSOR           ? "data"
                         : dtype_is_real(node->type.dtype) ? "real"
                                                           : NULL;
    if (member && p->argument) return p->argument(p, node);
    return printer_format(p, "frame[%d].%s", node->word, member ? member : "integer");
}

void printer_arguments(struct printer *p) {
    VEC_EACH(each, &p->kernel->tensors) {
        const struct tile_node *tensor = *each;
        const char *type =
            printer_format(p, "%s%s *", p->dialect->global, printer_memory_type(p, tensor));
        printer_line(p, "%sconst v%d = (%s)%s;", type, tensor->id, type, argument(p, tensor));
        for (int d = 0; d < tile_dims(tensor); d++)
            for (int part = 0; part < 3; part++)
                printer_line(p, "const i64 v%d_%c%d = frame[%d].integer;", tensor->id, "nso"[part],
                             d, frame_extent(tensor, d) + part);
    }
    VEC_EACH(each, &p->kernel->scalars) {
        tsr_dtype dtype = (*each)->type.dtype;
        tsr_dtype given = dtype_is_real(dtype) ? TSR_F64 : TSR_I64;
        printer_line(p, "const %s v%d = %s;", printer_value_type(dtype), (*each)->id,
                     rounded(p, dtype, converted(p, dtype, given, argument(p, *each))));
    }
}

void printer_indices(struct printer *p, const struct tile_node *grid, const char *number) {
    for (int a = grid->steps.count - 1; a >= 0; a--) {
        const char *count = printer_format(p, "frame[%d].integer", p->kernel->word_count + a);
        printer_line(p, "const i64 v%d = %s * %" PRId64 "L;", grid->bodies->arguments.at[a]->id,
                     a ? printer_format(p, "%s %% %s", number, count) : number, grid->steps.at[a]);
        if (a) number = printer_variable(p, "i64", printer_format(p, "%s / %s", number, count));
    }
}

void printer_block(struct printer *p, const struct tile_node *grid, const char *number) {
    printer_indices(p, grid, number);
    for (struct tile_node *const *node = p->kernel->body.nodes.at; *node != grid; node++)
        if ((*node)->op != TILE_GRID) printer_node(p, *node);
    print_body(p, grid->bodies);
}
