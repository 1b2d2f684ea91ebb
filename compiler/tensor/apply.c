/* tsr_array_op, which applies an operation by name. */
#include "compiler/tensor/array.h"

#include "compiler/operations/operations.h"
#include "compiler/schedule/schedule.h"

/* What a name means: a row of the table, or else an elementwise function. */
struct meaning {
    struct operation row;
    enum complex_part part; /* of "real" and "imag" */
};

static void build_elementwise(struct expr_builder *b, const struct operation_call *call,
                              expr *results) {
    results[0] = expr_elementwise(b, call->operation->variant, call->operands);
}

static const struct meaning *meaning_of(struct expr_builder *b, const char *name) {
    struct table *known = &CALL->context->operations;
    struct digest key = digest_string(DIGEST_EMPTY, name);
    struct meaning *meaning = table_find(known, key);
    if (meaning) return meaning;

    int arity;
    const struct operation *row = operation_find(name);
    int found = row ? 0 : expr_elementwise_find(name, &arity);
    if (!row && !found) EXPR_FAIL(VALUE, "there is no operation \"%.200s\"", name);
    meaning = memory_zeroed(1, sizeof *meaning + strlen(name) + 1);
    meaning->row = row ? *row
                       : (struct operation){memcpy(meaning + 1, name, strlen(name) + 1),
                                            arity,
                                            arity,
                                            build_elementwise,
                                            OPERATION_GIVES_SCALARS,
                                            .variant = found};
    meaning->part = !strcmp(name, "real") ? PART_REAL : !strcmp(name, "imag") ? PART_IMAGINARY : 0;
    table_insert(known, key, meaning);
    return meaning;
}

static void read_options(struct expr_builder *b, const tsr_array_op_desc *desc,
                         struct operation_call *call) {
    const struct operation *row = call->operation;
    if ((unsigned)desc->shape.count > TSR_MAX_AXES || desc->axes.count < -1 ||
        desc->axes.count > TSR_MAX_AXES)
        EXPR_FAIL(VALUE, "a tensor has 0 to %d dimensions", TSR_MAX_AXES);
    if (desc->dtype && !dtype_is_number(desc->dtype))
        EXPR_FAIL(TYPE, "a tensor holds numbers or bools");
    call->has_axes = desc->axes.count;
    if (call->axes.count < 0) call->axes.count = 0;
    if (row->build == build_elementwise &&
        (desc->dtype || desc->shape.count || call->has_axes || desc->keepdims))
        EXPR_FAIL(TYPE, "%s takes no type, shape or axes", row->name);
    const tsr_option *options = ITEMS(tsr_option, desc->options);
    for (size_t o = 0; o < desc->options.count; o++) {
        const char *name = options[o].name ?: "";
        int n = 0;
        while (n < MAX_OPTIONS && (!row->options[n] || strcmp(row->options[n], name) != 0))
            n++;
        if (n == MAX_OPTIONS) EXPR_FAIL(TYPE, "%s has no option \"%.200s\"", row->name, name);
        if ((unsigned)options[o].integers.count > TSR_MAX_AXES)
            EXPR_FAIL(VALUE, "%s has up to %d integers", name, TSR_MAX_AXES);
        call->options[n] = &options[o];
    }
}

static tsr_array *follow_steps(struct expr_builder *b, tsr_array *array, const struct expr *x) {
    if (x->op == EXPR_PARAMETER) return array;
    struct view_step step = {x->op == EXPR_RESHAPE, .shape = x->shape};
    if (x->op == EXPR_VIEW) step.map = *x->maps;
    return view_create(b, follow_steps(b, array, x->inputs[0]), &step, PART_BOTH);
}

/* The builder is shown a parameter, and what it makes of that gives the view's steps. */
static tsr_array *apply_view(struct expr_builder *b, struct operation_call *call,
                             tsr_array *array) {
    if (array->info.is_scalar) /* which never changes */
        array = array_new(b, expr_convert(b, array_value(b, array), array->info.dtype));
    expr parameter = expr_parameter(b, 0, TSR_F32, array->info.shape, NULL, 0);
    expr results[TSR_MAX_RESULTS] = {0};
    call->operands = &parameter;
    call->operation->build(b, call, results);
    if (results[0] == parameter) return view_create(b, array, NULL, PART_BOTH);
    if (results[0]->size) return follow_steps(b, array, results[0]);
    tsr_array *empty = array_new(b, expr_full(b, 0, array->info.dtype, results[0]->shape));
    return view_create(b, empty, NULL, PART_BOTH);
}

