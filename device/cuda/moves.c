/* Copies, fills, folds and conversions on a GPU. The driver does large dense copies, and those
 * to or from the host. The kernels of ptx.h do the rest, each in one launch. */
#include "device/cuda/private.h"

enum {
    LAST = TSR_MAX_DIMS - 1,
    BLOCK_THREADS = 256,
    MAX_GRID_Y = 65535,
    WARP = 32,
    ROWS_A_THREAD = 4,
    LARGE_COPY = 1 << 20 /* bytes; a kernel starts sooner than one of the driver's copies */
};

/* ---- By the driver ---- */

struct crossing {
    struct queue *queue;
    bool to_host;
};

static struct driver_copy_side copy_side(const char *data, size_t pitch, bool on_host) {
    return (struct driver_copy_side){
        .memory = on_host ? DRIVER_MEMORY_HOST : DRIVER_MEMORY_DEVICE,
        .host = data,
        .device = data,
        .pitch = pitch,
    };
}

static int copy_plane(void *context, const struct plane *plane) {
    const struct crossing *crossing = context;
    const struct driver *cu = &cuda_of(crossing->queue->device)->driver;
    struct CUstream_st *stream = crossing->queue->native;
    if (plane->height == 1)
        return cu->cuMemcpyAsync((uintptr_t)plane->to, (uintptr_t)plane->from, plane->width,
                                 stream);
    struct driver_copy copy = {copy_side(plane->from, plane->from_pitch, !crossing->to_host),
                               copy_side(plane->to, plane->to_pitch, crossing->to_host),
                               plane->width, plane->height};
    return cu->cuMemcpy2DAsync_v2(&copy, stream);
}

static tsr_status copy_with_host(struct queue *queue, const struct move *move, bool to_host,
                                 struct error *error) {
    const struct cuda *cuda = cuda_of(queue->device);
    int result =
        move_each_plane(move, cuda->max_pitch, copy_plane, &(struct crossing){queue, to_host});
    return cuda_check(cuda, result, to_host ? "copy to the host" : "copy to the GPU", error);
}

tsr_status cuda_upload(struct queue *queue, const struct move *move, struct error *error) {
    return copy_with_host(queue, move, false, error);
}

tsr_status cuda_download(struct queue *queue, const struct move *move, struct error *error) {
    return copy_with_host(queue, move, true, error);
}

/* ---- By a kernel ---- */

static int64_t divide_up(int64_t n, int64_t unit) {
    return (n + unit - 1) / unit;
}

/* The least power of two that reaches `wanted`, or else `most`. */
static unsigned threads_for(int64_t wanted, unsigned most) {
    unsigned threads = 1;
    while (threads < most && threads < wanted)
        threads *= 2;
    return threads;
}

static tsr_status launch(struct queue *queue, struct CUfunc_st *kernel, struct driver_launch shape,
                         void *argument, struct error *error) {
    struct cuda *cuda = cuda_of(queue->device);
    const unsigned *grid = shape.grid, *block = shape.block;
    shape.stream = queue->native;
    int result = cuda->capture
                     ? cuda_capture_launch(cuda, &shape, kernel, &argument)
                     : cuda->driver.cuLaunchKernel(kernel, grid[0], grid[1], grid[2], block[0],
                                                   block[1], 1, 0, shape.stream, &argument, NULL);
    return cuda_check(cuda, result, "launch one of the runtime's kernels", error);
}

/* The most chunks that a row touches. That depends on how far into its first one it starts. */
static int64_t chunks_per_row(const struct move *move) {
    int64_t lead = (int64_t)((uintptr_t)move->to.data % KERNEL_CHUNK);
    for (int d = 0; d < LAST; d++)
        if (move->extent[d] > 1 && move->to.stride[d] % KERNEL_CHUNK)
            lead = KERNEL_CHUNK - (int64_t)tsr_dtype_size(move->dtype);
    return divide_up(lead + move_row_bytes(move), KERNEL_CHUNK);
}

/* The move is simplified and not empty. `element` is a fill's, and otherwise NULL. */
static tsr_status launch_on_rows(struct queue *queue, struct CUfunc_st *kernel, int64_t row_threads,
                                 const struct move *move, const char *element,
                                 struct error *error) {
    struct kernel_args args = {
        .rows = move_row_count(move),
        .row_bytes = move_row_bytes(move),
        .to.data = move->to.data,
        .from.data = move->from.data,
    };
    memcpy(args.extent, move->extent, sizeof args.extent);
    memcpy(args.to.stride, move->to.stride, sizeof args.to.stride);
    memcpy(args.from.stride, move->from.stride, sizeof args.from.stride);
    for (size_t at = 0; element && at < sizeof args.pattern; at++)
        args.pattern[at] = (unsigned char)element[at & (tsr_dtype_size(move->dtype) - 1)];

    /* Short rows share a block. The grid's x reaches 512 GiB of one row, more than a GPU has. */
    unsigned block_x = threads_for(row_threads, BLOCK_THREADS);
    unsigned block_y = BLOCK_THREADS / block_x;
    struct driver_launch shape = {
        .grid = {(unsigned)divide_up(row_threads, block_x),
                 (unsigned)min64(divide_up(args.rows, block_y), MAX_GRID_Y), 1},
        .block = {block_x, block_y, 1}};
    return launch(queue, kernel, shape, &args, error);
}

