/* Sorting. Elements become *items*: keys (see sort_keys.h), each joined with its index if the
 * indices are wanted. On a CPU, the items are sorted as unsigned integers, and turned into the
 * result. A long row is first distributed into a bucket for each worker, as in a sample sort. */
#include <math.h>

#include "base/vectors.h"
#include "compiler/library/invocation.h"
#include "compiler/library/sort_keys.h"

enum { GIVES_INDICES, DESCENDS }; /* the options */
enum { BLOCK = 2048, MOST_BUCKETS = 64, SAMPLES_PER_BUCKET = 256, LEAST_BUCKET = 1 << 15 };

typedef unsigned __int128 uint128;

static struct sort_order order_of(const struct invocation *v) {
    tsr_dtype dtype = v->operands[0].dtype;
    uint64_t sign = UINT64_C(1) << (8 * dtype_table[dtype].size - 1);
    return (struct sort_order){(kind_of(dtype) == KIND_SIGNED ? sign : 0) ^
                                   (v->options[DESCENDS] ? UINT64_MAX : 0),
                               dtype_is_real(dtype)};
}

/* ---- Items ---- */

struct item_type {
    size_t size;
    /* Makes the items of `count` elements of a row, from index `first`. Returns whether one of the
     * elements cannot be had again from its key. */
    bool (*make)(void *items, const void *row, int64_t first, int64_t count,
                 struct sort_order order);
    /* Puts each item in the bucket that the splitters give it, at the bucket's place, and advances
     * that. If `to` is NULL, it only advances the places. */
    void (*distribute)(const void *items, int count, const void *splitters, int buckets,
                       int64_t *places, void *to);
    /* Turns sorted items into the result, which may be the same memory. */
    void (*finish)(void *result, const void *items, int64_t count, struct sort_order order);
};

