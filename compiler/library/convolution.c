/* Convolutions: their calls, their gradients, and the variant for CPUs.
 *
 * A CPU copies the image's windows into the columns of a matrix, a tile at a time, and multiplies
 * that as the GEMM task does. A call may be split along its batch, its channels or groups, and
 * space. A piece of space then reads a halo. In three dimensions, the last two are joined and are
 * never split. */
#include "compiler/library/convolution.h"

#include "base/vectors.h"
#include "kernels/product.h"

struct options {
    int64_t computed, space_dims, groups;
    struct window window;
};

_Static_assert(sizeof(struct options) <= MAX_CALL_OPTIONS * sizeof(int64_t), "");

static int64_t volume(const int64_t *extents) {
    return extents[0] * extents[1] * extents[2];
}

/* The two inputs come in the order of their roles, and the computed tensor follows. */
static enum role role_of(const struct options *options, int operand) {
    return (enum role)(operand == 2 ? options->computed : operand + (operand >= options->computed));
}

/* The dimensions of space along which a call may be split. */
static int split_dims(const struct options *options) {
    return options->space_dims == 2 ? 2 : 1;
}

static struct convolution convolution_of(const struct invocation *v) {
    const struct options *options = (const void *)v->options;
    struct convolution c = {(enum role)options->computed, (int)options->space_dims,
                            .window = options->window};
    const tsr_coords *origins[ROLE_COUNT];
    for (int o = 0; o < ROLE_COUNT; o++) {
        c.tensors[role_of(options, o)] = v->operands[o];
        origins[role_of(options, o)] = &v->origins[o];
    }
    const tsr_coords *image = &c.tensors[IMAGE].shape, *result = &c.tensors[RESULT].shape;
    c.batch = image->at[0];
    c.channels = c.tensors[WEIGHTS].shape.at[1];
    c.groups = image->at[1] / c.channels;
    c.filters = result->at[1] / c.groups;
    for (int d = 2, s = SPACE_DIMS - c.space_dims; d < 2 + split_dims(options); d++, s++) {
        c.window.image[s] = image->at[d];
        c.window.result[s] = result->at[d];
        c.window.padding[s] += origins[IMAGE]->at[d] - origins[RESULT]->at[d] * c.window.stride[s];
    }
    return c;
}

/* ---- On CPUs ---- */

enum { TILE_ELEMENTS = 1 << 17, LEAST_TILE_WIDTH = 256, LEAST_BLOCK_ROWS = 128 };

/* Some channels of one group of one image, and some positions of the result. Its matrix has a row
 * for each channel and element of the kernel, and a column for each position. */
struct tile {
    int64_t image, group, first_channel, channels, first_position, positions;
};

/* A part of a row of the matrix: zeros, `count` elements of the image that are `step` apart, and
 * zeros again. If `adds`, the middle part is added to the image instead. */
#define MOVE_RUN(name, type)                                                                       \
    FOR_EACH_WIDTH static void name(void *row, void *image, int64_t before, int64_t count,         \
                                    int64_t after, int64_t step, bool adds) {                      \
        type *restrict middle = (type *)row + before, *restrict elements = image;                  \
        for (int64_t i = 0; adds && i < count; i++)                                                \
            elements[i * step] += middle[i];                                                       \
        if (adds) return;                                                                          \
        if (before) memset(row, 0, (size_t)before * sizeof(type));                                 \
        if (step == 1) memcpy(middle, image, (size_t)count * sizeof(type));                        \
        for (int64_t i = 0; step > 1 && i < count; i++)                                            \
            middle[i] = elements[i * step];                                                        \
        if (after) memset(middle + count, 0, (size_t)after * sizeof(type));                        \
    }

MOVE_RUN(move_floats, float)
MOVE_RUN(move_doubles, double)

/* Moves the row for one channel and one element of the kernel, a line of the result at a time. */
static void move_row(const struct convolution *c, const struct tile *tile, char *channel,
                     const int64_t *offsets, char *row) {
    const struct window *w = &c->window;
    int64_t size = (int64_t)dtype_table[c->tensors[IMAGE].dtype].size;
    int64_t step = w->stride[2], length = w->result[2], line = tile->first_position / length;
    int64_t low = (max64(-offsets[2], 0) + step - 1) / step;
    int64_t high = (max64(w->image[2] - offsets[2], 0) + step - 1) / step;
    int64_t at[] = {line / w->result[1], line % w->result[1], tile->first_position % length};
    for (int64_t left = tile->positions; left; at[2] = 0) {
        int64_t end = min64(length, at[2] + left);
        int64_t z = at[0] * w->stride[0] + offsets[0], y = at[1] * w->stride[1] + offsets[1];
        bool is_inside = z >= 0 && z < w->image[0] && y >= 0 && y < w->image[1];
        int64_t first = is_inside ? min64(max64(low, at[2]), end) : end;
        int64_t count = max64(min64(high, end) - first, 0);
        int64_t place = count ? (z * w->image[1] + y) * w->image[2] + first * step + offsets[2] : 0;
        (size == 4 ? move_floats : move_doubles)(row, channel + place * size, first - at[2], count,
                                                 end - first - count, step, c->computed == IMAGE);
        row += (end - at[2]) * size;
        left -= end - at[2];
        if (++at[1] == w->result[1]) at[0]++, at[1] = 0;
    }
}

