/* See support.h. */
#include "tests/gpu/support.h"

#include <sched.h>
#include <stdio.h>

struct device *gpu;
static struct queue own_queue;
struct queue *queue = &own_queue;
struct error error;

int status_without(const char *why) {
    struct settings settings;
    struct error unread;
    bool required = settings_read(&settings, &unread) || settings.gpu >= GPU_ON;
    fprintf(stderr, "%s: %s\n", required ? "failed" : "skipped", why);
    return required ? EXIT_FAILURE : EXIT_SKIP;
}

uint64_t random_bits(void) {
    static uint64_t drawn;
    return digest_add(digest_add(DIGEST_EMPTY, drawn++), 0).a;
}

int64_t random_below(int64_t limit) {
    return (int64_t)(random_bits() % (uint64_t)limit);
}

void element_set(void *array, tsr_dtype dtype, int64_t index, double value) {
    char *element = (char *)array + index * (int64_t)tsr_dtype_size(dtype);
    if (dtype_is_integer(dtype))
        memcpy(element, &(int64_t){(int64_t)value}, tsr_dtype_size(dtype));
    else
        dtype_table[dtype].from_doubles(element, &value, 1);
}

double element_get(const void *array, tsr_dtype dtype, int64_t index) {
    double value;
    dtype_table[dtype].to_doubles(&value,
                                  (const char *)array + index * (int64_t)tsr_dtype_size(dtype), 1);
    return value;
}

static bool start_on(struct device *device) {
    gpu = device;
    return gpu && !device_enter(gpu, &error) && !queue_create(gpu, queue, &error);
}

bool device_start(int local_rank) {
    return start_on(device_open_gpu(&(struct settings){.gpu = GPU_CUDA}, local_rank, &error));
}

bool device_start_with(const struct backend *backend) {
    return start_on(backend->open(0, &error));
}

void device_stop(void) {
    queue_destroy(queue);
    device_close(gpu);
}

void device_wait(void) {
    struct device_event *event;
    assert_ok(device_create_event(gpu, false, &event, &error));
    assert_ok(queue_record(queue, event, &error));
    for (bool done = false; !done; sched_yield())
        assert_ok(device_query_event(gpu, event, &done, &error));
    device_destroy_event(gpu, event);
}

static struct move move_of_bytes(void *to, const void *from, size_t size) {
    struct move move = {.extent = {1, 1, 1, (int64_t)size}, .dtype = TSR_U8};
    move.to = block_dense(to, move.extent, 1);
    move.from = block_dense((void *)from, move.extent, 1);
    return move;
}

char *device_clone(const void *host, size_t size) {
    void *device;
    assert_ok(queue_allocate(queue, size, &device, &error));
    struct move move = move_of_bytes(device, host, size);
    assert_ok(queue_upload(queue, &move, &error));
    return device;
}

void device_take(void *host, char *device, size_t size) {
    struct move move = move_of_bytes(host, device, size);
    assert_ok(queue_download(queue, &move, &error));
    assert_ok(queue_release(queue, device, size, &error));
    device_wait();
}
