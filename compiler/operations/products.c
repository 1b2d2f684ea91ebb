/* Products of tensors. Each writes labels for expr_contract. */
#include "compiler/operations/rows.h"

#include <ctype.h>
#include <inttypes.h>

/* An operand and a label for each of its dimensions. Dimensions that broadcast together, such as
 * those of an ellipsis, have the labels '1', '2' and so on, counted from the last. */
struct term {
    expr x;
    char labels[3 * TSR_MAX_AXES + 1];
};

static void add_label(struct term *term, int label) {
    size_t count = strlen(term->labels);
    if (count + 1 < sizeof term->labels) term->labels[count] = (char)label;
}

static void add_batch(struct term *term, int dims) {
    for (; dims > 0; dims--)
        add_label(term, '0' + dims);
}

static expr contract(struct expr_builder *b, const struct term *x, const struct term *y,
                     const struct term *result) {
    return expr_contract(b, x->x, x->labels, y->x, y->labels, result->labels);
}

static void check_lengths(struct expr_builder *b, const struct operation_call *call, int x_axis,
                          int y_axis) {
    const tsr_coords *x = &call->operands[0]->shape, *y = &call->operands[1]->shape;
    if (x->at[x_axis] != y->at[y_axis])
        EXPR_FAIL(VALUE, "%s cannot multiply shapes %s and %s, as %" PRId64 " is not %" PRId64,
                  call->operation->name, coords_text(x).text, coords_text(y).text, x->at[x_axis],
                  y->at[y_axis]);
}

BUILDER(build_matmul) {
    struct term x = {.x = call->operands[0]}, y = {.x = call->operands[1]}, result = {0};
    int x_dims = x.x->shape.count, y_dims = y.x->shape.count;
    if (!x_dims || !y_dims) EXPR_FAIL(VALUE, "matmul cannot take a tensor with no dimensions");
    check_lengths(b, call, x_dims - 1, y_dims > 1 ? y_dims - 2 : 0);
    add_batch(&x, x_dims - 2);
    add_batch(&y, y_dims - 2);
    add_batch(&result, (int)max64(x_dims, y_dims) - 2);
    if (x_dims > 1) {
        add_label(&x, 'i');
        add_label(&result, 'i');
    }
    add_label(&x, 'k');
    add_label(&y, 'k');
    if (y_dims > 1) {
        add_label(&y, 'j');
        add_label(&result, 'j');
    }
    results[0] = contract(b, &x, &y, &result);
}

BUILDER(build_vecdot) {
    struct term terms[3] = {0};
    int axes[2], dims = 0;
    for (int t = 0; t < 2; t++) {
        expr x = call->operands[t];
        axes[t] = call_axis(b, call, x->shape.count, -1);
        terms[t].x = expr_move_axis(b, t ? x : APPLY("conj", x, NULL), axes[t], -1);
        add_batch(&terms[t], x->shape.count - 1);
        add_label(&terms[t], 'k');
        dims = (int)max64(dims, x->shape.count - 1);
    }
    check_lengths(b, call, axes[0], axes[1]);
    add_batch(&terms[2], dims);
    results[0] = contract(b, &terms[0], &terms[1], &terms[2]);
}

/* The call's axes are the first operand's, and the option has the second's. */
BUILDER(build_tensordot) {
    struct term terms[3] = {{.x = call->operands[0]}, {.x = call->operands[1]}};
    tsr_coords axes[] = {call->axes, integers_option(call, 0)};
    if (axes[0].count != axes[1].count)
        EXPR_FAIL(VALUE, "tensordot cannot pair the axes %s with %s", coords_text(&axes[0]).text,
                  coords_text(&axes[1]).text);
    for (int t = 0; t < 2; t++) {
        int dims = terms[t].x->shape.count;
        unsigned summed = expr_axes(b, &axes[t], dims);
        for (int d = 0; d < dims; d++) {
            add_label(&terms[t], "aA"[t] + d);
            if (!(summed >> d & 1)) add_label(&terms[2], "aA"[t] + d);
        }
    }
    for (int a = 0; a < axes[0].count; a++) {
        int x_axis = expr_axis(b, axes[0].at[a], terms[0].x->shape.count);
        int y_axis = expr_axis(b, axes[1].at[a], terms[1].x->shape.count);
        check_lengths(b, call, x_axis, y_axis);
        terms[1].labels[y_axis] = terms[0].labels[x_axis];
    }
    results[0] = contract(b, &terms[0], &terms[1], &terms[2]);
}

/* ---- einsum ---- */

enum { MOST_TERMS = 64 };

