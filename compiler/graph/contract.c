/* Contractions: an einsum of two operands is brought to the strict form of EXPR_CONTRACT. */
#include "compiler/graph/make.h"

#include <inttypes.h>

struct operand {
    expr x;
    char labels[TSR_MAX_AXES + 1];
};

static int place_of(const char *labels, char label) {
    const char *found = strchr(labels, label);
    return found ? (int)(found - labels) : -1;
}

/* `extents` is indexed by label, and has -1 for those that have not been seen. */
static void join_extents(struct expr_builder *b, const struct operand *operands, int64_t *extents) {
    for (int o = 0; o < 2; o++)
        for (int d = 0; operands[o].labels[d]; d++) {
            int64_t *known = &extents[(unsigned char)operands[o].labels[d]];
            int64_t extent = operands[o].x->shape.at[d];
            if (*known < 0 || *known == 1) *known = extent;
            if (extent != 1 && extent != *known)
                EXPR_FAIL(VALUE,
                          "cannot multiply shapes %s and %s, as %" PRId64 " and %" PRId64 " differ",
                          coords_text(&operands[0].x->shape).text,
                          coords_text(&operands[1].x->shape).text, *known, extent);
        }
}

/* A view with the dimensions that `labels` names. It takes diagonals, and broadcasts. */
static expr relabel(struct expr_builder *b, const struct operand *from, const char *labels,
                    const int64_t *extents) {
    tsr_coords shape = {0};
    for (; labels[shape.count]; shape.count++)
        shape.at[shape.count] = extents[(unsigned char)labels[shape.count]];
    struct index_map map = {.count = from->x->shape.count};
    for (int d = 0; d < map.count; d++) {
        int loop = place_of(labels, from->labels[d]);
        bool is_fixed = loop < 0 || from->x->shape.at[d] != shape.at[loop];
        map.at[d] = (struct index){is_fixed ? LOOP_NONE : loop, 0, 1};
    }
    return expr_view(b, from->x, shape, &map);
}

/* Leaves each label once, and drops the extents of 1 that broadcast or are summed. */
static void make_distinct(struct expr_builder *b, struct operand *operand, const char *result,
                          const int64_t *extents) {
    struct operand distinct = {0};
    for (int d = 0, count = 0; operand->labels[d]; d++) {
        char label = operand->labels[d];
        int64_t extent = operand->x->shape.at[d];
        if (extent == extents[(unsigned char)label] && (extent != 1 || strchr(result, label)) &&
            !strchr(distinct.labels, label))
            distinct.labels[count++] = label;
    }
    distinct.x = relabel(b, operand, distinct.labels, extents);
    *operand = distinct;
}

static void sum_own_labels(struct expr_builder *b, struct operand *operand, const char *other,
                           const char *result) {
    struct operand summed = {0};
    unsigned axes = 0;
    for (int d = 0, count = 0; operand->labels[d]; d++) {
        char label = operand->labels[d];
        if (strchr(other, label) || strchr(result, label))
            summed.labels[count++] = label;
        else
            axes |= 1U << d;
    }
    summed.x = expr_reduce(b, operand->x, FN_ADD, axes);
    *operand = summed;
}

static expr contract_reals(struct expr_builder *b, struct operand *operands, const char *result) {
    int64_t extents[UINT8_MAX + 1];
    memset(extents, -1, sizeof extents);
    join_extents(b, operands, extents);
    char loops[MAX_LOOPS + 1] = "";
    tsr_coords shape = {0};
    for (const char *label = result; *label; label++) {
        if (extents[(unsigned char)*label] < 0 || strchr(loops, *label))
            EXPR_FAIL(VALUE, "the result's label '%c' is repeated, or is in no operand", *label);
        loops[shape.count] = *label;
        shape.at[shape.count++] = extents[(unsigned char)*label];
    }
    for (int o = 0; o < 2; o++)
        make_distinct(b, &operands[o], result, extents);
    for (int o = 0; o < 2; o++)
        sum_own_labels(b, &operands[o], operands[!o].labels, result);

    struct index_map maps[2] = {0};
    for (int o = 0; o < 2; o++)
        for (const char *label = operands[o].labels; *label; label++) {
            if (!strchr(loops, *label)) loops[strlen(loops)] = *label;
            maps[o].at[maps[o].count++] = (struct index){place_of(loops, *label), 0, 1};
        }
    if (!loops[shape.count])
        return EXPR2(MULTIPLY, relabel(b, &operands[0], result, extents),
                     relabel(b, &operands[1], result, extents));
    tsr_dtype dtype = operands[0].x->dtype;
    struct expr x = PROTOTYPE(EXPR_CONTRACT, widened(dtype), shape, operands[0].x, operands[1].x);
    x.function = FN_ADD;
    x.maps = maps;
    x.chunks = b->chunks;
    return expr_convert(b, expr_make(b, x), dtype);
}

expr expr_contract(struct expr_builder *b, expr x, const char *x_labels, expr y,
                   const char *y_labels, const char *labels) {
#define PRODUCT(left, right) expr_contract(b, left, x_labels, right, y_labels, labels)
    tsr_dtype dtype = expr_common_type((expr[]){x, y}, 2);
    if (dtype == TSR_BOOL) return expr_convert(b, PRODUCT(expr_convert(b, x, TSR_I64), y), dtype);
    if (dtype_is_complex(dtype)) {
        x = expr_convert(b, x, dtype);
        y = expr_convert(b, y, dtype);
        expr xr = expr_real_part(b, x), xi = expr_imag_part(b, x);
        expr yr = expr_real_part(b, y), yi = expr_imag_part(b, y);
        return expr_complex(b, EXPR2(SUBTRACT, PRODUCT(xr, yr), PRODUCT(xi, yi)),
                            EXPR2(ADD, PRODUCT(xr, yi), PRODUCT(xi, yr)));
    }
    if (strlen(labels) > TSR_MAX_AXES)
        EXPR_FAIL(VALUE, "a tensor has 0 to %d dimensions, not %zu", TSR_MAX_AXES, strlen(labels));
    struct operand operands[] = {{.x = expr_convert(b, x, dtype)},
                                 {.x = expr_convert(b, y, dtype)}};
    for (int o = 0; o < 2; o++) {
        const char *given = o ? y_labels : x_labels;
        if (strlen(given) != (size_t)operands[o].x->shape.count)
            EXPR_FAIL(VALUE, "%zu label%s cannot name the dimensions of shape %s", strlen(given),
                      plural(strlen(given)), coords_text(&operands[o].x->shape).text);
        memcpy(operands[o].labels, given, strlen(given));
    }
    return contract_reals(b, operands, labels);
}
