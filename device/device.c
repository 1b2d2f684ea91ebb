/* The logic that all back ends share: keeping modules, and doing without the optional
 * parts of a table. */
#include "device/device.h"

#include <inttypes.h>

struct loaded_module {
    struct device_module *module;
    struct table kernels; /* by name */
};

static void unload_kernel(void *device, void *kernel) {
    ((struct device *)device)->backend->kernels->unload_kernel(kernel);
}

static void unload_module(void *device, void *object) {
    struct loaded_module *loaded = object;
    table_clear(&loaded->kernels, unload_kernel, device);
    ((struct device *)device)->backend->kernels->unload_module(device, loaded->module);
    free(loaded);
}

void device_close(struct device *device) {
    if (!device) return;
    if (device->backend->kernels) table_clear(&device->modules, unload_module, device);
    free(device->portable);
    device->backend->close(device);
}

tsr_status queue_create(struct device *device, struct queue *queue, struct error *error) {
    *queue = (struct queue){.device = device};
    return device->backend->create_queue(device, &queue->native, error);
}

void queue_destroy(struct queue *queue) {
    if (queue->native) queue->device->backend->destroy_queue(queue);
}

tsr_status queue_order_with(struct queue *queue, void *native, bool native_waits,
                            struct error *error) {
    struct device *device = queue->device;
    struct queue theirs = {device, native};
    if (device->backend->share_queue) theirs.native = device->backend->share_queue(native);
    struct device_event *event = NULL;
    tsr_status status = device_create_event(device, false, &event, error);
    if (!status) status = queue_record(native_waits ? queue : &theirs, event, error);
    if (!status) status = queue_wait(native_waits ? &theirs : queue, event, error);
    device_destroy_event(device, event);
    return status;
}

/* Writes the first element a word at a time, and then copies it to the others. */
tsr_status queue_fill_view(struct queue *queue, const tsr_view *view, const void *value,
                           struct error *error) {
    int size = view->element_size;
    uintptr_t bits = (uintptr_t)view->data | (uintptr_t)size | sizeof(uint64_t);
    int word = (int)(bits & -bits);
    struct move_list list = {.size = word};
    for (int at = 0; at < size; at += word) {
        struct listed_move *move = &list.moves[list.count++];
        *move = (struct listed_move){(char *)view->data + at, .run_count = 1, .run_bytes = word};
        memcpy(move->value, (const char *)value + at, (size_t)word);
        if (list.count < MOST_LISTED_MOVES && at + word < size) continue;
        if (queue_move_list(queue, &list, error)) return error->status;
        list.count = 0;
    }

    struct conversion conversion = {.to = *view, .from = *view};
    memset(conversion.from.stride, 0, sizeof conversion.from.stride);
    bool has_others = false;
    for (int d = 0; d < TSR_MAX_DIMS; d++) {
        conversion.lo[d] = view->lo[d];
        conversion.hi[d] = view->hi[d];
        has_others |= view->hi[d] - view->lo[d] > 1;
    }
    return has_others ? queue_convert(queue, &conversion, error) : TSR_OK;
}

/* ---- Timers ---- */

tsr_status timer_start(struct timer *timer, int64_t delay_ns, struct error *error) {
    struct queue *queue = timer->queue;
    if (!queue->device->backend->elapsed) {
        tsr_status status = queue_finish(queue, error);
        timer->started_at = clock_ns();
        return status;
    }
    for (size_t e = 0; e < COUNT_OF(timer->events); e++)
        if (!timer->events[e] && device_create_event(queue->device, true, &timer->events[e], error))
            return error->status;
    return queue_delay(queue, delay_ns, error) ?: queue_record(queue, timer->events[0], error);
}

tsr_status timer_stop(struct timer *timer, int64_t *ns, struct error *error) {
    struct queue *queue = timer->queue;
    const struct backend *backend = queue->device->backend;
    if (!backend->elapsed) {
        tsr_status status = queue_finish(queue, error);
        *ns = clock_ns() - timer->started_at;
        return status;
    }
    if (queue_record(queue, timer->events[1], error) || queue_finish(queue, error))
        return error->status;
    return backend->elapsed(queue->device, timer->events[0], timer->events[1], ns, error);
}

void timer_destroy(struct timer *timer) {
    for (size_t e = 0; e < COUNT_OF(timer->events); e++)
        device_destroy_event(timer->queue->device, timer->events[e]);
}