/* Reads one term, in which an ellipsis stands for `batch` dimensions, and counts its letters. */
static int read_term(struct expr_builder *b, const char **text, struct term *term, int batch) {
    int letters = 0;
    bool has_ellipsis = false;
    for (; **text && **text != ',' && strncmp(*text, "->", 2) != 0; ++*text) {
        if (!has_ellipsis && !strncmp(*text, "...", 3)) {
            add_batch(term, batch);
            has_ellipsis = true;
            *text += 2;
        } else if (isascii(**text) && isalpha(**text)) {
            add_label(term, **text);
            letters++;
        } else if (**text != ' ') {
            EXPR_FAIL(VALUE, "einsum takes letters, commas, \"...\" and \"->\", and not \"%.20s\"",
                      *text);
        }
    }
    return letters;
}

static int uses_of(const struct term *terms, int count, int label) {
    int uses = 0;
    for (int t = 0; t < count; t++)
        for (const char *at = terms[t].labels; *at; at++)
            uses += *at == label;
    return uses;
}

/* Reads the operands' terms, and after them the result's. */
static void read_terms(struct expr_builder *b, const char *text, struct term *terms, int count) {
    int most_batch = 0;
    for (int t = 0; t < count; t++) {
        const char *start = text;
        int batch = terms[t].x->shape.count - read_term(b, &start, &(struct term){0}, 0);
        read_term(b, &text, &terms[t], batch);
        if ((int)strlen(terms[t].labels) != terms[t].x->shape.count)
            EXPR_FAIL(VALUE, "the labels of einsum's operand %d do not suit its shape, %s", t + 1,
                      coords_text(&terms[t].x->shape).text);
        if ((*text == ',') != (t + 1 < count))
            EXPR_FAIL(VALUE, "einsum needs one list of labels for each of its %d operand%s", count,
                      plural(count));
        text += *text == ',';
        most_batch = (int)max64(most_batch, batch);
    }
    if (!*text) {
        add_batch(&terms[count], most_batch);
        for (int label = 'A'; label <= 'z'; label++)
            if (uses_of(terms, count, label) == 1) add_label(&terms[count], label);
        return;
    }
    text += 2;
    read_term(b, &text, &terms[count], most_batch);
    if (*text || (most_batch && !strchr(terms[count].labels, '1')))
        EXPR_FAIL(VALUE, "einsum needs one result, which has \"...\" if an operand does");
}

/* Sets the labels that the product of two terms must keep, and returns the number of its elements.
 * The last of `count` terms is the result. */
static double label_product(const struct term *terms, int count, int first, int second,
                            struct term *product) {
    *product = (struct term){0};
    const struct term pair[] = {terms[first], terms[second]};
    double size = 1;
    for (int t = 0; t < 2; t++)
        for (int d = 0; pair[t].labels[d]; d++) {
            char label = pair[t].labels[d];
            if (strchr(product->labels, label) ||
                uses_of(terms, count, label) == uses_of(pair, 2, label))
                continue;
            add_label(product, label);
            size *= (double)pair[t].x->shape.at[d];
        }
    return size;
}

/* Multiplies first the pair whose product is smallest. */
BUILDER(build_einsum) {
    int count = call->count;
    if (!call->options[0] || !call->options[0]->text)
        EXPR_FAIL(TYPE, "einsum needs its subscripts");
    struct term *terms = expr_scratch(b, (size_t)count + 1, sizeof *terms);
    expr *operands = expr_scratch(b, (size_t)count, sizeof(expr));
    for (int t = 0; t < count; t++)
        operands[t] = tensor_operand(b, call, t);
    tsr_dtype dtype = call->dtype ?: expr_common_type(operands, count);
    for (int t = 0; t < count; t++)
        terms[t].x = expr_convert(b, operands[t], dtype);
    read_terms(b, call->options[0]->text, terms, count);
    for (; count > 2; count--) {
        int best[2] = {0, 1};
        struct term product;
        double least = label_product(terms, count + 1, 0, 1, &product);
        for (int second = 2; second < count; second++)
            for (int first = 0; first < second; first++) {
                double size = label_product(terms, count + 1, first, second, &product);
                if (size < least) least = size, best[0] = first, best[1] = second;
            }
        label_product(terms, count + 1, best[0], best[1], &product);
        product.x = contract(b, &terms[best[0]], &terms[best[1]], &product);
        terms[best[0]] = product;
        memmove(&terms[best[1]], &terms[best[1] + 1], (size_t)(count - best[1]) * sizeof *terms);
    }
    struct term one = {.x = expr_bool(b, true)};
    results[0] = contract(b, &terms[0], count == 2 ? &terms[1] : &one, &terms[count]);
}

const struct operation product_operations[] = {
    {"einsum", 1, MOST_TERMS, build_einsum, OPERATION_GIVES_SCALARS, .options = {"subscripts"}},
    {"einsum_view", 1, 1, build_einsum, OPERATION_IS_VIEW, .options = {"subscripts"}},
    {"matmul", 2, 2, build_matmul, .flags = OPERATION_GIVES_SCALARS},
    {"tensordot", 2, 2, build_tensordot, .options = {"other_axes"}},
    {"vecdot", 2, 2, build_vecdot, .flags = OPERATION_GIVES_SCALARS},
    {0}};
