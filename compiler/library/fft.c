/* Fourier transforms along one axis, by FFTW and cuFFT, or else by Tessera's own loops. */
#include <math.h>

#include "compiler/library/fft.h"
#include "compiler/library/gpu_abi.h"
#include "compiler/library/invocation.h"

enum { TRANSFORM, AXIS, LENGTH }; /* the options */
enum { BLOCK = 16 /* transforms that stay together, to fill vectors */, PLANS_KEPT = 32 };

/* ---- On CPUs ---- */

/* A batch runs across the last dimension but the axis. The workers share its blocks, for each index
 * of the other dimensions. */
struct division {
    struct fft_batch batch;
    int64_t block, block_count;
    tsr_coords others; /* the shape, with 1 for those two dimensions */
};

static void copy_columns(const struct fft_array *to, const struct fft_array *from, size_t rows,
                         size_t columns, size_t size) {
    for (size_t row = 0; row < rows; row++)
        memcpy((char *)to->data + row * to->along * size,
               (const char *)from->data + row * from->along * size, columns * size);
}

/* Elements that are a multiple of 1 KiB apart share a few sets of the cache, which makes FFTW
 * several times slower. So such columns go through a buffer, a block at a time. */
static bool by_fftw(const struct fft_batch *batch) {
    enum { PITCH = BLOCK + 2, CONFLICTING_BYTES = 1024 };
    size_t size = batch->is_double ? 16 : 8, bytes = batch->length * PITCH * size;
    if (batch->from.along * size % CONFLICTING_BYTES && batch->to.along * size % CONFLICTING_BYTES)
        return fft_by_fftw(batch);
    char *buffer = malloc(2 * bytes);
    bool is_done = buffer;
    for (size_t first = 0; is_done && first < batch->count; first += BLOCK) {
        struct fft_batch block = *batch;
        struct fft_array from = batch->from, to = batch->to;
        from.data = (char *)from.data + first * size;
        to.data = (char *)to.data + first * size;
        block.count = (size_t)min64(BLOCK, (int64_t)(batch->count - first));
        block.from = (struct fft_array){buffer, PITCH, 1};
        block.to = (struct fft_array){buffer + bytes, PITCH, 1};
        copy_columns(&block.from, &from, block.length, block.count, size);
        is_done = fft_by_fftw(&block);
        if (is_done) copy_columns(&to, &block.to, block.length, block.count, size);
    }
    free(buffer);
    return is_done;
}

static tsr_status transform_blocks(struct invocation *v, const void *context, int64_t first,
                                   int64_t end) {
    const struct division *division = context;
    while (first < end) {
        struct fft_batch batch = division->batch;
        int64_t block = first % division->block_count, start = block * division->block;
        int64_t blocks = min64(end - first, division->block_count - block);
        batch.count = (size_t)min64((int64_t)batch.count - start, blocks * division->block);
        for (int o = 0; o < 2; o++) {
            struct fft_array *array = o ? &batch.to : &batch.from;
            const tsr_strided *x = &v->operands[o];
            int64_t offset = start * (int64_t)array->across, rest = first / division->block_count;
            for (int d = x->shape.count - 1; d >= 0; rest /= division->others.at[d--])
                offset += rest % division->others.at[d] * x->strides.at[d];
            array->data = (char *)x->data + offset * (int64_t)dtype_table[x->dtype].size;
        }
        if (!by_fftw(&batch) && !fft_by_lanes(&batch))
            return error_set(v->error, TSR_ERROR_MEMORY,
                             "there is no room for a transform of %zu points", batch.length);
        first += blocks;
    }
    return TSR_OK;
}

static tsr_status on_cpu(struct invocation *v) {
    const tsr_strided *x = &v->operands[0];
    int64_t transform = v->options[TRANSFORM], length = v->options[LENGTH];
    int axis = (int)v->options[AXIS], last = x->shape.count - 1, across = last - (axis == last);
    while (axis == last && across > 0 && x->shape.at[across] == 1)
        across--;
    int64_t count = across < 0 ? 1 : x->shape.at[across];
    bool takes_blocks = axis != last || count >= 2 * BLOCK;
    struct division division = {{dtype_table[x->dtype].part == TSR_F64, transform >= FFT_FROM_REAL,
                                 transform == FFT_INVERSE || transform == FFT_TO_REAL,
                                 (size_t)count, .length = (size_t)length},
                                takes_blocks ? BLOCK : 1,
                                .others = x->shape};
    for (int o = 0; o < 2; o++) {
        const int64_t *strides = v->operands[o].strides.at;
        *(o ? &division.batch.to : &division.batch.from) = (struct fft_array){
            NULL, (size_t)strides[axis], across < 0 ? 0 : (size_t)strides[across]};
    }
    division.others.at[axis] = division.others.at[max64(across, 0)] = 1;
    division.block_count = (count - 1) / division.block + 1;
    int64_t items = shape_elements(&division.others) * division.block_count;
    double elements = (double)shape_elements(&x->shape) / (double)items;
    return invocation_parallel(v, items, elements * log2((double)length) / 8, transform_blocks,
                               &division);
}

