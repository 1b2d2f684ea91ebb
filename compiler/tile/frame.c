/* Binding a call to a kernel's declarations, and deciding what its code may assume. */
#include "compiler/tile/frame.h"

#include <inttypes.h>

#define FAIL(node, kind, ...) tile_fail(error, TSR_TILE_ERROR_##kind, (node)->site, __VA_ARGS__)

/* ---- Binding ---- */

bool frame_bind_scalars(const tsr_tile_kernel *kernel, int tensor_count, tsr_value args,
                        frame_word *frame, tsr_tile_error *error) {
    size_t tensors = kernel->tensors.count, scalars = kernel->scalars.count;
    if ((size_t)tensor_count != tensors)
        return FAIL(kernel, TYPE, "%s takes %zu tensor%s, but was given %d", kernel->name, tensors,
                    plural(tensors), tensor_count);
    if (args.size != scalars * sizeof(tsr_tile_number) || (args.size && !args.data))
        return FAIL(kernel, TYPE, "%s takes %zu scalar%s of 8 bytes each, but was given %zu bytes",
                    kernel->name, scalars, plural(scalars), args.data ? args.size : 0);
    if (kernel->order_word) frame[kernel->order_word].integer = 0;
    for (size_t s = 0; s < scalars; s++) {
        const struct tile_node *scalar = kernel->scalars.at[s];
        frame_word *word = &frame[scalar->word];
        memcpy(word, (const tsr_tile_number *)args.data + s, sizeof *word);
        tsr_dtype dtype = scalar->type.dtype;
        if (!dtype_is_real(dtype) && dtype_table[dtype].size < sizeof *word &&
            !tile_dtype_holds(dtype, word->integer))
            return FAIL(scalar, VALUE, "%s is %" PRId64 ", which is out of the range of %s",
                        scalar->name, word->integer, dtype_table[dtype].name);
    }
    return true;
}

static int64_t linked_extent(const struct tile_node *tensor, int dim, const frame_word *frame) {
    const struct tile_link *link = &tensor->links[dim];
    if (!link->node) return tensor->type.shape.at[dim];
    bool is_scalar = link->node->op == TILE_SCALAR;
    return frame[is_scalar ? link->node->word : frame_extent(link->node, link->dim)].integer;
}

/* Goes from the last dimension to the first. `inner` is the product of the extents that are folded
 * into the dimension in hand. */
static bool unfold(const struct tile_node *tensor, const tsr_view *view, frame_word *frame,
                   tsr_tile_error *error) {
    int64_t inner = 1;
    for (int d = tile_dims(tensor) - 1, at = view->dims - 1; d >= 0; d--) {
        int64_t extent = view->hi[at] - view->lo[at], origin = view->lo[at];
        frame[frame_stride(tensor, d)].integer =
            (int64_t)((uint64_t)view->stride[at] * (uint64_t)inner);
        if (tensor->folded >> d & 1) {
            extent = linked_extent(tensor, d, frame);
            origin = 0;
            if (extent < 0 || __builtin_mul_overflow(inner, extent, &inner))
                return FAIL(tensor, VALUE, "extent %d of %s cannot be %" PRId64, d, tensor->name,
                            extent);
        } else if (inner == 1) {
            at--;
        } else {
            if (inner ? extent % inner || origin % inner : extent)
                return FAIL(tensor, VALUE,
                            "%s has elements %" PRId64 " to %" PRId64 " along dimension %d of its "
                            "region, which are not whole groups of its %" PRId64 " folded ones",
                            tensor->name, view->lo[at], view->hi[at], at, inner);
            /* With no elements, the region does not show the outer extent. */
            extent = inner ? extent / inner : max64(tensor->type.shape.at[d], 0);
            origin = inner ? origin / inner : 0;
            inner = 1;
            at--;
        }
        frame[frame_extent(tensor, d)].integer = extent;
        frame[frame_origin(tensor, d)].integer = origin;
    }
    return true;
}

static bool refuse_extent(const struct tile_node *tensor, int dim, const frame_word *frame,
                          tsr_tile_error *error) {
    const struct tile_node *other = tensor->links[dim].node;
    int64_t given = frame[frame_extent(tensor, dim)].integer;
    int64_t wanted = linked_extent(tensor, dim, frame);
    if (!other)
        return FAIL(tensor, VALUE, "extent %d of %s is %" PRId64 ", but is declared as %" PRId64,
                    dim, tensor->name, given, wanted);
    return FAIL(tensor, VALUE,
                "extent %d of %s is %" PRId64 ", but is declared as %s, which %s makes %" PRId64,
                dim, tensor->name, given, tensor->extents.at[dim], other->name, wanted);
}

