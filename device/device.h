/* The main header of device/: the hardware that this rank has, and running work on it.
 *
 * The runtime must fill, copy and reduce arrays, and run kernels, on the host and on GPUs of any
 * maker. It does so through four things:
 *   backend   a table of functions for one kind of hardware; see device/backend.h
 *   device    an open GPU, or the host
 *   queue     runs work on one device, in order
 *   event     a place in a queue, which another queue can wait for and the host can query
 *
 * The same code serves every device. For example, this sets an array and then adds another to it:
 *
 *     queue_fill(queue, &fill, &error);
 *     queue_fold(queue, &move, TSR_SUM, &error);
 *     queue_finish(queue, &error);
 *
 * On `host_queue`, each call has done its work when it returns. On a GPU's queue the first two only
 * enqueue work, and the third waits for it.
 *
 * A table may lack its optional parts. Where the runtime can do without one, the functions here do
 * so; otherwise the caller tests device->backend. To add a back end, write a folder like cuda/, and
 * name it in device/meson.build.
 *
 * The rest of the folder is common to all back ends: the host's topology, machines that are only
 * described, and the cache of compiled code. */
#pragma once

#include "device/backend.h"
#include "device/described.h"
#include "device/host/host.h"
#include "device/jit/jit.h"
#include "device/topology.h"

/* A function that has no comment here is explained at its entry in device/backend.h. */

/* ---- Devices ---- */

/* In order of preference. The list ends with NULL. */
extern const struct backend *const gpu_backends[];

const struct backend *backend_of(tsr_processor processor); /* NULL unless that is a GPU */
const char *gpu_mode_name(int mode);                       /* as in TSR_GPU */

/* Opens a device of this back end, if TSR_GPU allows that and the device passes its checks. */
struct device *backend_open(const struct backend *backend, const struct settings *settings,
                            int number, struct error *error);

/* Opens a GPU of the first back end that has one. The error gives each back end's reason. */
struct device *device_open_gpu(const struct settings *settings, int number, struct error *error);
void device_close(struct device *device);

static inline tsr_status device_free_memory(struct device *device, size_t *bytes,
                                            struct error *error) {
    return device->backend->free_memory(device, bytes, error);
}

static inline bool device_owns(struct device *device, const void *data, size_t size) {
    return device->backend->owns && device->backend->owns(device, data, size);
}

static inline tsr_status device_enter(struct device *device, struct error *error) {
    return device->backend->enter ? device->backend->enter(device, error) : TSR_OK;
}

static inline bool device_pin(struct device *device, void *data, size_t size) {
    return device->backend->pin && device->backend->pin(device, data, size);
}

static inline void device_unpin(struct device *device, void *data, size_t size) {
    device->backend->unpin(device, data, size);
}

static inline void *device_allocate_mapped(struct device *device, size_t size) {
    return device->backend->allocate_mapped ? device->backend->allocate_mapped(device, size) : NULL;
}

static inline void device_release_mapped(struct device *device, void *data) {
    if (data) device->backend->release_mapped(device, data);
}

static inline bool device_is_capturing(const struct device *device) {
    const struct command_graph_ops *graphs = device->backend->command_graphs;
    return graphs && graphs->is_capturing(device);
}

/* ---- Queues ---- */

static inline bool queue_is_host(const struct queue *queue) {
    return queue->device == &host_device;
}

/* A queue is destroyed even if creating it has failed. To destroy one of zeros does nothing. */
tsr_status queue_create(struct device *device, struct queue *queue, struct error *error);
void queue_destroy(struct queue *queue);

static inline tsr_status queue_finish(struct queue *queue, struct error *error) {
    return queue->device->backend->finish(queue, error);
}

static inline bool queue_is_busy(struct queue *queue) {
    return queue->device->backend->is_busy(queue);
}

static inline tsr_status queue_notify(struct queue *queue, void (*function)(void *), void *argument,
                                      struct error *error) {
    return queue->device->backend->notify(queue, function, argument, error);
}

static inline tsr_status queue_delay(struct queue *queue, int64_t ns, struct error *error) {
    const struct backend *backend = queue->device->backend;
    return backend->delay ? backend->delay(queue, ns, error) : TSR_OK;
}

/* After a failure, `data` is NULL. */
static inline tsr_status queue_allocate(struct queue *queue, size_t size, void **data,
                                        struct error *error) {
    return queue->device->backend->allocate(queue, size, data, error);
}

static inline tsr_status queue_release(struct queue *queue, void *data, size_t size,
                                       struct error *error) {
    return data ? queue->device->backend->release(queue, data, size, error) : TSR_OK;
}

static inline tsr_status queue_upload(struct queue *queue, const struct move *move,
                                      struct error *error) {
    return queue->device->backend->upload(queue, move, error);
}

static inline tsr_status queue_download(struct queue *queue, const struct move *move,
                                        struct error *error) {
    return queue->device->backend->download(queue, move, error);
}

static inline tsr_status queue_copy(struct queue *queue, const struct move *move,
                                    struct error *error) {
    return queue->device->backend->copy(queue, move, error);
}

static inline tsr_status queue_fill(struct queue *queue, const struct move *move,
                                    struct error *error) {
    return queue->device->backend->fill(queue, move, error);
}

static inline tsr_status queue_fold(struct queue *queue, const struct move *move, tsr_op op,
                                    struct error *error) {
    return queue->device->backend->fold(queue, move, op, error);
}