/* ---- On GPUs ---- */

/* Transforms along the middle dimension of dense arrays of (outer, length, pitch) elements, of
 * whose last dimension the first `inner` are used. */
struct gpu_batch {
    bool is_double, is_real, is_inverse;
    size_t outer, length, inner, pitch;
    const void *from;
    void *to;
};

static struct gpu_batch batch_of(const struct invocation *v) {
    const tsr_strided *x = &v->operands[0];
    int axis = (int)v->options[AXIS];
    int64_t transform = v->options[TRANSFORM];
    size_t inner = (size_t)extent_product(&x->shape, axis + 1, x->shape.count);
    return (struct gpu_batch){dtype_table[x->dtype].part == TSR_F64,
                              transform >= FFT_FROM_REAL,
                              transform == FFT_INVERSE || transform == FFT_TO_REAL,
                              (size_t)extent_product(&x->shape, 0, axis),
                              (size_t)v->options[LENGTH],
                              inner,
                              inner,
                              x->data,
                              v->operands[1].data};
}

/* Leaves out the first `count` indices of the outer or the inner dimension. */
static void advance(struct gpu_batch *batch, const struct invocation *v, bool is_outer,
                    size_t count) {
    size_t steps[2];
    for (int o = 0; o < 2; o++) {
        const tsr_strided *x = &v->operands[o];
        steps[o] = dtype_table[x->dtype].size *
                   (is_outer ? (size_t)x->shape.at[v->options[AXIS]] * batch->pitch : 1);
    }
    batch->from = (const char *)batch->from + count * steps[0];
    batch->to = (char *)batch->to + count * steps[1];
}

static struct { FFT_CALLS(LIBRARY_FIELD) } calls;

static struct gpu_library cufft = {"cuFFT",
                                   {"libcufft.so.11", "libcufft.so.12"},
                                   (const char *const[]){FFT_CALLS(LIBRARY_NAME) NULL},
                                   .calls = &calls};

static bool has_gpu(void) {
    return gpu_library_load(&cufft, "Fourier transforms");
}

struct plan {
    int handle;
    size_t workspace;
};

/* cuFFT frees a plan's tables only after the work that uses them. A CUDA graph could outlive them,
 * so transforms are never captured. */
static void drop_plan(void *unused, void *plan) {
    (void)unused;
    calls.cufftDestroy(((struct plan *)plan)->handle);
    free(plan);
}

/* cuFFT has one dimension of batch, which takes the outer or the inner one. */
static const struct plan *plan_for(struct invocation *v, const struct gpu_batch *batch,
                                   bool is_outer) {
    static struct cache plans = {.limit = PLANS_KEPT, .drop = drop_plan};
    int type = (!batch->is_real     ? FFT_C2C
                : batch->is_inverse ? FFT_C2R
                                    : FFT_R2C) +
               (batch->is_double ? FFT_DOUBLE : 0);
    long long length = (long long)batch->length, stride = (long long)batch->pitch;
    long long count = (long long)(is_outer ? batch->outer : batch->inner);
    long long problem[] = {type, length, stride, count, is_outer};
    struct digest key = digest_bytes(DIGEST_EMPTY, problem, sizeof problem);
    struct plan *plan = cache_find(&plans, key), made = {0};
    if (plan) return plan;

    long long from = v->operands[0].shape.at[v->options[AXIS]];
    long long to = v->operands[1].shape.at[v->options[AXIS]];
    if (gpu_check(v, calls.cufftCreate(&made.handle), &cufft, "start")) return NULL;
    int result = calls.cufftSetAutoAllocation(made.handle, false)
                     ?: calls.cufftMakePlanMany64(
                            made.handle, 1, &length, &from, stride, is_outer ? from * stride : 1,
                            &to, stride, is_outer ? to * stride : 1, type, count, &made.workspace);
    if (gpu_check(v, result, &cufft, "plan a transform")) {
        calls.cufftDestroy(made.handle);
        return NULL;
    }
    cache_insert(&plans, key, plan = memory_clone(&made, sizeof made), 1);
    return plan;
}

/* A transform to real numbers overwrites its input, and needs the imaginary parts of the first and
 * the middle frequency to be zero. NumPy ignores those parts. */
static void *copy_spectrum(struct invocation *v, const struct gpu_batch *batch) {
    tsr_strided copy = v->operands[0];
    size_t size = dtype_table[copy.dtype].size, pitch = (batch->length / 2 + 1) * size;
    char *data = copy.data = invocation_scratch(v, batch->outer * pitch);
    if (!data || gpu_copy(v, &copy, &v->operands[0]) ||
        gpu_clear(v, data + size / 2, size / 2, pitch, batch->outer) ||
        (batch->length % 2 == 0 &&
         gpu_clear(v, data + pitch - size / 2, size / 2, pitch, batch->outer)))
        return NULL;
    return data;
}

