/* Computes one node in host memory, with no compiler.
 *
 * A *walk* runs the node's loops. It knows each operand's stride along each loop, merges the loops
 * that it can, and hands out runs of up to BATCH elements along the innermost. Arithmetic copies a
 * run into dense memory if it is not dense already, and calls a precompiled loop. */
#include "compiler/graph/make.h"

#include <inttypes.h>

/* From print_loops.c. It has no narrow floats. `to` may be the same memory as an operand. */
typedef void loop_fn(void *to, const void *const *from, long count);
extern loop_fn *const precompiled_loops[FN_COUNT][DTYPE_COUNT];

enum { BATCH = CONVERT_BATCH, MOST_OPERANDS = 2 + TSR_MAX_AXES };

typedef union {
    int64_t integers[BATCH];
    double reals[BATCH];
    char bytes[BATCH * sizeof(double)];
} batch;

/* Elements that are `stride` bytes apart. */
struct run {
    char *at;
    int64_t stride;
    tsr_dtype dtype;
};

static int64_t size_of(tsr_dtype dtype) {
    return (int64_t)dtype_table[dtype].size;
}

static struct run dense_run(void *data, tsr_dtype dtype) {
    return (struct run){data, size_of(dtype), dtype};
}

/* ---- Runs ---- */

#define COPY_EACH(size)                                                                            \
    for (int64_t i = 0; i < count; i++)                                                            \
    memcpy(to.at + i * to.stride, from.at + i * from.stride, size)

static void copy_run(struct run to, struct run from, int64_t count) {
    int64_t size = size_of(to.dtype);
    if (to.stride == size && from.stride == size)
        memmove(to.at, from.at, (size_t)(count * size));
    else if (size == 8)
        COPY_EACH(8);
    else if (size == 4)
        COPY_EACH(4);
    else
        COPY_EACH((size_t)size);
}

/* The run's elements in dense memory, as f32 if they are narrow floats and `widens`. */
static const void *load(struct run run, int64_t count, bool widens, batch *room) {
    const void *data = run.at;
    if (run.stride != size_of(run.dtype) && count > 1) {
        copy_run(dense_run(room, run.dtype), run, count);
        data = room;
    }
    if (!widens || !is_narrow(run.dtype)) return data;
    dtype_convert(room, TSR_F32, data, run.dtype, count);
    return room;
}

/* Applies a function to runs. The last operand has the type in which it is computed. */
static void apply(enum tile_function function, struct run to, const struct run *from, int arity,
                  int64_t count) {
    batch rooms[3], result;
    const void *operands[3];
    for (int o = 0; o < arity; o++)
        operands[o] = load(from[o], count, true, &rooms[o]);
    bool is_direct = !is_narrow(to.dtype) && (to.stride == size_of(to.dtype) || count == 1);
    precompiled_loops[function][widened(from[arity - 1].dtype)](is_direct ? to.at : result.bytes,
                                                                operands, count);
    if (is_direct) return;
    if (is_narrow(to.dtype)) dtype_convert(&result, to.dtype, &result, TSR_F32, count);
    copy_run(to, dense_run(&result, to.dtype), count);
}

/* Folds a run into another. If that is one element, the run's halves are folded pairwise first. */
static void fold(enum tile_function function, struct run to, struct run from, int64_t count) {
    batch room;
    if (!to.stride && count > 1) {
        struct run low = dense_run(&room, from.dtype), high = low;
        copy_run(low, from, count);
        for (; count > 1; count -= count / 2) {
            high.at = low.at + (count - count / 2) * low.stride;
            apply(function, low, (struct run[]){low, high}, 2, count / 2);
        }
        from = low;
    }
    apply(function, to, (struct run[]){to, from}, 2, count);
}

/* The result of a real that is out of range is arbitrary, but never undefined. */
static int64_t truncated(double x) {
    if (x >= 0x1p63 && x < 0x1p64) return (int64_t)(uint64_t)x;
    return x >= -0x1p63 && x < 0x1p63 ? (int64_t)x : INT64_MIN;
}

static void convert(struct run to, struct run from, int64_t count) {
    batch room, result;
    const char *data = load(from, count, false, &room);
    struct run made = dense_run(&result, to.dtype);
    if (dtype_is_real(to.dtype)) {
        dtype_convert(&result, to.dtype, data, from.dtype, count);
    } else {
        bool is_real = dtype_is_real(from.dtype);
        if (is_real) dtype_table[from.dtype].to_doubles(result.reals, data, count);
        for (int64_t i = 0; i < count; i++) {
            int64_t whole = is_real
                                ? truncated(result.reals[i])
                                : dtype_read_integer(from.dtype, data + i * size_of(from.dtype));
            if (to.dtype == TSR_BOOL) whole = is_real ? result.reals[i] != 0 : whole != 0;
            result.integers[i] = whole;
        }
        made.stride = sizeof(int64_t); /* the low bytes come first */
    }
    copy_run(to, made, count);
}

/* ---- Walks ---- */

