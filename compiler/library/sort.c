/* Sorting. Each element becomes a 64-bit key whose order as an integer is the order wanted. */
#include "compiler/library/library.h"

#include <math.h>

struct item {
    uint64_t key;
    int64_t index;
};

#define SIGN_BIT (UINT64_C(1) << 63)

static uint64_t key_of(tsr_dtype dtype, const void *element) {
    if (!dtype_is_real(dtype))
        return (uint64_t)dtype_read_integer(dtype, element) ^
               (kind_of(dtype) == KIND_SIGNED ? SIGN_BIT : 0);
    tsr_tile_number number;
    dtype_table[dtype].to_doubles(&number.real, element, 1);
    if (isnan(number.real)) return UINT64_MAX;
    return number.integer < 0 ? -(uint64_t)number.integer : (uint64_t)number.integer | SIGN_BIT;
}

/* Distributes the items by the highest bits in which their keys differ, and then sorts each group.
 * `spare` has room for as many. */
static void sort_items(struct item *items, struct item *spare, int64_t count) {
    enum { FEW = 24, BITS = 8, GROUPS = 1 << BITS };
    if (count <= FEW) {
        for (int64_t i = 1, j; i < count; i++) {
            struct item item = items[i];
            for (j = i; j && items[j - 1].key > item.key; j--)
                items[j] = items[j - 1];
            items[j] = item;
        }
        return;
    }
    uint64_t least = UINT64_MAX, most = 0;
    for (int64_t i = 0; i < count; i++) {
        least = items[i].key < least ? items[i].key : least;
        most = items[i].key > most ? items[i].key : most;
    }
    if (least == most) return;
    int shift = (int)max64(64 - __builtin_clzll(most - least) - BITS, 0);
    int64_t ends[GROUPS + 1] = {0};
    for (int64_t i = 0; i < count; i++)
        ends[((items[i].key - least) >> shift) + 1]++;
    for (int g = 0; g < GROUPS; g++)
        ends[g + 1] += ends[g];
    for (int64_t i = 0; i < count; i++)
        spare[ends[(items[i].key - least) >> shift]++] = items[i];
    memcpy(items, spare, (size_t)count * sizeof *items);
    for (int64_t g = 0, start = 0; shift && g < GROUPS; start = ends[g++])
        if (ends[g] - start > 1) sort_items(items + start, spare, ends[g] - start);
}

/* `items` has room for two rows. Both arrays have their strides. */
static void sort_rows(const tsr_strided *x, const tsr_strided *order, bool descends,
                      struct item *items) {
    int last = x->shape.count - 1;
    int64_t length = x->shape.at[last], size = (int64_t)dtype_table[x->dtype].size;
    for (int64_t row = 0, rows = shape_elements(&x->shape) / length; row < rows; row++) {
        const char *from = x->data;
        int64_t *to = order->data;
        for (int64_t d = last - 1, rest = row; d >= 0; rest /= x->shape.at[d--]) {
            from += rest % x->shape.at[d] * x->strides.at[d] * size;
            to += rest % x->shape.at[d] * order->strides.at[d];
        }
        for (int64_t i = 0; i < length; i++) {
            uint64_t key = key_of(x->dtype, from + i * x->strides.at[last] * size);
            items[i] = (struct item){descends ? ~key : key, i};
        }
        sort_items(items, items + length, length);
        for (int64_t i = 0; i < length; i++)
            to[i] = items[i].index;
    }
}

static tsr_status evaluate(const struct call *call, const tsr_strided *inputs,
                           const tsr_strided *results, struct error *error) {
    (void)error;
    tsr_strided x = strided_with_strides(inputs), order = strided_with_strides(results);
    struct item *items = NEW_ARRAY(struct item, 2 * (size_t)x.shape.at[x.shape.count - 1]);
    sort_rows(&x, &order, call->options[0], items);
    free(items);
    return TSR_OK;
}

static tsr_strided piece_of(tsr_call *call, int access) {
    tsr_view view = tsr_call_view(call, access);
    tsr_array_form form = {.dims = view.dims};
    return tsr_array_unfold(&form, &view, NULL);
}

static tsr_status sort_on_cpu(tsr_call *call) {
    tsr_strided x = piece_of(call, 0), order = piece_of(call, 1);
    if (!x.data) return TSR_OK;
    size_t length = (size_t)x.shape.at[x.shape.count - 1];
    struct item *items = tsr_call_scratch(call, 2 * length * sizeof *items);
    if (items) sort_rows(&x, &order, *(const int64_t *)tsr_call_args(call), items);
    return TSR_OK;
}

static tsr_task *task(tsr_runtime *rt, const struct expr *call, tsr_value *args) {
    *args = (tsr_value){.data = memory_clone(call->call->options, sizeof(int64_t)),
                        .size = sizeof(int64_t)};
    return tsr_task_create(rt, .name = "sort", .cpu = sort_on_cpu);
}

expr expr_argsort(struct expr_builder *b, expr x, bool descends) {
    static const struct call_kind kind = {"sort", .task = task, .evaluate = evaluate};
    tsr_coords shape = x->shape;
    int64_t length = shape.at[shape.count - 1];
    if (length < 2 || !x->size) return expr_full(b, 0, TSR_I64, shape);
    if (shape.count > TSR_MAX_DIMS) x = expr_reshape(b, x, TSR_SHAPE(-1, length));
    int last = x->shape.count - 1;
    struct call call = {&kind, .loops.count = last, .result_count = 1,
                        .results = &(struct call_result){TSR_I64, x->shape}, .options = {descends}};
    memcpy(call.loops.extents, x->shape.at, sizeof x->shape.at);
    struct index_map map = index_map_identity(x->shape.count);
    map.at[last] = (struct index){LOOP_ALL, 0, 0};
    expr order;
    expr_call(b, &call, &x, 1, (struct index_map[]){map, map}, &order);
    return expr_reshape(b, order, shape);
}