/* As in NumPy, `out` takes part in the broadcasting of an elementwise function. */
static void assign_result(struct expr_builder *b, const struct operation *row, tsr_array *out,
                          expr x) {
    const tsr_array_info *info = &out->info;
    const char *name = row->name;
    tsr_coords shape = x->shape;
    bool broadcasts = row->build == build_elementwise || !strcmp(name, "clip");
    if ((broadcasts && !shape_join(&shape, info->shape)) || !shape_equal(&shape, &info->shape))
        EXPR_FAIL(VALUE, "%s gives the shape %s, which cannot be assigned to one of %s", name,
                  coords_text(&x->shape).text, coords_text(&info->shape).text);
    if (kind_of(x->dtype) > kind_of(info->dtype))
        EXPR_FAIL(TYPE, "%s gives %s, which cannot be assigned to %s in place", name,
                  dtype_table[x->dtype].name, dtype_table[info->dtype].name);
    array_assign(b, out, expr_broadcast(b, expr_convert(b, x, info->dtype), shape));
}

struct application {
    tsr_array_op_desc desc;
    tsr_array *result;
};

static void give_results(struct expr_builder *b, struct application *application,
                         const struct operation *row, const expr *results) {
    const tsr_array_op_desc *desc = &application->desc;
    if (results[1] && (desc->out || !desc->more))
        EXPR_FAIL(VALUE, "%s has several results, so it needs `.more` and no `.out`", row->name);
    if (desc->out) {
        assign_result(b, row, desc->out, results[0]);
        return;
    }
    const tsr_operand *first = desc->operands.items;
    bool gives_scalars =
        row->flags & OPERATION_GIVES_SCALARS ||
        (row->flags & OPERATION_KEEPS_SCALARS && first->array && first->array->info.is_scalar);
    for (int r = 0; r < TSR_MAX_RESULTS && results[r]; r++) {
        tsr_array *array = array_new(b, results[r]);
        array->info.is_scalar = gives_scalars && !results[r]->shape.count;
        array->destination = r ? &desc->more[r - 1] : &application->result;
    }
}

static bool is_given(const tsr_operand *operand) {
    return operand->array || operand->dtype;
}

static void apply(struct expr_builder *b, void *argument) {
    struct application *application = argument;
    const tsr_array_op_desc *desc = &application->desc;
    const struct meaning *meaning = meaning_of(b, desc->name ?: "");
    const struct operation *row = &meaning->row;
    const tsr_operand *operands = ITEMS(tsr_operand, desc->operands);
    int count = (int)desc->operands.count;
    while (count > row->least && !is_given(&operands[count - 1]))
        count--;
    if (count < row->least || count > row->most)
        EXPR_FAIL(TYPE, "%s takes %s%d operand%s, not %d", row->name,
                  row->least == row->most ? ""
                  : count < row->least    ? "at least "
                                          : "up to ",
                  count < row->least ? row->least : row->most,
                  plural(count < row->least ? row->least : row->most), count);
    struct operation_call call = {row,         .count = count, desc->dtype,
                                  desc->shape, desc->axes,     .keepdims = desc->keepdims};
    read_options(b, desc, &call);
    for (int o = 0; o < count; o++)
        if (o < row->least || is_given(&operands[o])) array_note_operand(b, &operands[o]);
    if (desc->out) array_note(b, desc->out);

    tsr_array *first = count && !desc->out ? operands[0].array : NULL;
    bool is_complex = first && dtype_is_complex(first->info.dtype);
    if (first && !first->info.is_scalar &&
        (meaning->part == PART_REAL || (meaning->part && is_complex))) {
        view_create(b, first, NULL, is_complex ? meaning->part : PART_BOTH)->destination =
            &application->result;
        return;
    }
    if (first && row->flags & OPERATION_IS_VIEW &&
        (!(row->flags & OPERATION_NEEDS_DENSE) || view_is_dense(first))) {
        apply_view(b, &call, first)->destination = &application->result;
        return;
    }
    array_begin(b);
    expr *values = ALLOCATE(expr, count), results[TSR_MAX_RESULTS] = {0};
    for (int o = 0; o < count; o++)
        values[o] = is_given(&operands[o]) ? array_operand(b, &operands[o]) : NULL;
    call.operands = values;
    call.is_on_cpus = CALL->context->compiler && !CALL->context->compiler->is_on_gpus;
    row->build(b, &call, results);
    give_results(b, application, row, results);
}