struct walk {
    int loop_count, count;
    int64_t extents[MAX_LOOPS], at[MAX_LOOPS], length;
    int64_t strides[MAX_LOOPS][MOST_OPERANDS];
    struct run runs[MOST_OPERANDS];
};

static void walk_init(struct walk *walk, const int64_t *extents, int loop_count) {
    walk->loop_count = loop_count;
    walk->count = 0;
    walk->length = 0;
    memcpy(walk->extents, extents, (size_t)loop_count * sizeof *extents);
}

static int64_t stride_along(const tsr_strided *memory, int dim) {
    if (memory->strides.count) return memory->strides.at[dim] * size_of(memory->dtype);
    int64_t stride = size_of(memory->dtype);
    while (++dim < memory->shape.count)
        stride *= memory->shape.at[dim];
    return stride;
}

/* With no map, the operand's dimensions are the loops. Coordinates that are data are left at 0. */
static struct run *walk_add(struct walk *walk, const tsr_strided *memory,
                            const struct index_map *map) {
    int o = walk->count++;
    struct run *run = &walk->runs[o];
    *run = (struct run){memory->data, 0, memory->dtype};
    int64_t strides[MAX_LOOPS] = {0};
    for (int d = 0; d < memory->shape.count; d++) {
        struct index index = map ? map->at[d] : (struct index){d, 0, 1};
        int64_t stride = stride_along(memory, d);
        if (index.loop != LOOP_DATA) run->at += index.offset * stride;
        if (index.loop >= 0) strides[index.loop] += index.step * stride;
    }
    for (int l = 0; l < walk->loop_count; l++)
        walk->strides[l][o] = strides[l];
    return run;
}

/* Leaves at least one loop. Returns false if there are no iterations. */
static bool merge_loops(struct walk *walk) {
    int kept = 0;
    for (int l = 0; l < walk->loop_count; l++) {
        int64_t extent = walk->extents[l];
        if (!extent) return false;
        if (extent == 1) continue;
        bool merges = kept > 0;
        for (int o = 0; merges && o < walk->count; o++)
            merges = walk->strides[kept - 1][o] == extent * walk->strides[l][o];
        if (merges) extent *= walk->extents[--kept];
        walk->extents[kept] = extent;
        walk->at[kept] = 0;
        for (int o = 0; o < walk->count; o++)
            walk->runs[o].stride = walk->strides[kept][o] = walk->strides[l][o];
        kept++;
    }
    if (!kept) {
        walk->extents[0] = 1;
        walk->at[0] = 0;
    }
    walk->loop_count = kept ?: 1;
    return true;
}

/* Moves `runs` to the next `length` iterations, in row-major order. */
static bool walk_next(struct walk *walk) {
    if (!walk->length && !merge_loops(walk)) return false;
    int inner = walk->loop_count - 1;
    for (int l = inner; walk->length; l--) {
        if (l < 0) return false;
        int64_t step = l == inner ? walk->length : 1;
        bool wraps = walk->at[l] + step == walk->extents[l];
        if (wraps) step = -walk->at[l];
        walk->at[l] += step;
        for (int o = 0; step && o < walk->count; o++)
            walk->runs[o].at += step * walk->strides[l][o];
        if (!wraps) break;
    }
    walk->length = min64(BATCH, walk->extents[inner] - walk->at[inner]);
    return true;
}

/* ---- Operations ---- */

/* Copies an operand into another, in loops over `shape`. */
static void copy(const tsr_coords *shape, const tsr_strided *to, const struct index_map *to_map,
                 const tsr_strided *from, const struct index_map *from_map) {
    struct walk walk;
    walk_init(&walk, shape->at, shape->count);
    walk_add(&walk, to, to_map);
    walk_add(&walk, from, from_map);
    while (walk_next(&walk))
        copy_run(walk.runs[0], walk.runs[1], walk.length);
}

static void elementwise(const struct expr *x, const tsr_strided *inputs,
                        const tsr_strided *result) {
    struct walk walk;
    walk_init(&walk, x->shape.at, x->shape.count);
    const struct run *runs = walk_add(&walk, result, NULL);
    for (int i = 0; i < x->input_count; i++)
        walk_add(&walk, &inputs[i], NULL);
    while (walk_next(&walk)) {
        struct run to = runs[0], from = runs[1];
        if (x->op == EXPR_MAP) {
            apply(x->function, to, runs + 1, x->input_count, walk.length);
        } else if (x->op == EXPR_CONVERT && to.dtype != from.dtype) {
            convert(to, from, walk.length);
        } else if (x->op == EXPR_COMPLEX) {
            to.dtype = from.dtype;
            copy_run(to, from, walk.length);
            to.at += size_of(to.dtype);
            copy_run(to, runs[2], walk.length);
        } else {
            if (x->op == EXPR_IMAG) from.at += size_of(to.dtype);
            copy_run(to, from, walk.length);
        }
    }
}