#define ITEM_TYPE(name, size, bits_t, item_t, result_t, has_index)                                 \
    FOR_EACH_WIDTH static bool make_##name(void *items, const void *row, int64_t first,            \
                                           int64_t count, struct sort_order order) {               \
        bits_t changed = 0;                                                                        \
        for (int64_t i = 0; i < count; i++) {                                                      \
            bits_t bits = ((const bits_t *)row)[first + i], key = key_of_##size(bits, order);      \
            changed |= has_index ? 0 : bits ^ bits_of_##size(key, order);                          \
            ((item_t *)items)[i] =                                                                 \
                (item_t)key << has_index * 8 * size | (has_index ? (item_t)(first + i) : 0);       \
        }                                                                                          \
        return changed;                                                                            \
    }                                                                                              \
    FOR_EACH_WIDTH static void distribute_##name(const void *items, int count,                     \
                                                 const void *splitters, int buckets,               \
                                                 int64_t *places, void *to) {                      \
        uint32_t numbers[BLOCK];                                                                   \
        memset(numbers, 0, sizeof numbers);                                                        \
        int rest = count;                                                                          \
        for (int s = 0; s < buckets - 1; s++) {                                                    \
            item_t splitter = ((const item_t *)splitters)[s];                                      \
            int greater = 0;                                                                       \
            for (int i = 0; i < count; i++) {                                                      \
                bool is_greater = ((const item_t *)items)[i] > splitter;                           \
                numbers[i] += is_greater, greater += is_greater;                                   \
            }                                                                                      \
            if (!to) places[s] += rest - greater;                                                  \
            rest = greater;                                                                        \
        }                                                                                          \
        if (!to) places[buckets - 1] += rest;                                                      \
        for (int i = 0; to && i < count; i++)                                                      \
            ((item_t *)to)[places[numbers[i]]++] = ((const item_t *)items)[i];                     \
    }                                                                                              \
    FOR_EACH_WIDTH static void finish_##name(void *result, const void *items, int64_t count,       \
                                             struct sort_order order) {                            \
        const item_t *from = sizeof(item_t) == sizeof(result_t) ? result : items;                  \
        for (int64_t i = 0; i < count; i++)                                                        \
            ((result_t *)result)[i] =                                                              \
                has_index ? (bits_t)from[i] : bits_of_##size((bits_t)from[i], order);              \
    }                                                                                              \
    static const struct item_type name = {sizeof(item_t), make_##name, distribute_##name,          \
                                          finish_##name};

ITEM_TYPE(keys_of_4, 4, uint32_t, uint32_t, uint32_t, 0)
ITEM_TYPE(keys_of_8, 8, uint64_t, uint64_t, uint64_t, 0)
ITEM_TYPE(pairs_of_4, 4, uint32_t, uint64_t, uint64_t, 1)
ITEM_TYPE(pairs_of_8, 8, uint64_t, uint128, uint64_t, 1)

/* ---- On CPUs ---- */

static tsr_status sort_items(char *items, size_t size, size_t length, size_t rows,
                             struct error *error) {
    if (!vector_sort_suits(size)) return radix_sort(items, size, length, rows, error);
    for (size_t r = 0; r < rows; r++)
        vector_sort(items + r * length * size, size, length);
    return TSR_OK;
}

/* The items are in the result itself if they are no larger than its elements. */
struct rows {
    const struct item_type *type;
    struct sort_order order;
    int64_t length;
    size_t element_size, result_size;
    const char *x;
    char *result;
};

static struct rows rows_from(struct rows rows, int64_t first) {
    rows.x += (size_t)(first * rows.length) * rows.element_size;
    rows.result += (size_t)(first * rows.length) * rows.result_size;
    return rows;
}

/* The same from the very first row, where there may be gaps between rows. */
static struct rows rows_at(const struct invocation *v, struct rows rows, int64_t first) {
    int64_t offsets[2] = {0};
    for (int o = 0; o < 2; o++) {
        const tsr_strided *x = &v->operands[o];
        for (int64_t d = x->shape.count - 2, rest = first; d >= 0; rest /= x->shape.at[d--])
            offsets[o] += rest % x->shape.at[d] * x->strides.at[d];
    }
    rows.x += (size_t)offsets[0] * rows.element_size;
    rows.result += (size_t)offsets[1] * rows.result_size;
    return rows;
}

static char *item_memory(struct invocation *v, const struct rows *rows, int64_t count) {
    if (rows->type->size == rows->result_size) return rows->result;
    return invocation_workspace(v, (size_t)(count * rows->length) * rows->type->size);
}

/* Gives the first row's sorted zeros and NaNs their own signs and payloads, in their first order.
 */
static void restore_equals(const struct rows *rows) {
    size_t size = rows->element_size;
    uint64_t equals[2], places[2] = {0};
    for (int e = 0; e < 2; e++)
        equals[e] = size == 4 ? key_of_4(e ? UINT32_MAX : 0, rows->order)
                              : key_of_8(e ? UINT64_MAX : 0, rows->order);
    for (int writes = 0; writes < 2; writes++)
        for (int64_t i = 0; i < rows->length; i++) {
            const void *element = rows->x + (size_t)i * size;
            uint64_t key = size == 4 ? key_of_4(*(const uint32_t *)element, rows->order)
                                     : key_of_8(*(const uint64_t *)element, rows->order);
            for (int e = 0; e < 2; e++) {
                places[e] += !writes && key < equals[e];
                if (writes && key == equals[e])
                    memcpy(rows->result + places[e]++ * size, element, size);
            }
        }
}

/* Short rows with no gaps between them are taken a block at a time. */
static tsr_status sort_rows(struct invocation *v, const void *context, int64_t first, int64_t end) {
    const struct rows *all = context;
    bool is_dense = strided_is_dense(&v->operands[0]) && strided_is_dense(&v->operands[1]);
    int64_t length = all->length, step = is_dense ? max64(4 * BLOCK / length, 1) : 1;
    for (; first < end; first += step) {
        struct rows rows = rows_at(v, *all, first);
        int64_t count = min64(step, end - first);
        char *items = item_memory(v, &rows, count);
        if (!items) return v->error->status;
        bool are_keys = !v->options[GIVES_INDICES];
        bool is_changed = are_keys && rows.type->make(items, rows.x, 0, count * length, rows.order);
        for (int64_t r = 0; !are_keys && r < count; r++)
            is_changed |= rows.type->make(items + (size_t)(r * length) * rows.type->size,
                                          rows_from(rows, r).x, 0, length, rows.order);
        if (sort_items(items, rows.type->size, (size_t)length, (size_t)count, v->error))
            return v->error->status;
        rows.type->finish(rows.result, items, count * length, rows.order);
        for (int64_t r = 0; is_changed && r < count; r++) {
            struct rows row = rows_from(rows, r);
            restore_equals(&row);
        }
    }
    return TSR_OK;
}

/* One row, which is cut into as many chunks as it has buckets. */
struct long_row {
    struct rows row;
    int buckets;
    char *items; /* NULL while the items are only counted */
    uint128 splitters[MOST_BUCKETS];
    int64_t places[MOST_BUCKETS][MOST_BUCKETS]; /* by chunk and then by bucket */
    atomic_bool is_changed;
};

static tsr_status choose_splitters(struct invocation *v, struct long_row *sort) {
    const struct rows *row = &sort->row;
    size_t size = row->type->size, count = (size_t)sort->buckets * SAMPLES_PER_BUCKET;
    char *samples = invocation_workspace(v, count * size);
    if (!samples) return v->error->status;
    for (size_t s = 0; s < count; s++) {
        uint64_t fraction = s * UINT64_C(0x9e3779b97f4a7c15); /* of the golden ratio */
        int64_t index = (int64_t)((uint128)fraction * (uint64_t)row->length >> 64);
        row->type->make(samples + s * size, row->x, index, 1, row->order);
    }
    if (sort_items(samples, size, count, 1, v->error)) return v->error->status;
    for (size_t s = 1; s < (size_t)sort->buckets; s++)
        memcpy((char *)sort->splitters + (s - 1) * size, samples + s * SAMPLES_PER_BUCKET * size,
               size);
    return TSR_OK;
}

static tsr_status distribute_chunks(struct invocation *v, const void *context, int64_t first,
                                    int64_t end) {
    (void)v;
    struct long_row *sort = (struct long_row *)context;
    const struct rows *row = &sort->row;
    uint128 block[BLOCK];
    for (int64_t chunk = first; chunk < end; chunk++) {
        int64_t stop = row->length * (chunk + 1) / sort->buckets;
        for (int64_t at = row->length * chunk / sort->buckets; at < stop; at += BLOCK) {
            int count = (int)min64(BLOCK, stop - at);
            if (row->type->make(block, row->x, at, count, row->order)) sort->is_changed = true;
            if (sort->items && vector_sort_suits(row->type->size))
                vector_distribute(block, row->type->size, count, sort->splitters, sort->buckets,
                                  sort->places[chunk], sort->items);
            else
                row->type->distribute(block, count, sort->splitters, sort->buckets,
                                      sort->places[chunk], sort->items);
        }
    }
    return TSR_OK;
}

/* The last chunk's places have become the ends of the buckets. */
static tsr_status sort_buckets(struct invocation *v, const void *context, int64_t first,
                               int64_t end) {
    const struct long_row *sort = context;
    const struct rows *row = &sort->row;
    const int64_t *ends = sort->places[sort->buckets - 1];
    for (int64_t bucket = first; bucket < end; bucket++) {
        size_t start = bucket ? (size_t)ends[bucket - 1] : 0, count = (size_t)ends[bucket] - start;
        char *items = sort->items + start * row->type->size;
        if (sort_items(items, row->type->size, count, 1, v->error)) return v->error->status;
        row->type->finish(row->result + start * row->result_size, items, (int64_t)count,
                          row->order);
    }
    return TSR_OK;
}

static tsr_status sort_long_row(struct invocation *v, struct rows row, int buckets) {
    struct long_row sort = {row, .buckets = buckets};
    tsr_status status = choose_splitters(v, &sort)
                            ?: invocation_parallel(v, buckets, INFINITY, distribute_chunks, &sort);
    if (status) return status;
    for (int64_t bucket = 0, place = 0; bucket < buckets; bucket++)
        for (int chunk = 0; chunk < buckets; chunk++) {
            int64_t count = sort.places[chunk][bucket];
            sort.places[chunk][bucket] = place;
            place += count;
        }
    if (!(sort.items = item_memory(v, &row, 1))) return v->error->status;
    status = invocation_parallel(v, buckets, INFINITY, distribute_chunks, &sort)
                 ?: invocation_parallel(v, buckets, INFINITY, sort_buckets, &sort);
    if (!status && sort.is_changed) restore_equals(&row);
    return status;
}

static tsr_status on_cpu(struct invocation *v) {
    static const struct item_type *const types[2][2] = {{&keys_of_4, &keys_of_8},
                                                        {&pairs_of_4, &pairs_of_8}};
    const tsr_strided *x = &v->operands[0], *result = &v->operands[1];
    size_t size = dtype_table[x->dtype].size;
    struct rows rows = {types[v->options[GIVES_INDICES]][size == 8],
                        order_of(v),
                        x->shape.at[x->shape.count - 1],
                        size,
                        dtype_table[result->dtype].size,
                        x->data,
                        result->data};
    int64_t count = shape_elements(&x->shape) / rows.length;
    int64_t buckets =
        min64(min64(invocation_worker_count(v), MOST_BUCKETS), rows.length / LEAST_BUCKET);
    if (2 * count > buckets)
        return invocation_parallel(v, count, 4 * (double)rows.length, sort_rows, &rows);
    tsr_status status = TSR_OK;
    for (int64_t r = 0; !status && r < count; r++)
        status = sort_long_row(v, rows_at(v, rows, r), (int)buckets);
    return status;
}

/* ---- On GPUs ---- */

extern const tsr_include sort_sources[]; /* which the build embeds */

static struct sort_job job_of(const struct invocation *v) {
    const tsr_strided *x = &v->operands[0], *result = &v->operands[1];
    int last = x->shape.count - 1;
    struct sort_job job = {{.data = x->data},
                           {.data = result->data},
                           {1, 1},
                           extent_product(&x->shape, 0, last),
                           x->shape.at[last],
                           order_of(v),
                           v->options[GIVES_INDICES]};
    for (int d = 0, place = 3 - last; d < last; d++, place++) {
        job.x.strides[place] = x->strides.at[d];
        job.result.strides[place] = result->strides.at[d];
        if (place) job.extents[place - 1] = x->shape.at[d];
    }
    return job;
}

static tsr_status on_gpu(struct invocation *v) {
    struct sort_job job = job_of(v);
    int64_t size = (int64_t)dtype_table[v->operands[0].dtype].size;
    int width = 2;
    while (width < job.length && width < SORT_TILE)
        width *= 2;
    int64_t runs = job.rows * ((job.length - 1) / width + 1);
    void *buffers[2] = {0};
    for (int i = 0; i < 2 && job.length > SORT_TILE << i; i++)
        if (!(buffers[i] = invocation_scratch(v, (size_t)(job.rows * job.length * 2 * size))))
            return v->error->status;
    tsr_define define = {"SIZE", size};
    tsr_status status = tsr_call_kernel(
        v->call, .entry = "sort_tiles", .grid = TSR_SHAPE((runs * width - 1) / SORT_TILE + 1),
        .block = TSR_SHAPE(SORT_THREADS), .defines = TSR_ARRAY(&define, 1),
        .args =
            TSR_KERNEL_ARGS(TSR_BYTES(&job, sizeof job), TSR_VALUE(buffers[0]), TSR_VALUE(width)));
    for (int64_t run = SORT_TILE, pass = 0; !status && run < job.length; run *= 2, pass++) {
        void *from = buffers[pass % 2], *to = 2 * run < job.length ? buffers[1 - pass % 2] : NULL;
        status =
            tsr_call_kernel(v->call, .entry = "merge_runs", .grid = TSR_SHAPE(runs),
                            .block = TSR_SHAPE(SORT_THREADS), .defines = TSR_ARRAY(&define, 1),
                            .args = TSR_KERNEL_ARGS(TSR_BYTES(&job, sizeof job), TSR_VALUE(from),
                                                    TSR_VALUE(to), TSR_VALUE(run)));
    }
    return status;
}

/* ---- The calls ---- */

/* Each element's cotangent goes back to where the element was. */
static void gradient(struct expr_builder *b, expr call, const expr *cotangents, expr *gradients) {
    expr x = call->inputs[0], order = expr_argsort(b, x, call->call->options[DESCENDS]);
    struct index_map map = index_map_identity(x->shape.count);
    map.at[map.count - 1] = (struct index){LOOP_DATA, 0, 0};
    gradients[0] = expr_scatter(b, expr_full(b, 0, x->dtype, x->shape), cotangents[0], &map, &order,
                                1, FN_ADD);
}

/* An index must fit in as many bytes as a key has. */
static tsr_dtype key_type(tsr_dtype dtype, int64_t length) {
    if (dtype_table[dtype].size < 8 && length > UINT32_MAX)
        return dtype_is_real(dtype) ? TSR_F64 : TSR_I64;
    return dtype_table[dtype].size >= 4 ? dtype : dtype_is_real(dtype) ? TSR_F32 : TSR_I32;
}

static expr sort(struct expr_builder *b, expr x, bool descends, bool gives_indices) {
    static const struct library_function function = {LIBRARY_KIND("sort", gradient),
                                                     1,
                                                     on_cpu,
                                                     on_gpu,
                                                     .sources = sort_sources,
                                                     .takes_rows = true,
                                                     .may_replay = true};
    int last = x->shape.count - 1;
    if (x->shape.at[last] < 2 || !x->size)
        return gives_indices ? expr_full(b, 0, TSR_I64, x->shape) : x;
    expr keys = expr_convert(b, x, key_type(x->dtype, x->shape.at[last])), result;
    struct call_result type = {gives_indices ? TSR_I64 : keys->dtype, x->shape};
    struct call call = {&function.kind, .result_count = 1, .results = &type,
                        .options = {gives_indices, descends}};
    expr_batched_call(b, call, &keys, last, &result);
    return gives_indices ? result : expr_convert(b, result, x->dtype);
}

expr expr_sorted(struct expr_builder *b, expr x, bool descends) {
    return sort(b, x, descends, false);
}

expr expr_argsort(struct expr_builder *b, expr x, bool descends) {
    return sort(b, x, descends, true);
}
