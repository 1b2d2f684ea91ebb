/* The check that is always on: whether data that may only be read has changed. It keeps a copy of
 * some ranges of the data, of bounded size, and compares them later. A small piece is covered
 * whole. It never writes or protects the data, so other readers are not disturbed. */
#pragma once

#include "runtime/call/call.h"

struct sampled_range {
    const char *data;
    int64_t number; /* among all the ranges of its box */
    int size;
};

struct sampled_box {
    struct box box;
    int dims, element_size;
    int along;  /* the dimension in which a range's elements follow each other */
    int length; /* of a range, in elements, unless its row ends first */
    int owner;
    int count;
    struct sampled_range *ranges; /* their copies follow them, with `length` elements for each */
};

/* All zeros is an empty sample of host memory. */
struct sample {
    struct mover mover; /* if its queue is a GPU's, reading blocks */
    VEC(struct sampled_box) boxes;
};

enum { SAMPLE_RANGES = 256 }; /* that one access gets on the host */

/* Adds up to `most` ranges of a box within a view. The seed picks them, if the box has more. */
void sample_add(struct sample *sample, const tsr_view *view, const struct box *box, int most,
                uint64_t seed, int owner);

/* Returns the owner of the first element that has changed, and names that; or else -1. */
int sample_compare(const struct sample *sample, struct short_text *element);
void sample_free(struct sample *sample);

/* The first samples the read-only operands of a node's first point, before the node runs. The
 * second, afterwards, fails the task if they have changed, and frees the sample. */
struct sample sample_before_task(const struct task_node *node, struct queue *queue);
void sample_after_task(struct sample *sample, const struct task_node *node);
