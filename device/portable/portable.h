/* Copies, fills, folds and conversions for any back end that can compile OpenCL C or HIP.
 *
 * kernels.cl is one text in both languages. It is compiled through the cache, and launched through
 * the back end's `kernels`, as a program's code is. So a back end only has to name these functions
 * in its table. An operator of the program's is its source followed by the same text. */
#pragma once

#include "device/device.h"

/* The source of the kernels, which points to static text. */
struct jit_source portable_source(int arch, struct device *device);

/* Compiles and loads the kernels, which otherwise happens at their first use. */
tsr_status portable_load(struct device *device, struct error *error);

tsr_status portable_copy(struct queue *queue, const struct move *move, struct error *error);
tsr_status portable_fill(struct queue *queue, const struct move *move, struct error *error);
tsr_status portable_fold(struct queue *queue, const struct move *move, tsr_op op,
                         struct error *error);
tsr_status portable_move_list(struct queue *queue, const struct move_list *list,
                              struct error *error);
tsr_status portable_convert(struct queue *queue, const struct conversion *conversion,
                            struct error *error);

/* Only for HIP. Waits for this many ticks of the device's wall clock. */
tsr_status portable_pause(struct queue *queue, int64_t ticks, struct error *error);

char *portable_operator_source(const char *source, int size);
tsr_status portable_load_operator(struct device *device, tsr_op op, int size, const void *image,
                                  struct error *error);