/* ---- Modules and kernels ---- */

tsr_status device_load_module(struct device *device, struct digest module, const void *image,
                              struct error *error) {
    struct loaded_module loaded = {.module =
                                       device->backend->kernels->load_module(device, image, error)};
    if (!loaded.module) return error->status;
    table_insert(&device->modules, module, memory_clone(&loaded, sizeof loaded));
    return TSR_OK;
}

void device_unload_module(struct device *device, struct digest module) {
    unload_module(device, table_remove(&device->modules, module));
}

struct device_kernel *device_find_kernel(const struct device *device, struct digest module,
                                         const char *name) {
    const struct loaded_module *loaded = table_find(&device->modules, module);
    return loaded ? table_find(&loaded->kernels, digest_string(DIGEST_EMPTY, name)) : NULL;
}

struct device_kernel *device_load_kernel(struct device *device, struct digest module,
                                         const char *name, struct error *error) {
    struct loaded_module *loaded = table_find(&device->modules, module);
    struct device_kernel *kernel =
        device->backend->kernels->load_kernel(device, loaded->module, name, error);
    if (kernel) table_insert(&loaded->kernels, digest_string(DIGEST_EMPTY, name), kernel);
    return kernel;
}

int64_t launch_volume(const unsigned extents[3]) {
    return min64((int64_t)extents[0] * extents[1], INT32_MAX) * extents[2];
}

tsr_status launch_check_block(const struct kernel_launch *launch, int64_t most_threads,
                              int64_t most_shared, struct error *error) {
    if (launch_volume(launch->block) > most_threads)
        return error_set(error, TSR_ERROR_MEMORY,
                         "its block has %" PRId64 " threads, and can have at most %" PRId64,
                         launch_volume(launch->block), most_threads);
    if (launch->shared > (size_t)most_shared)
        return error_set(error, TSR_ERROR_MEMORY,
                         "it asks for %zu bytes of shared memory, and can have at most %" PRId64,
                         launch->shared, most_shared);
    return TSR_OK;
}

/* ---- IPC ---- */

void *device_ipc_allocate(struct device *device, size_t size, struct ipc_handle *handle) {
    return device->backend->ipc ? device->backend->ipc->allocate(device, size, handle) : NULL;
}

void device_ipc_release(struct device *device, void *data) {
    if (data) device->backend->ipc->release(device, data);
}

tsr_status device_ipc_map(struct device *device, const struct ipc_handle *handle, void **data,
                          struct error *error) {
    return device->backend->ipc->map(device, handle, data, error);
}

void device_ipc_unmap(struct device *device, void *data) {
    if (data) device->backend->ipc->unmap(device, data);
}

/* ---- The collective communication library ---- */

struct ccl *ccl_open(const struct backend *backend, const struct ccl_setup *setup,
                     struct error *error) {
    if (backend->ccl) return backend->ccl->open(setup, error);
    error_format(error, TSR_ERROR_GPU, "%s has no collective library", backend->name);
    return NULL;
}

void ccl_enable_algorithms(struct ccl *ccl, const char *plugin_directory) {
    ccl->ops->enable_algorithms(plugin_directory);
}

void ccl_close(struct ccl *ccl) {
    if (ccl) ccl->ops->close(ccl);
}

tsr_status ccl_create_id(struct ccl *ccl, struct ccl_id *id, struct error *error) {
    return ccl->ops->create_id(ccl, id, error);
}

struct ccl_comm *ccl_create_comm(struct ccl *ccl, const struct ccl_id *id, int member, int size,
                                 struct error *error) {
    return ccl->ops->create_comm(ccl, id, member, size, error);
}

void ccl_destroy_comm(struct ccl_comm *comm) {
    if (comm) comm->ccl->ops->destroy_comm(comm);
}

tsr_status ccl_poll(struct ccl *ccl, struct error *error) {
    return ccl->ops->poll(ccl, error);
}

tsr_status ccl_collectives(struct ccl_comm *comm, struct queue *queue,
                           const struct ccl_collective *calls, size_t count,
                           tsr_algorithm algorithm, struct error *error) {
    return comm->ccl->ops->collectives(comm, queue, calls, count, algorithm, error);
}

tsr_status ccl_exchange(struct ccl_comm *comm, struct queue *queue,
                        const struct ccl_message *messages, size_t count, struct error *error) {
    return comm->ccl->ops->exchange(comm, queue, messages, count, error);
}
