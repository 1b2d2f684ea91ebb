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
    bool required = settings_read(&settings, &unread) || settings.gpu == GPU_ON;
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
    if (dtype == TSR_F16) ((uint16_t *)array)[index] = tsr_f16_from_float((float)value);
    if (dtype == TSR_BF16) ((uint16_t *)array)[index] = tsr_bf16_from_float((float)value);
    if (dtype == TSR_F32) ((float *)array)[index] = (float)value;
    if (dtype == TSR_F64) ((double *)array)[index] = value;
    if (dtype == TSR_I8 || dtype == TSR_U8) ((uint8_t *)array)[index] = (uint8_t)(int)value;
    if (dtype == TSR_I32) ((int32_t *)array)[index] = (int32_t)value;
    if (dtype == TSR_I64) ((int64_t *)array)[index] = (int64_t)value;
}

double element_get(const void *array, tsr_dtype dtype, int64_t index) {
    if (dtype == TSR_F16) return tsr_f16_to_float(((const uint16_t *)array)[index]);
    if (dtype == TSR_BF16) return tsr_bf16_to_float(((const uint16_t *)array)[index]);
    if (dtype == TSR_F32) return ((const float *)array)[index];
    if (dtype == TSR_F64) return ((const double *)array)[index];
    if (dtype == TSR_I8) return ((const int8_t *)array)[index];
    if (dtype == TSR_U8) return ((const uint8_t *)array)[index];
    if (dtype == TSR_I32) return ((const int32_t *)array)[index];
    return (double)((const int64_t *)array)[index];
}

static bool start_on(struct device *device) {
    gpu = device;
    return gpu && !device_enter(gpu, &error) && !queue_create(gpu, queue, &error);
}

bool device_start(int local_rank) {
    return start_on(device_open_gpu(local_rank, &error));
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
