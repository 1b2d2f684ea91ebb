/* What the GPU tests share: skipping, seeded data, and a device with one queue. */
#pragma once

#include "device/device.h"
#include "tests/support/command.h"

enum { EXIT_SKIP = 77 };

/* The exit status for a missing GPU or library: a skip, but a failure under TSR_GPU=on. */
int status_without(const char *why);

uint64_t random_bits(void);
int64_t random_below(int64_t limit);

/* Numbers as elements of any type but a complex one, and back. Integers wrap. */
void element_set(void *array, tsr_dtype dtype, int64_t index, double value);
double element_get(const void *array, tsr_dtype dtype, int64_t index);

extern struct device *gpu;
extern struct queue *queue;
extern struct error error;

extern struct backend minimal_backend; /* see minimal_backend.c */

/* For calls that take `&error`. */
#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if (call) fail_msg("%s", error.text);                                                      \
    } while (0)

/* These set `gpu` and `queue`, or return false and leave the reason in `error`. */
bool device_start(int local_rank);
bool device_start_with(const struct backend *backend);
void device_stop(void);
void device_wait(void);

/* A new device array with the host's bytes, and the way back, which also releases it. */
char *device_clone(const void *host, size_t size);
void device_take(void *host, char *device, size_t size);