/* Each complex number is two neighbours along the last dimension. */
static tsr_view view_of_parts(tsr_view view) {
    int last = view.dims - 1;
    view.dtype = dtype_table[view.dtype].part;
    view.lo[last] *= 2, view.hi[last] *= 2;
    for (int d = 0; d < last; d++)
        view.stride[d] *= 2;
    return view;
}

bool frame_bind_tensor(const struct tile_node *tensor, const tsr_view *view, frame_word *frame,
                       tsr_tile_error *error) {
    int dims = tile_dims(tensor);
    if (view->dtype != tensor->type.dtype && dtype_is_number(view->dtype) && view->dims > 0 &&
        dtype_table[view->dtype].part == tensor->type.dtype) {
        tsr_view parts = view_of_parts(*view);
        return frame_bind_tensor(tensor, &parts, frame, error);
    }
    if (view->dtype != tensor->type.dtype) {
        const char *given = tsr_dtype_name(view->dtype);
        return FAIL(tensor, TYPE, "%s has elements of %s, but is declared as %s", tensor->name,
                    given ? given : "no type", tile_type_text(&tensor->type).text);
    }
    if (dims ? view->dims != dims - __builtin_popcountll((uint64_t)tensor->folded)
             : view->dims != 1 || view->hi[0] - view->lo[0] != 1)
        return FAIL(tensor, VALUE, "%s has %d dimension%s, but is declared as %s", tensor->name,
                    view->dims, plural(view->dims), tile_type_text(&tensor->type).text);
    frame[tensor->word].data = view->data;
    if (!unfold(tensor, view, frame, error)) return false;
    for (int d = 0; d < dims; d++) {
        bool is_free = !tensor->links[d].node && tensor->type.shape.at[d] == TILE_DYNAMIC;
        if (!is_free && linked_extent(tensor, d, frame) != frame[frame_extent(tensor, d)].integer)
            return refuse_extent(tensor, d, frame, error);
    }
    return true;
}

bool frame_bind(const tsr_tile_kernel *kernel, const tsr_view *views, int view_count,
                tsr_value args, frame_word *frame, tsr_tile_error *error) {
    bool good = tile_require_finished(kernel, error) &&
                frame_bind_scalars(kernel, views ? view_count : 0, args, frame, error);
    for (int t = 0; good && views && t < view_count; t++)
        good = frame_bind_tensor(kernel->tensors.at[t], &views[t], frame, error);
    return good;
}

tsr_status tsr_tile_check(const tsr_tile_kernel *kernel, const tsr_view *views, int view_count,
                          tsr_value args, tsr_tile_error *error) {
    frame_word frame[FRAME_MAX_WORDS];
    return frame_bind(kernel, views, view_count, args, frame, error) ? TSR_OK : TSR_ERROR_ARGUMENT;
}

/* ---- The size of a grid ---- */

static int64_t divide_down(int64_t a, int64_t b) {
    if (b == 0 || b == -1) return (int64_t)((uint64_t)a * (uint64_t)b);
    return a / b - (a % b && (a < 0) != (b < 0));
}

/* It has a case for each function with ON_HOST. */
static int64_t evaluate(enum tile_function function, const int64_t *x) {
    uint64_t a = (uint64_t)x[0], b = (uint64_t)x[1];
    // clang-format off
    switch (function) {
    case FN_ADD:          return (int64_t)(a + b);
    case FN_SUBTRACT:     return (int64_t)(a - b);
    case FN_MULTIPLY:     return (int64_t)(a * b);
    case FN_NEGATIVE:     return (int64_t)(0 - a);
    case FN_FLOOR_DIVIDE: return divide_down(x[0], x[1]);
    case FN_REMAINDER:    return b ? (int64_t)(a - (uint64_t)divide_down(x[0], x[1]) * b) : 0;
    case FN_MAXIMUM:      return max64(x[0], x[1]);
    case FN_MINIMUM:      return min64(x[0], x[1]);
    case FN_EQUAL:        return a == b;
    case FN_NOT_EQUAL:    return a != b;
    case FN_LESS:         return x[0] < x[1];
    case FN_LESS_EQUAL:   return x[0] <= x[1];
    default:              return a ? x[1] : x[2];
    }
    // clang-format on
}

