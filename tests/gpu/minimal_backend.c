/* A back end with none of the optional entries, whose memory is buffers and offsets, as OpenCL's
 * is. The addresses that it gives out cannot be read, so a caller that reads through one crashes.
 */
#include "tests/gpu/support.h"

#include <sys/mman.h>

struct buffer {
    char *address; /* of a range with no access */
    char *bytes;
    size_t size;
};

static VEC(struct buffer) buffers;

static struct buffer *buffer_at(const char *address) {
    VEC_EACH(buffer, &buffers)
        if ((uintptr_t)address - (uintptr_t)buffer->address < buffer->size) return buffer;
    abort();
}

static char *resolve(const char *address) {
    const struct buffer *buffer = buffer_at(address);
    return buffer->bytes + (address - buffer->address);
}

static struct device *open_device(int number, struct error *error) {
    struct device *device = NEW(struct device);
    *device = (struct device){
        &minimal_backend, {"minimal", .count = 1, .memory = 1 << 30}, "it has no compiler"};
    return device;
}

static void close_device(struct device *device) {
    VEC_FREE(&buffers);
    free(device);
}

static tsr_status free_memory(struct device *device, size_t *bytes, struct error *error) {
    *bytes = device->info.memory;
    return TSR_OK;
}

static tsr_status allocate(struct queue *queue, size_t size, void **data, struct error *error) {
    *data = NULL;
    if (size > queue->device->info.memory) return error_set(error, TSR_ERROR_MEMORY, "no room");
    size = size ?: 1;
    *data = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (*data == MAP_FAILED) abort();
    VEC_PUSH(&buffers, (struct buffer){*data, memory_zeroed(size, 1), size});
    return TSR_OK;
}

static tsr_status release(struct queue *queue, void *data, size_t size, struct error *error) {
    struct buffer *buffer = buffer_at(data);
    munmap(data, buffer->size);
    free(buffer->bytes);
    *buffer = buffers.at[--buffers.count];
    return TSR_OK;
}

static struct move resolved(const struct move *move, bool to, bool from) {
    struct move result = *move;
    if (to) result.to.data = resolve(move->to.data);
    if (from) result.from.data = resolve(move->from.data);
    return result;
}

static tsr_status upload(struct queue *queue, const struct move *move, struct error *error) {
    struct move real = resolved(move, true, false);
    return queue_copy(&host_queue, &real, error);
}

static tsr_status download(struct queue *queue, const struct move *move, struct error *error) {
    struct move real = resolved(move, false, true);
    return queue_copy(&host_queue, &real, error);
}

static tsr_status copy(struct queue *queue, const struct move *move, struct error *error) {
    struct move real = resolved(move, true, true);
    return queue_copy(&host_queue, &real, error);
}

static tsr_status fill(struct queue *queue, const struct move *move, struct error *error) {
    struct move real = resolved(move, true, false);
    return queue_fill(&host_queue, &real, error);
}

static tsr_status fold(struct queue *queue, const struct move *move, tsr_op op,
                       struct error *error) {
    struct move real = resolved(move, true, true);
    return queue_fold(&host_queue, &real, op, error);
}

static tsr_status move_list(struct queue *queue, const struct move_list *list,
                            struct error *error) {
    struct move_list real = *list;
    for (struct listed_move *move = real.moves; move < real.moves + real.count; move++) {
        move->to = resolve(move->to);
        if (move->from) move->from = resolve(move->from);
        if (move->pairs) move->pairs = (void *)resolve((const char *)move->pairs);
    }
    return queue_move_list(&host_queue, &real, error);
}

static tsr_status convert(struct queue *queue, const struct conversion *conversion,
                          struct error *error) {
    struct conversion real = *conversion;
    real.to.data = resolve(real.to.data);
    real.from.data = resolve(real.from.data);
    return queue_convert(&host_queue, &real, error);
}

/* Its queues and events are allocations, so that a leak checker sees any that is not destroyed. */
static tsr_status create_queue(struct device *device, void **native, struct error *error) {
    *native = NEW(char);
    return TSR_OK;
}

static void destroy_queue(struct queue *queue) {
    free(queue->native);
}

static tsr_status create_event(struct device *device, bool timed, struct device_event **event,
                               struct error *error) {
    if (timed) return error_set(error, TSR_ERROR_GPU, "it has no timed events");
    *event = memory_zeroed(1, 1);
    return TSR_OK;
}

static void destroy_event(struct device *device, struct device_event *event) {
    free(event);
}

struct backend minimal_backend;

/* Like the host, it does all work at once, so it takes the host's entries for ordering work. */
__attribute__((constructor)) static void fill_table(void) {
    minimal_backend = (struct backend){
        .name = "minimal",
        .open = open_device,
        .close = close_device,
        .free_memory = free_memory,
        .allocate = allocate,
        .release = release,
        .upload = upload,
        .download = download,
        .copy = copy,
        .fill = fill,
        .fold = fold,
        .move_list = move_list,
        .convert = convert,
        .create_queue = create_queue,
        .destroy_queue = destroy_queue,
        .finish = host_backend.finish,
        .is_busy = host_backend.is_busy,
        .notify = host_backend.notify,
        .create_event = create_event,
        .destroy_event = destroy_event,
        .record = host_backend.record,
        .wait = host_backend.wait,
        .query = host_backend.query,
    };
}
