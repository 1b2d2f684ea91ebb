/* Finding an operation, and reading the arguments that many have. */
#include "compiler/operations/rows.h"

const struct operation *operation_find(const char *name) {
    static const struct operation *const tables[] = {
        creation_operations,       shape_operations,   statistics_operations, search_operations,
        product_operations,        network_operations, random_operations,     fourier_operations,
        linear_algebra_operations, window_operations};
    for (size_t t = 0; t < COUNT_OF(tables); t++)
        for (const struct operation *row = tables[t]; row->name; row++)
            if (!strcmp(row->name, name)) return row;
    return NULL;
}

int choice_option(struct expr_builder *b, const struct operation_call *call, int number,
                  const char *const *choices) {
    if (!call->options[number]) return 0;
    const char *text = call->options[number]->text ?: "";
    struct error known = {0};
    for (int c = 0; choices[c]; c++) {
        if (!strcmp(choices[c], text)) return c;
        error_append(&known, "%s\"%s\"", !c ? "" : choices[c + 1] ? ", " : " or ", choices[c]);
    }
    EXPR_FAIL(VALUE, "the %s of %s must be %s, not \"%.100s\"", call->operation->options[number],
              call->operation->name, known.text, text);
}

unsigned call_axes(struct expr_builder *b, const struct operation_call *call, int dims) {
    return call->has_axes ? expr_axes(b, &call->axes, dims) : (1U << dims) - 1;
}

int call_axis(struct expr_builder *b, const struct operation_call *call, int dims,
              int64_t otherwise) {
    if (call->has_axes && call->axes.count != 1)
        EXPR_FAIL(TYPE, "%s takes one axis, not %d", call->operation->name, call->axes.count);
    return expr_axis(b, call->has_axes ? call->axes.at[0] : otherwise, dims);
}

int call_axis_or_flatten(struct expr_builder *b, const struct operation_call *call, expr *x) {
    if (!call->has_axes) *x = expr_flatten(b, *x);
    return call_axis(b, call, (*x)->shape.count, 0);
}
