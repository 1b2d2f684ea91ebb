/* Copies, fills, folds and conversions on a GPU. The driver does dense copies, and those to or
 * from the host. The kernels of ptx.h do the rest, each in one launch. */
#include "device/cuda/private.h"

enum {
    LAST = TSR_MAX_DIMS - 1,
    BLOCK_THREADS = 256,
    MAX_GRID_Y = 65535,
    WARP = 32,
    ROWS_A_THREAD = 4
};

static int64_t row_count(const struct move *move) {
    return move->extent[0] * move->extent[1] * move->extent[2];
}

static int64_t row_bytes(const struct move *move) {
    return move->extent[LAST] * (int64_t)tsr_dtype_size(move->dtype);
}

static bool is_empty(const struct move *move) {
    return row_count(move) == 0 || move->extent[LAST] == 0;
}

/* ---- By the driver ---- */

static struct driver_copy_side copy_side(const struct block *block, const int64_t at[LAST],
                                         int along, bool on_host) {
    const char *data = block->data;
    for (int d = 0; d < LAST; d++)
        data += at[d] * block->stride[d];
    return (struct driver_copy_side){
        .memory = on_host ? DRIVER_MEMORY_HOST : DRIVER_MEMORY_DEVICE,
        .host = data,
        .device = data,
        .pitch = (size_t)block->stride[along],
    };
}

static int copy_rows(struct cuda *cuda, struct CUstream_st *stream,
                     const struct driver_copy *copy) {
    if (copy->height > 1) return cuda->driver.cuMemcpy2DAsync_v2(copy, stream);
    return cuda->driver.cuMemcpyAsync((uintptr_t)copy->to.device, (uintptr_t)copy->from.device,
                                      copy->width, stream);
}

/* How many rows along a dimension one call of the driver can take. */
static int64_t rows_at_once(const struct cuda *cuda, const struct move *move, int d) {
    int64_t least = min64(move->to.stride[d], move->from.stride[d]);
    int64_t most = max64(move->to.stride[d], move->from.stride[d]);
    return least >= row_bytes(move) && most <= cuda->max_pitch ? move->extent[d] : 1;
}

/* The driver takes two dimensions a call: the rows, and the longest of the others. */
static tsr_status copy_with_host(struct cuda *cuda, struct CUstream_st *stream,
                                 const struct move *whole, bool to_host, struct error *error) {
    if (is_empty(whole)) return TSR_OK;
    struct move move = move_simplify(whole);
    int along = 0;
    for (int d = 1; d < LAST; d++)
        if (rows_at_once(cuda, &move, d) > rows_at_once(cuda, &move, along)) along = d;

    int64_t height = rows_at_once(cuda, &move, along);
    struct driver_copy copy = {.width = (size_t)row_bytes(&move), .height = (size_t)height};
    move.extent[along] /= height;

    int result = 0;
    for (int64_t n = 0; !result && n < row_count(&move); n++) {
        int64_t plane = n / move.extent[2];
        int64_t at[LAST] = {plane / move.extent[1], plane % move.extent[1], n % move.extent[2]};
        copy.to = copy_side(&move.to, at, along, to_host);
        copy.from = copy_side(&move.from, at, along, !to_host);
        result = copy_rows(cuda, stream, &copy);
    }
    return cuda_check(cuda, result, to_host ? "copy to the host" : "copy to the GPU", error);
}

tsr_status cuda_upload(struct queue *queue, const struct move *move, struct error *error) {
    struct cuda *cuda = cuda_of(queue->device);
    return copy_with_host(cuda, queue->native, move, false, error);
}