static tsr_status on_gpu(struct invocation *v) {
    struct gpu_batch batch = batch_of(v);
    bool is_outer = batch.outer >= batch.inner;
    const struct plan *plan = plan_for(v, &batch, is_outer);
    void *workspace = plan ? invocation_scratch(v, plan->workspace) : NULL;
    if (workspace && batch.is_real && batch.is_inverse) batch.from = copy_spectrum(v, &batch);
    if (!workspace || !batch.from) return v->error->status;
    int result = calls.cufftSetStream(plan->handle, tsr_call_cuda_stream(v->call))
                     ?: calls.cufftSetWorkArea(plan->handle, workspace);
    for (size_t i = 0; !result && i < (is_outer ? batch.inner : batch.outer); i++) {
        result = calls.cufftXtExec(plan->handle, (void *)batch.from, batch.to,
                                   batch.is_inverse ? 1 : -1);
        advance(&batch, v, !is_outer, 1);
    }
    return gpu_check(v, result, &cufft, "transform");
}

/* ---- The call ---- */

/* Multiplies the frequencies of a real transform that also stand for their negatives. */
static expr scale_pairs(struct expr_builder *b, expr z, int axis, int64_t length, double factor) {
    expr twice = EXPR2(MULTIPLY, expr_coordinate(b, z->shape, axis), expr_integer(b, 2));
    expr is_single = EXPR2(OR, EXPR2(EQUAL, twice, expr_integer(b, 0)),
                           EXPR2(EQUAL, twice, expr_integer(b, length)));
    return EXPR_WHERE(is_single, z, EXPR2(MULTIPLY, z, expr_real(b, factor)));
}

/* A transform is linear, so its gradient is its adjoint. */
static void gradient(struct expr_builder *b, expr call, const expr *cotangents, expr *gradients) {
    static const enum transform adjoints[] = {FFT_INVERSE, FFT_FORWARD, FFT_TO_REAL, FFT_FROM_REAL};
    const int64_t *options = call->call->options;
    int axis = (int)options[AXIS];
    expr g = cotangents[0];
    if (options[TRANSFORM] == FFT_FROM_REAL) g = scale_pairs(b, g, axis, options[LENGTH], 0.5);
    g = expr_fft(b, g, adjoints[options[TRANSFORM]], axis, options[LENGTH]);
    gradients[0] =
        options[TRANSFORM] == FFT_TO_REAL ? scale_pairs(b, g, axis, options[LENGTH], 2) : g;
}

static expr swap_with_last(struct expr_builder *b, expr x, int axis) {
    tsr_coords order = {.count = x->shape.count};
    for (int d = 0; d < order.count; d++)
        order.at[d] = d == axis ? order.count - 1 : d == order.count - 1 ? axis : d;
    return expr_transpose(b, x, &order);
}

static struct call_result result_of(const struct expr *x, enum transform transform, int axis,
                                    int64_t length) {
    tsr_dtype part = dtype_table[x->dtype].part;
    struct call_result result = {part == TSR_F64 ? TSR_COMPLEX128 : TSR_COMPLEX64, x->shape};
    if (transform == FFT_TO_REAL) result.dtype = part;
    result.shape.at[axis] = transform == FFT_FROM_REAL ? length / 2 + 1 : length;
    return result;
}

/* A real transform goes along the last axis, since cuFFT needs its data aligned to pairs. */
expr expr_fft(struct expr_builder *b, expr x, enum transform transform, int axis, int64_t length) {
    static const struct library_function function = {
        LIBRARY_KIND("fft", gradient), 1, on_cpu, on_gpu, .has_gpu = has_gpu, .takes_rows = true};
    int dims = x->shape.count, last = dims - 1;
    struct call_result type = result_of(x, transform, axis, length);
    if (!x->size) return expr_full(b, 0, type.dtype, type.shape);
    if (length == 1)
        return expr_convert(b, transform == FFT_TO_REAL ? expr_real_part(b, x) : x, type.dtype);
    if (axis != last && (transform >= FFT_FROM_REAL || dims > TSR_MAX_DIMS))
        return swap_with_last(b, expr_fft(b, swap_with_last(b, x, axis), transform, last, length),
                              axis);

    struct call call = {&function.kind, .result_count = 1, .results = &type,
                        .options = {transform, min64(axis, TSR_MAX_DIMS - 1), length}};
    expr result;
    if (axis == last) {
        expr_batched_call(b, call, &x, last, &result);
        return result;
    }
    call.loops = (struct loops){dims, .serial = 1U << axis};
    memcpy(call.loops.extents, x->shape.at, sizeof x->shape.at);
    struct index_map map = index_map_identity(dims);
    map.at[axis] = (struct index){LOOP_ALL, 0, 0};
    expr_call(b, &call, &x, 1, (struct index_map[]){map, map}, &result);
    return result;
}
