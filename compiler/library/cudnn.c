/* Convolutions on a GPU, by cuDNN. */
#include "compiler/library/convolution.h"
#include "compiler/library/gpu_abi.h"

enum { PLANS_KEPT = 256, CHOICES = 16, MOST_WORKSPACE = 1 << 30 };

static struct { DNN_CALLS(LIBRARY_FIELD) } calls;

static struct gpu_library cudnn = {"cuDNN",
                                   {"libcudnn.so.9", "libcudnn.so.9"},
                                   (const char *const[]){DNN_CALLS(LIBRARY_NAME) NULL},
                                   .calls = &calls};

static void *handle;

bool cudnn_available(void) {
    return gpu_library_load(&cudnn, "convolutions");
}

/* ---- Plans ---- */

/* Everything that a plan depends on. It is hashed as bytes. cuDNN wants at least two dimensions. */
struct problem {
    int computed, type, groups, dims;
    int extents[ROLE_COUNT][2 + SPACE_DIMS];
    int padding[SPACE_DIMS], stride[SPACE_DIMS], dilation[SPACE_DIMS];
};

struct plan {
    void *convolution, *tensors[ROLE_COUNT];
    int algorithm;
    size_t workspace;
};

/* The inputs of each direction, in cuDNN's order. */
static const enum role input_roles[ROLE_COUNT][2] = {
    [IMAGE] = {WEIGHTS, RESULT}, [WEIGHTS] = {IMAGE, RESULT}, [RESULT] = {IMAGE, WEIGHTS}};