static void reduce(const struct expr *x, const tsr_strided *inputs, const tsr_strided *result) {
    struct tile_number identity = tile_identity(x->function, x->dtype);
    if (dtype_is_real(x->dtype))
        dtype_table[x->dtype].from_doubles(&identity.integer, &identity.real, 1);
    copy(&x->shape, result, NULL, &(tsr_strided){&identity.integer, .dtype = x->dtype}, NULL);

    struct loops loops = expr_loops(x);
    struct index_map map = expr_result_map(x, 0);
    struct walk walk;
    walk_init(&walk, loops.extents, loops.count);
    const struct run *runs = walk_add(&walk, result, &map);
    for (int i = 0; i < x->input_count; i++)
        walk_add(&walk, &inputs[i], x->op == EXPR_CONTRACT ? &x->maps[i] : NULL);
    batch room;
    while (walk_next(&walk)) {
        struct run terms = x->op == EXPR_CONTRACT ? dense_run(&room, x->dtype) : runs[1];
        if (x->op == EXPR_CONTRACT) apply(FN_MULTIPLY, terms, runs + 1, 2, walk.length);
        fold(x->function, runs[0], terms, walk.length);
    }
}

/* Each slab of the dense result is folded with the one before it. */
static void scan(const struct expr *x, const tsr_strided *input, const tsr_strided *result) {
    copy(&x->shape, result, NULL, input, NULL);
    int axis = __builtin_ctz(x->axes);
    int64_t size = size_of(x->dtype), slab = stride_along(result, axis);
    loop_fn *loop = precompiled_loops[x->function][x->dtype];
    char *at = result->data;
    for (const char *end = at + x->size * size; at < end; at += slab)
        for (int64_t i = 1; i < x->shape.at[axis]; i++, at += slab)
            loop(at + slab, (const void *[]){at, at + slab}, slab / size);
}

static tsr_status gather_or_scatter(const struct expr *x, const tsr_strided *inputs,
                                    const tsr_strided *result, struct error *error) {
    bool gathers = x->op == EXPR_GATHER;
    const tsr_strided *indexed = gathers ? &inputs[0] : result;
    const tsr_strided *plain = gathers ? result : &inputs[1];
    if (!gathers) copy(&x->shape, result, NULL, &inputs[0], NULL);
    struct walk walk;
    walk_init(&walk, plain->shape.at, plain->shape.count);
    const struct run *runs = walk_add(&walk, indexed, x->maps);
    walk_add(&walk, plain, NULL);
    int dims[TSR_MAX_AXES], count = 0;
    int64_t strides[TSR_MAX_AXES];
    for (int d = 0; d < indexed->shape.count; d++) {
        if (x->maps->at[d].loop != LOOP_DATA) continue;
        walk_add(&walk, &inputs[x->maps->at[d].offset], NULL);
        strides[count] = stride_along(indexed, d);
        dims[count++] = d;
    }
    while (walk_next(&walk))
        for (int64_t i = 0; i < walk.length; i++) {
            struct run far = runs[0], near = runs[1];
            far.at += i * far.stride;
            near.at += i * near.stride;
            for (int k = 0; k < count; k++) {
                int64_t index = *(const int64_t *)(runs[2 + k].at + i * runs[2 + k].stride);
                int64_t extent = indexed->shape.at[dims[k]];
                if (index < -extent || index >= extent)
                    return error_set(error, TSR_ERROR_ARGUMENT,
                                     "index %" PRId64 " is out of range for axis %d, of length "
                                     "%" PRId64,
                                     index, dims[k], extent);
                far.at += (index < 0 ? index + extent : index) * strides[k];
            }
            if (x->function)
                fold(x->function, far, near, 1);
            else
                copy_run(gathers ? near : far, gathers ? far : near, 1);
        }
    return TSR_OK;
}

tsr_status expr_evaluate(const struct expr *x, const tsr_strided *inputs,
                         const tsr_strided *results, struct error *error) {
    FP_DEFAULT_SCOPE;
    switch (x->op) {
    case EXPR_IOTA:
        for (int64_t i = 0; i < x->size; i++)
            ((int64_t *)results->data)[i] = i;
        break;
    case EXPR_VIEW:
        copy(&x->shape, results, NULL, inputs, x->maps);
        break;
    case EXPR_RESHAPE:
        copy(&inputs->shape, &(tsr_strided){results->data, x->dtype, .shape = inputs->shape}, NULL,
             inputs, NULL);
        break;
    case EXPR_UPDATE:
        copy(&x->shape, results, NULL, &inputs[0], NULL);
        copy(&inputs[1].shape, results, x->maps, &inputs[1], NULL);
        break;
    case EXPR_GATHER:
    case EXPR_SCATTER:
        return gather_or_scatter(x, inputs, results, error);
    case EXPR_REDUCE:
    case EXPR_CONTRACT:
        reduce(x, inputs, results);
        break;
    case EXPR_SCAN:
        scan(x, inputs, results);
        break;
    case EXPR_CALL:
        return x->call->kind->evaluate(x->call, inputs, results, error);
    default:
        elementwise(x, inputs, results);
    }
    return TSR_OK;
}