tsr_status cuda_download(struct queue *queue, const struct move *move, struct error *error) {
    struct cuda *cuda = cuda_of(queue->device);
    return copy_with_host(cuda, queue->native, move, true, error);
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

/* The most chunks that a row touches. That depends on how far into its first one it starts. */
static int64_t chunks_per_row(const struct move *move) {
    int64_t lead = (int64_t)((uintptr_t)move->to.data % KERNEL_CHUNK);
    for (int d = 0; d < LAST; d++)
        if (move->extent[d] > 1 && move->to.stride[d] % KERNEL_CHUNK)
            lead = KERNEL_CHUNK - (int64_t)tsr_dtype_size(move->dtype);
    return divide_up(lead + row_bytes(move), KERNEL_CHUNK);
}

/* The move is simplified and not empty. `element` is a fill's, and otherwise NULL. */
static tsr_status launch(struct cuda *cuda, struct CUstream_st *stream, int action,
                         const struct move *move, const char *element, struct error *error) {
    struct kernel_args args = {
        .rows = row_count(move),
        .row_bytes = row_bytes(move),
        .to.data = move->to.data,
        .from.data = move->from.data,
    };
    memcpy(args.extent, move->extent, sizeof args.extent);
    memcpy(args.to.stride, move->to.stride, sizeof args.to.stride);
    memcpy(args.from.stride, move->from.stride, sizeof args.from.stride);
    for (size_t at = 0; element && at < sizeof args.pattern; at++)
        args.pattern[at] = (unsigned char)element[at & (tsr_dtype_size(move->dtype) - 1)];

    /* Short rows share a block. The grid's x reaches 8 TiB of one row, more than a GPU has. */
    int64_t chunks = chunks_per_row(move);
    unsigned block_x = threads_for(chunks, BLOCK_THREADS);
    unsigned block_y = BLOCK_THREADS / block_x;
    unsigned grid_x = (unsigned)divide_up(chunks, block_x);
    unsigned grid_y = (unsigned)min64(divide_up(args.rows, block_y), MAX_GRID_Y);

    int result =
        cuda->driver.cuLaunchKernel(cuda->kernels[action][move->dtype], grid_x, grid_y, 1, block_x,
                                    block_y, 1, 0, stream, (void *[]){&args}, NULL);
    return cuda_check(cuda, result, "launch one of the runtime's kernels", error);
}

tsr_status cuda_copy(struct queue *queue, const struct move *move, struct error *error) {
    struct cuda *cuda = cuda_of(queue->device);
    if (is_empty(move)) return TSR_OK;
    struct move simple = move_simplify(move);
    if (row_count(&simple) > 1)
        return launch(cuda, queue->native, KERNEL_COPY, &simple, NULL, error);

    int result = cuda->driver.cuMemcpyAsync((uintptr_t)simple.to.data, (uintptr_t)simple.from.data,
                                            (size_t)row_bytes(&simple), queue->native);
    return cuda_check(cuda, result, "copy within the GPU", error);
}

tsr_status cuda_fill(struct queue *queue, const struct move *move, struct error *error) {
    struct cuda *cuda = cuda_of(queue->device);
    if (is_empty(move)) return TSR_OK;
    struct move onto_itself = *move;
    onto_itself.from = move->to;
    struct move simple = move_simplify(&onto_itself);
    return launch(cuda, queue->native, KERNEL_FILL, &simple, move->from.data, error);
}

tsr_status cuda_fold(struct queue *queue, const struct move *move, tsr_op op, struct error *error) {
    struct cuda *cuda = cuda_of(queue->device);
    if (is_empty(move)) return TSR_OK;
    struct move simple = move_simplify(move);
    return launch(cuda, queue->native, (int)op, &simple, NULL, error);
}

tsr_status cuda_convert(struct queue *queue, const struct conversion *conversion,
                        struct error *error) {
    struct cuda *cuda = cuda_of(queue->device);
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

    int result = cuda->driver.cuLaunchKernel(cuda->conversions[addressing.word], grid_x, grid_y,
                                             grid_z, block_x, block_y, 1, 0, queue->native,
                                             (void *[]){&addressing}, NULL);
    return cuda_check(cuda, result, "launch one of the runtime's kernels", error);
}