static char *element_at(const struct convolution *c, enum role role, int64_t offset) {
    return (char *)c->tensors[role].data +
           offset * (int64_t)dtype_table[c->tensors[role].dtype].size;
}

/* Fills the tile's matrix from the image, or adds it to the image if that is computed. */
static void move_tile(const struct convolution *c, const struct tile *tile, char *matrix) {
    const struct window *w = &c->window;
    size_t row_size = (size_t)tile->positions * dtype_table[c->tensors[IMAGE].dtype].size;
    int64_t first = (tile->image * c->groups + tile->group) * c->channels + tile->first_channel;
    for (int64_t channel = first; channel < first + tile->channels; channel++)
        for (int64_t k = 0; k < volume(w->kernel); k++, matrix += row_size) {
            int64_t offsets[SPACE_DIMS];
            for (int64_t s = SPACE_DIMS - 1, rest = k; s >= 0; rest /= w->kernel[s--])
                offsets[s] = rest % w->kernel[s] * w->dilation[s] - w->padding[s];
            move_row(c, tile, element_at(c, IMAGE, channel * volume(w->image)), offsets, matrix);
        }
}

/* `adds` says whether the weights or the result, whichever is computed, have a term already. */
static tsr_status convolve_tile(struct invocation *v, const struct convolution *c,
                                const struct tile *tile, bool adds) {
    int64_t taps = volume(c->window.kernel), positions = volume(c->window.result);
    int64_t rows = tile->channels * taps, pitch = c->channels * taps;
    int64_t filter = tile->group * c->filters,
            plane = tile->image * c->groups * c->filters + filter;
    tsr_dtype dtype = c->tensors[IMAGE].dtype;
    struct matrix columns = {NULL, tile->positions, c->computed == WEIGHTS};
    struct matrix weights = {element_at(c, WEIGHTS, filter * pitch + tile->first_channel * taps),
                             pitch, c->computed == IMAGE};
    struct matrix result = {element_at(c, RESULT, plane * positions + tile->first_position),
                            positions, false};
    struct product p =
        c->computed == RESULT
            ? (struct product){c->filters, tile->positions, rows, weights, columns, .c = result}
        : c->computed == WEIGHTS
            ? (struct product){c->filters, rows, tile->positions, result, columns, .c = weights}
            : (struct product){rows, tile->positions, c->filters, weights, result, .c = columns};
    p.input = p.output = dtype, p.alpha = 1, p.beta = adds && c->computed != IMAGE;
    size_t size = round_up((size_t)(rows * tile->positions) * dtype_table[dtype].size, 256);
    char *memory = invocation_workspace(v, size + cpu_scratch_size(&p));
    if (!memory) return v->error->status;
    *(c->computed == IMAGE ? &p.c.data : &p.b.data) = memory;
    if (c->computed != IMAGE) move_tile(c, tile, memory);
    tsr_status status = cpu_multiply_here(&p, memory + size, v->error);
    if (!status && c->computed == IMAGE) move_tile(c, tile, memory);
    return status;
}

/* The work is a grid of tiles. Its first dimensions index the computed tensor and are shared among
 * the workers. The others are summed over, in order. */
enum { IMAGES, GROUPS, BLOCKS, SPANS, GRID_DIMS };
static const int grid_orders[ROLE_COUNT][GRID_DIMS] = {[IMAGE] = {IMAGES, GROUPS, BLOCKS, SPANS},
                                                       [WEIGHTS] = {GROUPS, BLOCKS, IMAGES, SPANS},
                                                       [RESULT] = {IMAGES, GROUPS, SPANS, BLOCKS}};

struct grid {
    struct convolution c;
    int64_t extents[GRID_DIMS], block, span; /* a tile's channels and positions */
    int64_t terms;                           /* the tiles that add to the same elements */
};

