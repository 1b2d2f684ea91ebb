/* The host as a device. Its queue does each piece of work at once, on the calling thread, so any
 * number of threads may use that queue together. Nothing but an allocation can fail. */
#pragma once

#include "device/backend.h"
#include "device/host/pages.h"

extern const struct backend host_backend;

/* They are always ready for use. Closing the device only frees the buffers that it has cached. */
extern struct device host_device;
extern struct queue host_queue;

/* The loops behind the table, for work that only the host can do. */
void host_copy(const struct move *move);
void host_fill(const struct move *move);
void host_convert(const struct conversion *conversion);

/* An element of `fold` is `width` elements of the move. For numbers, the width is 1. */
void host_fold(const struct move *move, fold_fn *fold, int width);
void host_move_list(const struct move_list *list, fold_fn *fold); /* NULL to copy */