static tsr_status launch_action(struct queue *queue, int action, const struct move *move,
                                const char *element, struct error *error) {
    return launch_on_rows(queue, cuda_of(queue->device)->kernels[action][move->dtype],
                          chunks_per_row(move), move, element, error);
}

/* In a command graph, only a kernel can be given new addresses. */
tsr_status cuda_copy(struct queue *queue, const struct move *move, struct error *error) {
    struct cuda *cuda = cuda_of(queue->device);
    if (move_is_empty(move)) return TSR_OK;
    struct move simple = move_simplify(move);
    if (move_row_count(&simple) > 1 || move_row_bytes(&simple) < LARGE_COPY || cuda->capture)
        return launch_action(queue, KERNEL_COPY, &simple, NULL, error);

    int result = cuda->driver.cuMemcpyAsync((uintptr_t)simple.to.data, (uintptr_t)simple.from.data,
                                            (size_t)move_row_bytes(&simple), queue->native);
    return cuda_check(cuda, result, "copy within the GPU", error);
}

tsr_status cuda_fill(struct queue *queue, const struct move *move, struct error *error) {
    if (move_is_empty(move)) return TSR_OK;
    struct move onto_itself = *move;
    onto_itself.from = move->to;
    struct move simple = move_simplify(&onto_itself);
    return launch_action(queue, KERNEL_FILL, &simple, move->from.data, error);
}

tsr_status cuda_fold(struct queue *queue, const struct move *move, tsr_op op, struct error *error) {
    const struct cuda_operator *own = &cuda_of(queue->device)->operators[op];
    if (move_is_empty(move)) return TSR_OK;
    struct move simple = move_simplify(move);
    if (!own->module) return launch_action(queue, (int)op, &simple, NULL, error);
    return launch_on_rows(queue, own->rows, move_row_bytes(&simple) / own->size, &simple, NULL,
                          error);
}

/* The type of what one thread moves, unless the operator is the program's. */
static tsr_dtype list_unit(const struct move_list *list) {
    if (list->op) return ptx_kernel_dtype((int)list->op, list->dtype);
    uint64_t bits = (uint64_t)list->size | sizeof(uint64_t);
    for (const struct listed_move *move = list->moves; move < list->moves + list->count; move++)
        bits |= (uintptr_t)move->to | (uintptr_t)move->from;
    return dtype_for_copying(bits & -bits);
}

tsr_status cuda_move_list(struct queue *queue, const struct move_list *list, struct error *error) {
    const struct cuda *cuda = cuda_of(queue->device);
    const struct cuda_operator *own = &cuda->operators[list->op];
    struct CUfunc_st *kernel =
        own->module ? own->list : cuda->list_kernels[list->op][list_unit(list)];
    int64_t unit = own->module ? own->size : (int64_t)tsr_dtype_size(list_unit(list));
    int64_t threads = 0;
    for (const struct listed_move *move = list->moves; move < list->moves + list->count; move++)
        threads = max64(threads, move->run_count * move->run_bytes / unit);
    if (!threads) return TSR_OK;

    unsigned block = threads_for(threads, BLOCK_THREADS);
    struct driver_launch shape = {.grid = {(unsigned)divide_up(threads, block),
                                           list->in_order ? 1 : (unsigned)list->count, 1},
                                  .block = {block, 1, 1}};
    return launch(queue, kernel, shape, (void *)list, error);
}

tsr_status cuda_convert(struct queue *queue, const struct conversion *conversion,
                        struct error *error) {
    struct addressing addressing = addressing_of(conversion);
    struct move move;
    if (addressing_as_move(&addressing, &move)) return cuda_copy(queue, &move, error);

    /* A block spans both axes, so that it uses whole sectors of each side even if it transposes. */
    int64_t words = addressing.extent[0] * (addressing.size / addressing.word);
    unsigned block_y = threads_for(addressing.extent[1], BLOCK_THREADS / threads_for(words, WARP));
    unsigned block_x = threads_for(words, BLOCK_THREADS / block_y);
    unsigned grid_x = (unsigned)divide_up(words, block_x);
    unsigned grid_y = (unsigned)min64(
        divide_up(addressing.extent[1], (int64_t)block_y * ROWS_A_THREAD), MAX_GRID_Y);
    unsigned grid_z = (unsigned)min64(addressing.extent[2] * addressing.extent[3], MAX_GRID_Y);
    struct driver_launch shape = {.grid = {grid_x, grid_y, grid_z}, .block = {block_x, block_y, 1}};
    return launch(queue, cuda_of(queue->device)->conversions[addressing.word], shape, &addressing,
                  error);
}