static tsr_status convolve_range(struct invocation *v, const void *context, int64_t first,
                                 int64_t end) {
    const struct grid *grid = context;
    const struct convolution *c = &grid->c;
    const int *order = grid_orders[c->computed];
    tsr_status status = TSR_OK;
    for (int64_t number = first * grid->terms; !status && number < end * grid->terms; number++) {
        int64_t at[GRID_DIMS];
        for (int64_t d = GRID_DIMS - 1, rest = number; d >= 0; rest /= grid->extents[order[d--]])
            at[order[d]] = rest % grid->extents[order[d]];
        int64_t channel = at[BLOCKS] * grid->block, position = at[SPANS] * grid->span;
        struct tile tile = {at[IMAGES], at[GROUPS],
                            channel,    min64(grid->block, c->channels - channel),
                            position,   min64(grid->span, volume(c->window.result) - position)};
        bool adds = v->adds || number % grid->terms;
        int64_t plane = volume(c->window.image);
        if (c->computed == IMAGE && !adds)
            memset(
                element_at(c, IMAGE,
                           ((tile.image * c->groups + tile.group) * c->channels + channel) * plane),
                0, (size_t)(tile.channels * plane) * dtype_table[c->tensors[IMAGE].dtype].size);
        status = convolve_tile(v, c, &tile, adds);
    }
    return status;
}

/* The size of the fewest nearly equal parts that have at most `most` each. */
static int64_t even_part(int64_t count, int64_t most) {
    return (count - 1) / ((count - 1) / max64(most, 1) + 1) + 1;
}

static tsr_status on_cpu(struct invocation *v) {
    struct grid grid = {.c = convolution_of(v)};
    const struct convolution *c = &grid.c;
    int64_t taps = volume(c->window.kernel), positions = volume(c->window.result);
    int64_t rows = c->computed == WEIGHTS ? LEAST_BLOCK_ROWS : TILE_ELEMENTS / LEAST_TILE_WIDTH;
    grid.block = even_part(c->channels, rows / taps);
    grid.span = even_part(positions, max64(TILE_ELEMENTS / (grid.block * taps), 16));
    memcpy(grid.extents,
           (int64_t[]){c->batch, c->groups, (c->channels - 1) / grid.block + 1,
                       (positions - 1) / grid.span + 1},
           sizeof grid.extents);
    const int *order = grid_orders[c->computed];
    grid.terms = grid.extents[order[3]] * (c->computed == WEIGHTS ? c->batch : 1);
    int64_t tiles = c->batch * c->groups * grid.extents[BLOCKS] * grid.extents[SPANS];
    double elements = (double)(grid.terms * grid.block * taps * grid.span);
    return invocation_parallel(v, tiles / grid.terms, elements * (0.25 + (double)c->filters / 40),
                               convolve_range, &grid);
}

static tsr_status on_gpu(struct invocation *v) {
    struct convolution c = convolution_of(v);
    return cudnn_convolve(v, &c);
}

/* ---- Index maps ---- */

enum { LOOP_BATCH, LOOP_GROUP, LOOP_FILTER, LOOP_CHANNEL, LOOP_KERNEL, LOOP_SPACE };

/* What iteration i of a loop uses of a dimension: `width` elements from its index. */
struct use {
    struct index index;
    int64_t width;
};

/* A loop of space goes over the result, or over runs of `stride` of an image that is computed. */
static int64_t space_iterations(const struct options *options, int s) {
    const struct window *w = &options->window;
    return options->computed == IMAGE ? (w->image[s] - 1) / w->stride[s] + 1 : w->result[s];
}

/* It is widened so that no piece is empty, and so that the pieces cover the dimension. */
static struct use space_use(const struct options *options, enum role role, int split_dim) {
    const struct window *w = &options->window;
    int s = SPACE_DIMS - (int)options->space_dims + split_dim;
    int64_t stride = w->stride[s], reach = (w->kernel[s] - 1) * w->dilation[s];
    int64_t step = role == IMAGE ? stride : 1, first = 0, end = step;
    if (role == IMAGE && options->computed != IMAGE) {
        first = -w->padding[s];
        end = first + reach + 1;
    } else if (role == RESULT && options->computed == IMAGE) {
        first = -(max64(reach - w->padding[s], 0) / stride);
        end = (w->padding[s] + stride - 1) / stride + 1;
    }
    int64_t extent = role == IMAGE ? w->image[s] : w->result[s];
    int64_t left = extent - (space_iterations(options, s) - 1) * step;
    first = min64(first, left - 1);
    end = max64(max64(end, 1), left);
    return (struct use){{LOOP_SPACE + split_dim, first, step}, end - first};
}