#define IN_DIRECTION(computed, start, end)                                                         \
    ((computed) == IMAGE     ? calls.start##BackwardData##end                                      \
     : (computed) == WEIGHTS ? calls.start##BackwardFilter##end                                    \
                             : calls.start##Forward##end)

static struct problem problem_of(const struct convolution *c) {
    static const int types[] = {
        [TSR_F32] = DNN_F32, [TSR_F64] = DNN_F64, [TSR_F16] = DNN_F16, [TSR_BF16] = DNN_BF16};
    const struct window *w = &c->window;
    const int64_t *spaces[] = {w->image, w->kernel, w->result};
    struct problem p = {(int)c->computed, types[c->tensors[IMAGE].dtype], (int)c->groups,
                        .dims = (int)max64(c->space_dims, 2)};
    for (int r = 0; r < ROLE_COUNT; r++) {
        for (int d = 0; d < 2; d++)
            p.extents[r][d] = (int)c->tensors[r].shape.at[d];
        for (int d = 0, s = SPACE_DIMS - p.dims; d < p.dims; d++, s++) {
            p.extents[r][2 + d] = (int)spaces[r][s];
            p.padding[d] = (int)w->padding[s];
            p.stride[d] = (int)w->stride[s];
            p.dilation[d] = (int)w->dilation[s];
        }
    }
    return p;
}

static int describe(struct plan *plan, const struct problem *p) {
    int result = calls.cudnnCreateConvolutionDescriptor(&plan->convolution);
    if (!result)
        result = calls.cudnnSetConvolutionNdDescriptor(
            plan->convolution, p->dims, p->padding, p->stride, p->dilation, DNN_CROSS_CORRELATION,
            p->type == DNN_F64 ? DNN_F64 : DNN_F32);
    if (!result) result = calls.cudnnSetConvolutionGroupCount(plan->convolution, p->groups);
    /* By default, cuDNN rounds f32 to TF32. */
    int math = p->type == DNN_F32 || p->type == DNN_F64 ? DNN_NO_TENSOR_CORES : DNN_TENSOR_CORES;
    if (!result) result = calls.cudnnSetConvolutionMathType(plan->convolution, math);
    for (int r = 0; !result && r < ROLE_COUNT; r++) {
        void **tensor = &plan->tensors[r];
        if (r == WEIGHTS)
            result = calls.cudnnCreateFilterDescriptor(tensor)
                         ?: calls.cudnnSetFilterNdDescriptor(*tensor, p->type, DNN_CHANNELS_FIRST,
                                                             2 + p->dims, p->extents[r]);
        else
            result = calls.cudnnCreateTensorDescriptor(tensor)
                         ?: calls.cudnnSetTensorNdDescriptorEx(*tensor, DNN_CHANNELS_FIRST, p->type,
                                                               2 + p->dims, p->extents[r]);
    }
    return result;
}

/* Takes the heuristic's first algorithm that is deterministic, as replicas must agree. */
static int choose(struct plan *plan, int computed) {
    void *first = plan->tensors[input_roles[computed][0]];
    void *second = plan->tensors[input_roles[computed][1]];
    struct dnn_choice choices[CHOICES];
    int count = 0, result = IN_DIRECTION(computed, cudnnGetConvolution, Algorithm_v7)(
                       handle, first, second, plan->convolution, plan->tensors[computed], CHOICES,
                       &count, choices);
    for (int i = 0; !result && i < count; i++) {
        if (choices[i].status || !choices[i].is_deterministic) continue;
        plan->algorithm = choices[i].algorithm;
        if (!IN_DIRECTION(computed, cudnnGetConvolution, WorkspaceSize)(
                handle, first, second, plan->convolution, plan->tensors[computed], plan->algorithm,
                &plan->workspace) &&
            plan->workspace <= MOST_WORKSPACE)
            return 0;
    }
    return result ?: -1;
}

static void drop_plan(void *unused, void *value) {
    (void)unused;
    struct plan *plan = value;
    for (int r = 0; r < ROLE_COUNT; r++)
        if (plan->tensors[r])
            (r == WEIGHTS ? calls.cudnnDestroyFilterDescriptor
                          : calls.cudnnDestroyTensorDescriptor)(plan->tensors[r]);
    if (plan->convolution) calls.cudnnDestroyConvolutionDescriptor(plan->convolution);
    free(plan);
}

static const struct plan *plan_for(struct invocation *v, const struct convolution *c) {
    static struct cache plans = {.limit = PLANS_KEPT, .drop = drop_plan};
    for (int r = 0; r < ROLE_COUNT; r++)
        if (shape_elements(&c->tensors[r].shape) > INT32_MAX) {
            error_format(v->error, TSR_ERROR_ARGUMENT,
                         "on a GPU, a piece of a convolution may have at most 2^31 - 1 elements");
            return NULL;
        }
    struct problem problem = problem_of(c);
    struct digest key = digest_bytes(DIGEST_EMPTY, &problem, sizeof problem);
    struct plan *plan = cache_find(&plans, key);
    if (plan) return plan;
    if (!handle && gpu_check(v, calls.cudnnCreate(&handle), &cudnn, "start")) return NULL;
    plan = NEW(struct plan);
    if (gpu_check(v, describe(plan, &problem) ?: choose(plan, problem.computed), &cudnn,
                  "plan this convolution")) {
        drop_plan(NULL, plan);
        return NULL;
    }
    cache_insert(&plans, key, plan, 1);
    return plan;
}

/* ---- Running ---- */

static tsr_status enqueue(struct invocation *v, const struct convolution *c) {
    const struct plan *plan = plan_for(v, c);
    void *workspace = plan && plan->workspace ? invocation_scratch(v, plan->workspace) : NULL;
    if (!plan || (plan->workspace && !workspace)) return v->error->status;
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    bool is_double = c->tensors[IMAGE].dtype == TSR_F64;
    const void *one = is_double ? (const void *)&doubles[1] : &floats[1];
    const void *beta = is_double ? (const void *)&doubles[v->adds] : &floats[v->adds];
    enum role first = input_roles[c->computed][0], second = input_roles[c->computed][1];
    int result = calls.cudnnSetStream(handle, tsr_call_cuda_stream(v->call));
    if (!result)
        result = IN_DIRECTION(c->computed, cudnnConvolution, )(
            handle, one, plan->tensors[first], c->tensors[first].data, plan->tensors[second],
            c->tensors[second].data, plan->convolution, plan->algorithm, workspace, plan->workspace,
            beta, plan->tensors[c->computed], c->tensors[c->computed].data);
    return gpu_check(v, result, &cudnn, "convolve");
}

/* Moves the start of a dimension, and sets its extent. */
static void narrow(tsr_strided *x, int dim, int64_t start, int64_t count) {
    x->data = (char *)x->data + start * x->strides.at[dim] * (int64_t)dtype_table[x->dtype].size;
    x->shape.at[dim] = count;
}

/* cuDNN pads both ends alike. A piece of space that needs other padding is copied into zeros. */
tsr_status cudnn_convolve(struct invocation *v, const struct convolution *c) {
    struct convolution padded = *c;
    struct window *w = &padded.window;
    tsr_strided *image = &padded.tensors[IMAGE];
    int64_t starts[TSR_MAX_AXES] = {0};
    bool is_plain = true;
    for (int d = 2, s = SPACE_DIMS - c->space_dims; s < SPACE_DIMS; d++, s++) {
        int64_t needed =
            (w->result[s] - 1) * w->stride[s] + (w->kernel[s] - 1) * w->dilation[s] + 1;
        int64_t spare = w->image[s] + 2 * w->padding[s] - needed;
        if (w->padding[s] >= 0 && spare >= 0 && spare < w->stride[s]) continue;
        is_plain = false;
        starts[d] = w->padding[s];
        image->shape.at[d] = w->image[s] = needed;
        w->padding[s] = 0;
    }
    if (is_plain) return enqueue(v, c);

    size_t element_size = dtype_table[image->dtype].size;
    size_t size = (size_t)shape_elements(&image->shape) * element_size;
    image->strides.count = 0;
    if (!(image->data = invocation_scratch(v, size))) return v->error->status;
    tsr_strided own = strided_with_strides(&c->tensors[IMAGE]),
                inside = strided_with_strides(image);
    size_t own_size = (size_t)shape_elements(&own.shape) * element_size;
    for (int d = 2; d < own.shape.count; d++) {
        int64_t first = max64(starts[d], 0);
        int64_t count = max64(min64(starts[d] + own.shape.at[d], inside.shape.at[d]) - first, 0);
        narrow(&own, d, first - starts[d], count);
        narrow(&inside, d, first, count);
    }
    bool is_computed = c->computed == IMAGE, overlaps = shape_elements(&own.shape);
    if (gpu_clear(v, image->data, size, size, 1) ||
        (overlaps && (!is_computed || v->adds) && gpu_copy(v, &inside, &own)) ||
        enqueue(v, &padded) ||
        (is_computed && !v->adds && gpu_clear(v, c->tensors[IMAGE].data, own_size, own_size, 1)))
        return v->error->status;
    return is_computed && overlaps ? gpu_copy(v, &own, &inside) : TSR_OK;
}