int64_t frame_compute(const struct tile_node *node, const int64_t *x, const frame_word *frame) {
    if (node->op == TILE_CONSTANT) return node->integer;
    if (node->op == TILE_SCALAR) return frame[node->word].integer;
    if (node->op == TILE_EXTENT)
        return frame[frame_extent(tile_memory(node), node->axes.at[0])].integer;
    if (node->op == TILE_ORIGIN)
        return frame[frame_origin(tile_memory(node), node->axes.at[0])].integer;
    return node->op == TILE_CONVERT ? x[0] : evaluate((enum tile_function)node->function, x);
}

int64_t frame_count_blocks(const tsr_tile_kernel *kernel, const struct tile_node *grid,
                           frame_word *frame) {
    int64_t values[TILE_MAX_HOST_NODES + 1], total = 1;
    values[0] = 0; /* the place of a tensor, as the operand of an extent */
    VEC_EACH(node, &kernel->host_nodes) {
        int64_t x[3] = {0};
        for (size_t o = 0; o < (*node)->operands.count; o++)
            x[o] = values[(*node)->operands.at[o]->host_place];
        values[(*node)->host_place] = frame_compute(*node, x, frame);
    }
    bool overflows = false, is_empty = false;
    for (int a = 0; a < grid->steps.count; a++) {
        int64_t extent = values[grid->operands.at[a]->host_place];
        int64_t count = extent > 0 ? (extent - 1) / grid->steps.at[a] + 1 : 0;
        frame[kernel->word_count + a].integer = count;
        overflows |= __builtin_mul_overflow(total, count, &total);
        is_empty |= !count;
    }
    return is_empty ? 0 : overflows ? -1 : total;
}

/* ---- Specialization ---- */

static bool is_aligned(const struct tile_node *tensor, const frame_word *frame) {
    uint64_t bits = (uintptr_t)frame[tensor->word].data;
    for (int d = 0; d < tile_dims(tensor) - 1; d++)
        bits |=
            (uint64_t)frame[frame_stride(tensor, d)].integer * dtype_table[tensor->type.dtype].size;
    for (int d = 0; tile_dims(tensor) > 1 && d < tile_dims(tensor); d++)
        bits |= frame[frame_extent(tensor, d)].integer > INT32_MAX - SMALL_EXTENT;
    return bits % FRAME_ALIGNMENT == 0;
}

static bool is_ragged(const struct tile_node *tensor, const frame_word *frame) {
    int dims = tile_dims(tensor);
    uint64_t length = dims ? (uint64_t)frame[frame_extent(tensor, dims - 1)].integer : 1;
    return length * dtype_table[tensor->type.dtype].size % FRAME_ALIGNMENT;
}

struct specialization specialization_for(const tsr_tile_kernel *kernel, const frame_word *frame,
                                         const struct specialization *before, bool with_alignment) {
    struct specialization made = {0};
    for (size_t t = 0; t < kernel->tensors.count; t++) {
        const struct tile_node *tensor = kernel->tensors.at[t];
        made.aligned |= (uint64_t)(with_alignment && is_aligned(tensor, frame)) << t;
        made.ragged |= (uint64_t)(with_alignment && is_ragged(tensor, frame)) << t;
        for (int d = 0; !kernel->is_general && d < tile_dims(tensor); d++) {
            int word = frame_extent(tensor, d);
            int64_t extent = frame[word].integer;
            if (before ? extent == before->extents[word] : extent <= SMALL_EXTENT)
                made.extents[word] = (int16_t)extent;
        }
    }
    if (before) made.aligned &= before->aligned, made.ragged |= before->ragged;
    return made;
}

bool specialization_covers(const struct specialization *specialization,
                           const tsr_tile_kernel *kernel, const frame_word *frame) {
    for (size_t t = 0; t < kernel->tensors.count; t++) {
        const struct tile_node *tensor = kernel->tensors.at[t];
        if (specialization->aligned >> t & 1 && !is_aligned(tensor, frame)) return false;
        if ((specialization->aligned & ~specialization->ragged) >> t & 1 &&
            is_ragged(tensor, frame))
            return false;
        for (int d = 0; d < tile_dims(tensor); d++) {
            int word = frame_extent(tensor, d);
            if (specialization->extents[word] &&
                specialization->extents[word] != frame[word].integer)
                return false;
        }
    }
    return true;
}

int64_t specialization_extent(const struct specialization *specialization,
                              const struct tile_node *tensor, int64_t dim) {
    int64_t fixed =
        tensor->op == TILE_TENSOR ? specialization->extents[frame_extent(tensor, dim)] : 0;
    return fixed ? fixed : tensor->type.shape.at[dim];
}
