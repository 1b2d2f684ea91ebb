/* Checks a device against the CPU before it is used: first the runtime's own kernels, and then
 * whatever tsr_gpu_check_add has added. A process remembers the devices that have passed. */
#include "base/fp.h"
#include "device/device.h"

enum { ROWS = 5, COLUMNS = 67, PITCH = 72, ARRAY_BYTES = ROWS * PITCH * 16 };

struct tsr_probe {
    struct queue queue;
    VEC(struct probe_buffer {
        char *host;
        char *device;
        size_t size;
    }) buffers;
    struct error *error; /* the first */
};

static VEC(tsr_gpu_check *) added;

void tsr_gpu_check_add(tsr_gpu_check *check) {
    if (check) VEC_PUSH(&added, check);
}

const tsr_gpu_info *tsr_probe_gpu(const tsr_probe *probe) {
    return &probe->queue.device->info.limits;
}

static struct move move_of_bytes(void *to, void *from, size_t size) {
    struct move move = {.extent = {1, 1, 1, (int64_t)size}, .dtype = TSR_U8};
    move.to = block_dense(to, move.extent, 1);
    move.from = block_dense(from, move.extent, 1);
    return move;
}

void *tsr_probe_buffer(tsr_probe *probe, void *host, size_t size) {
    void *device;
    if (probe->error->status || queue_allocate(&probe->queue, size, &device, probe->error))
        return NULL;
    VEC_PUSH(&probe->buffers, (struct probe_buffer){host, device, size});
    struct move move = move_of_bytes(device, host, size);
    return queue_upload(&probe->queue, &move, probe->error) ? NULL : device;
}

static tsr_status fetch_buffers(tsr_probe *probe) {
    VEC_EACH(buffer, &probe->buffers) {
        struct move move = move_of_bytes(buffer->host, buffer->device, buffer->size);
        if (!probe->error->status) queue_download(&probe->queue, &move, probe->error);
    }
    return probe->error->status ?: queue_finish(&probe->queue, probe->error);
}

static void release_buffers(tsr_probe *probe) {
    VEC_EACH(buffer, &probe->buffers)
        queue_release(&probe->queue, buffer->device, buffer->size, &(struct error){0});
    VEC_FREE(&probe->buffers);
}

static tsr_status run_image(tsr_probe *probe, const tsr_kernel_desc *desc, const void *image) {
    struct device *device = probe->queue.device;
    struct kernel_launch launch = {.cluster = {1, 1, 1},
                                   .shared = desc->shared,
                                   .args = desc->args.items,
                                   .arg_count = desc->args.count};
    for (int d = 0; d < 3; d++) {
        launch.grid[d] = d < desc->grid.count ? (unsigned)desc->grid.at[d] : 1;
        launch.block[d] = d < desc->block.count ? (unsigned)desc->block.at[d] : 1;
    }
    struct digest key = desc->source->key;
    if (device_load_module(device, key, image, probe->error)) return probe->error->status;
    launch.kernel = device_load_kernel(device, key, desc->entry, probe->error);
    if (launch.kernel) queue_launch(&probe->queue, &launch, probe->error);
    fetch_buffers(probe);
    device_unload_module(device, key);
    return probe->error->status;
}

tsr_status(tsr_probe_kernel)(tsr_probe *probe, const tsr_kernel_desc *desc) {
    struct device *device = probe->queue.device;
    if (probe->error->status) return probe->error->status;
    if (!desc || desc->header.size < offsetof(tsr_kernel_desc, source) + sizeof desc->source ||
        !desc->source || desc->source->processor != device->backend->processor || !desc->entry ||
        desc->args.count > TSR_MAX_KERNEL_ARGS)
        return error_set(probe->error, TSR_ERROR_ARGUMENT,
                         "a check's kernel needs a .source for %s, an .entry, and up to %d .args",
                         device->backend->name, TSR_MAX_KERNEL_ARGS);
    struct jit_source job = source_for(desc->source, device->info.arch, device);
    struct blob image;
    tsr_status status =
        jit_build(device->backend->compiler, &job, &image, &(bool){false}, probe->error)
            ?: run_image(probe, desc, image.data);
    free(image.data);
    return status;
}

/* ---- The runtime's own kernels ---- */

/* An action is one of these, or an operator to fold with. */
enum { TRANSPOSE = -3, LISTED_SUM = -2, FILL = -1, COPY = 0 };