static tsr_array *apply_by_building(tsr_runtime *rt, const tsr_array_op_desc *desc) {
    struct application application = {*desc, desc->out};
    return array_run(rt, desc->header.site, apply, &application) ? NULL : application.result;
}

/* ---- Shortcuts ---- */

/* Names are short, so this is quicker than digest_string. */
static inline struct digest add_text(struct digest key, const char *text) {
    uint64_t word = 1;
    for (; text && *text; word = word << 8 | (unsigned char)*text++)
        if (word >> 56) key = digest_add(key, word), word = 1;
    return digest_add(key, word << 1 | (text != NULL));
}

static inline struct digest add_coords(struct digest key, const tsr_coords *coords) {
    key = digest_add(key, (uint64_t)coords->count);
    for (int d = 0; d < coords->count && d < TSR_MAX_AXES; d++)
        key = digest_add(key, (uint64_t)coords->at[d]);
    return key;
}

static struct digest key_of(const tsr_array_op_desc *desc) {
    struct digest key = add_text(DIGEST_EMPTY, desc->name);
    key = digest_add(key, desc->options.count << 40 | (uint64_t)desc->dtype << 8 |
                              (unsigned)(desc->keepdims << 2 | !desc->out << 1 | !desc->more));
    if (desc->shape.count || desc->axes.count)
        key = add_coords(add_coords(key, &desc->shape), &desc->axes);
    const tsr_option *options = desc->options.items;
    for (size_t o = 0; o < desc->options.count; o++) {
        key = add_text(add_text(key, options[o].name), options[o].text);
        key = add_coords(digest_add(key, (uint64_t)options[o].integer), &options[o].integers);
        key = digest_add(key, (uint64_t)(tsr_tile_number){.real = options[o].real}.integer);
    }
    return key;
}

/* `out` is the last operand. */
static bool repeat(tsr_runtime *rt, const void *given, const tsr_operand *operands,
                   tsr_array **results) {
    tsr_array_op_desc desc = *(const tsr_array_op_desc *)given;
    desc.operands.items = operands;
    desc.out = desc.out ? operands[desc.operands.count].array : NULL;
    desc.more = results + 1;
    return (*results = apply_by_building(rt, &desc));
}

tsr_array *(tsr_array_op)(tsr_runtime *rt, const tsr_array_op_desc *desc) {
    tsr_array_op_desc copy;
    if (!(desc = array_current_desc(rt, &copy, sizeof copy, desc))) return NULL;
    if (desc->more) memset(desc->more, 0, TSR_MAX_RESULTS * sizeof(tsr_array *));
    struct context *context = context_for_shortcuts(rt);
    if (!context || !list_holds(&desc->operands, sizeof(tsr_operand), MOST_SHORTCUT_OPERANDS - 1) ||
        !list_holds(&desc->options, sizeof(tsr_option), MAX_OPTIONS))
        return desc->never_blocks ? NULL : apply_by_building(rt, desc);

    tsr_operand operands[MOST_SHORTCUT_OPERANDS];
    tsr_array *results[TSR_MAX_RESULTS + 1];
    struct shortcut_call call = {key_of(desc), desc->operands.items, (int)desc->operands.count,
                                 results,      .repeat = repeat,     desc};
    results[0] = desc->out;
    memset(results + 1, 0, TSR_MAX_RESULTS * sizeof *results);
    if (desc->out) {
        for (int o = 0; o < call.count; o++)
            operands[o] = call.operands[o];
        operands[call.count++] = TSR_INPUT(desc->out);
        call.operands = operands;
    }
    if (shortcut_take(context, &call)) {
        if (results[1]) memcpy(desc->more, results + 1, TSR_MAX_RESULTS * sizeof *results);
        return results[0];
    }
    if (desc->never_blocks || !(results[0] = apply_by_building(rt, desc))) return NULL;
    int count = !desc->out;
    for (; count && desc->more && desc->more[count - 1]; count++)
        results[count] = desc->more[count - 1];
    shortcut_note(context, &call, count);
    return results[0];
}