static struct use use_of(const struct options *options, enum role role, int dim, int64_t extent) {
    static const int loops[ROLE_COUNT][2] = {
        {LOOP_BATCH, LOOP_CHANNEL}, {LOOP_FILTER, LOOP_CHANNEL}, {LOOP_BATCH, LOOP_FILTER}};
    struct use whole = {{LOOP_ALL, 0, 0}, 1};
    if (dim >= 2)
        return role == WEIGHTS || dim - 2 >= split_dims(options)
                   ? whole
                   : space_use(options, role, dim - 2);
    int loop = loops[role][dim];
    if (options->groups == 1 || loop == LOOP_BATCH) return (struct use){{loop, 0, 1}, 1};
    if (role == WEIGHTS && dim == 1) return whole;
    return (struct use){{LOOP_GROUP, 0, extent / options->groups}, extent / options->groups};
}

static int64_t width(const struct expr *call, int operand, int dim) {
    const struct options *options = (const void *)call->call->options;
    const tsr_coords *shape =
        operand < 2 ? &call->inputs[operand]->shape : &call->call->results->shape;
    return use_of(options, role_of(options, operand), dim, shape->at[dim]).width;
}

/* ---- The call ---- */

static void gradient(struct expr_builder *b, expr call, const expr *cotangents, expr *gradients);

/* `tensors` is indexed by role. The computed one only gives its shape. */
static expr convolve(struct expr_builder *b, struct options options, const expr *tensors) {
    static const struct library_function function = {{"convolution", .task = library_task,
                                                      .evaluate = library_evaluate,
                                                      .gradient = gradient, .width = width},
                                                     2,
                                                     on_cpu,
                                                     on_gpu,
                                                     cudnn_available,
                                                     .may_replay = true};
    const tsr_coords *weights = &tensors[WEIGHTS]->shape;
    bool has_groups = options.groups > 1;
    expr like = tensors[options.computed], inputs[ROLE_COUNT], result;
    struct call call = {
        &function.kind,
        {LOOP_SPACE + split_dims(&options), .serial = 1U << LOOP_KERNEL,
         .extents = {tensors[IMAGE]->shape.at[0], options.groups, has_groups ? 1 : weights->at[0],
                     has_groups ? 1 : weights->at[1], volume(options.window.kernel)}},
        1,
        .results = &(struct call_result){like->dtype, like->shape}};
    memcpy(call.options, &options, sizeof options);
    for (int d = 0; d < split_dims(&options); d++)
        call.loops.extents[LOOP_SPACE + d] =
            space_iterations(&options, SPACE_DIMS - (int)options.space_dims + d);
    struct index_map maps[ROLE_COUNT];
    for (int o = 0; o < ROLE_COUNT; o++) {
        inputs[o] = tensors[role_of(&options, o)];
        maps[o] = (struct index_map){.count = weights->count};
        for (int d = 0; d < weights->count; d++)
            maps[o].at[d] = use_of(&options, role_of(&options, o), d, inputs[o]->shape.at[d]).index;
    }
    call.loops.reduced = (1U << call.loops.count) - 1;
    for (int d = 0; d < weights->count; d++)
        if (maps[2].at[d].loop >= 0) call.loops.reduced &= ~(1U << maps[2].at[d].loop);
    expr_call(b, &call, inputs, 2, maps, &result);
    return result;
}

static void gradient(struct expr_builder *b, expr call, const expr *cotangents, expr *gradients) {
    const struct options *options = (const void *)call->call->options;
    expr tensors[ROLE_COUNT];
    for (int o = 0; o < ROLE_COUNT; o++)
        tensors[role_of(options, o)] = o < 2 ? call->inputs[o] : cotangents[0];
    for (int i = 0; i < 2; i++) {
        struct options other = *options;
        other.computed = role_of(options, i);
        if (call->inputs[i]->flags & EXPR_IS_TRACKED) gradients[i] = convolve(b, other, tensors);
    }
}

expr expr_convolve(struct expr_builder *b, expr x, expr weights, const struct window *window,
                   int64_t groups) {
    int dims = x->shape.count - 2;
    tsr_coords shape = x->shape;
    shape.at[1] = weights->shape.at[0];
    memcpy(shape.at + 2, window->result + SPACE_DIMS - dims, (size_t)dims * sizeof *shape.at);
    expr tensors[] = {x, weights, expr_full(b, 0, x->dtype, shape)};
    if (!x->size || !weights->size) return tensors[RESULT];
    for (int r = 0; dims == SPACE_DIMS && r < ROLE_COUNT; r++) {
        const int64_t *at = tensors[r]->shape.at;
        tensors[r] = expr_reshape(b, tensors[r], TSR_SHAPE(at[0], at[1], at[2], at[3] * at[4]));
    }
    return expr_reshape(b, convolve(b, (struct options){RESULT, dims, groups, *window}, tensors),
                        shape);
}
