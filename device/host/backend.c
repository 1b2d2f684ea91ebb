/* The host's table. Its queues are always empty, so its events have always happened. */
#include "device/host/host.h"

#include "base/fp.h"
#include "device/host/pool.h"
#include "device/topology.h"

struct device host_device = {
    .backend = &host_backend,
    .info = {.name = "host", .count = 1},
    .why_no_kernels = "the host runs only the program's own functions",
};
struct queue host_queue = {.device = &host_device};

static _Alignas(CACHE_LINE) struct pool buffers = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct device *open_device(int number, struct error *error) {
    (void)number, (void)error;
    return &host_device;
}

static void close_device(struct device *device) {
    (void)device;
    pool_clear(&buffers);
}

static tsr_status free_memory(struct device *device, size_t *bytes, struct error *error) {
    (void)device, (void)error;
    *bytes = (size_t)topology_spare_memory("");
    return TSR_OK;
}

static tsr_status allocate(struct queue *queue, size_t size, void **data, struct error *error) {
    (void)queue;
    *data = pool_take(&buffers, size);
    return *data ? TSR_OK : error_set(error, TSR_ERROR_MEMORY, "out of memory");
}

static tsr_status release(struct queue *queue, void *data, size_t size, struct error *error) {
    (void)queue, (void)error;
    pool_give_back(&buffers, data, size);
    return TSR_OK;
}

static tsr_status copy(struct queue *queue, const struct move *move, struct error *error) {
    (void)queue, (void)error;
    host_copy(move);
    return TSR_OK;
}

static tsr_status fill(struct queue *queue, const struct move *move, struct error *error) {
    (void)queue, (void)error;
    host_fill(move);
    return TSR_OK;
}

static tsr_status fold(struct queue *queue, const struct move *move, tsr_op op,
                       struct error *error) {
    (void)queue, (void)error;
    FP_DEFAULT_SCOPE;
    host_fold(move, op_fold(op, move->dtype), 1);
    return TSR_OK;
}

static tsr_status move_list(struct queue *queue, const struct move_list *list,
                            struct error *error) {
    (void)queue, (void)error;
    FP_DEFAULT_SCOPE;
    host_move_list(list, list->op ? op_fold(list->op, list->dtype) : NULL);
    return TSR_OK;
}

static tsr_status convert(struct queue *queue, const struct conversion *conversion,
                          struct error *error) {
    (void)queue, (void)error;
    host_convert(conversion);
    return TSR_OK;
}

static tsr_status create_queue(struct device *device, void **native, struct error *error) {
    (void)device, (void)error;
    *native = NULL;
    return TSR_OK;
}

static tsr_status finish(struct queue *queue, struct error *error) {
    (void)queue, (void)error;
    return TSR_OK;
}

static bool is_busy(struct queue *queue) {
    (void)queue;
    return false;
}

static tsr_status notify(struct queue *queue, void (*function)(void *), void *argument,
                         struct error *error) {
    (void)queue, (void)error;
    function(argument);
    return TSR_OK;
}

static tsr_status create_event(struct device *device, bool timed, struct device_event **event,
                               struct error *error) {
    (void)device, (void)timed, (void)error;
    *event = NULL;
    return TSR_OK;
}

static tsr_status record_or_wait(struct queue *queue, struct device_event *event,
                                 struct error *error) {
    (void)queue, (void)event, (void)error;
    return TSR_OK;
}

static tsr_status query(struct device *device, struct device_event *event, bool *happened,
                        struct error *error) {
    (void)device, (void)event, (void)error;
    *happened = true;
    return TSR_OK;
}

/* Its queues and events have no handles, so there are none to destroy. */
const struct backend host_backend = {
    .name = "the host",
    .processor = TSR_PROCESSOR_CPU,
    .open = open_device,
    .close = close_device,
    .free_memory = free_memory,
    .allocate = allocate,
    .release = release,
    .upload = copy,
    .download = copy,
    .copy = copy,
    .fill = fill,
    .fold = fold,
    .move_list = move_list,
    .convert = convert,
    .create_queue = create_queue,
    .finish = finish,
    .is_busy = is_busy,
    .notify = notify,
    .create_event = create_event,
    .record = record_or_wait,
    .wait = record_or_wait,
    .query = query,
};