static inline tsr_status queue_convert(struct queue *queue, const struct conversion *conversion,
                                       struct error *error) {
    return queue->device->backend->convert(queue, conversion, error);
}

static inline tsr_status queue_move_list(struct queue *queue, const struct move_list *list,
                                         struct error *error) {
    return queue->device->backend->move_list(queue, list, error);
}

/* Fills a row-major view, which is not empty, with an element of any size from the host's memory.
 */
tsr_status queue_fill_view(struct queue *queue, const tsr_view *view, const void *value,
                           struct error *error);

/* ---- Events ---- */

static inline tsr_status device_create_event(struct device *device, bool timed,
                                             struct device_event **event, struct error *error) {
    return device->backend->create_event(device, timed, event, error);
}

static inline void device_destroy_event(struct device *device, struct device_event *event) {
    if (event) device->backend->destroy_event(device, event);
}

static inline tsr_status queue_record(struct queue *queue, struct device_event *event,
                                      struct error *error) {
    return queue->device->backend->record(queue, event, error);
}

static inline tsr_status queue_wait(struct queue *queue, struct device_event *event,
                                    struct error *error) {
    return queue->device->backend->wait(queue, event, error);
}

static inline tsr_status device_query_event(struct device *device, struct device_event *event,
                                            bool *happened, struct error *error) {
    return device->backend->query(device, event, happened, error);
}

/* Makes a queue of the program's own wait for the work that `queue` holds, or the other way round.
 */
tsr_status queue_order_with(struct queue *queue, void *native, bool native_waits,
                            struct error *error);

/* Times the work that is enqueued between timer_start and timer_stop. It uses the device's clock if
 * the back end has one, and otherwise the host's. A timer starts as zeros but for its queue. */
struct timer {
    struct queue *queue;
    struct device_event *events[2];
    int64_t started_at;
};

/* The device starts on the work only after `delay_ns`, so that the time which the host takes to
 * enqueue the work is not counted. */
tsr_status timer_start(struct timer *timer, int64_t delay_ns, struct error *error);
tsr_status timer_stop(struct timer *timer, int64_t *ns, struct error *error); /* blocks */
void timer_destroy(struct timer *timer);

/* ---- The program's kernels, if device->backend->kernels is set ---- */

/* The caller names a module by a key of its own. A module's kernels stay loaded as long as it does,
 * which is at most until the device is closed. */
tsr_status device_load_module(struct device *device, struct digest module, const void *image,
                              struct error *error);
void device_unload_module(struct device *device, struct digest module);
/* NULL if the kernel has not been loaded yet. */
struct device_kernel *device_find_kernel(const struct device *device, struct digest module,
                                         const char *name);
struct device_kernel *device_load_kernel(struct device *device, struct digest module,
                                         const char *name, struct error *error);

/* For back ends. The second returns TSR_ERROR_MEMORY if a block needs more than its kernel may
 * have. */
int64_t launch_volume(const unsigned extents[3]);
tsr_status launch_check_block(const struct kernel_launch *launch, int64_t most_threads,
                              int64_t most_shared, struct error *error);

static inline tsr_status queue_launch(struct queue *queue, const struct kernel_launch *launch,
                                      struct error *error) {
    return queue->device->backend->kernels->launch(queue, launch, error);
}

/* Compares kernels' results with the CPU's. The error says how they differ. */
tsr_status device_probe(struct device *device, struct error *error);

/* ---- Sources that a program generates ---- */

struct tsr_source {
    struct digest key;
    tsr_processor processor;
    char *text;
    size_t cubin_size; /* if it is not 0, `text` is the image */
};

static inline struct jit_source source_for(const tsr_source *source, int arch,
                                           struct device *device) {
    return (struct jit_source){"generated", source->text, .arch = arch, .device = device};
}

/* ---- Memory that is shared between processes ---- */

/* NULL if there is no memory, or the back end has no IPC. The other three need it to have IPC,
 * except that releasing or unmapping NULL does nothing. */
void *device_ipc_allocate(struct device *device, size_t size, struct ipc_handle *handle);
void device_ipc_release(struct device *device, void *data);
tsr_status device_ipc_map(struct device *device, const struct ipc_handle *handle, void **data,
                          struct error *error);
void device_ipc_unmap(struct device *device, void *data);

/* ---- The collective communication library ---- */

/* Fails if the back end has no such library. */
struct ccl *ccl_open(const struct backend *backend, const struct ccl_setup *setup,
                     struct error *error);
void ccl_enable_algorithms(struct ccl *ccl, const char *plugin_directory);
void ccl_close(struct ccl *ccl);
tsr_status ccl_create_id(struct ccl *ccl, struct ccl_id *id, struct error *error);
struct ccl_comm *ccl_create_comm(struct ccl *ccl, const struct ccl_id *id, int member, int size,
                                 struct error *error);
void ccl_destroy_comm(struct ccl_comm *comm); /* it may be NULL */
tsr_status ccl_poll(struct ccl *ccl, struct error *error);
tsr_status ccl_collectives(struct ccl_comm *comm, struct queue *queue,
                           const struct ccl_collective *calls, size_t count,
                           tsr_algorithm algorithm, struct error *error);
tsr_status ccl_exchange(struct ccl_comm *comm, struct queue *queue,
                        const struct ccl_message *messages, size_t count, struct error *error);