static tsr_status transpose(struct queue *queue, const struct move *move, struct error *error) {
    tsr_view rows = {move->from.data,
                     .hi = {ROWS, COLUMNS, 1, 1},
                     .stride = {PITCH, 1, 1, 1},
                     .element_size = (int)tsr_dtype_size(move->dtype),
                     .dims = 2,
                     .dtype = move->dtype,
                     .order = TSR_ROW_MAJOR};
    struct conversion conversion = {rows, rows, .hi = {ROWS, COLUMNS, 1, 1}};
    conversion.to.data = move->to.data;
    conversion.to.order = TSR_COLUMN_MAJOR;
    conversion.to.stride[0] = 1;
    conversion.to.stride[1] = ROWS;
    return queue_convert(queue, &conversion, error);
}

/* Works on the first of two arrays, from the second. */
static tsr_status enqueue(struct queue *queue, int action, tsr_dtype dtype, char *arrays,
                          struct error *error) {
    size_t size = tsr_dtype_size(dtype);
    const int64_t padded[] = {1, 1, ROWS, PITCH};
    struct move move = {block_dense(arrays + size, padded, size),
                        block_dense(arrays + ARRAY_BYTES, padded, size),
                        {1, 1, ROWS, COLUMNS},
                        dtype};
    if (action == COPY) return queue_copy(queue, &move, error);
    if (action == TRANSPOSE) return transpose(queue, &move, error);
    if (action > 0) return queue_fold(queue, &move, (tsr_op)action, error);
    struct move_list list = {TSR_SUM, dtype, (int)size, .count = 1};
    *list.moves = (struct listed_move){move.to.data, move.from.data, .run_count = 1,
                                       .run_bytes = COLUMNS * (int64_t)size};
    if (action == LISTED_SUM) return queue_move_list(queue, &list, error);
    move.from.data = (char *)(uint64_t[]){0x0123456789abcdef, 0x76543210fedcba98};
    return queue_fill(queue, &move, error);
}

static void compare(tsr_probe *probe, int action, tsr_dtype dtype) {
    uint64_t want[2 * ARRAY_BYTES / sizeof(uint64_t)], got[COUNT_OF(want)];
    for (size_t w = 0; w < COUNT_OF(want); w++)
        want[w] = got[w] = digest_add(digest_add(DIGEST_EMPTY, w), dtype).a;
    char *arrays = tsr_probe_buffer(probe, got, sizeof got);
    if (arrays && !enqueue(&probe->queue, action, dtype, arrays, probe->error) &&
        !enqueue(&host_queue, action, dtype, (char *)want, probe->error) && !fetch_buffers(probe) &&
        memcmp(got, want, sizeof got) != 0)
        error_format(probe->error, TSR_ERROR_GPU, "the runtime's %s of %s differs from the CPU's",
                     action == FILL   ? "fill"
                     : action == COPY || action == TRANSPOSE ? "copy"
                                      : op_name((tsr_op)action) ?: "sum",
                     tsr_dtype_name(dtype));
    release_buffers(probe);
}

static void run_checks(tsr_probe *probe) {
    EACH_NUMBER_DTYPE(dtype)
        for (int action = TRANSPOSE; action <= (int)OP_ADD_TO_ZERO; action++) {
            int op = action == LISTED_SUM ? TSR_SUM : action;
            if (op <= 0 || op_fold((tsr_op)op, dtype)) compare(probe, action, dtype);
        }
    VEC_EACH(check, &added) {
        char message[ERROR_TEXT] = "a check gives no reason";
        if (!probe->error->status && !(*check)(probe, message, sizeof message) &&
            !probe->error->status)
            error_format(probe->error, TSR_ERROR_GPU, "%s", message);
        release_buffers(probe);
    }
}

struct request {
    struct device *device;
    struct error *error;
};

static void *probe_device(void *argument) {
    const struct request *request = argument;
    tsr_probe probe = {.error = request->error};
    FP_DEFAULT_SCOPE;
    if (!device_enter(request->device, probe.error) &&
        !queue_create(request->device, &probe.queue, probe.error)) {
        run_checks(&probe);
        queue_finish(&probe.queue, &(struct error){0});
    }
    queue_destroy(&probe.queue);
    return NULL;
}

/* The checks have a thread of their own, so that this one's current device stays as it is. */
tsr_status device_probe(struct device *device, struct error *error) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct table passed;
    struct digest key = digest_add(DIGEST_EMPTY, device->backend->processor);
    key = digest_add(digest_add(key, (uint64_t)device->info.index), added.count);
    error->status = TSR_OK;
    pthread_mutex_lock(&lock);
    if (!table_find(&passed, key)) {
        pthread_t thread;
        struct request request = {device, error};
        int code = thread_start(&thread, "tsr-probe", probe_device, &request);
        if (code)
            error_format(error, TSR_ERROR_SYSTEM, "cannot start a thread: %s", strerror(code));
        else
            pthread_join(thread, NULL);
        if (!error->status) table_insert(&passed, key, &passed);
    }
    pthread_mutex_unlock(&lock);
    return error->status;
}
