/* Calls, which are the operations that are not primitives. */
#include "compiler/graph/make.h"

size_t call_result_offset(const struct call *call, int number) {
    size_t offset = 0;
    for (const struct call_result *result = call->results; number--; result++)
        offset +=
            round_up((size_t)shape_elements(&result->shape) * dtype_table[result->dtype].size, 16);
    return offset;
}

expr expr_result(struct expr_builder *b, expr call, int number) {
    const struct call_result *type = &call->call->results[number];
    struct expr x = PROTOTYPE(EXPR_RESULT, type->dtype, type->shape, call);
    x.number = number;
    expr result = expr_make(b, x);
    if (call->data) {
        char *data = (char *)call->data + call_result_offset(call->call, number);
        expr_set_data(result, &(tsr_strided){data, type->dtype, .shape = type->shape});
    }
    return result;
}

static struct index_map whole_map(int dims) {
    struct index_map map = {.count = dims};
    for (int d = 0; d < dims; d++)
        map.at[d].loop = LOOP_ALL;
    return map;
}

/* A call that is only a definition needs a node only if a gradient may be taken through it. */
static bool is_expanded_at_once(const struct call_kind *kind, const expr *inputs, int count) {
    if (kind->task || kind->run) return false;
    for (int i = 0; kind->gradient && i < count; i++)
        if (inputs[i]->flags & (EXPR_IS_TRACED | EXPR_IS_TRACKED)) return false;
    return true;
}

void expr_call(struct expr_builder *b, const struct call *call, const expr *inputs, int count,
               const struct index_map *maps, expr *results) {
    if (is_expanded_at_once(call->kind, inputs, count)) {
        call->kind->expand(b, call, inputs, results);
        return;
    }
    for (int r = 0; r < call->result_count; r++)
        expr_count(b, &call->results[r].shape, call->results[r].dtype);
    if (!maps) {
        int map_count = count + call->result_count;
        struct index_map *whole = expr_scratch(b, (size_t)map_count, sizeof *whole);
        for (int m = 0; m < map_count; m++)
            whole[m] = whole_map(m < count ? inputs[m]->shape.count
                                           : call->results[m - count].shape.count);
        maps = whole;
    }
    expr made = expr_make(b, (struct expr){.op = EXPR_CALL,
                                           .function = call->loops.reduced ? FN_ADD : FN_NONE,
                                           .maps = maps,
                                           .call = call,
                                           .input_count = count,
                                           .inputs = (expr *)inputs});
    for (int r = 0; r < call->result_count; r++)
        results[r] = expr_result(b, made, r);
}

void expr_keep_user(struct expr_builder *b, const struct call *call) {
    struct call holder = {call->kind, .user = call->user};
    expr_new(b, &(struct expr){.op = EXPR_CALL, .call = &holder}, 0, NULL);
}
